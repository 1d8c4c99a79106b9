//! Saving and loading a fit.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::estimate::RidgeEstimate;
use super::fit::RidgeFit;
use crate::persist::{Saved, load};
use crate::prelude::*;

const KIND: &str = "ridge";

impl<T: Scalar<Real = T>, D: Dimension> Serialize for RidgeFit<T, D> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fit = &self.estimate;
        let mut saved = Saved::new(KIND);
        saved
            .put_model(&fit.linear, &fit.retained, &fit.selections, fit.saves_data)
            .map_err(serde::ser::Error::custom)?;
        saved.put_number("axes", self.coefficients().ndim() as f64);
        saved.put("lambdas", &fit.lambdas);
        saved.put("residual_norms", &fit.residual_norms);
        saved.put("target_norms", &fit.target_norms);
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>, D: Dimension> Deserialize<'de> for RidgeFit<T, D> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(deserializer, KIND, |saved| Self::new(read(saved)?, saved.axes::<D>("RidgeFit")?))
    }
}

fn read(saved: &Saved) -> Result<RidgeEstimate> {
    let (linear, retained, selections) = saved.model()?;
    let targets = linear.x.ncols();
    Ok(RidgeEstimate {
        linear,
        retained: retained.into(),
        lambdas: saved.sizes("lambdas", targets)?,
        selections,
        residual_norms: saved.sizes("residual_norms", targets)?,
        target_norms: saved.sizes("target_norms", targets)?,
        saves_data: saved.has("saves_data"),
    })
}
