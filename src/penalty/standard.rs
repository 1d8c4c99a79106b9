//! The standard form of a penalty (Eldén 1982): x = Tz + Nc, where the penalty is ‖z‖² and N spans its null
//! space.
//!
//! T comes from a pivoted QR factorisation of L, with each column in the units of its column of data (Drmač
//! 1998). Forming AT then adds only smaller columns to each column of A, so no column is lost to rounding.

use super::kinds::Form;
use super::scaled::ScaledPenalty;
use crate::backend::{
    Backend, BandedTriangle, Interpolative, Inverse, Pivoting, RANK_THRESHOLD, Triangular, inverse_upper,
    matmul, singular_values, solve_upper, stacked,
};

use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;

/// A band may be wider than the data has rows while its factor takes fewer multiply-adds than this, about a second.
const BAND_WORK: usize = 1 << 30;
/// The most rounds of refinement for a basis of the null space. Polynomials of degree 3 on 100,000 points need
/// two.
const NULL_ROUNDS: usize = 4;

/// The standard form of the penalty divided by 4^`exponent`.
#[derive(Debug)]
pub(crate) struct StandardForm {
    transform: Transform,
    pub null_space: Array2<f64>,
    pub exponent: i32,
    /// The size of the terms that were rounded in each column of L. It is zero if L is diagonal.
    pub sizes: Array1<f64>,
    /// Whether it was LᵀL that was rounded, and not L.
    pub is_squared: bool,
}

#[derive(Debug)]
enum Transform {
    /// Column k of T has the one entry `factors[k]`, in row `rows[k]`.
    Diagonal {
        rows: Vec<usize>,
        factors: Array1<f64>,
    },
    Dense(Array2<f64>),
    /// T = D·R⁻¹, for a diagonal D. It is square: the columns for the unknowns that R pins lie in the null space.
    Banded(Array1<f64>, BandedTriangle),
}

fn indefinite() -> Error {
    indefinite!(
        None,
        "the `penalty` matrix M is indefinite, so not every λ has a solution; solve at one λ instead"
    )
}

/// The power of two that brings the largest of these logarithms to 0.
fn top_exponent(logs: &[f64]) -> i32 {
    nearest_exponent(logs.iter().copied().fold(f64::NEG_INFINITY, f64::max)).unwrap_or(0)
}

/// Scales the penalty to a diagonal near 1, so that its rank does not depend on the units of x. Also returns
/// the factors that undo the scaling for the penalty divided by 4ᵉ, and that exponent e.
fn with_unit_diagonal(form: Form<'_>, n: usize) -> (ScaledPenalty<'_>, Array1<f64>, i32) {
    let logs = form.log_diagonal(n);
    let exponent = top_exponent(&logs);
    let own: Vec<i32> = logs.iter().map(|&log| -nearest_exponent(log).unwrap_or(exponent)).collect();
    (ScaledPenalty::new(form, 1.0, &own), own.iter().map(|e| scalbn(1.0, e + exponent)).collect(), exponent)
}

/// An orthonormal basis of the null space, from the unknowns that `triangle` pins. `None` unless the penalty of each
/// vector falls to `threshold`.
fn null_vectors(
    term: &ScaledPenalty<'_>,
    triangle: &BandedTriangle,
    pinned: &[usize],
    n: usize,
    threshold: f64,
) -> Option<Array2<f64>> {
    let units = Array2::from_shape_fn((n, pinned.len()), |(j, k)| f64::from(j == pinned[k]));
    let mut vectors = triangle.solved(units, false);
    // The vectors are nearly parallel, so orthogonalising them magnifies their error. The next round removes
    // it.
    for _ in 0..NULL_ROUNDS {
        let orthogonalizer =
            inverse_upper(Backend::Faer.triangle(vectors.clone(), pinned.len(), false).view());
        let orthonormal = ScaledMatrix::from(Matrix::dense(vectors.view()))
            .times(orthogonalizer.mapv(TripleDouble::from).view(), Precision::DoubleDouble);
        vectors = rounded(orthonormal.view());
        let image = term.times_matrix(&vectors);
        if (&image * &vectors).sum_axis(Axis(0)).iter().all(|penalty| penalty.abs() <= threshold) {
            return Some(vectors);
        }
        vectors -= &triangle.solved(triangle.solved(image, true), false);
    }
    None
}

impl StandardForm {
    /// The standard form for data with `rows` rows, found without a matrix of order n. `None` unless the
    /// penalty is diagonal or banded, and leaves at most that many directions free.
    pub fn of_wide(form: Form<'_>, data: &Array1<f64>, rows: usize) -> Option<Self> {
        let n = data.len();
        let (term, unscaling, exponent) = with_unit_diagonal(form, n);
        if let Some(diagonal) = term.diagonal() {
            let free = diagonal.iter().filter(|&&entry| entry == 0.0).count();
            return (free <= rows).then(|| Self::new(form, data, Backend::Faer).ok()).flatten();
        }
        if !form.is_sparse() {
            return None;
        }
        let [root, quadratic] = term.sparse_parts();
        let max_width = rows.max((BAND_WORK / n).isqrt());
        let ((triangle, pinned), threshold) = match form.quadratic_epsilon() {
            Some(_) if root.values.iter().any(|&entry| entry != 0.0) => return None,
            Some(epsilon) => (
                BandedTriangle::of_semidefinite(&quadratic, max_width, rows)?,
                eigenvalue_rounding(0, epsilon),
            ),
            None => (BandedTriangle::of_singular(&root, max_width, rows)?, RANK_THRESHOLD.powi(2)),
        };
        let null_space = null_vectors(&term, &triangle, &pinned, n, threshold)?.scale_rows(&unscaling);
        // The columns of the root have a norm of at most 2 in those units.
        Some(Self {
            sizes: 2.0 / &unscaling,
            transform: Transform::Banded(unscaling, triangle),
            null_space,
            exponent,
            is_squared: !term.has_exact_root(),
        })
    }

    /// The standard form for data whose columns have the norms `data`.
    pub fn new(form: Form<'_>, data: &Array1<f64>, backend: Backend) -> Result<Self> {
        let n = data.len();
        let (term, unscaling, exponent) = with_unit_diagonal(form, n);
        if let Some(diagonal) = term.diagonal() {
            let (rows, free): (Vec<usize>, Vec<usize>) = (0..n).partition(|&j| diagonal[j] > 0.0);
            let factors = rows.iter().map(|&j| unscaling[j] / diagonal[j].sqrt()).collect();
            let null_space = Array2::from_shape_fn((n, free.len()), |(j, k)| f64::from(j == free[k]));
            let transform = Transform::Diagonal { rows, factors };
            return Ok(Self { transform, null_space, exponent, sizes: Array1::zeros(n), is_squared: false });
        }
        check::order("penalty", n, 1)?;
        let root = term.root(backend)?.ok_or_else(indefinite)?;
        let (threshold, max_rank) = match form.unscaled() {
            Form::Difference(differences) => {
                (RANK_THRESHOLD * f64::from(differences.grid.is_some()), differences.rank(n))
            }
            _ => {
                let threshold = form
                    .quadratic_epsilon()
                    .map_or(RANK_THRESHOLD, |epsilon| eigenvalue_rounding(n, epsilon).sqrt());
                let values = singular_values(root.clone())?;
                let least = threshold * max_abs(&values);
                (threshold, values.iter().filter(|&&value| value > least).count())
            }
        };
        let terms = column_norms(&root);
        let units = data * &unscaling;
        let lightest = units.iter().copied().filter(|&unit| unit > 0.0).fold(f64::MAX, f64::min);
        let units = units.mapv(|unit| (unit / lightest).max(1.0));
        let factors = Interpolative::new(
            root.view(),
            &Pivoting { terms: &terms, units: Some(&units), threshold, max_rank },
        );
        Ok(Self {
            transform: Transform::Dense(factors.inverse().scale_rows(&unscaling)),
            null_space: factors.null_space().scale_rows(&unscaling),
            exponent,
            sizes: terms / unscaling,
            is_squared: !term.has_exact_root(),
        })
    }

    /// The standard form for the coordinates of x in the basis B, whose last `free` vectors nearly span the
    /// null space. BᵀMB is formed in extended precision, and is well conditioned without those vectors.
    pub fn in_basis(form: Form<'_>, basis: &Array2<f64>, free: usize, backend: Backend) -> Result<Self> {
        let n = basis.nrows();
        let rank = basis.nrows() - free;
        let exponent = top_exponent(&form.log_diagonal(n));
        let image = ScaledPenalty::new(form, 1.0, &vec![-exponent; n])
            .times(basis.mapv(TripleDouble::from).view(), Precision::DoubleDouble);
        let rows = ScaledMatrix::from(Matrix::dense(basis.slice(s![.., ..rank]).reversed_axes()));
        let matrix = rows.times(image.view(), Precision::DoubleDouble).mapv(TripleDouble::rounded);
        let (penalised, coupling) = matrix.view().split_at(Axis(1), rank);
        let triangle = backend.cholesky(penalised.to_owned()).map_err(|_| indefinite())?;
        let mut inverse = Array2::eye(rank);
        let mut shift = -&coupling;
        solve_upper(triangle.view(), inverse.view_mut());
        Triangular(triangle).apply(&mut shift);
        Ok(Self {
            transform: Transform::Dense(stacked(inverse.view(), Array2::zeros((free, rank)).view())),
            null_space: stacked(shift.view(), Array2::eye(free).view()),
            exponent,
            sizes: penalised.diag().sqrt().into_iter().chain(vec![0.0; free]).collect(),
            is_squared: true,
        })
    }

    /// The size of the terms of each column of `matrix`·T, from the `sizes` of the columns of `matrix`.
    pub fn terms_after(&self, sizes: &Array1<f64>) -> Array1<f64> {
        match &self.transform {
            Transform::Diagonal { rows, factors } => sizes.select(Axis(0), rows) * factors,
            Transform::Dense(transform) => scaled_norms(sizes, transform),
            // T carries the rounding of one column into the next, so the largest size bounds them all.
            Transform::Banded(..) => {
                let samples = self.after((random_columns(4, sizes.len()) * sizes).view());
                Array1::from_elem(sizes.len(), 2.0 * max_abs(&samples))
            }
        }
    }

    /// `matrix`·T.
    pub fn after(&self, matrix: ArrayView2<'_, f64>) -> Array2<f64> {
        match &self.transform {
            Transform::Diagonal { rows, factors } if rows.len() == matrix.ncols() => {
                matrix.to_owned().scale_columns(factors)
            }
            Transform::Diagonal { rows, factors } => matrix.select(Axis(1), rows).scale_columns(factors),
            Transform::Dense(transform) => matmul(matrix, transform.view()),
            Transform::Banded(factors, triangle) => {
                let scaled = Array2::from_shape_fn((matrix.ncols(), matrix.nrows()), |(j, i)| {
                    matrix[(i, j)] * factors[j]
                });
                triangle.solved(scaled, true).reversed_axes()
            }
        }
    }

    /// T·`z`.
    pub fn times(&self, z: Array2<f64>) -> Array2<f64> {
        match &self.transform {
            Transform::Diagonal { rows, factors } if rows.len() == self.null_space.nrows() => {
                z.scale_rows(factors)
            }
            Transform::Diagonal { rows, factors } => {
                let mut x = Array2::zeros((self.null_space.nrows(), z.ncols()));
                rows.iter().enumerate().for_each(|(k, &j)| x.row_mut(j).scaled_add(factors[k], &z.row(k)));
                x
            }
            Transform::Dense(transform) => matmul(transform.view(), z.view()),
            Transform::Banded(factors, triangle) => triangle.solved(z, false).scale_rows(factors),
        }
    }

    /// ‖T‖, if T is diagonal and invertible.
    pub fn diagonal_norm(&self) -> Option<f64> {
        match &self.transform {
            Transform::Diagonal { factors, .. } if self.null_space.is_empty() => Some(max_abs(factors)),
            _ => None,
        }
    }
}
