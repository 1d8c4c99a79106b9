//! Adds poles, which are the values of λ at which the problem is solved, until they surround the criterion's choice.

use std::collections::BTreeSet;

use super::nodes::Nodes;
use super::poles::PoleSolver;
use crate::krylov::Subspace;
use crate::plan::PROJECTION_STEPS;
use crate::prelude::*;
use crate::problem::{IterativeOptions, RealProblem};
use crate::select::criterion::{Criterion, Rule};
use crate::select::evaluator::{Dimensions, LambdaRange};
use crate::select::quadrature::Quadrature;
use crate::select::scorer::{Scored, Scorer};
use crate::select::watch::stopped;
use crate::solution::{Optimum, Selection};
use crate::spectral::active_span;

/// Pole k is this ratio to the power k. A filter factor falls from 0.8 to 0.2 over two such steps.
const RATIO: f64 = 4.0;
/// The numbers of poles that are needed below and above the choice. The level of the noise is visible only well below
/// it.
const POLES_BELOW: i32 = 2;
const POLES_ABOVE: i32 = 2;
/// The expected error needs this many more poles below, because it estimates the signal there.
const EXTRA_POLES: i32 = 2;
/// Each lower pole doubles the cost, so the extra poles are used only if m + n is at most this.
const MAX_SIZE_FOR_EXTRA_POLES: usize = 1 << 13;
/// Where the projection shows no spectrum, poles are this many steps apart.
const LONG_STRIDE: i32 = 4;
/// The least pole, about 10⁻²², if the penalty has a root. Below it the products lose the penalty in rounding.
const LEAST_POLE_WITH_ROOT: i32 = -36;
/// The least pole, about 10⁻¹¹, if the iteration works on the normal equations.
const LEAST_POLE: i32 = -18;
/// The greatest pole, about 10¹⁵. Above it the products lose the data in rounding.
const GREATEST_POLE: i32 = 25;
/// A Ritz value above this pole belongs to a direction that is not penalised.
const FREE_POLE: i32 = 32;

/// The relative error of the trace is at most √(2/k), where k is tr H times the number of probes. Probes are added
/// until k reaches this value, as long as they are cheap.
const WANTED_DIRECTIONS: f64 = 2_000.0;
/// Probes are added until k reaches this value, even if they are costly.
const NEEDED_DIRECTIONS: f64 = 100.0;
/// The most probes. Only a fit with few degrees of freedom would ask for more, and its criterion is flat.
const MAX_PROBES: usize = 32;
/// Probes count as cheap while their number times m + n is at most this.
const CHEAP_PROBE_ENTRIES: usize = 1 << 15;
/// The limit on their number times m + n. At 20 poles they then take about 500 MB.
const MAX_PROBE_ENTRIES: usize = 1 << 21;

pub(crate) struct RationalKrylov<'s> {
    solver: PoleSolver<'s>,
    targets: Vec<Subspace>,
    probes: Vec<Subspace>,
    poles: BTreeSet<i32>,
    /// The least and the greatest pole that may be tried.
    lowest: i32,
    highest: i32,
    /// Whether an iteration has failed to converge below `lowest`, and above `highest`.
    has_failed_below: bool,
    has_failed_above: bool,
    /// The λ of pole 0.
    unit: f64,
    /// As for [`Nodes::joined`].
    diagonal: Option<f64>,
    dimensions: Dimensions,
    /// A lower bound on the dimension of the complement of the range of A.
    excess: usize,
}

/// Returns the number of rows of positive weight that are zero, such as those of rays that miss the image.
fn empty_rows(problem: &RealProblem<'_>, observations: usize) -> usize {
    let a = problem.a();
    if !a.is_sparse() || matches!(problem, RealProblem::Shifted(_)) {
        return 0;
    }
    let mut is_filled = vec![false; a.nrows()];
    a.for_each_entry(|i, _, entry| is_filled[i] |= entry != 0.0);
    observations.saturating_sub(is_filled.into_iter().filter(|&is_filled| is_filled).count())
}

impl<'s> RationalKrylov<'s> {
    /// `problem` and `y` must have been checked.
    pub fn new(
        problem: RealProblem<'s>,
        y: Matrix<'_>,
        options: &'s IterativeOptions<'s>,
        may_factor: bool,
    ) -> Result<Self> {
        let mut solver = PoleSolver::new(problem, options, may_factor)?;
        let system = &mut solver.system;
        let targets = system.misfits_of_prior(y)?.into_iter().map(|target| Subspace::new(system, target));
        let targets = targets.collect::<Result<_>>()?;
        let mixes_unknowns =
            matches!(problem, RealProblem::Regression(problem) if !problem.penalty.is_diagonal());
        let diagonal = mixes_unknowns.then(|| system.mean_penalty()).transpose()?;
        let dimensions @ Dimensions { observations, .. } = Dimensions::of_any(&problem);
        let mut projection = Self {
            excess: observations.saturating_sub(problem.a().ncols()).max(empty_rows(&problem, observations)),
            targets,
            diagonal,
            probes: Vec::new(),
            poles: BTreeSet::new(),
            lowest: if solver.system.is_stacked() { LEAST_POLE_WITH_ROOT } else { LEAST_POLE },
            highest: GREATEST_POLE,
            has_failed_below: false,
            has_failed_above: false,
            unit: solver.system.lambda,
            dimensions,
            solver,
        };
        projection.add_probes(1)?;
        Ok(projection)
    }

    fn nodes(&self) -> Nodes {
        let above = if self.has_bounded_spectrum() { f64::INFINITY } else { RATIO.powi(FREE_POLE) };
        Nodes::joined(&self.targets, &self.probes, above, self.diagonal)
    }

    /// Whether the penalty has no null space, so that the spectrum is bounded and large λ are easy to solve for.
    fn has_bounded_spectrum(&self) -> bool {
        match self.solver.system.problem {
            RealProblem::Regression(problem) => problem.penalty.is_positive_diagonal(),
            RealProblem::Shifted(_) => true,
        }
    }

    /// Returns an estimate of tr H, which tends to be low, at a λ in units of pole 0.
    fn trace(&self, lambda: f64) -> f64 {
        self.nodes().quadrature(0, 1.0).trace(lambda, 1).max(1.0)
    }

    /// Solves at a pole for the probes from index `first` on, and also for the targets if `first` is 0.
    fn solve_at(&mut self, pole: i32, first: usize) -> Result<bool> {
        let lambda = RATIO.powi(pole);
        let share = self.trace(lambda) / self.dimensions.observations.max(1) as f64;
        let targets = self.targets.iter_mut().filter(|_| first == 0);
        let mut spaces: Vec<_> = targets.chain(&mut self.probes[first..]).collect();
        self.solver.extend(&mut spaces, lambda, share)
    }

    fn add_probes(&mut self, count: usize) -> Result<()> {
        let first = self.probes.len();
        let system = &mut self.solver.system;
        for index in first..count {
            let signs = system.on_live_rows(random_signs(index));
            self.probes.push(Subspace::new(system, signs)?);
        }
        self.poles.clone().into_iter().rev().try_for_each(|pole| self.solve_at(pole, first).map(drop))
    }

    /// Returns the choice on the current projection.
    fn select_on_nodes(&self, criterion: &Criterion, nodes: &Nodes) -> Result<Selection> {
        let least = RATIO.powi(self.poles.first().copied().unwrap_or(0));
        // Bands give a more reliable level of the noise, but blur a weak signal. A tall problem does not need them,
        // because its extra rows show that level.
        let is_tall = self.excess >= self.solver.system.shape().1;
        let bands = matches!(criterion.rule, Rule::ExpectedError).then(|| match is_tall {
            true => nodes.paired(self.targets.len(), &self.probes, least),
            false => nodes.banded(&self.probes[0], least),
        });
        let system = &self.solver.system;
        let unit = ScaledNumber::new(self.unit);
        let (exponent, scale) = system.target_unit(self.unit);
        let intercepts = f64::from(self.dimensions.has_intercept);
        let evaluators = [Quadrature {
            intercepts,
            excess: self.excess as f64 - intercepts,
            ..bands.as_ref().unwrap_or(nodes).quadrature(exponent, scale)
        }];
        let range = LambdaRange {
            span: active_span(&nodes.values),
            floor: RATIO.powi(self.lowest),
            exponent: unit.exponent,
        };
        let scored = Scored::of_spectra(&evaluators, self.targets.len(), range, self.dimensions);
        let greatest = if self.has_bounded_spectrum() && !self.has_failed_above {
            f64::INFINITY
        } else {
            RATIO.powi(self.highest)
        };
        Ok(Scorer::new(scored, criterion, None)?
            .select(&|lambda| lambda <= greatest * (1.0 + f64::EPSILON.sqrt()))?
            .remove(0))
    }

    fn nearest_pole(&self, lambda: f64) -> i32 {
        ((lambda / self.unit).log(RATIO).round() as i32).clamp(self.lowest, self.highest)
    }

    /// Returns the next pole that a choice at pole `centre` needs. The poles move outwards in short steps, so that each
    /// solve starts near its solution.
    fn next_pole(&self, rule: &Rule, centre: i32, nodes: &Nodes) -> Option<i32> {
        let (&least, &greatest) = self.poles.first().zip(self.poles.last())?;
        let index = |value: f64| value.log(RATIO).round() as i32;
        let (bottom, top) = active_span(&nodes.values).map_or((0, 0), |span| (index(span.0), index(span.1)));
        let (m, n) = self.solver.system.shape();
        let low = (centre
            - POLES_BELOW
            - EXTRA_POLES
                * i32::from(m + n <= MAX_SIZE_FOR_EXTRA_POLES && matches!(rule, Rule::ExpectedError)))
        .clamp(self.lowest, self.highest);
        let high = if self.has_bounded_spectrum() { top + 1 } else { centre + POLES_ABOVE }
            .clamp(self.lowest, self.highest);
        let stride = |pole: i32| if (bottom - 1..=top + 1).contains(&pole) { 1 } else { LONG_STRIDE };
        match () {
            () if high > greatest => Some(high.min(greatest + stride(greatest))),
            () if low < least => Some(low.max(least - stride(least))),
            () => (low..=high.min(centre + POLES_ABOVE))
                .rev()
                .find(|&pole| stride(pole) == 1 && !self.poles.contains(&pole)),
        }
    }

    pub fn select(&mut self, criterion: &Criterion) -> Result<Selection> {
        // The solver reports each of its steps, so the searches on the projection do not report.
        let criterion = &Criterion { callback: None, ..criterion.clone() };
        // An operator stays on the caller's thread.
        match self.solver.system.is_threaded() && !self.solver.system.problem.has_operator() {
            true => threads::in_pool(|| self.search(criterion)),
            false => self.search(criterion),
        }
    }

    fn search(&mut self, criterion: &Criterion) -> Result<Selection> {
        // The equations are best conditioned where the penalty is as large as the norm of the data.
        let top =
            self.targets.first().map_or(Ok(1.0), |space| self.solver.system.data_norm(&space.target))?;
        let first = (top.max(1.0).log(RATIO) as i32 - 1).clamp(0, GREATEST_POLE);
        criterion.check_without_rows("a projection keeps no rows")?;
        self.add_pole(first)?;
        loop {
            let nodes = self.nodes();
            let selection = self.select_on_nodes(criterion, &nodes)?;
            if self.solver.watch.is_stopped() {
                return Err(stopped(Some(selection.lambda)));
            }
            let centre = self.nearest_pole(selection.lambda);
            let mut next = self.next_pole(&criterion.rule, centre, &nodes);
            // An L-curve can have several corners. The right one lies where the noise begins, which the expected error
            // locates.
            if next.is_none() && matches!(criterion.rule, Rule::LCurve) {
                let noise =
                    self.nearest_pole(self.select_on_nodes(&Criterion::expected_error(), &nodes)?.lambda);
                next = self.next_pole(&criterion.rule, noise, &nodes);
            }
            self.solver.distance =
                next.map_or(0.0, |pole| RATIO.powi((centre - POLES_BELOW).max(self.lowest) - pole).min(1.0));
            if let Some(pole) = next {
                self.add_pole(pole)?;
                continue;
            }
            let wanted = self.wanted_probes(selection.lambda / self.unit);
            if 2 * self.probes.len() > wanted {
                return Ok(selection);
            }
            self.add_probes(wanted)?;
        }
    }

    /// Solves at a new pole. If that fails outside the existing poles, the range ends on that side.
    fn add_pole(&mut self, pole: i32) -> Result<()> {
        let is_solved = self.solve_at(pole, 0)?;
        let (least, greatest) =
            self.poles.first().copied().zip(self.poles.last().copied()).unwrap_or((pole, pole));
        if !is_solved && pole <= least {
            (self.lowest, self.has_failed_below) = (least, true);
        }
        if !is_solved && pole > greatest {
            (self.highest, self.has_failed_above) = (greatest, true);
        }
        self.poles.extend((is_solved || (least..=greatest).contains(&pole)).then_some(pole));
        Ok(())
    }

    /// Returns the number of probes that are needed at a λ in units of pole 0.
    fn wanted_probes(&self, lambda: f64) -> usize {
        let (m, n) = self.solver.system.shape();
        let trace = self.trace(lambda);
        let probes = |directions: f64, entries: usize| {
            ((directions / trace).ceil() as usize).min(entries / (m + n).max(1))
        };
        probes(WANTED_DIRECTIONS, CHEAP_PROBE_ENTRIES)
            .max(probes(NEEDED_DIRECTIONS, MAX_PROBE_ENTRIES))
            .min(MAX_PROBES)
    }

    /// Returns an error if the limit on the steps has prevented the search from going beyond `selection`.
    pub fn unsettled(&self, selection: &Selection) -> Option<Error> {
        let is_cut_short = match selection.optimum {
            Optimum::LowerEnd => self.has_failed_below,
            Optimum::UpperEnd => self.has_failed_above,
            _ => self.has_failed_below && self.poles.len() == 1,
        };
        let limit = self.solver.limit();
        let remedy = if limit < PROJECTION_STEPS { "raise `max_iterations`, or give λ" } else { "give λ" };
        is_cut_short.then(|| {
            unconverged!(
                Some(selection.lambda),
                "the choice of λ did not converge in {limit} steps; {remedy}"
            )
        })
    }

    pub fn is_factoring(&self) -> bool {
        self.solver.is_factoring()
    }

    /// Returns the projected solution for the first target, as a column in the caller's units.
    pub fn solution(&self, lambda: f64) -> Array2<f64> {
        let system = &self.solver.system;
        let x = Array1::from(self.targets[0].solution(system, lambda / self.unit)).insert_axis(Axis(1));
        system
            .problem
            .prior()
            .iter()
            .fold(x.mapv(|x| scalbn(x, -system.x_exponent)), |x, prior| x + prior.to_array())
    }
}
