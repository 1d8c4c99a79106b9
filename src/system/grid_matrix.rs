//! H = W + λM on a grid, for a diagonal W and first or second differences M. It is never formed.
//!
//! Each stencil of M is a Kronecker product of the matrices DᵀD of the three axes. So a line of Hx takes a few neighbouring lines of x.

use crate::matrix::Csr;
use crate::penalty::{Differences, Form, Grid, ScaledPenalty, difference_coefficients};
use crate::prelude::*;

/// Points that one thread takes at a time.
const BLOCK: usize = 1 << 13;
/// Along an axis, a point is one of the first two, one of the last two, or in between.
const POSITIONS: usize = 5;

/// Lines by their distance from the present one, each with a coefficient.
type Neighbours = Vec<(isize, f64)>;

pub(crate) struct GridMatrix {
    pub grid: Grid,
    pub order: usize,
    pub weights: Vec<f64>,
    pub lambda: f64,
    /// Further entries of W, on or off its diagonal, by rows. Only coarse levels of multigrid have them.
    couplings: Vec<(usize, usize, f64)>,
    /// For each position in the first two axes, and each order of the differences along the last.
    lines: Vec<[Neighbours; 3]>,
    /// For those orders and each position along the last axis: the row of DᵀD, centred on its diagonal.
    rows: [[[f64; POSITIONS]; POSITIONS]; 3],
}

fn position(index: usize, length: usize) -> usize {
    if index < 2 { index } else { (index + POSITIONS).saturating_sub(length).max(2) }
}

/// The rows of DᵀD at each position, for differences of this `order` on `length` points.
fn gram_rows(order: usize, length: usize) -> [[f64; POSITIONS]; POSITIONS] {
    let coefficients = difference_coefficients(order);
    let length = length.min(POSITIONS);
    let mut rows = [[0.0; POSITIONS]; POSITIONS];
    for (first, s, t) in ndarray::indices((length.saturating_sub(order), order + 1, order + 1)) {
        rows[position(first + s, length)][2 + t - s] += coefficients[s] * coefficients[t];
    }
    rows
}

impl GridMatrix {
    pub fn new(grid: Grid, order: usize, weights: Vec<f64>, lambda: f64) -> Self {
        let mut lines = vec![<[Neighbours; 3]>::default(); POSITIONS * POSITIONS];
        for stencil in (Differences { order, parts: 1, grid: Some(grid) }).stencils(weights.len()) {
            let [deep, down] = [0, 1].map(|axis| gram_rows(stencil.orders[axis], grid.shape[axis]));
            for (i, j, s, t) in ndarray::indices([POSITIONS; 4]) {
                let distance = (s as isize - 2) * grid.shape[1] as isize + t as isize - 2;
                let neighbours = &mut lines[i * POSITIONS + j][stencil.orders[2]];
                let value = deep[i][s] * down[j][t];
                match neighbours.iter_mut().find(|neighbour| neighbour.0 == distance) {
                    Some(neighbour) => neighbour.1 += lambda * stencil.weight * value,
                    None => neighbours
                        .extend((value != 0.0).then_some((distance, lambda * stencil.weight * value))),
                }
            }
        }
        // The coefficients of whole lines add up to 0, so they act on differences from the present line, and a constant gives exactly 0.
        lines.iter_mut().for_each(|by_order| by_order[0].retain(|neighbour| neighbour.0 != 0));
        Self {
            couplings: Vec::new(),
            grid,
            order,
            weights,
            lambda,
            lines,
            rows: [0, 1, 2].map(|order| gram_rows(order, grid.shape[2])),
        }
    }

    /// Sets the further entries of W, as (row, column, value). Entries with the same indices are added.
    pub fn set_couplings(&mut self, mut entries: Vec<(usize, usize, f64)>) {
        entries.sort_by_key(|entry| (entry.0, entry.1));
        let places = entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
        self.couplings =
            places.map(|same| (same[0].0, same[0].1, same.iter().map(|entry| entry.2).sum())).collect();
    }

    pub fn mean_weight(&self) -> f64 {
        (aview1(&self.weights).sum() + self.couplings.iter().map(|entry| entry.2).sum::<f64>())
            / self.weights.len() as f64
    }

    fn neighbours(&self, line: usize) -> &[Neighbours; 3] {
        let [layers, rows, _] = self.grid.shape;
        &self.lines[position(line / rows, layers) * POSITIONS + position(line % rows, rows)]
    }

    /// Sets each line of `out` to that of H·`x`, and then calls `finish` with it and the index of its first point.
    pub fn times_then(&self, x: &[f64], out: &mut [f64], finish: impl Fn(usize, &mut [f64]) + Sync) {
        let width = self.grid.shape[2];
        let height = BLOCK.div_ceil(width);
        threads::for_each_chunk(out, height * width, |block, out| {
            let mut mixed = vec![0.0; if self.order == 2 { width } else { 0 }];
            let mut couplings = self.couplings
                [self.couplings.partition_point(|entry| entry.0 < block * height * width)..]
                .iter()
                .peekable();
            for (line, out) in (block * height..).zip(out.chunks_mut(width)) {
                self.line_product(x, line, out, &mut mixed);
                while let Some(&(i, j, value)) = couplings.next_if(|entry| entry.0 < (line + 1) * width) {
                    out[i - line * width] += value * x[j];
                }
                finish(line * width, out);
            }
        });
    }

    fn line_product(&self, x: &[f64], line: usize, out: &mut [f64], mixed: &mut [f64]) {
        let width = out.len();
        let [whole, first, second] = self.neighbours(line);
        let at = |distance: isize| &x[line.wrapping_add_signed(distance) * width..][..width];
        let own = at(0);
        let add_differences = |neighbours: &[(isize, f64)], out: &mut [f64]| {
            for pair in neighbours.chunks(2) {
                let (one, other) = (pair[0], pair.get(1).copied().unwrap_or_default());
                for (((out, own), near), far) in out.iter_mut().zip(own).zip(at(one.0)).zip(at(other.0)) {
                    *out += one.1 * (near - own) + other.1 * (far - own);
                }
            }
        };
        out.iter_mut()
            .zip(own)
            .zip(&self.weights[line * width..])
            .for_each(|((out, x), weight)| *out = weight * x);
        add_differences(whole, out);
        match first[..] {
            [] => {}
            [(_, factor)] => self.add_along_line(1, factor, own, out),
            _ => {
                mixed.fill(0.0);
                add_differences(first, mixed);
                self.add_along_line(1, 1.0, mixed, out);
            }
        }
        second.iter().for_each(|&(_, factor)| self.add_along_line(2, factor, own, out));
    }

    /// `out` += `factor`·DᵀD·`x`.
    fn add_along_line(&self, order: usize, factor: f64, x: &[f64], out: &mut [f64]) {
        let width = x.len();
        if order == 1 {
            for (out, x) in out[1..].iter_mut().zip(x.windows(3)) {
                *out += factor * ((x[1] - x[0]) + (x[1] - x[2]));
            }
        } else {
            for (out, x) in out[2..].iter_mut().zip(x.windows(5)) {
                *out += factor * ((x[0] + x[4]) - 4.0 * (x[1] + x[3]) + 6.0 * x[2]);
            }
        }
        for k in (0..order).chain((width - order).max(order)..width) {
            let row = &self.rows[order][position(k, width)];
            let near = k.saturating_sub(order)..(k + order + 1).min(width);
            out[k] += factor * near.map(|l| row[2 + l - k] * (x[l] - x[k])).sum::<f64>();
        }
    }

    /// For each row of H, the reciprocal of a bound on the sum of its magnitudes.
    pub fn inverse_row_sums(&self) -> Vec<f64> {
        let width = self.grid.shape[2];
        let along = self.rows.map(|rows| rows.map(|row| row.iter().map(|entry| entry.abs()).sum::<f64>()));
        let mut inverses = self.weights.clone();
        self.couplings.iter().for_each(|&(i, _, value)| inverses[i] += value.abs());
        for (line, inverses) in inverses.chunks_mut(width).enumerate() {
            let neighbours = self.neighbours(line);
            let mut across =
                neighbours.each_ref().map(|all| all.iter().map(|neighbour| neighbour.1.abs()).sum::<f64>());
            across[0] += neighbours[0].iter().map(|neighbour| neighbour.1).sum::<f64>().abs();
            let sums = [0, 1, 2, 3, 4]
                .map(|place| (0..3).map(|order| across[order] * along[order][place]).sum::<f64>());
            inverses
                .iter_mut()
                .enumerate()
                .for_each(|(k, entry)| *entry = (*entry + sums[position(k, width)]).recip());
        }
        inverses
    }

    /// The largest eigenvalue of λM, or a little more.
    pub fn penalty_norm(&self) -> f64 {
        self.lambda
            * self.grid.symbol(self.order, self.grid.shape.map(|length| if length > 1 { 4.0 } else { 0.0 }))
    }

    /// The upper triangle of H, or `None` if it has more than `limit` entries.
    pub fn upper_triangle(&self, limit: usize) -> Option<Csr> {
        let form = Form::Difference(Differences { order: self.order, parts: 1, grid: Some(self.grid) });
        let n = self.weights.len();
        let root = ScaledPenalty::unscaled(form, self.lambda, n).sparse_root(n);
        let weights = Csr::collect((n, n), |visit| {
            self.weights.iter().enumerate().for_each(|(j, &weight)| visit(j, j, weight));
            self.couplings.iter().for_each(|&(i, j, value)| visit(i, j, value));
        });
        root.upper_gram(&weights, limit)
    }
}
