//! The damped step: the p within the bounds that minimises ‖√W(r + Jp)‖² + λ‖L(x + p − x₀)‖² + μ‖Dp‖².
//!
//! That is a ridge problem on the stack B = [√W·J; √λ·L]. A dense J is first compressed to its triangle.

use std::ops::Range;

use ndarray::concatenate;

use super::cost::{ResidualPoint, SquaresCost};
use super::residuals::OwnedOperand;
use crate::backend::{Backend, RANK_THRESHOLD, stacked};
use crate::constrained::solve_bounded;
use crate::kernel::StackedRows;
use crate::matrix::{Csr, OwnedMatrix};
use crate::optimize::column;
use crate::penalty::Form;
use crate::plan::{Output, Request, automatic_answer};
use crate::prelude::*;
use crate::problem::{IterativeOptions, MAX_PRIMAL_ORDER, RealProblem, Regression};
use crate::structured::TwoBlocks;
use crate::system::Product;

/// Up to this many parameters without bounds, one SVD serves every μ.
const DECOMPOSED_PARAMETERS: usize = 200;
/// The number of random vectors that estimate the column norms of an operator, to about 25%.
const PROBES: usize = 8;
/// A step need not be exact, since the next one corrects it.
const STEP_TOLERANCE: f64 = 1e-6;
/// The μ that replaces 0 where a solver finds B singular.
const LEAST_DAMPING: f64 = 1e-12;

/// The Jacobian J at one point.
pub(super) struct Linearization<'l> {
    jacobian: Box<dyn OwnedOperand + 'l>,
    /// R and Qᵀ√W·r, for √W·J = QR.
    pub compressed: Option<(Array2<f64>, Array1<f64>)>,
    /// The norms of the columns of √W·J.
    pub norms: Array1<f64>,
}

impl<'l> Linearization<'l> {
    pub fn new(cost: &SquaresCost<'l>, point: &ResidualPoint) -> Result<Self> {
        let jacobian = cost.jacobian(point)?;
        let matrix = jacobian.matrix();
        let m = point.residuals.len();
        let n = point.x.len();
        let weights = &cost.weights;
        let roots = |rows: Range<usize>| weights.slice(s![rows]).sqrt().to_vec();
        let mut compressed = None;
        let norms = if matrix.is_dense() && n <= m.clamp(DECOMPOSED_PARAMETERS, MAX_PRIMAL_ORDER) {
            let targets = Some((column(&point.residuals), &[1.0][..]));
            let triangle = Backend::Faer.tall_triangle(&StackedRows {
                matrix,
                column_scale: None,
                targets,
                row_scale: Some(&roots),
            });
            let (factor, _) = compressed
                .insert((triangle.slice(s![..n, ..n]).to_owned(), triangle.slice(s![..n, n]).to_owned()));
            column_norms(factor)
        } else if matrix.is_operator() {
            let mut product = Product::new("jacobian", matrix);
            let mut image = vec![0.0; n];
            let mut squares = Array1::zeros(n);
            for index in 0..PROBES {
                let mut normal = normal_numbers(index as u64);
                let probe: Vec<f64> = roots(0..m).into_iter().map(|root| root * normal()).collect();
                product.apply_adjoint(&probe, &mut image)?;
                squares += &aview1(&image).pow2();
            }
            (squares / PROBES as f64).sqrt()
        } else {
            let mut squares = Array1::zeros(n);
            matrix.for_each_entry(|i, j, value| squares[j] += cost.weights[i] * value * value);
            squares.sqrt()
        };
        if !max_abs(&norms).is_finite() {
            check::finite("jacobian", &matrix)?;
            return Err(Error::out_of_range("the squares of the Jacobian do not fit an f64"));
        }
        Ok(Self { jacobian, compressed, norms })
    }

    pub fn matrix(&self) -> Matrix<'_> {
        self.jacobian.matrix()
    }

    /// Returns J·`vector`, or with `is_adjoint` Jᵀ·`vector`.
    pub fn times(&self, is_adjoint: bool, vector: &Array1<f64>) -> Result<Array1<f64>> {
        let mut product = Product::new("jacobian", self.matrix());
        let vector = &vector.to_vec();
        let mut image = vec![0.0; if is_adjoint { product.shape.1 } else { product.shape.0 }];
        if is_adjoint {
            product.apply_adjoint(vector, &mut image)
        } else {
            product.apply(vector, &mut image)
        }?;
        Ok(image.into())
    }
}

enum StepMethod {
    /// The SVD BD⁻¹ = UΣVᵀ, as Σ with its negligible values set to 0, D⁻¹V, and Uᵀ times the stacked residuals.
    Modes { values: Array1<f64>, directions: Array2<f64>, coefficients: Array1<f64> },
    /// A least-squares solve for each μ. `rows` is B without its weights, or for an operator only its lower block.
    /// `targets` is minus the stacked residuals, and `bounds` are those on p.
    Solves { rows: OwnedMatrix, weights: Array1<f64>, targets: Array1<f64>, bounds: Option<[Array1<f64>; 2]> },
}

pub(super) struct DampedSteps {
    /// D.
    pub scales: Array1<f64>,
    method: StepMethod,
}

impl DampedSteps {
    pub fn new(
        cost: &SquaresCost<'_>,
        point: &ResidualPoint,
        linear: &Linearization<'_>,
        lambda: f64,
        scales: Array1<f64>,
    ) -> Result<Self> {
        let n = scales.len();
        let factor = lambda.sqrt();
        let root = &cost.root;
        let below = |first: usize, visit: &mut dyn FnMut(usize, usize, f64)| {
            root.for_each_entry(|i, j, value| visit(first + i, j, factor * value))
        };
        let (rows, weights, residuals) = match &linear.compressed {
            Some((triangle, projected)) => {
                let mut rows = stacked(triangle.view(), Array2::zeros((root.rows(), n)).view());
                below(n, &mut |i, j, value| rows[(i, j)] += value);
                (OwnedMatrix::Dense(rows), &Array1::ones(n), projected)
            }
            None => {
                let stored = Some(linear.matrix()).filter(|matrix| !matrix.is_operator());
                let first = stored.map_or(0, |matrix| matrix.nrows());
                let rows = Csr::collect((first + root.rows(), n), |visit| {
                    stored.iter().for_each(|matrix| matrix.for_each_entry(&mut *visit));
                    below(first, visit);
                });
                (OwnedMatrix::Sparse(rows), &cost.weights, &point.residuals)
            }
        };
        let residuals = concatenate![Axis(0), *residuals, &point.roughness * factor];
        let method = match rows {
            OwnedMatrix::Dense(rows) if n <= DECOMPOSED_PARAMETERS && cost.bounds.is_none() => {
                let mut stack = Array2::zeros((rows.nrows(), n + 1).f());
                stack.slice_mut(s![.., ..n]).assign(&(rows / &scales));
                stack.column_mut(n).assign(&residuals);
                let triangle =
                    if root.rows() == 0 { stack } else { Backend::Faer.compressed(stack, n, false) };
                let (left, values, right) = Backend::Faer.svd(triangle.slice(s![..n, ..n]).to_owned())?;
                StepMethod::Modes {
                    values: values.mapv(|value| if value > RANK_THRESHOLD * values[0] { value } else { 0.0 }),
                    directions: right / scales.view().insert_axis(Axis(1)),
                    coefficients: triangle.slice(s![..n, n]).dot(&left),
                }
            }
            rows => StepMethod::Solves {
                rows,
                weights: concatenate![Axis(0), *weights, Array1::ones(root.rows())],
                targets: -residuals,
                bounds: cost.bounds.as_ref().map(|sides| sides.each_ref().map(|side| side - &point.x)),
            },
        };
        Ok(Self { scales, method })
    }

    /// Returns ‖D·`step`‖.
    pub fn length(&self, step: &Array1<f64>) -> f64 {
        norm(&(step * &self.scales))
    }

    /// Returns the least singular value of BD⁻¹ over the greatest, if they are known.
    pub fn reciprocal_condition(&self) -> Option<f64> {
        let StepMethod::Modes { values, .. } = &self.method else { return None };
        Some(values[values.len() - 1] / values[0])
    }

    /// Returns the step at μ = `damping`. At 0 it is the Gauss–Newton step of least length.
    pub fn step(&self, linear: &Linearization<'_>, damping: f64) -> Result<Array1<f64>> {
        let (rows, weights, targets, bounds) = match &self.method {
            StepMethod::Modes { values, directions, coefficients } => {
                let along = |&value: &f64, coefficient: &f64| {
                    if value > 0.0 { -coefficient / (value + damping / value) } else { 0.0 }
                };
                return Ok(directions.dot(&Zip::from(values).and(coefficients).map_collect(along)));
            }
            StepMethod::Solves { rows, weights, targets, bounds } => {
                (rows.matrix(), weights, column(targets), bounds)
            }
        };
        let blocks = TwoBlocks([("jacobian", linear.matrix()), ("penalty", rows)]);
        let squares = self.scales.pow2();
        let a = if linear.matrix().is_operator() {
            Matrix::of_structure(&blocks, (weights.len(), squares.len()))
        } else {
            rows
        };
        let penalty = Form::Diagonal(column(&squares));
        let problem =
            Regression { a, penalty, weights: Some(column(weights)), prior: None, backend: Backend::Faer };
        let tolerance = Some(STEP_TOLERANCE.max(10.0 * linear.matrix().epsilon()));
        let options = IterativeOptions { tolerance, ..Default::default() };
        let answer = match bounds {
            Some(bounds) => solve_bounded(problem, bounds, &options, targets, damping),
            None => automatic_answer(
                RealProblem::Regression(problem),
                Request::Auto,
                tolerance,
                targets,
                damping,
                Output::X,
            ),
        };
        match answer {
            Err(error) if damping == 0.0 && error.kind() != ErrorKind::Other => {
                self.step(linear, LEAST_DAMPING)
            }
            answer => Ok(answer?.x.remove_axis(Axis(1))),
        }
    }

    /// Returns −(BᵀB + μD²)⁻¹·`gradient`, if an SVD gives it without a further solve.
    pub fn step_for_gradient(&self, gradient: &Array1<f64>, damping: f64) -> Option<Array1<f64>> {
        let StepMethod::Modes { values, directions, .. } = &self.method else { return None };
        let along =
            |&value: &f64, slope: &f64| if value > 0.0 { -slope / (value * value + damping) } else { 0.0 };
        Some(directions.dot(&Zip::from(values).and(&gradient.dot(directions)).map_collect(along)))
    }
}
