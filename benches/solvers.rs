//! Every solver on every backend that is built in: `cargo bench`, or `cargo bench --features lapack`.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use ndarray::{Array1, Array2};
use ndarray_tikhonov::{
    Auto, Backend, Cholesky, EigenShift, LeastSquares, Lu, Neumann, Problem, Qr, Shifted, Solver, Svd,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const BACKENDS: &[Backend] = &[
    Backend::Faer,
    #[cfg(feature = "lapack")]
    Backend::Lapack,
];

fn random(m: usize, n: usize) -> Array2<f64> {
    let mut rng = StdRng::seed_from_u64(0);
    Array2::from_shape_simple_fn((m, n), || rng.random_range(-1.0..1.0))
}

fn compare<P: Problem<Scalar = f64>>(
    criterion: &mut Criterion,
    name: &str,
    problem: impl Fn(Backend) -> P,
    y: &Array1<f64>,
    lambda: f64,
) {
    let mut group = criterion.benchmark_group(name);
    for &backend in BACKENDS {
        let problem = problem(backend);
        macro_rules! time {
            ($($label:literal => $solver:expr),*) => {$(
                group.bench_function(BenchmarkId::new($label, format!("{backend:?}")), |bencher| {
                    bencher.iter(|| $solver.solve(&problem, y, lambda).unwrap());
                });
            )*};
        }
        time!(
            "Auto" => Auto::new(), "Cholesky" => Cholesky::new(), "Lu" => Lu::new(), "Qr" => Qr::new(),
            "Svd" => Svd::new(), "EigenShift" => EigenShift::new(), "Neumann" => Neumann::relaxed()
        );
    }
}

fn least_squares(criterion: &mut Criterion) {
    for (m, n) in [(50, 8), (1_000, 50), (100_000, 100), (5_000, 500), (200, 5_000)] {
        let (a, y) = (random(m, n), Array1::linspace(-1.0, 1.0, m));
        compare(
            criterion,
            &format!("least squares {m}x{n}"),
            |backend| LeastSquares::new(&a).backend(backend),
            &y,
            0.1,
        );
    }
}

fn shifted(criterion: &mut Criterion) {
    for n in [10, 100, 500] {
        let (root, y) = (random(n, n), Array1::linspace(-1.0, 1.0, n));
        let a = root.t().dot(&root);
        compare(criterion, &format!("shifted {n}x{n}"), |backend| Shifted::new(&a).backend(backend), &y, 1.0);
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = least_squares, shifted
}
criterion_main!(benches);
