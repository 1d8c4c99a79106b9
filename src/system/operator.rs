//! A problem as products with vectors, scaled by powers of two so that its norm is near 1.
//!
//! The equations are Hx = b. For least squares they are the normal equations of the stacked matrix
//! B = [√W·A; √λ·L].

use std::mem::replace;

use super::evaluation::System;
use super::product::Product;
use super::vectors::{combine, length, scale};
use crate::matrix::{Csr, MultiplyTwice};
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// Within 2 to ± this power, two products in a row neither overflow nor underflow.
const SAFE_EXPONENT: i32 = 300;

/// A sparse A that stores only the columns that are `kept`.
pub(crate) struct KeptColumns<'s> {
    pub a: Product<'s>,
    pub kept: Vec<bool>,
}

pub(crate) struct OperatorSystem<'s> {
    pub problem: RealProblem<'s>,
    pub lambda: f64,
    pub a: Product<'s>,
    pub part: Option<KeptColumns<'s>>,
    /// A fused product with AᵀA, if the operator has one and there are no weights.
    normal: Option<Box<MultiplyTwice<'s>>>,
    /// The factor of each row of A: the scale, and the root of any weight.
    pub row_factors: Vec<f64>,
    /// L in the stacked matrix, and its factor.
    pub root: Option<(Product<'s>, f64)>,
    /// The matrix that is added to H without being squared, and its factor: M, or the L of a shifted system.
    pub shift: Option<(Product<'s>, f64)>,
    pub is_shifted: bool,
    /// log₂ of the λ at which the penalty is about as large as the data.
    pub balance: i32,
    /// The current λ over the one that the system was made for.
    pub moved: f64,
    /// Lower and upper bounds on x, in the caller's units.
    pub bounds: Option<[Array1<f64>; 2]>,
    /// The preconditioner, and the exponent of the power of two that multiplies it.
    preconditioner: Option<(Product<'s>, i32)>,
    /// B, or H for a shifted system, is the caller's times 2^−`exponent`.
    pub exponent: i32,
    /// About the norm of √W·A over that of B.
    pub data_share: f64,
    /// About the norm of the penalty's part of H over that of H.
    pub penalty_share: f64,
    /// The sizes of the columns, once [`measure_columns`](Self::measure_columns) has run.
    pub scales: Vec<f64>,
    /// Whether the preconditioner is our own, from those sizes.
    pub is_equilibrated: bool,
    /// x is the caller's times 2^`x_exponent`.
    pub x_exponent: i32,
    pub targets: Vec<f64>,
    pub prior: Vec<f64>,
    /// The scaled norm that a [`Solution`](crate::Solution) reports, from the last true residual.
    pub misfit: f64,
    /// Workspaces with an entry for each row of B.
    long: Vec<f64>,
    down: Vec<f64>,
    /// Workspaces with an entry for each unknown.
    across: [Vec<f64>; 2],
}

impl<'s> OperatorSystem<'s> {
    /// The system for a `problem` that has been checked.
    pub fn new(problem: &RealProblem<'s>, lambda: f64, preconditioner: Option<Matrix<'s>>) -> Result<Self> {
        let mut a = Product::new("a", problem.a());
        let (m, n) = a.shape;
        let weights = problem.regression().and_then(|problem| problem.weights);
        let form = problem.regression().map(|problem| problem.penalty);
        let row_factors =
            weights.map_or_else(|| vec![1.0; m], |w| w.to_array().iter().map(|w| w.sqrt()).collect());
        let is_root = form.is_some_and(|form| !form.has_quadratic());
        let mut second = (lambda != 0.0).then(|| second_product(problem, form.unwrap_or(Form::Identity)));
        if form.is_some() {
            a.check_adjoint()?;
        }
        match &mut second {
            Some(l) if is_root => l.check_adjoint()?,
            Some(m) if form.is_some() => m.check_pairing(Some("for ‖Lx‖² use `Penalty::norm_of`"))?,
            _ => {}
        }

        let factor = if is_root { lambda.sqrt() } else { lambda };
        let a_size = size(&mut a, &row_factors)?;
        let second_size = second.as_mut().map(|second| size(second, &[])).transpose()?.flatten();
        // M is on the scale of the square of A.
        let power = if form.is_some() && !is_root { 2 } else { 1 };
        let balance = a_size
            .zip(second_size)
            .map_or(0, |(a, second)| if is_root { 2 * (a - second) } else { power * a - second });
        let second_size = second_size.zip(exponent(factor)).map(|(size, e)| (size + e) / power);
        let exponent = a_size.max(second_size).unwrap_or(0);

        // Scaling B by a power of two scales H = BᵀB by its square.
        let degree = 1 + i32::from(form.is_some());
        let second = second.map(|second| (second, scalbn(factor, -power * exponent)));
        let (root, shift) = if is_root { (second, None) } else { (None, second) };
        let rows = m + root.as_ref().map_or(0, |(l, _)| l.shape.0);
        Ok(Self {
            problem: *problem,
            lambda,
            row_factors: row_factors.iter().map(|&factor| scalbn(factor, -exponent)).collect(),
            is_shifted: form.is_none(),
            normal: problem.a().structure().filter(|_| weights.is_none()).and_then(|a| a.normal_product()),
            balance,
            moved: 1.0,
            bounds: None,
            part: None,
            preconditioner: preconditioner
                .map(|matrix| (Product::new("preconditioner", matrix), exponent * degree)),
            data_share: a_size.map_or(0.0, |size| scalbn(1.0, size - exponent)),
            penalty_share: second_size.map_or(0.0, |size| scalbn(1.0, (size - exponent) * degree)),
            scales: Vec::new(),
            is_equilibrated: false,
            x_exponent: 0,
            targets: Vec::new(),
            prior: Vec::new(),
            misfit: 0.0,
            long: vec![0.0; rows],
            down: vec![0.0; rows],
            across: [vec![0.0; n], vec![0.0; n]],
            a,
            root,
            shift,
            exponent,
        })
    }

    pub fn precondition_by(&mut self, diagonal: &[f64]) {
        self.preconditioner = Some((Product::of_entries("penalty", Csr::diagonal(diagonal.to_vec())), 0));
    }

    /// Sets or removes the preconditioner, which approximates the inverse of the unscaled H.
    pub fn precondition_by_inverse(&mut self, inverse: Option<Product<'s>>) {
        self.preconditioner = inverse.map(|inverse| (inverse, self.matrix_exponent()));
    }

    /// Whether H is BᵀB and nothing else.
    pub fn is_stacked(&self) -> bool {
        !self.is_shifted && self.shift.is_none()
    }

    /// The shape of B.
    pub fn shape(&self) -> (usize, usize) {
        (self.down.len(), self.a.shape.1)
    }

    /// H is the caller's times 2 to minus this power.
    pub fn matrix_exponent(&self) -> i32 {
        self.exponent * if self.is_shifted { 1 } else { 2 }
    }

    pub fn is_threaded(&self) -> bool {
        self.a.is_threaded()
    }

    pub fn is_preconditioned(&self) -> bool {
        self.preconditioner.is_some()
    }

    pub fn check_hermitian(&mut self, remedy: &str) -> Result<()> {
        if self.is_shifted {
            self.a.check_pairing(Some(remedy))?;
            self.shift.as_mut().map_or(Ok(()), |(l, _)| l.check_pairing(Some(remedy)))?;
        }
        self.preconditioner
            .as_mut()
            .map_or(Ok(()), |(p, _)| p.check_pairing(Some("it must also be positive definite")))
    }

    /// Sets one right-hand side and the prior, and scales x to about 1.
    pub fn pose(&mut self, y: Matrix<'_>, prior: Option<Matrix<'_>>) {
        let y = y.to_array();
        let prior =
            prior.map_or_else(|| Array1::zeros(self.a.shape.1), |x0| x0.to_array().column(0).to_owned());
        let live = y.iter().zip(&self.row_factors).map(|(&y, &factor)| if factor > 0.0 { y } else { 0.0 });
        let e = exponent(live.clone().fold(0.0, |top, y| y.abs().max(top))).unwrap_or(0);
        self.targets = live.zip(&self.row_factors).map(|(y, factor)| scalbn(y, -e) * factor).collect();
        let size = exponent(max_abs(&aview1(&self.targets))).map(|size| size + e);
        // The point of the box that is nearest to 0.
        let forced =
            self.bounds.iter().flat_map(|[low, high]| low.iter().zip(high)).map(|(low, high)| low.max(-high));
        self.x_exponent = -size.max(exponent(forced.fold(max_abs(&prior), f64::max))).unwrap_or(0);
        self.targets.iter_mut().for_each(|y| *y = scalbn(*y, e + self.x_exponent));
        self.prior = prior.iter().map(|&x0| scalbn(x0, self.x_exponent)).collect();
    }

    /// The lower and the upper bound on each unknown, which may be infinite.
    pub fn scaled_bounds(&self) -> [Vec<f64>; 2] {
        match &self.bounds {
            Some(bounds) => bounds
                .each_ref()
                .map(|side| side.iter().map(|&bound| scalbn(bound, self.x_exponent)).collect()),
            None => [f64::NEG_INFINITY, f64::INFINITY].map(|bound| vec![bound; self.a.shape.1]),
        }
    }

    /// The nearest point within any bounds.
    pub fn within_bounds(&self, mut x: Vec<f64>) -> Vec<f64> {
        if let Some([low, high]) = &self.bounds {
            let scaled = |bound: f64| scalbn(bound, self.x_exponent);
            x.iter_mut().enumerate().for_each(|(j, x)| *x = x.clamp(scaled(low[j]), scaled(high[j])));
        }
        x
    }

    /// Runs `job` on the problem with y = Ax and the prior x, which `x` solves exactly. With `only_data` the
    /// prior is zero instead.
    pub fn with_answer<R>(
        &mut self,
        x: &[f64],
        only_data: bool,
        job: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let mut targets = vec![0.0; self.row_factors.len()];
        self.a.apply(x, &mut targets)?;
        targets.iter_mut().zip(&self.row_factors).for_each(|(y, factor)| *y *= factor);
        let prior = x.iter().map(|x| x * f64::from(!only_data)).collect();
        let targets = replace(&mut self.targets, targets);
        let prior = replace(&mut self.prior, prior);
        let misfit = self.misfit;
        let bounds = self.bounds.take();
        let result = job(self);
        (self.targets, self.prior, self.misfit, self.bounds) = (targets, prior, misfit, bounds);
        result
    }

    /// About the rounding error of b − Hx, in the norm of the preconditioner. Entry j errs by ε·Dⱼ times a
    /// typical term of what is summed against column j: of D·x, or for least squares of the last misfit.
    pub fn residual_rounding(&mut self, x: &[f64]) -> Result<f64> {
        let unit = (x.len() as f64).sqrt() / length(&self.scales);
        let sizes: Vec<f64> = self.scales.iter().map(|scale| scale * unit).collect();
        let of_x = norm(&(&aview1(x) * &aview1(&sizes)))
            * if self.is_shifted { 1.0 } else { self.penalty_share * f64::from(self.shift.is_some()) };
        let terms = of_x + if self.is_shifted { 0.0 } else { self.misfit * self.data_share };
        let noise: Vec<f64> = random_vector(x.len()).iter().zip(&sizes).map(|(z, size)| z * size).collect();
        let size = self.precondition_definite(&noise, &mut vec![0.0; x.len()])?;
        // Stored entries are multiplied in double precision, whatever their own.
        let epsilon = if self.a.stored().is_some() { f64::EPSILON } else { self.a.epsilon };
        Ok(epsilon * terms * size / (x.len() as f64).sqrt())
    }

    /// ‖√W·(y − Ax)‖/‖√W·y‖, from the last true residual.
    pub fn relative_misfit(&self) -> f64 {
        self.misfit / length(&self.targets)
    }

    /// u ← Bv + `keep`·u.
    pub fn stacked(&mut self, v: &[f64], keep: f64, u: &mut [f64]) -> Result<()> {
        let m = self.row_factors.len();
        let (top, bottom) = u.split_at_mut(m);
        let (image, penalty_image) = self.down.split_at_mut(m);
        self.a.apply(v, image)?;
        for ((u, image), factor) in top.iter_mut().zip(&*image).zip(&self.row_factors) {
            *u = keep * *u + factor * image;
        }
        if let Some((l, factor)) = &mut self.root {
            l.apply(v, penalty_image)?;
            combine(keep, bottom, *factor, penalty_image);
        }
        Ok(())
    }

    /// u ← Bv + `keep`·u and `back` ← Bᵀu, in one pass over A. False where that cannot be done.
    pub fn fused_products(&mut self, v: &[f64], keep: f64, u: &mut [f64], back: &mut [f64]) -> Result<bool> {
        let m = self.row_factors.len();
        let (top, bottom) = u.split_at_mut(m);
        // u is not yet normalised, so nothing may be near underflow, or in single precision.
        let is_safe = self.exponent.abs() < SAFE_EXPONENT
            && self.root.as_mut().is_none_or(|(l, _)| l.stored().is_some());
        if !(is_safe
            && self.a.stored().is_some_and(|a| a.fused_products(v, &self.row_factors, keep, top, back)))
        {
            return Ok(false);
        }
        if let Some((l, factor)) = &mut self.root {
            l.apply(v, &mut self.down[m..])?;
            combine(keep, bottom, *factor, &self.down[m..]);
            l.apply_adjoint(bottom, &mut self.across[0])?;
            combine(1.0, back, *factor, &self.across[0]);
        }
        Ok(true)
    }

    /// v ← Bᵀu + `keep`·v.
    pub fn stacked_transposed(&mut self, u: &[f64], keep: f64, v: &mut [f64]) -> Result<()> {
        let m = self.row_factors.len();
        let [image, _] = &mut self.across;
        // The scale comes afterwards, so that an operator in single precision sees numbers near 1.
        let (before, after) = (power_of_two(self.exponent), power_of_two(-self.exponent));
        for ((scaled, u), factor) in self.down.iter_mut().zip(u).zip(&self.row_factors) {
            *scaled = u * (factor * before);
        }
        self.a.apply_adjoint(&self.down[..m], image)?;
        combine(keep, v, after, image);
        if let Some((l, factor)) = &mut self.root {
            l.apply_adjoint(&u[m..], image)?;
            combine(1.0, v, *factor, image);
        }
        Ok(())
    }

    /// u ← [√W(y − Ax); √λ·L(x₀ − x)].
    pub fn stacked_residual(&mut self, x: &[f64], u: &mut [f64]) -> Result<()> {
        let (top, bottom) = u.split_at_mut(self.row_factors.len());
        top.fill(0.0);
        if x.iter().any(|&x| x != 0.0) {
            self.a.apply(x, top)?;
        }
        for ((u, y), factor) in top.iter_mut().zip(&self.targets).zip(&self.row_factors) {
            *u = y - factor * *u;
        }
        self.misfit = length(top);
        let offset = &mut self.across[1];
        offset.iter_mut().zip(&self.prior).zip(x).for_each(|((offset, x0), x)| *offset = x0 - x);
        if let Some((l, factor)) = &mut self.root {
            l.apply(offset, bottom)?;
            scale(bottom, *factor);
        }
        Ok(())
    }

    /// out ← b − Hx.
    pub fn residual(&mut self, x: &[f64], out: &mut [f64]) -> Result<()> {
        let mut long = std::mem::take(&mut self.long);
        self.stacked_residual(x, &mut long)?;
        self.bring_back(long, out)?;
        if let Some((shift, factor)) = &mut self.shift {
            let [image, offset] = &mut self.across;
            shift.apply(offset, image)?;
            combine(1.0, out, *factor, image);
        }
        if self.is_shifted {
            self.misfit = length(out);
        }
        Ok(())
    }

    /// out ← BᵀBv by a fused product. Returns false if there is none.
    fn times_at_once(&mut self, v: &[f64], out: &mut [f64]) -> Result<bool> {
        if self.is_shifted || self.exponent.abs() >= SAFE_EXPONENT {
            return Ok(false);
        }
        let is_ridge =
            matches!(self.problem, RealProblem::Regression(Regression { penalty: Form::Identity, .. }));
        let shift = self.root.as_ref().filter(|_| is_ridge).map_or(0.0, |(_, factor)| factor * factor);
        let (image, penalty_image) = self.long.split_at_mut(self.row_factors.len());
        if let Some(normal) = &mut self.normal {
            normal([power_of_two(-2 * self.exponent), shift], v, out);
        } else {
            image.fill(0.0);
            if !self.a.stored().is_some_and(|a| a.fused_products(v, &self.row_factors, 0.0, image, out)) {
                return Ok(false);
            }
            combine(1.0, out, shift, v);
        }
        if let Some((l, factor)) = self.root.as_mut().filter(|_| !is_ridge) {
            l.apply(v, penalty_image)?;
            scale(penalty_image, *factor);
            l.apply_adjoint(penalty_image, &mut self.across[0])?;
            combine(1.0, out, *factor, &self.across[0]);
        }
        Ok(true)
    }

    /// out ← Hv on the columns of any [`part`](Self::part), and 0 on the others, where v must be 0 too.
    pub fn times_on_part(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        let Some(KeptColumns { a, kept }) = self.part.take() else { return self.times(v, out) };
        let whole = replace(&mut self.a, a);
        let outcome = self.times(v, out);
        out.iter_mut().zip(&kept).for_each(|(entry, &is_kept)| *entry *= f64::from(is_kept));
        self.part = Some(KeptColumns { a: replace(&mut self.a, whole), kept });
        outcome
    }

    /// out ← Bᵀ·`long`, or a copy of `long` for a shifted system. `long` becomes the workspace again.
    pub fn bring_back(&mut self, long: Vec<f64>, out: &mut [f64]) -> Result<()> {
        match self.is_shifted {
            true => out.copy_from_slice(&long),
            false => self.stacked_transposed(&long, 0.0, out)?,
        }
        self.long = long;
        Ok(())
    }

    /// out ← Pr.
    pub fn precondition(&mut self, r: &[f64], out: &mut [f64]) -> Result<()> {
        match &mut self.preconditioner {
            Some((preconditioner, e)) => {
                preconditioner.apply(r, out)?;
                out.iter_mut().for_each(|value| *value = scalbn(*value, *e));
            }
            None => out.copy_from_slice(r),
        }
        Ok(())
    }
}

impl System for OperatorSystem<'_> {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        if !self.times_at_once(v, out)? {
            let mut long = std::mem::take(&mut self.long);
            self.stacked(v, 0.0, &mut long)?;
            self.bring_back(long, out)?;
        }
        if let Some((shift, factor)) = &mut self.shift {
            shift.apply(v, &mut self.across[0])?;
            combine(1.0, out, *factor, &self.across[0]);
        }
        Ok(())
    }

    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64> {
        self.precondition(r, out)?;
        if !self.is_preconditioned() {
            return Ok(length(r));
        }
        match dot(r, out) {
            square if square <= 0.0 && length(r) > MULTIPLIABLE.recip() => {
                Err(invalid!("preconditioner", "is not positive definite, which this solver needs"))
            }
            square => Ok(square.abs().sqrt()),
        }
    }

    fn not_definite(&self) -> Error {
        indefinite!(
            None,
            "the matrix is not positive definite at `lambda` = {:?}, which `ConjugateGradient` needs; use another λ, or for a shifted system the `Auto` or `Minres` solver",
            self.lambda
        )
    }
}

fn second_product<'s>(problem: &RealProblem<'s>, form: Form<'_>) -> Product<'s> {
    if let (name, Some(matrix)) = problem.second() {
        return Product::new(name, matrix);
    }
    let n = problem.a().ncols();
    if let Form::Identity = form {
        return Product::of_entries("penalty", Csr::diagonal(vec![1.0; n]));
    }
    let [root, quadratic] = ScaledPenalty::unscaled(form, 1.0, n).sparse_parts();
    if form.has_quadratic() {
        Product::of_parts("penalty", root, quadratic)
    } else {
        Product::of_entries("penalty", root)
    }
}

/// Estimates log₂ of the norm, with the leading rows multiplied by `row_factors`. `None` for a zero matrix.
fn size(matrix: &mut Product<'_>, row_factors: &[f64]) -> Result<Option<i32>> {
    let (m, n) = matrix.shape;
    let probe = random_vector(n);
    let mut image = vec![0.0; m];
    matrix.apply(&probe, &mut image)?;
    image.iter_mut().zip(row_factors).for_each(|(entry, factor)| *entry *= factor);
    let ratio = length(&image) / length(&probe).max(f64::MIN_POSITIVE);
    if ratio != 0.0 && !(SUMMABLE.recip()..SUMMABLE).contains(&ratio) {
        return Err(Error::out_of_range(
            "a matrix is too near the ends of the range of an f64 for an iteration",
        ));
    }
    Ok(exponent(ratio))
}
