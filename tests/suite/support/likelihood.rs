//! Generalised linear models from the textbook formulas.

use ndarray::{Array1, Array2, ArrayView1, Axis, Zip, s};
use ndarray_tikhonov::{Family, Objective, Result};

use super::{Exact, Random, norm, real, with_ones};

pub const FAMILIES: [Family; 4] = [Family::Binomial, Family::Poisson, Family::Gamma, Family::Gaussian];

/// Half the deviance, as a function of the intercept and the slopes.
#[derive(Clone)]
pub struct Likelihood {
    pub family: Family,
    pub a: Array2<f64>,
    pub y: Array1<f64>,
    pub weights: Array1<f64>,
    pub offset: Array1<f64>,
}

impl Likelihood {
    pub fn new(family: Family, a: Array2<f64>, y: Array1<f64>) -> Self {
        Self { family, weights: Array1::ones(y.len()), offset: Array1::zeros(y.len()), a, y }
    }

    /// Responses that depend on the columns. Every third binomial one is a proportion.
    pub fn random(random: &mut Random, family: Family, m: usize, n: usize) -> Self {
        let a = random.matrix::<f64>(m, n);
        let signal = a.dot(&random.vector::<f64>(n)) / (n as f64).sqrt() + 0.7 * random.vector::<f64>(m);
        let y = Array1::from_shape_fn(m, |i| match family {
            Family::Binomial if i % 3 == 0 => 1.0 / (1.0 + (-signal[i]).exp()),
            Family::Binomial => f64::from(signal[i] > 0.0),
            Family::Poisson => (3.0 * signal[i].exp()).floor() + f64::from(i == 0),
            Family::Gamma => signal[i].exp(),
            _ => signal[i],
        });
        Self::new(family, a + 1.5, y)
    }

    /// Each row's weighted loss, and its first and second derivatives in η.
    pub fn rows(&self, beta: ArrayView1<f64>) -> [Array1<f64>; 3] {
        let entropy = |p: f64| if p > 0.0 { p * p.ln() } else { 0.0 };
        let eta = with_ones(&self.a).dot(&beta) + &self.offset;
        let all = Zip::from(&eta).and(&self.y).map_collect(|&eta, &y| match (self.family, eta.exp()) {
            (Family::Binomial, odds) => {
                let (p, q) = (1.0 / (1.0 + 1.0 / odds), 1.0 / (1.0 + odds));
                let loss = y * odds.recip().ln_1p() + (1.0 - y) * odds.ln_1p();
                [loss + entropy(y) + entropy(1.0 - y), (1.0 - y) * p - y * q, p * q]
            }
            (Family::Poisson, mean) => [entropy(y) - y * eta - y + mean, mean - y, mean],
            (Family::Gamma, mean) => [y / mean - (y / mean).ln() - 1.0, 1.0 - y / mean, y / mean],
            _ => [(eta - y).powi(2) / 2.0, eta - y, 1.0],
        });
        [0, 1, 2].map(|order| all.map(|row| row[order]) * &self.weights)
    }

    /// The intercept and slopes for the penalty matrix `shift`, by Newton steps that are solved exactly
    /// and run until they vanish.
    pub fn optimum(&self, shift: &Array2<f64>, has_intercept: bool) -> Array1<f64> {
        let (first, mut beta) = (usize::from(!has_intercept), Array1::zeros(shift.nrows() + 1));
        let shift = bordered(shift);
        let cost = |beta: &Array1<f64>| self.rows(beta.view())[0].sum() + shift.dot(beta).dot(beta) / 2.0;
        for _ in 0..200 {
            let gradient = self.gradient(beta.view()).unwrap() + shift.dot(&beta);
            let hessian = self.hessian(beta.view()).unwrap() + &shift;
            let solved = Exact::new(&hessian.slice(s![first.., first..]))
                .solve(&Exact::column(&gradient.slice(s![first..])));
            let mut step = Array1::zeros(beta.len());
            step.slice_mut(s![first..]).assign(&real(&solved).column(0));
            if norm(&step) <= 1e-11 * norm(&beta) {
                return beta - step;
            }
            let pays = |share: &f64| cost(&(&beta - &step * *share)) <= cost(&beta) * (1.0 + 1e-9);
            beta = &beta - &step * (0..60).map(|k| 0.5_f64.powi(k)).find(pays).unwrap();
        }
        panic!("the reference did not converge");
    }
}

/// With a first row and column of zeros, for the free intercept.
pub fn bordered(shift: &Array2<f64>) -> Array2<f64> {
    let mut all = Array2::zeros((shift.nrows() + 1, shift.nrows() + 1));
    all.slice_mut(s![1.., 1..]).assign(shift);
    all
}

impl Objective<f64> for Likelihood {
    fn value(&self, beta: ArrayView1<f64>) -> Result<f64> {
        Ok(self.rows(beta)[0].sum())
    }

    fn gradient(&self, beta: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.rows(beta)[1].dot(&with_ones(&self.a)))
    }

    fn hessian(&self, beta: ArrayView1<f64>) -> Result<Array2<f64>> {
        let ([_, _, curvatures], a) = (self.rows(beta), with_ones(&self.a));
        Ok(a.t().dot(&(&a * &curvatures.insert_axis(Axis(1)))))
    }
}
