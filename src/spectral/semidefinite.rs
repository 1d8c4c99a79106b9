//! The modes of A + λL for a semidefinite A, whose eigenvalues take the place of γ².

use super::graded::by_levels;
use super::gsvd::{BACKWARD_ERROR, Gsvd, RoundingErrors};
use super::pencil::Pencil;
use crate::backend::{RANK_THRESHOLD, matmul};
use crate::kernel::ScaledMatrix;
use crate::prelude::*;
use crate::problem::ShiftedSystem;

/// λ is kept above this share of the largest eigenvalue, so that κ stays below 10¹³.
const LEAST_SHIFT: f64 = 1e-12;

impl Gsvd {
    /// Returns the modes, which have no X, and the exponent e for which U is orthonormal in the inner product of
    /// L·2^−e.
    pub fn of_system(system: &ShiftedSystem<'_>) -> Result<(Self, i32)> {
        system.check_entries()?;
        let pencil = Pencil::of_system(system)?;
        let n = pencil.data.len();
        let Pencil { data_exponent: a_exponent, penalty_exponent: l_exponent, .. } = pencil;
        let least = pencil.data.first().copied().unwrap_or(0.0);
        let size = max_abs(&pencil.data);
        // A kernel matrix is often computed with cancellation, so its entries may have a relative error of √ε.
        if least < -system.a.epsilon().sqrt() * size {
            return Err(indefinite!(
                None,
                "`a` has the eigenvalue {:e}, but a path over λ needs it semidefinite; solve at one λ instead",
                pencil.eigenvalues()[0]
            ));
        }
        let noise = (BACKWARD_ERROR * size).max(-least);
        let left = pencil.vectors.slice(s![.., ..;-1]).to_owned();
        // The terms of uᵀAu are at most those of the diagonal, since |aᵢⱼ|² ≤ aᵢᵢaⱼⱼ.
        let rounding = |matrix: Matrix<'_>, e: i32| {
            let roots = matrix.diagonal().into_iter().map(|entry| scalbn(entry.abs(), -e).sqrt());
            scaled_norms(&roots.collect::<Array1<f64>>(), &left).pow2() * BACKWARD_ERROR
        };
        let errors = RoundingErrors {
            data: Array1::from_elem(n, BACKWARD_ERROR),
            values: rounding(system.a, a_exponent).mapv(|error| error.max(noise)),
            penalty: system.l.map_or_else(|| Array1::zeros(n), |l| rounding(l, l_exponent)),
            ..RoundingErrors::default()
        };
        let modes = Self {
            values: pencil.data.slice(s![..;-1]).mapv(|value| if value > noise { value } else { 0.0 }),
            exponent: a_exponent - l_exponent,
            left,
            right: Array2::zeros((0, n)),
            errors,
            floor: if least > LEAST_SHIFT * size {
                0.0
            } else {
                (LEAST_SHIFT * size).max(10.0 * (f64::EPSILON * size).max(-least))
            },
            ..Self::default()
        };
        Ok((modes, l_exponent))
    }

    /// Recomputes the modes from UᵀAU in extended precision, and also returns the rotation from the old U to the new.
    /// Eigenvalues that the rounding of A has made negative stay negative. If a `rank` is given, the values beyond it
    /// count as zero.
    pub fn refined(
        &self,
        system: &ShiftedSystem<'_>,
        l_exponent: i32,
        rank: Option<usize>,
    ) -> Result<(Self, Array2<f64>)> {
        let n = self.values.len();
        let e = self.exponent + l_exponent;
        let rows = vec![power_of_two(-e / 2); n];
        let columns = vec![power_of_two(e / 2 - e); n];
        let a = ScaledMatrix { matrix: system.a, row_scale: Some(&rows), column_scale: Some(&columns) };
        let inner = a.congruence(&self.left);
        let by_magnitude = |block: Array2<f64>| {
            let pairs = system.backend.eigh((&block + &block.t()) / 2.0)?;
            let order = rising_order(pairs.values.iter().map(|value| -value.abs()));
            let vectors = pairs.vectors.select(Axis(1), &order);
            Ok((vectors.clone(), pairs.values.select(Axis(0), &order), vectors))
        };
        let floor = RANK_THRESHOLD * max_abs(&self.errors.values);
        let ((_, mut values, rotation), tops) = by_levels(inner.view(), floor, by_magnitude)?;
        let rank = rank.unwrap_or_else(|| values.iter().take_while(|value| value.abs() > floor).count());
        let mut errors =
            RoundingErrors { values: tops * BACKWARD_ERROR + floor / 64.0, ..self.errors.clone() };
        errors.penalty = scaled_norms(&errors.penalty.sqrt(), &rotation).pow2();
        values.slice_mut(s![rank..]).fill(0.0);
        errors.values.slice_mut(s![rank..]).fill(0.0);
        let left = matmul(self.left.view(), rotation.view());
        Ok((
            Self { values, left, errors, right: self.right.clone(), row_space: None, sizes: None, ..*self },
            rotation,
        ))
    }
}
