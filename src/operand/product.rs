//! Products of any operand with real vectors, which is all that an iteration sees of it.

use std::fmt;
use std::sync::Arc;

use ndarray::{Array1, ArrayViewMut1, Axis, aview1};

use super::LinearOperator;
use crate::error::{Error, Result};
use crate::kernel::scaling::{max_abs, norm};
use crate::kernel::{Csr, Matvec, RealMatrix, random_vector};
use crate::scalar::Scalar;

/// The most real numbers along a side of a sparse matrix or an operator.
const MAX_SIDE: usize = 1 << 28;

/// An operand with its element type erased.
#[derive(Clone)]
pub struct Source<'a> {
    /// For an operator, only its shape.
    pub(crate) matrix: RealMatrix<'a>,
    operator: Option<Arc<dyn Erased + 'a>>,
}

trait Erased: Send + Sync {
    fn with_buffers(&self, shape: (usize, usize)) -> Box<dyn Buffered + '_>;
}

trait Buffered: Send {
    fn multiply(&mut self, is_adjoint: bool, x: &[f64], out: &mut [f64]) -> Result<()>;
}

impl<T: Scalar> Erased for &dyn LinearOperator<T> {
    fn with_buffers(&self, (m, n): (usize, usize)) -> Box<dyn Buffered + '_> {
        Box::new((*self, [Array1::<T>::zeros(n), Array1::zeros(m)]))
    }
}

impl<T: Scalar> Buffered for (&dyn LinearOperator<T>, [Array1<T>; 2]) {
    fn multiply(&mut self, is_adjoint: bool, x: &[f64], out: &mut [f64]) -> Result<()> {
        let (operator, [across, down]) = self;
        let (from, to) = if is_adjoint { (down, across) } else { (across, down) };
        from.iter_mut()
            .zip(x.chunks_exact(T::PARTS))
            .for_each(|(entry, parts)| *entry = T::from_parts(parts));
        to.fill(T::zero());
        match is_adjoint {
            true => operator.apply_adjoint(from.view(), to.view_mut())?,
            false => operator.apply(from.view(), to.view_mut())?,
        }
        RealMatrix::vectors(to.view().insert_axis(Axis(1)))
            .copy_to(ArrayViewMut1::from(out).insert_axis(Axis(1)));
        Ok(())
    }
}

impl<'a> Source<'a> {
    pub(crate) fn new<T: Scalar>(
        matrix: RealMatrix<'a>,
        operator: Option<&'a dyn LinearOperator<T>>,
    ) -> Self {
        Self { matrix, operator: operator.map(|operator| Arc::new(operator) as _) }
    }

    pub(super) fn applied<T: Scalar>(operator: &'a dyn LinearOperator<T>) -> Self {
        Self::new(RealMatrix::outline::<T>(operator.shape()), Some(operator))
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.operator.is_some()
    }

    pub(crate) fn check_size(&self, name: &'static str) -> Result<()> {
        check_sides(name, &self.matrix)
    }

    pub(crate) fn product(&self, name: &'static str) -> Product<'_> {
        let kind = match &self.operator {
            Some(operator) => Kind::Operator(operator.with_buffers(self.matrix.stored_dim())),
            None => Kind::Stored(Box::new(Matvec::new(self.matrix))),
        };
        let shape = (self.matrix.nrows(), self.matrix.ncols());
        Product { kind, name, shape, epsilon: self.matrix.epsilon() }
    }
}

impl fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operand").field("shape", &self.matrix.stored_dim()).finish_non_exhaustive()
    }
}

pub(crate) fn check_sides(name: &'static str, matrix: &RealMatrix<'_>) -> Result<()> {
    let ((m, n), limit) = (matrix.stored_dim(), MAX_SIDE / matrix.parts());
    if m.max(n) <= limit {
        return Ok(());
    }
    Err(Error::invalid_argument(
        name,
        format_args!("is too large: its shape is {m}×{n}, and the limit is {limit} rows or columns"),
    ))
}

enum Kind<'a> {
    Stored(Box<Matvec<'a>>),
    Operator(Box<dyn Buffered + 'a>),
}

/// The argument `name`, with the buffers that let it multiply without allocating.
pub(crate) struct Product<'a> {
    kind: Kind<'a>,
    name: &'static str,
    pub(crate) shape: (usize, usize),
    /// That of the entries, or of an operator's arithmetic.
    pub(crate) epsilon: f64,
}

impl<'a> Product<'a> {
    pub(crate) fn of_entries(name: &'static str, matrix: Csr) -> Self {
        let shape = (matrix.rows(), matrix.columns);
        Self { kind: Kind::Stored(Box::new(matrix.into())), name, shape, epsilon: f64::EPSILON }
    }

    pub(crate) fn stored(&mut self) -> Option<&mut Matvec<'a>> {
        if let Kind::Stored(matrix) = &mut self.kind { Some(matrix) } else { None }
    }

    pub(crate) fn is_threaded(&self) -> bool {
        matches!(&self.kind, Kind::Stored(matrix) if matrix.is_threaded())
    }

    pub(crate) fn apply(&mut self, x: &[f64], out: &mut [f64]) -> Result<()> {
        self.multiply(false, x, out)
    }

    pub(crate) fn apply_adjoint(&mut self, y: &[f64], out: &mut [f64]) -> Result<()> {
        self.multiply(true, y, out)
    }

    fn multiply(&mut self, is_adjoint: bool, x: &[f64], out: &mut [f64]) -> Result<()> {
        match &mut self.kind {
            Kind::Stored(matrix) => matrix.multiply(is_adjoint, x, out),
            Kind::Operator(operator) => {
                operator.multiply(is_adjoint, x, out)?;
                let largest = max_abs(&aview1(out));
                if !largest.is_finite() && max_abs(&aview1(x)) < 1e30 {
                    let method = if is_adjoint { "apply_adjoint" } else { "apply" };
                    return Err(Error::invalid_argument(
                        self.name,
                        format_args!("gave {largest:?} from `{method}`; every product must be finite"),
                    ));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn check_adjoint(&mut self) -> Result<()> {
        if matches!(self.kind, Kind::Stored(_)) {
            return Ok(());
        }
        self.check_pairing(
            true,
            "has a wrong adjoint: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩",
            "`apply_adjoint` must be the conjugate transpose of `apply`",
        )
    }

    pub(crate) fn check_hermitian(&mut self, remedy: &str) -> Result<()> {
        self.check_pairing(false, "is not symmetric (Hermitian): ⟨Ax, y⟩ and ⟨x, Ay⟩", remedy)
    }

    fn check_pairing(&mut self, with_adjoint: bool, fault: &str, remedy: &str) -> Result<()> {
        let (m, n) = self.shape;
        let mut x = random_vector(m + n);
        let mut y = x.split_off(n);
        let (mut image, mut back) = (vec![0.0; m], vec![0.0; n]);
        self.apply(&x, &mut image)?;
        // A part of y along Ax keeps both sides from cancelling, which would hide a wrong factor.
        let (size, share) = (norm(&aview1(&image)).max(f64::MIN_POSITIVE), norm(&aview1(&y)) / 2.0);
        y.iter_mut().zip(&image).for_each(|(y, image)| *y += image / size * share);
        self.multiply(with_adjoint, &y, &mut back)?;
        let [x, y, image, back] = [&x, &y, &image, &back].map(|vector| aview1(vector));
        let gap =
            (image.dot(&y) - x.dot(&back)).abs() / (norm(&image) * norm(&y)).max(norm(&x) * norm(&back));
        if gap > self.epsilon.sqrt() {
            return Err(Error::invalid_argument(
                self.name,
                format_args!("{fault} differ by {gap:.0e} of their size; {remedy}"),
            ));
        }
        Ok(())
    }
}
