//! The models on arrays. Without a λ they are tuned.

use ndarray_tikhonov::{Criterion, Deconvolution, GridFit, GridSmoother};
use pyo3::prelude::*;

use crate::{Answer, Targets, answer};

#[pyfunction]
pub fn smooth_grid(y: Targets<'_>, lambda: Option<f64>, order: usize) -> Answer<'_> {
    let model = lambda.map_or_else(|| GridSmoother::tuned(Criterion::default()), GridSmoother::new);
    answer(y.py(), model.order(order).fit(&y.as_array()).map(GridFit::into_values))
}

#[pyfunction]
pub fn deconvolve<'py>(kernel: Targets<'py>, y: Targets<'py>) -> Answer<'py> {
    let fit = Deconvolution::tuned(Criterion::default()).fit(&kernel.as_array(), &y.as_array());
    answer(y.py(), fit.map(GridFit::into_values))
}
