//! The precisions in which products are summed, and the length of a sum that their rounding allows for.

use crate::prelude::*;

/// The side of the blocks that are packed; a multiple of every panel width.
pub(crate) const BLOCK: usize = 192;

/// How many `f64` words a sum is kept in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Precision {
    Double,
    DoubleDouble,
    TripleDouble,
}

impl Precision {
    pub fn of_words(words: usize) -> Self {
        [Self::Double, Self::DoubleDouble, Self::TripleDouble][words - 1]
    }

    pub fn words(self) -> usize {
        self as usize + 1
    }

    /// Returns the error of a sum, relative to the sum of the magnitudes of its terms.
    pub fn roundoff(self) -> f64 {
        BLOCK as f64
            * match self {
                Self::Double => ROUNDOFF / 4.0,
                Self::DoubleDouble => ROUNDOFF.powi(2),
                Self::TripleDouble => 16.0 * ROUNDOFF.powi(3),
            }
    }
}
