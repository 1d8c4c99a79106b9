//! The entries of an operator: the exact entries of a structure, or else its products with unit vectors.

use num_complex::Complex64;

use super::typed::products_of;
use crate::matrix::{ExactEntries, Structure};
use crate::prelude::*;

/// Returns the entries of `operator`. They are found by columns, or by rows if there are fewer rows and the operator
/// `has_adjoint`.
pub(crate) fn operator_entries(
    name: &'static str,
    operator: Matrix<'_>,
    has_adjoint: bool,
) -> Result<ExactEntries> {
    if let Some(entries) = operator.structure().and_then(Structure::exact_entries) {
        return entries;
    }
    let m = operator.nrows();
    let n = operator.ncols();
    let parts = operator.parts();
    let mut multiply = products_of(name, operator);
    let by_rows = has_adjoint && m < n;
    let (count, length) = if by_rows { (m, n) } else { (n, m) };
    let mut unit = vec![0.0; count];
    let mut lines = Array2::zeros((count / parts, length));
    for (k, line) in lines.rows_mut().into_iter().enumerate() {
        unit[k * parts] = 1.0;
        multiply(by_rows, &unit, line.into_slice().expect("rows are contiguous"))?;
        unit[k * parts] = 0.0;
    }
    if parts == 1 {
        return Ok(ExactEntries::Real(vec![if by_rows { lines } else { lines.reversed_axes() }]));
    }
    let lines = Array2::from_shape_fn((count / 2, length / 2), |(k, i)| {
        Complex64::new(lines[(k, 2 * i)], lines[(k, 2 * i + 1)])
    });
    Ok(ExactEntries::Complex(vec![if by_rows {
        lines.mapv(|entry| entry.conj())
    } else {
        lines.reversed_axes()
    }]))
}

/// Returns the real form of any matrix, in extended precision.
pub(super) fn extended_entries(name: &'static str, matrix: Matrix<'_>) -> Result<Extended> {
    match matrix.is_operator() {
        true => Ok(operator_entries(name, matrix, false)?.matrix().to_extended()),
        false => Ok(matrix.to_extended()),
    }
}
