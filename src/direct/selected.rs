//! The sparse matrix H = BᵀWB + ΣλₖMₖ for any weights and any λₖ, and its inverse Z on its own pattern.
//!
//! B is A, with a last column of ones if there is an intercept. The leverages wᵢbᵢᵀZbᵢ and the traces tr ZMₖ read only
//! entries of Z on the pattern of H, so selected inversion gives them exactly.

use std::sync::Arc;

use crate::backend::{Inverse, SparseOrdering, dependent_unknowns, factor_upper};
use crate::matrix::Csr;
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::Regression;
use crate::spectral::STATISTIC_TOLERANCE;

/// Limits on the size and the cost of one factor.
#[derive(Clone, Copy)]
pub(crate) struct FactorLimits {
    /// The number of entries in the upper triangle of H.
    pub entries: usize,
    /// The number of entries in its factor.
    pub fill: usize,
    /// The number of multiply-adds.
    pub work: f64,
}

/// M = LᵀL + Q.
struct SparseTerm {
    root: Csr,
    quadratic: Csr,
    upper: Csr,
}

pub(crate) struct SparseNormal {
    /// B, in which the rows without weight are empty, and its transpose.
    pub rows: Csr,
    columns: Csr,
    terms: Arc<[SparseTerm]>,
    /// The upper triangle of H. Every list of entries below is in its order.
    pattern: Csr,
    /// The index there of each entry of each term.
    places: Vec<Vec<usize>>,
    ordering: SparseOrdering,
    limits: FactorLimits,
}

pub(crate) struct SelectedFactor {
    pub inverse: Box<dyn Inverse>,
    pub log_determinant: f64,
    /// The entries of Z, with those off the diagonal doubled, so that a dot product with the entries of M is tr ZM.
    pub entries: Vec<f64>,
    /// About the rounding error of a trace or of the log-determinant. Entry (j, k) of H errs by ε·√(HⱼⱼHₖₖ), and moves them by
    /// Zⱼₖ times that.
    pub error: f64,
}

/// Whether its products neither overflow nor underflow.
fn is_in_range(matrix: &Csr) -> bool {
    matrix.values.iter().all(|&entry| entry == 0.0 || is_ordinary(entry * entry))
}

/// B. Only a column with an entry in every row can have a mean far above its spread, so only those are centred.
fn design_rows(problem: &Regression<'_>) -> Csr {
    let a = problem.a;
    let m = problem.a.nrows();
    let n = problem.a.ncols();
    let weights = problem.weights.map(Matrix::to_array);
    let is_live = |i: usize| weights.as_ref().is_none_or(|weights| weights[(i, 0)] > 0.0);
    let mut counts = vec![0; n];
    a.for_each_entry(|i, j, _| counts[j] += usize::from(is_live(i)));
    let observations = problem.observations();
    let mean =
        |j: usize| a.means().filter(|_| counts[j] == observations).map_or(0.0, |means| means[j].rounded());
    let has_intercept = a.means().is_some();
    Csr::collect((m, n + usize::from(has_intercept)), |visit| {
        a.for_each_entry(|i, j, value| {
            if is_live(i) {
                visit(i, j, value - mean(j));
            }
        });
        (0..m).filter(|&i| has_intercept && is_live(i)).for_each(|i| visit(i, n, 1.0));
    })
}

impl SparseNormal {
    /// For the data of `problem` and these `terms`. `None` beyond the `limits`, for numbers that would need scaling, and
    /// unless every term is semidefinite in double precision.
    pub fn new(problem: &Regression<'_>, terms: &[Form<'_>], limits: FactorLimits) -> Option<Self> {
        let rows = Some(design_rows(problem)).filter(|rows| rows.columns > 0 && is_in_range(rows))?;
        let order = rows.columns;
        let term = |form: &Form<'_>| {
            let penalty = ScaledPenalty::unscaled(*form, 1.0, problem.a.ncols());
            let root = penalty.sparse_root(order);
            let quadratic = penalty.sparse_quadratic(order);
            let upper = root.upper_gram(&quadratic, limits.entries).filter(is_in_range)?;
            let is_double = form.quadratic_epsilon().is_none_or(|epsilon| epsilon == f64::EPSILON);
            (is_double && is_in_range(&root)).then_some(SparseTerm { root, quadratic, upper })
        };
        let normal = Self::of_parts(rows, terms.iter().map(term).collect::<Option<_>>()?, limits)?;
        (0..terms.len()).all(|k| !terms[k].has_quadratic() || normal.is_semidefinite(k)).then_some(normal)
    }

    /// ΣλₖMₖ alone.
    pub fn penalty(&self) -> Option<Self> {
        let limits = FactorLimits { work: f64::INFINITY, ..self.limits };
        Self::of_parts(Csr::empty(self.order()), Arc::clone(&self.terms), limits)
    }

    fn of_parts(rows: Csr, terms: Arc<[SparseTerm]>, limits: FactorLimits) -> Option<Self> {
        let penalty = Csr::collect((rows.columns, rows.columns), |visit| {
            terms.iter().for_each(|term| term.upper.for_each_entry(&mut *visit))
        });
        let pattern = rows.upper_gram(&penalty, limits.entries)?;
        let (ordering, work) = SparseOrdering::for_inversion(&pattern, limits.fill).ok()?;
        (work <= limits.work).then_some(())?;
        let places = |term: &SparseTerm| {
            let mut places = Vec::with_capacity(term.upper.values.len());
            term.upper.for_each_entry(|i, j, _| places.push(pattern.place(i, j)));
            places
        };
        let places = terms.iter().map(places).collect();
        Some(Self { columns: rows.transposed(), rows, terms, pattern, places, ordering, limits })
    }

    /// Whether the matrix of this `term` has a Cholesky factor once its diagonal is raised in its eighth digit.
    fn is_semidefinite(&self, term: usize) -> bool {
        let shift = |entry: &f64| (f64::EPSILON.sqrt() * entry).max(MULTIPLIABLE.powi(-2));
        let shifts = self.diagonal_matrix(&self.term_diagonal(term).map(shift));
        let lambdas: Vec<f64> = (0..self.terms.len()).map(|k| f64::from(k == term)).collect();
        matches!(factor_upper(&self.matrix(&shifts, &lambdas), &self.ordering, self.limits.fill), Ok(Some(_)))
    }

    pub fn order(&self) -> usize {
        self.pattern.columns
    }

    pub fn terms(&self) -> usize {
        self.terms.len()
    }

    /// The diagonal among these `entries`.
    pub fn diagonal(&self, entries: &[f64]) -> Array1<f64> {
        self.pattern.starts[..self.order()].iter().map(|&place| entries[place]).collect()
    }

    /// The entries of the matrix that has only this `diagonal`.
    pub fn diagonal_matrix(&self, diagonal: &Array1<f64>) -> Vec<f64> {
        let mut entries = vec![0.0; self.pattern.values.len()];
        self.pattern.starts.iter().zip(diagonal).for_each(|(&place, &entry)| entries[place] = entry);
        entries
    }

    pub fn term_diagonal(&self, term: usize) -> Array1<f64> {
        self.terms[term].upper.diagonal_entries().into()
    }

    /// Mx and xᵀMx for one `term`. A root keeps the digits that M would lose on a smooth x.
    pub fn term_times(&self, term: usize, x: ArrayView1<'_, f64>) -> (Array1<f64>, f64) {
        let SparseTerm { root, quadratic, .. } = &self.terms[term];
        let of_root = root.times(x);
        let of_quadratic = quadratic.times(x);
        let value = of_root.dot(&of_root) + of_quadratic.dot(&x);
        (root.transposed_times(of_root.view()) + of_quadratic, value)
    }

    /// Visits the index of (j, k), the row i and bᵢⱼbᵢₖ, for every j ≤ k in every row.
    fn for_each_product(&self, mut visit: impl FnMut(usize, usize, f64)) {
        let mut places = vec![0; self.order()];
        for (j, ends) in self.pattern.starts.windows(2).enumerate() {
            (ends[0]..ends[1]).for_each(|place| places[self.pattern.indices[place]] = place);
            for (i, outer) in self.columns.row(j) {
                self.rows
                    .row(i)
                    .filter(|&(k, _)| k >= j)
                    .for_each(|(k, inner)| visit(places[k], i, outer * inner));
            }
        }
    }

    /// The entries of BᵀWB.
    pub fn gram(&self, weights: &ArrayRef1<f64>) -> Vec<f64> {
        let mut entries = vec![0.0; self.pattern.values.len()];
        self.for_each_product(|place, i, product| entries[place] += weights[i] * product);
        entries
    }

    fn matrix(&self, gram: &[f64], lambdas: &[f64]) -> Csr {
        let mut upper = self.pattern.clone();
        upper.values.copy_from_slice(gram);
        for ((term, places), lambda) in self.terms.iter().zip(&self.places).zip(lambdas) {
            places
                .iter()
                .zip(&term.upper.values)
                .for_each(|(&place, entry)| upper.values[place] += lambda * entry);
        }
        upper
    }

    /// The unknowns without which ΣλₖMₖ is positive definite.
    pub fn free_unknowns(&self, lambdas: &[f64]) -> Option<Vec<usize>> {
        let penalty = self.matrix(&vec![0.0; self.pattern.values.len()], lambdas);
        dependent_unknowns(penalty, &self.ordering, self.limits.fill)
    }

    /// `None` unless H is positive definite.
    pub fn factor(&self, gram: &[f64], lambdas: &[f64]) -> Option<SelectedFactor> {
        SelectedFactor::new(&self.matrix(gram, lambdas), &self.ordering, self.limits.fill)
    }

    /// bᵢᵀZbᵢ for each row, which times its weight is its leverage.
    pub fn variances(&self, factor: &SelectedFactor) -> Array1<f64> {
        let mut variances = Array1::zeros(self.rows.rows());
        self.for_each_product(|place, i, product| variances[i] += factor.entries[place] * product);
        variances
    }

    /// tr ZM for one `term`.
    pub fn term_trace(&self, factor: &SelectedFactor, term: usize) -> f64 {
        let entries = self.places[term].iter().zip(&self.terms[term].upper.values);
        entries.map(|(&place, entry)| factor.entries[place] * entry).sum()
    }
}

impl SelectedFactor {
    /// Factors the matrix with this `upper` triangle, whose rows are sorted and start on the diagonal. `None`
    /// unless it is positive definite.
    pub fn new(upper: &Csr, ordering: &SparseOrdering, fill: usize) -> Option<Self> {
        max_abs(&aview1(&upper.values)).is_finite().then_some(())?;
        let inverse = factor_upper(upper, ordering, fill).ok()??;
        let mut entries = inverse.selected_entries(upper)?;
        let mut error = 0.0;
        for ends in upper.starts.windows(2) {
            error += f64::EPSILON * entries[ends[0]] * upper.values[ends[0]];
            entries[ends[0] + 1..ends[1]].iter_mut().for_each(|entry| *entry *= 2.0);
        }
        let log_determinant = inverse.log_determinant()?;
        error.is_finite().then_some(Self { inverse, log_determinant, entries, error })
    }

    /// Whether the `leverages` h are accurate enough for leave-one-out formulas: a mean of functions of 1 − h
    /// over the `rows` must have the digits of a statistic, and each 1 − h half of those digits.
    pub fn gives_slacks(&self, leverages: &Array1<f64>, rows: usize) -> bool {
        let least = 1.0 - max_abs(leverages);
        self.error <= STATISTIC_TOLERANCE * (rows as f64 - leverages.sum())
            && self.error <= STATISTIC_TOLERANCE.sqrt() * least
    }

    /// tr ZG, for the matrix G with these `entries`.
    pub fn trace(&self, entries: &[f64]) -> f64 {
        dot(&self.entries, entries)
    }
}
