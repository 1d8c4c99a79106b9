//! The criteria of least squares as functions of ρ, in the primal or the dual form.

use std::ops::Range;

use ndarray::concatenate;

use super::kernels::{Contrasts, GroupKernels};
use super::newton::{Start, TermSearch};
use super::roots::{TermRoots, check_size};
use super::rule::TermRule;
use super::sparse::select_on_factors;
use crate::backend::matmul;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{Regression, Targets};
use crate::select::criterion::Criterion;
use crate::select::data::rounded_prior_residual;
use crate::select::evaluator::Dimensions;
use crate::select::formulas::{log_gcv, log_reml};
use crate::select::jet::Jet;
use crate::select::search::no_finite_score;
use crate::solution::Selection;
use crate::spectral::{Compressed, norm_exponents};
use crate::system::{Design, WeightedRows};

/// The rows whose residuals a criterion reads, and the targets there.
struct ScoredRows {
    /// The rows of the data. In the dual form, its columns are the basis of the contrasts instead.
    matrix: Array2<f64>,
    targets: Array2<f64>,
    /// One minus the leverage of the intercept in each row.
    intercept_slack: Array1<f64>,
}

enum TermForm {
    Primal {
        roots: TermRoots,
        /// The root F of the data.
        data: Array2<f64>,
        /// ln det NᵀFᵀFN, for the basis N of the null space of the penalty.
        free_determinant: f64,
    },
    Dual(Contrasts),
}

struct TermScore {
    rule: TermRule,
    form: TermForm,
    shape: Dimensions,
    contrasts: usize,
    /// Qᵀy, and the norm of the part of y outside the range of Q. Each target is the caller's divided by 2 to its
    /// exponent.
    targets: Array2<f64>,
    residual_norms: Array1<f64>,
    exponents: Vec<i32>,
    /// λ is the caller's divided by 2 to this power.
    exponent: i32,
    rows: ScoredRows,
}

impl TermScore {
    fn primal(problem: Regression<'_>, y: &Targets<'_>, terms: &[Form<'_>], rule: TermRule) -> Result<Self> {
        let shape = Dimensions::of(&problem);
        let m = problem.a.nrows();
        let n = problem.a.ncols();
        check_size(n, if rule == TermRule::LeaveOneOut { m } else { 0 }, terms.len())?;
        check::dense_size("a", &problem.a)?;
        let (design, rhs) = Design::new(Regression { prior: None, ..problem }, false, Some(y))?;
        let Compressed { root, targets, exponents, residual_norms } = design.compress(y, rhs.as_ref())?;
        let roots = TermRoots::new(terms, (0, n), problem.backend)?;
        let rows = match rule {
            TermRule::LeaveOneOut => {
                let weighted = WeightedRows::of(&problem)?;
                let weights = Array1::from(weighted.live(0..m).1);
                let intercept_slack =
                    1.0 - (&weights / norm(&weights)).pow2() * f64::from(shape.has_intercept);
                ScoredRows {
                    matrix: weighted.read(problem.a, 0..m, |_| root.exponent),
                    targets: weighted.read(y.values, 0..m, |k| exponents[k]),
                    intercept_slack,
                }
            }
            _ => ScoredRows {
                matrix: root.matrix.clone(),
                targets: targets.clone(),
                intercept_slack: Array1::zeros(0),
            },
        };
        let free_determinant = roots.free_determinant(root.matrix.view())?;
        let contrasts =
            shape.observations.saturating_sub(usize::from(shape.has_intercept) + roots.null_space.ncols());
        Ok(Self {
            rule,
            exponent: 2 * root.exponent,
            form: TermForm::Primal { roots, data: root.matrix, free_determinant },
            shape,
            contrasts,
            targets,
            residual_norms,
            exponents,
            rows,
        })
    }

    fn dual(problem: Regression<'_>, y: &Targets<'_>, groups: &GroupKernels, rule: TermRule) -> Result<Self> {
        let contrasts = Contrasts::new(&problem, groups)?;
        let weighted = WeightedRows::of(&problem)?;
        let exponents = norm_exponents(weighted.log_norms(&y.values));
        let targets = matmul(
            contrasts.basis.view(),
            weighted.read(y.values, 0..problem.a.nrows(), |k| exponents[k]).view(),
        );
        let rows = ScoredRows {
            matrix: contrasts.basis.t().to_owned(),
            targets: Array2::zeros((0, exponents.len())),
            intercept_slack: Array1::zeros(0),
        };
        let shape = Dimensions::of(&problem);
        let residual_norms = Array1::zeros(exponents.len());
        Ok(Self {
            rule,
            contrasts: targets.nrows(),
            form: TermForm::Dual(contrasts),
            shape,
            targets,
            residual_norms,
            exponents,
            exponent: 0,
            rows,
        })
    }

    fn start(&self) -> Start {
        match &self.form {
            TermForm::Primal { roots, data, .. } => roots.start(data.view()),
            TermForm::Dual(contrasts) => contrasts.start(),
        }
    }

    /// Returns a common exponent for some `columns` of y, and the factor that scales each column to it.
    fn pooled(&self, columns: &Range<usize>) -> (i32, Array1<f64>) {
        let top = self.exponents[columns.clone()].iter().copied().max().unwrap_or(0);
        (top, self.exponents[columns.clone()].iter().map(|e| scalbn(1.0, e - top)).collect())
    }

    /// Returns the logarithm of the score, times the number of rows or contrasts that the criterion counts.
    fn at(&self, columns: &Range<usize>, logs: &Array1<f64>, has_derivatives: bool) -> Option<Jet> {
        let factors = self.pooled(columns).1;
        let y = &self.targets.slice(s![.., columns.clone()]) * &factors;
        let residual_squares = norm(&(&self.residual_norms.slice(s![columns.clone()]) * &factors)).powi(2);
        let reml = |objective, determinant| {
            let contrasts = self.contrasts as f64;
            Some(log_reml::<Jet>(objective, determinant, contrasts).scaled(contrasts))
        };
        let (inverse, b, expansion) = match &self.form {
            TermForm::Primal { roots, data, free_determinant } => {
                let stack =
                    roots.stack(concatenate![Axis(1), data.view(), y].view(), logs, has_derivatives)?;
                if self.rule == TermRule::Reml {
                    let determinant =
                        stack.expansion.log_determinant(stack.log_determinant() - free_determinant, None)
                            - &roots.log_determinant(logs, has_derivatives)?;
                    return reml(
                        stack.expansion.penalised(stack.squares + residual_squares, &stack.targets),
                        determinant,
                    );
                }
                (stack.inverse, stack.targets, stack.expansion)
            }
            TermForm::Dual(contrasts) => {
                let (inverse, determinant) = contrasts.inverse_root(logs)?;
                let b = matmul(inverse.t(), y.view());
                let expansion = contrasts.expansion(&inverse, logs, has_derivatives);
                if self.rule == TermRule::Reml {
                    return reml(
                        expansion.penalised(norm(&b).powi(2), &b),
                        expansion.log_determinant(determinant, None),
                    );
                }
                (inverse, b, expansion)
            }
        };
        let z = &matmul(self.rows.matrix.view(), inverse.view());
        let m = self.shape.observations as f64;
        let is_dual = matches!(self.form, TermForm::Dual(_));
        let diagonal = expansion.diagonal(z, None);
        let residuals = |k: usize| match expansion.fitted(z, b.column(k), None) {
            residuals if is_dual => residuals,
            fitted => {
                fitted.scaled(-1.0).shifted(&(&self.rows.targets.column(columns.start + k) * factors[k]))
            }
        };
        let squares = |constant: f64, errors: &dyn Fn(usize) -> Jet| {
            (0..columns.len())
                .map(errors)
                .fold(Jet::constant(expansion.terms(), &aview1(&[constant])), |sum, errors| {
                    sum + &(&errors * &errors).sum()
                })
        };
        // The dual form computes I − H directly, so it has no cancellation.
        let least = if is_dual { 0.0 } else { TermRule::LEAST_SLACK };
        if self.rule == TermRule::Gcv {
            let rows = m - f64::from(self.shape.has_intercept);
            let residual_dof =
                if is_dual { diagonal.sum() } else { diagonal.sum().scaled(-1.0).shifted(&aview1(&[rows])) };
            return Some(
                log_gcv(squares(residual_squares, &residuals), residual_dof.above(least), m).scaled(m),
            );
        }
        let factors =
            if is_dual { diagonal } else { diagonal.scaled(-1.0).shifted(&self.rows.intercept_slack) }
                .above(least)
                .reciprocal();
        Some(squares(0.0, &|k| &residuals(k) * &factors).scaled(m.recip()).ln().scaled(m))
    }

    /// Chooses the λ of each term for some `columns` of y together.
    fn select(
        &self,
        columns: Range<usize>,
        start: &Start,
        criterion: &Criterion,
        is_one_of_many: bool,
    ) -> Result<Selection> {
        let quick = match &self.form {
            TermForm::Dual(contrasts) if is_one_of_many && self.rule == TermRule::Reml => Some(contrasts),
            _ => None,
        };
        let mut score = |logs: &Array1<f64>, has_derivatives: bool| {
            let jet = match quick {
                Some(contrasts) => {
                    contrasts.average_information(self.targets.slice(s![.., columns.clone()]), logs)
                }
                None => self.at(&columns, logs, has_derivatives),
            };
            jet.ok_or_else(|| {
                Error::out_of_range(
                    "the terms of the `penalty` and `a` differ in size by more than an f64 can hold",
                )
            })
        };
        let tolerance = if quick.is_some() { TermRule::ROUGH_TOLERANCE } else { TermRule::TOLERANCE };
        let observations = self.shape.observations;
        let search = TermSearch { criterion, observations, tolerance, scans: quick.is_none() };
        let (logs, value) = search.minimize(&mut score, start.clone())?;
        let count = if self.rule == TermRule::Reml { self.contrasts } else { observations };
        let score = (value / count as f64).exp();
        let score = score * self.shape.parts as f64 / columns.len().max(1) as f64;
        self.rule.selection(
            logs,
            self.exponent,
            ScaledNumber { significand: score, exponent: 2 * self.pooled(&columns).0 },
        )
    }
}

pub(crate) struct TermChoices {
    /// One choice for all targets, or one for each.
    pub selections: Vec<Selection>,
    /// The kernels, if the dual form was used.
    pub kernels: Option<GroupKernels>,
}

/// Chooses a λ for each of `terms`, for a `problem` that has been checked. The problem's own penalty is ignored.
pub(crate) fn select_terms(
    problem: Regression<'_>,
    y: &Targets<'_>,
    terms: &[Form<'_>],
    criterion: &Criterion,
    per_target: bool,
) -> Result<TermChoices> {
    let rule = TermRule::of(criterion)?;
    let count = y.values.ncols();
    let moved = rounded_prior_residual(&problem, y.values)?;
    let y = &Targets::unchecked(moved.as_ref().map_or(y.values, |moved| Matrix::vectors(moved.view())));
    let each = per_target && count != 1;
    if let Some(selections) = select_on_factors(problem, y.values, terms, criterion, each)? {
        return Ok(TermChoices { selections, kernels: None });
    }
    let kernels = GroupKernels::new(problem.a, terms)?;
    let score = kernels.as_ref().map_or_else(
        || TermScore::primal(problem, y, terms, rule),
        |groups| TermScore::dual(problem, y, groups, rule),
    )?;
    if score.contrasts == 0 {
        return Err(no_finite_score());
    }
    let start = score.start();
    let selections = match each {
        true => threads::map((0..count).collect(), |k| score.select(k..k + 1, &start, criterion, true))
            .into_iter()
            .collect::<Result<_>>()?,
        false => vec![score.select(0..count, &start, criterion, false)?],
    };
    Ok(TermChoices { selections, kernels })
}
