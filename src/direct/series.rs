//! Partial sums Σ Bʲ·P⁻¹ of a matrix series, where H = P(I − B).

use ndarray::{Array1, Array2, ArrayView2, ShapeBuilder};

use crate::backend::{Backend, DiagonalFactor, MatrixFactor, matmul};
use crate::numeric::{norm, one_norm};

/// Doubling the terms this often reaches a ratio within 10⁻¹⁴ of 1.
const MAX_DOUBLINGS: u32 = 48;

pub(crate) struct Series {
    first: Box<dyn MatrixFactor>,
    ratio: Array2<f64>,
    /// How often `ratio` is applied, plus one.
    length: usize,
    /// The terms of the original series that this stands for.
    pub(crate) terms: usize,
}

impl Series {
    /// The series for `data` + `shift` about `shift`, or `None` if that is singular.
    pub(crate) fn about(shift: Array2<f64>, mut data: Array2<f64>, backend: Backend) -> Option<Self> {
        let first: Box<dyn MatrixFactor> =
            match shift.indexed_iter().all(|((i, j), &entry)| i == j || entry == 0.0) {
                true => Box::new(DiagonalFactor(shift.diag().recip())),
                false => backend.lu(shift)?,
            };
        first.apply(&mut data);
        norm(&data).is_finite().then(|| Self { first, ratio: -data, length: 1, terms: 1 })
    }

    /// The series for a semidefinite `matrix` about the multiple of I that bounds its eigenvalues.
    pub(crate) fn relaxed(matrix: Array2<f64>) -> Self {
        let bound = norm_bound(&matrix);
        let step = if bound > 0.0 { bound.recip() } else { 1.0 };
        let first = Box::new(DiagonalFactor(Array1::from_elem(matrix.nrows(), step)));
        let mut ratio = matrix * -step;
        ratio.diag_mut().map_inplace(|entry| *entry += 1.0);
        Self { first, ratio, length: 1, terms: 1 }
    }

    pub(crate) fn ratio(&self) -> &Array2<f64> {
        &self.ratio
    }

    /// An upper bound on ‖B‖₂.
    pub(crate) fn ratio_bound(&self) -> f64 {
        norm_bound(&self.ratio)
    }

    /// The first `terms` terms, of which there is at least one.
    pub(crate) fn truncated(self, terms: usize) -> Self {
        if terms <= 64 + 8 * self.ratio.nrows() {
            return Self { length: terms, terms, ..self };
        }
        let first = self.first_matrix();
        let (mut sum, mut power) = (first.clone(), self.ratio.clone());
        for bit in (0..terms.ilog2()).rev() {
            double(&mut sum, &mut power);
            if terms >> bit & 1 == 1 {
                sum = matmul(self.ratio.view(), sum.view()) + &first;
                power = matmul(self.ratio.view(), power.view());
            }
        }
        Self { first: Box::new(Explicit(sum)), terms, ..self }
    }

    /// Enough terms that the rest is below rounding, or `None` if no power of B is seen to be small.
    ///
    /// Only a small power proves convergence, and only overflow or the limit ends the search:
    /// the powers of a non-normal matrix can grow a long way before they shrink.
    pub(crate) fn converged(mut self) -> Option<Self> {
        let mut bound = self.ratio_bound();
        if bound > 0.5 {
            let mut sum = self.first_matrix();
            while bound > 0.5 && bound.is_finite() && self.terms.ilog2() < MAX_DOUBLINGS.min(usize::BITS - 8)
            {
                double(&mut sum, &mut self.ratio);
                (self.terms, bound) = (2 * self.terms, self.ratio_bound());
            }
            self.first = Box::new(Explicit(sum));
        }
        let length = (f64::EPSILON.log2() / bound.log2()).ceil().max(1.0) as usize;
        (bound <= 0.5).then_some(Self { length, terms: self.terms.saturating_mul(length), ..self })
    }

    fn first_matrix(&self) -> Array2<f64> {
        let mut matrix = Array2::zeros(self.ratio.dim().f());
        matrix.diag_mut().fill(1.0);
        self.first.apply(&mut matrix);
        matrix
    }

    fn sum(&self, ratio: ArrayView2<'_, f64>, vectors: &mut Array2<f64>) {
        let start = vectors.clone();
        for _ in 1..self.length {
            *vectors = matmul(ratio, vectors.view()) + &start;
        }
    }
}

/// From k terms and Bᵏ to 2k terms and B²ᵏ.
fn double(sum: &mut Array2<f64>, power: &mut Array2<f64>) {
    *sum += &matmul(power.view(), sum.view());
    *power = matmul(power.view(), power.view());
}

fn norm_bound(matrix: &Array2<f64>) -> f64 {
    norm(matrix).min(one_norm(matrix).sqrt() * one_norm(&matrix.t()).sqrt())
}

impl MatrixFactor for Series {
    fn apply(&self, vectors: &mut Array2<f64>) {
        self.first.apply(vectors);
        self.sum(self.ratio.view(), vectors);
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        self.sum(self.ratio.t(), vectors);
        self.first.apply_transposed(vectors);
    }
}

struct Explicit(Array2<f64>);

impl MatrixFactor for Explicit {
    fn apply(&self, vectors: &mut Array2<f64>) {
        *vectors = matmul(self.0.view(), vectors.view());
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        *vectors = matmul(self.0.t(), vectors.view());
    }
}
