//! The equalities Cx = d as further rows of a least-squares problem, and what their violation says of x.

use crate::backend::{Backend, RANK_THRESHOLD, singular_values};
use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::Constraints;

/// The multiply-adds, about a second, and the entries, up to which the singular values of C are found.
const MAX_DECOMPOSITION: (f64, usize) = (1e10, 1 << 25);
/// A combination of the constraints that cancels to this share counts as zero in a proof of contradiction. Rows that are
/// so nearly dependent leave x no more than ten digits.
const CANCELLED: f64 = 1e-6;

/// The constraints, in the norm of x or in that of x times the sizes of its columns.
pub(crate) struct RowScales {
    sizes: Array1<f64>,
    /// The norm of each row of C, or 0.
    pub norms: Array1<f64>,
}

impl RowScales {
    pub fn new(c: Matrix<'_>, sizes: Array1<f64>) -> Self {
        let reciprocals = sizes.recip();
        let logs = c.t().weighted_log_norms(Some(&|columns| reciprocals.slice(s![columns]).to_vec()));
        Self { sizes, norms: Array1::from(logs).mapv_into(f64::exp2) }
    }

    /// The norm of `rows`, with each over the norm of its row of C.
    pub fn length(&self, rows: &Array1<f64>) -> f64 {
        norm(
            &Zip::from(rows)
                .and(&self.norms)
                .map_collect(|&row, &norm| if norm > 0.0 { row / norm } else { 0.0 }),
        )
    }

    /// That over the norm of `x`.
    pub fn relative(&self, rows: &Array1<f64>, x: &Array1<f64>) -> f64 {
        relative_error(self.length(rows), norm(&(x * &self.sizes)))
    }
}

impl Constraints<'_> {
    /// d − Cx.
    pub fn violation(&self, x: &Array1<f64>) -> Array1<f64> {
        let x = x.mapv(TripleDouble::from).insert_axis(Axis(1));
        let image = ScaledMatrix::from(self.c).times(x.view(), Precision::DoubleDouble);
        Zip::from(&self.d)
            .and(image.column(0))
            .map_collect(|&d, &image| (TripleDouble::from(d) - image).rounded())
    }

    /// About how much rounding `x` has changed each entry of Cx.
    pub fn rounding(&self, x: &Array1<f64>) -> Array1<f64> {
        let logs = self.c.t().weighted_log_norms(Some(&|columns| x.slice(s![columns]).abs().to_vec()));
        Array1::from(logs).mapv_into(|log| log.exp2() * ROUNDOFF / 2.0)
    }

    /// The least singular value of C with rows of length 1, apart from those of rows that repeat others. It is taken as
    /// 1 for a C that is too large to decompose.
    pub fn least_singular_value(&self, plain: &RowScales) -> Result<f64> {
        let (p, n) = (self.c.nrows(), self.c.ncols());
        let order = p.min(n);
        if order <= 1 || (p * n) as f64 * order as f64 > MAX_DECOMPOSITION.0 || p * n > MAX_DECOMPOSITION.1 {
            return Ok(1.0);
        }
        let rows =
            self.c.to_array() / plain.norms.mapv(|norm| norm.max(f64::MIN_POSITIVE)).insert_axis(Axis(1));
        let values = singular_values(Backend::default().triangle(
            if p < n { rows.reversed_axes() } else { rows },
            order,
            true,
        ))?;
        let threshold = RANK_THRESHOLD * self.c.epsilon() / f64::EPSILON * values[0];
        Ok(values.iter().copied().filter(|&value| value > threshold).fold(1.0, f64::min))
    }

    /// The error if `multipliers` v prove that no point meets the constraints (Farkas): from `x`, no move within the
    /// bounds raises vᵀCx by as much as it lacks of vᵀd.
    pub fn contradiction(
        &self,
        multipliers: &Array1<f64>,
        x: &Array1<f64>,
        violation: &Array1<f64>,
    ) -> Option<Error> {
        let mut sums = vec![(0.0, 0.0); x.len()];
        self.c.for_each_entry(|i, j, entry| {
            let term = multipliers[i] * entry;
            sums[j] = (sums[j].0 + term, sums[j].1 + term.abs());
        });
        let (mut reach, mut needs_bounds) = (0.0, false);
        for (j, (slope, _)) in
            sums.into_iter().enumerate().filter(|(_, (sum, terms))| sum.abs() > CANCELLED * terms)
        {
            reach += slope * (self.bounds.as_ref()?[usize::from(slope > 0.0)][j] - x[j]);
            needs_bounds = true;
        }
        let shares = multipliers * violation;
        let row = (0..shares.len()).max_by(|&i, &k| shares[i].total_cmp(&shares[k]))?;
        let others = if needs_bounds { "the bounds" } else { "each other" };
        (reach < shares.sum() / 2.0).then(|| {
            invalid!("c", "and `d` contradict {others}: the nearest x misses row {row} by {:.1e}; correct or drop a constraint", violation[row].abs())
        })
    }
}
