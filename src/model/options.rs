//! The options of a model, and what it remembers of its training data.

use ndarray::Ix1;

use super::standardizing::{nearly_constant, standard_deviations};
use crate::backend::Backend;
use crate::constrained::solve_bounded;
use crate::kernel::means_of;
use crate::optimize::column;
use crate::penalty::{Form, OwnedPenalty, Penalty};
use crate::plan::tolerance;
use crate::prelude::*;
use crate::problem::{IterativeOptions, Purpose, RealProblem, Regression, checked_bounds};
use crate::scalar::Borrowed;
use crate::select::{Criterion, LambdaChoice};
use crate::solution::{Answer, Selection};

#[derive(Clone, Debug)]
pub(crate) struct ModelOptions<'a, T> {
    pub penalty: Penalty<'a, T>,
    pub weights: Option<Borrowed<'a, T, Ix1>>,
    pub has_intercept: bool,
    pub standardize: bool,
    pub backend: Backend,
    pub tolerance: Option<f64>,
    /// The inner `None` stands for x ≥ 0.
    pub bounds: Option<Option<[Borrowed<'a, T, Ix1>; 2]>>,
    pub statistics: bool,
}

/// The options that are not saved with a fit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Controls {
    pub tolerance: Option<f64>,
    pub bounds: Option<[Array1<f64>; 2]>,
    pub statistics: bool,
}

/// Solves within the `bounds`, and fails unless the answer meets `tolerance`. An iteration begins at `start`.
pub(crate) fn solve_within(
    bounds: &[Array1<f64>; 2],
    problem: Regression<'_>,
    y: Matrix<'_>,
    lambda: f64,
    tolerance: f64,
    start: Option<Matrix<'_>>,
) -> Result<Answer> {
    let options = IterativeOptions { tolerance: Some(tolerance), start, ..Default::default() };
    let answer = solve_bounded(problem, bounds, &options, y, lambda)?;
    let reached = answer.report.error_estimate;
    if reached > tolerance {
        return Err(ill_conditioned!("within the bounds, the iteration stalls at an error of {reached:.0e}")
            .with_remedies("raise `tolerance` or λ", "raise `tolerance`"));
    }
    Ok(answer)
}

/// Returns the fixed λ, or the one that `select` chooses together with that selection.
pub(crate) fn choose_lambda(
    choice: &LambdaChoice,
    select: &dyn Fn(&Criterion) -> Result<Selection>,
) -> Result<(f64, Option<Selection>)> {
    match choice {
        &LambdaChoice::Fixed(lambda) => check::nonnegative_number("lambda", lambda).map(|()| (lambda, None)),
        LambdaChoice::Tuned(criterion) => {
            let selection = select(criterion).map_err(Error::of_tuned_call)?;
            Ok((selection.lambda, Some(selection)))
        }
    }
}

/// Sets both y and the weight to 0 wherever y is NaN or the weight is 0, and returns the number of other points.
/// `weights` stays `None` if there are no gaps.
pub(crate) fn mark_gaps(y: &mut [f64], weights: &mut Option<Vec<f64>>) -> usize {
    let mut count = y.len();
    if weights.is_some() || y.iter().any(|y| y.is_nan()) {
        for (y, weight) in y.iter_mut().zip(weights.get_or_insert_with(|| vec![1.0; count])) {
            if y.is_nan() || *weight == 0.0 {
                (*y, *weight) = (0.0, 0.0);
                count -= 1;
            }
        }
    }
    count
}

impl<T: Scalar<Real = T>> ModelOptions<'_, T> {
    pub fn new() -> Self {
        Self {
            penalty: Penalty::identity(),
            weights: None,
            has_intercept: true,
            standardize: false,
            backend: Backend::default(),
            tolerance: None,
            bounds: None,
            statistics: true,
        }
    }

    fn training(&self, a: Matrix<'_>) -> Result<Training> {
        let penalty = self.penalty.stored()?;
        let weights = self.weights.as_deref().map(column);
        if weights.is_some() || self.bounds.is_some() {
            check::sides("a", &a)?;
        }
        let problem = Regression { a, penalty, weights, prior: None, backend: self.backend };
        let training = Training::new(problem, self.has_intercept, self.standardize)?;
        let tolerance = self.tolerance.map(|asked| tolerance(Some(asked), T::EPSILON)).transpose()?;
        let bounds = self.bounds.map(|bounds| checked_bounds::<T>(bounds, a.ncols())).transpose()?;
        Ok(Training { controls: Controls { tolerance, bounds, statistics: self.statistics }, ..training })
    }

    /// Runs `fit` on the training data. If the intercept is what makes the fit singular, the error says so.
    pub fn fit<R>(&self, a: Matrix<'_>, fit: &dyn Fn(&Training, Matrix<'_>) -> Result<R>) -> Result<R> {
        let training = self.training(a)?;
        training.with_matrix(a, |a| fit(&training, a)).map_err(|error| {
            let fits_without_intercept = || {
                let without = Self { has_intercept: false, ..self.clone() };
                without.training(a).and_then(|training| fit(&training, a)).is_ok()
            };
            if self.has_intercept && error.is(Cause::SharedNullVector) && fits_without_intercept() {
                return Error::new(
                    error.kind(),
                    "the intercept is not determined: `a` and the `penalty` share a null vector once the columns are centred, since free coefficients can fit a constant too; use `.intercept(false)`, or penalise that direction",
                );
            }
            error
        })
    }
}

/// What a model keeps of its options and its training data. Together with A it defines the problem.
#[derive(Clone, Debug)]
pub(crate) struct Training {
    /// The penalty on the coefficients in the units of the data.
    pub penalty: OwnedPenalty,
    /// If each term has its own λ: the terms before weighting and standardising, and the scales that standardise
    /// them.
    pub terms: Vec<OwnedPenalty>,
    pub scales: Option<Array1<f64>>,
    /// The weights, as one column.
    pub weights: Option<Array2<f64>>,
    pub has_intercept: bool,
    /// The columns that count as constant although rounding makes their entries differ, in increasing order.
    pub constant_columns: Vec<usize>,
    pub rows: usize,
    pub fingerprint: u32,
    pub backend: Backend,
    pub controls: Controls,
}

impl Training {
    fn new(problem: Regression<'_>, has_intercept: bool, standardize: bool) -> Result<Self> {
        RealProblem::Regression(problem).check_automatic(0.0, Purpose::Other)?;
        if problem.observations() == 0 {
            return Err(match problem.a.nrows() {
                0 => invalid!("a", "has no rows, but a model needs at least one"),
                _ => invalid!("weights", "are all zero, but a model needs a row with weight"),
            });
        }
        let n = problem.a.ncols();
        let terms = problem.penalty.tuned_terms().unwrap_or_default();
        let mut training = Self {
            penalty: OwnedPenalty::new(problem.penalty, n)?.merged(n),
            terms: terms.into_iter().map(|term| OwnedPenalty::new(term, n)).collect::<Result<_>>()?,
            scales: None,
            weights: problem.weights.map(Matrix::to_array),
            has_intercept,
            constant_columns: Vec::new(),
            rows: problem.a.nrows(),
            fingerprint: fingerprint_of(problem.a),
            backend: problem.backend,
            controls: Controls::default(),
        };
        if standardize {
            let means = training.means("a", problem.a, problem.weights)?;
            let centred = Regression { a: problem.a.centred(means.as_deref()), ..problem };
            let mut scales = standard_deviations(&centred, training.root_of_total_weight())?;
            if let Some(means) = &means {
                training.constant_columns = nearly_constant(&problem, means, &scales);
                training.constant_columns.iter().for_each(|&j| scales[j] = 0.0);
            }
            let scales = scales.mapv(|s| if s == 0.0 { 1.0 } else { s });
            training.penalty = training.penalty.on_scaled(&scales)?;
            training.scales = (!training.terms.is_empty()).then_some(scales);
            RealProblem::Regression(training.problem(problem.a)).check_automatic(0.0, Purpose::Other)?;
        }
        Ok(training)
    }

    fn weighted(&self, terms: &[(Form<'_>, f64)], n: usize) -> Result<OwnedPenalty> {
        let sum = OwnedPenalty::sum(terms, n)?.merged(n);
        self.scales.iter().try_fold(sum, OwnedPenalty::on_scaled)
    }

    /// Returns each term that has its own λ, or else the whole penalty, on `n` coefficients in the units of the
    /// data.
    pub fn each_term(&self, n: usize) -> Result<Vec<OwnedPenalty>> {
        if self.terms.is_empty() {
            return Ok(vec![self.penalty.clone()]);
        }
        self.terms.iter().map(|term| self.weighted(&[(term.form(), 1.0)], n)).collect()
    }

    /// Returns a copy whose terms are weighted by their `lambdas`, so that the λ of the whole penalty is 1.
    pub fn with_lambdas(&self, lambdas: &Array1<f64>, n: usize) -> Result<Self> {
        let terms: Vec<_> = self.terms.iter().map(OwnedPenalty::form).zip(lambdas.iter().copied()).collect();
        Ok(Self { penalty: self.weighted(&terms, n)?, ..self.clone() })
    }

    /// Returns the λ of each term for a fit at `lambda`, which a `selection` may have chosen.
    pub fn term_lambdas(&self, lambda: f64, selection: Option<&Selection>) -> Array1<f64> {
        selection.map_or_else(|| Array1::from_elem(self.terms.len().max(1), lambda), Selection::term_lambdas)
    }

    pub fn problem<'p>(&'p self, a: Matrix<'p>) -> Regression<'p> {
        let weights = self.weights.as_ref().map(|weights| Matrix::vectors(weights.view()));
        Regression { a, penalty: self.penalty.form(), weights, prior: None, backend: self.backend }
    }

    /// Returns the weighted means of the columns of the argument `name`, if the model has an intercept.
    pub fn means(
        &self,
        name: &'static str,
        matrix: Matrix<'_>,
        weights: Option<Matrix<'_>>,
    ) -> Result<Option<Vec<TripleDouble>>> {
        self.has_intercept.then(|| means_of(name, matrix, weights)).transpose()
    }

    /// Returns the number of rows of positive weight.
    pub fn observations(&self) -> usize {
        self.weights
            .as_ref()
            .map_or(self.rows, |weights| weights.iter().filter(|&&weight| weight > 0.0).count())
    }

    pub fn root_of_total_weight(&self) -> f64 {
        self.weights.as_ref().map_or((self.rows as f64).sqrt(), |weights| norm(&weights.sqrt()))
    }

    /// Calls `job` with the matrix that the model is fitted to, given the caller's `a`.
    pub fn with_matrix<R>(&self, a: Matrix<'_>, job: impl FnOnce(Matrix<'_>) -> R) -> R {
        if self.constant_columns.is_empty() {
            return job(a);
        }
        let mut levels = vec![None; a.ncols()];
        let values: Array2<f64> = a.map_values(|i, j, value| {
            let has_weight = self.weights.as_ref().is_none_or(|weights| weights[(i, 0)] > 0.0);
            match has_weight && self.constant_columns.binary_search(&j).is_ok() {
                true => *levels[j].get_or_insert(value),
                false => value,
            }
        });
        job(a.with_values(values.view()))
    }

    /// Checks that `a` is the training matrix, by its shape and a sample of its entries. That detects most others.
    pub fn check_is_same(&self, a: Matrix<'_>, columns: usize) -> Result<()> {
        if a.stored_dim() == (self.rows, columns) && fingerprint_of(a) == self.fingerprint {
            return Ok(());
        }
        Err(invalid!(
            "a",
            "is not the {}×{columns} matrix that the model was fitted to; pass the training data",
            self.rows
        ))
    }
}

fn fingerprint_of(a: Matrix<'_>) -> u32 {
    let (m, n) = a.stored_dim();
    let entry = |k: usize| (k * (m / SAMPLED_ENTRIES).max(1) % m, k * (n / SAMPLED_ENTRIES).max(1) % n);
    let entries = (0..if m == 0 || n == 0 { 0 } else { SAMPLED_ENTRIES }).map(entry);
    fingerprint(entries.map(|(i, j)| a.slice(i..i + 1, j..j + 1).to_array()[(0, 0)].to_bits()))
}

/// The builder methods of every model that has `options`.
macro_rules! column_options {
    () => {
        /// Sets the penalty on the coefficients. The default is ‖x‖². The intercept is never penalised.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-the-options).
        #[must_use]
        pub fn penalty(mut self, penalty: $crate::Penalty<'a, T>) -> Self {
            self.options.penalty = penalty;
            self
        }

        /// Sets a weight wᵢ ≥ 0 for each row. They are not normalised: at a fixed λ, weight 2 gives the
        /// coefficients of the row twice. The statistics count each row of positive weight once.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-the-options).
        #[must_use]
        pub fn weights(mut self, weights: impl ndarray::AsArray<'a, T>) -> Self {
            self.options.weights = Some(weights.into());
            self
        }

        /// Sets whether to fit an unpenalised intercept. The default is to fit one.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-the-options).
        #[must_use]
        pub fn intercept(mut self, intercept: bool) -> Self {
            self.options.has_intercept = intercept;
            self
        }

        /// Sets whether the penalty acts on the coefficients of the standardised columns, sⱼxⱼ, so that the units
        /// of a column do not matter. It is off by default. The coefficients are always returned in the units of
        /// the data.
        ///
        /// sⱼ is the weighted standard deviation with the divisor Σw, or without an intercept the root
        /// mean square. Where that is 0, sⱼ is 1. Cross-validation keeps sⱼ fixed. A column whose entries are
        /// within 10⁻¹⁴ of their mean, relatively (2·10⁻⁷ in single precision), is taken to be constant.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-let-the-data-choose-λ).
        #[must_use]
        pub fn standardize(mut self, standardize: bool) -> Self {
            self.options.standardize = standardize;
            self
        }
    };
}
pub(crate) use column_options;

/// The builder methods of `column_options`, and those of a model whose fit is a weighted ridge fit.
macro_rules! model_options {
    () => {
        $crate::model::options::column_options!();

        /// Sets the penalty to the sum of `terms`. A tuned model chooses a λ for each, by REML, GCV or
        /// leave-one-out, and its default criterion is then REML. A fixed λ is shared by all terms.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-a-λ-for-each-group), and
        /// [the manual](crate::guide::several_penalties).
        #[must_use]
        pub fn penalties(self, terms: &'a [$crate::Penalty<'a, T>]) -> Self {
            self.penalty($crate::Penalty::each(terms))
        }

        /// Asks only for ‖x − x*‖ ≤ `tolerance`·‖x*‖, where x* is the exact fit. On sparse data, each digit that is
        /// given up saves time. The statistics keep about half as many digits as x.
        ///
        /// It must be below 1, and at least twice the machine epsilon of the data.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-bounds-and-less-work).
        #[must_use]
        pub fn tolerance(mut self, tolerance: f64) -> Self {
            self.options.tolerance = Some(tolerance);
            self
        }

        /// Keeps every coefficient at 0 or above, as [`bounds`](Self::bounds) would.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-bounds-and-less-work).
        #[must_use]
        pub fn nonnegative(mut self) -> Self {
            self.options.bounds = Some(None);
            self
        }

        /// Keeps `lower` ≤ x ≤ `upper`, in the data's units. A bound may be infinite, and equal bounds fix a
        /// coefficient. The intercept stays free.
        ///
        /// A coefficient on a bound equals it exactly. If there is one, the statistics that assume a linear fit,
        /// such as standard errors, return an error. A criterion with folds scores the fits within the bounds, and
        /// any other criterion scores the fits without them.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-bounds-and-less-work).
        #[must_use]
        pub fn bounds(
            mut self,
            lower: impl ndarray::AsArray<'a, T>,
            upper: impl ndarray::AsArray<'a, T>,
        ) -> Self {
            self.options.bounds = Some(Some([lower.into(), upper.into()]));
            self
        }

        /// Sets whether the fit keeps what degrees of freedom, standard errors and intervals need, as it does by
        /// default. For wide or sparse data that is a copy of A. Without it, those statistics return an error.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-bounds-and-less-work).
        #[must_use]
        pub fn statistics(mut self, statistics: bool) -> Self {
            self.options.statistics = statistics;
            self
        }

        /// Sets the library that factors matrices.
        ///
        /// See [the example for `Ridge`](crate::Ridge#example-the-options).
        #[must_use]
        pub fn backend(mut self, backend: $crate::Backend) -> Self {
            self.options.backend = backend;
            self
        }
    };
}
pub(crate) use model_options;

/// The number of entries in the fingerprint of a matrix. Saved fits depend on it.
const SAMPLED_ENTRIES: usize = 64;
