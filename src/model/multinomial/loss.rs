//! The cost Σ wᵢ·(−ln pᵢ) + (λ/2)·Σ P(xₖ), where pᵢ is the probability of row i's own class.

use std::ops::Range;

use super::columns::Columns;
use super::penalty::ClassPenalty;
use crate::kernel::exp_of_nonpositive;
use crate::model::likelihood::Loss;
use crate::model::linear::by_row_blocks;
use crate::prelude::*;

/// The rows of a fit.
pub(super) struct Labelled<'d> {
    pub columns: &'d Columns,
    pub weights: Array1<f64>,
    /// The labels of positive weight in increasing order, and the position among them of each row's label.
    pub labels: Vec<usize>,
    pub classes: Vec<usize>,
}

/// Turns rows of `width` scores into probabilities. Returns Σ w·(−ln p), where `own(row)` gives the class and w.
pub(super) fn softmax(scores: &mut [f64], width: usize, own: impl Fn(usize) -> (usize, f64)) -> f64 {
    let mut loss = 0.0;
    for (i, row) in scores.chunks_exact_mut(width).enumerate() {
        let greatest =
            row.iter().fold(f64::NEG_INFINITY, |top, &score| if score > top { score } else { top });
        let (class, weight) = own(i);
        row.iter_mut().for_each(|score| *score -= greatest);
        loss -= weight * row[class];
    }
    exp_of_nonpositive(scores);
    for (i, row) in scores.chunks_exact_mut(width).enumerate() {
        // The sum leaves out the 1 of the greatest score, so that a small loss keeps its relative accuracy.
        let (small, ones) = row.iter().fold((0.0, 0.0), |sums, &odds| {
            if odds == 1.0 { (sums.0, sums.1 + 1.0) } else { (sums.0 + odds, sums.1) }
        });
        let (rest, factor): (f64, f64) = (small + (ones - 1.0), 1.0 / (small + ones));
        row.iter_mut().for_each(|odds| *odds *= factor);
        loss += own(i).1 * rest.ln_1p();
    }
    loss
}

pub(super) struct SoftmaxPoint {
    pub unknowns: Array2<f64>,
    pub scores: Array2<f64>,
    pub probabilities: Array2<f64>,
    /// Half the deviance.
    pub loss: f64,
    /// λM times the unknowns, and the penalty's part of the cost.
    penalty_gradient: Array2<f64>,
    pub penalty: f64,
}

pub(super) fn inner(left: &Array2<f64>, right: &Array2<f64>) -> f64 {
    dot(left.as_slice().expect("it is row-major"), right.as_slice().expect("it is row-major"))
}

impl<'d> Labelled<'d> {
    pub fn new(columns: &'d Columns, all: &[usize], weights: Array1<f64>) -> Self {
        let labels = classes_of(all, &weights);
        Self {
            columns,
            classes: all.iter().map(|label| labels.binary_search(label).unwrap_or(0)).collect(),
            weights,
            labels,
        }
    }

    /// Returns the unknowns of the model without slopes.
    pub fn null(&self) -> Array2<f64> {
        let mut totals = Array1::<f64>::zeros(self.labels.len());
        self.classes.iter().zip(&self.weights).for_each(|(&class, weight)| totals[class] += weight);
        self.columns.constant(&(totals.ln() - totals.ln().mean().unwrap_or(0.0)))
    }

    pub fn scores(&self, unknowns: ArrayView2<'_, f64>) -> Array2<f64> {
        by_row_blocks(
            self.columns.dim.0,
            self.labels.len(),
            self.columns.height(),
            &self.columns.multiplier(unknowns),
        )
    }

    pub fn point(
        &self,
        penalty: &ClassPenalty<'_>,
        unknowns: Array2<f64>,
        scores: Array2<f64>,
    ) -> SoftmaxPoint {
        let mut probabilities = scores.clone();
        let mut penalty_gradient = Array2::zeros(unknowns.dim());
        let height = self.columns.height();
        let blocks = threads::blocks(0..scores.nrows(), height)
            .zip(probabilities.axis_chunks_iter_mut(Axis(0), height));
        let of_block = |(rows, mut block): (Range<usize>, ArrayViewMut2<'_, f64>)| {
            let own = |i: usize| (self.classes[rows.start + i], self.weights[rows.start + i]);
            softmax(block.as_slice_mut().expect("it is row-major"), self.labels.len(), own)
        };
        let loss = threads::map(blocks.collect(), of_block).into_iter().sum();
        penalty.times(unknowns.view(), penalty_gradient.view_mut());
        SoftmaxPoint {
            penalty: inner(&unknowns, &penalty_gradient) / 2.0,
            unknowns,
            scores,
            probabilities,
            loss,
            penalty_gradient,
        }
    }

    pub fn gradient(&self, point: &SoftmaxPoint) -> Array2<f64> {
        let mut gradient = point.penalty_gradient.clone();
        self.columns.add_transposed(gradient.view_mut(), &|rows, mut block| {
            block.assign(&point.probabilities.slice(s![rows.clone(), ..]));
            for (i, row) in
                rows.zip(block.as_slice_mut().expect("it is row-major").chunks_exact_mut(self.labels.len()))
            {
                // p − 1 is minus the sum of the others, which keeps its digits.
                row[self.classes[i]] = 0.0;
                row[self.classes[i]] = -row.iter().sum::<f64>();
                row.iter_mut().for_each(|entry| *entry *= self.weights[i]);
            }
        });
        gradient
    }
}

impl Loss for Labelled<'_> {
    fn opposition(&self, moves: ArrayView2<'_, f64>) -> f64 {
        let mut most = f64::NEG_INFINITY;
        for (i, row) in moves.rows().into_iter().enumerate().filter(|(i, _)| self.weights[*i] > 0.0) {
            let others = row.iter().enumerate().filter(|(k, _)| *k != self.classes[i]);
            most = others.fold(most, |most, (_, step)| most.max(step - row[self.classes[i]]));
        }
        most
    }

    fn separable_rows(&self) -> &'static str {
        "a class from another"
    }
}

/// Returns the labels of positive weight, in increasing order.
pub(super) fn classes_of(labels: &[usize], weights: &Array1<f64>) -> Vec<usize> {
    let live = labels.iter().zip(weights).filter(|row| *row.1 > 0.0).map(|row| *row.0);
    std::collections::BTreeSet::from_iter(live).into_iter().collect()
}
