//! A fit as a table.

use std::fmt;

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
    names: Vec<String>,
    /// Estimates and standard errors. The intercept, if there is one, comes before the named terms.
    terms: Vec<(f64, Option<f64>)>,
}

impl Summary {
    /// `errors` are those of the coefficients and of the intercept.
    pub(crate) fn new(title: String, linear: &Linear, errors: Option<(Array1<f64>, f64)>) -> Self {
        let intercept =
            linear.means.as_ref().map(|_| (linear.intercepts[0], errors.as_ref().map(|errors| errors.1)));
        let slopes =
            linear.x.iter().enumerate().map(|(j, &x)| (x, errors.as_ref().map(|errors| errors.0[j])));
        let names = (0..linear.x.nrows()).map(|j| format!("x{j}")).collect();
        Self { title, figures: Vec::new(), names, terms: intercept.into_iter().chain(slopes).collect() }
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
        if names.len() != self.names.len() {
            let (found, wanted) = (names.len(), self.names.len());
            return Err(invalid!("names", "has length {found}, but the model has {wanted} columns"));
        }
        let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        Ok(Self {
            names: names.iter().map(|name| name.as_ref().chars().map(shown).collect()).collect(),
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
        let width = self.names.iter().map(|name| name.chars().count()).fold(9, usize::max).min(40);
        writeln!(f, "\n  {:<width$} {:>13} {:>15}", "", "estimate", "standard error")?;
        let intercept = std::iter::repeat_n("intercept", self.terms.len() - self.names.len());
        for (name, &(value, error)) in intercept.chain(self.names.iter().map(String::as_str)).zip(&self.terms)
        {
            writeln!(
                f,
                "  {name:<width$} {:>13} {:>15}",
                number(Some(value)),
                number(error.filter(|e| e.is_finite()))
            )?;
        }
        write!(
            f,
            "\nStandard errors are the sampling spread at this λ. They leave out the bias of shrinking."
        )
    }
}
