//! Extra memory grows no faster than the job needs. This is its own program, with one test,
//! because it counts every allocation.

use std::ops::ControlFlow;

use ndarray::linalg::general_mat_vec_mul;
use ndarray::{Array1, Array2, ShapeBuilder, s};
use ndarray_tikhonov::{
    Accumulator, Criterion, FnOperator, LeastSquares, Lsmr, Operand, Penalty, Progress, Qr, Ridge, Smoother,
    Solver, Spline, shifted_solve, tikhonov_solve,
};
use peak_alloc::PeakAlloc;

#[path = "memory/limits.rs"]
mod limits;
#[cfg(feature = "serde")]
#[path = "memory/loader.rs"]
mod loader;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

fn extra_bytes<R>(job: impl FnOnce() -> ndarray_tikhonov::Result<R> + Send) -> usize {
    ALLOCATOR.reset_peak_usage();
    let before = ALLOCATOR.current_usage();
    job().unwrap();
    ALLOCATOR.peak_usage() - before
}

#[test]
fn memory() {
    rayon::ThreadPoolBuilder::new().num_threads(2).build_global().unwrap();
    limits::too_many_rows_are_refused_before_any_copy();
    #[cfg(feature = "serde")]
    loader::edited_files_are_refused_or_harmless();
    a_small_solve_allocates_only_its_result();
    a_is_never_copied();
    wide_models_need_no_copy_without_statistics();
    a_solve_needs_no_more_for_more_rows();
    a_stream_needs_no_more_for_more_rows();
    a_smoother_needs_under_100_bytes_a_point();
    let a = Array2::from_shape_fn((3000, 100), |(i, j)| ((i * (j + 1)) as f64).sin() / (1 + j) as f64);
    lsmr_allocates_no_vector_in_its_loop((&a).into());
    lsmr_allocates_no_vector_in_its_loop(Operand::operator(&FnOperator::new(
        a.dim(),
        |x, mut out| {
            general_mat_vec_mul(1.0, &a, &x, 0.0, &mut out);
            Ok(())
        },
        |y, mut out| {
            general_mat_vec_mul(1.0, &a.t(), &y, 0.0, &mut out);
            Ok(())
        },
    )));
    #[cfg(feature = "sparse")]
    {
        lsmr_allocates_no_vector_in_its_loop((&sprs::CsMat::csr_from_dense(a.view(), 0.0)).into());
        smoothing_takes_linear_memory();
        sparse_models_take_linear_memory();
    }
}

fn a_solve_needs_no_more_for_more_rows() {
    let a = Array2::from_shape_fn((200_000, 50), |(i, j)| ((i * (j + 1)) as f64).sin());
    // On more threads the peak would depend on how they overlap.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let [_, few, many] = [100, 20_000, 200_000].map(|rows| {
        pool.install(|| {
            extra_bytes(|| tikhonov_solve(&a.slice(s![..rows, ..]), &a.slice(s![..rows, 0]), 1.0))
        })
    });
    assert!(many <= few && few < 1 << 20, "{few} and {many}");
    // Its thread would end in the background, and what it frees would lower a later measurement.
    std::mem::forget(pool);
}

fn a_stream_needs_no_more_for_more_rows() {
    let a = Array2::from_shape_fn((100, 50), |(i, j)| ((i * i * (j + 1)) as f64).sin());
    // The first run leaves the matrix library with its buffer for this thread.
    let [_, few, many] = [1, 300, 3000].map(|batches| {
        extra_bytes(|| {
            let mut rows = Accumulator::with_intercept(50);
            (0..batches).try_for_each(|_| rows.push(&a, &a.column(0)))?;
            rows.solve(1.0)
        })
    });
    assert!(many <= few && few < 1 << 20, "{few} and {many}");
}

fn lsmr_allocates_no_vector_in_its_loop(a: Operand<f64>) {
    /// What rayon's queue and a channel take, where a worker hands the callback to another thread.
    const HAND_OVER_BYTES: usize = 4096;
    let (y, mut before) = (Array1::linspace(0.0_f64, 1e3, a.shape().0).sin(), 0);
    let watch = |progress: &Progress| {
        // Whatever was allocated, and perhaps freed again, has raised the peak.
        match progress.iteration() {
            2 => {
                ALLOCATOR.reset_peak_usage();
                before = ALLOCATOR.current_usage();
            }
            100 => {
                assert!(ALLOCATOR.peak_usage() - before <= HAND_OVER_BYTES);
                return ControlFlow::Break(());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    };
    assert!(Lsmr::new().callback(watch).solve(&LeastSquares::new(a), &y, 1e-3).unwrap().is_stopped());
}

#[cfg(feature = "sparse")]
fn smoothing_takes_linear_memory() {
    for n in [100_000, 1_000_000] {
        let (a, y) = (sprs::CsMat::<f64>::eye(n), Array1::linspace(0.0_f64, 1e3, n).sin());
        let used = extra_bytes(|| LeastSquares::new(&a).penalty(Penalty::difference(2)).solve(&y, 1e4));
        assert!(used < 600 * n, "{used} for {n} points");
    }
}

fn a_small_solve_allocates_only_its_result() {
    let a = Array2::from_shape_fn((6, 7), |(i, j)| ((i * i + 3 * i * j + j) as f64).sin());
    let square = a.t().dot(&a);
    let of_rows = Array1::linspace(0.5, 2.0, 6);
    let of_columns = Array1::linspace(0.5, 2.0, 7);
    let problem =
        LeastSquares::new(&a).weights(&of_rows).penalty(Penalty::diagonal(&of_columns)).prior(&of_columns);
    let at_rest = Array1::zeros(6);
    // The second λ needs refinement.
    for lambda in [1.0, 1e-7] {
        let found = [
            extra_bytes(|| tikhonov_solve(&a, &of_rows, lambda)),
            extra_bytes(|| tikhonov_solve(&a, &at_rest, lambda)),
            extra_bytes(|| problem.solve(&of_rows, lambda)),
            extra_bytes(|| shifted_solve(&square, &of_columns, lambda.sqrt())),
        ];
        assert_eq!(found, [7 * size_of::<f64>(); 4]);
    }
}

fn a_is_never_copied() {
    rayon::scope(|_| {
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

fn a_smoother_needs_under_100_bytes_a_point() {
    let t = Array1::from_shape_fn(1_000_000, |i| (i as f64 * 0.618_034).fract());
    let (y, weights) = ((&t * 30.0).sin() + (&t * 1e9).sin(), &t + 1.0);
    let smoother = || Smoother::tuned(Criterion::gcv()).weights(&weights).fit(&y)?.bands(0.95);
    let spline = || Spline::tuned(Criterion::gcv()).weights(&weights).fit(&t, &y)?.predict(&t);
    let bytes = [extra_bytes(smoother), extra_bytes(spline)].map(|bytes| bytes / t.len());
    println!("bytes a point: {bytes:?}");
    assert!(bytes.iter().all(|&bytes| bytes <= 100));
}

fn wide_models_need_no_copy_without_statistics() {
    let (m, n) = (200, 40_000);
    let a = Array2::from_shape_fn((m, n), |(i, j)| (((i + 1) * (j + 1) * (i + j)) as f64).sin());
    let (y, free) =
        (a.slice(s![.., ..4_000]).sum_axis(ndarray::Axis(1)), Array1::from_shape_fn(n, |j| f64::from(j > 0)));
    for penalty in [Penalty::identity(), Penalty::diagonal(&free)] {
        for model in [Ridge::tuned(Criterion::leave_one_out()), Ridge::new(1e3)] {
            let model = model.penalty(penalty.clone());
            // The matrix library keeps a buffer for each thread that has multiplied, here or in the pool.
            let fit = || model.fit(&a, &y).map(drop).unwrap();
            rayon::broadcast(|_| fit());
            fit();
            let [kept, bare] = [true, false].map(|statistics| {
                extra_bytes(|| model.clone().statistics(statistics).fit(&a, &y)) as f64 / (8 * m * n) as f64
            });

            assert!(kept < 1.3 && bare < 0.3, "{kept} and {bare} of A");
        }
    }
}

#[cfg(feature = "sparse")]
fn sparse_models_take_linear_memory() {
    let (n, length) = (20_000, 10);
    let mut entries = sprs::TriMat::new((n, n));
    (0..n * length).for_each(|k| entries.add_triplet(k / length, k * k % 1_000_003 % n, (k as f64).sin()));
    let (a, identity) = (entries.to_csr::<usize>(), sprs::CsMat::<f64>::eye(n));
    let y = Array1::from_shape_fn(n, |i| f64::from(i * i % 7 < 2));
    let used = [
        extra_bytes(|| Ridge::new(1.0).penalty(Penalty::norm_of(&identity)).standardize(true).fit(&a, &y)),
        extra_bytes(|| Ridge::tuned(Criterion::k_fold(5)).fit(&a, &y)),
        extra_bytes(|| ndarray_tikhonov::Glm::new(ndarray_tikhonov::Family::Binomial, 1.0).fit(&a, &y)),
    ];
    // The first weighs a sparse factor, for which it forms AᵀA: `length` entries for each of A.
    assert!(used[0] < 32 * length * a.nnz() && used[1].max(used[2]) < 100 * a.nnz(), "{used:?}");
}
