//! Saving and loading a fit.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fit::{GlmEstimate, GlmFit};
use crate::persist::{Saved, damaged};
use crate::prelude::*;

const KIND: &str = "glm";
impl<T: Scalar<Real = T>> Serialize for GlmFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (fit, mut saved) = (&self.estimate, Saved::new(KIND));
        saved
            .put_model(&fit.linear, &fit.retained, fit.selection.as_slice())
            .map_err(serde::ser::Error::custom)?;
        saved.put_family(fit.family);
        saved.put_number("lambda", fit.lambda);
        saved.put_number("iterations", fit.iterations as f64);
        saved.put_number("has_offset", fit.has_offset.into());
        saved.put_number("deviance", fit.deviance);
        saved.put_number("pearson", fit.pearson);
        saved.put_number("log_likelihood", fit.log_likelihood);
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>> Deserialize<'de> for GlmFit<T> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(Saved::deserialize(deserializer)?).and_then(Self::new).map_err(serde::de::Error::custom)
    }
}

fn load(saved: Saved) -> Result<GlmEstimate> {
    let saved = saved.opened(KIND)?;
    let (linear, retained, mut selections) = saved.model()?;
    if linear.x.ncols() != 1 {
        return Err(damaged("coefficients"));
    }
    Ok(GlmEstimate {
        family: saved.family()?,
        linear,
        retained: retained.into(),
        lambda: saved.sizes("lambda", 1)?[0],
        selection: selections.pop(),
        iterations: saved.integer("iterations", 0..=u32::MAX.into())? as usize,
        has_offset: saved.integer("has_offset", 0..=1)? == 1,
        deviance: saved.sizes("deviance", 1)?[0],
        pearson: saved.sizes("pearson", 1)?[0],
        log_likelihood: saved.table_of("log_likelihood", [Some(1), Some(1)], |value| !value.is_nan())?
            [(0, 0)],
    })
}
