//! The model gᵀp + ½pᵀHp, and its minimum within a radius (Moré and Sorensen, 1983).
//!
//! It works on q = Dp, where D gives every row of H a largest entry near 1, so that the units of x
//! matter little.

use super::cost::Point;
use crate::backend::{Backend, EigenPairs, solve_upper, solve_upper_transposed};
use crate::prelude::*;

use crate::spectral::Definiteness;

/// A slope of at least this many times its rounding error is certainly not rounding error.
const REAL_SLOPE: f64 = 1e3;
/// e to ± this power spans the range of an `f64`.
const LOG_RANGE: f64 = 700.0;

pub(crate) struct Quadratic {
    scales: Array1<f64>,
    hessian: Array2<f64>,
    gradient: Array1<f64>,
    /// An eigenvalue below this fraction of the largest counts as zero.
    eigenvalue_noise: f64,
    /// A slope below this, along a direction without curvature, counts as zero.
    slope_noise: f64,
    backend: Backend,
    /// The eigendecomposition, which is made only if Cholesky's method fails or its step is too long.
    pairs: Option<EigenPairs>,
    /// The Newton step in q, with the magnitudes of the eigenvalues and without flat directions.
    newton: Array1<f64>,
    pub curvature: Definiteness,
    /// A slope above this is never taken for rounding error. It is carried from step to step along a direction in
    /// which the cost falls linearly, since at a large enough x the rounding error would exceed any slope.
    pub real_slope: f64,
    /// Whether the Newton step leads to a minimum of the model.
    pub is_bounded: bool,
}

impl Quadratic {
    /// Builds the model at `point`, whose size and the machine `epsilon` determine the rounding error of the gradient.
    pub fn new(
        mut hessian: Array2<f64>,
        gradient: &Array1<f64>,
        point: &Point,
        real_slope: f64,
        epsilon: f64,
        backend: Backend,
    ) -> Result<Self> {
        let scales = equilibrate(&mut hessian);
        let gradient = gradient / &scales;
        let rounding = epsilon * (8 + scales.len()) as f64;
        let terms = norm(&(&point.x * &scales)) + point.magnitude.sqrt() + norm(&gradient);
        let mut model = Self {
            scales,
            hessian,
            newton: -&gradient,
            gradient,
            eigenvalue_noise: rounding,
            slope_noise: real_slope.min(rounding * terms),
            backend,
            pairs: None,
            curvature: Definiteness::Bowl,
            real_slope,
            is_bounded: true,
        };
        match backend.cholesky(model.hessian.clone()) {
            Ok(r) if r.diag().iter().all(|pivot| pivot * pivot > epsilon.sqrt()) => {
                solve_upper_transposed(r.view(), model.newton.view_mut().insert_axis(Axis(1)));
                solve_upper(r.view(), model.newton.view_mut().insert_axis(Axis(1)));
            }
            _ => model.classify()?,
        }
        if model.is_bounded {
            model.real_slope = f64::INFINITY;
        }
        Ok(model)
    }

    fn classify(&mut self) -> Result<()> {
        let (EigenPairs { values, vectors }, slopes) = self.decomposed()?;
        let along =
            Zip::from(&slopes).and(values).map_collect(|c, &v| if v == 0.0 { 0.0 } else { -c / v.abs() });
        let is_bounded = values.iter().zip(&slopes).all(|(&v, &c)| v > 0.0 || (v == 0.0 && c == 0.0));
        let incline = max_abs(&Zip::from(&slopes).and(values).map_collect(|c, &v| c * f64::from(v == 0.0)));
        let curvature = match values[0] {
            0.0 => Definiteness::Degenerate,
            ..0.0 => Definiteness::Saddle,
            _ => Definiteness::Bowl,
        };
        self.newton = vectors.dot(&along);
        self.curvature = curvature;
        self.is_bounded = is_bounded;
        if incline > REAL_SLOPE * self.slope_noise {
            self.real_slope = incline / 10.0;
        }
        Ok(())
    }

    /// Returns the eigenpairs, and the component of the gradient along each.
    fn decomposed(&mut self) -> Result<(&EigenPairs, Array1<f64>)> {
        let pairs = match self.pairs.take() {
            Some(pairs) => pairs,
            None => {
                let mut pairs = self.backend.eigh(self.hessian.clone())?;
                let resolution = self.eigenvalue_noise * max_abs(&pairs.values);
                pairs.values.mapv_inplace(|value| if value.abs() <= resolution { 0.0 } else { value });
                pairs
            }
        };
        let mut slopes = self.gradient.dot(&pairs.vectors);
        slopes.zip_mut_with(&pairs.values, |slope, &value| {
            *slope *= f64::from(value != 0.0 || slope.abs() > self.slope_noise);
        });
        Ok((self.pairs.insert(pairs), slopes))
    }

    pub fn newton_step(&self) -> Array1<f64> {
        &self.newton / &self.scales
    }

    /// Returns ‖D·`step`‖, the norm in which the radius is measured.
    pub fn length(&self, step: &Array1<f64>) -> f64 {
        norm(&(step * &self.scales))
    }

    /// Returns, for each variable, the step in that variable alone that has this `length`.
    pub fn entries_of_length(&self, length: f64) -> Array1<f64> {
        length / &self.scales
    }

    /// Returns the decrease of the cost that the model predicts.
    pub fn promise(&self, step: &Array1<f64>) -> f64 {
        let q = step * &self.scales;
        -q.dot(&(self.hessian.dot(&q) / 2.0 + &self.gradient))
    }

    /// Returns the eigenvectors whose eigenvalues are zero to working precision.
    pub fn flat_directions(&self) -> Vec<Array1<f64>> {
        let all = self.pairs.iter().flat_map(|pairs| pairs.values.iter().zip(pairs.vectors.columns()));
        all.filter(|(value, _)| **value == 0.0).map(|(_, vector)| &vector / &self.scales).collect()
    }

    /// Returns −(H + μD²)⁻¹g for the least μ ≥ 0 that makes the matrix semidefinite and keeps the step within
    /// `radius`.
    pub fn step(&mut self, radius: f64) -> Result<Array1<f64>> {
        if self.is_bounded && norm(&self.newton) <= radius {
            return Ok(self.newton_step());
        }
        let (EigenPairs { values, vectors }, slopes) = self.decomposed()?;
        let lifted = values - values[0].min(0.0);
        let at = |log: f64| -&slopes / (&lifted + log.exp());
        let mut along = at(bisect(-LOG_RANGE, LOG_RANGE, |log| norm(&at(log)) > radius));
        if values[0] < 0.0 && norm(&along) < radius {
            // This is the "hard case": the gradient has no component along the least eigenvector, as on a saddle
            // itself.
            along[0] = 0.0;
            along[0] = radius * (1.0 - (norm(&along) / radius).powi(2)).sqrt();
        }
        Ok(vectors.dot(&along) / &self.scales)
    }
}

/// Overwrites H with D⁻¹HD⁻¹ by Ruiz's iteration, and returns D.
fn equilibrate(matrix: &mut Array2<f64>) -> Array1<f64> {
    let mut scales = Array1::ones(matrix.nrows());
    // Broadcasting goes row by row, and H is symmetric.
    if !matrix.is_standard_layout() {
        matrix.swap_axes(0, 1);
    }
    for _ in 0..12 {
        let factors = matrix.map_axis(Axis(1), |row| match max_abs(&row) {
            0.0 => 1.0,
            largest => largest.sqrt(),
        });
        *matrix /= &factors;
        *matrix /= &factors.view().insert_axis(Axis(1));
        scales *= &factors;
        if factors.iter().all(|factor| (0.7..1.4).contains(factor)) {
            break;
        }
    }
    scales
}
