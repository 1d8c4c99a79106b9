//! A Neumann series, one term at a time, which is Richardson's iteration: x ← x + P⁻¹(b − Hx) (Saad 2003, §4.2).

use super::driver::{IterativeMethod, Recurrence, Restartable};
use crate::backend::{DiagonalFactor, Inverse};
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::solution::Method;
use crate::system::{OperatorSystem, System, combine, length, normalize, scale};

#[derive(Clone, Debug)]
pub(crate) struct Richardson {
    pub relaxed: bool,
    pub terms: Option<usize>,
}

impl IterativeMethod for Richardson {
    const METHOD: Method = Method::Neumann;

    fn begin(&self, system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> {
        let n = system.shape().1;
        let lambda = system.lambda;
        let [residual, term, image] = std::array::from_fn(|_| vec![0.0; n]);
        let mut state = RichardsonRecurrence {
            residual,
            term,
            image,
            column: Array2::zeros((n, 1)),
            factor: 1.0,
            inverse: None,
        };
        if self.relaxed {
            system.check_hermitian(check::LARGE_UNSYMMETRIC_REMEDY)?;
            state.factor =
                state.largest_eigenvalue(system).map(|size| if size > 0.0 { size.recip() } else { 1.0 })?;
        } else if !system.is_preconditioned() {
            if lambda == 0.0 {
                return Err(invalid!(
                    "lambda",
                    "is 0, but this series needs the inverse of λL; use `Neumann::relaxed`"
                ));
            }
            let ScaledNumber { significand, exponent } = ScaledNumber::new(lambda);
            state.factor = scalbn(significand.recip(), system.matrix_exponent() - exponent);
            state.inverse = inverse_of_shift(&system.problem)?;
        }
        Ok(Box::new(state))
    }

    fn steps(&self) -> Option<usize> {
        self.terms
    }

    fn divergence(&self) -> &'static str {
        match self.relaxed {
            true => {
                "the matrix is not positive definite at this λ; use a larger one, or the `Auto` or `Minres` solver"
            }
            false => "|λ| must exceed the spectral radius of L⁻¹A; use such a λ, or `Neumann::relaxed`",
        }
    }
}

/// Returns L⁻¹ or M⁻¹, or `None` for the identity.
fn inverse_of_shift(problem: &RealProblem<'_>) -> Result<Option<Box<dyn Inverse>>> {
    let (name, second) = problem.second();
    let n = problem.a().ncols();
    let refusal = |fault| {
        invalid!(name, "{fault}; use `Neumann::relaxed`, or give the inverse of λL as the `preconditioner`")
    };
    let singular = || refusal("is singular, but this series needs its inverse");
    let (form, backend) = match problem {
        RealProblem::Regression(problem) => (problem.penalty, problem.backend),
        RealProblem::Shifted(system) => (system.l.map_or(Form::Identity, Form::Quadratic), system.backend),
    };
    let term = ScaledPenalty::unscaled(form, 1.0, n);
    match (form, term.diagonal()) {
        (Form::Identity, _) => return Ok(None),
        (_, Some(diagonal)) if diagonal.contains(&0.0) => return Err(singular()),
        (_, Some(diagonal)) => return Ok(Some(Box::new(DiagonalFactor(aview1(&diagonal).recip())))),
        _ if second.is_some_and(|second| second.is_operator()) => {
            return Err(refusal("is an operator, whose inverse this series needs"));
        }
        _ => check::order(name, n, 1)?,
    }
    let mut matrix = Array2::zeros((n, n));
    match form {
        Form::Quadratic(l) => l.copy_to(matrix.view_mut()),
        _ => term.add_to(&mut matrix),
    }
    backend.lu(matrix).map(Some).ok_or_else(singular)
}

struct RichardsonRecurrence {
    residual: Vec<f64>,
    term: Vec<f64>,
    image: Vec<f64>,
    /// P⁻¹ is this factor times `inverse`, or times the preconditioner if there is no `inverse`.
    factor: f64,
    inverse: Option<Box<dyn Inverse>>,
    /// The workspace of `inverse`.
    column: Array2<f64>,
}

impl RichardsonRecurrence {
    /// Estimates the largest eigenvalue of the preconditioned H by the power method. The series converges if the
    /// estimate exceeds half the true value.
    fn largest_eigenvalue(&mut self, system: &mut OperatorSystem<'_>) -> Result<f64> {
        let mut vector = random_vector(self.term.len());
        for _ in 0..30 {
            let size = length(&vector);
            normalize(&mut vector, size);
            system.times(&vector, &mut self.image)?;
            system.precondition(&self.image, &mut vector)?;
        }
        Ok(length(&vector))
    }
}

impl Restartable for RichardsonRecurrence {
    fn restart(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64> {
        system.residual(x, &mut self.residual)?;
        Ok(length(&self.residual))
    }
}

impl Recurrence<OperatorSystem<'_>> for RichardsonRecurrence {
    fn step(&mut self, system: &mut OperatorSystem<'_>, x: &mut [f64]) -> Result<f64> {
        system.precondition(&self.residual, &mut self.term)?;
        if let Some(inverse) = &self.inverse {
            self.column.column_mut(0).assign(&aview1(&self.term));
            inverse.apply(&mut self.column);
            ndarray::aview_mut1(&mut self.term).assign(&self.column.column(0));
        }
        scale(&mut self.term, self.factor);
        combine(1.0, x, 1.0, &self.term);
        system.times(&self.term, &mut self.image)?;
        combine(1.0, &mut self.residual, -1.0, &self.image);
        Ok(length(&self.residual))
    }
}
