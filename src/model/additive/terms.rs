//! The terms of a model, and the matrix that they make of the data.

use std::ops::Range;

use super::cubic::{CubicBasis, LEAST_GAP, quantile_knots};
use crate::backend::Backend;
use crate::model::summary::Label;
use crate::prelude::*;
use crate::problem::MAX_PRIMAL_ORDER;

/// The most knots in one direction.
const MAX_KNOTS: usize = 512;
/// The most entries of a model matrix, 2 GB.
const MAX_ENTRIES: usize = 1 << 28;
/// A free column counts as dependent if the earlier ones leave under this share of it.
const DEPENDENT: f64 = 1e-7;
/// Rows that one thread takes at a time.
const BLOCK: usize = 2_048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TermShape {
    Linear,
    Random,
    /// Of one column or two.
    Smooth,
    Periodic(f64),
}

/// A term as the caller states it.
#[derive(Clone, Debug)]
pub(super) struct TermRequest {
    pub shape: TermShape,
    pub columns: Vec<usize>,
    pub knots: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum TermBasis {
    /// With the least and the greatest value.
    Linear(#[cfg_attr(not(any(feature = "plot", feature = "serde")), expect(dead_code))] [f64; 2]),
    /// An indicator for each of these rising values.
    Levels(Vec<f64>),
    /// Products of one function from each margin. `kept` counts them with the last margin fastest, and each has
    /// its mean over the data taken off.
    Splines { margins: Vec<CubicBasis>, kept: Vec<usize>, means: Array1<f64> },
}

#[derive(Clone, Debug)]
pub(crate) struct ModelTerm {
    pub columns: Vec<usize>,
    pub basis: TermBasis,
}

/// Some `columns` of `a`, which must be finite.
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

/// For column `j`, which has these rising `distinct` values.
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

/// Refuses a model matrix of at least `n` columns, of which the term of `column` has `widest`.
pub(super) fn check_size(rows: usize, n: usize, column: usize, widest: usize) -> Result<()> {
    if n <= MAX_PRIMAL_ORDER && n.saturating_mul(rows) <= MAX_ENTRIES {
        return Ok(());
    }
    Err(invalid!(
        "a",
        "gives a model of at least {n} coefficients on {rows} rows, {widest} of them for column {column}; the limits are {MAX_PRIMAL_ORDER} coefficients and {MAX_ENTRIES} entries"
    ))
}

impl TermRequest {
    /// The fewest coefficients that it can have.
    pub fn least_len(&self) -> usize {
        if self.shape == TermShape::Linear { 1 } else { 2 }
    }

    /// For the `values` of its columns, on the rows that have weight.
    fn basis(&self, values: &Array2<f64>) -> Result<TermBasis> {
        let mut margins = Vec::new();
        for (&j, column) in self.columns.iter().zip(values.columns()) {
            // Adding 0 makes −0 and 0 one value.
            let mut distinct: Vec<f64> = column.iter().map(|value| value + 0.0).collect();
            distinct.sort_unstable_by(f64::total_cmp);
            distinct.dedup();
            let ends = [distinct[0], distinct[distinct.len() - 1]];
            if distinct.len() == 1 {
                return Err(invalid!(
                    "a",
                    "is constant in column {j}, so a term there cannot be told from the intercept; leave it out"
                ));
            }
            margins.push(match self.shape {
                TermShape::Linear => return Ok(TermBasis::Linear(ends)),
                TermShape::Random => return Ok(TermBasis::Levels(distinct)),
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
                        "is {period:?}, so every row of column {j} is at the same point of the cycle"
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
        // The constant is left to the intercept.
        let kept: Vec<usize> = (1..margins.iter().map(CubicBasis::len).product()).collect();
        Ok(TermBasis::Splines { means: Array1::zeros(kept.len()), margins, kept })
    }
}

impl ModelTerm {
    pub fn len(&self) -> usize {
        match &self.basis {
            TermBasis::Linear(_) => 1,
            TermBasis::Levels(levels) => levels.len(),
            TermBasis::Splines { kept, .. } => kept.len(),
        }
    }

    pub fn label(&self) -> Label {
        let name = match &self.basis {
            TermBasis::Linear(_) => return Label::Column(self.columns[0]),
            TermBasis::Levels(_) => "random",
            TermBasis::Splines { margins, .. } if margins.len() > 1 => "tensor",
            TermBasis::Splines { margins, .. } if margins[0].is_periodic => "periodic",
            TermBasis::Splines { .. } => "smooth",
        };
        Label::Function(name, self.columns.clone())
    }

    /// A diagonal for each of its λ.
    pub fn penalties(&self) -> Vec<Array1<f64>> {
        match &self.basis {
            TermBasis::Linear(_) => Vec::new(),
            TermBasis::Levels(levels) => vec![Array1::ones(levels.len())],
            TermBasis::Splines { margins, kept, .. } => {
                let of_margin = |(k, margin): (usize, &CubicBasis)| {
                    let stride: usize = margins[k + 1..].iter().map(CubicBasis::len).product();
                    kept.iter().map(|index| margin.roughness[index / stride % margin.len()]).collect()
                };
                margins.iter().enumerate().map(of_margin).collect()
            }
        }
    }

    /// Its functions at each row of `values`, into zeros.
    pub fn evaluate(&self, values: ArrayView2<'_, f64>, mut out: ArrayViewMut2<'_, f64>) {
        match &self.basis {
            TermBasis::Linear(_) => out.assign(&values),
            // A level that was not seen has the mean of the prior, 0.
            TermBasis::Levels(levels) => {
                let places = values
                    .iter()
                    .map(|value| levels.binary_search_by(|level| level.total_cmp(&(value + 0.0))));
                places.enumerate().for_each(|(i, place)| place.into_iter().for_each(|k| out[(i, k)] = 1.0));
            }
            TermBasis::Splines { margins, kept, means } => {
                let mut along = [0, 1].map(|k| vec![1.0; margins.get(k).map_or(1, CubicBasis::len)]);
                let pairs: Vec<_> = kept
                    .iter()
                    .zip(means)
                    .map(|(index, &mean)| (index / along[1].len(), index % along[1].len(), mean))
                    .collect();
                for (i, mut row) in out.rows_mut().into_iter().enumerate() {
                    margins
                        .iter()
                        .zip(&mut along)
                        .enumerate()
                        .for_each(|(k, (margin, along))| margin.evaluate(values[(i, k)], along));
                    row.iter_mut().zip(&pairs).for_each(|(out, &(first, second, mean))| {
                        *out = along[0][first] * along[1][second] - mean
                    });
                }
            }
        }
    }
}

/// The columns of the model matrix that each term has.
pub(super) fn places(terms: &[ModelTerm]) -> Vec<Range<usize>> {
    terms.iter().scan(0, |end, term| Some(std::mem::replace(end, *end + term.len())..*end)).collect()
}

/// Some `rows` of the model matrix, from the `values` of each term's columns.
pub(super) fn model_matrix(terms: &[ModelTerm], values: &[Array2<f64>], rows: Range<usize>) -> Array2<f64> {
    let mut matrix = Array2::zeros((rows.len(), terms.iter().map(ModelTerm::len).sum()));
    let blocks = threads::blocks(rows, BLOCK).zip(matrix.axis_chunks_iter_mut(Axis(0), BLOCK));
    threads::map(blocks.collect(), |(rows, mut block)| {
        for ((term, values), place) in terms.iter().zip(values).zip(places(terms)) {
            term.evaluate(values.slice(s![rows.clone(), ..]), block.slice_mut(s![.., place]));
        }
    });
    matrix
}

/// The terms and their model matrix, for the `live` rows of `a`.
pub(super) fn build(
    requests: &[TermRequest],
    a: Matrix<'_>,
    live: &[usize],
) -> Result<(Vec<ModelTerm>, Array2<f64>)> {
    let term = |request: &TermRequest| {
        let all = read(a, &request.columns)?;
        let values = if live.len() == all.nrows() { all } else { all.select(Axis(0), live) };
        Ok((ModelTerm { columns: request.columns.clone(), basis: request.basis(&values)? }, values))
    };
    let (mut terms, values): (Vec<_>, Vec<_>) =
        threads::map(requests.iter().collect(), term).into_iter().collect::<Result<_>>()?;
    let (n, widest) =
        (terms.iter().map(ModelTerm::len).sum::<usize>(), terms.iter().max_by_key(|term| term.len()));
    widest.map_or(Ok(()), |widest| check_size(live.len(), n, widest.columns[0], widest.len()))?;
    let mut matrix = model_matrix(&terms, &values, 0..live.len());
    let dependent = dependent_columns(&terms, &matrix)?;
    if !dependent.is_empty() {
        matrix = matrix.select(Axis(1), &(0..n).filter(|j| !dependent.contains(j)).collect::<Vec<_>>());
        for (place, term) in places(&terms).into_iter().zip(&mut terms) {
            if let TermBasis::Splines { kept, .. } = &mut term.basis {
                *kept = place
                    .zip(&*kept)
                    .filter(|(j, _)| !dependent.contains(j))
                    .map(|(_, &index)| index)
                    .collect();
            }
        }
    }
    let mut centre = matrix.sum_axis(Axis(0)) / live.len() as f64;
    for (place, term) in places(&terms).into_iter().zip(&mut terms) {
        match &mut term.basis {
            TermBasis::Splines { means, .. } => *means = centre.slice(s![place]).to_owned(),
            _ => centre.slice_mut(s![place]).fill(0.0),
        }
    }
    matrix -= &centre;
    Ok((terms, matrix))
}

/// The free columns of splines that the intercept, the linear terms and earlier splines already span, as where
/// two terms share a variable. A linear term that is so spanned is an error.
fn dependent_columns(terms: &[ModelTerm], matrix: &Array2<f64>) -> Result<Vec<usize>> {
    let mut free = Vec::new();
    for (term, place) in terms.iter().zip(places(terms)) {
        let penalties = term.penalties();
        let is_free = |k: &usize| penalties.iter().all(|diagonal| diagonal[*k] == 0.0);
        free.extend((0..term.len()).filter(is_free).map(|k| (place.start + k, term)));
    }
    free.sort_by_key(|(_, term)| !matches!(term.basis, TermBasis::Linear(_)));
    let mut columns = Array2::ones((matrix.nrows(), 1 + free.len()).f());
    for (&(j, _), mut column) in free.iter().zip(columns.columns_mut().into_iter().skip(1)) {
        // A large mean would hide the part that counts. Halves cannot overflow.
        column.zip_mut_with(&matrix.column(j), |out, value| *out = value / 2.0 - matrix[(0, j)] / 2.0);
        column /= max_abs(&column).max(f64::MIN_POSITIVE);
    }
    let (mut triangle, mut dependent) = (Backend::Faer.triangle(columns, 1 + free.len(), true), Vec::new());
    let sizes = column_norms(&triangle);
    for (k, &(j, term)) in free.iter().enumerate() {
        let rest = triangle.slice(s![1.., k + 1]).to_owned();
        if norm(&rest) > DEPENDENT * sizes[k + 1] {
            let unit = &rest / norm(&rest);
            triangle
                .slice_mut(s![1.., k + 2..])
                .columns_mut()
                .into_iter()
                .for_each(|mut later| later -= &(&unit * later.dot(&unit)));
        } else if let TermBasis::Linear(_) = term.basis {
            return Err(invalid!(
                "a",
                "has in column {} a combination of the intercept and earlier linear terms; leave one out",
                term.columns[0]
            ));
        } else {
            dependent.push(j);
        }
    }
    Ok(dependent)
}
