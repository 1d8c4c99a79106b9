//! Discretised integral equations. The classical ones follow the conventions of Hansen's
//! Regularization Tools.

use std::f64::consts::PI;

use ndarray::{Array1, Array2, array};

use super::Random;

pub struct Inverse {
    pub name: &'static str,
    pub a: Array2<f64>,
    pub x: Array1<f64>,
}

fn midpoint(
    name: &'static str,
    n: usize,
    (low, high): (f64, f64),
    kernel: impl Fn(f64, f64) -> f64,
    solution: impl Fn(f64) -> f64,
) -> Inverse {
    let h = (high - low) / n as f64;
    let t = Array1::from_shape_fn(n, |i| low + h * (i as f64 + 0.5));
    Inverse { name, a: Array2::from_shape_fn((n, n), |(i, j)| h * kernel(t[i], t[j])), x: t.mapv(solution) }
}

/// Coefficients of orthonormal box functions, from an antiderivative.
fn boxes(n: usize, (low, high): (f64, f64), integral: impl Fn(f64) -> f64) -> Array1<f64> {
    let h = (high - low) / n as f64;
    Array1::from_shape_fn(n, |j| {
        (integral(low + h * (j + 1) as f64) - integral(low + h * j as f64)) / h.sqrt()
    })
}

fn sinc(u: f64) -> f64 {
    if u == 0.0 { 1.0 } else { u.sin() / u }
}

fn bump(t: f64, centre: f64, width: f64) -> f64 {
    (-((t - centre) / width).powi(2)).exp()
}

pub fn shaw(n: usize) -> Inverse {
    let kernel = |s: f64, t: f64| ((s.cos() + t.cos()) * sinc(PI * (s.sin() + t.sin()))).powi(2);
    let solution = |t: f64| 2.0 * (-6.0 * (t - 0.8).powi(2)).exp() + (-2.0 * (t + 0.5).powi(2)).exp();
    midpoint("shaw", n, (-PI / 2.0, PI / 2.0), kernel, solution)
}

fn phillips(n: usize) -> Inverse {
    let (h, angle) = (12.0 / n as f64, 4.0 * PI / n as f64);
    let c = 9.0 * (1.0 - angle.cos()) / (PI * PI * h);
    let a = Array2::from_shape_fn((n, n), |(i, j)| match i.abs_diff(j) {
        k if k < n / 4 => h + 2.0 * c * (k as f64 * angle).cos(),
        k => (h / 2.0 - c) * f64::from(k == n / 4),
    });
    let integral = |t: f64| t.clamp(-3.0, 3.0) + 3.0 / PI * (PI / 3.0 * t.clamp(-3.0, 3.0)).sin();
    Inverse { name: "phillips", a, x: boxes(n, (-6.0, 6.0), integral) }
}

fn baart(n: usize) -> Inverse {
    let (hs, ht) = (PI / 2.0 / n as f64, PI / n as f64);
    let a = Array2::from_shape_fn((n, n), |(i, j)| {
        let slopes = (array![0.0, 0.5, 1.0] + j as f64).mapv(|t| (t * ht).cos());
        let inner = slopes.mapv(|c| (c * hs * i as f64).exp() * (c * hs).exp_m1() / c);
        inner.dot(&array![1.0, 4.0, 1.0]) * ht / 6.0 / (hs * ht).sqrt()
    });
    Inverse { name: "baart", a, x: boxes(n, (0.0, PI), |t| -t.cos()) }
}

pub fn classical(n: usize) -> Vec<Inverse> {
    let (h, unit) = (1.0 / n as f64, (0.0, 1.0));
    let green = |s: f64, t: f64| s.min(t) * (s.max(t) - 1.0) + h / 6.0 * f64::from(s == t);
    let gravity = |s: f64, t: f64| 0.25 * (0.0625 + (s - t).powi(2)).powf(-1.5);
    let heat = |s: f64, t: f64| match s - t + h / 2.0 {
        u if u > 0.0 => u.powf(-1.5) * (-0.25 / u).exp() / (2.0 * PI.sqrt()),
        _ => 0.0,
    };
    let pulse = |t: f64| match 20.0 * (t + h / 2.0) {
        tau if tau < 2.0 => 3.0 * tau * tau / 16.0,
        tau if tau < 3.0 => 0.75 + (tau - 2.0) * (3.0 - tau),
        tau => 0.75 * (-2.0 * (tau - 3.0)).exp() * f64::from(t < 0.5),
    };
    let step = |t: f64| h.sqrt() * f64::from(t > 1.0 / 3.0 && t < 2.0 / 3.0);
    vec![
        shaw(n),
        phillips(n),
        baart(n),
        midpoint("deriv2", n, unit, green, |t| h.sqrt() * t),
        midpoint("foxgood", n, unit, f64::hypot, |t| t),
        midpoint("gravity", n, unit, gravity, |t| (PI * t).sin() + 0.5 * (2.0 * PI * t).sin()),
        midpoint("heat", n, unit, heat, pulse),
        midpoint("wing", n, unit, |s, t| t * (-s * t * t).exp(), step),
    ]
}

/// Each of several other kernels with each of several kinds of solution.
pub fn others(n: usize) -> Vec<Inverse> {
    type Kernel = fn(f64, f64) -> f64;
    let kernels: [(&str, Kernel); 7] = [
        ("Gaussian blur", |s, t| bump(s, t, 0.04)),
        ("box blur", |s, t| f64::from((s - t).abs() < 0.05)),
        ("Lorentzian blur", |s, t| 1.0 / (1.0 + (30.0 * (s - t)).powi(2))),
        ("integration", |s, t| f64::from(t <= s)),
        ("Abel", |s, t| if t <= s { (s - t + 0.004).powf(-0.5) } else { 0.0 }),
        ("Laplace", |s, t| (-1e4_f64.powf(s - t)).exp()),
        ("band limit", |s, t| sinc(60.0 * (s - t))),
    ];
    let solutions: [fn(f64) -> f64; 4] = [
        |t| bump(t, 0.3, 0.08) + 0.6 * bump(t, 0.7, 0.12),
        |t| f64::from(t > 0.2 && t < 0.45) - 0.5 * f64::from(t > 0.6 && t < 0.8),
        |t| 1.0 + t * t,
        |t| (25.0 * t * t).sin() * (1.0 - t),
    ];
    let with_each =
        |(name, kernel)| solutions.map(|solution| midpoint(name, n, (0.0, 1.0), kernel, solution));
    kernels.into_iter().flat_map(with_each).collect()
}

/// Mild matrices and the classical ones, each with a smooth solution and with four rough ones.
pub fn crossed(n: usize) -> Vec<Inverse> {
    let random = &mut Random::new(n as u64);
    let by_lag =
        |entry: &dyn Fn(f64) -> f64| Array2::from_shape_fn((n, n), |(i, j)| entry(i as f64 - j as f64));
    let mut mild = vec![
        by_lag(&|lag| f64::from(lag >= 0.0) / n as f64),
        by_lag(&|lag| 4.0 * f64::from(lag == 0.0) + f64::from(lag.abs() == 1.0)),
        Array2::from_diag(&Array1::linspace(1.0, 2.0, n)),
    ];
    mild.extend([0.5, 1.0, 2.0].map(|width| by_lag(&|lag| bump(lag, 0.0, width * 2.0_f64.sqrt()))));
    mild.extend([n, 3 * n, n / 2].map(|rows| random.matrix(rows, n)));
    let vector = |entry: &dyn Fn(usize) -> f64| Array1::from_shape_fn(n, entry);
    let smooth = vector(&|i| (i as f64 + 0.5) / n as f64).mapv(|t| (PI * t).sin() + t / 2.0);
    let mild = mild.into_iter().map(|a| Inverse { name: "mild", a, x: smooth.clone() });
    let with_each = |Inverse { name, a, x }| {
        let step = vector(&|i| f64::from((i as f64 / n as f64 - 0.4).abs() < 0.15));
        let spikes = vector(&|i| f64::from(i == n / 4) + 0.6 * f64::from(i == 2 * n / 3));
        [x, random.vector(n), step, spikes, vector(&|i| (2.0 * i as f64).sin())].map(|x| Inverse {
            name,
            a: a.clone(),
            x,
        })
    };
    mild.chain(classical(n)).flat_map(with_each).collect()
}
