//! A penalty with its element type erased, and its checks.

use ndarray::{Array2, ShapeBuilder};

use super::Term;
use crate::error::{Error, Result};
use crate::kernel::RealMatrix;
use crate::problem::check;

/// Binomial coefficients stay exact well beyond this, and no higher order is of use.
const MAX_DIFFERENCE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    Identity,
    Diagonal(RealMatrix<'a>),
    /// diag(1/w), which is how weights appear in a wide problem's equations.
    Reciprocal(RealMatrix<'a>),
    NormOf(RealMatrix<'a>),
    Quadratic(RealMatrix<'a>),
    /// Neighbours are `stride` real numbers apart.
    Difference {
        order: usize,
        stride: usize,
    },
}

impl Form<'_> {
    pub(crate) fn check_shape(&self, n: usize) -> Result<()> {
        match *self {
            Self::Diagonal(d) if d.stored_dim().0 != n => Err(Error::invalid_argument(
                "penalty",
                format_args!(
                    "has length {}, but there are {n} unknowns; it needs one entry for each",
                    d.stored_dim().0
                ),
            )),
            Self::NormOf(l) if l.stored_dim().1 != n => Err(Error::invalid_argument(
                "penalty",
                format_args!(
                    "has {} columns, but there are {n} unknowns; L needs one for each",
                    l.stored_dim().1
                ),
            )),
            Self::NormOf(l) => check::size("penalty", &l),
            Self::Quadratic(m) => check::square("penalty", &m, n),
            Self::Difference { order, .. } if order > MAX_DIFFERENCE || order >= n.max(1) => {
                Err(Error::invalid_argument(
                    "penalty",
                    format_args!(
                        "takes differences of order {order} of {n} unknowns; the order must be less than that count, and at most {MAX_DIFFERENCE}"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_entries(&self) -> Result<()> {
        match self {
            Self::Diagonal(d) => check::nonnegative("penalty", d),
            Self::NormOf(l) => check::finite("penalty", l),
            Self::Quadratic(m) => {
                check::finite("penalty", m)?;
                check::symmetrize("penalty", &mut m.to_array(), m, "for ‖Lx‖² use `Penalty::norm_of`")
            }
            _ => Ok(()),
        }
    }

    /// log₂ √|Mⱼⱼ| for `n` real unknowns.
    pub(crate) fn log_diagonal(&self, n: usize) -> Vec<f64> {
        let half_log = |value: &f64| value.abs().log2() / 2.0;
        match *self {
            Self::Identity => vec![0.0; n],
            Self::Diagonal(d) => d.to_array().iter().map(half_log).collect(),
            Self::Reciprocal(w) => w.to_array().iter().map(|w| -half_log(w)).collect(),
            Self::NormOf(l) => l.column_log_norms(),
            Self::Quadratic(m) => m.to_array().diag().iter().map(half_log).collect(),
            Self::Difference { order, stride } => {
                let mut diagonal = vec![0.0; n];
                for_each_difference_entry(order, stride, n, |_, j, value| diagonal[j] += value * value);
                diagonal.iter().map(half_log).collect()
            }
        }
    }

    pub(super) fn unscaled_matrix(&self, n: usize, parts: usize) -> Result<Array2<f64>> {
        self.check_shape(n)?;
        check::order("n", n, parts)?;
        self.check_entries()?;
        let mut matrix = Array2::zeros((n * parts, n * parts).f());
        Term::new(*self, 1.0, &vec![0; n * parts]).add_to(&mut matrix);
        Ok(matrix)
    }
}

/// Visits the entries (row, column, value) of the difference matrix that are not zero, by rows.
pub(super) fn for_each_difference_entry(
    order: usize,
    stride: usize,
    n: usize,
    mut visit: impl FnMut(usize, usize, f64),
) {
    for row in 0..n.saturating_sub(order * stride) {
        let mut value = 1.0;
        for step in 0..=order {
            visit(row, row + step * stride, value);
            value = -value * (order - step) as f64 / (step + 1) as f64;
        }
    }
}
