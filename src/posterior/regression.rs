//! The posterior of least squares: x is Gaussian with the covariance σ²H⁻¹, for H = AᵀWA + λM.
//!
//! A functional and a sample each take one solve with H, so a large problem has them from a banded factor or by
//! iteration.

use std::sync::OnceLock;

use ndarray::ArrayViewMut1;

use super::banded::BandedInverse;
use super::marginals::Marginals;
use super::root::InverseRoot;
use crate::backend::matmul;
use crate::krylov::{ConjugateGradient, IterativeSolver};
use crate::matrix::{FnOperator, Operand};
use crate::numeric::threads::Workspaces;
use crate::plan::{
    AFFORDABLE_ORDER, Output, Request, automatic_answer, has_dual_marginals, is_decomposed,
    selects_on_decomposition,
};
use crate::prelude::*;
use crate::problem::IterativeOptions;
use crate::problem::{RealProblem, Regression, Sealed, Shifted};
use crate::spectral::{STATISTIC_TOLERANCE, inaccurate};
use crate::system::{OperatorSystem, System};

/// The number of vectors of random signs that estimate tr H. The relative error of m − tr H is then at most
/// √(2/(8·(m − tr H))).
const PROBES: usize = 8;
/// The number of doubtful entries of the resolution that one solve recomputes.
const SOLVED_TOGETHER: usize = 64;
/// The errors of less doubtful entries rarely exceed the largest of such a sample by more than this factor.
const SAMPLE_MARGIN: f64 = 30.0;

pub(super) struct RegressionPosterior<'p> {
    pub problem: Regression<'p>,
    pub lambda: f64,
    pub root: &'p OnceLock<InverseRoot>,
    pub banded: &'p OnceLock<Option<BandedInverse>>,
    pub marginals: &'p OnceLock<Option<Marginals>>,
}

impl RegressionPosterior<'_> {
    fn real(&self) -> RealProblem<'_> {
        RealProblem::Regression(self.problem)
    }

    /// Returns whether the problem is small enough for the dense root to be used in place of an iteration.
    fn is_small(&self) -> bool {
        !self.real().has_operator() && self.problem.a.ncols() <= AFFORDABLE_ORDER
    }

    fn banded(&self) -> Option<&BandedInverse> {
        threads::cached(self.banded, || BandedInverse::new(self.problem, self.lambda)).as_ref()
    }

    /// Returns the system that solves with H, or `None` if the dense root does.
    fn system(&self) -> Result<Option<OperatorSystem<'_>>> {
        let make = || OperatorSystem::new(&self.real(), self.lambda, None);
        match self.is_small() {
            true => Ok(self.banded().and_then(|_| make().ok())),
            false => make().map(Some),
        }
    }

    pub fn root(&self) -> Result<&InverseRoot> {
        if self.real().has_operator() || check::order("a", self.problem.a.ncols(), 1).is_err() {
            return Err(invalid!(
                "a",
                "is too large for this figure, which at this λ needs a dense factor; use `variance_of` for a few unknowns, or the spread of `samples` for all"
            ));
        }
        threads::try_cached(self.root, || InverseRoot::new(self.problem, self.lambda))
    }

    fn marginals(&self) -> Option<&Marginals> {
        let others =
            || threads::cached(self.marginals, || Marginals::new(self.problem, self.lambda)).as_ref();
        (!has_dual_marginals(&self.problem))
            .then(|| self.banded()?.marginals.as_ref())
            .flatten()
            .or_else(others)
    }

    /// Returns the diagonal of H⁻¹AᵀWA.
    pub fn resolution(&self) -> Result<Array1<f64>> {
        if let Some(resolution) = self.marginals().and_then(|marginals| marginals.resolution.clone()) {
            return Ok(resolution);
        }
        let InverseRoot { kept, share_errors, .. } = self.root()?;
        let mut resolution = kept.clone();
        let mut doubtful = rising_order(share_errors.iter().map(|error| -error));
        doubtful.retain(|&j| share_errors[j] > STATISTIC_TOLERANCE);
        // The most doubtful entries are solved for first, until some turn out to have been accurate.
        for batch in doubtful.chunks(SOLVED_TOGETHER) {
            let solved = self.solved_resolution(batch)?;
            let change = max_abs(&(&solved - resolution.select(Axis(0), batch)));
            batch.iter().zip(solved).for_each(|(&j, entry)| resolution[j] = entry);
            if change * SAMPLE_MARGIN <= STATISTIC_TOLERANCE {
                break;
            }
        }
        Ok(resolution)
    }

    /// Returns these `entries` of the resolution. Entry j is xⱼ of the refined solution whose target is column j of A.
    fn solved_resolution(&self, entries: &[usize]) -> Result<Array1<f64>> {
        let a = self.problem.a.with_epsilon(f64::EPSILON);
        let mut targets = Array2::zeros((a.nrows(), entries.len()).f());
        for (k, &j) in entries.iter().enumerate() {
            a.columns(j..j + 1).copy_to(targets.slice_mut(s![.., k..=k]));
        }
        let problem = Regression { a, prior: None, ..self.problem }.real();
        let targets = Matrix::vectors(targets.view());
        let answer = automatic_answer(problem, Request::Auto, None, targets, self.lambda, Output::Remainder)
            .map_err(|_| inaccurate(self.lambda))?;
        if answer.extended_error * max_abs(&column_norms(&answer.x)) > STATISTIC_TOLERANCE {
            return Err(inaccurate(self.lambda));
        }
        Ok(entries.iter().enumerate().map(|(k, &j)| answer.x[(j, k)]).collect())
    }

    /// Returns `sigma` times the square roots of the diagonal of H⁻¹. A problem without them is refused before σ is estimated.
    pub fn deviations(&self, sigma: &dyn Fn() -> Result<f64>) -> Result<Array1<f64>> {
        match self.marginals() {
            Some(marginals) => Ok(&marginals.deviations * sigma()?),
            None => Ok(self.root()?.deviations(sigma()?)),
        }
    }

    /// Returns m − tr H, or `None` if a decomposition would give it more accurately.
    pub fn residual_dof(&self) -> Result<Option<f64>> {
        if let Some(residual_dof) = self.marginals().and_then(|marginals| marginals.residual_dof) {
            return Ok(Some(residual_dof));
        }
        let m = self.problem.observations() as f64;
        let n = self.problem.a.ncols() as f64;
        let from_root = |root: &InverseRoot| {
            let left = m - n + root.removed.sum();
            (m >= n || root.error * n <= STATISTIC_TOLERANCE * left).then_some(left)
        };
        if self.problem.is_wide() && selects_on_decomposition(&self.real(), false, false) {
            return Ok(None);
        }
        if self.is_small() {
            return self.root().map(from_root);
        }
        if is_decomposed(&self.real(), false) {
            return Ok(None);
        }
        let mut system = OperatorSystem::new(&self.real(), self.lambda, None)?;
        let mut signs = Array2::zeros((system.shape().0, PROBES).f());
        for (k, mut column) in signs.columns_mut().into_iter().enumerate() {
            column
                .iter_mut()
                .zip(system.on_live_rows(random_signs(k)))
                .for_each(|(entry, sign)| *entry = sign);
        }
        let sides = transposed_products(&mut system, &signs)?;
        match self.solve(system, &sides) {
            Ok(solved) => Ok(Some(m - (solved * sides).sum() / PROBES as f64)),
            Err(error) => self.root().ok().and_then(from_root).map(Some).ok_or(error),
        }
    }

    /// Returns H⁻¹·`sides` in the units of `system`, by the banded factor or by conjugate gradients.
    fn solve(&self, system: OperatorSystem<'_>, sides: &Array2<f64>) -> Result<Array2<f64>> {
        if let Some(banded) = self.banded() {
            return Ok(banded.solve(sides, system.exponent));
        }
        let n = sides.nrows();
        let systems = Workspaces::of(system);
        let times = |x: ArrayView1<'_, f64>, out: ArrayViewMut1<'_, f64>| {
            let (x, out) = x.to_slice().zip(out.into_slice()).expect("an operator gets contiguous vectors");
            systems
                .with(|| unreachable!("one solve takes its products in turn"), |system| system.times(x, out))
        };
        let matrix = FnOperator::new((n, n), times, times);
        let options =
            IterativeOptions { tolerance: Some(STATISTIC_TOLERANCE), ..IterativeOptions::default() };
        let solver = IterativeSolver::new(
            ConjugateGradient::new(),
            Shifted::new(Operand::operator(&matrix)).real(),
            &options,
            0.0,
        );
        match solver.answer(Matrix::vectors(sides.view())) {
            Ok(answer)
                if answer.report.error_estimate
                    <= 2.0 * STATISTIC_TOLERANCE.max(self.problem.a.epsilon().sqrt()) =>
            {
                Ok(answer.x)
            }
            Err(error) if error.kind() == ErrorKind::Other => Err(error),
            _ => Err(ill_conditioned!(
                "at `lambda` = {:?} an iteration cannot give this statistic to 6 digits; try a smaller λ if the penalty smooths strongly, and otherwise a larger one",
                self.lambda
            )),
        }
    }

    /// Returns √(cᵀH⁻¹c).
    pub fn deviation_of(&self, c: Array2<f64>) -> Result<f64> {
        let Some(system) = self.system()? else {
            let root = self.root()?;
            let scaled = Array2::from_shape_fn(c.dim(), |(j, _)| scalbn(c[(j, 0)], root.exponents[j]));
            return Ok(norm(&matmul(root.matrix.t(), scaled.view())));
        };
        let size = norm(&c).max(f64::MIN_POSITIVE);
        let e = system.exponent;
        let c = c / size;
        Ok(scalbn((self.solve(system, &c)? * c).sum().sqrt() * size, -e))
    }

    /// Returns draws of x less its mean. With B = [√W·A; √λ·L] and white noise z, H⁻¹Bᵀz has the covariance H⁻¹
    /// (Papandreou and Yuille 2010).
    pub fn draws(&self, sigma: f64, count: usize, seed: u64) -> Result<Array2<f64>> {
        let n = self.problem.a.ncols();
        let mut normal = normal_numbers(seed);
        let system = if self.problem.penalty.has_quadratic() { None } else { self.system()? };
        let Some(mut system) = system else {
            let root = self.root().map_err(|error| match self.is_small() {
                true => error,
                false => invalid!(
                    "penalty",
                    "is xᴴMx, but samples of so large a problem need its root; use `Penalty::norm_of`"
                ),
            })?;
            return Ok(root.times(sigma, Some(&Array2::from_shape_simple_fn((n, count).f(), normal))));
        };
        let mut sides = Array2::zeros((n, count).f());
        for mut side in sides.columns_mut() {
            let white = Array2::from_shape_simple_fn((system.shape().0, 1), &mut normal);
            side.assign(&transposed_products(&mut system, &white)?.column(0));
        }
        let factor = scalbn(sigma, -system.exponent);
        Ok(self.solve(system, &sides)? * factor)
    }
}

/// Returns Bᵀ·`columns`.
fn transposed_products(system: &mut OperatorSystem<'_>, columns: &Array2<f64>) -> Result<Array2<f64>> {
    let mut sides = Array2::zeros((system.shape().1, columns.ncols()).f());
    for (column, side) in columns.columns().into_iter().zip(sides.columns_mut()) {
        system.stacked_transposed(
            &column.to_vec(),
            0.0,
            side.into_slice().expect("columns are contiguous"),
        )?;
    }
    Ok(sides)
}
