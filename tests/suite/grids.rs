//! Arrays of one to three dimensions, against dense solves with the matrices written out from their definitions.

use ndarray::{Array1, Array2, ArrayD, Axis, IxDyn, Slice, concatenate};
use ndarray_tikhonov::*;

use crate::support::*;

fn differenced(x: &ArrayD<f64>, axis: usize, wraps: bool) -> ArrayD<f64> {
    let part = |slice: Slice| x.slice_axis(Axis(axis), slice);
    match wraps {
        _ if x.shape()[axis] < 2 => part(Slice::from(..0)).to_owned(),
        true => concatenate![Axis(axis), part(Slice::from(1..)), part(Slice::from(..1))] - x,
        false => &part(Slice::from(1..)) - &part(Slice::from(..-1)),
    }
}

/// All first or all second differences of `x`, each over its steps.
fn roughness(x: &ArrayD<f64>, order: usize, steps: &[f64], wraps: bool) -> Vec<f64> {
    let along = |axis: usize| differenced(x, axis, wraps) / steps[axis];
    let parts = (0..x.ndim()).map(along);
    parts
        .flat_map(|part| if order == 1 { part.flatten().to_vec() } else { roughness(&part, 1, steps, wraps) })
        .collect()
}

/// The matrix of a linear `map` of arrays of this `shape`.
fn matrix_of(shape: &[usize], map: impl Fn(&ArrayD<f64>) -> Vec<f64>) -> Array2<f64> {
    let n: usize = shape.iter().product();
    let unit = |j: usize| ArrayD::from_shape_vec(shape, (0..n).map(|k| f64::from(k == j)).collect()).unwrap();
    let columns: Vec<_> = (0..n).map(|j| map(&unit(j))).collect();
    Array2::from_shape_fn((columns[0].len(), n), |(i, j)| columns[j][i])
}

fn wave(shape: &[usize]) -> ArrayD<f64> {
    ArrayD::from_shape_fn(shape, |index| {
        (0..shape.len())
            .map(|axis| (3.0 * (axis + 1) as f64 * index[axis] as f64 / shape[axis] as f64).sin())
            .sum()
    })
}

/// With noise of this `deviation`, and about this `share` of the points.
fn sampled(truth: &ArrayD<f64>, deviation: f64, share: f64) -> ArrayD<f64> {
    let noise = Random::new(1).matrix::<f64>(truth.len(), 2);
    let value = |(k, value): (usize, &f64)| {
        if (1e3 * noise[(k, 1)]).rem_euclid(1.0) < share {
            value + deviation * noise[(k, 0)]
        } else {
            f64::NAN
        }
    };
    ArrayD::from_shape_vec(truth.shape(), truth.iter().enumerate().map(value).collect()).unwrap()
}

fn without_gaps(y: &ArrayD<f64>) -> (Array1<f64>, Array1<f64>) {
    (y.flatten().mapv(|y| if y.is_nan() { 0.0 } else { y }), y.flatten().mapv(|y| f64::from(!y.is_nan())))
}

#[test]
fn the_smoother_minimises_its_objective() {
    let steps = [1.0, 0.7, 2.5];
    for shape in [&[30][..], &[9, 11], &[1, 12], &[4, 5, 6], &[2, 7, 3]] {
        let (y, steps) = (sampled(&wave(shape), 0.1, 0.6), &steps[..shape.len()]);
        let (values, weights) = without_gaps(&y);
        for order in [1, 2] {
            let (a, root) = (Array2::eye(y.len()), matrix_of(shape, |x| roughness(x, order, steps, false)));
            let expected = LeastSquares::new(&a)
                .weights(&weights)
                .penalty(Penalty::norm_of(&root))
                .solve(&values, 0.3)
                .unwrap();
            let fit = GridSmoother::new(0.3).order(order).spacing(steps).tolerance(1e-12).fit(&y).unwrap();
            assert!(distance(&fit.values().flatten(), expected.x()) < 1e-11, "{shape:?} {order}");
        }
    }
}

#[test]
fn multigrid_has_the_digits_that_are_asked_for() {
    let steps = [1.0, 3.0, 0.8];
    for shape in [&[67, 90][..], &[700, 4], &[13, 18, 21], &[2, 50, 45]] {
        let steps = &steps[..shape.len()];
        for (order, share, lambda) in
            [(1, 0.02, 1e-3), (1, 1.0, 5.0), (2, 0.02, 1e-3), (2, 0.5, 1.0), (2, 0.1, 1e6)]
        {
            let (y, model) =
                (sampled(&wave(shape), 0.1, share), GridSmoother::new(lambda).order(order).spacing(steps));
            let (rough, exact) =
                (model.fit(&y).unwrap().into_values(), model.tolerance(1e-12).fit(&y).unwrap().into_values());
            assert!(distance(&rough, &exact) < 1e-4, "{shape:?} {order} {share}");
            // The slope of the objective vanishes along a direction that has a part at every point.
            let direction = sampled(&exact, 1.0, 1.0);
            let [own, other] = [&exact, &direction].map(|x| Array1::from(roughness(x, order, steps, false)));
            let (values, weights) = without_gaps(&y);
            let pulls = (exact.flatten().to_owned() - values) * weights * direction.flatten();
            let slope = pulls.sum() + lambda * own.dot(&other);
            assert!(slope.abs() < 1e-7 * pulls.abs().sum(), "{shape:?} {order} {share}: {slope:e}");
        }
    }
}

#[cfg(feature = "sparse")]
#[test]
fn samples_of_a_grid_get_multigrid_and_the_answer_of_a_factor() {
    for shape in [&[60, 70][..], &[12, 14, 16]] {
        let (values, weights) = without_gaps(&sampled(&wave(shape), 0.1, 0.05));
        let a = sprs::CsMat::<f64>::eye(values.len());
        for order in [1, 2] {
            let complete = LeastSquares::new(&a).penalty(Penalty::grid_difference(order, shape));
            for (problem, is_cosine) in
                [(complete.clone(), order == 1 && cfg!(feature = "fft")), (complete.weights(&weights), false)]
            {
                let (found, factored) = (
                    problem.solve(&values, 0.5).unwrap(),
                    Cholesky::new().solve(&problem, &values, 0.5).unwrap(),
                );
                assert_eq!(found.method(), if is_cosine { Method::Svd } else { Method::Multigrid });
                assert!(distance(found.x(), factored.x()) < 2e-12, "{shape:?} {order}");
                assert_close(found.residual_norm(), factored.residual_norm(), 1e-9, order);
            }
        }
    }
}

#[test]
fn without_a_penalty_the_values_stay_and_a_plane_is_filled_in() {
    let plane =
        ArrayD::from_shape_fn(IxDyn(&[60, 70]), |index| 1.0 + index[0] as f64 - 2.0 * index[1] as f64);
    let filled = GridSmoother::new(0.0).order(2).fit(&sampled(&plane, 0.0, 0.01)).unwrap().into_values();
    assert!(distance(&filled, &plane) < 1e-4);
}

#[test]
fn the_tuned_smoother_is_near_the_best() {
    for (shape, share) in [(&[64, 64][..], 1.0), (&[64, 64], 0.1), (&[16, 16, 16], 1.0), (&[400], 0.8)] {
        let truth = wave(shape);
        let y = sampled(&truth, 0.3, share);
        for order in [1, 2] {
            let error =
                |model: GridSmoother<f64>| distance(model.order(order).fit(&y).unwrap().values(), &truth);
            let least =
                (-4..16).map(|k| error(GridSmoother::new(3_f64.powi(k)))).fold(f64::INFINITY, f64::min);
            assert!(
                error(GridSmoother::tuned(Criterion::default())) < 1.3 * least,
                "{shape:?} {share} {order}"
            );
        }
    }
}

#[test]
fn the_layout_and_the_precision_do_not_matter() {
    let y = sampled(&wave(&[50, 60]), 0.1, 0.5);
    let expected = GridSmoother::new(2.0).fit(&y).unwrap().into_values();
    assert!(distance(&GridSmoother::new(2.0).fit(&y.t()).unwrap().values().t(), &expected) < 2e-4);
    assert!(
        distance(
            &GridSmoother::new(2.0).fit(&y.mapv(|y| y as f32)).unwrap().values().mapv(f64::from),
            &expected
        ) < 2e-4
    );
    assert!(
        distance(&(GridSmoother::new(2.0).fit(&(&y * 1e200)).unwrap().values() / 1e200), &expected) < 2e-4
    );
}

#[test]
fn a_point_of_negligible_weight_and_a_thin_cloud_keep_the_tolerance() {
    let mut y = sampled(&wave(&[60, 60]), 0.1, 0.05);
    let (mut weights, model) = (y.mapv(|y| 1.0 + 0.0 * y), GridSmoother::new(1.0).order(2));
    let expected = model.fit(&y).unwrap().into_values();
    let gap = y.iter().position(|y| y.is_nan()).unwrap();
    (y[[0, gap]], weights[[0, gap]]) = (1e9, 1e-30);
    assert!(distance(model.weights(&weights).fit(&y).unwrap().values(), &expected) < 2e-4);

    let plane = ArrayD::from_shape_fn(IxDyn(&[20, 20, 20]), |index| index[0] as f64 - 0.5 * index[2] as f64);
    let slab =
        ArrayD::from_shape_fn(plane.shape(), |index| if index[0] / 2 == 5 { plane[index] } else { f64::NAN });
    for lambda in [1e-3, 1e5] {
        assert!(
            distance(GridSmoother::new(lambda).order(2).fit(&slab).unwrap().values(), &plane) < 1e-4,
            "{lambda}"
        );
    }
}

#[test]
fn bad_arrays_are_named() {
    let (y, model) = (wave(&[5, 6]), GridSmoother::new(1.0));
    assert_invalid(model.fit(&(&y * f64::NAN)), "y", "all gaps");
    assert_invalid(model.fit(&(&y + f64::INFINITY)), "y", "inf at index [0, 0]");
    assert_invalid(model.fit(&wave(&[2, 2, 2, 2])), "y", "4 dimensions");
    assert_invalid(model.fit(&wave(&[0, 3])), "y", "empty");
    assert_invalid(model.clone().weights(y.t()).fit(&y), "weights", "6×5");
    assert_invalid(model.clone().spacing(&[1.0]).fit(&y), "spacing", "2 dimensions");
    assert_invalid(model.clone().spacing(&[1.0, 0.0]).fit(&y), "spacing", "0.0");
    assert_invalid(model.clone().order(3).fit(&y), "order", "1 or 2");
    let diagonal = Array2::from_shape_fn((9, 9), |(i, j)| if i == j { 1.0 } else { f64::NAN });
    assert_invalid(model.order(2).fit(&diagonal), "y", "line");
}

#[cfg(feature = "fft")]
mod blurs {
    use super::*;

    /// By the definition.
    fn blurred(x: &ArrayD<f64>, kernel: &ArrayD<f64>, edges: Edges) -> ArrayD<f64> {
        let at = |index: &IxDyn, tap: &IxDyn| {
            let source = |axis: usize| {
                let (place, n) = (
                    (index[axis] + kernel.shape()[axis] / 2) as isize - tap[axis] as isize,
                    x.shape()[axis] as isize,
                );
                let inside = match edges {
                    Edges::Periodic => place.rem_euclid(n),
                    Edges::Reflect => place.max(-1 - place).min(2 * n - 1 - place),
                    _ => place,
                };
                (0..n).contains(&inside).then_some(inside as usize)
            };
            (0..x.ndim()).map(source).collect::<Option<Vec<_>>>().map_or(0.0, |source| x[&source[..]])
        };
        ArrayD::from_shape_fn(x.shape(), |index| {
            kernel.indexed_iter().map(|(tap, entry)| entry * at(&index, &tap)).sum()
        })
    }

    fn kernels(shape: &[usize]) -> [ArrayD<f64>; 2] {
        let distance = |index: IxDyn| {
            (0..shape.len()).map(|axis| index[axis].abs_diff(shape[axis] / 2).pow(2) as f64).sum::<f64>()
        };
        let bell = ArrayD::from_shape_fn(shape, |index| (-distance(index)).exp());
        [sampled(&bell, 0.2, 1.0).abs(), bell]
    }

    #[test]
    fn known_edges_give_the_minimum_of_the_objective() {
        for (shape, taps) in
            [(&[17][..], &[4][..]), (&[7, 8], &[3, 5]), (&[4, 5, 6], &[3, 3, 3]), (&[5, 4, 3], &[2, 1, 3])]
        {
            for (kernel, edges) in kernels(taps).iter().flat_map(|kernel| {
                [Edges::Zero, Edges::Periodic, Edges::Reflect].map(|edges| (kernel, edges))
            }) {
                let a = matrix_of(shape, |x| blurred(x, kernel, edges).flatten().to_vec());
                for (order, share) in [(1, 1.0), (2, 1.0), (1, 0.8)] {
                    let y = sampled(&wave(shape), 0.1, share);
                    let (values, weights) = without_gaps(&y);
                    let root = matrix_of(shape, |x| roughness(x, order, &[1.0; 3], edges == Edges::Periodic));
                    let expected = LeastSquares::new(&a)
                        .weights(&weights)
                        .penalty(Penalty::norm_of(&root))
                        .solve(&values, 0.01)
                        .unwrap();
                    let fit = Deconvolution::new(0.01)
                        .edges(edges)
                        .order(order)
                        .tolerance(1e-9)
                        .fit(kernel, &y)
                        .unwrap();
                    assert!(
                        distance(&fit.values().flatten(), expected.x()) < 1e-9,
                        "{shape:?} {edges:?} {order} {share}"
                    );
                }
            }
        }
    }

    /// The lengths of the scene are those that the manual gives.
    #[test]
    fn unknown_edges_give_the_minimum_on_the_larger_scene() {
        for (shape, taps, scene) in [
            (&[20][..], &[5][..], &[32][..]),
            (&[5], &[11], &[24]),
            (&[6, 8], &[3, 3], &[16, 18]),
            (&[2, 2, 1], &[3, 1, 1], &[12, 10, 1]),
        ] {
            let (kernel, y) = (&kernels(taps)[0], sampled(&wave(shape), 0.1, 0.9));
            let cropped = |x: &ArrayD<f64>| {
                x.slice_each_axis(|axis| Slice::from(..shape[axis.axis.index()])).flatten().to_vec()
            };
            let (a, (values, weights)) =
                (matrix_of(scene, |x| cropped(&blurred(x, kernel, Edges::Periodic))), without_gaps(&y));
            let root = matrix_of(scene, |x| roughness(x, 1, &[1.0; 3], true));
            let whole = LeastSquares::new(&a)
                .weights(&weights)
                .penalty(Penalty::norm_of(&root))
                .solve(&values, 1e-3)
                .unwrap();
            let expected = Array1::from(cropped(&whole.into_x().into_shape_with_order(scene).unwrap()));
            let fit = Deconvolution::new(1e-3).tolerance(1e-9).fit(kernel, &y).unwrap();
            assert!(distance(&fit.values().flatten(), &expected) < 1e-8, "{shape:?}");
        }
    }

    #[test]
    fn a_tuned_crop_is_near_the_best_and_can_be_kept_nonnegative() {
        for (scene, taps) in [(&[80, 90][..], &[5, 7][..]), (&[28, 28, 28], &[3, 3, 3])] {
            let (sharp, kernel) = (wave(scene).mapv(|x| f64::from(x > 0.5)), &kernels(taps)[0]);
            let cropped = |x: &ArrayD<f64>| x.slice_each_axis(|axis| Slice::from(4..axis.len - 4)).to_owned();
            let y = sampled(&cropped(&blurred(&sharp, kernel, Edges::Zero)), 0.02 * kernel.sum(), 1.0);
            let error = |model: Deconvolution<f64>| {
                distance(model.fit(kernel, &y).unwrap().values(), &cropped(&sharp))
            };
            let least =
                (-6..4).map(|k| error(Deconvolution::new(3_f64.powi(k)))).fold(f64::INFINITY, f64::min);
            let tuned = Deconvolution::tuned(Criterion::default());
            assert!(error(tuned.clone()) < 1.3 * least, "{scene:?}");
            assert!(error(tuned.clone().nonnegative()) < error(tuned));
        }
    }

    #[test]
    fn a_ring_that_is_larger_than_the_image_can_be_tuned() {
        let ring = ArrayD::from_shape_fn(IxDyn(&[21, 21]), |index| {
            f64::from(index[0] % 20 == 0 || index[1] % 20 == 0) / 80.0
        });
        let level =
            Deconvolution::tuned(Criterion::default()).fit(&ring, &(0.01 * wave(&[12, 12]) + 5.0)).unwrap();
        assert!((level.values().mean().unwrap() - 5.0).abs() < 0.5);
    }

    #[test]
    fn bad_kernels_are_named() {
        let (y, model) = (wave(&[5, 6]), Deconvolution::new(1.0));
        assert_invalid(model.fit(&ArrayD::zeros(&[3, 3][..]), &y), "kernel", "zero");
        assert_invalid(model.fit(&ArrayD::from_elem(&[3, 3][..], f64::NAN), &y), "kernel", "NaN");
        assert_invalid(model.fit(&ArrayD::ones(&[3][..]), &y), "kernel", "dimensions");
        assert_invalid(model.edges(Edges::Zero).fit(&ArrayD::ones(&[7, 1][..]), &y), "kernel", "larger");
        assert_invalid(Deconvolution::new(0.0).fit(&ArrayD::ones(&[3, 3][..]), &y), "lambda", "edges");
    }
}
