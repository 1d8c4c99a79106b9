//! The choice of instruction set, and the tile shape that goes with it.

use pulp::{Arch, Simd, WithSimd};

use super::lane::Lane;
use super::prefetch::LINE_BYTES;

/// The number of SIMD vectors across one packed panel.
pub(crate) const VECTORS: usize = 3;

/// An instruction set. Outside tests this is the best that the machine has.
pub(crate) trait Level: Copy + Send + Sync {
    fn dispatch<Op: WithSimd>(self, op: Op) -> Op::Output;

    /// Runs a loop that the compiler vectorises by itself. The closure must be `#[inline(always)]`, and should
    /// be `move`, so that the loop does not reload what it captures.
    fn vectorize<R>(self, job: impl FnOnce() -> R) -> R {
        self.dispatch(job)
    }

    fn run<K: TiledKernel>(self, kernel: K) -> K::Output {
        self.dispatch(Shaped(kernel))
    }
}

impl Level for Arch {
    fn dispatch<Op: WithSimd>(self, op: Op) -> Op::Output {
        Arch::dispatch(self, op)
    }
}

/// Code compiled once for each instruction set, with tiles of `HEIGHT` × `WIDTH` numbers.
///
/// Everything that `run` calls in a hot loop must be `#[inline(always)]`, or it is compiled
/// without the instruction set.
pub(crate) trait TiledKernel {
    type Output;
    /// Whether the tiles are in single precision, and so twice as wide.
    const IS_SINGLE: bool = false;
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> Self::Output;
}

struct Shaped<K>(K);

impl<K: TiledKernel> WithSimd for Shaped<K> {
    type Output = K::Output;

    // A tile fills most of the registers, and its height divides its width so that one packed
    // copy serves as both operands.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> K::Output {
        if const { K::IS_SINGLE && S::F64_LANES == 8 } {
            self.0.run::<S, 8, 48>(simd)
        } else if const { K::IS_SINGLE && S::F64_LANES == 4 } {
            self.0.run::<S, 4, 24>(simd)
        } else if const { K::IS_SINGLE && S::F64_LANES == 2 } {
            self.0.run::<S, 6, 12>(simd)
        } else if const { S::F64_LANES == 8 } {
            self.0.run::<S, 8, 24>(simd)
        } else if const { S::F64_LANES == 4 } {
            self.0.run::<S, 4, 12>(simd)
        } else if const { S::F64_LANES == 2 } {
            self.0.run::<S, 6, 6>(simd)
        } else {
            self.0.run::<S, 3, 3>(simd)
        }
    }
}

/// Returns `len` numbers of `buffer` that start on a cache line, and grows it if necessary.
pub(crate) fn aligned<L: Lane>(buffer: &mut Vec<L>, len: usize) -> &mut [L] {
    let line = LINE_BYTES / size_of::<L>();
    if buffer.len() < len + line {
        buffer.resize(len + line, L::ZERO);
    }
    let start = buffer.as_ptr().align_offset(LINE_BYTES).min(line);
    &mut buffer[start..start + len]
}
