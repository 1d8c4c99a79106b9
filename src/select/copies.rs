//! Detects rows that repeat another row, y included. Such rows have the same noise and predict each other exactly, so a
//! criterion that counts them as separate observations concludes that the data has no noise.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::data::row_weights;
use super::path::Path;
use crate::prelude::*;
use crate::problem::Regression;

/// If the part of y outside the modes has less than this share of ‖y‖², it may be only rounding error.
const EXACT_FIT: f64 = 1e-20;

/// With more rows than this for each column, copies seldom cause an exact fit, so the data is not searched for them.
const MAX_TALLNESS: usize = 4;

/// Dense rows are first compared on y and this many leading columns. The rest is read only if some rows agree there.
const SAMPLED_COLUMNS: usize = 16;

/// Entries that differ only in this many trailing bits count as equal. Copies that were summed or scaled separately can
/// differ in a few.
const ROUNDED_BITS: u32 = 20;

/// Returns the number of real rows of positive weight that are zero or repeat an earlier row, if they explain why y is
/// fitted exactly. Otherwise returns 0.
pub(super) fn misleading_copies(problem: &Regression<'_>, y: Matrix<'_>, path: &Path) -> usize {
    let all = path.pooled();
    let unseen = all.values.iter().zip(&all.energies).filter(|(value, _)| **value == 0.0);
    let residual_dof = all.residual_dof + unseen.clone().count() as f64;
    let residual_squares = unseen.fold(all.residual_squares, |sum, (_, energy)| sum + energy);
    // The modes of a wide problem can be too inaccurate to show an exact fit, and its rows are cheap to compare.
    let may_be_exact = problem.is_wide() || residual_squares <= EXACT_FIT * all.energies.sum();
    if residual_dof < 1.0 || !may_be_exact {
        return 0;
    }
    let copies =
        live_rows(problem, y).filter(|row| row.original != Some(row.index)).count() * problem.a.parts();
    if copies as f64 >= residual_dof { copies.min(residual_dof as usize) } else { 0 }
}

/// Calls `job` with a checked `problem`, reweighted so that the copies of a row count as one row.
pub(super) fn with_copies_merged<R>(
    problem: Regression<'_>,
    y: Matrix<'_>,
    job: impl FnOnce(Regression<'_>) -> R,
) -> R {
    let merged = merged_copies(&problem, y);
    let merged = merged.as_ref().map(|weights| Matrix::vectors(weights.view()).repeated(problem.a.parts()));
    job(Regression { weights: merged.or(problem.weights), ..problem })
}

/// Returns weights that add the weight of each copy to its original, which leaves the objective unchanged. Returns
/// `None` unless there are copies, and the distinct rows are few enough to be fitted exactly. This test is for
/// evaluators without a decomposition, which cannot tell whether y is fitted exactly.
pub(super) fn merged_copies(problem: &Regression<'_>, y: Matrix<'_>) -> Option<Array2<f64>> {
    let (m, n) = problem.a.stored_dim();
    if problem.a.is_operator() || problem.observations() > MAX_TALLNESS * problem.a.ncols() {
        return None;
    }
    let sample =
        Regression { a: problem.a.columns(0..SAMPLED_COLUMNS.min(n) * problem.a.parts()), ..*problem };
    if problem.a.is_dense() && live_rows(&sample, y).all(|row| row.original == Some(row.index)) {
        return None;
    }
    let mut merged = Array2::zeros((m, 1));
    for LiveRow { weight, original, .. } in live_rows(problem, y) {
        original.into_iter().for_each(|original| merged[(original, 0)] += weight);
    }
    let distinct = merged.iter().filter(|&&weight| weight > 0.0).count();
    let has_copies = distinct * problem.a.parts() < problem.observations();
    (has_copies && (1..=n + 1).contains(&distinct) && max_abs(&merged).is_finite()).then_some(merged)
}

/// One of the caller's rows that has positive weight.
struct LiveRow {
    index: usize,
    weight: f64,
    /// The first such row that equals this one, or `None` if this row is zero.
    original: Option<usize>,
}

fn live_rows(problem: &Regression<'_>, y: Matrix<'_>) -> impl Iterator<Item = LiveRow> + use<> {
    let parts = problem.a.parts();
    let mut hashers = vec![DefaultHasher::new(); y.nrows() / parts];
    let mut is_zero = vec![problem.a.means().is_none(); hashers.len()];
    for (first_column, matrix) in [(0, problem.a), (problem.a.ncols(), y)] {
        matrix.for_each_entry(|i, j, entry| {
            if entry != 0.0 {
                let rounded = (entry.to_bits() >> (ROUNDED_BITS - 1)).div_ceil(2);
                (parts * (first_column + j) + i % parts, rounded).hash(&mut hashers[i / parts]);
                is_zero[i / parts] = false;
            }
        });
    }
    let weights = row_weights(problem);
    let mut firsts = HashMap::new();
    (0..hashers.len()).filter_map(move |index| {
        let weight = weights[index * parts];
        (weight > 0.0).then(|| {
            let original = (!is_zero[index]).then(|| *firsts.entry(hashers[index].finish()).or_insert(index));
            LiveRow { index, weight, original }
        })
    })
}
