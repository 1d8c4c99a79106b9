//! What a choice of λ returns.

use crate::numeric::ScaledNumber;

/// Where a [`Criterion`](crate::Criterion) found its best score.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares, Optimum};
///
/// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
/// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
/// // No λ leaves so small a residual.
/// assert_eq!(path.select(Criterion::discrepancy(0.1))?.optimum(), Optimum::LowerEnd);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimum {
    /// At a local minimum inside the range that was searched. Where each term has its own λ, this holds for all
    /// of them; otherwise the selection reports the first term for which it does not.
    Interior,
    /// At the least λ that was searched or could be fitted, so the criterion favours no regularisation. For
    /// classes or counts that the columns separate, it is the greatest λ that fits them about as well.
    LowerEnd,
    /// At the greatest λ that was searched, so the criterion favours the limit λ → ∞.
    UpperEnd,
    /// Every λ has the same score. The one returned is from the middle of the spectrum.
    Flat,
    /// At a λ that is too small. Some rows repeat others exactly, y included, so the criterion underestimates
    /// the noise. Drop the copies, or use [`Criterion::expected_error`](crate::Criterion::expected_error),
    /// which allows for them.
    Misled,
}

impl Optimum {
    /// Combines the optima of several choices: returns the first that is not `Interior`, if there is one.
    pub(crate) fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().find(|&part| part != Self::Interior).unwrap_or(Self::Interior)
    }
}

/// Which [`Criterion`](crate::Criterion) ran, without its arguments.
///
/// # Example: see what the default stood for
///
/// ```
/// use ndarray::Array1;
/// use ndarray_tikhonov::{Criterion, CriterionKind, Smoother};
///
/// let y = Array1::from_shape_fn(50, |i| (i as f64 / 8.0).sin() + 0.1 * ((i * i) as f64).sin());
/// let fit = Smoother::tuned(Criterion::default()).fit(&y)?;
/// assert_eq!(fit.selection().unwrap().criterion(), Some(CriterionKind::Reml));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CriterionKind {
    /// The expected error of x.
    ExpectedError,
    /// Generalised cross-validation.
    Gcv,
    /// Robust GCV, with γ < 1.
    RobustGcv,
    /// Cross-validation on single rows.
    LeaveOneOut,
    /// Cross-validation on folds of rows: blocks, groups, or the folds that a model assigns.
    Folds,
    /// Restricted maximum likelihood.
    Reml,
    /// The corner of the L-curve.
    LCurve,
    /// The discrepancy principle.
    Discrepancy,
    /// A given number of degrees of freedom.
    DegreesOfFreedom,
    /// Mallows's unbiased estimate of the error of the fitted values, with the noise estimated from the highest
    /// frequencies of a grid.
    UnbiasedRisk,
    /// A given norm of the penalty.
    PenaltyNorm,
}

/// The λ that a [`Criterion`](crate::Criterion) chose.
///
/// # Example: notice that y is only noise
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares, Optimum};
///
/// let (a, y) = (array![[1.0], [1.0], [1.0], [1.0]], array![1.0, -1.0, 1.1, -1.0]);
/// let selection = LambdaPath::new(&LeastSquares::new(&a), &y)?.select(Criterion::gcv())?;
/// assert_eq!(selection.optimum(), Optimum::UpperEnd);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: read the choice
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares};
///
/// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
/// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
/// let best = path.select(Criterion::gcv())?;
/// path.solve(best.lambda())?;
/// assert!(best.score() <= path.scores(Criterion::gcv(), &array![1.0])?[0]);
/// let (significand, exponent) = best.score_parts();
/// assert_eq!(significand * 2.0_f64.powi(exponent), best.score());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Selection {
    pub(crate) lambda: f64,
    /// A mean square of y need not fit an `f64`.
    pub(crate) score: ScaledNumber,
    pub(crate) optimum: Optimum,
    pub(crate) criterion: Option<CriterionKind>,
    /// Empty unless each term of the penalty has its own λ.
    pub(crate) terms: Vec<(f64, Optimum)>,
}

impl Selection {
    pub(crate) fn new(
        criterion: CriterionKind,
        lambda: f64,
        score: impl Into<ScaledNumber>,
        optimum: Optimum,
    ) -> Self {
        Self { lambda, score: score.into(), optimum, criterion: Some(criterion), terms: Vec::new() }
    }

    /// A selection with a λ for each term. The λ that multiplies their sum is 1.
    pub(crate) fn of_terms(
        criterion: CriterionKind,
        terms: Vec<(f64, Optimum)>,
        score: ScaledNumber,
    ) -> Self {
        let optimum = Optimum::of_all(terms.iter().map(|term| term.1));
        Self { terms, ..Self::new(criterion, 1.0, score, optimum) }
    }

    /// The λ of each term that [`penalties`](crate::LeastSquares::penalties) set, or else the one λ.
    ///
    /// See [the example](crate::LeastSquares::penalties).
    pub fn term_lambdas(&self) -> ndarray::Array1<f64> {
        if self.terms.is_empty() {
            ndarray::array![self.lambda]
        } else {
            self.terms.iter().map(|term| term.0).collect()
        }
    }

    /// The [`optimum`](Self::optimum) of each term. At an end of the search, a term's λ stands for 0 or ∞: the
    /// score there has reached its limit.
    ///
    /// See [the example](crate::Ridge#example-a-λ-for-each-group).
    pub fn term_optima(&self) -> Vec<Optimum> {
        if self.terms.is_empty() {
            vec![self.optimum]
        } else {
            self.terms.iter().map(|term| term.1).collect()
        }
    }

    /// The rule that ran, which for [the default](crate::Criterion::default) depends on the call. `None` in a fit
    /// that version 0.2.0 or earlier saved.
    ///
    /// See [the example](CriterionKind#example-see-what-the-default-stood-for).
    pub fn criterion(&self) -> Option<CriterionKind> {
        self.criterion
    }

    /// The chosen λ. It is 1 where each term of the penalty has [its own](Self::term_lambdas).
    ///
    /// See [the example](Self#example-read-the-choice).
    pub fn lambda(&self) -> f64 {
        self.lambda
    }

    /// The criterion's score at the chosen λ, rounded to the nearest finite `f64`. Most scores are squares of
    /// y, and leave the range of that type where y is beyond 10^±154. [`score_parts`](Self::score_parts)
    /// represents any score.
    ///
    /// See [the example](Self#example-read-the-choice).
    pub fn score(&self) -> f64 {
        self.score.scalbn(0).clamp(f64::MIN, f64::MAX)
    }

    /// The score as (s, e), which stands for s·2ᵉ.
    ///
    /// See [the example](Self#example-read-the-choice).
    pub fn score_parts(&self) -> (f64, i32) {
        (self.score.significand, self.score.exponent)
    }

    /// Whether the chosen λ is a local minimum, an end of the search, or part of a flat curve.
    ///
    /// See [the example](Self#example-notice-that-y-is-only-noise).
    pub fn optimum(&self) -> Optimum {
        self.optimum
    }
}
