//! The public interface of the accumulator.

use std::marker::PhantomData;

use ndarray::Ix1;

use super::rows::RowStream;
use super::solve;
use crate::kernel::typed_vector;
use crate::matrix::{Operand, as_columns, coefficients};
use crate::penalty::{Form, Penalty};
use crate::prelude::*;
use crate::select::{Criterion, Dimensions, Path, Rule};
use crate::solution::{Selection, Solution};

/// A [`LeastSquares`](crate::LeastSquares) problem whose rows come in batches, in O(n²) memory.
///
/// It keeps only triangular factors, so one pass serves any λ and any penalty, with the accuracy of QR
/// whatever the order and size of the batches. **With the rows gone there is no refinement**, and so no
/// promise of 12 digits: [`Solution::error_estimate`] tells how many there are.
///
/// Accumulators of separate rows [`merge`](Self::merge). With the feature `serde` they can be saved, and continue
/// after loading with the same results. `D` is the dimension of y: `Ix2` for many targets.
///
/// # Example: two workers, one fit
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Accumulator, Criterion};
///
/// let (mut left, mut right) = (Accumulator::with_intercept(1), Accumulator::with_intercept(1));
/// left.push(&array![[1.0_f64], [2.0]], &array![12.1, 13.9])?;
/// right.push(&array![[3.0], [4.0], [5.0]], &array![16.0, 18.1, 19.9])?;
/// left.merge(&right)?;
/// let x = left.solve(left.select(Criterion::gcv())?.lambda())?.into_x();
/// assert!((x[0] - 2.0).abs() < 0.1 && (left.intercepts(&x)?[0] - 10.0).abs() < 0.1);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the other calls
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Accumulator, Criterion, Penalty};
///
/// let mut rows = Accumulator::new(1);
/// rows.push(&array![[1.0_f64], [2.0]], &array![3.0, 3.0])?;
/// let x = rows.solve(4.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// rows.push_weighted(&array![[1.0]], &array![0.0], &array![4.0])?;
/// let x = rows.solve(0.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// assert_eq!(rows.observations(), 3);
/// let x = rows.solve_with(&Penalty::diagonal(&array![9.0]), 1.0)?.into_x();
/// assert!((x[0] - 0.5).abs() < 1e-9);
/// let best = rows.select_with(&Penalty::diagonal(&array![9.0]), Criterion::degrees_of_freedom(0.5))?;
/// assert!((best.lambda() - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Accumulator<T, D = Ix1> {
    pub(crate) state: RowStream,
    pub(crate) types: PhantomData<(T, D)>,
}

impl<T: Scalar, D: Dimension> Accumulator<T, D> {
    /// Creates an accumulator for an A with `columns` columns, and no intercept.
    ///
    /// See [the example](Self#example-the-other-calls).
    pub fn new(columns: usize) -> Self {
        Self { state: RowStream::new(columns, false), types: PhantomData }
    }

    /// Adds the rows of `a`, with a vector `y` or one column of `y` for each target.
    ///
    /// See [the example](Self#example-two-workers-one-fit).
    ///
    /// # Errors
    ///
    /// Fails if a shape differs from the earlier ones, or a number is not finite or is beyond 10^±290. The
    /// accumulator is then unchanged.
    pub fn push<'d>(&mut self, a: impl Into<Operand<'d, T>>, y: &ArrayRef<T, D>) -> Result<()> {
        self.state.push(a.into().stored("a")?, Matrix::vectors(as_columns(y)?), y.ndim(), None)
    }

    /// Adds rows with a weight wᵢ ≥ 0 for each. The rows of [`push`](Self::push) have weight 1.
    ///
    /// See [the example](Self#example-the-other-calls).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`push`](Self::push), and if a weight is negative.
    pub fn push_weighted<'d>(
        &mut self,
        a: impl Into<Operand<'d, T>>,
        y: &ArrayRef<T, D>,
        weights: &ArrayRef1<T::Real>,
    ) -> Result<()> {
        let columns = Matrix::vectors(as_columns(y)?);
        let weights = coefficients::<T>(weights.view());
        self.state.push(a.into().stored("a")?, columns, y.ndim(), Some(weights))
    }

    /// Adds all the rows of `other`.
    ///
    /// See [the example](Self#example-two-workers-one-fit).
    ///
    /// # Errors
    ///
    /// Fails if the two differ in their columns, targets or intercept. The accumulator is then unchanged.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.state.merge(&other.state)
    }

    /// Multiplies the weight of every row so far by `factor`. A call before each new row gives recursive least
    /// squares with exponential forgetting, which remembers about 1/(1 − `factor`) rows.
    ///
    /// λ is not discounted, so a direction that no recent row excites is determined by the penalty, and its
    /// variance stays bounded. [`select`](Self::select) counts each row as the product of the factors since it was
    /// added. A column whose weighted entries have all fallen below 10⁻²⁹⁰ counts as zero.
    ///
    /// # Example: follow a slope that changes
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::Accumulator;
    ///
    /// let mut rows = Accumulator::new(1);
    /// for slope in [[1.0_f64; 200], [3.0; 200]].concat() {
    ///     rows.discount(0.9)?;
    ///     rows.push(&array![[2.0]], &array![2.0 * slope])?;
    /// }
    /// assert!((rows.solve(0.0)?.x()[0] - 3.0).abs() < 1e-8);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails unless 0 < `factor` ≤ 1. The accumulator is then unchanged.
    pub fn discount(&mut self, factor: f64) -> Result<()> {
        self.state.discount(factor)
    }

    /// Returns the number of rows of positive weight so far, however much they have been discounted.
    ///
    /// See [the example](Self#example-the-other-calls).
    pub fn observations(&self) -> usize {
        self.state.observations
    }

    /// Solves the ridge regression on the rows so far. More can be pushed afterwards.
    ///
    /// See [the example](Self#example-two-workers-one-fit).
    ///
    /// # Errors
    ///
    /// Fails if there are no rows, if λ is negative or not finite, or if no digit of x would be reliable.
    pub fn solve(&self, lambda: f64) -> Result<Solution<T, D>> {
        self.solve_with(&Penalty::identity(), lambda)
    }

    /// Solves as [`solve`](Self::solve) does, with any penalty.
    ///
    /// See [the example](Self#example-the-other-calls).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`solve`](Self::solve), and if the penalty is invalid or shares a null vector with A.
    pub fn solve_with(&self, penalty: &Penalty<'_, T>, lambda: f64) -> Result<Solution<T, D>> {
        check::nonnegative_number("lambda", lambda)?;
        let answer = solve::solve(&self.state.whole()?, self.checked(penalty)?, lambda);
        let mut answer = answer.map_err(|error| self.with_intercept_remedy(error))?;
        answer.report.error_estimate += T::EPSILON / 2.0;
        answer.report.rank = answer.report.rank.map(|rank| rank / T::PARTS);
        answer.typed()?.shaped(self.state.targets.map_or(1, |targets| targets.axes))
    }

    /// Returns the λ of ridge regression that `criterion` chooses, for all targets together.
    ///
    /// See [the example](Self#example-two-workers-one-fit).
    ///
    /// # Errors
    ///
    /// Fails as [`LambdaPath::select`](crate::LambdaPath::select) does, if the criterion holds rows out, and if it
    /// must estimate the noise but [discounts](Self::discount) have left no more rows than columns.
    pub fn select(&self, criterion: Criterion) -> Result<Selection> {
        self.select_with(&Penalty::identity(), criterion)
    }

    /// Chooses λ as [`select`](Self::select) does, with any semidefinite penalty.
    ///
    /// See [the example](Self#example-the-other-calls).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`select`](Self::select) and [`LambdaPath::new`](crate::LambdaPath::new).
    pub fn select_with(&self, penalty: &Penalty<'_, T>, criterion: Criterion) -> Result<Selection> {
        let RowStream { columns, has_intercept, .. } = self.state;
        let whole = self.state.whole()?;
        let counts_rows = matches!(criterion.rule, Rule::ExpectedError | Rule::Gcv(_) | Rule::Reml);
        let observations = if counts_rows { self.state.counted_rows()? } else { self.state.observations };
        let shape = Dimensions { observations: observations * T::PARTS, has_intercept, parts: T::PARTS };
        Path::of_triangle(&whole.factor, columns * T::PARTS, self.checked(penalty)?, shape)
            .map_err(|error| self.with_intercept_remedy(error))?
            .select_without_rows(&criterion, "an accumulator keeps none")
            .map_err(|error| match error.kind() == ErrorKind::OutOfRange && self.state.forgotten > 0.0 {
                true => error.or_else("if discounts have made every row negligible, push new rows first"),
                false => error.of_tuned_call(),
            })
    }

    fn with_intercept_remedy(&self, error: Error) -> Error {
        match self.state.has_intercept && error.is(Cause::SharedNullVector) {
            true => error.or_else("if it fits a constant, leave out the intercept with `Accumulator::new`"),
            false => error,
        }
    }

    fn checked<'p>(&self, penalty: &Penalty<'p, T>) -> Result<Form<'p>> {
        let form = penalty.stored()?;
        form.check_shape(self.state.columns).and_then(|()| form.check_entries()).map(|()| form)
    }
}

impl<T: Scalar<Real = T>, D: Dimension> Accumulator<T, D> {
    /// Creates an accumulator with an unpenalised intercept beside the `columns` columns. Batches are centred as
    /// they are added, so large means cost x no digits.
    ///
    /// See [the example](Self#example-two-workers-one-fit).
    pub fn with_intercept(columns: usize) -> Self {
        Self { state: RowStream::new(columns, true), types: PhantomData }
    }

    /// Returns the intercept of each target for the coefficients `x`, or 0 if there is none.
    ///
    /// See [the example](Self#example-two-workers-one-fit).
    ///
    /// # Errors
    ///
    /// Fails if there are no rows, or `x` is not finite or lacks the shape of a solution.
    pub fn intercepts(&self, x: &ArrayRef<T, D>) -> Result<Array1<T>> {
        let n = self.state.columns;
        let centre = self.state.whole()?.centre;
        let x = Matrix::vectors(as_columns(x)?);
        let targets = self.state.targets.map_or(0, |targets| targets.columns);
        if x.stored_dim() != (n, targets) {
            let (rows, columns) = x.stored_dim();
            return Err(invalid!(
                "x",
                "is {rows}×{columns}, but a solution is {n}×{targets}; pass the x that `solve` returns"
            ));
        }
        check::finite("x", &x)?;
        let x = x.to_array();
        let intercept = |k: usize| {
            let Some(centre) = &centre else { return 0.0 };
            centre
                .means
                .iter()
                .zip(x.column(k))
                .fold(centre.means[n + k], |rest, (&mean, &x)| rest - mean * x)
                .rounded()
        };
        typed_vector(&(0..targets).map(intercept).collect(), "the intercepts")
    }
}
