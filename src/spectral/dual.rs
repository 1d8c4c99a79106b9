//! The modes of a wide problem with a diagonal penalty D, from the eigenvalues of K = √W·A·D⁺·Aᵀ·√W. A is not copied.
//!
//! Let QR be the factorisation of the intercept and the unpenalised columns. The multipliers α are orthogonal to Q, and
//! solve (K + λI)α + QRc = √W·y together with the unpenalised coefficients c. The other coefficients are D⁺Aᵀ√W·α
//! (Wahba 1990, §1.3).
//!
//! Forming K squares the condition number, so every result has an error bound. If that is too large, the caller uses
//! the SVD.

use ndarray::concatenate;

use super::gsvd::{BACKWARD_ERROR, Gsvd, RoundingErrors, with_free_modes};
use crate::backend::{inverse_upper, matmul, matmul_serial};
use crate::kernel::StackedRows;
use crate::matrix::CACHED_ENTRIES;
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;
use crate::problem::Regression;
use crate::refine::entry_error;
use crate::system::WeightedRows;

/// Projecting out Q centres K accurately enough if the uncentred squares are at most this many times the centred ones.
const MILD_MEANS: f64 = 16.0;
/// The most by which nearly dependent unpenalised columns may magnify a rounding error.
const MAX_MAGNIFICATION: f64 = 1e4;
/// The error of a product with A, in units of the unit roundoff times ‖A‖ in the Frobenius norm.
const PRODUCT_ROUNDINGS: f64 = 4.0;
/// λ is kept above this many times the rounding of K.
const LEAST_SHIFT: f64 = 100.0;

pub(crate) struct DualModes<'a> {
    pub modes: Gsvd,
    /// A, which is centred only if its means are too large for the projection to remove.
    a: Matrix<'a>,
    /// The rows of positive weight, and the square roots of their weights.
    live: Vec<usize>,
    roots: Array2<f64>,
    /// D⁺.
    reciprocals: Array1<f64>,
    free: FreeColumns,
    /// QᵀK.
    coupling: Array2<f64>,
    /// The error of K in the 2-norm, and the root of its trace.
    noise: f64,
    size: f64,
}

struct FreeColumns {
    places: Vec<usize>,
    /// Q, with any intercept first.
    basis: Array2<f64>,
    /// The rows of R⁻¹ that belong to the columns, without that of the intercept.
    inverse: Array2<f64>,
    /// An estimate of the condition number of those columns, after each is scaled to norm 1.
    magnification: f64,
}

impl FreeColumns {
    fn new(
        problem: &Regression<'_>,
        places: Vec<usize>,
        live: &[usize],
        roots: &Array2<f64>,
    ) -> Option<Self> {
        let first = usize::from(problem.a.means().is_some());
        let count = first + places.len();
        let mut columns = (count < live.len()).then(|| Array2::ones((live.len(), count)))?;
        for (k, &j) in places.iter().enumerate() {
            columns
                .column_mut(first + k)
                .assign(&problem.a.columns(j..j + 1).to_array().column(0).select(Axis(0), live));
        }
        columns *= roots;
        let sizes = column_norms(&columns);
        let mut basis = columns / &sizes;
        let mut inverse = Array2::eye(count);
        // The second pass restores the orthogonality that the first has lost.
        for _ in 0..2 {
            let rotation = max_abs(&basis)
                .is_finite()
                .then(|| inverse_upper(problem.backend.triangle(basis.clone(), count, false).view()))?;
            (basis, inverse) =
                (matmul(basis.view(), rotation.view()), matmul(inverse.view(), rotation.view()));
        }
        let magnification = worst(max_abs(&inverse), 1.0);
        let inverse = (inverse / sizes.insert_axis(Axis(1))).slice_move(s![first.., ..]);
        (magnification <= MAX_MAGNIFICATION).then_some(Self { places, basis, inverse, magnification })
    }
}

impl<'a> DualModes<'a> {
    /// Returns `None` if the penalty is not diagonal, if the data is complex, if there is a prior, or if the numbers
    /// are not finite or would need scaling.
    pub fn new(problem: Regression<'a>) -> Option<Self> {
        let (m, n) = (problem.a.nrows(), problem.a.ncols());
        let diagonal = match problem.penalty {
            _ if problem.a.parts() > 1 || problem.prior.is_some() => return None,
            Form::Identity => Array1::ones(n),
            Form::Diagonal(d) => d.to_array().remove_axis(Axis(1)),
            form => ScaledPenalty::unscaled(form, 1.0, n).diagonal()?.into(),
        };
        let rows = WeightedRows::of(&problem).ok()?;
        let (live, roots) = rows.live(0..m);
        let roots = (Array1::from(roots) * power_of_two(rows.exponent())).insert_axis(Axis(1));
        if !roots.iter().chain(&diagonal).all(|&entry| entry == 0.0 || is_ordinary(entry)) {
            return None;
        }
        let free =
            FreeColumns::new(&problem, (0..n).filter(|&j| diagonal[j] == 0.0).collect(), &live, &roots)?;
        let reciprocals = diagonal.mapv(|entry| if entry == 0.0 { 0.0 } else { entry.recip() });
        let squares = |row: Matrix<'_>| row.to_array().row(0).pow2().dot(&reciprocals);
        let first = problem.a.rows(live[0]..live[0] + 1);
        let is_mild = squares(first.centred(None)) <= MILD_MEANS * squares(first);
        let a = if is_mild { problem.a.centred(None) } else { problem.a };

        let factors = |columns: std::ops::Range<usize>| reciprocals.slice(s![columns]).sqrt().to_vec();
        let row_scale = (!matches!(problem.penalty, Form::Identity)).then_some(&factors as _);
        let mut kernel = StackedRows { matrix: a.t(), column_scale: None, targets: None, row_scale }
            .gram_without_tiny()
            .matrix;
        if !max_abs(&kernel).is_finite() {
            return None;
        }
        if problem.weights.is_some() {
            kernel = kernel.select(Axis(0), &live).select(Axis(1), &live) * &roots * roots.t();
        }
        let trace = Some(kernel.diag().sum()).filter(|&trace| is_ordinary(trace))?;
        // Form (I − QQᵀ)K(I − QQᵀ) − s·QQᵀ for some s > 0, so that the eigenvectors of the least eigenvalues span Q.
        let q = &free.basis;
        let count = free.basis.ncols();
        let coupling = matmul(q.t(), kernel.view());
        let inner =
            matmul(coupling.view(), q.view()) - Array2::<f64>::eye(count) * (trace / live.len() as f64);
        let half = matmul(q.view(), (&coupling - matmul(inner.view(), q.t()) / 2.0).view());
        Zip::from(&mut kernel).and(&half).and(half.t()).for_each(|entry, left, right| *entry -= left + right);
        let pairs = problem.backend.eigh(kernel).ok()?;
        let values = pairs.values.slice(s![count..;-1]);
        let vectors = pairs.vectors.slice(s![.., count..;-1]);
        // The eigensolver's error is relative to the largest eigenvalue. The rounding of Q adds an error relative to
        // what is projected out.
        let top = max_abs(&values).max(trace / live.len() as f64);
        let noise =
            (entry_error(live.len()) * top + 8.0 * ROUNDOFF * (top * trace).sqrt()) * free.magnification;
        let free_count = free.places.len();
        let total = free_count + values.len();
        let modes = Gsvd {
            floor: if values.iter().all(|&value| value > LEAST_SHIFT * noise) {
                0.0
            } else {
                LEAST_SHIFT * noise
            },
            errors: RoundingErrors {
                data: Array1::from_elem(total, BACKWARD_ERROR * free.magnification),
                values: with_free_modes(free_count, 0.0, Array1::from_elem(values.len(), noise)),
                penalty: Array1::zeros(total),
                ..RoundingErrors::default()
            },
            values: with_free_modes(
                free_count,
                f64::INFINITY,
                values.mapv(|value| if value > noise { value } else { 0.0 }),
            ),

            left: concatenate![Axis(1), q.slice(s![.., count - free_count..]), vectors],
            right: Array2::zeros((0, total)),
            ..Gsvd::default()
        };
        Some(Self { modes, a, live, roots, reciprocals, free, coupling, noise, size: trace.sqrt() })
    }

    /// Returns √W·`y` on the rows of positive weight.
    pub fn weighted(&self, y: &Array2<f64>) -> Array2<f64> {
        y.select(Axis(0), &self.live) * &self.roots
    }

    /// Returns a range of columns for each thread, and the width of a block that stays in cache.
    fn runs(&self, vectors: usize) -> (Vec<std::ops::Range<usize>>, usize) {
        let (m, n) = (self.a.nrows(), self.a.ncols());
        let width = if self.a.direct().is_some() {
            16 * CACHED_ENTRIES / vectors.max(1)
        } else {
            4 * CACHED_ENTRIES / m
        };
        (threads::split(n, 8, threads::count(m as f64 * n as f64 * (4 + vectors) as f64)), width.max(64))
    }

    /// Returns α and x for the weighted right-hand sides `b`, each with its own λ.
    fn step(&self, b: &Array2<f64>, lambdas: &[f64]) -> (Array2<f64>, Array2<f64>) {
        let first = self.free.places.len();
        let u = self.modes.left.slice(s![.., first..]);
        let values = self.modes.values.slice(s![first..]);
        let mut along = matmul(u.t(), b.view());
        along.indexed_iter_mut().for_each(|((j, k), entry)| *entry /= values[j] + lambdas[k]);
        let alpha = matmul(u, along.view());
        let mut spread = Array2::zeros((self.a.nrows(), b.ncols()));
        self.live
            .iter()
            .zip((&alpha * &self.roots).rows())
            .for_each(|(&i, row)| spread.row_mut(i).assign(&row));
        let mut x = Array2::zeros((self.a.ncols(), b.ncols()));
        let (runs, width) = self.runs(b.ncols());
        let parts = x.axis_chunks_iter_mut(Axis(0), runs[0].len()).zip(runs).collect();
        threads::map(parts, |(mut x, run): (ArrayViewMut2<'_, f64>, std::ops::Range<usize>)| {
            let mut scratch = Vec::new();
            for (mut x, columns) in x.axis_chunks_iter_mut(Axis(0), width).zip(threads::blocks(run, width)) {
                let product = matmul_serial(spread.t(), self.a.columns(columns.clone()).read(&mut scratch));
                let factors = self.reciprocals.slice(s![columns, ndarray::NewAxis]);
                Zip::from(&mut x)
                    .and(product.t())
                    .and_broadcast(factors)
                    .for_each(|x, sum, factor| *x = sum * factor);
            }
        });
        let rest = matmul(self.free.basis.t(), b.view()) - matmul(self.coupling.view(), alpha.view());
        let of_free = matmul(self.free.inverse.view(), rest.view());
        self.free.places.iter().zip(of_free.rows()).for_each(|(&j, row)| x.row_mut(j).assign(&row));
        (alpha, x)
    }

    /// √W·A·`x`.
    fn fitted(&self, x: &Array2<f64>) -> Array2<f64> {
        let (runs, width) = self.runs(x.ncols());
        let zeros = || Array2::<f64>::zeros((self.a.nrows(), x.ncols()).f());
        let parts = threads::map(runs, |run| {
            let mut scratch = Vec::new();
            threads::blocks(run, width).fold(zeros(), |sum, columns| {
                sum + matmul_serial(
                    self.a.columns(columns.clone()).read(&mut scratch),
                    x.slice(s![columns, ..]),
                )
            })
        });
        self.weighted(&parts.into_iter().fold(zeros(), |sum, part| sum + part))
    }

    /// Bounds the change of x when the equations for α change by a vector of norm `change`, and √D·x by one of norm
    /// `rounding`.
    fn moved(&self, lambda: f64, change: f64, rounding: f64) -> f64 {
        let values = self.modes.values.slice(s![self.free.places.len()..]);
        let gain = values.fold(0.0, |top, value| {
            worst(top, (value + self.noise).sqrt() / (value + lambda - self.noise).max(0.0))
        });
        let of_z = gain * change + rounding;
        let rows = self.free.basis.ncols() - self.free.places.len()..;
        // The unpenalised coefficients change to compensate for both.
        let reach = matmul(self.coupling.slice(s![rows.clone(), ..]), self.free.basis.slice(s![.., rows]))
            .diag()
            .sum()
            .abs()
            .sqrt();
        of_z * max_abs(&self.reciprocals).sqrt() + norm(&self.free.inverse) * (change + reach * of_z)
    }

    /// Returns x for each column of `y` at its own λ, and a bound on its relative error. If the bound exceeds
    /// `tolerance`, one step of refinement with products by A reduces it from about ε·κ² to ε·κ.
    pub fn solve(&self, y: Matrix<'_>, lambdas: &[f64], tolerance: f64) -> (Array2<f64>, Array1<f64>) {
        let b = self.weighted(&y.to_array());
        let (alpha, mut x) = self.step(&b, lambdas);
        let of_b = column_norms(&b);
        let of_alpha = column_norms(&alpha);
        let product = PRODUCT_ROUNDINGS * ROUNDOFF * self.size;
        let of_x = column_norms(&x);
        let errors = |change: &dyn Fn(usize) -> f64| {
            Array1::from_shape_fn(lambdas.len(), |k| {
                let change = change(k) + BACKWARD_ERROR * self.free.magnification * of_b[k];
                let error = self.moved(lambdas[k], change, product * of_alpha[k]);
                if of_b[k] == 0.0 || (is_ordinary(of_b[k]) && is_ordinary(of_x[k])) {
                    relative_error(error, of_x[k] - error)
                } else {
                    f64::INFINITY
                }
            })
        };
        let first = errors(&|k| self.noise * of_alpha[k]);
        if max_abs(&first) <= tolerance {
            return (x, first);
        }
        // The product with A also has rounding errors from the unpenalised columns.
        let sizes: Vec<f64> = self
            .free
            .places
            .iter()
            .map(|&j| norm(&self.weighted(&self.a.columns(j..j + 1).to_array())))
            .collect();
        let of_z = scaled_norms(
            &self.reciprocals.mapv(|entry| if entry > 0.0 { entry.recip().sqrt() } else { 0.0 }),
            &x,
        );
        let of_free = scaled_norms(&aview1(&sizes), &x.select(Axis(0), &self.free.places));
        let rounding = |k: usize| product * of_z[k] + PRODUCT_ROUNDINGS * ROUNDOFF * of_free[k];
        if errors(&rounding)
            .iter()
            .zip(&first)
            .all(|(&floor, &first)| floor > tolerance || first <= tolerance)
        {
            return (x, first);
        }
        let (correction, change) = self.step(&(b - self.fitted(&x) - &alpha * &aview1(lambdas)), lambdas);
        x += &change;
        let of_correction = column_norms(&correction);
        (x, errors(&|k| rounding(k) + self.noise * of_correction[k]))
    }
}
