//! A magnetotelluric sounding of a layered earth. The parameters are log₁₀ of the resistivity of each layer, in Ω·m.

use std::f64::consts::TAU;

use ndarray::{Array1, ArrayView1};
use ndarray_tikhonov::num_complex::Complex64;
use ndarray_tikhonov::{Residuals, Result};

pub const LAYERS: usize = 40;
const FREQUENCIES: usize = 30;
/// The number of data: ln |Z| and the phase of the impedance Z at each frequency.
pub const DATA: usize = 2 * FREQUENCIES;
const PERMEABILITY: f64 = 2e-7 * TAU;

/// In metres. The last layer has no bottom.
pub fn thickness(layer: usize) -> f64 {
    10.0 * 1.17_f64.powi(layer as i32)
}

/// A conductor and a resistor in a background of 100 Ω·m.
pub fn earth() -> Array1<f64> {
    let bump = |layer: usize, centre: f64| (-((layer as f64 - centre) / 4.0).powi(2)).exp();
    Array1::from_shape_fn(LAYERS, |layer| 2.0 - 1.3 * bump(layer, 14.0) + 0.9 * bump(layer, 27.0))
}

/// By the recursion for the impedance, from the bottom up (Wait 1954).
pub fn response(logs: ArrayView1<f64>) -> Array1<f64> {
    let at = |frequency: f64| {
        let induction = Complex64::new(0.0, TAU * frequency * PERMEABILITY);
        let intrinsic = |layer: usize| (induction * 10_f64.powf(logs[layer])).sqrt();
        let impedance = (0..LAYERS - 1).rev().fold(intrinsic(LAYERS - 1), |below, layer| {
            let own = intrinsic(layer);
            let echo = (own - below) / (own + below) * (-2.0 * thickness(layer) * induction / own).exp();
            own * (1.0 - echo) / (1.0 + echo)
        });
        [impedance.norm().ln(), impedance.arg()]
    };
    Array1::logspace(10.0, -2.0, 4.0, FREQUENCIES).into_iter().flat_map(at).collect()
}

/// The measured response.
pub struct Sounding(pub Array1<f64>);

impl Residuals<f64> for Sounding {
    fn residuals(&self, logs: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(response(logs) - &self.0)
    }
}
