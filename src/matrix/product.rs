//! Products of any matrix with real vectors, and the tests on an operator that need only those.

use ndarray::{Array1, aview1};

use crate::error::Result;
use crate::numeric::{max_abs, norm, random_vector};
use crate::scalar::Scalar;

/// The most real numbers along a side of a sparse matrix or an operator.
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

/// Entries below this cannot make a sound operator overflow, even in single precision.
const ORDINARY_ENTRY: f64 = 1e30;

/// `out` ← A·`x`, or with `true` Aᵀ·`x`, without allocating.
pub(crate) type Multiply<'m> = dyn FnMut(bool, &[f64], &mut [f64]) -> Result<()> + Send + 'm;

/// The products of the argument `name` with real vectors, from those with typed ones.
pub(crate) fn real_products<'m, T: Scalar>(
    name: &'static str,
    (m, n): (usize, usize),
    apply: impl Fn(bool, &Array1<T>, &mut Array1<T>) -> Result<()> + Send + 'm,
) -> Box<Multiply<'m>> {
    let (mut across, mut down) = (Array1::<T>::zeros(n), Array1::zeros(m));
    Box::new(move |is_adjoint, x, out| {
        let (from, to) = if is_adjoint { (&mut down, &mut across) } else { (&mut across, &mut down) };
        from.iter_mut().zip(x.chunks_exact(T::PARTS)).for_each(|(to, parts)| *to = T::from_parts(parts));
        to.fill(T::zero());
        apply(is_adjoint, from, to)?;
        for (parts, entry) in out.chunks_exact_mut(T::PARTS).zip(&*to) {
            parts.copy_from_slice(&entry.to_parts()[..T::PARTS]);
        }
        let largest = max_abs(&aview1(out));
        if largest.is_finite() || !(0.0..ORDINARY_ENTRY).contains(&max_abs(&aview1(x))) {
            return Ok(());
        }
        let method = if is_adjoint { "apply_adjoint" } else { "apply" };
        Err(invalid!(name, "gave {largest:?} from `{method}`; every product must be finite"))
    })
}

/// Checks ⟨Ax, y⟩ = ⟨x, By⟩ to half the digits of `epsilon`, for random x and y. B is the adjoint. With the
/// remedy for a matrix that is not `hermitian`, B is A itself.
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
    let (size, share) = (norm(&aview1(&image)).max(f64::MIN_POSITIVE), norm(&aview1(&y)) / 2.0);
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
