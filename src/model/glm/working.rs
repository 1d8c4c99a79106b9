//! The weighted ridge problem that stands for the cost near one point.

use super::sample::{Sample, column};
use crate::auto::{Driver, Output};
use crate::kernel::means_of;
use crate::model::linear::Linear;
use crate::model::uncertainty::Uncertainty;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression, Targets};
use crate::select::DensePath;

pub(crate) struct Working {
    pub linear: Linear,
    /// Made only if `wants_uncertainty` said so.
    pub uncertainty: Option<Uncertainty>,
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
    ) -> Result<(RealProblem<'p>, Targets<'p>)> {
        let problem = self.training.problem(self.a.centred(means.as_deref()));
        let problem = RealProblem::Regression(Regression { weights: Some(column(weights)), ..problem });
        Ok((problem, problem.targets(column(targets).centred(level.as_deref()))?))
    }

    /// Each of `targets`, less its prediction by the weighted fit to the other rows.
    pub fn held_out_residuals(
        &self,
        weights: &ArrayRef1<f64>,
        targets: &ArrayRef1<f64>,
        lambda: f64,
    ) -> Result<Array1<f64>> {
        let (means, level) = self.means(weights, targets, None)?;
        let (problem, y) = self.centred((weights, targets), (&means, &level))?;
        Ok(DensePath::new(problem, &y, None)?.hold_out(&y, &[lambda])?.remove_axis(Axis(1)))
    }

    /// Fits `targets` with these `weights`, through the Gram kernel and to the given tolerance. `near`
    /// holds the means for weights within a small factor of these, if they are known.
    pub fn solve_working(
        &self,
        (weights, targets): (&ArrayRef1<f64>, &ArrayRef1<f64>),
        near: Option<&[TripleDouble]>,
        lambda: f64,
        tolerance: f64,
        wants_uncertainty: impl FnOnce(&Linear, f64) -> Result<bool>,
    ) -> Result<Working> {
        let heaviest = max_abs(weights);
        if !(heaviest + max_abs(targets)).is_finite() || heaviest == 0.0 {
            return Err(Error::out_of_range("the weighted means of the model do not fit an f64"));
        }
        let (means, level) = self.means(weights, targets, near)?;
        let (problem, y) = self.centred((weights, targets), (&means, &level))?;
        let driver = Driver::for_targets(problem, &y, Some(tolerance))?;
        let answer = driver.solve(&y, None, lambda, Output::X)?;
        let (x, error) = (answer.x.index_axis(Axis(1), 0).to_owned(), answer.report.error_estimate);
        let linear = Linear::single(means.clone(), x, level.as_ref().map_or(0.0, |level| level[0].rounded()));
        let uncertainty = || {
            let plain =
                Uncertainty::new(self.training.clone(), Some(driver.root()?), norm(&weights.sqrt()), None);
            Ok(if driver.may_need_basis(&answer) {
                plain.with_basis_if_needed(&driver.design().problem, lambda)
            } else {
                plain
            })
        };
        let uncertainty = wants_uncertainty(&linear, error)?.then(uncertainty).transpose()?;
        Ok(Working { linear, uncertainty })
    }

    /// The uncertainty that these `weights` leave, and the means that it is about.
    pub fn uncertainty(&self, weights: &ArrayRef1<f64>, lambda: f64) -> Result<(Linear, Uncertainty)> {
        let working =
            self.solve_working((weights, &Array1::zeros(weights.len())), None, lambda, 1e-6, |_, _| {
                Ok(true)
            })?;
        Ok((working.linear, working.uncertainty.expect("it was asked for")))
    }
}
