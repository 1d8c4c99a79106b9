//! A structured operator in its own modes, with a penalty that they diagonalise, or nearly so:
//! AᵀA + λM = V·diag(σ² + λ·p)·Vᵀ.

use crate::backend::RANK_THRESHOLD;
use crate::matrix::{GridShape, MarginInverse, Modes, Multiply, SingularSide, Structure};
use crate::penalty::{Differences, Form, Grid};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// Within this factor of 1, ‖A‖ and ‖L‖ leave room for every product of their squares. Beyond it, the iterations scale.
const ORDINARY_SIZE: f64 = 1e40;
/// A diagonal that varies by at most this factor is near enough to its mean for a preconditioner.
const EVEN_DIAGONAL: f64 = 16.0;
/// A margin is solved for exactly if its squared width is at most this many times the length of its axis, which costs about ten transforms.
const MARGIN_WORK: usize = 256;

pub(crate) struct GridWeights {
    /// What stands for those that are not 0.
    level: f64,
    /// The last slices along each axis that have no weight.
    margins: GridShape,
    /// Whether other points have none, under differences that wrap around.
    pub has_holes: bool,
}

pub(crate) struct ModalProblem<'a> {
    pub problem: Regression<'a>,
    pub modes: &'a dyn Modes,
    /// ‖A‖.
    pub size: f64,
    /// p, unless it is 1.
    symbol: Option<Vec<f64>>,
    /// The modes of L, and ‖L‖, if it is an operator.
    pub root: Option<(&'a dyn Modes, f64)>,
    pub weights: GridWeights,
    pub is_exact: bool,
}

/// With ‖A‖.
fn modes_of<'a>(matrix: Matrix<'a>) -> Option<(&'a dyn Modes, f64)> {
    let modes = matrix.structure()?.modes()?;
    let size = max_abs(&aview1(modes.values()));
    (ORDINARY_SIZE.recip()..ORDINARY_SIZE).contains(&size).then_some((modes, size))
}

/// The geometric mean of its least and its greatest entry.
fn level_of(diagonal: Matrix<'_>) -> Option<f64> {
    let (least, greatest) = diagonal.range();
    (least > 0.0 && greatest <= EVEN_DIAGONAL * least).then(|| least.sqrt() * greatest.sqrt())
}

/// What stands for the weights of a `problem`, and the margins of a periodic grid in which they are all 0.
fn weights_on_grid(problem: &Regression<'_>, modes: &dyn Modes) -> Option<GridWeights> {
    let even = |level| GridWeights { level, margins: [0; 3], has_holes: false };
    let Some(weights) = problem.weights else { return Some(even(1.0)) };
    if let Some(level) = level_of(weights) {
        return Some(even(level));
    }
    let shape = modes.transform().filter(|transform| !transform.is_cosine && modes.is_exact())?.grid;
    let weights = weights.to_array().into_shape_clone(shape).ok()?;
    let margins = [0, 1, 2].map(|axis| {
        let width =
            weights.axis_iter(Axis(axis)).rev().take_while(|slice| slice.iter().all(|&w| w == 0.0)).count();
        if width * width <= MARGIN_WORK * shape[axis] { width } else { 0 }
    });
    let live = weights.iter().filter(|&&weight| weight > 0.0).count();
    let wraps =
        matches!(problem.penalty, Form::Difference(Differences { grid: Some(Grid { wraps: true, .. }), .. }));
    let has_holes = wraps && live < (0..3).map(|axis| shape[axis] - margins[axis]).product();
    (live > 0 && (has_holes || margins != [0; 3])).then(|| GridWeights {
        level: weights.sum() / live as f64,
        margins,
        has_holes,
    })
}

impl<'a> ModalProblem<'a> {
    /// For a checked `problem`.
    pub fn new(problem: &RealProblem<'a>) -> Option<Self> {
        let &RealProblem::Regression(problem) = problem else { return None };
        let (modes, size) = modes_of(problem.a)?;
        let weights = weights_on_grid(&problem, modes)?;
        let mut root = None;
        let (symbol, is_exact) = match problem.penalty {
            Form::Identity => (None, true),
            Form::Diagonal(d) => (Some(vec![level_of(d)?; modes.values().len()]), false),
            Form::Difference(differences) => {
                let transform = modes.transform()?;
                let order = differences.order;
                let grid = differences.grid_of(problem.a.stored_dim().1);
                let is_line = differences.grid.is_none() && transform.image.contains(&grid.shape[2]);
                (order > 0 && (is_line || grid.shape == transform.image)).then_some(())?;
                let is_exact = match transform.is_cosine {
                    // Differences end at the edges, which first ones do as if the image were mirrored there.
                    true => order == 1 && !grid.wraps,
                    false => grid.wraps && grid.shape.iter().all(|&length| length == 1 || length > order),
                };
                (Some(modes.differences(&|symbols| grid.symbol(order, symbols))?), is_exact)
            }
            Form::NormOf(l) => {
                let transform = modes.transform()?;
                let (own, size) = *root.insert(modes_of(l).filter(|l| l.0.transform() == Some(transform))?);
                let square =
                    |value: &f64| if value.abs() > RANK_THRESHOLD * size { value * value } else { 0.0 };
                (Some(own.values().iter().map(square).collect()), own.is_exact())
            }
            _ => return None,
        };
        let is_exact = is_exact && modes.is_exact() && problem.weights.is_none();
        Some(Self { problem, modes, size, symbol, root, weights, is_exact })
    }

    pub fn exact(problem: &RealProblem<'a>) -> Option<Self> {
        Self::new(problem).filter(|modal| modal.is_exact)
    }

    /// p, for mode `k`.
    pub fn penalty(&self, k: usize) -> f64 {
        self.symbol.as_ref().map_or(1.0, |symbol| symbol[k])
    }

    /// σ, or 0 if that is only rounding.
    pub fn resolved(&self, value: f64) -> f64 {
        if value.abs() > RANK_THRESHOLD * self.size { value } else { 0.0 }
    }

    /// Whether V leaves out directions, which only the penalty sees.
    pub fn lacks_unknowns(&self) -> bool {
        self.modes.values().len() < self.problem.a.ncols()
    }

    /// Uᵀy, and what U leaves of y, if it can leave anything.
    pub fn split(&self, y: &[f64]) -> (Vec<f64>, Option<Array1<f64>>) {
        let coefficients = self.modes.analyse(SingularSide::Left, y);
        let rest = (coefficients.len() < y.len())
            .then(|| &aview1(y) - Array1::from(self.modes.synthesise(SingularSide::Left, &coefficients)));
        (coefficients, rest)
    }

    pub fn inverse(&self, lambda: f64) -> ModalInverse<'a> {
        let reciprocal = |(k, &value): (usize, &f64)| {
            let value = if lambda == 0.0 { self.resolved(value) } else { value };
            match self.weights.level * value * value + lambda * self.penalty(k) {
                0.0 if lambda == 0.0 => 0.0,
                eigenvalue => eigenvalue.recip(),
            }
        };
        // Only a diagonal penalty goes with such a V, and it has one p.
        let outside =
            if self.lacks_unknowns() && lambda > 0.0 { (lambda * self.penalty(0)).recip() } else { 0.0 };
        let reciprocals: Vec<f64> = self.modes.values().iter().enumerate().map(reciprocal).collect();
        let margins = self.has_margins().then(|| {
            let share =
                |(k, reciprocal): (usize, &f64)| lambda * self.penalty(k) * reciprocal / self.weights.level;
            self.modes.margin_inverse(
                &reciprocals.iter().enumerate().map(share).collect::<Vec<_>>(),
                self.weights.margins,
            )
        });
        ModalInverse { modes: self.modes, reciprocals, outside, margins: margins.flatten() }
    }

    pub fn has_margins(&self) -> bool {
        self.weights.margins != [0; 3]
    }
}

/// (AᵀWA + λM)⁻¹, or at λ = 0 the pseudoinverse.
pub(crate) struct ModalInverse<'a> {
    modes: &'a dyn Modes,
    /// Its eigenvalues: along each mode, and on what V leaves out.
    pub reciprocals: Vec<f64>,
    pub outside: f64,
    /// With H for the whole grid and E for its margins, leaving out their rows adds H⁻¹AᵀE·S⁻¹·EᵀAH⁻¹ by Woodbury's formula, where
    /// S = Eᵀ(I/w − AH⁻¹Aᵀ)E (Reeves 2005). This is about ES⁻¹Eᵀ.
    margins: Option<Box<MarginInverse>>,
}

impl ModalInverse<'_> {
    pub fn norm(&self) -> f64 {
        worst(max_abs(&aview1(&self.reciprocals)), self.outside)
    }

    pub fn apply(&self, vector: &[f64]) -> Array1<f64> {
        let mut coefficients = self.modes.analyse(SingularSide::Right, vector);
        coefficients
            .iter_mut()
            .zip(&self.reciprocals)
            .for_each(|(value, factor)| *value *= factor - self.outside);
        if let Some(margins) = &self.margins {
            let values = aview1(self.modes.values());
            let blurred =
                self.modes.synthesise(SingularSide::Left, &(&aview1(&coefficients) * &values).to_vec());
            let added = self.modes.analyse(SingularSide::Left, &margins(&blurred));
            Zip::from(&mut coefficients)
                .and(&added)
                .and(values)
                .and(&self.reciprocals)
                .for_each(|sum, added, value, factor| *sum += added * value * factor);
        }
        let mut image = Array1::from(self.modes.synthesise(SingularSide::Right, &coefficients));
        if self.outside > 0.0 {
            image.scaled_add(self.outside, &aview1(vector));
        }
        image
    }
}

impl Structure for ModalInverse<'_> {
    fn is_convolution(&self) -> bool {
        self.modes.transform().is_some()
    }

    fn products(&self) -> Box<Multiply<'_>> {
        Box::new(|_, x, out| {
            ndarray::aview_mut1(out).assign(&self.apply(x));
            Ok(())
        })
    }
}

impl std::fmt::Debug for ModalInverse<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ModalInverse")
    }
}
