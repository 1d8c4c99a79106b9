//! The eigenvalues of a Hermitian matrix, and the shifts that make it positive definite or well conditioned.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::pencil::Pencil;
use crate::backend::Backend;
use crate::matrix::Operand;
use crate::prelude::*;
use crate::problem::{Shifted, ShiftedSystem};

/// The shape of the surface xᴴAx.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Definiteness, Spectrum};
///
/// let spectrum = Spectrum::new(&array![[4.0_f64, 0.0], [0.0, -1.0]])?;
/// assert_eq!(spectrum.definiteness(), Definiteness::Saddle);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Definiteness {
    /// Every eigenvalue is positive: there is one minimum.
    Bowl,
    /// The least eigenvalue is zero to within rounding, so the minimum is not unique.
    Degenerate,
    /// An eigenvalue is negative, so there is no minimum. This includes a negative definite matrix.
    Saddle,
}

impl fmt::Display for Definiteness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The eigendecomposition A = QDQᴴ of a Hermitian matrix.
///
/// Each eigenvalue is accurate to about ε‖A‖, and one within n·ε‖A‖ of zero counts as zero, where ε
/// is that of the input's precision.
///
/// # Example: turn a saddle into a bowl
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Definiteness, Spectrum};
///
/// let spectrum = Spectrum::new(&array![[3.0, 0.0], [0.0, -1.0]])?;
/// assert_eq!(spectrum.definiteness(), Definiteness::Saddle);
/// assert_eq!(spectrum.shift_for_floor(0.5)?, 1.5);
/// assert_eq!(spectrum.shift_for_condition(5.0)?, 2.0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: read a spectrum
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Backend, Spectrum};
///
/// let spectrum = Spectrum::new(&array![[4.0_f64, 0.0], [0.0, -1.0]])?;
/// assert!(!spectrum.well_posedness(&array![1.0, 1.0], 1.0)?.exists());
/// let other = Spectrum::with_backend(&array![[-1.0, 0.0], [0.0, 4.0]], Backend::Faer)?;
/// assert_eq!(other.eigenvalues(), spectrum.eigenvalues());
/// assert_eq!(spectrum.eigenvalues()[0], -1.0);
/// assert_eq!(spectrum.eigenvectors().column(0).abs(), array![0.0, 1.0]);
/// assert_eq!(spectrum.condition_number(), 4.0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Spectrum<T> {
    values: Array1<f64>,
    /// The eigenvectors of the real form of A, in which each complex eigenvector appears twice.
    pub(crate) real_vectors: Arc<Array2<f64>>,
    pub(crate) epsilon: f64,
    element: PhantomData<T>,
}

impl<T: Scalar> Spectrum<T> {
    /// Decomposes `a`.
    ///
    /// See [the example](Self#example-turn-a-saddle-into-a-bowl).
    ///
    /// # Errors
    ///
    /// If `a` is empty, not square or not finite, or if it differs from a Hermitian matrix by more than rounding error.
    pub fn new<'a>(a: impl Into<Operand<'a, T>>) -> Result<Self> {
        Self::with_backend(a, Backend::default())
    }

    /// Decomposes `a` with the given library.
    ///
    /// See [the example](Self#example-read-a-spectrum).
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn with_backend<'a>(a: impl Into<Operand<'a, T>>, backend: Backend) -> Result<Self> {
        let system = Shifted::new(a).backend(backend).system()?;
        let (values, real_vectors) = decompose(&system)?;
        Ok(Self { values, real_vectors, epsilon: T::EPSILON, element: PhantomData })
    }

    /// The eigenvalues, in increasing order.
    ///
    /// See [the example](Self#example-read-a-spectrum).
    pub fn eigenvalues(&self) -> ArrayView1<'_, f64> {
        self.values.view()
    }

    /// Q, whose orthonormal columns follow the order of the eigenvalues.
    ///
    /// See [the example](Self#example-read-a-spectrum).
    pub fn eigenvectors(&self) -> Array2<T> {
        let n = self.values.len();
        let vectors = if T::PARTS == 1 {
            Arc::clone(&self.real_vectors)
        } else {
            complex_basis(&self.real_vectors).into()
        };
        Array2::from_shape_fn((n, n), |(i, j)| {
            T::from_parts(&[vectors[(T::PARTS * i, j)], vectors[(T::PARTS * (i + 1) - 1, j)]])
        })
    }

    /// The ratio of the largest to the least magnitude of an eigenvalue, or ∞ if the least counts as zero.
    ///
    /// See [the example](Self#example-read-a-spectrum).
    pub fn condition_number(&self) -> f64 {
        let least = self.values.fold(f64::INFINITY, |least, value| least.min(value.abs()));
        if least <= self.resolution() { f64::INFINITY } else { max_abs(&self.values) / least }
    }

    /// Whether xᴴAx has a unique minimum, many minima, or none.
    ///
    /// See [the example](Self#example-turn-a-saddle-into-a-bowl).
    pub fn definiteness(&self) -> Definiteness {
        match self.values[0] {
            least if least > self.resolution() => Definiteness::Bowl,
            least if least < -self.resolution() => Definiteness::Saddle,
            _ => Definiteness::Degenerate,
        }
    }

    /// The least λ ≥ 0 for which every eigenvalue of A + λI is at least `floor`: max(0, `floor` − σmin).
    ///
    /// See [the example](Self#example-turn-a-saddle-into-a-bowl).
    ///
    /// # Errors
    ///
    /// If `floor` or the answer is not finite.
    pub fn shift_for_floor(&self, floor: f64) -> Result<f64> {
        check::finite_number("floor", floor)?;
        finite_shift(floor - self.values[0])
    }

    /// The least λ ≥ 0 for which A + λI is positive definite, with a condition number of at most
    /// `condition`.
    ///
    /// See [the example](Self#example-turn-a-saddle-into-a-bowl).
    ///
    /// # Errors
    ///
    /// Unless `condition` is finite and above 1, and the answer is finite.
    pub fn shift_for_condition(&self, condition: f64) -> Result<f64> {
        if !(condition > 1.0 && condition.is_finite()) {
            return Err(invalid!("condition", "is {condition:?}, but must be finite and above 1"));
        }
        let (least, greatest) = (self.values[0], self.values[self.values.len() - 1]);
        let floor = (greatest / 2.0 - least / 2.0) / (condition - 1.0) * 2.0;
        // A floor below the rounding error of σmin would leave the shifted matrix singular.
        let visible = if least == 0.0 { f64::MIN_POSITIVE } else { -least * (2.0 * f64::EPSILON) };
        finite_shift(floor.max(visible) - least)
    }

    /// The size below which an eigenvalue counts as zero.
    pub(crate) fn resolution(&self) -> f64 {
        self.epsilon * self.values.len() as f64 * max_abs(&self.values)
    }
}

fn decompose(system: &ShiftedSystem<'_>) -> Result<(Array1<f64>, Arc<Array2<f64>>)> {
    check::square("a", &system.a, system.a.stored_dim().0)?;
    system.check_entries()?;
    if system.a.nrows() == 0 {
        return Err(invalid!("a", "is empty, so it has no eigenvalues"));
    }
    let pencil = Pencil::of_system(system)?;
    let values = pencil.eigenvalues().slice(s![..;system.a.parts()]).to_owned();
    if !max_abs(&values).is_finite() {
        return Err(Error::out_of_range("an eigenvalue of `a` is too large for an f64"));
    }
    Ok((values, pencil.vectors))
}

fn finite_shift(lambda: f64) -> Result<f64> {
    if lambda == f64::INFINITY {
        return Err(Error::out_of_range("the shift is too large for an f64"));
    }
    Ok(lambda.max(0.0))
}

/// Selects half of the columns, in their original order, and makes them orthonormal as complex vectors.
///
/// For a multiple eigenvalue the real solver may return any basis, so adjacent columns need not differ by the factor i.
/// Gram–Schmidt with pivoting finds independent ones.
fn complex_basis(real_vectors: &Array2<f64>) -> Array2<f64> {
    let mut rest = real_vectors.clone();
    let count = real_vectors.ncols() / 2;
    let mut chosen = Vec::new();
    for _ in 0..count {
        let norms = column_norms(&rest);
        let best = (0..norms.len()).fold(0, |best, j| if norms[j] > norms[best] { j } else { best });
        let vector = &rest.column(best) / norms[best];
        let turned =
            Array1::from_shape_fn(vector.len(), |i| if i % 2 == 0 { -vector[i + 1] } else { vector[i - 1] });
        for mut column in rest.axis_iter_mut(Axis(1)) {
            for direction in [&vector, &turned] {
                let overlap = column.dot(direction);
                column.scaled_add(-overlap, direction);
            }
        }
        chosen.push((best, vector));
    }
    chosen.sort_by_key(|(index, _)| *index);
    Array2::from_shape_fn((2 * count, count).f(), |(i, j)| chosen[j].1[i])
}
