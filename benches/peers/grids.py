"""The cases of arrays: filling gaps, and deblurring where the edges are unknown."""

from functools import partial, reduce

import numpy as np
import pyamg
import scipy.ndimage
import scipy.sparse
import skimage.data
import skimage.restoration
import tikhonov_peers as ours
from race import Case, Race, Ways, as_accurate, distance

SHIFT = 1e-3


def scattered(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> np.ndarray:
    axes = np.meshgrid(*(np.linspace(0, 1, length) for length in shape), indexing="ij")
    field = np.sin(6 * axes[0] + 2 * axes[-1]) * np.cos(9 * axes[1] * axes[-1]) + 0.01 * rng.standard_normal(shape)
    return np.where(rng.random(shape) < share, field, np.nan)


def filling(shape: tuple[int, ...], share: float) -> Case:
    """The peer's matrix is formed before the timing. It gets the loosest tolerance at which it is as accurate as we are."""

    def make(rng: np.random.Generator) -> Race:
        y = scattered(shape, share, rng)
        differences = [scipy.sparse.diags([-1.0, 1.0], [0, 1], (length - 1, length)) for length in reversed(shape)]
        penalty = reduce(scipy.sparse.kronsum, [d.T @ d for d in differences])
        matrix = (scipy.sparse.diags(1.0 * np.isfinite(y).ravel()) + SHIFT * penalty).tocsr()
        side, fit = np.nan_to_num(y).ravel(), partial(ours.smooth_grid, y, SHIFT, 1)

        def peer(method: str, tolerance: float) -> np.ndarray:
            return getattr(pyamg, method)(matrix).solve(side, tol=tolerance, accel="cg").reshape(shape)

        methods, tolerances = ("ruge_stuben_solver", "smoothed_aggregation_solver"), (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10)
        exact = peer(methods[0], 1e-12)
        error = distance(fit(), exact)
        ways: Ways = {f"`{method}`": as_accurate(partial(peer, method), exact, error, tolerances) for method in methods}
        return fit, ways, 1e-4

    return f"`GridSmoother`, {'×'.join(f'{length:,}' for length in shape)} from {share:.1%} of its points", "PyAMG", make


def thin_plate(rng: np.random.Generator) -> Race:
    y = scattered((1_024, 1_024), 0.003, rng)
    return partial(ours.smooth_grid, y, SHIFT, 2), partial(ours.smooth_grid, y, SHIFT, 1), None


def tenfold(rng: np.random.Generator) -> Race:
    large, small = (partial(ours.smooth_grid, scattered((side, side), 0.003, rng), SHIFT, 1) for side in (3_240, 1_024))
    return large, small, None


def photograph(rng: np.random.Generator) -> Race:
    line, truth = np.exp(-np.arange(-8, 9) ** 2 / 8), skimage.data.camera() / 255
    kernel = np.outer(line, line) / line.sum() ** 2
    y = scipy.ndimage.convolve(truth, kernel, mode="nearest") + 0.01 * rng.standard_normal(truth.shape)

    def peer() -> np.ndarray:
        return skimage.restoration.unsupervised_wiener(y, kernel, clip=False, rng=0)[0]

    fit = partial(ours.deconvolve, kernel, y)
    print(f"<!-- error {distance(fit(), truth):.4f}, the peer's {distance(peer(), truth):.4f} -->")
    return fit, peer, None


GRID_CASES: list[Case] = [
    filling((1_024, 1_024), 0.003),
    ("`GridSmoother`, the same at order 2", "order 1", thin_plate),
    ("`GridSmoother`, ten times the points at order 1", "1,024×1,024", tenfold),
    filling((128, 128, 128), 0.5),
    ("`Deconvolution::tuned`, 512×512", "`unsupervised_wiener`", photograph),
]
