//! Three ranks on this machine, beside one process that holds all the rows.

use std::path::PathBuf;
use std::process::{Command, Output};

use ndarray_npy::write_npy;
use ndarray_tikhonov::ndarray::{Array1, Array2, Axis, s};
use ndarray_tikhonov::{Criterion, Ridge};

fn table() -> Array2<f64> {
    let mut table =
        Array2::from_shape_fn((700, 5), |(i, j)| ((i * i * (j + 2)) as f64).sin() + 100.0 * j as f64);
    let y = table.slice(s![.., ..4]).sum_axis(Axis(1)) + 3.0 * &table.column(4);
    table.column_mut(4).assign(&y);
    table
}

fn shards(folder: &str, table: &Array2<f64>, height: usize) -> Vec<PathBuf> {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(folder);
    std::fs::create_dir_all(&folder).unwrap();
    let write = |(k, rows)| {
        let path = folder.join(format!("shard-{k}.npy"));
        write_npy(&path, &rows).map(|()| path).unwrap()
    };
    table.axis_chunks_iter(Axis(0), height).enumerate().map(write).collect()
}

fn three_ranks(columns: &str, shards: &[PathBuf]) -> Output {
    // The ranks share this machine, however few cores it has, and talk through memory alone.
    Command::new("timeout")
        .args("--signal=KILL 60 mpirun --quiet --allow-run-as-root --oversubscribe".split(' '))
        .args("--mca btl self,vader -n 3".split(' '))
        .args([env!("CARGO_BIN_EXE_tikhonov-mpi"), columns])
        .args(shards)
        .output()
        .expect("mpirun is installed")
}

fn the_fit_is_that_of_one_process() {
    let table = table();
    let (a, y) = (table.slice(s![.., ..4]), table.column(4));
    let tuned = Ridge::tuned(Criterion::gcv()).fit(a, &y).unwrap().lambda();
    // With two shards, one rank has none.
    for height in [90, 400] {
        let output = three_ranks("4", &shards("good", &table, height));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let is_near = |found: &serde_json::Value, expected: f64, tolerance| {
            (found.as_f64().unwrap() / expected - 1.0).abs() < tolerance
        };
        let fit = Ridge::new(found["lambda"].as_f64().unwrap()).fit(a, &y).unwrap();
        assert!(
            found["rows"] == 700
                && is_near(&found["lambda"], tuned, 1e-4)
                && is_near(&found["intercept"], fit.intercept(), 1e-12)
        );
        assert!(fit.coefficients().indexed_iter().all(|(j, &x)| is_near(
            &found["coefficients"][j],
            x,
            1e-12
        )));
    }
}

fn a_triangle_travels_in_several_messages() {
    let table = Array2::from_shape_fn((1_200, 401), |(i, j)| ((i * i * (j + 2)) as f64).sin());
    let output = three_ranks("400", &shards("wide", &table, 400));
    let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let fit = Ridge::new(found["lambda"].as_f64().unwrap())
        .fit(table.slice(s![.., ..400]), &table.column(400))
        .unwrap();
    let x: Array1<f64> = (0..400).map(|j| found["coefficients"][j].as_f64().unwrap()).collect();
    assert!((x - fit.coefficients()).pow2().sum() <= 1e-24 * fit.coefficients().pow2().sum());
}

fn a_bad_shard_ends_the_job_and_is_named() {
    let shards = shards("bad", &table(), 90);
    let check = |cause: &str| {
        let (start, output) = (std::time::Instant::now(), three_ranks("4", &shards));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && output.stdout.is_empty() && start.elapsed().as_secs() < 50,
            "{message}"
        );
        assert!(
            message.lines().any(|line| line.contains("shard-5.npy") && line.contains(cause)),
            "{message}"
        );
    };
    let whole = std::fs::read(&shards[5]).unwrap();
    std::fs::write(&shards[5], &whole[..whole.len() / 2]).unwrap();
    check("data");
    write_npy(&shards[5], &Array2::from_elem((2, 5), f64::NAN)).unwrap();
    check("NaN");
    write_npy(&shards[5], &Array2::<f64>::ones((2, 3))).unwrap();
    check("3 columns");
    std::fs::remove_file(&shards[5]).unwrap();
    check("No such file");
}

/// One job at a time: two `mpirun` that start together race for their temporary folder.
#[test]
fn three_ranks_on_one_machine() {
    the_fit_is_that_of_one_process();
    a_triangle_travels_in_several_messages();
    a_bad_shard_ends_the_job_and_is_named();
}
