//! Forward-mode automatic differentiation to second order, with respect to the vector ρ = ln λ.

use std::ops::{Add, Mul, Sub};

use ndarray::ArrayViewMut1;

use crate::prelude::*;

/// The step of central differences in ρ. It displaces a minimum by about a sixth of its square.
const DIFFERENCE_STEP: f64 = 0.02;

/// A vector of numbers with their derivatives. `table` has a column for each number. Its rows hold the value, a slope
/// for each term, and a curvature for each of the [`pairs`].
#[derive(Clone)]
pub(crate) struct Jet {
    terms: usize,
    table: Array2<f64>,
}

/// Returns every (k, l) with l ≤ k.
pub(super) fn pairs(terms: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..terms).flat_map(|k| (0..=k).map(move |l| (k, l)))
}

impl Jet {
    pub fn constant(terms: usize, values: &ArrayRef1<f64>) -> Self {
        let mut table = Array2::zeros((1 + terms + terms * (terms + 1) / 2, values.len()));
        table.row_mut(0).assign(values);
        Self { terms, table }
    }

    /// Makes one number from its value and its derivatives.
    pub fn number(
        terms: usize,
        value: f64,
        slope: impl Fn(usize) -> f64,
        curvature: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let rows = [value]
            .into_iter()
            .chain((0..terms).map(slope))
            .chain(pairs(terms).map(|(k, l)| curvature(k, l)));
        Self { terms, table: Array1::from_iter(rows).insert_axis(Axis(1)) }
    }

    /// Makes one number whose curvatures are unknown and are set to 0.
    pub fn of_slopes(value: f64, slopes: &[f64]) -> Self {
        Self::number(slopes.len(), value, |k| slopes[k], |_, _| 0.0)
    }

    /// Evaluates a `function` of ρ at `logs`, with derivatives by finite differences. A difference that is no larger
    /// than `rounding` gives a derivative of 0.
    pub fn by_differences(
        function: impl Fn(&Array1<f64>) -> Result<f64>,
        logs: &Array1<f64>,
        rounding: f64,
    ) -> Result<Self> {
        let terms = logs.len();
        let value = function(logs)?;
        let change = |moved: &[usize], step: f64| {
            let mut logs = logs.clone();
            moved.iter().for_each(|&k| logs[k] += step);
            Ok(function(&logs)? - value)
        };
        let quotient =
            |difference: f64, width: f64| if difference.abs() > rounding { difference / width } else { 0.0 };
        let mut jet = Self::constant(terms, &aview1(&[value]));
        let mut rises = Vec::new();
        for k in 0..terms {
            let (rise, fall) = (change(&[k], DIFFERENCE_STEP)?, change(&[k], -DIFFERENCE_STEP)?);
            jet.slopes_mut(k)[0] = quotient(rise - fall, 2.0 * DIFFERENCE_STEP);
            jet.curvatures_mut(k, k)[0] = quotient(rise + fall, DIFFERENCE_STEP.powi(2));
            for (l, other) in rises.iter().enumerate() {
                let mixed: f64 = change(&[k, l], DIFFERENCE_STEP)?;
                jet.curvatures_mut(k, l)[0] = quotient(mixed - rise - other, DIFFERENCE_STEP.powi(2));
            }
            rises.push(rise);
        }
        Ok(jet)
    }

    /// Returns the first number, with the derivatives in ρₖ set to 0 if both its slope and its curvature in ρₖ are
    /// within `rounding`.
    pub fn without_rounding(&self, rounding: f64) -> Self {
        let moves =
            |k: usize| f64::from(self.slopes(k)[0].abs().max(self.curvatures(k, k)[0].abs()) > rounding);
        let curvature = |k: usize, l: usize| moves(k) * moves(l) * self.curvatures(k, l)[0];
        Self::number(self.terms, self.value(), |k| moves(k) * self.slopes(k)[0], curvature)
    }

    pub fn terms(&self) -> usize {
        self.terms
    }

    fn place(&self, k: usize, l: usize) -> usize {
        1 + self.terms + k.max(l) * (k.max(l) + 1) / 2 + k.min(l)
    }

    pub fn values(&self) -> ArrayView1<'_, f64> {
        self.table.row(0)
    }

    /// Returns the value of the first number.
    pub fn value(&self) -> f64 {
        self.table[(0, 0)]
    }

    pub fn slopes(&self, k: usize) -> ArrayView1<'_, f64> {
        self.table.row(1 + k)
    }

    pub fn curvatures(&self, k: usize, l: usize) -> ArrayView1<'_, f64> {
        self.table.row(self.place(k, l))
    }

    pub fn slopes_mut(&mut self, k: usize) -> ArrayViewMut1<'_, f64> {
        self.table.row_mut(1 + k)
    }

    pub fn curvatures_mut(&mut self, k: usize, l: usize) -> ArrayViewMut1<'_, f64> {
        let place = self.place(k, l);
        self.table.row_mut(place)
    }

    pub fn is_finite(&self) -> bool {
        max_abs(&self.table).is_finite()
    }

    pub fn shifted(mut self, constants: &ArrayRef1<f64>) -> Self {
        self.table.row_mut(0).scaled_add(1.0, constants);
        self
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { table: self.table * factor, ..self }
    }

    pub fn sum(&self) -> Self {
        Self { terms: self.terms, table: self.table.sum_axis(Axis(1)).insert_axis(Axis(1)) }
    }

    /// Applies a function f to each number, where `derivatives(index, value)` returns f, f′ and f″.
    pub fn map(&self, derivatives: impl Fn(usize, f64) -> [f64; 3]) -> Self {
        let all: Vec<[f64; 3]> =
            self.values().iter().enumerate().map(|(i, &value)| derivatives(i, value)).collect();
        let [values, first, second] =
            [0, 1, 2].map(|order| all.iter().map(|own| own[order]).collect::<Array1<f64>>());
        let mut mapped = Self { terms: self.terms, table: &self.table * &first };
        mapped.table.row_mut(0).assign(&values);
        for (k, l) in pairs(self.terms) {
            Zip::from(mapped.curvatures_mut(k, l))
                .and(&second)
                .and(self.slopes(k))
                .and(self.slopes(l))
                .for_each(|sum, second, a, b| *sum += second * a * b);
        }
        mapped
    }

    pub fn ln(&self) -> Self {
        let mut log =
            Self { terms: self.terms, table: &self.table / &self.values() }.map(|_, _| [0.0, 1.0, -1.0]);
        log.table.row_mut(0).assign(&self.values().ln());
        log
    }

    /// Replaces each number that is at most `least` by NaN.
    pub fn above(&self, least: f64) -> Self {
        self.map(|_, value| if value > least { [value, 1.0, 0.0] } else { [f64::NAN; 3] })
    }

    pub fn reciprocal(&self) -> Self {
        self.map(|_, value| [value.recip(), -value.powi(-2), 2.0 * value.powi(-3)])
    }
}

impl Add<&Self> for Jet {
    type Output = Self;

    fn add(self, other: &Self) -> Self {
        Self { table: self.table + &other.table, ..self }
    }
}

impl Sub<&Self> for Jet {
    type Output = Self;

    fn sub(self, other: &Self) -> Self {
        Self { table: self.table - &other.table, ..self }
    }
}

impl Mul for &Jet {
    type Output = Jet;

    fn mul(self, other: Self) -> Jet {
        let mut product =
            Jet { terms: self.terms, table: &self.table * &other.values() + &other.table * &self.values() };
        product.table.row_mut(0).assign(&(&self.values() * &other.values()));
        for (k, l) in pairs(self.terms) {
            let crossed = &self.slopes(k) * &other.slopes(l) + &self.slopes(l) * &other.slopes(k);
            product.curvatures_mut(k, l).scaled_add(1.0, &crossed);
        }
        product
    }
}

/// With u = e^ρ₀ and v = e^ρ₁ at ρ = (ln 2, ln 3): ln(u·v/(u + v)) has the slopes v/(u + v) and u/(u + v).
#[test]
fn the_chain_rule() {
    let [u, v] = [(0, 2.0), (1, 3.0)].map(|(own, value)| {
        Jet::number(2, value, |k| value * f64::from(k == own), |k, l| value * f64::from(k == own && l == own))
    });
    let found = (&(&u * &v) * &(u.clone() + &v).reciprocal()).ln();
    let expected = ndarray::array![1.2_f64.ln(), 0.6, 0.4, -0.24, 0.24, -0.24];
    assert!(max_abs(&(found.table.column(0).to_owned() - expected)) < 1e-15);
}
