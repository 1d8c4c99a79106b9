//! The generalised SVD of the data and the penalty, in which λ only filters each mode.

use ndarray::{Array1, Array2, ArrayView2, Axis, ShapeBuilder, concatenate, s};

use super::Pencil;
use crate::backend::{Backend, matmul, project_on_singular_vectors, solve_upper, stacked};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::{ROUNDOFF, column_norms, exponent, max_abs, times_power_of_two};
use crate::penalty::{Form, SHARED_NULL_VECTOR, StandardForm};
use crate::problem::ShiftedSystem;
use crate::refine::{RANK_THRESHOLD, Root, Source};

/// λ is kept above this share of a mode's squared terms, so that κ stays below 10¹³.
const SOLVABLE: f64 = 1e-25;

/// F·X = U and XᵀMX = diag(1/γ²), for the root F of the data. Then x = X·diag(f)·Uᵀy, with the
/// filter factors f = γ²/(γ² + λ).
#[derive(Clone, Debug)]
pub(crate) struct Modes {
    /// γ²·2^−`exponent`, falling. It is ∞ where the penalty is blind, and 0 where the data is.
    pub(crate) values: Array1<f64>,
    pub(crate) exponent: i32,
    /// U.
    pub(crate) left: Array2<f64>,
    /// X, with zero columns where γ is.
    pub(crate) right: Array2<f64>,
    /// The error of each column of F·X.
    pub(crate) errors: Array1<f64>,
    /// The least λ, in the units of `values`, at which the problem is sure to be solvable.
    pub(crate) floor: f64,
    /// For a diagonal penalty: ‖T‖ and the longest column of F·T, where x = Tz in standard form.
    pub(crate) stretch: Option<(f64, f64)>,
}

/// The share of a mode that λ keeps, and the share that it removes. Neither is found by subtraction.
pub(crate) fn filter(value: f64, lambda: f64) -> (f64, f64) {
    match value / (value + lambda) {
        _ if value == 0.0 => (0.0, 1.0),
        _ if value == f64::INFINITY => (1.0, 0.0),
        _ if lambda == f64::INFINITY => (0.0, 1.0),
        kept => (kept, lambda / (value + lambda)),
    }
}

impl Modes {
    pub(crate) fn new(root: &Root, penalty: Form<'_>, backend: Backend) -> Result<Self> {
        let (data, n) = (root.matrix.view(), root.matrix.ncols());
        let form = StandardForm::new(penalty, n, backend)?;
        let mut standard = form.after(data);
        let e = exponent(max_abs(&standard)).unwrap_or(0);
        standard.mapv_inplace(|value| times_power_of_two(value, -e));

        // The modes that the penalty leaves free come first, and the others are made orthogonal to them.
        let free = form.null_space.ncols();
        let split = Split::new(root, &form, backend)?;
        let rotated = split.as_ref().map(|split| matmul(split.rotation.view(), standard.view()));
        let penalised = rotated.as_ref().map_or(standard.view(), |rotated| rotated.slice(s![free.., ..]));
        let Decomposition { left, mut values, right, terms } = decompose(penalised, backend)?;

        let floor = drop_unresolved(&mut values, &terms);
        let reciprocals = values.mapv(|value| if value > 0.0 { value.recip() } else { 0.0 });
        let errors = match root.source {
            Source::Gram(_, error) => &terms * &reciprocals * (16.0 * ROUNDOFF) + error,
            _ => &terms * &reciprocals * (16.0 * ROUNDOFF),
        };
        let z = right * &reciprocals;
        let coupling = rotated.as_ref().map(|rotated| matmul(rotated.slice(s![..free, ..]), z.view()));
        let mut modes = Self {
            values: concatenate![Axis(0), Array1::from_elem(free, f64::INFINITY), values.pow2()],
            exponent: 2 * (root.exponent + e - form.exponent),
            left,
            right: form.times(z).mapv_into(|value| times_power_of_two(value, -e)),
            errors: concatenate![Axis(0), Array1::from_elem(free, 16.0 * ROUNDOFF), errors],
            floor,
            stretch: form
                .diagonal_norm()
                .map(|norm| (times_power_of_two(norm, -e), max_abs(&column_norms(&standard)))),
        };
        if let Some((Split { rotation, free_right }, coupling)) = split.zip(coupling) {
            let (free_left, others) = rotation.t().split_at(Axis(1), free);
            modes.left = concatenate![Axis(1), free_left, matmul(others, modes.left.view())];
            modes.right -= &matmul(free_right.view(), coupling.view());
            modes.right = concatenate![Axis(1), free_right, modes.right];
        }
        Ok(modes)
    }

    /// Ridge regression's values and Uᵀ·`targets`, which is all that most criteria need, in about half
    /// the time. There is no U and no X. `None` where that would not pay, or would resolve less.
    pub(crate) fn without_vectors(root: &Root, targets: &Array2<f64>) -> Result<Option<(Self, Array2<f64>)>> {
        let ((p, q), e) = (root.matrix.dim(), exponent(max_abs(&root.matrix)).unwrap_or(0));
        if p < 64 || 8 * targets.ncols() > p || (p == q && is_uneven(&column_norms(&root.matrix))) {
            return Ok(None);
        }
        let scaled = root.matrix.mapv(|value| times_power_of_two(value, -e));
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
            errors: Array1::zeros(p),
            stretch: None,
        };
        Ok(Some((modes, coefficients)))
    }

    /// For a semidefinite A, whose eigenvalues take the place of γ². There is no X, and U is
    /// orthonormal in the inner product of L·2^−e, where e is returned too.
    pub(crate) fn of_system(system: &ShiftedSystem<'_>) -> Result<(Self, i32)> {
        system.check_entries()?;
        let pencil = Pencil::of_system(system)?;
        let n = pencil.data.len();
        let (least, size) = (pencil.data.first().copied().unwrap_or(0.0), max_abs(&pencil.data));
        // A kernel is often computed with cancellation, so its entries are allowed half their digits.
        if least < -system.a.epsilon().sqrt() * size {
            return Err(Error::new(
                ErrorKind::NotPositiveDefinite { pivot: None },
                format_args!(
                    "`a` has the eigenvalue {:e}, but a path over λ needs it semidefinite; solve at one λ instead",
                    pencil.eigenvalues()[0]
                ),
            ));
        }
        let noise = (f64::EPSILON * size).max(-least);
        let modes = Self {
            values: pencil.data.slice(s![..;-1]).mapv(|value| if value > noise { value } else { 0.0 }),
            exponent: pencil.exponents.0 - pencil.exponents.1,
            left: pencil.vectors.slice(s![.., ..;-1]).to_owned(),
            right: Array2::zeros((0, n)),
            errors: Array1::zeros(n),
            floor: if least > 1e-12 * size { 0.0 } else { (1e-12 * size).max(10.0 * noise) },
            stretch: None,
        };
        Ok((modes, pencil.exponents.1))
    }

    /// λ in the units of `values`.
    pub(crate) fn scaled(&self, lambda: f64) -> f64 {
        times_power_of_two(lambda, -self.exponent)
    }

    /// The filter factors at a scaled λ.
    pub(crate) fn kept(&self, lambda: f64) -> Array1<f64> {
        self.values.mapv(|value| filter(value, lambda).0)
    }

    /// The least and the greatest value that λ acts on.
    pub(crate) fn span(&self) -> Option<(f64, f64)> {
        let active = self.values.iter().filter(|value| value.is_normal());
        active.map(|&value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

/// Zeroes the singular values that are lost in the rounding of their `terms`, and gives the floor of λ.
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

fn is_uneven(column_sizes: &Array1<f64>) -> bool {
    let largest = max_abs(column_sizes);
    column_sizes.iter().any(|&size| size > 0.0 && size < 1e-3 * largest)
}

/// A basis of the rows that starts with the free modes, and leaves out the intercept's.
struct Split {
    /// The basis vectors, in its rows.
    rotation: Array2<f64>,
    free_right: Array2<f64>,
}

impl Split {
    fn new(root: &Root, form: &StandardForm, backend: Backend) -> Result<Option<Self>> {
        let (p, free) = (root.matrix.nrows(), form.null_space.ncols());
        let constant = match &root.source {
            Source::Rows(Some(constant)) => (constant / max_abs(constant)).insert_axis(Axis(1)),
            _ if free == 0 => return Ok(None),
            _ => Array2::zeros((p, 0)),
        };
        let (first, last) = (constant.ncols(), constant.ncols() + free);
        let images = matmul(root.matrix.view(), form.null_space.view());
        let terms = column_norms(&matmul(root.matrix.abs().view(), form.null_space.abs().view()));
        let factored = backend.triangle(
            concatenate![
                Axis(1),
                constant,
                images / &terms.mapv(|t| t.max(f64::MIN_POSITIVE)),
                Array2::eye(p)
            ],
            p,
            true,
        );
        if last > p || (first..last).any(|k| factored[(k, k)].abs() <= 10.0 * RANK_THRESHOLD) {
            return Err(Error::new(ErrorKind::IllConditioned { suggested_lambda: None }, SHARED_NULL_VECTOR));
        }
        let mut inverse = Array2::eye(free);
        solve_upper(factored.slice(s![first..last, first..last]), inverse.view_mut());
        let free_right = matmul((&form.null_space / &terms).view(), inverse.view());
        Ok(Some(Self { rotation: factored.slice(s![first.., last..]).to_owned(), free_right }))
    }
}

/// An SVD with a square U.
struct Decomposition {
    left: Array2<f64>,
    values: Array1<f64>,
    right: Array2<f64>,
    /// The size of what cancels in each singular value.
    terms: Array1<f64>,
}

fn decompose(matrix: ArrayView2<'_, f64>, backend: Backend) -> Result<Decomposition> {
    let (p, q) = matrix.dim();
    if p < q {
        let triangle = backend.triangle(matrix.t().to_owned(), p, true);
        let (_, values, left) = backend.svd(triangle)?;
        let right = matmul(matrix.t(), (&left / &values.mapv(|value| value.max(1e-150))).view());
        return Ok(Decomposition { left, terms: Array1::from_elem(p, max_abs(&values)), values, right });
    }
    let square = stacked(matrix.t(), Array2::zeros((p - q, p).f()).view()).reversed_axes();
    let sizes = column_norms(&square);
    let (mut left, mut values, mut right) = backend.svd(square.clone())?;
    let mut terms = Array1::from_elem(p, max_abs(&values));
    if is_uneven(&sizes) {
        // The SVD's errors are relative to the largest column. Decomposing its weak part again
        // resolves the values that are small only because their columns are.
        let mut start = 0;
        while let Some(weak) = (start..q).find(|&j| values[j] < 1e-4 * values[start]) {
            let (u, v) = (left.slice(s![.., weak..]), right.slice(s![.., weak..]));
            let (turn_left, small, turn_right) =
                backend.svd(matmul(u.t(), matmul(square.view(), v).view()))?;
            let (u, v) = (matmul(u, turn_left.view()), matmul(v, turn_right.view()));
            terms.slice_mut(s![weak..]).assign(&column_norms(&(&v * &sizes.view().insert_axis(Axis(1)))));
            terms.slice_mut(s![weak..]).mapv_inplace(|terms| terms.max(small[0]));
            left.slice_mut(s![.., weak..]).assign(&u);
            right.slice_mut(s![.., weak..]).assign(&v);
            values.slice_mut(s![weak..]).assign(&small);
            start = weak;
        }
    }
    values.slice_mut(s![q..]).fill(0.0);
    terms.slice_mut(s![q..]).fill(0.0);
    Ok(Decomposition { left, values, right: right.slice_move(s![..q, ..]), terms })
}
