//! Newton steps as ridge fits, with the accuracy of the least-squares solvers.
//!
//! diag p − ppᵀ = Σ pₖpₗ·ddᵀ over the pairs of classes k < l, where d = eₖ − eₗ. So a step is the weighted fit to
//! the rows d ⊗ aᵢ, whose entries are exact. The weights are wᵢpₖpₗ, and the working residual is ±1/p where the
//! pair holds the row's own class, of probability p. For two classes that is the step of a binomial GLM.

use super::loss::{Labelled, SoftmaxPoint, inner};
use super::penalty::ClassPenalty;
use super::step::{ClassSolver, SoftmaxStep, undetermined};
use crate::matrix::{Csr, OwnedMatrix};
use crate::model::likelihood::Likelihood;
use crate::penalty::{OwnedPenalty, OwnedTerm};
use crate::plan::{Driver, Output};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// The most entries in those rows.
const MAX_ENTRIES: usize = 1 << 24;
/// The working residual of a badly misfitted row is 1/p, so p is kept above this.
const LEAST_OWN_PROBABILITY: f64 = 1e-12;

pub(super) struct PairwiseRidge<'p> {
    likelihood: Likelihood<'p>,
    data: &'p Labelled<'p>,
    scaled_penalty: &'p ClassPenalty<'p>,
    tolerance: f64,
    pairs: Vec<(usize, usize)>,
    /// A block of columns for each class. The last rows constrain the sums over the classes to 0.
    rows: OwnedMatrix,
    penalty: OwnedPenalty,
    /// What has been subtracted from each column of A.
    shifts: Vec<f64>,
}

/// Returns the mean of each column whose entries are all within a factor of 2 of it, so that subtracting it is
/// exact (Sterbenz's lemma), and 0 for the other columns.
fn exact_shifts(a: Matrix<'_>, data: &Labelled<'_>) -> Vec<f64> {
    let Some(means) = &data.columns.means else { return vec![0.0; a.ncols()] };
    let mut near = vec![0; a.ncols()];
    a.for_each_entry(|i, j, value| {
        near[j] += usize::from(data.weights[i] > 0.0 && (0.5..=2.0).contains(&(value / means[j].rounded())))
    });
    let live = data.weights.iter().filter(|&&weight| weight > 0.0).count();
    means.iter().zip(near).map(|(mean, near)| if near == live { mean.rounded() } else { 0.0 }).collect()
}

impl<'p> PairwiseRidge<'p> {
    /// Returns `None` if the problem would be too large.
    pub fn new(
        likelihood: Likelihood<'p>,
        data: &'p Labelled<'p>,
        scaled_penalty: &'p ClassPenalty<'p>,
        tolerance: f64,
    ) -> Option<Self> {
        let Likelihood { a, training, lambda, .. } = likelihood;
        let (m, width) = data.columns.dim;
        let n = a.ncols();
        let count = data.labels.len();
        ((count * count - count).saturating_mul(a.entries() + m) <= MAX_ENTRIES).then_some(())?;
        let pairs: Vec<_> = (0..count).flat_map(|l| (0..l).map(move |k| (k, l))).collect();
        let shifts = exact_shifts(a, data);
        let shifted = Csr::collect((m, width), |visit| {
            a.for_each_entry(|i, j, value| {
                if data.weights[i] > 0.0 && value != shifts[j] {
                    visit(i, j, value - shifts[j]);
                }
            });
            (0..m).for_each(|i| (n..width).for_each(|j| visit(i, j, 1.0)));
        });
        let mut is_unseen: Vec<bool> = (0..width).map(|j| scaled_penalty.is_free(j)).collect();
        shifted.for_each_entry(|_, j, _| is_unseen[j] = false);
        let sizes = data.columns.scales().recip();
        let first_sum = m * pairs.len();
        let rows = OwnedMatrix::of_entries((first_sum + count * width, count * width), |visit| {
            for (i, (pair, &(k, l))) in
                (0..m).flat_map(|i| pairs.iter().enumerate().map(move |pair| (i, pair)))
            {
                for (class, sign) in [(k, 1.0), (l, -1.0)] {
                    shifted.row(i).for_each(|(j, value)| {
                        visit(i * pairs.len() + pair, class * width + j, sign * value)
                    });
                }
            }
            // A free column of zeros has each of its coefficients held at 0.
            for column in 0..count * width {
                let j = column % width;
                visit(first_sum + if is_unseen[j] { column } else { j }, column, sizes[j]);
            }
        });
        // Where the penalty has a null space, the sparse solver succeeds on some problems on which the dense one
        // fails.
        let is_quicker_dense = a.is_dense()
            && scaled_penalty.least_curvature() > 0.0
            && (first_sum + count * width) * count * width <= MAX_ENTRIES;
        let rows = if is_quicker_dense { OwnedMatrix::Dense(rows.matrix().to_array()) } else { rows };
        let OwnedPenalty::Sum(terms) = OwnedPenalty::sum(&[(training.penalty.form(), 1.0)], n).ok()? else {
            unreachable!("it is a sum")
        };
        let of_class = |k: usize| {
            let place = move |j: usize| k * width + j;
            terms.iter().map(move |term| OwnedTerm {
                columns: place(term.columns.start)..place(term.columns.end),
                ..term.clone()
            })
        };
        let penalty = match lambda {
            0.0 => OwnedPenalty::Diagonal(Array2::zeros((count * width, 1))),
            _ => OwnedPenalty::Sum((0..count).flat_map(of_class).collect()).merged(count * width),
        };
        Some(Self { likelihood, data, scaled_penalty, tolerance, pairs, rows, penalty, shifts })
    }

    /// Returns the weights and the responses of the rows.
    fn working_data(&self, point: &SoftmaxPoint) -> [Array2<f64>; 2] {
        let rows = self.rows.matrix().nrows();
        let mut weights = Array2::ones((rows, 1));
        let mut responses = Array2::zeros((rows, 1));
        for (i, (&own, weight)) in self.data.classes.iter().zip(&self.data.weights).enumerate() {
            let own_probability = point.probabilities[(i, own)].max(LEAST_OWN_PROBABILITY);
            let probability = |k: usize| if k == own { own_probability } else { point.probabilities[(i, k)] };
            for (row, &(k, l)) in (i * self.pairs.len()..).zip(&self.pairs) {
                let residual = (f64::from(k == own) - f64::from(l == own)) / own_probability;
                weights[(row, 0)] = weight * probability(k) * probability(l);
                responses[(row, 0)] = point.scores[(i, k)] - point.scores[(i, l)] + residual;
            }
        }
        [weights, responses]
    }
}

impl ClassSolver for PairwiseRidge<'_> {
    fn step(&mut self, point: &SoftmaxPoint) -> Result<SoftmaxStep> {
        let data = self.data;
        let [weights, responses] = self.working_data(point);
        let problem = RealProblem::Regression(Regression {
            penalty: self.penalty.form(),
            weights: Some(Matrix::vectors(weights.view())),
            ..self.likelihood.training.problem(self.rows.matrix())
        });
        let y = problem.targets(Matrix::vectors(responses.view()))?;
        // At λ = 0 a solver would take the least norm where the columns are dependent.
        let lambda = if self.likelihood.lambda > 0.0 { self.likelihood.lambda } else { 1.0 };
        let driver = Driver::for_targets(problem, &y, Some(self.tolerance));
        let answer = driver.and_then(|driver| driver.solve(&y, None, lambda, Output::X));
        let answer = answer.map_err(|_| undetermined())?;
        let width = data.columns.dim.1;
        let coefficients = Array2::from_shape_fn(point.unknowns.dim(), |(j, k)| answer.x[(k * width + j, 0)]);
        let target = data.columns.unknowns(coefficients, &self.shifts);
        let mut step = SoftmaxStep::new(data, &target - &point.unknowns, norm(&target));
        step.length.solve_error = answer.report.error_estimate;

        let mut penalty_gradient = Array2::zeros(target.dim());
        self.scaled_penalty.times(step.unknowns.view(), penalty_gradient.view_mut());
        let differences = step
            .moves
            .rows()
            .into_iter()
            .flat_map(|row| self.pairs.iter().map(move |&(k, l)| row[k] - row[l]));
        let curvature = differences
            .zip(&weights)
            .map(|(difference, weight)| weight * difference * difference)
            .sum::<f64>()
            + inner(&step.unknowns, &penalty_gradient);
        Ok(SoftmaxStep { derivatives: [-curvature, curvature], ..step })
    }
}
