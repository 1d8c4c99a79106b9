//! faer's sparse Cholesky factorisation, after an ordering by approximate minimum degree (Amestoy, Davis and
//! Duff 1996).

use std::sync::{Arc, OnceLock};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::linalg::cholesky::{SymbolicCholeskyRaw, supernodal::SupernodalLltRef};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, Par, Side};

use super::factors::{MatrixFactor, Triangular};
use super::ops::{parallelism, view_mut};
use crate::matrix::Csr;
use crate::prelude::*;

/// The ordering and the pattern of the factor. They depend on the pattern of the matrix alone, so they
/// serve every λ but 0.
#[derive(Default)]
pub(crate) struct SparseOrdering(OnceLock<Arc<SymbolicCholesky<usize>>>);

impl SparseOrdering {
    /// The entries of the factor, once it has been analysed.
    pub fn fill(&self) -> Option<usize> {
        self.0.get().map(|symbolic| symbolic.len_val())
    }
}

struct SparseCholesky {
    symbolic: Arc<SymbolicCholesky<usize>>,
    values: Vec<f64>,
}

/// The factor of `root`ᵀ`root` + `plus`, or `None` if that is not positive definite. Neither may have more
/// than `limit` entries.
pub(crate) fn factor_sparse(
    root: Csr,
    plus: Csr,
    (ordering, limit): (&SparseOrdering, usize),
) -> Result<Option<Box<dyn MatrixFactor>>> {
    let too_large = || {
        invalid!(
            "a",
            "is too large for a direct solver: its sparse Cholesky factor would pass the limit of {limit} entries; use fewer unknowns"
        ).caused_by(Cause::TooMuchFill)
    };
    if ordering.fill() > Some(limit) {
        return Err(too_large());
    }
    let Csr { starts, indices, values, columns: n } = root.upper_gram(&plus, limit).ok_or_else(too_large)?;
    drop((root, plus));
    if n == 0 {
        return Ok(Some(Box::new(Triangular(Array2::zeros((0, 0))))));
    }
    // The rows of an upper triangle are the columns of a lower one.
    let pattern = SymbolicSparseColMatRef::new_checked(n, n, &starts, None, &indices);
    let symbolic = threads::try_cached(&ordering.0, || {
        let symbolic =
            factorize_symbolic_cholesky(pattern, Side::Lower, Default::default(), Default::default());
        symbolic.map(Arc::new).map_err(|_| too_large())
    })?;
    if symbolic.len_val() > limit {
        return Err(too_large());
    }
    let mut factor = SparseCholesky { values: vec![0.0; symbolic.len_val()], symbolic: Arc::clone(symbolic) };
    let par = parallelism((factor.values.len() as f64).powi(2) / n as f64);
    let mut buffer =
        MemBuffer::new(factor.symbolic.factorize_numeric_llt_scratch::<f64>(par, Default::default()));
    let factored = factor.symbolic.factorize_numeric_llt(
        &mut factor.values,
        SparseColMatRef::new(pattern, &values),
        Side::Lower,
        Default::default(),
        par,
        MemStack::new(&mut buffer),
        Default::default(),
    );
    Ok(factored.is_ok().then(|| Box::new(factor) as _))
}

impl MatrixFactor for SparseCholesky {
    fn log_determinant(&self) -> Option<f64> {
        let sum: f64 = match self.symbolic.raw() {
            // The diagonal entry is the first of its column.
            SymbolicCholeskyRaw::Simplicial(columns) => {
                columns.col_ptr()[..columns.ncols()].iter().map(|&first| self.values[first].ln()).sum()
            }
            SymbolicCholeskyRaw::Supernodal(nodes) => {
                let factor = SupernodalLltRef::new(nodes, &self.values);
                let blocks = (0..nodes.n_supernodes()).map(|node| factor.supernode(node).val());
                blocks.flat_map(|block| (0..block.ncols()).map(move |j| block[(j, j)].ln())).sum()
            }
        };
        Some(2.0 * sum)
    }
    fn apply(&self, vectors: &mut Array2<f64>) {
        let mut buffer =
            MemBuffer::new(self.symbolic.solve_in_place_scratch::<f64>(vectors.ncols(), Par::Seq));
        let (vectors, stack) = (view_mut(vectors.view_mut()), MemStack::new(&mut buffer));
        LltRef::new(&self.symbolic, &self.values).solve_in_place_with_conj(
            Conj::No,
            vectors,
            Par::Seq,
            stack,
        );
    }
}

/// I + 11ᵀ has the determinant n + 1. faer takes the larger one by supernodes.
#[test]
fn one_ordering_serves_several_values() {
    for n in [3, 200] {
        let ordering = SparseOrdering::default();
        for shift in [1.0_f64, 4.0] {
            let ones = Csr::collect((1, n), |visit| (0..n).for_each(|j| visit(0, j, 1.0)));
            let plus = Csr::collect((n, n), |visit| (0..n).for_each(|j| visit(j, j, shift)));
            let factor = factor_sparse(ones, plus, (&ordering, usize::MAX)).unwrap().unwrap();
            let expected = (n - 1) as f64 * shift.ln() + (n as f64 + shift).ln();
            assert!((factor.log_determinant().unwrap() - expected).abs() < 1e-11);
            assert_eq!(Arc::strong_count(ordering.0.get().unwrap()), 2);
        }
    }
}
