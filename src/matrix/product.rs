//! Products of any matrix with real vectors, and the tests on an operator that need only those.

use ndarray::{Array1, aview1};

use crate::error::{Error, Result};
use crate::numeric::{max_abs, norm, random_vector};
use crate::scalar::Scalar;

/// The most real numbers along a side of a sparse matrix or an operator.
const MAX_SIDE: usize = 1 << 28;

pub(crate) fn check_sides(name: &'static str, (m, n): (usize, usize), parts: usize) -> Result<()> {
    let limit = MAX_SIDE / parts;
    if m.max(n) <= limit {
        return Ok(());
    }
    Err(Error::invalid_argument(
        name,
        format_args!("is too large: its shape is {m}×{n}, and the limit is {limit} rows or columns"),
    ))
}

/// Entries below this cannot make a sound operator overflow, even in single precision.
const ORDINARY_ENTRY: f64 = 1e30;

/// A matrix with the buffers that let it multiply without allocating.
pub(crate) trait Multiply: Send {
    /// `out` ← A·`x`, or Aᵀ·`x`.
    fn multiply(&mut self, is_adjoint: bool, x: &[f64], out: &mut [f64]) -> Result<()>;
}

/// An operator, as the argument `name`. `apply` takes whether to use the adjoint, and typed vectors.
pub(crate) struct OperatorProduct<T, F> {
    name: &'static str,
    apply: F,
    buffers: [Array1<T>; 2],
}

impl<T: Scalar, F: Fn(bool, &Array1<T>, &mut Array1<T>) -> Result<()>> OperatorProduct<T, F> {
    pub(crate) fn new(name: &'static str, (m, n): (usize, usize), apply: F) -> Self {
        Self { name, apply, buffers: [Array1::zeros(n), Array1::zeros(m)] }
    }
}

impl<T: Scalar, F: Fn(bool, &Array1<T>, &mut Array1<T>) -> Result<()> + Send> Multiply
    for OperatorProduct<T, F>
{
    fn multiply(&mut self, is_adjoint: bool, x: &[f64], out: &mut [f64]) -> Result<()> {
        let [across, down] = &mut self.buffers;
        let (from, to) = if is_adjoint { (down, across) } else { (across, down) };
        from.iter_mut()
            .zip(x.chunks_exact(T::PARTS))
            .for_each(|(entry, parts)| *entry = T::from_parts(parts));
        to.fill(T::zero());
        (self.apply)(is_adjoint, from, to)?;
        for (parts, entry) in out.chunks_exact_mut(T::PARTS).zip(&*to) {
            parts.copy_from_slice(&entry.to_parts()[..T::PARTS]);
        }
        let largest = max_abs(&aview1(out));
        if largest.is_finite() || !(0.0..ORDINARY_ENTRY).contains(&max_abs(&aview1(x))) {
            return Ok(());
        }
        let method = if is_adjoint { "apply_adjoint" } else { "apply" };
        Err(Error::invalid_argument(
            self.name,
            format_args!("gave {largest:?} from `{method}`; every product must be finite"),
        ))
    }
}

/// Checks ⟨Ax, y⟩ = ⟨x, By⟩ to half the digits of `epsilon`, for random x and y. B is the adjoint. With the
/// remedy for a matrix that is not `hermitian`, B is A itself.
pub(crate) fn check_pairing(
    matrix: &mut dyn Multiply,
    name: &'static str,
    (m, n): (usize, usize),
    epsilon: f64,
    hermitian: Option<&str>,
) -> Result<()> {
    let mut x = random_vector(m + n);
    let mut y = x.split_off(n);
    let (mut image, mut back) = (vec![0.0; m], vec![0.0; n]);
    matrix.multiply(false, &x, &mut image)?;
    // A part of y along Ax keeps both sides from cancelling, which would hide a wrong factor.
    let (size, share) = (norm(&aview1(&image)).max(f64::MIN_POSITIVE), norm(&aview1(&y)) / 2.0);
    y.iter_mut().zip(&image).for_each(|(y, image)| *y += image / size * share);
    matrix.multiply(hermitian.is_none(), &y, &mut back)?;
    let [x, y, image, back] = [&x, &y, &image, &back].map(|vector| aview1(vector));
    let gap = (image.dot(&y) - x.dot(&back)).abs() / (norm(&image) * norm(&y)).max(norm(&x) * norm(&back));
    if gap > epsilon.sqrt() {
        let fault = match hermitian {
            Some(_) => "is not symmetric (Hermitian): ⟨Ax, y⟩ and ⟨x, Ay⟩",
            None => "has a wrong adjoint: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩",
        };
        let remedy = hermitian.unwrap_or("`apply_adjoint` must be the conjugate transpose of `apply`");
        return Err(Error::invalid_argument(
            name,
            format_args!("{fault} differ by {gap:.0e} of their size; {remedy}"),
        ));
    }
    Ok(())
}
