//! Ridge regression without an intercept in each Rust library. Its input is converted beforehand.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::solvers::Solve;
use faer::{Accum, ColRef, Mat, MatRef, Par, Side};
use ndarray::{Array1, Array2};
use ndarray_linalg::SolveC;
use smartcore::linalg::basic::arrays::Array as _;
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linear::ridge_regression::{RidgeRegression, RidgeRegressionParameters};

pub type Fit = Box<dyn Fn() -> Array1<f64>>;

/// `a` is row-major.
pub fn prepare(library: &str, a: Array2<f64>, y: Array1<f64>, lambda: f64) -> Fit {
    let ((m, n), entries) = (a.dim(), || a.iter().copied().collect::<Vec<_>>());
    match library {
        "ndarray-linalg" => Box::new(move || {
            let mut gram = a.t().dot(&a);
            gram.diag_mut().map_inplace(|entry| *entry += lambda);
            gram.solvec_into(a.t().dot(&y)).unwrap()
        }),
        "faer" => Box::new(move || {
            let a = MatRef::from_row_major_slice(a.as_slice().unwrap(), m, n);
            // Threads slow small problems down, so the peer is spared them there.
            let par = if m * n * n < 10_000_000 { Par::Seq } else { Par::rayon(0) };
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
                linfa_ndarray::Array2::from_shape_vec((m, n), entries()).unwrap(),
                linfa_ndarray::Array1::from(y.to_vec()),
            );
            let model = linfa_elasticnet::ElasticNet::params()
                .l1_ratio(0.0)
                .penalty(lambda / m as f64)
                .with_intercept(false);
            // With its default limit it runs all 1,000 sweeps, long after it has converged.
            let model = model.tolerance(1e-8).max_iterations(if m > 4 * n { 30 } else { 1000 });
            Box::new(move || linfa::traits::Fit::fit(&model, &data).unwrap().hyperplane().to_vec().into())
        }
        "smartcore" => {
            let (a, y) = (DenseMatrix::new(m, n, entries(), false).unwrap(), y.to_vec());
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
        _ => panic!("no library {library}"),
    }
}
