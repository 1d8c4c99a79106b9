"""The cases of complex and single-precision data, beside the normal equations in the same type."""

import numpy as np
import scipy.linalg
import tikhonov_peers as ours
from inverse import Case, Race


def complex_case(m: int, n: int) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a, x, noise = (rng.standard_normal((*shape, 2)).view(complex)[..., 0] for shape in [(m, n), (n,), (m,)])
        y = a @ x + noise

        def peer() -> np.ndarray:
            # The transpose is in BLAS's order, so nothing is copied. This is the conjugate of the system.
            gram = scipy.linalg.blas.zherk(1.0, a.T)
            gram[np.diag_indices(n)] += 0.1
            side = scipy.linalg.blas.zgemv(1.0, a.T, y.conj())
            found = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), side)
            return np.stack([found.real, -found.imag])

        return lambda: ours.complex_solve(a, y, 0.1), peer, 1e-12

    return f"complex {m:,}×{n:,}", "normal equations, `zherk`", make


def single_case(m: int, n: int) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a = rng.standard_normal((m, n), np.float32)
        y = a @ rng.standard_normal(n, np.float32) + rng.standard_normal(m, np.float32)

        def peer() -> np.ndarray:
            return scipy.linalg.cho_solve(scipy.linalg.cho_factor(a.T @ a + np.eye(n, dtype=np.float32) / 10), a.T @ y)

        return lambda: ours.single_solve(a, y, 0.1), peer, 1e-4

    return f"f32 {m:,}×{n:,}", "normal equations", make


SCALAR_CASES: list[Case] = [
    *(complex_case(m, n) for m, n in [(1_000_000, 20), (100_000, 100), (20_000, 500), (5_000, 2_000)]),
    *(single_case(m, n) for m, n in [(1_000_000, 20), (100_000, 100)]),
]
