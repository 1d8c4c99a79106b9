//! The suite's exact arithmetic, for the unit tests that force a method.

use num_complex::Complex64;

#[allow(dead_code)]
#[path = "../tests/suite/support/exact.rs"]
pub mod exact;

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
