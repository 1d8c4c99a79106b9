"""Each case makes its arrays, and returns our call, the peer's, and how closely they must agree."""

import numpy as np
import scipy.linalg
from sklearn.linear_model import Ridge

import tikhonov_peers as ours


def normal_equations(a, y, shift):
    if a.shape[0] < a.shape[1]:
        return a.T @ scipy.linalg.cho_solve(scipy.linalg.cho_factor(a @ a.T + shift * np.eye(len(a))), y)
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(a.T @ a + shift * np.eye(a.shape[1])), a.T @ y)


def regression_data(rng, m, n):
    a = rng.standard_normal((m, n))
    return a, a @ rng.standard_normal(n) + rng.standard_normal(m)


def well_conditioned(m, n, order="C", noise_only=False):
    def make(rng):
        a, y = regression_data(rng, m, n)
        a, y = np.asarray(a, order=order), rng.standard_normal(m) if noise_only else y
        return lambda: ours.tikhonov_solve(a, y, 0.1), lambda: normal_equations(a, y, 0.1), 1e-12

    notes = (", column-major" if order == "F" else "") + (", y pure noise" if noise_only else "")
    return f"{m:,}×{n:,}{notes}", "normal equations", make


def ill_conditioned(rng):
    left, right = (np.linalg.qr(rng.standard_normal(shape))[0] for shape in [(20_000, 200), (200, 200)])
    a = left * np.logspace(0, -5, 200) @ right.T
    y = a @ rng.standard_normal(200) + 1e-6 * rng.standard_normal(20_000)
    model = Ridge(alpha=1e-10, solver="svd", fit_intercept=False)
    return lambda: ours.tikhonov_solve(a, y, 1e-10), lambda: model.fit(a, y).coef_, 1e-9


def positive_definite(rng):
    root, y = rng.standard_normal((4_000, 2_000)), rng.standard_normal(2_000)
    a = root.T @ root
    # The peer is handed the sum ready made.
    total = a + 0.1 * np.eye(2_000)
    return lambda: ours.shifted_solve(a, y, 0.1), lambda: scipy.linalg.solve(total, y, assume_a="pos"), 1e-12


CASES = [
    well_conditioned(1_000_000, 20),
    well_conditioned(1_000_000, 20, noise_only=True),
    well_conditioned(100_000, 100),
    well_conditioned(100_000, 100, order="F"),
    well_conditioned(100_000, 100, noise_only=True),
    well_conditioned(20_000, 500),
    well_conditioned(20_000, 500, noise_only=True),
    well_conditioned(500, 20_000),
    well_conditioned(5_000, 2_000),
    ("20,000×200, κ = 1e5", '`Ridge(solver="svd")`', ill_conditioned),
    ("shifted 2,000×2,000", '`solve(assume_a="pos")`', positive_definite),
]
