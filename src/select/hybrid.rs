//! [`Lsmr::select`]: the choice of λ from products alone, with a callback and a limit on the steps.

use super::criterion::Criterion;
use super::tuned::with_projection;
use crate::krylov::{DEFAULT_LIMIT, Lsmr};
use crate::plan::AFFORDABLE_ORDER;
use crate::prelude::*;
use crate::problem::{IterativeOptions, LeastSquares, RealProblem, Sealed};
use crate::solution::Selection;

impl Lsmr<'_> {
    /// Chooses λ as [`LeastSquares::solve_tuned`] does for a large problem, but always from products alone, and without
    /// solving. Use it to monitor or to limit the search, or to solve afterwards to your own tolerance.
    ///
    /// Only the options `callback`, `preconditioner` and `max_iterations` apply. The last limits the steps at each λ
    /// that is tried. Its default is 20,000, or 2,000 with more than 4,096 unknowns.
    ///
    /// # Errors
    ///
    /// If an argument is invalid, or the criterion holds rows out. Also if the limit on the steps prevents the search
    /// from reaching the minimum, or if the callback stops it. In those two cases the error's kind suggests the best λ
    /// so far.
    ///
    /// # Example: undo a blur
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use ndarray_tikhonov::{Criterion, LeastSquares, Lsmr, Solver};
    ///
    /// let blur = Array2::from_shape_fn((40, 40), |(i, j)| (-(i.abs_diff(j).pow(2) as f64) / 8.0).exp());
    /// let truth = Array1::linspace(0.0_f64, 3.0, 40).sin();
    /// let y = blur.dot(&truth) + Array1::from_shape_fn(40, |i| 0.01 * ((i * i) as f64).sin());
    /// let problem = LeastSquares::new(&blur);
    /// let lambda = Lsmr::new().select(&problem, &y, Criterion::default())?.lambda();
    /// let x = Lsmr::new().solve(&problem, &y, lambda)?.into_x();
    /// assert!((x - truth).iter().all(|error| error.abs() < 0.1));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    #[doc(alias = "hybrid")]
    pub fn select<T: Scalar>(
        &self,
        problem: &LeastSquares<'_, T>,
        y: &ArrayRef1<T>,
        criterion: Criterion,
    ) -> Result<Selection> {
        let y = Matrix::vectors(y.view().insert_axis(Axis(1)));
        select(problem.real(), y, &criterion, &self.options).map_err(Error::of_tuned_call)
    }
}

fn select(
    problem: RealProblem<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    options: &IterativeOptions<'_>,
) -> Result<Selection> {
    problem.check_all(0.0)?;
    problem.targets(y)?;
    criterion.check()?;
    IterativeOptions { preconditioner: options.preconditioner, ..Default::default() }.check(&problem)?;
    // Small problems get the higher limit, because rounding delays their convergence most and their steps are cheap.
    let limit = options.max_iterations.or((problem.a().ncols() <= AFFORDABLE_ORDER).then_some(DEFAULT_LIMIT));
    let callback = options.callback.clone().or(criterion.callback.clone());
    let options = &IterativeOptions { max_iterations: limit, callback, ..options.clone() };
    with_projection(problem, y, options, false, |projection| {
        let selection = projection.select(criterion)?;
        projection.unsettled(&selection).map_or(Ok(selection), Err)
    })
}
