//! The dual form, for wide data whose terms are diagonals Dₖ on columns of their own. Each group of columns enters only
//! through its kernel Kₖ = A·Dₖ⁺·Aᵀ, and y has the covariance V = I + ΣKₖ/λₖ on the contrasts.

use ndarray::concatenate;

use super::expansion::Expansion;
use super::jet::Jet;
use super::newton::Start;
use crate::backend::{
    Backend, Inverse, RANK_THRESHOLD, Triangular, inverse_upper, matmul, pivoted_cholesky,
    upper_times_transposed,
};
use crate::kernel::StackedRows;
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::Regression;
use crate::refine::entry_error;
use crate::system::WeightedRows;

/// Up to this many columns the primal form is as quick, and it resolves a smaller λ.
const FEW_COLUMNS: usize = 128;
/// The least and the greatest λ, relative to the trace of a kernel. The first keeps κ(V) below 10¹¹.
const REACH: [f64; 2] = [1e-11, 1e13];

pub(crate) struct GroupKernels {
    /// On all rows, without their weights.
    kernels: Vec<Array2<f64>>,
    /// The columns that no term acts on.
    pub free: Vec<usize>,
}

impl GroupKernels {
    /// `None` unless the problem has that form, with numbers that need no scaling.
    pub fn new(a: Matrix<'_>, terms: &[Form<'_>]) -> Result<Option<Self>> {
        let (m, n) = (a.nrows(), a.ncols());
        if n <= m.max(FEW_COLUMNS) || a.parts() > 1 || !terms.iter().all(Form::is_diagonal) {
            return Ok(None);
        }
        let diagonal = |form: Form<'_>| ScaledPenalty::unscaled(form, 1.0, n).diagonal().unwrap_or_default();
        let mut counts = vec![0; n];
        for entries in terms.iter().map(|&form| diagonal(form)) {
            // An entry that needs scaling counts as an overlap.
            counts.iter_mut().zip(entries).for_each(|(count, entry)| {
                *count += usize::from(entry != 0.0) * if is_ordinary(entry) { 1 } else { 2 }
            });
        }
        if counts.iter().any(|&count| count > 1) {
            return Ok(None);
        }
        super::roots::check_size(m, 0, terms.len())?;
        let kernel = |&form: &Form<'_>| {
            let entries = diagonal(form);
            let first = entries.iter().position(|&entry| entry > 0.0).unwrap_or(0);
            let end = entries.iter().rposition(|&entry| entry > 0.0).map_or(0, |last| last + 1);
            let factors = |columns: std::ops::Range<usize>| {
                entries[first..][columns]
                    .iter()
                    .map(|&entry| if entry > 0.0 { entry.sqrt().recip() } else { 0.0 })
                    .collect()
            };
            StackedRows {
                matrix: a.columns(first..end).t(),
                column_scale: None,
                targets: None,
                row_scale: Some(&factors),
            }
            .gram_without_tiny()
            .matrix
        };
        let kernels: Vec<_> = terms.iter().map(kernel).collect();
        if !kernels.iter().all(|kernel| max_abs(kernel) == 0.0 || is_ordinary(max_abs(kernel))) {
            return check::finite("a", &a).map(|()| None);
        }
        Ok(Some(Self { kernels, free: (0..n).filter(|&j| counts[j] == 0).collect() }))
    }

    /// ΣKₖ/λₖ, if no column is free.
    pub fn combined(&self, lambdas: &Array1<f64>) -> Option<Array2<f64>> {
        self.free.is_empty().then(|| combined(&self.kernels, lambdas.iter().map(|lambda| lambda.recip())))
    }

    /// For each group, at most m columns C with CCᵀ = Kₖ. With the penalty ‖x‖² they fit as the group does.
    pub fn compressed(&self) -> Vec<Array2<f64>> {
        let columns = |kernel: &Array2<f64>| {
            let (m, size) = (kernel.nrows(), max_abs(kernel));
            let (order, rows) =
                (size > 0.0).then(|| pivoted_cholesky(kernel.clone(), entry_error(m) * size))??;
            let mut columns = Array2::zeros((m, rows.nrows()));
            order.iter().zip(rows.columns()).for_each(|(&i, row)| columns.row_mut(i).assign(&row));
            Some(columns)
        };
        self.kernels
            .iter()
            .map(|kernel| columns(kernel).unwrap_or_else(|| Array2::zeros((kernel.nrows(), 1))))
            .collect()
    }

    pub fn free_columns(&self, a: Matrix<'_>) -> Result<Array2<f64>> {
        if self.free.len() >= a.nrows() {
            return Err(Error::shared_null_vector());
        }
        let mut columns = Array2::zeros((a.nrows(), self.free.len()));
        self.free
            .iter()
            .zip(columns.columns_mut())
            .for_each(|(&j, mut column)| column.assign(&a.columns(j..j + 1).to_array().column(0)));
        if max_abs(&columns).is_finite() { Ok(columns) } else { check::finite("a", &a).map(|()| columns) }
    }
}

fn combined(kernels: &[Array2<f64>], factors: impl Iterator<Item = f64>) -> Array2<f64> {
    let mut sum = Array2::zeros(kernels[0].dim().f());
    kernels.iter().zip(factors).for_each(|(kernel, factor)| sum.scaled_add(factor, kernel));
    sum
}

/// The kernels in an orthonormal basis of what the intercept and the free columns leave of the weighted rows.
pub(super) struct Contrasts {
    /// The basis vectors, in its rows.
    pub basis: Array2<f64>,
    kernels: Vec<Array2<f64>>,
    backend: Backend,
}

impl Contrasts {
    pub fn new(problem: &Regression<'_>, groups: &GroupKernels) -> Result<Self> {
        let (rows, m) = (WeightedRows::of(problem)?, problem.a.nrows());
        let (live, roots) = rows.live(0..m);
        let roots = (Array1::from(roots) * power_of_two(rows.exponent())).insert_axis(Axis(1));
        let constant = Array2::ones((m, usize::from(problem.a.means().is_some())));
        let free =
            concatenate![Axis(1), constant, groups.free_columns(problem.a)?].select(Axis(0), &live) * &roots;
        let (p, count, sizes) = (live.len(), free.ncols(), column_norms(&free));
        let factored = problem.backend.triangle(concatenate![Axis(1), free, Array2::eye(p)], p, true);
        if count > p || !(0..count).all(|k| factored[(k, k)].abs() > 10.0 * RANK_THRESHOLD * sizes[k]) {
            return Err(Error::shared_null_vector());
        }
        let basis = factored.slice(s![count.., count..]).to_owned();
        let weighted = &basis * &roots.t();
        let turned = |kernel: &Array2<f64>| {
            matmul(
                matmul(weighted.view(), kernel.select(Axis(0), &live).select(Axis(1), &live).view()).view(),
                weighted.t(),
            )
        };
        Ok(Self { kernels: groups.kernels.iter().map(turned).collect(), basis, backend: problem.backend })
    }

    /// Where the groups together are as large as the noise.
    pub fn start(&self) -> Start {
        let traces: Array1<f64> = self
            .kernels
            .iter()
            .map(|kernel| Some(kernel.diag().sum()).filter(|&trace| trace > 0.0).unwrap_or(1.0))
            .collect();
        let logs = (&traces * (traces.len() as f64 / self.basis.nrows().max(1) as f64)).ln();
        Start { spans: Vec::new(), logs, bounds: REACH.map(|share| (&traces * share).ln()) }
    }

    /// R⁻¹ for RᵀR = V, and ln det V.
    pub fn inverse_root(&self, logs: &Array1<f64>) -> Option<(Array2<f64>, f64)> {
        let mut covariance = combined(&self.kernels, logs.iter().map(|log| (-log).exp()));
        covariance.diag_mut().map_inplace(|entry| *entry += 1.0);
        let triangle = max_abs(&covariance).is_finite().then(|| self.backend.cholesky(covariance).ok())??;
        Some((inverse_upper(triangle.view()), Triangular(triangle).log_determinant()?))
    }

    pub fn expansion(&self, inverse: &Array2<f64>, logs: &Array1<f64>, has_derivatives: bool) -> Expansion {
        let part = |(kernel, log): (&Array2<f64>, &f64)| {
            matmul(inverse.t(), matmul(kernel.view(), inverse.view()).view()) * -(-log).exp()
        };
        Expansion {
            parts: self.kernels.iter().zip(logs).filter(|_| has_derivatives).map(part).collect(),
            sign: -1.0,
        }
    }

    /// q·ln(yᵀV⁻¹y) + ln det V for one target `y` of q contrasts, without a product of matrices. The slopes are exact.
    /// In the curvatures tr(V⁻¹KₖV⁻¹Kₗ) is replaced by the form in y whose mean it is (Gilmour, Thompson and Cullis 1995).
    /// The slope on their diagonal vanishes at a minimum. Its magnitude keeps them definite, and is exact toward an end.
    pub fn average_information(&self, y: ArrayView2<'_, f64>, logs: &Array1<f64>) -> Option<Jet> {
        let (inverse, log_determinant) = self.inverse_root(logs)?;
        let (precision, count) = (upper_times_transposed(inverse.view()), y.nrows() as f64);
        let alpha = matmul(precision.view(), y);
        let mut pulls = Array2::zeros((y.nrows(), logs.len()).f());
        for ((kernel, log), mut pull) in self.kernels.iter().zip(logs).zip(pulls.columns_mut()) {
            pull.scaled_add((-log).exp(), &matmul(kernel.view(), alpha.view()).column(0));
        }
        let squares = (&alpha * &y).sum();
        let (shares, crossed) = (
            matmul(pulls.t(), alpha.view()) / squares,
            matmul(pulls.t(), matmul(precision.view(), pulls.view()).view()) / squares,
        );
        let trace = |kernel: &Array2<f64>| {
            precision
                .columns()
                .into_iter()
                .zip(kernel.columns())
                .map(|(a, b)| dot(a.to_slice().unwrap_or_default(), b.to_slice().unwrap_or_default()))
                .sum::<f64>()
        };
        let slopes: Vec<f64> = (0..logs.len())
            .map(|k| count * shares[(k, 0)] - (-logs[k]).exp() * trace(&self.kernels[k]))
            .collect();
        let curvature = |k: usize, l: usize| {
            count * (crossed[(k, l)] - shares[(k, 0)] * shares[(l, 0)]) + f64::from(k == l) * slopes[k].abs()
        };
        Some(Jet::number(logs.len(), count * squares.ln() + log_determinant, |k| slopes[k], curvature))
    }
}
