//! H⁻¹ for H = AᵀWA + λM, from the QR factor of a banded problem. A few rows may be dense, such as all those of a wide A.

use std::sync::Arc;

use super::marginals::{Marginals, by_factor};
use crate::backend::Inverse;
use crate::direct::banded::{BandedRows, MAX_BANDWIDTH};
use crate::matrix::Csr;
use crate::plan::{MAX_FILL, Request, avoids_primal_factor, has_dual_marginals};
use crate::prelude::*;
use crate::problem::Regression;
use crate::refine::NormalSolver;
use crate::spectral::STATISTIC_TOLERANCE;

pub(super) struct BandedInverse {
    /// The inverse of SHS, and the powers of two on the diagonal of S.
    factor: Arc<dyn Inverse>,
    exponents: Vec<i32>,
    /// `None` if the dual form gives them sooner, or if the data has too many long rows.
    pub marginals: Option<Marginals>,
}

impl BandedInverse {
    /// Returns `None` if the problem is not banded, or if the factor would miss the accuracy of a statistic.
    pub fn new(problem: Regression<'_>, lambda: f64) -> Option<Self> {
        (problem.a.is_sparse() || avoids_primal_factor(&problem))
            .then(|| by_factor(problem, lambda, Request::Band, &Self::of_factor))?
    }

    fn of_factor(solver: &NormalSolver<'_>) -> Option<Self> {
        let NormalSolver { normal, inverse, .. } = solver;
        let error = solver.measured_contraction().min(inverse.contraction);
        (error <= STATISTIC_TOLERANCE).then_some(())?;
        let problem = &normal.design.problem;
        let half = normal.design.weight_exponent() / 2;
        let exponents = normal.exponents.iter().map(|e| e - half).collect();
        let mut banded = Self { factor: Arc::clone(&inverse.factor), exponents, marginals: None };
        if !has_dual_marginals(problem) {
            banded.marginals = banded.selected(solver, error);
        }
        Some(banded)
    }

    /// `error` estimates the relative error of the factor.
    fn selected(
        &self,
        NormalSolver { normal, inverse, .. }: &NormalSolver<'_>,
        error: f64,
    ) -> Option<Marginals> {
        let n = normal.order();
        let BandedRows { short, long } = BandedRows::new(&normal.without_penalty())?;
        let gram = short.upper_gram(&Csr::diagonal(vec![0.0; n]), MAX_FILL)?;
        let entries = inverse.factor.selected_entries(&gram)?;
        let variances: Array1<f64> = gram.starts[..n].iter().map(|&place| entries[place]).collect();

        // The resolution is the diagonal of ZG, for Z = H⁻¹ and G = AᵀWA. Entry j errs by at most `error`·√(ZⱼⱼGⱼⱼ).
        let mut resolution = (inverse.apply(&long) * &long).sum_axis(Axis(1));
        let mut entries = entries.into_iter();
        gram.for_each_entry(|j, k, value| {
            let term = value * entries.next().unwrap_or_default();
            resolution[j] += term;
            resolution[k] += term * f64::from(k > j);
        });
        let sizes = &variances * normal.column_sizes.pow2();
        let trace = resolution.sum();
        // The terms of the trace may cancel, which the leverages that it sums do not.
        let rounding = f64::EPSILON * MAX_BANDWIDTH as f64;
        let trace_error = error * trace + rounding * sizes.sum();
        let resolution_error = error * max_abs(&sizes).sqrt() + rounding * max_abs(&sizes);

        let deviations =
            variances.iter().zip(&self.exponents).map(|(variance, &e)| scalbn(variance.sqrt(), e));
        Some(Marginals {
            resolution: (resolution_error <= STATISTIC_TOLERANCE).then_some(resolution),
            ..Marginals::with_trace(deviations.collect(), &normal.design.problem, trace, trace_error)
        })
    }

    /// Returns (H·2^−2`exponent`)⁻¹·`sides`.
    pub fn solve(&self, sides: &Array2<f64>, exponent: i32) -> Array2<f64> {
        let scaled = |vectors: &Array2<f64>| {
            Array2::from_shape_fn(vectors.dim().f(), |(j, k)| {
                scalbn(vectors[(j, k)], self.exponents[j] + exponent)
            })
        };
        let mut solved = scaled(sides);
        self.factor.apply(&mut solved);
        scaled(&solved)
    }
}
