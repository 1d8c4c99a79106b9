//! Ridge regression on the diabetes data: `cargo run --example diabetes`.

use anyhow::Context;
use ndarray::{Array2, Axis, s};
use ndarray_tikhonov::{Criterion, Ridge, tikhonov_solve};

fn main() -> anyhow::Result<()> {
    let mut reader = csv::Reader::from_reader(include_str!("data/diabetes.csv").as_bytes());
    let names: Vec<String> = reader.headers()?.iter().take(10).map(String::from).collect();
    let table = Array2::from(reader.deserialize().collect::<Result<Vec<[f64; 11]>, _>>()?);
    let (a, y) = (table.slice(s![.., ..10]), table.column(10));

    let fit = Ridge::tuned(Criterion::default()).standardize(true).fit(a, &y)?;
    println!("{}\n", fit.summary()?.names(&names)?);

    // The plain call has no intercept and does not rescale, so here the columns are prepared by hand.
    let (means, spreads) = (a.mean_axis(Axis(0)).context("no rows")?, a.std_axis(Axis(0), 0.0));
    let x = tikhonov_solve(&((&a - means) / &spreads), &y, fit.lambda())? / spreads;
    println!("tikhonov_solve at the same λ:\n  {x:.4}");
    Ok(())
}
