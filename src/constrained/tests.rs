//! Every method for a bounded problem, forced onto the same problems.

use super::methods::BoundedSolve;
use crate::prelude::*;
use crate::problem::{IterativeOptions, LeastSquares, RealProblem, Targets};
use crate::tests::exact::{self, Exact};

/// Solves exactly for the unknowns that `x` leaves positive, and checks the Karush–Kuhn–Tucker conditions there.
fn error_of(a: &Array2<f64>, y: &Array1<f64>, lambda: f64, x: ArrayView1<'_, f64>) -> f64 {
    let free: Vec<usize> = (0..x.len()).filter(|&j| x[j] > 0.0).collect();
    let columns = a.select(Axis(1), &free);
    let optimum = exact::ridge(&columns, y, lambda);
    assert!(free.len() < x.len() && optimum.rounded().iter().all(|value| value.re > 0.0));
    let residual = Exact::new(&columns).dot(&optimum).plus(-1.0, &Exact::column(y));
    let gradient = Exact::new(a).adjoint().dot(&residual).rounded();
    assert!((0..x.len()).all(|j| x[j] > 0.0 || (x[j] == 0.0 && gradient[j].re >= 0.0)));
    optimum.error_of(&x.select(Axis(0), &free))
}

#[test]
fn every_method_gives_the_exact_minimiser() {
    // A blur that keeps every fourth point is wide, banded and sparse, so that all the methods apply.
    let (m, n) = (34, 136);
    for (width, lambda) in [(2.0, 1.0), (2.0, 1e-4), (6.0, 1e-2), (6.0, 1e-7)] {
        let a = Array2::from_shape_fn((m, n), |(i, j)| {
            let offset = (4 * i) as f64 - j as f64;
            if offset.abs() <= 12.0 { (-((offset + 0.3) / width).powi(2)).exp() } else { 0.0 }
        });
        let y = Array1::from_shape_fn(m, |i| (i as f64 / 2.0).sin() + 0.4);
        let sparse = sprs::CsMat::csr_from_dense(a.view(), 0.0);
        let problem = LeastSquares::new(&sparse).regression();
        let targets =
            RealProblem::Regression(problem).targets(Matrix::vectors(y.view().insert_axis(Axis(1))));
        let job = BoundedSolve {
            bounds: &[0.0, f64::INFINITY].map(|bound| Array1::from_elem(n, bound)),
            options: &IterativeOptions::default(),
            y: &targets.unwrap(),
            lambda,
            tolerance: 1e-12,
        };
        let iterated = job.by_iteration(problem, job.options).unwrap();
        let error = error_of(&a, &y, lambda, iterated.x.column(0));
        assert!(error <= iterated.report.error_estimate, "the iteration errs by {error:e} at λ = {lambda:e}");
        let mut band = None;
        let mut triangle = None;
        for (name, answer) in [
            ("band", job.by_band(problem, &mut band).unwrap().unwrap()),
            ("dual", job.by_dual(problem).unwrap().unwrap()),
            ("triangle", job.by_triangle(problem, None, &mut triangle).unwrap()),
        ] {
            let error = error_of(&a, &y, lambda, answer.x.column(0));
            assert!(error <= 1e-12, "the {name} errs by {error:e} at λ = {lambda:e}");
        }
        // Other unknowns are on their bounds for this y.
        let other = y.slice(s![..;-1]).to_owned();
        let targets = Targets::unchecked(Matrix::vectors(other.view().insert_axis(Axis(1))));
        for factor in [band, triangle] {
            let answer = BoundedSolve { y: &targets, ..job }.by_kept(problem, &mut factor.unwrap());
            let error = error_of(&a, &other, lambda, answer.unwrap().unwrap().x.column(0));
            assert!(error <= 1e-12, "a kept factor errs by {error:e} at λ = {lambda:e}");
        }
    }
}
