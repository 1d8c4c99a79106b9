//! The regularised matrix H of each problem, scaled by powers of two: its products in working precision, and the
//! residual of its equations from the caller's own arrays in extended precision.

mod design;
mod evaluation;
mod first_pass;
mod grid;
mod grid_matrix;
mod normal;
mod normal_matrix;
mod normal_product;
mod operator;
mod product;
mod projectable;
mod residual;
mod root_products;
mod scales;
mod shifted;
mod small;
mod sparse_shifted;
mod structured;
mod vectors;
mod weights;

pub(crate) use self::design::Design;
pub(crate) use self::evaluation::{Equations, Evaluation, NEGLIGIBLE, StoredSystem, System, TARGET_EXPONENT};
pub(crate) use self::first_pass::{FirstPass, NormalRhs};
pub(crate) use self::grid::{GridEquations, GridProblem};
pub(crate) use self::grid_matrix::GridMatrix;
pub(crate) use self::normal::NormalEquations;
pub(crate) use self::normal_matrix::NormalMatrix;
pub(crate) use self::normal_product::NormalProduct;
pub(crate) use self::operator::{KeptColumns, OperatorSystem};
pub(crate) use self::product::Product;
pub(crate) use self::residual::{residual_norm, residual_norms};
pub(crate) use self::root_products::RootProducts;
pub(crate) use self::scales::{equilibrating_scales, spread};
pub(crate) use self::shifted::{Balance, ShiftedEquations, ShiftedMatrix};
pub(crate) use self::small::{SmallEquations, SmallForm, SmallShape};
pub(crate) use self::sparse_shifted::ShiftedProduct;
pub(crate) use self::structured::StructuredEquations;
pub(crate) use self::vectors::{combine, inner_product, length, normalize, scale};
pub(crate) use self::weights::WeightedRows;
