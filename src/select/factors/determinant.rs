//! The penalty's part of the restricted likelihood.
//!
//! Let S = ΣλₖMₖ be positive definite on all but some free unknowns, and let its null space have the basis N that is the identity
//! on those. Then −ln det(I − H) over the contrasts is ln det(G + S) − ln det S′ − ln det NᵀGN, where G is the Gram matrix and S′
//! lacks the free unknowns.

use crate::backend::Backend;
use crate::direct::{SelectedFactor, SparseNormal};
use crate::prelude::*;
use crate::spectral::STATISTIC_TOLERANCE;

/// Adding this to the diagonal of S fixes a free unknown at 0.
const PIN: f64 = MULTIPLIABLE * MULTIPLIABLE;
/// The most entries, 1 GB, of N and its image together.
const MAX_NULL_ENTRIES: usize = 1 << 27;

pub(crate) struct PenaltyDeterminant {
    pub normal: SparseNormal,
    pins: Vec<f64>,
    pub nullity: usize,
    /// ln det NᵀGN, less what the pins add to ln det S′.
    constant: f64,
    /// For a single term, ln det S′ + ln det NᵀGN at λ = 1. The value at any other λ follows from it.
    at_unit_lambda: f64,
}

impl PenaltyDeterminant {
    /// The terms should be about equally large at these `lambdas`. Returns `None` if S is too ill conditioned.
    pub fn new(data: &SparseNormal, weights: &ArrayRef1<f64>, lambdas: &[f64]) -> Option<Self> {
        let normal = data.penalty()?;
        let free = normal.free_unknowns(lambdas)?;
        (free.len() * (weights.len() + normal.order()) <= MAX_NULL_ENTRIES).then_some(())?;
        let mut null_space = Array2::zeros((normal.order(), free.len()).f());
        free.iter().enumerate().for_each(|(k, &j)| null_space[(j, k)] = PIN);
        let pins = normal.diagonal_matrix(&null_space.sum_axis(Axis(1)));
        // A null vector that the pivoting has missed gives this factor an error of about 1.
        let factor =
            normal.factor(&pins, lambdas).filter(|factor| factor.error <= STATISTIC_TOLERANCE.sqrt())?;
        factor.inverse.apply(&mut null_space);
        let mut image = Array2::zeros((weights.len(), free.len()).f());
        let roots = weights.sqrt();
        for (mut image, vector) in image.columns_mut().into_iter().zip(null_space.columns()) {
            image.assign(&(data.rows.times(vector) * &roots));
        }
        let triangle = Backend::Faer.triangle(image, free.len(), true);
        let constant = 2.0 * triangle.diag().abs().ln().sum() - free.len() as f64 * PIN.ln();
        let rank = (normal.order() - free.len()) as f64;
        let at_unit_lambda = factor.log_determinant + constant - rank * lambdas[0].ln();
        constant.is_finite().then_some(Self { normal, pins, nullity: free.len(), constant, at_unit_lambda })
    }

    /// Returns ln det S′ + ln det NᵀGN, and the factor of S′.
    pub fn factor(&self, lambdas: &[f64]) -> Option<(f64, SelectedFactor)> {
        let factor = self.normal.factor(&self.pins, lambdas)?;
        Some((factor.log_determinant + self.constant, factor))
    }

    /// Returns ln det S′ + ln det NᵀGN, and a bound on its error.
    pub fn at(&self, lambdas: &[f64]) -> Option<(f64, f64)> {
        let rank = (self.normal.order() - self.nullity) as f64;
        match lambdas {
            [lambda] => Some((self.at_unit_lambda + rank * lambda.ln(), 0.0)),
            _ => self.factor(lambdas).map(|(log, factor)| (log, factor.error)),
        }
    }
}
