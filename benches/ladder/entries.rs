//! The entry points, the shapes that each is timed on, and its options.

use std::hint::black_box;

use ndarray::{Array1, Array2, ArrayView1, Axis, array};
use ndarray_tikhonov::*;

use self::Setting::*;
use crate::data::Data;
use crate::data::Shape::{self, *};

/// No option adds to the order of the work. One that does, such as bounds or folds, is an entry of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Plain,
    ByColumns,
    SmallLambda,
    Weights,
    Prior,
    Diagonal,
    Differences,
    Standardized,
    NoIntercept,
    Gcv,
    Reml,
}

pub struct Entry {
    pub name: &'static str,
    pub shapes: &'static [Shape],
    pub options: &'static [Setting],
    pub call: fn(&Data, Setting) -> Result<()>,
}

const DENSE: &[Shape] = &[Tall, Square, Wide];
const MATRICES: &[Shape] = &[Tall, Square, Wide, Scattered, Banded];
const SYSTEMS: &[Shape] = &[Kernel, Banded];

const OF_SOLVERS: &[Setting] = &[ByColumns, SmallLambda, Weights, Prior, Diagonal, Differences];
const OF_SEARCHES: &[Setting] = &[Weights, Prior, Diagonal, Differences, Gcv, Reml];
const OF_MODELS: &[Setting] = &[ByColumns, Weights, Diagonal, Differences, Standardized, NoIntercept];
const OF_TUNED_MODELS: &[Setting] = &[Weights, Diagonal, Differences, Standardized];

/// Each line gives a name, its shapes, its options, and a call on the data `d` with the setting `s`.
macro_rules! entries {
    (|$d:ident, $s:ident| $($name:literal, $shapes:expr, $options:expr => $call:expr;)*) => {
        &[$(Entry {
            name: $name,
            shapes: $shapes,
            options: $options,
            call: |$d, #[allow(unused_variables)] $s| $call.map(|result| _ = black_box(result)),
        }),*]
    };
}

/// Problems and models share the names of their options, but no trait.
macro_rules! weighted {
    ($model:expr, $data:ident, $setting:ident) => {
        if $setting == Weights { $model.weights(&$data.per_row) } else { $model }
    };
}

/// Applies the setting to a `Ridge`, a `Glm` or a `Multinomial`.
macro_rules! configured {
    ($model:expr, $data:ident, $setting:ident) => {{
        let model = $model.penalty($setting.penalty($data));
        let model = model.standardize($setting == Standardized).intercept($setting != NoIntercept);
        weighted!(model, $data, $setting)
    }};
}

pub const ENTRIES: &[Entry] = entries! { |d, s|
    "tikhonov_solve", DENSE, &[ByColumns, SmallLambda] => tikhonov_solve(&d.dense, &d.y, s.lambda());
    "tikhonov_solve, f32", DENSE, &[ByColumns, SmallLambda] => tikhonov_solve(&d.single, &d.y.mapv(|y| y as f32), s.lambda());
    "tikhonov_solve, complex", DENSE, &[ByColumns, SmallLambda] => tikhonov_solve(&d.complex, &d.y.mapv(Into::into), s.lambda());
    "tikhonov_auto, f32", DENSE, &[] => tikhonov_auto(&d.single, &d.y.mapv(|y| y as f32));
    "tikhonov_auto, complex", DENSE, &[] => tikhonov_auto(&d.complex, &d.y.mapv(Into::into));
    "tikhonov_auto", DENSE, &[ByColumns] => tikhonov_auto(&d.dense, &d.y);
    "shifted_solve", &[Kernel], &[ByColumns, SmallLambda] => shifted_solve(&d.dense, &d.y, s.lambda());
    "LeastSquares::solve", MATRICES, OF_SOLVERS => s.problem(d).solve(&d.y, s.lambda());
    "LeastSquares::solve_tuned", MATRICES, OF_SEARCHES => s.problem(d).solve_tuned(&d.y, s.criterion());
    "Shifted::solve", SYSTEMS, &[SmallLambda] => Shifted::new(d.a()).solve(&d.y, s.lambda());
    "Shifted::solve_tuned", SYSTEMS, &[Gcv, Reml] => Shifted::new(d.a()).solve_tuned(&d.y, s.criterion());
    "Factor", MATRICES, &[Weights, Differences] => Auto::new().factor(&s.problem(d), 1.0).and_then(|factor| factor.solve(&d.y));
    "Cholesky", DENSE, &[Weights, Diagonal] => Cholesky::new().solve(&s.problem(d), &d.y, 1.0);
    "Qr", DENSE, &[Weights, Diagonal] => Qr::new().solve(&s.problem(d), &d.y, 1.0);
    "Svd", DENSE, &[Weights, Diagonal] => Svd::new().solve(&s.problem(d), &d.y, 1.0);
    "EigenShift", DENSE, &[Weights, Diagonal] => EigenShift::new().solve(&s.problem(d), &d.y, 1.0);
    "Neumann", DENSE, &[Weights, Diagonal] => Neumann::relaxed().solve(&s.problem(d), &d.y, 1.0);
    "Lu", SYSTEMS, &[] => Lu::new().solve(&Shifted::new(d.a()), &d.y, 1.0);
    "Lsmr", MATRICES, &[ByColumns, Weights, Prior] => Lsmr::new().solve(&s.problem(d), &d.y, 1.0);
    "ConjugateGradient", MATRICES, &[ByColumns, Weights, Prior] => ConjugateGradient::new().solve(&s.problem(d), &d.y, 1.0);
    "Minres", SYSTEMS, &[] => Minres::new().solve(&Shifted::new(d.a()), &d.y, 1.0);
    "Spectrum", &[Kernel], &[] => Spectrum::new(d.a());
    "LambdaPath", DENSE, OF_SEARCHES => LambdaPath::new(&s.problem(d), &d.y).and_then(|path| path.select(s.criterion()));
    "Bounded::solve", MATRICES, OF_SOLVERS => Bounded::nonnegative(s.problem(d)).solve(&d.y, s.lambda());
    "Bounded::solve_tuned", MATRICES, &[Weights, Differences] => Bounded::nonnegative(s.problem(d)).solve_tuned(&d.y, s.criterion());
    "Constrained", MATRICES, OF_SOLVERS => summing_to_one(d, s);
    "posterior", MATRICES, &[Weights, Diagonal, Differences] => s.problem(d).posterior(&d.y, 1.0).and_then(|posterior| posterior.standard_deviations());
    "posterior, samples", MATRICES, &[Differences] => s.problem(d).posterior(&d.y, 1.0).and_then(|posterior| posterior.samples(2, 0));
    "LeastSquares, 32 targets", MATRICES, &[Weights, Differences] => s.problem(d).solve(&(&d.y.view().insert_axis(Axis(1)) + &Array1::range(0.0, 32.0, 1.0)), 1.0);
    "LambdaPath, 8 solves", DENSE, &[Differences] => LambdaPath::new(&s.problem(d), &d.y).and_then(|path| (1..=8).try_for_each(|k| path.solve(k.into()).map(drop)));
    "Gaussian process", SYSTEMS, &[] => Shifted::new(d.a()).posterior(&d.y, 1.0).and_then(|posterior| posterior.standard_deviations());
    "Whitening", DENSE, &[ByColumns] => Whitening::ar1(0.5).and_then(|whitening| whitening.apply(&d.dense));
    "Accumulator", &[Tall, Square], &[ByColumns, Weights] => accumulated(d, s);
    "Ridge::new", MATRICES, OF_MODELS => configured!(Ridge::new(1.0), d, s).fit(d.a(), &d.y);
    "Ridge::tuned", MATRICES, OF_TUNED_MODELS => configured!(Ridge::tuned(s.criterion()), d, s).fit(d.a(), &d.y);
    "Ridge, folds", MATRICES, OF_TUNED_MODELS => configured!(Ridge::tuned(Criterion::k_fold(5)), d, s).fit(d.a(), &d.y);
    "Ridge, summary", DENSE, OF_TUNED_MODELS => configured!(Ridge::new(1.0), d, s).fit(d.a(), &d.y).and_then(|fit| fit.summary());
    "Glm::new", MATRICES, OF_MODELS => configured!(Glm::new(Family::Binomial, 1.0), d, s).fit(d.a(), &d.signs);
    "Glm::tuned", MATRICES, OF_TUNED_MODELS => configured!(Glm::tuned(Family::Poisson), d, s).fit(d.a(), &d.counts);
    "Multinomial::new", MATRICES, OF_MODELS => configured!(Multinomial::new(1.0), d, s).fit(d.a(), &d.labels);
    "Multinomial::tuned", MATRICES, &[Weights] => configured!(Multinomial::tuned(s.criterion()), d, s).fit(d.a(), &d.labels);
    "Additive", &[Tall], &[ByColumns, Weights] => additive(d, s);
    "Newton", &[Kernel], &[Diagonal, Differences] => Newton::new(1.0).penalty(s.penalty(d)).minimize(&Softplus(d), &d.y);
    "NewtonCg", &[Kernel], &[Diagonal, Differences] => NewtonCg::new(1.0).penalty(s.penalty(d)).minimize(&Softplus(d), &d.y);
    "GaussNewton", DENSE, &[Weights, Prior, Diagonal, Differences] => saturating_fit(d, s);
    "Smoother::new", &[Series], &[SmallLambda, Weights] => weighted!(Smoother::new(s.lambda()), d, s).fit(&d.y);
    "Smoother::tuned", &[Series], &[Weights, Gcv, Reml] => weighted!(Smoother::tuned(s.criterion()), d, s).fit(&d.y);
    "Spline::new", &[Series], &[SmallLambda, Weights] => weighted!(Spline::new(s.lambda()), d, s).fit(&times(d), &d.y);
    "Spline::tuned", &[Series], &[Weights, Gcv, Reml] => weighted!(Spline::tuned(s.criterion()), d, s).fit(&times(d), &d.y);
    "GridSmoother::new", &[Image], &[SmallLambda] => GridSmoother::new(s.lambda()).fit(&d.dense);
    "GridSmoother, holes", &[Image], &[SmallLambda] => GridSmoother::new(s.lambda()).weights(&observed(d)).fit(&d.dense);
    "GridSmoother::tuned", &[Image], &[Gcv, Reml] => GridSmoother::tuned(s.criterion()).fit(&d.dense);
    "Deconvolution::new", &[Image], &[] => Deconvolution::new(0.01).fit(&blur(), &d.dense);
    "Deconvolution::tuned", &[Image], &[Gcv, Reml] => Deconvolution::tuned(s.criterion()).fit(&blur(), &d.dense);
    "Deconvolution, nonnegative", &[Image], &[] => Deconvolution::new(0.01).nonnegative().fit(&blur(), &d.dense);
    "Convolution", &[Image], &[SmallLambda] => deblurred(d, s);
    "Kronecker", &[Kernel], &[SmallLambda] => LeastSquares::new(&Kronecker::new(&d.dense, &d.dense)).solve(&d.dense.flatten(), s.lambda());
};

impl Setting {
    fn lambda(self) -> f64 {
        if self == SmallLambda { 1e-6 } else { 1.0 }
    }

    fn penalty(self, data: &Data) -> Penalty<'_, f64> {
        match self {
            Diagonal => Penalty::diagonal(&data.per_column),
            Differences => Penalty::difference(2),
            _ => Penalty::identity(),
        }
    }

    fn criterion(self) -> Criterion {
        match self {
            Gcv => Criterion::gcv(),
            Reml => Criterion::reml(),
            _ => Criterion::default(),
        }
    }

    fn problem(self, data: &Data) -> LeastSquares<'_, f64> {
        let problem = weighted!(LeastSquares::new(data.a()).penalty(self.penalty(data)), data, self);
        if self == Prior { problem.prior(&data.per_column) } else { problem }
    }
}

fn summing_to_one(data: &Data, setting: Setting) -> Result<Solution<f64>> {
    let ones = Array2::ones((1, data.dim().1));
    Constrained::new(setting.problem(data), &ones, &array![1.0]).solve(&data.y, setting.lambda())
}

fn accumulated(data: &Data, setting: Setting) -> Result<Solution<f64>> {
    let mut rows = Accumulator::new(data.dim().1);
    match setting {
        Weights => rows.push_weighted(data.a(), &data.y, &data.per_row)?,
        _ => rows.push(data.a(), &data.y)?,
    }
    rows.solve(1.0)
}

fn additive(data: &Data, setting: Setting) -> Result<AdditiveFit<f64>> {
    let model = Additive::new(Family::Gaussian).smooth(4).smooth(5).smooth(6).linear(7);
    weighted!(model, data, setting).fit(data.a(), &data.y)
}

fn times(data: &Data) -> Array1<f64> {
    Array1::linspace(0.0, data.y.len() as f64, data.y.len()) + &data.per_row / 4.0
}

/// Weights that leave out a scattered fifth of an image.
fn observed(data: &Data) -> Array2<f64> {
    data.dense.mapv(|value| f64::from(value.to_bits() % 5 != 0))
}

fn blur() -> Array2<f64> {
    let profile = array![1.0, 4.0, 6.0, 4.0, 1.0] / 16.0;
    &profile * &profile.view().insert_axis(Axis(1))
}

fn deblurred(data: &Data, setting: Setting) -> Result<Solution<f64>> {
    let a = Convolution::image(&blur(), data.dim(), Edges::Reflect)?;
    LeastSquares::new(&a).solve(&data.dense.flatten(), setting.lambda())
}

/// ½xᵀAx + Σ ln(1 + exp xᵢ).
struct Softplus<'d>(&'d Data);

fn logistic(x: ArrayView1<f64>) -> Array1<f64> {
    x.mapv(|x| 1.0 / (1.0 + (-x).exp()))
}

fn logistic_slope(x: ArrayView1<f64>) -> Array1<f64> {
    logistic(x).mapv_into(|p| p * (1.0 - p))
}

impl Objective<f64> for Softplus<'_> {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        Ok(self.0.dense.dot(&x).dot(&x) / 2.0 + x.exp().mapv_into(f64::ln_1p).sum())
    }

    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0.dense.dot(&x) + logistic(x))
    }

    fn hessian(&self, x: ArrayView1<f64>) -> Result<Array2<f64>> {
        Ok(Array2::from_diag(&logistic_slope(x)) + &self.0.dense)
    }
}

impl MatrixFreeObjective<f64> for Softplus<'_> {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        Objective::value(self, x)
    }

    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Objective::gradient(self, x)
    }

    fn hessian_product(&self, x: ArrayView1<f64>, v: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0.dense.dot(&v) + logistic_slope(x) * v)
    }
}

/// A·asinh(x) − y.
struct Saturating<'d>(&'d Data);

impl Residuals<f64> for Saturating<'_> {
    fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0.dense.dot(&x.mapv(f64::asinh)) - &self.0.y)
    }

    fn jacobian(&self, x: ArrayView1<f64>) -> Result<Jacobian<'_, f64>> {
        Ok((&self.0.dense / &x.mapv(|x| x.hypot(1.0))).into())
    }
}

fn saturating_fit(data: &Data, setting: Setting) -> Result<NonlinearFit<f64>> {
    let method = weighted!(GaussNewton::new(1.0).penalty(setting.penalty(data)), data, setting);
    let method = if setting == Prior { method.prior(&data.per_column) } else { method };
    method.minimize(&Saturating(data), &Array1::zeros(data.dim().1))
}
