//! Each bad argument gets an error that names it and the place.

use ndarray::{Array1, Array2, Array3, arr0, array};
use ndarray_tikhonov::{Auto, ErrorKind, Penalty, Problem, Solver, shifted_solve, tikhonov_solve};
use num_complex::Complex64;

use crate::support::*;

const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

fn with<T: Element, D: ndarray::Dimension>(
    array: &ndarray::Array<T, D>,
    place: impl ndarray::NdIndex<D>,
    value: f64,
) -> ndarray::Array<T, D> {
    let mut array = array.clone();
    array[place] = T::of(value);
    array
}

#[test]
fn nan_or_infinity_in_least_squares() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for ((m, n), bad) in
            [(300, 5), (5, 300)].into_iter().flat_map(|shape| NOT_FINITE.map(|bad| (shape, bad)))
        {
            let (a, y) = (random.matrix::<T>(m, n), random.vector::<T>(m));
            let (bad_a, place) = (with(&a, (m - 2, n - 1), bad), format!("row {}, column {}", m - 2, n - 1));
            let (ones, x0) = (Array1::<T::Real>::ones(m), random.vector::<T>(n));
            assert_invalid(least_squares(&bad_a).check(1.0), "a", &place);
            for (_, solver) in solvers() {
                assert_invalid(solver.solve(&least_squares(&bad_a), &y, 1.0), "a", &place);
                assert_invalid(solver.solve(&least_squares(&a), &with(&y, 3, bad), 1.0), "y", "index 3");
                assert_invalid(solver.solve(&least_squares(&a), &y, bad), "lambda", "finite");
            }
            assert_invalid(tikhonov_solve(&bad_a, &y, 1.0), "a", &place);
            assert_invalid(
                tikhonov_solve(&a, &with(&random.matrix(m, 3), (4, 2), bad), 1.0),
                "y",
                "row 4, column 2",
            );
            assert_invalid(
                least_squares(&bad_a).weights(&with(&ones, m - 2, 0.0)).solve(&y, 1.0),
                "a",
                &place,
            );
            assert_invalid(
                least_squares(&a).weights(&with(&ones, 2, bad)).solve(&y, 1.0),
                "weights",
                "index 2",
            );
            assert_invalid(least_squares(&a).prior(&with(&x0, 1, bad)).solve(&y, 1.0), "prior", "index 1");
            let (d, l) = (with(&Array1::<T::Real>::ones(n), 4, bad), with(&Array2::<T>::eye(n), (1, 2), bad));
            for (penalty, place) in [
                (Penalty::diagonal(&d), "index 4"),
                (Penalty::norm_of(&l), "row 1, column 2"),
                (Penalty::quadratic(&l), "row 1, column 2"),
            ] {
                assert_invalid(least_squares(&a).penalty(penalty).solve(&y, 0.0), "penalty", place);
            }
        }
    }
    for_each_element!(check);
    let a = array![[Complex64::new(1.0, f64::NAN)]];
    assert_invalid(tikhonov_solve(&a, &array![Complex64::ONE], 1.0), "a", "row 0, column 0");
}

#[test]
fn nan_or_infinity_in_a_shifted_system() {
    let (a, y) = (Array2::<f64>::eye(40), Array1::<f64>::ones(40));
    for (bad, place) in NOT_FINITE.into_iter().zip([(1, 37), (37, 1), (20, 20)]) {
        let (bad_matrix, words) = (with(&a, place, bad), format!("row {}, column {}", place.0, place.1));
        for (_, solver) in solvers() {
            assert_invalid(solver.solve(&system(&bad_matrix), &y, 1.0), "a", &words);
            assert_invalid(solver.solve(&system(&a).by(&bad_matrix), &y, 0.0), "l", &words);
            assert_invalid(solver.solve(&system(&a), &with(&y, 7, bad), 1.0), "y", "index 7");
            assert_invalid(solver.solve(&system(&a), &y, bad), "lambda", "finite");
        }
        assert_invalid(system(&bad_matrix).invertible_above(), "a", &words);
        assert_invalid(system(&a).by(&bad_matrix).singular_lambdas(), "l", &words);
    }
}

#[test]
fn mismatched_shapes() {
    let (a, y, five) = (Array2::<f64>::ones((4, 3)), Array1::<f64>::ones(4), Array1::<f64>::ones(5));
    let square = Array2::<f64>::eye(4);
    assert_invalid(tikhonov_solve(&a, &five, 1.0), "y", "has length 5, but `a` has 4 rows");
    assert_invalid(tikhonov_solve(&a, &Array3::zeros((4, 1, 1)), 1.0), "y", "3 axes");
    assert_invalid(tikhonov_solve(&a, &arr0(1.0), 1.0), "y", "0 axes");
    assert_invalid(Auto::new().factor(&least_squares(&a), 1.0).unwrap().solve(&five), "y", "length 5");
    assert_invalid(least_squares(&a).weights(&five).solve(&y, 1.0), "weights", "4 rows");
    assert_invalid(least_squares(&a).prior(&five).solve(&y, 1.0), "prior", "3 columns");
    for (penalty, words) in [
        (Penalty::diagonal(&five), "3 unknowns"),
        (Penalty::norm_of(&square), "4 columns"),
        (Penalty::quadratic(&a), "3×3"),
        (Penalty::difference(3), "order 3"),
        (Penalty::difference(usize::MAX), "order"),
    ] {
        assert_invalid(least_squares(&a).penalty(penalty).solve(&y, 1.0), "penalty", words);
    }
    assert_invalid(shifted_solve(&a, &y, 1.0), "a", "square");
    assert_invalid(system(&square).by(&a).solve(&y, 1.0), "l", "4×4");
}

#[test]
fn values_out_of_their_domain() {
    let (a, y, signed) = (Array2::<f64>::eye(2), array![1.0, 1.0], array![1.0, -1e-300]);
    assert_invalid(tikhonov_solve(&a, &y, -1e-300), "lambda", "-1e-300");
    assert_invalid(Auto::new().factor(&least_squares(&a), 1.0).unwrap().with_lambda(-1.0), "lambda", "-1.0");
    assert_invalid(least_squares(&a).weights(&signed).solve(&y, 1.0), "weights", "-1e-300 at index 1");
    assert_invalid(
        least_squares(&a).penalty(Penalty::diagonal(&signed)).solve(&y, 1.0),
        "penalty",
        "index 1",
    );
    for tolerance in [0.0, 1e-17, 1.0, -1.0, f64::NAN] {
        assert_invalid(
            Auto::new().tolerance(tolerance).solve(&least_squares(&a), &y, 1.0),
            "tolerance",
            "below 1",
        );
    }
    assert_eq!(tikhonov_solve(&a, &y, -0.0).unwrap(), y);
}

#[test]
fn sizes_past_the_limits() {
    let one = arr0(1.0);
    let (matrix, vector) =
        (|m: usize, n: usize| one.broadcast((m, n)).unwrap(), |m: usize| one.broadcast(m).unwrap());
    for (m, n) in [(1_000_000_000, 1_000_000_000), (30_000, 30_000), (1 << 40, 1), (1, 1 << 30), (0, 1 << 40)]
    {
        assert_invalid(tikhonov_solve(&matrix(m, n), &vector(m), 1.0), "a", "too large");
    }
    assert_invalid(shifted_solve(&matrix(1 << 30, 1 << 30), &vector(1 << 30), 1.0), "a", "too large");
    assert_invalid(tikhonov_solve(&matrix(2, 2), &matrix(2, 1 << 40), 1.0), "y", "too large");
    assert_invalid(tikhonov_solve(&matrix(1, 1 << 20), &matrix(1, 1 << 20), 1.0), "y", "too large");
    let smooth = least_squares(matrix(2, 1 << 20)).penalty(Penalty::difference(1));
    assert_invalid(ndarray_tikhonov::Cholesky::new().solve(&smooth, &vector(2), 1.0), "a", "too large");
    let long = least_squares(matrix(2, 2)).penalty(Penalty::norm_of(matrix(1 << 40, 2)));
    assert_invalid(long.solve(&vector(2), 1.0), "penalty", "too large");
}

#[test]
fn an_answer_that_overflows_is_an_error() {
    let errors = [
        tikhonov_solve(&array![[1e-200]], &array![1e200], 0.0).unwrap_err(),
        tikhonov_solve(&array![[1e-30_f32]], &array![1e30], 0.0).unwrap_err(),
        shifted_solve(&array![[0.0]], &array![1e200], 1e-200).unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::OutOfRange), "{errors:?}");
}
