//! Newton's method from products with the Hessian.

use std::cell::Cell;

use ndarray::{Array1, ArrayView1, array};
use ndarray_tikhonov::*;

use crate::support::*;

/// A dense objective, seen only through products.
pub struct ByProducts<O>(pub O);

impl<O: Objective<f64>> MatrixFreeObjective<f64> for ByProducts<O> {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        self.0.value(x)
    }

    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        self.0.gradient(x)
    }

    fn hessian_product(&self, x: ArrayView1<f64>, v: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0.hessian(x)?.dot(&v))
    }
}

/// Σ f(j, xⱼ), from f and its two derivatives.
struct Separable<F>(F);

impl<T: Element<Part = T>, F: Fn(usize, f64) -> [f64; 3]> MatrixFreeObjective<T> for Separable<F> {
    fn value(&self, x: ArrayView1<T>) -> Result<T> {
        Ok(T::of(x.iter().enumerate().map(|(j, x)| self.0(j, x.widen().re)[0]).sum()))
    }

    fn gradient(&self, x: ArrayView1<T>) -> Result<Array1<T>> {
        Ok(Array1::from_shape_fn(x.len(), |j| T::of(self.0(j, x[j].widen().re)[1])))
    }

    fn hessian_product(&self, x: ArrayView1<T>, v: ArrayView1<T>) -> Result<Array1<T>> {
        Ok(Array1::from_shape_fn(x.len(), |j| T::of(self.0(j, x[j].widen().re)[2] * v[j].widen().re)))
    }
}

/// The extended function, which counts its products.
struct Rosenbrock(Cell<usize>);

impl MatrixFreeObjective<f64> for Rosenbrock {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        Ok(x.exact_chunks(2)
            .into_iter()
            .map(|x| 100.0 * (x[1] - x[0] * x[0]).powi(2) + (1.0 - x[0]).powi(2))
            .sum())
    }

    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        let pair = |x: ArrayView1<f64>| {
            [-400.0 * x[0] * (x[1] - x[0] * x[0]) + 2.0 * (x[0] - 1.0), 200.0 * (x[1] - x[0] * x[0])]
        };
        Ok(x.exact_chunks(2).into_iter().flat_map(pair).collect())
    }

    fn hessian_product(&self, x: ArrayView1<f64>, v: ArrayView1<f64>) -> Result<Array1<f64>> {
        self.0.set(self.0.get() + 1);
        let pair = |j: usize| {
            [
                (1200.0 * x[j] * x[j] - 400.0 * x[j + 1] + 2.0) * v[j] - 400.0 * x[j] * v[j + 1],
                200.0 * v[j + 1] - 400.0 * x[j] * v[j],
            ]
        };
        Ok((0..x.len()).step_by(2).flat_map(pair).collect())
    }
}

#[test]
fn rosenbrock_takes_no_more_products_than_scipy() {
    let cost = Rosenbrock(Cell::new(0));
    let minimum =
        NewtonCg::new(0.0).minimize(&cost, &Array1::from_shape_fn(100_000, |j| [-1.2, 1.0][j % 2])).unwrap();
    assert!(gap(minimum.x(), &Array1::ones(100_000)) < 1e-8);
    // Those of `trust-ncg` in SciPy 1.17.1, to the same accuracy.
    assert!(cost.0.get() <= 120, "{}", cost.0.get());
}

#[test]
fn likelihoods_reach_their_optimum_under_any_penalty() {
    for family in likelihood::FAMILIES {
        let (data, d) = (
            likelihood::Likelihood::random(&mut Random::new(1), family, 60, 9),
            statistics::differences(2, 9),
        );
        let expected = data.optimum(&(d.t().dot(&d) * 3.0), true);
        let minimum = NewtonCg::new(3.0)
            .penalty(Penalty::difference(2).on(1..10))
            .minimize(&ByProducts(data), &Array1::zeros(10))
            .unwrap();
        assert!(distance(minimum.x(), &expected) < 1e-8, "{family:?}");
    }
}

#[test]
fn a_maximum_and_a_saddle_are_left() {
    // Only the unknown 7 has two wells.
    let saddle = Separable(|j: usize, x: f64| {
        if j == 7 {
            [(x * x - 1.0).powi(2) / 4.0, x * (x * x - 1.0), 3.0 * x * x - 1.0]
        } else {
            [x * x / 2.0, x, 1.0]
        }
    });
    let x = NewtonCg::<f64>::new(0.0)
        .minimize(&saddle, &Array1::from_shape_fn(50_000, |j| f64::from(j != 7)))
        .unwrap()
        .into_x();
    assert!(gap(&x.abs(), &Array1::from_shape_fn(50_000, |j| f64::from(j == 7))) < 1e-8);
    let x = NewtonCg::<f64>::new(0.5)
        .minimize(&Separable(|_, x: f64| [x.cos(), -x.sin(), -x.cos()]), &Array1::zeros(300))
        .unwrap()
        .into_x();
    assert!(gap(&x.abs(), &Array1::from_elem(300, 1.895_494_267_033_981)) < 1e-8);
}

#[test]
fn a_small_gradient_is_not_enough() {
    for (curvatures, scale) in [([1e24, 1.0], 1.0), ([1e-30, 1e-36], 1e9), ([1.0, 3.0], 1e-40)] {
        let bowl = Separable(|j: usize, x: f64| {
            [
                curvatures[j] * (x - 0.3 * scale).powi(2) / 2.0,
                curvatures[j] * (x - 0.3 * scale),
                curvatures[j],
            ]
        });
        let x = NewtonCg::<f64>::new(0.0).minimize(&bowl, &array![0.7 * scale, 0.0]).unwrap().into_x();
        assert!(gap(&(x / scale), &array![0.3, 0.3]) < 1e-8, "{curvatures:?}");
    }
}

#[test]
fn flat_minima_domains_and_single_precision() {
    let quartic = Separable(|_, x: f64| [x.powi(4), 4.0 * x.powi(3), 12.0 * x * x]);
    assert!(norm(NewtonCg::<f64>::new(0.0).minimize(&quartic, &array![1.0, -2.0]).unwrap().x()) < 1e-8);
    let barrier =
        Separable(|j: usize, x: f64| [x * (j + 1) as f64 - x.ln(), (j + 1) as f64 - 1.0 / x, x.powi(-2)]);
    let expected = Array1::from_shape_fn(20, |j| 1.0 / (j + 1) as f64);
    assert!(
        distance(
            NewtonCg::<f64>::new(0.0).minimize(&barrier, &Array1::from_elem(20, 9.0)).unwrap().x(),
            &expected
        ) < 1e-8
    );
    assert!(
        distance(
            &NewtonCg::<f32>::new(0.0)
                .minimize(&barrier, &Array1::from_elem(20, 9.0))
                .unwrap()
                .x()
                .mapv(f64::from),
            &expected
        ) < 1e-4
    );
    assert_invalid(NewtonCg::<f64>::new(0.0).minimize(&barrier, &array![-1.0]), "start", "NaN");
}

#[test]
fn a_cost_without_a_minimum_is_an_error() {
    let costs: [fn(usize, f64) -> [f64; 3]; 3] =
        [|_, x| [x, 1.0, 0.0], |_, x| [-x * x, -2.0 * x, -2.0], |_, x| [x.powi(3), 3.0 * x * x, 6.0 * x]];
    for cost in costs {
        assert!(NewtonCg::<f64>::new(0.0).minimize(&Separable(cost), &array![0.0, 0.0]).is_err());
    }
    assert_invalid(
        NewtonCg::<f64>::new(1.0).minimize(&Separable(|_, x| [x, 1.0, f64::NAN]), &array![0.0]),
        "objective",
        "Hessian product",
    );
}
