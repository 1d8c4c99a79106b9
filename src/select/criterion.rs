//! The rules for choosing λ.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::prelude::*;
use crate::progress::{Callback, Progress};
use crate::solution::CriterionKind;

/// A rule that gives each λ a score. The λ with the least score is chosen.
///
/// Each row of positive weight counts as one observation, and residuals are weighted. Below, r is
/// the residual, m the number of observations, and H the matrix that maps y to the fitted values.
///
/// [The default](Self::default) depends on the call, and [`expected_error`](Self::expected_error) allows for noise that
/// is not white. The other rules that estimate the noise from the data mistake correlated noise for signal, and choose
/// too small a λ. For such noise apply a [`Whitening`](crate::Whitening) first, or use [`k_fold`](Self::k_fold) or
/// [`grouped`](Self::grouped) with folds that keep the correlated rows together.
///
/// # Example: hold out one patient at a time
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares};
///
/// let a = array![[1.0, 0.2], [1.1, 0.1], [0.3, 0.9], [0.2, 1.0], [0.7, 0.6], [0.6, 0.7]];
/// let (y, patient) = (array![1.3, 1.4, 0.9, 0.8, 1.7, 1.6], [0, 0, 1, 1, 2, 2]);
/// let path = LambdaPath::new(&LeastSquares::new(&a), &y)?;
/// let best = path.select(Criterion::grouped(patient))?;
/// let cautious = path.select(Criterion::grouped(patient).one_standard_error())?;
/// assert!(cautious.lambda() > best.lambda());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: each rule
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares, Optimum};
///
/// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
/// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
/// let best = path.select(Criterion::expected_error())?;
/// assert_eq!(best.lambda(), path.select(Criterion::default())?.lambda());
/// let best = path.select(Criterion::gcv())?;
/// assert_eq!(best.optimum(), Optimum::Interior);
/// let best = path.select(Criterion::robust_gcv(0.5))?;
/// assert_eq!(best.optimum(), Optimum::Interior);
/// // No other row can predict any of these, so the error is the mean square of y.
/// assert!((path.scores(Criterion::leave_one_out(), &array![1.0])?[0] - 7.5).abs() < 1e-9);
/// assert!((path.scores(Criterion::k_fold(2), &array![1.0])?[0] - 7.5).abs() < 1e-9);
/// let best = path.select(Criterion::reml())?;
/// assert_eq!(best.optimum(), Optimum::Interior);
/// assert!((1.0..=4.01).contains(&path.select(Criterion::l_curve())?.lambda()));
/// assert!((path.select(Criterion::discrepancy(3.0_f64.sqrt()))?.lambda() - 1.0).abs() < 1e-9);
/// assert!((path.select(Criterion::degrees_of_freedom(1.3))?.lambda() - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Criterion {
    pub(crate) rule: Rule,
    pub(crate) one_standard_error: bool,
    /// Whether this is `Criterion::default()`, whose rule may be replaced by one that suits the call.
    pub(super) is_default: bool,
    pub(super) callback: Option<Callback<'static>>,
}

#[derive(Clone, Debug)]
pub(crate) enum LambdaChoice {
    Fixed(f64),
    Tuned(Criterion),
}

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    ExpectedError,
    /// Robust GCV with its parameter γ. Plain GCV has γ = 1.
    Gcv(f64),
    LeaveOneOut,
    Blocks(usize),
    Groups(Arc<[usize]>),
    Reml,
    LCurve,
    Discrepancy(f64),
    DegreesOfFreedom(f64),
    PenaltyNorm(f64),
}

impl Criterion {
    fn of(rule: Rule) -> Self {
        Self { rule, one_standard_error: false, is_default: false, callback: None }
    }

    /// Returns a criterion with the same options and another `rule`.
    pub(super) fn with_rule(&self, rule: Rule) -> Self {
        Self { rule, ..self.clone() }
    }

    /// The expected error of x, given the data. This is the default for a problem, and the rule of
    /// [`tikhonov_auto`](crate::tikhonov_auto).
    ///
    /// It infers the level and the colour of the noise, and the size of the signal in each mode, from the Picard
    /// coefficients. The score is the squared error, with each unknown weighted by the diagonal of the penalty. [The
    /// manual](crate::guide::choosing_lambda) derives it. A `Glm`, a `Multinomial`, a smoother and a penalty with a λ
    /// for each term have no such coefficients, so they use [their default rule](Self::default) instead.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn expected_error() -> Self {
        Self::of(Rule::ExpectedError)
    }

    /// Generalised cross-validation: m‖r‖²/(m − tr H)². It estimates the error of predictions, and occasionally chooses
    /// far too small a λ for an inverse problem.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn gcv() -> Self {
        Self::of(Rule::Gcv(1.0))
    }

    /// Lukas's robust GCV: the GCV score times γ + (1 − γ)·tr(H²)/m, for 0 < γ ≤ 1. A common choice is γ = 0.1.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn robust_gcv(gamma: f64) -> Self {
        Self::of(Rule::Gcv(gamma))
    }

    /// The mean squared error of predicting each row from all the others. It is computed exactly from a single fit.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn leave_one_out() -> Self {
        Self::of(Rule::LeaveOneOut)
    }

    /// The mean squared error of predicting each of `folds` contiguous blocks of rows from the other blocks. The rows
    /// are not shuffled. If they do not divide evenly, the first blocks have one more row each.
    ///
    /// In classification, each class is divided into blocks separately if the rows are sorted by class, or if one block
    /// would hold all the rows of a class.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn k_fold(folds: usize) -> Self {
        Self::of(Rule::Blocks(folds))
    }

    /// As [`k_fold`](Self::k_fold), with a label for each row. Rows with equal labels form a fold.
    ///
    /// See [the example](Self#example-hold-out-one-patient-at-a-time).
    pub fn grouped(groups: impl IntoIterator<Item = usize>) -> Self {
        Self::of(Rule::Groups(groups.into_iter().collect()))
    }

    /// Restricted maximum likelihood, for Gaussian noise and a Gaussian prior on x whose precision is the penalty. The
    /// score is Wahba's GML, which has the units of a variance and decreases as the likelihood increases.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn reml() -> Self {
        Self::of(Rule::Reml)
    }

    /// The corner of the curve of log √P(x) against log ‖r‖. The score is minus its curvature, and
    /// the search stays between the least and the greatest eigenvalue.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn l_curve() -> Self {
        Self::of(Rule::LCurve)
    }

    /// Morozov's discrepancy principle: the λ at which ‖r‖ equals `noise_norm`. For m rows with noise of standard
    /// deviation σ, that norm is about σ√m. The score is |‖r‖ − `noise_norm`|.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn discrepancy(noise_norm: f64) -> Self {
        Self::of(Rule::Discrepancy(noise_norm))
    }

    /// The λ at which tr H equals `target`. Each unpenalised coefficient, including an intercept, adds 1 to tr H. The
    /// score is |tr H − `target`|.
    ///
    /// See [the example](Self#example-each-rule).
    pub fn degrees_of_freedom(target: f64) -> Self {
        Self::of(Rule::DegreesOfFreedom(target))
    }

    /// The λ at which √P(x − x₀) equals `radius`. The score is the absolute difference of the two.
    ///
    /// That x has the least residual of all x within the radius, so it solves the trust-region subproblem. If the
    /// unregularised x lies within the radius, the least λ of the search is chosen. A problem that is too large to
    /// decompose meets the radius to about three digits.
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::{Criterion, LeastSquares};
    ///
    /// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 1.0]], array![3.0, 4.0]);
    /// let solution = LeastSquares::new(&a).solve_tuned(&y, Criterion::penalty_norm(1.0))?;
    /// assert!((solution.lambda() - 4.0).abs() < 1e-9 && (solution.x()[0] - 0.6).abs() < 1e-9);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn penalty_norm(radius: f64) -> Self {
        Self::of(Rule::PenaltyNorm(radius))
    }

    /// Chooses the largest λ whose score is within one standard error of the least score. The criterion must have
    /// folds. The standard error is the standard deviation of their scores divided by the square root of their number.
    ///
    /// See [the example](Self#example-hold-out-one-patient-at-a-time).
    #[must_use]
    pub fn one_standard_error(self) -> Self {
        Self { one_standard_error: true, ..self }
    }

    /// Calls `callback` during the search: after each score, and after each step of a projection. If it returns
    /// `Break`, the tuned call fails with [`ErrorKind::NoConvergence`]. In a search for a single λ, that error suggests
    /// the best λ so far.
    ///
    /// The callback cannot interrupt a decomposition, or the fit at the chosen λ. A search that does not iterate
    /// reports a `gradient_norm` of 0 and an `error_estimate` of 1.
    ///
    /// # Example: give up after a minute
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use std::time::Instant;
    /// use ndarray::array;
    /// use ndarray_tikhonov::{Criterion, Family, Glm};
    ///
    /// let start = Instant::now();
    /// let watched = Criterion::default().callback(move |progress| {
    ///     println!("λ = {:?} scores {:?}", progress.lambda(), progress.value());
    ///     if start.elapsed().as_secs() < 60 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    /// });
    /// let (a, y) = (array![[1.0_f64], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);
    /// let fit = Glm::tuned(Family::Poisson).criterion(watched).fit(&a, &y)?;
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    #[must_use]
    pub fn callback(self, callback: impl FnMut(&Progress<'_>) -> ControlFlow<()> + Send + 'static) -> Self {
        Self { callback: Some(Callback::in_turns(callback)), ..self }
    }

    pub(crate) fn kind(&self) -> CriterionKind {
        match self.rule {
            Rule::ExpectedError => CriterionKind::ExpectedError,
            Rule::Gcv(1.0) => CriterionKind::Gcv,
            Rule::Gcv(_) => CriterionKind::RobustGcv,
            Rule::LeaveOneOut => CriterionKind::LeaveOneOut,
            Rule::Blocks(_) | Rule::Groups(_) => CriterionKind::Folds,
            Rule::Reml => CriterionKind::Reml,
            Rule::LCurve => CriterionKind::LCurve,
            Rule::Discrepancy(_) => CriterionKind::Discrepancy,
            Rule::DegreesOfFreedom(_) => CriterionKind::DegreesOfFreedom,
            Rule::PenaltyNorm(_) => CriterionKind::PenaltyNorm,
        }
    }

    pub(crate) fn has_folds(&self) -> bool {
        matches!(self.rule, Rule::Blocks(_) | Rule::Groups(_))
    }

    pub(crate) fn holds_rows_out(&self) -> bool {
        matches!(self.rule, Rule::LeaveOneOut | Rule::Blocks(_) | Rule::Groups(_))
    }

    /// Refuses a criterion that holds rows out, for the reason `why`.
    pub(super) fn check_without_rows(&self, why: &str) -> Result<()> {
        if self.holds_rows_out() {
            return Err(invalid!("criterion", "holds rows out, but {why}; use GCV or REML"));
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fault = match self.rule {
            Rule::Gcv(gamma) if !(gamma > 0.0 && gamma <= 1.0) => {
                format!("has γ = {gamma:?}, but needs 0 < γ ≤ 1")
            }
            Rule::Discrepancy(target) | Rule::DegreesOfFreedom(target) | Rule::PenaltyNorm(target)
                if !(0.0..f64::INFINITY).contains(&target) =>
            {
                format!("has the target {target:?}, which must be finite and not negative")
            }
            Rule::Blocks(_) | Rule::Groups(_) => return Ok(()),
            _ if self.one_standard_error => "has no folds, which the one-standard-error rule needs; use `Criterion::k_fold` or `Criterion::grouped`".into(),
            _ => return Ok(()),
        };
        Err(Error::invalid_argument("criterion", fault))
    }
}

impl Rule {
    /// Whether the rule solves an equation for λ, instead of minimising a score.
    pub(super) fn has_target(&self) -> bool {
        matches!(self, Self::Discrepancy(_) | Self::DegreesOfFreedom(_) | Self::PenaltyNorm(_))
    }

    /// Returns the members of each fold, as indices into `live`, for a rule with blocks or groups. `live` lists the
    /// rows of positive weight among the `rows` real rows, and each of the caller's rows is `parts` real ones.
    pub(crate) fn folds(&self, live: &[usize], rows: usize, parts: usize) -> Result<Vec<Vec<usize>>> {
        let m = live.len() / parts;
        let rows = rows / parts;
        let labels: Vec<usize> = match *self {
            Self::Groups(ref groups) if groups.len() == rows => {
                live.iter().map(|i| groups[i / parts]).collect()
            }
            Self::Groups(ref groups) => {
                return Err(invalid!(
                    "criterion",
                    "has {} group labels, but `a` has {rows} rows; it needs one for each row",
                    groups.len()
                ));
            }
            Self::Blocks(folds) if (2..=m).contains(&folds) => {
                let size = |fold| (m / folds + usize::from(fold < m % folds)) * parts;
                (0..folds).flat_map(|fold| std::iter::repeat_n(fold, size(fold))).collect()
            }
            _ => {
                return Err(invalid!(
                    "criterion",
                    "needs at least 2 folds, and at most one for each of the {m} rows of positive weight; change the number of folds"
                ));
            }
        };
        let mut members = BTreeMap::<usize, Vec<usize>>::new();
        labels.into_iter().enumerate().for_each(|(k, label)| members.entry(label).or_default().push(k));
        if members.len() < 2 {
            return Err(invalid!(
                "criterion",
                "needs at least 2 folds with rows of positive weight; give those rows two or more different labels"
            ));
        }
        Ok(members.into_values().collect())
    }
}
