//! The normal equations with right-hand sides, and the pass that takes their residual.
//!
//! With B̂ = BS and Λ = λSMS, both forms are
//!
//! ```text
//! t = ω(b − B̂u) + e,    residual = B̂ᵀt + c − Λ(u − u₀).
//! ```
//!
//! The primal form has b = y and u₀ = S⁻¹x₀, and its answer is Su. The dual form has c = −Sy and
//! e = x₀, and its answer is t.

use std::ops::Range;

use super::evaluation::{Equations, Evaluation, NEGLIGIBLE, largest_log, relative_powers, rhs_exponent};
use super::first_pass::{NormalRhs, rhs_exponents_of};
use super::normal_matrix::NormalMatrix;
use super::residual::{add_in_quadrature, is_orthogonal};
use crate::kernel::{BLOCK, Multiplier, Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::Targets;

/// A sparse product is centred after it is summed. With larger scaled means, the cancellation needs a third
/// word.
const LARGE_MEAN: f64 = 100.0;

/// A scaled prior may exceed y by 2 to this power, and still leave room for any amplification.
const MAX_PRIOR_EXCESS: f64 = 40.0;

pub(crate) struct NormalEquations<'n> {
    pub normal: &'n NormalMatrix<'n>,
    /// Column k of b, c, e and u₀ is multiplied by 2^`rhs_exponents[k]`.
    pub rhs_exponents: Vec<i32>,
    y: Option<Matrix<'n>>,
    pub c: Option<Extended>,
    e: Option<Array2<f64>>,
    u0: Option<Array2<f64>>,
    /// The size of the terms that make up the right-hand side.
    pub side_terms: Array1<f64>,
    /// Whether the answer is u itself, unscaled.
    plain: bool,
}

impl<'n> NormalEquations<'n> {
    /// H·u = 0, for `count` columns.
    pub fn homogeneous(normal: &'n NormalMatrix<'n>, count: usize) -> Self {
        let rhs_exponents = vec![0; count];
        let side_terms = Array1::zeros(count);
        Self { normal, rhs_exponents, y: None, c: None, e: None, u0: None, side_terms, plain: true }
    }

    /// The equations for the targets `y`. They are scaled as `rhs` is, if a pass over the data has formed that.
    pub fn new(normal: &'n NormalMatrix<'n>, y: &Targets<'n>, rhs: Option<&NormalRhs>) -> Self {
        let design = &normal.design;
        let exponents = &normal.exponents;
        let prior = design.problem.prior.map(|prior| prior.to_array());
        let mut equations =
            Self { plain: false, y: Some(y.values), ..Self::homogeneous(normal, y.values.ncols()) };
        let spread = |values: &Array2<f64>, rhs_exponents: &[i32], exponent: &dyn Fn(usize) -> i32| {
            Array2::from_shape_fn((values.nrows(), rhs_exponents.len()).f(), |(i, k)| {
                scalbn(values[(i, 0)], exponent(i) + rhs_exponents[k])
            })
        };
        if design.dual {
            let mut c = y.values.to_extended();
            c.indexed_iter_mut().for_each(|((i, _), c)| {
                *c = if design.is_idle_row(i) { TripleDouble::default() } else { -*c }
            });
            let values = rounded(c.view());
            let prior_log = prior.as_ref().map_or(f64::NEG_INFINITY, |prior| log_norm(prior));
            let sizes = values.columns().into_iter().map(|y| largest_log(y, |i| exponents[i]).max(prior_log));
            equations.rhs_exponents = sizes.map(rhs_exponent).collect();
            c.indexed_iter_mut()
                .for_each(|((i, k), c)| *c = c.scalbn(exponents[i] + equations.rhs_exponents[k]));
            equations.side_terms = column_norms(&rounded(c.view()));
            equations.c = Some(c);
            equations.e = prior.map(|prior| spread(&prior, &equations.rhs_exponents, &|_| 0));
        } else {
            let log_norms = rhs.map_or_else(|| design.target_log_norms(y), |rhs| rhs.log_norms.clone());
            let prior_log =
                prior.as_ref().map_or(f64::NEG_INFINITY, |prior| largest_log(prior, |i| -exponents[i]));
            let sizes: Vec<f64> = log_norms.iter().map(|log| log.max(prior_log)).collect();
            equations.rhs_exponents =
                rhs.map_or_else(|| rhs_exponents_of(y, &sizes), |rhs| rhs.rhs_exponents.clone());
            let largest = max_abs(&normal.column_sizes);
            equations.side_terms = log_norms
                .iter()
                .zip(&equations.rhs_exponents)
                .map(|(log, &e)| (log + f64::from(e)).exp2() * largest)
                .collect();

            equations.u0 = prior.map(|prior| spread(&prior, &equations.rhs_exponents, &|i| -exponents[i]));
        }
        equations
    }

    /// The equations for one target in the primal form, scaled so that `x` is in range too.
    pub fn reaching(normal: &'n NormalMatrix<'n>, y: &Targets<'n>, x: &Array1<f64>) -> Self {
        let equations = Self::new(normal, y, None);
        let log = largest_log(x, |j| -normal.exponents[j]);
        if !log.is_finite()
            || (rhs_exponent(log) >= equations.rhs_exponents[0] && y.log_norms[0] != f64::NEG_INFINITY)
        {
            return equations;
        }
        let mut scaling = NormalRhs::unformed(y, normal.design.target_log_norms(y));
        scaling.rhs_exponents[0] = rhs_exponent(log);
        Self::new(normal, y, Some(&scaling))
    }

    /// The unknowns that stand for the prior.
    pub fn start(&self) -> Extended {
        self.u0.as_ref().map_or_else(
            || Array2::default((self.normal.order(), self.rhs_exponents.len()).f()),
            |u0| u0.mapv(TripleDouble::from),
        )
    }

    /// In the primal form the prior enters only through Λu₀.
    pub fn side_terms_with_prior(&self) -> Array1<f64> {
        let of_prior = |u0: &Array2<f64>| self.normal.penalty_sizes.dot(&u0.abs());
        self.u0.iter().fold(self.side_terms.clone(), |terms, u0| terms + of_prior(u0))
    }

    /// Adds Λu₀ to `side` = B̂ᵀωb, which gives the right-hand side of the primal form.
    pub fn with_prior(&self, side: Array2<f64>) -> Array2<f64> {
        self.u0.iter().fold(side, |side, u0| side + self.normal.term.times_matrix(u0))
    }

    /// ωb, in the primal form.
    pub fn weighted_targets(&self) -> Option<Array2<f64>> {
        let design = &self.normal.design;
        let mut b = self.y.filter(|_| !self.normal.design.dual)?.to_array();
        let weights = design.weights.as_ref().map(|weights| weights.exact(0..b.nrows()));
        for ((i, k), b) in b.indexed_iter_mut() {
            *b = scalbn(*b, self.rhs_exponents[k])
                * weights.as_ref().map_or(1.0, |weights| weights[i].rounded());
        }
        Some(b)
    }

    fn answers_with_t(&self) -> bool {
        self.normal.design.dual && !self.plain
    }

    fn runs(&self, count: usize) -> Vec<Range<usize>> {
        let tall = &self.normal.design.tall;
        threads::split(
            tall.nrows(),
            BLOCK,
            threads::count(8.0 * tall.nrows() as f64 * (tall.ncols() * count) as f64),
        )
    }

    /// Visits B̂ and t, a block of rows at a time, so that a second product finds B̂ in cache.
    fn for_each_block(
        &self,
        run: Range<usize>,
        negated: ExtendedView<'_>,
        multiple: f64,
        precision: Precision,
        mut visit: impl FnMut(Range<usize>, ScaledMatrix<'_>, ExtendedView<'_>, &mut Multiplier),
    ) {
        let design = &self.normal.design;
        let precision = if self.normal.mean_size > LARGE_MEAN { Precision::TripleDouble } else { precision };
        let mut multiplier = Multiplier::new(precision);
        let height = design.tall.block_height(BLOCK);
        let mut buffer = Array2::<TripleDouble>::default((height.min(run.len()), negated.ncols()).f());
        let amplified = |value: TripleDouble| if multiple == 1.0 { value } else { value * multiple };
        for rows in threads::blocks(run, height) {
            let mut t = buffer.slice_mut(s![..rows.len(), ..]);
            match self.y.filter(|_| !design.dual) {
                Some(b) => Zip::indexed(&mut t)
                    .and(&b.rows(rows.clone()).to_extended())
                    .for_each(|(_, k), t, &b| *t = amplified(b.scalbn(self.rhs_exponents[k]))),
                None => t.fill(TripleDouble::default()),
            }
            let weights = design.weights.as_ref().map(|weights| weights.exact(rows.clone()));
            // A row without weight may hold numbers whose products overflow.
            let mask: Option<Vec<f64>> = weights
                .as_ref()
                .filter(|weights| weights.contains(&TripleDouble::default()))
                .map(|weights| {
                    weights.iter().map(|&weight| f64::from(weight != TripleDouble::default())).collect()
                });
            let block = ScaledMatrix {
                matrix: design.tall.rows(rows.clone()),
                row_scale: mask.as_deref(),
                column_scale: Some(&self.normal.scale),
            };
            multiplier.add(t.view_mut(), block, negated);
            if let Some(weights) = &weights {
                t.indexed_iter_mut().for_each(|((i, _), t)| *t = *t * weights[i]);
            }
            if let Some(e) = &self.e {
                t.zip_mut_with(&e.slice(s![rows.clone(), ..]), |t, &e| *t += amplified(e.into()));
            }
            visit(rows, block, t.view(), &mut multiplier);
        }
    }

    /// B̂ᵀt over a `run` of rows in double precision. `None` unless one pass over the caller's array can give
    /// it.
    fn plain_sum(&self, run: Range<usize>, u: ExtendedView<'_>, multiple: f64) -> Option<Extended> {
        let NormalMatrix { design, scale, .. } = self.normal;
        let y = self.y.filter(|y| {
            y.ncols() == 1 && !design.dual && design.weights.is_none() && design.tall.has_normal_residual()
        })?;
        let x: Vec<f64> = u.iter().zip(scale).map(|(u, scale)| u.rounded() * scale).collect();
        let y = (y.rows(run.clone()), multiple * power_of_two(self.rhs_exponents[0]));
        let sums = design.tall.rows(run).normal_residual(&x, y);
        Some(Array2::from_shape_fn(u.dim(), |(j, _)| sums[j] * scale[j]))
    }

    /// The answer, still scaled.
    pub fn answer(&self, u: ExtendedView<'_>, precision: Precision) -> Array2<f64> {
        self.answer_part(u, precision, TripleDouble::rounded)
    }

    pub fn answer_part(
        &self,
        u: ExtendedView<'_>,
        precision: Precision,
        part: fn(TripleDouble) -> f64,
    ) -> Array2<f64> {
        if !self.answers_with_t() {
            return u.mapv(part);
        }
        let negated = u.mapv(|u| -u);
        let mut x = Array2::zeros((self.normal.design.tall.nrows(), u.ncols()).f());
        let runs = self.runs(u.ncols());
        let step = runs.first().map_or(1, Range::len);
        let parts = runs.into_iter().zip(x.axis_chunks_iter_mut(Axis(0), step)).collect();
        threads::map(parts, |(run, mut x): (Range<usize>, ArrayViewMut2<'_, f64>)| {
            self.for_each_block(run.clone(), negated.view(), 1.0, precision, |rows, _, t, _| {
                x.slice_mut(s![rows.start - run.start..rows.end - run.start, ..])
                    .zip_mut_with(&t, |x, &t| *x = part(t));
            });
        });
        x
    }

    /// The size of the terms of ω·B̂u.
    pub fn product_terms(&self, u: &Array2<f64>) -> Array1<f64> {
        self.normal.column_sizes.dot(&u.abs()) * self.normal.design.greatest_root()
    }
}

impl NormalMatrix<'_> {
    /// Whether the exponents of `rhs`, which were chosen for y alone, suit the prior too.
    pub fn keeps_prior_in_range(&self, rhs: &NormalRhs) -> bool {
        self.design.problem.prior.is_none_or(|prior| {
            let log = largest_log(&prior.to_array(), |j| -self.exponents[j]);
            rhs.log_norms.iter().all(|of_y| log <= of_y + MAX_PRIOR_EXCESS)
        })
    }

    /// The factor by which each unknown counts in the norm of x, at most 1.
    pub fn answer_weights(&self) -> Array1<f64> {
        if self.design.dual { Array1::ones(self.order()) } else { relative_powers(&self.exponents) }
    }
}

impl Equations for NormalEquations<'_> {
    fn evaluate(&self, u: ExtendedView<'_>, multiple: f64, precision: Precision) -> Evaluation {
        let normal = self.normal;
        let negated = u.mapv(|u| -u);
        let parts = threads::map(self.runs(u.ncols()), |run| {
            let mut sum = Array2::default(u.dim().f());
            let mut norms = Array1::<f64>::zeros(u.ncols());
            if precision == Precision::Double
                && let Some(sum) = self.plain_sum(run.clone(), u, multiple)
            {
                return (sum, norms);
            }
            self.for_each_block(run, negated.view(), multiple, precision, |_, block, t, multiplier| {
                multiplier.add(sum.view_mut(), block.t(), t);
                if self.answers_with_t() {
                    add_in_quadrature(&mut norms, &column_norms(&rounded(t)));
                }
            });
            (sum, norms)
        });
        let mut offset = negated;
        if let Some(u0) = &self.u0 {
            offset.zip_mut_with(u0, |offset, &u0| *offset += TripleDouble::from(u0) * multiple);
        }
        let mut residual = normal.term.times(offset.view(), precision);
        let mut t_norms = Array1::<f64>::zeros(u.ncols());
        for (sum, norms) in parts {
            accumulate(&mut residual, &sum);
            add_in_quadrature(&mut t_norms, &norms);
        }
        if let Some(c) = &self.c {
            residual.zip_mut_with(c, |total, &c| *total += c * multiple);
        }

        let residual = rounded(residual.view());
        let u = rounded(u);
        if self.answers_with_t() {
            let unweighted =
                normal.design.weights.as_ref().map_or(1.0, |weights| weights.least.sqrt().recip());
            let prior_terms = self.e.as_ref().map_or_else(|| Array1::zeros(u.ncols()), |e| column_norms(e));
            return Evaluation {
                residual,
                residual_terms: &self.side_terms + &t_norms * (unweighted * max_abs(&normal.column_sizes)),
                answer_terms: Some(self.product_terms(&u) + prior_terms),
                answer_norms: t_norms,
            };
        }
        Evaluation {
            residual,
            answer_norms: self.answer_change(&u),
            residual_terms: self.side_terms_with_prior() + u.abs().sum_axis(Axis(0)),
            answer_terms: None,
        }
    }

    fn cancelling_terms(&self, correction: &Array2<f64>) -> Array1<f64> {
        self.product_terms(correction) * f64::from(self.answers_with_t())
    }

    fn may_vanish(&self, k: usize, size: f64) -> bool {
        let problem = &self.normal.design.problem;
        match (&self.u0, &self.e) {
            // The scaled unknowns can be negligible where x is not.
            (Some(u0), _) if max_abs(u0) > 0.0 => size <= NEGLIGIBLE * self.answer_change(u0)[k],
            (_, Some(e)) if max_abs(e) > 0.0 => true,
            _ => self.y.is_some_and(|y| is_orthogonal(problem, y.columns(k..k + 1))),
        }
    }

    fn answer_change(&self, correction: &Array2<f64>) -> Array1<f64> {
        if self.plain {
            return column_norms(correction);
        }
        if self.answers_with_t() {
            let product = Self { plain: false, ..Self::homogeneous(self.normal, correction.ncols()) };
            return column_norms(
                &product.answer(correction.mapv(TripleDouble::from).view(), Precision::DoubleDouble),
            );
        }
        scaled_norms(&self.normal.answer_weights(), correction)
    }
}
