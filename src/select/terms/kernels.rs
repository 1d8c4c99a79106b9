//! The dual form, for wide data whose terms are diagonal matrices Dₖ on disjoint groups of columns. Each group enters
//! only through its kernel Kₖ = A·Dₖ⁺·Aᵀ. On the contrasts, which are the directions orthogonal to the unpenalised
//! columns, y has the covariance V = I + ΣKₖ/λₖ.

use std::ops::Range;

use ndarray::concatenate;

use super::expansion::{Expansion, inner};
use super::newton::Start;
use crate::backend::{
    Backend, Inverse, RANK_THRESHOLD, Triangular, inverse_upper, matmul, upper_times_transposed,
};
use crate::kernel::StackedRows;
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::formulas::{average_information, gaussian_profile};
use crate::select::jet::Jet;
use crate::system::WeightedRows;

/// Up to this many columns the primal form is as fast, and it resolves smaller λ.
const FEW_COLUMNS: usize = 128;
/// The least λ, relative to the trace of a kernel. It keeps κ(V) below 10¹¹.
const MIN_RELATIVE_LAMBDA: f64 = 1e-11;
/// The greatest λ, relative to that trace.
const MAX_RELATIVE_LAMBDA: f64 = 1e13;

/// The columns of wide data, by the term that acts on them.
pub(crate) struct ColumnGroups<'a> {
    a: Matrix<'a>,
    groups: Vec<ColumnGroup>,
    /// The columns that no term acts on.
    free: Vec<usize>,
}

/// The range of columns on which one term acts.
struct ColumnGroup {
    columns: Range<usize>,
    /// The diagonal of √Dₖ⁺ on those columns.
    factors: Vec<f64>,
}

impl<'a> ColumnGroups<'a> {
    /// Returns `None` unless the problem has that form and the penalty needs no scaling.
    pub fn new(a: Matrix<'a>, terms: &[Form<'_>]) -> Result<Option<Self>> {
        let (m, n) = (a.nrows(), a.ncols());
        if n <= m.max(FEW_COLUMNS) || a.parts() > 1 || !terms.iter().all(Form::is_diagonal) {
            return Ok(None);
        }
        let mut is_free = vec![true; n];
        let mut groups = Vec::new();
        for &form in terms {
            let entries = ScaledPenalty::unscaled(form, 1.0, n).diagonal().unwrap_or_default();
            let own: Vec<usize> = (0..n).filter(|&j| entries[j] != 0.0).collect();
            if !own.iter().all(|&j| is_ordinary(entries[j]) && std::mem::take(&mut is_free[j])) {
                return Ok(None);
            }
            let columns = own.first().zip(own.last()).map_or(0..0, |(&first, &last)| first..last + 1);
            let factor = |&entry: &f64| if entry > 0.0 { entry.sqrt().recip() } else { 0.0 };
            groups.push(ColumnGroup {
                factors: entries[columns.clone()].iter().map(factor).collect(),
                columns,
            });
        }
        Ok(Some(Self { a, groups, free: (0..n).filter(|&j| is_free[j]).collect() }))
    }

    /// Calls `job` on √Dₖ⁺·Aᵀ for each group.
    fn for_each<R>(&self, job: impl Fn(&StackedRows<'_>) -> R) -> Vec<R> {
        let of_group = |ColumnGroup { columns, factors }: &ColumnGroup| {
            let matrix = self.a.columns(columns.clone()).t();
            let row_scale = |columns: Range<usize>| factors[columns].to_vec();
            job(&StackedRows { matrix, column_scale: None, targets: None, row_scale: Some(&row_scale) })
        };
        self.groups.iter().map(of_group).collect()
    }

    /// Returns, for each group, a matrix C of at most m columns with CCᵀ = Kₖ. It comes from QR, which keeps the
    /// contribution of small columns that forming Kₖ would round away.
    pub fn roots(&self, backend: Backend) -> Result<Vec<Array2<f64>>> {
        check::finite("a", &self.a)?;
        Ok(self.for_each(|rows| {
            match rows.matrix.nrows() {
                0 => Array2::zeros((1, rows.matrix.ncols())),
                count if count <= rows.matrix.ncols() => rows.block(0..count),
                _ => backend.tall_triangle(rows),
            }
            .reversed_axes()
        }))
    }

    pub fn free_columns(&self) -> Result<Array2<f64>> {
        if self.free.len() >= self.a.nrows() {
            return Err(Error::shared_null_vector());
        }
        let mut columns = Array2::zeros((self.a.nrows(), self.free.len()));
        for (&j, mut column) in self.free.iter().zip(columns.columns_mut()) {
            column.assign(&self.a.columns(j..j + 1).to_array().column(0));
        }
        if !max_abs(&columns).is_finite() {
            check::finite("a", &self.a)?;
        }
        Ok(columns)
    }
}

pub(crate) struct GroupKernels {
    /// The kernels on all rows, without the weights.
    kernels: Vec<Array2<f64>>,
    free_columns: Array2<f64>,
}

impl GroupKernels {
    /// Returns `None` unless the problem has that form and the kernels need no scaling.
    pub fn new(a: Matrix<'_>, terms: &[Form<'_>]) -> Result<Option<Self>> {
        let Some(groups) = ColumnGroups::new(a, terms)? else { return Ok(None) };
        super::roots::check_size(a.nrows(), 0, terms.len())?;
        let kernels = groups.for_each(|rows| rows.gram_without_tiny().matrix);
        if !kernels.iter().all(|kernel| max_abs(kernel) == 0.0 || is_ordinary(max_abs(kernel))) {
            return check::finite("a", &a).map(|()| None);
        }
        Ok(Some(Self { kernels, free_columns: groups.free_columns()? }))
    }

    /// Returns ΣKₖ/λₖ, if every column is penalised.
    pub fn combined(&self, lambdas: &Array1<f64>) -> Option<Array2<f64>> {
        self.free_columns
            .is_empty()
            .then(|| combined(&self.kernels, lambdas.iter().map(|lambda| lambda.recip())))
    }
}

fn combined(kernels: &[Array2<f64>], factors: impl Iterator<Item = f64>) -> Array2<f64> {
    let mut sum = Array2::zeros(kernels[0].dim().f());
    kernels.iter().zip(factors).for_each(|(kernel, factor)| sum.scaled_add(factor, kernel));
    sum
}

/// The weighted kernels in an orthonormal basis of the complement of the intercept and the unpenalised columns.
pub(super) struct Contrasts {
    /// The basis, with one vector in each row.
    pub basis: Array2<f64>,
    kernels: Vec<Array2<f64>>,
    backend: Backend,
}

impl Contrasts {
    pub fn new(problem: &Regression<'_>, groups: &GroupKernels) -> Result<Self> {
        let rows = WeightedRows::of(problem)?;
        let m = problem.a.nrows();
        let (live, roots) = rows.live(0..m);
        let roots = (Array1::from(roots) * power_of_two(rows.exponent())).insert_axis(Axis(1));
        let constant = Array2::ones((m, usize::from(problem.a.means().is_some())));
        let free = concatenate![Axis(1), constant, groups.free_columns].select(Axis(0), &live) * &roots;
        let p = live.len();
        let count = free.ncols();
        let sizes = column_norms(&free);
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

    /// Returns the start at which the groups together contribute as much variance as the noise.
    pub fn start(&self) -> Start {
        let traces: Array1<f64> = self
            .kernels
            .iter()
            .map(|kernel| Some(kernel.diag().sum()).filter(|&trace| trace > 0.0).unwrap_or(1.0))
            .collect();
        let logs = (&traces * (traces.len() as f64 / self.basis.nrows().max(1) as f64)).ln();
        Start {
            spans: Vec::new(),
            logs,
            bounds: [MIN_RELATIVE_LAMBDA, MAX_RELATIVE_LAMBDA].map(|share| (&traces * share).ln()),
        }
    }

    /// Returns R⁻¹ for RᵀR = V, and ln det V.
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

    /// Returns −2 ln of the restricted likelihood of one target `y`. Its approximate curvatures avoid the products of
    /// matrices that [`expansion`](Self::expansion) takes for each term.
    pub fn average_information(&self, y: ArrayView2<'_, f64>, logs: &Array1<f64>) -> Option<Jet> {
        let (inverse, log_determinant) = self.inverse_root(logs)?;
        let precision = upper_times_transposed(inverse.view());
        let count = y.nrows() as f64;
        let alpha = matmul(precision.view(), y);
        let mut gradients = Array2::zeros((y.nrows(), logs.len()).f());
        for ((kernel, log), mut gradient) in self.kernels.iter().zip(logs).zip(gradients.columns_mut()) {
            gradient.scaled_add((-log).exp(), &matmul(kernel.view(), alpha.view()).column(0));
        }
        let squares = (&alpha * &y).sum();
        let penalties = matmul(gradients.t(), alpha.view()).column(0).to_vec();
        let crossed = matmul(gradients.t(), matmul(precision.view(), gradients.view()).view());

        let slopes: Vec<f64> = self
            .kernels
            .iter()
            .zip(logs)
            .map(|(kernel, log)| -(-log).exp() * inner(&precision, kernel))
            .collect();
        let objective = Jet::of_slopes(squares, &penalties);
        Some(average_information(
            &objective,
            &Jet::of_slopes(log_determinant, &slopes),
            gaussian_profile(squares, count),
            &crossed,
        ))
    }
}
