//! Newton's method from products with the Hessian.

use std::cell::Cell;

use ndarray::{Array1, Array2, ArrayView1, array};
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

/// ½‖Ax − y‖², with a count of its products, and perhaps a preconditioner.
struct Squares {
    a: Array2<f64>,
    y: Array1<f64>,
    inverse: Option<Array2<f64>>,
    products: Cell<usize>,
}

impl Squares {
    fn solved_by(a: Array2<f64>, x: &Array1<f64>) -> Self {
        Self { y: a.dot(x), a, inverse: None, products: Cell::new(0) }
    }
}

impl MatrixFreeObjective<f64> for Squares {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        Ok((self.a.dot(&x) - &self.y).pow2().sum() / 2.0)
    }

    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok((self.a.dot(&x) - &self.y).dot(&self.a))
    }

    fn hessian_product(&self, _: ArrayView1<f64>, v: ArrayView1<f64>) -> Result<Array1<f64>> {
        self.products.set(self.products.get() + 1);
        Ok(self.a.dot(&v).dot(&self.a))
    }

    fn precondition(&self, _: ArrayView1<f64>, _: f64, r: ArrayView1<f64>) -> Result<Option<Array1<f64>>> {
        Ok(self.inverse.as_ref().map(|inverse| inverse.dot(&r)))
    }
}

fn from_zeros(objective: &impl MatrixFreeObjective<f64>, n: usize) -> Result<Array1<f64>> {
    NewtonCg::new(0.0).minimize(objective, &Array1::zeros(n)).map(Minimum::into_x)
}

#[test]
fn one_weak_unknown_among_many_is_found() {
    for (n, weak) in [(101, 1e-10), (101, 1e-30), (5_000, 1e-10), (5_000, 1e-100), (300, 1e20)] {
        let curvature = |j: usize| if j == 0 { weak } else { 1.0 + 999.0 * j as f64 / (n - 1) as f64 };
        let bowl = |j: usize, x: f64| [(x - 1.0).powi(2) / 2.0, x - 1.0, 1.0].map(|term| term * curvature(j));
        assert!(gap(&from_zeros(&Separable(bowl), n).unwrap(), &Array1::ones(n)) < 1e-8, "{n} {weak:e}");
        for depth in [0.01, weak] {
            let wells = |j: usize, x: f64| match j {
                0 => [(x * x - 1.0).powi(2) / 4.0, x * (x * x - 1.0), 3.0 * x * x - 1.0]
                    .map(|term| term * depth),
                _ => bowl(j, x),
            };
            match from_zeros(&Separable(wells), n) {
                Ok(x) => assert!(gap(&x.abs(), &Array1::ones(n)) < 1e-8, "{n} {depth:e}: {}", x[0]),
                // The rounding of the other terms hides so shallow a well.
                Err(error) => assert!(depth <= 1e-30 && error.to_string().contains("saddle"), "{error}"),
            }
        }
    }
}

#[test]
fn the_units_of_the_columns_do_not_matter() {
    let random = &mut Random::new(2);
    let (a, ones) = (random.matrix::<f64>(200, 120), Array1::ones(120));
    let one_small = Array1::from_shape_fn(120, |j| if j == 0 { 1e-6 } else { 1.0 });
    assert!(gap(&from_zeros(&Squares::solved_by(&a * &one_small, &ones), 120).unwrap(), &ones) < 1e-8);
    for decades in [1.0, 2.0, 4.0, 10.0, 40.0] {
        let units = Array1::from_shape_simple_fn(120, || 10_f64.powf(random.uniform(-decades, decades)));
        let x = from_zeros(&Squares::solved_by(&a * &units, &units.recip()), 120).unwrap();
        assert!(gap(&(x * units), &ones) < 1e-8, "{decades}");
    }
}

#[test]
fn a_weak_direction_across_the_axes_is_found_or_is_an_error() {
    let random = &mut Random::new(3);
    let (turn, ones) = (random.orthonormal::<f64>(150, 150).mapv(|z| z.re), Array1::ones(150));
    for weak in [1e-2, 1e-4, 1e-5, 1e-6] {
        let values = Array1::from_shape_fn(150, |j| if j == 0 { weak } else { 1.0 + j as f64 / 15.0 });
        match from_zeros(&Squares::solved_by((&turn * &values).dot(&turn.t()), &ones), 150) {
            Ok(x) => assert!(distance(&x, &ones) < 1e-8, "{weak:e}"),
            Err(error) => assert!(weak < 1e-4 && error.last_iterate::<f64>().is_some(), "{weak:e}: {error}"),
        }
    }
}

#[test]
fn an_unknown_without_curvature_at_the_start_is_found_in_any_units() {
    let huber = |t: f64| match 10.0 * (t - 1.0) {
        r if r.abs() < 1.0 => [r * r / 20.0, r, 10.0],
        r => [(r.abs() - 0.5) / 10.0, r.signum(), 0.0],
    };
    let flat_maximum =
        |t: f64| [t.powi(6) / 6.0 - t.powi(4) / 4.0, t.powi(5) - t.powi(3), 5.0 * t.powi(4) - 3.0 * t * t];
    for term in [huber, flat_maximum] {
        for unit in [1.0, 1e6, 1e7, 1e12, 1e20] {
            let cost = Separable(|j: usize, x: f64| match (j, term(x / unit)) {
                (0, [value, slope, curvature]) => [value, slope / unit, curvature / unit / unit],
                _ => [(x - 1.0).powi(2) / 2.0, x - 1.0, 1.0].map(|part| part * 10.0 * j as f64),
            });
            assert_close(from_zeros(&cost, 101).unwrap()[0].abs(), unit, 1e-8, unit);
        }
    }
}

#[test]
fn a_column_with_a_large_offset_is_fitted_or_is_an_error() {
    for offset in [1e3, 1e5, 1e6, 1e7, 1e8] {
        let a = Array2::from_shape_fn((200, 120), |(i, j)| match j {
            0 => 1.0,
            1 => offset + ((i * i) as f64).sin(),
            _ => ((i * (j + 1) + j).pow(2) as f64).sin(),
        });
        let x = Array1::from_shape_fn(120, |j| if j == 0 { -offset } else { 1.0 });
        match from_zeros(&Squares::solved_by(a, &x), 120) {
            Ok(found) => assert_close(found[1], 1.0, 1e-6, offset),
            Err(error) => {
                assert!(offset > 1e3 && error.last_iterate::<f64>().is_some(), "{offset:e}: {error}")
            }
        }
    }
}

#[test]
fn a_line_is_fitted_to_timestamps() {
    let y = Array1::from_shape_fn(200, |i| 3.0 + i as f64 + ((i * i) as f64).sin());
    let steps = Array1::linspace(-99.5, 99.5, 200);
    let slope = steps.dot(&y) / steps.dot(&steps);
    for (origin, step) in [(1.7e9, 1.0), (1.7e9, 2.0), (1.7e9, 5.0), (1.7e9, 0.125), (1.7e12, 1000.0)] {
        let a = Array2::from_shape_fn((200, 2), |(i, j)| [1.0, origin + step * i as f64][j]);
        let cost = Squares { y: y.clone(), ..Squares::solved_by(a, &Array1::zeros(2)) };
        assert_close(from_zeros(&cost, 2).unwrap()[1] * step, slope, 1e-7, (origin, step));
    }
}

#[test]
fn a_far_start_and_a_minimum_at_zero() {
    let a = Random::new(4).matrix::<f64>(60, 30);
    let (ones, zeros) = (Array1::ones(30), Array1::zeros(30));
    let far = NewtonCg::new(0.0).minimize(&Squares::solved_by(a.clone(), &ones), &(&ones * 1e20)).unwrap();
    assert!(gap(far.x(), &ones) < 1e-8);
    assert!(norm(NewtonCg::new(0.0).minimize(&Squares::solved_by(a, &zeros), &ones).unwrap().x()) < 1e-12);
}

#[test]
fn a_valley_of_minima_is_reached() {
    let random = &mut Random::new(5);
    for (m, rank, n) in [(50, 50, 200), (300, 119, 120), (10, 2, 3)] {
        let a = random.matrix::<f64>(m, rank).dot(&random.matrix::<f64>(rank, n));
        let cost = Squares { y: random.vector(m), ..Squares::solved_by(a, &Array1::zeros(n)) };
        let slope = |x: &Array1<f64>| norm(&cost.gradient(x.view()).unwrap());
        let x = from_zeros(&cost, n).unwrap();
        assert!(slope(&x) < 1e-8 * slope(&Array1::zeros(n)), "{m} {n}: {x}");
    }
}

#[test]
fn a_preconditioner_saves_products_and_does_not_move_the_answer() {
    let turn = Random::new(6).orthonormal::<f64>(100, 100).mapv(|z| z.re);
    let (values, ones) = (random::falling(100, 300.0), Array1::ones(100));
    let run = |power: Option<f64>, sign: f64| {
        let inverse = power.map(|power| (&turn * &values.powf(power) * sign).dot(&turn.t()));
        let cost = Squares { inverse, ..Squares::solved_by((&turn * &values).dot(&turn.t()), &ones) };
        from_zeros(&cost, 100).map(|x| (distance(&x, &ones), cost.products.get()))
    };
    let [plain, rough, exact] = [None, Some(-1.5), Some(-2.0)].map(|power| run(power, 1.0).unwrap());
    assert!(plain.0.max(rough.0).max(exact.0) < 1e-8);
    assert!(exact.1 < 20 && 3 * rough.1 < plain.1, "{plain:?} {rough:?} {exact:?}");
    assert_invalid(run(Some(-2.0), -1.0), "objective", "positive definite");
}
