//! A Neumann series, one term at a time: x ← x + P⁻¹(b − Hx).

use ndarray::{Array2, aview1};

use super::iterative::vectors::{combine, length, normalize, scale};
use super::iterative::{Recurrence, Scheme, System};
use crate::backend::Inverse;
use crate::error::{Error, Result};
use crate::kernel::random_vector;
use crate::kernel::scaling::{split, times_power_of_two};
use crate::penalty::{Form, Term};
use crate::problem::{Statement, Task, check};
use crate::solution::Method;

#[derive(Clone, Debug)]
pub(super) struct Richardson {
    pub(super) relaxed: bool,
    pub(super) terms: Option<usize>,
}

impl Scheme for Richardson {
    const METHOD: Method = Method::Neumann;

    fn begin(
        &self,
        statement: &Statement<'_>,
        system: &mut System<'_>,
        lambda: f64,
    ) -> Result<Box<dyn Recurrence>> {
        let n = system.shape().1;
        let [residual, term, image] = std::array::from_fn(|_| vec![0.0; n]);
        let mut state = State { residual, term, image, factor: 1.0, inverse: None };
        if self.relaxed {
            system.check_hermitian(check::LARGE_UNSYMMETRIC_REMEDY)?;
            state.factor =
                state.largest_eigenvalue(system).map(|size| if size > 0.0 { size.recip() } else { 1.0 })?;
        } else if !system.is_preconditioned() {
            if lambda == 0.0 {
                return Err(Error::invalid_argument(
                    "lambda",
                    "is 0, so there is no series about λL; use `Neumann::relaxed`",
                ));
            }
            let (near_one, e) = split(lambda);
            state.factor = times_power_of_two(near_one.recip(), system.matrix_exponent() - e);
            state.inverse = inverse_of_shift(statement)?.map(|inverse| (inverse, Array2::zeros((n, 1))));
        }
        Ok(Box::new(state))
    }

    fn steps(&self) -> Option<usize> {
        self.terms
    }

    fn divergence(&self) -> &'static str {
        match self.relaxed {
            true => "the matrix is not positive definite at this λ; use a larger one, or the `Minres` solver",
            false => "|λ| must exceed the spectral radius of L⁻¹A; use such a λ, or `Neumann::relaxed`",
        }
    }
}

/// L⁻¹ or M⁻¹, or `None` for the identity.
fn inverse_of_shift(statement: &Statement<'_>) -> Result<Option<Box<dyn Inverse>>> {
    let (name, n) = (statement.second_name(), statement.a.matrix.ncols());
    let refusal = |fault| {
        Error::invalid_argument(
            name,
            format_args!(
                "{fault}; use `Neumann::relaxed`, or give the inverse of λL as the `preconditioner`"
            ),
        )
    };
    let singular = || refusal("is singular, so there is no series about it");
    let (form, backend) = match statement.task {
        Task::Regression(problem) => (problem.penalty, problem.backend),
        Task::Shifted(system) => (system.l.map_or(Form::Identity, Form::Quadratic), system.backend),
    };
    let term = Term::new(form, 1.0, &vec![0; n]);
    match (form, term.diagonal()) {
        (Form::Identity, _) => return Ok(None),
        (_, Some(diagonal)) if diagonal.contains(&0.0) => return Err(singular()),
        (_, Some(diagonal)) => return Ok(Some(Box::new(super::series::Diagonal(aview1(&diagonal).recip())))),
        _ if statement.second.as_ref().is_some_and(|second| second.is_operator()) => {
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

struct State {
    residual: Vec<f64>,
    term: Vec<f64>,
    image: Vec<f64>,
    /// P⁻¹ is this times `inverse`, or else times the preconditioner.
    factor: f64,
    inverse: Option<(Box<dyn Inverse>, Array2<f64>)>,
}

impl State {
    /// Of the preconditioned H, by the power method. The series converges unless this is half too low.
    fn largest_eigenvalue(&mut self, system: &mut System<'_>) -> Result<f64> {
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

impl Recurrence for State {
    fn restart(&mut self, system: &mut System<'_>, x: &[f64]) -> Result<f64> {
        system.residual(x, &mut self.residual)?;
        Ok(length(&self.residual))
    }

    fn step(&mut self, system: &mut System<'_>, x: &mut [f64]) -> Result<f64> {
        system.precondition(&self.residual, &mut self.term)?;
        if let Some((inverse, column)) = &mut self.inverse {
            column.column_mut(0).assign(&aview1(&self.term));
            inverse.apply(column);
            self.term.iter_mut().zip(&*column).for_each(|(term, solved)| *term = *solved);
        }
        scale(&mut self.term, self.factor);
        combine(1.0, x, 1.0, &self.term);
        system.times(&self.term, &mut self.image)?;
        combine(1.0, &mut self.residual, -1.0, &self.image);
        Ok(length(&self.residual))
    }
}
