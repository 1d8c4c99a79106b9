//! A least-squares problem in at most n rows, with the same objective at every x.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::solve::entry_error;
use super::weights::RowWeights;
use super::{Cross, Design};
use crate::backend::{Triangular, matmul, solve_upper, solve_upper_transposed};
use crate::error::Result;
use crate::kernel::RealMatrix;
use crate::kernel::scaling::{
    MAX_EXPONENT, column_norms, nearest_exponent, one_norm, power_of_two, times_power_of_two,
};
use crate::problem::{Regression, Targets};
use crate::refine::Preconditioner;
use crate::refine::residual::residual_norms;

/// The relative error that a Gram matrix may pass on to what is derived from it.
const GRAM_TOLERANCE: f64 = 1e-8;
/// The exponent of a target that is zero.
const NOTHING: i32 = -1200;

/// F with FᵀF·4^`exponent` = AᵀWA.
#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub(crate) matrix: Array2<f64>,
    pub(crate) exponent: i32,
    pub(crate) source: Source,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// Cholesky, of a Gram matrix whose entries have the first relative error, and whose
    /// inverse has the second.
    Gram(f64, f64),
    /// Any other triangle.
    Qr,
    /// F is the rows that have weight. If they are centred, they are orthogonal to this vector.
    Rows(Option<Array1<f64>>),
}

/// ‖√W·(Ax − yₖ)‖² = ‖2^`root.exponent`·Fx − 2^`exponents[k]`·`targets[k]`‖² + (2^`exponents[k]`·`rest[k]`)².
pub(crate) struct Compressed {
    pub(crate) root: Root,
    pub(crate) targets: Array2<f64>,
    pub(crate) exponents: Vec<i32>,
    pub(crate) rest: Array1<f64>,
}

/// Reads the rows that have weight, times √w.
pub(crate) struct WeightedRows<'a>(Option<RowWeights<'a>>);

impl<'a> WeightedRows<'a> {
    pub(crate) fn of(problem: &Regression<'a>) -> Result<Self> {
        Ok(Self(problem.weights.map(RowWeights::of).transpose()?))
    }

    fn exponent(&self) -> i32 {
        self.0.as_ref().map_or(0, |weights| weights.exponent / 2)
    }

    /// log₂ of the norm of each weighted column.
    pub(crate) fn log_norms(&self, matrix: &RealMatrix<'_>) -> Vec<f64> {
        let logs = self.0.as_ref().map_or_else(|| matrix.column_log_norms(), |w| w.column_log_norms(matrix));
        logs.into_iter().map(|log| log + f64::from(self.exponent())).collect()
    }

    /// The places of those of `rows` that have weight, and the roots of their weights up to a factor.
    pub(crate) fn live(&self, rows: Range<usize>) -> (Vec<usize>, Vec<f64>) {
        let roots =
            self.0.as_ref().map_or_else(|| vec![1.0; rows.len()], |weights| weights.roots(rows.clone()));
        rows.zip(roots).filter(|&(_, root)| root > 0.0).unzip()
    }

    /// Column j is divided by 2^`exponent(j)`.
    pub(crate) fn read(
        &self,
        matrix: RealMatrix<'_>,
        rows: Range<usize>,
        exponent: impl Fn(usize) -> i32,
    ) -> Array2<f64> {
        let (places, roots) = self.live(rows.clone());
        let mut block = matrix.rows(rows.clone()).to_array_any_order();
        if places.len() < rows.len() {
            block = block.select(Axis(0), &places.iter().map(|i| i - rows.start).collect::<Vec<_>>());
        }
        let shifts: Array1<i32> = (0..block.ncols()).map(|j| self.exponent() - exponent(j)).collect();
        if shifts.iter().all(|e| e.abs() <= MAX_EXPONENT) {
            block *= &shifts.mapv(power_of_two);
        } else {
            block.zip_mut_with(&shifts, |value, &e| *value = times_power_of_two(*value, e));
        }
        if self.0.is_some() {
            block *= &Array1::from(roots).insert_axis(Axis(1));
        }
        block
    }
}

impl Design<'_> {
    /// `cross` is that of `y`, if it is known.
    pub(crate) fn compress(&self, y: &Targets<'_>, cross: Option<&Cross>) -> Result<Compressed> {
        let (m, n, rows) = (self.problem.a.nrows(), self.problem.a.ncols(), WeightedRows::of(&self.problem)?);
        if self.is_short() {
            let exponents = target_exponents(rows.log_norms(&y.values));
            let (targets, rest) =
                (rows.read(y.values, 0..m, |k| exponents[k]), Array1::zeros(exponents.len()));
            return Ok(Compressed { root: self.explicit_root(&rows), targets, exponents, rest });
        }
        let cross = cross.cloned().unwrap_or_else(|| self.cross(y));
        let exponents = target_exponents(cross.log_norms.iter().map(|log| log + f64::from(rows.exponent())));
        // What turns column k of the cross product into our scale.
        let factors: Array1<f64> = cross
            .gains
            .iter()
            .zip(&exponents)
            .map(|(gain, e)| power_of_two(rows.exponent() - e - gain))
            .collect();
        // The residual of that road is taken in the caller's units, which x must fit.
        let fits = |&e: &i32| {
            let is_moderate = |log: &f64| (f64::from(e - rows.exponent()) - log).abs() < 900.0;
            e == NOTHING || (e.abs() < 900 && self.data_logs.iter().all(is_moderate))
        };
        let Some((triangle, source)) = exponents.iter().all(fits).then(|| self.cholesky_root()).flatten()
        else {
            let gains: Vec<f64> = exponents.iter().map(|e| power_of_two(rows.exponent() - e)).collect();
            let mut both =
                self.with_stack(Some((y.values, &gains)), |stack| self.problem.backend.tall_triangle(stack));
            if gains.is_empty() {
                both = crate::backend::stacked(both.view(), Array2::zeros((1, n)).view());
            }
            let (targets, rest) = (both.slice(s![..n, n..]).to_owned(), both.slice(s![n, n..]).abs());
            return Ok(Compressed {
                root: self.root_from(both.slice(s![..n, ..n]), Source::Qr),
                targets,
                exponents,
                rest,
            });
        };
        let mut targets = &cross.values * &factors;
        solve_upper_transposed(triangle.view(), targets.view_mut());
        let mut x = targets.clone();
        solve_upper(triangle.view(), x.view_mut());
        x.indexed_iter_mut().for_each(|((j, k), x)| {
            *x = times_power_of_two(*x, self.prescale[j] + exponents[k] - rows.exponent());
        });
        let mut rest = self.residual_norms(x.view(), y, Some(&cross));
        rest.iter_mut().zip(&exponents).for_each(|(rest, e)| *rest = times_power_of_two(*rest, -e));
        Ok(Compressed { root: self.root_from(triangle.view(), source), targets, exponents, rest })
    }

    /// The root alone. It takes another pass over the data unless `gram_suffices`.
    pub(crate) fn root(&self, gram_suffices: bool) -> Result<Root> {
        if self.is_short() {
            return Ok(self.explicit_root(&WeightedRows::of(&self.problem)?));
        }
        let sizes = self.gram().diag().sqrt();
        // The Gram matrix may be singular. A shift as small as its own error lets Cholesky through.
        let shifted_triangle = |shift: f64| {
            let divisors = sizes.mapv(|size| size.max(f64::MIN_POSITIVE));
            let mut unit = self.gram() / &divisors / divisors.view().insert_axis(Axis(1));
            unit.diag_mut().fill(1.0 + shift);
            self.problem.backend.cholesky(unit).ok()
        };
        let shifts = [0.0, entry_error(sizes.len())].into_iter().filter(|_| gram_suffices);
        Ok(match shifts.filter_map(shifted_triangle).next() {
            Some(triangle) => self.root_from((triangle * &sizes).view(), Source::Qr),
            None => self.root_from(self.triangle().view(), Source::Qr),
        })
    }

    /// Whether the rows with weight are so few that they serve as they are.
    fn is_short(&self) -> bool {
        self.dual
            || self.problem.observations()
                <= self.problem.a.ncols() + usize::from(self.problem.a.means().is_some())
    }

    fn explicit_root(&self, rows: &WeightedRows<'_>) -> Root {
        let a = self.problem.a;
        let exponent =
            nearest_exponent(rows.log_norms(&a).into_iter().fold(f64::NEG_INFINITY, f64::max)).unwrap_or(0);
        let source = Source::Rows(a.means().map(|_| rows.live(0..a.nrows()).1.into()));
        Root { matrix: rows.read(a, 0..a.nrows(), |_| exponent), exponent, source }
    }

    /// The triangle of the Gram matrix, if that is well conditioned.
    fn cholesky_root(&self) -> Option<(Array2<f64>, Source)> {
        let sizes = self.gram().diag().sqrt();
        let unit = self.gram() / &sizes / sizes.view().insert_axis(Axis(1));
        let (size, entry_error) = (one_norm(&unit), entry_error(sizes.len()));
        let triangle = size.is_finite().then(|| self.problem.backend.cholesky(unit).ok())??;
        let inverse = Preconditioner::definite(
            Box::new(Triangular(triangle.clone())),
            Array1::ones(sizes.len()).view(),
        );
        let inverse_error = entry_error * size * inverse.inverse_norm;
        (inverse_error <= GRAM_TOLERANCE)
            .then(|| (triangle * sizes, Source::Gram(entry_error, inverse_error)))
    }

    fn root_from(&self, prescaled: ArrayView2<'_, f64>, source: Source) -> Root {
        let top =
            nearest_exponent(self.data_logs.iter().copied().fold(f64::NEG_INFINITY, f64::max)).unwrap_or(0);
        let factors: Array1<f64> =
            self.prescale.iter().map(|e| times_power_of_two(1.0, (-e - top).min(MAX_EXPONENT))).collect();
        Root { matrix: &prescaled * &factors, exponent: top + self.weight_exponent() / 2, source }
    }

    /// ‖√W·(Ax − y)‖ for each column, from the Gram matrix unless too much cancels there.
    pub(crate) fn residual_norms(
        &self,
        x: ArrayView2<'_, f64>,
        y: &Targets<'_>,
        cross: Option<&Cross>,
    ) -> Array1<f64> {
        let from_gram = |cross: &Cross| {
            let u = Array2::from_shape_fn(x.dim(), |(j, k)| {
                times_power_of_two(x[(j, k)], cross.gains[k] - self.prescale[j])
            });
            let change =
                ((matmul(self.gram().view(), u.view()) - 2.0 * &cross.values) * &u).sum_axis(Axis(0));
            let terms = column_norms(&(u * self.gram().diag().sqrt().insert_axis(Axis(1))));
            let norm = |(k, (log, &gain)): (usize, (&f64, &i32))| {
                let size = (log - log.floor()).exp2();
                let size =
                    if log.is_finite() { times_power_of_two(size, log.floor() as i32 + gain) } else { 0.0 };
                let square = size * size + change[k];
                let error =
                    (entry_error(x.nrows()) + f64::EPSILON * log.abs().min(1e3)) * (size + terms[k]).powi(2);
                (error <= 1e-10 * square && square.is_finite())
                    .then(|| times_power_of_two(square.sqrt(), self.weight_exponent() / 2 - gain))
            };
            cross.log_norms.iter().zip(&cross.gains).enumerate().map(norm).collect::<Option<_>>()
        };
        cross.and_then(from_gram).unwrap_or_else(|| residual_norms(&self.problem, x, y))
    }
}

fn target_exponents(log_norms: impl IntoIterator<Item = f64>) -> Vec<i32> {
    log_norms.into_iter().map(|log| nearest_exponent(log).unwrap_or(NOTHING)).collect()
}
