//! Solves at one pole, only as accurately as a basis vector of the projection needs. It iterates, and switches to a
//! sparse factor once that is cheaper. λ is in units of the value at which the penalty is as large as the data.

use crate::krylov::{KrylovRun, Restartable, Subspace, energy_minimizer};
use crate::plan::{
    Driver, PROJECTION_STEPS, Request, large_grid, multigrid, steps_before_factoring, uses_modes,
};
use crate::prelude::*;
use crate::problem::{IterativeOptions, Purpose, RealProblem, Regression, Targets};
use crate::select::watch::Watch;
use crate::spectral::ModalProblem;
use crate::system::{GridProblem, OperatorSystem, Product};

/// A solve has converged when its residual has decreased by this factor, and the last quarter of its steps has lowered
/// the objective by less than [`GAIN`]·σ² for each degree of freedom. The relative error of the trace is then about
/// [`GAIN`].
const FALL: f64 = 0.1;
const GAIN: f64 = 3e-3;
/// Evaluating the objective costs a product, so at least this many steps lie between two evaluations.
const STEPS_BETWEEN_CHECKS: usize = 3;
/// The rounding error of the objective, in units of ε.
const OBJECTIVE_ROUNDING: f64 = 16.0;
/// The tolerance to which the solutions from a factor are refined.
const FACTOR_TOLERANCE: f64 = 1e-6;

pub(super) struct PoleSolver<'s> {
    pub system: OperatorSystem<'s>,
    method: Box<dyn Restartable>,
    options: &'s IterativeOptions<'s>,
    /// The driver of the factor, if one is in use, and the number of steps in one solve after which a factor is tried.
    driver: Option<Driver<'s>>,
    steps_before_factor: Option<usize>,
    /// The modes of a structure, which precondition the solves unless the caller has a preconditioner.
    modes: Option<ModalProblem<'s>>,
    /// The grid and the thickness of its points, if a multigrid cycle preconditions the solves.
    grid: Option<(GridProblem<'s>, f64)>,
    pub watch: Watch<'s>,
    /// The error estimate that is reported: the ratio of the least pole that is needed to the next one.
    pub distance: f64,
}

impl<'s> PoleSolver<'s> {
    pub fn new(
        problem: RealProblem<'s>,
        options: &'s IterativeOptions<'s>,
        may_factor: bool,
    ) -> Result<Self> {
        let mut system = OperatorSystem::balanced(&problem, options.preconditioner)?;
        let method = energy_minimizer(&mut system)?;
        system.measure_columns(true)?;
        Ok(Self {
            method,
            options,
            driver: None,
            steps_before_factor: may_factor
                .then(|| steps_before_factoring(&problem))
                .flatten()
                .map(|steps| steps.min(PROJECTION_STEPS - 1)),
            modes: ModalProblem::new(&problem).filter(|_| !system.is_preconditioned()),
            grid: large_grid(&problem)
                .filter(|_| may_factor)
                .and_then(|grid| grid.thickness().map(|thickness| (grid, thickness))),
            watch: Watch::of_callback(options.callback.as_ref()),
            distance: 1.0,
            system,
        })
    }

    pub fn is_factoring(&self) -> bool {
        self.driver.is_some()
    }

    pub fn limit(&self) -> usize {
        self.options.max_iterations.unwrap_or(PROJECTION_STEPS)
    }

    /// Adds to each of `spaces` its solution at `lambda`, where tr H/m is about `share`. Returns `false` if the solver
    /// fails at this λ.
    pub fn extend(&mut self, spaces: &mut [&mut Subspace], lambda: f64, share: f64) -> Result<bool> {
        self.system.move_lambda(lambda);
        if self.modes.is_some() || self.grid.is_some() {
            self.system.precondition_by_inverse(self.preconditioner());
            self.method = energy_minimizer(&mut self.system)?;
        }
        for k in 0..spaces.len() {
            // The iteration may have switched to a factor. Without one, `by_factor` reports a failure.
            if self.driver.is_some() || !self.by_iteration(spaces[k], lambda, share)? {
                return self.by_factor(&mut spaces[k..]);
            }
        }
        Ok(true)
    }

    /// Returns the approximate inverse at the current λ, from the multigrid cycle or from the modes.
    fn preconditioner(&self) -> Option<Product<'s>> {
        let lambda = self.system.lambda;
        let n = self.system.shape().1;
        if let Some((grid, thickness)) = &self.grid {
            let mut cycle = multigrid(grid, *thickness, lambda)?;
            return Some(Product::of_symmetric("preconditioner", n, move |r, out| cycle.cycle(r, out)));
        }
        let inverse = self.modes.as_ref().filter(|modal| uses_modes(modal, lambda))?.inverse(lambda);
        Some(Product::of_symmetric("preconditioner", n, move |r, out| {
            ndarray::aview_mut1(out).assign(&inverse.apply(r))
        }))
    }

    /// Returns `false` if the iteration did not converge, or if it was abandoned for a factor.
    fn by_iteration(&mut self, space: &mut Subspace, lambda: f64, share: f64) -> Result<bool> {
        self.system.pose_scaled(&space.target);
        let mut x = space.solution(&self.system, lambda);
        let first = self.method.restart(&mut self.system, &x)?;
        let mut objective = self.system.objective(&x)?.0;
        let mut last_check = 0;
        let mut is_converged = false;
        let limit = self.limit();
        let mut run = KrylovRun::new(&mut self.system, self.method.as_mut(), &mut x, first);
        let outcome = run.drive(limit, |run| {
            if run.steps > 0 {
                let residual = scalbn(run.residual, run.system.matrix_exponent() - run.system.x_exponent);
                self.watch.report_step(Some(run.system.lambda), None, residual, self.distance);
            }
            if run.residual <= FALL * first
                && run.steps >= last_check + STEPS_BETWEEN_CHECKS.max(last_check / 3)
            {
                let (now, squares) = run.system.objective(run.x)?;
                is_converged =
                    objective - now <= GAIN * share * squares + OBJECTIVE_ROUNDING * f64::EPSILON * now.abs();
                (objective, last_check) = (now, run.steps);
            }
            if is_converged || self.watch.is_stopped() || run.is_exhausted() {
                return Ok(true);
            }
            if self
                .steps_before_factor
                .take_if(|steps_before_factor| *steps_before_factor == run.steps)
                .is_some()
            {
                self.driver = thin_factor(run.system);
            }
            Ok(self.driver.is_some())
        });
        let is_solved = is_converged || run.is_exhausted();
        let is_finite = (run.residual + norm(&aview1(run.x))).is_finite();
        match outcome {
            // A semidefinite matrix may have errors of √ε in its entries, so at smaller λ it can appear indefinite.
            Err(error) if matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. }) => {
                if lambda * lambda < self.system.problem.a().epsilon() {
                    Ok(false)
                } else {
                    Err(indefinite!(
                        None,
                        "a matrix is indefinite, so not every λ has a solution; solve at one λ instead"
                    ))
                }
            }
            Err(error) => Err(error),
            Ok(_) if self.driver.is_some() => Ok(false),
            Ok(_) if !is_finite => Err(Error::out_of_range("the iteration overflowed")),
            Ok(_) => space.add(&mut self.system, &x).map(|()| is_solved),
        }
    }

    fn by_factor(&mut self, spaces: &mut [&mut Subspace]) -> Result<bool> {
        let Some(driver) = &self.driver else { return Ok(false) };
        let mut y = Array2::zeros((spaces[0].target.len(), spaces.len()).f());
        for (mut y, space) in y.columns_mut().into_iter().zip(&*spaces) {
            y.assign(&self.system.unweighted(&space.target));
        }
        let y = Targets::unchecked(Matrix::vectors(y.view()));
        let solved = driver.first_success(self.system.lambda, |factored, _| {
            Some(factored.solver().solve(&y, None, FACTOR_TOLERANCE))
                .filter(|solved| max_abs(&solved.x).is_finite())
        });
        let Ok(Some(solved)) = solved else { return Ok(false) };
        for (space, x) in spaces.iter_mut().zip(solved.x.columns()) {
            space.add(&mut self.system, &x.to_vec())?;
        }
        self.watch.report_step(Some(self.system.lambda), None, 0.0, self.distance);
        Ok(true)
    }
}

/// Returns a driver for a sparse factor, or `None` if the factor would fill in too much.
fn thin_factor<'s>(system: &OperatorSystem<'s>) -> Option<Driver<'s>> {
    let problem = match system.problem {
        RealProblem::Regression(problem) => RealProblem::Regression(Regression { prior: None, ..problem }),
        shifted => shifted,
    };
    let has_factor =
        |driver: &Driver<'_>| matches!(driver.first_success(system.lambda, |_, _| Some(())), Ok(Some(())));
    Driver::new(problem, Request::ThinFactor, None, Purpose::Other).ok().filter(has_factor)
}
