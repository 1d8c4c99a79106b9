//! Minimises ½‖δ‖² + ½‖Kδ‖² − gᵀδ within bounds, for a K of few rows, by Newton's method on the dual (Butler, Reeds
//! and Dawson 1981).
//!
//! With μ in place of the first weight, the answer is δ(c) = Π((g − Kᵀc)/μ) for the c that equals Kδ(c), where Π
//! projects on the box. c − Kδ(c) is the gradient of a convex function that is quadratic in pieces, and its Hessian is
//! I + K_F·K_Fᵀ/μ for the unknowns F that are off their bounds. So one step can free or fix any number of them.

use super::minimizer::{BoxProblem, solved};
use crate::backend::{Backend, Triangular};
use crate::kernel::{Matvec, StackedRows};
use crate::matrix::{Modes, SingularSide};
use crate::plan::bounded::NEGLIGIBLE_MODE;
use crate::prelude::*;

/// Newton's method is quick only near the answer. So μ falls to 1 from where the problem is well conditioned, by this
/// factor each time that a step is nearly whole.
const CONTINUATION: f64 = 8.0;
const NEARLY_WHOLE: f64 = 0.5;
/// The limit on the steps, which is ten times what ill-posed problems were seen to take.
const MAX_STEPS: usize = 600;
/// Halvings in the search along a step.
const HALVINGS: usize = 30;

/// The matrix K, of few rows.
pub(super) trait LowRank {
    /// ‖K‖², or a bound on it.
    fn square_norm(&self) -> f64;

    /// The number of leading rows that matter at μ = `shift`.
    fn rank(&self, shift: f64) -> usize;

    fn times(&mut self, x: &[f64], rank: usize) -> Array1<f64>;

    fn transposed_times(&mut self, c: &[f64]) -> Array1<f64>;

    /// The first `rank` entries of the columns for these `unknowns`, with one column in each row.
    fn columns(&self, unknowns: &[usize], rank: usize) -> Option<Array2<f64>>;
}

/// Kᵀ, stored row by row.
pub(super) struct StoredRows<'k> {
    transposed: ArrayView2<'k, f64>,
    products: Matvec<'k>,
}

impl<'k> StoredRows<'k> {
    pub fn new(transposed: ArrayView2<'k, f64>) -> Self {
        Self { transposed, products: Matvec::new(Matrix::dense(transposed)) }
    }

    fn product(&mut self, is_transposed: bool, x: &[f64]) -> Array1<f64> {
        let mut out = vec![0.0; self.transposed.len_of(Axis(usize::from(is_transposed)))];
        self.products.multiply(is_transposed, x, &mut out);
        out.into()
    }
}

impl LowRank for StoredRows<'_> {
    fn square_norm(&self) -> f64 {
        norm(&self.transposed).powi(2)
    }

    fn rank(&self, _: f64) -> usize {
        self.transposed.ncols()
    }

    fn times(&mut self, x: &[f64], _: usize) -> Array1<f64> {
        self.product(true, x)
    }

    fn transposed_times(&mut self, c: &[f64]) -> Array1<f64> {
        self.product(false, c)
    }

    fn columns(&self, unknowns: &[usize], _: usize) -> Option<Array2<f64>> {
        let mut columns = Array2::zeros((unknowns.len(), self.transposed.ncols()));
        columns
            .rows_mut()
            .into_iter()
            .zip(unknowns)
            .for_each(|(mut row, &j)| row.assign(&self.transposed.row(j)));
        Some(columns)
    }
}

/// diag(σ)·Vᵀ/√λ, by falling σ.
pub(super) struct LeadingModes<'m> {
    modes: &'m dyn Modes,
    order: Vec<usize>,
    values: Array1<f64>,
}

impl<'m> LeadingModes<'m> {
    pub fn new(modes: &'m dyn Modes, lambda: f64) -> Self {
        let all = &aview1(modes.values()) / lambda.sqrt();
        let mut order = rising_order(-all.abs());
        order.retain(|&k| all[k].powi(2) > NEGLIGIBLE_MODE);
        Self { modes, values: all.select(Axis(0), &order), order }
    }
}

impl LowRank for LeadingModes<'_> {
    fn square_norm(&self) -> f64 {
        max_abs(&self.values).powi(2)
    }

    fn rank(&self, shift: f64) -> usize {
        self.values.iter().take_while(|value| value.powi(2) > NEGLIGIBLE_MODE * shift).count()
    }

    fn times(&mut self, x: &[f64], rank: usize) -> Array1<f64> {
        let all = self.modes.analyse(SingularSide::Right, x);
        Array1::from_shape_fn(rank, |k| self.values[k] * all[self.order[k]])
    }

    fn transposed_times(&mut self, c: &[f64]) -> Array1<f64> {
        let mut all = vec![0.0; self.modes.values().len()];
        c.iter().enumerate().for_each(|(k, c)| all[self.order[k]] = self.values[k] * c);
        self.modes.synthesise(SingularSide::Right, &all).into()
    }

    fn columns(&self, unknowns: &[usize], rank: usize) -> Option<Array2<f64>> {
        Some(self.modes.right_entries(unknowns, &self.order[..rank])? * self.values.slice(s![..rank]))
    }
}

/// The Cholesky factor of μI + K_F·K_Fᵀ, with the F and μ that it was made for.
struct HessianFactor {
    free: Vec<usize>,
    shift: f64,
    triangle: Triangular,
}

pub(super) struct DualNewton<'k> {
    matrix: &'k mut dyn LowRank,
    backend: Backend,
    factor: Option<HessianFactor>,
    pub steps: usize,
}

impl<'k> DualNewton<'k> {
    pub fn new(matrix: &'k mut dyn LowRank, backend: Backend) -> Self {
        Self { matrix, backend, factor: None, steps: 0 }
    }

    /// Returns δ before it is projected on the box. `is_near` says that few unknowns will leave or meet a bound.
    pub fn solve(&mut self, problem: &BoxProblem<'_>, is_near: bool) -> Option<Array1<f64>> {
        let BoxProblem { g, lower, upper } = *problem;
        let free_in = |wanted: &Array1<f64>| -> Vec<usize> {
            (0..wanted.len()).filter(|&j| lower[j] < wanted[j] && wanted[j] < upper[j]).collect()
        };
        let mut shift = if is_near { 1.0 } else { (self.matrix.square_norm() / CONTINUATION).max(1.0) };
        // g − Kᵀc.
        let mut c = Vec::new();
        let mut pull = g.to_owned();
        for _ in 0..MAX_STEPS {
            self.steps += 1;
            c.resize(self.matrix.rank(shift), 0.0);
            let wanted = &pull / shift;
            let (free, delta): (_, Vec<f64>) = (
                free_in(&wanted),
                wanted.indexed_iter().map(|(j, &value)| problem.projected(j, value)).collect(),
            );
            let side = (self.matrix.times(&delta, c.len()) - aview1(&c)) * shift;
            let step = self.inverse_times(&free, shift, side)?;
            let change = self.matrix.transposed_times(&step);
            let is_whole = free_in(&((&pull - &change) / shift)) == free;
            let along = dot(&step, &c);
            let square = dot(&step, &step);
            let falls = |t: f64| {
                let terms = wanted.iter().zip(&change).enumerate();
                along + t * square
                    <= terms
                        .map(|(j, (wanted, change))| {
                            change * problem.projected(j, wanted - t / shift * change)
                        })
                        .sum()
            };
            let length = match is_whole || falls(1.0) {
                true => 1.0,
                false => bisect_to(-(HALVINGS as f64), 0.0, 0.05, |log| falls(log.exp2())).exp2(),
            };
            c.iter_mut().zip(&step).for_each(|(c, step)| *c += length * step);
            pull.scaled_add(-length, &change);
            if is_whole && shift == 1.0 {
                return max_abs(&pull).is_finite().then_some(pull);
            }
            if length >= NEARLY_WHOLE {
                shift = (shift / CONTINUATION).max(1.0);
            }
        }
        None
    }

    fn inverse_times(&mut self, free: &[usize], shift: f64, side: Array1<f64>) -> Option<Vec<f64>> {
        if self.factor.as_ref().is_none_or(|last| last.free != free || last.shift != shift) {
            let columns = self.matrix.columns(free, side.len())?;
            let rows = StackedRows {
                matrix: Matrix::dense(columns.view()),
                column_scale: None,
                targets: None,
                row_scale: None,
            };
            let mut matrix = rows.gram().matrix;
            matrix.diag_mut().mapv_inplace(|entry| entry + shift);
            self.factor = Some(HessianFactor {
                free: free.to_vec(),
                shift,
                triangle: Triangular(self.backend.cholesky(matrix).ok()?),
            });
        }
        Some(solved(&self.factor.as_ref()?.triangle, side).to_vec())
    }
}
