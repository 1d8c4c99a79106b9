//! Which method the driver ends up with, and why.

use ndarray::array;

use super::driver::{Driver, Output};
use super::rules::{Algorithm, Choice, Request, Use, choose};
use crate::penalty::Penalty;
use crate::prelude::*;
use crate::problem::{LeastSquares, Purpose, Sealed, Shifted};

/// The rule that answers a single solve.
fn chosen(problem: &impl Sealed, request: Request, lambda: f64) -> Choice {
    let problem = problem.real();
    let y = Array1::from_shape_fn(problem.a().nrows(), |i| (i as f64).cos()).insert_axis(Axis(1));
    let y = problem.targets(Matrix::vectors(y.view())).unwrap();
    let driver = Driver::new(problem, request, None, Purpose::Solve).unwrap();
    let job = |factored, choice| driver.answer(&factored, lambda, &y, None, Output::X).map(|_| choice);
    driver.first_success_for(lambda, (Use::Once, Some(&y)), job).unwrap().unwrap()
}

#[track_caller]
fn assert_choice(problem: &impl Sealed, lambda: f64, algorithm: Algorithm, words: &str) {
    let choice = chosen(problem, Request::Auto, lambda);
    assert!(choice.algorithm == algorithm && choice.reason.contains(words), "{choice:?}");
}

#[test]
fn least_squares_goes_by_size_and_condition() {
    let ridge = |a: &Array2<f64>, lambda, algorithm, words| {
        assert_choice(&LeastSquares::new(a), lambda, algorithm, words)
    };
    ridge(&random_columns(40, 32), 1.0, Algorithm::SmallCholesky, "scaling");
    ridge(&random_columns(40, 33), 1.0, Algorithm::TrustedCholesky, "one pass");
    ridge(&random_columns(2100, 1000), 1.0, Algorithm::SingleCholesky, "single precision");
    ridge(&random_columns(4096, 256), 1.0, Algorithm::SingleGram, "single precision");
    ridge(&(random_columns(4096, 256) + 30.0), 1.0, Algorithm::TrustedCholesky, "one pass");
    ridge(&random_columns(4096, 255), 1.0, Algorithm::TrustedCholesky, "one pass");
    let hilbert = Array2::from_shape_fn((12, 8), |(i, j)| 1.0 / (i + j + 1) as f64);
    ridge(&hilbert, 1e-20, Algorithm::RankRevealingQr, "condition number");
    ridge(&Array2::ones((5, 3)), 0.0, Algorithm::RankRevealingQr, "condition number");
    let (identity, saddle) = (Array2::eye(2), array![[0.0, 1.0], [1.0, 0.0]]);
    let problem = LeastSquares::new(&identity).penalty(Penalty::quadratic(&saddle));
    assert_choice(&problem, 1.0 - 2e-14, Algorithm::Cholesky, "indefinite");
}

#[test]
fn wide_data_takes_the_dual_form_unless_a_column_is_huge() {
    let mut a = random_columns(40, 60);
    assert!(chosen(&LeastSquares::new(&a), Request::Auto, 1.0).is_dual);
    assert!(!chosen(&LeastSquares::new(&a), Request::Triangle, 1.0).is_dual);
    a.column_mut(0).mapv_inplace(|entry| entry * 1e20);
    assert!(!chosen(&LeastSquares::new(&a), Request::Auto, 1.0).is_dual);
}

#[test]
fn a_shifted_system_goes_by_its_symmetry_and_its_growth() {
    assert_choice(
        &Shifted::new(&array![[1.0, 2.0], [2.0, 1.0]]),
        2.0,
        Algorithm::Cholesky,
        "positive definite",
    );
    assert_choice(&Shifted::new(&array![[1.0, 2.0], [2.0, 1.0]]), 0.5, Algorithm::Lu, "indefinite");
    // Wilkinson's matrix, whose last column doubles at each step of elimination.
    let growing = Array2::from_shape_fn((90, 90), |(i, j)| f64::from(i == j || j == 89) - f64::from(i > j));
    assert_choice(&Shifted::new(&growing), 0.0, Algorithm::Qr, "grew");
}

#[test]
fn a_named_method_is_the_only_one() {
    let a = random_columns(6, 3);
    let rules = choose(&LeastSquares::new(&a).real(), Request::Only(Algorithm::Lu), 1.0, Use::Once);
    assert_eq!(rules.map(|choice| choice.algorithm).collect::<Vec<_>>(), [Algorithm::Lu]);
}

#[cfg(feature = "sparse")]
#[test]
fn sparse_data_becomes_dense_only_where_that_is_cheap() {
    let count =
        |a: sprs::CsMat<f64>| choose(&LeastSquares::new(&a).real(), Request::Auto, 1.0, Use::Once).count();
    assert_eq!([100, 100_000].map(sprs::CsMat::eye).map(count), [4, 5]);
    let identity = sprs::CsMat::<f64>::eye(1600);
    let smoothing = |penalty| LeastSquares::new(&identity).penalty(penalty);
    assert_choice(&smoothing(Penalty::difference(3)), 1.0, Algorithm::BandedQr, "linear time");
    assert_choice(
        &smoothing(Penalty::grid_difference(1, (40, 40))),
        1.0,
        Algorithm::BriefIteration,
        "few products",
    );
    assert_choice(&smoothing(Penalty::grid_difference(2, (40, 40))), 1e6, Algorithm::ThinCholesky, "sparse");
}
