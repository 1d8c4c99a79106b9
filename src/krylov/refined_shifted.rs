//! Conjugate gradients on a sparse shifted system in place of a factor, refined to the same accuracy.

use super::correction::{AIM, Corrector, clear_lower_bound, weighted_norm};
use crate::matrix::check_pairing;
use crate::numeric::threads::Workspaces;
use crate::prelude::*;
use crate::problem::{ShiftedSystem, Targets};
use crate::refine::{DirectSolution, DirectSolver};
use crate::system::{NormalRhs, ShiftedEquations, ShiftedMatrix, ShiftedProduct, System};

pub(crate) struct ShiftedIteration<'a> {
    scaled: ShiftedMatrix<'a>,
    /// The weight of each scaled unknown in the norm of x.
    weights: Vec<f64>,
    corrector: Workspaces<Corrector<ShiftedProduct>>,
}

impl<'a> ShiftedIteration<'a> {
    /// Makes a solver that supports one solve at a time. Returns `None` unless runs of at most `limit` steps give a
    /// bound on the error.
    pub fn new(system: ShiftedSystem<'a>, lambda: f64, limit: usize) -> Result<Option<Self>> {
        let Some((scaled, mut product)) = ShiftedMatrix::product(system, lambda)? else { return Ok(None) };
        let weights = scaled.answer_weights().to_vec();
        // Diagonal dominance bounds the error for any matrix, but an estimated eigenvalue does so only for a symmetric
        // one.
        if clear_lower_bound(&product).is_none() {
            let mut multiply = |_, v: &[f64], out: &mut [f64]| product.times(v, out);
            if check_pairing(&mut multiply, "a", (weights.len(), weights.len()), f64::EPSILON, Some(""))
                .is_err()
            {
                return Ok(None);
            }
        }
        let sensitivity = |roots: &[f64]| max_abs(&(&aview1(&weights) * &aview1(roots)));
        let corrector = Corrector::new(product, limit, scaled.largest_term, sensitivity);
        Ok(corrector.map(|corrector| Self { scaled, weights, corrector: Workspaces::of(corrector) }))
    }

    fn solve_with(
        &self,
        corrector: &mut Corrector<ShiftedProduct>,
        y: Array2<f64>,
        tolerance: f64,
    ) -> Option<DirectSolution> {
        let equations = ShiftedEquations::new(&self.scaled, y);
        let mut u = Array2::default(equations.targets.dim().f());
        corrector.steps = 0;
        for (mut u, side) in u.columns_mut().into_iter().zip(equations.targets.columns()) {
            let mut first = vec![0.0; side.len()];
            corrector.correct(side.to_vec(), 0.0, &mut first, |u, _| {
                AIM * tolerance * weighted_norm(&self.weights, u)
            })?;
            u.zip_mut_with(&aview1(&first), |u, &entry| *u = TripleDouble::from(entry));
        }
        let (refined, _) = corrector.refine(&equations, &mut u, tolerance);
        Some(DirectSolution { steps: corrector.steps, ..equations.solution(&u, &refined, tolerance) })
    }
}

impl DirectSolver for ShiftedIteration<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let Some(mut corrector) = self.corrector.take() else { return DirectSolution::failed() };
        let solution =
            corrector.in_pool(|corrector| self.solve_with(corrector, y.values.to_array(), tolerance));
        self.corrector.put(corrector);
        solution.unwrap_or_else(DirectSolution::failed)
    }
}
