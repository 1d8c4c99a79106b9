//! The terms of a model, and their bases.

use std::ops::Range;

use super::cubic::{CubicBasis, LEAST_GAP, quantile_knots};
use crate::model::summary::Label;
use crate::prelude::*;

/// The most knots in one direction.
const MAX_KNOTS: usize = 512;
/// The most levels of a factor that a term is copied for.
const MAX_COPIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TermShape {
    Linear,
    Factor,
    Random,
    /// A spline of one column, or a tensor product of two.
    Smooth,
    Periodic(f64),
}

/// A term as the caller states it.
#[derive(Clone, Debug)]
pub(super) struct TermRequest {
    pub shape: TermShape,
    pub columns: Vec<usize>,
    pub knots: usize,
    pub by: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) enum TermBasis {
    /// The column itself, with its least and its greatest value.
    Linear(#[cfg_attr(not(any(feature = "plot", feature = "serde")), expect(dead_code))] [f64; 2]),
    /// An indicator for each of these increasing values. Only those of `Random` are penalised.
    Fixed(Vec<f64>),
    Random(Vec<f64>),
    /// Products of one function from each margin, counted with the last margin fastest.
    Splines(Vec<CubicBasis>),
}

/// What multiplies a term: a column, or the indicator of one of its levels.
#[derive(Clone, Copy, Debug)]
pub(crate) enum By {
    Column(usize),
    Level(usize, f64),
}

#[derive(Clone, Debug)]
pub(crate) struct ModelTerm {
    /// The caller's number for it, which its copies for the levels of a factor share.
    pub index: usize,
    pub columns: Vec<usize>,
    pub basis: TermBasis,
    pub by: Option<By>,
    /// The indices of the basis functions that have a coefficient, and what is subtracted from each. For a spline
    /// that is its mean over the data.
    pub kept: Vec<usize>,
    pub means: Vec<f64>,
}

/// Copies some `columns` of `a`, which must be finite.
pub(super) fn read(a: Matrix<'_>, columns: &[usize]) -> Result<Array2<f64>> {
    let mut values = Array2::zeros((a.nrows(), columns.len()).f());
    for (k, &j) in columns.iter().enumerate() {
        if j >= a.ncols() {
            return Err(invalid!(
                "a",
                "has {} columns, but a term names column {j}; they count from 0",
                a.ncols()
            ));
        }
        a.columns(j..j + 1).copy_to(values.slice_mut(s![.., k..=k]));
        if let Some((row, value)) = values.column(k).iter().enumerate().find(|(_, value)| !value.is_finite())
        {
            return Err(invalid!("a", "holds {value:?} at row {row}, column {j}, but must be finite"));
        }
    }
    Ok(values)
}

/// Makes the natural splines for column `j`, which has these increasing `distinct` values.
fn natural_basis(j: usize, distinct: &[f64], count: usize) -> Result<CubicBasis> {
    let knots = quantile_knots(distinct, count);
    if knots.len() < 3 {
        return Err(invalid!(
            "a",
            "has only {} distinct values in column {j}, and a smooth needs 3; use `linear`",
            knots.len()
        ));
    }
    let range = knots[knots.len() - 1] - knots[0];
    if knots.windows(2).any(|pair| pair[1] - pair[0] < LEAST_GAP * range) {
        return Err(invalid!(
            "a",
            "has many values of column {j} within {LEAST_GAP:e} of its range, which is {range:e}; drop the outliers, or transform it, as by a logarithm"
        ));
    }
    CubicBasis::natural(&knots)
}

/// Returns the distinct values in increasing order.
fn distinct(values: ArrayView1<'_, f64>) -> Vec<f64> {
    // Adding 0 makes −0 and 0 one value.
    let mut distinct: Vec<f64> = values.iter().map(|value| value + 0.0).collect();
    distinct.dedup();
    distinct.sort_unstable_by(f64::total_cmp);
    distinct.dedup();
    distinct
}

fn place_among(levels: &[f64], value: f64) -> Option<usize> {
    levels.binary_search_by(|level| level.total_cmp(&(value + 0.0))).ok()
}

impl TermRequest {
    /// Returns the fewest coefficients that the term can have, not counting random effects.
    pub fn least_len(&self) -> usize {
        match self.shape {
            TermShape::Random => 0,
            TermShape::Linear | TermShape::Factor => 1,
            TermShape::Smooth | TermShape::Periodic(_) => 2,
        }
    }

    /// Returns the columns of the data that the term reads.
    pub fn inputs(&self) -> Vec<usize> {
        self.columns.iter().copied().chain(self.by).collect()
    }

    /// Builds the term of this `index`, or a copy for each level if its `by` column `is_factor`. `values` holds its
    /// inputs.
    pub fn terms(&self, index: usize, values: &Array2<f64>, is_factor: bool) -> Result<Vec<ModelTerm>> {
        let basis = self.basis(values)?;
        let multipliers = match self.by {
            Some(column) if is_factor => {
                let levels = distinct(values.column(self.columns.len()));
                if levels.len() > MAX_COPIES {
                    return Err(invalid!(
                        "by",
                        "names column {column}, which has {} levels, but the limit is {MAX_COPIES}; for a slope in each group, use `random({column}).by(..)`",
                        levels.len()
                    ));
                }
                levels.into_iter().map(|level| Some(By::Level(column, level))).collect()
            }
            column => vec![column.map(By::Column)],
        };
        let term = |by: Option<By>| {
            // The constant of a spline is left to the intercept or to the factor, unless a column multiplies it.
            let is_centred = matches!(basis, TermBasis::Splines(_)) && !matches!(by, Some(By::Column(_)));
            let kept: Vec<usize> = (usize::from(is_centred)..basis.len()).collect();
            let columns = self.columns.clone();
            let basis = basis.clone();
            let mut term = ModelTerm { index, columns, basis, by, means: vec![0.0; kept.len()], kept };
            if is_centred || matches!(by, Some(By::Level(..))) {
                let mut sums = term.means.clone();
                let mut counts = vec![0.0; term.kept.len()];
                term.evaluate(values.view(), |_, k, value| {
                    sums[k] += value;
                    counts[k] += 1.0;
                });
                if is_centred {
                    term.means = (&aview1(&sums) / &aview1(&counts)).to_vec();
                }
                term.retain(|k| counts[k] > 0.0);
            }
            term
        };
        Ok(multipliers.into_iter().map(term).collect())
    }

    /// Builds the basis from the `values` of the term's columns on the rows of positive weight.
    fn basis(&self, values: &Array2<f64>) -> Result<TermBasis> {
        let mut margins = Vec::new();
        for (&j, column) in self.columns.iter().zip(values.columns()) {
            let distinct = distinct(column);
            let ends = [distinct[0], distinct[distinct.len() - 1]];
            if distinct.len() == 1 {
                return Err(invalid!(
                    "a",
                    "is constant in column {j}, so a term there cannot be distinguished from the intercept; leave it out"
                ));
            }
            margins.push(match self.shape {
                TermShape::Linear => return Ok(TermBasis::Linear(ends)),
                TermShape::Factor => return Ok(TermBasis::Fixed(distinct)),
                TermShape::Random => return Ok(TermBasis::Random(distinct)),
                _ if !(3..=MAX_KNOTS).contains(&self.knots) => {
                    return Err(invalid!(
                        "knots",
                        "is {} for column {j}, but must be from 3 to {MAX_KNOTS}",
                        self.knots
                    ));
                }
                TermShape::Periodic(period) if !(period > 0.0 && period.is_finite()) => {
                    return Err(invalid!(
                        "period",
                        "is {period:?} for column {j}, but must be positive and finite"
                    ));
                }
                TermShape::Periodic(period)
                    if distinct.iter().all(|x| x.rem_euclid(period) == ends[0].rem_euclid(period)) =>
                {
                    return Err(invalid!(
                        "period",
                        "is {period:?}, so every row of column {j} is at the same point of the cycle; use another period, or leave the term out"
                    ));
                }
                TermShape::Periodic(period) => CubicBasis::periodic(period, self.knots)?,
                _ if (ends[1] - ends[0]).is_infinite() => {
                    return Err(Error::out_of_range(format_args!(
                        "the range of column {j} of `a` is too large for an f64"
                    )));
                }
                TermShape::Smooth => natural_basis(j, &distinct, self.knots)?,
            });
        }
        Ok(TermBasis::Splines(margins))
    }
}

impl TermBasis {
    pub fn len(&self) -> usize {
        match self {
            Self::Linear(_) => 1,
            Self::Fixed(levels) | Self::Random(levels) => levels.len(),
            Self::Splines(margins) => margins.iter().map(CubicBasis::len).product(),
        }
    }
}

impl By {
    pub fn column(self) -> usize {
        let (Self::Column(column) | Self::Level(column, _)) = self;
        column
    }
}

impl ModelTerm {
    /// Returns the columns of the data that the term reads.
    pub fn inputs(&self) -> Vec<usize> {
        self.columns.iter().copied().chain(self.by.map(By::column)).collect()
    }

    /// Keeps only the coefficients whose position passes `is_kept`.
    pub fn retain(&mut self, is_kept: impl Fn(usize) -> bool) {
        (self.kept, self.means) =
            (0..self.kept.len()).filter(|&k| is_kept(k)).map(|k| (self.kept[k], self.means[k])).unzip();
    }

    pub fn label(&self) -> Label {
        let name = match &self.basis {
            TermBasis::Linear(_) => return self.multiplied(Label::Column(self.columns[0])),
            TermBasis::Fixed(_) => "factor",
            TermBasis::Random(_) => "random",
            TermBasis::Splines(margins) if margins.len() > 1 => "tensor",
            TermBasis::Splines(margins) if margins[0].is_periodic => "periodic",
            TermBasis::Splines(_) => "smooth",
        };
        self.multiplied(Label::Function(name, self.columns.clone()))
    }

    /// Extends the `label` of a part of the term by its `by` column.
    pub fn multiplied(&self, label: Label) -> Label {
        match self.by {
            None => label,
            Some(By::Column(j)) => Label::By([label, Label::Column(j)].into()),
            Some(By::Level(j, level)) => Label::By([label, Label::Level(j, level)].into()),
        }
    }

    /// Returns the diagonal of the penalty for each λ of the term.
    pub fn penalties(&self) -> Vec<Array1<f64>> {
        match &self.basis {
            TermBasis::Linear(_) | TermBasis::Fixed(_) => Vec::new(),
            TermBasis::Random(_) => vec![Array1::ones(self.kept.len())],
            TermBasis::Splines(margins) => {
                let of_margin = |(k, margin): (usize, &CubicBasis)| {
                    let stride: usize = margins[k + 1..].iter().map(CubicBasis::len).product();
                    self.kept.iter().map(|index| margin.roughness[index / stride % margin.len()]).collect()
                };
                margins.iter().enumerate().map(of_margin).collect()
            }
        }
    }

    /// Visits the term's entries of the model matrix, row by row, for these `values` of its inputs.
    pub fn evaluate(&self, values: ArrayView2<'_, f64>, mut visit: impl FnMut(usize, usize, f64)) {
        let multiplier = |i: usize| match self.by {
            None => Some((i, 1.0)),
            Some(By::Column(_)) => Some((i, values[(i, self.columns.len())])),
            Some(By::Level(_, level)) => (values[(i, self.columns.len())] == level).then_some((i, 1.0)),
        };
        let rows = (0..values.nrows()).filter_map(multiplier);
        match &self.basis {
            TermBasis::Linear(_) if self.kept.is_empty() => {}
            TermBasis::Linear(_) => rows.for_each(|(i, multiplier)| visit(i, 0, multiplier * values[(i, 0)])),
            // A random level that was not seen has the mean of the prior, 0.
            TermBasis::Fixed(levels) | TermBasis::Random(levels) => {
                let kept: Vec<f64> = self.kept.iter().map(|&index| levels[index]).collect();
                for (i, multiplier) in rows {
                    place_among(&kept, values[(i, 0)]).into_iter().for_each(|k| visit(i, k, multiplier));
                }
            }
            TermBasis::Splines(margins) => {
                let mut along = [0, 1].map(|k| vec![1.0; margins.get(k).map_or(1, CubicBasis::len)]);
                let pairs: Vec<_> =
                    self.kept.iter().map(|index| (index / along[1].len(), index % along[1].len())).collect();
                for (i, multiplier) in rows {
                    for (k, (margin, along)) in margins.iter().zip(&mut along).enumerate() {
                        margin.evaluate(values[(i, k)], along);
                    }
                    for (k, (&(first, second), mean)) in pairs.iter().zip(&self.means).enumerate() {
                        visit(i, k, multiplier * (along[0][first] * along[1][second] - mean));
                    }
                }
            }
        }
    }
}

/// Returns the range of columns of the model matrix that belongs to each term.
pub(super) fn places(terms: &[ModelTerm]) -> Vec<Range<usize>> {
    terms.iter().scan(0, |end, term| Some(std::mem::replace(end, *end + term.kept.len())..*end)).collect()
}

/// Refuses a level that the `copies` of one term did not see in training, unless its effect is random and so has a
/// prior.
pub(super) fn check_levels(
    name: &'static str,
    copies: &[ModelTerm],
    values: ArrayView2<'_, f64>,
) -> Result<()> {
    let check = |input: usize, levels: &[f64], remedy: &str| {
        let column = values.column(input);
        let Some(row) = column.iter().position(|&value| place_among(levels, value).is_none()) else {
            return Ok(());
        };
        let value = column[row];
        let j = copies[0].inputs()[input];
        Err(invalid!(
            name,
            "holds {value:?} at row {row}, a level of column {j} that the fit has not seen; leave the row out, or {remedy}"
        ))
    };
    let level = |copy: &ModelTerm| if let Some(By::Level(_, level)) = copy.by { Some(level) } else { None };
    match &copies[0].basis {
        TermBasis::Random(_) => return Ok(()),
        TermBasis::Fixed(levels) => check(0, levels, "fit that column by `random`")?,
        _ => {}
    }
    let by_levels: Option<Vec<f64>> = copies.iter().map(level).collect();
    by_levels.map_or(Ok(()), |levels| check(values.ncols() - 1, &levels, "fit the term without `by`"))
}
