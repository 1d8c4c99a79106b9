//! Rows in batches, beside the same rows at once.

use ndarray::{Array1, Array2, Axis, Ix2, array, s};
use ndarray_tikhonov::{Accumulator, Criterion, ErrorKind, LambdaPath, Penalty, Ridge, tikhonov_solve};

use crate::penalties::{Owned, minimiser};
use crate::support::*;

type Rows<'a, T, D> =
    (&'a Array2<T>, &'a ndarray::Array<T, D>, Option<&'a Array1<<T as ndarray_tikhonov::Scalar>::Real>>);

/// Batches of random sizes up to `most`, in random order, shared among three accumulators that are then merged.
fn fed<T: Element, D: ndarray::RemoveAxis>(
    random: &mut Random,
    empty: Accumulator<T, D>,
    (a, y, weights): Rows<'_, T, D>,
    most: usize,
) -> Accumulator<T, D> {
    let (mut rows, mut parts): (Vec<usize>, _) =
        ((0..a.nrows()).collect(), [empty.clone(), empty.clone(), empty]);
    while !rows.is_empty() {
        let batch: Vec<usize> = (0..random.index(most + 1).min(rows.len()))
            .map(|_| rows.swap_remove(random.index(rows.len())))
            .collect();
        let (part, a, y) =
            (&mut parts[random.index(3)], a.select(Axis(0), &batch), y.select(Axis(0), &batch));
        match weights {
            Some(weights) => part.push_weighted(&a, &y, &weights.select(Axis(0), &batch)).unwrap(),
            None => part.push(&a, &y).unwrap(),
        }
    }
    let [mut whole, others @ ..] = parts;
    others.iter().for_each(|other| whole.merge(other).unwrap());
    whole
}

#[test]
fn one_pass_serves_every_penalty_and_lambda() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n) in [(40, 6), (6, 8)] {
            let (a, y) = (random.matrix::<T>(m, n), random.vector::<T>(m));
            let weights = Array1::from_shape_fn(m, |i| T::Real::of((i % 5) as f64));
            let stream = fed(random, Accumulator::new(n), (&a, &y, Some(&weights)), 7);
            assert_eq!(stream.observations(), m - m.div_ceil(5));
            for (penalty, lambda) in Owned::<T>::all(random, n).iter().zip([0.0, 0.3, 9.0].repeat(4)) {
                let problem = least_squares(&a).weights(&weights).penalty(penalty.borrow());
                let solution = stream.solve_with(&penalty.borrow(), lambda).unwrap();
                let error = minimiser(&problem, penalty, &y, lambda).error_of(solution.x());
                assert!(
                    error <= T::TOLERANCE.min(10.0 * solution.error_estimate()),
                    "{m} {penalty:?}: {error:e}"
                );
                let direct = problem.solve(&y, lambda).unwrap();
                assert!(
                    (solution.residual_norm() - direct.residual_norm()).abs()
                        <= 10.0 * T::TOLERANCE * norm(&y)
                );
                assert_eq!(solution.rank(), direct.rank());
            }
        }
    }
    for_each_element!(check);
}

#[test]
fn the_accuracy_is_that_of_qr_whatever_the_batches() {
    let random = &mut Random::new(2);
    for condition in [1e3, 1e7, 1e11] {
        let a = random.conditioned::<f64>(3000, 10, condition);
        let y = a.dot(&random.vector::<f64>(10)) + random.vector::<f64>(3000) / condition / 50.0;
        let x = tikhonov_solve(&a, &y, 0.0).unwrap();
        for most in [1, 30, 3000] {
            let solution = fed(random, Accumulator::new(10), (&a, &y, None), most).solve(0.0).unwrap();
            let (error, estimate) = (distance(solution.x(), &x), solution.error_estimate());
            assert!(error <= 10.0 * condition * f64::EPSILON, "{condition} {most}: {error:e}");
            assert!(
                error <= 10.0 * estimate && estimate <= 100.0 * condition * f64::EPSILON,
                "{condition} {most}: {error:e}, {estimate:e}"
            );
        }
    }
}

#[test]
fn a_hundred_thousand_single_rows_still_show_their_rank() {
    let (random, mut stream) = (&mut Random::new(3), Accumulator::new(3));
    for _ in 0..100_000 {
        let class = f64::from(random.index(3) == 0);
        stream.push(&array![[1.0, class, 1.0 - class]], &array![6.0 - 3.0 * class]).unwrap();
    }
    let solution = stream.solve(0.0).unwrap();
    assert!(solution.rank() == Some(2) && distance(solution.x(), &array![3.0, 0.0, 3.0]) < 1e-13);
}

#[test]
fn an_intercept_and_many_targets_agree_with_ridge() {
    let random = &mut Random::new(4);
    for (m, n, most) in [(900, 5, 400), (300, 110, 9), (7, 9, 2)] {
        let (a, weights) = (random.matrix::<f64>(m, n) + 1e9, Array1::from_shape_fn(m, |i| (i % 7) as f64));
        let ys = (&a - 1e9).dot(&random.matrix::<f64>(n, 3)) + random.matrix::<f64>(m, 3) + 1e6;
        let stream = fed(random, Accumulator::with_intercept(n), (&a, &ys, Some(&weights)), most);
        let (x, fit) =
            (stream.solve(0.4).unwrap().into_x(), Ridge::new(0.4).weights(&weights).fit(&a, &ys).unwrap());
        assert!(
            distance(&x, fit.coefficients()) < 1e-13
                && distance(&stream.intercepts(&x).unwrap(), fit.intercepts()) < 1e-12
        );
        for criterion in [Criterion::gcv(), Criterion::reml(), Criterion::expected_error()] {
            for penalty in [Penalty::identity(), Penalty::difference(1)] {
                let tuned = Ridge::tuned(criterion.clone())
                    .penalty(penalty.clone())
                    .weights(&weights)
                    .fit(&a, &ys)
                    .unwrap()
                    .target(0)
                    .unwrap();
                let (found, expected) =
                    (stream.select_with(&penalty, criterion.clone()).unwrap(), tuned.selection().unwrap());
                assert_close(found.lambda(), expected.lambda(), 1e-4, (m, &criterion));
                assert_close(found.score(), expected.score(), 1e-7, (m, &criterion));
            }
        }
    }
}

#[test]
fn complex_rows_choose_the_lambda_of_their_path() {
    let random = &mut Random::new(5);
    let a = random.conditioned::<num_complex::Complex64>(50, 12, 100.0);
    let y = a.dot(&random.vector(12)) + random.vector::<num_complex::Complex64>(50) / 30.0;
    let (stream, path) = (
        fed(random, Accumulator::new(12), (&a, &y, None), 9),
        LambdaPath::new(&least_squares(&a), &y).unwrap(),
    );
    for criterion in [Criterion::gcv(), Criterion::reml()] {
        assert_close(
            stream.select(criterion.clone()).unwrap().lambda(),
            path.select(criterion).unwrap().lambda(),
            1e-4,
            "λ",
        );
    }
    assert_invalid(stream.select(Criterion::k_fold(3)), "criterion", "holds rows out");
}

#[test]
fn a_refused_batch_changes_nothing() {
    let random = &mut Random::new(6);
    for (mut stream, m) in [
        (Accumulator::<f64, Ix2>::new(3), 4),
        (Accumulator::with_intercept(3), 4),
        (Accumulator::new(3), 3000),
    ] {
        let (a, y, w) = (random.matrix::<f64>(m, 3), random.matrix::<f64>(m, 2), Array1::ones(m));
        let spoilt = |values: &Array2<f64>, value| {
            Array2::from_shape_fn(values.dim(), |at| if at == (2, 1) { value } else { values[at] })
        };
        assert_invalid(stream.push(&spoilt(&a, f64::NAN), &y.slice(s![.., ..1])), "a", "row 2, column 1");
        assert_invalid(stream.solve(1.0), "a", "no rows");
        stream.push(&a, &y).unwrap();
        let before = format!("{stream:#?} {:?}", stream.solve(1.0).unwrap());
        assert_invalid(stream.push(&a, &spoilt(&y, f64::INFINITY)), "y", "row 2, column 1");
        assert_invalid(stream.push_weighted(&spoilt(&a, f64::NAN), &y, &(&w * 0.0)), "a", "row 2");
        assert_invalid(stream.push_weighted(&a, &y, &-&w), "weights", "-1");
        assert_invalid(stream.push_weighted(&a, &y, &w.slice(s![1..])), "weights", "length");
        assert_invalid(stream.push(a.slice(s![.., 1..]), &y), "a", "has 2 columns");
        assert_invalid(stream.push(&a, &y.slice(s![1.., ..])), "y", "length");
        assert_invalid(stream.push(&a, &a), "y", "3 columns of y");
        assert_invalid(stream.merge(&Accumulator::new(4)), "other", "4 columns");
        assert_eq!(stream.push(&(&a * 1e300), &y).unwrap_err().kind(), ErrorKind::OutOfRange);
        assert_eq!(before, format!("{stream:#?} {:?}", stream.solve(1.0).unwrap()));
    }
    assert_invalid(
        Accumulator::<f64>::new(3).merge(&Accumulator::with_intercept(3)),
        "other",
        "an intercept",
    );
    let faint = Accumulator::new(1).push_weighted(&array![[1e-250]], &array![1.0], &array![1e-200]);
    assert_eq!(faint.unwrap_err().kind(), ErrorKind::OutOfRange);
    assert_invalid(
        Accumulator::new(30_000).push(&Array2::<f64>::zeros((1, 30_000)), &array![1.0]),
        "a",
        "too large",
    );
}

#[test]
fn extreme_rows_give_an_honest_estimate_or_an_error() {
    use crate::extremes::{awkward, magnitude, seeds};
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, decades) = (1 + random.index(9), 1 + random.index(5), [6.0, 30.0, 200.0][random.index(3)]);
        let (a, y) = (awkward(random, m, n, decades), awkward(random, m, 1, decades).column(0).to_owned());
        let lambda = magnitude(random, 1.5 * decades);
        if let Ok(solution) = fed(random, Accumulator::new(n), (&a, &y, None), 3).solve(lambda) {
            let (error, estimate) =
                (exact::ridge(&a, &y, lambda).error_of(solution.x()), solution.error_estimate());
            assert!(error <= 10.0 * estimate || estimate >= 1.0, "{seed}: {error:e}, {estimate:e}");
            answers += 1;
        }
    }
    assert!(answers > seeds().end * 3 / 4, "{answers}");
}

#[test]
fn a_discount_is_a_weight_on_every_earlier_row() {
    let random = &mut Random::new(12);
    // With 0.5 the weights of the first rows underflow, and with 0.999 the rows move up a level.
    for (factor, m) in [(0.5_f64, 2_500), (0.9, 300), (0.999, 700)] {
        let mut a = random.matrix::<f64>(m, 4) + 5.0;
        a.slice_mut(s![20.., 3]).fill(0.0);
        let y = random.vector::<f64>(m);
        let weights = Array1::from_shape_fn(m, |i| factor.powi((m - 1 - i) as i32));
        let weights = weights.mapv(|weight| if weight < 1e-200 { 0.0 } else { weight });
        for has_intercept in [false, true] {
            let mut rows = if has_intercept { Accumulator::with_intercept(4) } else { Accumulator::new(4) };
            for i in 0..m {
                rows.discount(factor).unwrap();
                rows.push(a.slice(s![i..=i, ..]), &y.slice(s![i..=i])).unwrap();
            }
            let fit = Ridge::new(0.1).intercept(has_intercept).weights(&weights).fit(&a, &y).unwrap();
            let solution = rows.solve(0.1).unwrap();
            let error = distance(solution.x(), fit.coefficients());
            assert!(error <= 1e-12_f64.min(10.0 * solution.error_estimate()), "{factor}: {error:e}");
            assert!((rows.intercepts(solution.x()).unwrap()[0] - fit.intercept()).abs() <= 1e-11);
            assert_eq!(rows.observations(), m);
        }
    }
}

/// Two copies of the rows at half their weight are the rows once, and count as that many.
#[test]
fn a_criterion_counts_discounted_rows_for_less() {
    let random = &mut Random::new(13);
    let a = random.matrix::<f64>(30, 8);
    let y = a.dot(&random.vector::<f64>(8)) + random.vector::<f64>(30);
    let mut rows = Accumulator::new(8);
    rows.push(&a, &y).and(rows.discount(0.5)).unwrap();
    rows.merge(&rows.clone()).unwrap();
    let expected = LambdaPath::new(&least_squares(&a), &y).unwrap().select(Criterion::gcv()).unwrap();
    assert_close(rows.select(Criterion::gcv()).unwrap().lambda(), expected.lambda(), 1e-6, "GCV");
    // The triangle keeps its full rank, although the rows now count as fewer than the columns.
    rows.discount(0.25).unwrap();
    assert_invalid(rows.select(Criterion::gcv()), "criterion", "nearer 1");
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    let freedom = Criterion::degrees_of_freedom(7.5);
    let expected = path.select(freedom.clone()).unwrap().lambda() / 4.0;
    assert_close(rows.select(freedom).unwrap().lambda(), expected, 1e-6, "degrees of freedom");
    for factor in [0.0, -0.5, 1.5, f64::NAN] {
        assert_invalid(rows.discount(factor), "factor", "at most 1");
    }
}
