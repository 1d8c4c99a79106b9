//! Products and triangular solves, which both backends take from faer.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt_pivoting::factor as semidefinite;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::qr::col_pivoting::factor as pivoted;
use faer::linalg::{triangular_inverse, triangular_solve};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::matrix::for_each_lower;
use crate::prelude::*;

pub(crate) fn view<T>(a: ArrayView2<'_, T>) -> MatRef<'_, T> {
    // SAFETY: the pointer, shape and strides come from a view that is valid for this lifetime.
    unsafe { MatRef::from_raw_parts(a.as_ptr(), a.nrows(), a.ncols(), a.strides()[0], a.strides()[1]) }
}

pub(crate) fn view_mut<T>(mut a: ArrayViewMut2<'_, T>) -> MatMut<'_, T> {
    let rows = a.nrows();
    let columns = a.ncols();
    let down = a.strides()[0];
    let across = a.strides()[1];
    // SAFETY: as in `view`; the mutable view is consumed, and its elements do not overlap.
    unsafe { MatMut::from_raw_parts_mut(a.as_mut_ptr(), rows, columns, down, across) }
}

/// Runs `job` with the workspace that faer asks for in `scratch`.
pub(super) fn with_stack<R>(scratch: StackReq, job: impl FnOnce(&mut MemStack) -> R) -> R {
    job(MemStack::new(&mut MemBuffer::new(scratch)))
}

/// Returns the parallelism for `work` multiply-adds. It is always passed explicitly, so faer's global setting
/// is never read.
pub(crate) fn parallelism(work: f64) -> Par {
    // faer synchronises many times in one factorisation, so its threads pay off later than ours.
    match threads::count(work / 16.0) {
        #[cfg(all(feature = "rayon", not(target_family = "wasm")))]
        count @ 2.. => Par::rayon(count),
        _ => Par::Seq,
    }
}

pub(crate) fn matmul(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array2<f64> {
    let par = parallelism(a.len() as f64 * b.ncols() as f64);
    let out = product(a, b, par);
    let is_checked = par != Par::Seq && a.nrows().min(a.ncols()).min(b.ncols()) >= CHECKED_ORDER;
    if is_checked && !is_product(a, b, out.view()) { matmul_serial(a, b) } else { out }
}

/// faer 0.24.4 is reported to get a few entries of a threaded product wrong at order 5,018. From this order
/// on, a check costs a few percent of the product at most.
const CHECKED_ORDER: usize = 1024;

/// Freivalds's check: A(Bz) = Cz for a random z, to the rounding bound of sums of that length.
fn is_product(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>, c: ArrayView2<'_, f64>) -> bool {
    let z = random_columns(b.ncols(), 1);
    let gap = matmul_serial(a, matmul_serial(b, z.view()).view()) - matmul_serial(c, z.view());
    norm(&gap) <= f64::EPSILON * (a.ncols() + b.ncols()) as f64 * norm(&a) * norm(&b)
}

/// Returns AB on one thread, for callers that have already divided their work among the threads.
pub(crate) fn matmul_serial(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array2<f64> {
    product(a, b, Par::Seq)
}

/// Adds AB to `out`, on one thread.
pub(crate) fn add_product(out: ArrayViewMut2<'_, f64>, a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) {
    faer::linalg::matmul::matmul(view_mut(out), Accum::Add, view(a), view(b), 1.0, Par::Seq);
}

/// Which entries of a matrix a product reads or writes.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Whole,
    Lower,
    Upper,
}

/// Adds `factor`·A·B to the `written` part of `out`, and takes the entries of B outside the part that is `read` as zero.
pub(crate) fn add_partial_product(
    out: ArrayViewMut2<'_, f64>,
    written: Part,
    factor: f64,
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
    read: Part,
    threaded: bool,
) {
    let structure = |part| match part {
        Part::Whole => BlockStructure::Rectangular,
        Part::Lower => BlockStructure::TriangularLower,
        Part::Upper => BlockStructure::TriangularUpper,
    };
    let par = if threaded { parallelism(a.len() as f64 * b.ncols() as f64) } else { Par::Seq };
    triangular::matmul(
        view_mut(out),
        structure(written),
        Accum::Add,
        view(a),
        structure(Part::Whole),
        view(b),
        structure(read),
        factor,
        par,
    );
}

fn product(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>, par: Par) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()).f());
    faer::linalg::matmul::matmul(view_mut(out.view_mut()), Accum::Replace, view(a), view(b), 1.0, par);
    out
}

/// `vectors` ← R⁻¹·`vectors`.
pub(crate) fn solve_upper(r: ArrayView2<'_, f64>, vectors: ArrayViewMut2<'_, f64>) {
    let par = parallelism(r.nrows() as f64 * vectors.len() as f64 / 2.0);
    triangular_solve::solve_upper_triangular_in_place(view(r), view_mut(vectors), par);
}

/// `vectors` ← R⁻ᵀ·`vectors`.
pub(crate) fn solve_upper_transposed(r: ArrayView2<'_, f64>, vectors: ArrayViewMut2<'_, f64>) {
    let par = parallelism(r.nrows() as f64 * vectors.len() as f64 / 2.0);
    triangular_solve::solve_lower_triangular_in_place(view(r.t()), view_mut(vectors), par);
}

pub(crate) fn inverse_upper(r: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut inverse = Array2::zeros(r.dim().f());
    let par = parallelism(r.len() as f64 * r.nrows() as f64 / 6.0);
    triangular_inverse::invert_upper_triangular(view_mut(inverse.view_mut()), view(r), par);
    inverse
}

/// Returns RRᵀ for an upper triangular R, in a sixth of the work of a full product.
pub(crate) fn upper_times_transposed(r: ArrayView2<'_, f64>) -> Array2<f64> {
    use BlockStructure::{TriangularLower, TriangularUpper};
    let n = r.nrows();
    let mut out = Array2::zeros(r.dim().f());
    let par = parallelism(r.len() as f64 * n as f64 / 6.0);
    triangular::matmul(
        view_mut(out.view_mut()),
        TriangularLower,
        Accum::Replace,
        view(r),
        TriangularUpper,
        view(r.t()),
        TriangularLower,
        1.0,
        par,
    );
    for_each_lower(n, |i, j| out[(j, i)] = out[(i, j)]);
    out
}

pub(crate) fn solve_unit_lower(l: ArrayView2<'_, f64>, vectors: ArrayViewMut2<'_, f64>) {
    let par = parallelism(l.nrows() as f64 * vectors.len() as f64 / 2.0);
    triangular_solve::solve_unit_lower_triangular_in_place(view(l), view_mut(vectors), par);
}

pub(crate) fn solve_unit_lower_transposed(l: ArrayView2<'_, f64>, vectors: ArrayViewMut2<'_, f64>) {
    triangular_solve::solve_unit_upper_triangular_in_place(view(l.t()), view_mut(vectors), Par::Seq);
}

/// Returns the column order of a pivoted QR factorisation of the square matrix `a`: each column is the
/// farthest from the span of those before it.
pub(crate) fn pivot_order(mut a: Array2<f64>) -> Vec<usize> {
    let n = a.ncols();
    let par = Par::Seq;
    let (mut order, mut inverse) = (vec![0; n], vec![0; n]);
    let scratch = pivoted::qr_in_place_scratch::<usize, f64>(n, n, 1, par, Default::default());
    pivoted::qr_in_place(
        view_mut(a.view_mut()),
        Mat::zeros(1, n).as_mut(),
        &mut order,
        &mut inverse,
        par,
        MemStack::new(&mut MemBuffer::new(scratch)),
        Default::default(),
    );
    order
}

/// Factors a nonzero semidefinite matrix with diagonal pivoting. Returns the order of the unknowns, and the
/// leading rows of R, where RᵀR is the matrix in that order. The rows end before the first pivot whose square
/// is at most `threshold`.
pub(crate) fn pivoted_cholesky(a: Array2<f64>, threshold: f64) -> Option<(Vec<usize>, Array2<f64>)> {
    let n = a.nrows();
    let mut a = column_major(a);
    let mut order = vec![0; n];
    let mut inverse = vec![0; n];
    let par = parallelism(a.len() as f64 * n as f64 / 6.0);
    let scratch = semidefinite::cholesky_in_place_scratch::<usize, f64>(n, par, Default::default());
    let factored = with_stack(scratch, |stack| {
        semidefinite::cholesky_in_place(
            view_mut(a.view_mut()),
            &mut order,
            &mut inverse,
            par,
            stack,
            Default::default(),
        )
    });
    let rank = (0..factored.ok()?.0.rank).take_while(|&j| a[(j, j)].powi(2) > threshold).count();
    Some((order, clear_lower(a.slice(s![.., ..rank]).t().to_owned())))
}

/// Returns [`top`; `bottom`], column-major.
pub(crate) fn stacked(top: ArrayView2<'_, f64>, bottom: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut out = Array2::zeros((top.nrows() + bottom.nrows(), top.ncols()).f());
    let (mut upper, mut lower) = out.view_mut().split_at(Axis(0), top.nrows());
    upper.assign(&top);
    lower.assign(&bottom);
    out
}

pub(crate) fn column_major(a: Array2<f64>) -> Array2<f64> {
    if a.t().is_standard_layout() { a } else { a.t().as_standard_layout().into_owned().reversed_axes() }
}

pub(crate) fn clear_lower(mut r: Array2<f64>) -> Array2<f64> {
    let (rows, columns) = r.dim();
    if r.is_standard_layout() {
        for (i, mut row) in r.rows_mut().into_iter().enumerate() {
            row.slice_mut(s![..i.min(columns)]).fill(0.0);
        }
    } else {
        for (j, mut column) in r.columns_mut().into_iter().enumerate() {
            column.slice_mut(s![(j + 1).min(rows)..]).fill(0.0);
        }
    }
    r
}

#[test]
fn one_wrong_entry_of_a_product_is_noticed() {
    let (a, b) = (random_columns(300, 200), random_columns(200, 250));
    let mut c = a.dot(&b);
    assert!(is_product(a.view(), b.view(), c.view()));
    c[(290, 7)] += 1e-5;
    assert!(!is_product(a.view(), b.view(), c.view()));
}
