//! The refinement of the coefficients, the intercepts and the residuals of a ridge fit to their tolerance.

use crate::direct::Factored;
use crate::kernel::Precision;
use crate::model::linear::dots;
use crate::model::options::Training;
use crate::plan::{Driver, Output};
use crate::prelude::*;
use crate::problem::{RealProblem, Targets};
use crate::select::{Criterion, DensePath};
use crate::spectral::STATISTIC_TOLERANCE;
use crate::system::{FirstPass, residual_norms};

/// A sparse matrix with m·n up to this, which is 8 MB, may be made dense to get accurate residuals.
const MAX_SPARSE_ROWS: usize = 1 << 20;
/// One correction squares the relative error, so from an error below this it reaches 12 digits.
const CORRECTABLE: f64 = 1e-7;
/// The relative error of a correction is at most this many times that of x, depending on its direction.
const DIRECTION_MARGIN: f64 = 1e3;

/// The means of the columns of A and of y, if there is an intercept.
pub(crate) struct Means {
    pub a: Option<Vec<TripleDouble>>,
    pub y: Option<Vec<TripleDouble>>,
    /// The root mean square of `a`.
    typical: f64,
    /// log₂ of the norms of the centred targets, if a pass has needed them.
    target_logs: Option<Vec<f64>>,
}

impl Means {
    /// Finds the means. If that `is_wanted`, the same pass over A may form the Gram matrix too.
    pub fn new(
        training: &Training,
        a: Matrix<'_>,
        y: Matrix<'_>,
        is_wanted: bool,
    ) -> Result<(Self, Option<FirstPass>)> {
        let problem = training.problem(a);
        RealProblem::Regression(problem).check_targets_shape(&y)?;
        let of_y = training.means("y", y, problem.weights)?;
        let centred = of_y
            .as_deref()
            .filter(|_| is_wanted && problem.weights.is_none())
            .and_then(|means| RealProblem::Regression(problem).targets(y.centred(Some(means))).ok());
        let both = centred.as_ref().and_then(|y| FirstPass::with_means(a, y));
        let target_logs = centred.map(|y| y.log_norms);
        let (a, pass) = match both {
            Some((means, pass)) => (Some(means), Some(pass)),
            None => (training.means("a", a, problem.weights)?, None),
        };
        let rounded: Array1<f64> = a.iter().flatten().map(|mean| mean.rounded()).collect();
        let typical = norm(&rounded) / (rounded.len().max(1) as f64).sqrt();
        Ok((Self { y: of_y, a, typical, target_logs }, pass))
    }

    pub fn of_targets(&self, targets: std::ops::Range<usize>) -> Self {
        Self {
            a: self.a.clone(),
            y: self.y.as_ref().map(|y| y[targets].to_vec()),
            typical: self.typical,
            target_logs: None,
        }
    }

    pub fn centre<'p>(
        &'p self,
        training: &'p Training,
        a: Matrix<'p>,
        y: Matrix<'p>,
    ) -> Result<(RealProblem<'p>, Targets<'p>)> {
        let problem = RealProblem::Regression(training.problem(a.centred(self.a.as_deref())));
        let values = y.centred(self.y.as_deref());
        let targets = match &self.target_logs {
            Some(logs) => Targets { values, log_norms: logs.clone() },
            None => problem.targets(values)?,
        };
        Ok((problem, targets))
    }

    /// Returns ȳ − μ·x in extended precision, where x is the sum of the `words`.
    fn intercept<'x>(&self, target: usize, words: impl IntoIterator<Item = ArrayView1<'x, f64>>) -> f64 {
        let (Some(a), Some(y)) = (&self.a, &self.y) else { return 0.0 };
        let terms = words.into_iter().flat_map(|x| a.iter().zip(x));
        terms.fold(y[target], |rest, (&mean, &x)| rest - mean * x).rounded()
    }
}

/// Coefficients with a bound on the relative error of each column, and the solver that can improve them.
pub(super) struct Coefficients<'m, 'a> {
    means: &'m Means,
    driver: &'m Driver<'a>,
    y: &'m Targets<'m>,
    /// The factor for a λ that all targets share, once it has been made.
    pub factor: Option<Factored<'a>>,
    pub x: Array2<f64>,
    /// The rounding error of x, where a solve in extended precision has found it.
    remainder: Array2<f64>,
    errors: Array1<f64>,
    pub intercepts: Array1<f64>,
    pub lambdas: Vec<f64>,
}

impl<'m, 'a> Coefficients<'m, 'a> {
    pub fn new(
        means: &'m Means,
        driver: &'m Driver<'a>,
        y: &'m Targets<'m>,
        x: Array2<f64>,
        errors: Array1<f64>,
        lambdas: Vec<f64>,
    ) -> Self {
        let intercepts = match means.a.as_deref().zip(means.y.as_deref()) {
            Some((a, y)) => dots(a, x.view(), Precision::TripleDouble)
                .iter()
                .zip(y)
                .map(|(&along, &mean)| (mean - along).rounded())
                .collect(),
            None => Array1::zeros(x.ncols()),
        };
        Self {
            means,
            driver,
            y,
            factor: None,
            remainder: Array2::zeros(x.dim()),
            x,
            errors,
            intercepts,
            lambdas,
        }
    }

    /// Returns whether the means magnify the error of x beyond the tolerance in the intercept.
    fn is_magnified(&self, k: usize, tolerance: f64) -> bool {
        // Rounding errors are not aligned with the means, so the root mean square of the means is the factor.
        let error = self.means.typical * self.errors[k];
        let size = || norm(&self.x.column(k));
        error > tolerance && error * size() > tolerance * size().hypot(self.intercepts[k])
    }

    /// Refines all inaccurate targets at once, which is far cheaper than a solve at each one's λ.
    pub fn correct(&mut self, dense: &DensePath<'_>) {
        let tolerance = self.driver.tolerance;
        let is_doubtful = |&k: &usize| self.errors[k] > tolerance || self.is_magnified(k, tolerance);
        let targets: Vec<_> =
            (0..self.lambdas.len()).filter(is_doubtful).filter(|&k| self.errors[k] < CORRECTABLE).collect();
        let Some(corrections) = dense.corrections(self.y, &self.x, &self.lambdas, &targets) else { return };
        for (&k, correction) in targets.iter().zip(corrections.columns()) {
            let error = norm(&correction) / norm(&self.x.column(k)) * DIRECTION_MARGIN * self.errors[k];
            if error < self.errors[k] {
                self.intercepts[k] = self.means.intercept(k, [self.x.column(k), correction]);
                self.x.column_mut(k).scaled_add(1.0, &correction);
                self.errors[k] = error.max(1e-12 * self.errors[k]);
            }
        }
    }

    /// Solves again for each target whose x or intercept misses the tolerance.
    pub fn settle(&mut self) -> Result<()> {
        let tolerance = self.driver.tolerance;
        let targets = 0..self.lambdas.len();
        self.solve_again(targets.clone().filter(|&k| self.errors[k] > tolerance).collect(), Output::X)?;
        self.solve_again(targets.filter(|&k| self.is_magnified(k, tolerance)).collect(), Output::Remainder)
    }

    /// Returns the residual norms of the exact solution. Where the error of x would show in them, x is found to twice
    /// the digits.
    pub fn residual_norms(&mut self) -> Result<Array1<f64>> {
        let Self { driver, y, .. } = *self;
        let norms = driver.residual_norms(self.x.view(), y);
        let noise = |k: usize| driver.tolerance * driver.design().product_terms(self.x.column(k));
        let doubtful: Vec<usize> = (0..norms.len())
            .filter(|&k| noise(k) > STATISTIC_TOLERANCE.max(driver.tolerance.sqrt() / 10.0) * norms[k])
            .collect();
        if doubtful.is_empty() {
            return Ok(norms);
        }
        // With no more rows than columns, the residual falls with λ below what any rounded x shows. The SVD gives
        // it directly.
        let problem = driver.problem;
        if driver.design().is_short()
            && (problem.a().is_dense() || problem.a().nrows() * problem.a().ncols() <= MAX_SPARSE_ROWS)
            && let Ok(norms) = DensePath::with(problem, y, (&Criterion::gcv(), None), |dense| {
                dense.residual_norms(y, &self.lambdas)
            })
        {
            return Ok(norms);
        }
        self.solve_again(doubtful, Output::Remainder)?;
        let x = Zip::from(&self.x)
            .and(&self.remainder)
            .map_collect(|&x, &rest| TripleDouble::from(x) + rest.into());
        Ok(residual_norms(&driver.design().problem, x.view(), y))
    }

    fn solve_again(&mut self, targets: Vec<usize>, wanted: Output) -> Result<()> {
        let Self { driver, y, .. } = *self;
        let solves_together = targets.len() > 1 || targets.len() == self.lambdas.len();
        let answers = match self.lambdas.first() {
            Some(&lambda) if solves_together && self.lambdas.iter().all(|&other| other == lambda) => {
                vec![(0, driver.solve_again(&mut self.factor, y, driver.rhs(), lambda, wanted))]
            }
            _ => threads::map(targets, |k| (k, driver.solve(y, Some(k), self.lambdas[k], wanted))),
        };
        for (first, answer) in answers {
            let answer = answer?;
            for (j, x) in answer.x.axis_iter(Axis(1)).enumerate() {
                let remainder = answer.remainder.as_ref().map(|remainder| remainder.column(j));
                self.intercepts[first + j] =
                    self.means.intercept(first + j, [x].into_iter().chain(remainder));
                self.errors[first + j] = answer.report.error_estimate;
                self.x.column_mut(first + j).assign(&x);
                remainder.inspect(|remainder| self.remainder.column_mut(first + j).assign(remainder));
            }
        }
        Ok(())
    }
}
