//! The four pictures of a path.

use ndarray::Ix1;

use super::chart::{Axis, Mark, Trace, draw, extremes};
use crate::optimize::column;
use crate::prelude::*;
use crate::select::{Criterion, LambdaPath};
use crate::solution::CriterionKind;

const LAMBDA: Axis<'static> = Axis { name: "λ", is_log: true };

fn line(label: &str, points: Vec<(f64, f64)>) -> Trace {
    Trace::new(label, Mark::Line, points)
}

fn mark(lambda: f64, point: (f64, f64)) -> Trace {
    Trace::new(&format!("λ = {lambda:.2e}"), Mark::Dots, vec![point])
}

/// Pictures as SVG text. They need the feature `plot`.
///
/// # Example: see why a λ was chosen
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares};
///
/// let (a, y) = (array![[1.0, 0.9], [0.9, 1.0], [0.1, 0.2]], array![2.0, 1.7, 0.6]);
/// let svg = LambdaPath::new(&LeastSquares::new(&a), &y)?.plot_criterion(Criterion::gcv())?;
/// assert!(svg.starts_with("<svg"));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
impl<T: Scalar, D: Dimension> LambdaPath<'_, T, D> {
    /// Draws the penalty norm against the residual norm, with a mark at `lambda` and labels at powers of ten.
    ///
    /// # Errors
    ///
    /// Fails if λ is negative or not finite.
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::{LambdaPath, LeastSquares};
    ///
    /// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
    /// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
    /// assert!(path.plot_l_curve(0.1)?.starts_with("<svg"));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn plot_l_curve(&self, lambda: f64) -> Result<String> {
        let at = |lambda| Ok((self.residual_norm(lambda)?, self.penalty_norm(lambda)?));
        let marked = mark(lambda, at(lambda)?);
        let grid = self.grid(200, lambda);
        let mut curve = line("", grid.iter().copied().map(at).collect::<Result<_>>()?);
        let [least, greatest] =
            [grid[0].log10().ceil(), grid[grid.len() - 1].log10().floor()].map(|log| log as i32);
        for power in (least..=greatest).rev() {
            curve.notes.push((
                at(10_f64.powi(power).clamp(grid[0], grid[grid.len() - 1]))?,
                format!("λ = 1e{power}"),
            ));
        }
        let [x, y] = ["residual norm", "penalty norm"].map(|name| Axis { name, is_log: true });
        draw("L-curve", x, y, vec![curve, marked])
    }

    /// Draws the score of `criterion` against λ, with a mark at its choice.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`select`](Self::select).
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares};
    ///
    /// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
    /// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
    /// assert!(path.plot_criterion(Criterion::gcv())?.starts_with("<svg"));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn plot_criterion(&self, criterion: Criterion) -> Result<String> {
        let best = self.select(criterion.clone())?;
        let grid = self.grid(200, best.lambda());
        let scores = self.scores(criterion.clone(), &grid)?;
        let (title, is_log) = match criterion.kind() {
            CriterionKind::ExpectedError | CriterionKind::UnbiasedRisk => ("Expected error", true),
            CriterionKind::Gcv => ("GCV", true),
            CriterionKind::RobustGcv => ("Robust GCV", true),
            CriterionKind::LeaveOneOut => ("Leave-one-out error", true),
            CriterionKind::Folds => ("Cross-validation error", true),
            CriterionKind::Reml => ("REML", true),
            CriterionKind::LCurve => ("Minus the curvature of the L-curve", false),
            CriterionKind::Discrepancy => ("Distance from the noise norm", false),
            CriterionKind::PenaltyNorm => ("Distance from the radius", false),
            CriterionKind::DegreesOfFreedom => ("Distance from the degrees of freedom", false),
        };
        let curve = line("", grid.into_iter().zip(scores).collect());
        draw(
            title,
            LAMBDA,
            Axis { name: "score", is_log },
            vec![curve, mark(best.lambda(), (best.lambda(), best.score()))],
        )
    }

    /// Draws the singular values γ, the coefficients |uᴴy|, and their ratios, mode by mode. From where the ratios
    /// start to rise, the modes hold only noise.
    ///
    /// # Errors
    ///
    /// Fails if the drawing library fails.
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::{LambdaPath, LeastSquares};
    ///
    /// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
    /// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
    /// assert!(path.plot_picard()?.starts_with("<svg"));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn plot_picard(&self) -> Result<String> {
        let values = self.singular_values();
        let sizes = self.picard_coefficients();
        let shown = values.iter().filter(|&&value| value > 0.0).count();
        let series =
            [("γ", &values), ("|uᴴy|", &sizes), ("|uᴴy|/γ", &(&sizes / &values))].map(|(label, values)| {
                let points = (1..=shown).map(|k| (k as f64, values[k - 1])).collect();
                Trace::new(label, Mark::Dots, points)
            });
        draw(
            "Picard plot",
            Axis { name: "mode", is_log: false },
            Axis { name: "size", is_log: true },
            series.into(),
        )
    }

    /// Returns values of λ that cover the spectrum and `lambda`.
    fn grid(&self, count: usize, lambda: f64) -> Array1<f64> {
        let values = self.singular_values();
        let logs = values.iter().filter(|value| value.is_normal()).map(|value| 2.0 * value.log10());
        let (low, high) = extremes(logs).unwrap_or_default();
        let marked = if lambda > 0.0 { lambda.log10() } else { low };
        let [low, high] = [(low.max(high - 24.0) - 1.5).min(marked), (high + 1.5).max(marked)];
        Array1::logspace(10.0, low.clamp(-307.0, 307.0), high.clamp(-307.0, 307.0), count)
    }
}

impl<T: Scalar> LambdaPath<'_, T, Ix1> {
    /// Draws the ridge trace: each entry of x against λ, or its magnitude if it is complex. `labels` is empty, or
    /// names each entry. The legend shows the first 20, cut to 40 characters.
    ///
    /// Where the spectrum is wide, the trace stops four decades below the default criterion's λ,
    /// since magnified noise would flatten the rest of the picture.
    ///
    /// # Errors
    ///
    /// Fails if the number of labels is wrong, or there is no λ at which to [`solve`](Self::solve).
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::{LambdaPath, LeastSquares};
    ///
    /// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
    /// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
    /// assert!(path.plot_trace(&["dose", "age"])?.starts_with("<svg"));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn plot_trace(&self, labels: &[&str]) -> Result<String> {
        let ends = self.grid(2, 0.0);
        let chosen = self.select(Criterion::default()).map_or(0.0, |best| best.lambda());
        let least = (1e-4 * chosen).min(1e-8 * ends[1]).max(ends[0]);
        let grid = Array1::logspace(10.0, least.log10(), ends[1].log10(), 60);
        let n = self.solve(grid[grid.len() - 1])?.x().len();
        if !labels.is_empty() && labels.len() != n {
            return Err(invalid!(
                "labels",
                "has length {}, but x has {n} entries; name all of them or none",
                labels.len()
            ));
        }
        let mut series: Vec<_> = (0..n).map(|j| line(labels.get(j).unwrap_or(&""), Vec::new())).collect();
        // The least λ may be too small to solve at.
        for solution in grid.iter().rev().map_while(|&lambda| self.solve(lambda).ok()) {
            let x = column(solution.x()).to_array();
            for (series, parts) in series.iter_mut().zip(x.column(0).exact_chunks(T::PARTS)) {
                series
                    .points
                    .push((solution.lambda(), parts.get(1).map_or(parts[0], |im| parts[0].hypot(*im))));
            }
        }
        draw("Ridge trace", LAMBDA, Axis { name: "coefficient", is_log: false }, series)
    }
}
