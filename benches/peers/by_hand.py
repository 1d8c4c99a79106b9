"""Peers as an expert would write them: on one library's BLAS and LAPACK, with no checks and no needless copies."""

from functools import partial
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.optimize
from race import Ways, in_each_layout
from scipy.linalg import get_blas_funcs, get_lapack_funcs, lapack


def gram(a: Any, lower: bool = True) -> Any:
    """A triangle of AᴴA. BLAS reads a row-major A as Aᵀ, which gives the conjugate."""
    syrk = get_blas_funcs("herk" if np.iscomplexobj(a) else "syrk", [a])
    if a.flags.f_contiguous:
        return syrk(1.0, a, trans=2, lower=lower)
    product = syrk(1.0, a.T, lower=lower)
    return np.conjugate(product, out=product) if np.iscomplexobj(a) else product


def adjoint_product(a: Any, y: Any) -> Any:
    gemv = get_blas_funcs("gemv", [a])
    return gemv(1.0, a, y, trans=2) if a.flags.f_contiguous else gemv(1.0, a.T, y.conj()).conj()


def shifted_cholesky(triangle: Any, y: Any, shift: float, lower: bool = True) -> Any:
    """Overwrites the triangle."""
    triangle[np.diag_indices(len(y))] += shift
    _, x, failure = get_lapack_funcs("posv", [triangle])(triangle, y, lower=lower, overwrite_a=True)
    assert not failure
    return x


def normal_equations(a: Any, y: Any, shift: float) -> Ways:
    """Or their dual, for a wide A."""

    def solve(a: Any, lower: bool) -> Any:
        if a.shape[0] < a.shape[1]:
            return adjoint_product(a, shifted_cholesky(gram(a.T, lower), y, shift, lower))
        return shifted_cholesky(gram(a, lower), adjoint_product(a, y), shift, lower)

    return in_each_layout(a, {"lower": partial(solve, lower=True), "upper": partial(solve, lower=False)})


def stacked_qr(a: Any, y: Any, shift: float) -> Ways:
    """The QR factorisation of [A y] over [√λ·I 0], in blocks of each width. For a wide A, that of Aᴴ over √λ·I."""
    (m, n), (geqrt, gemqrt, trtrs) = a.shape, get_lapack_funcs(["geqrt", "gemqrt", "trtrs"], [a])
    order = min(m, n)

    def solve(a: Any, block: int) -> Any:
        both = np.empty((m + n, order + (m >= n)), a.dtype, order="F")
        both[-order:] = 0
        np.fill_diagonal(both[-order:], shift**0.5)
        if m >= n:
            both[:m, :n], both[:m, n] = a, y
            factored = geqrt(block, both, overwrite_a=True)[0]
            return trtrs(factored[:n, :n], factored[:n, n])[0]
        both[:n] = a.T.conj()
        factored, blocks, _ = geqrt(block, both, overwrite_a=True)
        rotated = np.pad(trtrs(factored[:m], y, trans=2)[0], (0, n))
        return gemqrt(factored, blocks, rotated[:, None])[0][:n, 0]

    # The copy is quickest from this layout.
    stored = np.array(a, order="F" if m >= n else "C")
    return {f"blocks of {block}": partial(solve, stored, block) for block in [32, 64, 128] if block <= order}


def centred_normal_equations(a: Any, y: Any, shift: float) -> Any:
    """The means are taken out of the Gram matrix, so that A is not copied."""
    means = adjoint_product(a, np.full(len(a), 1 / len(a)))
    return shifted_cholesky(gram(a) - len(a) * np.outer(means, means), adjoint_product(a, y - y.mean()), shift)


def svd_of_the_triangle(a: Any, y: Any, shift: float) -> Any:
    """The QR factorisation of [A y] spares the SVD its tall left vectors."""
    n, both = a.shape[1], np.empty((len(a), a.shape[1] + 1), order="F")
    both[:, :n], both[:, n] = a, y
    triangle = np.triu(lapack.dgeqrt(32, both, overwrite_a=True)[0][:n])
    left, values, right = scipy.linalg.svd(triangle[:, :n], check_finite=False)
    return (triangle[:, n] @ left * values / (values**2 + shift)) @ right


def streamed_qr(batches: list[Any], shift: float, block: int) -> Any:
    """Each batch is a column-major [A y]. The triangle starts as √λ·I, and none of it is for y."""
    n = batches[0].shape[1] - 1
    triangle = np.asfortranarray(np.diag(np.r_[np.full(n, shift**0.5), 0]))
    for batch in batches:
        triangle = lapack.dtpqrt(0, block, triangle, batch, overwrite_a=True)[0]
    return scipy.linalg.solve_triangular(triangle[:n, :n], triangle[:n, n], check_finite=False)


def leave_one_out(a: Any, y: Any, grid: Any) -> Any:
    """Tall ridge with an intercept, at the best λ of the grid for each target."""
    a, targets = a - a.mean(0), (y - y.mean(0)).reshape(len(y), -1)
    values, vectors = np.linalg.eigh(a.T @ a)
    rotated, weights = a @ vectors, 1 / (values[:, None] + grid)
    along, slack = rotated.T @ targets, 1 - 1 / len(a) - rotated**2 @ weights
    if y.ndim == 1:
        errors = np.square((targets - rotated @ (weights * along)) / slack).sum(0)[:, None]
    else:
        errors = np.array([s**-2 @ np.square(targets - (rotated * w) @ along) for w, s in zip(weights.T, slack.T)])
    return np.squeeze(vectors @ (along * weights[:, errors.argmin(0)]))


def dual_newton(columns: Any, y: Any, shift: float, decades: int) -> Any:
    """Butler, Reeds and Dawson's method for x ≥ 0, where x = max(Aᵀc, 0). `columns` is a row-major Aᵀ.
    λ falls to its value through some `decades`, which can be quicker than one solve at the last."""

    def dual(c: Any, alpha: float) -> tuple[float, Any]:
        x = np.maximum(adjoint_product(columns.T, c), 0)
        return (x @ x + alpha * c @ c) / 2 - c @ y, x

    c = np.zeros(len(y))
    for alpha in shift * 10.0 ** np.arange(decades, -1, -1):
        value, x = dual(c, alpha)
        for _ in range(1_000):
            gradient = adjoint_product(columns, x) + alpha * c - y
            if np.linalg.norm(gradient) <= (1e-9 if alpha == shift else 1e-2) * np.linalg.norm(y):
                break
            step = shifted_cholesky(gram(columns[x > 0] if x.any() else columns), gradient, alpha)
            while (trial := dual(c - step, alpha))[0] > value + 1e-14 * abs(value):
                step /= 2
            c, (value, x) = c - step, trial
    return x


def reinsch(t: Any, y: Any, shift: float) -> Any:
    """The values of the cubic smoothing spline: y − λQγ, where (R + λQᵀQ)γ = Qᵀy."""
    gaps = np.diff(t)
    before, after = 1 / gaps[:-1], 1 / gaps[1:]
    middle, bands = -before - after, np.zeros((3, len(t) - 2), order="F")
    bands[0] = (gaps[:-1] + gaps[1:]) / 3 + shift * (before**2 + middle**2 + after**2)
    bands[1, :-1] = gaps[1:-1] / 6 + shift * after[:-1] * (middle[:-1] + middle[1:])
    bands[2, :-2] = shift * after[:-2] * before[2:]
    curvatures = lapack.dpbsv(bands, np.diff(np.diff(y) / gaps), lower=True, overwrite_ab=True)[1]
    return y - shift * np.diff(np.pad(np.diff(np.pad(curvatures, 1)) / gaps, 1))


def deconvolved_by_gcv(kernel: Any, rough: Any, y: Any, workers: int) -> Any:
    """A periodic blur and its penalty are diagonal in the Fourier basis. Brent's method finds λ to 1%."""

    def response(stencil: Any) -> Any:
        padded = np.pad(stencil, (0, len(y) - len(stencil)))
        return scipy.fft.rfft2(np.roll(padded, [-(len(stencil) // 2)] * 2, (0, 1)), workers=workers)

    blur, data = response(kernel), scipy.fft.rfft2(y, workers=workers)
    gain, penalty = abs(blur) ** 2, 1.0 if rough is None else abs(response(rough)) ** 2
    # The transform of real data holds each inner column for two.
    counts = np.r_[1, np.full(len(y) // 2 - 1, 2.0), 1]
    power = (abs(data) ** 2 * counts).ravel()

    def gcv(logarithm: float) -> float:
        damping = np.exp(logarithm) * penalty
        removed = damping / (gain + damping)
        return np.square(removed).ravel() @ power / (removed @ counts).sum() ** 2

    shift = np.exp(scipy.optimize.minimize_scalar(gcv, bounds=(-20, 5), options={"xatol": 0.01}).x)
    return scipy.fft.irfft2(blur.conj() * data / (gain + shift * penalty), workers=workers)


def whitened_softmax(a: Any, labels: Any, tolerance: float) -> Any:
    """Multinomial slopes at λ = 1 by L-BFGS, in unknowns that make a multiple of the centred Gram matrix, plus I, the identity."""
    (m, n), classes = a.shape, labels.max() + 1
    design = np.c_[a - a.mean(0), np.ones(m)]
    whitening = np.linalg.inv(np.linalg.cholesky(design.T @ design / classes**2 + np.eye(n + 1)))
    counts = (np.arange(classes)[:, None] == labels) @ design

    def cost(unknowns: Any) -> tuple[float, Any]:
        weights = unknowns.reshape(classes, -1) @ whitening
        scores = weights @ design.T
        greatest = scores.max(0)
        scores -= greatest
        sums = np.exp(scores, out=scores).sum(0)
        scores /= sums
        gradient = scores @ design - counts
        gradient[:, :n] += weights[:, :n]
        value = (greatest + np.log(sums)).sum() - np.vdot(weights, counts) + np.square(weights[:, :n]).sum() / 2
        return value, (gradient @ whitening.T).ravel()

    options = {"gtol": tolerance, "ftol": 0, "maxcor": 20}
    found = scipy.optimize.minimize(cost, np.zeros(counts.size), jac=True, method="L-BFGS-B", options=options).x
    return (found.reshape(classes, -1) @ whitening)[:, :n].T
