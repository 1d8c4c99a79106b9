"""Each case makes its arrays, and returns our call, the peer's ways, how closely they must agree, and perhaps a
call that gives the exact answer."""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse.linalg
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, Ridge, RidgeCV, TweedieRegressor

import by_hand
import tikhonov_peers as ours
from conditioned import CONDITIONED_CASES
from costs import COST_CASES
from grids import GRID_CASES
from images import IMAGE_CASES
from inverse import INVERSE_CASES
from limits import beside_limits
from nonlinear import NONLINEAR_CASES
from race import as_accurate, distance, in_each_layout
from scalars import SCALAR_CASES
from series import SERIES_CASES
from shifted import SHIFTED_CASES
from small import SMALL_CASES
from terms import TERM_CASES
from wide import WIDE_CASES, copy_of


def reference(a, y, shift):
    """Refined in extended precision: about 19 digits, less what κ takes."""
    is_wide, long = a.shape[0] < a.shape[1], a.astype(np.longdouble)
    b, tall = (a.T, long.T) if is_wide else (a, long)
    factor, u = scipy.linalg.cho_factor(b.T @ b + shift * np.eye(b.shape[1])), np.zeros(b.shape[1], np.longdouble)
    for _ in range(5):
        residual = y - tall.T @ (tall @ u) if is_wide else tall.T @ (y - tall @ u)
        u += scipy.linalg.cho_solve(factor, (residual - shift * u).astype(float))
    return tall @ u if is_wide else u


def regression_data(rng, m, n):
    a = rng.standard_normal((m, n))
    return a, a @ rng.standard_normal(n) + rng.standard_normal(m)


def well_conditioned(m, n, order="C", noise_only=False):
    def make(rng):
        a, y = regression_data(rng, m, n)
        a, y = np.asarray(a, order=order), rng.standard_normal(m) if noise_only else y
        return lambda: ours.tikhonov_solve(a, y, 0.1), by_hand.normal_equations(a, y, 0.1), 1e-12, lambda: reference(a, y, 0.1)

    notes = (", column-major" if order == "F" else "") + (", y pure noise" if noise_only else "")
    return f"{m:,}×{n:,}{notes}", "normal equations", make


def ill_conditioned(rng, by_svd=True):
    left, right = (np.linalg.qr(rng.standard_normal(shape))[0] for shape in [(20_000, 200), (200, 200)])
    a = left * np.logspace(0, -5, 200) @ right.T
    y = a @ rng.standard_normal(200) + 1e-6 * rng.standard_normal(20_000)
    model = Ridge(alpha=1e-10, solver="svd", fit_intercept=False)
    methods = {"scikit-learn": lambda a: model.fit(a, y).coef_, "QR first": lambda a: by_hand.svd_of_the_triangle(a, y, 1e-10)}
    peer = in_each_layout(a, methods) if by_svd else by_hand.normal_equations(a, y, 1e-10)
    return lambda: ours.tikhonov_solve(a, y, 1e-10), peer, 1e-9 if by_svd else 1e-5, lambda: reference(a, y, 1e-10)


def positive_definite(rng):
    root, y = rng.standard_normal((4_000, 2_000)), rng.standard_normal(2_000)
    a = root.T @ root
    # The peer is handed the sum ready made.
    total = np.asfortranarray(a + 0.1 * np.eye(2_000))
    ways = {half: lambda half=half: scipy.linalg.lapack.dposv(total, y, lower=half == "lower")[1] for half in ["lower", "upper"]}
    return lambda: ours.shifted_solve(a, y, 0.1), ways, 1e-12


def path_with_gcv(rng):
    a, y = regression_data(rng, 100_000, 100)
    return lambda: ours.select_by_gcv(a, y), lambda: ours.tikhonov_solve(a, y, 0.1), None


def automatic(is_blur):
    def make(rng):
        a, y = regression_data(rng, 1_000, 1_000)
        if is_blur:
            t = np.linspace(0, 1, 1_000)
            a = np.exp(-np.square((t - t[:, None]) / 0.02))
            y = a @ np.sin(9 * t * t) + 0.1 * rng.standard_normal(1_000)
        return lambda: ours.tikhonov_auto(a, y), lambda: np.linalg.svd(a), None

    return f"`tikhonov_auto` 1,000×1,000, {'a blur' if is_blur else 'random'}", "NumPy's `svd` alone", make


def nonnegative(is_decay):
    def make(rng):
        a, y = regression_data(rng, 1_000, 100)
        if is_decay:
            logs = np.linspace(-3.5, 1, 100)
            a = np.exp(-np.logspace(-4, 1.5, 1_000)[:, None] / 10**logs)
            y = a @ np.exp(-np.square((logs + 2) / 0.3)) + 0.05 * rng.standard_normal(1_000)
        stacked, padded = np.vstack([a, 0.1 * np.eye(100)]), np.pad(y, (0, 100))

        def on_the_factor():
            lower = scipy.linalg.lapack.dpotrf(by_hand.gram(a) + 0.01 * np.eye(100), lower=True)[0]
            return scipy.optimize.nnls(lower.T, scipy.linalg.blas.dtrsv(lower, by_hand.adjoint_product(a, y), lower=True))[0]

        ways = {"on A over √λ·I": lambda: scipy.optimize.nnls(stacked, padded)[0], "on Cholesky's factor": on_the_factor}
        return lambda: ours.nonnegative(a, y, 0.01), ways, 1e-9

    return f"`Bounded` 1,000×100, {'decays' if is_decay else 'random'}", "`nnls`", make


def ridge(rng):
    a, y = regression_data(rng, 100_000, 100)
    a += rng.standard_normal(100)
    methods = {
        "scikit-learn": lambda a: Ridge(alpha=10.0, copy_X=False).fit(a, y).coef_,
        "by hand": lambda a: by_hand.centred_normal_equations(a, y, 10.0),
    }
    return lambda: ours.ridge(a, y, 10.0), in_each_layout(a, methods), 1e-12


def tuned_ridge(m, n, targets, values):
    def make(rng):
        a = rng.standard_normal((m, n)) + rng.standard_normal(n)
        noise = rng.standard_normal((m, targets)) * 10 ** rng.uniform(0.5, 1.5, targets)
        y = np.squeeze(a @ rng.standard_normal((n, targets)) + noise)
        model = RidgeCV(alphas=np.logspace(-1, 4, values), alpha_per_target=targets > 1)
        methods = {"`RidgeCV`": lambda a: model.fit(a, y).coef_.T, "by hand": lambda a: by_hand.leave_one_out(a, y, model.alphas)}
        # The peer's λ is only the nearest of its grid.
        return lambda: ours.tuned_ridge(a, y), in_each_layout(a, methods), 5e-2

    notes = f", {targets:,} targets" if targets > 1 else ""
    return f"`Ridge::tuned` {m:,}×{n:,}{notes}", f"leave-one-out, {values} values", make


def likelihood(family, m, n):
    def make(rng):
        # Neighbouring columns have correlation 0.9.
        a = rng.standard_normal((m, n)) @ scipy.linalg.cholesky(scipy.linalg.toeplitz(0.9 ** np.arange(n)))
        eta = a @ rng.standard_normal(n) / np.sqrt(n)
        options = {"solver": "newton-cholesky"}
        y, model = {
            "logistic": (rng.logistic(2 * eta) > 0, LogisticRegression(C=1 / 4.0, **options)),
            "poisson": (rng.poisson(np.exp(eta)), PoissonRegressor(alpha=4.0 / m, **options)),
            "gamma": (rng.gamma(3.0, np.exp(eta)), GammaRegressor(alpha=4.0 / m, **options)),
            "tweedie": (
                rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
                TweedieRegressor(power=1.5, alpha=4.0 / m, **options),
            ),
        }[family]
        y = y.astype(float)
        fit = partial(ours.glm, family, a, y, 4.0)
        layouts = in_each_layout(a, {"`newton-cholesky`": lambda a, tol: model.set_params(tol=tol).fit(a, y).coef_.ravel()})
        return fit, {name: as_accurate(peer, fit(), 1e-7) for name, peer in layouts.items()}, 1e-7

    return f"`Glm`, {family}, {m:,}×{n:,}", "scikit-learn", make


def damped(rng):
    a, y = regression_data(rng, 2_000, 50)
    peer = lambda tolerance: scipy.sparse.linalg.lsmr(a, y, damp=30.0, atol=tolerance, btol=tolerance)[0]
    return lambda: ours.tikhonov_solve(a, y, 900.0), as_accurate(peer, reference(a, y, 900.0), 1e-12), 1e-11


def sparse_lsmr(is_uneven):
    def make(rng):
        a = scipy.sparse.random_array((200_000, 20_000), density=5e-4, rng=rng, data_sampler=rng.standard_normal)
        a = (a * (np.logspace(0, -1.5, 20_000) if is_uneven else 1.0)).tocsr()
        y, copy = a @ rng.standard_normal(20_000) + rng.standard_normal(200_000), copy_of(a)
        peer = lambda tolerance: scipy.sparse.linalg.lsmr(a, y, damp=0.1**0.5, atol=tolerance, btol=tolerance)[0]
        fit, exact = partial(copy.lsmr, y, 0.1, 1e-10), peer(1e-16)
        return fit, as_accurate(peer, exact, distance(fit(), exact)), 1e-10

    return f"`Lsmr`, sparse 200,000×20,000{', uneven columns' if is_uneven else ''}", "`lsmr`, as accurate", make


def smoothing(n):
    def make(rng):
        identity, y = scipy.sparse.eye_array(n, format="csr"), np.sin(np.arange(n) / 1e3) + rng.standard_normal(n)
        d, copy = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(n - 2, n)), copy_of(identity)
        return lambda: copy.smooth(y, 1e4), lambda: scipy.sparse.linalg.spsolve(identity + 1e4 * (d.T @ d), y, "NATURAL"), 1e-10

    return f"smoothing {n:,} points", "`spsolve`", make


def streaming(batch):
    def make(rng):
        a, y = regression_data(rng, 1_000_000, 50)
        batches = [np.asfortranarray(rows) for rows in np.split(np.c_[a, y], len(a) // batch)]
        ways = {f"blocks of {block}": partial(by_hand.streamed_qr, batches, 0.1, block) for block in [4, 8, 16]}
        return lambda: ours.stream(a, y, batch, 0.1), ways, 1e-12

    return f"`Accumulator` 1,000,000×50, batches of {batch:,}", "`dtpqrt`", make


def in_rust(m, n, library, data=None):
    def make(rng):
        a, y = data() if data else regression_data(rng, m, n)
        exact, repeats = reference(a, y, 0.1), max(1, int(5e7 / (m * n * n + 1e4)))

        def repeated(name, a, setting=0):
            job = partial(ours.Library(name, a, y, 0.1, setting).fit, repeats)
            job.repeats = repeats
            return job

        settings = {"faer": {"one thread": 1, "threads": 0}}.get(library, {"": 0})
        if library == "linfa-elasticnet":
            sweeps = next(k for k in range(1, 1_000) if distance(ours.Library(library, a, y, 0.1, k).fit(1), exact) <= 1e-12)
            settings = {f"{sweeps} sweeps": sweeps}
        makers = in_each_layout(a, {name: partial(repeated, library, setting=setting) for name, setting in settings.items()})
        return repeated("ndarray-tikhonov", a), {name: maker() for name, maker in makers.items()}, 1e-6, lambda: exact

    return f"{m:,}×{n:,}{', diabetes' if data else ''}", library, make


def diabetes():
    table = np.loadtxt("../../examples/data/diabetes.csv", delimiter=",", skiprows=1)
    return table[:, :10], table[:, 10]


def many_targets(rng):
    a = rng.standard_normal((20_000, 500))
    ys = a @ rng.standard_normal((500, 100)) + rng.standard_normal((20_000, 100))
    y = ys[:, 0].copy()
    return lambda: ours.tikhonov_solve(a, ys, 0.1), lambda: ours.tikhonov_solve(a, y, 0.1), None


def more_rows(m, n):
    def make(rng):
        a, y = regression_data(rng, 10 * m, n)
        return lambda: ours.tikhonov_solve(a, y, 0.1), lambda: ours.tikhonov_solve(a[:m], y[:m], 0.1), None

    return f"{10 * m:,}×{n}", "ourselves on a tenth of the rows", make


CASES = [
    *[in_rust(m, n, "ndarray-linalg") for m, n in [(6, 7), (50, 8), (442, 10)]],
    in_rust(442, 10, "ndarray-linalg", diabetes),
    *[in_rust(1_000, 50, library) for library in ["linfa-elasticnet", "smartcore", "ferrolearn-linear"]],
    *[
        in_rust(m, n, library)
        for m, n in [(1_000, 50), (100_000, 100), (1_000_000, 20), (20_000, 500), (5_000, 2_000)]
        for library in ["ndarray-linalg", "faer"]
    ],
    ("20,000×500, 100 right-hand sides", "ourselves on one", many_targets),
    more_rows(100_000, 100),
    well_conditioned(1_000, 50),
    well_conditioned(1_000_000, 20),
    well_conditioned(1_000_000, 20, noise_only=True),
    well_conditioned(100_000, 100),
    well_conditioned(100_000, 100, order="F"),
    well_conditioned(100_000, 100, noise_only=True),
    well_conditioned(20_000, 500),
    well_conditioned(20_000, 500, noise_only=True),
    well_conditioned(500, 20_000),
    well_conditioned(5_000, 2_000),
    ("20,000×200, κ = 1e5", "the SVD", ill_conditioned),
    ("20,000×200, κ = 1e5", "normal equations", lambda rng: ill_conditioned(rng, by_svd=False)),
    ("shifted 2,000×2,000", "`dposv`", positive_definite),
    ("path and GCV 100,000×100", "one `tikhonov_solve`", path_with_gcv),
    automatic(is_blur=False),
    automatic(is_blur=True),
    nonnegative(is_decay=False),
    nonnegative(is_decay=True),
    ("`Ridge` 100,000×100", "centred normal equations", ridge),
    tuned_ridge(20_000, 200, targets=1, values=100),
    tuned_ridge(1_500, 300, targets=1_000, values=20),
    likelihood("logistic", 100_000, 100),
    likelihood("poisson", 100_000, 100),
    likelihood("gamma", 100_000, 100),
    likelihood("tweedie", 100_000, 100),
    ("2,000×50, λ = damp²", "`lsmr`", damped),
    sparse_lsmr(is_uneven=False),
    sparse_lsmr(is_uneven=True),
    smoothing(100_000),
    smoothing(1_000_000),
    streaming(1_000),
    streaming(10_000),
    *CONDITIONED_CASES,
    *SMALL_CASES,
    *SCALAR_CASES,
    *SHIFTED_CASES,
    *INVERSE_CASES,
    *IMAGE_CASES,
    *SERIES_CASES,
    *WIDE_CASES,
    *TERM_CASES,
    *GRID_CASES,
    *NONLINEAR_CASES,
    *COST_CASES,
]
CASES += beside_limits(CASES)
