//! The one Newton loop: take the step of the quadratic model, and shorten it until the cost falls by a share of
//! what the model promised (Nocedal and Wright 2006, chapter 4).

use crate::prelude::*;

/// The share of the promised decrease at which a step is taken (Nocedal and Wright 2006, §4.1).
const LEAST_RATIO: f64 = 0.05;

/// What the quadratic model says about the current point.
#[derive(Clone, Copy)]
pub(crate) struct StepSize {
    /// The relative size of the Newton step.
    pub step: f64,
    /// The same once rounding allows no more progress, when a saddle of the model may be rounding too.
    pub lax_step: f64,
}

/// A penalised cost, and a point on it.
pub(crate) trait DescentProblem {
    /// Builds the quadratic model at the current point.
    fn newton_step(&mut self) -> Result<StepSize>;

    /// Whether the caller wants to stop here.
    fn is_stopped(&self, _iteration: usize, _survey: StepSize) -> bool {
        false
    }

    /// Takes the last step, which is within the tolerance. Returns false if it moved to a lower point from which the
    /// iteration must continue.
    fn settle(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Tries `share` of the step, and gives the decrease over the one that the model promised. `None`
    /// if the step is too short to move the point.
    fn attempt(&mut self, share: f64) -> Result<Option<f64>>;

    /// Moves to the last attempt, which had this `ratio`.
    fn accept(&mut self, ratio: f64) -> Result<()>;

    /// The error for a run that ends for this `cause`.
    fn failure(&self, cause: &str) -> Error;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Converged,
    /// Converged, as far as rounding lets anyone tell.
    Stalled,
    Stopped,
}

/// Returns the count of steps, without the last, small one.
pub(crate) fn descend(
    problem: &mut dyn DescentProblem,
    tolerance: f64,
    limit: usize,
) -> Result<(usize, End)> {
    let mut iteration = 0;
    loop {
        let newton_step = problem.newton_step()?;
        if problem.is_stopped(iteration, newton_step) {
            return Ok((iteration, End::Stopped));
        }
        let is_small = newton_step.step <= tolerance;
        if is_small && problem.settle()? {
            return Ok((iteration, End::Converged));
        }
        if iteration == limit {
            return Err(problem.failure(&format!("did not converge within `max_iterations` = {limit}")));
        }
        if !is_small && !step(problem)? {
            return match newton_step.lax_step <= tolerance {
                true => Ok((iteration, End::Stalled)),
                false => Err(problem.failure("did not converge, since no step lowers the cost")),
            };
        }
        iteration += 1;
    }
}

fn step(problem: &mut dyn DescentProblem) -> Result<bool> {
    let mut share = 1.0;
    while share > 0.0
        && let Some(ratio) = problem.attempt(share)?
    {
        if ratio >= LEAST_RATIO {
            problem.accept(ratio)?;
            return Ok(true);
        }
        share /= 3.0;
    }
    Ok(false)
}
