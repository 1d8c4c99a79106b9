//! The cost ‖√W·r(x)‖² + λ‖L(x − x₀)‖², in which the penalty acts as further residuals.

use super::differences::Differencing;
use super::residuals::{OwnedOperand, ResidualFunction};
use crate::matrix::Csr;
use crate::optimize::{column, round_to_precision};
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::Regression;

/// The most entries of a Jacobian by differences, 2 GB.
const MAX_DIFFERENCES: usize = 1 << 28;

/// The checked arguments of a run.
pub(super) struct SquaresCost<'c> {
    pub function: &'c dyn ResidualFunction,
    pub penalty: Form<'c>,
    /// L. It has no rows if λ is 0.
    pub root: Csr,
    pub prior: Array1<f64>,
    pub weights: Array1<f64>,
    pub bounds: Option<[Array1<f64>; 2]>,
}

#[derive(Clone)]
pub(super) struct ResidualPoint {
    pub x: Array1<f64>,
    /// r, with 0 where the weight is 0.
    pub residuals: Array1<f64>,
    /// L(x − x₀).
    pub roughness: Array1<f64>,
}

/// Returns L with ‖Lx‖² = P(x), for a checked `penalty` on `n` parameters.
pub(super) fn penalty_root(penalty: Form<'_>, n: usize) -> Result<Csr> {
    let scaled = ScaledPenalty::unscaled(penalty, 1.0, n);
    if !penalty.has_quadratic() {
        return Ok(Csr::collect((scaled.root_rows(), n), |visit| scaled.for_each_root_entry(visit)));
    }
    check::order("penalty", n, 1)?;
    let root = scaled.root(Default::default())?;
    let root = root.ok_or_else(|| {
        invalid!("penalty", "is indefinite, but a sum of squares needs a semidefinite one; use `Newton`")
    })?;
    Ok(Csr::collect(root.dim(), |visit| root.indexed_iter().for_each(|((i, j), &value)| visit(i, j, value))))
}

impl<'c> SquaresCost<'c> {
    fn masked(&self, mut residuals: Array1<f64>) -> Array1<f64> {
        residuals.zip_mut_with(&self.weights, |residual, &weight| {
            *residual = if weight > 0.0 { *residual } else { 0.0 }
        });
        residuals
    }

    fn residuals(&self, x: &Array1<f64>) -> Result<Array1<f64>> {
        Ok(self.masked(self.function.residuals_of_length(x, self.weights.len())?))
    }

    pub fn point(&self, x: Array1<f64>, residuals: Array1<f64>) -> ResidualPoint {
        ResidualPoint {
            roughness: self.root.times((&x - &self.prior).view()),
            x,
            residuals: self.masked(residuals),
        }
    }

    /// Evaluates the residuals at `x` + `step`, rounded to their precision. A step to a bound lands on it exactly.
    /// Returns `None` if the point or its residuals are not finite.
    pub fn after(&self, x: &Array1<f64>, step: &Array1<f64>) -> Result<Option<ResidualPoint>> {
        let entry = |j: usize| match &self.bounds {
            Some([lower, _]) if step[j] <= lower[j] - x[j] => lower[j],
            Some([_, upper]) if step[j] >= upper[j] - x[j] => upper[j],
            Some([lower, upper]) => (x[j] + step[j]).clamp(lower[j], upper[j]),
            None => x[j] + step[j],
        };
        let x = Array1::from_shape_fn(x.len(), |j| round_to_precision(entry(j), self.function.epsilon()));
        if !max_abs(&x).is_finite() {
            return Ok(None);
        }
        let residuals = self.residuals(&x)?;
        Ok(max_abs(&residuals).is_finite().then(|| self.point(x, residuals)))
    }

    /// Returns whether equal bounds fix parameter `j`.
    pub fn is_fixed(&self, j: usize) -> bool {
        self.bounds.as_ref().is_some_and(|[lower, upper]| lower[j] == upper[j])
    }

    pub fn jacobian(&self, point: &ResidualPoint) -> Result<Box<dyn OwnedOperand + 'c>> {
        if let Some(given) = self.function.given_jacobian(&point.x, self.weights.len())? {
            return Ok(given);
        }
        let m = point.residuals.len();
        let n = point.x.len();
        if m.saturating_mul(n) > MAX_DIFFERENCES {
            return Err(invalid!(
                "jacobian",
                "is not implemented, and {m}×{n} is too large for finite differences; implement it, as a sparse matrix or an operator"
            ));
        }
        let differencing = Differencing {
            function: &|x| self.residuals(x),
            epsilon: self.function.epsilon(),
            x: &point.x,
            residuals: &point.residuals,
            bounds: self.bounds.as_ref(),
        };
        Ok(Box::new(differencing.jacobian()?))
    }

    /// Returns ‖√W·`residuals`‖².
    pub fn squares(&self, residuals: &Array1<f64>) -> f64 {
        Zip::from(residuals)
            .and(&self.weights)
            .fold(0.0, |sum, residual, weight| sum + weight * residual * residual)
    }

    pub fn value(&self, point: &ResidualPoint, lambda: f64) -> f64 {
        self.squares(&point.residuals) + lambda * point.roughness.dot(&point.roughness)
    }

    /// Returns the linear least-squares problem whose matrix is this `jacobian`.
    pub fn linear<'p>(&'p self, jacobian: Matrix<'p>) -> Regression<'p> {
        let weights = self.weights.iter().any(|&weight| weight != 1.0).then(|| column(&self.weights));
        let prior = (max_abs(&self.prior) > 0.0).then(|| column(&self.prior));
        Regression { a: jacobian, penalty: self.penalty, weights, prior, backend: Default::default() }
    }
}
