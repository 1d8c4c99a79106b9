//! The kinds of penalty: as a caller states one, with its element type erased, and as a copy.

use std::marker::PhantomData;
use std::ops::Range;

use num_complex::{Complex32, Complex64};

use super::differences::Differences;
use crate::matrix::OwnedMatrix;
use crate::prelude::*;
use crate::scalar::Erasure;

/// The penalty of a [`LeastSquares`](crate::LeastSquares) problem, which is a quadratic form P(x) = xᴴMx.
///
/// A penalty may leave some directions free, as long as A determines them.
///
/// # Example: leave an intercept unpenalised
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Penalty};
///
/// let (a, y) = (array![[1.0_f64, -1.0], [1.0, 0.0], [1.0, 1.0]], array![9.0, 10.0, 11.0]);
/// let slope_only = array![0.0, 1.0];
/// let x = LeastSquares::new(&a).penalty(Penalty::diagonal(&slope_only)).solve(&y, 2.0)?.into_x();
/// assert!((x[0] - 10.0).abs() < 1e-12 && (x[1] - 0.5).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: each penalty
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Penalty};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let problem = LeastSquares::new(&a).penalty(Penalty::identity());
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// let l = array![[3.0, 0.0]];
/// let problem = LeastSquares::new(&a).penalty(Penalty::norm_of(&l));
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 0.2).abs() < 1e-9);
/// let m = array![[3.0, 0.0], [0.0, 1.0]];
/// let problem = LeastSquares::new(&a).penalty(Penalty::quadratic(&m));
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 0.5).abs() < 1e-9);
/// let problem = LeastSquares::new(&a).penalty(Penalty::difference(1));
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 20.0 / 9.0).abs() < 1e-9);
/// assert_eq!(Penalty::<f64>::difference(1).to_matrix(y.len())?, array![[1.0, -1.0], [-1.0, 1.0]]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Penalty<'a, T> {
    pub(crate) form: Form<'a>,
    pub(super) element: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    Identity,
    Diagonal(Matrix<'a>),
    /// diag(1/w), which is how weights appear in a wide problem's equations.
    Reciprocal(Matrix<'a>),
    NormOf(Matrix<'a>),
    Quadratic(Matrix<'a>),
    Difference(Differences),
    /// A penalty that is not diagonal, applied to x times positive scales. The scales are kept apart, since
    /// rounding them into the entries would change the null space.
    Scaled(&'a OwnedPenalty, &'a [f64]),
    Sum(Sum<'a>),
}

/// A real penalty that outlives the caller's arrays.
#[derive(Clone, Debug)]
pub enum OwnedPenalty {
    Identity,
    /// One column.
    Diagonal(Array2<f64>),
    NormOf(OwnedMatrix),
    Quadratic(OwnedMatrix),
    Difference(Differences),
    Scaled(Box<Self>, Vec<f64>),
    Sum(Vec<OwnedTerm>),
}

/// A term of a sum that is not a sum itself.
#[derive(Clone, Debug)]
pub struct OwnedTerm {
    pub(crate) penalty: OwnedPenalty,
    pub(crate) columns: Range<usize>,
    pub(crate) weight: f64,
}

/// Terms on some of the unknowns. It only borrows, so that a [`Form`] stays `Copy`.
#[derive(Clone, Copy, Debug)]
pub struct Sum<'a> {
    pub(super) source: Summands<'a>,
    /// The first unknown and the end, as the caller counts them, unless it is on all.
    pub(super) window: Option<(usize, usize)>,
    /// Whether an inner window reaches beyond an outer one.
    pub(super) overhangs: bool,
    /// Real numbers in each unknown.
    pub(super) parts: usize,
}

/// The content of a [`Sum`]. The first five variants are a single term, since a `Copy` form cannot contain
/// itself.
#[derive(Clone, Copy, Debug)]
pub(super) enum Summands<'a> {
    Identity,
    Diagonal(Matrix<'a>),
    NormOf(Matrix<'a>),
    Quadratic(Matrix<'a>),
    Difference(Differences),
    /// Without weights, each term has the weight 1 until it is tuned.
    Terms(AnyPenalties<'a>, Option<&'a [f64]>),
    Owned(&'a [OwnedTerm]),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum AnyPenalties<'a> {
    F32(&'a [Penalty<'a, f32>]),
    F64(&'a [Penalty<'a, f64>]),
    C32(&'a [Penalty<'a, Complex32>]),
    C64(&'a [Penalty<'a, Complex64>]),
}

impl<'a> Erasure for AnyPenalties<'a> {
    type Of<T: 'static> = &'a [Penalty<'a, T>];
    const F32: fn(Self::Of<f32>) -> Self = Self::F32;
    const F64: fn(Self::Of<f64>) -> Self = Self::F64;
    const C32: fn(Self::Of<Complex32>) -> Self = Self::C32;
    const C64: fn(Self::Of<Complex64>) -> Self = Self::C64;
}
