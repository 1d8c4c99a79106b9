//! Saving and loading a spline. A file holds the curve and the sums that its bands need, or else, if the fit was asked
//! to save them, the scaled values of y, from which one pass gives the same curve again.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::spline::{Curve, SplineFit};
use crate::persist::{Saved, damaged, load};
use crate::prelude::*;
use crate::select::LambdaChoice;

const KIND: &str = "spline";

impl<T: Scalar<Real = T>> Serialize for SplineFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let scaled = &self.curve.series;
        let mut saved = Saved::new(KIND);
        saved.put("knots", &aview1(self.curve.knots().0));
        saved.put_flag("saves_data", self.saves_data);
        if self.saves_data && self.curve.has_y {
            saved.put("y", &aview1(&scaled.all[0].y));
        } else {
            saved.put("derivatives", &aview1(&self.curve.derivatives));
            saved.put("sums", &aview1(&scaled.sums()[0]));
        }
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
        load(deserializer, KIND, |saved| Ok(Self::new(read(saved)?, saved.has("saves_data"))))
    }
}

fn read(saved: &Saved) -> Result<Curve> {
    let knots = saved.list("knots")?;
    if !knots.is_sorted() {
        return Err(damaged("knots"));
    }
    // The variances of a band do not depend on y, so zeros can stand in for it.
    let y = if saved.has("y") { saved.vector("y", knots.len())?.to_vec() } else { vec![0.0; knots.len()] };
    let lambda = saved.size("lambda")?;
    let weights = saved.optional_sizes("weights", knots.len())?;
    if weights.iter().flatten().any(|&weight| weight == 0.0) {
        return Err(damaged("weights"));
    }
    let mut curve = Curve::of_sorted(
        knots,
        y,
        true,
        weights.map(|weights| weights.to_vec()),
        &LambdaChoice::Fixed(lambda),
    )?;
    if !saved.has("y") {
        let sums = saved.sizes("sums", 3)?;
        curve.derivatives = saved.vector("derivatives", curve.derivatives.len())?.to_vec();
        curve.series.sums = vec![[sums[0], sums[1], sums[2]]].into();
        curve.has_y = false;
    }
    // The saved y is already centred, and scaling it again by a power of two changes no digit.
    let series = &mut curve.series;
    series.levels[0] += scalbn(saved.number("level")?, -series.exponent);
    series.exponent += saved.exponent("exponent")?;
    series.selection = saved.selections(1)?.pop();
    Ok(curve)
}
