//! The matrix of the normal equations in scaled form: H = S(BᵀωB + λM)S, with S a diagonal of powers of two.
//! A unit diagonal is within a factor n of the best κ that any S gives (van der Sluis 1969).

use std::sync::Arc;

use super::design::Design;
use super::shifted::scale_both_sides;
use crate::backend::Backend;
use crate::kernel::ScaledMatrix;
use crate::penalty::ScaledPenalty;
use crate::prelude::*;

/// Scaling brings the penalty to about 1. It is 2 to this power larger only if an exponent was clamped.
const MAX_PENALTY_LOG: f64 = 100.0;
/// Scaled data below 2 to this power would underflow.
const MIN_DATA_LOG: f64 = -1000.0;

#[derive(Clone)]
pub(crate) struct NormalMatrix<'a> {
    pub design: Arc<Design<'a>>,
    /// The multiple of M: λ over the scale of the weights.
    pub shift: ScaledNumber,
    pub exponents: Vec<i32>,
    /// S, which is zero for an unknown that takes no part.
    pub scale: Vec<f64>,
    pub term: ScaledPenalty<'a>,
    /// The norms of the columns of √ω·B·S.
    pub column_sizes: Array1<f64>,
    /// Bounds on the entries in each column of λSMS.
    pub penalty_sizes: Array1<f64>,
    /// The most that centring takes from a column of a sparse √ω·B·S. It cancels in each product.
    pub mean_size: f64,
}

impl<'a> NormalMatrix<'a> {
    /// Chooses S so that the diagonal of H is near 1.
    pub fn new(design: &Arc<Design<'a>>, lambda: f64) -> Result<Self> {
        Self::with_shift(design, ScaledNumber::new(lambda), false)
    }

    /// Returns √ω·B·S, where `roots` holds √ω.
    pub fn scaled_rows<'s>(&'s self, roots: &'s [f64]) -> ScaledMatrix<'s> {
        ScaledMatrix { matrix: self.design.tall, row_scale: Some(roots), column_scale: Some(&self.scale) }
    }

    /// Chooses a multiple of I for S.
    pub fn uniform(design: &Arc<Design<'a>>, lambda: f64) -> Result<Self> {
        Self::with_shift(design, ScaledNumber::new(lambda), true)
    }

    /// The matrix at the λ where the penalty is as large as the data. That λ need not fit an `f64`.
    pub fn balanced(design: &Arc<Design<'a>>) -> Result<Self> {
        Self::with_shift(
            design,
            ScaledNumber { significand: 1.0, exponent: design.balanced_log_lambda() as i32 & !1 },
            false,
        )
    }

    fn with_shift(design: &Arc<Design<'a>>, lambda: ScaledNumber, uniform: bool) -> Result<Self> {
        let shift = ScaledNumber { exponent: lambda.exponent - design.weight_exponent(), ..lambda };
        let factor = shift.significand;
        let half_log = shift.log2() / 2.0;
        let n = design.data_logs.len();
        // An unknown has no exponent of its own if it is pinned, or has neither data nor penalty.
        let wanted = |j: usize| {
            let log = log_hypot(design.data_logs[j], half_log + design.penalty_logs[j]);
            nearest_exponent(log)
                .filter(|_| !design.is_pinned(j))
                .map(|e| (-e).clamp(-MAX_EXPONENT, MAX_EXPONENT))
        };
        let wanted: Vec<_> = (0..n).map(wanted).collect();
        let least = wanted.iter().flatten().copied().min().unwrap_or(0);
        let exponents: Vec<i32> = wanted.iter().map(|e| e.filter(|_| !uniform).unwrap_or(least)).collect();
        let scale: Vec<f64> =
            (0..n).map(|j| if design.is_pinned(j) { 0.0 } else { power_of_two(exponents[j]) }).collect();

        let logs = (0..n).map(|j| {
            if design.is_pinned(j) {
                f64::NEG_INFINITY
            } else {
                design.data_logs[j] + f64::from(exponents[j])
            }
        });
        let largest = logs.clone().fold(f64::NEG_INFINITY, f64::max);
        let term_exponents: Vec<i32> = exponents.iter().map(|e| e + shift.exponent / 2).collect();
        let term = ScaledPenalty::new(design.form, factor, &term_exponents);
        let overflows = |j: usize| {
            let size = design.penalty_logs[j] + f64::from(term_exponents[j]);
            factor > 0.0
                && size.is_finite()
                && (size > MAX_PENALTY_LOG || (term_exponents[j] > MAX_EXPONENT && !term.is_diagonal()))
        };
        if (largest.is_finite() && largest < MIN_DATA_LOG) || (0..n).any(overflows) {
            return Err(Error::out_of_range(
                "λ times the penalty and `a` differ in size by more than an f64 can hold",
            ));
        }
        let column_sizes = logs.map(f64::exp2).collect();
        // |Λᵢⱼ| ≤ √(ΛᵢᵢΛⱼⱼ), unless Λ is indefinite.
        let size = |j: usize| (design.penalty_logs[j] + f64::from(term_exponents[j])).exp2() * factor.sqrt();
        let penalty_sizes =
            (0..n).map(|j| if term.has_exact_root() { size(j).min(1.0) } else { 1.0 }).collect();
        let mean_size =
            design.mean_norms.iter().zip(&scale).fold(0.0, |top, (mean, scale)| worst(top, mean * scale));
        Ok(Self {
            design: Arc::clone(design),
            mean_size,
            shift,
            exponents,
            scale,
            term,
            column_sizes,
            penalty_sizes,
        })
    }

    /// The equations at λ = 0, in the same unknowns.
    pub fn without_penalty(&self) -> Self {
        Self { term: ScaledPenalty::new(self.design.form, 0.0, &self.exponents), ..self.clone() }
    }

    pub fn order(&self) -> usize {
        self.exponents.len()
    }

    pub fn backend(&self) -> Backend {
        self.design.problem.backend
    }

    /// Real unknowns for each of the caller's.
    pub fn parts(&self) -> usize {
        self.design.tall.parts()
    }

    pub fn lambda(&self) -> ScaledNumber {
        ScaledNumber { exponent: self.shift.exponent + self.design.weight_exponent(), ..self.shift }
    }

    pub fn term(&self) -> &ScaledPenalty<'a> {
        &self.term
    }

    /// The factors that turn the prescaled columns of the design into those of BS.
    pub fn rescale(&self) -> Array1<f64> {
        let factor = |j: usize| match self.scale[j] == 0.0 || self.design.data_logs[j] == f64::NEG_INFINITY {
            true => 0.0,
            false => scalbn(1.0, self.exponents[j] - self.design.prescale[j]),
        };
        (0..self.order()).map(factor).collect()
    }

    /// Returns the factors that convert the unknowns of `other` to these, and the ratio of this λ to its λ.
    pub fn relative_to(&self, other: &Self) -> (Array1<f64>, f64) {
        let factor = |j: usize| {
            if self.scale[j] == 0.0 { 0.0 } else { power_of_two(other.exponents[j] - self.exponents[j]) }
        };
        let ratio = match self.shift == other.shift {
            true => 1.0,
            false => scalbn(
                self.shift.significand / other.shift.significand,
                self.shift.exponent - other.shift.exponent,
            ),
        };
        ((0..self.order()).map(factor).collect(), ratio)
    }

    /// S·BᵀωB·S.
    pub fn gram(&self) -> Array2<f64> {
        let mut gram = self.design.gram().clone();
        let factors = self.rescale().to_vec();
        scale_both_sides(&mut gram, &factors, &factors);
        gram
    }

    /// λSMS.
    pub fn penalty_matrix(&self) -> Array2<f64> {
        let mut matrix = Array2::zeros((self.order(), self.order()).f());
        self.term.add_to(&mut matrix);
        matrix
    }

    /// H.
    pub fn matrix(&self) -> Array2<f64> {
        let mut matrix = self.gram();
        self.term.add_to(&mut matrix);
        matrix
    }

    /// The triangle of √ω·B·S, from QR and not from the Gram matrix.
    pub fn data_triangle(&self) -> Array2<f64> {
        self.design.triangle() * &self.rescale()
    }

    /// F with FᵀF = λSMS.
    pub fn penalty_root(&self) -> Result<Array2<f64>> {
        self.term.root(self.backend())?.ok_or_else(|| {
            indefinite!(None, "the `penalty` matrix M is indefinite, so it has no square root for QR or the SVD; use `Cholesky` or `Auto`")
        })
    }

    /// R with RᵀR = H.
    pub fn triangle(&self) -> Result<Array2<f64>> {
        Ok(self.backend().merge(&self.data_triangle(), &self.penalty_root()?, true))
    }
}
