//! The register tile of the Gram kernel.

use pulp::bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};

use super::lane::Lane;
use super::prefetch::Lookahead;
use super::simd::VECTORS;

/// The running sums of a tile, and their accumulated rounding errors.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Sums<L, const HEIGHT: usize, const WIDTH: usize> {
    pub total: [[L; WIDTH]; HEIGHT],
    pub lost: [[L; WIDTH]; HEIGHT],
}

/// One operand of a tile: rows that begin `stride` numbers apart.
#[derive(Clone, Copy)]
pub(crate) struct TileRows<'a, L> {
    pub values: &'a [L],
    pub stride: usize,
}

/// `left`ᵀ·`right` over `depth` rows.
pub(crate) struct TileFactors<'a, L> {
    pub left: TileRows<'a, L>,
    pub right: TileRows<'a, L>,
    pub depth: usize,
    pub ahead: Lookahead,
}

impl<L: Lane, const HEIGHT: usize, const WIDTH: usize> Sums<L, HEIGHT, WIDTH> {
    pub const ZERO: Self = Self { total: [[L::ZERO; WIDTH]; HEIGHT], lost: [[L::ZERO; WIDTH]; HEIGHT] };

    /// Adds the product for `rows` columns of the left factor, and `vectors` vectors of the right one. Unless `rows` is 1,
    /// it may read `HEIGHT` of the first. It may always read `WIDTH` numbers of the second.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, factors: &TileFactors<'_, L>, rows: usize, vectors: usize) {
        match vectors {
            _ if rows == 1 => run(simd, TileProduct::<L, HEIGHT, WIDTH, 1, VECTORS>(self, factors)),
            1 => run(simd, TileProduct::<L, HEIGHT, WIDTH, HEIGHT, 1>(self, factors)),
            2 => run(simd, TileProduct::<L, HEIGHT, WIDTH, HEIGHT, 2>(self, factors)),
            _ if const { HEIGHT > 4 } && rows <= 4 => {
                run(simd, TileProduct::<L, HEIGHT, WIDTH, 4, VECTORS>(self, factors))
            }
            _ => run(simd, TileProduct::<L, HEIGHT, WIDTH, HEIGHT, VECTORS>(self, factors)),
        }
    }
}

/// Returns whether a tile needs every register, as it does with AVX2.
const fn uses_all_registers<S: Simd>() -> bool {
    S::F64_LANES == 4
}

/// A tile prefetches one cache line of the next block for this many rows. With AVX-512, all tiles of a narrow
/// block have fewer pairs of rows than the block has cache lines.
pub(crate) const fn rows_per_request<S: Simd>() -> usize {
    if S::F64_LANES == 8 { 1 } else { 2 }
}

#[inline(always)]
fn run<S: Simd>(simd: S, product: impl WithSimd<Output = ()>) {
    if const { uses_all_registers::<S>() } { run_out_of_line(simd, product) } else { product.with_simd(simd) }
}

/// A tile that uses all registers would be spilled and shuffled if it were inlined into a larger loop.
#[inline(never)]
fn run_out_of_line<S: Simd>(simd: S, product: impl WithSimd<Output = ()>) {
    simd.vectorize(product);
}

struct TileProduct<'a, L, const HEIGHT: usize, const WIDTH: usize, const ROWS: usize, const COUNT: usize>(
    &'a mut Sums<L, HEIGHT, WIDTH>,
    &'a TileFactors<'a, L>,
);

impl<L: Lane, const HEIGHT: usize, const WIDTH: usize, const ROWS: usize, const COUNT: usize> WithSimd
    for TileProduct<'_, L, HEIGHT, WIDTH, ROWS, COUNT>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(sums, &TileFactors { left, right, depth, mut ahead }) = self;
        let columns = COUNT * WIDTH / VECTORS;
        let fits = |rows: TileRows<'_, L>, count| (depth - 1) * rows.stride + count <= rows.values.len();
        assert!(depth > 0 && fits(left, ROWS) && fits(right, columns));
        // SAFETY: the assertion covers each row i below `depth`.
        let row = |i: usize| unsafe {
            (
                left.values.get_unchecked(i * left.stride..i * left.stride + ROWS),
                right.values.get_unchecked(i * right.stride..i * right.stride + columns),
            )
        };
        let mut block = [[L::ZERO.splat(simd); COUNT]; ROWS];
        // A multiply-add takes four cycles, and two start in each. A small tile needs a second set of sums to fill them.
        let mut odd = block;
        let is_small = ROWS * COUNT <= 4;
        let mut own = Lookahead::over(sums);
        for pair in 0..depth / 2 {
            ahead.advance();
            // From 500 columns the sums of all tiles exceed the second-level cache, so a large tile
            // prefetches its own sums.
            if ROWS * COUNT > 16 {
                own.advance();
            }
            add_row(simd, &mut block, row(2 * pair));
            if rows_per_request::<S>() == 1 {
                ahead.advance();
            }
            add_row(simd, if is_small { &mut odd } else { &mut block }, row(2 * pair + 1));
        }
        if depth % 2 == 1 {
            add_row(simd, &mut block, row(depth - 1));
        }
        if is_small {
            for (sum, odd) in block.as_flattened_mut().iter_mut().zip(odd.as_flattened()) {
                *sum = L::plus(simd, *sum, *odd);
            }
        }
        // Kahan's summation over blocks keeps the error independent of the number of rows.
        for (i, row) in block.iter().enumerate() {
            let total = cast_slice_mut(&mut sums.total[i]);
            let lost = cast_slice_mut(&mut sums.lost[i]);
            for (v, &sum) in row.iter().enumerate() {
                let term = L::plus(simd, sum, lost[v]);
                let next = L::plus(simd, total[v], term);
                lost[v] = L::minus(simd, term, L::minus(simd, next, total[v]));
                total[v] = next;
            }
        }
    }
}

#[inline(always)]
fn add_row<S: Simd, L: Lane, const ROWS: usize, const COUNT: usize>(
    simd: S,
    block: &mut [[L::Vector<S>; COUNT]; ROWS],
    (left, right): (&[L], &[L]),
) {
    let right: [L::Vector<S>; COUNT] = std::array::from_fn(|v| cast_slice(right)[v]);
    for (i, sums) in block.iter_mut().enumerate() {
        let factor = left[i].splat(simd);
        for (v, sum) in sums.iter_mut().enumerate() {
            *sum = L::mul_add(simd, factor, right[v], *sum);
        }
        if ROWS * COUNT > 8 {
            finish::<S, _>(sums);
        }
    }
}

/// Makes the compiler form `sums` before any later load. With AVX2 it would otherwise load the next factor early, into a
/// register that a sum needs, which halves the speed.
#[inline(always)]
fn finish<S: Simd, V: Pod>(sums: &[V]) {
    #[cfg(target_arch = "x86_64")]
    if std::any::TypeId::of::<S>() == std::any::TypeId::of::<pulp::x86::V3>() {
        use std::arch::x86_64::__m256d;

        use pulp::bytemuck::cast;

        #[inline]
        #[target_feature(enable = "avx")]
        fn read([a, b, c]: [__m256d; VECTORS]) {
            // SAFETY: the assembly is only a comment, and emits no instruction.
            unsafe {
                std::arch::asm!("/* {} {} {} */", in(ymm_reg) a, in(ymm_reg) b, in(ymm_reg) c, options(nostack, preserves_flags))
            };
        }
        // SAFETY: vectors of this instruction set exist only on a machine that has AVX.
        unsafe { read([cast(sums[0]), cast(sums[1]), cast(sums[2])]) };
    }
    let _ = sums;
}
