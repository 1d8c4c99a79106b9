//! Logistic regression with a tuned λ: `cargo run --release --example breast_cancer`.

use ndarray::{Array2, Axis, s};
use ndarray_tikhonov::{Family, Glm};

fn main() -> anyhow::Result<()> {
    let mut reader = csv::Reader::from_reader(include_str!("data/breast_cancer.csv").as_bytes());
    let names: Vec<String> = reader.headers()?.iter().take(30).map(String::from).collect();
    let table = Array2::from(reader.deserialize().collect::<Result<Vec<[f64; 31]>, _>>()?);
    let (held_out, kept): (Vec<usize>, Vec<usize>) = (0..table.nrows()).partition(|row| row % 4 == 0);
    let [test, training] = [held_out, kept].map(|rows| table.select(Axis(0), &rows));
    let (a, malignant) = (training.slice(s![.., ..30]), training.column(30));

    if let Err(error) = Glm::new(Family::Binomial, 0.0).fit(a, &malignant) {
        println!("without a penalty, {error}\n");
    }
    let fit = Glm::tuned(Family::Binomial).standardize(true).fit(a, &malignant)?;
    println!("{}\n", fit.summary()?.names(&names)?);

    let verdicts = fit.predict(test.slice(s![.., ..30]))?.round();
    let right = verdicts.iter().zip(test.column(30)).filter(|(verdict, truth)| verdict == truth).count();
    println!("{right} of {} held-out tumours are classified correctly", test.nrows());
    Ok(())
}
