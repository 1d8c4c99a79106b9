//! Blocked Householder QR from faer's reflectors.
//!
//! faer 0.24's own driver skips a column whose remainder is under 16·ε·rows of its norm. That discards
//! singular values that this crate promises to resolve.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::householder::{
    apply_block_householder_transpose_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as reflect, make_householder_in_place,
};
use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, Mat, MatMut, Par};

use super::ops::{parallelism, stacked, view_mut};
use crate::kernel::{NARROW, reflect_into};
use crate::prelude::*;

/// The columns of a block of reflections, which fills the tiles of a matrix product.
const PANEL: usize = 48;

/// Leaves R in the upper triangle of `a`.
pub(crate) fn triangularize(mut a: MatMut<'_, f64>, par: Par) {
    let (m, n) = a.shape();
    let mut buffer = MemBuffer::new(reflect_scratch::<f64>(m, PANEL, n));
    let stack = MemStack::new(&mut buffer);
    let mut factor = Mat::zeros(PANEL, PANEL);
    for first in (0..m.min(n)).step_by(PANEL) {
        let width = PANEL.min(m.min(n) - first);
        eliminate_panel(a.rb_mut().get_mut(first.., first..), width, &mut factor, par, stack);
    }
}

/// Factors the first `width` columns of `a`, and applies their reflections to the others. `factor` is a workspace.
fn eliminate_panel(a: MatMut<'_, f64>, width: usize, factor: &mut Mat<f64>, par: Par, stack: &mut MemStack) {
    let (mut panel, rest) = a.split_at_col_mut(width);
    let mut factor = factor.get_mut(..width, ..width);
    factor_panel(panel.rb_mut(), factor.rb_mut(), stack);
    if rest.ncols() > 0 {
        reflect(panel.rb(), factor.rb(), Conj::No, rest, par, stack);
    }
}

/// Factors `panel` by halves, and fills the triangular T of Q = I − V·T⁻¹·Vᵀ.
fn factor_panel(mut panel: MatMut<'_, f64>, mut factor: MatMut<'_, f64>, stack: &mut MemStack) {
    let width = panel.ncols();
    if width == 1 {
        let (head, tail) = panel.col_mut(0).split_at_row_mut(1);
        factor[(0, 0)] = make_householder_in_place(head.get_mut(0), tail).tau;
        return;
    }
    let half = width / 2;
    let (mut left, mut right) = panel.rb_mut().split_at_col_mut(half);
    let (mut left_factor, mut corner, _, right_factor) = factor.split_at_mut(half, half);
    factor_panel(left.rb_mut(), left_factor.rb_mut(), stack);
    reflect(left.rb(), left_factor.rb(), Conj::No, right.rb_mut(), Par::Seq, stack);
    factor_panel(right.rb_mut().get_mut(half.., ..), right_factor, stack);

    // The corner is V₁ᵀV₂, where V₂ starts with a unit lower triangle.
    for j in 0..width - half {
        for i in 0..half {
            let below = (half + j + 1..width).map(|row| left[(row, i)] * right[(row, j)]);
            corner[(i, j)] = left[(half + j, i)] + below.sum::<f64>();
        }
    }
    let (left, right) = (left.rb().get(width.., ..), right.rb().get(width.., ..));
    matmul(corner, Accum::Add, left.transpose(), right, 1.0, Par::Seq);
}

/// Replaces the upper trapezoid `r` by the triangular factor of [`r`; `rows`], in time proportional to the
/// number of `rows`. Returns the norms of the remainders of the columns beyond the square part.
pub(crate) fn absorb(mut r: ArrayViewMut2<'_, f64>, rows: ArrayView2<'_, f64>) -> Array1<f64> {
    let ((n, columns), height) = (r.dim(), rows.nrows());
    if n <= NARROW {
        return reflect_into(r, rows).into();
    }
    let step = height.clamp(8, PANEL);
    // A panel involves only the rows of R that hold its pivots, so those are copied to the top of `work` in
    // turn.
    let mut work = stacked(Array2::zeros((step, columns)).view(), rows);
    let mut buffer = MemBuffer::new(reflect_scratch::<f64>(step + height, step, columns));
    let stack = MemStack::new(&mut buffer);
    let mut factor = Mat::zeros(step, step);
    for pivots in threads::blocks(0..n, step) {
        let width = pivots.len();
        let mut top = r.slice_mut(s![pivots.clone(), pivots.start..]);
        let mut part = work.slice_mut(s![step - width.., pivots.start..]);
        part.slice_mut(s![..width, ..]).assign(&top);
        let par = parallelism((part.len() * width) as f64);
        eliminate_panel(view_mut(part.view_mut()), width, &mut factor, par, stack);
        (0..width).for_each(|i| top.slice_mut(s![i, i..]).assign(&part.slice(s![i, i..])));
    }
    column_norms(&work.slice(s![step.., n..]))
}
