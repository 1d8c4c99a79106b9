//! Coordinates in which the penalty is ‖z‖²: x = Tz + Nc, where it does not see N.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::{Form, Term};
use crate::backend::{Backend, matmul};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::{max_abs, nearest_exponent, times_power_of_two};

/// For the penalty divided by 4^`exponent`.
pub(crate) struct StandardForm {
    transform: Transform,
    pub(crate) null_space: Array2<f64>,
    pub(crate) exponent: i32,
}

enum Transform {
    /// Column k of T has the one entry `factors[k]`, in row `rows[k]`.
    Diagonal {
        rows: Vec<usize>,
        factors: Array1<f64>,
    },
    Dense(Array2<f64>),
}

impl StandardForm {
    pub(crate) fn new(form: Form<'_>, n: usize, backend: Backend) -> Result<Self> {
        let logs = form.log_diagonal(n);
        let exponent = nearest_exponent(logs.iter().copied().fold(f64::NEG_INFINITY, f64::max)).unwrap_or(0);
        // A unit diagonal makes the rank independent of the units of x.
        let own: Vec<i32> = logs.iter().map(|&log| -nearest_exponent(log).unwrap_or(exponent)).collect();
        let back: Array1<f64> = own.iter().map(|e| times_power_of_two(1.0, e + exponent)).collect();
        let term = Term::new(form, 1.0, &own);
        if let Some(diagonal) = term.diagonal() {
            let (rows, free): (Vec<usize>, Vec<usize>) = (0..n).partition(|&j| diagonal[j] > 0.0);

            let factors = rows.iter().map(|&j| back[j] / diagonal[j].sqrt()).collect();
            let null_space = Array2::from_shape_fn((n, free.len()), |(j, k)| f64::from(j == free[k]));
            return Ok(Self { transform: Transform::Diagonal { rows, factors }, null_space, exponent });
        }
        let root = term.root(backend)?.ok_or_else(|| {
            Error::new(
                ErrorKind::NotPositiveDefinite { pivot: None },
                "the `penalty` matrix M is indefinite, so not every λ has a solution; solve at one λ instead",
            )
        })?;
        let (_, values, vectors) = backend.svd(root)?;
        let rank = match form {
            Form::Difference(differences) => differences.rank(n),
            _ => {
                let noise = if let Form::Quadratic(m) = form {
                    (m.epsilon() * (16 + n) as f64).sqrt()
                } else {
                    1e-14
                };
                values.iter().filter(|&&value| value > noise * max_abs(&values)).count()
            }
        };
        let vectors = vectors * back.insert_axis(Axis(1));
        let transform = Transform::Dense(&vectors.slice(s![.., ..rank]) / &values.slice(s![..rank]));
        Ok(Self { transform, null_space: vectors.slice(s![.., rank..]).to_owned(), exponent })
    }

    /// `matrix`·T.
    pub(crate) fn after(&self, matrix: ArrayView2<'_, f64>) -> Array2<f64> {
        match &self.transform {
            Transform::Diagonal { rows, factors } if rows.len() == matrix.ncols() => &matrix * factors,
            Transform::Diagonal { rows, factors } => matrix.select(Axis(1), rows) * factors,
            Transform::Dense(transform) => matmul(matrix, transform.view()),
        }
    }

    /// T·`z`.
    pub(crate) fn times(&self, z: Array2<f64>) -> Array2<f64> {
        match &self.transform {
            Transform::Diagonal { rows, factors } if rows.len() == self.null_space.nrows() => {
                z * factors.view().insert_axis(Axis(1))
            }
            Transform::Diagonal { rows, factors } => {
                let mut x = Array2::zeros((self.null_space.nrows(), z.ncols()));
                rows.iter().enumerate().for_each(|(k, &j)| x.row_mut(j).scaled_add(factors[k], &z.row(k)));
                x
            }
            Transform::Dense(transform) => matmul(transform.view(), z.view()),
        }
    }

    /// ‖T‖, if T is diagonal and invertible.
    pub(crate) fn diagonal_norm(&self) -> Option<f64> {
        match &self.transform {
            Transform::Diagonal { factors, .. } if self.null_space.is_empty() => Some(max_abs(factors)),
            _ => None,
        }
    }
}
