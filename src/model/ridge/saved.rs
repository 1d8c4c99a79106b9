//! Saving and loading a fit.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::estimate::RidgeEstimate;
use super::fit::RidgeFit;
use crate::persist::{Saved, damaged};
use crate::prelude::*;

const KIND: &str = "ridge";

impl<T: Scalar<Real = T>, D: Dimension> Serialize for RidgeFit<T, D> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (fit, mut saved) = (&self.estimate, Saved::new(KIND));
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
        load(Saved::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

fn load<T: Scalar<Real = T>, D: Dimension>(saved: Saved) -> Result<RidgeFit<T, D>> {
    let saved = saved.opened(KIND)?;
    let ((linear, retained, selections), axes) = (saved.model()?, saved.axes::<D>("RidgeFit")?);
    let [lambdas, residual_norms, target_norms] =
        ["lambdas", "residual_norms", "target_norms"].map(|name| saved.sizes(name, linear.x.ncols()));
    let (lambdas, residual_norms, target_norms) = (lambdas?, residual_norms?, target_norms?);
    if axes == 1 && linear.x.ncols() != 1 {
        return Err(damaged("coefficients"));
    }
    let retained = Arc::new(retained);
    let saves_data = saved.has("saves_data");
    RidgeFit::new(
        RidgeEstimate { linear, retained, lambdas, selections, residual_norms, target_norms, saves_data },
        axes,
    )
}
