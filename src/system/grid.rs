//! Least squares in which each row sees one point of a grid, under first or second differences. AᵀWA is then diagonal.

use super::evaluation::{Equations, Evaluation};
use super::grid_matrix::GridMatrix;
use crate::backend::Backend;
use crate::kernel::Precision;
use crate::penalty::{Differences, Form, Grid, ScaledPenalty};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// The points count as lying on a line or a plane if they leave under this share of a free polynomial's squares.
const LEAST_PIVOT: f64 = 1e-12;

pub(crate) struct GridProblem<'a> {
    pub problem: Regression<'a>,
    pub grid: Grid,
    pub order: usize,
    /// The diagonal of AᵀWA.
    pub weights: Vec<f64>,
    row_weights: Option<Array2<f64>>,
}

impl<'a> GridProblem<'a> {
    /// `None` unless the `problem`, whose shapes must have been checked, has this form.
    pub fn new(problem: &RealProblem<'a>) -> Option<Self> {
        let problem = *problem.regression()?;
        let Form::Difference(Differences { order: order @ 1..=2, parts: 1, grid: Some(grid) }) =
            problem.penalty
        else {
            return None;
        };
        let a = problem.a;
        (a.is_sparse() && a.means().is_none() && a.entries() <= a.nrows() && !grid.wraps).then_some(())?;
        let row_weights = problem.weights.map(Matrix::to_array);
        let mut weights = vec![0.0; a.ncols()];
        let mut is_seen = vec![false; a.nrows()];
        let mut is_sampling = true;
        a.for_each_entry(|i, j, value| {
            is_sampling &=
                !std::mem::replace(&mut is_seen[i], true) && (value == 0.0 || is_ordinary(value * value));
            weights[j] += row_weights.as_ref().map_or(1.0, |all| all[(i, 0)]) * value * value;
        });
        (is_sampling && is_ordinary(max_abs(&aview1(&weights)))).then_some(Self {
            problem,
            grid,
            order,
            weights,
            row_weights,
        })
    }

    /// Whether A is the identity, and there are no weights.
    #[cfg(feature = "fft")]
    pub fn is_complete(&self) -> bool {
        let a = self.problem.a;
        let mut is_identity = self.row_weights.is_none() && [a.nrows(), a.entries()] == [a.ncols(); 2];
        if is_identity {
            a.for_each_entry(|i, j, value| is_identity &= i == j && value == 1.0);
        }
        is_identity
    }

    pub fn matrix(&self, lambda: f64) -> GridMatrix {
        GridMatrix::new(self.grid, self.order, self.weights.clone(), lambda)
    }

    fn row_weight(&self, i: usize) -> f64 {
        self.row_weights.as_ref().map_or(1.0, |all| all[(i, 0)])
    }

    /// Visits the rows that have weight: the index, the point, the entry and the weight.
    fn for_each_row(&self, mut visit: impl FnMut(usize, usize, f64, f64)) {
        self.problem.a.for_each_entry(|i, j, value| {
            if self.row_weight(i) > 0.0 {
                visit(i, j, value, self.row_weight(i));
            }
        });
    }

    /// AᵀW·`y`.
    pub fn rhs(&self, y: &[f64]) -> Vec<f64> {
        let mut rhs = vec![0.0; self.weights.len()];
        self.for_each_row(|i, j, value, weight| rhs[j] += weight * value * y[i]);
        rhs
    }

    /// ‖√W·(y − Ax)‖.
    pub fn misfit_norm(&self, y: &[f64], x: &[f64]) -> f64 {
        let mut misfit = y.to_vec();
        self.for_each_row(|i, j, value, _| misfit[i] -= value * x[j]);
        for (i, entry) in misfit.iter_mut().enumerate() {
            *entry = if self.row_weight(i) > 0.0 { *entry * self.row_weight(i).sqrt() } else { 0.0 };
        }
        norm(&aview1(&misfit))
    }

    /// The least standard deviation of the points that have weight, in any direction along which the penalty leaves a slope free,
    /// in steps of the grid. `None` if those points do not determine the free polynomials.
    pub fn thickness(&self) -> Option<f64> {
        let shape = self.grid.shape;
        let n = self.weights.len();
        let monomials = Differences { order: self.order, parts: 1, grid: Some(self.grid) }.free_monomials(n);
        let coordinates = |point: usize| {
            [point / shape[2] / shape[1], point / shape[2] % shape[1], point % shape[2]].map(|k| k as f64)
        };
        let origin = coordinates(self.weights.iter().position(|&weight| weight > 0.0)?);
        if monomials.len() == 1 {
            return Some(f64::INFINITY);
        }
        let mut gram = vec![0.0; monomials.len().pow(2)];
        let mut values = vec![0.0; monomials.len()];
        for place in (0..n).filter(|&point| self.weights[point] > 0.0).map(coordinates) {
            for (value, powers) in values.iter_mut().zip(&monomials) {
                *value = (0..3)
                    .map(|axis| if powers[axis] == 0 { 1.0 } else { place[axis] - origin[axis] })
                    .product();
            }
            for (sums, outer) in gram.chunks_mut(values.len()).zip(&values) {
                sums.iter_mut().zip(&values).for_each(|(sum, inner)| *sum += outer * inner);
            }
        }
        let gram = Array2::from_shape_vec((values.len(), values.len()).f(), gram).expect("it is square");
        let pivots = Backend::Faer.cholesky(gram.clone()).ok()?.diag().to_owned();
        pivots
            .iter()
            .zip(gram.diag())
            .all(|(pivot, entry)| pivot * pivot > LEAST_PIVOT * entry)
            .then_some(())?;
        Some(pivots.iter().skip(1).map(|pivot| pivot / pivots[0]).fold(f64::INFINITY, f64::min))
    }
}

/// AᵀW(y − Au) − λMu = 0.
pub(crate) struct GridEquations<'e> {
    pub problem: &'e GridProblem<'e>,
    pub y: &'e [f64],
    pub lambda: f64,
}

impl Equations for GridEquations<'_> {
    fn evaluate(&self, u: ExtendedView<'_>, _: f64, precision: Precision) -> Evaluation {
        let penalty = ScaledPenalty::unscaled(self.problem.problem.penalty, self.lambda, u.nrows());
        let mut gradient = penalty.times(u, precision);
        self.problem.for_each_row(|i, j, value, weight| {
            gradient[(j, 0)] += (u[(j, 0)] * value - TripleDouble::from(self.y[i])) * value * weight
        });
        Evaluation {
            residual: gradient.mapv(|entry| -entry.rounded()),
            answer_norms: column_norms(&rounded(u)),
            residual_terms: Array1::zeros(1),
            answer_terms: None,
        }
    }
}
