//! Trains a network of 10,500 weights to read digits, by Newton's method with weight decay:
//! `cargo run --release --example neural_network`. It takes the same data as the example `digits`.

#[path = "support/digits.rs"]
mod pictures;

use std::cell::RefCell;
use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use ndarray_tikhonov::{MatrixFreeObjective, NewtonCg, Result};
use rand::{Rng, SeedableRng};

const INPUTS: usize = 65;
const UNITS: usize = 140;
const CLASSES: usize = 10;

/// The cross-entropy of softmax(tanh(AW)·V). The last input is constant.
struct Network {
    a: Array2<f64>,
    /// An indicator for each class.
    y: Array2<f64>,
    /// Every product of one step is at the same weights.
    last: RefCell<Option<Rc<Pass>>>,
}

struct Pass {
    weights: Array1<f64>,
    hidden: Array2<f64>,
    chances: Array2<f64>,
    /// The slope of tanh, and that of the cost in its argument.
    gain: Array2<f64>,
    blame: Array2<f64>,
}

/// W and V.
fn layers(weights: ArrayView1<'_, f64>) -> [ArrayView2<'_, f64>; 2] {
    let (first, second) = weights.split_at(Axis(0), INPUTS * UNITS);
    [(first, (INPUTS, UNITS)), (second, (UNITS, CLASSES))]
        .map(|(part, dim)| part.into_shape_with_order(dim).unwrap())
}

fn row_sums(table: &Array2<f64>) -> Array2<f64> {
    table.sum_axis(Axis(1)).insert_axis(Axis(1))
}

impl Network {
    fn new(pixels: ArrayView2<f64>, labels: ArrayView1<usize>) -> Self {
        let a = Array2::from_shape_fn((labels.len(), INPUTS), |(i, j)| {
            pixels.get((i, j)).map_or(1.0, |level| level / 16.0 - 0.25)
        });
        Self {
            a,
            y: Array2::from_shape_fn((labels.len(), CLASSES), |(i, k)| f64::from(labels[i] == k)),
            last: None.into(),
        }
    }

    fn pass(&self, weights: ArrayView1<f64>) -> Rc<Pass> {
        let known = self.last.take().filter(|pass| pass.weights == weights);
        let pass = known.unwrap_or_else(|| {
            let [w, v] = layers(weights);
            let hidden = self.a.dot(&w).mapv_into(f64::tanh);
            let (odds, gain) = (hidden.dot(&v).exp(), 1.0 - hidden.pow2());
            let chances = &odds / &row_sums(&odds);
            let blame = (&chances - &self.y).dot(&v.t()) * &gain;
            Rc::new(Pass { weights: weights.to_owned(), hidden, chances, gain, blame })
        });
        Rc::clone(self.last.borrow_mut().insert(pass))
    }
}

impl MatrixFreeObjective<f64> for Network {
    fn value(&self, weights: ArrayView1<f64>) -> Result<f64> {
        Ok(-row_sums(&(&self.pass(weights).chances * &self.y)).ln().sum())
    }

    fn gradient(&self, weights: ArrayView1<f64>) -> Result<Array1<f64>> {
        let pass = self.pass(weights);
        Ok(self
            .a
            .t()
            .dot(&pass.blame)
            .into_iter()
            .chain(pass.hidden.t().dot(&(&pass.chances - &self.y)))
            .collect())
    }

    /// The derivative of each step of the gradient along the `direction` (Pearlmutter 1994).
    fn hessian_product(&self, weights: ArrayView1<f64>, direction: ArrayView1<f64>) -> Result<Array1<f64>> {
        let (pass, [_, v], [d_w, d_v]) = (self.pass(weights), layers(weights), layers(direction));
        let (errors, d_input) = (&pass.chances - &self.y, self.a.dot(&d_w));
        let d_hidden = &d_input * &pass.gain;
        let weighted = (d_hidden.dot(&v) + pass.hidden.dot(&d_v)) * &pass.chances;
        let d_errors = &weighted - &pass.chances * &row_sums(&weighted);
        let d_blame = (d_errors.dot(&v.t()) + errors.dot(&d_v.t())) * &pass.gain
            - d_input * &pass.blame * &pass.hidden * 2.0;
        Ok(self
            .a
            .t()
            .dot(&d_blame)
            .into_iter()
            .chain(d_hidden.t().dot(&errors) + pass.hidden.t().dot(&d_errors))
            .collect())
    }
}

fn main() -> anyhow::Result<()> {
    let (pixels, labels) = pictures::digits()?;
    let split = labels.len() / 4;
    let [test, training] = [0..split, split..labels.len()]
        .map(|rows| Network::new(pixels.slice(s![rows.clone(), ..]), labels.slice(s![rows])));
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let start = Array1::from_shape_simple_fn((INPUTS + CLASSES) * UNITS, || random.random_range(-0.1..0.1));

    // Units can trade their roles at almost no cost, so the weights settle long after the predictions. The run
    // is stopped once the gradient is small.
    let (clock, stop) = (std::time::Instant::now(), std::ops::ControlFlow::Break(()));
    let newton = NewtonCg::new(0.3)
        .callback(|now| if now.gradient_norm() < 0.05 { stop } else { std::ops::ControlFlow::Continue(()) });
    let minimum = newton.minimize(&training, &start)?;

    println!(
        "{} weights, {} steps, {:.1?}; the cost is {:.2}",
        start.len(),
        minimum.iterations(),
        clock.elapsed(),
        minimum.value()
    );
    let chances = &test.pass(minimum.x().view()).chances;
    let is_right = |i: &usize| chances.row(*i).iter().all(|&other| other <= chances[(*i, labels[*i])]);
    println!("{} of {split} new digits are classified correctly.", (0..split).filter(is_right).count());
    Ok(())
}
