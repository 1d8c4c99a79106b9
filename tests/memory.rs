//! Extra memory does not grow with the longer side of A. This is its own program, with one test,
//! because it counts every allocation.

use ndarray::{Array1, Array2, ShapeBuilder};
use ndarray_tikhonov::{LeastSquares, Qr, Ridge, Solver, tikhonov_solve};
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

fn extra_bytes<R>(job: impl FnOnce() -> ndarray_tikhonov::Result<R> + Send) -> usize {
    ALLOCATOR.reset_peak_usage();
    let before = ALLOCATOR.current_usage();
    job().unwrap();
    ALLOCATOR.peak_usage() - before
}

#[test]
fn a_is_never_copied() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    pool.install(|| {
        for column_major in [false, true] {
            let (m, n) = (400_000, 16);
            let a = Array2::from_shape_fn((m, n).set_f(column_major), |(i, j)| ((i * (j + 1)) as f64).sin());
            let (y, weights) = (Array1::linspace(0.0, 1.0, m), Array1::linspace(1.0, 2.0, m));
            let (single, single_y) = (a.mapv(|v| v as f32), y.mapv(|v| v as f32));
            let problem = LeastSquares::new(&a).weights(&weights);
            // The matrix library keeps a buffer for each thread from its first use on.
            rayon::broadcast(|_| Qr::new().solve(&problem, &y, 1.0).unwrap());
            let used = [
                extra_bytes(|| tikhonov_solve(&a, &y, 1.0)),
                extra_bytes(|| tikhonov_solve(&single, &single_y, 1.0)),
                extra_bytes(|| problem.solve(&y, 1.0)),
                extra_bytes(|| Qr::new().solve(&problem, &y, 1.0)),
                extra_bytes(|| Ridge::new(1.0).standardize(true).fit(&a, &y)),
            ];
            assert!(
                used.iter().all(|&bytes| bytes < m * size_of::<f64>() / 2),
                "half a column is less than {used:?}"
            );
            let wide = extra_bytes(|| tikhonov_solve(&a.t(), &a.row(1), 1.0));
            assert!(wide < 3 * m * size_of::<f64>(), "three solutions are less than {wide}");
        }
    });
}
