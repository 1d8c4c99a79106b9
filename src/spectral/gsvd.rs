//! The generalised SVD of the data and the penalty, in which regularisation multiplies each mode by a filter factor
//! (Hansen 1998, §2.1).
//!
//! The computed modes are exact for data and a penalty whose columns are each perturbed by a few rounding errors. With
//! D the column norms, that changes F·xₖ by ε‖D·xₖ‖. [`Gsvd::error`] bounds the effect at a given λ.

use std::sync::Arc;

use ndarray::concatenate;

use super::graded::{GradedSvd, is_uneven};
use super::reduction::Reduction;
use super::root::{Root, RootKind};
use crate::backend::{Backend, RANK_THRESHOLD, matmul, project_on_singular_vectors};
use crate::penalty::{Form, StandardForm};
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, is_wide};

/// If the norms of the columns differ by more than this factor, a standard SVD may miss a value that the graded one
/// resolves.
const UNEVEN_COLUMNS: f64 = 1e3;
/// Below this order, leaving out the vectors saves nothing.
const MIN_PROJECTED_ORDER: usize = 64;
/// The rank is clear if every nonzero value has a relative error below this.
const CLEAR_ERROR: f64 = 1e-3;

/// The backward error of a QR factorisation and an SVD, relative to a column. It is measured at a few ε.
pub(crate) const BACKWARD_ERROR: f64 = 16.0 * ROUNDOFF;

/// Statistics are promised to 10⁻⁶. Each is a product or a quotient of a few quantities, which must each have this
/// accuracy.
pub(crate) const STATISTIC_TOLERANCE: f64 = 2e-7;

/// λ is kept above this multiple of the squared terms of a mode, so that κ stays below 10¹³.
const SOLVABLE: f64 = 1e-25;

/// F·X = U and XᵀMX = diag(1/γ²), for the root F of the data. Then x = X·diag(f)·Uᵀy, with the
/// filter factors f = γ²/(γ² + λ).
#[derive(Clone, Debug, Default)]
pub(crate) struct Gsvd {
    /// γ²·2^−`exponent`, in decreasing order. It is ∞ in the null space of the penalty, and 0 in that of the data.
    pub values: Array1<f64>,
    pub exponent: i32,
    /// U.
    pub left: Array2<f64>,
    /// X. Its columns are zero where γ = 0.
    pub right: Array2<f64>,
    /// V and its standard form, if V does not span all the penalised directions.
    pub row_space: Option<Arc<(Array2<f64>, Reduction)>>,
    /// Σ Mⱼⱼxⱼ²/(xᵀMx) for each mode, unless M is diagonal.
    pub sizes: Option<Array1<f64>>,
    pub errors: RoundingErrors,
    /// The least λ, in the units of `values`, at which the problem is sure to be solvable.
    pub floor: f64,
    /// ‖T‖ for the standard form x = Tz, if the penalty is a positive diagonal.
    pub stretch: Option<f64>,
    /// The norm of the longest column of F·T.
    pub longest_column: f64,
    /// Whether the modes come from the banded standard form, and the dense one may be more accurate at small λ.
    pub is_provisional: bool,
}

/// Bounds on the rounding errors of each mode.
#[derive(Clone, Debug, Default)]
pub(crate) struct RoundingErrors {
    /// The error of its column of F·X.
    pub data: Array1<f64>,
    /// The additional error of its value, in the units of the values. For a value of 0, this bounds the true value.
    pub values: Array1<f64>,
    /// The relative error of its penalty.
    pub penalty: Array1<f64>,
    /// The size of the terms that cancel in the null space of the data, in the units of γ.
    pub null_terms: f64,
    /// Whether a value of 0 may be the underflow of one that the data does resolve.
    pub may_underflow: bool,
}

/// Returns the filter factor γ²/(γ² + λ) and its complement λ/(γ² + λ), both without cancellation.
pub(crate) fn filter(value: f64, lambda: f64) -> (f64, f64) {
    match value / (value + lambda) {
        _ if value == 0.0 => (0.0, 1.0),
        _ if value == f64::INFINITY => (1.0, 0.0),
        _ if lambda == f64::INFINITY => (0.0, 1.0),
        kept => (kept, lambda / (value + lambda)),
    }
}

/// Returns the error for a statistic that cannot be computed to 6 digits.
pub(crate) fn inaccurate(lambda: f64) -> Error {
    ill_conditioned!(
        "at `lambda` = {lambda:?} the problem is too ill conditioned to give this statistic to 6 digits"
    )
    .needs_larger_lambda()
}

impl Gsvd {
    pub fn new(root: &Root, penalty: Form<'_>, backend: Backend) -> Result<Self> {
        let modes = Self::provisional(root, penalty, backend)?;
        if modes.is_provisional { Self::in_dense_form(root, penalty, backend) } else { Ok(modes) }
    }

    /// As [`new`](Self::new), but the modes may be [provisional](Self::is_provisional). On 100×3,000 decay curves with
    /// differences, a tuned solve then takes 0.03 s in place of 10 s.
    pub fn provisional(root: &Root, penalty: Form<'_>, backend: Backend) -> Result<Self> {
        let (p, n) = root.matrix.dim();
        if is_wide(p, n)
            && root.basis.is_none()
            && let Some(modes) = Self::of_wide(root, penalty, backend)?
        {
            if penalty.is_diagonal() || n > MAX_PRIMAL_ORDER {
                return Ok(modes);
            }
            // Graded columns can hide modes from the banded form that the dense one resolves.
            if modes.floor == 0.0 || !is_uneven(&root.sizes(), UNEVEN_COLUMNS) {
                return Ok(Self { is_provisional: modes.error(0.0) > STATISTIC_TOLERANCE, ..modes });
            }
        }
        Self::in_dense_form(root, penalty, backend)
    }

    /// Decomposes in O(n³), whatever the shape of the root.
    pub fn in_dense_form(root: &Root, penalty: Form<'_>, backend: Backend) -> Result<Self> {
        Self::in_form(root, penalty, root.standard_form(penalty, backend)?, backend)
    }

    /// Decomposes a root of p rows in O(p²n). Returns `None` unless the penalty is diagonal or banded.
    pub fn of_wide(root: &Root, penalty: Form<'_>, backend: Backend) -> Result<Option<Self>> {
        match StandardForm::of_wide(penalty, &root.sizes(), root.matrix.nrows()) {
            Some(form) => Self::in_form(root, penalty, form, backend).map(Some),
            None if penalty.is_diagonal() => Err(Error::shared_null_vector()),
            None => Ok(None),
        }
    }

    fn in_form(root: &Root, penalty: Form<'_>, form: StandardForm, backend: Backend) -> Result<Self> {
        let reduction = Reduction::new(root, form, backend)?;
        let form = &reduction.form;
        let free = reduction.free();
        let e = reduction.exponent;
        let GradedSvd { left, mut values, right, tops, terms, null_terms } =
            GradedSvd::new(reduction.matrix(), &reduction.terms, backend)?;
        let floor = drop_unresolved(&mut values, &terms);
        let resolved: Vec<usize> = (0..values.len()).filter(|&k| values[k] > 0.0).collect();
        let row_space = (resolved.len() < right.nrows()).then(|| right.select(Axis(1), &resolved));
        let z = right.scale_columns(&values.mapv(|value| if value > 0.0 { value.recip() } else { 0.0 }));

        let through_standard_form = with_free_modes(free, 0.0, scaled_norms(&reduction.terms, &z));
        let right = reduction.right(z);

        let gram = if let RootKind::Gram { inverse_error, .. } = root.source { inverse_error } else { 0.0 };
        let value_error = |k: usize| match values[k] {
            // A direction that a refined basis does not resolve is dependent to 28 digits, and counts as exactly
            // dependent.
            0.0 if root.basis.is_some() => 0.0,
            0.0 => (RANK_THRESHOLD * terms[k]).powi(2),
            value => (BACKWARD_ERROR * tops[k] + gram * value) * value,
        };
        // ‖Lx‖ = 1/γ has the error ε‖D·x‖, or for a quadratic penalty its square has the error ε‖D·x‖². The errors of
        // the unpenalised modes add to that.
        let reach = scaled_norms(&form.sizes, &right).mapv(|size| scalbn(size, e));
        let free_reach = max_abs(&reach.slice(s![..free]));
        let penalty_error = |(&value, &reach): (&f64, &f64)| {
            BACKWARD_ERROR * value * (reach + free_reach) * if form.is_squared { value * reach } else { 1.0 }
        };
        let mut data = scaled_norms(&root.sizes(), &right);
        data.zip_mut_with(&through_standard_form, |terms, &more| *terms = BACKWARD_ERROR * terms.max(more));
        data.slice_mut(s![..free]).mapv_inplace(|error| error + gram);
        let dropped_terms = values.iter().zip(&terms).filter(|(value, _)| **value == 0.0);
        let errors = RoundingErrors {
            data,
            values: with_free_modes(free, 0.0, (0..values.len()).map(value_error).collect()),
            penalty: with_free_modes(
                free,
                0.0,
                values.iter().zip(reach.slice(s![free..])).map(penalty_error).collect(),
            ),
            null_terms: dropped_terms.fold(null_terms, |top, (_, &terms)| top.max(terms)),
            may_underflow: values.iter().any(|&value| value == 0.0)
                && [&root.sizes(), &reduction.terms].iter().any(|sizes| is_uneven(sizes, SUMMABLE.sqrt())),
        };
        let sizes = (!penalty.is_diagonal()).then(|| {
            let x = root.basis.as_ref().map(|basis| matmul(basis.vectors.view(), right.view()));
            let x = x.as_ref().unwrap_or(&right);
            let unit = f64::from(e - form.exponent);
            let roots: Array1<f64> =
                penalty.log_diagonal(x.nrows()).iter().map(|log| (log + unit).exp2()).collect();
            (scaled_norms(&roots, x) * with_free_modes(free, 0.0, values.clone())).pow2()
        });
        Ok(Self {
            sizes,
            values: with_free_modes(free, f64::INFINITY, values.pow2()),
            exponent: 2 * (root.exponent + e - form.exponent),
            left: reduction.left(left),
            right,
            errors,
            floor,
            stretch: form.diagonal_norm().map(|norm| scalbn(norm, -e)),
            longest_column: max_abs(&reduction.terms),
            is_provisional: false,
            row_space: row_space.map(|row_space| Arc::new((row_space, reduction.without_matrix()))),
        })
    }

    /// Returns the singular values and Uᵀ·`targets` for ridge regression, in about half the time of [`new`](Self::new).
    /// The result has no U, no X and no error bounds, and serves only to choose λ. Returns `None` if this would be no
    /// faster, or would resolve fewer values.
    pub fn without_vectors(root: &Root, targets: &Array2<f64>) -> Result<Option<(Self, Array2<f64>)>> {
        let (p, q) = root.matrix.dim();
        let e = exponent(max_abs(&root.matrix)).unwrap_or(0);
        let is_uneven = is_uneven(&column_norms(&root.matrix), UNEVEN_COLUMNS);
        if p < MIN_PROJECTED_ORDER || 8 * targets.ncols() > p || (p == q && is_uneven) {
            return Ok(None);
        }
        let scaled = root.matrix.mapv(|value| scalbn(value, -e));
        let square = if p < q {
            Backend::Faer.triangle(scaled.reversed_axes(), p, true).reversed_axes()
        } else {
            scaled
        };
        let (mut values, coefficients) = project_on_singular_vectors(square, targets.clone())?;
        let terms = Array1::from_elem(p, values[0]);
        let modes = Self {
            floor: drop_unresolved(&mut values, &terms),
            values: values.pow2(),
            exponent: 2 * (root.exponent + e),
            left: Array2::zeros((0, p)),
            right: Array2::zeros((0, p)),
            ..Self::default()
        };
        Ok((modes.floor == 0.0 || !is_uneven).then_some((modes, coefficients)))
    }

    /// Returns λ in the units of `values`.
    pub fn scaled(&self, lambda: f64) -> f64 {
        scalbn(lambda, -self.exponent)
    }

    /// Refuses a λ so small that a value which has underflowed could affect the result.
    pub fn check_range(&self, lambda: f64) -> Result<()> {
        if self.errors.may_underflow && self.scaled(lambda) < SUMMABLE.recip() {
            return Err(Error::out_of_range(format_args!(
                "at `lambda` = {lambda:?} this statistic needs columns of `a` whose squares differ by more than an f64 can hold"
            )));
        }
        Ok(())
    }

    /// Returns the filter factors at a scaled λ.
    pub fn kept(&self, lambda: f64) -> Array1<f64> {
        self.values.mapv(|value| filter(value, lambda).0)
    }

    /// Returns the least and the greatest value that is positive and finite.
    pub fn span(&self) -> Option<(f64, f64)> {
        active_span(&self.values)
    }

    /// Returns the error that each mode adds to the fitted values at a scaled λ, if its coefficient in y is 1. The
    /// error of F·x is multiplied by the filter factor to this `power`.
    pub fn filtered_errors(&self, lambda: f64, power: f64) -> Array1<f64> {
        let RoundingErrors { data, values, penalty, .. } = &self.errors;
        let error = |(k, &value): (usize, &f64)| {
            let (kept, removed) = filter(value, lambda);
            // At λ = 0, an unresolved mode counts as exactly dependent.
            let of_value = if value + lambda == 0.0 { 0.0 } else { values[k] / (value + lambda).abs() };
            data[k] * if power == 1.0 { kept.abs() } else { kept.abs().powf(power) }
                + of_value
                + penalty[k] * removed.abs()
        };
        self.values.iter().enumerate().map(error).collect()
    }

    /// Returns the relative error of AᵀWA + λM along any direction, at a scaled λ. This bounds the errors of the
    /// degrees of freedom, the leverages and the posterior variances. The power is ½ because the columns of X·diag(f)^½
    /// are orthonormal in that matrix.
    pub fn error(&self, lambda: f64) -> f64 {
        self.filtered_errors(lambda, 0.5).fold(0.0, |top, &error| worst(top, error))
    }

    /// Returns the number of penalised modes that the data resolves, if a clear gap separates them from some that it
    /// does not.
    pub fn clear_rank(&self) -> Option<usize> {
        // The values of an ill-posed problem decay without a gap to the threshold, where their relative errors are near
        // 1.
        let is_clear = self.values.iter().any(|&value| value == 0.0) && self.error(0.0) < CLEAR_ERROR;
        is_clear.then(|| self.values.iter().filter(|value| value.is_normal()).count())
    }
}

/// Puts `count` copies of `filler`, for the unpenalised modes, before the entries of the penalised modes.
pub(super) fn with_free_modes(count: usize, filler: f64, penalised: Array1<f64>) -> Array1<f64> {
    concatenate![Axis(0), Array1::from_elem(count, filler), penalised]
}

/// Sets to zero the singular values that are below the rounding error of their `terms`, and returns the least safe λ.
fn drop_unresolved(values: &mut Array1<f64>, terms: &Array1<f64>) -> f64 {
    let mut floor = 0.0_f64;
    for (value, &terms) in values.iter_mut().zip(terms) {
        if value.powi(2) < SOLVABLE * terms.powi(2) {
            floor = floor.max(SOLVABLE * terms.powi(2));
        }
        if *value <= RANK_THRESHOLD * terms || value.powi(2) < f64::MIN_POSITIVE {
            *value = 0.0;
        }
    }
    floor
}

/// Returns the least and the greatest of the `values` that are positive and finite.
pub(crate) fn active_span<'v>(values: impl IntoIterator<Item = &'v f64>) -> Option<(f64, f64)> {
    let active = values.into_iter().filter(|&&value| value.is_normal() && value > 0.0);
    active.map(|&value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}
