"""The cases of inverse problems: choosing λ at a large size, and error bars."""

import numpy as np
import scipy.sparse
import tikhonov_peers as ours
from race import Case, Race
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF


def projector(side: int, angles: int) -> scipy.sparse.csr_array:
    """Parallel beams one pixel apart. Each pixel is shared between the two nearest to its centre."""
    rays, pixels = int(side * 2**0.5) + 3, np.arange(side * side)
    row, column = np.array(np.divmod(pixels, side)) - (side - 1) / 2
    blocks = []
    for angle in np.arange(angles) * np.pi / angles:
        ray, share = np.divmod(column * np.cos(angle) + row * np.sin(angle) + (rays - 1) / 2, 1)
        places = np.r_[ray, ray + 1].astype(int), np.r_[pixels, pixels]
        blocks.append(scipy.sparse.coo_array((np.r_[1 - share, share], places), (rays, side * side)))
    return scipy.sparse.vstack(blocks, format="csr")


def tomography(is_smooth: bool) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a, (s, t) = projector(128, 90), np.meshgrid(*[np.linspace(-1, 1, 128)] * 2)
        rim, spot = np.hypot(s / 0.7, t / 0.9), np.hypot(s / 0.2, (t - 0.4) / 0.3)
        image = np.exp(-4 * rim**2) + np.exp(-(spot**2)) if is_smooth else (rim < 1) - 0.7 * (rim < 0.9) + 0.3 * (spot < 1)
        clean = a @ image.ravel()
        y = clean + 0.01 * np.sqrt(np.mean(clean**2)) * rng.standard_normal(len(clean))
        copy = ours.Sparse(a.shape, a.indptr.tolist(), a.indices.tolist(), a.data.tolist())
        shift = copy.image_lambda(y, 128)
        return lambda: copy.image(y, 128, None), lambda: copy.image(y, 128, shift), 1e-9

    return f"`solve_tuned`, tomography 128×128, {'smooth' if is_smooth else 'sharp'} image", "one `Lsmr` solve", make


def gaussian_process(n: int, points: int) -> Case:
    def make(rng: np.random.Generator) -> Race:
        t, new = rng.uniform(0, 10, (n, 2)), rng.uniform(0, 10, (points, 2))
        y, kernel = np.sin(t).sum(axis=1) + 0.1 * rng.standard_normal(n), RBF(1.0)
        model = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None)
        # Both sides evaluate the kernel with the same code, within their times.
        return (
            lambda: ours.gaussian_process(kernel(t), y, 0.01, kernel(new, t), kernel.diag(new)),
            lambda: np.stack(model.fit(t, y).predict(new, return_std=True)),
            1e-9,
        )

    return f"Gaussian process, {n:,} points, mean and variance at {points:,}", "`GaussianProcessRegressor`", make


INVERSE_CASES: list[Case] = [
    tomography(is_smooth=False),
    tomography(is_smooth=True),
    gaussian_process(500, 500),
    gaussian_process(2_000, 2_000),
    gaussian_process(5_000, 1_000),
]
