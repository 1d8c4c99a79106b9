//! The methods of an [`OperatorSystem`] for a projection over many λ: changing λ, scaling right-hand sides
//! alike, and applying the data and the penalty separately.

use std::mem::replace;

use super::operator::OperatorSystem;
use super::vectors::{combine, length, normalize, scale};
use crate::prelude::*;
use crate::problem::RealProblem;

impl<'s> OperatorSystem<'s> {
    /// The system at the λ, an even power of two, where the penalty is about as large as the data.
    pub fn balanced(problem: &RealProblem<'s>, preconditioner: Option<Matrix<'s>>) -> Result<Self> {
        let system = Self::new(problem, 1.0, preconditioner)?;
        match scalbn(1.0, system.balance & !1) {
            1.0 => Ok(system),
            lambda if (SUMMABLE.recip()..SUMMABLE).contains(&lambda) => {
                Self::new(problem, lambda, preconditioner)
            }
            _ => Err(Error::out_of_range("the λ at which the penalty matters does not fit an f64")),
        }
    }

    /// Makes λ this `multiple`, an even power of two, of the one that the system was made for.
    pub fn move_lambda(&mut self, multiple: f64) {
        let ratio = multiple / replace(&mut self.moved, multiple);
        self.lambda *= ratio;
        self.root.iter_mut().for_each(|(_, factor)| *factor *= ratio.sqrt());
        self.shift.iter_mut().for_each(|(_, factor)| *factor *= ratio);
    }

    /// √W·(y − Ax₀) for each column of `y`, with one `x_exponent` for all.
    pub fn misfits_of_prior(&mut self, y: Matrix<'_>) -> Result<Vec<Vec<f64>>> {
        let prior = self.problem.prior();
        let mut misfits = Vec::new();
        for k in 0..y.ncols() {
            self.pose(y.columns(k..k + 1), prior);
            let mut misfit = vec![0.0; self.shape().0];
            self.stacked_residual(&self.prior.clone(), &mut misfit)?;
            misfit.truncate(self.row_factors.len());
            misfits.push((misfit, self.x_exponent));
        }
        let sizes = misfits.iter().filter_map(|(misfit, e)| Some(exponent(length(misfit))? - e));
        self.x_exponent = -sizes.max().unwrap_or(0);
        let rescaled = |(misfit, e): (Vec<f64>, i32)| {
            misfit.into_iter().map(|entry| scalbn(entry, self.x_exponent - e)).collect()
        };
        Ok(misfits.into_iter().map(rescaled).collect())
    }

    /// Takes a right-hand side that is weighted and scaled already, and no prior.
    pub fn pose_scaled(&mut self, target: &[f64]) {
        (self.targets, self.prior) = (target.to_vec(), vec![0.0; self.a.shape.1]);
    }

    /// Undoes the weights and the scaling of `target`, which gives the y of the caller's problem with the same
    /// x.
    pub fn unweighted(&self, target: &[f64]) -> Array1<f64> {
        target
            .iter()
            .zip(&self.row_factors)
            .map(|(y, &factor)| if factor > 0.0 { y / factor } else { 0.0 })
            .collect()
    }

    /// `values` on the rows that have weight, and 0 on the others, less what an intercept fits of them.
    pub fn on_live_rows(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut values: Vec<f64> =
            values.zip(&self.row_factors).map(|(value, &factor)| value * f64::from(factor > 0.0)).collect();
        if self.problem.a().means().is_some() {
            let mut constant = self.row_factors.clone();
            normalize(&mut constant, length(&self.row_factors));
            let along = dot(&values, &constant);
            combine(1.0, &mut values, -along, &constant);
        }
        values
    }

    /// Returns (e, f) such that the caller's squared norm of a target is f·4ᵉ times the scaled one. For a
    /// shifted system the norm is that of L⁻¹, and the scaled L is the caller's times `lambda`·2^−`exponent`.
    pub fn target_unit(&self, lambda: f64) -> (i32, f64) {
        let of_l = if self.is_shifted { exponent(lambda).unwrap_or(0) - self.exponent } else { 0 };
        (self.exponent - self.x_exponent + of_l.div_euclid(2), f64::from(1 + of_l.rem_euclid(2)))
    }

    /// √W·A·v, and L·v or M·v times the factor that they have at the λ that the system was made for.
    pub fn images(&mut self, v: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let mut data = vec![0.0; self.shape().0];
        self.stacked(v, 0.0, &mut data)?;
        let mut penalty = data.split_off(self.row_factors.len());
        scale(&mut penalty, self.moved.sqrt().recip());
        if let Some((shift, factor)) = &mut self.shift {
            penalty = vec![0.0; v.len()];
            shift.apply(v, &mut penalty)?;
            scale(&mut penalty, *factor / self.moved);
        }
        data.shrink_to_fit();
        Ok((data, penalty))
    }

    /// About the largest eigenvalue of the data's part of H: its Rayleigh quotient along Aᵀ·`target`.
    pub fn data_norm(&mut self, target: &[f64]) -> Result<f64> {
        let mut long = target.to_vec();
        let mut along = vec![0.0; self.a.shape.1];
        long.resize(self.shape().0, 0.0);
        self.bring_back(long, &mut along)?;
        let size = length(&along);
        normalize(&mut along, size);
        let (image, _) = self.images(&along)?;
        Ok(dot(&image, if self.is_shifted { &along } else { &image }))
    }

    /// About the mean of the penalty's diagonal, with each unknown times the size of its column.
    pub fn mean_penalty(&mut self) -> Result<f64> {
        let z: Vec<f64> = random_signs(0).zip(&self.scales).map(|(sign, scale)| sign / scale).collect();
        let (_, image) = self.images(&z)?;
        Ok(dot(&image, if self.is_stacked() { &image } else { &z }) / z.len().max(1) as f64)
    }

    /// Returns the objective at `x`, for a problem without a prior, and about the squared residual. At the
    /// minimiser the objective is yᵀ(I − H)y, up to a constant.
    pub fn objective(&mut self, x: &[f64]) -> Result<(f64, f64)> {
        let (mut data, penalty) = self.images(x)?;
        let penalty = self.moved * if self.is_stacked() { dot(&penalty, &penalty) } else { dot(&penalty, x) };
        if self.is_shifted {
            return Ok((
                self.moved * (dot(&data, x) + penalty - 2.0 * dot(&self.targets, x)),
                self.moved * penalty,
            ));
        }
        combine(-1.0, &mut data, 1.0, &self.targets);
        Ok((dot(&data, &data) + penalty, dot(&data, &data)))
    }
}
