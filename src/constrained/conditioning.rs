//! How nearly the rows of C depend on each other, and equivalent rows that do not.
//!
//! With rows of length 1, an x that violates Cx = d by v may be ‖v‖/σ from every point that meets it, for the least singular
//! value σ of C. For any regular T, the equalities TCx = Td are the same. T = Σ⁻¹Uᵀ makes their rows orthonormal, and it may
//! be rounded as long as the products TC and Td are not.

use super::equalities::Equalities;
use crate::backend::{Backend, RANK_THRESHOLD, singular_values};
use crate::kernel::{Precision, ScaledMatrix};
use crate::matrix::{ExactEntries, OwnedMatrix};
use crate::penalty::Form;
use crate::plan::{Driver, Output, Request};
use crate::prelude::*;
use crate::problem::{Purpose, Regression, Targets};

/// Rows with a least singular value above this serve as they are.
pub(super) const WELL_CONDITIONED: f64 = 1e-2;
/// The number of multiply-adds, about a second, up to which C is decomposed.
const MAX_WORK: f64 = 1e10;
/// The most entries of a C that is decomposed.
const MAX_ENTRIES: usize = 1 << 25;
/// The most multiply-adds for making the rows orthonormal, which takes products in extended
/// precision.
const MAX_ORTHONORMAL_WORK: f64 = 1e9;
/// Beyond this order, solves with a sparse C are quicker than its decomposition.
const QUICK_ORDER: usize = 512;
/// Rows that repeat others need λ > 0. A singular value σ below its root is then seen as λ/σ.
const SMALL_LAMBDA: f64 = 1e-20;
/// The number of random vectors in the inverse iteration.
const PROBES: usize = 2;
/// The relative error of its solves.
const PROBE_TOLERANCE: f64 = 1e-3;

impl Equalities<'_> {
    /// The singular values below this share of the largest are those of rows that repeat others, but for their rounding.
    fn rank_threshold(&self) -> f64 {
        RANK_THRESHOLD.max(2.0 * self.c.epsilon())
    }

    fn reciprocal_norms(&self) -> Array1<f64> {
        self.plain.norms.mapv(|norm| if norm.is_normal() { norm.recip() } else { 0.0 })
    }

    fn normalised_rows(&self) -> Array2<f64> {
        self.c.to_array().scale_rows(&self.reciprocal_norms())
    }

    /// The least singular value of C with rows of length 1, and at most 1. Rows that repeat others do not count.
    pub fn least_singular_value(&self) -> Result<f64> {
        let (p, n) = (self.c.nrows(), self.c.ncols());
        let order = p.min(n);
        if order <= 1 {
            return Ok(1.0);
        }
        let is_affordable = p.saturating_mul(n) <= MAX_ENTRIES && (p * n) as f64 * order as f64 <= MAX_WORK;
        if !is_affordable || (self.c.is_sparse() && order > QUICK_ORDER) {
            match self.least_by_inverse_iteration() {
                Some(least) => return Ok(least.min(1.0)),
                None if is_affordable => {}
                None => {
                    return Err(ill_conditioned!(
                        "rows of `c` are nearly dependent, and `c` is too large to make them orthogonal; drop the rows that nearly repeat others"
                    ));
                }
            }
        }
        let rows = self.normalised_rows();
        let values = singular_values(Backend::default().triangle(
            if p < n { rows.reversed_axes() } else { rows },
            order,
            true,
        ))?;
        Ok(values
            .iter()
            .copied()
            .filter(|&value| value > self.rank_threshold() * values[0])
            .fold(1.0, f64::min))
    }

    /// C⁺ magnifies the weakest direction of z = C⁺ᵀw most, so ‖z‖/‖C⁺z‖ is near the least singular value.
    fn least_by_inverse_iteration(&self) -> Option<f64> {
        // Powers of two keep rows exactly dependent.
        let scales = self.reciprocal_norms().mapv(|scale| exponent(scale).map_or(0.0, power_of_two));
        let rows = match self.c.is_sparse() {
            true => OwnedMatrix::of_entries((self.c.nrows(), self.c.ncols()), |visit| {
                self.c.for_each_entry(|i, j, value| visit(i, j, value * scales[i]))
            }),
            false => OwnedMatrix::Dense(self.c.to_array().scale_rows(&scales)),
        };
        let estimate = |request: Request, lambda: f64| {
            let probes = random_columns(self.c.ncols(), PROBES);
            let z = ridge_solution(rows.matrix().t(), &probes, request, lambda)?;
            let magnified = norm(&ridge_solution(rows.matrix(), &z, request, lambda)?);
            let least = if magnified > 0.0 { norm(&z) / magnified } else { 1.0 };
            // Otherwise a singular value that counts may hide behind λ, or one that does not count was found.
            (least > self.rank_threshold().max(lambda / RANK_THRESHOLD)).then_some(least)
        };
        estimate(Request::Band, 0.0)
            .or_else(|| estimate(Request::Band, SMALL_LAMBDA))
            .or_else(|| estimate(Request::Auto, 0.0))
    }

    /// TC in two words and Td, without the rows that repeat others. `None` if that would take too long.
    pub fn orthonormalised(&self) -> Result<Option<(ExactEntries, Array1<TripleDouble>)>> {
        let (p, n) = (self.c.nrows(), self.c.ncols());
        if (p as f64).powi(2) * p.max(n) as f64 > MAX_ORTHONORMAL_WORK || p * n > MAX_ENTRIES {
            return Ok(None);
        }
        let backend = Backend::default();
        let (_, values, left) =
            backend.svd(backend.triangle(self.normalised_rows().reversed_axes(), p, true))?;
        let rank = values.iter().filter(|&&value| value > self.rank_threshold() * values[0]).count();
        let transposed = &left.slice(s![.., ..rank]) / &values.slice(s![..rank])
            * self.reciprocal_norms().insert_axis(Axis(1));
        if !max_abs(&transposed).is_finite() {
            return Ok(None);
        }
        let columns = ScaledMatrix::from(self.c.t())
            .times(transposed.mapv(TripleDouble::from).view(), Precision::DoubleDouble);
        let d = ScaledMatrix::from(Matrix::dense(transposed.t()))
            .times(self.d.view().insert_axis(Axis(1)), Precision::DoubleDouble);
        let words = [TripleDouble::rounded, TripleDouble::remainder].map(|word| columns.t().mapv(word));
        Ok(Some((ExactEntries::Real(words.into()), d.remove_axis(Axis(1)))))
    }
}

/// Solves a ridge problem to a few digits. At λ = 0 the result is A⁺·`y`.
fn ridge_solution(a: Matrix<'_>, y: &Array2<f64>, request: Request, lambda: f64) -> Option<Array2<f64>> {
    let problem =
        Regression { a, penalty: Form::Identity, weights: None, prior: None, backend: Backend::default() }
            .real();
    let y = Targets::unchecked(Matrix::vectors(y.view()));
    let driver = Driver::new(problem, request, Some(PROBE_TOLERANCE), Purpose::Other).ok()?;
    let answer = driver.attempt(&y, lambda, Output::X).or_else(|| driver.extrapolated(&y, Output::X))?;
    Some(answer.x)
}
