//! Ridge regression without an intercept in each Rust library. Its input is converted beforehand.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::solvers::Solve;
use faer::{Accum, ColRef, Mat, MatRef, Par, Side};
use linfa_ndarray::ShapeBuilder;
use ndarray::{Array1, Array2};
use ndarray_linalg::SolveC;
use smartcore::linalg::basic::arrays::Array as _;
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linear::ridge_regression::{RidgeRegression, RidgeRegressionParameters};

pub type Fit = Box<dyn Fn() -> Array1<f64>>;

/// `a` is contiguous, by rows or by columns. The `setting` is linfa's number of sweeps, or faer's of threads (0 for all).
pub fn prepare(library: &str, a: Array2<f64>, y: Array1<f64>, lambda: f64, setting: usize) -> Fit {
    let ((m, n), by_columns) = (a.dim(), !a.is_standard_layout());
    let entries = || a.as_slice_memory_order().unwrap().to_vec();
    match library {
        "ndarray-linalg" => Box::new(move || {
            let mut gram = a.t().dot(&a);
            gram.diag_mut().map_inplace(|entry| *entry += lambda);
            gram.solvec_into(a.t().dot(&y)).unwrap()
        }),
        "faer" => Box::new(move || {
            let entries = a.as_slice_memory_order().unwrap();
            let a = match by_columns {
                true => MatRef::from_column_major_slice(entries, m, n),
                false => MatRef::from_row_major_slice(entries, m, n),
            };
            let par = if setting == 1 { Par::Seq } else { Par::rayon(setting) };
            faer::set_global_parallelism(par);
            let (mut gram, whole) = (Mat::zeros(n, n), BlockStructure::Rectangular);
            matmul(
                &mut gram,
                BlockStructure::TriangularLower,
                Accum::Replace,
                a.transpose(),
                whole,
                a,
                whole,
                1.0,
                par,
            );
            (0..n).for_each(|j| gram[(j, j)] += lambda);
            gram.llt(Side::Lower)
                .unwrap()
                .solve(a.transpose() * ColRef::from_slice(y.as_slice().unwrap()))
                .iter()
                .copied()
                .collect()
        }),
        "linfa-elasticnet" => {
            let data = linfa::Dataset::new(
                linfa_ndarray::Array2::from_shape_vec((m, n).set_f(by_columns), entries()).unwrap(),
                linfa_ndarray::Array1::from(y.to_vec()),
            );
            let model = linfa_elasticnet::ElasticNet::params()
                .l1_ratio(0.0)
                .penalty(lambda / m as f64)
                .with_intercept(false);
            // A tolerance that it never meets spares it the duality gap until the last sweep.
            let model = model.tolerance(1e-300).max_iterations(setting as u32);
            Box::new(move || linfa::traits::Fit::fit(&model, &data).unwrap().hyperplane().to_vec().into())
        }
        "smartcore" => {
            let (a, y) = (DenseMatrix::new(m, n, entries(), by_columns).unwrap(), y.to_vec());
            let options = RidgeRegressionParameters::default().with_alpha(lambda).with_normalize(false);
            Box::new(move || {
                RidgeRegression::fit(&a, &y, options.clone())
                    .unwrap()
                    .coefficients()
                    .iterator(0)
                    .copied()
                    .collect()
            })
        }
        "ferrolearn-linear" => {
            let model = ferrolearn_linear::Ridge::new().with_alpha(lambda).with_fit_intercept(false);
            Box::new(move || {
                ferrolearn_core::HasCoefficients::coefficients(
                    &ferrolearn_core::Fit::fit(&model, &a, &y).unwrap(),
                )
                .clone()
            })
        }
        "ndarray-tikhonov" => Box::new(move || ndarray_tikhonov::tikhonov_solve(&a, &y, lambda).unwrap()),
        _ => crate::small::prepare(library, a, y, lambda, setting),
    }
}
