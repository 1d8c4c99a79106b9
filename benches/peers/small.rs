//! Small calls, and what they are timed beside.

use ndarray::{Array1, Array2, s};
use ndarray_tikhonov::{Accumulator, LeastSquares, Penalty, shifted_solve};

use crate::rivals::Fit;

unsafe extern "C" {
    fn dposv_(
        triangle: *const u8,
        order: &i32,
        targets: &i32,
        a: *mut f64,
        a_stride: &i32,
        y: *mut f64,
        y_stride: &i32,
        info: &mut i32,
    );
}

/// The `setting` is 1 for LAPACK's upper triangle, or the rows that a recursive fit remembers.
pub fn prepare(call: &str, a: Array2<f64>, y: Array1<f64>, lambda: f64, setting: usize) -> Fit {
    let ramp = |length: usize| Array1::linspace(0.5, 1.5, length);
    let weights = ramp(a.nrows());
    let others = ramp(a.ncols());
    match call {
        "weights" => {
            Box::new(move || LeastSquares::new(&a).weights(&weights).solve(&y, lambda).unwrap().into_x())
        }
        "a diagonal" => Box::new(move || {
            LeastSquares::new(&a).penalty(Penalty::diagonal(&others)).solve(&y, lambda).unwrap().into_x()
        }),
        "a prior" => {
            Box::new(move || LeastSquares::new(&a).prior(&others).solve(&y, lambda).unwrap().into_x())
        }
        "stack" => {
            Box::new(move || on_the_stack::<6, 7>(a.as_slice().unwrap(), y.as_slice().unwrap(), lambda))
        }
        "shifted" => Box::new(move || shifted_solve(&a, &y, lambda).unwrap()),
        "dposv" => Box::new(move || {
            let mut sum = a.clone();
            let mut x = y.clone();
            sum.diag_mut().map_inplace(|entry| *entry += lambda);
            let n = x.len() as i32;
            // SAFETY: both arrays are contiguous, and of order n.
            unsafe { dposv_(&b"LU"[setting], &n, &1, sum.as_mut_ptr(), &n, x.as_mut_ptr(), &n, &mut 0) };
            x
        }),
        "recursive" => Box::new(move || {
            let mut rows = Accumulator::new(a.ncols());
            let mut x = Array1::zeros(0);
            for i in 0..a.nrows() {
                rows.discount(1.0 - 1.0 / setting as f64).unwrap();
                rows.push(a.slice(s![i..=i, ..]), &y.slice(s![i..=i])).unwrap();
                if i + 1 >= setting {
                    x = rows.solve(lambda).unwrap().into_x();
                }
            }
            x
        }),
        _ => panic!("no library {call}"),
    }
}

/// x = Aᵀ(AAᵀ + λI)⁻¹y by Cholesky's method, with sizes that the compiler knows and with no check.
fn on_the_stack<const M: usize, const N: usize>(a: &[f64], y: &[f64], lambda: f64) -> Array1<f64> {
    let rows = &a.as_chunks::<N>().0[..M];
    let mut lower = [[0.0; M]; M];
    let mut u = [0.0; M];
    for i in 0..M {
        for j in 0..=i {
            let product: f64 = (0..N).map(|k| rows[i][k] * rows[j][k]).sum();
            let entry = (0..j).fold(product, |entry, k| entry - lower[i][k] * lower[j][k]);
            lower[i][j] = if i == j { (entry + lambda).sqrt().recip() } else { entry * lower[j][j] };
        }
        u[i] = (0..i).fold(y[i], |side, k| side - lower[i][k] * u[k]) * lower[i][i];
    }
    for i in (0..M).rev() {
        u[i] = (i + 1..M).fold(u[i], |side, k| side - lower[k][i] * u[k]) * lower[i][i];
    }
    Array1::from_shape_fn(N, |k| (0..M).map(|i| rows[i][k] * u[i]).sum())
}
