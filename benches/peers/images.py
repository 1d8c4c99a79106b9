"""The cases of images and bounds. Our answer must have an objective as low as the peer's, or an error as small."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.optimize
import skimage.data
import skimage.restoration
import tikhonov_peers as ours
from by_hand import deconvolved_by_gcv, dual_newton
from inverse import projector
from race import Case, Race, Ways, distance

SIDE = 512
WORKERS = {"one thread": 1, "threads": -1}


def matched(solve: Callable[[float], np.ndarray], ways: Ways, objective: Callable[[np.ndarray], float]) -> Race:
    """Takes the loosest of a ladder of tolerances at which our objective is no higher than the peer's."""
    reached = min(objective(peer()) for peer in ways.values())
    tolerance = next(0.9 / 2**k for k in range(40) if objective(solve(0.9 / 2**k)) <= reached)
    print(f"<!-- tolerance {tolerance:.0e} -->")
    return lambda: solve(tolerance), ways, None


def decays(times: int, rates: int) -> np.ndarray:
    return np.exp(-np.logspace(-3, 1, times)[:, None] * np.logspace(-1, 3, rates))


def compressed(a: np.ndarray, y: np.ndarray, shift: float, decades: int) -> np.ndarray:
    """The SVD of the factor of A ⊗ A compresses the data first (Venkataramanan, Song and Hürlimann 2002)."""
    left, values, right = np.linalg.svd(a, full_matrices=False)
    (i, j), scaled = np.nonzero(np.outer(values, values) ** 2 > 1e-6 * shift), right.T * values
    columns = np.ascontiguousarray((scaled[:, None, i] * scaled[None, :, j]).reshape(-1, len(i)))
    return dual_newton(columns, (left.T @ y @ left)[i, j], shift, decades)


def through_decades(peer: Callable[[int], np.ndarray]) -> Ways:
    return {f"{decades} decades of λ": partial(peer, decades) for decades in (0, 2, 4, 6)}


def relaxometry(rng: np.random.Generator) -> Race:
    a, (s, t) = decays(32, 64), np.meshgrid(*[np.linspace(0, 1, 64)] * 2)
    truth = np.exp(-(np.hypot(s - 0.3, t - 0.35) / 0.06) ** 2) + np.exp(-(np.hypot(s - 0.7, t - 0.6) / 0.08) ** 2)
    y = a @ truth @ a.T + 0.1 * rng.standard_normal((32, 32))
    return lambda: ours.nonnegative_kronecker(a, a, y.ravel(), 0.1), through_decades(partial(compressed, a, y, 0.1)), 1e-4


def tomography(side: int, angles: int, shift: float, is_converged: bool = False) -> Case:
    """If `is_converged`, we keep the default tolerance, and the peer runs until its objective stops falling."""

    def make(rng: np.random.Generator) -> Race:
        a, (s, t) = projector(side, angles), np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
        rim, spot = np.hypot(s / 0.7, t / 0.9), np.hypot(s / 0.2, (t - 0.4) / 0.3)
        clean = a @ ((rim < 1) - 0.7 * (rim < 0.9) + 0.3 * (spot < 1)).ravel()
        y, turned = clean + 0.01 * np.sqrt(np.mean(clean**2)) * rng.standard_normal(len(clean)), a.T.tocsr()
        copy, zero = ours.Sparse(a.shape, a.indptr.tolist(), a.indices.tolist(), a.data.tolist()), np.zeros(side * side)

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            misfit = a @ x - y
            return (misfit @ misfit + shift * x @ x) / 2, turned @ misfit + shift * x

        def peer() -> np.ndarray:
            options = {"ftol": 0, "gtol": 0} if is_converged else {}
            return scipy.optimize.minimize(cost, zero, jac=True, method="L-BFGS-B", bounds=scipy.optimize.Bounds(0), options=options).x

        if is_converged:
            return lambda: ours.nonnegative_sparse(copy, y, shift, None), peer, 1e-5
        return matched(lambda tolerance: ours.nonnegative_sparse(copy, y, shift, tolerance), {"": peer}, lambda x: cost(x)[0])

    return f"`Bounded`, tomography {side}×{side}{', converged' if is_converged else ''}", "L-BFGS-B", make


def blurred(image: np.ndarray, noise: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    line = np.exp(-np.arange(-7, 8) ** 2 / 8)
    kernel = np.outer(line, line) / line.sum() ** 2
    return kernel, scipy.ndimage.convolve(image, kernel, mode="wrap") + noise * rng.standard_normal(image.shape)


def nonnegative_image(is_stars: bool) -> Case:
    def make(rng: np.random.Generator) -> Race:
        stars = (rng.random((SIDE, SIDE)) < 0.003) * rng.exponential(10, (SIDE, SIDE))
        kernel, y = blurred(stars if is_stars else np.maximum(skimage.data.camera() / 255 - 0.2, 0), 0.01, rng)
        response = scipy.fft.rfft2(np.roll(np.pad(kernel, (0, SIDE - 15)), (-7, -7), (0, 1)))

        def cost(x: np.ndarray) -> float:
            misfit = scipy.fft.irfft2(response * scipy.fft.rfft2(x.reshape(y.shape))) - y
            return np.sum(misfit**2) + 1e-3 * np.sum(x**2)

        def fista(workers: int) -> np.ndarray:
            gain = (abs(response) ** 2 + 1e-3) / 1.001
            keep, pull = 1 - gain, scipy.fft.irfft2(response.conj() * scipy.fft.rfft2(y)) / 1.001
            x, z, t = np.zeros_like(y), np.zeros_like(y), 1.0
            for _ in range(100):
                kept = scipy.fft.irfft2(keep * scipy.fft.rfft2(z, workers=workers), overwrite_x=True, workers=workers)
                new, later = np.maximum(kept + pull, 0), (1 + (1 + 4 * t * t) ** 0.5) / 2
                x, z, t = new, new + (t - 1) / later * (new - x), later
            return x

        ways: Ways = {name: partial(fista, workers) for name, workers in WORKERS.items()}
        return matched(lambda tolerance: ours.nonnegative_image(kernel, SIDE, y.ravel(), 1e-3, tolerance), ways, cost)

    return f"`Bounded`, deblurring 512×512, {'stars' if is_stars else 'a photograph'}", "FISTA, 100 steps", make


def automatic_image(is_smooth: bool) -> Case:
    def make(rng: np.random.Generator) -> Race:
        truth = skimage.data.camera() / 255
        kernel, y = blurred(truth, 0.01, rng)
        rough = np.array([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]) if is_smooth else None

        def fit() -> np.ndarray:
            return ours.deblur(kernel, rough, SIDE, y.ravel()).reshape(y.shape)

        ways: Ways = {f"by hand, {name}": partial(deconvolved_by_gcv, kernel, rough, y, workers) for name, workers in WORKERS.items()}
        ways["`unsupervised_wiener`"] = lambda: skimage.restoration.unsupervised_wiener(y, kernel, clip=False, rng=0)[0]
        print(f"<!-- error {distance(fit(), truth):.4f}, the peer's", *(f"{distance(way(), truth):.4f}" for way in ways.values()), "-->")
        return fit, ways, None

    return f"`solve_tuned`, deblurring 512×512, {'Laplacian' if is_smooth else '‖x‖²'}", "a tuned Wiener filter", make


def wide(rng: np.random.Generator) -> Race:
    a = decays(100, 3_000)
    y = a @ np.exp(-(np.linspace(-9, 20, 3_000) ** 2)) / 10 + 0.05 * rng.standard_normal(100)
    return lambda: ours.nonnegative(a, y, 0.01), through_decades(partial(dual_newton, a.T.copy(), y, 0.01)), 1e-8


IMAGE_CASES: list[Case] = [
    ("`Bounded`, relaxometry, 32×64 ⊗ 32×64", "Butler–Reeds–Dawson", relaxometry),
    tomography(48, 48, 1.0),
    tomography(128, 90, 10.0),
    tomography(128, 90, 10.0, is_converged=True),
    nonnegative_image(is_stars=True),
    nonnegative_image(is_stars=False),
    automatic_image(is_smooth=False),
    automatic_image(is_smooth=True),
    ("`Bounded` 100×3,000, decays", "Butler–Reeds–Dawson", wide),
]
