//! The error of x that the data leads us to expect. `docs/choosing-lambda.md` derives it.

mod groups;
mod noise;
mod score;
mod signal;

pub(crate) use self::score::ExpectedError;
