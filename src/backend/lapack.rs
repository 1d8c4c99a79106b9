//! The factorisations on ndarray-linalg's LAPACK bindings.
//!
//! Its array methods treat row-major and reversed input differently, and form a full Q or U. These
//! calls take plain column-major memory.

use ndarray_linalg::{JobSvd, Lapack, MatrixLayout, UPLO};
use num_complex::Complex64;

use super::library::{EigenPairs, Factorizations, SingularTriplets};
use crate::prelude::*;

pub(crate) struct NdarrayLinalg;

/// Returns the layout and the memory of `a`. The limits on size keep both dimensions far below `i32::MAX`.
fn raw(a: &mut Array2<f64>) -> (MatrixLayout, &mut [f64]) {
    let layout = MatrixLayout::F { col: a.ncols() as i32, lda: a.nrows() as i32 };
    (layout, a.as_slice_memory_order_mut().expect("backends are given column-major matrices"))
}

/// OpenBLAS's threaded LU recurses with large frames, and overflows the 2 MB of a spawned thread.
fn with_large_stack<R: Send>(job: impl FnOnce() -> Option<R> + Send) -> Option<R> {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, job).ok()?.join().ok()?
    })
}

impl Factorizations for NdarrayLinalg {
    fn cholesky(&self, mut a: Array2<f64>) -> Result<Array2<f64>, usize> {
        let (layout, values) = raw(&mut a);
        let succeeded = f64::cholesky(layout, UPLO::Upper, values).is_ok();
        // LAPACK leaves the pivot that failed on the diagonal. Some providers let a NaN through.
        match a.diag().iter().position(|&pivot| pivot <= 0.0 || !pivot.is_finite()) {
            None if succeeded => Ok(a),
            pivot => Err(pivot.unwrap_or(0)),
        }
    }

    fn triangle(&self, mut a: Array2<f64>, _: bool) -> Array2<f64> {
        let (layout, values) = raw(&mut a);
        f64::householder(layout, values).expect("geqrf fails only on a bad shape");
        a
    }

    fn lu(&self, mut a: Array2<f64>) -> Option<(Array2<f64>, Vec<usize>)> {
        let (layout, values) = raw(&mut a);
        let is_small = values.len() <= 64 * 64;
        let mut job = || f64::lu(layout, values).ok();
        let swaps = if is_small { job() } else { with_large_stack(job) }?;
        let mut order: Vec<usize> = (0..a.nrows()).collect();
        swaps.iter().enumerate().for_each(|(i, &from_one)| order.swap(i, from_one as usize - 1));
        Some((a, order))
    }

    fn svd(&self, a: &Array2<f64>) -> Option<SingularTriplets> {
        let shape = a.dim().f();
        let mut a = a.clone();
        let (layout, values) = raw(&mut a);
        let svd = f64::svddc(layout, JobSvd::Some, values).ok()?;
        let matrix = |values: Option<_>| Array2::from_shape_vec(shape, values?).ok();
        Some(SingularTriplets {
            left: matrix(svd.u)?,
            values: svd.s.into(),
            right: matrix(svd.vt)?.reversed_axes(),
        })
    }

    fn eigh(&self, a: &Array2<f64>) -> Option<EigenPairs> {
        let mut a = a.clone();
        let (layout, values) = raw(&mut a);
        let values = f64::eigh(true, layout, UPLO::Lower, values).ok()?;
        Some(EigenPairs { values: Array1::from(values), vectors: a })
    }

    fn eigenvalues(&self, mut a: Array2<f64>) -> Option<Vec<Complex64>> {
        let (layout, values) = raw(&mut a);
        Some(f64::eig(false, layout, values).ok()?.0)
    }
}
