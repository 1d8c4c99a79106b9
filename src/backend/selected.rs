//! Selected inversion: the entries of Z = (LLᵀ)⁻¹ on the pattern of L (Takahashi, Fagan and Chen 1973).
//!
//! Let some neighbouring columns of L have the triangle L₁ and the rows L₂ below it, and let Y = L₂L₁⁻¹. Then
//! Z₂₁ = −Z₂₂Y and Z₁₁ = L₁⁻ᵀL₁⁻¹ − YᵀZ₂₁. Every entry of Z₂₂ lies on the pattern of later columns, so one pass from the
//! last column to the first finds them all, in twice the work of the factor.

use std::ops::Range;

use faer::sparse::linalg::cholesky::{SymbolicCholesky, SymbolicCholeskyRaw};

use super::ops::{Part, add_partial_product, inverse_upper, solve_upper, upper_times_transposed};
use crate::prelude::*;

/// Neighbouring columns of L that have the same rows below them. They are stored as one dense block, by columns.
pub(super) struct Supernode<'s> {
    pub columns: Range<usize>,
    /// The rows below the diagonal block, in rising order.
    below: &'s [usize],
    offset: usize,
}

/// Returns the supernodes in the order of their columns. In a simplicial factor each column is a supernode.
pub(super) fn supernodes(symbolic: &SymbolicCholesky<usize>) -> Vec<Supernode<'_>> {
    match symbolic.raw() {
        SymbolicCholeskyRaw::Simplicial(factor) => {
            let node = |(j, ends): (usize, &[usize])| Supernode {
                columns: j..j + 1,
                below: &factor.row_idx()[ends[0] + 1..ends[1]],
                offset: ends[0],
            };
            factor.col_ptr().windows(2).enumerate().map(node).collect()
        }
        SymbolicCholeskyRaw::Supernodal(factor) => {
            let node = |k: usize| Supernode {
                columns: factor.supernode_begin()[k]..factor.supernode_end()[k],
                below: factor.supernode(k).pattern(),
                offset: factor.col_ptr_for_val()[k],
            };
            (0..factor.n_supernodes()).map(node).collect()
        }
    }
}

impl Supernode<'_> {
    pub fn height(&self) -> usize {
        self.columns.len() + self.below.len()
    }

    /// Returns the index among the values at which `column` begins.
    fn start(&self, column: usize) -> usize {
        self.offset + (column - self.columns.start) * self.height()
    }

    /// Returns the row of the block that holds `row` of L. The search begins after the block's row `before`.
    fn local_row(&self, row: usize, before: usize) -> usize {
        if row < self.columns.end {
            return row - self.columns.start;
        }
        let first = (before + 1).max(self.columns.len());
        match &self.below[first - self.columns.len()..] {
            [next, ..] if *next == row => first,
            later => first + later.partition_point(|&other| other < row),
        }
    }

    /// Returns the index among the values of an entry on or below the diagonal.
    pub fn place(&self, row: usize, column: usize) -> usize {
        self.start(column) + self.local_row(row, 0)
    }
}

/// The entries of Z, in the layout of L.
pub(super) struct SelectedInverse<'s> {
    nodes: Vec<Supernode<'s>>,
    /// The supernode of each column.
    owners: Vec<usize>,
    values: Vec<f64>,
}

impl<'s> SelectedInverse<'s> {
    pub fn new(symbolic: &'s SymbolicCholesky<usize>, factor: &[f64]) -> Self {
        let nodes = supernodes(symbolic);
        let owners = nodes.iter().enumerate().flat_map(|(k, node)| node.columns.clone().map(move |_| k));
        let mut inverse = Self { owners: owners.collect(), nodes, values: vec![0.0; factor.len()] };
        let (mut corner, mut local_rows) = (Vec::new(), Vec::new());
        for node in inverse.nodes.iter().rev() {
            let block = node.offset..node.start(node.columns.end);
            inverse.gather(node.below, &mut corner, &mut local_rows);
            invert_block(&factor[block.clone()], node.columns.len(), &corner, &mut inverse.values[block]);
        }
        inverse
    }

    /// Fills `corner` with the lower triangle T of Z₂₂ = T + Tᵀ, the square of Z on these `rows`.
    fn gather(&self, rows: &[usize], corner: &mut Vec<f64>, local_rows: &mut Vec<usize>) {
        let order = rows.len();
        corner.resize(corner.len().max(order * order), 0.0);
        local_rows.resize(order, 0);
        for (j, &column) in rows.iter().enumerate() {
            let owner = &self.nodes[self.owners[column]];
            if j == 0 || rows[j - 1] < owner.columns.start {
                let mut before = 0;
                for (local, &row) in local_rows[j..].iter_mut().zip(&rows[j..]) {
                    before = owner.local_row(row, before);
                    *local = before;
                }
            }
            let source = &self.values[owner.start(column)..];
            let target = &mut corner[j * order..][j..order];
            target.iter_mut().zip(&local_rows[j..]).for_each(|(entry, &local)| *entry = source[local]);
            target[0] /= 2.0;
        }
    }

    /// Returns entry (i, j) of Z, which must lie on the pattern of L or of Lᵀ.
    pub fn entry(&self, i: usize, j: usize) -> f64 {
        self.values[self.nodes[self.owners[i.min(j)]].place(i.max(j), i.min(j))]
    }
}

/// Writes [Z₁₁; Z₂₁] to `out`, which must be zero, from a `block` of L with `width` columns.
fn invert_block(block: &[f64], width: usize, corner: &[f64], out: &mut [f64]) {
    let height = block.len() / width;
    let below = height - width;
    // Most supernodes of a thin factor are single columns, for which a call to faer costs more than the arithmetic.
    if let (1, [pivot, column @ ..]) = (width, block) {
        for j in 0..below {
            let lower = &corner[j * below..][j..below];
            let multiplier = column[j] / pivot;
            out[1 + j] -= dot(lower, &column[j..]) / pivot;
            out[1 + j..].iter_mut().zip(lower).for_each(|(out, entry)| *out -= entry * multiplier);
        }
        out[0] = (pivot.recip() - dot(&out[1..], column)) / pivot;
        return;
    }
    let block = ArrayView2::from_shape((height, width).f(), block).expect("it is a whole block");
    let corner = ArrayView2::from_shape((below, below).f(), &corner[..below * below]).expect("it is square");
    let out = ArrayViewMut2::from_shape((height, width).f(), out).expect("it is a whole block");
    let (triangle, rows) = block.split_at(Axis(0), width);
    let mut multipliers = Array2::zeros((below, width).f());
    multipliers.assign(&rows);
    solve_upper(triangle.t(), multipliers.view_mut().reversed_axes());
    let (mut square, mut rows) = out.split_at(Axis(0), width);
    for (half, part) in [(corner, Part::Lower), (corner.t(), Part::Upper)] {
        add_partial_product(
            rows.view_mut().reversed_axes(),
            Part::Whole,
            -1.0,
            multipliers.t(),
            half,
            part,
            true,
        );
    }
    square.assign(&upper_times_transposed(inverse_upper(triangle.t()).view()));
    add_partial_product(square, Part::Lower, -1.0, multipliers.t(), rows.view(), Part::Whole, true);
}
