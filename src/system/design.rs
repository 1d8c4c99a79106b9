//! The parts of a least-squares problem that do not depend on λ.

use std::sync::OnceLock;

use super::first_pass::{FirstPass, NormalRhs};
use super::weights::RowWeights;
use crate::kernel::StackedRows;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{Regression, Targets, is_wide};

/// A λ that is this many times below the balanced one magnifies the rounding of the standard form so much that
/// it must be checked.
const GRADED_RATIO: f64 = 1e6;

/// Columns whose norms are within 2 to ± this power can be multiplied as they are.
const SAFE_LOG: f64 = 300.0;

/// The tall matrix B, its row weights ω, and the penalty M on its unknowns.
///
/// In the primal form B = A and the unknowns are x. In the dual form, for wide A and a diagonal
/// penalty D, B = Aᵀ, ω = 1/D and M = 1/W.
pub(crate) struct Design<'a> {
    pub problem: Regression<'a>,
    pub dual: bool,
    pub tall: Matrix<'a>,
    pub weights: Option<RowWeights<'a>>,
    pub form: Form<'a>,
    /// The exponents by which B's columns are scaled in `gram` and `triangle`.
    pub prescale: Vec<i32>,
    /// BᵀωB. For a sparse or a wide B it is formed only when a dense method needs it.
    gram: OnceLock<Array2<f64>>,
    triangle: OnceLock<Array2<f64>>,
    /// log₂ of the norms of the columns of √ω·B.
    pub data_logs: Vec<f64>,
    /// log₂ √|Mⱼⱼ|, which is ∞ for a row of wide A that has no weight.
    pub penalty_logs: Vec<f64>,
    /// For a sparse B: the norm of what centring takes from each column of √ω·B.
    pub mean_norms: Vec<f64>,
}

impl<'a> Design<'a> {
    /// A design for which no pass over A has been made, so `data_logs` is still empty.
    pub fn unmeasured(problem: Regression<'a>, dual: bool) -> Result<Self> {
        let (tall, weights, form) = match (dual, problem.penalty) {
            (false, form) => (problem.a, problem.weights.map(RowWeights::of).transpose()?, form),
            (true, form) => {
                let weights =
                    if let Form::Diagonal(d) = form { Some(RowWeights::reciprocals_of(d)) } else { None };
                (problem.a.t(), weights, problem.weights.map_or(Form::Identity, Form::Reciprocal))
            }
        };
        let n = tall.ncols();
        Ok(Self {
            problem,
            dual,
            tall,
            weights,
            form,
            prescale: vec![0; n],
            gram: OnceLock::new(),
            triangle: OnceLock::new(),
            data_logs: Vec::new(),
            mean_norms: Vec::new(),
            penalty_logs: form.log_diagonal(n),
        })
    }

    /// Makes the one pass over A. In the primal form of a dense problem, the same pass forms the right-hand
    /// sides for `y`.
    pub fn new(
        problem: Regression<'a>,
        dual: bool,
        y: Option<&Targets<'_>>,
    ) -> Result<(Self, Option<NormalRhs>)> {
        if problem.a.is_sparse() || (!dual && is_wide(problem.a.nrows(), problem.a.ncols())) {
            return Ok((Self::without_gram(problem, dual)?, None));
        }
        let mut design = Self::unmeasured(problem, dual)?;
        let y = y.filter(|_| !dual);
        let rhs = design.form_gram(y);
        design.checked(y, rhs)
    }

    /// The primal form without weights or a prior, whose `pass` has been made for `y`.
    pub fn after(
        problem: Regression<'a>,
        y: &Targets<'_>,
        pass: FirstPass,
    ) -> Result<(Self, Option<NormalRhs>)> {
        let mut design = Self::unmeasured(problem, false)?;
        design.set_gram(pass.gram);
        design.checked(Some(y), Some(pass.rhs))
    }

    /// Repeats the pass on scaled columns if the first one has overflowed or underflowed.
    fn checked(
        mut self,
        y: Option<&Targets<'_>>,
        mut rhs: Option<NormalRhs>,
    ) -> Result<(Self, Option<NormalRhs>)> {
        // NaN, ∞, overflow, underflow and zero columns all show on the diagonal.
        if !self.data_logs.iter().all(|log| log.abs() <= SAFE_LOG) {
            check::finite("a", &self.problem.a)?;
            let logs = self.weighted_log_norms(&self.tall);
            let overflows = |design: &Self| !max_abs(&design.gram().diag()).is_finite();
            if !are_in_range(&logs) || overflows(&self) {
                self.prescale = prescale(&logs);
                rhs = self.form_gram(y);
            }
            if overflows(&self) {
                return Err(Error::out_of_range(
                    "the rows of `a` differ in size by more than an f64 can hold",
                ));
            }
        }
        Ok((self, rhs))
    }

    /// A design from a pass that computes only the norms of the columns.
    pub fn without_gram(problem: Regression<'a>, dual: bool) -> Result<Self> {
        let mut design = Self::unmeasured(problem, dual)?;
        let tall = design.tall;
        design.data_logs = design.weighted_log_norms(&tall);
        if !design.data_logs.iter().all(|log| *log < f64::INFINITY) {
            check::finite("a", &problem.a)?;
            return Err(Error::out_of_range("the norm of a column of `a` is too large for an f64"));
        }
        design.prescale = prescale(&design.data_logs);
        if let Some((p, q)) = tall.rounded_centring().filter(|_| tall.is_sparse()) {
            let size = norm(&(Array1::from(design.weight_roots()) * aview1(&p)));
            design.mean_norms = q.iter().map(|q| q.abs() * size).collect();
        }
        Ok(design)
    }

    /// The dual form of a problem with a positive diagonal penalty D, whose `kernel` AD⁻¹Aᵀ is known.
    pub fn of_kernel(problem: Regression<'a>, mut kernel: Array2<f64>) -> Option<Self> {
        let mut design =
            problem.penalty.is_positive_diagonal().then(|| Self::unmeasured(problem, true).ok())??;
        kernel *= scalbn(1.0, -design.weight_exponent());
        design.data_logs = kernel.diag().iter().map(|entry| entry.log2() / 2.0).collect();
        design.gram = kernel.into();
        (design.is_in_range() && problem.a.is_dense()).then_some(design)
    }

    fn form_gram(&mut self, y: Option<&Targets<'_>>) -> Option<NormalRhs> {
        let (gram, rhs) = self.pass(y, true);
        self.set_gram(gram);
        rhs
    }

    fn set_gram(&mut self, gram: Array2<f64>) {
        let log = |(entry, &e): (&f64, &i32)| entry.log2() / 2.0 - f64::from(e);
        self.data_logs = gram.diag().iter().zip(&self.prescale).map(log).collect();
        self.gram = gram.into();
    }

    pub fn gram(&self) -> &Array2<f64> {
        threads::cached(&self.gram, || self.pass(None, true).0)
    }

    pub fn rhs(&self, y: &Targets<'_>) -> NormalRhs {
        self.pass(Some(y), false).1.expect("a pass with targets gives their product")
    }

    fn pass(&self, y: Option<&Targets<'_>>, with_gram: bool) -> (Array2<f64>, Option<NormalRhs>) {
        let rhs = y.map(|y| NormalRhs::unformed(y, self.target_log_norms(y)));
        let factors = rhs.as_ref().map(NormalRhs::factors);
        let (gram, values) =
            self.with_stack(y.map(|y| y.values).zip(factors.as_deref()), |stack| match with_gram {
                true => {
                    let gram = stack.gram_without_tiny();
                    (gram.matrix, gram.rhs)
                }
                false => (Array2::zeros((0, 0)), stack.rhs()),
            });
        (gram, rhs.map(|rhs| NormalRhs { values, ..rhs }))
    }

    pub fn with_stack<R>(
        &self,
        targets: Option<(Matrix<'_>, &[f64])>,
        job: impl FnOnce(&StackedRows<'_>) -> R,
    ) -> R {
        let is_scaled = self.prescale.iter().any(|&e| e != 0);
        let scale: Option<Vec<f64>> =
            is_scaled.then(|| self.prescale.iter().copied().map(power_of_two).collect());
        let roots = self.weights.as_ref().map(|weights| move |rows| weights.roots(rows));
        let row_scale = roots.as_ref().map(|roots| roots as _);
        job(&StackedRows { matrix: self.tall, column_scale: scale.as_deref(), targets, row_scale })
    }

    /// The R of the QR factorisation of √ω·B.
    pub fn triangle(&self) -> &Array2<f64> {
        threads::cached(&self.triangle, || {
            self.with_stack(None, |stack| self.problem.backend.tall_triangle(stack))
        })
    }

    fn weighted_log_norms(&self, matrix: &Matrix<'_>) -> Vec<f64> {
        self.weights
            .as_ref()
            .map_or_else(|| matrix.column_log_norms(), |weights| weights.column_log_norms(matrix))
    }

    /// √ω.
    pub fn weight_roots(&self) -> Vec<f64> {
        let m = self.tall.nrows();
        self.weights.as_ref().map_or_else(|| vec![1.0; m], |weights| weights.roots(0..m))
    }

    /// The greatest √ω.
    pub fn greatest_root(&self) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.greatest.sqrt())
    }

    /// Whether the columns can be multiplied without scaling.
    pub fn is_in_range(&self) -> bool {
        are_in_range(&self.data_logs)
    }

    pub fn target_log_norms(&self, y: &Targets<'_>) -> Vec<f64> {
        if self.weights.is_some() { self.weighted_log_norms(&y.values) } else { y.log_norms.clone() }
    }

    /// Whether the unknown is fixed at zero, as that of a row without weight is in the dual form.
    pub fn is_pinned(&self, unknown: usize) -> bool {
        self.penalty_logs[unknown] == f64::INFINITY
    }

    /// Whether a row of wide A has no effect on x. Its unknown y/λ could otherwise be far larger than the
    /// others.
    pub fn is_idle_row(&self, row: usize) -> bool {
        self.is_pinned(row) || self.data_logs[row] == f64::NEG_INFINITY
    }

    pub fn weight_exponent(&self) -> i32 {
        self.weights.as_ref().map_or(0, |weights| weights.exponent)
    }

    /// log₂ of the least λ at which the penalty on some unknown is as large as its data.
    pub fn least_log_lambda(&self) -> f64 {
        let ratios = self.data_logs.iter().zip(&self.penalty_logs).map(|(data, penalty)| data - penalty);
        2.0 * ratios.filter(|log| log.is_finite()).reduce(f64::min).unwrap_or(0.0)
            + f64::from(self.weight_exponent())
    }

    /// Whether a penalty that mixes the unknowns acts on some whose data and penalty are both far below the
    /// data of others. Scaling the columns hides that from a solve, but not from the standard form.
    pub fn is_graded(&self, lambda: f64) -> bool {
        let floor = self.balanced_log_lambda() - GRADED_RATIO.log2();
        let is_weak = |(data, penalty): (&f64, &f64)| {
            2.0 * (data - penalty) + f64::from(self.weight_exponent()) < floor
        };
        !self.problem.penalty.is_diagonal()
            && lambda.log2() < floor
            && self.data_logs.iter().zip(&self.penalty_logs).any(is_weak)
    }

    /// The norms of the weighted columns, over the largest.
    pub fn relative_column_norms(&self) -> Array1<f64> {
        let top = self.data_logs.iter().copied().fold(f64::MIN, f64::max);
        self.data_logs.iter().map(|log| (log - top).exp2()).collect()
    }

    /// log₂ of the λ at which the penalty is as large as the data.
    pub fn balanced_log_lambda(&self) -> f64 {
        let largest = |logs: &[f64]| {
            let live = logs.iter().enumerate().filter(|&(j, log)| log.is_finite() && !self.is_pinned(j));
            live.map(|(_, &log)| log).reduce(f64::max).unwrap_or(0.0)
        };
        2.0 * (largest(&self.data_logs) - largest(&self.penalty_logs)) + f64::from(self.weight_exponent())
    }
}

/// Whether columns whose norms have these `logs` can be multiplied without scaling.
fn are_in_range(logs: &[f64]) -> bool {
    logs.iter().all(|&log| log.abs() <= SAFE_LOG || log == f64::NEG_INFINITY)
}

/// The exponents that bring such columns to a norm near 1.
fn prescale(logs: &[f64]) -> Vec<i32> {
    logs.iter().map(|&log| -nearest_exponent(log).unwrap_or(0).clamp(-MAX_EXPONENT, MAX_EXPONENT)).collect()
}
