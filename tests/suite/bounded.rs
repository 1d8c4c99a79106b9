//! Bounded least squares, held to its optimality conditions in exact arithmetic.

use ndarray::{Array1, Array2, Axis, array, stack};
use ndarray_tikhonov::{Bounded, LambdaPath, LeastSquares, Method};

use crate::extremes::{awkward, magnitude, seeds};
use crate::path::weights_of;
use crate::penalties::{Owned, for_each_problem};
use crate::support::*;

/// Takes from `x` only which entries are on a bound. The exact minimiser with those held there must
/// equal x, and its gradient must push them outwards.
#[track_caller]
pub fn assert_optimal<T: Element>(
    (problem, penalty): (&LeastSquares<T>, &Owned<T>),
    (lower, upper): (&Array1<T>, &Array1<T>),
    (y, lambda): (&Array1<T>, f64),
    x: &Array1<T>,
    case: impl std::fmt::Debug,
) -> usize {
    let (a, n, w) = (Exact::new(&problem.matrix().as_dense().unwrap()), x.len(), weights_of(problem));
    let (weighted, shift) = (a.scaled(|i| w[i]).adjoint(), exact::shift(penalty.exact(n), lambda));
    let prior = Exact::column(&problem.get_prior().map_or(Array1::zeros(n), |x0| x0.to_owned()));
    let (hessian, right) =
        (weighted.dot(&a).plus(1.0, &shift), weighted.dot(&Exact::column(y)).plus(1.0, &shift.dot(&prior)));
    let is_held = |j: usize| x[j] == lower[j] || x[j] == upper[j];
    let mixed = |free: &Exact, held: Exact| {
        free.scaled(|j| f64::from(!is_held(j))).plus(1.0, &held.scaled(|j| f64::from(is_held(j))))
    };
    let best = mixed(&hessian, Exact::identity(n)).solve(&mixed(&right, Exact::column(x)));
    assert!(best.error_of(x) <= T::TOLERANCE, "{case:?}: {:e}", best.error_of(x));
    let (pull, curvature) = (right.plus(-1.0, &hessian.dot(&best)).rounded(), hessian.to_matrix());
    for j in 0..n {
        let [low, here, high] = [lower, x, upper].map(|values| values[j].widen().re);
        let moved = (here + pull[j].re / curvature[(j, j)].re).clamp(low, high);
        assert!(
            low <= here && here <= high && (moved - here).abs() <= T::TOLERANCE * norm(x),
            "{case:?}: entry {j}"
        );
    }
    (0..n).filter(|&j| is_held(j)).count()
}

#[test]
fn every_penalty_with_every_kind_of_bound() {
    fn check<T: Element<Part = T>>() {
        let (random, mut held) = (&mut Random::new(1), 0);
        let lower = array![0.0, -0.3, f64::NEG_INFINITY, 0.25, 0.5, f64::NEG_INFINITY, -1.0].mapv(T::of);
        let upper = array![f64::INFINITY, 0.3, -0.1, 0.25, 2.0, f64::INFINITY, 0.0].mapv(T::of);
        let positive = (Array1::zeros(7), Array1::from_elem(7, T::of(f64::INFINITY)));
        for m in [15, 7, 5] {
            let (a, y) = (random.conditioned::<T>(m, 7, 1e3), random.vector::<T>(m));
            for_each_problem(random, &a, |problem, penalty, case| {
                let solution = Bounded::new(problem.clone(), &lower, &upper).solve(&y, 0.01).unwrap();
                assert_eq!(solution.method(), Method::ActiveSet);
                assert_optimal((problem, penalty), (&lower, &upper), (&y, 0.01), solution.x(), (m, case));
                let x = Bounded::nonnegative(problem.clone()).solve(&y, 0.01).unwrap().into_x();
                held +=
                    assert_optimal((problem, penalty), (&positive.0, &positive.1), (&y, 0.01), &x, (m, case));
            });
        }
        assert!(held > 200, "{held}");
    }
    check::<f64>();
    check::<f32>();
}

#[test]
fn a_decay_curve_is_inverted_better_than_by_clipping() {
    let inverse::Inverse { a, .. } =
        inverse::others(40).into_iter().find(|problem| problem.name == "Laplace").unwrap();
    let truth = Array1::from_shape_fn(40, |j| (-((j as f64 - 18.0) / 2.0).powi(2)).exp());
    let y = a.dot(&truth) + Random::new(2).vector::<f64>(40) * 1e-4;
    let problem = least_squares(&a);
    let path = LambdaPath::new(&problem, &y).unwrap();
    let lambda = path.select(Default::default()).unwrap().lambda();
    let bounds = (&Array1::zeros(40), &Array1::from_elem(40, f64::INFINITY));
    let solve = |lambda| Bounded::nonnegative(problem.clone()).solve(&y, lambda).unwrap().into_x();
    for lambda in [lambda, 1e-14, 1e-22] {
        assert_optimal((&problem, &Owned::Identity), bounds, (&y, lambda), &solve(lambda), lambda);
    }
    let clipped = path.solve(lambda).unwrap().x().mapv(|x| x.max(0.0));
    assert!(distance(&solve(lambda), &truth) < 0.7 * distance(&clipped, &truth));
}

#[test]
fn degenerate_answers() {
    let a = (Random::new(3).matrix::<f64>(12, 4) * 4.0).round();
    let (x, problem) = (array![2.0, 0.0, 1.0, 0.0], Bounded::nonnegative(least_squares(&a)));
    let y = stack![Axis(1), a.dot(&x), Array1::zeros(12)];
    let found = problem.solve(&y, 0.0).unwrap().into_x();
    assert!(distance(&found.column(0), &x) < 1e-12 && norm(&found.column(1)) == 0.0);
    let identity = Array2::eye(2);
    assert_eq!(
        Bounded::nonnegative(least_squares(&identity)).solve(&array![-1.0, -2.0], 0.0).unwrap().x(),
        array![0.0, 0.0]
    );
}

#[test]
fn bad_bounds_are_named() {
    let (a, y, low) = (Array2::eye(2), array![1.0, 2.0], array![0.0, 1.0]);
    let solve = |lower: &Array1<f64>, upper: &Array1<f64>| {
        Bounded::new(least_squares(&a), lower, upper).solve(&y, 1.0)
    };
    assert_invalid(solve(&low, &array![1.0, 0.5]), "lower", "index 1");
    assert_invalid(solve(&low, &array![f64::NAN, 2.0]), "upper", "index 0");
    assert_invalid(solve(&low, &array![1.0]), "upper", "length 1");
}

#[test]
fn extreme_problems_give_an_exact_answer_or_an_error() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, decades) = (1 + random.index(9), 3 + random.index(4), [6.0, 30.0, 90.0][random.index(3)]);
        let (a, y) = (awkward(random, m, n, decades), awkward(random, m, 1, decades).column(0).to_owned());
        let lower = awkward(random, n, 1, decades).column(0).to_owned() * random.index(2) as f64;
        let upper =
            &lower + awkward(random, n, 1, decades).column(0).abs() + [0.0, f64::INFINITY][random.index(2)];
        let penalty = Owned::<f64>::all(random, n).swap_remove(random.index(20).saturating_sub(9));
        let (problem, lambda) = (least_squares(&a).penalty(penalty.borrow()), magnitude(random, decades));
        if let Ok(solution) = Bounded::new(problem.clone(), &lower, &upper).solve(&y, lambda) {
            assert_optimal((&problem, &penalty), (&lower, &upper), (&y, lambda), solution.x(), seed);
            answers += 1;
        }
    }
    assert!(answers > seeds().end * 3 / 4, "{answers}");
}

#[test]
fn a_small_pull_is_not_lost_beside_a_large_push() {
    // The normal equations' right side is (−1e20, 1), so x = (0, 1/3).
    let (a, y) = (array![[1.0, 0.0], [1.0, 1.0], [0.0, 1.0]], array![-1e20, 0.0, 1.0]);
    let x = Bounded::nonnegative(least_squares(&a)).solve(&y, 1.0).unwrap().into_x();
    assert!(distance(&x, &array![0.0, 1.0 / 3.0]) <= 1e-12, "{x}");
}

#[test]
fn without_a_penalty_on_wide_and_rank_deficient_matrices() {
    let (a, y) = (array![[1.0, 2.0, 3.0], [3.0, 1.0, 1.0]], array![1.0, 4.0]);
    let x = Bounded::nonnegative(least_squares(&a)).solve(&y, 0.0).unwrap().into_x();
    assert!(distance(&x, &array![1.3, 0.0, 0.0]) <= 1e-12 && x[1] == 0.0 && x[2] == 0.0, "{x}");
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, rank) = (2 + random.index(9), 3 + random.index(8), 1 + random.index(6));
        let integers = |random: &mut Random, m, n| (random.matrix::<f64>(m, n) * 2.0).round();
        let a = match seed % 3 {
            0 => random.matrix(m.min(n - 1), n),
            _ => integers(random, m, rank).dot(&integers(random, rank, n)),
        };
        let y = if seed % 2 == 0 {
            random.vector(a.nrows())
        } else {
            a.dot(&random.vector::<f64>(n).abs().round())
        };
        let (lower, upper) = (Array1::zeros(n), Array1::from_elem(n, [f64::INFINITY, 0.5][random.index(2)]));
        let problem = least_squares(&a);
        let x = Bounded::new(problem.clone(), &lower, &upper)
            .solve(&y, 0.0)
            .unwrap_or_else(|error| panic!("{seed}: {error}"));
        // The limit as λ falls to 0.
        assert_optimal((&problem, &Owned::Identity), (&lower, &upper), (&y, 1e-40), x.x(), seed);
        // In other units the fitted values are the same.
        let units = Array1::from_shape_fn(n, |_| 2.0_f64.powi(20 * (random.index(3) as i32 - 1)));
        let (scaled, upper) = (&a * &units, upper / &units);
        let other = Bounded::new(least_squares(&scaled), &lower, &upper)
            .solve(&y, 0.0)
            .unwrap_or_else(|error| panic!("{seed}: {error}"));
        assert!(norm(&(scaled.dot(other.x()) - a.dot(x.x()))) <= 1e-10 * norm(&y), "{seed}");
    }
}

#[test]
fn decays_without_a_penalty() {
    for (m, n) in [(40, 20), (30, 60), (100, 100)] {
        let time = |i: usize| 5.0 * i as f64 / m as f64;
        let a = Array2::from_shape_fn((m, n), |(i, j)| {
            (-time(i) * 0.1 * 1e3_f64.powf(j as f64 / n as f64)).exp()
        });
        let y = Array1::from_shape_fn(m, |i| {
            (-time(i)).exp() + (-8.0 * time(i)).exp() + 0.01 * ((i * i) as f64).sin()
        });
        let (problem, bounds) = (least_squares(&a), (Array1::zeros(n), Array1::from_elem(n, f64::INFINITY)));
        let x = Bounded::nonnegative(problem.clone()).solve(&y, 0.0).unwrap().into_x();
        assert_optimal((&problem, &Owned::Identity), (&bounds.0, &bounds.1), (&y, 0.0), &x, (m, n));
    }
}
