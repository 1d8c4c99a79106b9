//! The shifted system in scaled form: R(A + λL)C·u = R·y and x = C·u, for diagonal R and C.

use super::evaluation::{Equations, Evaluation, largest_log, relative_powers, rhs_exponent};
use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::ShiftedSystem;

/// How R and C are chosen.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Balance {
    /// Multiples of I, which keep eigenvectors.
    Uniform,
    /// A diagonal near 1, which keeps symmetry.
    Diagonal,
    /// The largest entry of each column near 1, and then of each row. A sparse matrix takes their sums.
    Largest,
}

pub(crate) struct ShiftedMatrix<'a> {
    pub system: ShiftedSystem<'a>,
    pub lambda: f64,
    pub row_exponents: Vec<i32>,
    pub column_exponents: Vec<i32>,
    /// The largest entry of RAC, which exceeds 1 where A and λL cancel.
    pub largest_term: f64,
}

impl<'a> ShiftedMatrix<'a> {
    /// The equations and their matrix. This pass also finds any NaN or ∞.
    pub fn new(system: ShiftedSystem<'a>, lambda: f64, balance: Balance) -> Result<(Self, Array2<f64>)> {
        let mut matrix = system.a.to_array_any_order();
        let l = system.l.map(|l| l.to_array_any_order());
        let a_size = max_abs(&matrix);
        let l_size = l.as_ref().map_or(1.0, |l| max_abs(l));
        if !(a_size.is_finite() && l_size.is_finite()) {
            system.check_entries()?;
        }
        // The sum is formed as it is, unless it would leave the range.
        let shift_exponent = exponent(lambda).zip(exponent(l_size)).map(|(a, b)| a + b);
        let offset = exponent(a_size).max(shift_exponent).map_or(0, |top| top.clamp(-500, 1000) - top);
        if offset != 0 {
            matrix.mapv_inplace(|a| scalbn(a, offset));
        }
        let ScaledNumber { significand: factor, exponent: e } = ScaledNumber::new(lambda);
        let add = |sum: &mut f64, l: f64| *sum = factor.mul_add(scalbn(l, e + offset), *sum);
        match &l {
            _ if lambda == 0.0 => {}
            Some(l) => matrix.zip_mut_with(l, |sum, &l| add(sum, l)),
            None => matrix.diag_mut().map_inplace(|sum| add(sum, 1.0)),
        }

        let (rows, columns) = balanced(&mut matrix, balance);
        let row_exponents: Vec<i32> = rows.iter().map(|e| e + offset / 2).collect();
        let column_exponents: Vec<i32> = columns.iter().map(|e| e + offset - offset / 2).collect();
        let mut scaled =
            Self { system, lambda, row_exponents, column_exponents, largest_term: 1.0 }.in_range()?;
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

    pub(super) fn in_range(self) -> Result<Self> {
        let of_l = if self.system.l.is_some() { ScaledNumber::new(self.lambda).exponent / 2 } else { 0 };
        let fits = |e: &i32| e.abs() <= MAX_EXPONENT && e + of_l <= MAX_EXPONENT;
        match self.row_exponents.iter().chain(&self.column_exponents).all(fits) {
            true => Ok(self),
            false => Err(Error::out_of_range(
                "the rows and columns of A + λL differ in size by more than an f64 can hold",
            )),
        }
    }

    /// The factor by which each unknown counts in the norm of x, at most 1.
    pub fn answer_weights(&self) -> Array1<f64> {
        relative_powers(&self.column_exponents)
    }

    /// The `e` for which the matrix is 2ᵉ(A + λL), under [`Balance::Uniform`].
    pub fn uniform_exponent(&self) -> i32 {
        self.row_exponents.first().map_or(0, |r| r + self.column_exponents[0])
    }

    /// The diagonal of λRC.
    fn identity_shift(&self) -> Vec<f64> {
        self.row_exponents
            .iter()
            .zip(&self.column_exponents)
            .map(|(r, c)| scalbn(self.lambda, r + c))
            .collect()
    }
}

fn powers(exponents: &[i32], offset: i32) -> Vec<f64> {
    exponents.iter().map(|e| scalbn(1.0, e + offset)).collect()
}

/// `matrix` ← diag(`rows`)·`matrix`·diag(`columns`), in one pass along the memory order.
pub(super) fn scale_both_sides(matrix: &mut Array2<f64>, rows: &[f64], columns: &[f64]) {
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
            return centred(rows, columns);
        }
    };
    scale_both_sides(matrix, &powers(&rows, 0), &powers(&columns, 0));
    (rows, columns)
}

/// Shares a common factor between the exponents of the rows and of the columns. That keeps both, and λ's share of them, in range.
pub(super) fn centred(rows: Vec<i32>, columns: Vec<i32>) -> (Vec<i32>, Vec<i32>) {
    let middle = |e: &[i32]| (e.iter().min().unwrap_or(&0) + e.iter().max().unwrap_or(&0)) / 2;
    let moved = (middle(&columns) - middle(&rows)) / 2;
    (rows.iter().map(|e| e + moved).collect(), columns.iter().map(|e| e - moved).collect())
}

pub(crate) struct ShiftedEquations<'s, 'a> {
    pub scaled: &'s ShiftedMatrix<'a>,
    pub targets: Array2<f64>,
    /// Column k of the targets is R·y times 2^`rhs_exponents[k]`.
    pub rhs_exponents: Vec<i32>,
}

impl<'s, 'a> ShiftedEquations<'s, 'a> {
    pub fn new(scaled: &'s ShiftedMatrix<'a>, mut targets: Array2<f64>) -> Self {
        let rows = &scaled.row_exponents;
        let rhs_exponents: Vec<i32> =
            targets.columns().into_iter().map(|y| rhs_exponent(largest_log(y, |i| rows[i]))).collect();
        for (y, e) in targets.columns_mut().into_iter().zip(&rhs_exponents) {
            Zip::from(y).and(rows).for_each(|y, row| *y = scalbn(*y, row + e));
        }
        Self { scaled, targets, rhs_exponents }
    }
}

impl Equations for ShiftedEquations<'_, '_> {
    fn evaluate(&self, u: ExtendedView<'_>, multiple: f64, precision: Precision) -> Evaluation {
        let ShiftedMatrix { system, lambda, row_exponents, column_exponents, largest_term } = self.scaled;
        let times = |matrix, e| {
            let (rows, columns) = (powers(row_exponents, e), powers(column_exponents, e));
            ScaledMatrix { matrix, row_scale: Some(&rows), column_scale: Some(&columns) }.times(u, precision)
        };
        let mut product = times(system.a, 0);
        match system.l {
            _ if *lambda == 0.0 => {}
            Some(l) => {
                let ScaledNumber { significand: factor, exponent: e } = ScaledNumber::new(*lambda);
                product.zip_mut_with(&times(l, e / 2), |sum, &term| *sum += term * factor);
            }
            None => {
                let shift = self.scaled.identity_shift();
                for (sum, u) in product.columns_mut().into_iter().zip(u.columns()) {
                    Zip::from(sum).and(u).and(&shift).for_each(|sum, &u, &shift| *sum += u * shift);
                }
            }
        }
        let u = rounded(u);
        let target = |y: f64| if multiple == 1.0 { y.into() } else { TripleDouble::from(y) * multiple };
        Evaluation {
            residual: Zip::from(&self.targets)
                .and(&product)
                .map_collect(|&y, &hu| (target(y) - hu).rounded()),
            answer_norms: self.answer_change(&u),
            residual_terms: u.abs().sum_axis(Axis(0)) * *largest_term + column_norms(&self.targets),
            answer_terms: None,
        }
    }

    fn answer_change(&self, correction: &Array2<f64>) -> Array1<f64> {
        scaled_norms(&self.scaled.answer_weights(), correction)
    }
}
