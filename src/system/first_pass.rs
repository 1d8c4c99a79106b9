//! The results of the pass over the data, and the passes that are made before there is a design.

use super::evaluation::rhs_exponent;
use crate::kernel::{Gram, StackedRows};
use crate::prelude::*;
use crate::problem::Targets;

/// BᵀωY·2^`rhs_exponents`, with B prescaled.
#[derive(Clone)]
pub(crate) struct NormalRhs {
    pub values: Array2<f64>,
    pub rhs_exponents: Vec<i32>,
    /// log₂ of the norms of the columns of √ω·Y.
    pub log_norms: Vec<f64>,
}

impl NormalRhs {
    /// The scaling for targets `y` whose weighted columns have these `log_norms`, before the pass forms the values.
    pub(super) fn unformed(y: &Targets<'_>, log_norms: Vec<f64>) -> Self {
        Self { values: Array2::zeros((0, 0)), rhs_exponents: rhs_exponents_of(y, &log_norms), log_norms }
    }

    /// The factor by which the pass multiplies each column of Y.
    pub(super) fn factors(&self) -> Vec<f64> {
        self.rhs_exponents.iter().copied().map(power_of_two).collect()
    }

    pub fn column(&self, k: usize) -> Self {
        let values = self.values.select(Axis(1), &[k]);
        Self { values, rhs_exponents: vec![self.rhs_exponents[k]], log_norms: vec![self.log_norms[k]] }
    }
}

/// BᵀB and the right-hand sides, without weights.
#[derive(Clone)]
pub(crate) struct FirstPass {
    pub(super) gram: Array2<f64>,
    pub(super) rhs: NormalRhs,
}

impl FirstPass {
    /// The pass for centred `y` and the columns of `a` less their means, which it also returns. `None` as for
    /// [`Matrix::means_and_gram`].
    pub fn with_means(a: Matrix<'_>, y: &Targets<'_>) -> Option<(Vec<TripleDouble>, Self)> {
        let rhs = NormalRhs::unformed(y, y.log_norms.clone());
        let (means, gram) = a.means_and_gram((y.values, &rhs.factors()))?;
        Some((means, Self { gram: gram.matrix, rhs: NormalRhs { values: gram.rhs, ..rhs } }))
    }

    /// The pass in single precision, for one target. `None` unless the norm of each column is within
    /// 2^±`range`.
    pub fn in_single_precision(a: Matrix<'_>, y: &Targets<'_>, range: f64) -> Option<Self> {
        let scaling = NormalRhs::unformed(y, y.log_norms.clone());
        let e = nearest_exponent(y.log_norms[0]).filter(|e| e.abs() <= MAX_EXPONENT)?;
        let targets = Some((y.values, &[power_of_two(-e)][..]));
        let Gram { matrix, rhs, .. } =
            StackedRows { matrix: a, column_scale: None, targets, row_scale: None }.single_gram();
        let values = rhs.mapv(|sum| scalbn(sum, e + scaling.rhs_exponents[0]));
        let is_in_range = matrix.diag().iter().all(|square| square.log2().abs() < 2.0 * range);
        is_in_range.then_some(Self { gram: matrix, rhs: NormalRhs { values, ..scaling } })
    }
}

/// The exponent for each column of `y`, where `sizes` are the log₂ that should reach the target.
pub(crate) fn rhs_exponents_of(y: &Targets<'_>, sizes: &[f64]) -> Vec<i32> {
    // A row with little weight can be far larger than the weighted norm.
    let pairs = sizes.iter().zip(&y.log_norms);
    pairs.map(|(&size, plain)| rhs_exponent(size).min((1000.0 - plain) as i32).min(MAX_EXPONENT)).collect()
}
