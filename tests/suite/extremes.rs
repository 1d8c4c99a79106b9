//! Random problems of extreme scale and structure: the exact answer or an error, never a panic.

use ndarray::{Array1, Array2, Axis};
use ndarray_tikhonov::{Neumann, Result, Solution, Solver};

use crate::penalties::{Owned, minimiser};
use crate::support::*;

/// Set `TIKHONOV_CASES` for a longer search.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TIKHONOV_CASES").map_or(400, |count| count.parse().unwrap())
}

pub fn magnitude(random: &mut Random, decades: f64) -> f64 {
    10.0_f64.powf(random.uniform(-decades, decades) * [0.0, 0.1, 1.0][random.index(3)])
}

/// A matrix of one of several awkward kinds.
pub fn awkward(random: &mut Random, m: usize, n: usize, decades: f64) -> Array2<f64> {
    let condition = 10.0_f64.powf(random.uniform(0.0, decades.min(18.0)));
    let mut a = match random.index(4) {
        0 => random.conditioned(m, n, condition),
        1 => random.matrix::<f64>(m, n).round(),
        _ => random.matrix(m, n),
    };
    for axis in [0, 1] {
        if random.index(3) == 0 {
            a.axis_iter_mut(Axis(axis)).for_each(|mut lane| lane *= magnitude(random, decades / 3.0));
        }
    }
    a * magnitude(random, decades / 3.0)
}

#[track_caller]
fn assert_honest(
    result: Result<Solution<f64>>,
    expected: impl FnOnce() -> Exact,
    case: impl std::fmt::Debug,
) -> bool {
    let Ok(solution) = result else { return false };
    assert!(!solution.residual_norm().is_nan(), "{case:?}");
    // An answer that underflows has few digits, and its estimate says so.
    let allowed = if norm(solution.x()) < 1e-290 { 1.0 } else { 1e-12 };
    let expected = expected();
    if solution.lambda() == 0.0 && norm(solution.x()) == 0.0 && norm(&expected.rounded()) < 1e-150 {
        // The reference only approaches the limit λ → 0.
        return true;
    }
    if solution.method() == ndarray_tikhonov::Method::Svd
        && solution.rank().is_some()
        && norm(&expected.rounded()) > 1e12 * norm(solution.x())
    {
        // Columns that depend on each other but for rounding count as dependent.
        return true;
    }
    let (error, estimate) = (expected.error_of(solution.x()), solution.error_estimate());
    assert!(error <= f64::min(allowed, 10.0 * estimate), "{case:?}: error {error:e}, estimate {estimate:e}");
    true
}

#[test]
fn least_squares_problems() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, decades) = (1 + random.index(8), 3 + random.index(4), [6.0, 30.0, 120.0][random.index(3)]);
        let (a, y) = (awkward(random, m, n, decades), awkward(random, m, 1, decades).column(0).to_owned());
        let weights = awkward(random, m, 1, decades / 2.0).column(0).abs();
        let (prior, lambda) =
            (awkward(random, n, 1, decades).column(0).to_owned(), magnitude(random, 2.0 * decades));
        // At larger spreads, the threshold on the rank would depart from exact arithmetic.
        let lambda = if seed % 4 == 3 && decades < 10.0 { 0.0 } else { lambda };
        let penalty = Owned::<f64>::all(random, n).swap_remove(random.index(20).saturating_sub(9));
        let problem = least_squares(&a).penalty(penalty.borrow());
        let problem = if random.index(3) == 0 { problem.weights(&weights) } else { problem };
        let problem = if random.index(3) == 0 { problem.prior(&prior) } else { problem };
        let expected = std::cell::LazyCell::new(|| minimiser(&problem, &penalty, &y, lambda));
        for (name, solver) in
            solvers().into_iter().chain([("perturbation", Box::new(Neumann::perturbation()) as _)])
        {
            let answered =
                assert_honest(solver.solve(&problem, &y, lambda), || expected.clone(), (seed, name));
            answers += u64::from(answered && name == "Auto");
        }
    }
    assert!(answers > seeds().end * 3 / 4, "{answers}");
}

#[test]
fn shifted_systems() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (n, decades) = (1 + random.index(6), [6.0, 30.0, 140.0][random.index(3)]);
        let [a, l] = [(); 2].map(|()| awkward(random, n, n, decades));
        let [a, l] = if seed % 2 == 0 { [a, l] } else { [a, l].map(|b| b.t().dot(&b)) };
        let y: Array1<f64> = awkward(random, n, 1, decades).column(0).to_owned();
        let (lambda, identity) =
            (magnitude(random, 2.0 * decades) * [1.0, 1.0, -1.0, 0.0][random.index(4)], Array2::eye(n));
        let (problem, l) =
            if random.index(2) == 0 { (system(&a), &identity) } else { (system(&a).by(&l), &l) };
        let expected = std::cell::LazyCell::new(|| exact::shifted(&a, l, &y, lambda));
        for (name, solver) in
            solvers().into_iter().chain([("perturbation", Box::new(Neumann::perturbation()) as _)])
        {
            let answered =
                assert_honest(solver.solve(&problem, &y, lambda), || expected.clone(), (seed, name));
            answers += u64::from(answered && name == "Auto");
        }
        assert!(problem.invertible_above().iter().all(|radius| radius.is_finite()), "{seed}");
        assert!(problem.singular_lambdas().iter().flatten().all(|lambda| lambda.is_finite()), "{seed}");
    }
    assert!(answers > seeds().end * 3 / 4, "{answers}");
}
