//! The posterior of a Gaussian process (Rasmussen and Williams 2006, §2.2). The function has the prior covariance
//! σ²A/λ and the noise σ²L. With S = A + λL, a value with the prior variance σ²c/λ and the covariances σ²k/λ has the
//! posterior variance σ²(c − kᵀS⁻¹k)/λ.
//!
//! Cholesky's method is exact for a scaled S whose entries have moved by δ, and that moves kᵀS⁻¹k by about
//! δ‖S⁻¹k‖² ≤ δ‖S⁻¹‖·kᵀS⁻¹k. Where that is too much, S⁻¹k is refined.

use std::fmt::Display;
use std::sync::OnceLock;

use crate::backend::{Inverse, Triangular, inverse_upper, matmul, solve_upper_transposed};
use crate::direct::cholesky;
use crate::kernel::{Precision, ScaledMatrix, extended_dot};
use crate::plan::{Driver, Output, Request};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, ShiftedSystem, Targets};
use crate::refine::{entry_error, inverse_norm};
use crate::solution::Answer;
use crate::spectral::{STATISTIC_TOLERANCE, inaccurate};

/// A refined S⁻¹k has at least this accuracy, and is kept in two words, since nearly all of a product with it can
/// cancel.
const REFINED_TOLERANCE: f64 = 1e-15;
/// A mean that cancels to zero needs an absolute error of at most this fraction of max|y|.
const NEGLIGIBLE_MEAN: f64 = 1e-12;

/// The fewest new points that are solved for together.
const MIN_BLOCK: usize = 1024;
/// A covariance can cancel three digits of S⁻¹L, so solves are refined if the factor's error is above this.
const UNREFINED_ERROR: f64 = 1e-10;

pub(super) struct KernelFactor {
    /// The Cholesky factor of DSD, and the diagonal scaling D.
    triangle: Triangular,
    scale: Array2<f64>,
    /// δ‖S⁻¹‖.
    error: f64,
    /// λS⁻¹L, which is I − H transposed.
    removed: OnceLock<Array2<f64>>,
}

impl KernelFactor {
    pub fn new(system: ShiftedSystem<'_>, lambda: f64) -> Result<Self> {
        let (scaled, triangle) = cholesky::shifted_triangle(system, lambda)?;
        let n = system.a.nrows();
        let triangle = Triangular(triangle);
        // The row and column scalings are averaged, so that D is the same on both sides.
        let scale = |(i, _): (usize, usize)| {
            (f64::from(scaled.row_exponents[i] + scaled.column_exponents[i]) / 2.0).exp2()
        };
        let error = entry_error(n) * inverse_norm(&triangle, n);
        Ok(Self { triangle, scale: Array2::from_shape_fn((n, 1), scale), error, removed: OnceLock::new() })
    }
}

pub(super) struct KernelPosterior<'p> {
    pub system: ShiftedSystem<'p>,
    pub lambda: f64,
    pub factor: &'p KernelFactor,
    /// The machine epsilon of the caller's entries.
    pub epsilon: f64,
}

impl KernelPosterior<'_> {
    fn l(&self) -> Array2<f64> {
        self.system.l.map_or_else(|| Array2::eye(self.system.a.nrows()), Matrix::to_array)
    }

    /// Returns L·`columns`.
    pub fn times_l(&self, columns: &Array2<f64>) -> Array2<f64> {
        self.system.l.map_or_else(|| columns.clone(), |l| matmul(l.to_array().view(), columns.view()))
    }

    fn refined(&self, columns: &Array2<f64>, output: Output) -> Result<Answer> {
        let driver = Driver::new(
            RealProblem::Shifted(self.system),
            Request::Auto,
            Some(REFINED_TOLERANCE),
            Purpose::Other,
        )?;
        driver.solve(&Targets::unchecked(Matrix::vectors(columns.view())), None, self.lambda, output)
    }

    /// Returns S⁻¹·`columns`.
    pub fn solve(&self, columns: Array2<f64>) -> Result<Array2<f64>> {
        if self.factor.error > UNREFINED_ERROR {
            return Ok(self.refined(&columns, Output::X)?.x);
        }
        let mut scaled = columns * &self.factor.scale;
        self.factor.triangle.apply(&mut scaled);
        Ok(scaled * &self.factor.scale)
    }

    /// Returns `cross`·S⁻¹y, where `weights` is S⁻¹y from [`solve`](Self::solve). At a small λ the weights are
    /// large and cancel, and the product is then formed in extended precision.
    pub fn means(&self, cross: Matrix<'_>, y: &Array2<f64>, weights: &Array2<f64>) -> Result<Array2<f64>> {
        // The error of the weights is relative to their norm in the scaled unknowns, so the rows are scaled to
        // match.
        let scale = self.factor.scale.column(0);
        let mut means = Array2::zeros((cross.nrows(), 1));
        let mut rows_norm = 0.0_f64;
        cross.for_each_block(|rows, block| {
            means.slice_mut(s![rows, ..]).assign(&matmul(block, weights.view()));
            rows_norm = rows_norm.hypot(norm(&(&block * &scale)));
        });
        let terms = rows_norm * norm(&(weights / &self.factor.scale));
        if self.factor.error.min(UNREFINED_ERROR) * terms <= STATISTIC_TOLERANCE * norm(&means) {
            return Ok(means);
        }
        let refined = self.refined(y, Output::Remainder)?;
        let error = refined.extended_error.max(Precision::DoubleDouble.roundoff()) * terms;
        let means = ScaledMatrix::from(cross).times(refined.into_extended().view(), Precision::DoubleDouble);
        let means = rounded(means.view());
        let allowed = (STATISTIC_TOLERANCE * norm(&means)).max(NEGLIGIBLE_MEAN * max_abs(y));
        if error <= allowed { Ok(means) } else { Err(inaccurate(self.lambda)) }
    }

    /// Returns cᵀAS⁻¹Lc, the variance of cᵀf over σ². Forming it from the entries of the covariance would cancel.
    pub fn variance_of(&self, c: &Array2<f64>) -> Result<f64> {
        let solved = self.refined(&self.times_l(c), Output::Remainder)?.into_extended();
        let image = ScaledMatrix::from(self.system.a).times(solved.view(), Precision::TripleDouble);
        let variance = inner(c.column(0), image.column(0));
        let prior = (c.column(0).abs() * aview1(&self.system.a.diagonal()).abs().sqrt()).sum().powi(2);
        Ok(self.checked("a", "the functional", variance * self.lambda, prior)? / self.lambda)
    }

    pub fn removed(&self) -> Result<&Array2<f64>> {
        threads::try_cached(&self.factor.removed, || self.solve(self.l() * self.lambda))
    }

    /// Returns m − tr H, if the factor gives it to 6 digits.
    pub fn residual_dof(&self) -> Result<Option<f64>> {
        if self.factor.error > STATISTIC_TOLERANCE {
            return Ok(None);
        }
        Ok(Some(match self.system.l {
            Some(_) => self.removed()?.diag().sum(),
            None => norm(
                &(inverse_upper(self.factor.triangle.0.view()) * &self.factor.scale * self.lambda.sqrt()),
            )
            .powi(2),
        }))
    }

    /// Returns the covariance of the function at the training points, over σ². It is AS⁻¹L = L − λLS⁻¹L. Each row
    /// takes the form whose left factor, A or λL, has the smaller diagonal entry, since that cancels less.
    pub fn covariance(&self) -> Result<Array2<f64>> {
        let a = self.system.a.to_array();
        let l = self.l();
        let removed = self.removed()?;
        let ratios = &a.diag() / &l.diag() / self.lambda;
        let by_kernel =
            ratios.iter().any(|&ratio| ratio < 1.0).then(|| matmul(a.view(), removed.view()) / self.lambda);
        let by_noise =
            if self.system.l.is_none() { l - removed } else { &l - matmul(l.view(), removed.view()) };
        let mut covariance = Array2::from_shape_fn(a.dim(), |(i, j)| {
            let place = if (ratios[i], i) < (ratios[j], j) { (i, j) } else { (j, i) };
            by_kernel.as_ref().filter(|_| ratios[place.0] < 1.0).unwrap_or(&by_noise)[place]
        });
        for (i, variance) in covariance.diag_mut().into_iter().enumerate() {
            *variance = self.checked("a", format_args!("point {i}"), *variance * self.lambda, a[(i, i)])?
                / self.lambda;
        }
        Ok(covariance)
    }

    /// Replaces a `variance` by 0 if it is negative by less than √ε times the `prior`, and fails if it is more
    /// negative. That margin allows the entries of a kernel to have only half their digits.
    fn checked(&self, name: &str, subject: impl Display, variance: f64, prior: f64) -> Result<f64> {
        if variance >= -self.epsilon.sqrt() * prior.abs() {
            return Ok(variance.max(0.0));
        }
        Err(indefinite!(
            None,
            "`{name}` gives {subject} a negative variance, so it does not come from a semidefinite kernel; compute every argument with the same kernel"
        ))
    }

    /// Returns c − kᵀS⁻¹k for each row k of `cross` and entry c of `prior`.
    pub fn unexplained(&self, cross: Matrix<'_>, prior: &ArrayRef1<f64>) -> Result<Array1<f64>> {
        let mut explained = Array1::zeros(prior.len());
        // A block as large as the factor keeps the solve at the speed of a matrix product.
        for rows in threads::blocks(0..cross.nrows(), cross.ncols().max(MIN_BLOCK)) {
            let mut columns = cross.rows(rows.clone()).to_array_any_order().reversed_axes();
            columns *= &self.factor.scale;
            solve_upper_transposed(self.factor.triangle.0.view(), columns.view_mut());
            let mut block = column_norms(&columns).pow2();
            let is_doubtful = |&k: &usize| {
                self.factor.error * block[k] > STATISTIC_TOLERANCE * (prior[rows.start + k] - block[k])
            };
            let doubtful: Vec<usize> = (0..rows.len()).filter(is_doubtful).collect();
            if !doubtful.is_empty() {
                let columns =
                    cross.rows(rows.clone()).to_array_any_order().select(Axis(0), &doubtful).reversed_axes();
                let solved = self.refined(&columns, Output::Remainder)?.into_extended();
                for (place, &k) in doubtful.iter().enumerate() {
                    block[k] = inner(columns.column(place), solved.column(place));
                }
            }
            explained.slice_mut(s![rows]).assign(&block);
        }
        (0..prior.len())
            .map(|k| {
                self.checked("prior_variances", format_args!("point {k}"), prior[k] - explained[k], prior[k])
            })
            .collect()
    }
}

fn inner(left: ArrayView1<'_, f64>, right: ArrayView1<'_, TripleDouble>) -> f64 {
    extended_dot(&right.to_vec(), &left.to_vec()).rounded()
}
