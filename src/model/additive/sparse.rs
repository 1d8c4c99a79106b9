//! The posterior of a model with many levels. Its precision H = BᵀWB + D is sparse, where B is the model matrix
//! with a last column of ones, and D is the diagonal penalty. Variances are for a dispersion of 1.

use std::sync::OnceLock;

use crate::backend::SparseOrdering;
use crate::direct::SelectedFactor;
use crate::matrix::{Csr, Visit};
use crate::plan::MAX_FILL;
use crate::prelude::*;
use crate::spectral::STATISTIC_TOLERANCE;

/// The entries of the right-hand sides that are solved for together.
const SOLVED_ENTRIES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct SparsePosterior {
    /// The upper triangle of BᵀWB, with its whole diagonal.
    pub gram: Csr,
    /// What is taken off each column: the mean of one that has an entry in every row, and otherwise 0.
    pub centres: Array1<f64>,
    penalty: Array1<f64>,
    /// The entries of H⁻¹ on the pattern of `gram`, as [`SelectedFactor::entries`] holds them.
    covariances: OnceLock<Vec<f64>>,
}

fn imprecise() -> Error {
    ill_conditioned!(
        "the terms are too nearly dependent for 6 digits of this statistic; take the mean off a column that is far from 0, or leave out a term"
    )
}

/// Returns the rows of B for those of a model `matrix`, which must store every entry of a column whose centre is
/// not 0.
fn with_intercept(matrix: &Csr, centres: &Array1<f64>, scale: impl Fn(usize) -> f64) -> Csr {
    Csr::collect((matrix.rows(), matrix.columns + 1), |visit: Visit<'_>| {
        matrix.for_each_entry(|i, j, value| visit(i, j, scale(i) * (value - centres[j])));
        (0..matrix.rows()).for_each(|i| visit(i, matrix.columns, scale(i)));
    })
}

impl SparsePosterior {
    pub fn new(gram: Csr, centres: Array1<f64>, penalty: Array1<f64>) -> Self {
        Self { gram, centres, penalty, covariances: OnceLock::new() }
    }

    /// `is_full` is 1 for the columns that have an entry in every possible row, and 0 for the others.
    pub fn of_rows(
        matrix: &Csr,
        is_full: &Array1<f64>,
        weights: &Array1<f64>,
        penalty: Array1<f64>,
    ) -> Result<Self> {
        let centres = matrix.transposed_times((weights / weights.sum()).view()) * is_full;
        let rows = with_intercept(matrix, &centres, |i| weights[i].sqrt());
        let gram =
            rows.upper_gram(&Csr::diagonal(vec![0.0; rows.columns]), MAX_FILL).ok_or_else(imprecise)?;
        Ok(Self::new(gram, centres, penalty))
    }

    fn factor(&self) -> Result<SelectedFactor> {
        let mut upper = self.gram.clone();
        self.gram.starts.iter().zip(&self.penalty).for_each(|(&place, entry)| upper.values[place] += entry);
        let factor =
            SelectedFactor::new(&upper, &SparseOrdering::for_inversion(&upper, MAX_FILL)?.0, MAX_FILL);
        factor.filter(|factor| factor.error <= STATISTIC_TOLERANCE).ok_or_else(imprecise)
    }

    fn covariances(&self) -> Result<&Vec<f64>> {
        threads::try_cached(&self.covariances, || Ok(self.factor()?.entries))
    }

    pub fn coefficient_variances(&self) -> Result<Array1<f64>> {
        let covariances = self.covariances()?;
        Ok(self.gram.starts[..self.penalty.len()].iter().map(|&place| covariances[place]).collect())
    }

    /// Returns the standard deviation of η at some rows of the model `matrix`.
    pub fn deviations(&self, matrix: &Csr) -> Result<Array1<f64>> {
        Ok(self.variances(&with_intercept(matrix, &self.centres, |_| 1.0))?.sqrt())
    }

    /// Returns the standard deviation of the intercept, which is η at a row of zeros.
    pub fn intercept_deviation(&self) -> Result<f64> {
        let n = self.centres.len();
        let zeros = Csr::collect((1, n), |visit| {
            (0..n).filter(|&j| self.centres[j] != 0.0).for_each(|j| visit(0, j, 0.0))
        });
        Ok(self.deviations(&zeros)?[0])
    }

    /// Returns the standard deviation of each of these `functions` plus the mean of η. That mean is independent of
    /// the coefficients, and has the variance 1/Σw.
    pub fn effect_deviations(&self, functions: &Csr) -> Result<Array1<f64>> {
        Ok((self.variances(functions)? + self.gram.values[self.gram.values.len() - 1].recip()).sqrt())
    }

    /// Returns bᵀH⁻¹b for each row b. A row that combines levels as no training row does needs entries of H⁻¹ off
    /// the pattern, and so takes a solve.
    fn variances(&self, rows: &Csr) -> Result<Array1<f64>> {
        let gram = &self.gram;
        let covariances = self.covariances()?;
        let on_pattern = |i: usize| {
            let pairs = rows
                .row(i)
                .enumerate()
                .flat_map(|(first, outer)| rows.row(i).skip(first).map(move |inner| (outer, inner)));
            let product = |((j, outer), (k, inner)): ((usize, f64), (usize, f64))| {
                let place = gram.place(j, k);
                (place < gram.starts[j + 1] && gram.indices[place] == k)
                    .then(|| outer * inner * covariances[place])
            };
            pairs.map(product).sum::<Option<f64>>()
        };
        let mut variances: Vec<Option<f64>> = (0..rows.rows()).map(on_pattern).collect();
        let others: Vec<usize> = (0..rows.rows()).filter(|&i| variances[i].is_none()).collect();
        if !others.is_empty() {
            let inverse = self.factor()?.inverse;
            for block in others.chunks(SOLVED_ENTRIES.div_ceil(gram.columns)) {
                let mut solved = Array2::zeros((gram.columns, block.len()).f());
                for (k, &i) in block.iter().enumerate() {
                    rows.row(i).for_each(|(j, value)| solved[(j, k)] = value);
                }
                inverse.apply(&mut solved);
                for (&i, solved) in block.iter().zip(solved.columns()) {
                    variances[i] = Some(rows.row(i).map(|(j, value)| value * solved[j]).sum());
                }
            }
        }
        Ok(variances.into_iter().flatten().collect())
    }
}
