//! The equations of each problem in scaled form, and the one loop that refines their solutions.
//!
//! Scaled equations H·u = b have entries of order 1. A preconditioner P ≈ H gives corrections, and
//! the residuals come from the caller's own arrays in extended precision.

mod active_set;
mod iteration;
mod normal;
mod preconditioner;
mod residual;
mod rounding;
mod shifted;
mod small;

use ndarray::{Array1, Array2, ArrayView2};

pub(crate) use self::normal::{
    Basis, Compressed, Cross, Design, NOTHING, Normal, NormalSolver, Rank, Root, Source, Trust, WeightedRows,
};
use self::preconditioner::Preconditioner;
pub(crate) use self::residual::{residual_norm, residual_norms};
pub(crate) use self::shifted::{Balance, ScaledShift};
pub(crate) use self::small::solve_small;
use crate::kernel::{Precision, Wide};
use crate::problem::Targets;

/// Scaled equations with their right-hand sides, one in each column.
trait Equations {
    /// The residual of `u` for the right-hand sides times `gain`.
    fn evaluate(&self, u: ArrayView2<'_, Wide>, gain: f64, precision: Precision) -> Evaluation;

    /// How far each answer moves when `correction` is added to u.
    fn answer_change(&self, correction: &Array2<f64>) -> Array1<f64>;

    /// The size of the terms that make up that change, where it is a product in which they cancel.
    fn cancelling_terms(&self, correction: &Array2<f64>) -> Array1<f64> {
        Array1::zeros(correction.ncols())
    }

    /// Whether answer `k`, whose norm is at most `size`, can be zero although its right-hand side is not.
    fn may_vanish(&self, _k: usize, _size: f64) -> bool {
        false
    }
}

struct Evaluation {
    residual: Array2<f64>,
    /// The norm of the answer that u stands for.
    answer_norms: Array1<f64>,
    /// The size of the terms that cancelled in the residual.
    residual_terms: Array1<f64>,
    /// The size of the terms that cancelled in the answer, if that is a product and not u itself.
    answer_terms: Option<Array1<f64>>,
}

/// A problem at one λ, ready for right-hand sides.
pub(crate) trait Prepared: Send + Sync {
    /// A bound on the relative error of the inverse, where one is known.
    fn contraction(&self) -> f64 {
        f64::INFINITY
    }

    /// The best answer found, which may miss `tolerance`. `cross` saves a pass over the data.
    fn solve(&self, y: &Targets<'_>, cross: Option<Cross>, tolerance: f64) -> Solved;
}

pub(crate) struct Solved {
    /// Rounded to the caller's precision.
    pub(crate) x: Array2<f64>,
    /// What that rounding lost. Only a tolerance below the roundoff asks for it.
    pub(crate) remainder: Option<Array2<f64>>,
    /// The relative error before that rounding.
    pub(crate) error: f64,
    /// What the rounding added.
    pub(crate) rounding: f64,
    pub(crate) steps: usize,
    pub(crate) rank: Option<usize>,
}

/// `error / size`, where no error is none even of nothing, and NaN is the worst.
fn relative(error: f64, size: f64) -> f64 {
    match error / size.max(0.0) {
        _ if error == 0.0 => 0.0,
        ratio if ratio.is_nan() => f64::INFINITY,
        ratio => ratio,
    }
}

fn rounded(values: ArrayView2<'_, Wide>) -> Array2<f64> {
    values.mapv(Wide::rounded)
}
