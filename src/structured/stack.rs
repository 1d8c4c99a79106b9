//! Two real matrices stacked vertically, as an operator.

use super::entries::operator_entries;
use super::typed::products_of;
use crate::matrix::{ExactEntries, Multiply, Structure};
use crate::prelude::*;

/// The upper and the lower block, each with the name of its argument. The lower block must be stored.
#[derive(Debug)]
pub(crate) struct TwoBlocks<'a>(pub [(&'static str, Matrix<'a>); 2]);

impl Structure for TwoBlocks<'_> {
    fn products(&self) -> Box<Multiply<'_>> {
        let [mut top, mut bottom] = self.0.map(|(name, matrix)| products_of(name, matrix));
        let m = self.0[0].1.nrows();
        let mut part = vec![0.0; self.0[0].1.ncols()];
        Box::new(move |is_adjoint, x, out| {
            if !is_adjoint {
                return top(false, x, &mut out[..m]).and_then(|()| bottom(false, x, &mut out[m..]));
            }
            top(true, &x[..m], out)?;
            bottom(true, &x[m..], &mut part)?;
            out.iter_mut().zip(&part).for_each(|(out, part)| *out += part);
            Ok(())
        })
    }

    fn exact_entries(&self) -> Option<Result<ExactEntries>> {
        let [(name, top), (_, bottom)] = self.0;
        top.structure()?;
        Some(operator_entries(name, top, true).and_then(|top| {
            let blocks = [top.matrix(), bottom];
            ExactEntries::from_columns((blocks[0].nrows() + bottom.nrows(), bottom.ncols()), 1, |j, out| {
                let column = blocks.into_iter().flat_map(|block| block.columns(j..j + 1).to_extended());
                out.iter_mut().zip(column).for_each(|(out, entry)| *out = entry);
            })
        }))
    }
}
