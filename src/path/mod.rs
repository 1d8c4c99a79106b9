//! One decomposition for every λ, and the rules that choose among them.

mod accuracy;
mod criterion;
mod curve;
mod dense;
mod holdout;
mod hybrid;
mod interpolant;
mod lambda_path;
mod posterior;
mod refined;
pub(crate) mod search;
mod select;
mod shifted;
mod statistics;

use ndarray::{Array1, Array2, s};

use self::accuracy::Figure;
pub use self::criterion::{Criterion, Optimum, Selection};
use self::curve::Curve;
pub(crate) use self::dense::DensePath;
pub use self::lambda_path::{LambdaPath, tikhonov_auto};
use self::select::Judge;
use crate::backend::{Backend, matmul};
use crate::error::{Error, Result};
use crate::kernel::scaling::{ROUNDOFF, column_norms, exponent, max_abs, norm, times_power_of_two};
use crate::penalty::Form;
use crate::refine::{Compressed, NOTHING, Root, Source};
use crate::spectrum::{Modes, filter};

/// The right-hand sides in the modes of a problem.
pub(crate) struct Path {
    pub(crate) modes: Modes,
    pub(crate) root: Root,
    /// Uᵀy, a column for each target, divided by 2^`exponents`.
    coefficients: Array2<f64>,
    exponents: Vec<i32>,
    /// The norm of what U leaves of each target, in the same units.
    rest: Array1<f64>,
    /// How many dimensions each mode stands for, if not one. They add up to the rows.
    counts: Option<Array1<f64>>,
    /// Whether the modes and the intercept span all the rows.
    is_complete: bool,
    /// Whether `coefficients` and `rest` were refined in extended precision.
    is_refined: bool,
    /// For a shifted system: U is orthonormal in the inner product of L over 2 to this power.
    l_exponent: i32,
    shape: Shape,
    backend: Backend,
}

/// The size of the problem before it was compressed.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Real rows that have weight.
    pub(crate) observations: usize,
    pub(crate) has_intercept: bool,
    /// Real numbers in each of the caller's.
    pub(crate) parts: usize,
}

/// What a path will be asked for.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    /// Anything, under this penalty.
    Whole(Form<'a>),
    /// Only scores that hold no rows out, under ‖x‖² and with no intercept.
    RidgeScores,
}

impl Path {
    pub(crate) fn new(data: Compressed, scope: Scope<'_>, shape: Shape, backend: Backend) -> Result<Self> {
        let Compressed { root, targets, exponents, rest } = data;
        let with_vectors = |penalty| {
            let modes = Modes::new(&root, penalty, backend)?;
            let coefficients = matmul(modes.left.t(), targets.view());
            Ok((modes, coefficients))
        };
        let (modes, coefficients) = match scope {
            Scope::Whole(penalty) => with_vectors(penalty)?,
            Scope::RidgeScores => {
                Modes::without_vectors(&root, &targets)?.map_or_else(|| with_vectors(Form::Identity), Ok)?
            }
        };
        let is_complete = matches!(root.source, Source::Rows(_));
        Ok(Self {
            modes,
            root,
            coefficients,
            exponents,
            rest,
            counts: None,
            is_complete,
            is_refined: false,
            l_exponent: 0,
            shape,
            backend,
        })
    }

    /// For `select_without_rows`, from [R Qᵀy] with `n` columns in R and the norms of what is left below.
    pub(crate) fn of_triangle(both: &Array2<f64>, n: usize, penalty: Form<'_>, shape: Shape) -> Result<Self> {
        let (matrix, y) = (both.slice(s![..n, ..n]), both.slice(s![.., n..]));
        let e = exponent(max_abs(&matrix)).unwrap_or(0);
        let root = Root::new(matrix.mapv(|value| times_power_of_two(value, -e)), e, Source::Qr);
        let exponents: Vec<i32> =
            column_norms(&y).iter().map(|&norm| exponent(norm).unwrap_or(NOTHING)).collect();
        let y = Array2::from_shape_fn(y.dim(), |(i, k)| times_power_of_two(y[(i, k)], -exponents[k]));
        let data =
            Compressed { root, targets: y.slice(s![..n, ..]).to_owned(), exponents, rest: y.row(n).abs() };
        let mut path = Self::new(data, Scope::Whole(penalty), shape, Backend::default())?;
        // With few rows, the last modes are only rounding.
        let rank = shape.observations - usize::from(shape.has_intercept);
        if rank <= n {
            path.modes.values.slice_collapse(s![..rank]);
            path.coefficients.slice_collapse(s![..rank, ..]);
            path.rest.fill(0.0);
        }
        Ok(path)
    }

    /// The choice for all targets together, where there are no rows to hold out, for the reason `why`.
    pub(crate) fn select_without_rows(&self, criterion: &Criterion, why: &str) -> Result<Selection> {
        let refusal = || {
            Err(Error::invalid_argument(
                "criterion",
                format_args!("holds rows out, but {why}; use GCV or REML"),
            ))
        };
        Ok(Judge::new(self, criterion, true, refusal)?.select(false)?.remove(0))
    }

    /// The same targets in other modes.
    fn refined(&self, modes: Modes, root: Root, coefficients: Array2<f64>, rest: Array1<f64>) -> Self {
        Self {
            modes,
            root,
            coefficients,
            rest,
            exponents: self.exponents.clone(),
            counts: None,
            is_refined: true,
            ..*self
        }
    }

    fn curve_of(&self, energies: Array1<f64>, rest: f64, exponent: i32) -> Curve<'_> {
        let intercepts = f64::from(self.shape.has_intercept);
        let counts = self.counts.as_ref().map(|counts| counts.view());
        let spare = if counts.is_some() {
            0.0
        } else {
            self.shape.observations as f64 - intercepts - energies.len() as f64
        };
        Curve { values: self.modes.values.view(), energies, counts, rest, spare, intercepts, exponent }
    }

    fn curve(&self, target: usize) -> Curve<'_> {
        self.curve_of(
            self.coefficients.column(target).pow2(),
            self.rest[target].powi(2),
            self.exponents[target],
        )
    }

    fn pooled_exponent(&self) -> i32 {
        self.exponents.iter().copied().max().unwrap_or(0)
    }

    /// The factor of each target's squares in the pooled curve.
    fn shares(&self) -> Array1<f64> {
        let top = self.pooled_exponent();
        self.exponents.iter().map(|e| times_power_of_two(1.0, 2 * (e - top))).collect()
    }

    fn pooled(&self) -> Curve<'_> {
        let shares = self.shares();
        self.curve_of(
            self.coefficients.pow2().dot(&shares),
            self.rest.pow2().dot(&shares),
            self.pooled_exponent(),
        )
    }

    fn residual_norm(&self, lambda: f64) -> f64 {
        self.pooled().residual_norm(self.modes.scaled(lambda))
    }

    /// A scaled λ, moved in from where scores have reached their limits, which at λ = 0 can be 0/0.
    fn within_limits(&self) -> impl Fn(f64) -> f64 {
        let (least, greatest) = self.modes.span().unwrap_or((1.0, 1.0));
        move |lambda| lambda.clamp((least * 1e-60).max(f64::MIN_POSITIVE), greatest * 1e60)
    }

    /// x for each target at its own λ, straight from the modes, and a bound on its relative error
    /// where one is known.
    pub(crate) fn filtered(&self, lambdas: &[f64]) -> (Array2<f64>, Array1<f64>) {
        let (modes, lambdas) =
            (&self.modes, lambdas.iter().map(|&lambda| self.modes.scaled(lambda)).collect::<Vec<_>>());
        let mut kept = self.coefficients.clone();
        kept.indexed_iter_mut().for_each(|((j, k), entry)| *entry *= filter(modes.values[j], lambdas[k]).0);
        let mut x = matmul(modes.right.view(), kept.view());
        let mut errors = Array1::from_elem(lambdas.len(), f64::INFINITY);
        if let (Source::Gram(entry_error, _), Some((stretch, longest)), Some((_, greatest))) =
            (&self.root.source, modes.stretch, modes.span())
        {
            let (sizes, least) = (
                column_norms(&self.root.matrix),
                modes.values.fold(greatest, |least, &value| least.min(value)),
            );
            let svd_error = 8.0 * ROUNDOFF * (sizes.len() as f64).sqrt() * greatest.sqrt();
            let roots = modes.values.sqrt();
            for (k, error) in errors.iter_mut().enumerate() {
                let y = norm(&self.coefficients.column(k)).hypot(self.rest[k]);
                let from_gram = entry_error * longest * (x.column(k).abs().dot(&sizes) + y);
                let from_svd = svd_error * (greatest.sqrt() * norm(&(&kept.column(k) / &roots)) + y);
                *error = stretch * (from_gram + from_svd) / (least + lambdas[k]) / norm(&x.column(k));
            }
        }
        for (k, mut x) in x.columns_mut().into_iter().enumerate() {
            x.mapv_inplace(|x| times_power_of_two(x, self.exponents[k] - self.root.exponent));
            // Near the ends of the range, leave the rounding to the solver.
            if !(errors[k] >= 0.0 && (1e-30..1e30).contains(&norm(&x))) {
                errors[k] = f64::INFINITY;
            }
        }
        (x, errors)
    }
}
