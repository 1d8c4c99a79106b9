//! Minimises ½‖Rδ‖² − gᵀδ within bounds, for a regular triangle R, by freeing and fixing unknowns (Lawson and
//! Hanson 1974, chapter 23).

use super::minimizer::{BoxMinimizer, BoxProblem};
use crate::backend::{Backend, solve_upper_transposed};
use crate::prelude::*;

/// The most exchanges for each unknown. Lawson and Hanson allow 3, and ill-posed problems take more.
const MAX_EXCHANGES: usize = 30;
/// From this order on, a new QR factorisation reorders the columns more quickly than rotations do.
const MIN_REFACTORED: usize = 64;

/// R with its columns reordered, free unknowns first, and rotated to stay triangular.
pub(crate) struct ActiveSet {
    /// Row-major. The last column is the residual R⁻ᵀg − Rδ.
    rows: Array2<f64>,
    /// The unknown of each column.
    order: Vec<usize>,
    free: usize,
    sizes: Array1<f64>,
}

impl ActiveSet {
    /// Orders the columns so that the unknowns that start free come first.
    pub fn new(triangle: &Array2<f64>, is_free: impl Fn(usize) -> bool, backend: Backend) -> Self {
        let n = triangle.nrows();
        let order = rising_order((0..n).map(|j| f64::from(n >= MIN_REFACTORED && !is_free(j))));
        let mut rows = Array2::zeros((n, n + 1));
        let mut square = rows.slice_mut(s![.., ..n]);
        match order.is_sorted() {
            true => square.assign(triangle),
            false => square.assign(&backend.triangle(triangle.select(Axis(1), &order), n, true)),
        }
        Self { rows, order, free: 0, sizes: column_norms(triangle) }
    }

    /// The change that makes the free unknowns optimal.
    fn free_step(&self) -> Array1<f64> {
        let free = self.free;
        let n = self.order.len();
        let mut step = Array1::zeros(free);
        for i in (0..free).rev() {
            let known = self.rows.slice(s![i, i + 1..free]).dot(&step.slice(s![i + 1..]));
            step[i] = (self.rows[(i, n)] - known) / self.rows[(i, i)];
        }
        step
    }

    /// Returns the place of the fixed unknown with the steepest scaled descent into the box, if one exceeds
    /// rounding.
    fn most_pulled(&self, can_move: impl Fn(usize, f64) -> bool) -> Option<usize> {
        let n = self.order.len();
        let mut pulls = vec![0.0; n];
        let mut terms = vec![0.0; n];
        for (i, row) in self.rows.rows().into_iter().enumerate().skip(self.free) {
            Zip::from(&mut pulls[i..]).and(&mut terms[i..]).and(row.slice(s![i..n])).for_each(
                |pull, terms, entry| {
                    *pull += entry * row[n];
                    *terms += (entry * row[n]).abs();
                },
            );
        }
        let is_pulled = |&place: &usize| {
            pulls[place].abs() > 8.0 * ROUNDOFF * terms[place] && can_move(self.order[place], pulls[place])
        };
        let strength = |place: usize| pulls[place].abs() / self.sizes[self.order[place]];
        (self.free..n).filter(is_pulled).max_by(|&a, &b| strength(a).total_cmp(&strength(b)))
    }

    fn fix(&mut self, place: usize) {
        self.free -= 1;
        (place..self.free).for_each(|left| self.swap_with_next(left));
    }

    fn release(&mut self, place: usize) {
        (self.free..place).rev().for_each(|left| self.swap_with_next(left));
        self.free += 1;
    }

    fn swap_with_next(&mut self, left: usize) {
        self.order.swap(left, left + 1);
        let width = self.rows.ncols();
        let rows = &mut self.rows.as_slice_mut().expect("the rows are contiguous")[..(left + 2) * width];
        rows.chunks_exact_mut(width).for_each(|row| row.swap(left, left + 1));
        let (top, bottom) = rows[left * width..].split_at_mut(width);
        let size = top[left].hypot(bottom[left]);
        let (cosine, sine) = (top[left] / size, bottom[left] / size);
        for (a, b) in top[left..].iter_mut().zip(&mut bottom[left..]) {
            (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
        }
        bottom[left] = 0.0;
    }
}

impl BoxMinimizer for ActiveSet {
    fn minimize(&mut self, problem: &BoxProblem<'_>, is_near: bool) -> Option<(Array1<f64>, f64)> {
        let BoxProblem { g, lower, upper } = *problem;
        let n = self.order.len();
        // R⁻ᵀg can lose a small entry of g beside the large ones of fixed unknowns, so g itself is tested.

        let starts_free =
            |j: usize| (lower[j] < 0.0 && upper[j] > 0.0) || (is_near && problem.can_move(j, 0.0, g[j]));
        for place in (0..self.free).rev() {
            if !starts_free(self.order[place]) {
                self.fix(place);
            }
        }
        for place in self.free..n {
            if starts_free(self.order[place]) {
                self.release(place);
            }
        }
        // The large gradients of fixed unknowns stay out of the free ones' part of the residual.
        let (triangle, mut residual) = self.rows.view_mut().split_at(Axis(1), n);
        residual.column_mut(0).assign(&g.select(Axis(0), &self.order));
        solve_upper_transposed(triangle.view(), residual);

        let mut delta = Array1::<f64>::zeros(n);
        let mut barred = vec![false; n];
        let mut newest = None;
        for _ in 0..100 + MAX_EXCHANGES * n {
            let step = self.free_step();
            let room = |(place, &change): (usize, &f64)| {
                let j = self.order[place];
                let bound = if change > 0.0 { upper[j] } else { lower[j] };
                (change != 0.0).then(|| (((bound - delta[j]) / change).max(0.0), place, bound))
            };
            let blocker = step.iter().enumerate().filter_map(room).min_by(|a, b| a.0.total_cmp(&b.0));
            let blocker = blocker.filter(|blocker| blocker.0 < 1.0);
            let share = blocker.map_or(1.0, |blocker| blocker.0);
            for (&j, change) in self.order.iter().zip(&step) {
                delta[j] = (delta[j] + share * change).clamp(lower[j], upper[j]);
            }
            self.rows.slice_mut(s![..self.free, n]).mapv_inplace(|entry| entry * (1.0 - share));
            match (blocker, newest.take()) {
                // Rounding can send an unknown that was just freed straight back.
                (Some((0.0, place, _)), Some(j)) if self.order[place] == j => barred[j] = true,
                (_, Some(_)) => barred.fill(false),
                _ => {}
            }
            if let Some((_, place, bound)) = blocker {
                delta[self.order[place]] = bound;
                self.fix(place);
                continue;
            }
            let can_move = |j: usize, pull: f64| !barred[j] && problem.can_move(j, delta[j], pull);
            let Some(place) = self.most_pulled(can_move) else {
                let size = norm(&self.rows.slice(s![.., ..n]).dot(&delta.select(Axis(0), &self.order)));
                return Some((delta, size));
            };
            newest = Some(self.order[place]);
            self.release(place);
        }
        None
    }
}
