//! The shifted system in scaled form: R(A + λL)C·u = R·y and x = C·u, for diagonal R and C.

use ndarray::{Array1, Array2, ArrayView2, Axis, Zip};

use super::iteration::{Refined, refine};
use super::rounding::{gain, largest_log, unscale};
use super::{Cross, Equations, Evaluation, Preconditioner, Prepared, Solved, rounded};
use crate::backend::Inverse;
use crate::error::{Error, Result};
use crate::kernel::scaling::{
    self, MAX_EXPONENT, column_norms, exponent, max_abs, power_of_two, times_power_of_two,
};
use crate::kernel::{Precision, Scaled, Wide};
use crate::problem::{ShiftedSystem, Targets};

/// How R and C are chosen.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Balance {
    /// Multiples of I, which keep eigenvectors.
    Uniform,
    /// A diagonal near 1, which keeps symmetry.
    Diagonal,
    /// The largest entry of each column near 1, and then of each row.
    Largest,
}

pub(crate) struct ScaledShift<'a> {
    system: ShiftedSystem<'a>,
    lambda: f64,
    row_exponents: Vec<i32>,
    column_exponents: Vec<i32>,
    /// The largest entry of RAC, which exceeds 1 where A and λL cancel.
    largest_term: f64,
}

impl<'a> ScaledShift<'a> {
    /// The equations and their matrix. This pass also finds any NaN or ∞.
    pub(crate) fn new(
        system: ShiftedSystem<'a>,
        lambda: f64,
        balance: Balance,
    ) -> Result<(Self, Array2<f64>)> {
        let (mut matrix, l) = (system.a.to_array_any_order(), system.l.map(|l| l.to_array_any_order()));
        let (a_size, l_size) = (max_abs(&matrix), l.as_ref().map_or(1.0, |l| max_abs(l)));
        if !(a_size.is_finite() && l_size.is_finite()) {
            system.check_entries()?;
        }
        // The sum is formed as it is, unless it would leave the range.
        let shift_exponent = exponent(lambda).zip(exponent(l_size)).map(|(a, b)| a + b);
        let offset = exponent(a_size).max(shift_exponent).map_or(0, |top| top.clamp(-500, 1000) - top);
        if offset != 0 {
            matrix.mapv_inplace(|a| times_power_of_two(a, offset));
        }
        let (factor, e) = scaling::split(lambda);
        let add = |sum: &mut f64, l: f64| *sum = factor.mul_add(times_power_of_two(l, e + offset), *sum);
        match &l {
            _ if lambda == 0.0 => {}
            Some(l) => matrix.zip_mut_with(l, |sum, &l| add(sum, l)),
            None => matrix.diag_mut().map_inplace(|sum| add(sum, 1.0)),
        }

        let (rows, columns) = balanced(&mut matrix, balance);
        let row_exponents: Vec<i32> = rows.iter().map(|e| e + offset / 2).collect();
        let column_exponents: Vec<i32> = columns.iter().map(|e| e + offset - offset / 2).collect();
        let lambda_fits = |r: &i32| l.is_none() || lambda == 0.0 || r + e / 2 <= MAX_EXPONENT;
        if !row_exponents.iter().chain(&column_exponents).all(|e| e.abs() <= MAX_EXPONENT && lambda_fits(e)) {
            return Err(Error::out_of_range(
                "the rows and columns of A + λL differ in size by more than an f64 can hold",
            ));
        }
        let mut scaled = Self { system, lambda, row_exponents, column_exponents, largest_term: 1.0 };
        scaled.largest_term = match l {
            Some(mut l) if lambda != 0.0 => {
                scale_both_sides(
                    &mut l,
                    &powers(&scaled.row_exponents, e / 2),
                    &powers(&scaled.column_exponents, e / 2),
                );
                4.0 * max_abs(&l).max(1.0)
            }
            _ => scaled.identity_shift().iter().fold(1.0, |top, entry| entry.abs().max(top)),
        };
        Ok((scaled, matrix))
    }

    /// A sparse Cholesky factorisation, for symmetric A and L. `None` unless the sum is positive definite.
    #[cfg(feature = "sparse")]
    pub(crate) fn sparse(system: ShiftedSystem<'a>, lambda: f64) -> Result<Option<(Self, Box<dyn Inverse>)>> {
        use crate::kernel::Csr;
        let (n, (factor, e)) = (system.a.nrows(), scaling::split(lambda));
        let shifts = system.l.map_or_else(|| vec![1.0; n], |l| l.diagonal());
        let size = |(a, l): (f64, f64)| exponent(a).max(exponent(l * factor).map(|size| size + e));
        let exponents: Vec<i32> =
            system.a.diagonal().into_iter().zip(shifts).map(|pair| -size(pair).unwrap_or(0) / 2).collect();
        let plus = Csr::collect((n, n), |visit| {
            let mut add = |i: usize, j: usize, value, e| {
                visit(i, j, times_power_of_two(value, e + exponents[i] + exponents[j]))
            };
            system.a.for_each_entry(|i, j, a| add(i, j, a, 0));
            match system.l {
                Some(l) => l.for_each_entry(|i, j, l| add(i, j, l * factor, e)),
                None => (0..n).for_each(|j| add(j, j, factor, e)),
            }
        });
        let largest_term = max_abs(&ndarray::aview1(&plus.values)).max(1.0);
        let inverse = crate::backend::sparse_cholesky(Csr::collect((0, n), |_| ()), plus)?;
        let scaled = Self {
            system,
            lambda,
            row_exponents: exponents.clone(),
            column_exponents: exponents,
            largest_term,
        };
        Ok(inverse.map(|inverse| (scaled, inverse)))
    }

    /// The `e` for which the matrix is 2ᵉ(A + λL), under [`Balance::Uniform`].
    pub(crate) fn uniform_exponent(&self) -> i32 {
        self.row_exponents.first().map_or(0, |r| r + self.column_exponents[0])
    }

    /// The diagonal of λRC.
    fn identity_shift(&self) -> Vec<f64> {
        self.row_exponents
            .iter()
            .zip(&self.column_exponents)
            .map(|(r, c)| times_power_of_two(self.lambda, r + c))
            .collect()
    }

    /// `None` unless refinement with `inverse` converges.
    pub(crate) fn refining(self, inverse: Box<dyn Inverse>) -> Option<ShiftedSolver<'a>> {
        let inverse = Preconditioner::general(inverse, self.row_exponents.len());
        let inverse = inverse
            .verified(&Posed { scaled: &self, targets: Array2::zeros((self.row_exponents.len(), 1)) })?;
        Some(ShiftedSolver { scaled: self, inverse, unrefined_error: None })
    }

    /// Takes `inverse` as it is, and reports `error`.
    pub(crate) fn unrefined(self, inverse: Box<dyn Inverse>, error: f64) -> ShiftedSolver<'a> {
        let inverse = Preconditioner::unmeasured(inverse, self.row_exponents.len());
        ShiftedSolver { scaled: self, inverse, unrefined_error: Some(error) }
    }
}

fn powers(exponents: &[i32], offset: i32) -> Vec<f64> {
    exponents.iter().map(|e| times_power_of_two(1.0, e + offset)).collect()
}

fn scale_both_sides(matrix: &mut Array2<f64>, rows: &[f64], columns: &[f64]) {
    let by_rows = matrix.is_standard_layout();
    let (axis, outer, inner) = if by_rows { (Axis(0), rows, columns) } else { (Axis(1), columns, rows) };
    for (lane, outer) in matrix.axis_iter_mut(axis).zip(outer) {
        Zip::from(lane).and(inner).for_each(|value, inner| *value = *value * outer * inner);
    }
}

/// Scales `matrix`, and returns the exponents for its rows and columns.
fn balanced(matrix: &mut Array2<f64>, balance: Balance) -> (Vec<i32>, Vec<i32>) {
    let n = matrix.nrows();
    let inverse_exponent = |size: f64| -exponent(size).unwrap_or(0);
    let (rows, columns): (Vec<i32>, Vec<i32>) = match balance {
        Balance::Uniform => {
            let e = inverse_exponent(max_abs(matrix));
            (vec![e / 2; n], vec![e - e / 2; n])
        }
        Balance::Diagonal => matrix.diag().iter().map(|&d| inverse_exponent(d) / 2).map(|e| (e, e)).unzip(),
        Balance::Largest => {
            let largest = |matrix: &Array2<f64>, axis| {
                let sizes = matrix.fold_axis(Axis(axis), 0.0_f64, |top, value| top.max(value.abs()));
                sizes.iter().map(|&size| inverse_exponent(size).min(MAX_EXPONENT)).collect::<Vec<_>>()
            };
            let columns = largest(matrix, 0);
            scale_both_sides(matrix, &vec![1.0; n], &powers(&columns, 0));
            let rows = largest(matrix, 1);
            scale_both_sides(matrix, &powers(&rows, 0), &vec![1.0; n]);
            // Sharing the common factor keeps both sides, and λ's share of them, in range.
            let middle = |e: &[i32]| (e.iter().min().unwrap_or(&0) + e.iter().max().unwrap_or(&0)) / 2;
            let moved = (middle(&columns) - middle(&rows)) / 2;
            return (rows.iter().map(|e| e + moved).collect(), columns.iter().map(|e| e - moved).collect());
        }
    };
    scale_both_sides(matrix, &powers(&rows, 0), &powers(&columns, 0));
    (rows, columns)
}

struct Posed<'s, 'a> {
    scaled: &'s ScaledShift<'a>,
    targets: Array2<f64>,
}

impl Equations for Posed<'_, '_> {
    fn evaluate(&self, u: ArrayView2<'_, Wide>, gain: f64, precision: Precision) -> Evaluation {
        let ScaledShift { system, lambda, row_exponents, column_exponents, largest_term } = self.scaled;
        let times = |matrix, e| {
            let (rows, columns) = (powers(row_exponents, e), powers(column_exponents, e));
            Scaled { matrix, row_scale: Some(&rows), column_scale: Some(&columns) }.times(u, precision)
        };
        let mut product = times(system.a, 0);
        match system.l {
            _ if *lambda == 0.0 => {}
            Some(l) => {
                let (factor, e) = scaling::split(*lambda);
                product.zip_mut_with(&times(l, e / 2), |sum, &term| *sum += term * factor);
            }
            None => {
                let shift = self.scaled.identity_shift();
                Zip::indexed(&mut product).and(u).for_each(|(i, _), sum, &u| *sum += u * shift[i]);
            }
        }
        let u = rounded(u);
        Evaluation {
            residual: Zip::from(&self.targets)
                .and(&product)
                .map_collect(|&y, &hu| (Wide::from(y) * gain - hu).rounded()),
            answer_norms: self.answer_change(&u),
            residual_terms: u.abs().sum_axis(Axis(0)) * *largest_term + column_norms(&self.targets),
            answer_terms: None,
        }
    }

    fn answer_change(&self, correction: &Array2<f64>) -> Array1<f64> {
        let exponents = &self.scaled.column_exponents;
        let top = exponents.iter().max().unwrap_or(&0);
        let weights: Array1<f64> = exponents.iter().map(|e| power_of_two(e - top)).collect();
        column_norms(&(correction * &weights.insert_axis(Axis(1))))
    }
}

pub(crate) struct ShiftedSolver<'a> {
    scaled: ScaledShift<'a>,
    inverse: Preconditioner,
    unrefined_error: Option<f64>,
}

impl Prepared for ShiftedSolver<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<Cross>, tolerance: f64) -> Solved {
        let rows = &self.scaled.row_exponents;
        let mut targets = y.values.to_array();
        let gains: Vec<i32> =
            targets.columns().into_iter().map(|y| gain(largest_log(y, |i| rows[i]))).collect();
        targets.indexed_iter_mut().for_each(|((i, k), y)| *y = times_power_of_two(*y, rows[i] + gains[k]));
        let mut u = self.inverse.apply(&targets).mapv(Wide::from);
        let refined = match self.unrefined_error {
            Some(error) => Refined::unrefined(error),
            None => refine(&Posed { scaled: &self.scaled, targets }, &self.inverse, &mut u, tolerance / 8.0),
        };
        unscale(
            (rounded(u.view()), None),
            Some(&self.scaled.column_exponents),
            &gains,
            &self.scaled.system.a,
            &refined,
        )
    }
}
