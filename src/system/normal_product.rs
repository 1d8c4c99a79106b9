//! Products with the matrix H = S(BᵀωB + λM)S of the normal equations, which is never formed.

use super::evaluation::{StoredSystem, System};
use super::normal_matrix::NormalMatrix;
use super::product::Product;
use super::vectors::{combine, precondition_by_diagonal};
use crate::kernel::Matvec;
use crate::prelude::*;

/// Λ = λSMS.
enum PenaltyProduct {
    Diagonal(Vec<f64>),
    General(Product<'static>),
}

pub(crate) struct NormalProduct<'a> {
    data: Matvec<'a>,
    /// ω, unless it is 1, and √ω.
    weights: Option<Vec<f64>>,
    roots: Vec<f64>,
    scale: Vec<f64>,
    penalty: PenaltyProduct,
    /// In the dual form with an intercept: a multiple v of S·1, and vvᵀ is added to H.
    ///
    /// The centred rows sum to zero with their weights w, so only the penalty keeps H positive along w, and x
    /// does not depend on that direction. Since Hw is a multiple of 1, the added term changes a solution only
    /// along w.
    constant: Option<Vec<f64>>,
    /// The reciprocals of the diagonal of H, which are the preconditioner.
    jacobi: Vec<f64>,
    short: Vec<f64>,
    long: Vec<f64>,
}

impl<'a> NormalProduct<'a> {
    pub fn new(normal: &NormalMatrix<'a>) -> Self {
        let design = &normal.design;
        let n = normal.order();
        let mut diagonal = normal.column_sizes.pow2().to_vec();
        let penalty = match normal.term.diagonal() {
            Some(entries) => {
                combine(1.0, &mut diagonal, 1.0, &entries);
                PenaltyProduct::Diagonal(entries)
            }
            None => {
                let [root, quadratic] = normal.term.sparse_parts();
                root.indices.iter().zip(&root.values).for_each(|(&j, value)| diagonal[j] += value * value);
                quadratic.for_each_entry(|i, j, value| {
                    if i == j {
                        diagonal[j] += value;
                    }
                });
                PenaltyProduct::General(Product::of_parts("penalty", root, quadratic))
            }
        };
        let weights = design.weights.as_ref().map(|weights| weights.exact(0..design.tall.nrows()));
        let jacobi: Vec<f64> =
            diagonal.into_iter().map(|entry| if entry > 0.0 { entry.recip() } else { 1.0 }).collect();
        // Its size gives it the eigenvalue 1, which is that of a typical direction.
        let constant = (design.dual && design.tall.means().is_some()).then(|| {
            let size = norm(&(aview1(&jacobi).sqrt() * aview1(&normal.scale))).max(f64::MIN_POSITIVE);
            normal.scale.iter().map(|scale| scale / size).collect()
        });
        Self {
            constant,
            data: Matvec::new(design.tall),
            weights: weights.map(|weights| weights.into_iter().map(TripleDouble::rounded).collect()),
            roots: design.weight_roots(),
            scale: normal.scale.clone(),
            penalty,
            jacobi,
            short: vec![0.0; n],
            long: vec![0.0; design.tall.nrows()],
        }
    }

    /// ω·BS·`v`.
    pub fn image(&mut self, v: &[f64]) -> &[f64] {
        self.short.iter_mut().zip(v).zip(&self.scale).for_each(|((scaled, v), scale)| *scaled = v * scale);
        self.data.multiply(false, &self.short, &mut self.long);
        if let Some(weights) = &self.weights {
            self.long.iter_mut().zip(weights).for_each(|(value, weight)| *value *= weight);
        }
        &self.long
    }

    /// SBᵀ·`t`.
    pub fn transposed_times(&mut self, t: &[f64]) -> Vec<f64> {
        self.data.multiply(true, t, &mut self.short);
        self.short.iter().zip(&self.scale).map(|(value, scale)| value * scale).collect()
    }
}

impl System for NormalProduct<'_> {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        self.short.iter_mut().zip(v).zip(&self.scale).for_each(|((scaled, v), scale)| *scaled = v * scale);
        if !self.data.fused_products(&self.short, &self.roots, 0.0, &mut self.long, out) {
            self.image(v);
            self.data.multiply(true, &self.long, out);
        }
        out.iter_mut().zip(&self.scale).for_each(|(out, scale)| *out *= scale);
        if let Some(constant) = &self.constant {
            combine(1.0, out, dot(constant, v), constant);
        }
        match &mut self.penalty {
            PenaltyProduct::Diagonal(entries) => {
                out.iter_mut().zip(v).zip(&*entries).for_each(|((out, v), entry)| *out += entry * v)
            }
            PenaltyProduct::General(product) => {
                product.apply(v, &mut self.short)?;
                combine(1.0, out, 1.0, &self.short);
            }
        }
        Ok(())
    }

    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64> {
        Ok(precondition_by_diagonal(&self.jacobi, r, out))
    }
}

impl StoredSystem for NormalProduct<'_> {
    fn jacobi(&self) -> &[f64] {
        &self.jacobi
    }

    /// Λ, if it is diagonal.
    fn lower_bound(&self) -> Option<&[f64]> {
        if let PenaltyProduct::Diagonal(entries) = &self.penalty { Some(entries) } else { None }
    }

    fn is_threaded(&self) -> bool {
        self.data.is_threaded()
    }
}
