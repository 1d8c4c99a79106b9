//! Penalised maximum likelihood, for every model that has a linear predictor η.

mod loss;
mod newton;
mod separation;

pub(super) use self::loss::{Likelihood, Loss};
pub(super) use self::newton::{Maximum, NewtonSystem, SHORT_STEP, StepLength, StoppingTest};
pub(super) use self::separation::no_optimum;
