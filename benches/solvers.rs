//! Every solver on every backend that is built in: `cargo bench`, or `cargo bench --features lapack`.

use std::f64::consts::PI;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use ndarray::{Array1, Array2, Axis};
use ndarray_tikhonov::{
    Accumulator, Auto, Backend, Cholesky, EigenShift, LeastSquares, Lu, Neumann, Penalty, Problem, Qr,
    Shifted, Solver, Svd, shifted_solve, tikhonov_solve,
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

/// The singular values fall from 1 to 1/κ, and λ = 1/κ².
fn ill_conditioned(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ill conditioned");
    for (m, n) in [(100_000, 100), (3_800, 400)] {
        // The cosine transform is orthogonal, and mixes every column with every other.
        let mixing = Array2::from_shape_fn((n, n), |(i, j)| {
            (PI * (i as f64 + 0.5) * (j as f64 + 0.5) / n as f64).cos()
        });
        let y = Array1::linspace(-1.0, 1.0, m);
        for decades in [4, 8, 11] {
            let values = Array1::logspace(10.0, 0.0, f64::from(-decades), n) * (6.0 / (m * n) as f64).sqrt();
            let a = (random(m, n) * values).dot(&mixing);
            group.bench_function(format!("{m}x{n}, 1e{decades}"), |bencher| {
                bencher.iter(|| tikhonov_solve(&a, &y, 100_f64.powi(-decades)).unwrap());
            });
        }
    }
}

fn small(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("small");
    let a = random(6, 7);
    let y = Array1::linspace(0.5, 1.5, 6);
    let of_columns = Array1::linspace(0.5, 1.5, 7);
    group.bench_function("6x7", |bencher| bencher.iter(|| tikhonov_solve(&a, &y, 0.1).unwrap()));
    for (name, problem) in [
        ("6x7, weights", LeastSquares::new(&a).weights(&y)),
        ("6x7, a diagonal", LeastSquares::new(&a).penalty(Penalty::diagonal(&of_columns))),
        ("6x7, a prior", LeastSquares::new(&a).prior(&of_columns)),
    ] {
        group.bench_function(name, |bencher| bencher.iter(|| problem.solve(&y, 0.1).unwrap()));
    }
    for n in [32, 64] {
        let root = random(2 * n, n);
        let a = root.t().dot(&root);
        let y = Array1::linspace(-1.0, 1.0, n);
        group.bench_function(format!("shifted {n}x{n}"), |bencher| {
            bencher.iter(|| shifted_solve(&a, &y, 0.1).unwrap())
        });
    }
    let table = random(1_000, 11);
    let mut rows = table.axis_chunks_iter(Axis(0), 1).cycle();
    let mut fit = Accumulator::new(10);
    group.bench_function("a row and a solve, 10 columns", |bencher| {
        bencher.iter(|| {
            let (a, y) = rows.next().unwrap().split_at(Axis(1), 10);
            fit.discount(0.99).and_then(|()| fit.push(a, &y.column(0))).and_then(|()| fit.solve(0.1)).unwrap()
        });
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = least_squares, shifted, ill_conditioned, small
}
criterion_main!(benches);
