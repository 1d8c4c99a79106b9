//! Solves the normal equations: at once where the error bound allows, and by refinement otherwise.
//!
//! Forming and factoring H changes each entry by at most `entry_error`, so u errs by at most
//! ‖P⁻¹‖·`entry_error`·(‖u‖₁ + the terms of the right-hand side) (Higham 2002, §20.4).

use super::estimate::refine;
use super::iteration::{Refinement, worst_relative_error};
use super::preconditioner::Preconditioner;
use super::solver::{DirectSolution, DirectSolver, unscale};
use crate::backend::{Inverse, matmul};
use crate::kernel::{BLOCK, Precision, ScaledMatrix, summation_depth};
use crate::prelude::*;
use crate::problem::Targets;
use crate::system::{Equations, NormalEquations, NormalMatrix, NormalRhs};

/// The backward error of the tall QR is this many roundings of a column, plus 4√n for the reflections.
const QR_ROUNDINGS: f64 = 128.0;

/// A first solve whose relative error in the norm of H is below this is a better start than zero.
const SURE_START: f64 = 0.1;

/// Two steps of the power method from two starts rarely fall short of a norm by more than this factor.
const POWER_MARGIN: f64 = 10.0;

/// What is known about the rounding errors of an inverse.
#[derive(Clone, Copy)]
pub(crate) enum ErrorModel {
    /// A stable factorisation of H, whose 1-norm is given.
    Gram(f64),
    /// A factorisation in single precision, in which `blocks` blocks of rows were added without compensation.
    Single { one_norm: f64, blocks: usize },
    /// QR of the stacked matrix.
    Triangle,
    /// A triangle whose defect ‖I − R⁻ᵀHR⁻¹‖ was measured to be at most this.
    Measured(f64),
    /// No bound is known, so the inverse is compared with H on random vectors.
    Unknown,
    /// No bound is known and H is not formed, so only a trial can show that refinement converges.
    Nothing,
}

pub(crate) struct NormalSolver<'a> {
    pub normal: NormalMatrix<'a>,
    pub inverse: Preconditioner,
    /// ‖I − P⁻¹H‖ beyond what the rounding of H explains.
    defect: f64,
    /// Whether the contraction was measured, and so says nothing of κ.
    pub is_measured: bool,
    unrefined_error: Option<f64>,
}

/// The error in an entry of a Gram matrix with a unit diagonal, as formed and factored.
pub(crate) fn entry_error(order: usize) -> f64 {
    ROUNDOFF * (2.0 * (order as f64).sqrt() + summation_depth(order) as f64 / 4.0)
}

impl<'a> NormalMatrix<'a> {
    /// Returns a solver with this `inverse`. Unless it is trusted, it must be
    /// [`verified`](NormalSolver::verified) before use.
    pub fn with_inverse(self, inverse: Box<dyn Inverse>, error_model: ErrorModel) -> NormalSolver<'a> {
        let n = self.order() as f64;
        let defect =
            if matches!(error_model, ErrorModel::Unknown) { self.defect(inverse.as_ref()) } else { 0.0 };
        let mut inverse = Preconditioner::definite(inverse, self.answer_weights().view());
        let inverse_norm = inverse.inverse_norm;
        if self.design.dual {
            inverse.sensitivity =
                self.design.greatest_root() * (norm(&self.column_sizes) * inverse_norm.sqrt()).min(1.0);
        }
        let of_qr = ROUNDOFF * (QR_ROUNDINGS + 4.0 * n.sqrt()) * inverse_norm.sqrt();
        inverse.contraction = match error_model {
            ErrorModel::Gram(one_norm) => entry_error(self.order()) * one_norm.max(1.0) * inverse_norm,
            ErrorModel::Single { one_norm, blocks } => {
                (entry_error(self.order()) + ROUNDOFF * blocks as f64) * f64::from(f32::EPSILON)
                    / f64::EPSILON
                    * one_norm
                    * inverse_norm
            }
            ErrorModel::Triangle if self.term.has_exact_root() => of_qr,
            ErrorModel::Measured(defect) => defect + of_qr,
            ErrorModel::Triangle | ErrorModel::Nothing => f64::INFINITY,
            ErrorModel::Unknown => {
                2.0 * n * entry_error(self.order()) * inverse_norm
                    + defect * (2.0 * n * inverse_norm.max(1.0)).sqrt()
            }
        };
        inverse.is_single = matches!(error_model, ErrorModel::Single { .. });
        let is_measured = matches!(error_model, ErrorModel::Measured(_));
        let defect =
            if inverse.is_trusted() && !inverse.is_single && !is_measured { defect } else { f64::INFINITY };
        NormalSolver { normal: self, inverse, defect, is_measured, unrefined_error: None }
    }

    /// Takes one step from the prior with `inverse`, and reports `error`.
    pub fn unrefined(self, inverse: Box<dyn Inverse>, error: f64) -> NormalSolver<'a> {
        let inverse = Preconditioner::unmeasured(inverse, self.order());
        NormalSolver {
            normal: self,
            inverse,
            defect: f64::INFINITY,
            is_measured: false,
            unrefined_error: Some(error),
        }
    }

    fn defect(&self, inverse: &dyn Inverse) -> f64 {
        let mut probes = random_columns(self.order(), 4);
        inverse.clear_fixed(&mut probes);
        let mut image = matmul(self.gram().view(), probes.view());
        image += &self.term.times_matrix(&probes);
        inverse.apply(&mut image);
        // Four probes of variance 1/3 estimate the Frobenius norm.
        2.0 * norm(&(image - probes))
    }
}

impl NormalSolver<'_> {
    pub fn is_trusted(&self) -> bool {
        self.inverse.is_trusted()
    }

    /// The diagonal of the hat matrix of B, without the intercept's part, if the factor gives it to `tolerance`. The
    /// relative error of bᵀP⁻¹b is at most the contraction.
    pub fn leverages(&self, tolerance: f64) -> Option<Vec<f64>> {
        let NormalMatrix { design, scale, term, .. } = &self.normal;
        if !term.has_exact_root() || self.inverse.contraction > tolerance {
            return None;
        }
        let blocks = threads::blocks(0..design.tall.nrows(), 8 * BLOCK).map(|rows| {
            let roots = design.weights.as_ref().map(|weights| weights.roots(rows.clone()));
            let block = ScaledMatrix {
                matrix: design.tall.rows(rows),
                row_scale: roots.as_deref(),
                column_scale: Some(scale),
            };
            self.inverse.factor.leverages(block.to_array()).filter(|leverages| max_abs(leverages).is_finite())
        });
        Some(blocks.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Estimates ‖I − P⁻¹H‖ in the norm of H by the power method. That norm bounds the relative error of every cᵀP⁻¹c.
    pub fn measured_contraction(&self) -> f64 {
        let mut u = self.inverse.apply(&random_columns(self.normal.order(), 2));
        let equations = NormalEquations::homogeneous(&self.normal, u.ncols());
        let [first, second, third] = std::array::from_fn(|_| {
            let extended = u.mapv(TripleDouble::from);
            let residual = equations.evaluate(extended.view(), 1.0, Precision::DoubleDouble).residual;
            let (correction, sizes) = self.inverse.correction(&residual);
            u += &correction;
            sizes
        });
        POWER_MARGIN * worst(worst_relative_error(&second, &first), worst_relative_error(&third, &second))
    }

    /// In the dual form, the rows with weight less the trace of the hat matrix. It is the sum of the leverages of the penalty's
    /// rows, Σ λ/(σ² + λ), which needs no subtraction.
    pub fn dual_residual_dof(&self) -> Option<f64> {
        self.normal.design.dual.then_some(())?;
        let has_weight = aview1(&self.normal.scale).mapv(|scale| f64::from(scale > 0.0));
        let roots = Array1::from(self.normal.term.diagonal()?).sqrt() * has_weight;
        Some(self.inverse.factor.leverages(Array2::from_diag(&roots))?.sum())
    }

    /// `None` unless refinement converges.
    pub fn verified(self) -> Option<Self> {
        let inverse = self.inverse.verified(&NormalEquations::homogeneous(&self.normal, 1))?;
        Some(Self { inverse, ..self })
    }

    /// Solves once in working precision, and returns the answer and its error if that is within `tolerance`.
    /// Otherwise it leaves in `u` those columns that are a better start than zero.
    fn first_step(
        &self,
        equations: &NormalEquations<'_>,
        side: &Array2<f64>,
        u: &mut Extended,
        tolerance: f64,
    ) -> Option<(Array2<f64>, f64)> {
        let normal = &self.normal;
        let inverse = &self.inverse;
        let (first, sizes) = inverse.correction(side);
        let first_norms = column_norms(&first);
        let side_terms = equations.side_terms_with_prior();
        let perturbations = (first.abs().sum_axis(Axis(0)) + &side_terms) * entry_error(normal.order());
        let errors = &perturbations * inverse.amplification() + &first_norms * self.defect.min(f64::MAX);
        let worst =
            |errors: &Array1<f64>, norms: &Array1<f64>| worst_relative_error(errors, &(norms - errors));
        *u = first.mapv(TripleDouble::from);
        if normal.design.dual {
            // The answer costs a pass over A, so first test the bound against the largest norm that the answer
            // can have.
            let errors = errors + equations.product_terms(&first) * Precision::Double.roundoff();
            if worst(&errors, &(sizes * inverse.sensitivity)) > tolerance {
                return None;
            }
            let x = equations.answer(u.view(), Precision::Double);
            let error = worst(&errors, &column_norms(&x));
            return (error <= tolerance).then_some((x, error));
        }
        // The scaled unknowns must be accurate too, so that a large coefficient hides no bad one.
        let scaled_errors = perturbations * inverse.inverse_norm;
        let error = worst(&errors, &equations.answer_change(&first));
        if error.max(worst(&scaled_errors, &first_norms)) <= tolerance {
            return Some((first, error));
        }
        // From zero, an answer that is exactly zero stays so.
        for (k, mut column) in u.columns_mut().into_iter().enumerate() {
            let energy_error = entry_error(normal.order()) * side_terms[k] * inverse.inverse_norm.sqrt();
            let has_digit = relative_error(scaled_errors[k], first_norms[k]) < 1.0
                || (inverse.is_trusted() && relative_error(energy_error, sizes[k]) < SURE_START);
            if !has_digit {
                column.fill(TripleDouble::default());
            }
        }
        None
    }

    pub fn finish_refined(
        &self,
        equations: &NormalEquations<'_>,
        u: &Extended,
        refined: &Refinement,
        rank: usize,
        tolerance: f64,
    ) -> DirectSolution {
        self.with_rank(equations.solution(u, refined, tolerance), rank)
    }

    fn with_rank(&self, solution: DirectSolution, rank: usize) -> DirectSolution {
        let NormalMatrix { design, exponents, shift, .. } = &self.normal;
        let pinned = (0..exponents.len()).filter(|&j| design.is_pinned(j)).count();
        let rank = (shift.significand == 0.0 && self.unrefined_error.is_none())
            .then(|| (rank - pinned) / design.tall.parts());
        DirectSolution { rank, ..solution }
    }
}

impl NormalEquations<'_> {
    /// The answer that `u` stands for, in the caller's units.
    pub fn solution(&self, u: &Extended, refined: &Refinement, tolerance: f64) -> DirectSolution {
        let part = |part| self.answer_part(u.view(), refined.precision, part);
        self.unscaled(
            part(TripleDouble::rounded),
            (tolerance < ROUNDOFF).then(|| part(TripleDouble::remainder)),
            refined,
        )
    }

    /// Converts the scaled answer `x`, and the `remainder` of its rounding, to the caller's units.
    pub fn unscaled(
        &self,
        x: Array2<f64>,
        remainder: Option<Array2<f64>>,
        refined: &Refinement,
    ) -> DirectSolution {
        let NormalMatrix { design, exponents, .. } = self.normal;
        unscale(x, remainder, (!design.dual).then_some(exponents), &self.rhs_exponents, &design.tall, refined)
    }
}

impl DirectSolver for NormalSolver<'_> {
    fn solve(&self, y: &Targets<'_>, rhs: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let normal = &self.normal;
        let design = &self.normal.design;
        // The first step below reads A as dense, and its bound is that of the dense Gram matrix.
        let is_plain = !design.tall.is_sparse() && self.unrefined_error.is_none();
        let rhs = rhs.or_else(|| (is_plain && !design.dual).then(|| design.rhs(y)));
        let rhs = rhs.filter(|rhs| normal.keeps_prior_in_range(rhs));
        let equations = NormalEquations::new(normal, y, rhs.as_ref());
        let mut u = equations.start();
        if let Some(error) = self.unrefined_error {
            let step =
                self.inverse.apply(&equations.evaluate(u.view(), 1.0, Precision::DoubleDouble).residual);
            accumulate(&mut u, &step);
            return self.finish_refined(&equations, &u, &Refinement::unrefined(error), 0, tolerance);
        }
        let side = match rhs {
            Some(rhs) => Some(equations.with_prior(rhs.values.scale_rows(&normal.rescale()))),
            None => equations
                .c
                .as_ref()
                .filter(|_| is_plain && design.problem.prior.is_none())
                .map(|c| rounded(c.view())),
        };
        match side.filter(|side| max_abs(side).is_finite()) {
            Some(side) => {
                if let Some((x, error)) = self.first_step(&equations, &side, &mut u, tolerance) {
                    return self.with_rank(
                        equations.unscaled(x, None, &Refinement::unrefined(error)),
                        normal.order(),
                    );
                }
            }
            None => u.fill(TripleDouble::default()),
        }
        // A residual in double precision is held to the same bound as the first step above, which has its own margin.
        let aim = tolerance / if self.inverse.is_single { 2.0 } else { 8.0 };
        let refined = refine(&equations, &self.inverse, &mut u, aim);
        self.finish_refined(&equations, &u, &refined, normal.order(), tolerance)
    }
}
