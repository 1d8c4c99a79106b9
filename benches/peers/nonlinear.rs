//! Nonlinear least squares, by `GaussNewton` and by the crate `levenberg-marquardt`, which follows MINPACK's `lmder`.

#[path = "../../tests/suite/support/regressions.rs"]
#[expect(dead_code, reason = "the tests read the names")]
mod regressions;

use std::cell::Cell;

use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt};
use nalgebra::{DMatrix, DVector, Dyn, Owned};
use ndarray::{Array1, Array2, ArrayView1, ShapeBuilder, aview1};
use ndarray_tikhonov::{GaussNewton, Jacobian, Residuals, Result};
use pyo3::prelude::*;

use self::regressions::Certified;

struct Model<'m> {
    residuals: &'m dyn Fn(&[f64]) -> Array1<f64>,
    jacobian: &'m dyn Fn(&[f64]) -> Array2<f64>,
    x: Vec<f64>,
}

impl Residuals<f64> for Model<'_> {
    fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok((self.residuals)(&x.to_vec()))
    }

    fn jacobian(&self, x: ArrayView1<f64>) -> Result<Jacobian<'_, f64>> {
        Ok((self.jacobian)(&x.to_vec()).into())
    }
}

impl LeastSquaresProblem<f64, Dyn, Dyn> for Model<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Dyn>;
    type ParameterStorage = Owned<f64, Dyn>;

    fn set_params(&mut self, x: &DVector<f64>) {
        self.x = x.as_slice().into();
    }

    fn params(&self) -> DVector<f64> {
        self.x.clone().into()
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        Some((self.residuals)(&self.x).into_raw_vec_and_offset().0.into())
    }

    /// Every Jacobian here is stored by columns, so it is not copied.
    fn jacobian(&self) -> Option<DMatrix<f64>> {
        let jacobian = (self.jacobian)(&self.x);
        Some(DMatrix::from_vec(jacobian.nrows(), jacobian.ncols(), jacobian.into_raw_vec_and_offset().0))
    }
}

impl Model<'_> {
    /// By the peer if it has a `tolerance`. A failure leaves the start.
    fn minimum(self, tolerance: Option<f64>) -> Vec<f64> {
        match tolerance {
            Some(tolerance) => {
                LevenbergMarquardt::new()
                    .with_ftol(tolerance)
                    .with_xtol(tolerance)
                    .with_patience(1_000)
                    .minimize(self)
                    .0
                    .x
            }
            None => GaussNewton::new(0.0)
                .minimize(&self, &aview1(&self.x))
                .map_or(self.x.clone(), |fit| fit.x().to_vec()),
        }
    }
}

#[pyclass]
pub struct Regressions(Vec<Certified>);

#[pymethods]
impl Regressions {
    #[new]
    fn new() -> Self {
        Self(Certified::all())
    }

    /// From both starts of each: the runs that end with six digits, and the calls of the residuals and of the Jacobian.
    fn fit(&self, tolerance: Option<f64>) -> (usize, usize, usize) {
        let calls = [Cell::new(0), Cell::new(0)];
        let count = |k: usize| calls[k].set(calls[k].get() + 1);
        let is_solved = |(problem, start): &(&Certified, usize)| {
            let model = Model {
                residuals: &|x| (count(0), problem.residuals(x)).1,
                jacobian: &|x| (count(1), problem.jacobian(x)).1,
                x: problem.table.column(*start).to_vec(),
            };
            model
                .minimum(tolerance)
                .iter()
                .zip(problem.table.column(2))
                .all(|(found, exact)| (found / exact - 1.0).abs() <= 1e-6)
        };
        let solved = self.0.iter().flat_map(|problem| [(problem, 0), (problem, 1)]).filter(is_solved).count();
        (solved, calls[0].get(), calls[1].get())
    }
}

/// The heights and the widths of 50 Lorentzian peaks that overlap, from 100,000 points with noise.
#[pyfunction]
pub fn many_peaks(tolerance: Option<f64>) -> Vec<f64> {
    let times = Array1::<f64>::linspace(-0.5, 49.5, 100_000);
    let shape = |x: &[f64], k: usize| times.mapv(|t| (1.0 + ((t - k as f64) / x[2 * k + 1]).powi(2)).recip());
    let spectrum =
        |x: &[f64]| (0..50).fold(Array1::zeros(times.len()), |sum, k| sum + x[2 * k] * shape(x, k));
    let truth: Vec<f64> =
        (0..100).map(|j| [2.0, 0.3][j % 2] * (1.0 + 0.5 * ((j * j) as f64).sin())).collect();
    let y = spectrum(&truth) + Array1::from_shape_fn(times.len(), |i| 0.05 * ((i * i) as f64).sin());
    let jacobian = |x: &[f64]| {
        let mut jacobian = Array2::zeros((times.len(), 100).f());
        for k in 0..50 {
            let own = shape(x, k);
            jacobian
                .column_mut(2 * k + 1)
                .zip_mut_with(&own, |slope, own| *slope = 2.0 * x[2 * k] / x[2 * k + 1] * own * (1.0 - own));
            jacobian.column_mut(2 * k).assign(&own);
        }
        jacobian
    };
    Model { residuals: &|x| spectrum(x) - &y, jacobian: &jacobian, x: [2.0, 0.3].repeat(50) }
        .minimum(tolerance)
}
