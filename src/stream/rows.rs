//! An accumulator with its element type erased, and how rows get into it.

use super::part::{Centre, PartialFactor};
use crate::backend::Backend;
use crate::kernel::{StackedRows, means_of};
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression};
use crate::system::WeightedRows;

/// Rounding error grows with the number of updates of one factor. So after `FAN` updates a factor is merged into
/// that of the next level.
pub(crate) const LEVELS: usize = 3;
const FAN: usize = 128;
/// Rows are counted in an `f64` where they are saved.
pub(crate) const MAX_ROWS: usize = usize::MAX >> (usize::BITS.saturating_sub(52));

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TargetShape {
    /// 1 for a vector y, and 2 for a matrix.
    pub axes: usize,
    pub columns: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct RowStream {
    /// The number of columns as the caller counts them, with a complex column as one.
    pub columns: usize,
    pub has_intercept: bool,
    /// The number of rows of positive weight.
    pub observations: usize,
    /// The discounted rows count as this many fewer.
    pub forgotten: f64,
    /// The first batch sets the shape of y, and creates the factors.
    pub targets: Option<TargetShape>,
    pub levels: Vec<PartialFactor>,
}

impl RowStream {
    pub fn new(columns: usize, has_intercept: bool) -> Self {
        Self { columns, has_intercept, observations: 0, forgotten: 0.0, targets: None, levels: Vec::new() }
    }

    pub fn push(
        &mut self,
        a: Matrix<'_>,
        y: Matrix<'_>,
        axes: usize,
        weights: Option<Matrix<'_>>,
    ) -> Result<()> {
        let problem =
            Regression { a, penalty: Form::Identity, weights, prior: None, backend: Backend::default() };
        let targets = TargetShape { axes, columns: y.ncols() };
        self.check_batch(problem, &y)?;
        self.check_targets("y", targets)?;
        let n = a.ncols();
        let rows = problem.observations() / a.parts();
        let observations = self.count("a", rows)?;
        let mut part = self.levels.first().cloned().unwrap_or_else(|| PartialFactor::empty(n, y.ncols()));
        if rows == 0 {
            check::finite("a", &a).and_then(|()| check::finite("y", &y))?;
        } else {
            let centre = self.has_intercept.then(|| centre_of(a, y, weights)).transpose()?;
            let means = centre.as_ref().map(|centre| centre.means.split_at(n)).unzip();
            let problem = Regression { a: a.centred(means.0), ..problem };
            let centred_y = y.centred(means.1);
            let block = compressed(&problem, centred_y);
            part.add(block.view(), centre.as_ref());
            // NaN and ∞ reach the factor, so the batch needs no pass of its own for them.
            if !(max_abs(&part.factor) < SUMMABLE && max_abs(&block) < SUMMABLE) {
                check::finite("a", &a).and_then(|()| check::finite("y", &y))?;
                return Err(Error::out_of_range("the weighted rows are too large to accumulate"));
            }
            if column_norms(&part.factor).iter().any(|&norm| norm < 1.0 / SUMMABLE) {
                check_underflow(&problem, &centred_y)?;
            }
        }
        self.start(targets, n);
        self.levels[0] = part;
        self.observations = observations;
        self.carry();
        Ok(())
    }

    fn check_batch(&self, problem: Regression<'_>, y: &Matrix<'_>) -> Result<()> {
        let found = problem.a.stored_dim().1;
        let wanted = self.columns;
        if found != wanted {
            return Err(invalid!(
                "a",
                "has {found} columns, but the accumulator has {wanted}; every batch needs the same columns"
            ));
        }
        check::order("a", wanted, problem.a.parts())?;
        check::dense_size("a", &problem.a)?;
        RealProblem::Regression(problem).check(0.0, Purpose::Other)?;
        RealProblem::Regression(problem).check_targets_shape(y)
    }

    fn check_targets(&self, name: &'static str, found: TargetShape) -> Result<()> {
        let describe = |TargetShape { axes, columns }| {
            if axes == 1 { "a vector y".into() } else { format!("{columns} columns of y") }
        };
        match self.targets.filter(|&wanted| wanted != found) {
            None => Ok(()),
            Some(wanted) => Err(invalid!(
                name,
                "has {}, but the rows so far had {}; every batch needs the same targets",
                describe(found),
                describe(wanted)
            )),
        }
    }

    fn count(&self, name: &'static str, more: usize) -> Result<usize> {
        let total = self.observations.checked_add(more).filter(|&total| total <= MAX_ROWS);
        total.ok_or_else(|| {
            invalid!(name, "takes the rows past the limit of {MAX_ROWS}; start a new accumulator")
        })
    }

    fn start(&mut self, targets: TargetShape, n: usize) {
        self.targets = Some(targets);
        self.levels.resize_with(LEVELS, || PartialFactor::empty(n, targets.columns));
    }

    fn carry(&mut self) {
        for level in 1..LEVELS {
            if let [full, next] = &mut self.levels[level - 1..=level]
                && full.updates >= FAN
            {
                full.carry_into(next);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let describe = |state: &Self| {
            let article = if state.has_intercept { "an" } else { "no" };
            format!("{} columns and {article} intercept", state.columns)
        };
        if (self.columns, self.has_intercept) != (other.columns, other.has_intercept) {
            return Err(invalid!(
                "other",
                "has {}, but this accumulator has {}; create both in the same way",
                describe(other),
                describe(self)
            ));
        }
        let Some(targets) = other.targets else { return Ok(()) };
        self.check_targets("other", targets)?;
        self.observations = self.count("other", other.observations)?;
        self.forgotten += other.forgotten;
        self.start(targets, other.levels[0].factor.nrows() - 1);
        self.levels.iter_mut().zip(&other.levels).for_each(|(own, other)| own.merge(other));
        self.carry();
        Ok(())
    }

    pub fn discount(&mut self, factor: f64) -> Result<()> {
        if !(factor > 0.0 && factor <= 1.0) {
            return Err(invalid!(
                "factor",
                "is {factor:?}, but must be above 0 and at most 1; to forget every row, start a new accumulator"
            ));
        }
        if factor < 1.0 {
            self.levels.iter_mut().filter(|part| part.updates > 0).for_each(|part| part.discount(factor));
            self.forgotten = self.observations as f64 - factor * (self.observations as f64 - self.forgotten);
        }
        Ok(())
    }

    /// Returns the number of rows for a criterion, in which each counts as the product of the discounts since it
    /// was added.
    pub fn counted_rows(&self) -> Result<usize> {
        let rows = (self.observations as f64 - self.forgotten).round() as usize;
        let coefficients = self.columns + usize::from(self.has_intercept);
        if rows < self.observations && rows <= coefficients {
            return Err(invalid!(
                "criterion",
                "must estimate the noise, but after their discounts the rows count as {rows}, for {coefficients} coefficients; discount by a factor nearer 1, or use `Criterion::degrees_of_freedom` or `discrepancy`"
            ));
        }
        Ok(rows)
    }

    /// Merges all levels into one part, whose `updates` is their total.
    pub fn whole(&self) -> Result<PartialFactor> {
        let mut parts = self.levels.iter().filter(|part| part.updates > 0);
        let mut whole = parts
            .next()
            .cloned()
            .ok_or_else(|| invalid!("a", "has had no rows with weight; `push` some first"))?;
        for part in parts {
            whole.merge(part);
            whole.updates += part.updates;
        }
        Ok(whole)
    }
}

fn centre_of(a: Matrix<'_>, y: Matrix<'_>, weights: Option<Matrix<'_>>) -> Result<Centre> {
    let mut weight = TripleDouble::from(if weights.is_some() { 0.0 } else { a.nrows() as f64 });
    weights.inspect(|weights| weights.for_each_entry(|_, _, w| weight += w.into()));
    if !(1.0 / SUMMABLE..SUMMABLE).contains(&weight.rounded()) {
        return Err(Error::out_of_range(
            "the sum of the `weights` is too near the ends of the range of an f64",
        ));
    }
    Ok(Centre { means: [means_of("a", a, weights)?, means_of("y", y, weights)?].concat(), weight })
}

/// Returns √W·[A y], or its triangular factor if it has many rows.
fn compressed(problem: &Regression<'_>, y: Matrix<'_>) -> Array2<f64> {
    let roots = problem
        .weights
        .map(|weights| move |rows| weights.rows(rows).to_array().index_axis(Axis(1), 0).sqrt().to_vec());
    let ones = vec![1.0; y.ncols()];
    let (m, n) = (problem.a.nrows(), problem.a.ncols());
    let stack = StackedRows {
        matrix: problem.a,
        column_scale: None,
        targets: Some((y, &ones)),
        row_scale: roots.as_ref().map(|roots| roots as _),
    };
    if m <= (4 * n).max(256) { stack.block(0..m) } else { problem.backend.tall_triangle(&stack) }
}

fn check_underflow(problem: &Regression<'_>, y: &Matrix<'_>) -> Result<()> {
    let rows = WeightedRows::of(problem)?;
    for (name, matrix) in [("a", &problem.a), ("y", y)] {
        if rows.log_norms(matrix).iter().any(|log| log.is_finite() && *log < -SUMMABLE.log2()) {
            return Err(Error::out_of_range(format_args!(
                "a weighted column of `{name}` is too small to accumulate"
            )));
        }
    }
    Ok(())
}
