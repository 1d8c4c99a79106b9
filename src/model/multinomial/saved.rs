//! Saving and loading a fit.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fit::{MultinomialEstimate, MultinomialFit};
use crate::persist::{MAX_COUNT, Saved, damaged, load};
use crate::prelude::*;

const KIND: &str = "multinomial";

impl<T: Scalar<Real = T>> Serialize for MultinomialFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fit = &self.estimate;
        let mut saved = Saved::new(KIND);
        saved.put_linear(&fit.linear);
        // An f64 does not hold every label, so each is saved as its high and its low half.
        let halves = fit
            .labels
            .iter()
            .map(|&label| [label as u64 >> 32, label as u64].map(|half| f64::from(half as u32)));
        saved.put_rows("labels", halves);
        saved.put_selections(fit.selection.as_slice());
        saved.put_number("lambda", fit.lambda);
        saved.put_number("iterations", fit.iterations as f64);
        saved.put_number("deviance", fit.deviance);
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>> Deserialize<'de> for MultinomialFit<T> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(deserializer, KIND, |saved| Self::new(read(saved)?))
    }
}

fn read(saved: &Saved) -> Result<MultinomialEstimate> {
    let linear = saved.linear()?;
    let halves =
        saved.table_of("labels", [Some(linear.x.ncols()), Some(2)], |half| f64::from(half as u32) == half)?;
    let labels: Option<Vec<usize>> =
        halves.outer_iter().map(|row| ((row[0] as u64) << 32 | row[1] as u64).try_into().ok()).collect();
    Ok(MultinomialEstimate {
        linear,
        labels: labels.filter(|labels| labels.len() > 1).ok_or_else(|| damaged("labels"))?,
        lambda: saved.size("lambda")?,
        selection: saved.selections(1)?.pop(),
        iterations: saved.count("iterations", 0..=MAX_COUNT)?,
        deviance: saved.size("deviance")?,
    })
}
