//! The working problem: the weighted ridge problem whose solution is the end of a Newton step.

use super::sample::{Choice, Sample, WorkingResponse};
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::options::solve_within;
use crate::model::retained::Retained;
use crate::optimize::column;
use crate::plan::{Driver, Output, Request, avoids_primal_factor};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, Targets};
use crate::select::{Criterion, DensePath};

pub(crate) struct Working {
    pub linear: Linear,
    /// It is present only after the last step.
    pub retained: Option<Retained>,
}

/// What the previous Newton step offers to the next working solve.
#[derive(Clone, Copy)]
pub(crate) struct WorkingStart<'w> {
    /// The coefficients from which an iteration within bounds starts.
    pub x: &'w Array2<f64>,
    /// The column means for weights within a small factor of the new ones, if they are known.
    pub means: Option<&'w [TripleDouble]>,
}

impl Sample<'_> {
    /// Calls `job` with the centred problem of the weighted fit to `targets`. `near` is as [`WorkingStart::means`].
    fn with_working<R>(
        &self,
        weights: &ArrayRef1<f64>,
        targets: &ArrayRef1<f64>,
        near: Option<&[TripleDouble]>,
        job: impl FnOnce(Regression<'_>, &Targets<'_>) -> Result<R>,
    ) -> Result<R> {
        let row_weights = Some(column(weights));
        let means = match near.and_then(|near| self.a.column_means_near(near, weights.view())) {
            None => self.training.means("a", self.a, row_weights)?,
            means => means,
        };
        let level = self.training.means("y", column(targets), row_weights)?;
        let problem =
            Regression { weights: row_weights, ..self.training.problem(self.a.centred(means.as_deref())) };
        job(problem, &RealProblem::Regression(problem).targets(column(targets).centred(level.as_deref()))?)
    }

    /// Calls `select` with the working problem of the null model, whose curvature sets the scale of λ. For the Gaussian
    /// family that is the problem itself.
    pub fn with_null_problem(
        &self,
        select: &mut dyn FnMut(Regression<'_>, &Targets<'_>) -> Result<Choice>,
    ) -> Result<Choice> {
        let eta = self.null_model()?.1;
        let targets =
            if self.family == Family::Gaussian { &self.y - &self.offset } else { Array1::zeros(eta.len()) };
        self.with_working(&self.losses(|i| eta[i]).curvatures(), &targets, None, select)
    }

    /// Calls `job` with a decomposition of the weighted fit to `targets`.
    pub fn with_path<R>(
        &self,
        weights: &ArrayRef1<f64>,
        targets: &ArrayRef1<f64>,
        job: impl Fn(&DensePath<'_>, &Targets<'_>) -> Result<R>,
    ) -> Result<R> {
        self.with_working(weights, targets, None, |problem, y| {
            let problem = RealProblem::Regression(problem);
            DensePath::with(problem, y, (&Criterion::leave_one_out(), None), |dense| job(&dense, y))
        })
    }

    /// Returns the leverages of the weighted fit, if a dense factor of the primal form gives them to `tolerance`.
    pub fn leverages(&self, weights: &ArrayRef1<f64>, lambda: f64, tolerance: f64) -> Option<Array1<f64>> {
        (!avoids_primal_factor(&self.training.problem(self.a))).then_some(())?;
        let found = self.with_working(weights, &Array1::zeros(weights.len()), None, |problem, _| {
            let driver =
                Driver::new(RealProblem::Regression(problem), Request::Triangle, None, Purpose::Other)?;
            Ok(driver.leverages(lambda, tolerance))
        });
        found.ok()?
    }

    /// Fits the `response` with these `weights`, within any bounds, to the given `tolerance`. `is_last` receives
    /// the fit and its error, and says whether to retain what the statistics need.
    pub fn solve_working(
        &self,
        weights: &ArrayRef1<f64>,
        response: &WorkingResponse,
        start: Option<WorkingStart<'_>>,
        lambda: f64,
        tolerance: f64,
        is_last: &mut dyn FnMut(&Linear, f64) -> Result<bool>,
    ) -> Result<Working> {
        let heaviest = max_abs(weights);
        if !(heaviest + max_abs(&response.targets)).is_finite() || heaviest == 0.0 {
            return Err(Error::out_of_range("the weighted means of the model do not fit an f64"));
        }
        self.with_working(weights, &response.targets, start.and_then(|start| start.means), |problem, y| {
            let mut driver = Driver::new(
                RealProblem::Regression(problem),
                Request::Auto,
                Some(tolerance),
                Purpose::Other,
            )?;
            driver.guess = Some(&self.guess);
            let answer = match &self.training.controls.bounds {
                Some(bounds) => {
                    let start = start.map(|start| Matrix::vectors(start.x.view()));
                    solve_within(bounds, problem, y.values, lambda, tolerance, start)?
                }
                None => {
                    driver.first_pass(Some(y))?;
                    driver.solve(y, None, lambda, Output::X)?
                }
            };
            let level = y.values.means().map_or(0.0, |level| level[0].rounded()) + response.origin;
            let linear =
                Linear::single(problem.a.means().map(<[_]>::to_vec), answer.x.column(0).to_owned(), level);
            let retained = || {
                Retained::new(&self.training, &driver, &answer.x, lambda, false, &|| {
                    driver.may_need_basis(&answer)
                })
            };
            Ok(Working {
                retained: is_last(&linear, answer.report.error_estimate)?.then(retained).transpose()?,
                linear,
            })
        })
    }
}
