//! A least-squares problem with the equalities as further rows, at one weight of those rows.

use super::bounded::solve_bounded_again;
use super::refinement::ActiveFactor;
use crate::direct::Factored;
use crate::matrix::{Csr, ExactEntries};
use crate::plan::{AutoIteration, Driver, Output, Request};
use crate::prelude::*;
use crate::problem::{IterativeOptions, Purpose, Regression, Targets};
use crate::progress::{Callback, Progress};
use crate::solution::Answer;

/// Stacks A above C, in as many words as C has.
pub(super) fn stacked(a: Matrix<'_>, c: Matrix<'_>, is_sparse: bool) -> ExactEntries {
    let m = a.nrows();
    let shape = (m + c.nrows(), a.ncols());
    let words = [(Some(a), c)].into_iter().chain(c.lower_word(1).map(|lower| (None, lower)));
    let sparse = |(top, bottom): (Option<Matrix<'_>>, Matrix<'_>)| {
        Csr::collect(shape, |visit| {
            top.inspect(|top| top.for_each_entry(&mut *visit));
            bottom.for_each_entry(|i, j, value| visit(m + i, j, value));
        })
    };
    let dense = |(top, bottom): (Option<Matrix<'_>>, Matrix<'_>)| {
        let mut both = Array2::zeros(shape);
        top.inspect(|top| top.copy_to(both.slice_mut(s![..m, ..])));
        bottom.copy_to(both.slice_mut(s![m.., ..]));
        both
    };
    match is_sparse {
        true => ExactEntries::Sparse(words.map(sparse).collect()),
        false => ExactEntries::Real(words.map(dense).collect()),
    }
}

/// What one solve is given.
pub(super) struct Round<'r> {
    pub y: Matrix<'r>,
    /// The targets of the rows of C.
    pub targets: Array1<TripleDouble>,
    pub start: Option<&'r Array1<f64>>,
    /// The number of earlier steps, from which the callback's count continues. With `None` the callback is not
    /// called.
    pub steps: Option<usize>,
    pub output: Output,
}

pub(super) struct StackedSolver<'s> {
    problem: Regression<'s>,
    bounds: Option<&'s [Array1<f64>; 2]>,
    options: &'s IterativeOptions<'s>,
    lambda: f64,
    /// For a stored problem without bounds, whose one factor serves every round.
    driver: Option<Driver<'s>>,
    factor: Option<Factored<'s>>,
    /// The factor that serves every round of a problem with bounds.
    active_factor: Option<ActiveFactor<'s>>,
}

impl<'s> StackedSolver<'s> {
    pub fn new(
        problem: Regression<'s>,
        bounds: Option<&'s [Array1<f64>; 2]>,
        options: &'s IterativeOptions<'s>,
        lambda: f64,
    ) -> Result<Self> {
        let real = problem.real();
        let driver = || {
            Request::Auto.check(&real, lambda)?;
            Driver::new(real, Request::Auto, options.tolerance, Purpose::Other)
        };
        let driver = (bounds.is_none() && !real.has_operator()).then(driver).transpose()?;
        Ok(Self { problem, bounds, options, lambda, driver, factor: None, active_factor: None })
    }

    /// Whether it can give x to twice the digits.
    pub fn has_remainders(&self) -> bool {
        self.driver.is_some()
    }

    pub fn solve(&mut self, round: Round<'_>) -> Result<Answer> {
        let Self { problem, lambda, .. } = *self;
        let joined =
            Array1::from_iter(round.y.to_extended().into_iter().chain(round.targets)).insert_axis(Axis(1));
        let words = ExactEntries::Real(
            [TripleDouble::rounded, TripleDouble::remainder].map(|word| joined.mapv(word)).into(),
        );
        let y = words.matrix().with_epsilon(problem.a.epsilon());
        let callback = self.options.callback.clone().zip(round.steps).map(|(callback, steps)| {
            Callback::new(move |progress| {
                callback.call(&Progress { iteration: steps + progress.iteration, ..*progress })
            })
        });
        if round.start.is_none() {
            self.active_factor.iter_mut().for_each(ActiveFactor::forget_set);
        }
        let start = round.start.map(|start| Matrix::vectors(start.view().insert_axis(Axis(1))));
        let options =
            IterativeOptions { start: start.or(self.options.start), callback, ..self.options.clone() };
        match (self.bounds, &self.driver) {
            (Some(bounds), _) => {
                solve_bounded_again(problem, &mut self.active_factor, bounds, &options, y, lambda)
            }
            (None, None) => AutoIteration { problem: problem.real(), options, lambda }.answer(y),
            (None, Some(driver)) => {
                let mut answer = driver.solve_again(
                    &mut self.factor,
                    &Targets::unchecked(y),
                    None,
                    lambda,
                    round.output,
                )?;
                // Its gradient is zero, and its error is in the constraints.
                let x = answer.x.column(0).to_vec();
                let progress = Progress {
                    iteration: 1,
                    gradient_norm: 0.0,
                    error_estimate: 1.0,
                    value: None,
                    lambda: None,
                    x: &x,
                    parts: 1,
                };
                answer.report.is_stopped = options.callback.is_some_and(|callback| callback.stops(&progress));
                Ok(answer)
            }
        }
    }
}
