//! Some rows of a stream, as the triangular factor [R Qᵀy]. New rows are reflected into it (Björck 1996, §3.2).

use crate::backend::{absorb, stacked};
use crate::prelude::*;

/// The fraction of its weight that a full part keeps. It is then about as large as one batch, and so is its
/// rounding error.
const KEPT_SHARE: f64 = 1.0 / 256.0;

/// The weighted mean and the total weight of some centred rows.
#[derive(Clone, Debug)]
pub(crate) struct Centre {
    /// The means of the columns of A, and then of y.
    pub means: Vec<TripleDouble>,
    pub weight: TripleDouble,
}

#[derive(Clone, Debug)]
pub(crate) struct PartialFactor {
    /// [R Qᵀy], and below it the residual norm of each target.
    pub factor: Array2<f64>,
    /// `None` without an intercept, or without rows.
    pub centre: Option<Centre>,
    /// The number of updates that have rounded `factor`.
    pub updates: usize,
}

impl PartialFactor {
    pub fn empty(n: usize, targets: usize) -> Self {
        Self { factor: Array2::zeros((n + 1, n + targets).f()), centre: None, updates: 0 }
    }

    /// Moves all but a small fraction of each row's weight into `next`. An empty part would hold the next row and
    /// its y unmixed, and a saved file would then disclose them.
    pub fn carry_into(&mut self, next: &mut Self) {
        let mut moved = self.clone();
        moved.reweight(1.0 - KEPT_SHARE);
        next.merge(&moved);
        self.reweight(KEPT_SHARE);
        self.updates = 1;
    }

    /// Multiplies the weight of each row by `share`. The variance of the earlier rounding errors decreases with it.
    pub fn discount(&mut self, share: f64) {
        self.reweight(share);
        self.updates = (self.updates as f64 * share).ceil() as usize + 1;
        // A column to which no new row contributes would otherwise decay into subnormal numbers.
        for mut column in self.factor.columns_mut() {
            if column.iter().all(|entry| entry.abs() < SUMMABLE.recip()) {
                column.fill(0.0);
            }
        }
        if let Some(centre) = self.centre.as_mut().filter(|centre| centre.weight.rounded() < SUMMABLE.recip())
        {
            centre.weight = SUMMABLE.recip().into();
        }
    }

    fn reweight(&mut self, share: f64) {
        self.factor *= share.sqrt();
        self.centre.iter_mut().for_each(|centre| centre.weight = centre.weight * share);
    }

    pub fn merge(&mut self, other: &Self) {
        if other.updates > 0 {
            self.add(other.factor.view(), other.centre.as_ref());
        }
    }

    /// Adds `rows`, which are weighted, and centred on `centre`.
    pub fn add(&mut self, rows: ArrayView2<'_, f64>, centre: Option<&Centre>) {
        match (&mut self.centre, centre) {
            (Some(own), Some(other)) => {
                let between = own.merge(other);
                self.rotate_in(stacked(rows, between.view()).view());
            }
            _ => {
                self.centre = centre.cloned();
                self.rotate_in(rows);
            }
        }
        self.updates += 1;
    }

    fn rotate_in(&mut self, rows: ArrayView2<'_, f64>) {
        let n = self.factor.nrows() - 1;
        let left_over = absorb(self.factor.slice_mut(s![..n, ..]), rows);
        self.factor.slice_mut(s![n, n..]).zip_mut_with(&left_over, |rest, more| *rest = rest.hypot(*more));
    }
}

impl Centre {
    /// Moves to the joint mean, and returns the one row that accounts for the distance between the two means (Chan,
    /// Golub and LeVeque, 1983).
    fn merge(&mut self, other: &Self) -> Array2<f64> {
        let total = self.weight + other.weight;
        let share = other.weight.divided_by(total);
        let [lighter, heavier] =
            [f64::min, f64::max].map(|pick| pick(self.weight.rounded(), other.weight.rounded()));
        let root = (lighter * (heavier / total.rounded())).sqrt();
        self.weight = total;
        Array2::from_shape_fn((1, self.means.len()), |(_, j)| {
            let gap = other.means[j] - self.means[j];
            self.means[j] += gap * share;
            gap.rounded() * root
        })
    }
}
