//! BiCGSTAB (van der Vorst 1992) as the inverse of a sparse unsymmetric matrix H, preconditioned by its diagonal.
//!
//! Each solve ends with a true residual of at most η·‖b‖. It is then exact for a matrix within η·‖H‖ of H. That is a
//! backward error like that of a factorisation, so the result is refined and checked in the same way.

use super::driver::{KrylovRun, Recurrence, is_too_slow};
use crate::backend::Inverse;
use crate::kernel::Matvec;
use crate::matrix::Csr;
use crate::numeric::threads::{ENTRY_COST, Workspaces};
use crate::prelude::*;
use crate::system::{combine, length, normalize};

/// The relative residual η. One step of refinement then suffices, and a run can reach it up to κ(H) = 10⁵.
const RESIDUAL_GOAL: f64 = 1e-10;
/// The products in a whole solve, for each step of one run. A step takes two products, and there are four runs: two
/// probes, the solution and its correction.
const PRODUCTS_PER_STEP: usize = 8;
/// The rate of convergence is judged only after the limit on the steps divided by this, because convection makes a run
/// stagnate at first.
const VERDICT_DIVISOR: usize = 4;
/// The updated residual drifts from the true one, so a run restarts from the true residual up to this many times.
const MAX_RESTARTS: usize = 3;

pub(crate) struct BicgstabInverse {
    entries: Csr,
    /// The reciprocals of the diagonal.
    jacobi: Vec<f64>,
    /// H and Hᵀ, each times diag(`jacobi`). Parallel runs need separate copies.
    preconditioned: [Workspaces<Matvec<'static>>; 2],
    /// The most steps for one solve.
    limit: usize,
}

impl BicgstabInverse {
    /// Makes an inverse that spends at most `products` products on a whole solve. Returns `None` if the diagonal has a
    /// zero.
    pub fn new(entries: Csr, products: usize) -> Option<Self> {
        let reciprocal = |entry: f64| entry.is_normal().then(|| entry.recip());
        let jacobi = entries.diagonal_entries().into_iter().map(reciprocal).collect::<Option<_>>()?;
        let preconditioned = [(); 2].map(|()| Workspaces::default());
        Some(Self { entries, jacobi, preconditioned, limit: products / PRODUCTS_PER_STEP })
    }

    /// Returns a bound on η·‖H‖, using ‖H‖₂² ≤ ‖H‖₁·‖H‖∞.
    pub fn backward_error(&self) -> f64 {
        let [mut rows, mut columns] = [(); 2].map(|()| Array1::zeros(self.jacobi.len()));
        self.entries.for_each_entry(|i, j, value| {
            rows[i] += value.abs();
            columns[j] += value.abs();
        });
        RESIDUAL_GOAL * (max_abs(&rows) * max_abs(&columns)).sqrt()
    }

    /// Solves for each column in place. A column whose run fails becomes NaN, which refinement reports as a failure.
    fn solve(&self, vectors: &mut Array2<f64>, is_transposed: bool) {
        let precondition = || {
            let mut matrix = if is_transposed { self.entries.transposed() } else { self.entries.clone() };
            matrix.values.iter_mut().zip(&matrix.indices).for_each(|(value, &j)| *value *= self.jacobi[j]);
            matrix.into()
        };
        let matrices = &self.preconditioned[usize::from(is_transposed)];
        let solve_column = |mut vector: ndarray::ArrayViewMut1<'_, f64>| {
            let size = norm(&vector);
            let mut side = vector.to_vec();
            normalize(&mut side, size);
            let run = || matrices.with(precondition, |matrix| self.run(matrix, &side));
            match size.is_finite().then(run).flatten() {
                Some(z) => vector.assign(&(Array1::from(z) * aview1(&self.jacobi) * size)),
                None => vector.fill(f64::NAN),
            }
        };
        let columns = vectors.axis_iter_mut(Axis(1));
        // A solve takes at least some dozens of products.
        match threads::count(ENTRY_COST.powi(2) * self.entries.values.len() as f64) {
            1 => columns.for_each(solve_column),
            _ => drop(threads::in_pool(|| threads::map(columns.collect(), solve_column))),
        }
    }

    /// Solves for a right-hand `side` of norm 1 or 0.
    fn run(&self, matrix: &mut Matvec<'_>, side: &[f64]) -> Option<Vec<f64>> {
        let mut z = vec![0.0; side.len()];
        let mut residual = side.to_vec();
        let mut limit = self.limit;
        for _ in 0..=MAX_RESTARTS {
            let first = length(&residual);
            if first <= RESIDUAL_GOAL {
                return Some(z);
            }
            let mut recurrence = BicgstabRecurrence::new(residual);
            let mut run = KrylovRun::new(&mut *matrix, &mut recurrence, &mut z, first);
            let aim = RESIDUAL_GOAL / 2.0;
            let mut least = first;
            let stops = |run: &mut KrylovRun<'_, _, _>| {
                least = least.min(run.residual);
                let is_hopeless = run.steps > limit / VERDICT_DIVISOR
                    && is_too_slow(run.steps, first / least, first / aim, limit);
                Ok(least <= aim || is_hopeless || !run.residual.is_finite())
            };
            run.drive(limit, stops).ok().filter(|_| least <= aim)?;
            limit -= run.steps;
            residual = recurrence.residual;
            matrix.multiply(false, &z, &mut residual);
            combine(-1.0, &mut residual, 1.0, side);
        }
        None
    }
}

impl Inverse for BicgstabInverse {
    fn apply(&self, vectors: &mut Array2<f64>) {
        self.solve(vectors, false);
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        self.solve(vectors, true);
    }
}

struct BicgstabRecurrence {
    residual: Vec<f64>,
    /// The shadow residual. It has a random part, because the usual choice, the first residual, breaks down on some
    /// structured problems.
    shadow: Vec<f64>,
    /// The inner product of the shadow and the residual.
    rho: f64,
    direction: Vec<f64>,
    direction_image: Vec<f64>,
    residual_image: Vec<f64>,
}

impl BicgstabRecurrence {
    fn new(residual: Vec<f64>) -> Self {
        let mut shadow = random_vector(residual.len());
        let size = length(&shadow);
        combine(size.recip(), &mut shadow, 2.0 / length(&residual), &residual);
        let [direction, direction_image, residual_image] = [(); 3].map(|()| residual.clone());
        Self { rho: dot(&shadow, &residual), residual, shadow, direction, direction_image, residual_image }
    }
}

impl Recurrence<Matvec<'_>> for BicgstabRecurrence {
    /// Takes a step of biconjugate gradients, followed by one that minimises the residual.
    fn step(&mut self, matrix: &mut Matvec<'_>, x: &mut [f64]) -> Result<f64> {
        matrix.multiply(false, &self.direction, &mut self.direction_image);
        let alpha = self.rho / dot(&self.shadow, &self.direction_image);
        combine(1.0, x, alpha, &self.direction);
        combine(1.0, &mut self.residual, -alpha, &self.direction_image);

        matrix.multiply(false, &self.residual, &mut self.residual_image);
        let image_square = dot(&self.residual_image, &self.residual_image).max(f64::MIN_POSITIVE);
        let omega = dot(&self.residual_image, &self.residual) / image_square;
        combine(1.0, x, omega, &self.residual);
        combine(1.0, &mut self.residual, -omega, &self.residual_image);

        let rho = dot(&self.shadow, &self.residual);
        let beta = rho / std::mem::replace(&mut self.rho, rho) * alpha / omega;
        combine(1.0, &mut self.direction, -omega, &self.direction_image);
        combine(beta, &mut self.direction, 1.0, &self.residual);
        Ok(length(&self.residual))
    }
}
