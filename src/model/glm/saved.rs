//! Saving and loading a fit.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fit::{GlmEstimate, GlmFit};
use crate::persist::{MAX_COUNT, Saved, damaged, load};
use crate::prelude::*;

const KIND: &str = "glm";

impl<T: Scalar<Real = T>> Serialize for GlmFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fit = &self.estimate;
        let mut saved = Saved::new(KIND);
        saved.put_glm(fit).map_err(serde::ser::Error::custom)?;
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>> Deserialize<'de> for GlmFit<T> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(deserializer, KIND, |saved| Self::new(saved.glm()?))
    }
}

impl Saved {
    pub fn put_glm(&mut self, fit: &GlmEstimate) -> Result<()> {
        self.put_model(&fit.linear, &fit.retained, fit.selection.as_slice(), fit.saves_data)?;
        self.put_family(fit.family);
        self.put_optional("family_parameter", fit.parameter);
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
        let has_parameter = self.has("family_parameter");
        Ok(GlmEstimate {
            family: self.family()?,
            parameter: has_parameter
                .then(|| self.number_of("family_parameter", |value| value > 0.0))
                .transpose()?,
            linear,
            saves_data: self.has("saves_data"),
            retained: retained.into(),
            lambda: self.size("lambda")?,
            selection: selections.pop(),
            iterations: self.count("iterations", 0..=MAX_COUNT)?,
            has_offset: self.count("has_offset", 0..=1)? == 1,
            deviance: self.size("deviance")?,
            pearson: self.size("pearson")?,
            log_likelihood: self.number_of("log_likelihood", |value| !value.is_nan())?,
        })
    }
}
