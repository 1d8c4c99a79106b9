//! The two Neumann series, whole and cut short.

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::{Neumann, Penalty, Solver};

use crate::support::*;

#[test]
fn terms_that_grow_before_they_shrink_are_no_divergence() {
    let a = Array2::from_shape_fn((8, 8), |(i, j)| if i == j { 0.9 } else { 3.0 * f64::from(j == i + 1) });
    let y = Random::new(1).vector::<f64>(8);
    let partial = Neumann::perturbation().terms(60).solve(&system(&a), &y, 1.0).unwrap();
    let expected = exact::shifted(&a, &Array2::eye(8), &y, 1.0);
    assert!(expected.error_of(partial.x()) > 1e6);
    assert_accurate(Neumann::perturbation().solve(&system(&a), &y, 1.0), &expected, "non-normal");
}

#[test]
fn divergence_names_the_lambda_that_is_needed() {
    let (a, y) = (array![[2.0, 1.0], [1.0, -2.0]], array![1.0, 3.0]);
    for (solver, lambda) in [
        (Neumann::perturbation(), 2.0),
        (Neumann::perturbation(), -1.0),
        (Neumann::perturbation(), 0.0),
        (Neumann::relaxed(), 1.0),
    ] {
        let error = solver.solve(&system(&a), &y, lambda).unwrap_err();
        assert!(error.to_string().contains("> 2.2360679"), "the root of 5 is missing from: {error}");
        let other = suggested_lambda(&error);
        assert_accurate(
            solver.solve(&system(&a), &y, other),
            &exact::shifted(&a, &Array2::eye(2), &y, other),
            lambda,
        );
    }
}

#[test]
fn least_squares_needs_lambda_above_the_largest_squared_singular_value() {
    let random = &mut Random::new(2);
    for (m, n) in [(12, 5), (5, 12)] {
        let (a, y) = (random.conditioned::<f64>(m, n, 100.0) * 3.0, random.vector::<f64>(m));
        let solve = |lambda| Neumann::perturbation().solve(&least_squares(&a), &y, lambda);
        assert_accurate(solve(9.01), &exact::ridge(&a, &y, 9.01), m);
        assert!(solve(8.99).unwrap_err().to_string().contains("> 9.0"));
        let smooth = least_squares(&a).penalty(Penalty::difference(1));
        assert_invalid(Neumann::perturbation().solve(&smooth, &y, 100.0), "penalty", "singular");
    }
}

#[test]
fn a_partial_sum_filters_small_eigenvalues_at_zero_lambda() {
    // The step is 1/‖H‖₁ = 1, so k terms give (1 − (1 − h)ᵏ)/h for each eigenvalue h.
    let filter = |h: f64, k: usize| if h == 0.0 { k as f64 } else { -(k as f64 * (-h).ln_1p()).exp_m1() / h };
    let values = array![1.0, 0.25, 2.0_f64.powi(-10), 0.0];
    let (a, y) = (Array2::from_diag(&values), Array1::ones(4));
    for terms in [1, 2, 20, 1001] {
        let solver = Neumann::relaxed().terms(terms);
        let solution = solver.solve(&system(&a), &y, 0.0).unwrap();
        assert_eq!(solution.iterations(), terms);
        assert!(distance(solution.x(), &values.mapv(|h| filter(h, terms))) <= 1e-12, "{terms}");
        let landweber = solver.solve(&least_squares(&a), &y, 0.0).unwrap();
        assert!(distance(landweber.x(), &values.mapv(|s| s * filter(s * s, terms))) <= 1e-12, "{terms}");
    }
    assert_invalid(Neumann::relaxed().terms(0).solve(&system(&a), &y, 0.0), "terms", "at least one");
    assert!(Neumann::relaxed().terms(usize::MAX).solve(&system(&a), &y, 1.0).unwrap().x()[3] > 0.999);
    assert!(Neumann::perturbation().terms(5000).solve(&system(&a), &y, 0.1).is_err());
}
