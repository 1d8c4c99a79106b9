//! The outcome of a direct method on a problem at one λ.

use std::sync::OnceLock;

use crate::backend::Inverse;
use crate::prelude::*;
use crate::refine::{DirectSolver, NormalSolver};
use crate::solution::Method;
use crate::spectral::Pencil;
use crate::system::{NormalRhs, ShiftedMatrix};

/// `None` if the problem is too ill conditioned for the method.
pub(crate) type Attempt<'a> = Result<Option<Factored<'a>>>;

/// A factor that refinement is sure to converge with.
pub(crate) struct Factored<'a> {
    solver: AnySolver<'a>,
    pub method: Method,
    /// The number of terms, if the factor is a series.
    pub terms: Option<usize>,
    /// Whether the caller chose the number of terms, so that no tolerance applies.
    pub is_truncated: bool,
    /// The right-hand side for the only targets, if the method made its own pass over the data.
    pub rhs: Option<NormalRhs>,
}

enum AnySolver<'a> {
    Normal(Box<NormalSolver<'a>>),
    Other(Box<dyn DirectSolver + 'a>),
}

impl<'a> Factored<'a> {
    fn of(solver: AnySolver<'a>, method: Method) -> Self {
        Self { solver, method, terms: None, is_truncated: false, rhs: None }
    }

    pub fn new(solver: impl DirectSolver + 'a, method: Method) -> Self {
        Self::of(AnySolver::Other(Box::new(solver)), method)
    }

    pub fn of_normal(solver: NormalSolver<'a>, method: Method) -> Self {
        Self::of(AnySolver::Normal(Box::new(solver)), method)
    }

    pub fn solver(&self) -> &dyn DirectSolver {
        match &self.solver {
            AnySolver::Normal(solver) => solver.as_ref(),
            AnySolver::Other(solver) => solver.as_ref(),
        }
    }

    /// The solver, if its factor is one of the whole normal matrix.
    pub fn normal(&self) -> Option<&NormalSolver<'a>> {
        if let AnySolver::Normal(solver) = &self.solver { Some(solver) } else { None }
    }
}

/// The decomposition that serves every λ, made on first use.
#[derive(Default)]
pub(crate) struct PencilCache(OnceLock<Option<Box<Pencil>>>);

impl PencilCache {
    pub fn get(&self, make: impl FnOnce() -> Result<Option<Pencil>>) -> Result<Option<&Pencil>> {
        threads::try_cached(&self.0, || Ok(make()?.map(Box::new))).map(Option::as_deref)
    }
}

impl<'a> NormalSolver<'a> {
    /// `None` unless rounding analysis alone shows that refinement converges.
    pub fn factored_if_trusted(self, method: Method) -> Option<Factored<'a>> {
        self.is_trusted().then(|| Factored::of_normal(self, method))
    }

    /// `None` unless refinement converges.
    pub fn factored(self, method: Method) -> Option<Factored<'a>> {
        self.verified().map(|solver| Factored::of_normal(solver, method))
    }
}

impl<'a> ShiftedMatrix<'a> {
    /// `None` unless refinement with `factor` converges.
    pub fn factored(self, factor: Box<dyn Inverse>, method: Method) -> Option<Factored<'a>> {
        self.refining(factor).map(|solver| Factored::new(solver, method))
    }
}
