//! The fitting of a ridge model.

use std::ops::Range;
use std::sync::Arc;

use ndarray::concatenate;

use super::coefficients::{Coefficients, Means};
use crate::krylov::Guess;
use crate::model::linear::Linear;
use crate::model::options::{Training, solve_within};
use crate::model::retained::{Retained, Withheld, root_weight};
use crate::model::uncertainty::Uncertainty;
use crate::plan::{Driver, Output, Request};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, Targets};
use crate::select::{
    Criterion, DensePath, LambdaChoice, Response, TrainingRows, select_by_refits, select_terms,
    select_without_decomposition,
};
use crate::solution::Selection;
use crate::system::{FirstPass, WeightedRows, residual_norms};

/// Two norms of the same y differ by less than this fraction, whatever the order of summation.
const SAME_NORM: f64 = 1e-9;

/// A fit with its element type erased.
#[derive(Clone, Debug)]
pub(crate) struct RidgeEstimate {
    pub linear: Linear,
    pub retained: Arc<Retained>,
    pub lambdas: Array1<f64>,
    /// Empty if λ was fixed.
    pub selections: Vec<Selection>,
    /// The weighted norms of the residuals, and of the centred targets.
    pub residual_norms: Array1<f64>,
    pub target_norms: Array1<f64>,
    /// Whether `serde` may write the training rows.
    pub saves_data: bool,
}

impl RidgeEstimate {
    /// Returns whether the targets differ in the λ of a term.
    pub fn has_own_penalties(&self) -> bool {
        self.selections.iter().any(|selection| selection.terms != self.selections[0].terms)
    }

    pub fn target(&self, k: usize) -> Result<Self> {
        let [lambdas, residual_norms, target_norms] =
            [&self.lambdas, &self.residual_norms, &self.target_norms].map(|all| all.select(Axis(0), &[k]));
        let retained = match k > 0 && self.has_own_penalties() {
            true => {
                let training = self
                    .retained
                    .training
                    .with_lambdas(&self.selections[k].term_lambdas(), self.linear.x.nrows())?;
                Arc::new(self.retained.with_training(Arc::new(training)))
            }
            false => Arc::clone(&self.retained),
        };
        let selections = self.selections.get(k).cloned().into_iter().collect();
        Ok(Self {
            linear: self.linear.target(k),
            retained,
            lambdas,
            selections,
            residual_norms,
            target_norms,
            saves_data: self.saves_data,
        })
    }

    /// Collects the columns that `job` gives for the targets. It gets all at once if they share their penalty, and
    /// otherwise one at a time.
    pub fn by_penalty(
        &self,
        job: impl Fn(&Self, Range<usize>) -> Result<Array2<f64>>,
    ) -> Result<Array2<f64>> {
        if !self.has_own_penalties() {
            return job(self, 0..self.lambdas.len());
        }
        let columns: Vec<_> =
            (0..self.lambdas.len()).map(|k| job(&self.target(k)?, k..k + 1)).collect::<Result<_>>()?;
        Ok(Array2::from_shape_fn((columns[0].nrows(), columns.len()), |(i, k)| columns[k][(i, 0)]))
    }

    /// Checks `a` for the statistics that take the training data again.
    pub fn check_same_matrix(&self, a: Matrix<'_>) -> Result<()> {
        match self.retained.withheld() {
            Some(why @ Withheld::OnBound) => Err(why.error()),
            _ => self.retained.training.check_is_same(a, self.linear.x.nrows()),
        }
    }

    pub fn check_same_targets(&self, problem: &RealProblem<'_>, y: &Targets<'_>) -> Result<()> {
        let norms = weighted_norms(problem, y)?;
        let agree =
            |(found, fitted): (&f64, &f64)| found == fitted || (found - fitted).abs() <= SAME_NORM * fitted;
        match norms.len() == self.target_norms.len() && norms.iter().zip(&self.target_norms).all(agree) {
            true => Ok(()),
            false => {
                Err(invalid!("y", "is not the one that the model was fitted to; pass the training data"))
            }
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

pub(crate) fn estimate(
    training: &Training,
    a: Matrix<'_>,
    y: Matrix<'_>,
    choice: &LambdaChoice,
    per_target: bool,
) -> Result<RidgeEstimate> {
    match choice {
        LambdaChoice::Fixed(lambda) => check::nonnegative_number("lambda", *lambda)?,
        LambdaChoice::Tuned(criterion) => criterion.check().and_then(|()| check::sides("a", &a))?,
    }
    // The statistics need the residuals of x before it is rounded to single precision.
    let [a, y] = [a, y].map(|matrix| matrix.with_epsilon(f64::EPSILON));
    let is_one_pass = matches!(choice, LambdaChoice::Fixed(_)) && training.controls.bounds.is_none();
    let (means, pass) = Means::new(training, a, y, is_one_pass)?;
    let count = y.ncols();
    let training = &Arc::new(training.clone());
    let (problem, y) = means.centre(training, a, y)?;
    let target_norms = weighted_norms(&problem, &y)?;
    let task = Task { training, means: &means, problem, y: &y, pass: pass.as_ref() };
    let Solved { x, intercepts, lambdas, selections, residual_norms, retained } = match choice {
        &LambdaChoice::Fixed(lambda) => task.solve(vec![lambda; count], true)?,
        LambdaChoice::Tuned(criterion) => task.tune(criterion, per_target).map_err(Error::of_tuned_call)?,
    };
    if !residual_norms.iter().all(|norm| norm.is_finite()) {
        return Err(Error::out_of_range("a fitted value is too large for an f64"));
    }

    let levels = (0..count).map(|k| means.y.as_ref().map_or(0.0, |y| y[k].rounded())).collect();
    Ok(RidgeEstimate {
        linear: Linear { means: means.a, x, levels, intercepts },
        retained: Arc::new(retained),
        lambdas: lambdas.into(),
        selections,
        residual_norms,
        target_norms,
        saves_data: false,
    })
}

/// The centred problem of a fit.
#[derive(Clone, Copy)]
struct Task<'t> {
    training: &'t Arc<Training>,
    means: &'t Means,
    problem: RealProblem<'t>,
    y: &'t Targets<'t>,
    pass: Option<&'t FirstPass>,
}

struct Solved {
    x: Array2<f64>,
    intercepts: Array1<f64>,
    lambdas: Vec<f64>,
    /// Empty if λ was fixed.
    selections: Vec<Selection>,
    residual_norms: Array1<f64>,
    retained: Retained,
}

impl Solved {
    fn new(
        Coefficients { x, intercepts, lambdas, .. }: Coefficients<'_, '_>,
        residual_norms: Array1<f64>,
        retained: Retained,
    ) -> Self {
        Self { x, intercepts, lambdas, selections: Vec::new(), residual_norms, retained }
    }
}

fn least(lambdas: &[f64]) -> f64 {
    lambdas.iter().copied().fold(f64::MAX, f64::min)
}

impl<'t> Task<'t> {
    fn regression(&self) -> Regression<'t> {
        self.training.problem(self.problem.a())
    }

    /// Solves with a λ for each target. `is_given` says that they were not tuned.
    fn solve(&self, lambdas: Vec<f64>, is_given: bool) -> Result<Solved> {
        let guess = Guess::default();
        let mut driver =
            Driver::new(self.problem, Request::Auto, self.training.controls.tolerance, Purpose::Other)?;
        driver.guess = (lambdas.len() == 1).then_some(&guess);
        self.pass.map_or(Ok(()), |pass| driver.adopt(self.y, pass))?;
        self.solve_by(driver, lambdas, is_given)
    }

    fn solve_by(&self, driver: Driver<'_>, lambdas: Vec<f64>, is_given: bool) -> Result<Solved> {
        let Self { training, means, problem, y, .. } = *self;
        let count = lambdas.len();
        let lambda = least(&lambdas);
        let is_shared = lambdas.iter().all(|&lambda| lambda == lambdas[0]);
        let mut x = Array2::zeros((problem.a().ncols(), count));
        if let Some(bounds) = &training.controls.bounds {
            for columns in threads::blocks(0..count, if is_shared { count.max(1) } else { 1 }) {
                let part = y.values.columns(columns.clone());
                let answer = solve_within(
                    bounds,
                    self.regression(),
                    part,
                    lambdas[columns.start],
                    driver.tolerance,
                    None,
                )?;
                x.slice_mut(s![.., columns]).assign(&answer.x);
            }
            let retained = Retained::new(training, &driver, &x, lambda, is_given, &|| true)?;
            let residual_norms = residual_norms(&self.regression(), x.mapv(TripleDouble::from).view(), y);
            let found = Coefficients::new(means, &driver, y, x, Array1::zeros(count), lambdas);
            return Ok(Solved::new(found, residual_norms, retained));
        }
        driver.first_pass(Some(y))?;
        let mut factor = None;
        let solve = || driver.solve_again(&mut factor, y, driver.rhs(), lambda, Output::X);
        let answer = (is_shared && count > 0).then(solve).transpose()?;
        let is_doubtful = || answer.as_ref().is_none_or(|answer| driver.may_need_basis(answer));
        let retained = Retained::new(training, &driver, &x, lambda, is_given, &is_doubtful)?;
        let (x, error) = answer.map_or((x, f64::INFINITY), |answer| (answer.x, answer.report.error_estimate));
        let mut found = Coefficients::new(means, &driver, y, x, Array1::from_elem(count, error), lambdas);
        found.factor = factor;
        found.settle()?;
        let residual_norms = found.residual_norms()?;
        Ok(Solved::new(found, residual_norms, retained))
    }

    fn tune(&self, criterion: &Criterion, per_target: bool) -> Result<Solved> {
        if !self.training.terms.is_empty() {
            return self.tune_terms(criterion, per_target);
        }
        let rows = TrainingRows {
            problem: self.regression(),
            has_intercept: self.training.has_intercept,
            y: self.y.values,
            response: Response::Squares,
            has_leverages: self.training.controls.bounds.is_none(),
        };
        let (selections, solved) =
            criterion.tune_squares(&rows, |criterion| self.tune_by(criterion, per_target))?;
        Ok(Solved { selections, ..solved })
    }

    fn tune_by(&self, criterion: &Criterion, per_target: bool) -> Result<(Vec<Selection>, Solved)> {
        let problem = self.problem;
        let y = self.y;
        let bounds = self.training.controls.bounds.as_ref();
        let for_each = |selections: Vec<Selection>| -> (Vec<Selection>, Vec<f64>) {
            selections
                .into_iter()
                .cycle()
                .take(y.values.ncols())
                .map(|selection| (selection.clone(), selection.lambda))
                .unzip()
        };
        let is_refitted = bounds.is_some() && criterion.has_folds();
        let select = |y: &Targets<'_>| match is_refitted {
            true => select_by_refits(self.regression(), y.values, criterion, bounds).map(Some),
            false => select_without_decomposition(problem, y, criterion),
        };
        let selections: Option<Vec<_>> = match per_target && y.values.ncols() > 0 {
            true => (0..y.values.ncols()).map(|k| select(&y.column(k))).collect::<Result<_>>()?,
            false => select(y)?.map(|selection| vec![selection]),
        };
        if let Some((selections, lambdas)) = selections.map(for_each) {
            return Ok((selections, self.solve(lambdas, false)?));
        }
        DensePath::with(problem, y, (criterion, None), |mut dense| {
            dense.driver.tolerance = self.training.controls.tolerance.unwrap_or(dense.driver.tolerance);
            let (selections, lambdas) = for_each(dense.select(criterion, !per_target, y)?);
            Ok((
                selections,
                if bounds.is_some() { self.solve(lambdas, false)? } else { self.on_path(dense, lambdas)? },
            ))
        })
    }

    fn tune_terms(&self, criterion: &Criterion, per_target: bool) -> Result<Solved> {
        let a = self.problem.a();
        let n = self.problem.a().ncols();
        let count = self.y.values.ncols();
        let terms = self.training.each_term(n)?;
        let forms: Vec<_> = terms.iter().map(|term| term.form()).collect();
        let found = select_terms(self.regression(), self.y, &forms, criterion, per_target && count > 1)?;
        // The fit keeps the data once, with the penalty of its first target.
        let solve = |(k, selection): (usize, &Selection)| {
            let lambdas = selection.term_lambdas();
            let columns = if found.selections.len() == 1 { 0..count } else { k..k + 1 };
            let mut training = self.training.with_lambdas(&lambdas, n)?;
            training.controls.statistics &= k == 0;
            let training = &Arc::new(training);
            let means = &self.means.of_targets(columns.clone());
            let y = &Targets::unchecked(self.y.values.columns(columns.clone()));
            let task = Task {
                training,
                means,
                problem: RealProblem::Regression(training.problem(a)),
                y,
                pass: None,
            };
            let driver = found.kernels.as_ref().and_then(|kernels| {
                Driver::of_kernel(task.regression(), kernels.combined(&lambdas)?, training.controls.tolerance)
            });
            let quick = driver.and_then(|driver| task.solve_by(driver, vec![1.0; columns.len()], false).ok());
            quick.map_or_else(|| task.solve(vec![1.0; columns.len()], false), Ok)
        };
        let mut parts = threads::map(found.selections.iter().enumerate().collect(), solve).into_iter();
        let mut all = parts.next().expect("there is a selection")?;
        for part in parts {
            let part = part?;
            all.x.push_column(part.x.column(0)).expect("the targets have the same coefficients");
            all.intercepts = concatenate![Axis(0), all.intercepts, part.intercepts];
            all.residual_norms = concatenate![Axis(0), all.residual_norms, part.residual_norms];
            all.lambdas.push(1.0);
            if let Some(why @ Withheld::OnBound) = part.retained.withheld() {
                all.retained = Retained::nothing(all.retained.training, why);
            }
        }
        Ok(Solved { selections: found.selections.into_iter().cycle().take(count).collect(), ..all })
    }

    fn on_path(&self, dense: DensePath<'_>, lambdas: Vec<f64>) -> Result<Solved> {
        let Self { training, means, y, .. } = *self;
        let lambda = least(&lambdas);
        let residual_norms = dense.residual_norms(y, &lambdas)?;
        let (x, errors) = dense.filtered(y, &lambdas);
        let mut found =
            Coefficients::new(means, &dense.driver, y, x, errors + y.values.epsilon() / 2.0, lambdas);
        found.correct(&dense);
        found.settle()?;
        // The factor is freed before the statistics take their own memory.
        found.factor = None;
        let retained = if dense.is_dual || !training.controls.statistics {
            Retained::new(training, &dense.driver, &found.x, lambda, false, &|| true)?
        } else {
            let problem = self.regression();
            let path = dense.path;
            let modes = Some(path.modes).filter(|modes| !modes.is_provisional);
            let uncertainty = Uncertainty::new(Arc::clone(training), path.root, root_weight(&problem), modes);
            Retained::of_factor(uncertainty.with_basis_if_needed(&problem, lambda))
        };
        Ok(Solved::new(found, residual_norms, retained))
    }
}
