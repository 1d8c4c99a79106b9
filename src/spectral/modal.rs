//! A structured operator in the basis of its singular vectors, with a penalty that this basis diagonalises exactly or
//! approximately: AᵀA + λM = V·diag(σ² + λ·p)·Vᵀ.

use crate::backend::RANK_THRESHOLD;
use crate::matrix::{GridShape, MarginInverse, Modes, Multiply, SingularSide, Structure};
use crate::penalty::{Differences, Form, Grid};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// If ‖A‖ and ‖L‖ are within this factor of 1, no product of their squares overflows or underflows. Other problems are
/// left to the iterative solvers, which scale them.
const ORDINARY_SIZE: f64 = 1e40;
/// A diagonal that varies by at most this factor is replaced by a constant in the preconditioner.
const EVEN_DIAGONAL: f64 = 16.0;
/// A margin is treated exactly if its squared width is at most this multiple of the length of its axis. That costs
/// about ten transforms.
const MARGIN_WORK: usize = 256;

pub(crate) struct GridWeights {
    /// The constant that replaces the positive weights.
    level: f64,
    /// The number of trailing slices along each axis whose weights are all zero.
    margins: GridShape,
    /// Whether points outside those margins have zero weight, and the penalty is periodic differences.
    pub has_holes: bool,
}

pub(crate) struct ModalProblem<'a> {
    pub problem: Regression<'a>,
    pub modes: &'a dyn Modes,
    /// ‖A‖.
    pub size: f64,
    /// The eigenvalues p of the penalty, unless they are all 1.
    symbol: Option<Vec<f64>>,
    /// The modes of L, and ‖L‖, if it is an operator.
    pub root: Option<(&'a dyn Modes, f64)>,
    pub weights: GridWeights,
    pub is_exact: bool,
}

/// Returns the modes of a structured `matrix` and its norm.
fn modes_of<'a>(matrix: Matrix<'a>) -> Option<(&'a dyn Modes, f64)> {
    let modes = matrix.structure()?.modes()?;
    let size = max_abs(&aview1(modes.values()));
    (ORDINARY_SIZE.recip()..ORDINARY_SIZE).contains(&size).then_some((modes, size))
}

/// Returns the geometric mean of the least and the greatest entry, if the diagonal is nearly constant.
fn level_of(diagonal: Matrix<'_>) -> Option<f64> {
    let (least, greatest) = diagonal.range();
    (least > 0.0 && greatest <= EVEN_DIAGONAL * least).then(|| least.sqrt() * greatest.sqrt())
}

/// Approximates the weights of a `problem` by a constant, except in the margins of a periodic grid where they are all
/// 0.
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
    /// Returns `None` unless the modes diagonalise the checked `problem` at least approximately.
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
                    // Differences stop at the edges. For first differences that equals mirroring the image there.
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

    /// Returns p for mode `k`.
    pub fn penalty(&self, k: usize) -> f64 {
        self.symbol.as_ref().map_or(1.0, |symbol| symbol[k])
    }

    /// Returns σ, or 0 if it is below the rounding error.
    pub fn resolved(&self, value: f64) -> f64 {
        if value.abs() > RANK_THRESHOLD * self.size { value } else { 0.0 }
    }

    /// Whether V spans only a subspace of the unknowns, so that only the penalty acts on the other directions.
    pub fn lacks_unknowns(&self) -> bool {
        self.modes.values().len() < self.problem.a.ncols()
    }

    /// Returns Uᵀy, and y − UUᵀy unless U is square.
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
        // A V that is not square occurs only with a diagonal penalty, for which p is constant.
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
    /// Its eigenvalue along each mode. `outside` is its eigenvalue on the complement of V.
    pub reciprocals: Vec<f64>,
    pub outside: f64,
    /// An approximation of ES⁻¹Eᵀ, where E selects the margins, H is the matrix for the whole grid, and S = Eᵀ(I/w −
    /// AH⁻¹Aᵀ)E. By Woodbury's formula, removing the rows of the margins adds H⁻¹AᵀE·S⁻¹·EᵀAH⁻¹ to the inverse (Reeves
    /// 2005).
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
