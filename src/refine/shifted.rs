//! Solves a shifted system with a factor of its scaled matrix, and refines.

use super::estimate::refine;
use super::iteration::Refinement;
use super::preconditioner::{Preconditioner, inverse_norm};
use super::solver::{DirectSolution, DirectSolver, unscale};
use crate::backend::Inverse;
use crate::prelude::*;
use crate::problem::Targets;
use crate::system::{NormalRhs, ShiftedEquations, ShiftedMatrix};

impl<'a> ShiftedMatrix<'a> {
    /// `None` unless refinement with `inverse` converges.
    pub fn refining(self, inverse: Box<dyn Inverse>) -> Option<ShiftedSolver<'a>> {
        let mut inverse = Preconditioner::unmeasured(inverse, self.row_exponents.len());
        inverse.inverse_norm = inverse_norm(inverse.factor.as_ref(), self.row_exponents.len());
        self.verified(inverse)
    }

    /// As [`refining`](Self::refining), for an `inverse` whose norm has been estimated.
    pub fn verified(self, inverse: Preconditioner) -> Option<ShiftedSolver<'a>> {
        let inverse =
            inverse.verified(&ShiftedEquations::new(&self, Array2::zeros((self.row_exponents.len(), 1))))?;
        Some(ShiftedSolver { scaled: self, inverse, unrefined_error: None })
    }

    /// Takes `inverse` as it is, and reports `error`.
    pub fn unrefined(self, inverse: Box<dyn Inverse>, error: f64) -> ShiftedSolver<'a> {
        let inverse = Preconditioner::unmeasured(inverse, self.row_exponents.len());
        ShiftedSolver { scaled: self, inverse, unrefined_error: Some(error) }
    }
}

pub(crate) struct ShiftedSolver<'a> {
    scaled: ShiftedMatrix<'a>,
    inverse: Preconditioner,
    unrefined_error: Option<f64>,
}

impl DirectSolver for ShiftedSolver<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let equations = ShiftedEquations::new(&self.scaled, y.values.to_array());
        let mut u = self.inverse.apply(&equations.targets).mapv(TripleDouble::from);
        let refined = match self.unrefined_error {
            Some(error) => Refinement::unrefined(error),
            None => refine(&equations, &self.inverse, &mut u, tolerance / 8.0),
        };
        equations.solution(&u, &refined, tolerance)
    }
}

impl ShiftedEquations<'_, '_> {
    /// The answer that `u` stands for, in the caller's units.
    pub fn solution(&self, u: &Extended, refined: &Refinement, tolerance: f64) -> DirectSolution {
        unscale(
            rounded(u.view()),
            (tolerance < ROUNDOFF).then(|| u.mapv(TripleDouble::remainder)),
            Some(&self.scaled.column_exponents),
            &self.rhs_exponents,
            &self.scaled.system.a,
            refined,
        )
    }
}
