//! The suite's exact arithmetic and test problems, for the unit tests that force a method.

use num_complex::Complex64;

#[allow(dead_code)]
#[path = "../tests/suite/support/exact.rs"]
pub mod exact;

#[allow(dead_code)]
#[path = "../tests/suite/support/inverse.rs"]
pub mod inverse;

/// Standard normal numbers, as those problems ask for them.
pub struct Random(Box<dyn FnMut() -> f64>);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Box::new(crate::numeric::normal_numbers(seed)))
    }

    pub fn vector(&mut self, n: usize) -> ndarray::Array1<f64> {
        ndarray::Array1::from_shape_simple_fn(n, &mut self.0)
    }

    pub fn matrix(&mut self, m: usize, n: usize) -> ndarray::Array2<f64> {
        ndarray::Array2::from_shape_simple_fn((m, n), &mut self.0)
    }
}

pub trait Element: crate::Scalar {
    fn widen(self) -> Complex64;
}

impl Element for f64 {
    fn widen(self) -> Complex64 {
        self.into()
    }
}

impl Element for f32 {
    fn widen(self) -> Complex64 {
        f64::from(self).into()
    }
}

impl Element for Complex64 {
    fn widen(self) -> Complex64 {
        self
    }
}
