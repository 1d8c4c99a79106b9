//! Reads digits with one multinomial model, beside a binomial one for each: `cargo run --release --example digits`.
//! To use scikit-learn's, unpack its `datasets/data/digits.csv.gz` and name that file.

#[path = "support/digits.rs"]
mod pictures;

use ndarray::{Array2, Axis, s};
use ndarray_tikhonov::{Criterion, Family, Glm, Multinomial};

fn main() -> anyhow::Result<()> {
    let (a, labels) = pictures::digits()?;
    let (test, training) = a.view().split_at(Axis(0), a.nrows() / 4);
    let (truth, known) = labels.view().split_at(Axis(0), a.nrows() / 4);

    let fit = Multinomial::tuned(Criterion::default()).fit(training, &known)?;

    let right = fit.predict(test)?.iter().zip(truth).filter(|(found, label)| found == label).count();
    println!(
        "Five folds chose λ = {:.1}. {right} of {} new digits are classified correctly.",
        fit.lambda(),
        truth.len()
    );
    let mut apart = Array2::zeros((test.nrows(), fit.labels().len()));
    for (k, &digit) in fit.labels().iter().enumerate() {
        let one = Glm::new(Family::Binomial, fit.lambda())
            .fit(training, &known.mapv(|label| f64::from(label == digit)))?;
        apart.slice_mut(s![.., k]).assign(&one.predict(test)?);
    }
    apart /= &apart.sum_axis(Axis(1)).insert_axis(Axis(1));
    for (name, chances) in [("multinomial", fit.probabilities(test)?), ("binomials", apart)] {
        let loss =
            |(i, label)| fit.labels().binary_search(label).map_or(f64::INFINITY, |k| -chances[(i, k)].ln());
        println!(
            "log loss of the {name}: {:.3}",
            truth.iter().enumerate().map(loss).sum::<f64>() / truth.len() as f64
        );
    }
    Ok(())
}
