//! Reduces generalised least squares to ordinary least squares (Aitken 1935). If the noise in y has the covariance
//! σ²RᵀR, then the problem with R⁻ᵀA and R⁻ᵀy has white noise.

use std::sync::Arc;

use ndarray::ArrayViewMut1;

use crate::backend::{Backend, solve_upper, solve_upper_transposed};
use crate::kernel::typed_array;
use crate::matrix::{FnOperator, LinearOperator, Operand, as_columns};
use crate::numeric::threads::Workspaces;
use crate::prelude::*;
use crate::system::Product;

/// The linear map that makes correlated noise white. Apply it to both A and y. Without it, the
/// [`Posterior`](crate::Posterior) and every criterion except the expected error mistake correlated noise for signal.
///
/// If the rows have weights, include them in the covariance. Do not apply them to the whitened rows.
///
/// # Example: noise that drifts
///
/// ```
/// use ndarray::{Array1, Array2, Axis};
/// use ndarray_tikhonov::{Criterion, LeastSquares, Penalty, Whitening};
///
/// let mut noise = Array1::from_shape_fn(200, |i| 0.1 * ((i * i) as f64).sin());
/// noise.accumulate_axis_inplace(Axis(0), |before, next| *next += 0.8 * before);
/// let (a, y) = (Array2::eye(200), Array1::linspace(0.0_f64, 6.0, 200).sin() + noise);
/// let tuned = |a: &Array2<f64>, y: &Array1<f64>| {
///     LeastSquares::new(a).penalty(Penalty::difference(2)).solve_tuned(y, Criterion::gcv())
/// };
/// let whitening = Whitening::ar1(0.8)?;
/// let smooth = tuned(&whitening.apply(&a)?, &whitening.apply(&y)?)?;
/// assert!(smooth.lambda() > 100.0 * tuned(&a, &y)?.lambda());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: a given covariance, and a matrix that stays as it is
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Operand, Whitening};
///
/// let (a, y) = (array![[1.0_f64], [1.0]], array![0.0, 4.0]);
/// let whitening = Whitening::covariance(&array![[2.0, 1.0], [1.0, 4.0]])?;
/// let white = whitening.operator(&a)?;
/// let mean = LeastSquares::new(Operand::operator(&white)).solve(&whitening.apply(&y)?, 0.0)?.into_x();
/// assert!((mean[0] - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Whitening(Correlation);

#[derive(Clone, Debug)]
enum Correlation {
    Autoregressive(f64),
    /// The upper triangular R with RᵀR equal to the covariance.
    Triangle(Array2<f64>),
}

impl Whitening {
    /// Makes the map for first-order autoregressive noise, whose rows i and j have the correlation `rho`^|i − j|. It
    /// applies to any number of rows, and leaves the standard deviation of the noise unchanged.
    ///
    /// See [the example](Self#example-noise-that-drifts).
    ///
    /// # Errors
    ///
    /// Unless −1 < `rho` < 1.
    pub fn ar1(rho: f64) -> Result<Self> {
        if rho.abs() < 1.0 {
            return Ok(Self(Correlation::Autoregressive(rho)));
        }
        Err(invalid!(
            "rho",
            "is {rho:?}, but the correlation of neighbouring rows must be strictly between −1 and 1"
        ))
    }

    /// Makes the map for noise with the real covariance σ²·`covariance`. The whitened noise has the standard deviation
    /// σ.
    ///
    /// See [the example](Self#example-a-given-covariance-and-a-matrix-that-stays-as-it-is).
    ///
    /// # Errors
    ///
    /// Unless `covariance` is square, finite, symmetric and positive definite, and has an order of at most 20,000.
    pub fn covariance<'c, T: Scalar<Real = T>>(covariance: impl Into<Operand<'c, T>>) -> Result<Self> {
        Self::of_covariance(covariance.into().stored("covariance")?)
    }

    fn of_covariance(matrix: Matrix<'_>) -> Result<Self> {
        check::square("covariance", &matrix, matrix.nrows())?;
        check::order("covariance", matrix.nrows(), 1)?;
        check::finite("covariance", &matrix)?;
        let mut entries = matrix.to_array();
        check::symmetrize("covariance", &mut entries, &matrix, "pass the covariance, not a factor of it")?;
        let variances = entries.diag().to_owned();
        let noise = eigenvalue_rounding(entries.nrows(), matrix.epsilon());
        // A squared pivot is the variance of a row given those before it. One at the level of rounding would magnify
        // rounding errors.
        let factored = Backend::Faer.cholesky(entries).and_then(|triangle| {
            let lost = (0..variances.len()).find(|&i| triangle[(i, i)].powi(2) <= noise * variances[i]);
            lost.map_or(Ok(Self(Correlation::Triangle(triangle))), Err)
        });
        factored.map_err(|row| {
            indefinite!(Some(row), "`covariance` is not positive definite: the variance of row {row}, given the rows before it, is not positive; add a small multiple of the identity")
        })
    }

    fn check_rows(&self, name: &'static str, rows: usize) -> Result<()> {
        match &self.0 {
            Correlation::Triangle(triangle) if triangle.nrows() != rows => Err(invalid!(
                name,
                "has {rows} rows, but the covariance is for {}; it needs one for each",
                triangle.nrows()
            )),
            _ => Ok(()),
        }
    }

    /// Multiplies by R⁻ᵀ, or by its transpose. Each of the caller's rows is `parts` consecutive rows of `columns`.
    fn whiten(&self, mut columns: ArrayViewMut2<'_, f64>, parts: usize, is_transposed: bool) {
        for part in (0..parts).take(columns.nrows()) {
            let mut rows = columns.slice_mut(s![part..;parts, ..]);
            match self.0 {
                Correlation::Triangle(ref triangle) if is_transposed => solve_upper(triangle.view(), rows),
                Correlation::Triangle(ref triangle) => solve_upper_transposed(triangle.view(), rows),
                // Row i > 0 becomes (yᵢ − ρyᵢ₋₁)/√(1 − ρ²) (Prais and Winsten 1954).
                Correlation::Autoregressive(rho) => {
                    let m = rows.nrows();
                    let factor = ((1.0 - rho) * (1.0 + rho)).sqrt().recip();
                    for mut y in rows.columns_mut() {
                        if is_transposed {
                            y.slice_mut(s![1..]).mapv_inplace(|y| y * factor);
                            (1..m).for_each(|i| y[i - 1] -= rho * y[i]);
                        } else {
                            (1..m).rev().for_each(|i| y[i] = (-rho).mul_add(y[i - 1], y[i]) * factor);
                        }
                    }
                }
            }
        }
    }

    /// Returns a whitened copy of the vector y or the dense matrix A.
    ///
    /// See [the example](Self#example-noise-that-drifts).
    ///
    /// # Errors
    ///
    /// If `data` is not finite, or its number of rows differs from the order of the covariance.
    pub fn apply<T: Scalar, D: Dimension>(&self, data: &ArrayRef<T, D>) -> Result<Array<T, D>> {
        let axes = || invalid!("data", "has {} axes; pass a vector or a matrix", data.ndim());
        let columns = Matrix::vectors(as_columns(data).map_err(|_| axes())?);
        self.check_rows("data", columns.stored_dim().0)?;
        check::sides("data", &columns)?;
        check::copy_size("data", &columns, "use `Whitening::operator`")?;
        check::finite("data", &columns)?;
        let mut white = columns.to_array();
        self.whiten(white.view_mut(), T::PARTS, false);
        typed_array(white.view(), data.ndim(), "the whitened data")
    }

    /// Returns the whitened A as an operator. Use this if A is sparse, is an operator, or is too large to copy.
    ///
    /// See [the example](Self#example-a-given-covariance-and-a-matrix-that-stays-as-it-is).
    ///
    /// # Errors
    ///
    /// As [`apply`](Self::apply).
    pub fn operator<'a, T: Scalar>(
        &'a self,
        a: impl Into<Operand<'a, T>>,
    ) -> Result<impl LinearOperator<T> + 'a> {
        let a = a.into().real();
        self.check_rows("a", a.stored_dim().0)?;
        check::sides("a", &a)?;
        check::finite("a", &a)?;
        let products = Arc::new(Workspaces::of(Product::new("a", a)));
        let times = |is_adjoint: bool| {
            let products = Arc::clone(&products);
            move |x: ArrayView1<'_, T>, mut out: ArrayViewMut1<'_, T>| {
                let x = Matrix::vectors(x.insert_axis(Axis(1))).to_array();
                let image =
                    products.with(|| Product::new("a", a), |a| self.product(a, x, T::PARTS, is_adjoint))?;
                typed_array(image.view(), 1, "a whitened product").map(|image: Array1<T>| out.assign(&image))
            }
        };
        Ok(FnOperator::new(a.stored_dim(), times(false), times(true)))
    }

    fn product(
        &self,
        a: &mut Product<'_>,
        mut x: Array2<f64>,
        parts: usize,
        is_adjoint: bool,
    ) -> Result<Array2<f64>> {
        let mut image = vec![0.0; if is_adjoint { a.shape.1 } else { a.shape.0 }];
        if is_adjoint {
            self.whiten(x.view_mut(), parts, true);
            a.apply_adjoint(&x.column(0).to_vec(), &mut image)?;
        } else {
            a.apply(&x.column(0).to_vec(), &mut image)?;
        }
        let mut image = Array1::from(image).insert_axis(Axis(1));
        if !is_adjoint {
            self.whiten(image.view_mut(), parts, false);
        }
        Ok(image)
    }
}
