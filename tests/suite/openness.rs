//! What another crate can do: write a solver, and share values between threads.

use ndarray::{Array2, ArrayView2, Axis, Ix2};
use ndarray_tikhonov::*;

use crate::support::*;

/// Coordinate descent on the normal equations, from the public parts of a problem alone.
struct GaussSeidel;

struct Sweeps<'a> {
    problem: LeastSquares<'a, f64>,
    lambda: f64,
}

impl<'a> Solver<LeastSquares<'a, f64>> for GaussSeidel {
    fn factor<'f>(&self, problem: &LeastSquares<'a, f64>, lambda: f64) -> Result<Factor<'f, f64>>
    where
        LeastSquares<'a, f64>: 'f,
    {
        problem.check(lambda)?;
        Ok(Factor::new(Sweeps { problem: problem.clone(), lambda }))
    }
}

impl Factorization<f64> for Sweeps<'_> {
    fn solve(&self, y: ArrayView2<f64>) -> Result<Solution<f64, Ix2>> {
        let a =
            self.problem.matrix().as_dense().ok_or_else(|| Error::invalid_argument("a", "must be dense"))?;
        let shift = self.problem.get_penalty().to_matrix(a.ncols())? * self.lambda;
        let weighted = self.problem.get_weights().map_or(a.t().to_owned(), |weights| &a.t() * &weights);
        let (matrix, mut side) = (weighted.dot(&a) + &shift, weighted.dot(&y));
        self.problem.get_prior().inspect(|prior| side += &shift.dot(prior).insert_axis(Axis(1)));
        let mut x = Array2::zeros(side.dim());
        for j in (0..a.ncols()).cycle().take(10_000) {
            let step = (&side.row(j) - &matrix.row(j).dot(&x)) / matrix[(j, j)];
            x.row_mut(j).scaled_add(1.0, &step);
        }
        let (error, residual) = (distance(&matrix.dot(&x), &side), norm(&(a.dot(&x) - y)));
        Ok(Solution::new(x, self.lambda, Method::Other("Gauss–Seidel"), error, residual))
    }

    fn with_lambda<'f>(&self, lambda: f64) -> Result<Factor<'f, f64>>
    where
        Self: 'f,
    {
        GaussSeidel.factor(&self.problem, lambda)
    }
}

#[test]
fn a_solver_from_outside_the_crate() {
    let random = &mut Random::new(1);
    let (a, y) = (random.matrix::<f64>(20, 5), random.vector::<f64>(20));
    crate::penalties::for_each_problem(random, &a, |problem, penalty, case| {
        let solver: Box<dyn Solver<LeastSquares<f64>>> = Box::new(GaussSeidel);
        let solution = solver.factor(problem, 9.0).unwrap().with_lambda(0.5).unwrap().solve(&y).unwrap();
        assert!(
            crate::penalties::minimiser(problem, penalty, &y, 0.5).error_of(solution.x()) < 1e-12,
            "{case:?}"
        );
        assert_eq!(solution.method().to_string(), "Gauss–Seidel");
    });
    assert_invalid(GaussSeidel.solve(&least_squares(&a), &y, -1.0), "lambda", "λ ≥ 0");
    assert_invalid(
        GaussSeidel.solve(&least_squares(Operand::operator(&operator(&a))), &y, 1.0),
        "a",
        "dense",
    );
}

/// Fails to compile unless each type can be sent to, and shared with, another thread.
const _: () = {
    const fn shared<T: Send + Sync>() {}
    shared::<(LeastSquares<f64>, Shifted<f32>, Bounded<f64>, Penalty<f64>, Operand<num_complex::Complex64>)>(
    );
    shared::<(Auto, Cholesky, Qr, Svd, Lu, EigenShift, Neumann, Lsmr, ConjugateGradient, Minres)>();
    shared::<(Factor<f64>, Solution<f64>, Error, Spectrum<f64>, WellPosedness, Accumulator<f64>)>();
    shared::<(LambdaPath<f64>, Criterion, Selection, Newton<f64>, Minimum<f64>)>();
    shared::<(Ridge<f64>, RidgeFit<f64>, Glm<f64>, GlmFit<f64>, Summary)>();
};
