//! Products with the root K = [√ω·B·S; F] of H = KᵀK, in working precision. They err by ε·‖K‖ where the Gram matrix errs by
//! ε·‖K‖², and so resolve the directions that it has lost.

use super::normal_matrix::NormalMatrix;
use crate::backend::{Part, add_partial_product, add_product};
use crate::kernel::add_row_products;
use crate::matrix::{CACHED_ENTRIES, Csr};
use crate::prelude::*;

/// The least rows of a block, which repay the packing of X in each product.
const LEAST_HEIGHT: usize = 384;

/// The products of T = KX with itself and with the leading columns K₁ of K.
pub(crate) struct RootProducts {
    /// K₁ᵀT.
    pub cross: Array2<f64>,
    /// The lower triangle of TᵀT, if K₁ is not all of K.
    pub gram: Array2<f64>,
}

impl RootProducts {
    fn zeros(x: &Array2<f64>, leading: usize) -> Self {
        let order = x.nrows() - leading;
        Self { cross: Array2::zeros((leading, x.ncols()).f()), gram: Array2::zeros((order, order).f()) }
    }

    fn add_gram(&mut self, image: ArrayView2<'_, f64>, threaded: bool) {
        if !self.gram.is_empty() {
            add_partial_product(
                self.gram.view_mut(),
                Part::Lower,
                1.0,
                image.t(),
                image,
                Part::Whole,
                threaded,
            );
        }
    }
}

impl NormalMatrix<'_> {
    /// Whether B can be multiplied before it is scaled, and the penalty has a root F.
    pub fn has_root_products(&self) -> bool {
        self.design.is_in_range() && self.term.has_exact_root()
    }

    /// Below its `leading` rows, `x` must be empty or an upper triangle.
    pub fn root_products(&self, x: &Array2<f64>, leading: usize) -> RootProducts {
        let tall = self.design.tall;
        let scale = aview1(&self.scale).insert_axis(Axis(1));
        let mut scaled = Array2::zeros(x.dim().f());
        Zip::from(&mut scaled).and(x).and_broadcast(scale).for_each(|scaled, x, scale| *scaled = x * scale);
        let runs = threads::split(tall.nrows(), 2, threads::count(tall.nrows() as f64 * x.len() as f64));
        let shares = threads::map(runs, |run| self.data_products(run, &scaled, leading));
        let mut sums = self.penalty_products(x, leading);
        for share in shares {
            sums.cross += &(share.cross * scale.slice(s![..leading, ..]));
            sums.gram += &share.gram;
        }
        sums
    }

    /// The products for a `run` of the rows of √ω·B, with `x` already multiplied by S.
    fn data_products(&self, run: std::ops::Range<usize>, x: &Array2<f64>, leading: usize) -> RootProducts {
        let mut sums = RootProducts::zeros(x, leading);
        let (top, triangle) = x.view().split_at(Axis(0), leading);
        let height = (CACHED_ENTRIES / x.nrows()).max(LEAST_HEIGHT).max(x.nrows() / 2).next_multiple_of(2);
        let mut room =
            Array2::zeros((height.min(run.len()), x.ncols()).set_f(self.design.tall.is_column_major()));
        let mut scratch = Vec::new();
        for rows in threads::blocks(run, height) {
            let block = self.design.tall.rows(rows.clone()).read(&mut scratch);
            let (left, right) = block.split_at(Axis(1), leading);
            let mut image = room.slice_mut(s![..rows.len(), ..]);
            image.fill(0.0);
            add_product(image.view_mut(), left, top);
            if !triangle.is_empty() {
                add_partial_product(image.view_mut(), Part::Whole, 1.0, right, triangle, Part::Upper, false);
            }
            let roots = self.design.weights.as_ref().map(|weights| Array1::from(weights.roots(rows)));
            let roots = roots.map(|roots| roots.insert_axis(Axis(1)));
            roots.iter().for_each(|roots| image *= roots);
            sums.add_gram(image.view(), false);
            roots.iter().for_each(|roots| image *= roots);
            add_product(sums.cross.view_mut(), left.t(), image.view());
        }
        sums
    }

    /// The products for the rows of F.
    fn penalty_products(&self, x: &Array2<f64>, leading: usize) -> RootProducts {
        let times = |matrix: &Csr, rows: usize, vectors: &Array2<f64>| {
            let mut out = vec![0.0; rows * x.ncols()];
            let vectors = vectors.as_standard_layout();
            add_row_products(matrix, 0..rows, vectors.as_slice().expect("it is row-major"), &mut out);
            Array2::from_shape_vec((rows, x.ncols()), out).expect("it has that size")
        };
        let root = self.term.sparse_root(self.order());
        let image = times(&root, root.rows(), x);
        let mut sums = RootProducts::zeros(x, leading);
        sums.cross.assign(&times(&root.transposed(), leading, &image));
        sums.add_gram(image.view(), true);
        sums
    }
}
