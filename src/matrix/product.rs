//! The type of a product with real vectors, and the checks on an operator that need only such products.

use ndarray::aview1;

use crate::error::Result;
use crate::numeric::{norm, random_vector};

/// The most real rows or columns of a sparse matrix or an operator.
pub(crate) const MAX_SIDE: usize = 1 << 28;

pub(crate) fn check_sides(name: &'static str, (m, n): (usize, usize), parts: usize) -> Result<()> {
    let limit = MAX_SIDE / parts;
    if m.max(n) <= limit {
        return Ok(());
    }
    Err(invalid!(
        name,
        "is too large: its shape is {m}×{n}, and the limit is {limit} rows or columns; use fewer"
    ))
}

/// Takes `is_adjoint`, x and `out`, and sets `out` to A·x, or to Aᵀ·x if `is_adjoint`. It does not allocate.
pub(crate) type Multiply<'m> = dyn FnMut(bool, &[f64], &mut [f64]) -> Result<()> + Send + 'm;

/// Checks that ⟨Ax, y⟩ = ⟨x, By⟩ to a relative error of √`epsilon`, for random x and y. B is the adjoint if
/// `hermitian` is `None`. Otherwise B is A itself, and `hermitian` is the remedy that the error gives.
pub(crate) fn check_pairing(
    multiply: &mut Multiply<'_>,
    name: &'static str,
    (m, n): (usize, usize),
    epsilon: f64,
    hermitian: Option<&str>,
) -> Result<()> {
    let mut x = random_vector(m + n);
    let mut y = x.split_off(n);
    let (mut image, mut back) = (vec![0.0; m], vec![0.0; n]);
    multiply(false, &x, &mut image)?;
    // A part of y along Ax keeps both sides from cancelling, which would hide a wrong factor.
    let size = norm(&aview1(&image)).max(f64::MIN_POSITIVE);
    let share = norm(&aview1(&y)) / 2.0;
    y.iter_mut().zip(&image).for_each(|(y, image)| *y += image / size * share);
    multiply(hermitian.is_none(), &y, &mut back)?;
    let [x, y, image, back] = [&x, &y, &image, &back].map(|vector| aview1(vector));
    let gap = (image.dot(&y) - x.dot(&back)).abs() / (norm(&image) * norm(&y)).max(norm(&x) * norm(&back));
    if gap > epsilon.sqrt() {
        let fault = match hermitian {
            Some(_) => "is not symmetric (Hermitian): ⟨Ax, y⟩ and ⟨x, Ay⟩",
            None => "has a wrong adjoint: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩",
        };
        let remedy = hermitian.unwrap_or("`apply_adjoint` must be the conjugate transpose of `apply`");
        return Err(invalid!(name, "{fault} differ by {gap:.0e} of their size; {remedy}"));
    }
    Ok(())
}
