//! Newton's method on ρ = ln λ, for a score in the units of −2 ln likelihood.
//!
//! If the best λ is 0 or ∞, the score approaches its limit like e^∓ρ, so the Newton step has length 1 however little is
//! left to gain. That distinguishes an end of the range from an interior minimum, and consecutive steps of this kind
//! are lengthened.

use crate::backend::{Backend, matmul};
use crate::optimize::{DescentProblem, StepSize, descend};
use crate::prelude::*;
use crate::select::criterion::Criterion;
use crate::select::jet::Jet;
use crate::select::search::no_finite_score;
use crate::select::watch::Watch;
use crate::solution::Optimum;

/// The search starts from the best of these shifts, each applied to all ρ.
const SHIFTS: [f64; 5] = [3.0, -3.0, 6.0, -6.0, 10.0];
/// If the ρ at which the columns of a term balance the data span more than this, that span is scanned for a start.
const WIDE_SPAN: f64 = 14.0;
/// The step of that scan.
const SCAN_STEP: f64 = 3.0;
/// The quadratic model is trusted for at most this change of a ρ.
const LONGEST_STEP: f64 = 5.0;
/// The step with shifted eigenvalues replaces the truncated step if it predicts this many times the decrease.
const HELD_BACK: f64 = 4.0;
/// A step longer than this heads for an end of the range. Each consecutive one is lengthened by a further factor
/// [`TAIL_GROWTH`].
const TAIL_STEP: f64 = 0.5;
const TAIL_GROWTH: f64 = 2.5;
/// A slope or a curvature below this may be rounding error.
const FLAT: f64 = 1e-10;
/// If the score is flat in a ρ that has moved this far from its start, that ρ has reached an end of the range.
const FAR: f64 = 3.0;
/// The rounding of a score, relative to the number of observations.
pub(super) const ROUNDING: f64 = 1e-11;
/// The limit on the steps. Reaching the bounds takes about 20.
const MAX_STEPS: usize = 200;

/// The starting ρ, with its lower and upper bounds.
#[derive(Clone)]
pub(crate) struct Start {
    pub logs: Array1<f64>,
    pub bounds: [Array1<f64>; 2],
    /// The least and the greatest ρ at which a column of each term balances the data, if they are known.
    pub spans: Vec<(f64, f64)>,
}

/// The score at ρ, with its derivatives if they are asked for.
type Score<'s> = &'s mut dyn FnMut(&Array1<f64>, bool) -> Result<Jet>;

impl Start {
    /// Appends one more logarithm with its bounds.
    pub fn with_variable(self, log: f64, bounds: [f64; 2]) -> Self {
        let longer = |all: &Array1<f64>, last: f64| all.iter().copied().chain([last]).collect();
        Self {
            logs: longer(&self.logs, log),
            bounds: [0, 1].map(|end| longer(&self.bounds[end], bounds[end])),
            ..self
        }
    }

    fn clamped(&self, logs: Array1<f64>) -> Array1<f64> {
        Zip::from(&logs)
            .and(&self.bounds[0])
            .and(&self.bounds[1])
            .map_collect(|log, &low, &high| log.clamp(low, high))
    }

    /// Applies the common shift that scores best. GCV can have a second local minimum that a descent from the middle
    /// would miss.
    fn scanned(self, score: Score<'_>) -> Self {
        let logs = self.best(score, self.logs.clone(), SHIFTS.map(|shift| &self.logs + shift));
        Self { logs, ..self }
    }

    /// Returns the ρ to descend from. Columns of very different sizes, such as an outlier gives a spline, each cause a
    /// local minimum.
    fn across_spans(&self, score: Score<'_>) -> Array1<f64> {
        let wide = self.spans.iter().enumerate().filter(|(_, (low, high))| high - low > WIDE_SPAN);
        wide.fold(self.clamped(self.logs.clone()), |logs, (k, &(low, high))| {
            let moved = |log| Array1::from_shape_fn(logs.len(), |j| if j == k { log } else { logs[j] });
            self.best(score, logs.clone(), Array1::range(high, low, -SCAN_STEP).into_iter().map(moved))
        })
    }

    fn best(
        &self,
        score: Score<'_>,
        first: Array1<f64>,
        others: impl IntoIterator<Item = Array1<f64>>,
    ) -> Array1<f64> {
        let mut scored = |logs: Array1<f64>| {
            (score(&logs, false).ok().filter(Jet::is_finite).map_or(f64::INFINITY, |jet| jet.value()), logs)
        };
        let first = scored(first);
        let others = others.into_iter().map(|logs| scored(self.clamped(logs)));
        others.fold(first, |best, other| if other.0 < best.0 - FLAT.sqrt() { other } else { best }).1
    }
}

struct Search<'s> {
    score: Score<'s>,
    start: &'s Start,
    rounding: f64,
    logs: Array1<f64>,
    jet: Jet,
    /// The Newton step, and for each ρ the factor by which it is lengthened.
    step: Array1<f64>,
    boosts: Array1<f64>,
    trial: Option<(Array1<f64>, Jet)>,
}

impl Search<'_> {
    fn slopes(&self) -> Array1<f64> {
        (0..self.logs.len()).map(|k| self.jet.slopes(k)[0]).collect()
    }

    /// Returns the end at which ρₖ is held by its bound, if it is.
    fn held(&self, k: usize) -> Option<Optimum> {
        let slope = self.jet.slopes(k)[0];
        let [lower, upper] = &self.start.bounds;
        let below = (self.logs[k] <= lower[k] && slope >= 0.0).then_some(Optimum::LowerEnd);
        below.or((self.logs[k] >= upper[k] && slope <= 0.0).then_some(Optimum::UpperEnd))
    }

    fn is_flat(&self, k: usize) -> bool {
        self.jet.slopes(k)[0].abs().max(self.jet.curvatures(k, k)[0].abs()) <= FLAT
    }

    fn optimum(&self, k: usize) -> Optimum {
        let (way, least, otherwise) = match self.is_flat(k) {
            true => (self.logs[k] - self.start.logs[k], FAR, Optimum::Flat),
            false => (self.step[k], TAIL_STEP / 2.0, Optimum::Interior),
        };
        let end = if way > 0.0 { Optimum::UpperEnd } else { Optimum::LowerEnd };
        self.held(k).unwrap_or(if way.abs() > least { end } else { otherwise })
    }
}

impl DescentProblem for Search<'_> {
    /// Computes the step. Its size is the decrease that the quadratic model predicts.
    fn newton_step(&mut self) -> Result<StepSize> {
        let free: Vec<usize> =
            (0..self.logs.len()).filter(|&k| self.held(k).is_none() && !self.is_flat(k)).collect();
        let slopes = self.slopes().select(Axis(0), &free);
        // In these units the curvature is 1 even for a ρ near an end of its range.
        let units: Array1<f64> = free
            .iter()
            .zip(&slopes)
            .map(|(&k, slope)| (self.jet.curvatures(k, k)[0].abs().max(slope.abs() / LONGEST_STEP)).sqrt())
            .collect();
        let hessian = Array2::from_shape_fn((free.len(), free.len()), |(i, j)| {
            self.jet.curvatures(free[i], free[j])[0] / units[i] / units[j]
        });
        let pairs = Backend::Faer.eigh(hessian)?;
        let along = matmul(pairs.vectors.t(), (&slopes / &units).insert_axis(Axis(1)).view());
        // Taking the magnitudes of the eigenvalues gives a descent direction. The step along each eigenvector is
        // truncated separately.
        let along = along.column(0);
        let directions = &pairs.vectors / &units.insert_axis(Axis(1));
        let cut = Zip::from(along).and(&pairs.values).and(directions.columns()).map_collect(
            |slope, value, direction| {
                (slope.abs() / value.abs().max(FLAT.sqrt()))
                    .min(LONGEST_STEP / max_abs(&direction))
                    .copysign(*slope)
            },
        );
        // If eigenvalues are close, each eigenvector may involve a ρ near its end, and be truncated for a component
        // that the others would cancel. Shifting all eigenvalues instead preserves that cancellation.
        let shifted = |log: f64| &along / &(pairs.values.abs() + log.exp());
        let is_long = |log: f64| max_abs(&directions.dot(&shifted(log))) > LONGEST_STEP;
        let shifted = shifted(bisect_to(FLAT.sqrt().ln(), -FLAT.ln(), 0.1, is_long));
        let lengths = if shifted.dot(&along) > HELD_BACK * cut.dot(&along) { shifted } else { cut };
        // With negative curvature the decrease grows with every step, so the search must not end.
        let gains = (&lengths * &along).into_iter().zip(&pairs.values);
        let gain = gains
            .map(|(gain, &value)| if value < 0.0 && gain > 1e2 * FLAT { f64::INFINITY } else { gain })
            .sum();
        let step = -directions.dot(&lengths);
        let last = std::mem::replace(&mut self.step, Array1::zeros(self.logs.len()));
        free.iter().zip(step).for_each(|(&k, step)| self.step[k] = step);
        Zip::from(&mut self.boosts).and(&last).and(&self.step).for_each(|boost, &last, &step| {
            let is_tail = last * step > 0.0 && last.abs().min(step.abs()) > TAIL_STEP;
            *boost = if is_tail { (*boost * TAIL_GROWTH).min(LONGEST_STEP) } else { 1.0 };
        });
        // The derivatives are exact, so only rounding can prevent a short step from lowering the score.
        Ok(StepSize { step: gain, lax_step: 0.0 })
    }

    fn settle(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        if share < 1.0 {
            self.boosts.fill(1.0);
        }
        let plain = &self.step * share;
        let step = (&plain * &self.boosts).mapv(|step| step.clamp(-LONGEST_STEP, LONGEST_STEP));
        let logs = self.start.clamped(&self.logs + &step);
        let predicted = -self.slopes().dot(&plain) / 2.0;
        if max_abs(&(&logs - &self.logs)) <= FLAT.sqrt() {
            return Ok(None);
        }
        self.trial = (self.score)(&logs, true).ok().filter(Jet::is_finite).map(|jet| (logs, jet));
        let decrease =
            self.trial.as_ref().map_or(f64::NEG_INFINITY, |trial| self.jet.value() - trial.1.value());
        Ok(Some(if share == 1.0 && predicted <= self.rounding && decrease >= -self.rounding {
            1.0
        } else {
            decrease / predicted
        }))
    }

    fn accept(&mut self, _: f64) -> Result<()> {
        (self.logs, self.jet) = self.trial.take().expect("an attempt came first");
        Ok(())
    }

    fn failure(&self, cause: &str) -> Error {
        let cause = if cause.contains("max_iterations") { "did not converge" } else { cause };
        unconverged!(
            None,
            "the search for the λ of each term {cause}; use fewer terms, or another `criterion`"
        )
    }
}

pub(crate) struct TermSearch<'c> {
    pub criterion: &'c Criterion,
    pub observations: usize,
    /// The search ends when a step would lower the score by less than this.
    pub tolerance: f64,
    /// Whether common shifts of all ρ are tried before the descent.
    pub scans: bool,
}

/// Each ρ with its kind of optimum, and the score there.
pub(crate) type TermMinimum = (Vec<(f64, Optimum)>, f64);

impl TermSearch<'_> {
    pub fn minimize(&self, score: Score<'_>, start: Start) -> Result<TermMinimum> {
        let watch = Watch::new(self.criterion);
        let mut watched = |logs: &Array1<f64>, has_derivatives: bool| {
            watch.check()?;
            score(logs, has_derivatives).inspect(|_| watch.report(None, None))
        };
        let start = if self.scans { start.scanned(&mut watched) } else { start };
        let found = self.descend(&mut watched, &start);
        watch.check().and(found)
    }

    fn descend(&self, score: Score<'_>, start: &Start) -> Result<TermMinimum> {
        let logs = start.across_spans(score);
        let count = start.logs.len();
        let jet = score(&logs, true)?;
        if jet.value() == f64::NEG_INFINITY {
            return Ok((logs.iter().map(|&log| (log, Optimum::Flat)).collect(), f64::NEG_INFINITY));
        }
        if !jet.is_finite() {
            return Err(no_finite_score());
        }
        let step = Array1::zeros(count);
        let boosts = Array1::ones(count);
        let mut search = Search {
            score,
            start,
            rounding: ROUNDING * self.observations as f64,
            logs,
            jet,
            step,
            boosts,
            trial: None,
        };
        descend(&mut search, self.tolerance, MAX_STEPS)?;
        // The last Newton step is too short to need a trial, and taking it squares the error.
        let optima: Vec<_> = (0..count).map(|k| search.optimum(k)).collect();
        let step = Zip::from(&search.step)
            .and(&optima)
            .map_collect(|&step, &optimum| if optimum == Optimum::Interior { step } else { 0.0 });
        let score = search.jet.value() + search.slopes().dot(&step) / 2.0;
        Ok((start.clamped(search.logs + step).into_iter().zip(optima).collect(), score))
    }
}
