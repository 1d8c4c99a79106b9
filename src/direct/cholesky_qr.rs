//! Shifted Cholesky QR (Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa 2020), on only the columns that need it.
//!
//! For H = KᵀK, the factor R of the Gram matrix errs by ε·κ². The columns of Q = K·R⁻¹ are then far better conditioned than
//! those of K, so the factor R′ of their Gram matrix gives R′·R with the errors of QR. The leading columns of Q are
//! orthonormal already, as far as K's are well conditioned, and are never formed.
//!
//! At κ = 10⁸ it makes a solve about twice as fast as reflections do at 20,000×500.

use super::attempt::{Attempt, Factored};
use super::cholesky;
use crate::backend::{
    Part, Triangular, add_partial_product, inverse_upper, solve_upper, solve_upper_transposed,
};
use crate::prelude::*;
use crate::refine::ErrorModel;
use crate::solution::Method;
use crate::system::{NormalMatrix, RootProducts};

/// The errors of a Gram matrix with a unit diagonal are independent, so their 2-norm is about ε·√‖H‖₁. A shift of these
/// multiples of that makes it positive definite.
const SHIFTS: [f64; 2] = [8.0, 1024.0];
/// With eight normal probes Z, ‖E‖ exceeds twice the Frobenius norm of E·Z with a chance of 10⁻⁵, and twenty times that again
/// with one of 10⁻¹⁵. Only then could a factor that is trusted fail to contract.
const PROBES: usize = 8;
const PROBE_MARGIN: f64 = 2.0;
/// The most that the corrected factor may be expected to err by.
const MAX_DEFECT: f64 = 1e-4;
/// The ‖H⁻¹‖ that is allowed for where the penalty gives no smaller bound.
const MAX_INVERSE_NORM: f64 = 1e22;
/// What a step of refinement costs for each entry of K and each target, in multiply-adds of a matrix product.
const STEP_COST: f64 = 60.0;
/// The factor by which refinement must shrink the error.
const GOAL: f64 = 1e-14;

/// Returns Cholesky's factor if rounding analysis shows that refinement converges with it, and otherwise the
/// corrected factor. The number of `targets` decides how much correction pays.
pub(crate) fn of_normal(normal: NormalMatrix<'_>, targets: usize) -> Attempt<'_> {
    let first = match cholesky::factor(normal.clone(), ErrorModel::Gram) {
        Ok(solver) if solver.is_trusted() => return Ok(Some(Factored::of_normal(solver, Method::Cholesky))),
        Ok(solver) => solver.inverse.factor.triangle().cloned(),
        Err(_) => None,
    };
    Ok(normal.has_root_products().then(|| corrected(normal, first, targets)).flatten())
}

/// Corrects the `first` factor, or a shifted one if the Gram matrix has none. `None` unless the defect is
/// small.
fn corrected(normal: NormalMatrix<'_>, first: Option<Array2<f64>>, targets: usize) -> Option<Factored<'_>> {
    let mut matrix = Some(normal.matrix());
    let rounding = ROUNDOFF * one_norm(matrix.as_ref()?).sqrt();
    let least_shift =
        normal.term.diagonal().and_then(|shifts| shifts.into_iter().reduce(f64::min)).unwrap_or(0.0);
    let inverse_norm = least_shift.recip().min(MAX_INVERSE_NORM);
    let shifted = |multiple: &f64| {
        let mut shifted = matrix.take().unwrap_or_else(|| normal.matrix());
        shifted.diag_mut().mapv_inplace(|square| square + multiple * rounding);
        let triangle = normal.backend().cholesky(shifted).ok()?;
        Some((
            leading_columns(&triangle, multiple * rounding, multiple * rounding * inverse_norm, targets),
            triangle,
        ))
    };
    let (leading, mut triangle) = match first {
        Some(triangle) => (leading_columns(&triangle, rounding, 1.0, targets), triangle),
        None => SHIFTS.iter().find_map(shifted)?,
    };
    let method = if leading < normal.order() { Method::Qr } else { Method::Cholesky };
    if method == Method::Qr {
        orthogonalize(&normal, &mut triangle, leading)?;
    }
    let error_model = ErrorModel::Measured(defect(&normal, &triangle));
    normal.with_inverse(Box::new(Triangular(triangle)), error_model).factored_if_trusted(method)
}

/// Normal random vectors. The probes that chose a factor must not also measure it, so each use has its own
/// `seed`.
fn probes(order: usize, seed: u64) -> Array2<f64> {
    Array2::from_shape_simple_fn((order, PROBES).f(), normal_numbers(seed))
}

/// How many columns to leave as they are, if the Gram matrix has this `error`. More make the second pass cheaper, and
/// refinement slower. `condition` bounds κ(Q)².
fn leading_columns(triangle: &Array2<f64>, error: f64, condition: f64, targets: usize) -> usize {
    let n = triangle.nrows();
    let mut images = probes(n, 0);
    solve_upper_transposed(triangle.view(), images.view_mut());
    // The first k rows of R⁻ᵀZ depend on the leading block R₁ alone, and their squares estimate ‖R₁⁻¹‖².
    let defects = images.rows().into_iter().scan(0.0, |of_leading, row| {
        *of_leading += error * row.dot(&row) / PROBES as f64;
        // The other columns have a part of about the root of that along the leading ones, and are nearly dependent.
        Some(*of_leading * (1.0 + *of_leading * condition))
    });
    let cost = |leading: usize, defect: f64| {
        (n * n - leading * leading) as f64 + STEP_COST * (n * targets) as f64 * GOAL.ln() / defect.ln()
    };
    let choices = (1..).zip(defects).take_while(|&(_, defect)| defect <= MAX_DEFECT);
    choices.min_by(|a, b| cost(a.0, a.1).total_cmp(&cost(b.0, b.1))).map_or(0, |(leading, _)| leading)
}

/// R ← R′·R. With Q = [Q₁ T] and U = Q₁ᵀT, R′ = [I U; 0 V], where VᵀV = TᵀT − UᵀU. `None` if that is not positive definite.
fn orthogonalize(normal: &NormalMatrix<'_>, triangle: &mut Array2<f64>, leading: usize) -> Option<()> {
    let n = normal.order();
    let (corner, mut beside, mut last) = triangle.multi_slice_mut((
        s![..leading, ..leading],
        s![..leading, leading..],
        s![leading.., leading..],
    ));
    // The trailing columns X of R⁻¹, for which T = K·X.
    let mut x = Array2::zeros((n, n - leading).f());
    let (mut top, mut bottom) = x.view_mut().split_at(Axis(0), leading);
    bottom.assign(&inverse_upper(last.view()));
    add_partial_product(top.view_mut(), Part::Whole, -1.0, beside.view(), bottom.view(), Part::Upper, true);
    solve_upper(corner.view(), top);

    let RootProducts { cross: mut u, mut gram } = normal.root_products(&x, leading);
    solve_upper_transposed(corner.view(), u.view_mut());
    add_partial_product(gram.view_mut(), Part::Lower, -1.0, u.t(), u.view(), Part::Whole, true);
    let v = max_abs(&gram).is_finite().then(|| normal.backend().cholesky(gram).ok())??;
    add_partial_product(beside.view_mut(), Part::Whole, 1.0, u.view(), last.view(), Part::Upper, true);
    let mut product = Array2::zeros(last.dim());
    add_partial_product(product.view_mut(), Part::Upper, 1.0, v.view(), last.view(), Part::Upper, true);
    last.assign(&product);
    Some(())
}

/// A bound on ‖I − R⁻ᵀHR⁻¹‖, from products with K.
fn defect(normal: &NormalMatrix<'_>, triangle: &Array2<f64>) -> f64 {
    let probes = probes(normal.order(), 1);
    let mut directions = probes.clone();
    solve_upper(triangle.view(), directions.view_mut());
    let mut images = normal.root_products(&directions, normal.order()).cross;
    solve_upper_transposed(triangle.view(), images.view_mut());
    PROBE_MARGIN * norm(&(images - probes))
}
