"""How near the default λ comes to the best one on crops of blurred photographs, whose model is never quite right.

The photographs are those that scikit-image ships. A crop is cut from a larger blurred scene, so no rule for its edges
is true.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.fft
import skimage
import tikhonov_peers as ours
from PIL import Image
from scipy.ndimage import convolve

SIDE = 128
OFFSETS = np.arange(-8, 9)
LAMBDAS = np.logspace(-10, 3, 66)

Flaw = Callable[[np.ndarray, np.random.Generator], np.ndarray]
Blur = Callable[[float], np.ndarray]
# The error over that of the best λ, and the error of the projection over that one.
Ratios = tuple[float, float]


def gaussian(width: float) -> np.ndarray:
    line = np.exp(-((OFFSETS / width) ** 2) / 2)
    return np.outer(line, line)


def disc(radius: float) -> np.ndarray:
    return 1.0 * (np.hypot.outer(OFFSETS, OFFSETS) <= radius)


def halo(width: float) -> np.ndarray:
    return (1 + (np.hypot.outer(OFFSETS, OFFSETS) / width) ** 2) ** -2.5


def white(level: float) -> Flaw:
    return lambda image, rng: image + level * rng.standard_normal(image.shape)


def filtered(level: float, taps: list[float]) -> Flaw:
    kernel = np.outer(taps, taps) / sum(taps) ** 2
    return lambda image, rng: image + level * convolve(rng.standard_normal(image.shape), kernel)


def rounded(levels: int) -> Flaw:
    return lambda image, _: np.round(levels * image) / levels


def counted(photons: int) -> Flaw:
    return lambda image, rng: rng.poisson(photons * image) / photons


def compressed(codec: str, quality: int) -> Flaw:
    def save_and_load(image: np.ndarray, _: np.random.Generator) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray((255 * image.clip(0, 1) + 0.5).astype(np.uint8)).save(file, codec, quality=quality)
        return np.asarray(Image.open(file).convert("L")) / 255

    return save_and_load


@dataclass
class Suite:
    name: str
    photographs: list[str]
    blurs: list[tuple[Blur, float]]
    flaws: list[Flaw]


SUITES = [
    Suite(
        "standard",
        ["camera", "astronaut", "coins", "moon", "text"],
        [(gaussian, 2), (gaussian, 1), (disc, 3)],
        [white(0.01), rounded(255), compressed("JPEG", 90), filtered(0.02, [1, 2, 1]), counted(2000)],
    ),
    Suite(
        "held out",
        ["rocket", "retina", "hubble_deep_field", "page", "immunohistochemistry", "grass", "gravel", "clock"],
        [(gaussian, 2.5), (halo, 2), (disc, 2)],
        [white(0.03), rounded(63), compressed("WEBP", 80), filtered(0.02, [1, 1]), counted(500)],
    ),
]


def least_error(kernel: np.ndarray, y: np.ndarray, truth: np.ndarray, is_periodic: bool, is_smooth: bool) -> float:
    """A transform diagonalises both the blur and the gradient, so every λ is one division."""
    transform = partial(scipy.fft.fft2 if is_periodic else scipy.fft.dctn, norm="ortho")
    impulse = np.pad([[1.0]], (0, SIDE - 1))
    gain = transform(convolve(impulse, kernel, mode="wrap" if is_periodic else "reflect")) / transform(impulse)
    line = 4 * np.sin(np.pi * np.arange(SIDE) / (2 * SIDE)) ** 2
    penalty = np.add.outer(line, line) if is_smooth else 1
    numerator, wanted = gain.conj() * transform(y), transform(truth)
    return min(float(np.linalg.norm(numerator / (abs(gain) ** 2 + shift * penalty) - wanted)) for shift in LAMBDAS)


def ratio(kernel: np.ndarray, y: np.ndarray, truth: np.ndarray, is_periodic: bool = False, is_smooth: bool = False) -> Ratios:
    kernel = kernel / kernel.sum()
    by_spectrum, by_projection = (
        float(np.linalg.norm(ours.restore(kernel, y, is_periodic, is_smooth, is_projected) - truth.ravel())) for is_projected in (False, True)
    )
    return by_spectrum / least_error(kernel, y, truth, is_periodic, is_smooth), by_projection / by_spectrum


def ratios(suite: Suite, rng: np.random.Generator) -> Iterator[tuple[str, Ratios]]:
    """Each with the name of its penalty."""
    for name in suite.photographs:
        scene = skimage.util.img_as_float(getattr(skimage.data, name)())
        scene = skimage.color.rgb2gray(scene) if scene.ndim == 3 else scene
        middle = tuple(slice((length - SIDE) // 2, (length + SIDE) // 2) for length in scene.shape)
        truth = scene[middle]
        for blur, size in suite.blurs:
            blurred = convolve(scene, blur(size) / blur(size).sum())[middle]
            for flaw in suite.flaws:
                y = flaw(blurred, rng)
                yield "‖x‖²", ratio(blur(size), y, truth)
                yield "gradient", ratio(blur(size), y, truth, is_smooth=True)
                yield "‖x‖²", ratio(blur(size), y, truth, is_periodic=True)
                yield "‖x‖²", ratio(blur(1.15 * size), y, truth)
        for level in (0.02, 0.05, 0.1, 0.3):
            yield "gradient", ratio(np.ones((1, 1)), white(level)(truth, rng), truth, is_smooth=True)


def main() -> None:
    print("| photographs | penalty | runs | within 1.5× | beyond 3× | worst | projection within 1.2× | its worst |\n" + "|---" * 8 + "|")
    for suite in SUITES:
        runs = list(ratios(suite, np.random.default_rng(0)))
        for penalty in ("‖x‖²", "gradient", "both"):
            found, projected = np.array([value for name, value in runs if penalty in (name, "both")]).T
            shares = f"{np.mean(found <= 1.5):.1%} | {np.mean(found > 3):.1%}"
            print(f"| {suite.name} | {penalty} | {len(found)} | {shares} | {found.max():.1f}× | {np.mean(projected <= 1.2):.1%} | {projected.max():.1f}× |")


if __name__ == "__main__":
    main()
