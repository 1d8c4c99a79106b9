"""The cases of small calls, each repeated inside Rust."""

from functools import partial
from typing import Any

import numpy as np
import tikhonov_peers as ours
from race import Case, Race
from scipy.linalg.lapack import dposv
from statsmodels.regression.rolling import RollingOLS


def counted(job: Any, repeats: int) -> Any:
    job.repeats = repeats
    return job


def repeated(call: str, a: Any, y: Any, setting: int = 0) -> Any:
    repeats = max(1, int(1e8 / (a.size * min(a.shape) + 2e3)))
    return counted(partial(ours.Library(call, a, y, 0.1, setting).fit, repeats), repeats)


def data(rng: np.random.Generator, m: int, n: int) -> tuple[Any, Any]:
    a = rng.standard_normal((m, n))
    return a, a @ rng.standard_normal(n) + rng.standard_normal(m)


def plain(rng: np.random.Generator) -> Race:
    a, y = data(rng, 6, 7)
    return repeated("ndarray-tikhonov", a, y), {"": repeated("stack", a, y)}, 1e-12


def with_option(option: str, m: int, n: int) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a, y = data(rng, m, n)
        return repeated(option, a, y), {"": repeated("ndarray-tikhonov", a, y)}, None

    return f"with {option}, {m:,}×{n:,}", "our plain call", make


def shifted(order: int) -> Case:
    def make(rng: np.random.Generator) -> Race:
        root = rng.standard_normal((2 * order, order))
        a, y = root.T @ root, rng.standard_normal(order)
        total = np.asfortranarray(a + 0.1 * np.eye(order))
        ways = {half: repeated("dposv", a, y, setting) for setting, half in enumerate(["lower", "upper"])}
        ways["SciPy's"] = counted(partial(lambda: [dposv(total, y, lower=True)[1] for _ in range(500)][-1]), 500)
        return repeated("shifted", a, y), ways, 1e-12

    return f"small shifted {order}×{order}", "`dposv`", make


def recursive(rng: np.random.Generator) -> Race:
    """Both give least squares after each row, on about the last 100."""
    a, y = data(rng, 2_099, 10)
    rolling = RollingOLS(y, a, 100, missing="skip")
    fit = partial(ours.Library("recursive", a, y, 0.0, 100).fit, 1)
    return counted(fit, 2_000), {"": counted(partial(rolling.fit, params_only=True), 2_000)}, None


SIZES = [(6, 7), (50, 8), (442, 10), (10, 500), (1_000, 50), (100_000, 100), (20_000, 500), (500, 20_000)]
SMALL_CASES: list[Case] = [
    ("small plain 6×7", "Cholesky on the stack", plain),
    *(with_option(option, m, n) for m, n in SIZES for option in ["weights", "a diagonal", "a prior"]),
    *map(shifted, [32, 64]),
    ("small recursive fit, a row and a solve at 10 columns", "`RollingOLS`", recursive),
]
