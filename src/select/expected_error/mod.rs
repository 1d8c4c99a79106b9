//! The default criterion: the error of x that the data leads us to expect. `docs/choosing-lambda.md` derives it.

mod groups;
mod score;
mod signal;

pub(crate) use self::score::ExpectedError;
