//! The choice of a λ for each term of a GLM's penalty. The derivatives of the score include the change of the fit
//! with ρ = ln λ, and that of the weights in its Hessian (Wood 2011).

use std::f64::consts::TAU;

use super::narrow::narrowed;
use super::reweighting::{GlmPoint, converge};
use super::sample::{Choice, Sample};
use super::theta::{MAX_THETA_RATIO, MIN_THETA};
use crate::backend::{Backend, matmul};
use crate::direct::SparseNormal;
use crate::kernel::StackedRows;
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::options::{Controls, Training};
use crate::optimize::column;
use crate::penalty::OwnedPenalty;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::{
    Criterion, FactorEvaluator, Jet, LikelihoodFit, Start, TermMinimum, TermRoots, TermRule, TermSearch,
    check_reach, check_size, has_dense_fallback, log_gcv, search, select_terms, sparse_normal, sparse_start,
};
use crate::solution::{Optimum, Selection};

/// The relative step of the difference that gives the curvature of a profile.
const PROFILE_STEP: f64 = 1e-4;

/// The step in ln θ of the central differences of the score, and the rounding error of the score for each row.
const THETA_STEP: f64 = 1e-3;
const THETA_ROUNDING: f64 = 1e-10;
/// The search for θ starts at no more than this many times the greatest count, where the score still depends on θ.
const HIGHEST_FIRST_THETA: f64 = 10.0;

/// Chooses the λ of each term. If `theta` is given, it is chosen too: it holds the start, and receives the result.
pub(super) fn select(
    sample: &Sample<'_>,
    criterion: &Criterion,
    mut theta: Option<&mut f64>,
) -> Result<Choice> {
    let search = FitSearch { criterion, rule: TermRule::of(criterion)? };
    let training = &sample.training;
    let terms = training.each_term(sample.a.ncols())?;
    let forms: Vec<_> = terms.iter().map(OwnedPenalty::form).collect();
    let (selection, start) = sample.with_null_problem(&mut |problem, y| {
        if sample.family == Family::Gaussian {
            return Ok((select_terms(problem, y, &forms, criterion, false)?.selections.remove(0), None));
        }
        if search.rule == TermRule::Reml
            && let Some(normal) = sparse_normal(&problem, &forms)
        {
            match search.on_factors(sample, &problem, &normal, theta.as_deref_mut()) {
                Err(error) if has_dense_fallback(&problem, &error) => {}
                outcome => return outcome,
            }
        }
        check_size(problem.a.nrows().min(problem.a.ncols()), 0, forms.len())?;
        narrowed(sample, problem.a, &mut |sample| {
            MovingFit::new(sample, search)?.minimize(sample, theta.take())
        })
    })?;
    Ok(match selection.terms[..] {
        [(lambda, optimum)] if training.terms.is_empty() => {
            (Selection { lambda, optimum, terms: Vec::new(), ..selection }, start)
        }
        _ => (selection, start),
    })
}

/// The score of a sample at ρ, with its derivatives if they are asked for.
type SampleScore<'s> = &'s mut dyn FnMut(&Sample<'_>, &Array1<f64>, bool) -> Result<Jet>;

#[derive(Clone, Copy)]
struct FitSearch<'c> {
    criterion: &'c Criterion,
    rule: TermRule,
}

fn out_of_range() -> Error {
    Error::out_of_range("the terms of the `penalty` and `a` differ in size by more than an f64 can hold")
}

/// Evaluates the score with ln θ as the last of the `logs`. Its derivatives in ln θ come from differences.
fn with_log_theta(
    sample: &Sample<'_>,
    score: SampleScore<'_>,
    logs: &Array1<f64>,
    has_derivatives: bool,
) -> Result<Jet> {
    let count = logs.len() - 1;
    let others = logs.slice(s![..count]).to_owned();
    let mut at =
        |step: f64| score(&sample.with_theta(Some((logs[count] + step).exp())), &others, has_derivatives);
    if !has_derivatives {
        return at(0.0);
    }
    let below = at(-THETA_STEP)?;
    let above = at(THETA_STEP)?;
    let middle = at(0.0)?;
    let shown = |difference: f64| {
        Some(difference).filter(|size| size.abs() > THETA_ROUNDING * sample.training.rows as f64)
    };
    let slope = shown(above.value() - below.value()).map_or(0.0, |rise| rise / (2.0 * THETA_STEP));
    // Where rounding hides the curvature, the score nears its limit like 1/θ.
    let bend = shown(above.value() + below.value() - 2.0 * middle.value())
        .map_or(slope.abs(), |bend| bend / THETA_STEP.powi(2));
    let curvature = |k: usize, l: usize| match (k == count, l == count) {
        (true, true) => bend,
        (true, false) => (above.slopes(l)[0] - below.slopes(l)[0]) / (2.0 * THETA_STEP),
        _ => middle.curvatures(k, l)[0],
    };
    Ok(Jet::number(
        logs.len(),
        middle.value(),
        |k| if k == count { slope } else { middle.slopes(k)[0] },
        curvature,
    ))
}

impl FitSearch<'_> {
    fn minimize(
        self,
        sample: &Sample<'_>,
        score: SampleScore<'_>,
        start: Start,
        theta: Option<&mut f64>,
    ) -> Result<TermMinimum> {
        let search = TermSearch {
            criterion: self.criterion,
            observations: sample.training.rows,
            tolerance: TermRule::TOLERANCE,
            scans: self.rule != TermRule::Reml,
        };
        let Some(theta) = theta else {
            return search.minimize(&mut |logs, has_derivatives| score(sample, logs, has_derivatives), start);
        };
        let greatest = sample.live().map(|i| sample.y[i]).fold(1.0, f64::max);
        let start = start.with_variable(
            theta.min(HIGHEST_FIRST_THETA * greatest).ln(),
            [MIN_THETA, MAX_THETA_RATIO * greatest].map(f64::ln),
        );
        let (mut logs, value) = search.minimize(
            &mut |logs, has_derivatives| with_log_theta(sample, score, logs, has_derivatives),
            start,
        )?;
        let (log, optimum) = logs.pop().expect("ln θ is the last");
        *theta = if matches!(optimum, Optimum::UpperEnd | Optimum::Flat) { f64::INFINITY } else { log.exp() };
        Ok((logs, value))
    }

    /// Fits at ρ = `logs`, starting from the `last` fit.
    fn fit(self, sample: &Sample<'_>, logs: &Array1<f64>, last: Option<&Linear>) -> Result<GlmPoint> {
        let lambdas = logs.exp();
        if !lambdas.iter().all(|lambda| lambda.is_normal()) {
            return Err(out_of_range());
        }
        let (training, lambda) = match sample.training.terms.is_empty() {
            true => (Training::clone(&sample.training), lambdas[0]),
            false => (sample.training.with_lambdas(&lambdas, sample.a.ncols())?, 1.0),
        };
        let free = sample.with_training(Training { controls: Controls::default(), ..training });
        Ok(converge(&free, lambda, last)?.point)
    }

    /// Minimises REML by sparse factors. `problem` is the working problem of the null model.
    fn on_factors(
        self,
        sample: &Sample<'_>,
        problem: &Regression<'_>,
        normal: &SparseNormal,
        mut theta: Option<&mut f64>,
    ) -> Result<Choice> {
        let evaluator = FactorEvaluator::new(normal, problem, column(&Array1::<f64>::ones(sample.y.len())))?;
        let free = evaluator.nullity()? as f64;
        let mut last = None;
        let mut score = |sample: &Sample<'_>, logs: &Array1<f64>, _: bool| {
            let point = self.fit(sample, logs, last.as_ref())?;
            if barrier(sample, point.losses.total())[0] > 0.0 {
                return Err(ill_conditioned!(
                    "the terms fit `y` almost exactly, so REML has no minimum; leave one out"
                ));
            }
            let third_derivative = |i: usize| row_derivatives(sample, i, point.eta[i])[3];
            let fit = LikelihoodFit {
                x: last.insert(point.linear.clone()).x.column(0),
                deviance: 2.0 * point.losses.total(),
                curvatures: point.losses.curvatures(),
                bends: (0..point.eta.len()).map(third_derivative).collect(),
            };
            evaluator.laplace_approximation(&logs.exp().to_vec(), &fit, |penalised| {
                profile(sample, free, penalised)
            })
        };
        let found = self.minimize(sample, &mut score, sparse_start(&evaluator), theta.as_deref_mut())?;
        let sample = &sample.with_theta(theta.copied());
        check_reach(&found, |logs| score(sample, logs, false))?;
        let (logs, value) = found;
        Ok((self.rule.selection(logs, 0, value.into())?, last))
    }
}

/// Returns the weighted loss of row `i`, and its first four derivatives in η.
fn row_derivatives(sample: &Sample<'_>, i: usize, eta: f64) -> [f64; 5] {
    let loss = sample.distribution.loss(sample.y[i], eta);
    let [third, fourth] = sample.distribution.curvature_derivatives(sample.y[i], eta, loss.curvature);
    [loss.value, loss.slope, loss.curvature, third, fourth]
        .map(|entry| if sample.weights[i] > 0.0 { entry * sample.weights[i] } else { 0.0 })
}

/// Where the columns separate the classes, every score falls without bound as the deviance D tends to 0, at most as
/// m·ln D. This barrier adds m·ln²(D₀/D) below a deviance D₀ that is negligible for m rows, which stops the search
/// there. Returns its value, slope and curvature in the `loss` D/2, as [`Jet::map`] takes them.
fn barrier(sample: &Sample<'_>, loss: f64) -> [f64; 3] {
    let m = sample.training.rows as f64;
    let depth = (search::negligible_deviance(sample.weights.sum(), m) / (2.0 * loss)).ln();
    match sample.can_separate() && depth > 0.0 {
        true => [m * depth * depth, -2.0 * m * depth / loss, 2.0 * m * (1.0 + depth) / (loss * loss)],
        false => [0.0; 3],
    }
}

struct MovingFit<'s> {
    search: FitSearch<'s>,
    backend: Backend,
    means: Option<Vec<TripleDouble>>,
    /// The centred columns, after one of ones if there is an intercept.
    design: Array2<f64>,
    roots: TermRoots,
    last: Option<Linear>,
    /// The value of the barrier in the last score.
    last_barrier: f64,
}

impl<'s> MovingFit<'s> {
    fn new(sample: &Sample<'_>, search: FitSearch<'s>) -> Result<Self> {
        let training = &sample.training;
        let m = sample.a.nrows();
        let n = sample.a.ncols();
        let terms = training.each_term(n)?;
        let leading = usize::from(training.has_intercept);
        check_size(n, m, terms.len())?;
        let means = sample.column_means()?;
        check::finite("a", &sample.a)?;
        let mut design = Array2::ones((m, leading + n).f());
        sample.a.centred(means.as_deref()).copy_to(design.slice_mut(s![.., leading..]));
        (0..m).filter(|&i| sample.weights[i] == 0.0).for_each(|i| design.row_mut(i).fill(0.0));
        let roots = TermRoots::new(
            &terms.iter().map(OwnedPenalty::form).collect::<Vec<_>>(),
            (leading, n),
            training.backend,
        )?;
        Ok(Self { search, backend: training.backend, means, design, roots, last: None, last_barrier: 0.0 })
    }

    /// Returns the triangular factor of the design with these `weights`.
    fn triangle(&self, weights: ArrayView1<'_, f64>) -> Array2<f64> {
        let roots = |rows: std::ops::Range<usize>| weights.slice(s![rows]).sqrt().to_vec();
        let rows = StackedRows {
            matrix: Matrix::dense(self.design.view()),
            column_scale: None,
            targets: None,
            row_scale: Some(&roots),
        };
        self.backend.tall_triangle(&rows)
    }

    fn minimize(mut self, sample: &Sample<'_>, theta: Option<&mut f64>) -> Result<Choice> {
        let eta = sample.null_model()?.1;
        let m = sample.training.rows;
        let data = self.triangle(sample.losses(|i| eta[i]).curvatures());
        if !max_abs(&data).is_finite() {
            return Err(Error::out_of_range("the weighted columns of `a` are too large for an f64"));
        }
        let free = self.roots.free_determinant(data.view())?;
        let start = self.roots.start(data.view());
        let search = self.search;
        let rule = self.search.rule;
        let mut score =
            |sample: &Sample<'_>, logs: &Array1<f64>, has_derivatives| self.at(sample, logs, has_derivatives);
        let (mut logs, mut value) = search.minimize(sample, &mut score, start, theta)?;
        if self.last_barrier > 0.0 {
            value -= self.last_barrier;
            logs.iter_mut()
                .filter(|log| log.1 == Optimum::Interior)
                .for_each(|log| log.1 = Optimum::LowerEnd);
        }
        let score = match rule {
            // The flat prior is in units of the null model's information, so no basis of the free coefficients matters.
            TermRule::Reml => value - free,
            _ => (value / m as f64).exp(),
        };
        Ok((rule.selection(logs, 0, score.into())?, self.last))
    }

    /// Returns −2 ln of the restricted likelihood, or for another rule m times the logarithm of its score.
    fn at(&mut self, sample: &Sample<'_>, logs: &Array1<f64>, has_derivatives: bool) -> Result<Jet> {
        let point = self.search.fit(sample, logs, self.last.as_ref())?;
        let linear = self.last.insert(point.linear.about(self.means.clone()));
        let level = self.means.as_ref().map(|_| linear.levels[0]);
        let unknowns: Array1<f64> = level.iter().chain(&linear.x).copied().collect();

        let stack = self
            .roots
            .stack(self.triangle(point.losses.curvatures()).view(), logs, has_derivatives)
            .ok_or_else(out_of_range)?;
        let z = matmul(self.design.view(), stack.inverse.view());
        let b = stack.triangle.dot(&unknowns);
        let row = |i: usize, eta: f64| row_derivatives(sample, i, eta);
        let rows: Vec<[f64; 5]> = point.eta.iter().enumerate().map(|(i, &eta)| row(i, eta)).collect();
        let eta = stack.expansion.fitted(&z, b.view(), Some(&rows.iter().map(|row| row[3]).collect()));
        let derivative =
            |order: usize| eta.map(|i, _| [rows[i][order], rows[i][order + 1], rows[i][order + 2]]);
        let weights = derivative(2);
        let m = sample.training.rows as f64;
        let barrier = derivative(0).sum().map(|_, loss| barrier(sample, loss));
        self.last_barrier = barrier.value();
        if self.search.rule == TermRule::Reml {
            let penalised = stack.expansion.penalised(
                2.0 * point.losses.total() + self.roots.value(logs, &unknowns),
                &b.insert_axis(Axis(1)),
            );
            let determinant = stack.expansion.log_determinant(stack.log_determinant(), Some((&z, &weights)));
            return Ok(penalised
                .map(|_, value| profile(sample, self.roots.null_space.ncols() as f64, value))
                + &determinant
                + &barrier
                - &self.roots.log_determinant(logs, has_derivatives).ok_or_else(out_of_range)?);
        }
        let variances = stack.expansion.diagonal(&z, Some(&weights));
        let leverages = &weights * &variances;
        if self.search.rule == TermRule::Gcv {
            let residual_dof =
                leverages.sum().scaled(-1.0).shifted(&aview1(&[m])).above(TermRule::LEAST_SLACK);
            return Ok(log_gcv(derivative(0).sum().scaled(2.0), residual_dof, m).scaled(m) + &barrier);
        }
        // One Newton step without row i moves its η by ℓ′·zᵢᵀzᵢ/(1 − hᵢ).
        let factors = leverages
            .scaled(-1.0)
            .shifted(&Array1::ones(rows.len()))
            .above(TermRule::LEAST_SLACK)
            .reciprocal();
        let moved = (&(&derivative(1) * &variances) * &factors + &eta).shifted(&(&point.eta - &eta.values()));
        let losses = moved.map(|i, eta| {
            let [value, slope, curvature, ..] = row(i, eta);
            [value, slope, curvature]
        });
        Ok(losses.sum().scaled(2.0 / m).ln().scaled(m) + &barrier)
    }
}

/// Returns what the deviance plus the penalty, D, adds to the restricted likelihood, with its two derivatives. That
/// is D/φ − 2ℓ − M·ln 2πφ, for the saturated log-likelihood ℓ and M `free` coefficients, at the best dispersion φ.
fn profile(sample: &Sample<'_>, free: f64, penalised: f64) -> [f64; 3] {
    let saturated = |phi: f64| sample.distribution.saturated(&sample.y, &sample.weights, phi);
    let phi = sample.distribution.restricted_dispersion(&sample.y, &sample.weights, penalised, free);
    if phi == 0.0 {
        return [f64::NEG_INFINITY, 0.0, 0.0];
    }
    let [log_likelihood, count] = saturated(phi);
    let value = penalised / phi - 2.0 * log_likelihood - free * (TAU * phi).ln();
    if !sample.distribution.has_dispersion() {
        return [value, 1.0, 0.0];
    }
    let growth = (saturated(phi * (1.0 + PROFILE_STEP))[1] - count) / PROFILE_STEP;
    [value, phi.recip(), -1.0 / (phi * (penalised + phi * growth))]
}
