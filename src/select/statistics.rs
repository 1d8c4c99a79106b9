//! The statistics of a [`DensePath`]. Each is computed at the cheapest level of accuracy that gives it 6 digits.

use super::criterion::{Criterion, Rule};
use super::dense::DensePath;
use super::evaluator::Statistic;
use super::holdout::{Holdout, Pooled, Rows};
use super::path::Path;
use super::walk::WIDEST_TERRACE;

use super::scorer::Scorer;
use crate::backend::matmul;
use crate::prelude::*;
use crate::problem::Targets;
use crate::solution::Selection;
use crate::spectral::{Gsvd, STATISTIC_TOLERANCE, inaccurate};

/// The relative error of the modes that a rule tolerates if its score is only an estimate.
const ESTIMATE_TOLERANCE: f64 = 1e-3;
/// Up to this many unknowns the dense standard form takes about a second, which is less than refits often do.
const QUICKLY_SETTLED: usize = 1_500;

/// Whether provisional `modes` end the search so near the chosen `lambda` that the settled ones may find a better one below.
fn may_hide_choice(modes: &Gsvd, lambda: f64, is_searched: &dyn Fn(f64) -> bool) -> bool {
    let below = modes.scaled(lambda) * (-WIDEST_TERRACE).exp();
    modes.is_provisional && (below < modes.floor || !is_searched(below))
}

#[derive(Clone, Copy, PartialEq)]
enum AccuracyLevel {
    Plain,
    Refined,
    /// Refined, and the held-out rows whose errors are still doubtful are refitted.
    Refitted,
    /// The same two levels, after provisional modes are replaced by those of the dense standard form.
    Settled,
    SettledAndRefitted,
}

/// The decomposition that serves one [`AccuracyLevel`].
#[derive(Clone, Copy)]
struct PathLevel<'p> {
    path: &'p Path,
    /// The rows of a refined path. Those of the plain path are computed on demand.
    rows: Option<&'p Vec<Rows>>,
    may_refit: bool,
}

impl PathLevel<'_> {
    fn accurate_scores(self, scorer: &Scorer<'_>, points: &[(f64, usize)]) -> Vec<Option<ScaledNumber>> {
        scorer.accurate_scores(points, &|statistic, lambda, spectrum| {
            self.path.is_accurate(statistic, lambda, spectrum)
        })
    }
}

impl DensePath<'_> {
    /// Lists the levels above the plain one, by rising cost.
    fn higher_levels(&self) -> impl Iterator<Item = AccuracyLevel> {
        let is_provisional = self.path.modes.is_provisional;
        let is_quick_to_settle = is_provisional && self.driver.problem.a().ncols() <= QUICKLY_SETTLED;
        let levels = [
            (AccuracyLevel::Refined, true),
            (AccuracyLevel::Refitted, !is_quick_to_settle),
            (AccuracyLevel::Settled, is_provisional),
            (AccuracyLevel::SettledAndRefitted, is_provisional),
        ];
        levels.into_iter().filter_map(|(level, is_tried)| is_tried.then_some(level))
    }

    fn level(&self, accuracy: AccuracyLevel, y: &Targets<'_>, is_zero: bool) -> Result<PathLevel<'_>> {
        if accuracy == AccuracyLevel::Plain {
            return Ok(PathLevel { path: &self.path, rows: None, may_refit: false });
        }
        let is_settled = matches!(accuracy, AccuracyLevel::Settled | AccuracyLevel::SettledAndRefitted);
        let settled = if is_settled { self.settled(y)? } else { None };
        let refined = settled.map_or_else(|| self.refined(y, is_zero), Ok)?;
        Ok(PathLevel {
            path: &refined.path,
            rows: Some(&refined.rows),
            may_refit: matches!(accuracy, AccuracyLevel::Refitted | AccuracyLevel::SettledAndRefitted),
        })
    }

    fn rows_at(&self, level: PathLevel<'_>, y: &Targets<'_>) -> Result<Vec<Rows>> {
        level.rows.cloned().map_or_else(|| self.live_rows(y), Ok)
    }

    fn holdout<'p>(&'p self, level: PathLevel<'p>, y: &Targets<'p>, rule: &Rule) -> Result<Holdout<'p>> {
        Holdout::new(level.path, self.rows_at(level, y)?, rule, self.original(y), level.may_refit)
    }

    /// Returns a result for each of `lambdas`, trying the levels of accuracy in turn. `attempt` is given the indices of
    /// some λ that are all zero or all positive, and returns `None` for those that need a higher level.
    fn escalate<'p, R>(
        &'p self,
        y: &Targets<'_>,
        lambdas: &[f64],
        attempt: impl Fn(PathLevel<'p>, &[usize]) -> Result<Vec<Option<R>>>,
    ) -> Result<Vec<R>> {
        lambdas.iter().try_for_each(|&lambda| self.path.modes.check_range(lambda))?;
        let mut results: Vec<Option<R>> = lambdas.iter().map(|_| None).collect();
        let levels = [AccuracyLevel::Plain].into_iter().chain(self.higher_levels());
        for (level, is_zero) in levels.flat_map(|level| [(level, false), (level, true)]) {
            let open: Vec<usize> = (0..lambdas.len())
                .filter(|&k| results[k].is_none() && (lambdas[k] == 0.0) == is_zero)
                .collect();
            if !open.is_empty() {
                open.iter()
                    .zip(attempt(self.level(level, y, is_zero)?, &open)?)
                    .for_each(|(&k, result)| results[k] = result);
            }
        }
        results
            .into_iter()
            .zip(lambdas)
            .map(|(result, &lambda)| result.ok_or_else(|| inaccurate(lambda)))
            .collect()
    }

    /// Returns a path on which `statistic` is accurate at `lambda`, for all targets together.
    pub fn accurate(&self, statistic: Statistic, y: &Targets<'_>, lambda: f64) -> Result<&Path> {
        let mut paths = self.escalate(y, &[lambda], |PathLevel { path, .. }, _| {
            // A norm from a refined basis is accepted without a bound, because it is exact for data perturbed in the
            // 28th digit.
            let is_final = statistic != Statistic::Trace && path.root.basis.is_some();
            Ok(vec![
                (is_final || path.is_accurate(statistic, path.modes.scaled(lambda), &path.pooled()))
                    .then_some(path),
            ])
        })?;
        Ok(paths.remove(0))
    }

    /// Returns ‖r‖ and m − tr H, for all targets together.
    pub fn residual_and_rows_left(&self, y: &Targets<'_>, lambda: f64) -> Result<(f64, f64)> {
        let path = self.accurate(Statistic::Residual, y, lambda)?;
        Ok((path.residual_norm(lambda), path.pooled().residual_and_trace(path.modes.scaled(lambda)).1))
    }

    /// Returns ‖r‖ for each target at its own λ.
    pub fn residual_norms(&self, y: &Targets<'_>, lambdas: &[f64]) -> Result<Array1<f64>> {
        let norms = self.escalate(y, lambdas, |PathLevel { path, .. }, open| {
            let norm = |&k: &usize| {
                let evaluator = path.evaluator(k);
                let lambda = path.modes.scaled(lambdas[k]);
                path.is_accurate(Statistic::Residual, lambda, &evaluator)
                    .then(|| evaluator.residual_norm(lambda))
            };
            Ok(open.iter().map(norm).collect())
        });
        norms.map(Array1::from)
    }

    /// Calls `job` with the scorer at a `level`, for all targets together or for each.
    fn with_scorer<R>(
        &self,
        level: PathLevel<'_>,
        criterion: &Criterion,
        is_pooled: bool,
        y: &Targets<'_>,
        job: impl FnOnce(&Scorer<'_>) -> R,
    ) -> Result<R> {
        let path = level.path;
        let evaluators = if is_pooled {
            vec![path.pooled()]
        } else {
            (0..y.values.ncols()).map(|k| path.evaluator(k)).collect()
        };
        let holdout =
            criterion.holds_rows_out().then(|| self.holdout(level, y, &criterion.rule)).transpose()?;
        let shares = is_pooled.then(|| path.shares());
        let folds = holdout.map(|holdout| Box::new(Pooled { holdout, shares, parts: path.shape.parts }) as _);
        Ok(job(&Scorer::new(path.scored(&evaluators), criterion, folds)?))
    }

    /// Returns the score at each of `lambdas`, for all targets together.
    pub fn scores(
        &self,
        criterion: &Criterion,
        y: &Targets<'_>,
        lambdas: &[f64],
    ) -> Result<Vec<ScaledNumber>> {
        criterion.check()?;
        self.escalate(y, lambdas, |level, open| {
            let points: Vec<_> = open.iter().map(|&k| (lambdas[k], 0)).collect();
            self.with_scorer(level, criterion, true, y, |scorer| level.accurate_scores(scorer, &points))
        })
    }

    /// Returns the choice for all targets together, or for each.
    ///
    /// Only the score at the choice is checked. That suffices because rounding errors grow steadily as λ decreases, so
    /// a minimum that they distort attracts the search to a λ where the check fails.
    pub fn select(&self, criterion: &Criterion, is_pooled: bool, y: &Targets<'_>) -> Result<Vec<Selection>> {
        criterion.check()?;
        let attempt = |accuracy| {
            let level = self.level(accuracy, y, false)?;
            self.with_scorer(level, criterion, is_pooled, y, |scorer| {
                let modes = &level.path.modes;
                let is_searched =
                    |lambda: f64| !level.may_refit || modes.error(lambda) <= STATISTIC_TOLERANCE;
                let selections = scorer.select(&is_searched)?;
                let points: Vec<_> = selections.iter().map(Selection::lambda).zip(0..).collect();
                let doubtful = level.accurate_scores(scorer, &points).iter().position(Option::is_none);
                let is_cut_short = |&(lambda, _): &(f64, usize)| may_hide_choice(modes, lambda, &is_searched);
                let doubtful = doubtful.or_else(|| points.iter().position(is_cut_short));
                doubtful.map_or(Ok(selections), |k| Err(inaccurate(points[k].0)))
            })
        };
        self.higher_levels().try_fold(attempt(AccuracyLevel::Plain)?, |outcome, level| match outcome {
            Err(error) if error.kind() != ErrorKind::OutOfRange && !error.is(Cause::Stopped) => {
                attempt(level)
            }
            outcome => Ok(outcome),
        })?
    }

    /// Returns the choice of a rule whose score is only an estimate.
    pub fn select_by_spectrum(&self, criterion: &Criterion, y: &Targets<'_>) -> Result<Selection> {
        let select = |path: &Path| path.scored(&[path.pooled()]).select(criterion, None);
        let modes = &self.path.modes;
        let selection = select(&self.path)?;
        let is_rough =
            modes.is_provisional && modes.error(modes.scaled(selection.lambda)) > ESTIMATE_TOLERANCE;
        if is_rough || may_hide_choice(modes, selection.lambda, &|_| true) {
            return self.settled(y)?.map_or(Ok(selection), |settled| select(&settled.path));
        }
        Ok(selection)
    }

    /// Returns the plain path, or the settled one if the modes are provisional.
    pub fn best_spectrum(&self, y: &Targets<'_>) -> &Path {
        self.settled(y).ok().flatten().map_or(&self.path, |settled| &settled.path)
    }

    /// Returns the diagonal of H, with a column for each of `lambdas`.
    pub fn leverages(&self, y: &Targets<'_>, lambdas: &[f64]) -> Result<Array2<f64>> {
        let columns = self.escalate(y, lambdas, |level, open| {
            let path = level.path;
            let scaled = |k: usize| path.modes.scaled(lambdas[k]);
            let is_accurate = |k: usize| path.is_accurate(Statistic::Trace, scaled(k), &path.pooled());
            if !open.iter().any(|&k| is_accurate(k)) {
                return Ok(open.iter().map(|_| None).collect());
            }
            let mut blocks = self.rows_at(level, y)?;
            let mut kept = Array2::zeros((path.modes.values.len(), open.len()));
            kept.columns_mut()
                .into_iter()
                .zip(open)
                .for_each(|(mut column, &k)| column.assign(&path.modes.kept(scaled(k))));
            let mut leverages = Array2::zeros((y.values.nrows(), open.len()));
            let mut first = 0;
            for rows in &mut blocks {
                if path.is_complete {
                    // The entries of U have an absolute error of ε, but those of F·X an error of ε relative to their
                    // own row.
                    let root = path.root.matrix.slice(s![first..first + rows.places.len(), ..]);
                    (rows.modes, first) = (matmul(root, path.modes.right.view()), first + rows.places.len());
                }
                let block =
                    matmul(rows.modes.pow2().view(), kept.view()) + rows.constant.pow2().insert_axis(Axis(1));
                for (&place, row) in rows.places.iter().zip(block.rows()) {
                    leverages.row_mut(place).zip_mut_with(&row, |out, leverage| *out = leverage.min(1.0));
                }
            }
            Ok(open
                .iter()
                .zip(leverages.columns())
                .map(|(&k, column)| is_accurate(k).then(|| column.to_owned()))
                .collect())
        })?;
        Ok(Array2::from_shape_fn((y.values.nrows(), lambdas.len()), |(i, k)| columns[k][i]))
    }

    /// Returns the unweighted leave-one-out errors, with a λ for each target.
    pub fn hold_out(&self, y: &Targets<'_>, lambdas: &[f64]) -> Result<Array2<f64>> {
        let data = self.original(y);
        let roots = data.weights().sqrt();
        let columns = self.escalate(y, lambdas, |level, open| {
            let path = level.path;
            let holdout = self.holdout(level, y, &Rule::LeaveOneOut)?;
            let places: Vec<usize> = holdout.members().into_iter().flatten().copied().collect();
            let points = open.iter().map(|&k| (path.modes.scaled(lambdas[k]), k));
            let root = |entry: usize| roots[places[entry]];
            Ok(holdout.map_errors(&points.collect::<Vec<_>>(), root, |errors| {
                errors
                    .doubtful(root)
                    .is_empty()
                    .then(|| places.iter().copied().zip(errors.values).collect::<Vec<_>>())
            }))
        })?;
        let mut residuals = Array2::zeros((roots.len(), lambdas.len()));
        // A row of zero weight is already held out, so its error is its residual.
        let idle: Vec<usize> = (0..roots.len()).filter(|&row| roots[row] == 0.0).collect();
        if !idle.is_empty() {
            data.without(&idle, |predict| {
                lambdas.iter().enumerate().try_for_each(|(k, &lambda)| {
                    predict(lambda, k).map(|errors| {
                        idle.iter().zip(errors).for_each(|(&row, error)| residuals[(row, k)] = error)
                    })
                })
            })??;
        }
        for (k, column) in columns.into_iter().enumerate() {
            for (row, error) in column {
                if !error.is_finite() {
                    return Err(ill_conditioned!(
                        "row {row} alone determines a free coefficient, so the other rows cannot predict it; penalise that coefficient, or remove the row"
                    ));
                }
                residuals[(row, k)] = scalbn(error / roots[row], self.path.exponents[k]);
            }
        }
        Ok(residuals)
    }
}
