//! The preconditioner for a blurred image with holes. The transform treats the holes as observed, so it is a
//! poor inverse for the smooth functions within them.
//!
//! There H is near diag(ω) + λM, where ω says how much of each unknown's blur falls on observed points. A multigrid cycle for that is added.

use crate::krylov::Multigrid;
use crate::matrix::{Multiply, Structure};
use crate::numeric::threads::Workspaces;
use crate::penalty::{Differences, Form, Grid};
use crate::prelude::*;
use crate::spectral::{ModalInverse, ModalProblem};
use crate::system::GridMatrix;

pub(super) struct WithHoles<'h> {
    transform: &'h ModalInverse<'h>,
    cycle: Workspaces<Multigrid>,
}

impl<'h> WithHoles<'h> {
    /// `None` if there are no holes, or λ is beyond the reach of the cycle.
    pub fn new(modal: &ModalProblem<'_>, transform: &'h ModalInverse<'h>, lambda: f64) -> Option<Self> {
        let Form::Difference(Differences { order, grid: Some(grid), .. }) = modal.problem.penalty else {
            return None;
        };
        let weights = modal.problem.weights.filter(|_| modal.weights.has_holes)?.to_array();
        let mut seen = vec![0.0; weights.len()];
        modal.problem.a.structure()?.products()(true, weights.as_slice_memory_order()?, &mut seen).ok()?;
        let greatest = max_abs(&aview1(&seen));
        // A smooth function that the data sees to the share s has the energy s². With s itself, a Gaussian blur takes three times the steps.
        seen.iter_mut().for_each(|share| *share = (*share / greatest).powi(2) * greatest * modal.size);
        let cycle = Multigrid::new(
            GridMatrix::new(Grid { wraps: false, ..grid }, order, seen, lambda),
            f64::INFINITY,
        )?;
        Some(Self { transform, cycle: Workspaces::of(cycle) })
    }
}

impl Structure for WithHoles<'_> {
    fn is_convolution(&self) -> bool {
        true
    }

    fn products(&self) -> Box<Multiply<'_>> {
        Box::new(|_, x, out| {
            self.cycle
                .with(|| unreachable!("one solve takes its products in turn"), |cycle| cycle.cycle(x, out));
            ndarray::aview_mut1(out).scaled_add(1.0, &self.transform.apply(x));
            Ok(())
        })
    }
}

impl std::fmt::Debug for WithHoles<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WithHoles")
    }
}
