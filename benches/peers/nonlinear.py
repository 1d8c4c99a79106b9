"""The cases of nonlinear least squares. NIST's needs the folder in TIKHONOV_REFERENCE_DATA."""

import os
from functools import partial

import numpy as np
import tikhonov_peers as ours
from race import Case, Race, as_accurate

TOLERANCES = (1e-4, 1e-6, 1e-8, 1e-10, 1e-12, 1e-14)


def certified(_: np.random.Generator) -> Race:
    """The peer gets the loosest tolerance at which it solves as many as at its tightest."""
    fit = ours.Regressions().fit
    tolerance = next(tolerance for tolerance in TOLERANCES if fit(tolerance)[0] >= fit(TOLERANCES[-1])[0])
    print(f"<!-- solved, residuals, Jacobians: ours {fit(None)}, the peer's {fit(tolerance)} at {tolerance:.0e} -->")
    return partial(fit, None), partial(fit, tolerance), None


def peaks(_: np.random.Generator) -> Race:
    def fit(tolerance: float | None) -> np.ndarray:
        return np.array(ours.many_peaks(tolerance))

    return partial(fit, None), as_accurate(fit, fit(None), 1e-8, TOLERANCES), 1e-7


NONLINEAR_CASES: list[Case] = [("`GaussNewton`, 100,000 residuals, 100 parameters", "`levenberg-marquardt`", peaks)]
if "TIKHONOV_REFERENCE_DATA" in os.environ:
    NONLINEAR_CASES.append(("`GaussNewton`, NIST's 54 runs", "`levenberg-marquardt`", certified))
