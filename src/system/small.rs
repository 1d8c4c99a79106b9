//! The equations of a small problem, unscaled and in a workspace of the caller's. All three forms are
//!
//! ```text
//! t = ω(b − Bu),    residual = Bᵀt + c − Λ(u − u₀).
//! ```
//!
//! The primal form has B = A, ω = W, b = y, Λ = λD and u₀ = x₀. The dual form has B = Aᵀ, ω = D⁻¹, b = Dx₀, Λ = λW⁻¹ and c = −y, and
//! its answer is t. A shifted system has B = Aᵀ, Λ = λ and c = y, with t = −u.

use crate::kernel::{Arch, SmallFactor, SmallRows};
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::RealProblem;

/// Up to these sizes a copy of A fits the second-level cache, and the general solver's set-up dominates.
const MAX_ORDER: usize = 32;
const MAX_LENGTH: usize = 1024;
const MAX_SHIFTED_ORDER: usize = 96;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SmallForm {
    Primal,
    Dual,
    Shifted,
}

/// The form of a problem that is small and dense, with a diagonal penalty, and the shape of its B.
#[derive(Clone, Copy)]
pub(crate) struct SmallShape {
    pub form: SmallForm,
    pub length: usize,
    pub order: usize,
}

impl SmallShape {
    #[inline]
    pub fn of(problem: &RealProblem<'_>) -> Option<Self> {
        let (form, a, max_order) = match problem {
            RealProblem::Regression(problem)
                if matches!(problem.penalty, Form::Identity | Form::Diagonal(_)) =>
            {
                let fits = |d: &Matrix<'_>| d.nrows() == problem.a.ncols();
                if problem.a.ncols() > MAX_LENGTH || matches!(&problem.penalty, Form::Diagonal(d) if !fits(d))
                {
                    return None;
                }
                let is_dual = problem.is_dual();
                (if is_dual { SmallForm::Dual } else { SmallForm::Primal }, &problem.a, MAX_ORDER)
            }
            RealProblem::Shifted(system) if system.l.is_none() && system.a.nrows() == system.a.ncols() => {
                (SmallForm::Shifted, &system.a, MAX_SHIFTED_ORDER)
            }
            _ => return None,
        };
        let (length, order) =
            if form == SmallForm::Dual { (a.ncols(), a.nrows()) } else { (a.nrows(), a.ncols()) };
        let is_small = (1..=max_order).contains(&order) && (1..=MAX_LENGTH).contains(&length);
        (is_small && a.plain().is_some()).then_some(Self { form, length, order })
    }

    /// The length of the zeroed workspace that [`SmallEquations`] need.
    pub fn room(&self) -> usize {
        SmallRows::room(self.length, self.order) + 3 * self.order
    }
}

pub(crate) struct SmallEquations<'r> {
    pub shape: SmallShape,
    pub rows: SmallRows<'r>,
    lambda: f64,
    /// Λ is λ times these, or in the dual form λ over them.
    coefficients: &'r mut [f64],
    /// c and u₀.
    constants: &'r mut [f64],
    prior: &'r mut [f64],
}

/// `None` unless `vector` is a plain one of the length of `out`.
#[inline(always)]
fn copy(vector: &Matrix<'_>, out: &mut [f64]) -> Option<()> {
    (vector.plain().is_some() && vector.nrows() == out.len() && vector.ncols() == 1).then_some(())?;
    match vector.direct() {
        Some(vector) => out.iter_mut().enumerate().for_each(|(i, out)| *out = vector[(i, 0)]),
        None => vector.copy_to(ndarray::aview_mut1(out).insert_axis(Axis(1))),
    }
    Some(())
}

/// As [`copy`], but also `None` unless each entry is zero or of ordinary size.
fn copy_weights(weights: &Matrix<'_>, out: &mut [f64]) -> Option<()> {
    copy(weights, out)?;
    out.iter().fold(true, |all, &weight| all & (weight == 0.0 || is_ordinary(weight))).then_some(())
}

impl<'r> SmallEquations<'r> {
    /// `None` if an array is invalid or out of the ordinary. NaN and ∞ in A, y and x₀ show in the solve.
    #[inline(always)]
    pub fn new(
        problem: &RealProblem<'_>,
        shape: SmallShape,
        y: &Matrix<'_>,
        lambda: f64,
        room: &'r mut [f64],
    ) -> Option<Self> {
        let SmallShape { form, length, order } = shape;
        let (a, weights, diagonal, x0) = match problem {
            RealProblem::Regression(problem) => {
                let diagonal = if let Form::Diagonal(d) = &problem.penalty { Some(d) } else { None };
                (&problem.a, problem.weights.as_ref(), diagonal, problem.prior.as_ref())
            }
            RealProblem::Shifted(system) => (&system.a, None, None, None),
        };
        let (room, vectors) = room.split_at_mut(SmallRows::room(length, order));
        let (coefficients, vectors) = vectors.split_at_mut(order);
        let (constants, prior) = vectors.split_at_mut(order);
        let (of_rows, of_unknowns) =
            if form == SmallForm::Dual { (diagonal, weights) } else { (weights, diagonal) };
        let mut rows =
            SmallRows::new(&if form == SmallForm::Primal { *a } else { a.t() }, of_rows.is_some(), room);
        match of_unknowns {
            Some(values) => copy_weights(values, coefficients)?,
            None => coefficients.fill(1.0),
        }
        if let (Some(values), Some([first, _])) = (of_rows, &mut rows.weights) {
            copy_weights(values, &mut first[..length])?;
        }
        copy(y, if form == SmallForm::Primal { &mut rows.column_mut(order)[..length] } else { constants })?;
        if let Some(x0) = x0 {
            copy(x0, if form == SmallForm::Primal { prior } else { &mut rows.misfit[0][..length] })?;
        }
        let mut equations = Self { shape, rows, lambda, coefficients, constants, prior };
        if form == SmallForm::Dual {
            equations.make_dual(x0.is_some())?;
        }
        Some(equations)
    }

    /// Completes the dual form. On entry ω holds D, c holds y, and t holds x₀.
    fn make_dual(&mut self, has_prior: bool) -> Option<()> {
        if has_prior || self.rows.weights.is_some() {
            self.rows.invert_weights(Arch::new());
        }
        for j in 0..self.shape.order {
            self.constants[j] = -self.constants[j];
            // A row without weight becomes the equation λu = 0. The products keep any NaN.
            if self.coefficients[j] == 0.0 {
                (self.lambda > 0.0).then_some(())?;
                self.rows.column_mut(j).iter_mut().for_each(|entry| *entry *= 0.0);
                self.constants[j] *= 0.0;
                self.coefficients[j] = 1.0;
            }
        }
        Some(())
    }

    fn shift(&self, j: usize) -> f64 {
        match self.shape.form {
            SmallForm::Dual if self.coefficients[j] != 1.0 => self.lambda / self.coefficients[j],
            _ => self.lambda * self.coefficients[j],
        }
    }

    /// Sets [H b] in `factor`. Returns the error of an entry Hᵢⱼ, relative to √(HᵢᵢHⱼⱼ), once it has been factored.
    #[inline(always)]
    pub fn assemble(&self, factor: &mut SmallFactor<'_>) -> Option<f64> {
        let order = self.shape.order;
        let width = factor.width;
        let of_matrix = match self.shape.form {
            SmallForm::Shifted => self.copy_symmetric(factor)?,
            _ => ROUNDOFF * self.rows.gram(Arch::new(), factor.upper, width) as f64 / 4.0,
        };
        for j in 0..order {
            let shift = self.shift(j);
            factor.upper[j * width + j] += shift;
            factor.upper[j * width + order] += self.constants[j] + shift * self.prior[j];
        }
        let of_weights = if self.rows.weights.is_some() { 2.0 } else { 0.0 };
        Some(of_matrix + ROUNDOFF * (2.0 * (order as f64).sqrt() + 2.0 + of_weights))
    }

    /// Copies the upper triangle of A, and returns how far the lower differs. `None` if A's diagonal cancels most of λ, or if
    /// A is clearly unsymmetric.
    fn copy_symmetric(&self, factor: &mut SmallFactor<'_>) -> Option<f64> {
        let order = self.shape.order;
        let mut asymmetry = 0.0;
        for i in 0..order {
            let row = &self.rows.column(i)[..order];
            (row[i] >= -self.lambda / 2.0).then_some(())?;
            factor.upper[i * factor.width..][..order].copy_from_slice(row);
            let column = factor.upper[i..].iter().step_by(factor.width);
            if row[..i].iter().zip(column).fold(true, |all, (entry, mirrored)| all & (entry == mirrored)) {
                continue;
            }
            for (j, &entry) in row[..i].iter().enumerate() {
                let mirrored = factor.upper[j * factor.width + i];
                if entry != mirrored {
                    let squares = (row[i] + self.lambda) * (self.rows.column(j)[j] + self.lambda);
                    asymmetry = worst(asymmetry, (entry - mirrored).abs() / squares.sqrt());
                    (asymmetry <= f64::from(f32::EPSILON) * order as f64).then_some(())?;
                }
            }
        }
        Some(asymmetry)
    }

    /// The terms of entry j of the right-hand side add up to at most `sizes[j]` times this.
    pub fn side_terms(&self, factor: &SmallFactor<'_>) -> f64 {
        let order = self.shape.order;
        // The constants c are no larger than the terms of Hu, and Λu₀ has √Λ ≤ `sizes`.
        let of_prior =
            (0..order).filter(|&j| self.prior[j] != 0.0).map(|j| self.shift(j).sqrt() * self.prior[j].abs());
        factor.upper[order * factor.width + order].sqrt() + of_prior.fold(0.0, worst)
    }

    pub fn has_zero_side(&self) -> bool {
        let mut all = self
            .rows
            .column(self.shape.order)
            .iter()
            .chain(&*self.constants)
            .chain(&*self.prior)
            .chain(&*self.rows.misfit[0]);
        all.all(|&value| value == 0.0)
    }

    /// The greatest √ω.
    pub fn greatest_root(&self) -> f64 {
        self.rows.weights.as_ref().map_or(1.0, |[weights, _]| max_abs(&aview1(weights)).sqrt())
    }

    /// Sets t, and `out` to the residual of `u`, from sums in two words. `terms` bounds those of the right-hand side and of Hu.
    pub fn residual(&mut self, u: &[f64], sizes: &[f64], terms: f64, out: &mut [f64]) {
        match self.shape.form {
            SmallForm::Shifted => self.rows.misfit[0].iter_mut().zip(u).for_each(|(t, u)| *t = -u),
            _ => self.rows.set_misfit(Arch::new(), u, terms),
        }
        self.rows.for_each_product(
            Arch::new(),
            sizes,
            terms,
            #[inline(always)]
            |j, product| {
                let (high, low) = two_sum(u[j], -self.prior[j]);
                let penalty = TripleDouble([high, low, 0.0]) * self.lambda;
                let penalty = match (self.coefficients[j], self.shape.form) {
                    (1.0, _) => penalty,
                    (weight, SmallForm::Dual) => penalty * TripleDouble::reciprocal(weight),
                    (coefficient, _) => penalty * coefficient,
                };
                out[j] = (product + self.constants[j].into() - penalty).rounded();
            },
        );
    }

    /// ‖√W·(Ax − y)‖, or ‖(A + λI)x − y‖, where x is `u`, or in the dual form the first word of t. `room` is as long as `u`.
    pub fn residual_norm(&mut self, u: &[f64], sizes: &[f64], terms: f64, room: &mut [f64]) -> f64 {
        match self.shape.form {
            SmallForm::Primal => {
                self.rows.set_misfit(Arch::new(), u, terms);
                if let (Some([weights, _]), [misfit, _]) = (&self.rows.weights, &mut self.rows.misfit) {
                    for (t, &weight) in misfit.iter_mut().zip(weights.iter()) {
                        *t = if weight > 0.0 { *t / weight.sqrt() } else { 0.0 };
                    }
                }
                return norm(&aview1(self.rows.misfit[0]));
            }
            SmallForm::Dual => {
                self.rows.misfit[1].fill(0.0);
                self.rows.for_each_product(Arch::new(), sizes, terms, |j, product| {
                    room[j] = (product + self.constants[j].into()).rounded() * self.coefficients[j].sqrt();
                });
            }
            SmallForm::Shifted => self.residual(u, sizes, terms, room),
        }
        norm(&aview1(room))
    }
}
