//! A root T of H⁻¹ = TTᵀ, for H = AᵀWA + λM, from the inverse of a triangular factor R.
//!
//! If RᵀR is H to a relative error δ along every direction, so is each variance. Where rounding analysis does not
//! show δ to be small enough, TᵀHT is formed with H in extended precision. It is near I, so its own factor is
//! accurate and corrects T, as in Cholesky QR done twice (Yamamoto and others 2015).

use crate::backend::{inverse_upper, matmul};
use crate::kernel::Precision;
use crate::plan::{Driver, Request};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression};
use crate::refine::NormalSolver;
use crate::spectral::{STATISTIC_TOLERANCE, inaccurate};
use crate::system::{Equations, NormalEquations};

pub(crate) struct InverseRoot {
    /// T, and the powers of two that its rows are still to be multiplied by.
    pub matrix: Array2<f64>,
    pub exponents: Vec<i32>,
    /// The diagonals of H⁻¹AᵀWA and of λH⁻¹M, which add up to 1.
    pub kept: Array1<f64>,
    pub removed: Array1<f64>,
    /// The errors of those entries are at most about these, and are often far less.
    pub share_errors: Array1<f64>,
    /// δ.
    pub error: f64,
}

pub(crate) fn infinite_variance() -> Error {
    ill_conditioned!(
        "at `lambda` = 0 the data alone does not determine x, so its variance is infinite; use λ > 0"
    )
}

impl InverseRoot {
    pub fn new(problem: Regression<'_>, lambda: f64) -> Result<Self> {
        check::order("a", problem.a.ncols(), 1)?;
        let driver = Driver::new(RealProblem::Regression(problem), Request::Triangle, None, Purpose::Other)?;
        driver.first_success(lambda, |factored, _| Self::of_factor(factored.normal()?))?.ok_or_else(|| {
            match lambda {
                0.0 => infinite_variance(),
                _ => inaccurate(lambda),
            }
        })
    }

    fn of_factor(NormalSolver { normal, inverse, .. }: &NormalSolver<'_>) -> Option<Self> {
        let mut matrix = inverse_upper(inverse.factor.triangle()?.view());
        let mut error = inverse.contraction;
        if !inverse.is_trusted() || error > STATISTIC_TOLERANCE {
            // After the correction, the error that remains is the rounding of HT and of its product with Tᵀ.
            error = f64::EPSILON * inverse.inverse_norm.sqrt();
            if error > STATISTIC_TOLERANCE {
                return None;
            }
            let equations = NormalEquations::homogeneous(normal, normal.order());
            let columns = matrix.mapv(TripleDouble::from);
            let near_one = -matmul(
                matrix.t(),
                equations.evaluate(columns.view(), 1.0, Precision::DoubleDouble).residual.view(),
            );
            let second = normal.backend().cholesky((&near_one + &near_one.t()) / 2.0).ok()?;
            matrix = matmul(matrix.view(), inverse_upper(second.view()).view());
        }
        // Each diagonal entry comes from the smaller of the two terms, in which less cancels.
        let diagonal_with =
            |term: &Array2<f64>| (matmul(term.view(), matrix.view()) * &matrix).sum_axis(Axis(1));
        let (mut removed, penalty) = match normal.term().diagonal().map(Array1::from) {
            Some(diagonal) => (column_norms(&matrix.t()).pow2() * &diagonal, diagonal),
            None => {
                let penalty = normal.penalty_matrix();
                (diagonal_with(&penalty), penalty.diag().to_owned())
            }
        };
        let has_less_data =
            Zip::from(&normal.column_sizes).and(&penalty).map_collect(|size, &penalty| size * size < penalty);
        let mut kept = 1.0 - &removed;
        if has_less_data.iter().any(|&is_less| is_less) {
            for (j, share) in
                diagonal_with(&normal.gram()).into_iter().enumerate().filter(|&(j, _)| has_less_data[j])
            {
                (kept[j], removed[j]) = (share, 1.0 - share);
            }
        }
        // A relative change δ of H moves entry j by up to δ·√(H⁻¹ⱼⱼ) times the root of the smaller term's diagonal entry.
        let smaller = Zip::from(&normal.column_sizes)
            .and(&penalty)
            .map_collect(|size, term| size.min(term.abs().sqrt()));
        let share_errors = column_norms(&matrix.t()) * smaller * (error + f64::EPSILON * norm(&matrix));
        let exponents = normal.exponents.iter().map(|e| e - normal.design.weight_exponent() / 2).collect();
        Some(Self { matrix, exponents, kept, removed, share_errors, error })
    }

    /// Returns `sigma` times the square roots of the diagonal of H⁻¹.
    pub fn deviations(&self, sigma: f64) -> Array1<f64> {
        column_norms(&self.times(sigma, None).t())
    }

    /// Returns `sigma`·T·`columns`, or without `columns` `sigma`·T.
    pub fn times(&self, sigma: f64, columns: Option<&Array2<f64>>) -> Array2<f64> {
        let mut product =
            columns.map_or_else(|| self.matrix.clone(), |columns| matmul(self.matrix.view(), columns.view()));
        let sigma = ScaledNumber::new(sigma);
        product.indexed_iter_mut().for_each(|((j, _), entry)| {
            *entry = scalbn(*entry * sigma.significand, sigma.exponent + self.exponents[j])
        });
        product
    }
}
