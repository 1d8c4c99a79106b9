//! Least squares within bounds. Each step solves the bounded problem for an exact gradient and the
//! factored H, so it refines the answer and its active set together.
//!
//! At λ = 0, H may be singular. The steps then keep the H of a small λ = μ and drop the penalty from the
//! gradient, which is the proximal point method (Rockafellar 1976). It starts from the answer at μ, and
//! a direction of singular value σ contracts by μ/(σ² + μ) a step.

use ndarray::{Array1, Array2, Axis};

use super::NormalSolver;
use super::posed::Posed;
use crate::kernel::scaling::{max_abs, norm, times_power_of_two};
use crate::kernel::{Precision, Wide};
use crate::problem::Targets;
use crate::refine::active_set::ActiveSet;
use crate::refine::iteration::Refined;
use crate::refine::{Equations, Solved, relative, rounded};

const MAX_STEPS: usize = 200;

impl NormalSolver<'_> {
    /// For one target, in the primal form. `triangle` is the one that this solver inverts. `to_zero` asks for
    /// the limit as λ falls to 0.
    pub(crate) fn solve_bounded(
        &self,
        triangle: &Array2<f64>,
        y: &Targets<'_>,
        bounds: [&Array1<f64>; 2],
        to_zero: bool,
        tolerance: f64,
    ) -> Solved {
        let (normal, inverse, weights) = (&self.normal, &self.inverse, self.normal.answer_weights());
        let start: Array1<f64> =
            bounds[0].iter().zip(bounds[1]).map(|(&low, &high)| 0.0_f64.clamp(low, high)).collect();
        let unpenalised = to_zero.then(|| normal.without_penalty());
        let mut posed = Posed::reaching(normal, y, &start);
        let mut limit = unpenalised.as_ref();
        let gain = posed.gains[0];
        let scaled = |x: &Array1<f64>| -> Vec<f64> {
            x.iter().zip(&normal.exponents).map(|(&x, e)| times_power_of_two(x, gain - e)).collect()
        };
        let [lower, upper] = bounds.map(scaled);
        let mut u = Array1::from(scaled(&start)).mapv(Wide::from).insert_axis(Axis(1));
        let is_noisy = inverse.amplification() * Precision::Two.roundoff() > tolerance / 1e4;
        let mut precision = if is_noisy { Precision::Three } else { Precision::Two };
        let (mut set, mut refined) = (ActiveSet::new(triangle), Refined::unrefined(f64::INFINITY));
        while (refined.error > tolerance / 8.0 || refined.steps < 2) && refined.steps < MAX_STEPS {
            refined.steps += 1;
            let evaluation = posed.evaluate(u.view(), 1.0, precision);
            let room = |bounds: &[f64]| -> Vec<f64> {
                let gap = |(&bound, &u): (&f64, &Wide)| {
                    if bound.is_finite() { (Wide::from(bound) - u).rounded() } else { bound }
                };
                bounds.iter().zip(&u).map(gap).collect()
            };
            let (below, above) = (room(&lower), room(&upper));
            let is_finite = max_abs(&evaluation.residual).is_finite();
            let Some((step, size)) = is_finite
                .then(|| set.solve(evaluation.residual.column(0), &below, &above, refined.steps > 1))
                .flatten()
            else {
                refined.error = f64::INFINITY;
                break;
            };
            for (j, u) in u.iter_mut().enumerate() {
                *u = match step[j] {
                    step if step <= below[j] => lower[j].into(),
                    step if step >= above[j] => upper[j].into(),
                    step => *u + step.into(),
                };
            }
            // The whole step counts as error, since it may have changed the active set.
            let error = size / (1.0 - inverse.contraction);
            let noise = precision.roundoff() * inverse.inverse_norm.sqrt() * evaluation.residual_terms[0];
            // An error e moves an entry of the gradient by at most 2‖Re‖. What is pressed harder against its bound
            // is exactly there, however much it would count in the norm of x.
            let is_held = |j: usize| {
                let pull = evaluation.residual[(j, 0)];
                pull.abs() > 4.0 * (error + noise)
                    && step[j] == 0.0
                    && if pull < 0.0 { below[j] == 0.0 } else { above[j] == 0.0 }
            };
            let heaviest = (0..u.len()).filter(|&j| !is_held(j)).map(|j| weights[j]).fold(0.0, f64::max);
            let reach = inverse.reach.min(heaviest * inverse.inverse_norm.sqrt());
            let (distance, noise) = (reach * error, reach * noise);
            let size = norm(&posed.answer_change(&rounded(u.view())));
            refined.error =
                if size == 0.0 && distance == 0.0 { 0.0 } else { relative(distance + noise, size) };
            // Bounds can hold the answer far below the size of the terms.
            if noise > tolerance / 1e4 * size {
                precision = Precision::Three;
            }
            if let Some(unpenalised) = limit.take_if(|_| refined.error <= tolerance / 8.0) {
                (posed.normal, refined.error) = (unpenalised, f64::INFINITY);
            }
        }
        if limit.is_some() {
            refined.error = f64::INFINITY;
        }
        if to_zero {
            // Where the gradient vanishes on a bound, the steps move an entry off it by O(μ).
            let share = tolerance / 8.0 / (u.len() as f64).sqrt();
            let plain = rounded(u.view()).remove_axis(Axis(1));
            let (scaled_size, size) = (norm(&plain), norm(&(&plain * &weights)));
            for (j, u) in u.iter_mut().enumerate() {
                let is_near =
                    |bound: &f64| (plain[j] - bound).abs() <= share * scaled_size.min(size / weights[j]);
                *u = [lower[j], upper[j]].into_iter().find(is_near).map_or(*u, Wide::from);
            }
            refined.error += tolerance / 8.0;
        }
        let mut solved = self.finish_refined(&posed, &u, &refined, normal.order(), tolerance);
        // Scaling can round a bound that is tiny beside the answer.
        solved.x.iter_mut().enumerate().for_each(|(j, x)| *x = x.clamp(bounds[0][j], bounds[1][j]));
        solved
    }
}
