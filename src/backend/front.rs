//! One front of the multifrontal method, and its partial factorisation with threshold pivoting (Duff and Reid 1984).

use faer::{Accum, linalg::matmul::matmul};

use super::faer::Faer;
use super::library::Factorizations;
use super::ops::{parallelism, solve_unit_lower, solve_upper_transposed, view, view_mut};
use crate::prelude::*;

/// The largest entry of a column may be at most this many times its pivot. A smaller bound delays more
/// pivots, and a larger one allows more growth.
const MAX_MULTIPLIER: f64 = 100.0;

/// A dense submatrix. Its rows and columns are identified by their places in the order of elimination.
pub(super) struct Front {
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
    /// Column-major.
    entries: Array2<f64>,
    /// The number of leading rows and columns that have been eliminated.
    eliminated: usize,
    /// The number of leading rows and columns that are fully summed. Pivots come only from these.
    summed: usize,
}

/// A front's part of the factors.
#[derive(Default)]
pub(super) struct FrontFactors {
    /// The rows and the columns of the front, with the pivots first.
    rows: Vec<usize>,
    columns: Vec<usize>,
    /// The columns of L and the rows of U, each over the whole front. Their diagonals hold reciprocals.
    lower: Vec<f64>,
    upper: Vec<f64>,
    /// The largest product of an entry of L and one of U.
    pub growth: f64,
}

impl Front {
    pub fn zeros(rows: Vec<usize>, columns: Vec<usize>) -> Self {
        let entries = Array2::zeros((rows.len(), columns.len()).f());
        Self { rows, columns, entries, eliminated: 0, summed: 0 }
    }

    /// Returns the rows and the columns that had no stable pivot, and are left to the parent.
    pub fn delayed(&self) -> [&[usize]; 2] {
        [&self.rows, &self.columns].map(|places| &places[self.eliminated..self.summed])
    }

    /// Returns the rows and the columns that were not eliminated.
    pub fn remaining(&self) -> [&[usize]; 2] {
        [&self.rows, &self.columns].map(|places| &places[self.eliminated..])
    }

    pub fn add_entry(&mut self, i: usize, j: usize, value: f64) {
        self.entries[(i, j)] += value;
    }

    /// Adds the remaining rows and columns of `other` at these positions.
    pub fn add(&mut self, other: &Self, row_positions: &[usize], column_positions: &[usize]) {
        let order = self.rows.len();
        let first = other.eliminated;
        let sums = self.entries.as_slice_memory_order_mut().expect("it is contiguous");
        let terms = other.entries.as_slice_memory_order().expect("it is contiguous");
        for (terms, &j) in terms.chunks_exact(other.rows.len()).skip(first).zip(column_positions) {
            let sums = &mut sums[j * order..][..order];
            terms[first..].iter().zip(row_positions).for_each(|(term, &i)| sums[i] += term);
        }
    }

    /// Eliminates as many of the first `summed` rows and columns as is stable. `None` if the matrix is singular.
    pub fn eliminate(&mut self, summed: usize) -> Option<FrontFactors> {
        self.summed = summed;
        self.eliminated = summed;
        let (mut lower, mut order) = self.factored_panel()?;
        let is_stable = max_abs(&lower.slice(s![summed.., ..])) <= MAX_MULTIPLIER
            && lower.diag().iter().all(|pivot| pivot.is_normal());
        if !is_stable {
            self.eliminated = self.move_stable_pivots_first()?;
            (lower, order) = self.factored_panel()?;
        }
        let pivots = self.eliminated;
        let (corner, below) = lower.view().split_at(Axis(0), pivots);
        let (beside, update) = self.entries.slice_mut(s![.., pivots..]).split_at(Axis(0), pivots);
        let mut upper = Array2::zeros(lower.dim().f());
        let (mut upper_corner, mut rows) = upper.view_mut().split_at(Axis(0), pivots);
        upper_corner.assign(&corner.t());
        rows.columns_mut().into_iter().zip(&order).for_each(|(mut row, &i)| row.assign(&beside.row(i)));
        solve_unit_lower(corner, rows.view_mut().reversed_axes());
        let par = parallelism(update.len() as f64 * pivots as f64);
        matmul(view_mut(update), Accum::Add, view(below), view(rows.t()), -1.0, par);

        let size = self.rows.len();
        let [mut lower, mut upper] = [lower, upper].map(|columns| columns.into_raw_vec_and_offset().0);
        let mut growth = 0.0;
        for (k, (lower, upper)) in lower.chunks_exact_mut(size).zip(upper.chunks_exact_mut(size)).enumerate()
        {
            lower[k] = 1.0;
            growth = worst(growth, max_abs(&aview1(&lower[k..])) * max_abs(&aview1(&upper[k..])));
            upper[k] = Some(upper[k].recip()).filter(|reciprocal| reciprocal.is_finite())?;
        }
        let rows = order.into_iter().chain(pivots..size).map(|i| self.rows[i]).collect();
        growth.is_finite().then(|| FrontFactors { rows, columns: self.columns.clone(), lower, upper, growth })
    }

    /// Returns the LU factors of the pivot block, stacked on the multipliers of the other rows, and the order
    /// of the rows: row i of the factors is row `order[i]` of the block.
    fn factored_panel(&self) -> Option<(Array2<f64>, Vec<usize>)> {
        let pivots = self.eliminated;
        let leading = self.entries.as_slice_memory_order()?[..pivots * self.rows.len()].to_vec();
        let mut panel = Array2::from_shape_vec((self.rows.len(), pivots).f(), leading).ok()?;
        let (mut corner, below) = panel.view_mut().split_at(Axis(0), pivots);
        let (lu, order) = Faer.lu(Array2::from_shape_fn((pivots, pivots).f(), |place| corner[place]))?;
        solve_upper_transposed(lu.view(), below.reversed_axes());
        corner.assign(&lu);
        Some((panel, order))
    }

    /// Finds the pivots by eliminating a copy one column at a time, and returns their number.
    fn move_stable_pivots_first(&mut self) -> Option<usize> {
        let mut copies: Vec<Vec<f64>> = (0..self.summed).map(|j| self.entries.column(j).to_vec()).collect();
        let mut k = 0;
        while k < copies.len() {
            let largest = Some(max_abs(&aview1(&copies[k][k..]))).filter(|largest| largest.is_normal())?;
            let row = (k..self.summed).max_by(|&i, &j| copies[k][i].abs().total_cmp(&copies[k][j].abs()))?;
            if copies[k][row].abs() * MAX_MULTIPLIER < largest {
                copies.swap_remove(k);
                self.columns.swap(k, copies.len());
                (0..self.rows.len()).for_each(|i| self.entries.swap((i, k), (i, copies.len())));
                continue;
            }
            self.rows.swap(k, row);
            (0..self.columns.len()).for_each(|j| self.entries.swap((k, j), (row, j)));
            copies[k..].iter_mut().for_each(|column| column.swap(k, row));
            let (pivot, later) = copies[k..].split_first_mut()?;
            for column in later {
                let factor = column[k] / pivot[k];
                column[k..].iter_mut().zip(&pivot[k..]).for_each(|(entry, term)| *entry -= factor * term);
            }
            k += 1;
        }
        Some(k)
    }
}

impl FrontFactors {
    /// Returns the number of entries stored for each triangle.
    pub fn fill(&self) -> usize {
        self.lower.len()
    }

    /// Substitutes forwards with L, or with Uᵀ. `local` is a workspace.
    pub fn forward(&self, side: &mut [f64], is_transposed: bool, local: &mut Vec<f64>) {
        let (equations, triangle) =
            if is_transposed { (&self.columns, &self.upper) } else { (&self.rows, &self.lower) };
        local.clear();
        local.extend(equations.iter().map(|&place| side[place]));
        for (k, column) in triangle.chunks_exact(local.len()).enumerate() {
            local[k] *= column[k];
            let known = local[k];
            local[k + 1..].iter_mut().zip(&column[k + 1..]).for_each(|(rest, entry)| *rest -= entry * known);
        }
        equations.iter().zip(local).for_each(|(&place, value)| side[place] = *value);
    }

    /// Substitutes backwards with U, or with Lᵀ.
    pub fn backward(&self, side: &[f64], x: &mut [f64], is_transposed: bool, local: &mut Vec<f64>) {
        let (equations, unknowns, triangle) = match is_transposed {
            true => (&self.columns, &self.rows, &self.lower),
            false => (&self.rows, &self.columns, &self.upper),
        };
        local.clear();
        local.extend(unknowns.iter().map(|&place| x[place]));
        for (k, row) in triangle.chunks_exact(local.len()).enumerate().rev() {
            local[k] = (side[equations[k]] - dot(&row[k + 1..], &local[k + 1..])) * row[k];
            x[unknowns[k]] = local[k];
        }
    }
}
