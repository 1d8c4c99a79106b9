//! Compresses a least-squares problem to at most n rows without changing its objective. For √W·A = QF, ‖√W·(Ax − y)‖² =
//! ‖Fx − Qᵀ√W·y‖² + a constant (Björck 1996, §1.3).

use crate::backend::{Triangular, matmul, solve_upper, solve_upper_transposed, stacked};
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{Preconditioner, entry_error};
use crate::system::{Design, NormalRhs, WeightedRows, residual_norms};

/// ‖y‖² − 2xᵀAᵀy + xᵀAᵀAx replaces a pass over the rows if its relative error is at most this.
const SQUARE_TOLERANCE: f64 = 1e-10;

/// The Gram matrix is used only if the relative error of its inverse is at most this.
const GRAM_TOLERANCE: f64 = 1e-8;
/// No column is scaled below 2 to this power, relative to the longest. No statistic depends on the size of so small a
/// column, but one that underflowed would be mistaken for a column of zeros.
const LEAST_COLUMN: i32 = -1000;
/// The exponent of a target that is zero.
pub(crate) const ZERO_TARGET_EXPONENT: i32 = -1200;

/// F with FᵀF·4^`exponent` = AᵀWA.
#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub matrix: Array2<f64>,
    pub exponent: i32,
    pub source: RootKind,
    /// If there is a basis B, then F is a root of A·B instead.
    pub basis: Option<Basis>,
}

/// A basis B of the unknowns in which √W·A·B, formed in extended precision, has nearly orthogonal columns. Rounding
/// those columns then loses no accuracy, however ill conditioned A is.
#[derive(Clone, Debug)]
pub(crate) struct Basis {
    /// The vectors, ordered by the increasing size of the data relative to the penalty.
    pub vectors: Array2<f64>,
    /// The number of trailing vectors that are not penalised.
    pub free: usize,
    /// For each column of F, the norm at which its rounding error would equal that of the product in extended
    /// precision.
    pub floors: Array1<f64>,
}

impl Root {
    pub fn new(matrix: Array2<f64>, exponent: i32, source: RootKind) -> Self {
        Self { matrix, exponent, source, basis: None }
    }

    /// Returns, for each column, the size to which its rounding error is relative.
    pub fn sizes(&self) -> Array1<f64> {
        self.basis.iter().fold(column_norms(&self.matrix), |sizes, basis| sizes + &basis.floors)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum RootKind {
    /// The Cholesky factor of the Gram matrix, with the relative errors of that matrix's entries and of its inverse.
    Gram { entry_error: f64, inverse_error: f64 },
    /// Any other triangle.
    Qr,
    /// F consists of the rows of positive weight. If they are centred, the columns of F are orthogonal to this vector.
    Rows(Option<Array1<f64>>),
}

/// ‖√W·(Ax − yₖ)‖² = ‖2^`root.exponent`·Fx − 2^`exponents[k]`·`targets[k]`‖² + (2^`exponents[k]`·`residual_norms[k]`)².
pub(crate) struct Compressed {
    pub root: Root,
    pub targets: Array2<f64>,
    pub exponents: Vec<i32>,
    pub residual_norms: Array1<f64>,
}

impl Compressed {
    /// Makes the form in which F keeps all the rows, so that no part of y lies outside it.
    pub fn complete(root: Root, targets: Array2<f64>, exponents: Vec<i32>) -> Self {
        Self { root, targets, residual_norms: Array1::zeros(exponents.len()), exponents }
    }
}

impl Design<'_> {
    /// Compresses the problem for the targets `y`. `rhs` is AᵀWy, if that has already been computed.
    pub fn compress(&self, y: &Targets<'_>, rhs: Option<&NormalRhs>) -> Result<Compressed> {
        let m = self.problem.a.nrows();
        let n = self.problem.a.ncols();
        let rows = WeightedRows::of(&self.problem)?;
        if self.is_short() {
            let exponents = norm_exponents(rows.log_norms(&y.values));
            let targets = rows.read(y.values, 0..m, |k| exponents[k]);
            return Ok(Compressed::complete(self.explicit_root(&rows), targets, exponents));
        }
        let rhs = rhs.cloned().unwrap_or_else(|| self.rhs(y));
        let exponents = norm_exponents(rhs.log_norms.iter().map(|log| log + f64::from(rows.exponent())));
        // These factors scale each column of the right-hand side to the units of the root.
        let factors: Array1<f64> = rhs
            .rhs_exponents
            .iter()
            .zip(&exponents)
            .map(|(own, e)| power_of_two(rows.exponent() - e - own))
            .collect();
        // The method by Cholesky computes its residual in the caller's units, so x must be representable in them.
        let fits = |&e: &i32| {
            let is_moderate =
                |log: &f64| (f64::from(e - rows.exponent()) - log).abs() < f64::from(ROOMY_EXPONENT);
            e == ZERO_TARGET_EXPONENT || (e.abs() < ROOMY_EXPONENT && self.data_logs.iter().all(is_moderate))
        };
        let is_solvable = exponents.iter().all(fits) && self.data_logs.iter().all(|log| log.is_finite());
        let Some((triangle, source)) = is_solvable.then(|| self.cholesky_root(GRAM_TOLERANCE)).flatten()
        else {
            let rhs_exponents: Vec<f64> =
                exponents.iter().map(|e| power_of_two(rows.exponent() - e)).collect();
            let mut both = self.with_stack(Some((y.values, &rhs_exponents)), |stack| {
                self.problem.backend.tall_triangle(stack)
            });
            if rhs_exponents.is_empty() {
                both = stacked(both.view(), Array2::zeros((1, n)).view());
            }
            let targets = both.slice(s![..n, n..]).to_owned();
            let residual_norms = both.slice(s![n, n..]).abs();
            return Ok(Compressed {
                root: self.root_from(both.slice(s![..n, ..n]), RootKind::Qr),
                targets,
                exponents,
                residual_norms,
            });
        };
        let mut targets = &rhs.values * &factors;
        solve_upper_transposed(triangle.view(), targets.view_mut());
        let mut x = targets.clone();
        solve_upper(triangle.view(), x.view_mut());
        x.indexed_iter_mut().for_each(|((j, k), x)| {
            *x = scalbn(*x, self.prescale[j] + exponents[k] - rows.exponent());
        });
        let mut residual_norms = self.residual_norms(x.view(), y, Some(&rhs));
        residual_norms
            .iter_mut()
            .zip(&exponents)
            .for_each(|(residual_norms, e)| *residual_norms = scalbn(*residual_norms, -e));
        Ok(Compressed { root: self.root_from(triangle.view(), source), targets, exponents, residual_norms })
    }

    /// Returns the root without any targets. It uses QR, which takes another pass over the data, unless the inverse of
    /// the Gram matrix is accurate to `tolerance`.
    ///
    /// The Gram matrix of dependent columns is not usable at any λ, because rounding would give their null vector a
    /// singular value of √ε, which would enter the standard errors.
    pub fn root(&self, tolerance: f64) -> Result<Root> {
        if self.is_short() {
            return Ok(self.explicit_root(&WeightedRows::of(&self.problem)?));
        }
        Ok(match self.cholesky_root(tolerance) {
            Some((triangle, source)) => self.root_from(triangle.view(), source),
            None => self.root_from(self.triangle().view(), RootKind::Qr),
        })
    }

    /// Whether there are so few rows of positive weight that they serve as the root without compression.
    pub fn is_short(&self) -> bool {
        self.dual
            || self.problem.observations()
                <= self.problem.a.ncols() + usize::from(self.problem.a.means().is_some())
    }

    fn explicit_root(&self, rows: &WeightedRows<'_>) -> Root {
        let a = self.problem.a;
        let logs = rows.log_norms(&a);
        let exponent = nearest_exponent(logs.iter().copied().fold(f64::NEG_INFINITY, f64::max)).unwrap_or(0);
        let of_column =
            |j: usize| nearest_exponent(logs[j]).map_or(exponent, |own| exponent.min(own - LEAST_COLUMN));
        let source = RootKind::Rows(a.means().map(|_| rows.live(0..a.nrows()).1.into()));
        Root::new(rows.read(a, 0..a.nrows(), of_column), exponent, source)
    }

    /// Returns the Cholesky factor of the Gram matrix, if the relative error of its inverse is within `tolerance`. Zero
    /// columns stay zero.
    fn cholesky_root(&self, tolerance: f64) -> Option<(Array2<f64>, RootKind)> {
        let sizes = self.gram().diag().sqrt();
        let divisors = sizes.mapv(|size| size.max(f64::MIN_POSITIVE));
        let mut unit = (self.gram() / &divisors).reversed_axes() / &divisors;
        unit.diag_mut().fill(1.0);
        let size = one_norm(&unit);
        let entry_error = entry_error(sizes.len());
        let triangle = size.is_finite().then(|| self.problem.backend.cholesky(unit).ok())??;
        let inverse = Preconditioner::definite(
            Box::new(Triangular(triangle.clone())),
            Array1::ones(sizes.len()).view(),
        );
        let inverse_error = entry_error * size * inverse.inverse_norm;
        (inverse_error <= tolerance)
            .then(|| (triangle * sizes, RootKind::Gram { entry_error, inverse_error }))
    }

    fn root_from(&self, prescaled: ArrayView2<'_, f64>, source: RootKind) -> Root {
        let top =
            nearest_exponent(self.data_logs.iter().copied().fold(f64::NEG_INFINITY, f64::max)).unwrap_or(0);
        let factors: Array1<f64> =
            self.prescale.iter().map(|e| scalbn(1.0, (-e - top).clamp(LEAST_COLUMN, MAX_EXPONENT))).collect();
        Root::new(&prescaled * &factors, top + self.weight_exponent() / 2, source)
    }

    /// Returns ‖√W·(Ax − y)‖ for each column. It uses the Gram matrix unless that suffers too much cancellation.
    pub fn residual_norms(
        &self,
        x: ArrayView2<'_, f64>,
        y: &Targets<'_>,
        rhs: Option<&NormalRhs>,
    ) -> Array1<f64> {
        let from_gram = |rhs: &NormalRhs| {
            let u = Array2::from_shape_fn(x.dim(), |(j, k)| {
                scalbn(x[(j, k)], rhs.rhs_exponents[k] - self.prescale[j])
            });
            let change = ((matmul(self.gram().view(), u.view()) - 2.0 * &rhs.values) * &u).sum_axis(Axis(0));
            let terms = column_norms(&(u * self.gram().diag().sqrt().insert_axis(Axis(1))));
            let norm = |(k, (log, &rhs_exponent)): (usize, (&f64, &i32))| {
                let size = (log - log.floor()).exp2();
                let size =
                    if log.is_finite() { scalbn(size, log.floor() as i32 + rhs_exponent) } else { 0.0 };
                let square = size * size + change[k];
                let error =
                    (entry_error(x.nrows()) + f64::EPSILON * log.abs().min(1e3)) * (size + terms[k]).powi(2);
                (error <= SQUARE_TOLERANCE * square && square.is_finite())
                    .then(|| scalbn(square.sqrt(), self.weight_exponent() / 2 - rhs_exponent))
            };
            rhs.log_norms.iter().zip(&rhs.rhs_exponents).enumerate().map(norm).collect::<Option<_>>()
        };
        rhs.and_then(from_gram)
            .unwrap_or_else(|| residual_norms(&self.problem, x.mapv(TripleDouble::from).view(), y))
    }

    /// Estimates the size of the terms in the product √W·A·`x`.
    pub fn product_terms(&self, x: ArrayView1<'_, f64>) -> f64 {
        // In the dual form the logarithms are those of the norms of the rows, and the largest is used for every column.
        let longest = self.data_logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let term = |(j, x): (usize, &f64)| {
            let log = if self.dual { longest } else { self.data_logs[j] };
            (log + x.abs().log2() + f64::from(self.weight_exponent()) / 2.0).exp2()
        };
        x.iter().enumerate().map(term).fold(0.0, f64::hypot)
    }
}

/// Returns the exponent of the power of two nearest to each norm, given log₂ of the norms.
pub(crate) fn norm_exponents(log_norms: impl IntoIterator<Item = f64>) -> Vec<i32> {
    log_norms.into_iter().map(|log| nearest_exponent(log).unwrap_or(ZERO_TARGET_EXPONENT)).collect()
}
