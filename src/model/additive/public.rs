//! The model and its terms.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use ndarray::{AsArray, Ix1};

use super::fit::AdditiveFit;
use super::terms::{TermRequest, TermShape};
use super::training::fit;
use crate::matrix::Operand;
use crate::model::distribution::{FamilyOptions, family_options};
use crate::model::family::Family;
use crate::optimize::column;
use crate::prelude::*;
use crate::progress::Progress;
use crate::scalar::Borrowed;
use crate::select::Criterion;

/// The default number of knots of a spline of one column.
const DEFAULT_KNOTS: usize = 12;
/// The default number of knots in each direction of a tensor product.
const DEFAULT_TENSOR_KNOTS: usize = 5;

/// A generalised additive model: η = b + f₁ + f₂ + … + offset, where each term is a function of one or two columns.
/// REML chooses how smooth each is.
///
/// Terms count from 0, in the order of the calls that add them. [The manual](crate::guide::several_penalties) has the
/// bases and the limits.
///
/// # Example: a curve, a slope and a factor
///
/// ```
/// use ndarray::{Array1, Array2, array};
/// use ndarray_tikhonov::{Additive, Family};
///
/// let noise = |i: usize| ((i * i) as f64).sin();
/// let a = Array2::from_shape_fn((300, 3), |(i, j)| [i as f64 / 50.0, noise(i + 300), (i % 5) as f64][j]);
/// let y = a.column(0).sin() + 2.0 * &a.column(1) + a.column(2).cos() + Array1::from_shape_fn(300, noise) / 10.0;
///
/// let fit = Additive::new(Family::Gaussian).smooth(0).linear(1).random(2).fit(&a, &y)?;
/// let curve = fit.effect(0, &array![1.57, 4.71])?;
/// assert!((curve[0] - curve[1] - 2.0).abs() < 0.1);
/// let (lower, upper) = fit.bands(&a, 0.95)?;
/// assert!(lower[0] < fit.predict(&a)?[0] && upper[0] < lower[0] + 0.2);
/// println!("{}", fit.summary()?.names(&["time", "dose", "site"])?);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: a curve for each treatment, and a slope for each subject
///
/// ```
/// use ndarray::{Array1, Array2, array};
/// use ndarray_tikhonov::{Additive, Family};
///
/// // The columns are the day, the treatment and the subject.
/// let a = Array2::from_shape_fn((400, 3), |(i, j)| [i % 10, i / 200, i / 10][j] as f64);
/// let noise = |i: f64| (i * i).sin();
/// let y = Array1::from_shape_fn(400, |i| {
///     let (day, treatment, subject) = (a[(i, 0)], a[(i, 1)], a[(i, 2)]);
///     treatment * day.sqrt() + noise(subject) + noise(subject + 50.0) * day / 10.0 + noise(i as f64) / 10.0
/// });
///
/// let fit = Additive::new(Family::Gaussian).factor(1).smooth(0).by(1).random(2).random(2).by(0).fit(&a, &y)?;
/// let treated = fit.effect(1, &array![[1.0, 1.0], [9.0, 1.0]])?;
/// assert!((treated[1] - treated[0] - 2.0).abs() < 0.4);
/// assert_eq!(fit.term_coefficients(3)?.len(), 40); // the slope of each subject
/// assert!((fit.random_variances()?[0] - 0.5).abs() < 0.2);
/// assert!(fit.aic()? > -2.0 * fit.log_likelihood());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: counts by season and place
///
/// ```
/// use ndarray::{Array1, Array2, array};
/// use ndarray_tikhonov::{Additive, Family};
///
/// let a = Array2::from_shape_fn((240, 3), |(i, j)| [i, i * i % 17, i * 7 % 23][j] as f64);
/// let y = a.column(0).mapv(|month| (20.0 + 10.0 * (month * 0.5236).sin()).round());
/// let (log_days, weights) = (Array1::from_elem(240, 30.0_f64.ln()), Array1::ones(240));
///
/// let model = Additive::new(Family::Poisson).periodic(0, 12.0).knots(8).tensor(1, 2);
/// let model = model.offset(&log_days).weights(&weights).callback(|_| std::ops::ControlFlow::Continue(()));
/// let fit = model.fit(&a, &y)?;
/// assert!((fit.predict_with_offset(&a, &log_days)?[3] - 30.0).abs() < 1.0);
/// assert!(fit.bands_with_offset(&a, &log_days, 0.95)?.1[3] > 30.0);
/// assert!(fit.effect(1, &array![[4.0, 9.0]])?[0].abs() < 0.01);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Additive<'a, T> {
    family: FamilyOptions,
    terms: Vec<TermRequest>,
    has_misplaced_knots: bool,
    has_misplaced_by: bool,
    weights: Option<Borrowed<'a, T, Ix1>>,
    offset: Option<Borrowed<'a, T, Ix1>>,
    criterion: Criterion,
}

impl<'a, T: Scalar<Real = T>> Additive<'a, T> {
    /// Creates a model with an intercept and no terms.
    ///
    /// See [the example](Self#example-a-curve-a-slope-and-a-factor).
    pub fn new(family: Family) -> Self {
        Self {
            family: FamilyOptions::new(family),
            terms: Vec::new(),
            has_misplaced_knots: false,
            has_misplaced_by: false,
            weights: None,
            offset: None,
            criterion: Criterion::reml(),
        }
    }

    family_options!();

    fn with(mut self, shape: TermShape, columns: &[usize]) -> Self {
        self.terms.push(TermRequest {
            shape,
            columns: columns.into(),
            knots: if columns.len() == 1 { DEFAULT_KNOTS } else { DEFAULT_TENSOR_KNOTS },
            by: None,
        });
        self
    }

    /// Adds a cubic spline of `column`, with the penalty ∫f″². Beyond the data it continues as a straight line.
    ///
    /// See [the example](Self#example-a-curve-a-slope-and-a-factor).
    #[must_use]
    pub fn smooth(self, column: usize) -> Self {
        self.with(TermShape::Smooth, &[column])
    }

    /// Adds a cubic spline of `column` that repeats after `period`, such as 24 for the hour.
    ///
    /// See [the example](Self#example-counts-by-season-and-place).
    #[must_use]
    pub fn periodic(self, column: usize, period: f64) -> Self {
        self.with(TermShape::Periodic(period), &[column])
    }

    /// Adds a smooth surface over two columns, with a λ for each direction. It includes the main effects of both,
    /// and their units do not matter.
    ///
    /// See [the example](Self#example-counts-by-season-and-place).
    #[must_use]
    pub fn tensor(self, first: usize, second: usize) -> Self {
        self.with(TermShape::Smooth, &[first, second])
    }

    /// Adds a multiple of `column`, without a penalty.
    ///
    /// See [the example](Self#example-a-curve-a-slope-and-a-factor).
    #[must_use]
    pub fn linear(self, column: usize) -> Self {
        self.with(TermShape::Linear, &[column])
    }

    /// Adds a fixed effect for each distinct value in `column`. That of the least value is 0, and the others are
    /// differences from it. Predicting at a value that the fit has not seen is an error.
    ///
    /// See [the example](Self#example-a-curve-for-each-treatment-and-a-slope-for-each-subject).
    #[must_use]
    pub fn factor(self, column: usize) -> Self {
        self.with(TermShape::Factor, &[column])
    }

    /// Makes the term that was added last depend on `column`.
    ///
    /// If a [`factor`](Self::factor) or [`random`](Self::random) term names that column, each of its levels, up to
    /// 256, gets a copy of the term with its own λ. Otherwise the column multiplies the term, which turns a smooth
    /// into a varying coefficient, and a random effect into an independent random slope.
    ///
    /// See [the example](Self#example-a-curve-for-each-treatment-and-a-slope-for-each-subject).
    #[must_use]
    pub fn by(mut self, column: usize) -> Self {
        self.has_misplaced_by |= self.terms.last_mut().is_none_or(|term| term.by.replace(column).is_some());
        self
    }

    /// Adds a Gaussian random effect for each distinct value in `column`, of which there may be any number.
    /// [`AdditiveFit::random_variances`] gives their variance. A value that the fit has not seen has the effect 0.
    ///
    /// See [the example](Self#example-a-curve-a-slope-and-a-factor).
    #[must_use]
    pub fn random(self, column: usize) -> Self {
        self.with(TermShape::Random, &[column])
    }

    /// Sets the knots of the spline that was added last, from 3 to 512. The default is 12, or 5 in each direction of
    /// a tensor product. Raise it if the term's degrees of freedom come near it.
    ///
    /// See [the example](Self#example-counts-by-season-and-place).
    #[must_use]
    pub fn knots(mut self, count: usize) -> Self {
        match self.terms.last_mut() {
            Some(term) if matches!(term.shape, TermShape::Smooth | TermShape::Periodic(_)) => {
                term.knots = count
            }
            _ => self.has_misplaced_knots = true,
        }
        self
    }

    /// Sets a weight wᵢ ≥ 0 for each row, as for [`Glm`](crate::Glm). A row of weight 0 is ignored.
    ///
    /// See [the example](Self#example-counts-by-season-and-place).
    #[must_use]
    pub fn weights(mut self, weights: impl AsArray<'a, T>) -> Self {
        self.weights = Some(weights.into());
        self
    }

    /// Sets a known part of η for each row, such as the log of an exposure.
    ///
    /// See [the example](Self#example-counts-by-season-and-place).
    #[must_use]
    pub fn offset(mut self, offset: impl AsArray<'a, T>) -> Self {
        self.offset = Some(offset.into());
        self
    }

    /// Watches the search for the λ of the terms, and may stop it, as [`Criterion::callback`] does.
    ///
    /// See [the example](Self#example-counts-by-season-and-place).
    #[must_use]
    pub fn callback(self, callback: impl FnMut(&Progress<'_>) -> ControlFlow<()> + Send + 'static) -> Self {
        Self { criterion: self.criterion.callback(callback), ..self }
    }

    /// Fits the rows of `a` to `y`. Columns that no term names are not read.
    ///
    /// See [the example](Self#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// Fails as [`Glm::fit`](crate::Glm::fit) does, if there are no terms or one is repeated, and if a column is
    /// missing, is constant, or has too few values for its term.
    pub fn fit<'d>(&self, a: impl Into<Operand<'d, T>>, y: &ArrayRef1<T>) -> Result<AdditiveFit<T>> {
        self.check_terms()?;
        let weights = self.weights.as_deref().map(column);
        let offset = self.offset.as_deref().map(column);
        fit(self.family, &self.terms, &self.criterion, a.into().stored("a")?, column(y), weights, offset)
            .map(AdditiveFit::new)
    }

    fn check_terms(&self) -> Result<()> {
        if self.has_misplaced_knots {
            return Err(invalid!("knots", "must come right after `smooth`, `periodic` or `tensor`"));
        }
        if self.has_misplaced_by {
            return Err(invalid!("by", "must come after a term, and only once for each"));
        }
        if self.terms.is_empty() {
            return Err(invalid!("terms", "are missing; add one, as by `smooth(0)`"));
        }
        let key = |term: &TermRequest| (term.shape, term.by, BTreeSet::from_iter(term.columns.clone()));
        for (k, term) in self.terms.iter().enumerate() {
            let first = term.columns[0];
            if term.columns[1..].contains(&first)
                || self.terms[..k].iter().any(|earlier| key(earlier) == key(term))
            {
                return Err(invalid!("terms", "name column {first} twice in the same way; leave one out"));
            }
        }
        Ok(())
    }
}
