//! A user's function, and the check of its derivatives.

use std::marker::PhantomData;

use ndarray::concatenate;

use super::vectors::{checked_point, column, round_to_precision, to_reals};
use crate::prelude::*;
use crate::scalar::from_reals;

/// A twice differentiable function f of real numbers, without the penalty.
///
/// An error from any method ends the run, and reaches the caller unchanged. To say that a point is
/// outside the domain, return a value of ∞ or NaN: the step is then shortened.
///
/// # Example: find a slip in a derivative
///
/// ```
/// use ndarray::{Array1, Array2, ArrayView1, array};
/// use ndarray_tikhonov::{Objective, Result};
///
/// struct Quartic;
/// impl Objective<f64> for Quartic {
///     fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
///         Ok(x.powi(4).sum())
///     }
///     fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(4.0 * x.powi(3))
///     }
///     fn hessian(&self, x: ArrayView1<f64>) -> Result<Array2<f64>> {
///         Ok(Array2::from_diag(&(4.0 * x.powi(2)))) // should be 12x²
///     }
/// }
/// let error = Quartic.check_derivatives(&array![1.0, 2.0]).unwrap_err();
/// assert!(error.to_string().contains("Hessian"));
/// ```
pub trait Objective<T: Scalar<Real = T>> {
    /// Returns f(x).
    fn value(&self, x: ArrayView1<'_, T>) -> Result<T>;

    /// Returns ∇f(x).
    fn gradient(&self, x: ArrayView1<'_, T>) -> Result<Array1<T>>;

    /// Returns the symmetric matrix of second derivatives.
    fn hessian(&self, x: ArrayView1<'_, T>) -> Result<Array2<T>>;

    /// Compares the gradient at `x` with central differences of the value, and the Hessian with those of
    /// the gradient. It calls each of those two about 20 times for each unknown.
    ///
    /// See [the example](Self#example-find-a-slip-in-a-derivative).
    ///
    /// # Errors
    ///
    /// Fails at the first entry that differs by more than the error of the differences. The message gives both
    /// values.
    fn check_derivatives(&self, x: &ArrayRef1<T>) -> Result<()> {
        check::order("x", x.len(), 1)?;
        compare_derivatives(&Typed(self, PhantomData), &checked_point("x", x)?)
    }
}

/// A twice differentiable function f for [`NewtonCg`](crate::NewtonCg), whose Hessian is never formed.
///
/// See [the example](crate::NewtonCg#example-many-unknowns).
pub trait MatrixFreeObjective<T: Scalar<Real = T>> {
    /// Returns f(x). Outside the domain, return NaN or ∞, and the step is shortened.
    ///
    /// See [the example](crate::NewtonCg#example-many-unknowns).
    ///
    /// # Errors
    ///
    /// Any error ends the run, and is handed to its caller.
    fn value(&self, x: ArrayView1<'_, T>) -> Result<T>;

    /// Returns ∇f(x).
    ///
    /// See [the example](crate::NewtonCg#example-many-unknowns).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`value`](Self::value).
    fn gradient(&self, x: ArrayView1<'_, T>) -> Result<Array1<T>>;

    /// Returns H(x)·v. Many consecutive calls have the same x.
    ///
    /// See [the example](crate::NewtonCg#example-many-unknowns).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`value`](Self::value).
    fn hessian_product(&self, x: ArrayView1<'_, T>, v: ArrayView1<'_, T>) -> Result<Array1<T>>;

    /// Returns P·`r`, for a symmetric positive definite P that is near the **inverse** of H(x) + λM. It saves
    /// products, and does not change the answer. With the default, `None`, `NewtonCg` scales the unknowns itself.
    ///
    /// See [the example](crate::NewtonCg#example-a-preconditioner).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`value`](Self::value).
    fn precondition(
        &self,
        x: ArrayView1<'_, T>,
        lambda: f64,
        r: ArrayView1<'_, T>,
    ) -> Result<Option<Array1<T>>> {
        let _ = (x, lambda, r);
        Ok(None)
    }
}

/// An objective in double precision, whose return values have been checked.
pub(crate) trait Function {
    fn epsilon(&self) -> f64;
    fn value(&self, x: &Array1<f64>) -> Result<f64>;
    fn gradient(&self, x: &Array1<f64>) -> Result<Array1<f64>>;
}

pub(crate) trait WithHessian: Function {
    fn hessian(&self, x: &Array1<f64>) -> Result<Array2<f64>>;
}

pub(crate) trait WithProducts: Function {
    fn product(&self, x: &Array1<f64>, v: ArrayView1<'_, f64>) -> Result<Array1<f64>>;
    fn precondition(&self, x: &Array1<f64>, lambda: f64, r: &Array1<f64>) -> Result<Option<Array1<f64>>>;
}

pub(crate) struct Typed<'o, O: ?Sized, T>(pub &'o O, pub PhantomData<T>);

pub(crate) struct TypedProducts<'o, O: ?Sized, T>(pub &'o O, pub PhantomData<T>);

macro_rules! function {
    ($typed:ident, $objective:ident) => {
        impl<O: $objective<T> + ?Sized, T: Scalar<Real = T>> Function for $typed<'_, O, T> {
            fn epsilon(&self) -> f64 {
                T::EPSILON
            }

            fn value(&self, x: &Array1<f64>) -> Result<f64> {
                Ok(self.0.value(from_reals(x).view())?.to_parts()[0])
            }

            fn gradient(&self, x: &Array1<f64>) -> Result<Array1<f64>> {
                checked_answer("gradient", x.len(), self.0.gradient(from_reals(x).view())?)
            }
        }
    };
}
function!(Typed, Objective);
function!(TypedProducts, MatrixFreeObjective);

impl<O: MatrixFreeObjective<T> + ?Sized, T: Scalar<Real = T>> WithProducts for TypedProducts<'_, O, T> {
    fn product(&self, x: &Array1<f64>, v: ArrayView1<'_, f64>) -> Result<Array1<f64>> {
        let product = self.0.hessian_product(from_reals(x).view(), from_reals(v).view())?;
        checked_answer("Hessian product", x.len(), product)
    }

    fn precondition(&self, x: &Array1<f64>, lambda: f64, r: &Array1<f64>) -> Result<Option<Array1<f64>>> {
        let image = self.0.precondition(from_reals(x).view(), lambda, from_reals(r).view())?;
        image.map(|image| checked_answer("preconditioned vector", x.len(), image)).transpose()
    }
}

impl<O: Objective<T> + ?Sized, T: Scalar<Real = T>> WithHessian for Typed<'_, O, T> {
    fn hessian(&self, x: &Array1<f64>) -> Result<Array2<f64>> {
        let hessian = self.0.hessian(from_reals(x).view())?;
        let source = Matrix::dense(hessian.view());
        check_answer("Hessian", x.len(), x.len(), &source)?;
        let mut matrix = source.to_array();
        // Each entry of a Hessian may be a long sum, so its two triangles need agree only to half their digits.
        let lenient = source.with_epsilon(T::EPSILON.sqrt() / 16.0);
        check::symmetrize("objective", &mut matrix, &lenient, "check its Hessian with `check_derivatives`")?;
        Ok(matrix)
    }
}

/// Checks a vector that the objective has returned, and converts it to double precision.
fn checked_answer<T: Scalar<Real = T>>(what: &str, length: usize, answer: Array1<T>) -> Result<Array1<f64>> {
    check_answer(what, length, 1, &column(&answer))?;
    Ok(to_reals(&answer))
}

fn check_answer(what: &str, rows: usize, columns: usize, answer: &Matrix<'_>) -> Result<()> {
    let fault = match (answer.stored_dim(), answer.find(|value| !value.is_finite())) {
        ((m, n), _) if (m, n) != (rows, columns) => format!("is {m}×{n}, but must be {rows}×{columns}"),
        (_, Some((row, _, value))) => format!("holds {value} at row {row}, where the value is finite"),
        _ => return Ok(()),
    };
    Err(invalid!("objective", "gave a {what} that {fault}; correct that method"))
}

pub(crate) fn finite_value(name: &'static str, value: f64) -> Result<f64> {
    match value.is_finite() {
        true => Ok(value),
        false => Err(invalid!(name, "is a point where the cost is {value}; choose one where it is finite")),
    }
}

fn compare_derivatives(f: &dyn WithHessian, x: &Array1<f64>) -> Result<()> {
    finite_value("x", f.value(x)?)?;
    let claimed = concatenate![Axis(0), f.gradient(x)?.insert_axis(Axis(0)), f.hessian(x)?];
    let found: Vec<_> = (0..x.len()).map(|j| differences(f, x, j)).collect::<Result<_>>()?;
    for ((i, j), &claimed) in claimed.indexed_iter() {
        let (slope, error) = found[j][i];
        if error == f64::INFINITY {
            return Err(invalid!(
                "x",
                "is too near the edge of the domain for differences; check at an interior point"
            ));
        }
        if (claimed - slope).abs() > 10.0 * error + f.epsilon().sqrt() * claimed.abs() {
            let entry = match i {
                0 => format!("gradient with {claimed:e} at index {j}"),
                _ => format!("Hessian with {claimed:e} at row {}, column {j}", i - 1),
            };
            return Err(invalid!("objective", "has a {entry}, but finite differences give {slope:.5e}"));
        }
    }
    Ok(())
}

/// Returns the derivatives in xⱼ of the value and of each entry of the gradient, each with an estimate of its
/// error. Each comes from the difference width that gives it the least error.
fn differences(f: &dyn WithHessian, x: &Array1<f64>, j: usize) -> Result<Vec<(f64, f64)>> {
    let sample = |offset: f64| {
        let mut point = x.clone();
        point[j] = round_to_precision(x[j] + offset, f.epsilon());
        let value = f.value(&point)?;
        let gradient = if value.is_finite() { f.gradient(&point)? } else { x * f64::NAN };
        Ok((point[j], concatenate![Axis(0), [value], gradient]))
    };
    let central = |width: f64| -> Result<_> {
        let (high, above) = sample(width)?;
        let (low, below) = sample(-width)?;
        Ok(((&above - &below) / (high - low), (above.abs() + below.abs()) * f.epsilon() / (high - low)))
    };
    let mut best = vec![(0.0, f64::INFINITY); x.len() + 1];
    let widths = [1e-2, 1e-4, 1e-6].map(|share| share * x[j].abs().max(1.0));
    for width in widths.into_iter().chain([1e-3, 1e-5].map(|share| share * x[j].abs())) {
        let (coarse, _) = central(width)?;
        let (fine, rounding) = central(width / 2.0)?;
        for (i, best) in best.iter_mut().enumerate() {
            let error = (coarse[i] - fine[i]).abs() + rounding[i];
            // Where terms cancel, a narrow width can see no change at all.
            if error < best.1 && (fine[i] != 0.0 || best.1 == f64::INFINITY) {
                *best = (fine[i], error);
            }
        }
    }
    Ok(best)
}
