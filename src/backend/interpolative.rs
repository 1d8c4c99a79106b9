//! The interpolative decomposition AΠ = Q·R·[I K], by Gram–Schmidt with column pivoting (Cheng, Gimbutas,
//! Martinsson and Rokhlin 2005).
//!
//! Its errors are relative to each column, and not to the largest. A column is excluded as soon as its
//! remainder is only rounding error, since the error of a large column could otherwise be taken for a small
//! column.

use super::ops::{column_major, solve_upper};
use crate::prelude::*;

/// Columns count as dependent if a combination of them cancels to this fraction of its terms. That is about
/// 100 rounding errors, and ten times smaller than refinement can resolve.
pub(crate) const RANK_THRESHOLD: f64 = 1e-14;

pub(crate) struct Interpolative {
    /// The independent columns in the order of their pivots, and the others.
    pub kept: Vec<usize>,
    pub dependent: Vec<usize>,
    /// The triangle R.
    pub triangle: Array2<f64>,
    /// K: each dependent column as a combination of the kept ones.
    pub combinations: Array2<f64>,
    /// The largest term that cancels in any of those combinations.
    pub dependent_terms: f64,
}

/// The rule that chooses the pivots and decides the rank.
pub(crate) struct Pivoting<'p> {
    /// For each column, the magnitude to which its rounding error is proportional.
    pub terms: &'p Array1<f64>,
    /// Remainders are compared in these units, if there are any.
    pub units: Option<&'p Array1<f64>>,
    /// A remainder of at most this fraction of its `terms` counts as zero.
    pub threshold: f64,
    pub max_rank: usize,
}

struct Candidate<'c> {
    index: usize,
    remainder: &'c mut [f64],
    /// Its column of R·[I K].
    coefficients: &'c mut [f64],
    norm: f64,
    terms: f64,
}

impl Candidate<'_> {
    /// Returns the sum of the magnitudes of the terms when this column is written as a combination of the
    /// `pivots`. `of_columns` holds the magnitude of each original column. The running estimate in `terms`
    /// multiplies along each chain of pivots, and so is too large where chains cancel, as they do for the
    /// powers of a variable.
    fn combined_terms(&self, pivots: &[Self], of_columns: &Array1<f64>) -> f64 {
        let mut side = self.coefficients[..pivots.len()].to_vec();
        pivots.iter().enumerate().rev().fold(of_columns[self.index], |sum, (k, pivot)| {
            let multiple = side[k] / pivot.norm;
            side[..k]
                .iter_mut()
                .zip(&*pivot.coefficients)
                .for_each(|(side, entry)| *side -= multiple * entry);
            sum + multiple.abs() * of_columns[pivot.index]
        })
    }

    fn eliminate(&mut self, pivot: &Self, step: usize) {
        let coefficient = dot(pivot.remainder, self.remainder);
        self.coefficients[step] = coefficient;
        if coefficient != 0.0 {
            self.remainder.iter_mut().zip(&*pivot.remainder).for_each(|(entry, q)| *entry -= coefficient * q);
            self.norm = norm(&aview1(self.remainder));
            self.terms = self.terms.max(pivot.terms * (coefficient.abs() / pivot.norm));
        }
    }
}

impl Interpolative {
    pub fn new(matrix: ArrayView2<'_, f64>, rule: &Pivoting<'_>) -> Self {
        let (m, n) = matrix.dim();
        let max_rank = rule.max_rank.min(m).min(n);
        let mut work = column_major(matrix.to_owned());
        let mut r = Array2::zeros((max_rank, n).f());
        let mut terms = rule.terms.clone();
        let lanes = work.axis_iter_mut(Axis(1)).zip(r.axis_iter_mut(Axis(1))).enumerate();
        let mut open: Vec<Candidate<'_>> = lanes
            .map(|(index, (remainder, coefficients))| {
                let [remainder, coefficients] =
                    [remainder, coefficients].map(|lane| lane.into_slice().expect("columns are contiguous"));
                Candidate {
                    index,
                    norm: norm(&aview1(remainder)),
                    remainder,
                    coefficients,
                    terms: terms[index],
                }
            })
            .collect();
        let mut pivots = Vec::new();
        for step in 0..max_rank {
            let is_negligible = |column: &Candidate<'_>| {
                column.norm <= (rule.threshold * column.terms).max(f64::MIN_POSITIVE)
            };
            for column in open.iter_mut().filter(|column| is_negligible(column)) {
                column.terms = column.terms.min(column.combined_terms(&pivots, rule.terms));
            }
            open.retain(|column| !is_negligible(column));
            let size = |k: usize| open[k].norm / rule.units.map_or(1.0, |units| units[open[k].index]);
            let Some(best) = (0..open.len()).max_by(|&a, &b| size(a).total_cmp(&size(b))) else { break };
            let pivot = open.swap_remove(best);
            pivot.remainder.iter_mut().for_each(|entry| *entry /= pivot.norm);
            pivot.coefficients[step] = pivot.norm;
            let share = open.len().div_ceil(threads::count((16 * m * open.len()) as f64)).max(1);
            threads::map(open.chunks_mut(share).collect(), |columns| {
                columns.iter_mut().for_each(|column| column.eliminate(&pivot, step));
            });
            open.iter().for_each(|column| terms[column.index] = column.terms);
            pivots.push(pivot);
        }
        let kept: Vec<usize> = pivots.iter().map(|pivot| pivot.index).collect();
        let dependent: Vec<usize> = (0..n).filter(|j| !kept.contains(j)).collect();
        let r = r.slice(s![..kept.len(), ..]);
        let (triangle, mut combinations) = (r.select(Axis(1), &kept), r.select(Axis(1), &dependent));
        solve_upper(triangle.view(), combinations.view_mut());
        let dependent_terms = dependent.iter().map(|&j| terms[j]).fold(0.0, f64::max);
        Self { kept, dependent, triangle, combinations, dependent_terms }
    }

    /// Returns Π·[R⁻¹; 0], which A maps to Q.
    pub fn inverse(&self) -> Array2<f64> {
        let mut inverse = Array2::eye(self.kept.len());
        solve_upper(self.triangle.view(), inverse.view_mut());
        self.unpermuted(&inverse, &Array2::zeros((self.dependent.len(), self.kept.len())))
    }

    /// Returns Π·[−K; I], which A maps to zero.
    pub fn null_space(&self) -> Array2<f64> {
        self.unpermuted(&-&self.combinations, &Array2::eye(self.dependent.len()))
    }

    /// Returns Π·[`top`; `bottom`].
    pub fn unpermuted(&self, top: &Array2<f64>, bottom: &Array2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros((top.nrows() + bottom.nrows(), top.ncols()));
        let rows = self.kept.iter().chain(&self.dependent).zip(top.outer_iter().chain(bottom.outer_iter()));
        rows.for_each(|(&j, row)| out.row_mut(j).assign(&row));
        out
    }
}

#[test]
fn the_rounding_of_large_columns_does_not_pass_for_a_small_column() {
    let mut a = random_columns(6, 4);
    let sum = (&a.column(0) + &a.column(1)) / 3.0;
    a.column_mut(2).assign(&sum);
    a.column_mut(3).mapv_inplace(|entry| entry * 1e-30);
    let terms = column_norms(&a);
    let found = Interpolative::new(
        a.view(),
        &Pivoting { terms: &terms, units: None, threshold: RANK_THRESHOLD, max_rank: 4 },
    );
    assert_eq!((found.kept[2], &found.dependent[..]), (3, &[2][..]));
    let null = found.null_space();
    assert!(null[(3, 0)] == 0.0 && (0..2).all(|j| (null[(j, 0)] + 1.0 / 3.0).abs() < 1e-15));
}
