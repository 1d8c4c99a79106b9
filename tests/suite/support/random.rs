//! Seeded matrices with chosen spectra.

use ndarray::{Array1, Array2, ArrayRef1};
use num_complex::Complex64;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::{Distribution, StandardNormal};

use super::{Element, adjoint, norm};

pub struct Random(StdRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn index(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        self.0.random_range(low..high)
    }

    pub fn sample(&mut self, distribution: impl Distribution<f64>) -> f64 {
        self.0.sample(distribution)
    }

    pub fn number<T: Element>(&mut self) -> T {
        T::narrow(Complex64::new(self.0.sample(StandardNormal), self.0.sample(StandardNormal)))
    }

    pub fn vector<T: Element>(&mut self, n: usize) -> Array1<T> {
        Array1::from_shape_simple_fn(n, || self.number())
    }

    pub fn matrix<T: Element>(&mut self, m: usize, n: usize) -> Array2<T> {
        Array2::from_shape_simple_fn((m, n), || self.number())
    }

    /// `n` orthonormal columns, which are real if `T` is.
    pub fn orthonormal<T: Element>(&mut self, m: usize, n: usize) -> Array2<Complex64> {
        let mut q = self.matrix::<T>(m, n).mapv(T::widen);
        for j in 0..n {
            let mut column = q.column(j).to_owned();
            for k in (0..j).chain(0..j) {
                let overlap = q.column(k).mapv(|z| z.conj()).dot(&column);
                column.scaled_add(-overlap, &q.column(k));
            }
            q.column_mut(j).assign(&(&column / norm(&column)));
        }
        q
    }

    /// Singular values that fall evenly, on a log scale, from 1 to 1/`condition`.
    pub fn conditioned<T: Element>(&mut self, m: usize, n: usize, condition: f64) -> Array2<T> {
        let values = falling(m.min(n), condition).mapv(Complex64::from);
        let (u, v) = (self.orthonormal::<T>(m, m.min(n)), self.orthonormal::<T>(n, m.min(n)));
        (u * values).dot(&adjoint(&v)).mapv(T::narrow)
    }

    /// Exactly Hermitian, with these eigenvalues up to rounding.
    pub fn hermitian<T: Element>(&mut self, values: &ArrayRef1<f64>) -> Array2<T> {
        let q = self.orthonormal::<T>(values.len(), values.len());
        let a = (&q * &values.mapv(Complex64::from)).dot(&adjoint(&q));
        ((adjoint(&a) + a) / 2.0).mapv(T::narrow)
    }
}

pub fn falling(n: usize, condition: f64) -> Array1<f64> {
    Array1::from_shape_fn(n, |j| condition.powf(-(j as f64) / (n.max(2) - 1) as f64))
}
