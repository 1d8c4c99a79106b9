//! Problems with their element type erased, and the checks that span several arguments.

use ndarray::Array2;

use super::check;
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::kernel::RealMatrix;
use crate::penalty::Form;

#[derive(Clone, Copy)]
pub enum Task<'a> {
    Regression(Regression<'a>),
    Shifted(ShiftedSystem<'a>),
}

#[derive(Clone, Copy)]
pub struct Regression<'a> {
    pub(crate) a: RealMatrix<'a>,
    pub(crate) penalty: Form<'a>,
    pub(crate) weights: Option<RealMatrix<'a>>,
    pub(crate) prior: Option<RealMatrix<'a>>,
    pub(crate) backend: Backend,
}

#[derive(Clone, Copy)]
pub struct ShiftedSystem<'a> {
    pub(crate) a: RealMatrix<'a>,
    pub(crate) l: Option<RealMatrix<'a>>,
    pub(crate) backend: Backend,
}

/// Right-hand sides that have passed their checks.
pub(crate) struct Targets<'y> {
    pub(crate) values: RealMatrix<'y>,
    /// log₂ of each one's norm.
    pub(crate) log_norms: Vec<f64>,
}

impl<'a> Task<'a> {
    pub(crate) fn a(&self) -> RealMatrix<'a> {
        match self {
            Self::Regression(problem) => problem.a,
            Self::Shifted(problem) => problem.a,
        }
    }

    pub(crate) fn check_lambda(&self, lambda: f64) -> Result<()> {
        check::finite_number("lambda", lambda)?;
        if lambda < 0.0 && matches!(self, Self::Regression(_)) {
            return Err(Error::invalid_argument(
                "lambda",
                format_args!(
                    "is {lambda:?}, but least squares needs λ ≥ 0; only a shifted system takes a negative λ"
                ),
            ));
        }
        Ok(())
    }

    /// Checks all but the entries of the large matrices, where the first pass shows NaN and ∞.
    pub(crate) fn check(&self, lambda: f64) -> Result<()> {
        self.check_lambda(lambda)?;
        match self {
            Self::Regression(problem) => problem.check(),
            Self::Shifted(problem) => problem.check_shapes(),
        }
    }

    pub(super) fn check_all(&self, lambda: f64) -> Result<()> {
        self.check(lambda)?;
        match self {
            Self::Regression(problem) => check::finite("a", &problem.a),
            Self::Shifted(problem) => problem.check_entries(),
        }
    }

    pub(crate) fn check_targets_shape(&self, y: &RealMatrix<'_>) -> Result<()> {
        check::length("y", y, self.a().stored_dim().0, "row")?;
        check::size("y", y)?;
        check::solution_size("y", &self.a(), y.ncols())
    }

    pub(crate) fn targets<'y>(&self, y: RealMatrix<'y>) -> Result<Targets<'y>> {
        self.check_targets_shape(&y)?;
        let log_norms = y.column_log_norms();
        if !log_norms.iter().all(|log| *log < f64::INFINITY) {
            check::finite("y", &y)?;
        }
        Ok(Targets { values: y, log_norms })
    }
}

impl<'y> Targets<'y> {
    pub(crate) fn unchecked(values: RealMatrix<'y>) -> Self {
        Self { values, log_norms: values.column_log_norms() }
    }

    pub(crate) fn column(&self, k: usize) -> Self {
        Self { values: self.values.columns(k..k + 1), log_norms: vec![self.log_norms[k]] }
    }
}

impl Regression<'_> {
    /// The real rows that have weight.
    pub(crate) fn observations(&self) -> usize {
        let Some(weights) = self.weights else { return self.a.nrows() };
        let mut count = 0;
        weights.for_each_block(|_, block| count += block.iter().filter(|&&weight| weight > 0.0).count());
        count
    }

    /// Whether to solve for one unknown a row, and so work with AAᴴ.
    ///
    /// That needs the inverse of the penalty. Very uneven diagonals make AD⁻¹Aᴴ ill conditioned
    /// where AᴴA + λD is not, so they take that road only when the other is too long.
    pub(crate) fn is_dual(&self) -> bool {
        self.a.nrows() < self.a.ncols()
            && match self.penalty {
                Form::Identity => true,
                Form::Diagonal(d) => {
                    let (least, greatest) = d.range();
                    let spread = if self.a.ncols() > 4096 { 1e100 } else { 1e4 };
                    least > 0.0 && greatest / least <= spread
                }
                _ => false,
            }
    }

    fn check(&self) -> Result<()> {
        let (m, n) = self.a.stored_dim();
        check::size("a", &self.a)?;
        check::solution_size("a", &self.a, 1)?;
        self.penalty.check_shape(n)?;
        check::order("a", if self.is_dual() { m } else { n }, self.a.parts())?;
        self.penalty.check_entries()?;
        if let Some(weights) = &self.weights {
            check::length("weights", weights, m, "row")?;
            check::nonnegative("weights", weights)?;
        }
        if let Some(prior) = &self.prior {
            check::length("prior", prior, n, "column")?;
            check::finite("prior", prior)?;
        }
        Ok(())
    }
}

impl ShiftedSystem<'_> {
    pub(crate) fn check_shapes(&self) -> Result<()> {
        let (m, n) = self.a.stored_dim();
        if m != n {
            return Err(Error::invalid_argument(
                "a",
                format_args!(
                    "is {m}×{n}, but A + λL needs a square A; for other shapes use `tikhonov_solve` or `LeastSquares`"
                ),
            ));
        }
        check::order("a", n, self.a.parts())?;
        self.l.map_or(Ok(()), |l| check::square("l", &l, n))
    }

    /// Makes `sum`, a scaled A + λL, exactly symmetric, or says which of A and L is not.
    pub(crate) fn symmetrize_sum(&self, sum: &mut Array2<f64>) -> Result<()> {
        if check::symmetrize("a", sum, &self.a, "").is_ok() {
            return Ok(());
        }
        // Where A and λL cancel, their rounding is large beside the sum.
        for (name, matrix) in [("a", Some(self.a)), ("l", self.l)] {
            if let Some(matrix) = matrix {
                check::symmetrize(
                    name,
                    &mut matrix.to_array_any_order(),
                    &matrix,
                    check::UNSYMMETRIC_REMEDY,
                )?;
            }
        }
        *sum = (&*sum + &sum.t()) / 2.0;
        Ok(())
    }

    pub(crate) fn check_entries(&self) -> Result<()> {
        check::finite("a", &self.a)?;
        self.l.map_or(Ok(()), |l| check::finite("l", &l))
    }
}
