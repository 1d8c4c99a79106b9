//! Solves the normal equations: at once where the error bound allows, and by refinement otherwise.

use ndarray::{Array2, Axis, Zip};

use super::posed::Posed;
use super::{Cross, Normal};
use crate::backend::{Inverse, SINGLE_ROWS, matmul};
use crate::kernel::scaling::{ROUNDOFF, column_norms, max_abs, norm};
use crate::kernel::{Precision, Wide, random_columns, summation_depth};
use crate::problem::Targets;
use crate::refine::iteration::{Refined, refine};

use crate::refine::rounding::unscale;
use crate::refine::{Equations, Preconditioner, Prepared, Solved, relative, rounded};

/// What is known about the rounding errors of an inverse.
#[derive(Clone, Copy)]
pub(crate) enum Trust {
    /// A stable factorisation of H, whose 1-norm is given.
    Gram(f64),
    /// The same in single precision.
    Single(f64),
    /// QR of the stacked matrix.
    Triangle,
    /// Nothing: it is compared with H.
    Unknown,
    /// Nothing, and H is not at hand: only a trial can vouch for it.
    #[cfg(feature = "sparse")]
    Nothing,
}

pub(crate) struct NormalSolver<'a> {
    pub(super) normal: Normal<'a>,
    pub(super) inverse: Preconditioner,
    /// ‖I − P⁻¹H‖ beyond what the rounding of H explains.
    defect: f64,
    unrefined_error: Option<f64>,
}

/// The error in an entry of a Gram matrix with a unit diagonal, as formed and factored.
pub(super) fn entry_error(order: usize) -> f64 {
    ROUNDOFF * (2.0 * (order as f64).sqrt() + summation_depth(order) as f64 / 4.0)
}

impl<'a> Normal<'a> {
    /// A solver that must be [`verified`](NormalSolver::verified) unless it is trusted.
    pub(crate) fn with_inverse(self, inverse: Box<dyn Inverse>, trust: Trust) -> NormalSolver<'a> {
        let n = self.order() as f64;
        let defect = if matches!(trust, Trust::Unknown) { self.defect(inverse.as_ref()) } else { 0.0 };
        let mut inverse = Preconditioner::definite(inverse, self.answer_weights().view());
        let inverse_norm = inverse.inverse_norm;
        if self.design.dual {
            let root = self.design.weights.as_ref().map_or(1.0, |weights| weights.greatest.sqrt());
            inverse.reach = root * (norm(&self.column_sizes) * inverse_norm.sqrt()).min(1.0);
        }
        inverse.contraction = match trust {
            Trust::Gram(one_norm) => entry_error(self.order()) * one_norm.max(1.0) * inverse_norm,
            Trust::Single(one_norm) => {
                // Its blocks of rows are added without compensation.
                let sums = ROUNDOFF * self.design.tall.nrows() as f64 / SINGLE_ROWS as f64;
                (entry_error(self.order()) + sums) * f64::from(f32::EPSILON) / f64::EPSILON
                    * one_norm
                    * inverse_norm
            }
            Trust::Triangle if self.term.has_exact_root() => {
                ROUNDOFF * (128.0 + 4.0 * n.sqrt()) * inverse_norm.sqrt()
            }
            Trust::Triangle => f64::INFINITY,
            #[cfg(feature = "sparse")]
            Trust::Nothing => f64::INFINITY,
            Trust::Unknown => {
                2.0 * n * entry_error(self.order()) * inverse_norm
                    + defect * (2.0 * n * inverse_norm.max(1.0)).sqrt()
            }
        };
        let defect =
            if inverse.is_trusted() && !matches!(trust, Trust::Single(_)) { defect } else { f64::INFINITY };
        NormalSolver { normal: self, inverse, defect, unrefined_error: None }
    }

    /// Takes one step from the prior with `inverse`, and reports `error`.
    pub(crate) fn unrefined(self, inverse: Box<dyn Inverse>, error: f64) -> NormalSolver<'a> {
        let inverse = Preconditioner::unmeasured(inverse, self.order());
        NormalSolver { normal: self, inverse, defect: f64::INFINITY, unrefined_error: Some(error) }
    }

    fn defect(&self, inverse: &dyn Inverse) -> f64 {
        let mut probes = random_columns(self.order(), 4);
        inverse.clear_fixed(&mut probes);
        let mut image = matmul(self.gram().view(), probes.view());
        image += &rounded(self.term.times(probes.mapv(Wide::from).view(), Precision::Two).view());
        inverse.apply(&mut image);
        // Four probes of variance 1/3 estimate the Frobenius norm.
        2.0 * norm(&(image - probes))
    }
}

impl NormalSolver<'_> {
    pub(crate) fn is_trusted(&self) -> bool {
        self.inverse.is_trusted()
    }

    /// `None` unless refinement converges.
    pub(crate) fn verified(self) -> Option<Self> {
        let inverse = self.inverse.verified(&Posed::homogeneous(&self.normal, 1))?;
        Some(Self { inverse, ..self })
    }

    /// Solves in plain arithmetic. Returns the answer if it is within `tolerance`; otherwise leaves
    /// in `u` the columns that are better than nothing.
    fn first_step(
        &self,
        posed: &Posed<'_>,
        side: &Array2<f64>,
        u: &mut Array2<Wide>,
        tolerance: f64,
    ) -> Option<(Array2<f64>, f64)> {
        let (normal, inverse) = (&self.normal, &self.inverse);
        let (first, sizes) = inverse.correction(side);
        let first_norms = column_norms(&first);
        let perturbations = (first.abs().sum_axis(Axis(0)) + &posed.side_terms) * entry_error(normal.order());
        let errors = &perturbations * inverse.amplification() + &first_norms * self.defect.min(f64::MAX);
        let worst = |errors: &ndarray::Array1<f64>, norms: &ndarray::Array1<f64>| {
            Zip::from(errors)
                .and(norms)
                .fold(0.0, |top, &error, &norm| relative(error, norm - error).max(top))
        };
        *u = first.mapv(Wide::from);
        if normal.design.dual {
            // The answer costs a pass, so first ask whether its largest possible norm would do.
            let errors = errors + posed.product_terms(&first) * Precision::One.roundoff();
            if worst(&errors, &(sizes * inverse.reach)) > tolerance {
                return None;
            }
            let x = posed.answer(u.view(), Precision::One);
            let error = worst(&errors, &column_norms(&x));
            return (error <= tolerance).then_some((x, error));
        }
        // The scaled unknowns must be accurate too, so that a large coefficient hides no bad one.
        let scaled_errors = perturbations * inverse.inverse_norm;
        let error = worst(&errors, &posed.answer_change(&first));
        if error.max(worst(&scaled_errors, &first_norms)) <= tolerance {
            return Some((first, error));
        }
        // From zero, an answer that is exactly zero stays so.
        for (k, mut column) in u.columns_mut().into_iter().enumerate() {
            if relative(scaled_errors[k], first_norms[k]) >= 1.0 {
                column.fill(Wide::default());
            }
        }
        None
    }

    pub(super) fn finish_refined(
        &self,
        posed: &Posed<'_>,
        u: &Array2<Wide>,
        refined: &Refined,
        rank: usize,
        tolerance: f64,
    ) -> Solved {
        let part = |part| posed.answer_part(u.view(), refined.precision, part);
        self.finish(
            posed,
            (part(Wide::rounded), (tolerance < ROUNDOFF).then(|| part(Wide::remainder))),
            refined,
            rank,
        )
    }

    fn finish(
        &self,
        posed: &Posed<'_>,
        x: (Array2<f64>, Option<Array2<f64>>),
        refined: &Refined,
        rank: usize,
    ) -> Solved {
        let Normal { design, exponents, shift, .. } = &self.normal;
        let pinned = (0..exponents.len()).filter(|&j| design.is_pinned(j)).count();
        let rank =
            (shift.0 == 0.0 && self.unrefined_error.is_none()).then(|| (rank - pinned) / design.tall.parts());
        Solved {
            rank,
            ..unscale(x, (!design.dual).then_some(exponents), &posed.gains, &design.tall, refined)
        }
    }
}

impl Prepared for NormalSolver<'_> {
    fn contraction(&self) -> f64 {
        self.inverse.contraction
    }

    fn solve(&self, y: &Targets<'_>, cross: Option<Cross>, tolerance: f64) -> Solved {
        let (normal, design) = (&self.normal, &self.normal.design);
        // The first step below reads A as dense, and its bound is that of the dense Gram matrix.
        let is_plain =
            !design.tall.is_sparse() && design.problem.prior.is_none() && self.unrefined_error.is_none();
        let cross = cross.or_else(|| (is_plain && !design.dual).then(|| design.cross(y)));
        let posed =
            Posed::new(normal, y, cross.as_ref().map(|cross| (&cross.log_norms[..], &cross.gains[..])));
        let mut u = posed.start();
        if let Some(error) = self.unrefined_error {
            let step = self.inverse.apply(&posed.evaluate(u.view(), 1.0, Precision::Two).residual);
            u.zip_mut_with(&step, |u, &step| *u += step.into());
            return self.finish_refined(&posed, &u, &Refined::unrefined(error), 0, tolerance);
        }
        let side = match cross {
            Some(cross) => Some(cross.values * &normal.rescale().insert_axis(Axis(1))),
            None => posed.c.as_ref().filter(|_| is_plain).map(|c| rounded(c.view())),
        };
        match side.filter(|side| max_abs(side).is_finite()) {
            Some(side) => {
                if let Some((x, error)) = self.first_step(&posed, &side, &mut u, tolerance) {
                    return self.finish(&posed, (x, None), &Refined::unrefined(error), normal.order());
                }
            }
            None => u.fill(Wide::default()),
        }
        let refined = refine(&posed, &self.inverse, &mut u, tolerance / 8.0);
        self.finish_refined(&posed, &u, &refined, normal.order(), tolerance)
    }
}
