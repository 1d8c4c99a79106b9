//! Tells praise from complaint in made-up product reviews, from tf-idf of their words and pairs of words.
//!
//! `cargo run --release --features sparse --example classify_text`

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use ndarray::{Array1, s};
use ndarray_tikhonov::sprs::{CsMat, TriMat};
use ndarray_tikhonov::{Criterion, Family, Glm};
use rand::prelude::*;

const REVIEWS: usize = 12_000;
const TRAINING: usize = 10_000;

const PARTS: [&str; 8] = ["lid", "handle", "battery", "screen", "cable", "hinge", "manual", "finish"];
/// Complaint, and then praise.
const OPINIONS: [[&str; 6]; 2] = [
    ["flimsy", "noisy", "awkward", "faulty", "ugly", "slow"],
    ["sturdy", "quiet", "handy", "reliable", "elegant", "quick"],
];

/// A few clauses, of which four in five agree with the verdict. "Not" turns a word round, so single words mislead.
fn review(random: &mut StdRng, is_praise: bool) -> String {
    let clause = |_| {
        let (is_negated, agrees) = (random.random_bool(0.35), random.random_bool(0.8));
        let opinion = OPINIONS[usize::from((is_praise == agrees) != is_negated)][random.random_range(0..6)];
        // Model numbers are a long tail of words that mean nothing.
        let (part, model) =
            (PARTS[random.random_range(0..8)], random.random_range(0.0..10.0_f64).exp() as usize);
        format!("the {part} of my x{model} is {}{opinion}", if is_negated { "not " } else { "" })
    };
    (0..7).map(clause).collect::<Vec<_>>().join(" and ")
}

fn terms(text: &str) -> BTreeMap<String, f64> {
    let (words, mut counts): (Vec<_>, _) = (text.split(' ').collect(), BTreeMap::new());
    for term in words.chunks(1).chain(words.windows(2)) {
        *counts.entry(term.join(" ")).or_default() += 1.0;
    }
    counts
}

/// A row of norm 1 for each text, and the term of each column. Only the training texts make the vocabulary.
fn tf_idf(texts: &[String]) -> (CsMat<f64>, Vec<String>) {
    let (counts, mut frequencies): (Vec<_>, _) =
        (texts.iter().map(|text| terms(text)).collect(), BTreeMap::new());
    counts[..TRAINING].iter().flatten().for_each(|(term, _)| *frequencies.entry(term).or_insert(0.0) += 1.0);
    let idf = |frequency: f64| (TRAINING as f64 / frequency).ln() + 1.0;
    let columns: HashMap<_, _> =
        frequencies.iter().enumerate().map(|(j, (&term, &count))| (term, (j, idf(count)))).collect();
    let mut a = TriMat::new((texts.len(), columns.len()));
    for (i, counts) in counts.iter().enumerate() {
        let known =
            counts.iter().filter_map(|(term, count)| columns.get(term).map(|&(j, idf)| (j, count * idf)));
        let length = known.clone().fold(0.0_f64, |length, (_, value)| length.hypot(value));
        known.for_each(|(j, value)| a.add_triplet(i, j, value / length));
    }
    (a.to_csr(), frequencies.into_keys().cloned().collect())
}

fn main() -> anyhow::Result<()> {
    let random = &mut StdRng::seed_from_u64(1);
    let y = Array1::from_shape_simple_fn(REVIEWS, || f64::from(random.random_bool(0.5)));
    let texts: Vec<String> = y.iter().map(|&y| review(random, y == 1.0)).collect();
    let (a, vocabulary) = tf_idf(&texts);
    println!("{TRAINING} reviews with {} terms, such as:\n  {}", vocabulary.len(), texts[0]);

    let start = Instant::now();
    let model = Glm::tuned(Family::Binomial).criterion(Criterion::k_fold(5)).tolerance(1e-6);
    let fit = model.fit(a.slice_outer(..TRAINING), &y.slice(s![..TRAINING]))?;
    println!("Five folds chose λ = {:.3} in {:.1?}.", fit.lambda(), start.elapsed());

    let chances = fit.predictor().predict(a.slice_outer(TRAINING..))?;
    let right =
        chances.iter().zip(y.slice(s![TRAINING..])).filter(|&(chance, &y)| chance.round() == y).count();
    println!("{right} of {} new reviews are classified correctly.", REVIEWS - TRAINING);

    let mut ranked: Vec<_> = fit.coefficients().iter().zip(&vocabulary).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(b.0));
    for (weight, term) in ranked[..4].iter().chain(&ranked[ranked.len() - 4..]) {
        println!("  {weight:+6.1}  {term}");
    }
    Ok(())
}
