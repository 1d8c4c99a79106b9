//! Blocks of the rows of a path, in its modes.

use crate::matrix::CACHED_ENTRIES;
use crate::prelude::*;

/// A block of rows of positive weight.
#[derive(Clone)]
pub(crate) struct Rows {
    pub places: Vec<usize>,
    /// Their part of U, and of the unit vector that the intercept fits.
    pub modes: Array2<f64>,
    pub constant: Array1<f64>,
    /// r₀, with a column for each target.
    pub residual: Array2<f64>,
}

impl Rows {
    /// Returns the leverages at λ = 0.
    pub fn leverages(&self) -> Array1<f64> {
        let mut sums = self.constant.pow2();
        self.modes
            .columns()
            .into_iter()
            .for_each(|column| sums.zip_mut_with(&column, |sum, u| *sum += u * u));
        sums
    }

    /// Returns an even number of rows whose modes fit in cache.
    pub fn height(columns: usize) -> usize {
        (CACHED_ENTRIES / columns.max(1)).max(192) & !1
    }
}
