//! The data of a fit, and the sums over its rows.

use std::sync::Arc;

use ndarray::ArcArray1;

use crate::kernel::means_of;
use crate::krylov::Guess;
use crate::model::distribution::{Distribution, FamilyOptions, RowLoss};
use crate::model::family::Family;
use crate::model::likelihood::{Loss, no_optimum};
use crate::model::linear::Linear;
use crate::model::options::{Controls, Training};
use crate::optimize::column;
use crate::prelude::*;
use crate::problem::Regression;
use crate::solution::Selection;

/// The η at which a probability rounds to 1: −ln ε.
const SATURATED: f64 = 36.0;
/// A curvature is kept above this fraction of its slope, so that the working residual stays in range.
const LEAST_CURVATURE: f64 = 1e-12;

/// Responses within this fraction of each other would lose three digits or more under a logarithm.
const NEARLY_CONSTANT: f64 = 1e-2;

pub(crate) struct Sample<'a> {
    pub family: Family,
    pub distribution: Distribution,
    pub a: Matrix<'a>,
    pub y: ArcArray1<f64>,
    pub weights: ArcArray1<f64>,
    pub offset: ArcArray1<f64>,
    pub training: Arc<Training>,
    /// The most Newton steps from one start.
    pub max_iterations: usize,
    /// Carries the unknowns of one iterative solve to the next.
    pub guess: Guess,
}

/// A chosen λ, and coefficients near the fit at it if the search has any.
pub(super) type Choice = (Selection, Option<Linear>);

/// The response of a working problem, which is `targets` + `origin`.
pub(crate) struct WorkingResponse {
    pub targets: Array1<f64>,
    pub origin: f64,
}

/// Checks that the argument `name` has a finite number for each of `rows` rows, and copies it.
pub(crate) fn column_of(name: &'static str, values: Matrix<'_>, rows: usize) -> Result<Array1<f64>> {
    check::length(name, &values, rows, "row")?;
    check::finite(name, &values)?;
    Ok(values.to_array().remove_axis(Axis(1)))
}

/// Checks and copies the responses, which must also be within the range of the family.
pub(crate) fn responses(options: FamilyOptions, y: Matrix<'_>, rows: usize) -> Result<Array1<f64>> {
    let family = options.family;
    let distribution = options.distribution()?;
    let y = column_of("y", y, rows)?;
    if let Some((row, rule)) =
        y.iter().enumerate().find_map(|(i, &y)| Some((i, distribution.broken_rule(y)?)))
    {
        return Err(invalid!(
            "y",
            "holds {:?} at row {row}, but a {family:?} response must be {rule}",
            y[row]
        ));
    }
    Ok(y)
}

impl Loss for Sample<'_> {
    fn opposition(&self, moves: ArrayView2<'_, f64>) -> f64 {
        let against = |i: usize| match self.family.escape(self.y[i]) {
            0.0 => moves[(i, 0)].abs(),
            sign => -sign * moves[(i, 0)],
        };
        self.live().map(against).fold(f64::NEG_INFINITY, f64::max)
    }

    fn separable_rows(&self) -> &'static str {
        if self.family == Family::Binomial { "the classes" } else { "the zero counts" }
    }
}

impl<'a> Sample<'a> {
    pub fn new(
        options: FamilyOptions,
        a: Matrix<'a>,
        y: Matrix<'_>,
        offset: Option<Matrix<'_>>,
        mut training: Training,
        max_iterations: usize,
    ) -> Result<Self> {
        let m = a.nrows();
        let y = responses(options, y, m)?;
        let offset = offset.map_or_else(|| Ok(Array1::zeros(m)), |offset| column_of("offset", offset, m))?;
        // A fit keeps only the number of rows of positive weight, and not the weights.
        training.rows = training.observations();
        let weights = training.weights.take().map_or_else(|| Array1::ones(m), |w| w.remove_axis(Axis(1)));
        Ok(Self {
            family: options.family,
            distribution: options.distribution()?,
            // Steps are taken in double precision, whatever the precision of the data.
            a: a.with_epsilon(f64::EPSILON),
            y: y.into(),
            weights: weights.into(),
            offset: offset.into(),
            training: Arc::new(training),
            max_iterations,
            guess: Guess::default(),
        })
    }

    pub fn with_training(&self, training: impl Into<Arc<Training>>) -> Self {
        Self {
            y: self.y.clone(),
            weights: self.weights.clone(),
            offset: self.offset.clone(),
            training: training.into(),
            guess: Guess::default(),
            ..*self
        }
    }

    pub fn with_controls(&self, controls: Controls) -> Self {
        self.with_training(Training { controls, ..Training::clone(&self.training) })
    }

    /// Returns the same data with other `weights` and `controls`.
    pub fn reweighted(&self, weights: Array1<f64>, controls: Controls) -> Self {
        let rows = weights.iter().filter(|&&weight| weight > 0.0).count();
        let training = Training { rows, controls, ..Training::clone(&self.training) };
        Self { weights: weights.into(), ..self.with_training(training) }
    }

    /// Returns the same data under the negative binomial with this `theta`, or an unchanged copy for `None`.
    pub fn with_theta(&self, theta: Option<f64>) -> Self {
        let distribution = theta.map_or(self.distribution, |_| Distribution::new(self.family, theta));
        Self { distribution, ..self.with_training(self.training.clone()) }
    }

    /// Returns the weighted means of the columns of A, if there is an intercept.
    pub fn column_means(&self) -> Result<Option<Vec<TripleDouble>>> {
        self.training.means("a", self.a, Some(column(&self.weights)))
    }

    /// Projects the coefficients onto any bounds.
    pub fn feasible(&self, linear: &Linear) -> Linear {
        let Some([lower, upper]) = &self.training.controls.bounds else { return linear.clone() };
        let x = Zip::from(linear.x.column(0))
            .and(lower)
            .and(upper)
            .map_collect(|x, &low, &high| x.clamp(low, high));
        Linear::single(linear.means.clone(), x, linear.levels[0])
    }

    /// Returns the null model, projected onto any bounds, and its η.
    pub fn origin(&self) -> Result<(Linear, Array1<f64>)> {
        let (null, eta) = self.null_model()?;
        if self.training.controls.bounds.is_none() {
            return Ok((null, eta));
        }
        // With centred columns, the slopes that the bounds force leave the average η unchanged.
        let origin = self.feasible(&Linear { means: self.column_means()?, ..null });
        self.eta(&origin).map(|eta| (origin, eta))
    }

    /// Returns the weighted least-squares problem on the uncentred columns.
    pub fn problem(&self) -> Regression<'_> {
        Regression { weights: Some(column(&self.weights)), ..self.training.problem(self.a) }
    }

    /// Lists the rows of positive weight.
    pub fn live(&self) -> impl Iterator<Item = usize> {
        (0..self.y.len()).filter(|&i| self.weights[i] > 0.0)
    }

    /// Returns whether separation is possible: there are classes or zero counts, and the dispersion is fixed.
    pub fn can_separate(&self) -> bool {
        !self.distribution.has_dispersion() && self.live().any(|i| self.family.escape(self.y[i]) != 0.0)
    }

    /// Returns the response that a Newton step from `eta` fits.
    pub fn working_response(&self, eta: &Array1<f64>, losses: &Losses) -> WorkingResponse {
        if self.family == Family::Gaussian {
            return WorkingResponse { targets: &self.y - &self.offset, origin: 0.0 };
        }
        let first = self.live().next().map_or(0.0, |i| self.y[i]);
        let is_nearly_constant = self.live().all(|i| (self.y[i] - first).abs() < NEARLY_CONSTANT * first);
        if !(is_nearly_constant && self.training.has_intercept) || self.family == Family::Binomial {
            return WorkingResponse { targets: eta - &self.offset + losses.working_residuals(), origin: 0.0 };
        }
        // The rounding of η would hide the differences of y. With e = η − ln y and the working residual r, the
        // response is ln y + (e + r), where e + r = O(e²).
        let response = |i: usize| {
            let second_order = (eta[i] - self.y[i].ln()) + losses.working_residuals()[i];
            ((self.y[i] - first) / first).ln_1p() + second_order - self.offset[i]
        };
        let targets =
            Array1::from_shape_fn(eta.len(), |i| if self.weights[i] > 0.0 { response(i) } else { 0.0 });
        WorkingResponse { targets, origin: first.ln() }
    }

    /// Returns the model without slopes, and its η.
    pub fn null_model(&self) -> Result<(Linear, Array1<f64>)> {
        let n = self.a.ncols();
        if !self.training.has_intercept {
            return Ok((Linear::single(None, Array1::zeros(n), 0.0), self.offset.to_owned()));
        }
        let escapes: f64 = self.live().map(|i| self.family.escape(self.y[i])).sum();
        if escapes.abs() == self.training.rows as f64 {
            let only = u8::from(escapes > 0.0);
            return Err(no_optimum(&format!(
                "every `y` is {only}, so the free intercept tends to infinity; add other responses or use `intercept(false)`"
            )));
        }
        let mean =
            |name, values| Ok::<_, Error>(means_of(name, column(values), Some(column(&self.weights)))?[0]);
        let level = self.family.link(mean("y", &self.y)?.rounded()).clamp(f64::MIN, f64::MAX);
        let level = if self.family == Family::Binomial { level.clamp(-SATURATED, SATURATED) } else { level };
        let level = level - mean("offset", &self.offset)?.rounded();
        Ok((
            Linear::single(Some(vec![TripleDouble::default(); n]), Array1::zeros(n), level),
            &self.offset + level,
        ))
    }

    pub fn eta(&self, linear: &Linear) -> Result<Array1<f64>> {
        Ok(linear.predict(self.a)?.remove_axis(Axis(1)) + &self.offset)
    }

    /// Evaluates each row's loss times its weight, at η = `eta(row)`.
    pub fn losses(&self, eta: impl Fn(usize) -> f64 + Sync) -> Losses {
        let mut table = Array2::zeros((3, self.y.len()));
        let blocks = table.axis_chunks_iter_mut(Axis(1), 8_192).enumerate().collect();
        threads::map(blocks, |(block, mut part)| {
            for k in 0..part.ncols() {
                let i = block * 8_192 + k;
                let weight = self.weights[block * 8_192 + k];
                let loss =
                    if weight > 0.0 { self.distribution.loss(self.y[i], eta(i)) } else { RowLoss::default() };
                // The curvature of a badly misfitted row underflows while its slope does not, so a floor keeps
                // their ratio finite.
                let curvature = loss
                    .curvature
                    .max(LEAST_CURVATURE * loss.slope.abs().min(SUMMABLE))
                    .max(SUMMABLE.recip());
                let curvature = if self.family == Family::Gaussian { 1.0 } else { curvature };
                part[(0, k)] = weight * loss.value;
                part[(1, k)] = weight * curvature;
                part[(2, k)] = -loss.slope / curvature;
            }
        });
        Losses(table)
    }

    /// Returns Σ wᵢ(yᵢ − μᵢ)²/V(μᵢ), for the families whose dispersion is estimated.
    pub fn pearson(&self, eta: &Array1<f64>) -> f64 {
        let square = |i: usize| match self.distribution.loss(self.y[i], eta[i]).slope {
            0.0 => 0.0,
            slope => {
                self.weights[i]
                    * slope
                    * (slope / self.distribution.expected_curvature(eta[i]).unwrap_or(1.0))
            }
        };
        self.live().map(square).sum()
    }

    pub fn log_likelihood(&self, deviance: f64) -> f64 {
        let dispersion =
            if self.distribution.has_dispersion() { deviance / self.training.rows as f64 } else { 1.0 };
        if dispersion == 0.0 {
            return f64::INFINITY;
        }
        self.distribution.saturated(&self.y, &self.weights, dispersion)[0] - deviance / dispersion / 2.0
    }
}

pub(crate) struct Losses(Array2<f64>);

impl Losses {
    /// Returns half the deviance.
    pub fn total(&self) -> f64 {
        self.0.row(0).sum()
    }

    /// Returns the weights W of the Hessian AᵀWA.
    pub fn curvatures(&self) -> ArrayView1<'_, f64> {
        self.0.row(1)
    }

    /// Returns the Newton step in η that each row would take alone.
    pub fn working_residuals(&self) -> ArrayView1<'_, f64> {
        self.0.row(2)
    }

    /// Returns the first and second derivatives of the total along `step`.
    pub fn along(&self, step: &Array1<f64>) -> (f64, f64) {
        Zip::from(self.curvatures())
            .and(self.working_residuals())
            .and(step)
            .fold((0.0, 0.0), |sums, w, residual, step| {
                (sums.0 - w * residual * step, sums.1 + w * step * step)
            })
    }
}
