//! Newton's method on Σ wᵢ·(−ln pᵢ) + (λ/2)·Σ P(xₖ), where pᵢ is the probability of row i's own class.

use std::ops::Range;

use super::columns::Columns;
use super::hessian::{ClassHessian, ClassPenalty, Squares};
use crate::kernel::exp_of_nonpositive;
use crate::krylov::{DEFAULT_LIMIT, TruncatedStep};
use crate::model::glm::no_optimum;
use crate::optimize::{DescentProblem, StepSize, descend};
use crate::penalty::Form;
use crate::prelude::*;

/// The most of the gradient that a step leaves in its residual. Less is left as the steps shrink.
const LOOSEST: f64 = 0.2;
/// The spread of the pivots falls short of the condition number. An error that uses it gets this margin.
const MARGIN: f64 = 3.0;
/// No curvature grows by more than √e along a step this short in every score, so it surely pays.
const SHORT_STEP: f64 = 0.25;
/// A step counts as separating if no row loses more than this share of what the others gain.
const OPPOSITION: f64 = 1e-3;
/// So many of those that leave the penalty level, in one run of them, show that no finite optimum exists, before rounding hides the rows that they fit.
const SEPARATING_STEPS: usize = 12;
/// Such a step may raise the penalty by this share, since its direction is known only roughly.
const LEVEL_PENALTY: f64 = 1e-5;
/// Where the curvature fades along a step, it is lengthened by this factor while that gains, to at most the second.
const EXTENSION: [f64; 2] = [1.5, 5.0];

/// The rows of a fit.
pub(super) struct Labelled<'d> {
    pub columns: &'d Columns,
    pub weights: Array1<f64>,
    /// The labels that have weight, in rising order, and the place there of each row's.
    pub labels: Vec<usize>,
    pub classes: Vec<usize>,
}

/// Turns rows of `width` scores into probabilities. Returns Σ w·(−ln p), where `own(row)` gives the class and w.
pub(super) fn softmax(scores: &mut [f64], width: usize, own: impl Fn(usize) -> (usize, f64)) -> f64 {
    let mut loss = 0.0;
    for (i, row) in scores.chunks_exact_mut(width).enumerate() {
        let (greatest, (class, weight)) =
            (row.iter().fold(f64::NEG_INFINITY, |top, &score| if score > top { score } else { top }), own(i));
        row.iter_mut().for_each(|score| *score -= greatest);
        loss -= weight * row[class];
    }
    exp_of_nonpositive(scores);
    for (i, row) in scores.chunks_exact_mut(width).enumerate() {
        // Without the 1 of the greatest, so that a small loss keeps its digits.
        let (small, ones) = row.iter().fold((0.0, 0.0), |sums, &odds| {
            if odds == 1.0 { (sums.0, sums.1 + 1.0) } else { (sums.0 + odds, sums.1) }
        });
        let (rest, factor): (f64, f64) = (small + (ones - 1.0), 1.0 / (small + ones));
        row.iter_mut().for_each(|odds| *odds *= factor);
        loss += own(i).1 * rest.ln_1p();
    }
    loss
}

pub(super) struct SoftmaxPoint {
    pub unknowns: Array2<f64>,
    pub scores: Array2<f64>,
    probabilities: Array2<f64>,
    /// Half the deviance.
    pub loss: f64,
    /// λM times the unknowns, and the penalty's part of the cost.
    pull: Array2<f64>,
    penalty: f64,
}

fn inner(left: &Array2<f64>, right: &Array2<f64>) -> f64 {
    dot(left.as_slice().expect("it is row-major"), right.as_slice().expect("it is row-major"))
}

struct SoftmaxRun<'r> {
    data: &'r Labelled<'r>,
    squares: Squares,
    penalty: ClassPenalty<'r>,
    lambda: f64,
    tolerance: f64,
    point: SoftmaxPoint,
    step: Option<TruncatedStep>,
    /// The step in the scores, its greatest entry, and its size relative to the unknowns.
    moves: Array2<f64>,
    reach: f64,
    size: f64,
    /// The greatest ratio of two pivots, which turns a residual into an error.
    spread: f64,
    separating_steps: usize,
    trial: Option<(f64, SoftmaxPoint)>,
}

impl<'d> Labelled<'d> {
    pub fn new(columns: &'d Columns, all: &[usize], weights: Array1<f64>) -> Self {
        let labels = classes_of(all, &weights);
        Self {
            columns,
            classes: all.iter().map(|label| labels.binary_search(label).unwrap_or(0)).collect(),
            weights,
            labels,
        }
    }

    /// The model without slopes.
    fn null(&self) -> Array2<f64> {
        let mut totals = Array1::<f64>::zeros(self.labels.len());
        self.classes.iter().zip(&self.weights).for_each(|(&class, weight)| totals[class] += weight);
        self.columns.constant(&(totals.ln() - totals.ln().mean().unwrap_or(0.0)))
    }

    fn scores(&self, unknowns: ArrayView2<'_, f64>) -> Array2<f64> {
        self.columns.filled(self.labels.len(), self.columns.multiplier(unknowns))
    }

    fn point(&self, penalty: &ClassPenalty<'_>, unknowns: Array2<f64>, scores: Array2<f64>) -> SoftmaxPoint {
        let (mut probabilities, mut pull, height) =
            (scores.clone(), Array2::zeros(unknowns.dim()), self.columns.height());
        let blocks = threads::blocks(0..scores.nrows(), height)
            .zip(probabilities.axis_chunks_iter_mut(Axis(0), height));
        let of_block = |(rows, mut block): (Range<usize>, ArrayViewMut2<'_, f64>)| {
            let own = |i: usize| (self.classes[rows.start + i], self.weights[rows.start + i]);
            softmax(block.as_slice_mut().expect("it is row-major"), self.labels.len(), own)
        };
        let loss = threads::map(blocks.collect(), of_block).into_iter().sum();
        penalty.times(unknowns.view(), pull.view_mut());
        SoftmaxPoint { penalty: inner(&unknowns, &pull) / 2.0, unknowns, scores, probabilities, loss, pull }
    }

    /// Whether the penalty leaves free some columns that depend on each other. Any positive probabilities show that.
    fn is_undetermined(&self, squares: &Squares, penalty: &ClassPenalty<'_>) -> Result<bool> {
        if self.columns.is_factored || !penalty.may_be_singular() {
            return Ok(squares.is_singular(penalty));
        }
        let count = self.labels.len();
        let even = Array2::from_elem((self.classes.len(), count), (count as f64).recip());
        ClassHessian::new((self.columns, squares), penalty, (&self.classes, &self.weights), &even)
            .is_singular()
    }

    /// The minimum, to this `tolerance` relative to the norm of the unknowns, and the steps to it.
    pub fn converge(
        &self,
        (form, lambda): (Form<'_>, f64),
        start: Option<Array2<f64>>,
        tolerance: f64,
        limit: usize,
    ) -> Result<(SoftmaxPoint, usize)> {
        let (penalty, squares) =
            (ClassPenalty::new(form, lambda, self.columns), Squares::new(self.columns, &self.weights));
        if self.is_undetermined(&squares, &penalty)? {
            return Err(ill_conditioned!(
                "the columns of `a` and any intercept are dependent, or nearly so, and the penalty is too weak there to settle their coefficients"
            ).with_remedies("raise λ, penalise those too, or drop a column", "penalise those too, or drop a column"));
        }
        let unknowns = start.unwrap_or_else(|| self.null());
        let scores = self.scores(unknowns.view());
        let point = self.point(&penalty, unknowns, scores);
        if !(point.loss + point.penalty).is_finite() {
            return Err(Error::out_of_range("the weighted deviance does not fit an f64"));
        }
        let moves = Array2::zeros((0, 0));
        let mut run = SoftmaxRun {
            data: self,
            squares,
            penalty,
            lambda,
            tolerance,
            point,
            step: None,
            moves,
            reach: 0.0,
            size: 1.0,
            spread: 1.0,
            separating_steps: 0,
            trial: None,
        };
        let iterations = descend(&mut run, tolerance, limit)?.0;
        Ok((run.point, iterations))
    }
}

impl SoftmaxRun<'_> {
    fn gradient(&self) -> Array2<f64> {
        let (data, mut gradient) = (self.data, self.point.pull.clone());
        data.columns.add_transposed(gradient.view_mut(), |rows, mut block| {
            block.assign(&self.point.probabilities.slice(s![rows.clone(), ..]));
            for (i, row) in
                rows.zip(block.as_slice_mut().expect("it is row-major").chunks_exact_mut(data.labels.len()))
            {
                // p − 1 is minus the sum of the others, which keeps its digits.
                row[data.classes[i]] = 0.0;
                row[data.classes[i]] = -row.iter().sum::<f64>();
                row.iter_mut().for_each(|entry| *entry *= data.weights[i]);
            }
        });
        gradient
    }

    fn at(&self, share: f64) -> SoftmaxPoint {
        let step = ArrayView2::from_shape(
            self.point.unknowns.dim(),
            &self.step.as_ref().expect("a step came first").step,
        )
        .expect("it has that size");
        let moved = |from: &Array2<f64>, step: ArrayView2<'_, f64>| {
            Zip::from(from).and(step).map_collect(|from, step| from + share * step)
        };
        self.data.point(
            &self.penalty,
            moved(&self.point.unknowns, step),
            moved(&self.point.scores, self.moves.view()),
        )
    }

    /// The most by which any other class is ahead of a row's own.
    fn opposition(&self, scores: &Array2<f64>) -> f64 {
        let (data, mut most) = (self.data, f64::NEG_INFINITY);
        for (i, row) in scores.rows().into_iter().enumerate().filter(|(i, _)| data.weights[*i] > 0.0) {
            let own = row[data.classes[i]];
            most = row
                .iter()
                .enumerate()
                .filter(|(k, _)| *k != data.classes[i])
                .fold(most, |most, (_, score)| most.max(score - own));
            if most > OPPOSITION * self.reach {
                break;
            }
        }
        most
    }

    /// Before a move to `next`: an error once the steps show a direction in which every row gains and the penalty
    /// does not grow (Albert and Anderson 1984).
    fn check_separation(&mut self, next: &SoftmaxPoint) -> Result<()> {
        let is_level = next.penalty <= self.point.penalty * (1.0 + LEVEL_PENALTY);
        let separates = self.reach >= SHORT_STEP && self.opposition(&self.moves) <= OPPOSITION * self.reach;
        self.separating_steps = if separates { self.separating_steps + usize::from(is_level) } else { 0 };
        if self.separating_steps >= SEPARATING_STEPS
            || (self.lambda == 0.0 && self.opposition(&next.scores) < 0.0)
        {
            let remedy = if self.lambda == 0.0 { "use λ > 0" } else { "penalise those coefficients too" };
            return Err(no_optimum(&format!(
                "the columns separate a class from another, so the unpenalised coefficients run off; {remedy}"
            )));
        }
        Ok(())
    }
}

impl DescentProblem for SoftmaxRun<'_> {
    /// Its size is the error that it leaves: that of its solve, and about the share |Δη| of itself, by which it changes
    /// the curvatures.
    fn newton_step(&mut self) -> Result<StepSize> {
        let (data, gradient) = (self.data, self.gradient());
        let mut hessian = ClassHessian::new(
            (data.columns, &self.squares),
            &self.penalty,
            (&data.classes, &data.weights),
            &self.point.probabilities,
        );
        // Unknowns that move the scores by less than ε^¼ are as good as zero.
        let scale = norm(&self.point.unknowns)
            .max(f64::EPSILON.powf(0.25) * data.weights.sum().sqrt() * f64::from(self.lambda == 0.0));
        let relative = |found: &TruncatedStep| if found.is_cut { 1.0 } else { found.length / scale };
        let spread = |found: &TruncatedStep| self.spread.max(found.pivots[1] / found.pivots[0]);
        let forcing = LOOSEST.min(self.size).max(f64::EPSILON.sqrt());
        let found = TruncatedStep::new(
            &mut hessian,
            gradient.as_slice().expect("it is row-major"),
            [f64::INFINITY, scale],
            |found, _| {
                found.share <= forcing
                    || found.products >= DEFAULT_LIMIT
                    || (found.share <= LOOSEST
                        && 2.0 * MARGIN * found.share * spread(found) * relative(found) <= self.tolerance)
            },
        )?;
        self.moves =
            data.scores(ArrayView2::from_shape(gradient.dim(), &found.step).expect("it has that size"));
        let live = self
            .moves
            .as_slice()
            .expect("it is row-major")
            .chunks_exact(data.labels.len())
            .zip(&data.weights)
            .filter(|row| *row.1 > 0.0);
        self.reach = live
            .flat_map(|row| row.0)
            .fold(0.0, |most, step| if step.abs() > most { step.abs() } else { most });
        // A step that no score feels is rounding.
        let size = if self.reach <= 16.0 * f64::EPSILON && self.size < 1.0 { 0.0 } else { relative(&found) };
        (self.spread, self.size) = (spread(&found), if size.is_nan() { 0.0 } else { size });
        let error = if found.products == 0 {
            0.0
        } else {
            self.size * (self.reach + MARGIN * found.share * self.spread)
        };
        self.step = Some(found);
        Ok(StepSize {
            step: if self.reach <= SHORT_STEP || self.tolerance > self.size.sqrt() {
                error
            } else {
                f64::INFINITY
            },
            lax_step: f64::INFINITY,
        })
    }

    fn settle(&mut self) -> Result<bool> {
        self.point = self.at(1.0);
        Ok(true)
    }

    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        let (trial, promise) =
            (self.at(share), self.step.as_ref().expect("a step came first").promise(share));
        let decrease = (self.point.loss - trial.loss) + (self.point.penalty - trial.penalty);
        self.trial = Some((share, trial));
        Ok(Some(if share * self.reach <= SHORT_STEP { 1.0 } else { decrease / promise.abs() }))
    }

    fn accept(&mut self, ratio: f64) -> Result<()> {
        let (mut share, mut best) = self.trial.take().expect("an attempt came first");
        // Long steps along a free direction would reach rounding before they showed a separation.
        while ratio > 1.1 && (1.0..EXTENSION[1]).contains(&share) && !self.penalty.may_be_singular() {
            share *= EXTENSION[0];
            match self.at(share) {
                further if further.loss + further.penalty < best.loss + best.penalty => best = further,
                _ => break,
            }
        }
        self.check_separation(&best)?;
        self.point = best;
        Ok(())
    }

    fn failure(&self, cause: &str) -> Error {
        unconverged!(None, "the fit {cause}: a score still moves by {:.1e}", self.reach).with_remedies(
            "raise λ, `tolerance` or `max_iterations`",
            "raise `tolerance` or `max_iterations`",
        )
    }
}

/// The labels that have weight, rising.
pub(super) fn classes_of(labels: &[usize], weights: &Array1<f64>) -> Vec<usize> {
    let live = labels.iter().zip(weights).filter(|row| *row.1 > 0.0).map(|row| *row.0);
    std::collections::BTreeSet::from_iter(live).into_iter().collect()
}
