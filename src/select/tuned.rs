//! `solve_tuned`: the choice of an evaluator for a problem of any size, the search for λ, and the solve at that λ.

use super::copies::{merged_copies, with_copies_merged};
use super::criterion::{Criterion, Rule};
use super::dense::DensePath;
use super::factors::select_on_factors;
use super::modal::select_on_modes;
use super::path::ScoresOnly;
use super::projection::RationalKrylov;
use super::refits::select_by_refits;

use super::terms::select_terms;
use crate::matrix::as_columns;
use crate::penalty::Form;
use crate::plan::{
    AFFORDABLE_ORDER, AutoIteration, Output, Request, WithEntries, automatic_answer, large_grid,
    searched_grid, selects_on_decomposition, with_cosines,
};
use crate::prelude::*;
use crate::problem::{
    IterativeOptions, LeastSquares, Purpose, RealProblem, Regression, Sealed, Shifted, Targets,
};
use crate::spectral::ModalProblem;

use crate::solution::{Answer, Selection, Solution};

/// Up to this order, finding the entries of an operator takes no more products than a projection does.
const SMALL_OPERATOR: usize = 1024;

impl<T: Scalar> LeastSquares<'_, T> {
    /// Chooses λ by `criterion`, and solves at that λ. [`Solution::selection`] describes the choice. The columns of a
    /// matrix `y` share one λ.
    ///
    /// Any matrix and any penalty are accepted. A small problem is decomposed, as by a
    /// [`LambdaPath`](crate::LambdaPath). A large one is factored at each λ, or projected on its solutions at a few
    /// values of λ. [The manual](crate::guide::large_problems#choosing-λ) gives the sizes and the accuracy.
    ///
    /// # Errors
    ///
    /// As [`solve`](Self::solve); if the criterion is invalid or has no finite score, or the penalty is
    /// indefinite; and if the criterion holds rows out of a problem that is too large for that.
    ///
    /// # Example: smooth a noisy signal
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use ndarray_tikhonov::{Criterion, LeastSquares, Optimum, Penalty};
    ///
    /// let truth = Array1::linspace(0.0_f64, 6.0, 200).sin();
    /// let y = &truth + Array1::from_shape_fn(200, |i| 0.3 * ((i * i) as f64).sin());
    /// let a = Array2::eye(200);
    /// let solution = LeastSquares::new(&a).penalty(Penalty::difference(2)).solve_tuned(&y, Criterion::default())?;
    /// assert_eq!(solution.selection().unwrap().optimum(), Optimum::Interior);
    /// assert!((solution.x() - truth).iter().all(|error| error.abs() < 0.2));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn solve_tuned<D: Dimension>(
        &self,
        y: &ArrayRef<T, D>,
        criterion: Criterion,
    ) -> Result<Solution<T, D>> {
        shaped_solution(y, &|y| tuned(self.real(), y, &criterion))
    }
}

impl<T: Scalar> Shifted<'_, T> {
    /// As [`LeastSquares::solve_tuned`], for kernel ridge regression: A must be Hermitian and semidefinite, L
    /// positive definite, and the fitted values are Ax.
    ///
    /// # Errors
    ///
    /// As [`LeastSquares::solve_tuned`], and if A or L is not as above.
    ///
    /// # Example: kernel ridge regression
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use ndarray_tikhonov::{Criterion, Shifted};
    ///
    /// let kernel = Array2::from_shape_fn((60, 60), |(i, j)| (-(i.abs_diff(j).pow(2) as f64) / 200.0).exp());
    /// let truth = Array1::linspace(0.0_f64, 6.0, 60).sin();
    /// let y = &truth + Array1::from_shape_fn(60, |i| 0.1 * ((i * i) as f64).sin());
    /// let x = Shifted::new(&kernel).solve_tuned(&y, Criterion::leave_one_out())?.into_x();
    /// assert!((kernel.dot(&x) - truth).iter().all(|error| error.abs() < 0.1));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn solve_tuned<D: Dimension>(
        &self,
        y: &ArrayRef<T, D>,
        criterion: Criterion,
    ) -> Result<Solution<T, D>> {
        shaped_solution(y, &|y| tuned(self.real(), y, &criterion))
    }
}

/// Calls `solve` on the columns of `y`, and gives its answer the element type and the axes of `y`.
pub(super) fn shaped_solution<T: Scalar, D: Dimension>(
    y: &ArrayRef<T, D>,
    solve: &dyn Fn(Matrix<'_>) -> Result<Answer>,
) -> Result<Solution<T, D>> {
    solve(Matrix::vectors(as_columns(y)?)).map_err(Error::of_tuned_call)?.typed()?.shaped(y.ndim())
}

/// The evaluator that has chosen λ, where it can speed up the solve at that λ.
enum Chooser<'c, 'a> {
    Path(&'c DensePath<'a>),
    Projection(&'c RationalKrylov<'a>),
    /// Factors, refits, or the modes of a structured operator.
    Other,
}

/// Checks the arguments, chooses λ with the cheapest evaluator that applies, and calls `job` with the choice.
fn with_choice<R>(
    problem: RealProblem<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    job: impl Fn(Chooser<'_, '_>, &Targets<'_>, Selection) -> Result<R>,
) -> Result<R> {
    problem.check_without_large_entries(0.0)?;
    let y = problem.targets(y)?;
    criterion.check()?;
    if let Some(grid) = searched_grid(&problem).filter(|_| !criterion.has_folds())
        && let Some(selection) = with_cosines(&grid, |problem| choice(problem, y.values, criterion))
    {
        return job(Chooser::Other, &y, selection?);
    }
    let needs_rows = criterion.holds_rows_out();
    let order = if needs_rows { AFFORDABLE_ORDER } else { SMALL_OPERATOR };
    if problem.a().structure().is_some() && !criterion.has_folds() {
        problem.check_all(0.0)?;
        if let Some(modal) = ModalProblem::exact(&problem) {
            let (selection, is_held_back) = select_on_modes(&modal, y.values, criterion)?;
            // A decomposition of the entries resolves smaller λ than the modes do, and is affordable for a small
            // operator.
            if !is_held_back || problem.order() > SMALL_OPERATOR {
                return job(Chooser::Other, &y, selection);
            }
        }
    }
    if let Some(selection) = select_before_decomposition(problem, y.values, criterion)? {
        return job(Chooser::Other, &y, selection);
    }
    let stored = WithEntries::new(problem, order)?;
    let problem = stored.problem();
    if !needs_decomposition(&problem, criterion) {
        return by_solves(problem, &y, criterion, job);
    }
    problem.check_automatic(0.0, Purpose::Other)?;
    // The expected error needs only the singular values and Uᵀy. Its score is an estimate, so its rounding is not
    // checked.
    let reads_spectrum = matches!(criterion.rule, Rule::ExpectedError);
    let is_quick = reads_spectrum
        && matches!(
            problem,
            RealProblem::Regression(Regression { penalty: Form::Identity, prior: None, .. })
        );
    DensePath::with(problem, &y, (criterion, is_quick.then_some(ScoresOnly)), |dense| {
        let selection = match reads_spectrum && !dense.is_dual {
            true => dense.select_by_spectrum(criterion, &y)?,
            false => dense.select(criterion, true, &y)?.remove(0),
        };
        job(Chooser::Path(&dense), &y, selection)
    })
}

/// Chooses λ on the distinct rows if copies would mislead the rule, or else on sparse factors if those apply.
fn select_before_decomposition(
    problem: RealProblem<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
) -> Result<Option<Selection>> {
    // The expected error counts the copies on its spectrum, but the banded standard form may not show them as null modes.
    let is_misled = |regression: &Regression<'_>| match criterion.rule {
        Rule::Gcv(_) | Rule::Reml => true,
        Rule::ExpectedError => regression.is_wide() && !regression.penalty.is_diagonal(),
        _ => false,
    };
    if let RealProblem::Regression(regression) = problem
        && is_misled(&regression)
        && let Some(merged) = merged_copies(&regression, y)
    {
        // The weights are checked before they are replaced.
        problem.check_all(0.0)?;
        let weights = Some(Matrix::vectors(merged.view()).repeated(regression.a.parts()));
        return choice(RealProblem::Regression(Regression { weights, ..regression }), y, criterion).map(Some);
    }
    select_on_factors(problem, y, criterion)
}

/// Chooses λ without solving.
pub(crate) fn choice(problem: RealProblem<'_>, y: Matrix<'_>, criterion: &Criterion) -> Result<Selection> {
    with_choice(problem, y, criterion, |_, _, selection| Ok(selection))
}

/// Whether this `criterion` is evaluated on a [`DensePath`].
pub(crate) fn needs_decomposition(problem: &RealProblem<'_>, criterion: &Criterion) -> bool {
    selects_on_decomposition(problem, criterion.has_folds(), matches!(criterion.rule, Rule::LeaveOneOut))
}

/// Chooses one λ for all of `y`. Returns `None` if that needs a [`DensePath`].
pub(crate) fn select_without_decomposition(
    problem: RealProblem<'_>,
    y: &Targets<'_>,
    criterion: &Criterion,
) -> Result<Option<Selection>> {
    match select_before_decomposition(problem, y.values, criterion)? {
        None if !needs_decomposition(&problem, criterion) => {
            by_solves(problem, y, criterion, |_, _, selection| Ok(Some(selection)))
        }
        found => Ok(found),
    }
}

fn by_solves<R>(
    problem: RealProblem<'_>,
    y: &Targets<'_>,
    criterion: &Criterion,
    job: impl Fn(Chooser<'_, '_>, &Targets<'_>, Selection) -> Result<R>,
) -> Result<R> {
    problem.check_all(0.0)?;
    let regression = if let RealProblem::Regression(regression) = problem { Some(regression) } else { None };
    if criterion.holds_rows_out() {
        let Some(problem) = regression.filter(|_| criterion.has_folds()) else {
            let others = if regression.is_some() { "`Criterion::k_fold(5)` " } else { "" };
            return Err(invalid!(
                "criterion",
                "holds rows out, which needs a decomposition or a sparse factor, and this problem is too large for either; use `Criterion::gcv()`, which estimates the same error, {others}or `Criterion::default()`"
            ));
        };
        return job(Chooser::Other, y, select_by_refits(problem, y.values, criterion, None)?);
    }
    let options = IterativeOptions { callback: criterion.callback.clone(), ..Default::default() };
    with_projection(problem, y.values, &options, true, |projection| {
        let selection = projection.select(criterion)?;
        job(Chooser::Projection(projection), y, selection)
    })
}

/// Calls `job` with the projection of a checked `problem`, in which the copies of a row count as one row.
pub(super) fn with_projection<R>(
    problem: RealProblem<'_>,
    y: Matrix<'_>,
    options: &IterativeOptions<'_>,
    may_factor: bool,
    job: impl FnOnce(&mut RationalKrylov<'_>) -> Result<R>,
) -> Result<R> {
    let project = |problem: RealProblem<'_>| job(&mut RationalKrylov::new(problem, y, options, may_factor)?);
    match problem {
        RealProblem::Regression(problem) => {
            with_copies_merged(problem, y, |problem| project(RealProblem::Regression(problem)))
        }
        RealProblem::Shifted(_) => project(problem),
    }
}

/// Chooses a λ for each term, and calls `solve` with those as the weights of the terms. Returns `None` unless the
/// penalty asks for a λ for each term.
pub(super) fn with_term_lambdas(
    problem: Regression<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    solve: impl FnOnce(Regression<'_>) -> Result<Answer>,
) -> Option<Result<Answer>> {
    let terms = problem.penalty.tuned_terms()?;
    let real = RealProblem::Regression(problem);
    Some(real.check_automatic(0.0, Purpose::Other).and_then(|()| {
        let selection =
            select_terms(problem, &real.targets(y)?, &terms, criterion, false)?.selections.remove(0);
        let lambdas = selection.term_lambdas().to_vec();
        let answer = solve(Regression { penalty: problem.penalty.with_weights(&lambdas), ..problem })?;
        Ok(Answer { selection: Some(selection), ..answer })
    }))
}

pub(super) fn tuned(problem: RealProblem<'_>, y: Matrix<'_>, criterion: &Criterion) -> Result<Answer> {
    if let RealProblem::Regression(problem) = problem
        && let Some(answer) = with_term_lambdas(problem, y, criterion, |problem| {
            automatic_answer(RealProblem::Regression(problem), Request::Auto, None, y, 1.0, Output::Report)
        })
    {
        return answer;
    }
    with_choice(problem, y, criterion, |chooser, y, selection| {
        let lambda = selection.lambda;
        let by_factor = || automatic_answer(problem, Request::Auto, None, y.values, lambda, Output::Report);
        let answer = match chooser {
            Chooser::Path(dense) => dense.solve(y, lambda)?,
            Chooser::Projection(projection)
                if !projection.is_factoring() && large_grid(&problem).is_none() =>
            {
                let start = (y.values.ncols() == 1).then(|| projection.solution(lambda));
                let options = IterativeOptions {
                    start: start.as_ref().map(|x| Matrix::vectors(x.view())),
                    ..Default::default()
                };
                let iterated = AutoIteration { problem, options, lambda }.answer(y.values);
                iterated.or_else(|error| {
                    if problem.has_operator() { Err(error) } else { by_factor().map_err(|_| error) }
                })?
            }
            _ => by_factor()?,
        };
        Ok(Answer { selection: Some(selection), ..answer })
    })
}
