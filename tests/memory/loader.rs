//! Saved files, edited so that their checksum still holds. Each is refused, or gives a value whose every method
//! returns, within a cap on memory.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ndarray::{Array1, Array2, Ix2, s};
use ndarray_tikhonov::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::extra_bytes;

/// The files are of a few kilobytes.
const CAP: usize = 16 << 20;
const SIZES: [u64; 9] = [0, 1, 2, 3, 7, 1 << 20, 1 << 24, 1 << 28, u32::MAX as u64];
const NUMBERS: [f64; 9] = [-1.0, 0.5, 33.0, 2999.0, -2999.0, 5e-324, 1e300, f64::INFINITY, f64::NAN];

/// With the CRC-32 that the manual describes.
fn sealed(mut file: Value) -> Value {
    let mut words: Vec<u64> = file["version"].as_u64().filter(|&version| version > 1).into_iter().collect();
    for (name, table) in file["tables"].as_object().unwrap() {
        words.extend(name.bytes().map(u64::from));
        words.extend(["rows", "columns"].map(|side| table[side].as_u64().unwrap()));
        words.extend(table["bits"].as_array().unwrap().iter().map(|bits| bits.as_i64().unwrap() as u64));
    }
    file["checksum"] =
        crc32fast::hash(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>()).into();
    file
}

fn bits(value: f64) -> Value {
    (value.to_bits() as i64).into()
}

/// One change to one table, and its description.
fn edit(file: &mut Value, random: &mut StdRng) -> String {
    let tables = file["tables"].as_object_mut().unwrap();
    let names: Vec<String> = tables.keys().cloned().collect();
    let (name, size) = (names.choose(random).unwrap(), *SIZES.choose(random).unwrap());
    let number = if random.random() { size as f64 } else { *NUMBERS.choose(random).unwrap() };
    let (other, kind) = (tables[names.choose(random).unwrap()].clone(), random.random_range(0..10));
    let table = &mut tables[name];
    let [rows, columns] = ["rows", "columns"].map(|side| table[side].as_u64().unwrap());
    let old = table["bits"].as_array().unwrap().clone();
    let refilled = |rows: u64, columns: u64| {
        let count = rows.saturating_mul(columns).min(1000) as usize;
        json!({"rows": rows, "columns": columns, "bits": old.iter().cycle().take(count).collect::<Vec<_>>()})
    };
    match kind {
        0 => drop(tables.remove(name)),
        1 => *table = other,
        2 => *table = refilled(size, columns),
        3 => *table = refilled(rows, size),
        4 => *table = if random.random() { refilled(size, 0) } else { refilled(0, size) },
        5 => table["bits"] = vec![bits(number); old.len()].into(),
        _ if old.is_empty() => {}
        _ => table["bits"][random.random_range(0..old.len())] = bits(number),
    }
    format!("edit {kind} of `{name}` with {size} or {number:e}")
}

fn fuzz<V: Serialize + DeserializeOwned>(value: &V, exercise: impl Fn(&V) + Sync) {
    let original = serde_json::to_value(value).unwrap();
    assert_eq!(sealed(original.clone()), original);
    let cases: u64 = std::env::var("TIKHONOV_CASES").map_or(600, |count| count.parse().unwrap());
    let mut loaded = 0;
    for seed in 0..cases {
        let (mut file, random) = (original.clone(), &mut StdRng::seed_from_u64(seed));
        let edits: Vec<String> = (0..=seed % 3).map(|_| edit(&mut file, random)).collect();
        let (text, case) = (sealed(file).to_string(), (&original["kind"], edits));
        let used = extra_bytes(|| {
            let load = || {
                serde_json::from_str(&text).map(|value| {
                    exercise(&value);
                    drop(serde_json::to_string(&value));
                })
            };
            loaded += u64::from(
                catch_unwind(AssertUnwindSafe(load)).unwrap_or_else(|_| panic!("{case:?}")).is_ok(),
            );
            Ok(())
        });
        assert!(used < CAP, "{case:?}: {used}");
    }
    assert!(0 < loaded && loaded < cases, "{}: {loaded}", original["kind"]);
}

/// Calls each method, and formats what it returns.
macro_rules! call {
    ($($call:expr),+) => {{ $(drop(format!("{:?}", $call));)+ }};
}

fn data(m: usize, n: usize) -> (Array2<f64>, Array1<f64>) {
    let a = Array2::from_shape_fn((m, n), |(i, j)| (((i + 1) * (i + j) * (j + 1)) as f64).sin());
    (a, Array1::from_shape_fn(m, |i| (i * i % 5) as f64))
}

fn ridge(fit: &RidgeFit<f64>, a: &Array2<f64>, y: &Array1<f64>) {
    call!(fit.summary().map(|summary| summary.to_string()), fit.predict(a), fit.prediction_intervals(a, 0.9));
    call!(fit.covariance(), fit.posterior_covariance(), fit.term_degrees_of_freedom(), fit.term_lambdas());
    call!(fit.leverages(a), fit.leave_one_out_residuals(a, y), fit.selection().map(Selection::score));
}

fn ridge_fits() {
    let (tall, wide) = (data(9, 4), data(3, 4));
    let (l, weights) = (data(5, 4).0, Array1::linspace(0.0, 2.0, 9));
    let (square, diagonal) = (l.t().dot(&l), Array1::linspace(0.0, 1.0, 4));
    let terms = [Penalty::identity(), Penalty::difference(1).on(1..4), Penalty::diagonal(&diagonal)];
    #[cfg(feature = "sparse")]
    let [sparse_l, sparse_square] = [&l, &square].map(|dense| sprs::CsMat::csr_from_dense(dense.view(), 0.0));
    for (model, (a, y)) in [
        (Ridge::new(1.0).weights(&weights).penalty(Penalty::norm_of(&l)), &tall),
        (Ridge::new(1.0).standardize(true).penalty(Penalty::quadratic(&square)), &tall),
        (Ridge::new(1.0).intercept(false).penalties(&terms), &tall),
        (Ridge::new(1.0).penalty(Penalty::grid_difference(1, (2, 2))), &wide),
        #[cfg(feature = "sparse")]
        (Ridge::new(1.0).penalty(Penalty::norm_of(&sparse_l)), &tall),
        #[cfg(feature = "sparse")]
        (Ridge::new(1.0).penalty(Penalty::quadratic(&sparse_square)), &wide),
    ] {
        fuzz(&model.fit(a, y).unwrap().with_saved_data(), |fit| ridge(fit, a, y));
    }
    let powers = Array2::from_shape_fn((12, 8), |(i, j)| (20.0 + i as f64).powi(j as i32 + 1));
    let y = data(12, 1).1;
    fuzz(&Ridge::new(1e-6).fit(&powers, &y).unwrap(), |fit| ridge(fit, &powers, &y));

    let (a, y) = &tall;
    let targets = a.dot(&l.slice(s![..4, ..2])) + 0.3 * &data(9, 6).0.slice(s![.., 4..]);
    let model = Ridge::tuned(Criterion::reml()).per_target(true).standardize(true).penalties(&terms[..2]);
    let fit = model.fit(a, &targets).unwrap();
    fuzz(&fit, |fit: &RidgeFit<f64, Ix2>| {
        call!(fit.predict(a), fit.leverages(a), fit.target(1).map(|fit| ridge(&fit, a, y)));
    });
    fuzz(&fit.predictor(), |predictor| call!(predictor.predict(a), predictor.predict_with_offset(a, y)));
}

fn likelihood_fits() {
    let (a, y) = data(40, 3);
    for model in [Glm::tuned(Family::Poisson), Glm::new(Family::Tweedie, 1.0).variance_power(1.5)] {
        fuzz(&model.fit(&a, &y).unwrap(), |fit| {
            call!(fit.summary().map(|summary| summary.to_string()), fit.predict(&a), fit.theta());
            call!(fit.covariance(), fit.posterior_covariance(), fit.term_degrees_of_freedom());
        });
    }
    fuzz(&Multinomial::tuned(Criterion::k_fold(3)).fit(&a, &y.mapv(|y| y as usize)).unwrap(), |fit| {
        call!(fit.predict(&a), fit.probabilities(&a), fit.labels(), fit.intercepts());
    });
    let mut a = a;
    a.column_mut(2).mapv_inplace(f64::round);
    let additive = Additive::new(Family::Gaussian);
    for model in
        [additive.clone().tensor(0, 1).knots(3).random(2), additive.periodic(0, 1.0).knots(4).linear(1)]
    {
        fuzz(&model.fit(&a, &y).unwrap(), |fit| {
            call!(fit.summary().map(|summary| summary.to_string()), fit.bands(&a, 0.9), fit.term_lambdas());
            call!(
                fit.effect_bands(0, &a.slice(s![.., ..2]), 0.9),
                fit.effect_bands(1, &y, 0.9),
                fit.effect(0, &y)
            );
            #[cfg(feature = "plot")]
            call!(fit.plot_terms(0.9, &[]));
        });
    }
}

fn splines_and_accumulators() {
    let (a, y) = data(8, 2);
    let (t, weights) = (a.column(0), a.column(1).exp());
    let spline = Spline::tuned(Criterion::reml()).weights(&weights).fit(&t, &y).unwrap();
    for fit in [spline.clone(), spline.with_saved_data()] {
        fuzz(&fit, |fit| call!(fit.derivative(&t, 2), fit.bands(&y, 0.9), fit.degrees_of_freedom()));
    }
    for (mut rows, batches) in
        [(Accumulator::with_intercept(2), 130), (Accumulator::new(2), 1), (Accumulator::new(2), 0)]
    {
        (0..batches).for_each(|_| rows.push(&a, &y).unwrap());
        fuzz(&rows, |rows| {
            let mut more = rows.clone();
            call!(more.push(&a, &y), more.merge(rows), more.solve(1.0), rows.select(Criterion::gcv()));
            call!(rows.solve(0.0).map(|solution| rows.intercepts(solution.x())));
        });
    }
}

fn with_entry(text: &str, table: &str, value: f64) -> Value {
    let mut file: Value = serde_json::from_str(text).unwrap();
    file["tables"][table]["bits"][0] = bits(value);
    sealed(file)
}

/// A fit without targets, so that no entry stands for its 2²⁰ columns, whose penalty is 200 empty sparse matrices.
fn with_many_empty_terms() -> Value {
    let (a, y) = (data(9, 3).0, data(9, 2).0);
    let mut file = serde_json::to_value(Ridge::new(1.0).intercept(false).fit(&a, &y).unwrap()).unwrap();
    let table = |rows: usize, columns: usize, values: &[f64]| json!({"rows": rows, "columns": columns, "bits": values.iter().copied().map(bits).collect::<Vec<_>>()});
    let (tables, n) = (&mut file["tables"], 1 << 20);
    tables["coefficients"] = table(n, 0, &[]);
    tables["root"] = table(0, n, &[]);
    for name in ["levels", "intercepts", "lambdas", "residual_norms", "target_norms"] {
        tables[name] = table(0, 1, &[]);
    }
    tables["penalty_sum"] = table(200, 3, &[0.0, n as f64, 1.0].repeat(200));
    for k in 0..200 {
        tables[format!("penalty_{k}_quadratic")] = table(0, 3, &[]);
        tables[format!("penalty_{k}_quadratic_shape")] = table(2, 1, &[n as f64; 2]);
    }
    sealed(file)
}

pub fn edited_files_are_refused_or_harmless() {
    let refusal = serde_json::from_value::<RidgeFit<f64, Ix2>>(with_many_empty_terms()).unwrap_err();
    assert!(refusal.to_string().contains("quadratic_shape"));
    let wide = with_entry(include_str!("../suite/saved/additive-2.json"), "width", u32::MAX.into());
    assert!(serde_json::from_value::<AdditiveFit<f64>>(wide).unwrap_err().to_string().contains("width"));
    let table = "penalty_norm_of_shape";
    let long = with_entry(include_str!("../suite/saved/sparse-penalty-2.json"), table, 2_f64.powi(28));
    assert!(
        serde_json::from_value::<RidgeFit<f64>>(long).unwrap_err().to_string().contains("penalty_norm_of")
    );
    // The matrix library keeps a buffer for each thread from its first use on.
    let (a, y) = data(400, 100);
    let warm = || drop(Qr::new().solve(&LeastSquares::new(&a), &y, 1.0));
    rayon::broadcast(|_| warm());
    warm();
    ridge_fits();
    likelihood_fits();
    splines_and_accumulators();
}
