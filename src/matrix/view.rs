//! Any array of the caller's, seen as a real `f64` matrix without copying it.
//!
//! A complex entry a + bi of a matrix is the block [a −b; b a], and of a vector the pair [a; b].
//! Products, adjoints, norms and condition numbers carry over, so everything above this file is
//! written, and compiled, once.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, Zip, s};

use super::exact::ExactWindow;
use super::operator::AnyOperator;
use super::pattern::Pattern;
use super::structure::Structure;
use crate::error::{Error, Result};
use crate::numeric::{TripleDouble, threads};
use crate::scalar::{Scalar, View};

/// Entries of `f64` that fill 256 KiB, a quarter to a half of a second-level cache.
pub(crate) const CACHED_ENTRIES: usize = 32_768;

/// A copy into the other layout reads this many lines side by side, so that each stays in the cache until it is used up.
const TRANSPOSED_STRIP: usize = 64;

/// The structure of a matrix. An operator has only products, and [`Matrix::check_stored`] keeps it from every
/// method that reads entries.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Storage<'a> {
    Dense(View<'a>),
    /// The pattern, and the values as one column.
    Sparse(Pattern<'a>, View<'a>),
    /// The operator and its shape, which is queried only once.
    Operator(AnyOperator<'a>, (usize, usize)),
}

/// Evaluates `$body` on the array in a [`View`].
macro_rules! with_array {
    ($view:expr, |$array:ident| $body:expr) => {
        match $view {
            View::F32($array) => $body,
            View::F64($array) => $body,
            View::C32($array) => $body,
            View::C64($array) => $body,
        }
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(crate) storage: Storage<'a>,
    /// The numbers of real rows and columns that each stored entry expands to.
    spread: (usize, usize),
    /// Whether this is the adjoint of the stored array.
    conjugate: bool,
    epsilon: f64,
    /// The mean that is subtracted from each stored column. Only real data is centred.
    pub(crate) means: Option<&'a [TripleDouble]>,
    /// The entries in extended precision, if the stored array holds only their leading words.
    pub(super) exact: Option<ExactWindow<'a>>,
}

impl<'a> Matrix<'a> {
    pub(crate) fn new<T: Scalar>(storage: Storage<'a>) -> Self {
        Self {
            storage,
            spread: (T::PARTS, T::PARTS),
            conjugate: false,
            epsilon: T::EPSILON,
            means: None,
            exact: None,
        }
    }

    pub(crate) fn dense<T: Scalar>(matrix: ArrayView2<'a, T>) -> Self {
        Self::new::<T>(Storage::Dense(erased(matrix)))
    }

    pub(crate) fn is_dense(&self) -> bool {
        matches!(self.storage, Storage::Dense(_))
    }

    pub(crate) fn is_sparse(&self) -> bool {
        matches!(self.storage, Storage::Sparse(..))
    }

    pub(crate) fn is_operator(&self) -> bool {
        matches!(self.storage, Storage::Operator(..))
    }

    pub(crate) fn of_structure(structure: &'a dyn Structure, shape: (usize, usize)) -> Self {
        Self::new::<f64>(Storage::Operator(AnyOperator::Structured(structure), shape))
    }

    pub(crate) fn structure(&self) -> Option<&'a dyn Structure> {
        if let Storage::Operator(AnyOperator::Structured(structure), _) = self.storage {
            Some(structure)
        } else {
            None
        }
    }

    pub(crate) fn is_convolution(&self) -> bool {
        self.structure().is_some_and(Structure::is_convolution)
    }

    /// Refuses an operator as the argument `name`, for a method that reads entries.
    pub(crate) fn check_stored(&self, name: &'static str) -> Result<()> {
        let refusal = "is an operator, but this call needs the entries; pass a dense or sparse matrix";
        if self.is_operator() { Err(Error::invalid_argument(name, refusal)) } else { Ok(()) }
    }

    /// Applies `pattern` to a sparse matrix, or `array` to a dense one.
    fn rearranged(
        self,
        pattern: impl Fn(Pattern<'a>) -> Pattern<'a>,
        array: impl Fn(View<'a>) -> View<'a>,
    ) -> Self {
        let storage = match self.storage {
            Storage::Sparse(places, values) => Storage::Sparse(pattern(places), values),
            _ => Storage::Dense(array(self.values())),
        };
        Self { storage, ..self }
    }

    /// Returns the array of a dense matrix, or the values of a sparse one.
    pub(crate) fn values(&self) -> View<'a> {
        match self.storage {
            Storage::Dense(values) | Storage::Sparse(_, values) => values,
            Storage::Operator(..) => unreachable!("`check_stored` refuses an operator"),
        }
    }

    /// Views each column as a vector, so that a complex entry expands to two rows and one column.
    pub(crate) fn vectors<T: Scalar>(columns: ArrayView2<'a, T>) -> Self {
        Self::dense(columns).repeated(T::PARTS)
    }

    /// Repeats each row of a real column `parts` times, so that it can weight a vector with that many real
    /// numbers in an entry.
    pub(crate) fn repeated(self, parts: usize) -> Self {
        Self { spread: (parts, 1), ..self }
    }

    /// Returns the number of real numbers in each entry of a vector, which is 2 for complex data.
    pub(crate) fn parts(&self) -> usize {
        self.spread.0
    }

    /// Returns the shape of the caller's array, in which a complex entry counts once.
    pub(crate) fn stored_dim(&self) -> (usize, usize) {
        match self.storage {
            Storage::Dense(view) => with_array!(view, |array| array.dim()),
            Storage::Sparse(Pattern { shape, .. }, _) | Storage::Operator(_, shape) => shape,
        }
    }

    pub(crate) fn nrows(&self) -> usize {
        self.stored_dim().0.saturating_mul(self.spread.0)
    }

    pub(crate) fn ncols(&self) -> usize {
        self.stored_dim().1.saturating_mul(self.spread.1)
    }

    /// Returns the machine epsilon of the stored numbers.
    pub(crate) fn epsilon(&self) -> f64 {
        self.epsilon
    }

    /// Returns the same matrix with another machine epsilon, from which the tolerances are derived.
    pub(crate) fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Returns the stored values of a whole real matrix, each replaced by `change(row, column, value)`.
    pub(crate) fn map_values(&self, mut change: impl FnMut(usize, usize, f64) -> f64) -> Array2<f64> {
        if self.is_sparse() {
            let mut values = Vec::new();
            self.for_each_entry(|i, j, value| values.push(change(i, j, value)));
            return ndarray::Array1::from(values).insert_axis(Axis(1));
        }
        let mut values = self.to_array_any_order();
        values.indexed_iter_mut().for_each(|((i, j), value)| *value = change(i, j, *value));
        values
    }

    /// Returns the same matrix with the `values` from [`map_values`](Self::map_values).
    pub(crate) fn with_values(self, values: ArrayView2<'a, f64>) -> Self {
        match self.storage {
            Storage::Sparse(pattern, _) => {
                Self { storage: Storage::Sparse(pattern, View::F64(values)), ..self }
            }
            _ => Self { storage: Storage::Dense(View::F64(values)), ..self },
        }
    }

    /// Returns the adjoint.
    pub(crate) fn t(self) -> Self {
        let transposed = self
            .rearranged(Pattern::transposed, |view| with_array!(view, |array| erased(array.reversed_axes())));
        Self { conjugate: !self.conjugate, ..transposed }
    }

    pub(crate) fn is_transposed(&self) -> bool {
        self.conjugate
    }

    /// Returns a submatrix. Its edges must not split a complex entry.
    pub(crate) fn slice(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (down, across) = self.spread;
        debug_assert!(rows.start % down + rows.end % down == 0);
        debug_assert!(columns.start % across + columns.end % across == 0);
        let means =
            self.means.map(|means| &means[if self.conjugate { rows.clone() } else { columns.clone() }]);
        let (rows, columns) =
            (rows.start / down..rows.end / down, columns.start / across..columns.end / across);
        let part = s![rows.clone(), columns.clone()];
        let window = |pattern: Pattern<'a>| pattern.window(rows.clone(), columns.clone());
        let exact = self.exact.map(|window| match self.conjugate {
            true => window.shifted(columns.start, rows.start),
            false => window.shifted(rows.start, columns.start),
        });
        Self {
            means,
            exact,
            ..self.rearranged(window, |view| with_array!(view, |array| erased(array.slice_move(part))))
        }
    }

    pub(crate) fn columns(self, columns: Range<usize>) -> Self {
        self.slice(0..self.nrows(), columns)
    }

    pub(crate) fn rows(self, rows: Range<usize>) -> Self {
        // A small matrix is one block, and slicing it would take as long as its product.
        if rows.len() == self.nrows() { self } else { self.slice(rows, 0..self.ncols()) }
    }

    /// Returns the caller's array, if the matrix is dense, is not centred and has no lower words.
    pub(crate) fn plain(&self) -> Option<View<'a>> {
        (self.means.is_none() && self.exact.is_none() && self.is_dense()).then(|| self.values())
    }

    /// Returns whether this is a dense complex matrix, as opposed to complex vectors.
    pub(crate) fn is_dense_complex(&self) -> bool {
        self.is_dense() && self.spread == (2, 2)
    }

    /// Returns the caller's `f32` array, if it needs no conversion other than to `f64`.
    pub(crate) fn direct_single(&self) -> Option<ArrayView2<'a, f32>> {
        match self.plain() {
            Some(View::F32(array)) if self.spread == (1, 1) => Some(array),
            _ => None,
        }
    }

    /// Returns the caller's `f64` array, if it needs no conversion.
    pub(crate) fn direct(&self) -> Option<ArrayView2<'a, f64>> {
        match self.storage {
            Storage::Dense(View::F64(v)) if self.spread == (1, 1) && self.means.is_none() => Some(v),
            _ => None,
        }
    }

    /// Returns the entries as `f64`. They are copied into `scratch` only if they need a conversion.
    pub(crate) fn read<'s>(&self, scratch: &'s mut Vec<f64>) -> ArrayView2<'s, f64>
    where
        'a: 's,
    {
        match self.direct() {
            Some(view) => view,
            None => self.filled(scratch, |out| self.copy_to(out)),
        }
    }

    /// Gives `scratch` the shape and the layout of this matrix, and returns it after `fill` has written it.
    pub(super) fn filled<'s>(
        &self,
        scratch: &'s mut Vec<f64>,
        fill: impl FnOnce(ArrayViewMut2<'_, f64>),
    ) -> ArrayView2<'s, f64> {
        let shape = (self.nrows(), self.ncols()).set_f(self.is_column_major());
        scratch.resize(self.nrows() * self.ncols(), 0.0);
        fill(ArrayViewMut2::from_shape(shape, scratch).expect("the buffer was just given this size"));
        ArrayView2::from_shape(shape, scratch).expect("the buffer was just given this size")
    }

    /// Returns a column-major copy.
    pub(crate) fn to_array(self) -> Array2<f64> {
        let mut out = Array2::zeros((self.nrows(), self.ncols()).f());
        self.copy_to(out.view_mut());
        out
    }

    /// Returns a copy in the layout that is cheaper to make.
    pub(crate) fn to_array_any_order(self) -> Array2<f64> {
        let mut out = Array2::zeros((self.nrows(), self.ncols()).set_f(self.is_column_major()));
        self.copy_to(out.view_mut());
        out
    }

    pub(crate) fn copy_to(&self, mut out: ArrayViewMut2<'_, f64>) {
        match self.values() {
            _ if self.is_sparse() => self.scatter_to(out),
            View::F32(v) => self.copy_real(v, out),
            View::F64(v) => self.copy_real(v, out),
            View::C32(v) => self.copy_complex(v, &mut out),
            View::C64(v) => self.copy_complex(v, &mut out),
        }
    }

    fn copy_real<R: Copy + Into<f64>>(&self, from: ArrayView2<'_, R>, mut out: ArrayViewMut2<'_, f64>) {
        if self.means.is_some() {
            return self.zip_centred(from, out, |out, value, [high, low, _]| *out = (value - high) - low);
        }
        let down = self.spread.0;
        for first in (0..down).take(out.nrows()) {
            let mut out = out.slice_mut(s![first..;down, ..]);
            let along = Axis(usize::from(out.ncols() > 1 && out.stride_of(Axis(1)) == 1));
            if from.stride_of(along).abs() == 1 {
                // ndarray's inner loop runs along the last axis, whatever the layout.
                let mut from = from;
                from.swap_axes(along.0, 1);
                out.swap_axes(along.0, 1);
                out.zip_mut_with(&from, |out, &value| *out = value.into());
                continue;
            }
            for (out, from) in out
                .axis_chunks_iter_mut(along, TRANSPOSED_STRIP)
                .zip(from.axis_chunks_iter(along, TRANSPOSED_STRIP))
            {
                let lanes = out.into_axis_iter_mut(Axis(1 - along.0)).zip(from.axis_iter(Axis(1 - along.0)));
                lanes.for_each(|(out, from)| {
                    Zip::from(out).and(from).for_each(|out, &value| *out = value.into())
                });
            }
        }
    }

    fn copy_complex<R: Copy + Into<f64>>(
        &self,
        from: ArrayView2<'_, num_complex::Complex<R>>,
        out: &mut ArrayViewMut2<'_, f64>,
    ) {
        if from.is_empty() {
            return;
        }
        let sign = if self.conjugate { -1.0 } else { 1.0 };
        let across = self.spread.1;
        if let (1, 1, Some(from), Some(out)) = (across, from.ncols(), from.to_slice(), out.as_slice_mut()) {
            let pairs = out.as_chunks_mut::<2>().0.iter_mut();
            return pairs.zip(from).for_each(|(out, z)| *out = [z.re.into(), sign * z.im.into()]);
        }
        if across == 2 {
            // The transpose of a block is that of the conjugate.
            let (from, mut out, sign) = match out.stride_of(Axis(0)) {
                1 => (from.t(), out.view_mut().reversed_axes(), -sign),
                _ => (from.view(), out.view_mut(), sign),
            };
            if from.stride_of(Axis(1)) == 1 && out.stride_of(Axis(1)) == 1 {
                for (from, pair) in from.rows().into_iter().zip(out.axis_chunks_iter_mut(Axis(0), 2)) {
                    let mut pair = pair
                        .into_outer_iter_mut()
                        .filter_map(|row| Some(row.into_slice()?.as_chunks_mut::<2>().0));
                    let ((top, bottom), from) =
                        pair.next().zip(pair.next()).zip(from.to_slice()).expect("rows are contiguous");
                    for ((top, bottom), z) in top.iter_mut().zip(bottom).zip(from) {
                        (*top, *bottom) =
                            ([z.re.into(), -sign * z.im.into()], [sign * z.im.into(), z.re.into()]);
                    }
                }
                return;
            }
        }
        let corners = [(0, 0, 1.0), (1, 0, sign), (0, 1, -sign), (1, 1, 1.0)];
        for &(i, j, sign) in &corners[..2 * across] {
            out.slice_mut(s![i..;2, j..;across])
                .zip_mut_with(&from, |o, z| *o = sign * if i == j { z.re } else { z.im }.into());
        }
    }

    /// Returns whether the entries of a column are closer in memory than those of a row.
    pub(crate) fn is_column_major(&self) -> bool {
        let Storage::Dense(view) = self.storage else { return false };
        with_array!(view, |v| v.ncols() == 1 || v.stride_of(Axis(0)).abs() < v.stride_of(Axis(1)).abs())
    }

    /// Calls `visit` on runs of whole rows, small enough to stay in cache.
    pub(crate) fn for_each_block(&self, mut visit: impl FnMut(Range<usize>, ArrayView2<'_, f64>)) {
        if self.ncols() == 0 {
            return;
        }
        let mut scratch = Vec::new();
        let step = (CACHED_ENTRIES / self.ncols()).max(64) & !1;
        for rows in threads::blocks(0..self.nrows(), step) {
            visit(rows.clone(), self.rows(rows).read(&mut scratch));
        }
    }

    /// Returns the least and the greatest entry. A sparse matrix is assumed to hold a zero.
    pub(crate) fn range(&self) -> (f64, f64) {
        if self.is_sparse() {
            let mut range = (0.0_f64, 0.0_f64);
            self.for_each_entry(|_, _, value| range = (range.0.min(value), range.1.max(value)));
            return range;
        }
        let mut range = (f64::INFINITY, f64::NEG_INFINITY);
        self.for_each_block(|_, block| {
            // A branch that is rarely taken is faster than a chain of `min` and `max`.
            block.for_each(|&value| {
                if value < range.0 || value > range.1 {
                    range = (range.0.min(value), range.1.max(value));
                }
            });
        });
        range
    }

    /// Returns the row, the column and the value of the first number that `is_bad`. The indices are those of
    /// the caller's array.
    pub(crate) fn find(&self, is_bad: impl Fn(f64) -> bool) -> Option<(usize, usize, f64)> {
        self.find_in_blocks(&is_bad, &|block| block.fold(false, |any, &value| any | is_bad(value)))
    }

    /// As [`find`](Self::find). Only `has_bad`, which scans a block at full speed, is compiled for each test.
    fn find_in_blocks(
        &self,
        is_bad: &dyn Fn(f64) -> bool,
        has_bad: &dyn Fn(ArrayView2<'_, f64>) -> bool,
    ) -> Option<(usize, usize, f64)> {
        let mut found = None;
        if self.is_sparse() {
            self.for_each_entry(|i, j, value| {
                if is_bad(value) && found.is_none() {
                    found = Some((i / self.spread.0, j / self.spread.1, value));
                }
            });
            return found;
        }
        self.for_each_block(|rows, block| {
            if found.is_none() && has_bad(block) {
                // The first column of a complex block holds both parts with their own signs.
                let stored = block.slice(s![.., ..;self.spread.1]);
                found = stored
                    .indexed_iter()
                    .find(|(_, v)| is_bad(**v))
                    .map(|((i, j), &v)| ((rows.start + i) / self.spread.0, j, v));
            }
        });
        found
    }
}

pub(crate) fn erased<T: Scalar>(array: ArrayView2<'_, T>) -> View<'_> {
    T::erase(array)
}
