//! Arithmetic that the rest builds on: extended precision, exact scaling and safe norms.

mod bisection;
mod chebyshev;
mod checksum;
mod diagonal;
mod norms;
mod ordering;
mod powers_of_two;
mod random;
pub(crate) mod threads;
mod triple_double;

pub(crate) use self::bisection::{ROOT_TOLERANCE, bisect, bisect_to};
pub(crate) use self::chebyshev::Chebyshev;
pub(crate) use self::checksum::fingerprint;
pub(crate) use self::diagonal::DiagonalProducts;
pub(crate) use self::norms::{
    column_norms, dot, log_hypot, log_norm, max_abs, norm, one_norm, relative_error, scaled_norms, worst,
};
pub(crate) use self::ordering::rising_order;
pub(crate) use self::powers_of_two::{
    MAX_EXPONENT, MULTIPLIABLE, ROOMY_EXPONENT, ROUNDOFF, SUMMABLE, ScaledNumber, eigenvalue_rounding,
    exponent, is_ordinary, nearest_exponent, power_of_two, scalbn,
};
pub(crate) use self::random::{normal_numbers, random_columns, random_signs, random_vector};
pub(crate) use self::triple_double::{Extended, ExtendedView, TripleDouble, accumulate, rounded, two_sum};
