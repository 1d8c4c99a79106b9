//! Truncated conjugate gradients on the model gᵀp + ½pᵀHp (Steihaug 1983). A run ends at the caller's request, at the
//! boundary of a trust region, or on a direction of nonpositive curvature.

use super::conjugate_gradient::CgRecurrence;
use super::driver::{KrylovRun, Recurrence};
use crate::prelude::*;
use crate::system::{System, combine, length};

#[derive(Default)]
pub(crate) struct TruncatedStep {
    pub step: Vec<f64>,
    /// gᵀp and pᵀHp.
    pub slope: f64,
    pub curvature: f64,
    pub products: usize,
    /// The preconditioned norm of the residual, and its ratio to the first.
    pub residual: f64,
    pub share: f64,
    /// The least and the greatest pivot of the Lanczos matrix, which lie within the spectrum.
    pub pivots: [f64; 2],
    /// The trace of the inverse of that matrix, which is at least the reciprocal of its least eigenvalue.
    pub inverse_trace: f64,
    /// ‖p‖ before any step to the boundary.
    pub length: f64,
    /// Whether the step ends on the boundary. `descent` is the last direction, if its curvature is not positive.
    pub is_cut: bool,
    pub descent: Option<Vec<f64>>,
}

struct SteihaugRecurrence {
    cg: CgRecurrence,
    radii: [f64; 2],
    found: TruncatedStep,
    first_residual: f64,
    /// gᵀp + ½pᵀHp.
    model: f64,
    /// The squared length of the direction in the norm of P⁻¹. Each direction adds this, divided by its pivot, to the
    /// trace.
    direction_square: f64,
}

impl<'s> Recurrence<dyn System + 's> for SteihaugRecurrence {
    /// The iterate is `found.step`.
    fn step(&mut self, system: &mut (dyn System + 's), _: &mut [f64]) -> Result<f64> {
        let Self { cg, found, .. } = self;
        let curvature = cg.curvature(system)?;
        let size = cg.size;
        found.products += 1;
        let edge = Some(self.radii[usize::from(curvature <= 0.0)])
            .filter(|radius| radius.is_finite())
            .map_or(f64::INFINITY, |radius| to_edge(found, &cg.direction, radius));
        found.is_cut = curvature <= 0.0 || size / curvature >= edge;
        let along = if found.is_cut { edge } else { size / curvature };
        self.model -= along * (size - along * curvature / 2.0);
        if found.is_cut {
            combine(1.0, &mut found.step, along, &cg.direction);
            found.descent = (curvature <= 0.0).then(|| cg.direction.clone());
        } else {
            found.residual = cg.step_with(curvature, system, &mut found.step)?;
            found.pivots = [found.pivots[0].min(curvature), found.pivots[1].max(curvature)];
            found.length = length(&found.step);
            found.inverse_trace += self.direction_square / curvature;
            self.direction_square = 1.0 + self.direction_square * (found.residual / size).powi(2);
        }
        found.share = found.residual / self.first_residual;
        Ok(found.residual)
    }

    fn is_exhausted(&self, residual: f64, _: f64) -> bool {
        self.found.is_cut || !residual.is_normal()
    }
}

impl TruncatedStep {
    /// Runs the iteration. `radii[0]` bounds a step along positive curvature, and `radii[1]` any other step.
    /// `is_enough` is given the step so far and the residual −g − Hp.
    pub fn new(
        matrix: &mut dyn System,
        gradient: &[f64],
        radii: [f64; 2],
        mut is_enough: impl FnMut(&Self, &[f64]) -> bool,
    ) -> Result<Self> {
        Self::iterate(matrix, gradient, radii, &mut is_enough)
    }

    fn iterate(
        matrix: &mut dyn System,
        gradient: &[f64],
        radii: [f64; 2],
        is_enough: &mut dyn FnMut(&Self, &[f64]) -> bool,
    ) -> Result<Self> {
        let mut cg = CgRecurrence::new(gradient.len());
        combine(0.0, &mut cg.residual, -1.0, gradient);
        let first_residual = cg.begin(matrix)?;
        let step = vec![0.0; gradient.len()];
        let found = Self { step, residual: first_residual, pivots: [f64::INFINITY, 0.0], ..Self::default() };
        let mut recurrence =
            SteihaugRecurrence { cg, radii, found, first_residual, model: 0.0, direction_square: 1.0 };
        KrylovRun::new(matrix, &mut recurrence, &mut [], first_residual).drive(usize::MAX, |run| {
            Ok(run.steps > 0
                && !run.is_exhausted()
                && is_enough(&run.recurrence.found, &run.recurrence.cg.residual))
        })?;
        let SteihaugRecurrence { mut found, model, .. } = recurrence;
        found.slope = dot(gradient, &found.step);
        found.curvature = 2.0 * (model - found.slope);
        match (found.residual + found.curvature).is_finite() {
            true => Ok(found),
            false => Err(Error::out_of_range("the derivatives of the penalised cost overflow")),
        }
    }

    /// Returns the decrease that the model predicts for this `share` of the step.
    pub fn promise(&self, share: f64) -> f64 {
        -share * (self.slope + share * self.curvature / 2.0)
    }
}

/// Returns the τ ≥ 0 with ‖p + τ·`direction`‖ = `radius`, or 0 if p is already outside.
fn to_edge(found: &TruncatedStep, direction: &[f64], radius: f64) -> f64 {
    let step = &found.step;
    let used = found.length / radius;
    let size = length(direction);
    let along = dot(step, direction) / size / radius;
    if used < 1.0 { ((along * along + 1.0 - used * used).sqrt() - along) * radius / size } else { 0.0 }
}
