//! Every penalty, with and without weights and a prior.

use ndarray::linalg::kron;
use ndarray::{Array1, Array2, Axis, array, concatenate, s};
use ndarray_tikhonov::{Cholesky, ErrorKind, LeastSquares, Penalty, Qr, Solver};

use crate::support::*;

/// A penalty that owns its array.
#[derive(Debug)]
pub enum Owned<T: Element> {
    Identity,
    Diagonal(Array1<T::Real>),
    NormOf(Array2<T>),
    Quadratic(Array2<T>),
    Difference(usize),
    Grid(usize, (usize, usize)),
}

impl<T: Element> Owned<T> {
    /// One of each kind. All but the first four leave some direction free.
    pub fn all(random: &mut Random, n: usize) -> Vec<Self> {
        let positive = Array1::from_shape_simple_fn(n, || T::Real::of(random.uniform(0.1, 9.0)));
        let mut with_zero = positive.clone();
        with_zero[1] = T::Real::of(0.0);
        let integers = random.matrix::<T>(n - 1, n).mapv(|z| T::of((4.0 * z.widen().re).round()));
        vec![
            Self::Identity,
            Self::Diagonal(positive),
            Self::NormOf(random.conditioned(n, n, 30.0)),
            Self::Quadratic(random.hermitian(&random::falling(n, 30.0))),
            Self::Diagonal(with_zero),
            Self::NormOf(random.matrix(n - 2, n)),
            Self::NormOf(random.matrix(2 * n, n)),
            Self::Difference(0),
            Self::Difference(1),
            Self::Difference(2),
            Self::Quadratic(integers.t().dot(&integers)),
        ]
    }

    pub fn borrow(&self) -> Penalty<'_, T> {
        match self {
            Self::Identity => Penalty::identity(),
            Self::Diagonal(d) => Penalty::diagonal(d),
            Self::NormOf(l) => Penalty::norm_of(l),
            Self::Quadratic(m) => Penalty::quadratic(m),
            Self::Difference(order) => Penalty::difference(*order),
            Self::Grid(order, shape) => Penalty::grid_difference(*order, *shape),
        }
    }

    pub fn exact(&self, n: usize) -> Exact {
        let square = |l: Exact| l.adjoint().dot(&l);
        let differences = |d: Array2<f64>, _| &d.slice(s![1.., ..]) - &d.slice(s![..-1, ..]);
        match self {
            Self::Identity => Exact::identity(n),
            Self::Diagonal(d) => Exact::new(&Array2::from_diag(d)),
            Self::NormOf(l) => square(Exact::new(l)),
            Self::Quadratic(m) => Exact::new(m),
            Self::Difference(order) => square(Exact::new(&(0..*order).fold(Array2::eye(n), differences))),
            &Self::Grid(order, (rows, columns)) => {
                let along = |n: usize| {
                    if order < n {
                        (0..order).fold(Array2::eye(n), differences)
                    } else {
                        Array2::zeros((1, n))
                    }
                };
                let (down, across) =
                    (kron(&along(rows), &Array2::eye(columns)), kron(&Array2::eye(rows), &along(columns)));
                square(Exact::new(&concatenate![Axis(0), down, across]))
            }
        }
    }
}

/// The minimiser of the problem, whose penalty is `penalty`.
pub fn minimiser<T: Element>(
    problem: &LeastSquares<T>,
    penalty: &Owned<T>,
    y: &Array1<T>,
    lambda: f64,
) -> Exact {
    let (a, n) = (Exact::new(&problem.matrix().as_dense().unwrap()), problem.matrix().shape().1);
    let weighted = a.scaled(|i| problem.get_weights().map_or(1.0, |w| w[i].widen().re)).adjoint();
    let shift = exact::shift(penalty.exact(n), lambda);
    let prior = Exact::column(&problem.get_prior().map_or(Array1::zeros(n), |x0| x0.to_owned()));
    let right = weighted.dot(&Exact::column(y)).plus(1.0, &shift.dot(&prior));
    weighted.dot(&a).plus(1.0, &shift).solve(&right)
}

/// Calls `visit` with every combination of a penalty, weights and a prior.
pub fn for_each_problem<T: Element>(
    random: &mut Random,
    a: &Array2<T>,
    mut visit: impl FnMut(&LeastSquares<T>, &Owned<T>, (usize, bool, bool)),
) {
    let (m, n) = a.dim();
    let mut weights = Array1::from_shape_simple_fn(m, || T::Real::of(random.uniform(0.2, 5.0)));
    weights[2] = T::Real::of(0.0);
    let prior = random.vector::<T>(n);
    for (index, penalty) in Owned::<T>::all(random, n).iter().enumerate() {
        for (weighted, with_prior) in [(false, false), (true, false), (false, true), (true, true)] {
            let problem = least_squares(a).penalty(penalty.borrow());
            let problem = if weighted { problem.weights(&weights) } else { problem };
            let problem = if with_prior { problem.prior(&prior) } else { problem };
            visit(&problem, penalty, (index, weighted, with_prior));
        }
    }
}

#[test]
fn all_combinations_with_all_solvers() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n) in [(14, 6), (5, 8)] {
            let (a, y) = (random.matrix::<T>(m, n), random.vector::<T>(m));
            for_each_problem(random, &a, |problem, penalty, case| {
                let expected = minimiser(problem, penalty, &y, 0.3);
                for (name, solver) in solvers() {
                    assert_accurate(solver.solve(problem, &y, 0.3), &expected, (name, m, case, T::TOLERANCE));
                }
            });
        }
    }
    for_each_element!(check);
}

#[test]
fn all_combinations_when_ill_conditioned() {
    let random = &mut Random::new(2);
    for (m, n) in [(30, 8), (6, 10)] {
        for (condition, lambda) in [(1e5, 1e-10), (1e12, 1e-22), (10.0, 1e20), (1e4, 0.0)] {
            let (a, y) = (random.conditioned::<f64>(m, n, condition), random.vector::<f64>(m));
            for_each_problem(random, &a, |problem, penalty, case| {
                let (expected, is_singular_quadratic) =
                    (minimiser(problem, penalty, &y, lambda), case.0 == 10);
                let (result, case) = (problem.solve(&y, lambda), (m, condition, lambda, case));
                if is_singular_quadratic && !(1e-10..=1.0).contains(&lambda) {
                    assert_accurate_or_refused(result, &expected, case);
                } else {
                    assert_accurate(result, &expected, case);
                }
            });
        }
    }
}

#[test]
fn uneven_weights_and_diagonals() {
    let random = &mut Random::new(3);
    for (m, n) in [(20, 6), (6, 20)] {
        let (a, y) = (random.matrix::<f64>(m, n), random.vector::<f64>(m));
        for (weight_span, diagonal_span, scale) in
            [(1e20, 1.0, 1.0), (1.0, 1e20, 1.0), (1e8, 1e8, 1e200), (9.0, 9.0, 1e-200)]
        {
            let weights = random::falling(m, weight_span) * scale;
            let penalty = Owned::Diagonal(random::falling(n, diagonal_span));
            let problem = least_squares(&a).weights(&weights).penalty(penalty.borrow());
            let case = (m, weight_span, diagonal_span);
            assert_accurate(problem.solve(&y, scale), &minimiser(&problem, &penalty, &y, scale), case);
        }
    }
}

#[test]
fn an_answer_far_smaller_than_the_prior() {
    let random = &mut Random::new(7);
    for _ in 0..200 {
        let (mut a, y, prior) =
            (random.matrix::<f64>(3, 4), random.vector::<f64>(3), array![0.0, 0.0, 16.0, 0.0]);
        a.row_mut(1).assign(&(&prior * random.uniform(1e6, 1e7)));
        let problem = least_squares(&a).prior(&prior);
        assert_accurate(problem.solve(&y, 1e5), &minimiser(&problem, &Owned::Identity, &y, 1e5), &a);
    }
}

#[test]
fn a_weight_of_two_is_the_row_twice() {
    let (a, y) = (Random::new(4).matrix::<f64>(5, 3), Random::new(5).vector::<f64>(5));
    let weighted = least_squares(&a).weights(&array![2.0, 1.0, 0.0, 1.0, 3.0]).solve(&y, 0.7).unwrap();
    let rows = [0, 0, 1, 3, 4, 4, 4];
    let (a, y) = (a.select(Axis(0), &rows), y.select(Axis(0), &rows));
    approx::assert_relative_eq!(
        weighted.residual_norm(),
        norm(&(a.dot(weighted.x()) - &y)),
        max_relative = 1e-13
    );
    assert_accurate(Ok(weighted), &exact::ridge(&a, &y, 0.7), "repeated rows");
}

#[test]
fn a_shared_null_vector_is_named() {
    let half = Random::new(6).matrix::<f64>(9, 2);
    // Constant vectors are invisible to both.
    let (a, y) = (concatenate![Axis(1), half, -&half], Array1::ones(9));
    for a in [a.view(), a.slice(s![..3, ..])] {
        for ((name, solver), lambda) in solvers().iter().flat_map(|named| [(named, 1.0), (named, 0.0)]) {
            let problem = least_squares(a).penalty(Penalty::difference(1));
            let error = solver.solve(&problem, &y.slice(s![..a.nrows()]), lambda).unwrap_err();
            assert!(error.to_string().contains("share a null vector"), "{name}: {error}");
        }
    }
}

#[test]
fn an_indefinite_penalty_works_while_there_is_a_minimum() {
    let (a, y) = (array![[2.0, 0.0], [0.0, 2.0], [1.0, 1.0]], array![1.0, 2.0, 4.0]);
    let penalty = Owned::Quadratic(array![[1.0, 0.5], [0.5, -1.0]]);
    let problem = least_squares(&a).penalty(penalty.borrow());
    assert_accurate(problem.solve(&y, 2.0), &minimiser(&problem, &penalty, &y, 2.0), "Auto");
    assert!(Qr::new().solve(&problem, &y, 2.0).unwrap_err().to_string().contains("indefinite"));
    for (name, solver) in solvers() {
        let error = solver.solve(&problem, &y, 20.0).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. }), "{name}: {error}");
    }
}

#[test]
fn an_unsymmetric_quadratic_is_refused_and_works_as_a_norm() {
    let (a, l, y) = (Array2::eye(2), array![[0.0, 1.0], [-2.0, 3.0]], array![1.0, 2.0]);
    assert_invalid(least_squares(&a).penalty(Penalty::quadratic(&l)).solve(&y, 1.0), "penalty", "norm_of");
    let penalty = Owned::NormOf(l);
    let problem = least_squares(&a).penalty(penalty.borrow());
    assert_accurate(
        Cholesky::new().solve(&problem, &y, 1.0),
        &minimiser(&problem, &penalty, &y, 1.0),
        "norm",
    );
}

#[test]
fn differences_on_a_grid() {
    fn check<T: Element>() {
        let random = &mut Random::new(9);
        let (a, y) = (random.matrix::<T>(9, 12), random.vector::<T>(9));
        for (order, shape) in [(0, (3, 4)), (1, (3, 4)), (2, (4, 3)), (2, (2, 6)), (1, (12, 1)), (3, (1, 12))]
        {
            let penalty = Owned::<T>::Grid(order, shape);
            let problem = least_squares(&a).penalty(penalty.borrow());
            let expected = minimiser(&problem, &penalty, &y, 0.3);
            for (name, solver) in solvers() {
                assert_accurate(solver.solve(&problem, &y, 0.3), &expected, (name, order, shape));
            }
            // The path must know how many directions are free.
            let path = ndarray_tikhonov::LambdaPath::new(&problem, &y).unwrap();
            assert_close(
                1.0 + path.degrees_of_freedom(1e30).unwrap(),
                (1 + order.min(shape.0) * order.min(shape.1)) as f64,
                1e-9,
                shape,
            );
        }
        let solve =
            |order, shape| least_squares(&a).penalty(Penalty::grid_difference(order, shape)).solve(&y, 1.0);
        assert_invalid(solve(1, (5, 2)), "penalty", "5×2 grid");
        assert_invalid(solve(1, (usize::MAX, 2)), "penalty", "grid");
        assert_invalid(solve(4, (3, 4)), "penalty", "order 4");
    }
    for_each_element!(check);
}
