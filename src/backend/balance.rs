//! Balancing before an unsymmetric eigenvalue problem (Parlett and Reinsch 1969).
//!
//! The errors of the QR iteration are relative to ‖A‖, which a change of units D⁻¹AD can inflate at will.
//! A permutation to block triangular form drops the entries that no eigenvalue depends on. Within each
//! diagonal block, powers of two then make each row about as long as its column.

use crate::prelude::*;

/// A scaling must reduce log₂ of the norm by at least this. Parlett and Reinsch likewise require a few
/// percent.
const LEAST_GAIN: f64 = 0.05;

/// Osborne's iteration is slow only along long cycles, and a block is valid after any sweep.
const MAX_SWEEPS: usize = 1_000;

/// Returns the rows of each diagonal block in block triangular form, where `is_edge` tells which entries are
/// not zero. The blocks are the strongly connected components of that graph, found by Kosaraju's method.
pub(crate) fn strong_components(n: usize, is_edge: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    // Returns the unseen vertices that `start` reaches, in the post-order of a depth-first search.
    let search = |start: usize, seen: &mut [bool], is_edge: &dyn Fn(usize, usize) -> bool| {
        let (mut left, mut stack) = (Vec::new(), Vec::new());
        if !std::mem::replace(&mut seen[start], true) {
            stack.push((start, 0));
        }
        while let Some((i, first)) = stack.pop() {
            match (first..n).find(|&j| !seen[j] && is_edge(i, j)) {
                Some(j) => {
                    seen[j] = true;
                    stack.extend([(i, j + 1), (j, 0)]);
                }
                None => left.push(i),
            }
        }
        left
    };
    let mut seen = vec![false; n];
    let order: Vec<usize> = (0..n).flat_map(|i| search(i, &mut seen, &is_edge)).collect();
    seen.fill(false);
    let components = order.into_iter().rev().map(|i| search(i, &mut seen, &|i, j| is_edge(j, i)));
    components
        .filter(|members| !members.is_empty())
        .map(|mut members| {
            members.sort();
            members
        })
        .collect()
}

/// Returns the balanced form D⁻¹AD of one diagonal block A.
pub(crate) fn balanced(mut block: Array2<f64>) -> Array2<f64> {
    let diagonal = block.diag().to_owned();
    block.diag_mut().fill(0.0);
    for _ in 0..MAX_SWEEPS {
        let mut has_changed = false;
        for k in 0..block.nrows() {
            let (row, column) = (log_norm(&block.row(k)), log_norm(&block.column(k)));
            let e = ((row - column) / 2.0).round();
            // A step must reduce the Frobenius norm by a fixed factor, so that the sweeps end.
            if log_hypot(row - e, column + e) < log_hypot(row, column) - LEAST_GAIN {
                block.row_mut(k).mapv_inplace(|entry| scalbn(entry, -e as i32));
                block.column_mut(k).mapv_inplace(|entry| scalbn(entry, e as i32));
                has_changed = true;
            }
        }
        if !has_changed {
            break;
        }
    }
    block.diag_mut().assign(&diagonal);
    block
}
