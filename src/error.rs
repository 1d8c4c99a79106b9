//! The one error type.

use std::fmt::{self, Display};

use ndarray::Array1;

use crate::scalar::{Scalar, from_reals};

/// The result of every call that can fail.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Result, tikhonov_solve};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let solve = |lambda| -> Result<_> { tikhonov_solve(&a, &y, lambda) };
/// assert!(solve(1.0).is_ok() && solve(-1.0).is_err());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call gave no answer. The message names the argument, the value and the remedy.
///
/// # Example: follow the advice of an error
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{ErrorKind, tikhonov_solve};
///
/// // Equal columns, and a λ far too small to tell them apart.
/// let (a, y) = (array![[0.1, 0.1], [0.7, 0.7], [0.3, 0.3]], array![1.0, 2.0, 3.0]);
/// let error = tikhonov_solve(&a, &y, 1e-60).unwrap_err();
/// let ErrorKind::IllConditioned { suggested_lambda: Some(lambda), .. } = error.kind() else {
///     panic!("{error}");
/// };
/// assert!(tikhonov_solve(&a, &y, lambda).is_ok());
/// ```
///
/// # Example: make and read errors
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Error, ErrorKind, LeastSquares, Lsmr, Solver};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let error = Lsmr::new().max_iterations(1).solve(&LeastSquares::new(&a), &y, 1.0).unwrap_err();
/// assert_eq!(error.last_iterate::<f64>().unwrap().len(), 2);
/// let error = Error::invalid_argument("a", format!("has {} rows", a.nrows()));
/// assert_eq!(error.to_string(), "`a` has 2 rows");
/// let error = Error::other(format!("cannot read {} rows", y.len()));
/// assert_eq!(error.kind(), ErrorKind::Other);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    iterate: Option<Box<Iterate>>,
    /// The message to use instead if λ was chosen automatically, when `message` advises a larger λ.
    if_tuned: Option<Box<str>>,
    cause: Option<Cause>,
}

/// The failures that the crate itself acts on, within an [`ErrorKind`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// A and the penalty share a null vector.
    SharedNullVector,
    /// A likelihood increases without bound along a direction that the penalty leaves free.
    NoOptimum,
    /// The Gauss–Newton method itself has found no minimum, as opposed to a failure of the caller's residuals.
    NoDescent,
    /// A sparse factor would have too many entries.
    TooMuchFill,
    /// A callback has stopped the search for λ, so no other method may be tried.
    Stopped,
}

pub(crate) const SHARED_NULL_VECTOR: &str = "no λ helps, because `a` and the `penalty` share a null vector, or nearly so: penalise that direction too";

#[derive(Clone)]
struct Iterate {
    reals: Vec<f64>,
    parts: usize,
}

/// Prints only the length, so that `unwrap` does not print a million numbers.
impl fmt::Debug for Iterate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} entries", self.reals.len() / self.parts)
    }
}

/// The kinds of [`Error`], for programs to match on.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{ErrorKind, tikhonov_solve};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let kind = tikhonov_solve(&a, &y, -1.0).unwrap_err().kind();
/// assert!(matches!(kind, ErrorKind::InvalidArgument { argument: "lambda", .. }));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A value, shape or size that the call does not accept.
    #[non_exhaustive]
    InvalidArgument {
        /// The argument's name, such as `"a"`, `"y"` or `"lambda"`.
        argument: &'static str,
    },
    /// The problem is singular at this λ, or too nearly so for the solver to reach its tolerance.
    #[non_exhaustive]
    IllConditioned {
        /// A λ at which the same solver succeeds, if it found one.
        suggested_lambda: Option<f64>,
    },
    /// A matrix that must be positive definite is not.
    #[non_exhaustive]
    NotPositiveDefinite {
        /// The first pivot that was not positive, counted from 0, if a factorisation met one.
        pivot: Option<usize>,
    },
    /// An iteration diverges, or did not converge within its limit.
    #[non_exhaustive]
    NoConvergence {
        /// A λ at which the same solver converges, if it knows one.
        suggested_lambda: Option<f64>,
    },
    /// The answer, or a number on the way to it, does not fit the floating-point type.
    OutOfRange,
    /// An error made by [`Error::other`].
    Other,
}

impl Error {
    /// What went wrong.
    ///
    /// See [the example](Self#example-follow-the-advice-of-an-error).
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the last iterate x of an iteration that did not converge. It is `None` for other errors, and
    /// if only one of x and `T` is complex.
    ///
    /// See [the example](Self#example-make-and-read-errors).
    pub fn last_iterate<T: Scalar>(&self) -> Option<Array1<T>> {
        self.iterate
            .as_ref()
            .filter(|iterate| iterate.parts == T::PARTS)
            .map(|iterate| from_reals(&iterate.reals))
    }

    /// An error of kind [`ErrorKind::InvalidArgument`]. The message follows the argument's name.
    ///
    /// See [the example](Self#example-make-and-read-errors).
    pub fn invalid_argument(argument: &'static str, message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidArgument { argument }, format_args!("`{argument}` {message}"))
    }

    /// An error of kind [`ErrorKind::Other`], for solvers, operators and objectives outside this crate.
    ///
    /// See [the example](Self#example-make-and-read-errors).
    pub fn other(message: impl Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), iterate: None, if_tuned: None, cause: None }
    }

    pub(crate) fn shared_null_vector() -> Self {
        Self::new(ErrorKind::IllConditioned { suggested_lambda: None }, SHARED_NULL_VECTOR)
            .caused_by(Cause::SharedNullVector)
    }

    pub(crate) fn caused_by(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    pub(crate) fn is(&self, cause: Cause) -> bool {
        self.cause == Some(cause)
    }

    /// Puts the `circumstance` of the failure before its message.
    pub(crate) fn within(self, circumstance: impl Display) -> Self {
        Self { cause: self.cause, ..Self::new(self.kind, format_args!("{circumstance}, {self}")) }
    }

    /// Returns an error of kind `NoConvergence`. `reals` is the last iterate, with `parts` numbers for each
    /// entry.
    pub(crate) fn unconverged(message: impl Display, reals: Vec<f64>, parts: usize) -> Self {
        Self::new(ErrorKind::NoConvergence { suggested_lambda: None }, message).with_iterate(reals, parts)
    }

    /// Attaches the last iterate, if the error is of kind `NoConvergence`.
    pub(crate) fn with_iterate(self, reals: Vec<f64>, parts: usize) -> Self {
        let is_unconverged = matches!(self.kind, ErrorKind::NoConvergence { .. });
        Self { iterate: is_unconverged.then(|| Box::new(Iterate { reals, parts })), ..self }
    }

    /// Adds another remedy to a message that ends with one.
    pub(crate) fn or_else(self, remedy: impl Display) -> Self {
        Self { cause: self.cause, ..Self::new(self.kind, format_args!("{self}, or {remedy}")) }
    }

    /// Appends a remedy: `given` if the caller gave λ, and `tuned` if λ was chosen automatically.
    pub(crate) fn with_remedies(self, given: impl Display, tuned: &str) -> Self {
        Self {
            message: format!("{self}; {given}"),
            if_tuned: Some(format!("{self}; {tuned}").into()),
            ..self
        }
    }

    /// Appends the remedies for a failure that only a larger λ avoids.
    pub(crate) fn needs_larger_lambda(self) -> Self {
        self.with_remedies("use a larger λ", "try another `criterion`, or give λ")
    }

    /// Switches to the message for a call that chose λ automatically.
    pub(crate) fn of_tuned_call(mut self) -> Self {
        Self { message: self.if_tuned.take().map_or(self.message, String::from), ..self }
    }

    pub(crate) fn out_of_range(cause: impl Display) -> Self {
        Self::new(ErrorKind::OutOfRange, format_args!("{cause}; rescale the data"))
    }
}

// An error of each kind, with a message as for `format!`.

macro_rules! invalid {
    ($argument:expr, $($message:tt)+) => { $crate::Error::invalid_argument($argument, format_args!($($message)+)) };
}

macro_rules! ill_conditioned {
    ($($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::IllConditioned { suggested_lambda: None }, format_args!($($message)+))
    };
}

macro_rules! indefinite {
    ($pivot:expr, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::NotPositiveDefinite { pivot: $pivot }, format_args!($($message)+))
    };
}

macro_rules! unconverged {
    ($lambda:expr, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::NoConvergence { suggested_lambda: $lambda }, format_args!($($message)+))
    };
}
