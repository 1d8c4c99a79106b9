//! The terms of an additive model, a chart for each.

use super::chart::{Axis, CHART_HEIGHT, CHART_WIDTH, Mark, Trace, draw};
use crate::model::{AdditiveFit, By, CubicBasis, Label, TermBasis};
use crate::prelude::*;

/// The points of a curve.
const POINTS: usize = 200;
/// The values of its second column at which a surface is cut.
const CUTS: usize = 5;

impl<T: Scalar<Real = T>> AdditiveFit<T> {
    /// Draws each term's effect with its band at `level`, as SVG text. A tensor product is shown as five
    /// cross-sections, without bands. `names` has one name for each column of the data, or is empty. It needs the
    /// feature `plot`.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`effect_bands`](Self::effect_bands), and for the wrong number of names.
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use ndarray_tikhonov::{Additive, Family};
    ///
    /// let a = Array2::from_shape_fn((50, 1), |(i, _)| i as f64 / 10.0);
    /// let y = a.column(0).sin() + Array1::from_shape_fn(50, |i| ((i * i) as f64).sin() / 5.0);
    /// let svg = Additive::new(Family::Gaussian).smooth(0).fit(&a, &y)?.plot_terms(0.95, &["time"])?;
    /// assert!(svg.contains("smooth(time)"));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn plot_terms(&self, level: f64, names: &[&str]) -> Result<String> {
        let fit = &self.estimate;
        let summary = if names.is_empty() { self.summary()? } else { self.summary()?.names(names)? };
        let across = fit.terms.len().min(2) as u32;
        let width = across * CHART_WIDTH;
        let height = (fit.terms.len() as u32).div_ceil(across) * CHART_HEIGHT;
        let mut svg = format!(
            r#"<svg width="{width}" height="{height}" viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">"#
        );
        svg += r#"<rect width="100%" height="100%" fill="white"/>"#;
        for (k, term) in fit.terms.iter().enumerate() {
            let name = |side: usize| summary.text(&Label::Column(term.columns[side]));
            let grid = |low: f64, high: f64, count| {
                Array1::linspace(0.0, 1.0, count).mapv_into(|t: f64| (1.0 - t) * low + t * high).to_vec()
            };
            let of_margin = |margin: &CubicBasis, count| {
                let [low, high] =
                    [0, margin.knots.len() - 1].map(|k| margin.origin + margin.span * margin.knots[k]);
                grid(low, high, count)
            };
            let (xs, cuts) = match &term.basis {
                &TermBasis::Linear([low, high]) => (grid(low, high, POINTS), None),
                TermBasis::Fixed(levels) | TermBasis::Random(levels) => (levels.clone(), None),
                TermBasis::Splines(margins) => {
                    (of_margin(&margins[0], POINTS), margins.get(1).map(|other| of_margin(other, CUTS)))
                }
            };
            let at = |cut: Option<f64>| {
                let rows =
                    Array2::from_shape_fn((xs.len(), term.inputs().len()), |(i, side)| match term.by {
                        Some(By::Level(_, level)) if side == term.columns.len() => level,
                        _ if side == term.columns.len() => 1.0,
                        _ => cut.filter(|_| side == 1).unwrap_or(xs[i]),
                    });
                Ok::<_, Error>(
                    fit.effect(term.index, Matrix::dense(rows.view()), Some(level))?
                        .map(|ys| xs.iter().copied().zip(ys).collect::<Vec<_>>()),
                )
            };
            let mut traces = Vec::new();
            if let Some(cuts) = cuts {
                for cut in cuts {
                    let [_, curve, _] = at(Some(cut))?;
                    traces.push(Trace::new(&format!("{} = {cut:.3e}", name(1)), Mark::Line, curve));
                }
            } else {
                let [lower, values, upper] = at(None)?;
                let has_levels = matches!(term.basis, TermBasis::Fixed(_) | TermBasis::Random(_));
                traces.push(Trace::new("", if has_levels { Mark::Dots } else { Mark::Line }, values));
                traces.push(if has_levels {
                    Trace::new(
                        "",
                        Mark::Bars,
                        lower.into_iter().zip(upper).flat_map(<[_; 2]>::from).collect(),
                    )
                } else {
                    Trace::new("", Mark::Band, lower.into_iter().chain(upper.into_iter().rev()).collect())
                });
            }
            let chart = draw(
                &summary.text(&term.label()),
                Axis { name: &name(0), is_log: false },
                Axis { name: "effect", is_log: false },
                traces,
            )?;
            let left = k as u32 % across * CHART_WIDTH;
            let top = k as u32 / across * CHART_HEIGHT;
            svg += &format!("\n<g transform=\"translate({left} {top})\">{chart}</g>");
        }
        Ok(svg + "\n</svg>\n")
    }
}
