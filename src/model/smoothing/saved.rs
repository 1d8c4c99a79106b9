//! Saving and loading a spline: its points as they were scaled, from which one pass gives the same curve again.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::spline::{Curve, SplineFit};
use crate::model::options::LambdaChoice;
use crate::persist::{Saved, damaged};
use crate::prelude::*;

const KIND: &str = "spline";

impl<T: Scalar<Real = T>> Serialize for SplineFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (scaled, mut saved) = (&self.curve.series, Saved::new(KIND));
        saved.put("knots", &aview1(self.curve.knots().0));
        saved.put("y", &aview1(&scaled.all[0].y));
        saved.put_number("level", scaled.levels[0]);
        saved.put_number("exponent", scaled.exponent.into());
        if let Some(weights) = &scaled.all[0].weights {
            saved.put("weights", &aview1(weights).mapv(|weight| scalbn(weight, scaled.weight_exponent)));
        }
        saved.put_number("lambda", scaled.lambda);
        saved.put_selections(scaled.selection.as_slice());
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>> Deserialize<'de> for SplineFit<T> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(Saved::deserialize(deserializer)?).map(Self::of).map_err(serde::de::Error::custom)
    }
}

fn load(saved: Saved) -> Result<Curve> {
    let saved = saved.opened(KIND)?;
    let knots = saved.table("knots", [None, Some(1)])?.column(0).to_vec();
    if !knots.is_sorted() {
        return Err(damaged("knots"));
    }
    let (y, lambda) = (saved.vector("y", knots.len())?.to_vec(), saved.sizes("lambda", 1)?[0]);
    let weights = saved.has("weights").then(|| saved.sizes("weights", knots.len())).transpose()?;
    let mut curve = Curve::of_sorted(
        knots,
        (y, true),
        weights.map(|weights| weights.to_vec()),
        &LambdaChoice::Fixed(lambda),
    )?;
    // The level has been taken from y already, and scaling it again changes no digit.
    let series = &mut curve.series;
    series.levels[0] += scalbn(saved.vector("level", 1)?[0], -series.exponent);
    series.exponent += saved.integer("exponent", -3000..=3000)? as i32;
    series.selection = saved.selections(1)?.pop();
    Ok(curve)
}
