//! From the data to the coefficients.

use std::sync::Arc;

use crate::auto::{Driver, Output};
use crate::equations::{WeightedRows, residual_norms};
use crate::kernel::means_of;
use crate::model::linear::Linear;
use crate::model::options::LambdaChoice;
use crate::model::options::Training;
use crate::model::uncertainty::Uncertainty;
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Targets};
use crate::select::DensePath;
use crate::solution::Selection;
use crate::spectral::STATISTIC_TOLERANCE;

/// Norms of the same y differ by less, whatever the order of the sum.
const SAME_NORM: f64 = 1e-9;
/// The entries of a dense factor, 8 MB, that a fit to sparse data may keep.
const MAX_SPARSE_ROOT: usize = 1 << 20;
/// One correction squares the error, so from this it reaches 12 digits.
const CORRECTABLE: f64 = 1e-7;
/// The relative error of a correction is that of x, times up to this for its direction.
const DIRECTION_MARGIN: f64 = 1e3;

/// A fit with its element type erased.
#[derive(Clone, Debug)]
pub(crate) struct RidgeEstimate {
    pub linear: Linear,
    pub uncertainty: Arc<Uncertainty>,
    pub lambdas: Array1<f64>,
    /// Empty if λ was fixed.
    pub selections: Vec<Selection>,
    /// The weighted norms of the residuals, and of the centred targets.
    pub residual_norms: Array1<f64>,
    pub target_norms: Array1<f64>,
}

impl RidgeEstimate {
    pub fn check_same_targets(&self, problem: &RealProblem<'_>, y: &Targets<'_>) -> Result<()> {
        let norms = weighted_norms(problem, y)?;
        let agree =
            |(found, fitted): (&f64, &f64)| found == fitted || (found - fitted).abs() <= SAME_NORM * fitted;
        match norms.len() == self.target_norms.len() && norms.iter().zip(&self.target_norms).all(agree) {
            true => Ok(()),
            false => Err(invalid!("y", "is not the one that the model was fitted to")),
        }
    }
}

fn weighted_norms(problem: &RealProblem<'_>, y: &Targets<'_>) -> Result<Array1<f64>> {
    let logs = match problem {
        RealProblem::Regression(problem) if problem.weights.is_some() => {
            WeightedRows::of(problem)?.log_norms(&y.values)
        }
        _ => y.log_norms.clone(),
    };
    match Array1::from(logs).exp2() {
        norms if norms.iter().all(|norm| norm.is_finite()) => Ok(norms),
        _ => Err(Error::out_of_range("the weighted norm of `y` is too large for an f64")),
    }
}

/// The means of the columns of A and of y, if there is an intercept.
pub(crate) struct Means {
    pub a: Option<Vec<TripleDouble>>,
    y: Option<Vec<TripleDouble>>,
    /// The root mean square of `a`.
    typical: f64,
}

impl Means {
    pub fn new(training: &Training, a: Matrix<'_>, y: Matrix<'_>) -> Result<Self> {
        let problem = training.problem(a);
        RealProblem::Regression(problem).check_targets_shape(&y)?;
        let of = |name, matrix| {
            training.has_intercept.then(|| means_of(name, matrix, problem.weights)).transpose()
        };
        let (y, a) = (of("y", y)?, of("a", a)?);
        let rounded: Array1<f64> = a.iter().flatten().map(|mean| mean.rounded()).collect();
        Ok(Self { y, a, typical: norm(&rounded) / (rounded.len().max(1) as f64).sqrt() })
    }

    pub fn centre<'p>(
        &'p self,
        training: &'p Training,
        a: Matrix<'p>,
        y: Matrix<'p>,
    ) -> Result<(RealProblem<'p>, Targets<'p>)> {
        let problem = RealProblem::Regression(training.problem(a.centred(self.a.as_deref())));
        Ok((problem, problem.targets(y.centred(self.y.as_deref()))?))
    }

    /// ȳ − μ·x, for the words of x.
    fn intercept<'x>(&self, target: usize, words: impl IntoIterator<Item = ArrayView1<'x, f64>>) -> f64 {
        let (Some(a), Some(y)) = (&self.a, &self.y) else { return 0.0 };
        let terms = words.into_iter().flat_map(|x| a.iter().zip(x));
        terms.fold(y[target], |rest, (&mean, &x)| rest - mean * x).rounded()
    }
}

pub(crate) fn estimate(
    training: &Training,
    a: Matrix<'_>,
    y: Matrix<'_>,
    choice: &LambdaChoice,
    per_target: bool,
) -> Result<RidgeEstimate> {
    match choice {
        LambdaChoice::Fixed(lambda) => check::nonnegative_number("lambda", *lambda)?,
        LambdaChoice::Tuned(criterion) => criterion.check()?,
    }
    // The statistics need the residuals of x before it is rounded to single precision.
    let [a, y] = [a, y].map(|matrix| matrix.with_epsilon(f64::EPSILON));
    let (means, count) = (Means::new(training, a, y)?, y.ncols());
    let (problem, y) = means.centre(training, a, y)?;
    let target_norms = weighted_norms(&problem, &y)?;
    let uncertainty =
        |root, modes| Uncertainty::new(training.clone(), root, training.root_of_total_weight(), modes);
    let (found, selections, residual_norms, uncertainty) = match choice {
        &LambdaChoice::Fixed(lambda) => {
            let driver = Driver::for_targets(problem, &y, None)?;
            let answer = driver.solve(&y, None, lambda, Output::X)?;
            let mut uncertainty =
                uncertainty(affords_root(&problem).then(|| driver.root()).transpose()?, None);
            if driver.may_need_basis(&answer) {
                uncertainty = uncertainty.with_basis_if_needed(&driver.design().problem, lambda);
            }
            let errors = Array1::from_elem(count, answer.report.error_estimate);
            let mut found =
                Coefficients::new(&means, answer.x, errors, vec![lambda; count]).settled(&driver, &y)?;
            let residual_norms = found.residual_norms(&driver, &y)?;
            (found, Vec::new(), residual_norms, uncertainty)
        }
        LambdaChoice::Tuned(criterion) => {
            problem.check_dense(Purpose::Other)?;
            let dense = DensePath::new(problem, &y, None)?;
            let selections: Vec<_> =
                dense.select(criterion, !per_target, &y)?.into_iter().cycle().take(count).collect();
            let lambdas: Vec<f64> = selections.iter().map(Selection::lambda).collect();
            let (x, errors) = dense.path.filtered(&lambdas);
            let residual_norms = dense.residual_norms(&y, &lambdas)?;
            let least = lambdas.iter().copied().fold(f64::MAX, f64::min);
            let found = Coefficients::new(&means, x, errors + y.values.epsilon() / 2.0, lambdas);
            let found = found.corrected(&dense, &y).settled(&dense.driver, &y)?;
            let uncertainty = uncertainty(Some(dense.path.root), Some(dense.path.modes));
            (
                found,
                selections,
                residual_norms,
                uncertainty.with_basis_if_needed(&dense.driver.design().problem, least),
            )
        }
    };
    if !residual_norms.iter().all(|norm| norm.is_finite()) {
        return Err(Error::out_of_range("a fitted value is too large for an f64"));
    }
    let Coefficients { x, intercepts, lambdas, .. } = found;
    let levels = (0..count).map(|k| means.y.as_ref().map_or(0.0, |y| y[k].rounded())).collect();
    Ok(RidgeEstimate {
        linear: Linear { means: means.a, x, levels, intercepts },
        uncertainty: Arc::new(uncertainty),
        lambdas: lambdas.into(),
        selections,
        residual_norms,
        target_norms,
    })
}

/// The root is n×n, or a dense copy of A if that is short. Beside a sparse solve it must be cheap.
fn affords_root(problem: &RealProblem<'_>) -> bool {
    let (m, n) = (problem.a().nrows(), problem.a().ncols());
    !problem.a().is_sparse() || (problem.is_cheap_as_dense() && m.min(n) * n <= MAX_SPARSE_ROOT)
}

/// Coefficients, with a bound on the relative error of each column.
struct Coefficients<'m> {
    means: &'m Means,
    x: Array2<f64>,
    /// What rounding x lost, where that was found.
    remainder: Array2<f64>,
    errors: Array1<f64>,
    intercepts: Array1<f64>,
    lambdas: Vec<f64>,
}

impl<'m> Coefficients<'m> {
    fn new(means: &'m Means, x: Array2<f64>, errors: Array1<f64>, lambdas: Vec<f64>) -> Self {
        let intercepts = x.axis_iter(Axis(1)).enumerate().map(|(k, x)| means.intercept(k, [x])).collect();
        Self { means, remainder: Array2::zeros(x.dim()), x, errors, intercepts, lambdas }
    }

    /// Whether the means magnify the error of x, in the intercept, beyond the tolerance.
    fn is_magnified(&self, k: usize, tolerance: f64) -> bool {
        // Rounding errors do not line up with the means, so each counts for its share.
        let (size, means) = (norm(&self.x.column(k)), self.means.typical);
        means * self.errors[k] * size > tolerance * size.hypot(self.intercepts[k])
    }

    /// Refines all doubtful targets at once, which is far cheaper than a solve at each one's λ.
    fn corrected(mut self, dense: &DensePath<'_>, y: &Targets<'_>) -> Self {
        let tolerance = dense.driver.tolerance;
        let is_doubtful = |&k: &usize| self.errors[k] > tolerance || self.is_magnified(k, tolerance);
        let targets: Vec<_> =
            (0..self.lambdas.len()).filter(is_doubtful).filter(|&k| self.errors[k] < CORRECTABLE).collect();
        let Some(corrections) = dense.corrections(y, &self.x, &self.lambdas, &targets) else { return self };
        for (&k, correction) in targets.iter().zip(corrections.columns()) {
            let error = norm(&correction) / norm(&self.x.column(k)) * DIRECTION_MARGIN * self.errors[k];
            if error < self.errors[k] {
                self.intercepts[k] = self.means.intercept(k, [self.x.column(k), correction]);
                self.x.column_mut(k).scaled_add(1.0, &correction);
                self.errors[k] = error.max(1e-12 * self.errors[k]);
            }
        }
        self
    }

    /// Solves again wherever x or the intercept misses the tolerance.
    fn settled(mut self, driver: &Driver<'_>, y: &Targets<'_>) -> Result<Self> {
        let (tolerance, count) = (driver.tolerance, self.lambdas.len());
        let rough = (0..count).filter(|&k| self.errors[k] > tolerance).collect();
        self.solve_again(driver, y, rough, Output::X)?;
        let magnified = (0..count).filter(|&k| self.is_magnified(k, tolerance)).collect();
        self.solve_again(driver, y, magnified, Output::Remainder)?;
        Ok(self)
    }

    /// Those of the exact solution. Where the error of x would show in them, it is solved to twice the digits.
    fn residual_norms(&mut self, driver: &Driver<'_>, y: &Targets<'_>) -> Result<Array1<f64>> {
        let norms = driver.residual_norms(self.x.view(), y);
        let noise = |k: usize| driver.tolerance * driver.design().product_terms(self.x.column(k));
        let doubtful: Vec<usize> =
            (0..norms.len()).filter(|&k| noise(k) > STATISTIC_TOLERANCE * norms[k]).collect();
        if doubtful.is_empty() {
            return Ok(norms);
        }
        // With no more rows than columns the residual falls with λ, beyond what any x shows. The modes have it.
        let problem = driver.problem;
        if driver.design().is_short()
            && affords_root(&problem)
            && let Ok(norms) =
                DensePath::new(problem, y, None).and_then(|dense| dense.residual_norms(y, &self.lambdas))
        {
            return Ok(norms);
        }
        self.solve_again(driver, y, doubtful, Output::Remainder)?;
        let x = Zip::from(&self.x)
            .and(&self.remainder)
            .map_collect(|&x, &rest| TripleDouble::from(x) + rest.into());
        Ok(residual_norms(&driver.design().problem, x.view(), y))
    }

    fn solve_again(
        &mut self,
        driver: &Driver<'_>,
        y: &Targets<'_>,
        targets: Vec<usize>,
        wanted: Output,
    ) -> Result<()> {
        let is_shared = targets.len() > 1 && self.lambdas.iter().all(|&lambda| lambda == self.lambdas[0]);
        let columns = if is_shared { vec![None] } else { targets.into_iter().map(Some).collect() };
        let solve = |column: Option<usize>| {
            let first = column.unwrap_or(0);
            driver.solve(y, column, self.lambdas[first], wanted).map(|answer| (first, answer))
        };
        for solved in threads::map(columns, solve) {
            let (first, answer) = solved?;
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
