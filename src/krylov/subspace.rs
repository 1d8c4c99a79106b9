//! The problem for one right-hand side, projected on a few vectors V.
//!
//! If V holds the solutions at some values of λ, it spans a rational Krylov space (Ruhe 1984). The Ritz values of the
//! projected problem are then the nodes of a quadrature rule that gives yᵀ(I − H)y and its derivative exactly at each
//! of those λ, and accurately between them. The error of the rule is quadratic in the errors of the solutions.
//!
//! All quantities are in the units of the [`OperatorSystem`], and λ is relative to the value for which that was made.

use crate::backend::Backend;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::spectral::{Gsvd, Pencil, Root, RootKind, filter};
use crate::system::{OperatorSystem, combine, length, normalize};

/// A vector counts as dependent if Gram–Schmidt leaves less than this share of its norm.
const DEPENDENT: f64 = 1e-13;

/// The QR factorisation of the vectors that have been added.
#[derive(Default)]
struct Orthonormal {
    columns: Vec<Vec<f64>>,
    triangle: Array2<f64>,
}

/// Returns `matrix` with one more `column` and one more row. The row is the transpose of the column if `is_symmetric`,
/// and otherwise zero left of the diagonal.
fn bordered(matrix: &Array2<f64>, column: &[f64], is_symmetric: bool) -> Array2<f64> {
    let last = matrix.nrows();
    Array2::from_shape_fn((last + 1, last + 1), |(i, j)| match (i == last, j == last) {
        (_, true) => column[i],
        (true, _) => column[j] * f64::from(is_symmetric),
        _ => matrix[(i, j)],
    })
}

impl Orthonormal {
    /// Adds a vector by Gram–Schmidt with reorthogonalisation (Giraud and others 2005). For a dependent vector it adds
    /// a column of zeros, and returns `false`.
    fn push(&mut self, mut vector: Vec<f64>) -> bool {
        let size = length(&vector);
        let mut along = vec![0.0; self.columns.len()];
        for k in (0..along.len()).chain(0..along.len()) {
            let overlap = dot(&self.columns[k], &vector);
            combine(1.0, &mut vector, -overlap, &self.columns[k]);
            along[k] += overlap;
        }
        let new_part =
            Some(length(&vector)).filter(|&new_part| new_part > DEPENDENT * size && new_part.is_normal());
        normalize(&mut vector, new_part.unwrap_or(0.0));
        along.push(new_part.unwrap_or(0.0));
        self.triangle = bordered(&self.triangle, &along, false);
        self.columns.push(vector);
        new_part.is_some()
    }

    fn pop(&mut self) {
        self.columns.pop();
        self.triangle.slice_collapse(s![..-1, ..-1]);
    }
}

/// The Ritz values γ², which are ∞ in the null space of the penalty, and the coefficients of the right-hand side.
#[derive(Default)]
pub(crate) struct RitzModes {
    pub values: Array1<f64>,
    /// The squared coefficients, and the squared norm of the part of the right-hand side outside the subspace.
    pub energies: Array1<f64>,
    pub residual_squares: f64,
    /// The number of modes that each value stands for, if the right-hand side is a vector of random signs.
    pub counts: Array1<f64>,
    /// ‖Dx‖²/(xᵀMx) for the vector x of each mode, where D holds the norms of the columns.
    pub sizes: Array1<f64>,
    /// The part of x in each mode before it is filtered, in the coordinates of V.
    parts: Array2<f64>,
}

pub(crate) struct Subspace {
    pub target: Vec<f64>,
    pub modes: RitzModes,
    /// D·V, where D holds the norms of the columns.
    basis: Orthonormal,
    /// √W·A·V and L·V. If the system has no such roots, the triangles hold VᵀAV, and VᵀMV or VᵀLV, instead.
    data: Orthonormal,
    penalty: Orthonormal,
    /// The coefficients of the target in the columns of `data`, or for a shifted system the pairs of Vᵀy and VᵀLy.
    /// `remainder` is the part of the target outside those columns.
    along: Vec<[f64; 2]>,
    remainder: Vec<f64>,
}

impl Subspace {
    pub fn new(system: &mut OperatorSystem<'_>, target: Vec<f64>) -> Result<Self> {
        let mut subspace = Self {
            modes: RitzModes { residual_squares: dot(&target, &target), ..RitzModes::default() },
            basis: Orthonormal::default(),
            data: Orthonormal::default(),
            penalty: Orthonormal::default(),
            along: Vec::new(),
            remainder: target.clone(),
            target,
        };
        // As λ grows, the solution of (A + λI)x = y tends to a multiple of y.
        if system.is_shifted {
            subspace.add(system, &subspace.target.clone())?;
        }
        Ok(subspace)
    }

    fn vector(&self, system: &OperatorSystem<'_>, k: usize) -> Vec<f64> {
        self.basis.columns[k].iter().zip(&system.scales).map(|(entry, scale)| entry / scale).collect()
    }

    /// Adds a vector to V, and recomputes the modes.
    pub fn add(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<()> {
        if !self.basis.push(x.iter().zip(&system.scales).map(|(x, scale)| x * scale).collect()) {
            self.basis.pop();
            return Ok(());
        }
        let vector = self.vector(system, self.along.len());
        let (data, penalty) = system.images(&vector)?;
        let grow = |gram: &Array2<f64>, image: &[f64]| {
            let image: Vec<f64> =
                image.iter().zip(&system.scales).map(|(entry, scale)| entry / scale).collect();
            bordered(
                gram,
                &self.basis.columns.iter().map(|column| dot(column, &image)).collect::<Vec<_>>(),
                true,
            )
        };
        if system.is_shifted {
            self.along.push([dot(&vector, &self.target), dot(&penalty, &self.target)]);
            self.data.triangle = grow(&self.data.triangle, &data);
        } else {
            self.data.push(data);
            let column = &self.data.columns[self.along.len()];
            let overlap = dot(column, &self.remainder);
            combine(1.0, &mut self.remainder, -overlap, column);
            self.along.push([overlap; 2]);
        }
        if system.is_stacked() {
            self.penalty.push(penalty);
        } else {
            self.penalty.triangle = grow(&self.penalty.triangle, &penalty);
        }
        self.modes = if system.is_shifted { self.of_shifted(system)? } else { self.of_regression(system)? };
        Ok(())
    }

    fn of_regression(&self, system: &OperatorSystem<'_>) -> Result<RitzModes> {
        let root = if system.is_stacked() {
            self.penalty.triangle.clone()
        } else {
            let pairs = Backend::Faer.eigh(self.penalty.triangle.clone())?;
            check_semidefinite("the `penalty` matrix M", &pairs.values, system)?;
            (pairs.vectors * pairs.values.mapv(|value| value.max(0.0).sqrt())).reversed_axes()
        };
        let data = Root::new(self.data.triangle.clone(), 0, RootKind::Qr);
        let modes = Gsvd::new(&data, Form::NormOf(Matrix::dense(root.view())), Backend::Faer)?;
        let coefficients = aview1(&self.along).mapv(|along| along[0]).dot(&modes.left);
        let values = modes.values.mapv(|value| scalbn(value, modes.exponent));
        Ok(RitzModes {
            sizes: column_norms(&modes.right).pow2() * &values,
            values,
            energies: coefficients.pow2(),
            residual_squares: dot(&self.remainder, &self.remainder),
            counts: coefficients.pow2(),
            parts: modes.right * coefficients,
        })
    }

    /// With AX = LX·diag(γ²) and XᵀLX = I, tr f(L⁻¹A) is the mean of zᵀLX·diag(f(γ²))·Xᵀz.
    fn of_shifted(&self, system: &OperatorSystem<'_>) -> Result<RitzModes> {
        let [a, l] = [&self.data, &self.penalty].map(|gram| Matrix::dense(gram.triangle.view()));
        let pencil =
            Pencil::of_system(&ShiftedSystem { a, l: Some(l), backend: Backend::Faer }).map_err(|_| {
                indefinite!(
                    None,
                    "`l` is not positive definite, which a choice of λ needs; solve at one λ instead"
                )
            })?;
        check_semidefinite("`a`", &pencil.data, system)?;
        let vectors = pencil.vectors.as_ref() / scalbn(1.0, pencil.penalty_exponent).sqrt();
        let [right, left] = [0, 1].map(|side| aview1(&self.along).mapv(|along| along[side]).dot(&vectors));
        Ok(RitzModes {
            values: pencil.eigenvalues().mapv(|value| value.max(0.0)),
            energies: right.pow2(),
            residual_squares: 0.0,
            sizes: Array1::ones(right.len()),
            counts: &right * left,
            parts: vectors * right,
        })
    }

    /// Returns the solution of the projected problem at `lambda`.
    pub fn solution(&self, system: &OperatorSystem<'_>, lambda: f64) -> Vec<f64> {
        let factor =
            |value: f64| if system.is_shifted { (value + lambda).recip() } else { filter(value, lambda).0 };
        let mut x = vec![0.0; system.scales.len()];
        for (column, &weight) in
            self.basis.columns.iter().zip(&self.modes.parts.dot(&self.modes.values.mapv(factor)))
        {
            combine(1.0, &mut x, weight, column);
        }
        x.iter_mut().zip(&system.scales).for_each(|(x, scale)| *x /= scale);
        x
    }
}

/// Refuses eigenvalues below −√ε times the norm, as a dense path does. The full matrix has a norm of about 1 or more.
fn check_semidefinite(name: &str, values: &Array1<f64>, system: &OperatorSystem<'_>) -> Result<()> {
    if values[0] >= -system.problem.a().epsilon().sqrt() * max_abs(values).max(1.0) {
        return Ok(());
    }
    Err(indefinite!(None, "{name} is indefinite, so not every λ has a solution; solve at one λ instead"))
}
