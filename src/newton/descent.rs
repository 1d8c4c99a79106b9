//! The one Newton loop: survey, stop or step, and shorten the step until it pays.

use crate::error::{Error, Result};

/// What the quadratic model says about the current point.
#[derive(Clone, Copy)]
pub(crate) struct Survey {
    /// The relative size of the Newton step.
    pub(crate) step: f64,
    /// The same once rounding allows no more progress, when a saddle of the model may be rounding too.
    pub(crate) lax_step: f64,
}

/// A penalised cost, and a point on it.
pub(crate) trait Landscape {
    /// Builds the quadratic model at the current point.
    fn survey(&mut self) -> Result<Survey>;

    /// Whether the caller wants to stop here.
    fn is_stopped(&self, _iteration: usize, _survey: Survey) -> bool {
        false
    }

    /// Takes the last, small step. Returns false if it found a way further down instead.
    fn settle(&mut self) -> Result<bool>;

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
pub(crate) fn descend(landscape: &mut dyn Landscape, tolerance: f64, limit: usize) -> Result<(usize, End)> {
    let mut iteration = 0;
    loop {
        let survey = landscape.survey()?;
        if landscape.is_stopped(iteration, survey) {
            return Ok((iteration, End::Stopped));
        }
        let is_small = survey.step <= tolerance;
        if is_small && landscape.settle()? {
            return Ok((iteration, End::Converged));
        }
        if iteration == limit {
            return Err(landscape.failure(&format!("did not converge within `max_iterations` = {limit}")));
        }
        if !is_small && !step(landscape)? {
            return match survey.lax_step <= tolerance {
                true => Ok((iteration, End::Stalled)),
                false => Err(landscape.failure("did not converge, since no step lowers the cost")),
            };
        }
        iteration += 1;
    }
}

fn step(landscape: &mut dyn Landscape) -> Result<bool> {
    let mut share = 1.0;
    while share > 0.0
        && let Some(ratio) = landscape.attempt(share)?
    {
        if ratio >= 0.05 {
            landscape.accept(ratio)?;
            return Ok(true);
        }
        share /= 3.0;
    }
    Ok(false)
}
