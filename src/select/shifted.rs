//! The path of a shifted system, interpreted as kernel ridge regression.

use super::evaluator::Dimensions;
use super::holdout::Rows;
use super::path::Path;
use crate::backend::matmul;
use crate::prelude::*;
use crate::problem::{RealProblem, ShiftedSystem, Targets};
use crate::spectral::{Compressed, Gsvd, Root, RootKind, ZERO_TARGET_EXPONENT};

impl Path {
    pub fn of_system(system: &ShiftedSystem<'_>, y: &Targets<'_>) -> Result<Self> {
        let (modes, l_exponent) = Gsvd::of_system(system)?;
        let exponent =
            |&log| nearest_exponent(log).unwrap_or(ZERO_TARGET_EXPONENT) - l_exponent.div_euclid(2);
        let root = Root::new(Array2::default((0, 0)), 0, RootKind::Rows(None));
        let data =
            Compressed::complete(root, Array2::default((0, 0)), y.log_norms.iter().map(exponent).collect());
        let shape = Dimensions::of_any(&RealProblem::Shifted(*system));
        let mut path = Self { l_exponent, ..Self::of_modes(modes, data, shape, system.backend) };
        let (targets, factor) = path.system_targets(y.values);
        path.coefficients = matmul(path.modes.left.t(), targets.view()) * factor;
        Ok(path)
    }

    /// Returns y in the units of the coefficients, in which it is weighted by L^−½. It is returned as an exactly scaled
    /// array and a remaining factor of 1 or 1/√2.
    pub fn system_targets(&self, y: Matrix<'_>) -> (Array2<f64>, f64) {
        let mut targets = y.to_array();
        let half = self.l_exponent.div_euclid(2);
        targets.indexed_iter_mut().for_each(|((_, k), y)| *y = scalbn(*y, -self.exponents[k] - half));
        (targets, f64::from(1 + self.l_exponent.rem_euclid(2)).sqrt().recip())
    }

    pub fn system_rows(&self) -> Rows {
        let m = self.shape.observations;
        let residual = Array2::zeros((m, self.exponents.len()));
        Rows {
            places: (0..m).collect(),
            modes: self.modes.left.clone(),
            constant: Array1::zeros(m),
            residual,
        }
    }
}
