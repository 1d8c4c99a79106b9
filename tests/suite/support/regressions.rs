//! NIST's nonlinear regressions. Their files are in the folder that `TIKHONOV_REFERENCE_DATA` names.

use std::f64::consts::{PI, TAU};

use ndarray::{Array1, Array2, ShapeBuilder};
use ndarray_tikhonov::num_complex::Complex64;

/// From the parameters and a row of predictors. It is complex, so that a complex step gives its derivatives to rounding.
type Model = fn(&[Complex64], &[f64]) -> Complex64;

const SATURATION: Model = |b, x| b[0] * (1.0 - (-b[1] * x[0]).exp());
const CHWIRUT: Model = |b, x| (-b[0] * x[0]).exp() / (b[1] + b[2] * x[0]);
const PEAKS: Model = |b, x| {
    let peak = |b: &[Complex64]| b[0] * (-((x[0] - b[1]) / b[2]).powi(2)).exp();
    b[0] * (-b[1] * x[0]).exp() + peak(&b[2..]) + peak(&b[5..])
};
const DECAYS: Model = |b, x| b.chunks(2).map(|b| b[0] * (-b[1] * x[0]).exp()).sum();
const RATIONAL: Model = |b, x| {
    let polynomial = |b: &[Complex64]| b.iter().rfold(Complex64::ZERO, |sum, b| sum * x[0] + b);
    let (above, below) = b.split_at(b.len().div_ceil(2));
    polynomial(above) / (1.0 + x[0] * polynomial(below))
};
const MODELS: [(&str, Model); 27] = [
    ("Bennett5", |b, x| b[0] * (b[1] + x[0]).powc(-1.0 / b[2])),
    ("BoxBOD", SATURATION),
    ("Chwirut1", CHWIRUT),
    ("Chwirut2", CHWIRUT),
    ("DanWood", |b, x| b[0] * (b[1] * x[0].ln()).exp()),
    ("ENSO", |b, x| {
        let cycle = |period: Complex64, b: &[Complex64]| {
            b[0] * (TAU * x[0] / period).cos() + b[1] * (TAU * x[0] / period).sin()
        };
        b[0] + cycle(12.0.into(), &b[1..]) + cycle(b[3], &b[4..]) + cycle(b[6], &b[7..])
    }),
    ("Eckerle4", |b, x| b[0] / b[1] * (-0.5 * ((x[0] - b[2]) / b[1]).powi(2)).exp()),
    ("Gauss1", PEAKS),
    ("Gauss2", PEAKS),
    ("Gauss3", PEAKS),
    ("Hahn1", RATIONAL),
    ("Kirby2", RATIONAL),
    ("Lanczos1", DECAYS),
    ("Lanczos2", DECAYS),
    ("Lanczos3", DECAYS),
    ("MGH09", |b, x| b[0] * x[0] * (x[0] + b[1]) / (x[0] * (x[0] + b[2]) + b[3])),
    ("MGH10", |b, x| b[0] * (b[1] / (x[0] + b[2])).exp()),
    ("MGH17", |b, x| b[0] + b[1] * (-x[0] * b[3]).exp() + b[2] * (-x[0] * b[4]).exp()),
    ("Misra1a", SATURATION),
    ("Misra1b", |b, x| b[0] * (1.0 - (1.0 + b[1] * x[0] / 2.0).powi(-2))),
    ("Misra1c", |b, x| b[0] * (1.0 - (1.0 + 2.0 * b[1] * x[0]).powf(-0.5))),
    ("Misra1d", |b, x| b[0] * b[1] * x[0] / (1.0 + b[1] * x[0])),
    ("Nelson", |b, x| b[0] - b[1] * x[0] * (-b[2] * x[1]).exp()),
    ("Rat42", |b, x| b[0] / (1.0 + (b[1] - b[2] * x[0]).exp())),
    ("Rat43", |b, x| b[0] * (1.0 + (b[1] - b[2] * x[0]).exp()).powc(-1.0 / b[3])),
    ("Roszman1", |b, x| {
        let ratio = b[2] / (x[0] - b[3]);
        b[0] - b[1] * x[0] - Complex64::new(ratio.re.atan(), ratio.im / (1.0 + ratio.re * ratio.re)) / PI
    }),
    ("Thurber", RATIONAL),
];

pub struct Certified {
    pub name: &'static str,
    model: Model,
    /// The response, and then the predictors.
    rows: Vec<Vec<f64>>,
    /// A row for each parameter: two starts, the certified value and its standard deviation.
    pub table: Array2<f64>,
}

impl Certified {
    pub fn all() -> Vec<Self> {
        let folder =
            std::env::var("TIKHONOV_REFERENCE_DATA").expect("TIKHONOV_REFERENCE_DATA names the folder");
        let numbers =
            |line: &str| line.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<f64>>();
        let read = |(name, model): (&'static str, Model)| {
            let text = std::fs::read_to_string(format!("{folder}/nist-nonlinear/{name}.dat")).unwrap();
            let table: Vec<f64> = text
                .lines()
                .take(60)
                .skip(40)
                .filter_map(|line| line.split_once('='))
                .flat_map(|line| numbers(line.1))
                .collect();
            let mut rows: Vec<_> = text.lines().skip(60).map(numbers).filter(|row| !row.is_empty()).collect();
            rows.iter_mut().filter(|_| name == "Nelson").for_each(|row| row[0] = row[0].ln());
            Self { name, model, rows, table: Array2::from_shape_vec((table.len() / 4, 4), table).unwrap() }
        };
        MODELS.map(read).into()
    }

    pub fn residuals(&self, x: &[f64]) -> Array1<f64> {
        let parameters: Vec<_> = x.iter().map(Complex64::from).collect();
        let residual = |row: &Vec<f64>| {
            Some((self.model)(&parameters, &row[1..]))
                .filter(|value| value.im == 0.0)
                .map_or(f64::NAN, |value| value.re - row[0])
        };
        self.rows.iter().map(residual).collect()
    }

    pub fn jacobian(&self, x: &[f64]) -> Array2<f64> {
        let mut jacobian = Array2::zeros((self.rows.len(), x.len()).f());
        for (j, mut column) in jacobian.columns_mut().into_iter().enumerate() {
            let (mut parameters, step): (Vec<_>, _) =
                (x.iter().map(Complex64::from).collect(), 1e-30 * x[j].abs());
            parameters[j].im = step;
            column
                .iter_mut()
                .zip(&self.rows)
                .for_each(|(slope, row)| *slope = (self.model)(&parameters, &row[1..]).im / step);
        }
        jacobian
    }
}
