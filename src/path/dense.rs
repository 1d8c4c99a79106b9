//! The path of a problem whose rows are in memory, so that they can be held out and answers refined.

use ndarray::{Array1, Array2, Axis, ShapeBuilder, s};

use super::holdout::{LeaveOneOut, Rows};
use super::{Criterion, Judge, Path, Scope, Shape};
use crate::backend::{matmul, matmul_serial};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::{nearest_exponent, norm, times_power_of_two};
use crate::kernel::{BLOCK, Multiplier, Precision, RealMatrix, Scaled, Wide, threads};
use crate::penalty::Term;
use crate::problem::{Regression, ShiftedSystem, Targets, Task};
use crate::refine::{Root, Source, WeightedRows};
use crate::solution::{Answer, Method, Report};
use crate::solver::{Auto, Data, Sweep, Wanted};
use crate::spectrum::{Modes, filter};

/// Every call must pass the `y` that this was made with.
pub(crate) struct DensePath<'a> {
    pub(crate) sweep: Sweep<'a>,
    pub(crate) path: Path,
    /// y − Ax₀, if there is a prior.
    from_prior: Option<Array2<f64>>,
}

impl<'a> DensePath<'a> {
    /// For a `task` that has been checked. Without a `scope`, it serves every purpose.
    pub(crate) fn new(task: Task<'a>, y: &Targets<'_>, scope: Option<Scope<'a>>) -> Result<Self> {
        task.check_dense()?;
        let sweep = Sweep::new(task, y, Auto::new())?;
        let design = match sweep.data() {
            Data::Regression(design) => design,
            Data::Shifted(system) => {
                return Ok(Self { path: of_system(system, y)?, sweep, from_prior: None });
            }
        };
        let problem = design.problem;
        let from_prior = problem.prior.map(|prior| {
            let product = Scaled::from(problem.a).times(prior.to_wide().view(), Precision::Two);
            ndarray::Zip::from(&y.values.to_wide())
                .and_broadcast(&product)
                .map_collect(|&y, &fit| Wide::rounded(y - fit))
        });
        let data = match &from_prior {
            Some(moved) if !norm(moved).is_finite() => {
                return Err(Error::out_of_range("`a` times the `prior` is too large for an f64"));
            }
            Some(moved) => design.compress(&Targets::unchecked(RealMatrix::vectors(moved.view())), None)?,
            None => design.compress(y, sweep.cross.as_ref())?,
        };
        let shape = Shape {
            observations: problem.observations(),
            has_intercept: problem.a.means().is_some(),
            parts: problem.a.parts(),
        };
        let scope = scope.unwrap_or(Scope::Whole(problem.penalty));
        Ok(Self { path: Path::new(data, scope, shape, problem.backend)?, sweep, from_prior })
    }

    pub(crate) fn judge<'p>(
        &'p self,
        criterion: &'p Criterion,
        is_pooled: bool,
        y: &Targets<'_>,
    ) -> Result<Judge<'p>> {
        Judge::new(&self.path, criterion, is_pooled, || self.live_rows(y))
    }

    /// One step of refinement through the modes, for the columns `targets` of `x` at their own λ.
    /// It needs a diagonal penalty, no prior, and numbers far from the ends of the range.
    pub(crate) fn corrections(
        &self,
        y: &Targets<'_>,
        x: &Array2<f64>,
        lambdas: &[f64],
        targets: &[usize],
    ) -> Option<Array2<f64>> {
        let Task::Regression(problem) = self.sweep.task() else { return None };
        let (modes, e) = (&self.path.modes, self.path.root.exponent);
        if targets.len() < 4 || e.abs() > 100 || modes.stretch.is_none() || problem.prior.is_some() {
            return None;
        }
        let x = x.select(Axis(1), targets).mapv(Wide::from);
        let runs =
            threads::split(problem.a.nrows(), BLOCK, threads::count((problem.a.nrows() * x.len()) as f64));
        let parts = threads::map(runs, |run| {
            let (mut sum, mut multiplier) = (Array2::default(x.dim().f()), Multiplier::new(Precision::Two));
            for rows in threads::blocks(run, BLOCK) {
                let (a, mut misfit) = (
                    Scaled::from(problem.a.rows(rows.clone())),
                    Array2::default((rows.len(), targets.len()).f()),
                );
                let all = y.values.rows(rows.clone()).to_wide();
                misfit.indexed_iter_mut().for_each(|((i, k), misfit)| *misfit = -all[(i, targets[k])]);
                multiplier.add(misfit.view_mut(), a, x.view());
                if let Some(weights) = problem.weights {
                    misfit.zip_mut_with(&weights.rows(rows).to_array(), |misfit, &w| *misfit = *misfit * w);
                }
                multiplier.add(sum.view_mut(), a.t(), misfit.view());
            }
            sum
        });
        let pull = Term::new(problem.penalty, 1.0, &vec![0; x.nrows()]).times(x.view(), Precision::Two);
        let descent = Array2::from_shape_fn(x.dim(), |(j, k)| {
            -parts.iter().fold(pull[(j, k)] * lambdas[targets[k]], |sum, part| sum + part[(j, k)]).rounded()
        });
        let mut along = matmul(modes.right.t(), descent.view());
        for (mut column, &k) in along.columns_mut().into_iter().zip(targets) {
            column *= &(modes.kept(modes.scaled(lambdas[k])) * times_power_of_two(1.0, -2 * e));
        }
        Some(matmul(modes.right.view(), along.view()))
    }

    /// The diagonal of H, with a column for each of `lambdas`.
    pub(crate) fn leverages(&self, y: &Targets<'_>, lambdas: &Array1<f64>) -> Result<Array2<f64>> {
        let modes = &self.path.modes;
        let kept = |(j, k): (usize, usize)| filter(modes.values[j], modes.scaled(lambdas[k])).0;
        let kept = Array2::from_shape_fn((modes.values.len(), lambdas.len()), kept);
        let mut leverages = Array2::zeros((y.values.nrows(), lambdas.len()));
        for rows in self.live_rows(y)? {
            let block =
                matmul(rows.modes.pow2().view(), kept.view()) + rows.constant.pow2().insert_axis(Axis(1));
            for (&place, row) in rows.places.iter().zip(block.rows()) {
                leverages.row_mut(place).zip_mut_with(&row, |out, leverage| *out = leverage.min(1.0));
            }
        }
        Ok(leverages)
    }

    /// Sets the rows of `residuals` that have weight to their unweighted leave-one-out errors.
    pub(crate) fn hold_out(
        &self,
        y: &Targets<'_>,
        lambdas: &Array1<f64>,
        residuals: &mut Array2<f64>,
    ) -> Result<()> {
        let (path, rows) = (&self.path, self.live_rows(y)?);
        let weights = match self.sweep.task() {
            Task::Regression(problem) => problem.weights.map(RealMatrix::to_array),
            Task::Shifted(_) => None,
        };
        let places: Vec<usize> = rows.iter().flat_map(|rows| rows.places.iter().copied()).collect();
        let (each, limited) = (LeaveOneOut::new(path, rows), path.within_limits());
        for (k, &lambda) in lambdas.iter().enumerate() {
            for (&row, error) in places.iter().zip(each.errors((limited(path.modes.scaled(lambda)), k))) {
                if !error.is_finite() {
                    return Err(Error::new(
                        ErrorKind::IllConditioned { suggested_lambda: None },
                        format_args!(
                            "row {row} alone determines a free coefficient, so the other rows cannot predict it"
                        ),
                    ));
                }
                let root = weights.as_ref().map_or(1.0, |weights| weights[(row, 0)].sqrt());
                residuals[(row, k)] = times_power_of_two(error / root, path.exponents[k]);
            }
        }
        Ok(())
    }

    fn live_rows(&self, y: &Targets<'_>) -> Result<Vec<Rows>> {
        match self.sweep.task() {
            Task::Regression(problem) => self.rows(&problem, y),
            Task::Shifted(ShiftedSystem { l: None, .. }) => {
                let (modes, (m, k)) = (self.path.modes.left.clone(), (y.values.nrows(), y.values.ncols()));
                Ok(vec![Rows {
                    places: (0..m).collect(),
                    end: m,
                    modes,
                    y: Array2::zeros((m, k)),
                    constant: Array1::zeros(m),
                }])
            }
            Task::Shifted(_) => Err(Error::invalid_argument(
                "criterion",
                "holds rows out, but `l` couples them; use GCV or REML, or leave L the identity",
            )),
        }
    }

    fn rows(&self, problem: &Regression<'_>, y: &Targets<'_>) -> Result<Vec<Rows>> {
        let (path, weighted, m) = (&self.path, WeightedRows::of(problem)?, problem.a.nrows());
        let y = match &self.from_prior {
            Some(moved) => RealMatrix::vectors(moved.view()),
            None => y.values,
        };
        let height = (32_768 / problem.a.ncols().max(1)).max(192) & !1;
        let blocks: Vec<_> =
            threads::blocks(0..m, height).map(|rows| (weighted.live(rows.clone()), rows)).collect();
        let total =
            blocks.iter().fold(0.0_f64, |total, ((_, roots), _)| total.hypot(norm(&ndarray::aview1(roots))));
        let starts = blocks
            .iter()
            .scan(0, |next, ((places, _), _)| Some(std::mem::replace(next, *next + places.len())));
        let starts: Vec<usize> = starts.collect();
        Ok(threads::map(blocks.into_iter().zip(starts).collect(), |(((places, roots), rows), start)| Rows {
            modes: match path.is_complete {
                true => path.modes.left.slice(s![start..start + places.len(), ..]).to_owned(),
                false => matmul_serial(
                    weighted.read(problem.a, rows.clone(), |_| path.root.exponent).view(),
                    path.modes.right.view(),
                ),
            },
            y: weighted.read(y, rows.clone(), |k| path.exponents[k]),
            constant: Array1::from(roots) / total * f64::from(path.shape.has_intercept),
            places,
            end: rows.end,
        }))
    }

    /// All targets at one λ: from the modes where they are accurate enough, or else by [`Auto`].
    pub(crate) fn solve(&self, y: &Targets<'_>, lambda: f64) -> Result<Answer> {
        if matches!(self.sweep.task(), Task::Shifted(_)) {
            return self.sweep.solve(y, None, lambda, Wanted::Report);
        }
        let (x, errors) = self.path.filtered(&vec![lambda; y.values.ncols()]);
        let error = errors.fold(0.0, |top, &error| error.max(top)) + y.values.epsilon() / 2.0;
        let mut answer = match lambda > 0.0 && self.from_prior.is_none() && error <= self.sweep.tolerance() {
            true => Answer::new(x, Report::new(lambda, Method::Svd, error)),
            false => self.sweep.solve(y, None, lambda, Wanted::X)?,
        };
        answer.report.residual_norm = self.path.residual_norm(lambda);
        Ok(answer)
    }
}

fn of_system(system: &ShiftedSystem<'_>, y: &Targets<'_>) -> Result<Path> {
    let (modes, l_exponent) = Modes::of_system(system)?;
    let mut exponents: Vec<i32> =
        y.log_norms.iter().map(|&log| nearest_exponent(log).unwrap_or(-1200)).collect();
    let mut targets = y.values.to_array();
    for (mut column, e) in targets.axis_iter_mut(Axis(1)).zip(&mut exponents) {
        column.mapv_inplace(|y| times_power_of_two(y, -*e) / f64::from(1 + l_exponent.rem_euclid(2)).sqrt());
        *e -= l_exponent.div_euclid(2);
    }
    Ok(Path {
        coefficients: matmul(modes.left.t(), targets.view()),
        rest: Array1::zeros(exponents.len()),
        modes,
        exponents,
        root: Root { matrix: Array2::zeros((0, 0)), exponent: 0, source: Source::Rows(None) },
        counts: None,
        is_complete: true,
        shape: Shape { observations: system.a.nrows(), has_intercept: false, parts: system.a.parts() },
        backend: system.backend,
    })
}
