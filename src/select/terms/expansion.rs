//! The first and second derivatives of a fit with respect to ρ = ln λ.
//!
//! Each criterion depends on a matrix RᵀR, which is AᵀWA + ΣλₖMₖ in the primal form and I + ΣKₖ/λₖ in the dual form.
//! Multiplied by R⁻ᵀ on the left and R⁻¹ on the right, it becomes I, its first derivatives become matrices Tₖ, and its
//! second derivatives Tₖₗ. Its inverse then has the derivatives −Tₖ and TₖTₗ + TₗTₖ − Tₖₗ. Below, Z is the rows times
//! R⁻¹ and b is R times the unknowns. So ZZᵀ is the hat matrix H in the primal form, and I − H in the dual form.
//!
//! The penalty contributes Sₖ to Tₖ, and ±δₖₗSₖ to Tₖₗ. In a GLM the weights w also depend on ρ, which adds
//! Zᵀ·diag(∂w)·Z.

use crate::backend::matmul;
use crate::prelude::*;
use crate::select::jet::{Jet, pairs};

pub(crate) struct Expansion {
    /// The matrices Sₖ. This is empty if no derivatives are wanted.
    pub(super) parts: Vec<Array2<f64>>,
    /// 1, or −1 in the dual form.
    pub(super) sign: f64,
}

/// Z, and weights that depend on ρ.
pub(crate) type Moving<'m> = (&'m Array2<f64>, &'m Jet);

fn row_products(left: &Array2<f64>, right: &Array2<f64>) -> Array1<f64> {
    let mut sums = Array1::zeros(left.nrows());
    for (left, right) in left.columns().into_iter().zip(right.columns()) {
        Zip::from(&mut sums).and(left).and(right).for_each(|sum, a, b| *sum += a * b);
    }
    sums
}

/// Returns Σᵢⱼ leftᵢⱼ·rightᵢⱼ.
pub(super) fn inner(left: &Array2<f64>, right: &Array2<f64>) -> f64 {
    Zip::from(left.columns()).and(right.columns()).fold(0.0, |sum, a, b| sum + a.dot(&b))
}

fn times(matrix: ArrayView2<'_, f64>, vector: &ArrayRef1<f64>) -> Array1<f64> {
    matmul(matrix, vector.view().insert_axis(Axis(1))).remove_axis(Axis(1))
}

fn weighted_gram(z: &Array2<f64>, weights: ArrayView1<'_, f64>) -> Array2<f64> {
    let mut weighted = z.clone();
    weighted.columns_mut().into_iter().for_each(|mut column| column *= &weights);
    matmul(z.t(), weighted.view())
}

impl Expansion {
    pub fn terms(&self) -> usize {
        self.parts.len()
    }

    /// Returns the coefficient of Sₖ in Tₖₗ.
    fn own(&self, k: usize, l: usize) -> f64 {
        self.sign * f64::from(k == l)
    }

    /// Returns the matrices Tₖ.
    fn whole(&self, moving: Option<Moving<'_>>) -> Vec<Array2<f64>> {
        let with_weights = |(k, part): (usize, &Array2<f64>)| {
            moving.map_or_else(|| part.clone(), |(z, w)| weighted_gram(z, w.slopes(k)) + part)
        };
        self.parts.iter().enumerate().map(with_weights).collect()
    }

    /// Differentiates the minimum of the deviance plus the penalty, summed over the columns of `b`, which has this
    /// `value`. By the envelope theorem, the change of the unknowns does not enter the slope.
    pub fn penalised(&self, value: f64, b: &Array2<f64>) -> Jet {
        let gradients: Vec<_> = self.parts.iter().map(|part| matmul(part.view(), b.view())).collect();
        let slope = |k: usize| inner(&gradients[k], b);
        let curvature = |k, l| self.own(k, l) * slope(k) - 2.0 * inner(&gradients[k], &gradients[l]);
        Jet::number(self.terms(), value, |k| self.sign * slope(k), |k, l| self.sign * curvature(k, l))
    }

    /// Differentiates ln det RᵀR, which has this `value`. The derivatives are tr Tₖ and tr Tₖₗ − tr TₖTₗ.
    pub fn log_determinant(&self, value: f64, moving: Option<Moving<'_>>) -> Jet {
        let whole = self.whole(moving);
        let leverages = moving.map(|(z, w)| (row_products(z, z), w));
        let of_weights =
            |k, l| leverages.as_ref().map_or(0.0, |(leverages, w)| (leverages * &w.curvatures(k, l)).sum());
        let curvature = |k, l| {
            self.own(k, l) * self.parts[k].diag().sum() + of_weights(k, l) - inner(&whole[k], &whole[l])
        };
        Jet::number(self.terms(), value, |k| whole[k].diag().sum(), curvature)
    }

    /// Differentiates Zb implicitly, from the condition for a minimum. In a GLM, `weight_derivatives` holds dw/dη.
    pub fn fitted(
        &self,
        z: &Array2<f64>,
        b: ArrayView1<'_, f64>,
        weight_derivatives: Option<&Array1<f64>>,
    ) -> Jet {
        let mut jet = Jet::constant(self.terms(), &times(z.view(), &b));
        let first: Vec<_> = self.parts.iter().map(|part| -times(part.view(), &b)).collect();
        first.iter().enumerate().for_each(|(k, slope)| jet.slopes_mut(k).assign(&times(z.view(), slope)));
        for (k, l) in pairs(self.terms()) {
            let mut second = &first[k] * self.own(k, l)
                - times(self.parts[k].view(), &first[l])
                - times(self.parts[l].view(), &first[k]);
            if let Some(weight_derivatives) = weight_derivatives {
                second -= &times(z.t(), &(weight_derivatives * &jet.slopes(k) * jet.slopes(l)));
            }
            jet.curvatures_mut(k, l).assign(&times(z.view(), &second));
        }
        jet
    }

    /// Differentiates the diagonal of ZZᵀ.
    pub fn diagonal(&self, z: &Array2<f64>, weights: Option<&Jet>) -> Jet {
        let mut jet = Jet::constant(self.terms(), &row_products(z, z));
        let image = |matrix: &Array2<f64>| matmul(z.view(), matrix.view());
        let images: Vec<_> = self.whole(weights.map(|weights| (z, weights))).iter().map(image).collect();
        images.iter().enumerate().for_each(|(k, image)| jet.slopes_mut(k).assign(&-row_products(image, z)));
        for (k, l) in pairs(self.terms()) {
            let second = match weights {
                Some(w) => row_products(
                    &image(&(weighted_gram(z, w.curvatures(k, l)) + &self.parts[k] * self.own(k, l))),
                    z,
                ),
                None => &jet.slopes(k) * -self.own(k, l),
            };
            jet.curvatures_mut(k, l).assign(&(2.0 * row_products(&images[k], &images[l]) - second));
        }
        jet
    }
}
