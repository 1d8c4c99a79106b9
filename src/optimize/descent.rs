//! The Newton iteration that every optimiser shares. It takes the step of the quadratic model, and shortens it
//! until the cost falls by a fraction of the predicted decrease (Nocedal and Wright 2006, chapter 4).

use crate::prelude::*;

/// A step is accepted if it achieves this fraction of the predicted decrease (Nocedal and Wright 2006, §4.1).
const LEAST_RATIO: f64 = 0.05;

/// The measures of convergence at the current point, which are compared with the tolerance.
#[derive(Clone, Copy)]
pub(crate) struct StepSize {
    /// The relative size of the Newton step.
    pub step: f64,
    /// The measure that applies once no step lowers the cost. A saddle of the model is then taken for rounding
    /// error.
    pub lax_step: f64,
}

/// A penalised cost together with the current iterate.
pub(crate) trait DescentProblem {
    /// Builds the quadratic model at the current point.
    fn newton_step(&mut self) -> Result<StepSize>;

    /// Returns whether the caller wants to stop at the current point.
    fn is_stopped(&self, _iteration: usize, _survey: StepSize) -> bool {
        false
    }

    /// Takes the last step, which is within the tolerance. Returns false if it moved to a lower point from which the
    /// iteration must continue.
    fn settle(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Tries `share` of the step, and returns the actual decrease over the predicted one. Returns `None` if the
    /// step is too short to move the point.
    fn attempt(&mut self, share: f64) -> Result<Option<f64>>;

    /// Moves to the last attempt, which had this `ratio`.
    fn accept(&mut self, ratio: f64) -> Result<()>;

    /// Returns the error for a run that fails for this `cause`.
    fn failure(&self, cause: &str) -> Error;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Converged,
    /// No step lowers the cost, and the point is a minimum as far as rounding error allows one to tell.
    Stalled,
    Stopped,
}

/// Iterates for at most `limit` steps. Returns their number, not counting the last one, which is within the
/// tolerance.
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
