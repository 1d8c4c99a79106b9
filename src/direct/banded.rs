//! Least squares whose rows each span a few neighbouring columns, but for a few long rows: those of equalities, or all those of
//! a wide, dense A beside a banded penalty. Its QR factorisation takes time linear in the columns.

use super::attempt::Factored;
use super::sparse::SparseRows;
use crate::backend::{AlmostBandedTriangle, Inverse};
use crate::matrix::Csr;
use crate::prelude::*;
use crate::refine::ErrorModel;
use crate::solution::Method;
use crate::system::NormalMatrix;

/// The most columns that a short row spans, which admits differences of any order. Rotations take
/// several times the work of Cholesky's method, and at a greater width that outweighs its ordering.
pub(crate) const MAX_BANDWIDTH: usize = 33;
/// The most long rows of a sparse matrix, which are stored as dense.
pub(crate) const MAX_LONG_ROWS: usize = 32;
/// The most rows of a dense matrix. The factorisation sweeps a square matrix of that order, which must stay in the cache.
pub(crate) const MAX_DENSE_ROWS: usize = 384;
/// The bound on the rounding of QR allows for this many rotations in a column, whose errors add up at random.
const TRUSTED_ROTATIONS: usize = 4096;

/// At λ = 0, dependent columns leave a pivot that is only rounding. Up to this ‖H⁻¹‖, which is κ², the rank is clearly full.
const FULL_RANK_INVERSE_NORM: f64 = 1e24;

/// The matrix K = [√ω·B·S; √λ·L·S], for which KᵀK = H.
pub(crate) struct BandedRows {
    /// With the long rows left empty.
    pub short: Csr,
    /// Row-major, with each long row as a column.
    pub long: Array2<f64>,
}

impl BandedRows {
    /// `None` if it has too many long rows.
    pub fn new(normal: &NormalMatrix<'_>) -> Option<Self> {
        Self::from_rows(normal, sparse_rows(normal).as_ref())
    }

    /// `sparse` holds the rows of a sparse matrix. All rows of a dense one are long.
    fn from_rows(normal: &NormalMatrix<'_>, sparse: Option<&SparseRows>) -> Option<Self> {
        if let Some(sparse) = sparse {
            return Self::split(sparse.stacked(normal));
        }
        (normal.design.tall.nrows() <= MAX_DENSE_ROWS).then(|| Self {
            short: normal.term.sparse_root(normal.order()),
            long: normal.scaled_rows(&normal.design.weight_roots()).to_array().reversed_axes(),
        })
    }

    fn split(rows: Csr) -> Option<Self> {
        let is_long = |&i: &usize| rows.span(i).is_some_and(|columns| columns.len() > MAX_BANDWIDTH);
        let indices: Vec<usize> = (0..rows.rows()).filter(is_long).take(MAX_LONG_ROWS + 1).collect();
        let mut long =
            (indices.len() <= MAX_LONG_ROWS).then(|| Array2::zeros((rows.columns, indices.len())))?;
        if indices.is_empty() {
            return Some(Self { short: rows, long });
        }
        for (k, &i) in indices.iter().enumerate() {
            rows.row(i).for_each(|(j, value)| long[(j, k)] += value);
        }
        let short = Csr::collect((rows.rows(), rows.columns), |visit| {
            rows.for_each_entry(|i, j, value| {
                if !indices.contains(&i) {
                    visit(i, j, value);
                }
            })
        });
        Some(Self { short, long })
    }

    /// The inverse of KᵀK. `None` if it is singular.
    pub fn inverse(self) -> Option<Box<dyn Inverse>> {
        Some(Box::new(AlmostBandedTriangle::new(&self.short, MAX_BANDWIDTH, self.long)?))
    }
}

fn sparse_rows(normal: &NormalMatrix<'_>) -> Option<SparseRows> {
    normal.design.tall.is_sparse().then(|| SparseRows::new(normal))
}

/// `None` unless the problem is banded.
pub(crate) fn of_normal(normal: NormalMatrix<'_>) -> Option<Factored<'_>> {
    let sparse = sparse_rows(&normal);
    let rows = BandedRows::from_rows(&normal, sparse.as_ref())?;
    let mut counts = vec![0_usize; normal.order()];
    rows.short.indices.iter().for_each(|&j| counts[j] += 1);
    let is_trusted =
        rows.long.is_empty() && counts.into_iter().all(|count| count * MAX_BANDWIDTH <= TRUSTED_ROTATIONS);
    let inverse = rows.inverse()?;
    let decides_rank = normal.shift.significand == 0.0;
    let error_model = if is_trusted { ErrorModel::Triangle } else { ErrorModel::Nothing };
    let factored = match sparse {
        Some(sparse) => sparse.centred(normal, inverse, error_model, Method::Qr),
        None => normal.with_inverse(inverse, error_model).factored(Method::Qr),
    };
    factored.filter(|factored| {
        !decides_rank
            || factored.normal().is_some_and(|solver| solver.inverse.inverse_norm <= FULL_RANK_INVERSE_NORM)
    })
}
