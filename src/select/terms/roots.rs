//! The primal form, which uses a root Eₖ of each term and the QR factorisation of the data stacked on the √λₖ·Eₖ.
//! Unlike the normal equations, QR does not square the ratios of the λₖ, which can be very large.

use ndarray::concatenate;

use super::expansion::Expansion;
use super::newton::Start;
use crate::backend::{Backend, Interpolative, Pivoting, RANK_THRESHOLD, inverse_upper, matmul};
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::MAX_PRIMAL_ORDER;
use crate::select::jet::Jet;

/// The most numbers, 2 GB, that a search may store.
const MAX_STORED: usize = 1 << 28;
/// How far ln λ may go below the value that balances a term with its data.
const REACH_BELOW: f64 = 40.0;
/// How far it may go above that value. Differences of order k on n points need 2k·ln n.
const REACH_ABOVE: f64 = 50.0;
/// The limit above for a term xᵀMx. Beyond it λ would magnify the rounding of M in its null space.
const QUADRATIC_REACH: f64 = 25.0;
/// Roots count as dependent if they cancel to this share.
const DEPENDENT: f64 = 1e-12;

/// Refuses a search for `terms` values of λ if matrices of this `order`, with `rows` dense rows, would be too large.
pub(crate) fn check_size(order: usize, rows: usize, terms: usize) -> Result<()> {
    if order > MAX_PRIMAL_ORDER {
        return Err(invalid!(
            "a",
            "is too large for a λ for each term: that needs matrices of order {order}, and the limit is {MAX_PRIMAL_ORDER}; use fewer columns, or one λ for a `Penalty::sum`"
        ));
    }
    let [order, rows, terms] = [order, rows, terms].map(|count| count as f64);
    if (3.0 * terms + 4.0) * order * order + rows * (terms + 3.0) * (order + 4.0 * terms) > MAX_STORED as f64
    {
        return Err(invalid!(
            "a",
            "is too large for a λ for each of {terms} terms: the search would keep over {MAX_STORED} numbers; use fewer terms or rows, or one λ for a `Penalty::sum`"
        ));
    }
    Ok(())
}

pub(crate) struct TermRoots {
    roots: Vec<Array2<f64>>,
    /// A maximal set of independent columns of the roots. The product of the positive eigenvalues of ΣλₖMₖ is a
    /// constant times the determinant of that block.
    independent: Vec<Array2<f64>>,
    /// A basis of the common null space of the terms. It is the identity on the dependent columns.
    pub null_space: Array2<f64>,
    is_quadratic: Vec<bool>,
    backend: Backend,
}

/// The QR factorisation of the data and the weighted roots at one ρ.
pub(crate) struct Stack {
    pub triangle: Array2<f64>,
    pub inverse: Array2<f64>,
    /// Qᵀy, and the minimum of the objective summed over all targets.
    pub targets: Array2<f64>,
    pub squares: f64,
    pub expansion: Expansion,
}

impl Stack {
    pub fn log_determinant(&self) -> f64 {
        2.0 * self.triangle.diag().abs().ln().sum()
    }
}

/// Returns a root of `form` with `n` columns. It has no more rows than there are unknowns that it penalises.
fn root_of(form: Form<'_>, n: usize, backend: Backend) -> Result<Array2<f64>> {
    let logs = form.log_diagonal(n);
    let support: Vec<usize> = (0..n).filter(|&j| logs[j].is_finite()).collect();
    let exponents: Vec<i32> = logs.iter().map(|&log| -nearest_exponent(log).unwrap_or(0)).collect();
    let term = ScaledPenalty::new(form, 1.0, &exponents);
    let part = match (form.quadratic_epsilon(), term.diagonal()) {
        (_, Some(diagonal)) => Array2::from_diag(&aview1(&diagonal).select(Axis(0), &support).sqrt()),
        // Eigenvalues that are only rounding error are dropped, because a large λ would magnify them.
        (Some(epsilon), _) => {
            let mut matrix = Array2::zeros((n, n));
            term.add_to(&mut matrix);
            let size = max_abs(&matrix);
            let is_apart = (0..n).all(|j| logs[j].is_finite() || max_abs(&matrix.row(j)) == 0.0);
            let pairs = backend.eigh(matrix.select(Axis(0), &support).select(Axis(1), &support))?;
            let rounding = eigenvalue_rounding(support.len(), epsilon) * max_abs(&pairs.values).max(size);
            if !is_apart || pairs.values.iter().any(|&value| value < -rounding) {
                return Err(indefinite!(
                    None,
                    "a term of the `penalty` is indefinite, so not every λ has a solution; solve at given λ instead"
                ));
            }
            let first = pairs.values.iter().take_while(|&&value| value <= rounding).count();
            (&pairs.vectors.slice(s![.., first..]) * &pairs.values.slice(s![first..]).sqrt()).reversed_axes()
        }
        (None, _) => {
            let mut root = term.root(backend)?.unwrap_or_default().select(Axis(1), &support);
            root = root.select(Axis(0), &(0..n).filter(|&i| max_abs(&root.row(i)) > 0.0).collect::<Vec<_>>());
            if root.nrows() > support.len() { backend.triangle(root, support.len(), true) } else { root }
        }
    };
    let mut root = Array2::zeros((part.nrows(), n));
    for (&j, column) in support.iter().zip(part.columns()) {
        root.column_mut(j).assign(&column.mapv(|entry| scalbn(entry, -exponents[j])));
    }
    Ok(root)
}

fn joined(blocks: &[Array2<f64>]) -> Array2<f64> {
    concatenate(Axis(0), &blocks.iter().map(|block| block.view()).collect::<Vec<_>>())
        .expect("the blocks are equally wide")
}

impl TermRoots {
    /// The terms act on `n` unknowns, which follow `leading` unpenalised ones.
    pub fn new(terms: &[Form<'_>], (leading, n): (usize, usize), backend: Backend) -> Result<Self> {
        let padded = |root: Array2<f64>| concatenate![Axis(1), Array2::zeros((root.nrows(), leading)), root];
        let roots: Vec<_> =
            terms.iter().map(|&form| root_of(form, n, backend).map(padded)).collect::<Result<_>>()?;
        let all = joined(&roots.iter().map(|root| root / max_abs(root)).collect::<Vec<_>>());
        let sizes = column_norms(&all);
        let epsilon = terms.iter().filter_map(Form::quadratic_epsilon).reduce(f64::max);
        let threshold = epsilon.map_or(DEPENDENT, |epsilon| eigenvalue_rounding(n, epsilon).sqrt());
        let columns = Interpolative::new(
            all.view(),
            &Pivoting { terms: &sizes, units: Some(&sizes), threshold, max_rank: usize::MAX },
        );
        Ok(Self {
            independent: roots.iter().map(|root| root.select(Axis(1), &columns.kept)).collect(),
            null_space: columns.null_space(),
            is_quadratic: terms.iter().map(Form::has_quadratic).collect(),
            roots,
            backend,
        })
    }

    /// Returns the start at which the diagonal of each term equals that of the data in the geometric mean.
    pub fn start(&self, data: ArrayView2<'_, f64>) -> Start {
        let sizes = column_norms(&data);
        let balances = |sizes: &Array1<f64>, root: &Array2<f64>| -> Array1<f64> {
            (2.0 * (sizes.ln() - column_norms(root).ln())).into_iter().filter(|log| log.is_finite()).collect()
        };
        // Distant outliers dominate the norm of each column. The pivots of QR on a term's columns measure what the
        // other rows add.
        let pivots = |root: &Array2<f64>| {
            let own: Vec<usize> = (0..sizes.len()).filter(|&j| max_abs(&root.column(j)) > 0.0).collect();
            let triangle = self.backend.triangle(data.select(Axis(1), &own), own.len(), false);
            let mut pivots = sizes.clone();
            for (&j, pivot) in own.iter().zip(triangle.diag().abs()) {
                if pivot > DEPENDENT * sizes[j] {
                    pivots[j] = pivot;
                }
            }
            pivots
        };
        let logs: Array1<f64> =
            self.roots.iter().map(|root| balances(&sizes, root).mean().unwrap_or(0.0)).collect();
        let span = |(root, &mean): (&Array2<f64>, &f64)| {
            let low = balances(&pivots(root), root).fold(mean, |low, &log| low.min(log));
            (low, balances(&sizes, root).fold(mean, |high, &log| high.max(log)))
        };
        let spans: Vec<_> = self.roots.iter().zip(&logs).map(span).collect();
        let least =
            logs.iter().zip(&spans).map(|(mean, (low, _))| (mean - REACH_BELOW).min(low - REACH_BELOW / 2.0));
        let reach: Array1<f64> =
            self.is_quadratic.iter().map(|&is| if is { QUADRATIC_REACH } else { REACH_ABOVE }).collect();
        Start { bounds: [least.collect(), &logs + reach], logs, spans }
    }

    /// Returns ln det NᵀGN for the Gram matrix G of `data`, or an error if the data does not determine the null space
    /// N.
    pub fn free_determinant(&self, data: ArrayView2<'_, f64>) -> Result<f64> {
        let terms = scaled_norms(&column_norms(&data), &self.null_space);
        let triangle = self.backend.triangle(matmul(data, self.null_space.view()), terms.len(), true);
        match triangle
            .diag()
            .iter()
            .zip(&terms)
            .all(|(pivot, terms)| pivot.abs() > 10.0 * RANK_THRESHOLD * terms)
        {
            true => Ok(2.0 * triangle.diag().abs().ln().sum()),
            false => Err(Error::shared_null_vector()),
        }
    }

    /// Σ λₖ‖Eₖx‖².
    pub fn value(&self, logs: &Array1<f64>, x: &Array1<f64>) -> f64 {
        self.roots.iter().zip(logs).map(|(root, log)| (norm(&root.dot(x)) * (log / 2.0).exp()).powi(2)).sum()
    }

    /// Factors `data`, whose last columns are the targets, with the roots. Returns `None` if the triangle is singular.
    pub fn stack(
        &self,
        data: ArrayView2<'_, f64>,
        logs: &Array1<f64>,
        has_derivatives: bool,
    ) -> Option<Stack> {
        self.stack_of(&self.roots, data, logs, has_derivatives)
    }

    /// Returns the logarithm of the product of the positive eigenvalues of ΣλₖMₖ, up to an additive constant.
    pub fn log_determinant(&self, logs: &Array1<f64>, has_derivatives: bool) -> Option<Jet> {
        let none = Array2::zeros((0, self.independent[0].ncols()));
        let stack = self.stack_of(&self.independent, none.view(), logs, has_derivatives)?;
        Some(stack.expansion.log_determinant(stack.log_determinant(), None))
    }

    fn stack_of(
        &self,
        roots: &[Array2<f64>],
        data: ArrayView2<'_, f64>,
        logs: &Array1<f64>,
        has_derivatives: bool,
    ) -> Option<Stack> {
        let (n, weighted): (_, Vec<_>) =
            (roots[0].ncols(), roots.iter().zip(logs).map(|(root, log)| root * (log / 2.0).exp()).collect());
        let penalty = joined(&weighted);
        let mut rows = Array2::zeros((penalty.nrows() + data.nrows(), data.ncols()).f());
        rows.slice_mut(s![..penalty.nrows(), ..n]).assign(&penalty);
        rows.slice_mut(s![penalty.nrows().., ..]).assign(&data);
        let both = max_abs(&rows).is_finite().then(|| self.backend.compressed(rows, n, true))?;
        let triangle = both.slice(s![..n, ..n]).to_owned();
        let inverse = Some(inverse_upper(triangle.view())).filter(|inverse| max_abs(inverse).is_finite())?;
        let part = |root: &Array2<f64>| {
            let whitened = matmul(root.view(), inverse.view());
            matmul(whitened.t(), whitened.view())
        };
        let parts = weighted.iter().filter(|_| has_derivatives).map(part).collect();
        let targets = both.slice(s![..n, n..]).to_owned();
        let squares = norm(&both.slice(s![n.., n..])).powi(2);
        Some(Stack { triangle, inverse, targets, squares, expansion: Expansion { parts, sign: 1.0 } })
    }
}
