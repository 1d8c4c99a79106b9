//! Blocks of the rows of a path, in its modes.

use ndarray::{Array1, Array2};

use crate::matrix::CACHED_ENTRIES;

/// Rows that have weight.
#[derive(Clone)]
pub(crate) struct Rows {
    pub(crate) places: Vec<usize>,
    /// Their part of U, and of the unit vector that the intercept fits.
    pub(crate) modes: Array2<f64>,
    pub(crate) constant: Array1<f64>,
    /// r₀, with a column for each target.
    pub(crate) residual: Array2<f64>,
}

impl Rows {
    /// At λ = 0.
    pub(crate) fn leverages(&self) -> Array1<f64> {
        let mut sums = self.constant.pow2();
        self.modes
            .columns()
            .into_iter()
            .for_each(|column| sums.zip_mut_with(&column, |sum, u| *sum += u * u));
        sums
    }

    /// An even number of rows whose modes fit in cache.
    pub(crate) fn height(columns: usize) -> usize {
        (CACHED_ENTRIES / columns.max(1)).max(192) & !1
    }
}
