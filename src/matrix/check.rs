//! Checks of single arguments, and the limits on size.

use ndarray::Array2;

use super::csr::Csr;
use super::product::check_sides;
use super::view::Matrix;
use crate::error::{Error, Result};
use crate::numeric::{max_abs, threads};

/// The most entries that an input array may have.
const MAX_ENTRIES: usize = u32::MAX as usize;
/// The most real numbers in a solution.
const MAX_SOLUTION: usize = 1 << 28;
/// The most real numbers in a copy of a dense input, which take 8 GiB.
const MAX_COPY: usize = 1 << 30;
/// The largest order of a real square matrix that is formed and factored.
const MAX_ORDER: usize = 20_000;

pub(crate) const UNSYMMETRIC_REMEDY: &str = "an unsymmetric system needs the `Lu` or `Auto` solver";

pub(crate) const LARGE_UNSYMMETRIC_REMEDY: &str =
    "use `Lu`, or if that is too slow, `Lsmr` on A + λL as a least-squares problem";

pub(crate) fn size(name: &'static str, array: &Matrix<'_>) -> Result<()> {
    if array.is_dense() {
        dense_size(name, array)
    } else {
        check_sides(name, array.stored_dim(), array.parts())
    }
}

/// Checks the size, and limits both dimensions even for a dense array, for a call that stores numbers for
/// each row or column.
pub(crate) fn sides(name: &'static str, array: &Matrix<'_>) -> Result<()> {
    size(name, array).and_then(|()| check_sides(name, array.stored_dim(), array.parts()))
}

/// Checks the number of entries including zeros, for a pass that reads a sparse matrix as dense blocks.
pub(crate) fn dense_size(name: &'static str, array: &Matrix<'_>) -> Result<()> {
    let (m, n) = array.stored_dim();
    if m.max(1).saturating_mul(n.max(1)) <= MAX_ENTRIES {
        return Ok(());
    }
    Err(invalid!(
        name,
        "is too large: its shape is {m}×{n} and the limit is {MAX_ENTRIES} entries; use fewer rows or columns"
    ))
}

/// Checks that a dense `array` is small enough to copy. The `remedy` tells the caller how to avoid the copy.
pub(crate) fn copy_size(name: &'static str, array: &Matrix<'_>, remedy: &str) -> Result<()> {
    if !array.is_dense() || array.nrows().saturating_mul(array.ncols()) <= MAX_COPY {
        return Ok(());
    }
    let (m, n) = array.stored_dim();
    Err(invalid!(
        name,
        "is too large to copy: its shape is {m}×{n} and the limit is {MAX_COPY} real numbers; {remedy}"
    ))
}

/// Refuses a square matrix too large to factor. An entry has `parts` real numbers.
pub(crate) fn order(name: &'static str, order: usize, parts: usize) -> Result<()> {
    let limit = MAX_ORDER / parts;
    if order <= limit {
        return Ok(());
    }
    Err(invalid!(
        name,
        "is too large: a dense solver would form a matrix of order {order}, and the limit is {limit}; use fewer unknowns"
    ))
}

pub(crate) fn solution_size(name: &'static str, a: &Matrix<'_>, targets: usize) -> Result<()> {
    if a.ncols().saturating_mul(targets) <= MAX_SOLUTION {
        return Ok(());
    }
    let n = a.stored_dim().1;
    let limit = MAX_SOLUTION / a.parts();
    Err(invalid!(
        name,
        "is too large: the solution would have {n}×{targets} entries, and the limit is {limit}; use fewer columns"
    ))
}

/// Checks that `vector` has one entry for each `side` ("row" or "column") of A.
pub(crate) fn length(name: &'static str, vector: &Matrix<'_>, wanted: usize, side: &str) -> Result<()> {
    let found = vector.stored_dim().0;
    if found == wanted {
        return Ok(());
    }
    Err(invalid!(
        name,
        "has length {found}, but `a` has {wanted} {side}s; it needs one entry for each {side} of A"
    ))
}

pub(crate) fn square(name: &'static str, matrix: &Matrix<'_>, order: usize) -> Result<()> {
    let (m, n) = matrix.stored_dim();
    if (m, n) == (order, order) {
        return size(name, matrix);
    }
    Err(invalid!(name, "is {m}×{n}, but must be square, {order}×{order}"))
}

/// Checks that all entries are finite. A caller's operator is checked at each product instead.
pub(crate) fn finite(name: &'static str, array: &Matrix<'_>) -> Result<()> {
    match array.is_operator() {
        true => array.structure().map_or(Ok(()), |structure| structure.check(name)),
        false => entries(name, array, |value| !value.is_finite(), "finite"),
    }
}

pub(crate) fn nonnegative(name: &'static str, array: &Matrix<'_>) -> Result<()> {
    entries(name, array, |value| !(0.0..f64::INFINITY).contains(&value), "finite and not negative")
}

fn entries(name: &'static str, array: &Matrix<'_>, is_bad: impl Fn(f64) -> bool, rule: &str) -> Result<()> {
    let Some((row, column, value)) = array.find(is_bad) else {
        return Ok(());
    };
    let place = match (name, array.stored_dim().1) {
        ("a" | "l", _) | (_, 2..) => format!("row {row}, column {column}"),
        _ => format!("index {row}"),
    };
    Err(invalid!(name, "holds {value:?} at {place}; every entry must be {rule}"))
}

pub(crate) fn finite_number(name: &'static str, value: f64) -> Result<()> {
    if value.is_finite() {
        return Ok(());
    }
    Err(invalid!(name, "is {value}, but must be finite"))
}

pub(crate) fn nonnegative_number(name: &'static str, value: f64) -> Result<()> {
    if (0.0..f64::INFINITY).contains(&value) {
        return Ok(());
    }
    Err(invalid!(name, "is {value:?}, but must be finite and not negative"))
}

/// Returns the tolerance that was `asked` for, if it is valid. The `defaults` are for double and for single
/// precision.
pub(crate) fn tolerance(asked: Option<f64>, epsilon: f64, defaults: [f64; 2]) -> Result<f64> {
    let least = 2.0 * epsilon;
    match asked {
        None => Ok(defaults[usize::from(epsilon > f64::EPSILON)]),
        Some(tolerance) if (least..1.0).contains(&tolerance) => Ok(tolerance),
        Some(tolerance) => Err(invalid!(
            "tolerance",
            "is {tolerance:?}, but must be below 1 and, in this precision, at least {least:.1e}"
        )),
    }
}

/// Averages `matrix`, a finite copy of `source`, with its transpose, if the two differ only by
/// rounding in the caller's precision.
pub(crate) fn symmetrize(
    name: &'static str,
    matrix: &mut Array2<f64>,
    source: &Matrix<'_>,
    remedy: &str,
) -> Result<()> {
    let allowed = allowed_asymmetry(source);
    // Rounding in a product such as QDQᵀ is relative to whole rows, not to single entries.
    let lanes = if matrix.is_standard_layout() { matrix.rows() } else { matrix.columns() };
    let sizes: Vec<f64> = lanes.into_iter().map(|lane| max_abs(&lane).sqrt()).collect();
    let n = matrix.nrows();
    for columns in threads::blocks(0..n, 32) {
        for i in columns.start..n {
            for j in columns.start..columns.end.min(i) {
                let (lower, upper) = (matrix[(i, j)], matrix[(j, i)]);
                if lower == upper {
                    continue;
                }
                if (lower - upper).abs() > allowed * sizes[i] * sizes[j] {
                    return Err(unsymmetric(name, source, i, j, remedy));
                }
                matrix[(i, j)] = lower + (upper - lower) / 2.0;
                matrix[(j, i)] = matrix[(i, j)];
            }
        }
    }
    Ok(())
}

/// Checks that a finite, square `matrix` differs from its transpose only by rounding.
pub(crate) fn symmetric(name: &'static str, matrix: &Matrix<'_>, remedy: &str) -> Result<()> {
    if matrix.is_dense() {
        return symmetrize(name, &mut matrix.to_array_any_order(), matrix, remedy);
    }
    let n = matrix.nrows();
    let rows = Csr::collect((n, n), |visit| matrix.for_each_entry(visit));
    let size = |i| rows.row(i).fold(0.0, |top, (_, value)| value.abs().max(top)).sqrt();
    let sizes: Vec<f64> = (0..n).map(size).collect();
    let columns = rows.transposed();
    let mut gaps = vec![0.0; n];
    let allowed = allowed_asymmetry(matrix);
    for i in 0..n {
        rows.row(i).for_each(|(j, value)| gaps[j] += value);
        columns.row(i).for_each(|(j, value)| gaps[j] -= value);
        for (j, _) in rows.row(i).chain(columns.row(i)) {
            if std::mem::take(&mut gaps[j]).abs() > allowed * sizes[i] * sizes[j] {
                return Err(unsymmetric(name, matrix, j, i, remedy));
            }
        }
    }
    Ok(())
}

fn allowed_asymmetry(matrix: &Matrix<'_>) -> f64 {
    matrix.epsilon() * (16.0 + 4.0 * (matrix.nrows() as f64).sqrt())
}

fn unsymmetric(name: &'static str, matrix: &Matrix<'_>, i: usize, j: usize, remedy: &str) -> Error {
    let (i, j) = (i / matrix.parts(), j / matrix.parts());
    invalid!(
        name,
        "is not symmetric (Hermitian): the entries at ({i}, {j}) and ({j}, {i}) disagree by more than rounding; {remedy}"
    )
}
