//! A λ for each term of a GLM's penalty. The fit moves with them, and so do the weights in its Hessian (Wood 2011).

use std::f64::consts::TAU;

use super::narrow::narrowed;
use super::reweighting::converge;
use super::sample::{Sample, column};
use crate::backend::matmul;
use crate::kernel::{StackedRows, means_of};
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::options::{Controls, Training};
use crate::penalty::OwnedPenalty;
use crate::prelude::*;
use crate::select::{
    Criterion, Jet, TermRoots, TermRule, TermSearch, check_size, log_gcv, search, select_terms,
};
use crate::solution::{Optimum, Selection};

/// The relative step of the difference that gives the curvature of a profile.
const PROFILE_STEP: f64 = 1e-4;

/// The choice, and coefficients near it.
pub(super) fn select(
    sample: &Sample<'_>,
    criterion: &Criterion,
    limit: usize,
) -> Result<(Selection, Option<Linear>)> {
    let (rule, training) = (TermRule::of(criterion)?, &sample.training);
    let terms = training.each_term(sample.a.ncols())?;
    let forms: Vec<_> = terms.iter().map(OwnedPenalty::form).collect();
    let is_gaussian = sample.family == Family::Gaussian;
    let targets = if is_gaussian { &sample.y - &sample.offset } else { Array1::zeros(sample.y.len()) };
    let (selection, start) =
        sample.with_working(&sample.weights, &targets, |problem, y| match is_gaussian {
            true => Ok((select_terms(problem, y, &forms, criterion, false)?.selections.remove(0), None)),
            false => {
                narrowed(sample, problem.a, |sample| MovingFit::new(sample, rule, limit)?.minimize(criterion))
            }
        })?;
    Ok(match selection.terms[..] {
        [(lambda, optimum)] if training.terms.is_empty() => {
            (Selection { lambda, optimum, terms: Vec::new(), ..selection }, start)
        }
        _ => (selection, start),
    })
}

/// Where the columns separate the classes, every score falls without end as the deviance D goes to 0, at most as
/// m·ln D. This adds m·ln²(D₀/D) below the deviance D₀ that m rows cannot tell from none, which stops the search there.
/// Returns its value, slope and curvature in the `loss` D/2, as [`Jet::map`] takes them.
fn barrier(sample: &Sample<'_>, loss: f64) -> [f64; 3] {
    let m = sample.training.rows as f64;
    let depth = (search::negligible_deviance(sample.weights.sum(), m) / (2.0 * loss)).ln();
    match sample.can_separate() && depth > 0.0 {
        true => [m * depth * depth, -2.0 * m * depth / loss, 2.0 * m * (1.0 + depth) / (loss * loss)],
        false => [0.0; 3],
    }
}

struct MovingFit<'s> {
    sample: &'s Sample<'s>,
    rule: TermRule,
    limit: usize,
    means: Option<Vec<TripleDouble>>,
    /// The centred columns, after one of ones if there is an intercept.
    design: Array2<f64>,
    roots: TermRoots,
    last: Option<Linear>,
    /// What the last score got for the nearness of a perfect fit.
    last_barrier: f64,
}

impl<'s> MovingFit<'s> {
    fn new(sample: &'s Sample<'s>, rule: TermRule, limit: usize) -> Result<Self> {
        let (training, m, n) = (&sample.training, sample.a.nrows(), sample.a.ncols());
        let (terms, leading) = (training.each_term(n)?, usize::from(training.has_intercept));
        check_size(n, m, terms.len())?;
        let means = training
            .has_intercept
            .then(|| means_of("a", sample.a, Some(column(&sample.weights))))
            .transpose()?;
        check::finite("a", &sample.a)?;
        let mut design = Array2::ones((m, leading + n).f());
        sample.a.centred(means.as_deref()).copy_to(design.slice_mut(s![.., leading..]));
        (0..m).filter(|&i| sample.weights[i] == 0.0).for_each(|i| design.row_mut(i).fill(0.0));
        let roots = TermRoots::new(
            &terms.iter().map(OwnedPenalty::form).collect::<Vec<_>>(),
            (leading, n),
            training.backend,
        )?;
        Ok(Self { sample, rule, limit, means, design, roots, last: None, last_barrier: 0.0 })
    }

    /// The triangle of the design with these `weights`.
    fn triangle(&self, weights: ArrayView1<'_, f64>) -> Array2<f64> {
        let roots = |rows: std::ops::Range<usize>| weights.slice(s![rows]).sqrt().to_vec();
        let rows = StackedRows {
            matrix: Matrix::dense(self.design.view()),
            column_scale: None,
            targets: None,
            row_scale: Some(&roots),
        };
        self.sample.training.backend.tall_triangle(&rows)
    }

    fn minimize(mut self, criterion: &Criterion) -> Result<(Selection, Option<Linear>)> {
        let (eta, m) = (self.sample.null_model()?.1, self.sample.training.rows);
        let data = self.triangle(self.sample.losses(|i| eta[i]).curvatures());
        if !max_abs(&data).is_finite() {
            return Err(Error::out_of_range("the weighted columns of `a` are too large for an f64"));
        }
        let free = self.roots.free_determinant(data.view())?;
        let (start, rule) = (self.roots.start(data.view()), self.rule);
        let mut score = |logs: &Array1<f64>, has_derivatives| self.at(logs, has_derivatives);
        let search = TermSearch {
            criterion,
            observations: m,
            tolerance: TermRule::TOLERANCE,
            scans: rule != TermRule::Reml,
        };
        let (mut logs, mut value) = search.minimize(&mut score, start)?;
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

    /// −2 ln of the restricted likelihood; or for another rule m times the logarithm of its score.
    fn at(&mut self, logs: &Array1<f64>, has_derivatives: bool) -> Result<Jet> {
        let (sample, lambdas, n) = (self.sample, logs.exp(), self.sample.a.ncols());
        let out_of_range = || {
            Error::out_of_range(
                "the terms of the `penalty` and `a` differ in size by more than an f64 can hold",
            )
        };
        if !lambdas.iter().all(|lambda| lambda.is_normal()) {
            return Err(out_of_range());
        }
        let (training, lambda) = match sample.training.terms.is_empty() {
            true => (Training::clone(&sample.training), lambdas[0]),
            false => (sample.training.with_lambdas(&lambdas, n)?, 1.0),
        };
        let free = sample.with_training(Training { controls: Controls::default(), ..training });
        let point = converge(&free, lambda, self.last.as_ref(), self.limit)?.point;
        let linear = self.last.insert(point.linear.about(self.means.clone()));
        let unknowns: Array1<f64> = self
            .means
            .as_ref()
            .map(|_| linear.levels[0])
            .into_iter()
            .chain(linear.x.iter().copied())
            .collect();

        let stack = self
            .roots
            .stack(self.triangle(point.losses.curvatures()).view(), logs, has_derivatives)
            .ok_or_else(out_of_range)?;
        let (z, b) = (matmul(self.design.view(), stack.inverse.view()), stack.triangle.dot(&unknowns));
        // A row's weighted loss and its first four derivatives in η.
        let row = |i: usize, eta: f64| {
            let loss = sample.distribution.loss(sample.y[i], eta);
            let [third, fourth] = sample.distribution.bends(sample.y[i], eta, loss.curvature);
            [loss.value, loss.slope, loss.curvature, third, fourth]
                .map(|entry| if sample.weights[i] > 0.0 { entry * sample.weights[i] } else { 0.0 })
        };
        let rows: Vec<[f64; 5]> = point.eta.iter().enumerate().map(|(i, &eta)| row(i, eta)).collect();
        let eta = stack.expansion.fitted(&z, b.view(), Some(&rows.iter().map(|row| row[3]).collect()));
        let derivative =
            |order: usize| eta.map(|i, _| [rows[i][order], rows[i][order + 1], rows[i][order + 2]]);
        let (weights, m) = (derivative(2), sample.training.rows as f64);
        let barrier = derivative(0).sum().map(|_, loss| barrier(sample, loss));
        self.last_barrier = barrier.value();
        if self.rule == TermRule::Reml {
            let penalised = stack.expansion.penalised(
                2.0 * point.losses.total() + self.roots.value(logs, &unknowns),
                &b.insert_axis(Axis(1)),
            );
            let determinant = stack.expansion.log_determinant(stack.log_determinant(), Some((&z, &weights)));
            return Ok(penalised.map(|_, value| self.profile(value)) + &determinant + &barrier
                - &self.roots.log_determinant(logs, has_derivatives).ok_or_else(out_of_range)?);
        }
        let variances = stack.expansion.diagonal(&z, Some(&weights));
        let leverages = &weights * &variances;
        if self.rule == TermRule::Gcv {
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

    /// What the deviance plus the penalty, D, adds to the restricted likelihood, with its two derivatives. That is
    /// D/φ − 2ℓ − M·ln 2πφ, for the saturated log-likelihood ℓ and M free coefficients, at the best dispersion φ.
    fn profile(&self, penalised: f64) -> [f64; 3] {
        let (sample, free) = (self.sample, self.roots.null_space.ncols() as f64);
        let saturated = |phi: f64| sample.distribution.saturated(&sample.y, &sample.weights, phi);
        let value = |phi: f64| penalised / phi - 2.0 * saturated(phi)[0] - free * (TAU * phi).ln();
        if !sample.distribution.has_dispersion() {
            return [value(1.0), 1.0, 0.0];
        }
        if penalised == 0.0 {
            return [f64::NEG_INFINITY, 0.0, 0.0];
        }
        // φ solves D/φ + M = −2·dℓ/d ln φ. The right side is near m and changes slowly, so a narrow bracket comes first.
        let count = |phi: f64| saturated(phi)[1];
        let is_below = |log: f64| penalised / log.exp() + free > count(log.exp());
        let mut log = (penalised / sample.training.rows as f64).ln();
        let step = if is_below(log) { 1.0 } else { -1.0 };
        while is_below(log + step) == (step > 0.0) && log.abs() < f64::MAX.ln() {
            log += step;
        }
        let phi = bisect(log.min(log + step), log.max(log + step), is_below).exp();
        let growth = (count(phi * (1.0 + PROFILE_STEP)) - count(phi)) / PROFILE_STEP;
        [value(phi), phi.recip(), -1.0 / (phi * (penalised + phi * growth))]
    }
}
