"""The cases of several penalties."""

import subprocess
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tikhonov_peers as ours
from himalaya.kernel_ridge import MultipleKernelRidgeCV
from inverse import Case, Race
from sklearn.metrics import r2_score

EDGES = [0, 1_000, 2_000, 2_500]


class Bam:
    """R's own clock times the second of two calls, with our basis."""

    SCRIPT = """
        suppressMessages(library(mgcv))
        data <- data.frame(matrix(readBin("data", "double", file.size("data") / 8), ncol = 5))
        model <- reformulate(sprintf("s(X%d, bs = 'cr', k = 10)", 1:4), "X5")
        for (call in 1:2) time <- system.time(fit <- bam(model, data = data, discrete = DISCRETE))
        writeBin(c(time[["elapsed"]], as.vector(fitted(fit))), "fitted")
    """

    def __init__(self, a: Any, y: Any, is_discrete: bool) -> None:
        self.data, self.own_time = np.c_[a, y].T, 0.0
        self.script = self.SCRIPT.strip().replace("DISCRETE", str(is_discrete).upper())

    def __call__(self) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            self.data.tofile(Path(folder, "data"))
            subprocess.check_call(["Rscript", "-e", self.script], cwd=folder)
            answer = np.fromfile(Path(folder, "fitted"))
        self.own_time = answer[0]
        return answer[1:]


def four_smooths(is_discrete: bool) -> Case:
    def make(rng: np.random.Generator) -> Race:
        a = rng.random((100_000, 4))
        x = a[:, 2]
        y = 2 * np.sin(np.pi * a[:, 0]) + np.exp(2 * a[:, 1]) + 2e5 * x**11 * (1 - x) ** 6 + 1e4 * x**3 * (1 - x) ** 10
        y += 2 * rng.standard_normal(len(y))
        return partial(ours.additive, a, y, 10), Bam(a, y, is_discrete), 1e-2

    return "`Additive`, four smooths, 100,000 rows", "`bam(discrete = TRUE)`" if is_discrete else "`bam`", make


def grouped(m: int, targets: int) -> Case:
    """The peer has its default random search, of 100 mixtures of the kernels."""

    def make(rng: np.random.Generator) -> Race:
        widths = np.diff(EDGES)
        # Each group has a falling spectrum, and each target its own shares of the groups.
        a = rng.standard_normal((m + 1_000, EDGES[-1])) * np.concatenate([np.arange(1, n + 1) ** -0.5 for n in widths])
        shares = np.repeat(rng.dirichlet([0.3] * len(widths), targets).T, widths, 0)
        signal = a @ (rng.standard_normal(shares.shape) * shares**0.5)
        y = signal / signal.std(0) + 0.5 * rng.standard_normal(signal.shape)
        groups = [a[:, first:end] for first, end in pairwise(EDGES)]

        def peer() -> Any:
            options = {"alphas": np.logspace(-5, 5, 21), "progress_bar": False}
            model = MultipleKernelRidgeCV("precomputed", solver_params=options, random_state=0)
            return model.fit(np.stack([group[:m] @ group[:m].T for group in groups]), y[:m])

        fit = partial(ours.grouped_ridge, a[:m], y[:m], EDGES)
        theirs = peer().predict(np.stack([group[m:] @ group[:m].T for group in groups]))
        print(f"held-out R²: ours {r2_score(y[m:], a[m:] @ fit()):.4f}, peer {r2_score(y[m:], theirs):.4f}")
        return fit, peer, None

    return f"grouped `Ridge` {m:,}×2,500, three groups, {targets:,} targets", "himalaya", make


TERM_CASES: list[Case] = [four_smooths(False), four_smooths(True), grouped(300, 100), grouped(300, 1_000)]
