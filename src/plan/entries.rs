//! A problem with the entries of its small operators, so that a direct method can take it.

use crate::matrix::ExactEntries;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, RealProblem, Regression, ShiftedSystem};
use crate::structured::operator_entries;
use crate::system::Product;

/// The most entries that are stored, which take 256 MiB for each of their words.
const MAX_STORED: usize = 1 << 25;
/// The order up to which a direct method takes seconds.
pub(crate) const AFFORDABLE_ORDER: usize = MAX_PRIMAL_ORDER;

/// A problem, with the entries of its operators.
pub(crate) struct WithEntries<'a> {
    given: RealProblem<'a>,
    a: Option<ExactEntries>,
    /// The entries of L or M.
    second: Option<ExactEntries>,
}

impl<'a> WithEntries<'a> {
    /// Finds the entries of the operators of a checked `problem`. They all stay operators if one is too large,
    /// or if the matrix to factor has more than `order` rows.
    pub fn new(problem: RealProblem<'a>, order: usize) -> Result<Self> {
        let matrices = [("a", Some(problem.a())), problem.second()];
        let operators = matrices.map(|(name, matrix)| Some((name, matrix.filter(Matrix::is_operator)?)));
        let is_small =
            |(_, matrix): &(_, Matrix<'_>)| matrix.nrows().saturating_mul(matrix.ncols()) <= MAX_STORED;
        if problem.order() > order || !operators.iter().flatten().all(is_small) {
            return Ok(Self { given: problem, a: None, second: None });
        }
        let has_adjoint = |name| match problem {
            RealProblem::Regression(problem) => name == "a" || matches!(problem.penalty, Form::NormOf(_)),
            RealProblem::Shifted(_) => false,
        };
        let [a, second] = operators.map(|operator| {
            operator.map(|(name, matrix)| entries(name, matrix, has_adjoint(name))).transpose()
        });
        Ok(Self { given: problem, a: a?, second: second? })
    }

    /// The same real system in double precision, without the asymmetry that its own precision allows.
    pub fn in_double(self) -> Result<Self> {
        let RealProblem::Shifted(system) = self.problem() else { return Ok(self) };
        let copy = |name, matrix: Matrix<'_>| {
            let mut entries = matrix.to_array();
            check::symmetrize(name, &mut entries, &matrix, "a kernel matrix must be")
                .map(|()| ExactEntries::Real(vec![entries]))
        };
        Ok(Self {
            given: self.given.with_epsilon(f64::EPSILON),
            a: Some(copy("a", system.a)?),
            second: system.l.map(|l| copy("l", l)).transpose()?,
        })
    }

    pub fn problem(&self) -> RealProblem<'_> {
        match self.given {
            RealProblem::Shifted(system) => RealProblem::Shifted(ShiftedSystem {
                a: stored_or(&self.a, system.a),
                l: system.l.map(|l| stored_or(&self.second, l)),
                ..system
            }),
            RealProblem::Regression(problem) => {
                let penalty = match problem.penalty {
                    Form::NormOf(l) => Form::NormOf(stored_or(&self.second, l)),
                    Form::Quadratic(m) => Form::Quadratic(stored_or(&self.second, m)),
                    other => other,
                };
                RealProblem::Regression(Regression { a: stored_or(&self.a, problem.a), penalty, ..problem })
            }
        }
    }
}

/// The `entries` of the `given` matrix in its precision, or the matrix itself if they were not needed.
fn stored_or<'m>(entries: &'m Option<ExactEntries>, given: Matrix<'m>) -> Matrix<'m> {
    entries.as_ref().map_or(given, |entries| entries.matrix().with_epsilon(given.epsilon()))
}

fn entries(name: &'static str, operator: Matrix<'_>, has_adjoint: bool) -> Result<ExactEntries> {
    check::finite(name, &operator)?;
    if has_adjoint {
        Product::new(name, operator).check_adjoint()?;
    }
    operator_entries(name, operator, has_adjoint)
}
