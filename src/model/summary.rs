//! A fit as a table.

use std::fmt;

use super::family::Family;
use super::linear::Linear;
use super::retained::{Retained, Withheld};
use super::uncertainty::StandardErrors;
use crate::optimize::check_length;
use crate::prelude::*;
use crate::solution::{Optimum, Selection};

/// A printable summary of a fit: its statistics, and each coefficient with its standard error.
///
/// # Example: name the columns
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Ridge;
///
/// let (a, y) = (array![[1.0, 5.0], [2.0, 3.0], [3.0, 4.0], [4.0, 1.0]], array![2.0, 3.1, 3.9, 5.2]);
/// let summary = Ridge::new(0.1).fit(&a, &y)?.summary()?.names(&["dose", "age"])?;
/// assert!(summary.to_string().contains("dose"));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Summary {
    title: String,
    figures: Vec<(&'static str, String)>,
    /// The number of columns of the data, and their names if the caller gave them.
    columns: usize,
    names: Option<Vec<String>>,
    coefficients: Vec<CoefficientRow>,
    pub(super) terms: Vec<TermRow>,
    /// Whether the standard errors are those of the posterior.
    pub(super) is_posterior: bool,
    /// Why the fit has no statistics.
    withheld: Option<Withheld>,
}

#[derive(Clone, Debug)]
struct CoefficientRow {
    label: Label,
    estimate: f64,
    standard_error: Option<f64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Label {
    Text(String),
    Column(usize),
    /// A function of some columns.
    Function(&'static str, Vec<usize>),
    /// One value of a column.
    Level(usize, f64),
    /// A term, and what multiplies it.
    By(Box<[Label; 2]>),
}

/// A term of the penalty, or of an additive model.
#[derive(Clone, Debug)]
pub(crate) struct TermRow {
    pub label: Label,
    pub freedom: Option<f64>,
    pub lambdas: Vec<(f64, Option<Optimum>)>,
    /// The variance of a random effect.
    pub variance: Option<f64>,
}

impl Summary {
    /// Starts the summary of a fit to data with this many `columns`.
    pub(super) fn new(title: String, columns: usize, withheld: Option<Withheld>) -> Self {
        Self {
            title,
            figures: Vec::new(),
            columns,
            names: None,
            coefficients: Vec::new(),
            terms: Vec::new(),
            is_posterior: false,
            withheld,
        }
    }

    /// Starts the summary of a ridge fit or a GLM with its coefficients, its λ and its degrees of freedom.
    pub(super) fn of_linear(
        title: String,
        linear: &Linear,
        retained: &Retained,
        lambda: f64,
        selection: Option<&Selection>,
        errors: Option<StandardErrors>,
    ) -> Result<Self> {
        let mut summary = Self::new(title, linear.x.nrows(), retained.withheld());
        if linear.means.is_some() {
            summary.add_intercept(linear, errors.as_ref());
        }
        for j in 0..linear.x.nrows() {
            summary.add_coefficient(Label::Column(j), linear, j, errors.as_ref());
        }
        // An indefinite penalty is an error. A figure that only lacks accuracy is shown as undefined.
        let uncertainty = retained.withheld().is_none().then(|| retained.uncertainty()).transpose()?;
        uncertainty.map(|own| own.modes()).transpose()?;
        if retained.training.terms.is_empty() {
            summary.add_lambda(lambda, selection.map(Selection::optimum));
        } else {
            let freedom = uncertainty.and_then(|own| own.term_freedom(lambda).ok());
            for (k, lambda) in retained.training.term_lambdas(lambda, selection).into_iter().enumerate() {
                summary.terms.push(TermRow {
                    label: Label::Text(format!("term {k}")),
                    freedom: freedom.as_ref().map(|all| all[k]),
                    lambdas: vec![(lambda, selection.map(|selection| selection.term_optima()[k]))],
                    variance: None,
                });
            }
        }
        Ok(summary
            .statistic("degrees of freedom", uncertainty.and_then(|own| own.degrees_of_freedom(lambda).ok())))
    }

    pub(super) fn add_intercept(&mut self, linear: &Linear, errors: Option<&StandardErrors>) {
        self.coefficients.push(CoefficientRow {
            label: Label::Text("intercept".into()),
            estimate: linear.intercepts[0],
            standard_error: errors.map(|errors| errors.intercept),
        });
    }

    /// Adds a row for coefficient `j` of `linear`.
    pub(super) fn add_coefficient(
        &mut self,
        label: Label,
        linear: &Linear,
        j: usize,
        errors: Option<&StandardErrors>,
    ) {
        let standard_error = errors.map(|errors| errors.coefficients[j]);
        self.coefficients.push(CoefficientRow { label, estimate: linear.x[(j, 0)], standard_error });
    }

    pub(crate) fn text(&self, label: &Label) -> String {
        let name_of =
            |j: usize| self.names.as_ref().map_or_else(|| format!("x{j}"), |names| names[j].clone());
        match label {
            Label::Text(text) => text.clone(),
            &Label::Column(j) => name_of(j),
            &Label::Level(j, level) => format!("{} = {level}", name_of(j)),
            Label::By(both) => format!("{} by {}", self.text(&both[0]), self.text(&both[1])),
            Label::Function(name, columns) => {
                format!("{name}({})", columns.iter().map(|&j| name_of(j)).collect::<Vec<_>>().join(", "))
            }
        }
    }

    fn add_lambda(&mut self, lambda: f64, optimum: Option<Optimum>) {
        let remark = optimum.map_or("", |optimum| match optimum {
            Optimum::Interior => " (tuned)",
            Optimum::LowerEnd => " (tuned: the least that was tried)",
            Optimum::UpperEnd => " (tuned: the greatest that was tried)",
            Optimum::Flat => " (tuned: every λ scores the same)",
            Optimum::Misled => " (tuned: too small, because rows are repeated)",
        });
        self.figures.push(("λ", number(Some(lambda)) + remark));
    }

    pub(crate) fn parameter(mut self, family: Family, value: Option<f64>) -> Self {
        self.figures.extend(value.map(|value| match (family, value) {
            (Family::Tweedie, _) => ("variance power", value.to_string()),
            (_, f64::INFINITY) => ("θ", "∞ (the counts are not over-dispersed)".into()),
            _ => ("θ", number(Some(value))),
        }));
        self
    }

    pub(crate) fn statistic(mut self, name: &'static str, value: Option<f64>) -> Self {
        self.figures.push((name, number(value)));
        self
    }

    /// Names the columns, in place of x0, x1 and so on. Control characters are shown escaped.
    ///
    /// See [the example](Self#example-name-the-columns).
    ///
    /// # Errors
    ///
    /// Fails unless there is one name for each column.
    pub fn names(self, names: &[impl AsRef<str>]) -> Result<Self> {
        check_length("names", names.len(), self.columns, "columns in the model")?;
        let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        Ok(Self {
            names: Some(names.iter().map(|name| name.as_ref().chars().map(shown).collect()).collect()),
            ..self
        })
    }
}

/// Formats a value to six significant digits.
fn number(value: Option<f64>) -> String {
    match value {
        None => "undefined".into(),
        Some(0.0) => "0".into(),
        Some(value) if (1e-3..1e5).contains(&value.abs()) => {
            format!("{value:.*}", (5.0 - value.abs().log10().floor()) as usize)
        }
        Some(value) => format!("{value:.5e}"),
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title)?;
        self.figures.iter().try_for_each(|(name, value)| writeln!(f, "  {name:<20}{value}"))?;
        let labels =
            self.coefficients.iter().map(|row| &row.label).chain(self.terms.iter().map(|row| &row.label));
        let width = labels.map(|label| self.text(label).chars().count()).fold(9, usize::max).min(40);
        if !self.terms.is_empty() {
            writeln!(f, "\n  {:<width$} {:>18}   λ", "", "degrees of freedom")?;
        }
        for TermRow { label, freedom, lambdas, variance } in &self.terms {
            let shown = |&(lambda, optimum): &(f64, Option<Optimum>)| match optimum {
                Some(Optimum::LowerEnd) => "→ 0".into(),
                Some(Optimum::UpperEnd) => "→ ∞".into(),
                Some(Optimum::Flat) => "any".into(),
                _ => number(Some(lambda)),
            };
            writeln!(
                f,
                "  {:<width$} {:>18}   {}{}",
                self.text(label),
                number(*freedom),
                lambdas.iter().map(shown).collect::<Vec<_>>().join(", "),
                variance
                    .map_or_else(String::new, |variance| format!(" (variance {})", number(Some(variance))))
            )?;
        }
        writeln!(f, "\n  {:<width$} {:>13} {:>15}", "", "estimate", "standard error")?;
        for CoefficientRow { label, estimate, standard_error } in &self.coefficients {
            let error = number(standard_error.filter(|error| error.is_finite()));
            writeln!(f, "  {:<width$} {:>13} {error:>15}", self.text(label), number(Some(*estimate)))?;
        }
        if let Some(cause) = self.withheld {
            return write!(f, "\nSome figures are undefined, because {}.", cause.error());
        }
        f.write_str(if self.is_posterior {
            "\nStandard errors are those of the posterior at these λ. They allow for the bias of smoothing."
        } else {
            "\nStandard errors are the sampling spread at this λ. They leave out the bias of shrinking."
        })
    }
}
