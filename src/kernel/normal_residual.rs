//! Aᴴ(y − Ax) in double precision, reading A from memory once and in place.
//!
//! A complex row is read as the real row r of its parts. Its product with x is r·x̄ + i·r·(ix̄), and with a misfit t it
//! adds to the conjugate of the sum Re t·r − i·Im t·r.

use pulp::bytemuck::{Pod, cast_slice};
use pulp::{Arch, Simd, WithSimd};

use super::lane::Lane;
use super::pack::has_contiguous_rows;
use super::precision::BLOCK;
use super::prefetch::prefetch;
use super::simd::Level;
use crate::prelude::*;
use crate::scalar::View;

/// The rows or columns that are read together, each with sums of its own to hide the latency of an addition.
const LINES: usize = 4;
/// The entries of a line that make one vector.
const RUN: usize = 4;
/// Sums of this many terms, four at a time, take the `BLOCK` additions that `Precision::roundoff` allows.
const TERMS: usize = 4 * BLOCK;
/// Rows are prefetched this far ahead, which covers the latency of memory and fits the first-level cache.
const AHEAD_BYTES: usize = 12 << 10;

impl Matrix<'_> {
    /// Returns whether this is the caller's dense array, with contiguous rows or with contiguous real
    /// columns.
    pub(crate) fn has_normal_residual(&self) -> bool {
        match self.plain().filter(|_| !self.is_transposed()) {
            Some(View::F32(a)) => a.strides().contains(&1),
            Some(View::F64(a)) => a.strides().contains(&1),
            Some(View::C32(a)) => has_contiguous_rows(&a),
            Some(View::C64(a)) => has_contiguous_rows(&a),
            None => false,
        }
    }

    /// Returns Aᴴ(`factor`·`y` − A·`x`) for one column `y`.
    /// [`has_normal_residual`](Self::has_normal_residual) must hold.
    pub(crate) fn normal_residual(&self, x: &[f64], (y, factor): (Matrix<'_>, f64)) -> Vec<TripleDouble> {
        self.normal_residual_at(Arch::new(), x, y, factor)
    }

    pub(crate) fn normal_residual_at(
        &self,
        level: impl Level,
        x: &[f64],
        y: Matrix<'_>,
        factor: f64,
    ) -> Vec<TripleDouble> {
        let parts = self.parts();
        let mut total = vec![TripleDouble::default(); x.len()];
        let mut misfit = Vec::new();
        let mut sums = vec![0.0; parts * x.len()];
        let pairs = x.as_chunks::<2>().0.iter();
        let x = match parts {
            1 => x.to_vec(),
            _ => pairs
                .clone()
                .flat_map(|&[re, im]| [re, -im])
                .chain(pairs.flat_map(|&[re, im]| [im, re]))
                .collect(),
        };
        for rows in threads::blocks(0..self.nrows(), parts * TERMS) {
            misfit.resize(rows.len(), 0.0);
            y.rows(rows.clone()).copy_to(ndarray::aview_mut1(&mut misfit).insert_axis(Axis(1)));
            misfit.iter_mut().for_each(|y| *y *= -factor);
            let work = Buffers { x: &x, misfit: &mut misfit, sums: &mut sums };
            match self.rows(rows).values() {
                View::F32(block) => level.dispatch(NormalResidual::<_, 1>(block, work)),
                View::F64(block) => level.dispatch(NormalResidual::<_, 1>(block, work)),
                View::C32(block) => level.dispatch(NormalResidual::<_, 2>(block, work)),
                View::C64(block) => level.dispatch(NormalResidual::<_, 2>(block, work)),
            }
            let n = total.len();
            for (j, total) in total.iter_mut().enumerate() {
                *total += TripleDouble::from(match (parts, j % 2) {
                    (1, _) => -sums[j],
                    (_, 0) => -sums[j] - sums[n + j + 1],
                    _ => sums[j] - sums[n + j - 1],
                });
            }
            sums.fill(0.0);
        }
        total
    }
}

/// For complex data, `x` and `sums` have two halves.
struct Buffers<'b> {
    x: &'b [f64],
    /// −y, to which Ax is added.
    misfit: &'b mut [f64],
    sums: &'b mut [f64],
}

/// The pass over one block, whose entries have `PARTS` real numbers.
struct NormalResidual<'a, 'b, T, const PARTS: usize>(ArrayView2<'a, T>, Buffers<'b>);

impl<T: Pod + Scalar<Real: Lane>, const PARTS: usize> WithSimd for NormalResidual<'_, '_, T, PARTS> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self(block, Buffers { x, misfit, sums }) = self;
        if PARTS == 2 || block.stride_of(Axis(1)) == 1 {
            let groups = (AHEAD_BYTES / (LINES * size_of::<T>() * block.ncols().max(1))).max(2);
            let ahead = (groups * LINES * PARTS) as isize * block.stride_of(Axis(0));
            for (k, misfit) in misfit.chunks(LINES * PARTS).enumerate() {
                let lines = lines_of::<T, T::Real>(block, k);
                let mut factors = dots::<S, T::Real, PARTS>(lines, x);
                for (i, factor) in factors.as_flattened_mut().iter_mut().enumerate() {
                    *factor = if i < misfit.len() { *factor + misfit[i] } else { 0.0 };
                }
                add_lines::<S, T::Real, PARTS>(lines, factors, sums, ahead);
            }
            return;
        }
        for (k, x) in x.chunks(LINES).enumerate() {
            let factors = std::array::from_fn(|j| [x.get(j).copied().unwrap_or(0.0)]);
            add_lines::<S, T::Real, 1>(
                lines_of(block.t(), k),
                factors,
                misfit,
                LINES as isize * block.stride_of(Axis(1)),
            );
        }
        for (k, sums) in sums.chunks_mut(LINES).enumerate() {
            sums.copy_from_slice(
                &dots::<S, T::Real, 1>(lines_of(block.t(), k), misfit).as_flattened()[..sums.len()],
            );
        }
    }
}

/// Returns group `k` of `LINES` rows. The last row is repeated to fill the last group.
#[inline(always)]
fn lines_of<T: Pod, R: Pod>(block: ArrayView2<'_, T>, k: usize) -> [&[R]; LINES] {
    let mut lines = [&[][..]; LINES];
    for (i, line) in lines.iter_mut().enumerate() {
        let row = block.index_axis_move(Axis(0), (LINES * k + i).min(block.nrows() - 1));
        *line = cast_slice(row.to_slice().expect("it has unit stride"));
    }
    lines
}

#[inline(always)]
fn runs_of<R>(lines: [&[R]; LINES], count: usize) -> [&[[R; RUN]]; LINES] {
    let mut runs = [&[][..]; LINES];
    for i in 0..LINES {
        runs[i] = &lines[i].as_chunks().0[..count];
    }
    runs
}

/// Returns the dot product of each of the `lines` with each of the `PARTS` vectors in `x`.
#[inline(always)]
fn dots<S: Simd, R: Lane, const PARTS: usize>(lines: [&[R]; LINES], x: &[f64]) -> [[f64; PARTS]; LINES] {
    let n = x.len() / PARTS;
    let mut dots = [[0.0; PARTS]; LINES];
    let runs = runs_of(lines, n / RUN);
    let vectors = [&x[..n], &x[x.len() - n..]].map(|x| &x.as_chunks::<RUN>().0[..n / RUN]);
    for block in threads::blocks(0..n / RUN, BLOCK) {
        let mut sums = [[[0.0; RUN]; PARTS]; LINES];
        for k in block {
            for i in 0..LINES {
                for part in 0..PARTS {
                    for lane in 0..RUN {
                        let sum = &mut sums[i][part][lane];
                        *sum = mul_add::<S>(runs[i][k][lane].into(), vectors[part][k][lane], *sum);
                    }
                }
            }
        }
        // Without this barrier the compiler would vectorise across the lines, to suit the sums below.
        let sums = std::hint::black_box(sums);
        for (dot, sums) in dots.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *dot += (sums[0] + sums[2]) + (sums[1] + sums[3]);
        }
    }
    for j in n / RUN * RUN..n {
        for i in 0..LINES {
            for part in 0..PARTS {
                dots[i][part] += lines[i][j].into() * x[part * n + j];
            }
        }
    }
    dots
}

/// Adds the `lines` times their `factors` to each of the `PARTS` vectors in `out`, and prefetches the entries
/// at the offset `ahead`.
#[inline(always)]
fn add_lines<S: Simd, R: Lane, const PARTS: usize>(
    lines: [&[R]; LINES],
    factors: [[f64; PARTS]; LINES],
    out: &mut [f64],
    ahead: isize,
) {
    let n = out.len() / PARTS;
    let runs = runs_of(lines, n / RUN);
    for k in 0..n / RUN {
        // One cache line is prefetched for every 64 bytes that are read.
        let step = size_of::<R>() / size_of::<f32>();
        for i in 0..step {
            prefetch(
                lines[(step * k + i) % LINES].as_ptr().wrapping_offset(ahead).wrapping_add(RUN * k).cast(),
            );
        }
        let mut sums = [[0.0; RUN]; PARTS];
        for i in 0..LINES {
            for part in 0..PARTS {
                for lane in 0..RUN {
                    sums[part][lane] =
                        mul_add::<S>(runs[i][k][lane].into(), factors[i][part], sums[part][lane]);
                }
            }
        }
        for (part, mut sums) in sums.into_iter().enumerate() {
            let out = &mut out[part * n + RUN * k..][..RUN];
            for lane in 0..RUN {
                sums[lane] += out[lane];
            }
            out.copy_from_slice(&sums);
        }
    }
    for j in n / RUN * RUN..n {
        for part in 0..PARTS {
            out[part * n + j] += (0..LINES).map(|i| lines[i][j].into() * factors[i][part]).sum::<f64>();
        }
    }
}

/// Returns a·b + c, fused if the instruction set is sure to have a fused multiply-add.
#[inline(always)]
fn mul_add<S: Simd>(a: f64, b: f64, c: f64) -> f64 {
    if S::F64_LANES > 1 { a.mul_add(b, c) } else { a * b + c }
}
