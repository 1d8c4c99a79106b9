//! The rows that a pass over the data reads.

use std::ops::Range;

use super::product::ScaledMatrix;
use crate::prelude::*;

/// The matrix [B Y], scaled on both sides as it is read.
#[derive(Clone, Copy)]
pub(crate) struct StackedRows<'a> {
    pub matrix: Matrix<'a>,
    pub column_scale: Option<&'a [f64]>,
    /// Y, and a factor for each of its columns.
    pub targets: Option<(Matrix<'a>, &'a [f64])>,
    /// The square roots of the weights of a run of rows. Both halves of a complex row have the same.
    pub row_scale: Option<&'a (dyn Fn(Range<usize>) -> Vec<f64> + Sync)>,
}

/// What a pass computes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Products {
    All,
    AllButTiny,
    /// Also the sums of the stored columns. B must be `f64` in contiguous rows, unscaled, and centred by one
    /// word.
    AllAndSums,
    /// The products in single precision.
    AllInSingle,
    Rhs,
}

/// A block of this many columns stays in the first-level cache, or nearly, and so gains nothing from packing.
pub(super) const MAX_NARROW: usize = 71;

/// Returns the number of rows that are summed without compensation. Deeper blocks are faster for many
/// columns. For few columns the error bound is tight, and shallow blocks keep it small.
pub(crate) fn summation_depth(columns: usize) -> usize {
    match columns {
        _ if columns <= MAX_NARROW => 64,
        ..=768 => 128,
        _ => 256,
    }
}

impl StackedRows<'_> {
    /// Returns a column-major copy of some rows.
    pub fn block(&self, rows: Range<usize>) -> Array2<f64> {
        let roots = self.row_scale.map(|scale| scale(rows.clone()));
        let n = self.matrix.ncols();
        let mut block = Array2::zeros((rows.len(), n + self.target_count()).f());
        let scaled =
            |matrix, column_scale| ScaledMatrix { matrix, row_scale: roots.as_deref(), column_scale };
        scaled(self.matrix.rows(rows.clone()), self.column_scale).copy_to(block.slice_mut(s![.., ..n]));
        if let Some((y, scale)) = self.targets {
            scaled(y.rows(rows), Some(scale)).copy_to(block.slice_mut(s![.., n..]));
        }
        block
    }

    pub fn target_count(&self) -> usize {
        self.targets.map_or(0, |(y, _)| y.ncols())
    }
}
