//! Solves a shifted system with a factor of its scaled matrix, and refines.

use super::estimate::refine;
use super::iteration::Refinement;
use super::preconditioner::Preconditioner;
use super::solver::{DirectSolution, DirectSolver, unscale};
use crate::backend::MatrixFactor;
use crate::equations::{NormalRhs, ShiftedEquations, ShiftedMatrix, largest_log, rhs_exponent};
use crate::prelude::*;
use crate::problem::Targets;

impl<'a> ShiftedMatrix<'a> {
    /// `None` unless refinement with `inverse` converges.
    pub fn refining(self, inverse: Box<dyn MatrixFactor>) -> Option<ShiftedSolver<'a>> {
        let inverse = Preconditioner::general(inverse, self.row_exponents.len());
        let inverse = inverse.verified(&ShiftedEquations {
            scaled: &self,
            targets: Array2::zeros((self.row_exponents.len(), 1)),
        })?;
        Some(ShiftedSolver { scaled: self, inverse, unrefined_error: None })
    }

    /// Takes `inverse` as it is, and reports `error`.
    pub fn unrefined(self, inverse: Box<dyn MatrixFactor>, error: f64) -> ShiftedSolver<'a> {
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
        let rows = &self.scaled.row_exponents;
        let mut targets = y.values.to_array();
        let rhs_exponents: Vec<i32> =
            targets.columns().into_iter().map(|y| rhs_exponent(largest_log(y, |i| rows[i]))).collect();
        targets.indexed_iter_mut().for_each(|((i, k), y)| *y = scalbn(*y, rows[i] + rhs_exponents[k]));
        let mut u = self.inverse.apply(&targets).mapv(TripleDouble::from);
        let refined = match self.unrefined_error {
            Some(error) => Refinement::unrefined(error),
            None => refine(
                &ShiftedEquations { scaled: &self.scaled, targets },
                &self.inverse,
                &mut u,
                tolerance / 8.0,
            ),
        };
        unscale(
            (rounded(u.view()), (tolerance < ROUNDOFF).then(|| u.mapv(TripleDouble::remainder))),
            Some(&self.scaled.column_exponents),
            &rhs_exponents,
            &self.scaled.system.a,
            &refined,
        )
    }
}
