//! Saving and loading a fit.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fit::{GlmEstimate, GlmFit};
use crate::persist::{Saved, damaged};
use crate::prelude::*;

const KIND: &str = "glm";

impl<T: Scalar<Real = T>> Serialize for GlmFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (fit, mut saved) = (&self.estimate, Saved::new(KIND));
        saved.put_glm(fit).map_err(serde::ser::Error::custom)?;
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>> Deserialize<'de> for GlmFit<T> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        Saved::deserialize(deserializer)?
            .opened(KIND)
            .and_then(|saved| Self::new(saved.glm()?))
            .map_err(serde::de::Error::custom)
    }
}

impl Saved {
    pub fn put_glm(&mut self, fit: &GlmEstimate) -> Result<()> {
        self.put_model(&fit.linear, &fit.retained, fit.selection.as_slice(), fit.saves_data)?;
        self.put_family(fit.family);
        fit.parameter.into_iter().for_each(|value| self.put_number("family_parameter", value));
        self.put_number("lambda", fit.lambda);
        self.put_number("iterations", fit.iterations as f64);
        self.put_number("has_offset", fit.has_offset.into());
        self.put_number("deviance", fit.deviance);
        self.put_number("pearson", fit.pearson);
        self.put_number("log_likelihood", fit.log_likelihood);
        Ok(())
    }

    pub fn glm(&self) -> Result<GlmEstimate> {
        let (linear, retained, mut selections) = self.model()?;
        if linear.x.ncols() != 1 {
            return Err(damaged("coefficients"));
        }
        Ok(GlmEstimate {
            family: self.family()?,
            parameter: self
                .has("family_parameter")
                .then(|| self.table_of("family_parameter", [Some(1); 2], |value| value > 0.0))
                .transpose()?
                .map(|table| table[(0, 0)]),
            linear,
            saves_data: self.has("saves_data"),
            retained: retained.into(),
            lambda: self.sizes("lambda", 1)?[0],
            selection: selections.pop(),
            iterations: self.integer("iterations", 0..=u32::MAX.into())? as usize,
            has_offset: self.integer("has_offset", 0..=1)? == 1,
            deviance: self.sizes("deviance", 1)?[0],
            pearson: self.sizes("pearson", 1)?[0],
            log_likelihood: self.table_of("log_likelihood", [Some(1), Some(1)], |value| !value.is_nan())?
                [(0, 0)],
        })
    }
}
