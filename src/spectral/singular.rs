//! The λ at which A + λL is singular, which are the negatives of the eigenvalues of L⁻¹A.

use num_complex::Complex64;

use super::pencil::Pencil;
use crate::backend::{Backend, balanced, strong_components};
use crate::kernel::ScaledMatrix;
use crate::prelude::*;
use crate::problem::{Shifted, ShiftedSystem, Targets};
use crate::refine::DirectSolver;
use crate::system::{Balance, ShiftedMatrix};

/// Rounding splits an eigenvalue of multiplicity k by ε^(1/k), which is this at k = 8.
const WIDEST_SPLIT: f64 = 1e-2;
/// If no entry of X exceeds this, the conditioning of L costs the eigenvalues at most about three digits.
const WELL_CONDITIONED: f64 = 10.0;

impl<T: Scalar> Shifted<'_, T> {
    /// The spectral radius λ₀ = ρ(L⁻¹A). A + λL is invertible for every |λ| > λ₀, and that is also
    /// where [`Neumann::perturbation`](crate::Neumann::perturbation) converges.
    ///
    /// It is computed from the eigenvalues, so it is as sensitive as they are. An eigenvalue in a Jordan block of order
    /// k has only 16/k digits.
    ///
    /// # Errors
    ///
    /// If A or L is invalid, or L is singular.
    ///
    /// # Example: a rotation, which no real shift makes singular
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::Shifted;
    ///
    /// let a = array![[0.0, -2.0], [2.0, 0.0]];
    /// assert!((Shifted::new(&a).invertible_above()? - 2.0).abs() < 1e-14);
    /// assert!(Shifted::new(&a).singular_lambdas()?.is_empty());
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn invertible_above(&self) -> Result<f64> {
        spectral_radius(&self.system()?)
    }

    /// The real λ at which A + λL is singular, in increasing order. Values that agree to within rounding appear once.
    ///
    /// # Errors
    ///
    /// If A or L is invalid, or L is singular.
    ///
    /// # Example: the shifts to avoid
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::Shifted;
    ///
    /// let a = array![[1.0, 5.0], [0.0, -3.0]];
    /// assert_eq!(Shifted::new(&a).singular_lambdas()?, array![-1.0, 3.0]);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn singular_lambdas(&self) -> Result<Array1<f64>> {
        singular_lambdas(&self.system()?)
    }
}

pub(crate) fn spectral_radius(system: &ShiftedSystem<'_>) -> Result<f64> {
    Ok(blocks(system)?.iter().map(|block| radius(&block.values)).fold(0.0, f64::max))
}

fn radius(values: &[Complex64]) -> f64 {
    values.iter().map(|value| value.norm()).fold(0.0, f64::max)
}

fn singular_lambdas(system: &ShiftedSystem<'_>) -> Result<Array1<f64>> {
    // Each λ is paired with the distance by which rounding in its own block can move it.
    let mut lambdas = Vec::new();
    for Block { quotient, values } in blocks(system)? {
        let size = radius(&values).max(max_abs(&quotient));
        let rounding = eigenvalue_rounding(values.len(), f64::EPSILON);
        // Rounding splits a real eigenvalue of multiplicity k into complex ones at a distance of about ε^(1/k).
        let is_split = |value: &Complex64| {
            value.im > 0.0
                && value.im <= WIDEST_SPLIT * size
                && distance_to_singular(system, &quotient, value.re, size) <= rounding
        };
        let real = values.iter().filter(|value| value.im == 0.0 || is_split(value));
        let resolution = rounding * radius(&values);
        lambdas.extend(real.map(|value| (0.0 - value.re, resolution)));
    }
    lambdas.sort_by(|a, b| a.0.total_cmp(&b.0));
    lambdas.dedup_by(|next, kept| next.0 - kept.0 <= next.1.min(kept.1));
    Ok(lambdas.into_iter().map(|(lambda, _)| lambda).collect())
}

/// Estimates the least singular value of (`quotient` − `value`·I)/`size` by inverse iteration.
fn distance_to_singular(system: &ShiftedSystem<'_>, quotient: &Array2<f64>, value: f64, size: f64) -> f64 {
    let mut matrix = quotient / size;
    matrix.diag_mut().map_inplace(|entry| *entry -= value / size);
    let Some(inverse) = system.backend.lu(matrix) else { return 0.0 };
    let mut vector = Array2::from_shape_fn((quotient.nrows(), 1), |(i, _)| (1.0 + i as f64).sin());
    inverse.apply(&mut vector);
    vector /= one_norm(&vector);
    inverse.apply_transposed(&mut vector);
    Some(one_norm(&vector)).filter(|growth| growth.is_finite()).map_or(0.0, f64::recip)
}

/// A diagonal block of L⁻¹A in block triangular form, balanced, and its eigenvalues.
struct Block {
    quotient: Array2<f64>,
    values: Vec<Complex64>,
}

fn blocks(system: &ShiftedSystem<'_>) -> Result<Vec<Block>> {
    system.check_entries()?;
    let a = system.a.to_array();
    let l = system.l.map(Matrix::to_array);
    let backend = system.backend;
    // The pattern is taken from A and L, since rounding would fill the zeros of their quotient.
    let is_edge = |i, j| a[(i, j)] != 0.0 || l.as_ref().is_some_and(|l| l[(i, j)] != 0.0);
    let block = |members: Vec<usize>| {
        let part = |whole: &Array2<f64>| whole.select(Axis(0), &members).select(Axis(1), &members);
        let (a, l) = (part(&a), l.as_ref().map(part));
        let quotient = balanced(l.as_ref().map_or_else(|| Ok(a.clone()), |l| divided(&a, l, backend))?);
        let stored = |matrix| Matrix::dense(matrix).with_epsilon(system.a.epsilon());
        let pair = ShiftedSystem { a: stored(a.view()), l: l.as_ref().map(|l| stored(l.view())), backend };
        let values: Vec<_> = match definite_eigenvalues(&pair) {
            Some(values) => values.iter().map(Complex64::from).collect(),
            None => backend.eigenvalues(quotient.clone())?,
        };
        match radius(&values).is_finite() {
            true => Ok(Block { quotient, values }),
            false => Err(Error::out_of_range("an eigenvalue of L⁻¹A is too large for an f64")),
        }
    };
    strong_components(a.nrows(), is_edge).into_iter().map(block).collect()
}

/// Returns the eigenvalues of L⁻¹A, or `None` unless A is Hermitian and L is positive definite.
///
/// Factoring L gives the eigenvalues an error of ε·κ(L). The pencil (XᵀAX, XᵀLX) has the same eigenvalues for any
/// nonsingular X. With the computed eigenvectors as X, and the products in extended precision, κ(XᵀLX) is about 1.
fn definite_eigenvalues(system: &ShiftedSystem<'_>) -> Option<Array1<f64>> {
    let pencil = Pencil::of_system(system).ok()?;
    // The vectors are normalised by a multiple of L whose entries are near 1, so ‖X‖² is about κ(L).
    let Some(l) = system.l.filter(|_| max_abs(&pencil.vectors) > WELL_CONDITIONED) else {
        return Some(pencil.eigenvalues());
    };
    let [a, l] = [system.a, l].map(|matrix| ScaledMatrix::from(matrix).congruence(&pencil.vectors));
    let pair = ShiftedSystem { a: Matrix::dense(a.view()), l: Some(Matrix::dense(l.view())), ..*system };
    Some(pair.check_entries().and_then(|()| Pencil::of_system(&pair)).ok()?.eigenvalues())
}

/// L⁻¹A.
fn divided(a: &Array2<f64>, l: &Array2<f64>, backend: Backend) -> Result<Array2<f64>> {
    let only_l = ShiftedSystem { a: Matrix::dense(l.view()), l: None, backend };
    let (scaled, matrix) = ShiftedMatrix::new(only_l, 0.0, Balance::Largest)?;
    let columns = Targets::unchecked(Matrix::vectors(a.view()));
    let tolerance = 1e-12;
    let solved = scaled.refining(backend.qr(&matrix)).map(|solver| solver.solve(&columns, None, tolerance));
    solved.filter(|solved| solved.error <= tolerance).map(|solved| solved.x).ok_or_else(|| {
        invalid!(
            "l",
            "is singular to working precision, so A + λL may be singular at every λ; L must be invertible"
        )
    })
}
