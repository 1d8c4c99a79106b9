//! The equalities Cx = d, and what their violation says of x.

use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;

/// A combination of the constraints that cancels to this share counts as zero in a proof of contradiction, if C is well conditioned.
const CANCELLED: f64 = 1e-6;
/// Otherwise it must cancel to this share of the least singular value.
const CANCELLED_SHARE: f64 = 1e-2;

/// The constraints, in the norm of x or in that of x times the sizes of its columns.
pub(super) struct RowScales {
    sizes: Array1<f64>,
    /// The norm of each row of C, or 0.
    pub norms: Array1<f64>,
}

impl RowScales {
    pub fn new(c: Matrix<'_>, sizes: Array1<f64>) -> Self {
        Self { norms: weighted_column_norms(c.t(), &sizes.recip()), sizes }
    }

    /// The norm of `rows`, with each over the norm of its row of C.
    pub fn length(&self, rows: &Array1<f64>) -> f64 {
        norm(
            &Zip::from(rows)
                .and(&self.norms)
                .map_collect(|&row, &norm| if norm > 0.0 { row / norm } else { 0.0 }),
        )
    }

    /// The [`length`](Self::length) of `rows`, relative to the norm of `x`.
    pub fn relative(&self, rows: &Array1<f64>, x: &Array1<f64>) -> f64 {
        relative_error(self.length(rows), norm(&(x * &self.sizes)))
    }
}

pub(super) struct Equalities<'e> {
    pub c: Matrix<'e>,
    pub d: Array1<TripleDouble>,
    /// In the norm of x, and with the sizes of its columns.
    pub plain: RowScales,
    pub scaled: RowScales,
}

impl<'e> Equalities<'e> {
    pub fn new(c: Matrix<'e>, d: Array1<TripleDouble>, column_sizes: &Array1<f64>) -> Self {
        Self {
            c,
            d,
            plain: RowScales::new(c, Array1::ones(c.ncols())),
            scaled: RowScales::new(c, column_sizes.clone()),
        }
    }

    /// d − Cx.
    pub fn violation(&self, x: &Array1<TripleDouble>) -> Array1<f64> {
        let image = ScaledMatrix::from(self.c).times(x.view().insert_axis(Axis(1)), Precision::DoubleDouble);
        Zip::from(&self.d).and(image.column(0)).map_collect(|&d, &image| (d - image).rounded())
    }

    /// About how much each entry of Cx changes when each entry of `x` changes by all of itself, with a random sign.
    pub fn terms(&self, x: &Array1<f64>) -> Array1<f64> {
        weighted_column_norms(self.c.t(), &x.abs())
    }

    /// Tests whether the `multipliers` v prove that the constraints are infeasible (Farkas's lemma): no move
    /// from `x` within the `bounds` raises vᵀCx to vᵀd. If so, it returns the words for what the equalities
    /// contradict. `least` is the least singular value of C.
    pub fn contradicted(
        &self,
        bounds: Option<&[Array1<f64>; 2]>,
        multipliers: &Array1<f64>,
        x: &Array1<f64>,
        violation: &Array1<f64>,
        least: f64,
    ) -> Option<&'static str> {
        let mut sums = vec![(0.0, 0.0); x.len()];
        self.c.for_each_entry(|i, j, entry| {
            let term = multipliers[i] * entry;
            sums[j] = (sums[j].0 + term, sums[j].1 + term.abs());
        });
        let cancelled = CANCELLED.min(CANCELLED_SHARE * least);
        let mut reach = 0.0;
        let mut others = "each other";
        for (j, (slope, _)) in
            sums.into_iter().enumerate().filter(|(_, (sum, terms))| sum.abs() > cancelled * terms)
        {
            reach += slope * (bounds?[usize::from(slope > 0.0)][j] - x[j]);
            others = "the bounds";
        }
        (reach < multipliers.dot(violation) / 2.0).then_some(others)
    }

    /// The error for equalities that contradict these `others`, and that `x` comes nearest to.
    pub fn contradiction(&self, others: &str, x: &Array1<TripleDouble>) -> Error {
        let misses = self.violation(x).abs();
        let distance = |i: usize| misses[i] / self.plain.norms[i].max(f64::MIN_POSITIVE);
        let row = (0..misses.len()).max_by(|&i, &k| distance(i).total_cmp(&distance(k))).unwrap_or(0);
        invalid!(
            "c",
            "and `d` contradict {others}: the nearest x misses row {row} by {:.1e}; correct or drop a constraint",
            misses[row]
        )
    }
}

/// The norm of each column of diag(`factors`)·`matrix`.
pub(super) fn weighted_column_norms(matrix: Matrix<'_>, factors: &Array1<f64>) -> Array1<f64> {
    matrix
        .weighted_log_norms(Some(&|rows| factors.slice(s![rows]).to_vec()))
        .into_iter()
        .map(f64::exp2)
        .collect()
}
