//! Products with a diagonal matrix, along the memory order. ndarray's broadcasting always goes row by row, which on a large
//! column-major matrix misses the cache at every entry.

use ndarray::{Array2, ArrayRef1, Axis};

pub(crate) trait DiagonalProducts {
    /// diag(`factors`)·`self`.
    fn scale_rows(self, factors: &ArrayRef1<f64>) -> Self;

    /// `self`·diag(`factors`).
    fn scale_columns(self, factors: &ArrayRef1<f64>) -> Self;
}

impl DiagonalProducts for Array2<f64> {
    fn scale_rows(mut self, factors: &ArrayRef1<f64>) -> Self {
        match self.stride_of(Axis(0)) == 1 && self.nrows() > 1 {
            true => self.columns_mut().into_iter().for_each(|mut column| column *= &factors.view()),
            false => self *= &factors.view().insert_axis(Axis(1)),
        }
        self
    }

    fn scale_columns(self, factors: &ArrayRef1<f64>) -> Self {
        self.reversed_axes().scale_rows(factors).reversed_axes()
    }
}
