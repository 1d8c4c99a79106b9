//! The entries of small operators, from their products with unit vectors, so that a direct method can take them.

use num_complex::Complex64;

use crate::krylov::Product;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, RealProblem, Regression, ShiftedSystem};

/// The most entries that are stored, which take 256 MiB.
const MAX_STORED: usize = 1 << 25;
/// The order up to which a direct method takes seconds.
pub(crate) const AFFORDABLE_ORDER: usize = MAX_PRIMAL_ORDER;

enum Stored {
    Real(Array2<f64>),
    Complex(Array2<Complex64>),
}

/// A problem, with the entries of A and of its second matrix where they are operators.
pub(crate) struct WithEntries<'a>(RealProblem<'a>, [Option<Stored>; 2]);

impl<'a> WithEntries<'a> {
    /// For a checked `problem`. Its operators stay as they are if one is too large, or if the matrix to factor has more
    /// than `order` rows.
    pub fn new(problem: RealProblem<'a>, order: usize) -> Result<Self> {
        let matrices = [("a", Some(problem.a())), problem.second()];
        let operators = matrices.map(|(name, matrix)| Some((name, matrix.filter(Matrix::is_operator)?)));
        let is_small =
            |(_, matrix): &(_, Matrix<'_>)| matrix.nrows().saturating_mul(matrix.ncols()) <= MAX_STORED;
        if problem.order() > order || !operators.iter().flatten().all(is_small) {
            return Ok(Self(problem, [None, None]));
        }
        let has_adjoint = |name| match problem {
            RealProblem::Regression(problem) => name == "a" || matches!(problem.penalty, Form::NormOf(_)),
            RealProblem::Shifted(_) => false,
        };
        let [a, second] = operators.map(|operator| {
            operator.map(|(name, matrix)| entries(name, matrix, has_adjoint(name))).transpose()
        });
        Ok(Self(problem, [a?, second?]))
    }

    /// The same real system in double precision, without the asymmetry that its own precision allows.
    pub fn in_double(mut self) -> Result<Self> {
        let RealProblem::Shifted(system) = self.problem() else { return Ok(self) };
        let copy = |name, matrix: Matrix<'_>| {
            let mut entries = matrix.to_array();
            check::symmetrize(name, &mut entries, &matrix, "a kernel matrix must be")
                .map(|()| Stored::Real(entries))
        };
        self.1 = [Some(copy("a", system.a)?), system.l.map(|l| copy("l", l)).transpose()?];
        Ok(Self(self.0.with_epsilon(f64::EPSILON), self.1))
    }

    pub fn problem(&self) -> RealProblem<'_> {
        let matrix = |k: usize, given: Matrix<'a>| match &self.1[k] {
            Some(Stored::Real(entries)) => Matrix::dense(entries.view()).with_epsilon(given.epsilon()),
            Some(Stored::Complex(entries)) => Matrix::dense(entries.view()).with_epsilon(given.epsilon()),
            None => given,
        };
        match self.0 {
            RealProblem::Shifted(system) => RealProblem::Shifted(ShiftedSystem {
                a: matrix(0, system.a),
                l: system.l.map(|l| matrix(1, l)),
                ..system
            }),
            RealProblem::Regression(problem) => {
                let penalty = match problem.penalty {
                    Form::NormOf(l) => Form::NormOf(matrix(1, l)),
                    Form::Quadratic(m) => Form::Quadratic(matrix(1, m)),
                    other => other,
                };
                RealProblem::Regression(Regression { a: matrix(0, problem.a), penalty, ..problem })
            }
        }
    }
}

/// By columns, or by rows if there are fewer and it `has_adjoint`.
fn entries(name: &'static str, operator: Matrix<'_>, has_adjoint: bool) -> Result<Stored> {
    check::finite(name, &operator)?;
    let (mut product, parts) = (Product::new(name, operator), operator.parts());
    if has_adjoint {
        product.check_adjoint()?;
    }
    let (m, n) = product.shape;
    let by_rows = has_adjoint && m < n;
    let (count, length) = if by_rows { (m, n) } else { (n, m) };
    let (mut unit, mut lines) = (vec![0.0; count], Array2::zeros((count / parts, length)));
    for (k, line) in lines.rows_mut().into_iter().enumerate() {
        let line = line.into_slice().expect("rows are contiguous");
        if !by_rows && operator.structure().is_some_and(|structure| structure.exact_column(k, line)) {
            continue;
        }
        unit[k * parts] = 1.0;
        if by_rows {
            product.apply_adjoint(&unit, line)?
        } else {
            product.apply(&unit, line)?
        }
        unit[k * parts] = 0.0;
    }
    if parts == 1 {
        return Ok(Stored::Real(if by_rows { lines } else { lines.reversed_axes() }));
    }
    let lines = Array2::from_shape_fn((count / 2, length / 2), |(k, i)| {
        Complex64::new(lines[(k, 2 * i)], lines[(k, 2 * i + 1)])
    });
    Ok(Stored::Complex(if by_rows { lines.mapv(|entry| entry.conj()) } else { lines.reversed_axes() }))
}
