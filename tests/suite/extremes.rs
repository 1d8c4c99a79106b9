//! Random problems of extreme scale and structure: the exact answer or an error, never a panic.

use ndarray::{Array1, Array2, Axis};
use ndarray_tikhonov::{Error, ErrorKind, LeastSquares, Neumann, Problem, Solver};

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

/// What exact arithmetic says of a problem.
struct Truth {
    x: Exact,
    /// κ, as `docs/accuracy.md` defines it.
    condition: f64,
    /// That of `Auto`.
    reach: f64,
    /// The least and the greatest rank that the threshold on singular values can give at λ = 0.
    ranks: Option<[usize; 2]>,
}

/// Every solver gives the exact answer, or an error that it is entitled to.
#[track_caller]
fn assert_honest<P: Problem<Scalar = f64>>(
    problem: &P,
    y: &Array1<f64>,
    lambda: f64,
    truth: &Truth,
    seed: u64,
) {
    let size = norm(&truth.x.rounded());
    for (name, solver) in
        solvers().into_iter().chain([("perturbation", Box::new(Neumann::perturbation()) as _)])
    {
        let solution = match solver.solve(problem, y, lambda) {
            Ok(solution) => solution,
            Err(error) => {
                // A factor is refused before there is a y to try.
                let works_at = |other| {
                    solver.factor(problem, other).is_ok_and(|factor| {
                        solver.factor(problem, lambda).is_err() || factor.solve(y).is_ok()
                    })
                };
                let is_entitled = match error.kind() {
                    ErrorKind::OutOfRange => size > 1e300,
                    ErrorKind::IllConditioned { suggested_lambda: Some(other), .. }
                    | ErrorKind::NoConvergence { suggested_lambda: Some(other), .. }
                        if !works_at(other) =>
                    {
                        false
                    }
                    // These two decompose A and L apart, so a well-conditioned sum is not enough.
                    ErrorKind::IllConditioned { .. }
                        if ["EigenShift", "perturbation"].contains(&name)
                            && error.to_string().contains("`Auto`") =>
                    {
                        true
                    }
                    ErrorKind::IllConditioned { .. } => {
                        truth.condition > if name == "Auto" { truth.reach } else { SQUARED_REACH }
                    }
                    // Only these ask more of a problem than that it has a solution.
                    _ => !["Auto", "Lu"].contains(&name) && is_a_requirement(&error),
                };
                assert!(is_entitled, "{seed} {name}, κ = {:.0e}: {error}", truth.condition);
                continue;
            }
        };
        assert!(solution.residual_norm() >= 0.0, "{seed} {name}");
        if let (Some(rank), Some([least, greatest])) = (solution.rank(), truth.ranks) {
            assert!((least..=greatest).contains(&rank), "{seed} {name}: rank {rank}");
            // Columns that depend on each other but for rounding count as dependent.
            if size > 1e12 * norm(solution.x()) && rank < solution.x().len() {
                continue;
            }
        }
        // The reference only approaches the limit λ → 0.
        let is_zero = lambda == 0.0 && norm(solution.x()) == 0.0 && size < 1e-150;
        let error = if is_zero { 0.0 } else { truth.x.error_of(solution.x()) };
        // An answer that underflows has few digits, and its estimate says so.
        let allowed = f64::min(if size < 1e-290 { 1.0 } else { 1e-12 }, 10.0 * solution.error_estimate());
        assert!(error <= allowed, "{seed} {name}: error {error:e}, estimate {:e}", solution.error_estimate());
    }
}

/// The κ up to which a solver must answer, with a margin for the norm that κ is measured in.
const REACH: f64 = 1e12;
/// The same where a method, or a penalty without a root, squares κ.
const SQUARED_REACH: f64 = 1e5;

fn is_a_requirement(error: &Error) -> bool {
    ["Hermitian", "symmetric", "definite", "series", "invertible"]
        .iter()
        .any(|word| error.to_string().contains(word))
}

/// `None` if A and the penalty share a null vector, or nearly so.
fn truth_of_least_squares(
    problem: &LeastSquares<f64>,
    penalty: &Owned<f64>,
    y: &Array1<f64>,
    lambda: f64,
) -> Option<Truth> {
    let a = problem.matrix().as_dense().unwrap().to_owned();
    let weights = problem.get_weights().map_or(Array1::ones(a.nrows()), |weights| weights.to_owned());
    let (exact, n) = (Exact::new(&a), a.ncols());
    let data = exact.scaled(|i| weights[i]).adjoint().dot(&exact);
    let normal = data.clone().plus(lambda, &penalty.exact(n));
    let mut weighted = a * weights.sqrt().insert_axis(Axis(1));
    let (of_data, of_penalty) = (weighted.map_axis(Axis(0), |column| norm(&column)), real(&penalty.exact(n)));
    let scale =
        |j: usize| of_data[j].hypot(lambda.sqrt() * of_penalty[(j, j)].abs().sqrt()).max(1e-300).recip();
    let ranks = (lambda == 0.0).then(|| {
        weighted /= &of_data.mapv(|size| size.max(f64::MIN_POSITIVE));
        let values = singular_values(&ndarray::concatenate![Axis(0), weighted, Array2::zeros((n, n))]);
        [1e-13, 1e-17].map(|share| values.iter().filter(|&&value| value > share * values[0]).count())
    });
    let is_regular = data.plus(1.0, &exact::shift(penalty.exact(n), lambda)).condition(scale, scale) < 1e290;
    is_regular.then(|| Truth {
        x: minimiser(problem, penalty, y, lambda),
        condition: normal.condition(scale, scale).sqrt(),
        reach: if matches!(penalty, Owned::Quadratic(_)) { SQUARED_REACH } else { REACH },
        ranks,
    })
}

#[test]
fn least_squares_problems() {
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
        match truth_of_least_squares(&problem, &penalty, &y, lambda) {
            Some(truth) => assert_honest(&problem, &y, lambda, &truth, seed),
            None if lambda == 0.0 => {}
            None => {
                for solution in problem.solve(&y, lambda).iter() {
                    assert!(
                        minimiser(&problem, &penalty, &y, lambda).error_of(solution.x()) <= 1e-12,
                        "{seed}"
                    );
                }
            }
        }
    }
}

/// A, L if it is not the identity, y and λ.
fn awkward_system(seed: u64) -> (Array2<f64>, Option<Array2<f64>>, Array1<f64>, f64) {
    let random = &mut Random::new(seed);
    let (n, decades) = (1 + random.index(6), [6.0, 30.0, 140.0][random.index(3)]);
    let [a, l] = [(); 2].map(|()| awkward(random, n, n, decades));
    let [a, l] = if seed.is_multiple_of(2) { [a, l] } else { [a, l].map(|b| b.t().dot(&b)) };
    let y = awkward(random, n, 1, decades).column(0).to_owned();
    let lambda = magnitude(random, 2.0 * decades) * [1.0, 1.0, -1.0, 0.0][random.index(4)];
    (a, (random.index(2) == 1).then_some(l), y, lambda)
}

#[test]
fn shifted_systems() {
    for seed in seeds() {
        let (a, l, y, lambda) = awkward_system(seed);
        let problem = l.as_ref().map_or(system(&a), |l| system(&a).by(l));
        let l = l.clone().unwrap_or_else(|| Array2::eye(y.len()));
        let sum = Exact::new(&a).plus(lambda, &Exact::new(&l));
        let sizes = real(&sum).map_axis(Axis(0), |column| norm(&column));
        let condition = sum.condition(|_| 1.0, |j| sizes[j].clamp(1e-300, 1e300).recip());
        if condition < 1e250 {
            let truth = Truth { x: sum.solve(&Exact::column(&y)), condition, reach: REACH, ranks: None };
            assert_honest(&problem, &y, lambda, &truth, seed);
        } else if let Ok(solution) = problem.solve(&y, lambda) {
            assert!(exact::shifted(&a, &l, &y, lambda).error_of(solution.x()) <= 1e-12, "{seed}");
        }
    }
}

#[test]
fn eigenvalues_of_shifted_systems() {
    for seed in seeds().step_by(3) {
        let (a, l, y, _) = awkward_system(seed);
        let problem = l.as_ref().map_or(system(&a), |l| system(&a).by(l));
        let (l, identity) = (l.clone().unwrap_or_else(|| Array2::eye(y.len())), Exact::identity(y.len()));
        let sizes = l.map_axis(Axis(0), |column| norm(&column));
        let condition = Exact::new(&l).condition(|_| 1.0, |j| sizes[j].max(1e-300).recip());
        let Ok(radius) = problem.invertible_above() else {
            assert!(condition > 1e12, "{seed}");
            continue;
        };
        let quotient = Exact::new(&l).solve(&Exact::new(&a));
        // A double eigenvalue with one eigenvector has half the digits, of the norm if it is 0.
        let (expected, size) = (quotient.spectral_radius(), norm(&quotient.rounded()));
        let allowed = 1e-6 * if expected < 1e-12 * size { size } else { expected } + 1e-250;
        assert!((radius - expected).abs() <= allowed, "{seed}: {radius:e}, not {expected:e}");
        for lambda in problem.singular_lambdas().unwrap() {
            // The eigenvalue nearest to −λ is the largest of the inverse. The offset keeps that finite.
            let shifted =
                quotient.clone().plus(lambda, &identity).plus(1e-20 * radius.max(1e-250), &identity);
            let gap = shifted.solve(&identity).spectral_radius().recip();
            assert!(gap <= allowed, "{seed}: {lambda:e} is off by {gap:e}");
        }
    }
}
