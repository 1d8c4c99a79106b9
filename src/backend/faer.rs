//! The factorisations on faer's low-level routines, which take their threads as an argument.

use faer::diag::DiagMut;
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::traits::RealField;
use faer::{ColMut, Par, Spec};
use num_complex::Complex64;

use super::householder;
use super::library::{EigenPairs, Factorizations, SingularTriplets};
use super::ops::{parallelism, view, view_mut, with_stack};
use crate::prelude::*;

pub(crate) struct Faer;

fn threads_for<T>(a: &Array2<T>) -> Par {
    parallelism(a.len() as f64 * a.nrows().min(a.ncols()) as f64 / 3.0)
}

fn diagonal(values: &mut [f64]) -> DiagMut<'_, f64> {
    ColMut::from_slice_mut(values).as_diagonal_mut()
}

/// Overwrites the lower triangle of `a` with L, where LLᵀ = `a`, or returns the first pivot that is not positive.
pub(super) fn cholesky_in_place<T: RealField>(a: &mut Array2<T>) -> Result<(), usize> {
    let par = threads_for(a);
    let scratch = llt::cholesky_in_place_scratch::<T>(a.nrows(), par, Default::default());
    let factored = with_stack(scratch, |stack| {
        llt::cholesky_in_place(view_mut(a.view_mut()), Default::default(), par, stack, Default::default())
    });
    factored.map(drop).map_err(|llt::LltError::NonPositivePivot { index }| index)
}

impl Factorizations for Faer {
    fn cholesky(&self, mut a: Array2<f64>) -> Result<Array2<f64>, usize> {
        cholesky_in_place(&mut a)?;
        Ok(a.reversed_axes())
    }

    fn triangle(&self, mut a: Array2<f64>, threaded: bool) -> Array2<f64> {
        let par = if threaded { threads_for(&a) } else { Par::Seq };
        householder::triangularize(view_mut(a.view_mut()), par);
        a
    }

    fn lu(&self, mut a: Array2<f64>) -> Option<(Array2<f64>, Vec<usize>)> {
        let n = a.nrows();
        let par = threads_for(&a);
        let (mut order, mut inverse_order) = (vec![0; n], vec![0; n]);
        with_stack(lu::lu_in_place_scratch::<usize, f64>(n, n, par, Default::default()), |stack| {
            let a = view_mut(a.view_mut());
            lu::lu_in_place(a, &mut order, &mut inverse_order, par, stack, Default::default());
        });
        Some((a, order))
    }

    fn svd(&self, a: &Array2<f64>) -> Option<SingularTriplets> {
        let n = a.nrows();
        let par = threads_for(a);
        let thin = ComputeSvdVectors::Thin;
        let mut values = vec![0.0; n];
        let mut left = Array2::zeros((n, n).f());
        let mut right = Array2::zeros((n, n).f());
        with_stack(svd::svd_scratch::<f64>(n, n, thin, thin, par, Default::default()), |stack| {
            let (u, v) = (Some(view_mut(left.view_mut())), Some(view_mut(right.view_mut())));
            svd::svd(view(a.view()), diagonal(&mut values), u, v, par, stack, Default::default())
        })
        .ok()?;
        Some(SingularTriplets { left, values: Array1::from(values), right })
    }

    fn eigh(&self, a: &Array2<f64>) -> Option<EigenPairs> {
        let n = a.nrows();
        let par = threads_for(a);
        let mut values = vec![0.0; n];
        let mut vectors = Array2::zeros((n, n).f());
        let scratch =
            evd::self_adjoint_evd_scratch::<f64>(n, ComputeEigenvectors::Yes, par, Default::default());
        with_stack(scratch, |stack| {
            let q = Some(view_mut(vectors.view_mut()));
            evd::self_adjoint_evd(view(a.view()), diagonal(&mut values), q, par, stack, Default::default())
        })
        .ok()?;
        Some(EigenPairs { values: Array1::from(values), vectors })
    }

    fn eigenvalues(&self, a: Array2<f64>) -> Option<Vec<Complex64>> {
        let n = a.nrows();
        let par = threads_for(&a);
        let no = ComputeEigenvectors::No;
        let (mut re, mut im) = (vec![0.0; n], vec![0.0; n]);
        let mut parameters = Spec::<evd::EvdParams, f64>::default();
        if MEDIUM_ORDERS.contains(&n) {
            parameters.schur.recommended_deflation_window = medium_deflation_window;
        }
        with_stack(evd::evd_scratch::<f64>(n, no, no, par, parameters), |stack| {
            let (re, im) = (diagonal(&mut re), diagonal(&mut im));
            evd::evd_real(view(a.view()), re, im, None, None, par, stack, parameters)
        })
        .ok()?;
        Some(re.into_iter().zip(im).map(|(re, im)| Complex64::new(re, im)).collect())
    }
}

/// For these orders, faer 0.24.4 without its feature `std` has a deflation window of 0 in place of n/log₂ n.
const MEDIUM_ORDERS: std::ops::Range<usize> = 150..590;

extern "C" fn medium_deflation_window(order: usize, _active_order: usize) -> usize {
    order / order.max(2).ilog2() as usize
}
