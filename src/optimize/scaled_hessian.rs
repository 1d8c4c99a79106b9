//! The Hessian H + λM of a cost that gives only products, in the unknowns z = Dx, where D ≈ √diag(H + λM).
//!
//! A change of the units of x changes D with it, and leaves D⁻¹(H + λM)D⁻¹ about as it is.

use super::cost::Cost;
use super::objective::WithProducts;
use crate::prelude::*;
use crate::system::{System, equilibrating_scales, spread};

/// Scales within this factor of each other are left at 1. Their estimates are noisy, and would split the equal
/// eigenvalues that conjugate gradients remove in one step.
const EVEN_SCALES: f64 = 32.0;

pub(super) type ProductCost<'c> = Cost<'c, dyn WithProducts + 'c>;

pub(super) struct ScaledHessian<'h> {
    pub cost: &'h ProductCost<'h>,
    pub x: &'h Array1<f64>,
    /// The diagonal of D.
    pub scales: &'h Array1<f64>,
    /// λ, if the objective has a preconditioner.
    pub preconditioned_at: Option<f64>,
}

impl ScaledHessian<'_> {
    /// Returns (H + λM)v.
    pub fn unscaled_product(&self, v: &ArrayRef1<f64>) -> Result<Array1<f64>> {
        Ok(self.cost.function.product(self.x, v.view())? + self.cost.penalty_gradient(v))
    }

    /// Estimates D at this x, normalised so that its greatest entry is 1.
    pub fn estimate_scales(&self) -> Result<Array1<f64>> {
        let scales = equilibrating_scales(self.x.len(), |v, out| {
            let (product, size) = self.product_in_range(aview1(v).to_owned())?;
            Zip::from(out).and(&product).for_each(|out, product| *out = product * size);
            Ok(())
        })?;
        Ok(if spread(&scales) > EVEN_SCALES { scales.into() } else { Array1::ones(scales.len()) })
    }

    /// Returns the product with v/s, and s, for a power of two s. A scaled v can be beyond the range of single
    /// precision.
    fn product_in_range(&self, v: Array1<f64>) -> Result<(Array1<f64>, f64)> {
        if self.cost.function.epsilon() == f64::EPSILON {
            return Ok((self.unscaled_product(&v)?, 1.0));
        }
        let size = power_of_two(exponent(max_abs(&v)).unwrap_or(0));
        Ok((self.unscaled_product(&(v / size))?, size))
    }

    /// Estimates the Frobenius norm of the preconditioner in z, which bounds its greatest eigenvalue.
    pub fn preconditioner_norm(&mut self) -> Result<f64> {
        if self.preconditioned_at.is_none() {
            return Ok(1.0);
        }
        let mut vector: Vec<f64> = random_vector(self.x.len());
        let mut image = vector.clone();
        // The second step of the power method gives the largest eigenvalues their full weight.
        self.precondition_definite(&vector, &mut image)?;
        let first = norm(&aview1(&image));
        image.iter_mut().for_each(|entry| *entry /= first);
        self.precondition_definite(&image, &mut vector)?;
        Ok(first.max(norm(&aview1(&vector))))
    }
}

impl System for ScaledHessian<'_> {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        let (product, size) = self.product_in_range(&aview1(v) / self.scales)?;
        Zip::from(out)
            .and(&product)
            .and(self.scales)
            .for_each(|out, product, scale| *out = product / scale * size);
        Ok(())
    }

    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64> {
        let size = norm(&aview1(r));
        out.copy_from_slice(r);
        let Some(lambda) = self.preconditioned_at.filter(|_| size.is_normal()) else { return Ok(size) };
        let unit = &aview1(r) / size;
        let image = self.cost.function.precondition(self.x, lambda, &(&unit * self.scales))?;
        let image = image.map_or_else(|| unit.clone(), |image| image * self.scales);
        let square = unit.dot(&image);
        if square <= 0.0 {
            return Err(invalid!(
                "objective",
                "has a preconditioner that is not positive definite; make it so, or return `None` from `precondition`"
            ));
        }
        Zip::from(out).and(&image).for_each(|out, image| *out = image * size);
        Ok(square.sqrt() * size)
    }
}
