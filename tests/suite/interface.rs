//! The calls that programs rely on, compiled and run.
#![allow(unused_variables)]

use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut1, s};
use ndarray_tikhonov::*;
use num_complex::Complex64;

type Matrix = Array2<f64>;
type Vector = Array1<f64>;

fn main_job(a: Matrix, y: Vector, ys: Matrix) -> Result<()> {
    let x: Vector = tikhonov_solve(&a, &y, 0.1)?;
    let xs: Matrix = tikhonov_solve(&a, &ys, 0.1)?;
    let x: Vector = tikhonov_solve(&a.slice(s![..;2, ..;-1]), &y.slice(s![..;2]), 0.1)?;
    let x: Array1<f32> = tikhonov_solve(&a.mapv(|v| v as f32), &y.mapv(|v| v as f32), 0.1)?;
    let x: Array1<Complex64> = tikhonov_solve(&a.mapv(Complex64::from), &y.mapv(Complex64::from), 0.1)?;

    let problem = LeastSquares::new(&a);
    let solution = problem.solve(&y, 0.1)?; // the same as Auto::new().solve(&problem, &y, 0.1)
    let (method, error, residual): (Method, f64, f64) =
        (solution.method(), solution.error_estimate(), solution.residual_norm());
    let x: Vector = solution.into_x();

    let factor = Cholesky::new().factor(&problem, 0.1)?;
    let first = factor.solve(&y)?.x()[0];
    factor.with_lambda(1.0)?.solve(&y)?; // reuses whatever does not depend on λ
    Qr::new().solve(&problem, &y, 0.1)?;
    Svd::new().solve(&problem, &y, 0.1)?;
    let chosen_at_run_time: Box<dyn Solver<LeastSquares<f64>>> = Box::new(Qr::new());
    let transposed = LeastSquares::new(a.t());
    chosen_at_run_time.factor(&transposed, 0.1)?.solve(&y)?;

    if let Err(error) = tikhonov_solve(&a, &y, -1.0) {
        assert!(matches!(error.kind(), ErrorKind::InvalidArgument { .. }));
    }
    Ok(())
}

fn general_forms(a: Matrix, l: Matrix, y: Vector, w: Vector, x0: Vector) -> Result<()> {
    let smooth = LeastSquares::new(&a).penalty(Penalty::difference(2)).weights(&w).prior(&x0);
    smooth.solve(&y, 0.1)?;
    Cholesky::new().solve(&LeastSquares::new(&a).penalty(Penalty::norm_of(&l)), &y, 0.1)?;
    EigenShift::new().solve(&LeastSquares::new(&a).penalty(Penalty::quadratic(&l)), &y, 0.1)?;

    let x: Vector = shifted_solve(&a, &y, 0.1)?;
    let system = Shifted::new(&a).by(&l);
    system.solve(&y, 0.1)?;
    Lu::new().solve(&system, &y, 0.1)?;
    Neumann::perturbation().solve(&system, &y, 50.0)?;
    Neumann::relaxed().terms(20).solve(&Shifted::new(&a), &y, 0.0)?;

    fn with_any<'a, S: Solver<Shifted<'a, f64>>>(solver: S, a: &'a Matrix, y: &Vector) -> Result<Vector> {
        Ok(solver.solve(&Shifted::new(a), y, 0.1)?.into_x())
    }
    with_any(EigenShift::new(), &a, &y)?;
    with_any(Cholesky::new(), &a, &y)?;

    let spectrum = Spectrum::new(&a)?;
    let lowest: f64 = spectrum.eigenvalues()[0];
    let lambda: f64 = spectrum.shift_for_floor(1e-3)?;
    let lambda: f64 = spectrum.shift_for_condition(1e6)?;
    let lambda: f64 = system.invertible_above()?;

    #[cfg(feature = "lapack")]
    LeastSquares::new(&a).backend(Backend::Lapack).solve(&y, 0.1)?;
    Ok(())
}

fn choosing_lambda(a: Matrix, y: Vector, grid: Vector) -> Result<()> {
    let solution = tikhonov_auto(&a, &y)?;
    let lambda: f64 = solution.lambda();

    let problem = LeastSquares::new(&a).penalty(Penalty::difference(1));
    let path = LambdaPath::new(&problem, &y)?;
    let lambda: f64 = path.select(Criterion::gcv())?.lambda();
    let lambda: f64 = path.select(Criterion::l_curve())?.lambda();
    let lambda: f64 = path.select(Criterion::discrepancy(0.01))?.lambda();
    let scores: Vector = path.scores(Criterion::leave_one_out(), &grid)?; // mean squared error
    let x: Vector = path.solve(lambda)?.into_x();

    let x: Vector = Bounded::nonnegative(LeastSquares::new(&a)).solve(&y, lambda)?.into_x();
    Ok(())
}

fn regression(a: Matrix, y: Vector, ys: Matrix, w: Vector) -> Result<()> {
    let fit = Ridge::new(1.0).weights(&w).fit(&a, &y)?; // free intercept, columns not rescaled
    let (slope, intercept): (f64, f64) = (fit.coefficients()[0], fit.intercept());
    let fit = Ridge::tuned(Criterion::reml()).standardize(true).fit(&a, &y)?;
    let predicted: Vector = fit.predict(&a)?;
    println!("{}", fit.summary()?);

    let fit = Ridge::tuned(Criterion::leave_one_out()).per_target(true).fit(&a, &ys)?;
    let (predicted, first): (Matrix, f64) = (fit.predict(&a)?, fit.lambdas()[0]);
    Ok(())
}

fn beyond_least_squares(x: Matrix, y: Vector, start: Vector) -> Result<()> {
    let fit = Glm::new(Family::Binomial, 1.0).fit(&x, &y)?; // free intercept, columns not rescaled
    let (slope, intercept): (f64, f64) = (fit.coefficients()[0], fit.intercept());
    let probabilities: Vector = fit.predict(&x)?;
    Glm::tuned(Family::Poisson).fit(&x, &y)?;

    struct Bumpy;
    impl Objective<f64> for Bumpy {
        fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
            Ok(x.sin().sum())
        }
        fn gradient(&self, x: ArrayView1<f64>) -> Result<Vector> {
            Ok(x.cos())
        }
        fn hessian(&self, x: ArrayView1<f64>) -> Result<Matrix> {
            Ok(Matrix::from_diag(&-x.sin()))
        }
    }
    let best: Vector = Newton::new(0.3).minimize(&Bumpy, &start)?.into_x();
    Ok(())
}

fn large_problems(a: Matrix, y: Vector) -> Result<()> {
    struct Blur(Matrix);
    impl LinearOperator<f64> for Blur {
        fn shape(&self) -> (usize, usize) {
            self.0.dim()
        }
        fn apply(&self, x: ArrayView1<f64>, mut out: ArrayViewMut1<f64>) -> Result<()> {
            out.assign(&self.0.dot(&x));
            Ok(())
        }
        fn apply_adjoint(&self, y: ArrayView1<f64>, mut out: ArrayViewMut1<f64>) -> Result<()> {
            out.assign(&self.0.t().dot(&y));
            Ok(())
        }
    }
    let blur = Blur(a.clone());
    let problem = LeastSquares::new(Operand::operator(&blur));
    let x: Vector = Lsmr::new().tolerance(1e-10).solve(&problem, &y, 0.1)?.into_x();

    #[cfg(feature = "sparse")]
    LeastSquares::new(&sprs::CsMat::csr_from_dense(a.view(), 0.0)).solve(&y, 0.1)?;

    let (mut left, mut right) = (Accumulator::new(a.ncols()), Accumulator::new(a.ncols()));
    left.push(&a.slice(s![..10, ..]), &y.slice(s![..10]))?;
    right.push(&a.slice(s![10.., ..]), &y.slice(s![10..]))?;
    left.merge(&right)?;
    let x: Vector = left.solve(0.1)?.into_x();
    Ok(())
}

#[test]
fn the_calls_run() -> Result<()> {
    let random = &mut crate::support::Random::new(1);
    let [a, l] = [5.0, 3.0].map(|condition| random.hermitian(&crate::support::random::falling(6, condition)));
    let (y, weights) = (random.vector::<f64>(6), random.vector::<f64>(6).exp());
    main_job(a.clone(), y.clone(), random.matrix(6, 3))?;
    choosing_lambda(a.clone(), y.clone(), weights.clone())?;
    regression(a.clone(), y.clone(), random.matrix(6, 3), weights.clone())?;
    beyond_least_squares(a.clone(), y.mapv(|y| f64::from(y > 0.0)), y.clone())?;
    large_problems(random.matrix(30, 6), random.vector(30))?;
    general_forms(a, l, y, weights, random.vector(6))
}

#[cfg(feature = "fft")]
fn images(kernel: Matrix, a: Matrix, b: Matrix, c: Matrix, d: Vector, y: Vector) -> Result<()> {
    // Images are flattened row by row.
    let blur = Convolution::image(&kernel, (512, 512), Edges::Periodic)?; // or Zero, Reflect
    LeastSquares::new(&blur).solve_tuned(&y, Criterion::default())?;
    let x: Vector = Bounded::nonnegative(LeastSquares::new(&blur)).solve(&y, 1e-3)?.into_x();
    let line = Convolution::signal(&kernel.row(0), 4096, Edges::Zero)?;

    let both = Kronecker::new(&a, &b); // X ↦ A·X·Bᵀ
    Bounded::nonnegative(LeastSquares::new(&both)).solve(&y, 0.1)?;

    Constrained::new(LeastSquares::new(&a), &c, &d).nonnegative().solve(&y, 0.1)?; // Cx = d
    Ok(())
}

#[cfg(feature = "fft")]
#[test]
fn the_calls_for_images_run() -> Result<()> {
    // All of them take one y, of 512² entries, so the two small problems have that many rows.
    let y = Array1::from_shape_fn(512 * 512, |k| 2.0 + (k as f64).sin());
    let a = Array2::from_shape_fn((512 * 512, 2), |(i, j)| ((i * j) as f64).cos());
    images(Array2::eye(1), a, Array2::eye(1), Array2::ones((1, 2)), Array1::ones(1), y)
}
