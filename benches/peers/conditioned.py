"""The cases of ill-conditioned dense data. The singular values fall evenly on a log scale from 1 to 1/κ, and λ = 1/κ²."""

from collections.abc import Callable
from functools import partial
from typing import Any

import by_hand
import numpy as np
import tikhonov_peers as ours
from race import Case, Race, Ways

# Up to this κ the normal equations keep half their digits, and are the peer.
NORMAL_DECADES = 4


def graded(rng: np.random.Generator, m: int, n: int, decades: int, dtype: Any = np.float64) -> tuple[Any, Any]:
    """A and y, whose noise is a tenth of the signal."""

    def normal(*shape: int) -> Any:
        return rng.standard_normal((*shape, 2)).view(complex)[..., 0] if dtype is complex else rng.standard_normal(shape)

    order = min(m, n)
    left, right = (np.linalg.qr(normal(side, order))[0] for side in (m, n))
    a = left * np.logspace(0, -decades, order) @ right.T
    signal = a @ normal(n)
    return np.ascontiguousarray(a, dtype), (signal + 0.1 * signal.std() * normal(m)).astype(dtype)


def peer_of(a: Any, y: Any, decades: int) -> Ways:
    shift = 100.0**-decades
    if decades <= NORMAL_DECADES / (2 if a.dtype == np.float32 else 1):
        return by_hand.normal_equations(a, y, shift)
    return by_hand.stacked_qr(a, y, shift)


def conditioned(name: str, m: int, n: int, decades: int, make: Callable[..., Any], dtype: Any = np.float64) -> Case:
    is_single = dtype is np.float32
    by_qr = decades > NORMAL_DECADES / (2 if is_single else 1)

    def race(rng: np.random.Generator) -> Race:
        call, ways = make(rng, *graded(rng, m, n, decades, dtype), decades)
        return call, ways, 1e3 * np.finfo(dtype).eps * 10.0 ** (decades if by_qr else 2 * decades)

    return f"{name}{m:,}×{n:,}, κ = 1e{decades}", "`geqrt`" if by_qr else "normal equations", race


def plain(_: np.random.Generator, a: Any, y: Any, decades: int) -> tuple[Any, Ways]:
    solve = {"f": ours.single_solve, "d": ours.tikhonov_solve, "D": ours.complex_solve}[a.dtype.char]
    return lambda: solve(a, y, 100.0**-decades).view(np.promote_types(a.dtype, float)), peer_of(a, y, decades)


def weighted(rng: np.random.Generator, a: Any, y: Any, decades: int) -> tuple[Any, Ways]:
    """The peer is handed √W·A and √W·y ready made."""
    roots = rng.uniform(0.5, 1.5, len(y))
    return partial(ours.weighted_solve, a, y, roots**2, 100.0**-decades), peer_of(a * roots[:, None], y * roots, decades)


def with_intercept(fit: Any, _: np.random.Generator, a: Any, y: Any, decades: int) -> tuple[Any, Ways]:
    """The peer is handed the centred data."""
    return partial(fit, a, y, 100.0**-decades), peer_of(a - a.mean(0), y - y.mean(), decades)


SHAPES = [(100_000, 100), (20_000, 500), (3_800, 400), (5_000, 2_000)]
CONDITIONED_CASES: list[Case] = [
    *(conditioned("", m, n, decades, plain) for m, n in SHAPES for decades in [4, 8, 11]),
    conditioned("", 5_000, 2_000, 6, plain),
    *(conditioned("wide ", 500, 20_000, decades, plain) for decades in [4, 8, 11]),
    *(conditioned("f32 ", 20_000, 500, decades, plain, np.float32) for decades in [2, 5]),
    *(conditioned("complex ", 10_000, 300, decades, plain, complex) for decades in [4, 8, 11]),
    *(conditioned("weighted ", 20_000, 500, decades, weighted) for decades in [4, 8, 11]),
    *(
        conditioned(name, 20_000, 500, decades, partial(with_intercept, fit))
        for name, fit in [("`Ridge` ", ours.ridge), ("`Ridge`, no statistics, ", ours.ridge_without_statistics)]
        for decades in [4, 8, 11]
    ),
]
