//! Separation: a direction along which every row's loss falls and the penalty is constant, so that no finite
//! optimum exists (Albert and Anderson 1984). Each of Newton's steps then changes η by about 1, without end.

use super::loss::Likelihood;
use crate::backend::{Inverse, Triangular};
use crate::model::linear::Linear;
use crate::penalty::{ScaledPenalty, StandardForm};
use crate::prelude::*;

/// A step in η counts as separating if it is at least `LEAST_REACH` long, and no row moves away from its response
/// by more than this fraction of that length. The margin allows for rows that have not yet converged.
const OPPOSITION: f64 = 1e-3;
const LEAST_REACH: f64 = 0.5;
/// If every row moves towards its response by this fraction of the length, that is not due to the error of the
/// solve.
const CLEAR_GAIN: f64 = 1e-9;
/// A separating step may raise the penalty by this fraction, since its direction is known only roughly.
const LEVEL_PENALTY: f64 = 1e-5;
/// After more separating steps than this, the failure of a solve is attributed to the separated rows' vanishing
/// weights.
const SUGGESTIVE_STEPS: usize = 3;
/// The most columns for which the null space of a penalty that is not diagonal is worth its O(n³).
const MAX_COLUMNS: usize = 2_000;

pub(crate) fn no_optimum(cause: &str) -> Error {
    let kind = ErrorKind::NoConvergence { suggested_lambda: None };
    Error::new(kind, format_args!("no finite optimum exists: {cause}")).caused_by(Cause::NoOptimum)
}

struct SeparatingStep {
    in_x: Array2<f64>,
    in_eta: Array2<f64>,
    /// The length of the step in η, as the model measures it.
    reach: f64,
}

pub(super) struct Separation<'s> {
    likelihood: Likelihood<'s>,
    /// The number of consecutive separating steps that did not raise the penalty.
    count: usize,
    /// The last step of that run.
    last: Option<SeparatingStep>,
}

impl<'s> Separation<'s> {
    pub fn new(likelihood: Likelihood<'s>) -> Self {
        Self { likelihood, count: 0, last: None }
    }

    pub fn is_suspected(&self) -> bool {
        self.count > 0
    }

    fn penalty(&self) -> ScaledPenalty<'s> {
        let Likelihood { training, lambda, a, .. } = self.likelihood;
        ScaledPenalty::unscaled(training.penalty.form(), lambda, a.ncols())
    }

    /// Records a step, whose `moves` of η are at most `reach`. `slopes` gives x and its step. Fails once `enough`
    /// consecutive steps separate.
    pub fn observe(
        &mut self,
        moves: ArrayView2<'_, f64>,
        reach: f64,
        slopes: &dyn Fn() -> [Array2<f64>; 2],
        enough: usize,
    ) -> Result<()> {
        let opposition =
            if reach >= LEAST_REACH { self.likelihood.loss.opposition(moves) / reach } else { f64::INFINITY };
        let separating = (opposition <= OPPOSITION).then(slopes);
        let Some([x, step]) = separating.filter(|[x, step]| !self.nears_a_bound(x, step)) else {
            self.count = 0;
            return Ok(());
        };
        // The penalised coefficients converge if some rows are separated, and tend to 0 if all are.
        let penalty = self.penalty();
        let value =
            |x: &Array2<f64>| x.columns().into_iter().map(|column| penalty.value(&column)).sum::<f64>();
        self.count += usize::from(value(&(&x + &step)) <= value(&x) * (1.0 + LEVEL_PENALTY));
        self.last = Some(SeparatingStep { in_x: step, in_eta: moves.to_owned(), reach });
        if self.count >= enough || (self.likelihood.lambda == 0.0 && opposition < -CLEAR_GAIN) {
            self.count = 0;
            return self.confirmed_error().map_or(Ok(()), Err);
        }
        Ok(())
    }

    /// Returns the error for a separation if one explains the `failure` of a solve, and otherwise `failure`.
    pub fn explain(&self, failure: Error) -> Error {
        (self.count > SUGGESTIVE_STEPS).then(|| self.confirmed_error()).flatten().unwrap_or(failure)
    }

    /// Returns whether a coefficient that has not converged is moving towards a finite bound.
    fn nears_a_bound(&self, x: &Array2<f64>, step: &Array2<f64>) -> bool {
        let Some(bounds) = &self.likelihood.training.controls.bounds else { return false };
        step.iter().zip(x).enumerate().any(|(j, (&step, x))| {
            step.abs() > LEVEL_PENALTY * (x + step).abs() && bounds[usize::from(step > 0.0)][j].is_finite()
        })
    }

    /// Returns the error for a separation if the unpenalised part of the last step separates too. A large penalised
    /// column behaves as if it were free for many steps, but the penalty stops it eventually.
    fn confirmed_error(&self) -> Option<Error> {
        let Likelihood { loss, a, lambda, .. } = self.likelihood;
        let SeparatingStep { in_x: step, in_eta: moves, reach } = self.last.as_ref()?;
        let penalised = self.free_part(step).map(|free| step - free).filter(|x| max_abs(x) > 0.0);
        let levels = Array1::zeros(step.ncols());
        if let Some(Ok(moved)) = penalised.map(|x| Linear::new(None, x, levels).predict(a)) {
            let free_moves = moves - moved;
            let free_reach = reach * max_abs(&free_moves) / max_abs(moves);
            if free_reach < LEAST_REACH || loss.opposition(free_moves.view()) > OPPOSITION * free_reach {
                return None;
            }
        }
        let rows = loss.separable_rows();
        let remedy = if lambda == 0.0 { "use λ > 0" } else { "penalise those coefficients too" };
        Some(no_optimum(&format!(
            "the columns separate {rows}, so the unpenalised coefficients tend to infinity; {remedy}"
        )))
    }

    /// Returns the projection of `x` on the null space of the penalty, if that is affordable.
    fn free_part(&self, x: &Array2<f64>) -> Option<Array2<f64>> {
        if let Some(diagonal) = self.penalty().diagonal() {
            return Some(Array2::from_shape_fn(
                x.dim(),
                |(j, k)| if diagonal[j] == 0.0 { x[(j, k)] } else { 0.0 },
            ));
        }
        let training = self.likelihood.training;
        let n = x.nrows();
        let standard = (n <= MAX_COLUMNS && self.likelihood.lambda > 0.0)
            .then(|| StandardForm::new(training.penalty.form(), &Array1::ones(n), training.backend));
        let basis = standard?.ok()?.null_space;
        let mut along = Array2::zeros((basis.ncols(), x.ncols()).f());
        along.assign(&basis.t().dot(x));
        Triangular(training.backend.cholesky(basis.t().dot(&basis)).ok()?).apply(&mut along);
        Some(basis.dot(&along))
    }
}
