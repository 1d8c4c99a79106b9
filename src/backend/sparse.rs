//! faer's sparse Cholesky factorisation, after an ordering by approximate minimum degree.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, Par, Side};
use ndarray::Array2;

use super::ops::{parallelism, view_mut};
use super::{Inverse, Triangular};
use crate::error::{Error, Result};
use crate::kernel::Csr;

/// The most entries in the matrix that is factored, and in its factor.
const MAX_FILL: usize = 1 << 27;

struct SparseCholesky {
    symbolic: SymbolicCholesky<usize>,
    values: Vec<f64>,
}

/// The inverse of `root`ᵀ`root` + `plus`, or `None` if that is not positive definite.
pub(crate) fn sparse_cholesky(root: Csr, plus: Csr) -> Result<Option<Box<dyn Inverse>>> {
    let too_large = || {
        Error::invalid_argument(
            "a",
            format_args!(
                "is too large for a direct solver: its sparse Cholesky factor would pass the limit of {MAX_FILL} entries; use fewer unknowns"
            ),
        )
    };
    let Csr { starts, indices, values, columns: n } =
        root.upper_gram(&plus, MAX_FILL).ok_or_else(too_large)?;
    drop((root, plus));
    if n == 0 {
        return Ok(Some(Box::new(Triangular(Array2::zeros((0, 0))))));
    }
    // The rows of an upper triangle are the columns of a lower one.
    let pattern = SymbolicSparseColMatRef::new_checked(n, n, &starts, None, &indices);
    let symbolic = factorize_symbolic_cholesky(pattern, Side::Lower, Default::default(), Default::default());
    let symbolic = symbolic.ok().filter(|symbolic| symbolic.len_val() <= MAX_FILL).ok_or_else(too_large)?;
    let mut factor = SparseCholesky { values: vec![0.0; symbolic.len_val()], symbolic };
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

impl Inverse for SparseCholesky {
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
