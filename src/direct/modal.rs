//! The solve in the modes of a structured operator: x = x₀ + V·diag(σ/(σ² + λp))·Uᵀ(y − Ax₀), and refinement where
//! its bound misses the tolerance.
//!
//! With H = AᵀA + λM, a change of size ε in A and y moves x by at most ε·(‖H⁻¹Aᵀ‖·(‖y‖ + ‖A‖‖x‖) + ‖H⁻¹‖·‖A‖·‖r‖)
//! (Wedin 1973). The same holds for the rounding of a residual, with the ε of its products.

use crate::kernel::Precision;
use crate::matrix::SingularSide;
use crate::prelude::*;
use crate::refine::{Correction, Refinement, iterate, unscale};
use crate::solution::{Answer, Method};
use crate::spectral::{ModalInverse, ModalProblem};
use crate::system::StructuredEquations;

/// The most that ε·√κ(H), the contraction of refinement in the norm of H, may be.
const MAX_CONTRACTION: f64 = 0.01;

/// An exact problem at one λ.
struct ModalSolver<'m> {
    modal: &'m ModalProblem<'m>,
    inverse: ModalInverse<'m>,
    lambda: f64,
    /// The norm of what is known only to rounding: A, and √λ·L if that is an operator.
    size: f64,
    /// ‖H⁻¹‖, and the norm of H⁻¹ times those matrices.
    inverse_norm: f64,
    gain: f64,
}

impl ModalProblem<'_> {
    /// For checked targets. `None` if that misses the `tolerance`.
    pub fn solve(&self, y: Matrix<'_>, lambda: f64, tolerance: f64) -> Result<Option<Answer>> {
        let Some(solver) = ModalSolver::new(self, lambda) else { return Ok(None) };
        let mut answer =
            Answer::unfilled(Array2::zeros((self.problem.a.ncols(), y.ncols()).f()), lambda, Method::Svd);
        for k in 0..y.ncols() {
            let equations =
                StructuredEquations::new(self.problem, self.size, y.columns(k..k + 1), lambda, 0.0);
            let aim = tolerance - y.epsilon() / 2.0;
            let (scaled, refined, misfit) = solver.solve(&equations, aim)?;
            if refined.error > aim {
                return Ok(None);
            }
            unscale(scaled, None, None, &[equations.exponent], &y, &refined).store(
                &mut answer,
                k,
                scalbn(misfit, -equations.exponent),
            );
        }
        let rank = || solver.inverse.reciprocals.iter().filter(|&&value| value > 0.0).count() / y.parts();
        answer.report.rank = (lambda == 0.0).then(rank);
        Ok(Some(answer))
    }
}

impl<'m> ModalSolver<'m> {
    /// `None` if H is too nearly singular.
    fn new(modal: &'m ModalProblem<'m>, lambda: f64) -> Option<Self> {
        let inverse = modal.inverse(lambda);
        let of_root = modal.root.map_or(0.0, |root| lambda.sqrt() * root.1);
        let inverse_norm = inverse.norm();
        let size = modal.size + of_root;
        let gains =
            modal.modes.values().iter().zip(&inverse.reciprocals).map(|(value, factor)| value.abs() * factor);
        let gain = if of_root > 0.0 { inverse_norm.sqrt() } else { gains.fold(0.0, f64::max) };
        let solver = Self { modal, inverse, lambda, size, inverse_norm, gain };
        // At λ = 0 the penalty must choose along every null vector of A.
        let is_chosen = |(k, &factor): (usize, &f64)| factor > 0.0 || modal.penalty(k) > 0.0;
        (solver.roundoff(1) * size * inverse_norm.sqrt() <= MAX_CONTRACTION
            && inverse_norm * modal.size.powi(2) >= MULTIPLIABLE.recip()
            && (lambda > 0.0 || solver.inverse.reciprocals.iter().enumerate().all(is_chosen)))
        .then_some(solver)
    }

    fn roundoff(&self, words: usize) -> f64 {
        self.modal
            .root
            .iter()
            .fold(self.modal.modes.roundoff(words), |top, root| top.max(root.0.roundoff(words)))
    }

    /// The scaled x, its error, and the norm of its misfit.
    fn solve(&self, equations: &StructuredEquations<'_>, aim: f64) -> Result<(Array2<f64>, Refinement, f64)> {
        let modal = self.modal;
        let lambda = self.lambda;
        let (mut coefficients, unfitted) = modal.split(&equations.misfit_of_prior()?);
        let mut misfit = unfitted.map_or(0.0, |unfitted| unfitted.pow2().sum());
        let mut penalty = 0.0;
        let factors = modal.modes.values().iter().zip(&self.inverse.reciprocals);
        for (k, (coefficient, (value, &factor))) in coefficients.iter_mut().zip(factors).enumerate() {
            let shift = lambda * modal.penalty(k);
            misfit += (*coefficient * if factor > 0.0 { shift * factor } else { 1.0 }).powi(2);
            *coefficient *= value * factor;
            penalty += shift * *coefficient * *coefficient;
        }
        let mut x = Array1::from(modal.modes.synthesise(SingularSide::Right, &coefficients));
        equations.prior.iter().for_each(|prior| x += &aview1(prior));

        let of_prior = equations.prior.as_ref().map_or(0.0, |prior| norm(&aview1(prior)));
        let data = norm(&aview1(&equations.y)) + self.size * of_prior;
        let residual = if modal.root.is_some() { misfit + penalty } else { misfit }.sqrt();
        let noise = |words: usize, size: f64| {
            self.roundoff(words)
                * (self.gain * (data + self.size * size) + self.inverse_norm * self.size * residual)
        };
        // At λ = 0 no residual shows what x holds along a null vector. Those of a transform are exact.
        let leak = match lambda == 0.0 && modal.lacks_unknowns() {
            true => self.roundoff(1) * self.size * self.gain,
            false => 0.0,
        };
        let size = norm(&x);
        let x = x.view().insert_axis(Axis(1));
        let error = relative_error(noise(1, size) + self.roundoff(1) * (size + of_prior), size) + leak;
        if error <= aim {
            return Ok((x.to_owned(), Refinement::unrefined(error), misfit.sqrt()));
        }

        // In the plain norm a correction errs by ε·κ(H) of itself, and by the rounding of the transform of r.
        let contraction = (self.roundoff(1) * self.size.powi(2) * self.inverse_norm).min(1.0);
        let mut u = x.mapv(TripleDouble::from);
        let (mut refined, _) =
            iterate(equations, &mut u, aim / 4.0, Precision::DoubleDouble, |u, evaluation, precision| {
                let residual = evaluation.residual.column(0).to_vec();
                let step = self.inverse.apply(&residual);
                u.column_mut(0).zip_mut_with(&step, |u, &step| *u += step.into());
                let size = norm(&step);
                let answer = norm(&rounded(u.view()));
                let left =
                    contraction * size + self.roundoff(1) * self.inverse_norm * norm(&aview1(&residual));
                let remainder = relative_error(left, answer);
                let noise = relative_error(noise(precision.words(), answer), answer);
                Some(vec![Correction {
                    size: left,
                    remainder,
                    error: remainder + noise,
                    is_noisy: noise > aim / 4.0,
                }])
            });
        refined.error += leak;
        let x = rounded(u.view());
        let misfit = equations.misfit_norm(&x);
        Ok((x, refined, misfit))
    }
}
