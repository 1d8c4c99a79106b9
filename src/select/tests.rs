//! The criteria give the same through an evaluator that has no spectrum, only a factor for each λ.

use ndarray::array;

use super::criterion::Criterion;
use super::evaluator::{Dimensions, Evaluator, LambdaRange, curvature};
use super::lambda_path::LambdaPath;
use super::scorer::Scored;
use crate::backend::{Backend, Inverse, Triangular};
use crate::prelude::*;
use crate::problem::LeastSquares;

struct ByFactors {
    a: Array2<f64>,
    y: Array1<f64>,
}

impl ByFactors {
    fn factor(&self, lambda: f64) -> Triangular {
        let matrix = self.a.t().dot(&self.a) + Array2::<f64>::eye(self.a.ncols()) * lambda;
        Triangular(Backend::Faer.cholesky(matrix).unwrap())
    }

    fn solve(&self, lambda: f64, rhs: Array1<f64>) -> Array1<f64> {
        let mut x = rhs.insert_axis(Axis(1));
        self.factor(lambda).apply(&mut x);
        x.remove_axis(Axis(1))
    }
}

impl Evaluator for ByFactors {
    fn exponent(&self) -> i32 {
        0
    }

    fn contrasts(&self) -> f64 {
        self.y.len() as f64
    }

    fn squared_residual(&self, lambda: f64) -> f64 {
        (self.a.dot(&self.solve(lambda, self.y.dot(&self.a))) - &self.y).pow2().sum()
    }

    fn residual_and_trace(&self, lambda: f64) -> (f64, f64) {
        (self.squared_residual(lambda), self.contrasts() - self.trace(lambda, 1))
    }

    fn penalty_and_slope(&self, lambda: f64) -> (f64, f64) {
        let x = self.solve(lambda, self.y.dot(&self.a));
        (lambda * x.dot(&x), 2.0 * lambda * lambda * x.dot(&self.solve(lambda, x.clone())))
    }

    fn trace(&self, lambda: f64, power: i32) -> f64 {
        assert_eq!(power, 1);
        self.factor(lambda).leverages(self.a.clone()).unwrap().sum()
    }

    fn log_determinant(&self, lambda: f64) -> f64 {
        self.factor(lambda).log_determinant().unwrap() - self.a.ncols() as f64 * lambda.ln()
    }
}

#[test]
fn factors_and_a_spectrum_choose_the_same_lambda() {
    let a = random_columns(30, 4) * array![3.0, 1.0, 0.1, 0.01];
    let y = a.sum_axis(Axis(1)) + Array1::from_shape_fn(30, |i| ((i * i) as f64).sin() / 3.0);
    let (path, evaluators) =
        (LambdaPath::new(&LeastSquares::new(&a), &y).unwrap(), [ByFactors { a: a.clone(), y }]);
    let range = LambdaRange { span: Some((1e-3, 100.0)), floor: 1e-8, exponent: 0 };
    let dimensions = Dimensions { observations: 30, has_intercept: false, parts: 1 };
    let select = |criterion: &Criterion| {
        Scored { evaluators: &evaluators, targets: 1, range, dimensions, copies: 0 }
            .select_without_rows(criterion, "")
    };
    for criterion in
        [Criterion::gcv(), Criterion::reml(), Criterion::discrepancy(2.0), Criterion::degrees_of_freedom(2.5)]
    {
        let (found, expected) = (select(&criterion).unwrap(), path.select(criterion.clone()).unwrap());
        assert!((found.lambda() / expected.lambda() - 1.0).abs() < 1e-3, "{criterion:?}");
        assert!((found.score() - expected.score()).abs() < 1e-9, "{criterion:?}");
    }
    let expected = path.scores(Criterion::l_curve(), &array![0.5]).unwrap()[0];
    assert!((curvature(&evaluators[0], 0.5) + expected).abs() < 1e-9);
    assert!(select(&Criterion::expected_error()).unwrap_err().to_string().contains("needs a spectrum"));
}
