//! Refinement on diag(3, 7)·u = (1, 1), with factors of a known quality.

use ndarray::array;

use super::estimate::refine;
use super::iteration::{Correction, iterate};
use super::preconditioner::Preconditioner;
use crate::backend::DiagonalFactor;
use crate::kernel::Precision;
use crate::prelude::*;
use crate::system::{Equations, Evaluation};

const DIAGONAL: [f64; 2] = [3.0, 7.0];

/// With this right-hand side in each row.
struct TwoEquations(f64);

impl Equations for TwoEquations {
    fn evaluate(&self, u: ExtendedView<'_>, multiple: f64, _: Precision) -> Evaluation {
        let entry = |(i, k)| (TripleDouble::from(self.0 * multiple) - u[(i, k)] * DIAGONAL[i]).rounded();
        let (residual, answer_norms) = (Array2::from_shape_fn(u.dim(), entry), column_norms(&rounded(u)));
        Evaluation { residual, answer_norms, residual_terms: array![4.0], answer_terms: None }
    }

    fn answer_change(&self, correction: &Array2<f64>) -> Array1<f64> {
        column_norms(correction)
    }
}

/// A factor with which the error of the second unknown contracts by `rate`, if the trial accepts it.
fn tried(rate: f64) -> Option<Preconditioner> {
    let factor = DiagonalFactor(array![1.0 / DIAGONAL[0], (1.0 - rate) / DIAGONAL[1]]);
    Preconditioner::definite(Box::new(factor), Array1::ones(2).view()).verified(&TwoEquations(0.0))
}

#[test]
fn the_estimate_bounds_the_error_at_every_aim() {
    for rate in [0.0, 1e-3, 0.5, -0.7] {
        for aim in [1e-6, 1e-13, 1e-25, 1e-40] {
            let mut u = Array2::default((2, 1));
            let refined = refine(&TwoEquations(1.0), &tried(rate).unwrap(), &mut u, aim);
            let errors =
                Array1::from_shape_fn(2, |i| (u[(i, 0)] - TripleDouble::reciprocal(DIAGONAL[i])).rounded());
            let error = norm(&errors) / norm(&rounded(u.view()));
            assert!(
                error <= refined.error && refined.error <= 2.0 * aim,
                "{rate} {aim}: {error:e}, {:e}",
                refined.error
            );
            assert_eq!(refined.precision == Precision::TripleDouble, aim < 1e-30);
        }
    }
}

/// With the last, the corrections are tiny while the error stays.
#[test]
fn the_trial_refuses_a_factor_that_is_slow_or_diverges() {
    assert!([0.9, -1.5, 1.0 - 1e-12].into_iter().all(|rate| tried(rate).is_none()));
}

#[test]
fn the_loop_ends_when_steps_no_longer_shrink() {
    let idle = |_: &mut _, _: &_, _| {
        Some(vec![Correction { size: 1.0, remainder: 0.1, error: 0.1, is_noisy: false }])
    };
    let (refined, _) =
        iterate(&TwoEquations(1.0), &mut Array2::default((2, 1)), 1e-9, Precision::DoubleDouble, idle);
    assert_eq!((refined.error, refined.steps, refined.precision), (0.1, 6, Precision::TripleDouble));
}
