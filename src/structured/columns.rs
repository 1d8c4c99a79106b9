//! A selection of the columns of a real matrix.

use super::typed::products_of;
use crate::matrix::{Multiply, OwnedMatrix, Structure};
use crate::prelude::*;

#[derive(Debug)]
pub(crate) struct SomeColumns<'a> {
    pub a: Matrix<'a>,
    /// Pairs of a column of `a` and its index among the `width` columns of the result, both increasing. The other
    /// columns of the result are zero.
    pub places: &'a [(usize, usize)],
    pub width: usize,
}

impl SomeColumns<'_> {
    /// Returns the entries, dense or sparse as `a` is, or `None` if `a` is an operator.
    pub fn entries(&self) -> Option<OwnedMatrix> {
        let shape = (self.a.nrows(), self.width);
        if self.a.is_sparse() {
            let mut place = vec![None; self.a.ncols()];
            self.places.iter().for_each(|&(j, k)| place[j] = Some(k));
            return Some(OwnedMatrix::of_entries(shape, |visit| {
                self.a.for_each_entry(|i, j, value| place[j].into_iter().for_each(|k| visit(i, k, value)));
            }));
        }
        self.a.is_dense().then(|| {
            let mut entries = Array2::zeros(shape);
            self.a.for_each_block(|rows, block| {
                for &(j, k) in self.places {
                    entries.slice_mut(s![rows.clone(), k]).assign(&block.column(j));
                }
            });
            OwnedMatrix::Dense(entries)
        })
    }
}

impl Structure for SomeColumns<'_> {
    fn products(&self) -> Box<Multiply<'_>> {
        let mut multiply = products_of("a", self.a);
        let mut whole = vec![0.0; self.a.ncols()];
        Box::new(move |is_adjoint, x, out| {
            if !is_adjoint {
                whole.fill(0.0);
                self.places.iter().for_each(|&(j, k)| whole[j] = x[k]);
                return multiply(false, &whole, out);
            }
            multiply(true, x, &mut whole)?;
            out.fill(0.0);
            self.places.iter().for_each(|&(j, k)| out[k] = whole[j]);
            Ok(())
        })
    }
}
