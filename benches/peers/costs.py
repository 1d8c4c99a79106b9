"""The cases of many classes, over-dispersed counts, and Newton's method from products."""

import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
import tikhonov_peers as ours
from by_hand import whitened_softmax
from race import Case, Race, as_accurate, in_each_layout
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from wide import copy_of, text

BY_HAND = "whitened L-BFGS, by hand"


def correlated(rng: np.random.Generator) -> tuple[Any, Any]:
    """Neighbouring columns have correlation 0.9."""
    a = rng.standard_normal((100_000, 100)) @ scipy.linalg.cholesky(scipy.linalg.toeplitz(0.9 ** np.arange(100)))
    return a, (a @ rng.standard_normal((100, 10)) / 5 + rng.gumbel(size=(len(a), 10))).argmax(1)


def multinomial(name: str, data: Callable[[np.random.Generator], Any], solver: str) -> Case:
    """The peer gets the loosest tolerance at which it agrees to 1e-7."""

    def make(rng: np.random.Generator) -> Race:
        a, labels = data(rng)
        call = partial(ours.multinomial, a) if isinstance(a, np.ndarray) else partial(ours.sparse_multinomial, copy_of(a))
        fit = partial(call, labels.astype(np.uint64))

        def peer(a: Any, tol: float) -> Any:
            if solver == BY_HAND:
                return whitened_softmax(a, labels, tol)
            return LogisticRegression(solver=solver, tol=tol, max_iter=1_000).fit(a, labels).coef_.T

        layouts: Any = in_each_layout(a, {"": peer}) if isinstance(a, np.ndarray) else {"": partial(peer, a)}
        return fit, {name: as_accurate(way, fit(), 1e-7) for name, way in layouts.items()}, 1e-4

    return f"`Multinomial`, {name}", solver if solver == BY_HAND else f"`{solver}`", make


class Quine:
    """The data stays in R's MASS. R's own clock times ten calls after the first."""

    SCRIPT = """
        call <- function() MASS::glm.nb(Days ~ ., MASS::quine)
        fit <- call()
        time <- system.time(replicate(10, call()))[["elapsed"]] / 10
        cat(time, t(rbind(cbind(model.matrix(fit)[, -1], fit$y), c(coef(fit)[-1], fit$theta))))
    """

    def __call__(self) -> Any:
        numbers = np.array(subprocess.check_output(["Rscript", "-e", self.SCRIPT.strip()]).split(), float)
        self.own_time, self.rows = numbers[0], numbers[1:-7].reshape(-1, 7)
        return numbers[-7:]


def quine(_: np.random.Generator) -> Race:
    peer = Quine()
    peer()
    return partial(ours.negative_binomial, peer.rows[:, :-1], peer.rows[:, -1]), peer, 1e-4


class Counted:
    """A cost that counts its Hessian products."""

    def __init__(self, value: Callable[..., Any], gradient: Callable[..., Any], product: Callable[..., Any]) -> None:
        self.value, self.gradient = lambda x: np.array([value(x)]), gradient
        self.uncounted, self.count = product, 0

    def product(self, x: Any, v: Any) -> Any:
        self.count += 1
        return self.uncounted(x, v)


def rosenbrock(_: np.random.Generator) -> tuple[Counted, Any, Any]:
    """Moré, Garbow and Hillstrom's extended function, in pairs."""

    def gradient(x: Any) -> Any:
        a, b = x[::2], x[1::2]
        return np.c_[-400 * a * (b - a * a) + 2 * (a - 1), 200 * (b - a * a)].ravel()

    def product(x: Any, v: Any) -> Any:
        a, b, u, w = x[::2], x[1::2], v[::2], v[1::2]
        return np.c_[(1200 * a * a - 400 * b + 2) * u - 400 * a * w, 200 * w - 400 * a * u].ravel()

    cost = Counted(lambda x: np.sum(100 * (x[1::2] - x[::2] ** 2) ** 2 + (1 - x[::2]) ** 2), gradient, product)
    return cost, np.tile([-1.2, 1.0], 50_000), np.ones(100_000)


def chained(_: np.random.Generator) -> tuple[Counted, Any, Any]:
    cost = Counted(scipy.optimize.rosen, scipy.optimize.rosen_der, scipy.optimize.rosen_hess_prod)
    return cost, np.full(100, -1.0), np.ones(100)


def spread(rng: np.random.Generator) -> tuple[Counted, Any, Any]:
    """Raydan's Σ dᵢ(eˣ − x), moved off zero, with curvatures from 1 to 1,000."""
    d, best = np.linspace(1, 1_000, 100_000), rng.standard_normal(100_000)
    cost = Counted(lambda x: d @ (np.expm1(x - best) - (x - best)), lambda x: d * np.expm1(x - best), lambda x, v: d * np.exp(x - best) * v)
    return cost, best + 1, best


def wells(rng: np.random.Generator) -> tuple[Counted, Any, Any]:
    """Σ dᵢ(x² − 1)²/4, from where most of it curves down."""
    d = np.linspace(1, 10, 100_000)
    cost = Counted(lambda x: d @ (x * x - 1) ** 2 / 4, lambda x: d * x * (x * x - 1), lambda x, v: d * (3 * x * x - 1) * v)
    return cost, rng.uniform(0.2, 0.7, len(d)), np.ones(len(d))


def products(name: str, problem: Callable[[np.random.Generator], tuple[Counted, Any, Any]]) -> Case:
    """The peer gets the loosest tolerance at which it is within 1e-8 of the minimum, which we promise."""

    def make(rng: np.random.Generator) -> Race:
        cost, start, best = problem(rng)

        def peer(gtol: float) -> Any:
            options = {"jac": cost.gradient, "hessp": cost.product, "options": {"gtol": gtol}}
            return scipy.optimize.minimize(lambda x: cost.value(x)[0], start, method="trust-ncg", **options).x

        def counted(job: Callable[[], Any]) -> tuple[int, float]:
            cost.count = 0
            error = float(np.linalg.norm(np.abs(job()) - np.abs(best)) / np.linalg.norm(best))
            return cost.count, error

        fit = partial(ours.newton_cg, cost, start)
        gtol = next((gtol for gtol in np.logspace(-2, -11, 10) if counted(partial(peer, gtol))[1] <= 1e-8), 1e-12)
        print("products and error: ours {} {:.0e}, peer {} {:.0e}".format(*counted(fit), *counted(partial(peer, gtol))))
        return fit, partial(peer, gtol), None

    return f"`NewtonCg`, {name}", "`trust-ncg`", make


# Of scikit-learn's solvers, each has the quickest. At 100,000 rows that takes several times as long as the one by hand.
CLASSES: list[tuple[str, Callable[[np.random.Generator], Any], list[str]]] = [
    ("digits", lambda _: load_digits(return_X_y=True), ["newton-cholesky", BY_HAND]),
    ("100,000×100, 10 classes", correlated, [BY_HAND]),
    ("text 10,000×50,000, 20 classes", partial(text, documents=10_000, is_binary=False), ["newton-cg"]),
]
COST_CASES: list[Case] = [
    *(multinomial(name, data, solver) for name, data, solvers in CLASSES for solver in solvers),
    ("`Glm`, negative binomial, quine", "`glm.nb`", quine),
    products("extended Rosenbrock, 100,000", rosenbrock),
    products("chained Rosenbrock, 100", chained),
    products("Raydan's exponentials, 100,000", spread),
    products("double wells, 100,000", wells),
]
