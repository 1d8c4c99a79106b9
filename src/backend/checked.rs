//! The SVD and the eigendecompositions, checked before use.
//!
//! A library's iteration can fail to converge, or return factors that are unsorted or inaccurate, as that of
//! faer 0.24 does for repeated singular values. So the factors must reproduce the matrix, and be orthogonal,
//! on random probe vectors, which costs O(n²). If they fail that check, [`bidiagonal`] computes them instead.

use num_complex::Complex64;

use super::bidiagonal;
use super::dense::{Backend, with_library};
use super::library::{EigenPairs, Factorizations, SingularTriplets};
use super::ops::{column_major, matmul};
use crate::matrix::for_each_lower;
use crate::prelude::*;

/// The number of probe vectors. An error goes undetected only if it is nearly orthogonal to all of them.
const PROBES: usize = 2;

/// Accurate factors of order n have a defect of up to about 3√n·ε, so this leaves a margin of three or more.
fn tolerance(order: usize) -> f64 {
    f64::EPSILON * (32.0 + 8.0 * (order as f64).sqrt())
}

impl Backend {
    /// Returns U, the singular values in falling order, and V. The matrix must be square, because faer
    /// reduces a tall one by its QR, which drops columns.
    pub(crate) fn svd(self, square: Array2<f64>) -> Result<(Array2<f64>, Array1<f64>, Array2<f64>)> {
        if square.is_empty() {
            return Ok((square.clone(), Array1::zeros(0), square));
        }
        let (a, e) = prescaled(square)?;
        let SingularTriplets { left, values, right } =
            with_library!(self, |library| svd(library, &a)).ok_or_else(|| not_converged("SVD"))?;
        Ok((left, values.mapv_into(|value| scalbn(value, e)), right))
    }

    pub(crate) fn eigh(self, symmetric: Array2<f64>) -> Result<EigenPairs> {
        if symmetric.is_empty() {
            return Ok(EigenPairs { values: Array1::zeros(0), vectors: symmetric });
        }
        let (a, e) = prescaled(symmetric)?;
        let mut pairs =
            with_library!(self, |library| eigh(library, a)).ok_or_else(|| not_converged("eigenvalue"))?;
        pairs.values.mapv_inplace(|value| scalbn(value, e));
        Ok(pairs)
    }

    /// Returns the eigenvalues of a [`balanced`](super::balanced) matrix that is not empty.
    pub(crate) fn eigenvalues(self, block: Array2<f64>) -> Result<Vec<Complex64>> {
        let (a, e) = prescaled(block)?;
        let values = with_library!(self, |library| eigenvalues(library, &a))
            .ok_or_else(|| not_converged("eigenvalue"))?;
        let unscale = |part| scalbn(part, e);
        Ok(values.into_iter().map(|z| Complex64::new(unscale(z.re), unscale(z.im))).collect())
    }
}

/// Returns the singular values in falling order.
pub(crate) fn singular_values(square: Array2<f64>) -> Result<Array1<f64>> {
    let none = Array2::zeros((square.nrows(), 0));
    Ok(project_on_singular_vectors(square, none)?.0)
}

/// Returns the singular values of `square` in falling order, and Uᵀ·`targets`.
pub(crate) fn project_on_singular_vectors(
    square: Array2<f64>,
    targets: Array2<f64>,
) -> Result<(Array1<f64>, Array2<f64>)> {
    if square.is_empty() {
        return Ok((Array1::zeros(0), targets));
    }
    let (a, e) = prescaled(square)?;
    let order = a.nrows();
    let size = norm(&a);
    // Without U and V, the only available check is that the Frobenius norm is preserved.
    let (values, [projected, _]) = bidiagonal::project(a, [targets, Array2::zeros((order, 0))])
        .filter(|(values, _)| (norm(values) - size).abs() <= tolerance(order * order) * size)
        .ok_or_else(|| not_converged("SVD"))?;
    Ok((values.mapv_into(|value| scalbn(value, e)), projected))
}

fn svd(library: &impl Factorizations, a: &Array2<f64>) -> Option<SingularTriplets> {
    let is_accurate = |svd: &SingularTriplets, tolerance| {
        svd.values.iter().rev().is_sorted()
            && svd.values[a.nrows() - 1] >= 0.0
            && defect(a, svd.left.view(), &svd.values, svd.right.view()) <= tolerance
    };
    let fallback = || bidiagonal::svd(a.clone()).filter(|svd| is_accurate(svd, tolerance(a.len())));
    library.svd(a).filter(|svd| is_accurate(svd, tolerance(a.nrows()))).or_else(fallback)
}

/// Reads the lower triangle, as the libraries do.
fn eigh(library: &impl Factorizations, mut a: Array2<f64>) -> Option<EigenPairs> {
    let n = a.nrows();
    for_each_lower(n, |i, j| a[(j, i)] = a[(i, j)]);
    let is_accurate = |pairs: &EigenPairs, tolerance| {
        pairs.values.iter().is_sorted()
            && defect(&a, pairs.vectors.view(), &pairs.values, pairs.vectors.view()) <= tolerance
    };
    // A + 2‖A‖₂·I is positive definite, so its SVD is its eigendecomposition.
    let fallback = || {
        let shift = 2.0 * singular_values(a.clone()).ok()?[0];
        let svd = bidiagonal::svd(column_major(Array2::eye(n) * shift + &a))?;
        let vectors = column_major(svd.right.slice_move(s![.., ..;-1]));
        let values = (matmul(a.view(), vectors.view()) * &vectors).sum_axis(Axis(0));
        let order = rising_order(values.clone());
        let pairs =
            EigenPairs { values: values.select(Axis(0), &order), vectors: vectors.select(Axis(1), &order) };
        is_accurate(&pairs, 4.0 * tolerance(n * n)).then_some(pairs)
    };
    library.eigh(&a).filter(|pairs| is_accurate(pairs, tolerance(n))).or_else(fallback)
}

/// Without eigenvectors, the check is that the eigenvalues and their squares add up to tr A and tr A². The
/// second attempt uses a random orthogonal similarity, which removes any structure that has stalled the
/// shifts.
fn eigenvalues(library: &impl Factorizations, a: &Array2<f64>) -> Option<Vec<Complex64>> {
    let size = norm(a);
    let traces = [a.diag().sum(), (a * &a.t()).sum()];
    let is_accurate = |values: &Vec<Complex64>| {
        [1, 2].into_iter().zip(traces).all(|(power, trace)| {
            let sum: Complex64 = values.iter().map(|value| value.powi(power)).sum();
            (sum - trace).norm() <= 4.0 * tolerance(a.len()) * size.powi(power)
        })
    };
    let reflected = || {
        let v = random_columns(a.nrows(), 1);
        let mirror = Array2::eye(a.nrows()) - matmul(v.view(), v.t()) * (2.0 / norm(&v).powi(2));
        library.eigenvalues(matmul(mirror.view(), matmul(a.view(), mirror.view()).view())).filter(is_accurate)
    };
    library.eigenvalues(a.clone()).filter(is_accurate).or_else(reflected)
}

/// Returns the largest of ‖AVz − UΣz‖/‖Σ‖, ‖UᵀUz − z‖ and ‖VᵀVz − z‖, divided by ‖z‖. It is NaN if a factor
/// holds a NaN.
fn defect(
    a: &Array2<f64>,
    left: ArrayView2<'_, f64>,
    values: &Array1<f64>,
    right: ArrayView2<'_, f64>,
) -> f64 {
    let z = random_columns(values.len(), PROBES);
    let [uz, vz] = [left, right].map(|vectors| matmul(vectors, z.view()));
    let misfit =
        matmul(a.view(), vz.view()) - matmul(left, (&z * &values.view().insert_axis(Axis(1))).view());
    let defects = ndarray::array![
        norm(&misfit) / max_abs(values).max(f64::MIN_POSITIVE),
        norm(&(matmul(left.t(), uz.view()) - &z)),
        norm(&(matmul(right.t(), vz.view()) - &z)),
    ];
    max_abs(&defects) / norm(&z)
}

/// Returns 2⁻ᵉ·`a` with entries near 1, and e. The libraries neither scale nor check their input, and may
/// never return on NaN.
fn prescaled(a: Array2<f64>) -> Result<(Array2<f64>, i32)> {
    let largest = max_abs(&a);
    if !largest.is_finite() {
        return Err(Error::out_of_range("a matrix overflowed before it could be decomposed"));
    }
    let e = exponent(largest).unwrap_or(0);
    Ok((column_major(a).mapv_into(|value| scalbn(value, -e)), e))
}

fn not_converged(iteration: &str) -> Error {
    unconverged!(None, "the {iteration} iteration did not converge, in the backend or in its fallback")
}

#[cfg(test)]
mod tests;
