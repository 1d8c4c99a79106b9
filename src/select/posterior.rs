//! The error of x that the data leads us to expect.
//!
//! The coefficient of y in a mode of value γ² is taken as Gaussian, with variance
//! σ²·(1 + (γ²/α)ᵖ): noise, and a signal that meets it at α and decays with the power p. p = 1 is
//! REML's model, and larger p are smoother solutions. σ² is profiled out, and each (α, p) gets the
//! weight of its likelihood. The score averages the logarithm of each one's expected error, so that
//! an unlikely model with a huge error does not decide.

use super::evaluator::Picard;
use crate::prelude::*;
use crate::spectral::filter;

/// The product of two variances up to this stays in range.
const LARGEST_VARIANCE: f64 = 1e150;

/// The powers p, in quarters.
const POWERS: [i32; 7] = [4, 5, 6, 8, 10, 12, 16];
/// The step in ln α.
const STEP: f64 = 0.5;
/// Models whose log-likelihood is this far below the best are dropped.
const UNLIKELY: f64 = 8.0;

pub(crate) struct Posterior {
    values: Array1<f64>,
    /// The squared coefficients of x without a filter.
    sizes: Array1<f64>,
    /// For each model: the share of each coefficient that is signal.
    signal: Array2<f64>,
    /// For each model: its weight, and the error that no filter can remove.
    models: Vec<(f64, f64)>,
}

impl Posterior {
    /// For `count` contrasts. α is searched between the ends of `range`, as logarithms.
    pub fn new(curve: &Picard<'_>, count: f64, range: (f64, f64)) -> Self {
        let modes = || curve.values.iter().copied().zip(curve.energies.iter().copied());
        let (values, energies): (Vec<f64>, Vec<f64>) =
            modes().filter(|&(value, _)| value.is_normal() && value > 0.0).unzip();
        let noise =
            curve.rest + modes().filter(|&(value, _)| value <= 0.0).map(|(_, energy)| energy).sum::<f64>();
        let (values, energies) = (Array1::from(values), Array1::from(energies));
        let counts: Option<Array1<f64>> = curve.counts.map(|counts| {
            counts
                .iter()
                .zip(curve.values)
                .filter(|(_, value)| value.is_normal())
                .map(|(&count, _)| count)
                .collect()
        });
        let roots = values.powf(0.25);
        let ratios = |log: f64, power: i32| {
            let factor = (-log / 4.0).exp();
            roots.mapv(|root| (root * factor).powi(power).min(LARGEST_VARIANCE))
        };

        let logs = (0..=((range.1 - range.0) / STEP) as usize).map(|k| range.1 - STEP * k as f64);
        let fit = |(log, power)| {
            let variances = ratios(log, power) + 1.0;
            let variance = (noise + (&energies / &variances).sum()).max(f64::MIN_POSITIVE) / count;
            let log_determinant = counts
                .as_ref()
                .map_or_else(|| log_of_product(&variances), |counts| variances.ln().dot(counts));
            (-(count * variance.ln() + log_determinant) / 2.0, variance, log, power)
        };
        let mut fits: Vec<_> = logs.flat_map(|log| POWERS.map(|power| (log, power))).map(fit).collect();
        let best = fits.iter().map(|fit| fit.0).fold(f64::NEG_INFINITY, f64::max);
        fits.retain(|fit| fit.0 >= best - UNLIKELY);
        let total: f64 = fits.iter().map(|fit| (fit.0 - best).exp()).sum();

        let mut signal = Array2::zeros((fits.len(), values.len()));
        let models =
            fits.iter().zip(signal.rows_mut()).map(|(&(likelihood, variance, log, power), mut shares)| {
                shares.assign(&ratios(log, power).mapv(|ratio| ratio / (1.0 + ratio)));
                let spreads = &shares / &values;
                (
                    (likelihood - best).exp() / total,
                    variance * counts.as_ref().map_or_else(|| spreads.sum(), |counts| spreads.dot(counts)),
                )
            });
        Self { models: models.collect(), sizes: energies / &values, values, signal }
    }

    pub fn expected_error(&self, lambda: f64) -> f64 {
        let kept = self.values.mapv(|value| filter(value, lambda).0);
        let logs = self.models.iter().zip(self.signal.rows()).map(|(&(weight, spread), shares)| {
            let misfit = &kept - &shares;
            weight * ((&misfit * &misfit).dot(&self.sizes) + spread).max(f64::MIN_POSITIVE).ln()
        });
        logs.sum::<f64>().exp()
    }
}

/// For factors between 1 and 10¹⁵⁰, with few calls of the logarithm.
fn log_of_product(factors: &Array1<f64>) -> f64 {
    let (log, product) = factors.fold((0.0, 1.0_f64), |(log, product), factor| {
        if product > LARGEST_VARIANCE { (log + product.ln(), *factor) } else { (log, product * factor) }
    });
    log + product.ln()
}
