//! Centring and scaling, applied to entries as they are packed.

use super::lane::Lane;
use crate::prelude::*;

/// The operations that are applied to an entry, in this order, as it is copied into a panel.
#[derive(Clone, Copy)]
pub(crate) struct EntryTransform<'a> {
    /// Two words to subtract from each column.
    pub offsets: Option<&'a [Vec<f64>; 2]>,
    pub column_scale: Option<&'a [f64]>,
    pub row_scale: Option<&'a [f64]>,
    /// Smaller magnitudes become zero.
    pub floor: f64,
}

/// An [`EntryTransform`] for `N` columns, without a branch.
pub(super) struct RunTransform<const N: usize> {
    pub offsets: [[f64; N]; 2],
    pub scale: [f64; N],
    pub floor: f64,
}

impl<'a> EntryTransform<'a> {
    pub const NONE: Self = Self { offsets: None, column_scale: None, row_scale: None, floor: 0.0 };

    #[inline(always)]
    pub(super) fn scaling(column_scale: &'a [f64], row_scale: Option<&'a [f64]>) -> Self {
        Self { column_scale: Some(column_scale), row_scale, ..Self::NONE }
    }

    /// Writes the transformed entries of a matrix that has only this `column`.
    #[inline(always)]
    pub(super) fn copy_column<L: Lane>(&self, column: ArrayView1<'_, f64>, out: &mut Vec<L>) {
        let run = self.of_columns::<1>(0);
        let values = column.as_standard_layout();
        let values = values.as_slice().expect("it is contiguous");
        out.resize(values.len(), L::ZERO);
        // The branch is outside the loops so that they are vectorised.
        let pairs = out.iter_mut().zip(values);
        match self.row_scale {
            Some(scale) => {
                for ((out, &value), &factor) in pairs.zip(scale) {
                    *out = L::rounded(run.apply([value], factor)[0]);
                }
            }
            None => {
                for (out, &value) in pairs {
                    *out = L::rounded(run.apply([value], 1.0)[0]);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_identity(&self) -> bool {
        self.only_floors() && self.floor == 0.0
    }

    #[inline(always)]
    pub(super) fn only_floors(&self) -> bool {
        matches!(self, Self { offsets: None, column_scale: None, row_scale: None, .. })
    }

    #[inline(always)]
    pub(super) fn of_columns<const N: usize>(&self, first: usize) -> RunTransform<N> {
        let mut run = RunTransform { offsets: [[0.0; N]; 2], scale: [1.0; N], floor: self.floor };
        if let Some([high, low]) = self.offsets {
            run.offsets = [run_of(high, first), run_of(low, first)];
        }
        if let Some(scale) = self.column_scale {
            run.scale = run_of(scale, first);
        }
        run
    }

    #[inline(always)]
    pub(super) fn of_row(&self, row: usize) -> f64 {
        if let Some(scale) = self.row_scale { scale[row] } else { 1.0 }
    }
}

impl<const N: usize> RunTransform<N> {
    #[inline(always)]
    pub(super) fn apply(&self, mut values: [f64; N], row_factor: f64) -> [f64; N] {
        for (k, value) in values.iter_mut().enumerate() {
            *value =
                self.floored((*value - self.offsets[0][k] - self.offsets[1][k]) * self.scale[k] * row_factor);
        }
        values
    }

    #[inline(always)]
    pub(super) fn floored(&self, value: f64) -> f64 {
        if value.abs() < self.floor { 0.0 } else { value }
    }
}

#[inline(always)]
pub(super) fn run_of<const N: usize>(values: &[f64], first: usize) -> [f64; N] {
    *values[first..].first_chunk().expect("there is a number for each column")
}
