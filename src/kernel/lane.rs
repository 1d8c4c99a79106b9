//! Arithmetic on vectors, in the two precisions in which panels are stored.

use pulp::Simd;
use pulp::bytemuck::Pod;

pub(crate) trait Lane: Pod + Into<f64> + std::ops::Add<Output = Self> {
    const ZERO: Self;
    type Vector<S: Simd>: Pod;

    fn rounded(value: f64) -> Self;
    fn splat<S: Simd>(self, simd: S) -> Self::Vector<S>;
    fn plus<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn minus<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// Returns a·b + c.
    fn mul_add<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
}

macro_rules! lane {
    ($real:ty, $vector:ident,  $splat:ident, $add:ident, $sub:ident, $mul_add:ident) => {
        impl Lane for $real {
            const ZERO: Self = 0.0;
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn rounded(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn splat<S: Simd>(self, simd: S) -> S::$vector {
                simd.$splat(self)
            }
            #[inline(always)]
            fn plus<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$add(a, b)
            }
            #[inline(always)]
            fn minus<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$sub(a, b)
            }
            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                simd.$mul_add(a, b, c)
            }
        }
    };
}

lane!(f32, f32s, splat_f32s, add_f32s, sub_f32s, mul_add_e_f32s);
lane!(f64, f64s, splat_f64s, add_f64s, sub_f64s, mul_add_e_f64s);

/// Adds `term` to `sum` and returns the rounding error.
#[inline(always)]
pub(crate) fn add_exactly<S: Simd>(simd: S, sum: &mut S::f64s, term: S::f64s) -> S::f64s {
    let before = *sum;
    *sum = simd.add_f64s(before, term);
    let from_term = simd.sub_f64s(*sum, before);
    let from_before = simd.sub_f64s(*sum, from_term);
    simd.add_f64s(simd.sub_f64s(before, from_before), simd.sub_f64s(term, from_term))
}

/// Returns the rounded product and its rounding error.
#[inline(always)]
pub(super) fn multiply_exactly<S: Simd>(simd: S, a: S::f64s, b: S::f64s) -> (S::f64s, S::f64s) {
    let product = simd.mul_f64s(a, b);
    (product, simd.mul_add_f64s(a, b, simd.neg_f64s(product)))
}

/// `sum += entry · factor`, rounding only in the last of `WORDS` words.
#[inline(always)]
pub(super) fn add_term<S: Simd, const WORDS: usize>(
    simd: S,
    sum: &mut [S::f64s; 3],
    entry: S::f64s,
    factor: [S::f64s; 3],
) {
    if WORDS == 1 {
        sum[0] = simd.mul_add_e_f64s(entry, factor[0], sum[0]);
        return;
    }
    let (product, error) = multiply_exactly(simd, entry, factor[0]);
    let carry = add_exactly(simd, &mut sum[0], product);
    if WORDS == 2 {
        let small = simd.mul_add_e_f64s(entry, factor[1], error);
        sum[1] = simd.add_f64s(sum[1], simd.add_f64s(carry, small));
        return;
    }
    let (second, second_error) = multiply_exactly(simd, entry, factor[1]);
    let mut low = simd.mul_add_e_f64s(entry, factor[2], second_error);
    for term in [carry, error, second] {
        low = simd.add_f64s(low, add_exactly(simd, &mut sum[1], term));
    }
    sum[2] = simd.add_f64s(sum[2], low);
}
