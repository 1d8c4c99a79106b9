//! A blur as the matrix of a least-squares problem, its solve, and the choice of its λ.

use std::f64::consts::FRAC_PI_2;

use ndarray::Array3;

use super::data::{GridData, slice_column};
use super::fit::GridEstimate;
use super::scene::Scene;
use super::smoother::smooth;
use crate::constrained::solve_bounded;
use crate::matrix::{GridShape, Structure, describe_axes, grid_shape};
use crate::model::options::choose_lambda;
use crate::penalty::Grid;
use crate::plan::{Output, Request, automatic_answer};
use crate::prelude::*;
use crate::problem::{IterativeOptions, RealProblem};
use crate::select::{Criterion, LambdaChoice, Rule, choice, select_on_transform};
use crate::solution::{Optimum, Selection};
use crate::structured::{Edges, RealConvolution};

/// A kernel whose sum is below this fraction of the sum of its magnitudes does not determine the mean of the scene.
const LEAST_SUM: f64 = 1e-6;
/// The least tuned λ, over the squared sum of the kernel. Only the penalty determines the margins, and a smaller λ
/// would leave them inaccurate.
const LEAST_TUNED_LAMBDA: f64 = 1e-8;
/// The fraction of each axis over which the window rises at one end, and falls at the other.
const TAPER: f64 = 0.3;
/// The tolerance of a solve that only fills the gaps for the choice of λ.
const FILL_TOLERANCE: f64 = 1e-3;

pub(super) struct Blur {
    convolution: RealConvolution,
    taps: Array3<f64>,
    edges: Option<Edges>,
    /// The larger scene that is solved for where the edges are unknown.
    scene: Option<Scene>,
}

impl Blur {
    pub fn new(
        taps: Vec<f64>,
        kernel_axes: &[usize],
        image_axes: &[usize],
        edges: Option<Edges>,
    ) -> Result<Self> {
        let [own, other] = [kernel_axes, image_axes].map(describe_axes);
        if kernel_axes.len() != image_axes.len() {
            return Err(invalid!(
                "kernel",
                "has the shape {own}, but `y` has {other}; they need the same number of dimensions"
            ));
        }
        if edges.is_some() && kernel_axes.iter().zip(image_axes).any(|(kernel, image)| kernel > image) {
            return Err(invalid!(
                "kernel",
                "has the shape {own}, which is larger than the {other} of `y`; leave `edges` unset, or crop it"
            ));
        }
        if aview1(&taps).sum().abs() <= LEAST_SUM * aview1(&taps).abs().sum() {
            return Err(invalid!(
                "kernel",
                "is zero or adds up to zero, so `y` does not determine the level of x; a blur adds up to 1"
            ));
        }
        let [kernel, image]: [GridShape; 2] =
            [kernel_axes, image_axes].map(|axes| grid_shape(axes).expect("they were checked"));
        let scene = edges.is_none().then(|| Scene::new(image, kernel)).transpose()?;
        let shape = scene.as_ref().map_or(image, |scene| scene.shape);
        let taps = Array3::from_shape_vec(kernel, taps).expect("it has that size");
        let convolution =
            RealConvolution::new(taps.flatten().to_vec(), kernel, shape, edges.unwrap_or(Edges::Periodic));
        Ok(Self { taps, convolution, edges, scene })
    }

    /// Chooses the λ of least expected error for values `y` without gaps, in the cosine modes of reflected edges,
    /// which take one transform. Where the edges are unknown, a window tapers y to its mean there, since their
    /// misfit would be taken for noise (Tukey 1967).
    fn select_on_cosines(
        &self,
        image: &GridData,
        y: &Array1<f64>,
        criterion: &Criterion,
    ) -> Result<Selection> {
        let (kernel, shape): (GridShape, _) = (self.taps.dim().into(), image.grid.shape);
        let window = |length: usize| {
            let rise = |k: usize| ((k + 1).min(length - k) as f64 / (TAPER * length as f64)).min(1.0);
            Array1::from_shape_fn(length, |k| {
                if self.scene.is_some() { (FRAC_PI_2 * rise(k)).sin().powi(2) } else { 1.0 }
            })
        };
        let [deep, down, across] = shape.map(window);
        let mean = (y / y.len() as f64).sum();
        let padded = [0, 1, 2].map(|axis| shape[axis].max(kernel[axis]));
        let mut tapered = Array3::zeros(padded);
        for (index @ (i, j, k), y) in ndarray::indices(shape).into_iter().zip(y) {
            tapered[index] = (y - mean) * deep[i] * down[j] * across[k];
        }
        let grid = Grid { shape: padded, ..image.grid };
        let complete = GridData { grid, y: tapered.into_raw_vec_and_offset().0, weights: None, ..*image };
        let mirrored = RealConvolution::new(self.taps.flatten().to_vec(), kernel, padded, Edges::Reflect);
        let found =
            select_on_transform(complete.problem(mirrored.matrix()), slice_column(&complete.y), criterion)?;
        // The spectrum shows the mean variance of the noise, so λ is scaled by the harmonic mean of the weights.
        let variances: Array1<f64> = image
            .weights
            .iter()
            .flatten()
            .filter(|&&weight| weight > 0.0)
            .map(|weight| weight.recip())
            .collect();
        let least = LEAST_TUNED_LAMBDA * self.taps.sum().powi(2);
        let optimum = if found.lambda < least { Optimum::LowerEnd } else { found.optimum };
        Ok(Selection { lambda: found.lambda.max(least) / variances.mean().unwrap_or(1.0), optimum, ..found })
    }

    fn select(&self, image: &GridData, whole: &GridData, criterion: &Criterion) -> Result<Selection> {
        criterion.check()?;
        if !matches!((self.edges, &criterion.rule), (None | Some(Edges::Reflect), Rule::ExpectedError)) {
            return choice(
                RealProblem::Regression(whole.problem(self.convolution.matrix())),
                slice_column(&whole.y),
                criterion,
            );
        }
        let Some(weights) = image.weights.as_ref().filter(|weights| weights.contains(&0.0)) else {
            return self.select_on_cosines(image, &image.y.clone().into(), criterion);
        };
        // The kinks of a plain fill would be taken for noise, so the gaps are filled again with the blur of a first
        // answer.
        let mut filled = smooth(GridData { order: 1, ..image.clone() }, &LambdaChoice::Fixed(0.0))?.x;
        let first = self.select_on_cosines(image, &filled, criterion)?;
        let x = self.solve(whole, first.lambda, FILL_TOLERANCE, false)?;
        let mut blurred = vec![0.0; whole.y.len()];
        self.convolution.products()(false, &x.to_vec(), &mut blurred)?;
        Zip::from(&mut filled)
            .and(&self.cropped(blurred.into()))
            .and(weights)
            .and(&image.y)
            .for_each(|filled, &blurred, &weight, &y| *filled = if weight > 0.0 { y } else { blurred });
        self.select_on_cosines(image, &filled, criterion)
    }

    fn cropped(&self, whole: Array1<f64>) -> Array1<f64> {
        self.scene.iter().fold(whole, |whole, scene| scene.crop(whole))
    }

    fn solve(
        &self,
        whole: &GridData,
        lambda: f64,
        tolerance: f64,
        is_nonnegative: bool,
    ) -> Result<Array1<f64>> {
        let problem = whole.problem(self.convolution.matrix());
        let y = slice_column(&whole.y);
        let mut answer = automatic_answer(
            RealProblem::Regression(problem),
            Request::Auto,
            Some(tolerance),
            y,
            lambda,
            Output::X,
        );
        if let Some(free) =
            answer.as_ref().ok().filter(|free| is_nonnegative && free.x.iter().any(|&x| x < 0.0))
        {
            let bounds = [0.0, f64::INFINITY].map(|bound| Array1::from_elem(whole.y.len(), bound));
            let options = IterativeOptions {
                tolerance: Some(tolerance),
                start: Some(Matrix::vectors(free.x.view())),
                ..Default::default()
            };
            answer = solve_bounded(problem, &bounds, &options, y, lambda);
        }
        match answer {
            Ok(answer) if answer.report.error_estimate <= tolerance => Ok(answer.x.remove_axis(Axis(1))),
            Err(error) if error.kind() == ErrorKind::OutOfRange => Err(error),
            // The solvers' own advice names options that this model lacks.
            _ => Err(ill_conditioned!(
                "at λ = {lambda:.1e} the problem is too ill conditioned to solve to {tolerance:e}; give a λ nearer the squared sum of the kernel, or raise `tolerance`"
            )),
        }
    }

    pub fn restore(
        &self,
        mut image: GridData,
        choice: &LambdaChoice,
        is_nonnegative: bool,
    ) -> Result<GridEstimate> {
        image.grid.wraps = self.edges == Some(Edges::Periodic);
        let embedded = self.scene.as_ref().map(|scene| scene.data(&image));
        let whole = embedded.as_ref().unwrap_or(&image);
        if matches!(choice, LambdaChoice::Fixed(0.0))
            && whole.weights.iter().flatten().any(|&weight| weight == 0.0)
        {
            return Err(invalid!(
                "lambda",
                "is 0, which leaves x undetermined in gaps and beyond unknown `edges`; use λ > 0"
            ));
        }
        let (lambda, selection) = choose_lambda(choice, &|criterion| self.select(&image, whole, criterion))?;
        Ok(GridEstimate {
            x: self.cropped(self.solve(whole, lambda, whole.tolerance, is_nonnegative)?),
            lambda,
            selection,
        })
    }
}
