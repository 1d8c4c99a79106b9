//! A problem scaled by powers of two, and its residual from the caller's own arrays in extended precision.

mod constraints;
mod design;
mod evaluation;
mod first_pass;
mod normal;
mod normal_matrix;
mod residual;
mod shifted;
mod structured;
mod weights;

pub(crate) use self::constraints::RowScales;
pub(crate) use self::design::Design;
pub(crate) use self::evaluation::{
    Equations, Evaluation, NEGLIGIBLE, TARGET_EXPONENT, largest_log, rhs_exponent,
};
pub(crate) use self::first_pass::{FirstPass, NormalRhs};
pub(crate) use self::normal::NormalEquations;
pub(crate) use self::normal_matrix::NormalMatrix;
pub(crate) use self::residual::{residual_norm, residual_norms};
pub(crate) use self::shifted::{Balance, ShiftedEquations, ShiftedMatrix};
pub(crate) use self::structured::StructuredEquations;
pub(crate) use self::weights::WeightedRows;
