//! The register tile of the Gram kernel.

use pulp::{Simd, WithSimd};

use super::lane::Lane;
use super::prefetch::Lookahead;
use super::simd::VECTORS;

/// A tile's running sums, and what rounding has so far lost from them.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Sums<L, const HEIGHT: usize, const WIDTH: usize> {
    pub total: [[L; WIDTH]; HEIGHT],
    pub lost: [[L; WIDTH]; HEIGHT],
}

impl<L: Lane, const HEIGHT: usize, const WIDTH: usize> Sums<L, HEIGHT, WIDTH> {
    pub const ZERO: Self = Self { total: [[L::ZERO; WIDTH]; HEIGHT], lost: [[L::ZERO; WIDTH]; HEIGHT] };

    /// Adds `left[.., first..][..rows]ᵀ · right`, over the first `vectors` vectors of `right`. More rows may
    /// be added than were asked for.
    #[inline(always)]
    pub fn add<S: Simd>(
        &mut self,
        simd: S,
        left: &[[L; WIDTH]],
        first: usize,
        right: &[[L; WIDTH]],
        (rows, vectors): (usize, usize),
        ahead: Lookahead,
    ) {
        let sums = self;
        match vectors {
            // One right-hand side after a whole number of tiles.
            2.. if rows == 1 => {
                run(simd, TileProduct::<L, HEIGHT, WIDTH, 1, VECTORS> { sums, left, first, right, ahead })
            }
            1 => run(simd, TileProduct::<L, HEIGHT, WIDTH, HEIGHT, 1> { sums, left, first, right, ahead }),
            2 => run(simd, TileProduct::<L, HEIGHT, WIDTH, HEIGHT, 2> { sums, left, first, right, ahead }),
            _ if HEIGHT > 4 && rows <= 4 => {
                run(simd, TileProduct::<L, HEIGHT, WIDTH, 4, VECTORS> { sums, left, first, right, ahead })
            }
            _ => run(
                simd,
                TileProduct::<L, HEIGHT, WIDTH, HEIGHT, VECTORS> { sums, left, first, right, ahead },
            ),
        }
    }
}

/// Whether a tile needs every register, as with AVX2.
const fn is_tight<S: Simd>() -> bool {
    S::F64_LANES == 4
}

#[inline(always)]
fn run<S: Simd>(simd: S, product: impl WithSimd<Output = ()>) {
    if is_tight::<S>() { run_apart(simd, product) } else { product.with_simd(simd) }
}

/// Inlined into a larger loop, a tight tile is spilled and shuffled.
#[inline(never)]
fn run_apart<S: Simd>(simd: S, product: impl WithSimd<Output = ()>) {
    simd.vectorize(product);
}

struct TileProduct<'a, L, const HEIGHT: usize, const WIDTH: usize, const ROWS: usize, const COUNT: usize> {
    sums: &'a mut Sums<L, HEIGHT, WIDTH>,
    left: &'a [[L; WIDTH]],
    first: usize,
    right: &'a [[L; WIDTH]],
    ahead: Lookahead,
}

impl<L: Lane, const HEIGHT: usize, const WIDTH: usize, const ROWS: usize, const COUNT: usize> WithSimd
    for TileProduct<'_, L, HEIGHT, WIDTH, ROWS, COUNT>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { sums: Sums { total, lost }, left, first, right, mut ahead } = self;
        assert!(first <= WIDTH - HEIGHT);
        let mut block = [[L::ZERO.splat(simd); COUNT]; ROWS];
        // A multiply-add takes four cycles, and two start in each. A small tile needs a second set of sums to fill them.
        let (mut odd, is_small) = (block, ROWS * COUNT <= 4);
        let (pairs, last) = left.as_chunks::<2>();
        for (left, right) in pairs.iter().zip(right.as_chunks::<2>().0) {
            ahead.advance();
            add_row(simd, &mut block, &left[0], first, &right[0]);
            add_row(simd, if is_small { &mut odd } else { &mut block }, &left[1], first, &right[1]);
        }
        if let ([left], Some(right)) = (last, right.last()) {
            add_row(simd, &mut block, left, first, right);
        }
        if is_small {
            for (sum, odd) in block.as_flattened_mut().iter_mut().zip(odd.as_flattened()) {
                *sum = L::plus(simd, *sum, *odd);
            }
        }
        // Kahan's summation over blocks keeps the error independent of the number of rows.
        for (i, sums) in block.iter().enumerate() {
            let total = L::vectors_mut::<S>(&mut total[i]);
            let lost = L::vectors_mut::<S>(&mut lost[i]);
            for (v, &sum) in sums.iter().enumerate() {
                let term = L::plus(simd, sum, lost[v]);
                let next = L::plus(simd, total[v], term);
                lost[v] = L::minus(simd, term, L::minus(simd, next, total[v]));
                total[v] = next;
            }
        }
    }
}

#[inline(always)]
fn add_row<S: Simd, L: Lane, const WIDTH: usize, const ROWS: usize, const COUNT: usize>(
    simd: S,
    block: &mut [[L::Vector<S>; COUNT]; ROWS],
    left: &[L; WIDTH],
    first: usize,
    right: &[L; WIDTH],
) {
    let right: [L::Vector<S>; COUNT] = std::array::from_fn(|v| L::vectors::<S>(right)[v]);
    for (i, sums) in block.iter_mut().enumerate() {
        let factor = left[first + i].splat(simd);
        for (v, sum) in sums.iter_mut().enumerate() {
            *sum = L::mul_add(simd, factor, right[v], *sum);
        }
        if is_tight::<S>() && ROWS * COUNT > 8 {
            // Keeps the next factor from being loaded early, into a register that a sum needs.
            std::hint::black_box(());
        }
    }
}
