//! Ridge regression on the diabetes data: `cargo run --release --example diabetes`.

use std::error::Error;

use ndarray::{Array2, Axis, s};
use ndarray_tikhonov::{LeastSquares, tikhonov_solve};

fn main() -> Result<(), Box<dyn Error>> {
    let mut reader = csv::Reader::from_reader(include_str!("data/diabetes.csv").as_bytes());
    let names = reader.headers()?.clone();
    let table = Array2::from(reader.deserialize().collect::<Result<Vec<[f64; 11]>, _>>()?);

    // Centring stands in for an intercept, and scaling makes one λ fair to every column.
    let centred = &table - table.mean_axis(Axis(0)).ok_or("no rows")?;
    let features = centred.slice(s![.., ..10]);
    let (a, y) = (&features / features.std_axis(Axis(0), 0.0), centred.column(10));

    let lambdas = [0.0, 10.0, 1000.0];
    let fits = lambdas.iter().map(|&lambda| tikhonov_solve(&a, &y, lambda)).collect::<Result<Vec<_>, _>>()?;
    println!("Progression of diabetes in {} patients, per standard deviation of each feature\n", a.nrows());
    println!("{:<4}{}", "λ", lambdas.map(|lambda| format!("{lambda:>10}")).concat());
    for (j, name) in names.iter().take(a.ncols()).enumerate() {
        println!("{name:<4}{}", fits.iter().map(|x| format!("{:>10.3}", x[j])).collect::<Vec<_>>().concat());
    }

    let solution = LeastSquares::new(&a).solve(&y, 10.0)?;
    println!(
        "\nAt λ = 10: solved by {}, relative error below {:.0e}, residual norm {:.1}",
        solution.method(),
        solution.error_estimate(),
        solution.residual_norm()
    );
    Ok(())
}
