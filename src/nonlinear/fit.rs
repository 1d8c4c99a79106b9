//! The result of the Gauss–Newton method.

use std::sync::Arc;

use super::region::SquaresRegion;
use crate::kernel::typed_vector;
use crate::matrix::{Csr, OwnedMatrix};
use crate::optimize::{End, column};
use crate::penalty::Form;
use crate::plan::WithEntries;
use crate::posterior::InverseRoot;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::solution::Selection;
use crate::spectral::STATISTIC_TOLERANCE;

/// Up to this many parameters, the entries of an operator take no more products than a few steps.
const STORED_PARAMETERS: usize = 256;

/// The problem linearised at the last point, which the standard deviations need.
#[derive(Debug)]
struct LastJacobian {
    /// J or its triangle, and the weights of those rows.
    rows: OwnedMatrix,
    weights: Array1<f64>,
    root: Csr,
    observations: usize,
    /// The parameters that the bounds do not fix. The matrices have only their columns.
    free: Vec<usize>,
}

impl LastJacobian {
    /// Returns the standard deviations of all `n` parameters, with 0 for those that are fixed.
    fn standard_deviations(&self, n: usize, lambda: f64, residual_norm: f64) -> Result<Array1<f64>> {
        let Self { rows, weights, root, observations, free } = self;
        let penalty = if lambda > 0.0 { Form::NormOf(root.matrix()) } else { Form::Identity };
        let problem = Regression {
            a: rows.matrix(),
            penalty,
            weights: Some(column(weights)),
            prior: None,
            backend: Default::default(),
        };
        let inverse = InverseRoot::new(problem, lambda)?;
        let residual_dof = *observations as f64 - free.len() as f64 + inverse.removed.sum();
        if residual_dof * STATISTIC_TOLERANCE
            <= inverse.error * free.len().saturating_sub(*observations) as f64
        {
            return Err(ill_conditioned!(
                "the fit has as many degrees of freedom as residuals, so none is left to estimate the noise; add residuals, or raise λ"
            ));
        }
        let found = inverse.deviations(residual_norm / residual_dof.sqrt());
        let mut all = Array1::zeros(n);
        free.iter().zip(found).for_each(|(&j, deviation)| all[j] = deviation);
        Ok(all)
    }

    fn new(SquaresRegion { cost, point, linear, .. }: &SquaresRegion<'_>) -> Result<Self> {
        let free: Vec<usize> = (0..point.x.len()).filter(|&j| !cost.is_fixed(j)).collect();
        if let Some(&j) =
            free.iter().find(|&&j| cost.bounds.iter().flatten().any(|side| side[j] == point.x[j]))
        {
            return Err(invalid!(
                "bounds",
                "are active at parameter {j}, so the posterior is not Gaussian; fix it by equal bounds to get the deviations of the others"
            ));
        }
        let (rows, weights) = match &linear.compressed {
            Some((triangle, _)) => (OwnedMatrix::Dense(triangle.clone()), Array1::ones(triangle.nrows())),
            None => {
                let stored = WithEntries::new(
                    RealProblem::Regression(cost.linear(linear.matrix())),
                    STORED_PARAMETERS,
                )?;
                if stored.problem().has_operator() {
                    return Err(invalid!(
                        "jacobian",
                        "is an operator with too many parameters to keep; pass it to `LeastSquares::posterior`, which has `variance_of` and `samples`"
                    ));
                }
                (OwnedMatrix::new(stored.problem().a()), cost.weights.clone())
            }
        };
        let observations = cost.weights.iter().filter(|&&weight| weight > 0.0).count();
        let of_free = |matrix: Matrix<'_>| {
            Csr::collect((matrix.nrows(), free.len()), |visit| {
                matrix.for_each_entry(|i, j, value| {
                    free.binary_search(&j).into_iter().for_each(|k| visit(i, k, value))
                })
            })
        };
        let rows =
            if free.len() < point.x.len() { OwnedMatrix::Sparse(of_free(rows.matrix())) } else { rows };
        Ok(Self { rows, weights, root: of_free(cost.root.matrix()), observations, free })
    }
}

/// The result of [`GaussNewton`](crate::GaussNewton). It borrows nothing.
///
/// See [the example](crate::GaussNewton#example-fit-a-curve).
#[derive(Clone, Debug)]
pub struct NonlinearFit<T> {
    x: Array1<T>,
    lambda: f64,
    selection: Option<Selection>,
    residual_norm: f64,
    iterations: usize,
    is_stopped: bool,
    /// The error says why there are no standard deviations.
    jacobian: Result<Arc<LastJacobian>>,
}

impl<T: Scalar<Real = T>> NonlinearFit<T> {
    pub(super) fn new(region: &SquaresRegion<'_>, selection: Option<Selection>, end: End) -> Result<Self> {
        Ok(Self {
            x: typed_vector(&region.point.x, "the minimiser")?,
            lambda: region.lambda,
            selection,
            residual_norm: region.cost.squares(&region.point.residuals).sqrt(),
            iterations: region.iterations,
            is_stopped: end == End::Stopped,
            jacobian: LastJacobian::new(region).map(Arc::new),
        })
    }

    /// Returns the minimiser.
    ///
    /// See [the example](crate::GaussNewton#example-fit-a-curve).
    pub fn x(&self) -> &Array1<T> {
        &self.x
    }

    /// Consumes the result, and returns the minimiser.
    ///
    /// See [the example](crate::GaussNewton#example-the-options).
    pub fn into_x(self) -> Array1<T> {
        self.x
    }

    /// Returns the λ that was given or chosen.
    ///
    /// See [the example](crate::GaussNewton#example-an-inversion).
    pub fn lambda(&self) -> f64 {
        self.lambda
    }

    /// For a tuned run, returns the criterion's score on the last linearised problem, and whether λ is a true
    /// optimum there.
    ///
    /// See [the example](crate::GaussNewton#example-an-inversion).
    pub fn selection(&self) -> Option<&Selection> {
        self.selection.as_ref()
    }

    /// Returns ‖√W·r(x)‖, without the penalty.
    ///
    /// See [the example](crate::GaussNewton#example-an-inversion).
    pub fn residual_norm(&self) -> f64 {
        self.residual_norm
    }

    /// Returns the number of steps at all values of λ, not counting the last one, which is within the tolerance.
    ///
    /// See [the example](crate::GaussNewton#example-fit-a-curve).
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// Returns whether the callback ended the run, in which case x need not be a minimum.
    ///
    /// See [the example](crate::GaussNewton#example-the-options).
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Returns the square roots of the diagonal of σ²(JᵀWJ + λM)⁻¹, which is the covariance of the
    /// [posterior](crate::Posterior) of the problem linearised at x. σ² is ‖√W·r‖²/(m − tr H). At λ = 0 these are
    /// the usual standard errors of a curve fit. The entry of a parameter that equal bounds fix is 0.
    ///
    /// See [the example](crate::GaussNewton#example-fit-a-curve).
    ///
    /// # Errors
    ///
    /// Fails if a parameter is on another bound or is not determined, if no residual is left to estimate σ, or if
    /// the Jacobian is an operator with more than 256 parameters.
    pub fn standard_deviations(&self) -> Result<Array1<T>> {
        let jacobian = self.jacobian.as_deref().map_err(Error::clone)?;
        let deviations = jacobian.standard_deviations(self.x.len(), self.lambda, self.residual_norm)?;
        typed_vector(&deviations, "the standard deviations")
    }
}
