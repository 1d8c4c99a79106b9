//! Adapts the products of a real structure to the caller's element type.

use ndarray::ArrayViewMut1;

use crate::kernel::Matvec;
use crate::matrix::{Multiply, Storage, Structure};
use crate::prelude::*;
use crate::scalar::from_reals;

/// Implements `LinearOperator::apply` or its adjoint, for a `structure` of shape m×n.
pub(super) fn apply<T: Scalar>(
    structure: &dyn Structure,
    (m, n): (usize, usize),
    is_adjoint: bool,
    vector: ArrayView1<'_, T>,
    mut out: ArrayViewMut1<'_, T>,
) -> Result<()> {
    let (name, from, to) = if is_adjoint { ("y", m, n) } else { ("x", n, m) };
    for (name, found, wanted) in [(name, vector.len(), from), ("out", out.len(), to)] {
        if found != wanted {
            return Err(invalid!(name, "has length {found}, but this {m}×{n} operator needs {wanted}"));
        }
    }
    structure.check("operator")?;
    let vector = Matrix::vectors(vector.insert_axis(Axis(1)));
    check::finite(name, &vector)?;
    let mut image = vec![0.0; to * T::PARTS];
    structure.products()(is_adjoint, &vector.to_array().into_raw_vec_and_offset().0, &mut image)?;
    out.assign(&from_reals(&image));
    let overflow = Matrix::vectors(out.view().insert_axis(Axis(1))).find(|value| !value.is_finite());
    overflow.map_or(Ok(()), |_| Err(Error::out_of_range("the product is too large for its type")))
}

/// Returns the products with any matrix. Errors refer to it as the argument `name`.
pub(super) fn products_of<'m>(name: &'static str, matrix: Matrix<'m>) -> Box<Multiply<'m>> {
    if let Storage::Operator(operator, shape) = matrix.storage {
        return operator.product(name, shape);
    }
    let mut stored = Matvec::new(matrix);
    Box::new(move |is_adjoint, x, out| {
        stored.multiply(is_adjoint, x, out);
        Ok(())
    })
}
