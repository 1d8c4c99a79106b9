//! faer's sparse Cholesky factorisation, after an ordering by approximate minimum degree (Amestoy, Davis and
//! Duff 1996).

use std::sync::{Arc, OnceLock};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, LltRef, SymbolicCholesky, factorize_symbolic_cholesky,
};
use faer::sparse::linalg::cholesky::{SymbolicCholeskyRaw, supernodal::SupernodalLltRef};
use faer::sparse::linalg::{SupernodalThreshold, lu::SymbolicLu};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, Par, Side};

use super::factors::{Inverse, Triangular};
use super::ops::{parallelism, view_mut};
use crate::matrix::Csr;
use crate::prelude::*;

/// faer's `FORCE_SUPERNODAL` is zero, which the work of a diagonal matrix does not exceed.
pub(super) const BY_SUPERNODES: SupernodalThreshold = SupernodalThreshold(-1.0);

/// The orderings and the patterns of the factors. They depend on the pattern of the matrix alone, so they serve every λ.
#[derive(Default)]
pub(crate) struct SparseOrdering {
    cholesky: OnceLock<Arc<SymbolicCholesky<usize>>>,
    /// The same by supernodes, if that one is by columns.
    supernodal: OnceLock<Arc<SymbolicCholesky<usize>>>,
    pub(super) lu: OnceLock<Arc<SymbolicLu<usize>>>,
}

impl SparseOrdering {
    /// The entries of a triangular factor, once it has been analysed.
    pub fn fill(&self) -> Option<usize> {
        self.cholesky.get().or(self.supernodal.get()).map(|symbolic| symbolic.len_val())
    }

    pub(super) fn supernodes(&self) -> Option<&Arc<SymbolicCholesky<usize>>> {
        let mut analyses = [&self.cholesky, &self.supernodal].into_iter().filter_map(OnceLock::get);
        analyses.find(|symbolic| matches!(symbolic.raw(), SymbolicCholeskyRaw::Supernodal(_)))
    }

    /// Finds the supernodes of the symmetric pattern with this `upper` triangle, unless that is done, and returns their fill.
    pub fn analyse_supernodes(&self, upper: impl FnOnce() -> Csr, limit: usize) -> Result<usize> {
        let analyse = || {
            let upper = upper();
            let sorted = Csr::empty(upper.columns).upper_gram(&upper, limit);
            analysis(&sorted.ok_or_else(|| too_much_fill(limit))?, BY_SUPERNODES, limit)
        };
        let fill =
            self.supernodes().map_or_else(|| threads::try_cached(&self.supernodal, analyse), Ok)?.len_val();
        if fill <= limit { Ok(fill) } else { Err(too_much_fill(limit)) }
    }
}

pub(super) fn too_much_fill(limit: usize) -> Error {
    invalid!(
        "a",
        "is too large for a direct solver: its sparse factor would pass the limit of {limit} entries; use fewer unknowns"
    )
    .caused_by(Cause::TooMuchFill)
}

/// faer stores columns, so this is the pattern of the transpose. Each row must be sorted.
pub(super) fn transposed_pattern(matrix: &Csr) -> SymbolicSparseColMatRef<'_, usize> {
    SymbolicSparseColMatRef::new_checked(
        matrix.columns,
        matrix.columns,
        &matrix.starts,
        None,
        &matrix.indices,
    )
}

/// Orders the symmetric matrix with this `upper` triangle. It is an error only if memory runs out.
pub(super) fn analysis(
    upper: &Csr,
    threshold: SupernodalThreshold,
    limit: usize,
) -> Result<Arc<SymbolicCholesky<usize>>> {
    let parameters =
        CholeskySymbolicParams { supernodal_flop_ratio_threshold: threshold, ..Default::default() };
    let symbolic =
        factorize_symbolic_cholesky(transposed_pattern(upper), Side::Lower, Default::default(), parameters);
    symbolic.map(Arc::new).map_err(|_| too_much_fill(limit))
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
    ordering: &SparseOrdering,
    limit: usize,
) -> Result<Option<Box<dyn Inverse>>> {
    if ordering.fill() > Some(limit) {
        return Err(too_much_fill(limit));
    }
    let upper = root.upper_gram(&plus, limit).ok_or_else(|| too_much_fill(limit))?;
    drop((root, plus));
    let n = upper.columns;
    if n == 0 {
        return Ok(Some(Box::new(Triangular(Array2::zeros((0, 0))))));
    }
    let symbolic =
        threads::try_cached(&ordering.cholesky, || analysis(&upper, SupernodalThreshold::AUTO, limit))?;
    if symbolic.len_val() > limit {
        return Err(too_much_fill(limit));
    }
    let mut factor = SparseCholesky { values: vec![0.0; symbolic.len_val()], symbolic: Arc::clone(symbolic) };
    let par = parallelism((factor.values.len() as f64).powi(2) / n as f64);
    let mut buffer =
        MemBuffer::new(factor.symbolic.factorize_numeric_llt_scratch::<f64>(par, Default::default()));
    let factored = factor.symbolic.factorize_numeric_llt(
        &mut factor.values,
        SparseColMatRef::new(transposed_pattern(&upper), &upper.values),
        Side::Lower,
        Default::default(),
        par,
        MemStack::new(&mut buffer),
        Default::default(),
    );
    Ok(factored.is_ok().then(|| Box::new(factor) as _))
}

impl Inverse for SparseCholesky {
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
            let factor = factor_sparse(ones, plus, &ordering, usize::MAX).unwrap().unwrap();
            let expected = (n - 1) as f64 * shift.ln() + (n as f64 + shift).ln();
            assert!((factor.log_determinant().unwrap() - expected).abs() < 1e-11);
            assert_eq!(Arc::strong_count(ordering.cholesky.get().unwrap()), 2);
        }
    }
}
