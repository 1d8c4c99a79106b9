"""The cases of sparse shifted systems: finite differences on a grid, beside SciPy's `spsolve` and `cg`."""

from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import tikhonov_peers as ours
from race import Case, Race
from wide import copy_of


def convection_diffusion(side: int, dimensions: int, drift: float) -> Any:
    """Without `drift` it is the Laplacian."""
    line = scipy.sparse.diags_array([-1.0 - drift, 2.0, -1.0 + drift], offsets=[-1, 0, 1], shape=(side, side))
    return reduce(scipy.sparse.kronsum, [line] * dimensions).tocsr()


def factored(name: str, drift: float, shift: float, is_complex: bool = False) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a = convection_diffusion(245, 2, drift) * (1 + 0.1j if is_complex else 1)
        y = rng.standard_normal(a.shape[0]).astype(a.dtype)
        total = (a + shift * scipy.sparse.eye_array(a.shape[0])).tocsc()
        # An ordering of A + Aᵀ fills in without bound where the pivots leave the diagonal.
        orderings = ["COLAMD", "MMD_ATA"] + ["MMD_AT_PLUS_A"] * (shift > 0)
        ways: dict[str, Any] = {name: partial(scipy.sparse.linalg.spsolve, total, y, name) for name in orderings}
        if is_complex:
            a.sort_indices()
            copy = ours.ComplexSparse(a.shape, a.indptr.tolist(), a.indices.tolist(), a.data)
        else:
            copy = copy_of(a)
        return lambda: copy.shifted(y, shift).view(a.dtype), ways, 1e-9

    return f"sparse shifted 245², {name}", "`spsolve`", make


def iterated(shift: float) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a = convection_diffusion(50, 3, 0.0)
        y, copy = rng.standard_normal(a.shape[0]), copy_of(a)
        total = a + shift * scipy.sparse.eye_array(a.shape[0])

        def by_cg(matrix: Any) -> Any:
            return scipy.sparse.linalg.cg(matrix, y, rtol=1e-12)[0]

        ways: dict[str, Any] = {"by rows": partial(by_cg, total.tocsr()), "by columns": partial(by_cg, total.tocsc())}
        return lambda: copy.shifted(y, shift), ways, 1e-9

    return f"sparse shifted 50³, Laplacian, λ = {shift:g}", "`cg` at 10⁻¹²", make


SHIFTED_CASES: list[Case] = [
    factored("unsymmetric, λ = 1", 0.3, 1.0),
    factored("unsymmetric, λ = 0.01", 0.3, 0.01),
    factored("indefinite, λ = −0.5", 0.0, -0.5),
    factored("complex, λ = 0.01", 0.3, 0.01, is_complex=True),
    *map(iterated, [1.0, 0.01, 0.0]),
]
