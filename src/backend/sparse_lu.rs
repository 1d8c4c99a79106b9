//! faer's sparse LU factorisation, which may take any row as a pivot, after a column ordering by approximate minimum
//! degree (Davis and others 2004). Its fill does not depend on the order of the rows.

use std::sync::Arc;

use faer::sparse::SparseColMatRef;
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::{Conj, Par};

use super::factors::Inverse;
use super::ops::{view_mut, with_stack};
use super::sparse::{BY_SUPERNODES, SparseOrdering, analysis, too_much_fill, transposed_pattern};
use crate::matrix::Csr;
use crate::prelude::*;

struct SparseLu {
    symbolic: Arc<SymbolicLu<usize>>,
    numeric: NumericLu<usize, f64>,
    growth: f64,
}

/// Returns whether each triangle is sure to have at most `limit` entries. faer does not report the fill in
/// advance, but for any pivots it is at most that of the Cholesky factor of AᵀA (George and Ng 1985).
pub(crate) fn fills_at_most(matrix: &Csr, limit: usize) -> bool {
    let zero = Csr::collect((matrix.columns, matrix.columns), |_| ());
    let symbolic =
        matrix.upper_gram(&zero, limit).and_then(|gram| analysis(&gram, BY_SUPERNODES, limit).ok());
    symbolic.is_some_and(|symbolic| symbolic.len_val() <= limit)
}

/// Factors `matrix`, or returns `None` if it is singular. Neither triangle may have more than `limit`
/// entries.
pub(crate) fn factor_with_free_pivots(
    matrix: &Csr,
    ordering: &SparseOrdering,
    limit: usize,
) -> Result<Option<Box<dyn Inverse>>> {
    let n = matrix.columns;
    let columns = merged(matrix.transposed());
    let pattern = transposed_pattern(&columns);
    let symbolic = threads::try_cached(&ordering.lu, || {
        if !fills_at_most(matrix, limit) {
            return Err(too_much_fill(limit));
        }
        factorize_symbolic_lu(pattern, Default::default()).map(Arc::new).map_err(|_| too_much_fill(limit))
    })?;
    let mut factor = SparseLu { symbolic: Arc::clone(symbolic), numeric: NumericLu::new(), growth: 1.0 };
    let outcome =
        with_stack(symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default()), |stack| {
            let matrix = SparseColMatRef::new(pattern, &columns.values);
            symbolic
                .factorize_numeric_lu(&mut factor.numeric, matrix, Par::Seq, stack, Default::default())
                .map(drop)
        });
    match outcome {
        Ok(()) => {}
        Err(LuError::SymbolicSingular { .. }) => return Ok(None),
        Err(LuError::Generic(_)) => return Err(too_much_fill(limit)),
    }
    // faer does not expose the factors, so their growth is estimated by the backward error of one solve.
    let mut residual = random_columns(n, 1);
    let mut x = residual.clone();
    factor.apply(&mut x);
    matrix.for_each_entry(|i, j, value| residual[(i, 0)] -= value * x[(j, 0)]);
    let growth = max_abs(&residual) / max_abs(&x) / ROUNDOFF;
    Ok(growth.is_finite().then(|| Box::new(SparseLu { growth: growth.max(1.0), ..factor }) as _))
}

/// Adds up the entries that share a place. Each row must be sorted.
fn merged(matrix: Csr) -> Csr {
    Csr::collect((matrix.rows(), matrix.columns), |visit| {
        for i in 0..matrix.rows() {
            let mut entries = matrix.row(i).peekable();
            while let Some((j, mut sum)) = entries.next() {
                while let Some((_, value)) = entries.next_if(|entry| entry.0 == j) {
                    sum += value;
                }
                visit(i, j, sum);
            }
        }
    })
}

impl Inverse for SparseLu {
    fn apply(&self, vectors: &mut Array2<f64>) {
        with_stack(self.symbolic.solve_in_place_scratch::<f64>(vectors.ncols(), Par::Seq), |stack| {
            let factors = LuRef::new_unchecked(&self.symbolic, &self.numeric);
            factors.solve_in_place_with_conj(Conj::No, view_mut(vectors.view_mut()), Par::Seq, stack)
        });
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        with_stack(
            self.symbolic.solve_transpose_in_place_scratch::<f64>(vectors.ncols(), Par::Seq),
            |stack| {
                let factors = LuRef::new_unchecked(&self.symbolic, &self.numeric);
                factors.solve_transpose_in_place_with_conj(
                    Conj::No,
                    view_mut(vectors.view_mut()),
                    Par::Seq,
                    stack,
                )
            },
        );
    }

    fn growth(&self) -> f64 {
        self.growth
    }
}
