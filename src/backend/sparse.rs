//! faer's sparse Cholesky factorisation, after an ordering by approximate minimum degree (Amestoy, Davis and
//! Duff 1996).

use std::sync::{Arc, OnceLock};

use faer::linalg::cholesky::llt::factor::LltRegularization;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, LltRef, SymbolicCholesky, SymbolicCholeskyRaw, factorize_symbolic_cholesky,
};
use faer::sparse::linalg::{SupernodalThreshold, lu::SymbolicLu};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, Par, Side};

use super::factors::{Inverse, Triangular};
use super::ops::{parallelism, view_mut, with_stack};
use super::selected::{SelectedInverse, supernodes};
use crate::matrix::Csr;
use crate::prelude::*;

/// A threshold that always selects the supernodal method. faer's `FORCE_SUPERNODAL` is zero, which the work
/// of a diagonal matrix does not exceed.
pub(super) const BY_SUPERNODES: SupernodalThreshold = SupernodalThreshold(-1.0);

/// Selected inversion gains from supernodes at shorter columns than a factorisation does. With this
/// threshold, the search for λ on a grid of 128×128 is 3 times as fast.
const FOR_INVERSION: SupernodalThreshold = SupernodalThreshold(0.25);

/// In a matrix with a diagonal near 1, a pivot below this is only rounding.
const NULL_PIVOT: f64 = 1e-8;
/// The value that replaces such a pivot. No other pivot is this large, so the replaced ones can be
/// recognised.
const REPLACED_PIVOT: f64 = 1e4;

/// The orderings and the patterns of the factors. They depend on the pattern of the matrix alone, so they serve every λ.
#[derive(Default)]
pub(crate) struct SparseOrdering {
    cholesky: OnceLock<Arc<SymbolicCholesky<usize>>>,
    /// The supernodal analysis, if `cholesky` is simplicial.
    supernodal: OnceLock<Arc<SymbolicCholesky<usize>>>,
    pub(super) lu: OnceLock<Arc<SymbolicLu<usize>>>,
}

impl SparseOrdering {
    /// Returns the number of entries in a triangular factor, if the matrix has been analysed.
    pub fn fill(&self) -> Option<usize> {
        self.cholesky.get().or(self.supernodal.get()).map(|symbolic| symbolic.len_val())
    }

    /// Returns the analysis of the matrix with this `upper` triangle for Cholesky's method, which is computed
    /// once.
    fn cholesky(&self, upper: &Csr, limit: usize) -> Result<&Arc<SymbolicCholesky<usize>>> {
        let symbolic =
            threads::try_cached(&self.cholesky, || analysis(upper, SupernodalThreshold::AUTO, limit))?;
        if symbolic.len_val() <= limit { Ok(symbolic) } else { Err(too_much_fill(limit)) }
    }

    /// Returns an ordering that suits selected inversion, and the number of multiply-adds in one
    /// factorisation.
    pub fn for_inversion(upper: &Csr, limit: usize) -> Result<(Self, f64)> {
        let ordering = Self { cholesky: analysis(upper, FOR_INVERSION, limit)?.into(), ..Self::default() };
        let nodes = supernodes(ordering.cholesky(upper, limit)?);
        let lengths =
            nodes.iter().flat_map(|node| (0..node.columns.len()).map(|j| (node.height() - j) as f64));
        let work = lengths.map(|length| length * length / 2.0).sum();
        Ok((ordering, work))
    }

    pub(super) fn supernodes(&self) -> Option<&Arc<SymbolicCholesky<usize>>> {
        let mut analyses = [&self.cholesky, &self.supernodal].into_iter().filter_map(OnceLock::get);
        analyses.find(|symbolic| matches!(symbolic.raw(), SymbolicCholeskyRaw::Supernodal(_)))
    }

    /// Analyses the supernodes of the symmetric pattern with this `upper` triangle, once, and returns the
    /// number of entries in the factor.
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

/// Returns the Cholesky factor of `root`ᵀ`root` + `plus`, or `None` if that matrix is not positive definite.
/// It is an error if the matrix or its factor has more than `limit` entries.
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
    factor_upper(&upper, ordering, limit)
}

/// As [`factor_sparse`], for the matrix with this `upper` triangle, whose rows must be sorted.
pub(crate) fn factor_upper(
    upper: &Csr,
    ordering: &SparseOrdering,
    limit: usize,
) -> Result<Option<Box<dyn Inverse>>> {
    if upper.columns == 0 {
        return Ok(Some(Box::new(Triangular(Array2::zeros((0, 0))))));
    }
    let factor = SparseCholesky::new(upper, ordering.cholesky(upper, limit)?, LltRegularization::default());
    Ok(factor.map(|factor| Box::new(factor) as _))
}

/// Returns the unknowns of a semidefinite matrix that depend on those eliminated before them (Heath 1982).
/// The matrix is positive definite on the others.
pub(crate) fn dependent_unknowns(
    mut upper: Csr,
    ordering: &SparseOrdering,
    limit: usize,
) -> Option<Vec<usize>> {
    // Powers of two keep the elimination of a matrix of integers exact.
    let scale = |entry: f64| power_of_two(-exponent(entry).unwrap_or(0).div_euclid(2));
    let scales: Vec<f64> = upper.diagonal_entries().into_iter().map(scale).collect();
    for (i, ends) in upper.starts.windows(2).enumerate() {
        (ends[0]..ends[1]).for_each(|k| upper.values[k] *= scales[i] * scales[upper.indices[k]]);
    }
    let regularization = LltRegularization {
        dynamic_regularization_epsilon: NULL_PIVOT,
        dynamic_regularization_delta: REPLACED_PIVOT,
    };
    let factor = SparseCholesky::new(&upper, ordering.cholesky(&upper, limit).ok()?, regularization)?;
    let replaced =
        factor.diagonal().into_iter().enumerate().filter(|(_, entry)| entry.powi(2) > REPLACED_PIVOT / 2.0);
    Some(replaced.map(|(k, _)| factor.symbolic.perm().map_or(k, |order| order.arrays().0[k])).collect())
}

impl SparseCholesky {
    fn new(
        upper: &Csr,
        symbolic: &Arc<SymbolicCholesky<usize>>,
        regularization: LltRegularization<f64>,
    ) -> Option<Self> {
        let mut values = vec![0.0; symbolic.len_val()];
        let par = parallelism((values.len() as f64).powi(2) / upper.columns as f64);
        let matrix = SparseColMatRef::new(transposed_pattern(upper), &upper.values);
        let factored =
            with_stack(symbolic.factorize_numeric_llt_scratch::<f64>(par, Default::default()), |stack| {
                symbolic.factorize_numeric_llt(
                    &mut values,
                    matrix,
                    Side::Lower,
                    regularization,
                    par,
                    stack,
                    Default::default(),
                )
            });
        factored.is_ok().then(|| Self { symbolic: Arc::clone(symbolic), values })
    }

    /// Returns the diagonal of L, in the order of elimination.
    fn diagonal(&self) -> Vec<f64> {
        let nodes = supernodes(&self.symbolic);
        nodes.iter().flat_map(|node| node.columns.clone().map(|j| self.values[node.place(j, j)])).collect()
    }
}

impl Inverse for SparseCholesky {
    fn log_determinant(&self) -> Option<f64> {
        Some(2.0 * Array1::from(self.diagonal()).ln().sum())
    }

    fn selected_entries(&self, upper: &Csr) -> Option<Vec<f64>> {
        let inverse = SelectedInverse::new(&self.symbolic, &self.values);
        let position = |j: usize| self.symbolic.perm().map_or(j, |order| order.arrays().1[j]);
        let mut entries = Vec::with_capacity(upper.values.len());
        upper.for_each_entry(|i, j, _| entries.push(inverse.entry(position(i), position(j))));
        Some(entries)
    }

    fn apply(&self, vectors: &mut Array2<f64>) {
        with_stack(self.symbolic.solve_in_place_scratch::<f64>(vectors.ncols(), Par::Seq), |stack| {
            let factor = LltRef::new(&self.symbolic, &self.values);
            factor.solve_in_place_with_conj(Conj::No, view_mut(vectors.view_mut()), Par::Seq, stack)
        });
    }
}

/// sI + 11ᵀ has the determinant sⁿ⁻¹(n + s), and the inverse (I − 11ᵀ/(n + s))/s. faer takes the larger one by supernodes.
#[test]
fn one_ordering_serves_several_values() {
    for n in [3, 200] {
        let ordering = SparseOrdering::default();
        for shift in [1.0_f64, 4.0] {
            let ones = Csr::collect((1, n), |visit| (0..n).for_each(|j| visit(0, j, 1.0)));
            let upper = ones.upper_gram(&Csr::diagonal(vec![shift; n]), usize::MAX).unwrap();
            let factor = factor_upper(&upper, &ordering, usize::MAX).unwrap().unwrap();
            let expected = (n - 1) as f64 * shift.ln() + (n as f64 + shift).ln();
            assert!((factor.log_determinant().unwrap() - expected).abs() < 1e-11);
            let mut entries = factor.selected_entries(&upper).unwrap().into_iter();
            upper.for_each_entry(|i, j, _| {
                let expected = (f64::from(i == j) - (n as f64 + shift).recip()) / shift;
                assert!((entries.next().unwrap() - expected).abs() < 1e-13);
            });
            assert_eq!(Arc::strong_count(ordering.cholesky.get().unwrap()), 2);
        }
    }
}
