//! What the problems have in common: their real form, and the checks that span several arguments.

use crate::backend::Backend;
use crate::penalty::Form;
use crate::prelude::*;

/// The number of multiply-adds up to which a dense method takes seconds at most.
const CHEAP_WORK: f64 = 3e10;
/// The order up to which the primal form of a wide problem takes seconds.
pub(crate) const MAX_PRIMAL_ORDER: usize = 4096;
/// A square matrix of this order costs a fraction of a second, however few the rows.
const CHEAP_ORDER: usize = 512;
/// Under a penalty that couples the unknowns, a Cholesky factor of order n is the quickest up to this many columns for each row.
const COUPLED_WIDENESS: usize = 6;
/// The largest ratio of two entries of a diagonal penalty at which the dual form is preferred. It raises κ by
/// up to two digits.
const EVEN_DIAGONAL: f64 = 1e4;

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "views only, and there is one for each call")]
pub enum RealProblem<'a> {
    Regression(Regression<'a>),
    Shifted(ShiftedSystem<'a>),
}

#[derive(Clone, Copy)]
pub struct Regression<'a> {
    pub(crate) a: Matrix<'a>,
    pub(crate) penalty: Form<'a>,
    pub(crate) weights: Option<Matrix<'a>>,
    pub(crate) prior: Option<Matrix<'a>>,
    pub(crate) backend: Backend,
}

#[derive(Clone, Copy)]
pub struct ShiftedSystem<'a> {
    pub(crate) a: Matrix<'a>,
    pub(crate) l: Option<Matrix<'a>>,
    pub(crate) backend: Backend,
}

/// Right-hand sides that have passed their checks.
pub(crate) struct Targets<'y> {
    pub values: Matrix<'y>,
    /// log₂ of each one's norm.
    pub log_norms: Vec<f64>,
}

impl<'a> RealProblem<'a> {
    pub(crate) fn a(&self) -> Matrix<'a> {
        match self {
            Self::Regression(problem) => problem.a,
            Self::Shifted(problem) => problem.a,
        }
    }

    /// Returns the argument name of the second matrix, L or M, and that matrix if the caller gave one.
    pub(crate) fn second(&self) -> (&'static str, Option<Matrix<'a>>) {
        match self {
            Self::Regression(problem) => ("penalty", problem.penalty.matrix()),
            Self::Shifted(system) => ("l", system.l),
        }
    }

    /// Refuses operators, for a method that reads the entries of the matrices.
    pub(crate) fn check_stored(&self, purpose: Purpose) -> Result<()> {
        let (name, second) = self.second();
        let stored = self
            .a()
            .check_stored("a")
            .and_then(|()| second.map_or(Ok(()), |second| second.check_stored(name)));
        stored.map_err(|error| self.advised(error, purpose))
    }

    pub(crate) fn check_lambda(&self, lambda: f64) -> Result<()> {
        check::finite_number("lambda", lambda)?;
        if lambda < 0.0 && matches!(self, Self::Regression(_)) {
            return Err(invalid!(
                "lambda",
                "is {lambda:?}, but least squares needs λ ≥ 0; only a shifted system takes a negative λ"
            ));
        }
        Ok(())
    }

    /// The checks for a direct solver. They skip the entries of the large matrices, since the first pass over
    /// those finds any NaN or ∞.
    pub(crate) fn check(&self, lambda: f64, purpose: Purpose) -> Result<()> {
        self.check_automatic(lambda, purpose)?;
        if self.is_wide() { self.check_dense(purpose) } else { Ok(()) }
    }

    /// As [`check`](Self::check), for the automatic choice, which forms no matrix of order n for a wide
    /// problem.
    pub(crate) fn check_automatic(&self, lambda: f64, purpose: Purpose) -> Result<()> {
        self.check_stored(purpose)?;
        self.check_lambda(lambda)?;
        self.check_shapes()?;
        if !(self.a().is_sparse() || self.is_wide()) {
            self.check_dense(purpose)?;
        }
        self.check_small_entries()
    }

    pub(crate) fn regression(&self) -> Option<&Regression<'a>> {
        if let Self::Regression(problem) = self { Some(problem) } else { None }
    }

    pub(crate) fn is_wide(&self) -> bool {
        self.regression().is_some_and(Regression::is_wide)
    }

    pub(crate) fn is_dual(&self) -> bool {
        self.regression().is_some_and(Regression::is_dual)
    }

    pub(crate) fn prior(&self) -> Option<Matrix<'a>> {
        self.regression()?.prior
    }

    /// The same problem, with tolerances and answers in the precision `epsilon`.
    pub(crate) fn with_epsilon(self, epsilon: f64) -> Self {
        let a = self.a().with_epsilon(epsilon);
        match self {
            Self::Regression(problem) => Self::Regression(Regression { a, ..problem }),
            Self::Shifted(system) => {
                Self::Shifted(ShiftedSystem { a, l: system.l.map(|l| l.with_epsilon(epsilon)), ..system })
            }
        }
    }

    pub(crate) fn has_operator(&self) -> bool {
        self.a().is_operator() || self.second().1.is_some_and(|second| second.is_operator())
    }

    /// The checks that precede the choice of a method. They limit the sides, since a method may keep numbers
    /// for each row.
    pub(crate) fn check_without_large_entries(&self, lambda: f64) -> Result<()> {
        self.check_lambda(lambda)?;
        self.check_shapes()?;
        check::sides("a", &self.a())?;
        if let (name, Some(second)) = self.second() {
            check::sides(name, &second)?;
        }
        self.check_small_entries()
    }

    /// All checks, for a solver that forms no matrix and so has no first pass.
    pub(crate) fn check_all(&self, lambda: f64) -> Result<()> {
        self.check_without_large_entries(lambda)?;
        self.check_large_entries()
    }

    fn check_large_entries(&self) -> Result<()> {
        match self {
            Self::Regression(problem) => check::finite("a", &problem.a),
            Self::Shifted(problem) => problem.check_entries(),
        }
    }

    fn check_shapes(&self) -> Result<()> {
        match self {
            Self::Regression(problem) => problem.check_shapes(),
            Self::Shifted(problem) => problem.check_shapes(),
        }
    }

    fn check_small_entries(&self) -> Result<()> {
        let Self::Regression(problem) = self else { return Ok(()) };
        problem.penalty.check_entries()?;
        problem.weights.map_or(Ok(()), |weights| check::nonnegative("weights", &weights))?;
        problem.prior.map_or(Ok(()), |prior| check::finite("prior", &prior))
    }

    /// The order of the matrix that a direct solver factors, in the caller's entries.
    pub(crate) fn order(&self) -> usize {
        let (m, n) = self.a().stored_dim();
        if self.is_dual() { m } else { n }
    }

    /// Checks the size limits of the dense methods, which read a sparse matrix as dense blocks.
    pub(crate) fn check_dense(&self, purpose: Purpose) -> Result<()> {
        check::order("a", self.order(), self.a().parts())
            .and_then(|()| check::dense_size("a", &self.a()))
            .map_err(|error| self.advised(error, purpose))
    }

    /// Whether a dense method would take seconds at most.
    pub(crate) fn is_cheap_as_dense(&self) -> bool {
        let a = self.a();
        a.nrows() as f64 * a.ncols() as f64 * (self.order() * a.parts()) as f64 <= CHEAP_WORK
    }

    pub(crate) fn check_targets_shape(&self, y: &Matrix<'_>) -> Result<()> {
        check::length("y", y, self.a().stored_dim().0, "row")?;
        check::size("y", y)?;
        check::solution_size("y", &self.a(), y.ncols())
    }

    pub(crate) fn targets<'y>(&self, y: Matrix<'y>) -> Result<Targets<'y>> {
        self.check_targets_shape(&y)?;
        let log_norms = y.column_log_norms();
        if !log_norms.iter().all(|log| *log < f64::INFINITY) {
            check::finite("y", &y)?;
        }
        Ok(Targets { values: y, log_norms })
    }
}

impl<'y> Targets<'y> {
    pub fn unchecked(values: Matrix<'y>) -> Self {
        Self { values, log_norms: values.column_log_norms() }
    }

    pub fn column(&self, k: usize) -> Self {
        Self { values: self.values.columns(k..k + 1), log_norms: vec![self.log_norms[k]] }
    }
}

/// Whether a matrix with a row and a column for each of the `n` unknowns would cost far more than the `m` rows.
pub(crate) fn is_wide(m: usize, n: usize) -> bool {
    n > m.saturating_mul(2).max(CHEAP_ORDER)
}

impl<'a> Regression<'a> {
    pub(crate) fn real(self) -> RealProblem<'a> {
        RealProblem::Regression(self)
    }

    /// The number of real rows with a positive weight.
    pub(crate) fn observations(&self) -> usize {
        let Some(weights) = self.weights else { return self.a.nrows() };
        let mut count = 0;
        weights.for_each_block(|_, block| count += block.iter().filter(|&&weight| weight > 0.0).count());
        count
    }

    /// Whether to solve for one unknown a row, and so work with AAᴴ.
    ///
    /// The dual form needs the inverse of the penalty. A very uneven diagonal D makes AD⁻¹Aᴴ ill conditioned
    /// where AᴴA + λD is not, so it gets the dual form only if the primal form is too large.
    pub(crate) fn is_dual(&self) -> bool {
        self.a.nrows() < self.a.ncols()
            && match self.penalty {
                Form::Identity => true,
                Form::Diagonal(d) => {
                    let (least, greatest) = d.range();
                    let spread = if self.a.ncols() > MAX_PRIMAL_ORDER { MULTIPLIABLE } else { EVEN_DIAGONAL };
                    least > 0.0 && greatest / least <= spread
                }
                _ => false,
            }
    }

    /// Whether the dual form does not apply, and yet a matrix of order n would be far larger than a dense A and
    /// its penalty.
    pub(crate) fn is_wide(&self) -> bool {
        let (m, n) = (self.a.nrows(), self.a.ncols());
        self.a.is_dense()
            && is_wide(m, n)
            && (self.penalty.is_diagonal() || n > MAX_PRIMAL_ORDER.min(COUPLED_WIDENESS * m))
            && !self.is_dual()
            && self.penalty.is_sparse()
    }

    fn check_shapes(&self) -> Result<()> {
        let (m, n) = self.a.stored_dim();
        check::size("a", &self.a)?;
        check::solution_size("a", &self.a, 1)?;
        self.penalty.check_shape(n)?;
        self.weights.map_or(Ok(()), |weights| check::length("weights", &weights, m, "row"))?;
        self.prior.map_or(Ok(()), |prior| check::length("prior", &prior, n, "column"))
    }
}

impl ShiftedSystem<'_> {
    fn check_shapes(&self) -> Result<()> {
        let (m, n) = self.a.stored_dim();
        if m != n {
            return Err(invalid!(
                "a",
                "is {m}×{n}, but A + λL needs a square A; for other shapes use `tikhonov_solve` or `LeastSquares`"
            ));
        }
        check::size("a", &self.a)?;
        self.l.map_or(Ok(()), |l| check::square("l", &l, n))
    }

    /// Makes `sum`, a scaled A + λL, exactly symmetric, or says which of A and L is not.
    pub(crate) fn symmetrize_sum(&self, sum: &mut Array2<f64>) -> Result<()> {
        if check::symmetrize("a", sum, &self.a, "").is_ok() {
            return Ok(());
        }
        // Where A and λL cancel, their rounding is large beside the sum.
        self.check_symmetric(check::UNSYMMETRIC_REMEDY)?;
        *sum = (&*sum + &sum.t()) / 2.0;
        Ok(())
    }

    pub(crate) fn check_symmetric(&self, remedy: &str) -> Result<()> {
        check::symmetric("a", &self.a, remedy)?;
        self.l.map_or(Ok(()), |l| check::symmetric("l", &l, remedy))
    }

    pub(crate) fn check_entries(&self) -> Result<()> {
        check::finite("a", &self.a)?;
        self.l.map_or(Ok(()), |l| check::finite("l", &l))
    }
}

/// What a caller wants, which decides what can be advised when a direct method cannot take the problem.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// x at a given λ.
    Solve,
    /// A choice of λ.
    Select,
    /// Something that no iterative solver offers: a model, bounds, a spectrum.
    Other,
}

impl RealProblem<'_> {
    /// Adds to `refusal` the iterative call that serves the same purpose, if there is one.
    pub(crate) fn advised(&self, refusal: Error, purpose: Purpose) -> Error {
        let solver = match self {
            Self::Shifted(_) if refusal.is(Cause::TooMuchFill) => {
                "`Minres` if A + λL is Hermitian, or else `Lsmr` on it as a least-squares problem"
            }
            Self::Shifted(system) if system.a.is_sparse() => "`Auto`, `ConjugateGradient` or `Minres`",
            Self::Shifted(_) => "`ConjugateGradient` or `Minres`",
            Self::Regression(problem) if problem.penalty.has_quadratic() => "`ConjugateGradient`",
            Self::Regression(_) => "`Lsmr`",
        };
        match (purpose, self) {
            (Purpose::Other, _) => refusal,
            (Purpose::Solve, _) => refusal.or_else(format_args!("use the solver {solver}")),
            (Purpose::Select, Self::Regression(_)) => {
                refusal.or_else("choose λ with `solve_tuned` or `Lsmr::select`")
            }
            (Purpose::Select, Self::Shifted(_)) => refusal.or_else("choose λ with `solve_tuned`"),
        }
    }
}

/// [`LeastSquares`](crate::LeastSquares) or [`Shifted`](crate::Shifted). The trait is sealed.
///
/// A problem borrows its arrays and is cheap to clone. Building one never fails: its arguments are
/// checked when it is solved.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Problem, Shifted};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// assert!(LeastSquares::new(&a).check(-1.0).is_err());
/// Shifted::new(&a).check(-1.0)?;
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub trait Problem: Clone + Send + Sync + Sealed {
    /// The element type of the arrays.
    type Scalar: Scalar;

    /// Checks λ and every array of the problem, as the built-in solvers do.
    ///
    /// See [the example](Self#example).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`], naming the argument and
    /// the place.
    fn check(&self, lambda: f64) -> Result<()> {
        let problem = self.real();
        problem.check_lambda(lambda)?;
        problem.check_shapes()?;
        problem.check_small_entries()?;
        problem.check_large_entries()
    }
}

#[doc(hidden)]
pub trait Sealed {
    fn real<'f>(&self) -> RealProblem<'f>
    where
        Self: 'f;
}
