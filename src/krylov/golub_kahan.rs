//! Bidiagonalisation of the stacked matrix (Golub and Kahan 1965): BV = U·(α on the diagonal, β below it).

use crate::prelude::*;
use crate::system::{OperatorSystem, System, combine, length, normalize};

/// The state of the bidiagonalisation, which keeps only the newest columns of U and V.
pub(crate) struct GolubKahan {
    pub alpha: f64,
    pub beta: f64,
    pub u: Vec<f64>,
    pub v: Vec<f64>,
    /// P⁻¹v, which lets a preconditioner P act without its square root.
    dual: Vec<f64>,
    /// Bᵀu before u is normalised, if one pass over the matrix gives both products.
    adjoint_product: Vec<f64>,
}

impl GolubKahan {
    pub fn new((m, n): (usize, usize)) -> Self {
        Self {
            alpha: 0.0,
            beta: 0.0,
            u: vec![0.0; m],
            v: vec![0.0; n],
            dual: vec![0.0; n],
            adjoint_product: vec![0.0; n],
        }
    }

    /// Starts from the vector that the caller has put in `u`.
    pub fn start(&mut self, system: &mut OperatorSystem<'_>) -> Result<()> {
        self.dual.fill(0.0);
        self.update_right_vector(system, false)
    }

    pub fn step(&mut self, system: &mut OperatorSystem<'_>) -> Result<()> {
        let has_adjoint_product =
            system.fused_products(&self.v, -self.alpha, &mut self.u, &mut self.adjoint_product)?;
        if !has_adjoint_product {
            system.stacked(&self.v, -self.alpha, &mut self.u)?;
        }
        self.update_right_vector(system, has_adjoint_product)
    }

    fn update_right_vector(
        &mut self,
        system: &mut OperatorSystem<'_>,
        has_adjoint_product: bool,
    ) -> Result<()> {
        self.beta = length(&self.u);
        normalize(&mut self.u, self.beta);
        match has_adjoint_product && self.beta > MULTIPLIABLE.recip() {
            true => combine(-self.beta, &mut self.dual, self.beta.recip(), &self.adjoint_product),
            false => system.stacked_transposed(&self.u, -self.beta, &mut self.dual)?,
        }
        self.alpha = system.precondition_definite(&self.dual, &mut self.v)?;
        normalize(&mut self.v, self.alpha);
        normalize(&mut self.dual, self.alpha);
        Ok(())
    }
}
