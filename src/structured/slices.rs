//! A convolution in extended precision, as a sum of convolutions that are computed exactly (Ozaki, Ogita, Oishi and
//! Rump 2012).
//!
//! The kernel and the vector are split into slices, each of which is small integers times a power of two. The
//! convolution of two slices is then an integer convolution, so rounding it to the nearest integers removes the error
//! of the transforms. Only the remainders, which are far smaller, are convolved inexactly.

use crate::prelude::*;

/// log₂ of the limit on ‖k‖·‖x‖ for two integer slices. An entry of their convolution has an error of at most
/// 13·log₂N·u·‖k‖·‖x‖ (Percival 2003). With N ≤ 2³⁰, and a factor 8 for mirrored edges, that is under ½.
const EXACT_BITS: f64 = 40.0;

pub(super) struct Slicing {
    /// log₂ of the norm of a slice in its unit: for the kernel, and for the vector.
    bits: [f64; 2],
    /// An estimate of the norm of the remainder after a slice, relative to the norm of the slice.
    shrinkage: f64,
}

/// The slices with their units, and the remainder before the first slice and after each.
struct Sliced {
    slices: Vec<Vec<f64>>,
    units: Vec<f64>,
    tails: Vec<Vec<f64>>,
}

impl Slicing {
    /// A slice of n entries leaves a remainder of norm √(n/12) units, so the longer array gets more of the bits.
    pub fn new(kernel: usize, vector: usize) -> Self {
        let [kernel, vector] = [kernel, vector].map(|count| (count as f64).log2() / 2.0);
        let bits = (EXACT_BITS + kernel - vector) / 2.0;
        Self { bits: [bits, EXACT_BITS - bits], shrinkage: (kernel - bits).exp2() }
    }

    /// Returns the number of slices. One is enough for most problems, and three for all that refinement can solve.
    fn count(words: usize) -> usize {
        [0, 1, 3][words - 1]
    }

    /// Returns the error of a product in this many `words`, relative to that of a product in working precision.
    pub fn gain(&self, words: usize) -> f64 {
        (Self::count(words) + 1) as f64 * self.shrinkage.powi(Self::count(words) as i32)
    }

    /// Convolves in this many `words`. `convolver` takes a kernel, and returns the convolution with it in working
    /// precision.
    pub fn convolve<C: FnMut(&[f64]) -> Vec<f64>>(
        &self,
        kernel: &[f64],
        vector: &[TripleDouble],
        words: usize,
        convolver: impl Fn(&[f64]) -> C,
    ) -> Vec<TripleDouble> {
        let count = Self::count(words);
        let kernel = sliced(kernel.iter().map(|&value| value.into()).collect(), self.bits[0], count);
        let vector = sliced(vector.to_vec(), self.bits[1], count);
        let mut small = convolver(&kernel.tails[count])(&vector.tails[0]);
        let mut sums = vec![TripleDouble::default(); small.len()];
        for (i, (slice, unit)) in kernel.slices.iter().zip(&kernel.units).enumerate() {
            let mut convolve = convolver(slice);
            for (other, other_unit) in vector.slices[..count - i].iter().zip(&vector.units) {
                let integers = convolve(other).into_iter().map(f64::round);
                sums.iter_mut()
                    .zip(integers)
                    .for_each(|(sum, value)| *sum += (value * unit * other_unit).into());
            }
            small
                .iter_mut()
                .zip(convolve(&vector.tails[count - i]))
                .for_each(|(sum, value)| *sum += value * unit);
        }
        sums.iter_mut().zip(small).for_each(|(sum, value)| *sum += value.into());
        sums
    }
}

fn sliced(mut rest: Vec<TripleDouble>, bits: f64, count: usize) -> Sliced {
    let tail = |rest: &[TripleDouble]| rest.iter().map(|value| value.rounded()).collect::<Vec<_>>();
    let mut sliced = Sliced { slices: Vec::new(), units: Vec::new(), tails: vec![tail(&rest)] };
    for k in 0..count {
        let unit = (log_norm(&aview1(&sliced.tails[k])) - bits).ceil().exp2().max(f64::MIN_POSITIVE);
        let slice: Vec<f64> = sliced.tails[k].iter().map(|value| (value / unit).round()).collect();
        rest.iter_mut().zip(&slice).for_each(|(rest, value)| *rest += (-value * unit).into());
        sliced.slices.push(slice);
        sliced.units.push(unit);
        sliced.tails.push(tail(&rest));
    }
    sliced
}
