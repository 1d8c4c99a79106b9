//! A fit as a table.

use std::fmt;

use super::family::Family;
use super::linear::Linear;
use crate::prelude::*;
use crate::solution::Optimum;

/// A printable account of a fit: its figures, and each coefficient with its standard error.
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
    /// The columns of the data, and their names if the caller gave them.
    columns: usize,
    names: Option<Vec<String>>,
    /// Estimates and standard errors.
    coefficients: Vec<(Label, f64, Option<f64>)>,
    terms: Vec<TermRow>,
    /// Whether the errors are those of the posterior.
    is_posterior: bool,
    /// Why the fit has no statistics.
    withheld: Option<Error>,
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
    /// Of a random effect.
    pub variance: Option<f64>,
}

impl Summary {
    /// `errors` are those of the coefficients and of the intercept.
    pub(crate) fn new(title: String, linear: &Linear, errors: Option<(Array1<f64>, f64)>) -> Self {
        let intercept = linear.means.as_ref().map(|_| {
            (Label::Text("intercept".into()), linear.intercepts[0], errors.as_ref().map(|errors| errors.1))
        });
        let slopes = linear
            .x
            .iter()
            .enumerate()
            .map(|(j, &x)| (Label::Column(j), x, errors.as_ref().map(|errors| errors.0[j])));
        Self {
            is_posterior: false,
            ..Self::of_posterior(title, linear.x.nrows(), intercept.into_iter().chain(slopes).collect())
        }
    }

    /// For data with this many `columns`.
    pub(crate) fn of_posterior(
        title: String,
        columns: usize,
        coefficients: Vec<(Label, f64, Option<f64>)>,
    ) -> Self {
        Self {
            title,
            figures: Vec::new(),
            columns,
            names: None,
            coefficients,
            terms: Vec::new(),
            is_posterior: true,
            withheld: None,
        }
    }

    pub(crate) fn withheld(self, withheld: Option<Error>) -> Self {
        Self { withheld, ..self }
    }

    /// In place of the one λ, if there are any.
    pub(crate) fn terms(mut self, terms: Vec<TermRow>) -> Self {
        self.figures.retain(|figure| terms.is_empty() || figure.0 != "λ");
        Self { terms, ..self }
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

    pub(crate) fn lambda(mut self, lambda: f64, optimum: Option<Optimum>) -> Self {
        let remark = optimum.map_or("", |optimum| match optimum {
            Optimum::Interior => " (tuned)",
            Optimum::LowerEnd => " (tuned: the least that was tried)",
            Optimum::UpperEnd => " (tuned: the greatest that was tried)",
            Optimum::Flat => " (tuned: every λ scores the same)",
            Optimum::Misled => " (tuned: too small, because rows are repeated)",
        });
        self.figures.push(("λ", number(Some(lambda)) + remark));
        self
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
    /// Unless there is one name for each column.
    pub fn names(self, names: &[impl AsRef<str>]) -> Result<Self> {
        if names.len() != self.columns {
            let (found, wanted) = (names.len(), self.columns);
            return Err(invalid!("names", "has length {found}, but the model has {wanted} columns"));
        }
        let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        Ok(Self {
            names: Some(names.iter().map(|name| name.as_ref().chars().map(shown).collect()).collect()),
            ..self
        })
    }
}

/// Six digits.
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
            self.coefficients.iter().map(|row| &row.0).chain(self.terms.iter().map(|row| &row.label));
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
        for (label, value, error) in &self.coefficients {
            writeln!(
                f,
                "  {:<width$} {:>13} {:>15}",
                self.text(label),
                number(Some(*value)),
                number(error.filter(|e| e.is_finite()))
            )?;
        }
        if let Some(cause) = &self.withheld {
            return write!(f, "\nSome figures are undefined, because {cause}.");
        }
        f.write_str(match self.is_posterior {
true => "\nStandard errors are those of the posterior at these λ. They allow for the bias of smoothing.",
false => "\nStandard errors are the sampling spread at this λ. They leave out the bias of shrinking.",
})
    }
}
