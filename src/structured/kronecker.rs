//! The Kronecker product of two matrices, which acts on a table along its two axes.

use std::marker::PhantomData;
use std::sync::OnceLock;

use ndarray::ArrayViewMut1;

use super::entries::extended_entries;
use super::factor_modes::{FactorModes, acts_first, two_sided_product};
use super::typed::{apply, products_of};
use crate::kernel::{Precision, ScaledMatrix};
use crate::matrix::{ExactEntries, LinearOperator, Modes, Multiply, Operand, Structure};
use crate::prelude::*;

/// The order up to which the SVD of a factor takes under a minute.
const MAX_DECOMPOSED_ORDER: usize = 4_096;
/// The most entries, 512 MiB, of a factor that is decomposed.
const MAX_DECOMPOSED_ENTRIES: usize = 1 << 26;

/// A ⊗ B, which maps X to A·X·Bᵀ and is never formed. X and the result are flattened row by row.
///
/// Pass `&kronecker` as the matrix of a problem. The factors may be dense, sparse or operators, and B is not
/// conjugated.
///
/// With real, stored factors, the penalty ‖x‖² and no weights, a solve and a choice of λ are direct. They cost the SVDs
/// of the two factors, which are kept for later calls. [The manual](crate::guide::images) describes the other cases.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Kronecker, LeastSquares};
///
/// let (a, b) = (array![[1.0_f64, 0.0], [1.0, 1.0], [0.0, 2.0]], array![[3.0, 1.0], [0.0, 1.0]]);
/// let truth = array![[1.0, 2.0], [3.0, 4.0]];
/// let y = a.dot(&truth).dot(&b.t());
/// let x = LeastSquares::new(&Kronecker::new(&a, &b)).solve(&y.flatten(), 0.0)?.into_x();
/// assert!((x - truth.flatten()).iter().all(|error| error.abs() < 1e-11));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Kronecker<'a, T>(RealKronecker<'a>, PhantomData<fn() -> T>);

impl<'a, T: Scalar> Kronecker<'a, T> {
    /// Makes A ⊗ B. The factors are checked when the product is used.
    ///
    /// See [the example](Self#example).
    pub fn new(a: impl Into<Operand<'a, T>>, b: impl Into<Operand<'a, T>>) -> Self {
        Self(
            RealKronecker { factors: [a.into().real(), b.into().real()], modes: OnceLock::new() },
            PhantomData,
        )
    }
}

impl<T: Scalar> LinearOperator<T> for Kronecker<'_, T> {
    fn shape(&self) -> (usize, usize) {
        let [a, b] = self.0.factors.map(|factor| factor.stored_dim());
        (a.0.saturating_mul(b.0), a.1.saturating_mul(b.1))
    }

    fn apply(&self, x: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        apply(&self.0, self.shape(), false, x, out)
    }

    fn apply_adjoint(&self, y: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        apply(&self.0, self.shape(), true, y, out)
    }
}

impl<'a, T: Scalar> From<&'a Kronecker<'_, T>> for Operand<'a, T> {
    fn from(kronecker: &'a Kronecker<'_, T>) -> Self {
        Self::structured(kronecker, &kronecker.0)
    }
}

#[derive(Clone, Debug)]
struct RealKronecker<'a> {
    factors: [Matrix<'a>; 2],
    modes: OnceLock<Option<FactorModes>>,
}

impl RealKronecker<'_> {
    /// Multiplies by any kind of factors, with one product for each column and each row of X.
    fn products_by_lines(&self) -> Box<Multiply<'_>> {
        let parts = self.factors[0].parts();
        let mut products = self.factors.map(|factor| products_of("a", factor));
        Box::new(move |is_adjoint, x, out| {
            let turned = |(m, n)| if is_adjoint { (n, m) } else { (m, n) };
            let shapes = self.factors.map(|factor| turned(factor.stored_dim()));
            let table = aview1(x).into_shape_with_order((shapes[0].1, shapes[1].1, parts));
            let mut table = table.expect("the length was checked").to_owned();
            for axis in if acts_first(shapes[0], shapes[1]) { [0, 1] } else { [1, 0] } {
                table.swap_axes(1, axis);
                let mut image = ndarray::Array3::zeros((table.dim().0, shapes[axis].0, parts));
                for (line, out) in table.as_standard_layout().outer_iter().zip(image.outer_iter_mut()) {
                    let (line, out) = line.to_slice().zip(out.into_slice()).expect("both are row-major");
                    products[axis](is_adjoint, line, out)?;
                }
                table = image;
                table.swap_axes(1, axis);
            }
            out.iter_mut().zip(&table).for_each(|(out, &value)| *out = value);
            Ok(())
        })
    }

    /// Column (j, l) is column j of A times column l of B.
    fn entries(&self) -> Result<ExactEntries> {
        let parts = self.factors[0].parts();
        let [(a_rows, a_columns), (b_rows, b_columns)] = self.factors.map(|factor| factor.stored_dim());
        let shape = (a_rows * b_rows, a_columns * b_columns);
        if shape.0 == 0 || shape.1 == 0 {
            return ExactEntries::from_columns(shape, parts, |_, _| ());
        }
        let a = extended_entries("a", self.factors[0])?;
        let b = extended_entries("a", self.factors[1])?;
        ExactEntries::from_columns(shape, parts, |column, out| {
            let of_b = b.column(column % b_columns * parts);
            for (row, entry) in out.chunks_exact_mut(parts).enumerate() {
                // The real form of a complex entry of A is a 2×2 block, which multiplies the two parts of B's.
                let top = row / b_rows * parts;
                let left = column / b_columns * parts;
                for (p, q) in (0..parts).flat_map(|p| (0..parts).map(move |q| (p, q))) {
                    entry[p] += a[(top + p, left + q)] * of_b[row % b_rows * parts + q];
                }
            }
        })
    }
}

impl Structure for RealKronecker<'_> {
    fn check(&self, name: &'static str) -> Result<()> {
        self.factors.iter().zip(["a", "b"]).try_for_each(|(factor, own)| {
            check::size(own, factor)
                .and_then(|()| check::finite(own, factor))
                .map_err(|error| invalid!(name, "is a Kronecker product whose factor {error}"))
        })
    }

    fn products(&self) -> Box<Multiply<'_>> {
        if !self.factors.iter().all(|factor| factor.is_dense() && factor.parts() == 1) {
            return self.products_by_lines();
        }
        let [a, b] = self.factors.map(Matrix::to_array_any_order);
        Box::new(move |is_adjoint, x, out| {
            let (a, b) = if is_adjoint { (a.t(), b.t()) } else { (a.view(), b.view()) };
            out.copy_from_slice(&two_sided_product(a, x, b));
            Ok(())
        })
    }

    fn exact_entries(&self) -> Option<Result<ExactEntries>> {
        Some(self.entries())
    }

    fn modes(&self) -> Option<&dyn Modes> {
        let is_affordable = |factor: &Matrix<'_>| {
            let (m, n) = factor.stored_dim();
            !factor.is_operator()
                && factor.parts() == 1
                && m.min(n) <= MAX_DECOMPOSED_ORDER
                && m.saturating_mul(n) <= MAX_DECOMPOSED_ENTRIES
        };
        let decompose = || {
            let [a, b] =
                self.factors.iter().all(is_affordable).then(|| self.factors.map(Matrix::to_array))?;
            FactorModes::new(a.view(), b.view()).ok()
        };
        Some(threads::cached(&self.modes, decompose).as_ref()?)
    }

    fn extended_product(&self, is_adjoint: bool, x: &[TripleDouble], words: usize) -> Vec<TripleDouble> {
        let [a, b] = self.factors.map(|factor| if is_adjoint { factor.t() } else { factor });
        let times = |factor, table: ExtendedView<'_>| {
            ScaledMatrix::from(factor).times(table, Precision::of_words(words))
        };
        let table = ArrayView2::from_shape((a.ncols(), b.ncols()), x).expect("the length was checked");
        match acts_first(a.stored_dim(), b.stored_dim()) {
            true => times(b, times(a, table).t()).t().iter().copied().collect(),
            false => times(a, times(b, table.t()).t()).iter().copied().collect(),
        }
    }
}
