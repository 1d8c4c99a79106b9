//! The path of a problem whose rows are in memory, so that rows can be held out and results can be refined.

use std::sync::{Arc, OnceLock};

use super::copies::misleading_copies;
use super::criterion::{Criterion, Rule};
use super::data::rounded_prior_residual;
use super::evaluator::{Dimensions, Statistic};
use super::holdout::{FullData, Rows};
use super::path::{Path, ScoresOnly};
use super::refined::RefinedPath;
use crate::backend::{matmul, matmul_serial};
use crate::kernel::{BLOCK, Multiplier, Precision, ScaledMatrix};
use crate::penalty::ScaledPenalty;
use crate::plan::{Driver, Output, Request, tries_dual_modes};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, ShiftedSystem, Targets};
use crate::solution::{Answer, Method, Report};
use crate::spectral::{DualModes, Gsvd};
use crate::system::{WeightedRows, residual_norm};

/// The most entries, 2 GB, in the dense root of a sparse matrix. Its decomposition needs about five such arrays.
const MAX_ROOT: usize = 1 << 28;
/// With fewer targets than this, a solve for each is as fast as a joint correction.
const MANY_CORRECTIONS: usize = 4;
/// The corrections are not scaled, so they need the magnitude of the data's exponent to be at most this.
const ORDINARY_EXPONENT: i32 = 100;

/// A path with its problem. Every method must be given the same `y` as the constructor.
pub(crate) struct DensePath<'a> {
    pub driver: Driver<'a>,
    pub path: Path,
    /// Whether the modes come from the Gram matrix of the rows. They then have no root and no X.
    pub is_dual: bool,
    /// y − Ax₀, if there is a prior.
    prior_residual: Option<Array2<f64>>,
    /// The refined paths, computed on first use. The first is for λ > 0, and the second for a rank-deficient problem at
    /// λ = 0.
    refined: [OnceLock<RefinedPath>; 2],
    /// The refined path in the dense standard form, if the modes are provisional. It too is computed on first use.
    settled: OnceLock<RefinedPath>,
}

impl<'a> DensePath<'a> {
    /// Decomposes a `problem` that has been checked.
    pub fn new(problem: RealProblem<'a>, y: &Targets<'_>, scope: Option<ScoresOnly>) -> Result<Self> {
        let driver = Driver::for_targets(problem, y, None)?;
        if let RealProblem::Shifted(system) = problem {
            return Ok(Self::of_path(driver, Path::of_system(&system, y)?));
        }
        let design = driver.design();
        let problem = design.problem;
        let prior_residual = rounded_prior_residual(&problem, y.values)?;
        let data = match &prior_residual {
            Some(moved) => design.compress(&Targets::unchecked(Matrix::vectors(moved.view())), None)?,
            None => design.compress(y, driver.rhs())?,
        };
        let mut path = Path::new(data, problem.penalty, scope, Dimensions::of(&problem), problem.backend)?;
        path.copies = misleading_copies(&problem, y.values, &path);
        if problem.is_wide() {
            threads::cached(&driver.wide_modes, || Some((Arc::new(path.modes.clone()), path.root.exponent)));
        }
        Ok(Self { prior_residual, ..Self::of_path(driver, path) })
    }

    fn of_path(driver: Driver<'a>, path: Path) -> Self {
        Self {
            driver,
            path,
            is_dual: false,
            prior_residual: None,
            refined: Default::default(),
            settled: OnceLock::new(),
        }
    }

    /// Calls `job` with the path from the Gram matrix of the rows, where that is cheaper. If that path is not accurate
    /// enough, or does not apply, calls it with the path from the SVD.
    pub fn with<R>(
        problem: RealProblem<'a>,
        y: &Targets<'_>,
        (criterion, scope): (&Criterion, Option<ScoresOnly>),
        job: impl Fn(Self) -> Result<R>,
    ) -> Result<R> {
        // These rules depend on the smallest singular values, however large the λ that they choose.
        let needs_all = matches!(criterion.rule, Rule::ExpectedError | Rule::LCurve);
        if let Some(dual) =
            Self::of_dual_modes(problem, y).filter(|dual| dual.path.modes.floor == 0.0 || !needs_all)
        {
            match job(dual) {
                Err(error)
                    if !(matches!(error.kind(), ErrorKind::InvalidArgument { .. })
                        || error.is(Cause::Stopped)) => {}
                outcome => return outcome,
            }
        }
        let a = problem.a();
        if a.is_sparse() && a.nrows().min(a.ncols()).saturating_mul(a.ncols()) > MAX_ROOT {
            check::finite("a", &a)?;
            return Err(invalid!(
                "criterion",
                "needs a dense copy of the sparse `a`, which would exceed {MAX_ROOT} entries; use `Criterion::k_fold(5)`"
            ));
        }
        job(Self::new(problem, y, scope)?)
    }

    fn of_dual_modes(problem: RealProblem<'a>, y: &Targets<'_>) -> Option<Self> {
        let RealProblem::Regression(regression) = problem else { return None };
        let driver = Driver::new(problem, Request::Auto, None, Purpose::Other)
            .ok()
            .filter(|_| tries_dual_modes(&regression))?;
        // With a prior the modes only give the scores, and the driver solves.
        let without_prior =
            regression.prior.and_then(|_| DualModes::new(Regression { prior: None, ..regression }));
        let dual = without_prior.as_ref().or_else(|| driver.dual_modes().map(Arc::as_ref))?;
        let prior_residual = rounded_prior_residual(&regression, y.values).ok()?;
        let targets = dual.weighted(&prior_residual.clone().unwrap_or_else(|| y.values.to_array()));
        norm(&targets).is_finite().then_some(())?;
        let mut path =
            Path::of_dual_modes(dual.modes.clone(), targets, Dimensions::of(&regression), regression.backend);
        path.copies = misleading_copies(&regression, y.values, &path);
        Some(Self { is_dual: true, prior_residual, ..Self::of_path(driver, path) })
    }

    /// Returns x for each target at its own λ, from the modes, and a bound on each relative error (∞ if none is known).
    /// The problem must have no prior.
    pub fn filtered(&self, y: &Targets<'_>, lambdas: &[f64]) -> (Array2<f64>, Array1<f64>) {
        debug_assert!(self.prior_residual.is_none());
        match self.is_dual.then(|| self.driver.dual_modes()).flatten() {
            Some(dual) => dual.solve(y.values, lambdas, self.driver.tolerance - y.values.epsilon() / 2.0),
            None => self.path.filtered(lambdas),
        }
    }

    pub fn original<'o>(&'o self, y: &Targets<'o>) -> FullData<'o> {
        FullData { problem: self.driver.problem, y: y.values }
    }

    /// Returns the refined path for λ = 0 if `is_zero`, and otherwise that for λ > 0.
    pub fn refined(&self, y: &Targets<'_>, is_zero: bool) -> Result<&RefinedPath> {
        if self.is_dual {
            return Err(ill_conditioned!(
                "the Gram matrix of the rows is too ill conditioned for this statistic"
            ));
        }
        let rank = self.path.modes.clear_rank().filter(|_| is_zero);
        let cell = &self.refined[usize::from(rank.is_some())];
        threads::try_cached(cell, || RefinedPath::new(&self.path, &self.original(y), rank))
    }

    /// Returns the refined path in the dense standard form, or `None` unless the modes are provisional.
    pub fn settled(&self, y: &Targets<'_>) -> Result<Option<&RefinedPath>> {
        let path = &self.path;
        let Some(problem) = self.driver.problem.regression().filter(|_| path.modes.is_provisional) else {
            return Ok(None);
        };
        let settle = || {
            let modes = Gsvd::in_dense_form(&path.root, problem.penalty, problem.backend)?;
            RefinedPath::new(&path.with_modes(modes), &self.original(y), None)
        };
        threads::try_cached(&self.settled, settle).map(Some)
    }

    /// Returns one step of iterative refinement, computed from the modes, for the columns `targets` of `x` at their own
    /// λ.
    ///
    /// Returns `None` unless the penalty is diagonal, there is no prior, and the data is far from overflow and
    /// underflow. On 1,500×300 with correlated columns and 1,000 targets, it makes a tuned fit 3 times as fast as a
    /// solve for each target.
    pub fn corrections(
        &self,
        y: &Targets<'_>,
        x: &Array2<f64>,
        lambdas: &[f64],
        targets: &[usize],
    ) -> Option<Array2<f64>> {
        let RealProblem::Regression(problem) = self.driver.problem else { return None };
        let modes = &self.path.modes;
        let e = self.path.root.exponent;
        if targets.len() < MANY_CORRECTIONS
            || e.abs() > ORDINARY_EXPONENT
            || modes.stretch.is_none()
            || problem.prior.is_some()
        {
            return None;
        }
        let x = x.select(Axis(1), targets).mapv(TripleDouble::from);
        let runs =
            threads::split(problem.a.nrows(), BLOCK, threads::count((problem.a.nrows() * x.len()) as f64));
        let parts = threads::map(runs, |run| {
            let mut sum = Array2::default(x.dim().f());
            let mut multiplier = Multiplier::new(Precision::DoubleDouble);
            for rows in threads::blocks(run, BLOCK) {
                let a = ScaledMatrix::from(problem.a.rows(rows.clone()));
                let mut misfit = Array2::default((rows.len(), targets.len()).f());
                let all = y.values.rows(rows.clone()).to_extended();
                misfit.indexed_iter_mut().for_each(|((i, k), misfit)| *misfit = -all[(i, targets[k])]);
                multiplier.add(misfit.view_mut(), a, x.view());
                if let Some(weights) = problem.weights {
                    misfit.zip_mut_with(&weights.rows(rows).to_array(), |misfit, &w| *misfit = *misfit * w);
                }
                multiplier.add(sum.view_mut(), a.t(), misfit.view());
            }
            sum
        });
        let gradient =
            ScaledPenalty::unscaled(problem.penalty, 1.0, x.nrows()).times(x.view(), Precision::DoubleDouble);
        let descent = Array2::from_shape_fn(x.dim(), |(j, k)| {
            -parts
                .iter()
                .fold(gradient[(j, k)] * lambdas[targets[k]], |sum, part| sum + part[(j, k)])
                .rounded()
        });
        let mut along = matmul(modes.right.t(), descent.view());
        for (mut column, &k) in along.columns_mut().into_iter().zip(targets) {
            column *= &(modes.kept(modes.scaled(lambdas[k])) * scalbn(1.0, -2 * e));
        }
        Some(matmul(modes.right.view(), along.view()))
    }

    /// Returns the rows of positive weight in the modes of the plain path, in blocks.
    pub fn live_rows(&self, y: &Targets<'_>) -> Result<Vec<Rows>> {
        match self.driver.problem {
            RealProblem::Regression(problem) => self.rows(&problem, y),
            RealProblem::Shifted(ShiftedSystem { l: None, .. }) => Ok(vec![self.path.system_rows()]),
            RealProblem::Shifted(_) => Err(invalid!(
                "criterion",
                "holds rows out, but `l` couples them; use GCV or REML, or leave L the identity"
            )),
        }
    }

    fn rows(&self, problem: &Regression<'_>, y: &Targets<'_>) -> Result<Vec<Rows>> {
        let path = &self.path;
        let weighted = WeightedRows::of(problem)?;
        let m = problem.a.nrows();
        let y = match &self.prior_residual {
            Some(moved) => Matrix::vectors(moved.view()),
            None => y.values,
        };
        let height = Rows::height(problem.a.ncols());
        let blocks: Vec<_> =
            threads::blocks(0..m, height).map(|rows| (weighted.live(rows.clone()), rows)).collect();
        let total = blocks.iter().fold(0.0_f64, |total, ((_, roots), _)| total.hypot(norm(&aview1(roots))));
        Ok(threads::map(blocks.iter().enumerate().collect(), |(index, ((places, roots), rows))| {
            let places = places.clone();
            let constant = &aview1(roots) / total * f64::from(path.shape.has_intercept);
            if path.is_complete {
                let start: usize = blocks[..index].iter().map(|((places, _), _)| places.len()).sum();
                let modes = path.modes.left.slice(s![start..start + places.len(), ..]).to_owned();
                return Rows {
                    residual: Array2::zeros((places.len(), y.ncols()).f()),
                    places,
                    modes,
                    constant,
                };
            }
            let a = weighted.read(problem.a, rows.clone(), |_| path.root.exponent);
            let modes = matmul_serial(a.view(), path.modes.right.view());
            // The product is column-major, which is the order in which the scores read it.
            let residual = -matmul_serial(modes.view(), path.coefficients.view())
                + weighted.read(y, rows.clone(), |k| path.exponents[k]);
            Rows { places, modes, constant, residual }
        }))
    }

    /// Solves for all targets at one λ: from the modes if they are accurate enough, and otherwise by the driver.
    pub fn solve(&self, y: &Targets<'_>, lambda: f64) -> Result<Answer> {
        let problem = self.driver.problem;
        let path = &self.path;
        if matches!(problem, RealProblem::Shifted(_)) {
            return self.driver.solve(y, None, lambda, Output::Report);
        }
        let filtered = || {
            let (x, errors) = self.filtered(y, &vec![lambda; y.values.ncols()]);
            let error = errors.fold(0.0, |top, &error| error.max(top)) + y.values.epsilon() / 2.0;
            let method = if self.is_dual { Method::EigenShift } else { Method::Svd };
            (error <= self.driver.tolerance).then(|| Answer::new(x, Report::new(lambda, method, error)))
        };
        let quick = (lambda > 0.0 && self.prior_residual.is_none()).then(filtered).flatten();
        let mut answer = quick.map_or_else(|| self.driver.solve(y, None, lambda, Output::X), Ok)?;
        let has_errors = !path.modes.errors.data.is_empty();
        answer.report.residual_norm = match has_errors
            && path.is_accurate(Statistic::Residual, path.modes.scaled(lambda), &path.pooled())
        {
            true => path.residual_norm(lambda),
            false => residual_norm(&problem, answer.x.view(), y, lambda),
        };
        Ok(answer)
    }
}
