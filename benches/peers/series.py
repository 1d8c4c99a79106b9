"""The cases of smoothing. Those beside `smooth.spline` need R."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.interpolate
import scipy.linalg
import tikhonov_peers as ours
from by_hand import reinsch
from race import Case, Race, Ways

SHIFT = 1e4


def noisy_wave(rng: np.random.Generator, n: int) -> Any:
    return np.sin(np.arange(n) / 1e3) + rng.standard_normal(n)


def beside_banded_cholesky(is_tuned: bool) -> Case:
    def make(rng: np.random.Generator) -> Race:
        y = noisy_wave(rng, 1_000_000)
        # The peer is handed I + λDᵀD ready made.
        stencils = np.ones(len(y) - 2)
        bands = SHIFT * np.array([np.convolve(stencils, row) for row in ([0, 0, 1], [0, -2, -2], [1, 4, 1])])
        bands[2] += 1
        halves = {"upper": np.asfortranarray(bands), "lower": np.asfortranarray(bands[::-1, ::-1])}

        def peer(half: str) -> Any:
            return scipy.linalg.lapack.dpbsv(halves[half], y, lower=half == "lower")[1]

        ways: Ways = {half: partial(peer, half) for half in halves}
        return partial(ours.smoother, y, None if is_tuned else SHIFT), ways, None if is_tuned else 1e-10

    return f"`Smoother{'::tuned' if is_tuned else ''}`, 1,000,000 points", "one `dpbsv`", make


def beside_the_crate(rng: np.random.Generator) -> Race:
    y = noisy_wave(rng, 1_000_000)
    return lambda: ours.smoother(y, SHIFT), lambda: ours.whittaker_eilers(y, SHIFT), 1e-10


def beside_scipy(rng: np.random.Generator) -> Race:
    t, y = np.cumsum(rng.uniform(0.5, 1.5, 100_000)), noisy_wave(rng, 100_000)
    ways: Ways = {
        "`make_smoothing_spline`": lambda: scipy.interpolate.make_smoothing_spline(t, y, lam=SHIFT)(t),
        "Reinsch's, by hand": lambda: reinsch(t, y, SHIFT),
    }
    return lambda: ours.spline(t, y, SHIFT), ways, 1e-9


class SmoothSpline:
    """R's own clock times the call, without its start and the files. It need find `spar` only to 0.01, or λ to 20%."""

    SCRIPT = """
        points <- matrix(readBin("points", "double", file.size("points") / 8), ncol = 2)
        options <- list(all.knots = TRUE, tol = 1e-9, keep.data = FALSE, control.spar = list(tol = 0.01))
        fit <- function(...) smooth.spline(points[, 1], points[, 2], ...)
        cat(system.time(do.call(fit, options))[["elapsed"]])
    """

    def __init__(self, t: Any, y: Any) -> None:
        self.points, self.own_time = np.stack([t, y]), 0.0

    def __call__(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.points.tofile(Path(folder, "points"))
            self.own_time = float(subprocess.check_output(["Rscript", "-e", self.SCRIPT.strip()], cwd=folder))


def beside_r(rng: np.random.Generator) -> Race:
    t, y = np.cumsum(rng.uniform(0.5, 1.5, 1_000_000)), noisy_wave(rng, 1_000_000)
    return lambda: ours.spline(t, y, None), SmoothSpline(t, y), None


def more_points(name: str) -> Case:
    def make(rng: np.random.Generator) -> Race:
        t, y = np.arange(1e7), noisy_wave(rng, 10_000_000)

        def job(n: int) -> Any:
            if name == "Spline::tuned":
                return ours.spline(t[:n], y[:n], None)
            return ours.smoother(y[:n], SHIFT if name == "Smoother" else None)

        return lambda: job(len(y)), lambda: job(len(y) // 10), None

    return f"`{name}`, 10,000,000 points", "ourselves on a tenth of the points", make


SERIES_CASES: list[Case] = [
    beside_banded_cholesky(is_tuned=False),
    beside_banded_cholesky(is_tuned=True),
    ("`Smoother`, 1,000,000 points", "whittaker-eilers", beside_the_crate),
    ("`Spline`, 100,000 points", "SciPy", beside_scipy),
    ("`Spline::tuned`, 1,000,000 points", "`smooth.spline`", beside_r),
    *map(more_points, ["Smoother", "Smoother::tuned", "Spline::tuned"]),
]
