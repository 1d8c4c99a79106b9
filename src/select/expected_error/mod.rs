//! The expected error of x given the data. `docs/choosing-lambda.md` derives it.

mod groups;
mod noise;
mod score;
mod signal;

pub(crate) use self::score::ExpectedError;
