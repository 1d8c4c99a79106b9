"""The cases of complex and single-precision data, beside the normal equations in the same type."""

import numpy as np
import tikhonov_peers as ours
from by_hand import normal_equations
from race import Case, Race


def complex_case(m: int, n: int) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a, x, noise = (rng.standard_normal((*shape, 2)).view(complex)[..., 0] for shape in [(m, n), (n,), (m,)])
        y = a @ x + noise
        return lambda: ours.complex_solve(a, y, 0.1).view(complex), normal_equations(a, y, 0.1), 1e-12

    return f"complex {m:,}×{n:,}", "normal equations", make


def single_case(m: int, n: int) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a = rng.standard_normal((m, n), np.float32)
        y = a @ rng.standard_normal(n, np.float32) + rng.standard_normal(m, np.float32)
        return lambda: ours.single_solve(a, y, 0.1), normal_equations(a, y, 0.1), 1e-4

    return f"f32 {m:,}×{n:,}", "normal equations", make


SCALAR_CASES: list[Case] = [
    *(complex_case(m, n) for m, n in [(1_000_000, 20), (100_000, 100), (20_000, 500), (5_000, 2_000)]),
    *(single_case(m, n) for m, n in [(1_000_000, 20), (100_000, 100)]),
]
