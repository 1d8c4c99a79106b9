//! The inverse of a matrix after a change of low rank: (K + USUᵀ)⁻¹ = K⁻¹ − K⁻¹U·(S⁻¹ + UᵀK⁻¹U)⁻¹·UᵀK⁻¹ (Woodbury 1950).

use crate::backend::{Backend, Inverse, matmul};
use crate::prelude::*;

struct Woodbury {
    inverse: Box<dyn Inverse>,
    /// K⁻¹U, and the inverse of S⁻¹ + UᵀK⁻¹U.
    solved: Array2<f64>,
    capacitance: Box<dyn Inverse>,
}

/// From the `inverse` of a symmetric K, the `border` U and S⁻¹. `None` if the sum is singular.
pub(super) fn updated(
    inverse: Box<dyn Inverse>,
    border: &Array2<f64>,
    inverse_of_middle: Array2<f64>,
) -> Option<Box<dyn Inverse>> {
    let mut solved = border.clone();
    inverse.apply(&mut solved);
    let capacitance = Backend::Faer.lu(matmul(border.t(), solved.view()) + inverse_of_middle)?;
    Some(Box::new(Woodbury { inverse, solved, capacitance }))
}

impl Inverse for Woodbury {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let mut along = matmul(self.solved.t(), vectors.view());
        self.capacitance.apply(&mut along);
        self.inverse.apply(vectors);
        *vectors -= &matmul(self.solved.view(), along.view());
    }
}
