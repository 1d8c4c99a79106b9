//! A matrix of any structure as products with vectors, which is all that an iteration sees of it.

use super::vectors::combine;
use crate::kernel::Matvec;
use crate::matrix::{Csr, Multiply, Storage, check_pairing};
use crate::prelude::*;

/// The points from which a transform is shared among threads.
const THREADED_CONVOLUTION: usize = 1 << 15;

enum Multiplication<'a> {
    Stored(Box<Matvec<'a>>),
    Operator(Box<Multiply<'a>>),
}

/// The argument `name`, ready to multiply without allocating.
pub(crate) struct Product<'a> {
    kind: Multiplication<'a>,
    name: &'static str,
    pub shape: (usize, usize),
    /// That of the entries, or of an operator's arithmetic.
    pub epsilon: f64,
    is_convolution: bool,
}

impl<'a> Product<'a> {
    /// A product in double precision that is not a convolution.
    fn of_kind(name: &'static str, shape: (usize, usize), kind: Multiplication<'a>) -> Self {
        Self { kind, name, shape, epsilon: f64::EPSILON, is_convolution: false }
    }

    pub fn new(name: &'static str, matrix: Matrix<'a>) -> Self {
        let kind = match matrix.storage {
            Storage::Operator(operator, shape) => Multiplication::Operator(operator.product(name, shape)),
            _ => Multiplication::Stored(Box::new(Matvec::new(matrix))),
        };
        Self {
            kind,
            name,
            shape: (matrix.nrows(), matrix.ncols()),
            epsilon: matrix.epsilon(),
            is_convolution: matrix.is_convolution(),
        }
    }

    pub fn of_entries(name: &'static str, matrix: Csr) -> Self {
        Self::of_kind(name, (matrix.rows(), matrix.columns), Multiplication::Stored(Box::new(matrix.into())))
    }

    /// LᵀL + M, for a symmetric M.
    pub fn of_parts(name: &'static str, l: Csr, m: Csr) -> Self {
        let n = m.columns;
        let mut image = vec![0.0; l.rows()];
        let mut l = Matvec::from(l);
        let mut m = Matvec::from(m);
        let mut part = vec![0.0; n];
        Self::of_symmetric(name, n, move |x, out| {
            l.multiply(false, x, &mut image);
            l.multiply(true, &image, out);
            m.multiply(false, x, &mut part);
            combine(1.0, out, 1.0, &part);
        })
    }

    /// The symmetric matrix of order `n` that has this product.
    pub fn of_symmetric(
        name: &'static str,
        n: usize,
        mut times: impl FnMut(&[f64], &mut [f64]) + Send + 'a,
    ) -> Self {
        let multiply = move |_, x: &[f64], out: &mut [f64]| {
            times(x, out);
            Ok(())
        };
        Self::of_kind(name, (n, n), Multiplication::Operator(Box::new(multiply)))
    }

    /// As [`Matvec::with_columns`].
    pub fn with_columns(&self, kept: &[bool]) -> Option<Self> {
        let Multiplication::Stored(matrix) = &self.kind else { return None };
        Some(Self { kind: Multiplication::Stored(Box::new(matrix.with_columns(kept)?)), ..*self })
    }

    pub fn stored(&mut self) -> Option<&mut Matvec<'a>> {
        if let Multiplication::Stored(matrix) = &mut self.kind { Some(matrix) } else { None }
    }

    pub fn is_threaded(&self) -> bool {
        matches!(&self.kind, Multiplication::Stored(matrix) if matrix.is_threaded())
            || (self.is_convolution && self.shape.1 >= THREADED_CONVOLUTION)
    }

    pub fn apply(&mut self, x: &[f64], out: &mut [f64]) -> Result<()> {
        self.multiply(false, x, out)
    }

    pub fn apply_adjoint(&mut self, y: &[f64], out: &mut [f64]) -> Result<()> {
        self.multiply(true, y, out)
    }

    pub fn check_adjoint(&mut self) -> Result<()> {
        if self.stored().is_some() || self.is_convolution { Ok(()) } else { self.check_pairing(None) }
    }

    pub(crate) fn check_pairing(&mut self, hermitian: Option<&str>) -> Result<()> {
        let name = self.name;
        let shape = self.shape;
        let epsilon = self.epsilon;
        check_pairing(
            &mut |is_adjoint, x, out| self.multiply(is_adjoint, x, out),
            name,
            shape,
            epsilon,
            hermitian,
        )
    }

    fn multiply(&mut self, is_adjoint: bool, x: &[f64], out: &mut [f64]) -> Result<()> {
        match &mut self.kind {
            Multiplication::Stored(matrix) => matrix.multiply(is_adjoint, x, out),
            Multiplication::Operator(operator) => operator(is_adjoint, x, out)?,
        }
        Ok(())
    }
}
