//! Cubic regression splines of one variable (Wood 2017, §5.3.1 and §5.3.2).
//!
//! A spline with the values v at its knots has the second derivatives c there, where Bc = Dv, and ∫f″² = ‖R⁻ᵀDv‖² for
//! RᵀR = B. The basis is the right singular vectors of R⁻ᵀD, in which that penalty is diagonal.

use crate::backend::{Backend, matmul, solve_upper, solve_upper_transposed};
use crate::prelude::*;
use crate::spectral::GradedSvd;

/// Two knots are merged if they differ by less than this fraction of the median gap, as 0 and 0.1 + 0.2 − 0.3 do.
const TIED_KNOTS: f64 = 1e-13;
/// They are also merged if they differ by a few ε of their size, unless that is more than this fraction of the
/// range, as it is for close timestamps.
const NEGLIGIBLE_GAP: f64 = 1e-6;
/// The least gap between the remaining knots, over their range. The roughness of the smoothest function has a
/// relative error of ε over this.
pub(super) const LEAST_GAP: f64 = 5e-14;

/// Functions of t = (x − `origin`)/`span`, with knots that span 1. The first is constant, and unless they are
/// periodic the second is linear.
#[derive(Clone, Debug)]
pub(crate) struct CubicBasis {
    pub origin: f64,
    pub span: f64,
    pub is_periodic: bool,
    pub knots: Vec<f64>,
    /// A row for each knot, and a column for each function.
    pub values: Array2<f64>,
    pub curvatures: Array2<f64>,
    /// ∫f″² dt for each function.
    pub roughness: Array1<f64>,
}

/// Returns at most `count` knots, at quantiles of the increasing `distinct` values.
pub(super) fn quantile_knots(distinct: &[f64], count: usize) -> Vec<f64> {
    let last = distinct.len() - 1;
    let intervals = (count - 1).min(last);
    let quantile = |k: usize| {
        let below = k * last / intervals;
        let share = (k * last % intervals) as f64 / intervals as f64;
        distinct[below] + share * (distinct[last.min(below + 1)] - distinct[below])
    };
    let mut knots: Vec<f64> = (0..=intervals).map(quantile).collect();
    let mut gaps: Vec<f64> = knots.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let median_gap = *gaps.select_nth_unstable_by((intervals - 1) / 2, f64::total_cmp).1;
    let negligible = NEGLIGIBLE_GAP * (distinct[last] - distinct[0]);
    let rounding = |knot: f64| (8.0 * f64::EPSILON * knot.abs()).min(negligible);
    knots.dedup_by(|next, kept| *next - *kept <= rounding(*kept).max(TIED_KNOTS * median_gap));
    knots
}

impl CubicBasis {
    /// Makes the natural splines on these increasing `knots`, of which there are at least 3.
    pub fn natural(knots: &[f64]) -> Result<Self> {
        let first = knots[0];
        let last = knots[knots.len() - 1];
        // The origin is the point of the range nearest to 0, so that an outlier costs the other values of x no
        // digits.
        let origin = 0.0_f64.clamp(first, last);
        let span = last - first;
        Self::new(origin, span, false, knots.iter().map(|knot| (knot - origin) / span).collect())
    }

    /// Makes the periodic splines with `count` evenly spaced knots in each period.
    pub fn periodic(period: f64, count: usize) -> Result<Self> {
        Self::new(0.0, period, true, (0..=count).map(|k| k as f64 / count as f64).collect())
    }

    fn new(origin: f64, span: f64, is_periodic: bool, knots: Vec<f64>) -> Result<Self> {
        // A periodic spline's last knot is its first. A natural one has no curvature at either.
        let count = knots.len() - usize::from(is_periodic);
        let intervals = knots.len() - 1;
        let (first, bent) = if is_periodic { (0, count) } else { (1, count - 2) };
        let mut b = Array2::zeros((count, count));
        let mut root = Array2::zeros((count, count));
        for (left, right, h) in (0..intervals).map(|j| (j, (j + 1) % count, knots[j + 1] - knots[j])) {
            for (own, other) in [(left, right), (right, left)] {
                b[(own, own)] += h / 3.0;
                b[(own, other)] += h / 6.0;
                root[(own, own)] -= h.recip();
                root[(own, other)] += h.recip();
            }
        }
        let inner = first..first + bent;
        let triangle = Backend::Faer
            .cholesky(b.slice(s![inner.clone(), inner.clone()]).to_owned())
            .expect("B is diagonally dominant");
        root.slice_mut(s![..first, ..]).fill(0.0);
        root.slice_mut(s![inner.end.., ..]).fill(0.0);
        solve_upper_transposed(triangle.view(), root.slice_mut(s![inner.clone(), ..]));
        // The roughness of an interval goes as h⁻³, so uneven knots grade the rows.
        let GradedSvd { left: right, values: singular, .. } =
            GradedSvd::new(root.t(), &column_norms(&root.t()), Backend::Faer)?;

        // Each function has the mean square 1 on the knots. Those without roughness are known exactly.
        let smooth = count - bent;
        let size = (count as f64).sqrt();
        let mut values = Array2::ones((count, count));
        let mut roughness = Array1::zeros(count);
        values.slice_mut(s![.., smooth..]).assign(&(&right.slice(s![.., ..bent; -1]) * size));
        roughness.slice_mut(s![smooth..]).assign(&(&singular.slice(s![..bent; -1]) * size).pow2());
        if !is_periodic {
            let centred = &aview1(&knots) - knots.iter().sum::<f64>() / count as f64;
            values.column_mut(1).assign(&(&centred * (size / norm(&centred))));
        }
        let mut curvatures = matmul(root.view(), values.view());
        solve_upper(triangle.view(), curvatures.slice_mut(s![inner, ..]));
        curvatures.slice_mut(s![.., ..smooth]).fill(0.0);
        let at_knots =
            |table: Array2<f64>| Array2::from_shape_fn((knots.len(), count), |(i, j)| table[(i % count, j)]);
        Ok(Self {
            origin,
            span,
            is_periodic,
            values: at_knots(values),
            curvatures: at_knots(curvatures),
            roughness,
            knots,
        })
    }

    pub fn len(&self) -> usize {
        self.values.ncols()
    }

    /// Evaluates each function at `x`. Beyond the knots it continues as a straight line.
    pub fn evaluate(&self, x: f64, out: &mut [f64]) {
        let t = if self.is_periodic { x.rem_euclid(self.span) } else { x - self.origin } / self.span;
        let j = self.knots[1..self.knots.len() - 1].partition_point(|&knot| knot <= t);
        let h = self.knots[j + 1] - self.knots[j];
        let left = (self.knots[j + 1] - t) / h;
        let right = (t - self.knots[j]) / h;
        // This is a³ − a, or outside the knots its tangent at 0. The curvature at an end knot is 0, so its factor
        // is immaterial.
        let bend = |a: f64| h * h / 6.0 * a.min(1.0) * (a.clamp(0.0, 1.0).powi(2) - 1.0);
        let [values, curvatures] = [&self.values, &self.curvatures].map(|table| {
            table.as_slice().expect("it is in row-major order")[j * out.len()..].split_at(out.len())
        });
        let bent_left = bend(left);
        let bent_right = bend(right);
        for (k, out) in out.iter_mut().enumerate() {
            *out = left * values.0[k]
                + right * values.1[k]
                + bent_left * curvatures.0[k]
                + bent_right * curvatures.1[k];
        }
    }
}
