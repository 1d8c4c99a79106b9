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
    back: Vec<f64>,
}

impl GolubKahan {
    pub fn new((m, n): (usize, usize)) -> Self {
        Self {
            alpha: 0.0,
            beta: 0.0,
            u: vec![0.0; m],
            v: vec![0.0; n],
            dual: vec![0.0; n],
            back: vec![0.0; n],
        }
    }

    /// Starts from the vector that the caller has put in `u`.
    pub fn start(&mut self, system: &mut OperatorSystem<'_>) -> Result<()> {
        self.dual.fill(0.0);
        self.turn_back(system, false)
    }

    pub fn step(&mut self, system: &mut OperatorSystem<'_>) -> Result<()> {
        let is_back = system.fused_products(&self.v, -self.alpha, &mut self.u, &mut self.back)?;
        if !is_back {
            system.stacked(&self.v, -self.alpha, &mut self.u)?;
        }
        self.turn_back(system, is_back)
    }

    fn turn_back(&mut self, system: &mut OperatorSystem<'_>, is_back: bool) -> Result<()> {
        self.beta = length(&self.u);
        normalize(&mut self.u, self.beta);
        match is_back && self.beta > MULTIPLIABLE.recip() {
            true => combine(-self.beta, &mut self.dual, self.beta.recip(), &self.back),
            false => system.stacked_transposed(&self.u, -self.beta, &mut self.dual)?,
        }
        self.alpha = system.precondition_definite(&self.dual, &mut self.v)?;
        normalize(&mut self.v, self.alpha);
        normalize(&mut self.dual, self.alpha);
        Ok(())
    }
}
