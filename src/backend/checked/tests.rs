//! A library that is wrong on purpose, in each way that the checks must catch.

use std::f64::consts::PI;

use super::*;

use crate::backend::faer::Faer;
use crate::backend::library::{EigenPairs, Factorizations, SingularTriplets};
use crate::backend::ops::column_major;
use crate::error::Result;
use crate::numeric::max_abs;

/// Spoils the values and the vectors that faer gives.
struct Faulty(fn(&mut Array1<f64>, &mut Array2<f64>));

const FAULTS: [Faulty; 5] = [
    Faulty(|values, _| values[3] *= 1.0 + 1e-9),
    Faulty(|values, _| values[0] = f64::NAN),
    Faulty(|_, vectors| vectors[(5, 7)] += 1e-10),
    Faulty(|_, vectors| vectors.column_mut(2).fill(0.0)),
    Faulty(|values, vectors| {
        values.invert_axis(Axis(0));
        vectors.invert_axis(Axis(1));
    }),
];

impl Factorizations for Faulty {
    fn cholesky(&self, a: Array2<f64>) -> Result<Array2<f64>, usize> {
        Faer.cholesky(a)
    }

    fn triangle(&self, a: Array2<f64>, threaded: bool) -> Array2<f64> {
        Faer.triangle(a, threaded)
    }

    fn lu(&self, a: Array2<f64>) -> Option<(Array2<f64>, Vec<usize>)> {
        Faer.lu(a)
    }

    fn svd(&self, square: &Array2<f64>) -> Option<SingularTriplets> {
        let mut svd = Faer.svd(square)?;
        self.0(&mut svd.values, &mut svd.left);
        Some(svd)
    }

    fn eigh(&self, symmetric: &Array2<f64>) -> Option<EigenPairs> {
        let mut pairs = Faer.eigh(symmetric)?;
        self.0(&mut pairs.values, &mut pairs.vectors);
        Some(pairs)
    }

    /// Wrong unless the matrix is full, as its reflection is.
    fn eigenvalues(&self, square: Array2<f64>) -> Option<Vec<Complex64>> {
        let slip = if square.iter().any(|&entry| entry == 0.0) { 1e-9 } else { 0.0 };
        Some(Faer.eigenvalues(square)?.into_iter().map(|value| value + slip).collect())
    }
}

const ORDER: usize = 40;

/// tridiag(1, d, 1), and its rising eigenvalues d − 2·cos(kπ/(n + 1)).
fn tridiagonal(d: f64) -> (Array2<f64>, Array1<f64>) {
    let a = Array2::from_shape_fn((ORDER, ORDER), |(i, j)| [d, 1.0, 0.0][i.abs_diff(j).min(2)]);
    let value = |k: usize| d - 2.0 * ((k + 1) as f64 * PI / (ORDER + 1) as f64).cos();
    (column_major(a), Array1::from_shape_fn(ORDER, value))
}

#[test]
fn a_faulty_svd_is_replaced() {
    let (a, values) = tridiagonal(2.0);
    // Shifting the rows keeps the singular values, and makes U differ from V.
    let a = column_major(a.select(Axis(0), &(0..ORDER).map(|i| (i + 3) % ORDER).collect::<Vec<_>>()));
    for library in FAULTS {
        let svd = svd(&library, &a).unwrap();
        assert!(max_abs(&(&svd.values - &values.slice(s![..;-1]))) < 1e-14);
        assert!(max_abs(&((svd.left * svd.values).dot(&svd.right.t()) - &a)) < 1e-13);
    }
}

#[test]
fn faulty_eigenpairs_are_replaced() {
    // The eigenvalues come in pairs ±σ, which an SVD of the matrix itself would mix.
    let (a, values) = tridiagonal(0.0);
    for library in FAULTS {
        let pairs = eigh(&library, a.clone()).unwrap();
        assert!(max_abs(&(&pairs.values - &values)) < 1e-14);
        assert!(max_abs(&((&pairs.vectors * &pairs.values).dot(&pairs.vectors.t()) - &a)) < 1e-13);
    }
}

#[test]
fn faulty_eigenvalues_are_replaced() {
    let (a, values) = tridiagonal(1.0);
    let mut found: Vec<f64> = eigenvalues(&FAULTS[0], &a).unwrap().iter().map(|value| value.re).collect();
    found.sort_by(f64::total_cmp);
    assert!(max_abs(&(Array1::from(found) - values)) < 1e-13);
}
