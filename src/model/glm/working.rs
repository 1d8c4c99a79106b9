//! The weighted ridge problem that stands for the cost near one point.

use std::sync::Arc;

use super::sample::{Sample, column};
use crate::kernel::means_of;
use crate::model::linear::Linear;
use crate::model::options::Controls;
use crate::model::retained::{Retained, Withheld};
use crate::plan::{Driver, Output, Request};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, Targets, is_wide};
use crate::select::{Criterion, DensePath};

pub(crate) struct Working {
    pub linear: Linear,
    /// Made only if `is_last` said so.
    pub retained: Option<Retained>,
}

type ColumnMeans = Option<Vec<TripleDouble>>;

impl Sample<'_> {
    /// The weighted means of the columns and of `targets`, if there is an intercept.
    fn means(
        &self,
        weights: &ArrayRef1<f64>,
        targets: &ArrayRef1<f64>,
        near: Option<&[TripleDouble]>,
    ) -> Result<(ColumnMeans, ColumnMeans)> {
        let centre = |name, matrix| {
            self.training.has_intercept.then(|| means_of(name, matrix, Some(column(weights)))).transpose()
        };
        let means = match near.and_then(|near| self.a.column_means_near(near, weights.view())) {
            None => centre("a", self.a)?,
            means => means,
        };
        Ok((means, centre("y", column(targets))?))
    }

    fn centred<'p>(
        &'p self,
        (weights, targets): (&'p ArrayRef1<f64>, &'p ArrayRef1<f64>),
        (means, level): (&'p ColumnMeans, &'p ColumnMeans),
    ) -> Result<(Regression<'p>, Targets<'p>)> {
        let problem = self.training.problem(self.a.centred(means.as_deref()));
        let problem = Regression { weights: Some(column(weights)), ..problem };
        Ok((problem, RealProblem::Regression(problem).targets(column(targets).centred(level.as_deref()))?))
    }

    /// What `job` makes of the centred problem of the weighted fit to `targets`.
    pub fn with_working<R>(
        &self,
        weights: &ArrayRef1<f64>,
        targets: &ArrayRef1<f64>,
        job: impl FnOnce(Regression<'_>, &Targets<'_>) -> Result<R>,
    ) -> Result<R> {
        let (means, level) = self.means(weights, targets, None)?;
        let (problem, y) = self.centred((weights, targets), (&means, &level))?;
        job(problem, &y)
    }

    /// The same for its path.
    pub fn with_path<R>(
        &self,
        weights: &ArrayRef1<f64>,
        targets: &ArrayRef1<f64>,
        job: impl Fn(&DensePath<'_>, &Targets<'_>) -> Result<R>,
    ) -> Result<R> {
        self.with_working(weights, targets, |problem, y| {
            let problem = RealProblem::Regression(problem);
            DensePath::with(problem, y, (&Criterion::leave_one_out(), None), |dense| job(&dense, y))
        })
    }

    /// The leverages of the weighted fit, if a dense factor of the primal form gives them to `tolerance`.
    pub fn leverages(&self, weights: &ArrayRef1<f64>, lambda: f64, tolerance: f64) -> Option<Array1<f64>> {
        (!is_wide(self.a.nrows(), self.a.ncols())).then_some(())?;
        let found = self.with_working(weights, &Array1::zeros(weights.len()), |problem, _| {
            let driver =
                Driver::new(RealProblem::Regression(problem), Request::Triangle, None, Purpose::Other)?;
            Ok(driver.leverages(lambda, tolerance))
        });
        found.ok()?
    }

    /// Fits `targets` + `origin` with these `weights` and within any bounds, to the given tolerance. `near` holds the means for
    /// weights within a small factor of these, if they are known. `is_last` gets the fit and its error.
    pub fn solve_working(
        &self,
        weights: &ArrayRef1<f64>,
        (targets, origin): &(Array1<f64>, f64),
        (near, start): (Option<&[TripleDouble]>, Option<&Linear>),
        lambda: f64,
        tolerance: f64,
        is_last: impl FnOnce(&Linear, f64) -> Result<bool>,
    ) -> Result<Working> {
        let heaviest = max_abs(weights);
        if !(heaviest + max_abs(targets)).is_finite() || heaviest == 0.0 {
            return Err(Error::out_of_range("the weighted means of the model do not fit an f64"));
        }
        let (means, level) = self.means(weights, targets, near)?;
        let (problem, y) = self.centred((weights, targets), (&means, &level))?;
        let mut driver =
            Driver::new(RealProblem::Regression(problem), Request::Auto, Some(tolerance), Purpose::Other)?;
        driver.guess = Some(&self.guess);
        let (answer, is_held) = match &self.training.controls.bounds {
            Some(bounds) => {
                let start = start.map(|start| Matrix::vectors(start.x.view()));
                Controls::solve_bounded(bounds, problem, y.values, lambda, (tolerance, start))?
            }
            None => {
                driver.first_pass(Some(&y))?;
                (driver.solve(&y, None, lambda, Output::X)?, false)
            }
        };
        let (x, error) = (answer.x.index_axis(Axis(1), 0).to_owned(), answer.report.error_estimate);
        let linear =
            Linear::single(means.clone(), x, level.as_ref().map_or(0.0, |level| level[0].rounded()) + origin);
        let retained = || match is_held {
            true => Ok(Retained::nothing(Arc::clone(&self.training), Withheld::OnBound)),
            false => Retained::new(&self.training, &driver, lambda, false, || driver.may_need_basis(&answer)),
        };
        Ok(Working { retained: is_last(&linear, error)?.then(retained).transpose()?, linear })
    }

    /// What the statistics need with these `weights`, and the means that it is about.
    pub fn retained(&self, weights: &ArrayRef1<f64>, lambda: f64) -> Result<(Linear, Retained)> {
        let free =
            self.reweighted(self.weights.clone(), Controls { statistics: true, ..Controls::default() });
        let working = free.solve_working(
            weights,
            &(Array1::zeros(weights.len()), 0.0),
            (None, None),
            lambda,
            1e-6,
            |_, _| Ok(true),
        )?;
        Ok((working.linear, working.retained.expect("it was asked for")))
    }
}
