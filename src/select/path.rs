//! A problem in the basis of its generalised SVD, where regularisation multiplies each mode by a filter factor.

use super::criterion::Criterion;
use super::evaluator::{Dimensions, LambdaRange};
use super::quadrature::Quadrature;
use super::scorer::Scored;
use crate::backend::{Backend, matmul};
use crate::penalty::Form;
use crate::prelude::*;
use crate::solution::Selection;
use crate::spectral::{Compressed, Gsvd, Root, RootKind, ZERO_TARGET_EXPONENT, filter};

/// An x with a norm in this range fits an `f32` without overflow or loss of digits.
const ORDINARY_NORM: std::ops::Range<f64> = 1e-30..1e30;

/// The right-hand sides in the modes of a problem.
pub(crate) struct Path {
    pub modes: Gsvd,
    pub root: Root,
    /// Uᵀy, a column for each target, divided by 2^`exponents`.
    pub coefficients: Array2<f64>,
    pub exponents: Vec<i32>,
    /// The norm of the part of each target outside the range of U, in the same units.
    pub residual_norms: Array1<f64>,
    /// Whether the modes and the intercept span all the rows.
    pub is_complete: bool,
    /// Whether `coefficients` and `residual_norms` were refined in extended precision.
    pub is_refined: bool,
    /// For a shifted system, U is orthonormal in the inner product of L divided by 2 to this power.
    pub l_exponent: i32,
    pub shape: Dimensions,
    /// The number of real rows that repeat others, if they make the data appear free of noise.
    pub copies: usize,
    pub backend: Backend,
}

/// Marks a path of ridge regression without an intercept that will be asked only for scores that hold no rows out.
/// These need no singular vectors.
#[derive(Clone, Copy)]
pub(crate) struct ScoresOnly;

/// Divides each column of `y` by the power of two below its norm, and returns the exponents.
fn normalize_columns(y: &mut Array2<f64>) -> Vec<i32> {
    let exponents: Vec<i32> =
        column_norms(y).iter().map(|&norm| exponent(norm).unwrap_or(ZERO_TARGET_EXPONENT)).collect();
    y.indexed_iter_mut().for_each(|((_, k), y)| *y = scalbn(*y, -exponents[k]));
    exponents
}

impl Path {
    pub fn new(
        data: Compressed,
        penalty: Form<'_>,
        scope: Option<ScoresOnly>,
        shape: Dimensions,
        backend: Backend,
    ) -> Result<Self> {
        if scope.is_some()
            && let Some((modes, targets)) = Gsvd::without_vectors(&data.root, &data.targets)?
        {
            return Ok(Self::of_modes(modes, Compressed { targets, ..data }, shape, backend));
        }
        let modes = Gsvd::provisional(&data.root, penalty, backend)?;
        let targets = matmul(modes.left.t(), data.targets.view());
        Ok(Self::of_modes(modes, Compressed { targets, ..data }, shape, backend))
    }

    /// Makes a path that has U but no X. `targets` is √W·y on the rows of positive weight.
    pub fn of_dual_modes(modes: Gsvd, mut targets: Array2<f64>, shape: Dimensions, backend: Backend) -> Self {
        let exponents = normalize_columns(&mut targets);
        let root = Root::new(Array2::zeros((targets.nrows(), 0)), 0, RootKind::Rows(None));
        let data = Compressed::complete(root, matmul(modes.left.t(), targets.view()), exponents);
        Self::of_modes(modes, data, shape, backend)
    }

    /// The targets in `data` must already be multiplied by Uᵀ.
    pub(super) fn of_modes(modes: Gsvd, data: Compressed, shape: Dimensions, backend: Backend) -> Self {
        let Compressed { root, targets: coefficients, exponents, residual_norms } = data;
        let is_complete = matches!(root.source, RootKind::Rows(_));
        Self {
            modes,
            root,
            coefficients,
            exponents,
            residual_norms,
            is_complete,
            is_refined: false,
            l_exponent: 0,
            shape,
            copies: 0,
            backend,
        }
    }

    /// Makes a path for `select_without_rows` from the triangle [R Qᵀy]. R has `n` columns, and the row below it holds
    /// the norms of the residuals.
    pub fn of_triangle(both: &Array2<f64>, n: usize, penalty: Form<'_>, shape: Dimensions) -> Result<Self> {
        let matrix = both.slice(s![..n, ..n]);
        let e = exponent(max_abs(&matrix)).unwrap_or(0);
        let root = Root::new(matrix.mapv(|value| scalbn(value, -e)), e, RootKind::Qr);
        let mut y = both.slice(s![.., n..]).to_owned();
        let exponents = normalize_columns(&mut y);
        let data = Compressed {
            root,
            targets: y.slice(s![..n, ..]).to_owned(),
            exponents,
            residual_norms: y.row(n).abs(),
        };
        let mut path = Self::new(data, penalty, None, shape, Backend::default())?;
        // With fewer rows than unknowns, the last modes are only rounding error.
        let rank = shape.observations - usize::from(shape.has_intercept);
        if rank <= n {
            path.modes.values.slice_collapse(s![..rank]);
            path.coefficients.slice_collapse(s![..rank, ..]);
            path.residual_norms.fill(0.0);
        }
        Ok(path)
    }

    /// Returns a path for the same targets in refined modes.
    pub fn refined(
        &self,
        modes: Gsvd,
        root: Root,
        coefficients: Array2<f64>,
        residual_norms: Array1<f64>,
    ) -> Self {
        Self {
            modes,
            root,
            coefficients,
            residual_norms,
            exponents: self.exponents.clone(),
            is_refined: true,
            ..*self
        }
    }

    /// Returns a path for the same targets in other modes of the same root, which must span all its rows.
    pub fn with_modes(&self, modes: Gsvd) -> Self {
        let targets = matmul(self.modes.left.view(), self.coefficients.view());
        let coefficients = matmul(modes.left.t(), targets.view());
        Self {
            is_refined: false,
            ..self.refined(modes, self.root.clone(), coefficients, self.residual_norms.clone())
        }
    }

    fn quadrature(&self, energies: Array1<f64>, residual_squares: f64, exponent: i32) -> Quadrature<'_> {
        let intercepts = f64::from(self.shape.has_intercept);
        let residual_dof = self.shape.observations as f64 - intercepts - energies.len() as f64;
        Quadrature {
            values: self.modes.values.view(),
            energies,
            counts: None,
            sizes: self.modes.sizes.as_ref().map(|sizes| sizes.view()),
            residual_squares,
            residual_dof,
            excess: residual_dof,
            intercepts,
            exponent,
        }
    }

    /// `evaluators` holds either the [pooled](Self::pooled) evaluator or one for each target.
    pub fn scored<'p>(&self, evaluators: &'p [Quadrature<'p>]) -> Scored<'p> {
        let targets = if evaluators.len() == 1 { self.exponents.len() } else { 1 };
        Scored { copies: self.copies, ..Scored::of_spectra(evaluators, targets, self.range(), self.shape) }
    }

    pub fn select_without_rows(&self, criterion: &Criterion, why: &str) -> Result<Selection> {
        criterion.check_without_rows(why)?;
        self.scored(&[self.pooled()]).select(criterion, None)
    }

    pub fn evaluator(&self, target: usize) -> Quadrature<'_> {
        self.quadrature(
            self.coefficients.column(target).pow2(),
            self.residual_norms[target].powi(2),
            self.exponents[target],
        )
    }

    pub fn pooled_exponent(&self) -> i32 {
        self.exponents.iter().copied().max().unwrap_or(0)
    }

    /// Returns the factor that brings the squares of each target to the units of the pooled evaluator.
    pub fn shares(&self) -> Array1<f64> {
        let top = self.pooled_exponent();
        self.exponents.iter().map(|e| scalbn(1.0, 2 * (e - top))).collect()
    }

    pub fn pooled(&self) -> Quadrature<'_> {
        let shares = self.shares();
        self.quadrature(
            self.coefficients.pow2().dot(&shares),
            self.residual_norms.pow2().dot(&shares),
            self.pooled_exponent(),
        )
    }

    pub fn residual_norm(&self, lambda: f64) -> f64 {
        self.pooled().residual_norm(self.modes.scaled(lambda))
    }

    pub fn range(&self) -> LambdaRange {
        LambdaRange { span: self.modes.span(), floor: self.modes.floor, exponent: self.modes.exponent }
    }

    /// Returns x for each target at its own λ, from the modes, and a bound on each relative error (∞ if none is known).
    pub fn filtered(&self, lambdas: &[f64]) -> (Array2<f64>, Array1<f64>) {
        let modes = &self.modes;
        let lambdas = lambdas.iter().map(|&lambda| self.modes.scaled(lambda)).collect::<Vec<_>>();
        let mut kept = self.coefficients.clone();
        kept.indexed_iter_mut().for_each(|((j, k), entry)| *entry *= filter(modes.values[j], lambdas[k]).0);
        let mut x = matmul(modes.right.view(), kept.view());
        let mut errors = Array1::from_elem(lambdas.len(), f64::INFINITY);
        if let (RootKind::Gram { entry_error, .. }, Some(stretch), Some((_, greatest))) =
            (&self.root.source, modes.stretch, modes.span())
        {
            let sizes = column_norms(&self.root.matrix);
            let least = modes.values.fold(greatest, |least, &value| least.min(value));
            let svd_error = 8.0 * ROUNDOFF * (sizes.len() as f64).sqrt() * greatest.sqrt();
            let roots = modes.values.sqrt();
            for (k, error) in errors.iter_mut().enumerate() {
                let y = norm(&self.coefficients.column(k)).hypot(self.residual_norms[k]);
                let from_gram = entry_error * modes.longest_column * (x.column(k).abs().dot(&sizes) + y);
                let from_svd = svd_error * (greatest.sqrt() * norm(&(&kept.column(k) / &roots)) + y);
                *error = stretch * (from_gram + from_svd) / (least + lambdas[k]) / norm(&x.column(k));
            }
        }
        for (k, mut x) in x.columns_mut().into_iter().enumerate() {
            x.mapv_inplace(|x| scalbn(x, self.exponents[k] - self.root.exponent));
            // Near overflow or underflow the bound does not hold, so the driver must solve instead.
            if !(errors[k] >= 0.0 && ORDINARY_NORM.contains(&norm(&x))) {
                errors[k] = f64::INFINITY;
            }
        }
        (x, errors)
    }
}
