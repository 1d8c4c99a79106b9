//! Convolutions, against their matrices written out from the definition.

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::num_complex::Complex64;
use ndarray_tikhonov::*;

use crate::kronecker::{assert_same_choices, product};
use crate::support::*;

const EDGES: [Edges; 3] = [Edges::Zero, Edges::Periodic, Edges::Reflect];

/// With small whole numbers, so that the entries which `Reflect` adds up are exact.
fn whole<T: Element>(random: &mut Random, (rows, columns): (usize, usize)) -> Array2<T> {
    random
        .matrix::<T>(rows, columns)
        .mapv(|z| T::narrow(Complex64::new((4.0 * z.widen().re).round() + 0.5, (4.0 * z.widen().im).round())))
}

/// Binomial along each axis. Its transform falls to zero at the highest frequency.
fn bell(order: usize) -> Array2<f64> {
    let line = (0..order).fold(array![1.0], |line: Array1<f64>, k| {
        Array1::from_shape_fn(k + 2, |i| {
            (line.get(i).unwrap_or(&0.0) + line.get(i.wrapping_sub(1)).unwrap_or(&0.0)) / 2.0
        })
    });
    Array2::from_shape_fn((order + 1, order + 1), |(i, j)| line[i] * line[j])
}

pub fn written_out<T: Element>(
    kernel: &Array2<T>,
    (rows, columns): (usize, usize),
    edges: Edges,
) -> Array2<T> {
    let source = |i: usize, k: usize, taps: usize, n: usize| {
        let (place, n) = ((i + taps / 2) as isize - k as isize, n as isize);
        let inside = match edges {
            Edges::Periodic => place.rem_euclid(n),
            Edges::Reflect => place.max(-1 - place).min(2 * n - 1 - place),
            _ => place,
        };
        (0..n).contains(&inside).then_some(inside as usize)
    };
    let mut a = Array2::<T>::zeros((rows * columns, rows * columns));
    for ((i, j), ((k, l), &entry)) in ndarray::indices((rows, columns))
        .into_iter()
        .flat_map(|at| kernel.indexed_iter().map(move |tap| (at, tap)))
    {
        if let Some((p, q)) = source(i, k, kernel.nrows(), rows).zip(source(j, l, kernel.ncols(), columns)) {
            a[(i * columns + j, p * columns + q)] = a[(i * columns + j, p * columns + q)] + entry;
        }
    }
    a
}

#[test]
fn products_are_those_of_scipy() {
    // scipy.ndimage.convolve(x, kernel, mode=...) for constant, wrap and reflect.
    let expected = [
        [89.0, 138.0, 209.0, 221.0, 365.0, 621.0, 841.0, 761.0, 495.0, 1148.0, 1455.0, 1233.0],
        [1445.0, 1309.0, 1617.0, 1297.0, 749.0, 621.0, 841.0, 849.0, 1477.0, 1165.0, 1489.0, 1441.0],
        [126.0, 205.0, 337.0, 433.0, 494.0, 621.0, 841.0, 1017.0, 1262.0, 1469.0, 1841.0, 2113.0],
    ];
    let (kernel, x) =
        (array![[1.0, 2.0, 0.0], [0.0, 3.0, 5.0], [7.0, 0.0, 4.0]], Array1::range(1.0, 13.0, 1.0).pow2());
    for (edges, expected) in EDGES.into_iter().zip(expected) {
        let blur = Convolution::image(&kernel, (3, 4), edges).unwrap();
        assert!(gap(&product(&blur, &x, false), &Array1::from(expected.to_vec())) < 1e-11, "{edges:?}");
    }
}

#[test]
fn products_and_solves_for_every_shape_and_type() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        let shapes = [
            ((1, 1), (1, 1)),
            ((1, 9), (1, 4)),
            ((7, 1), (3, 1)),
            ((4, 6), (4, 6)),
            ((5, 7), (3, 5)),
            ((6, 5), (2, 1)),
        ];
        for ((image, taps), edges) in shapes.into_iter().flat_map(|shapes| EDGES.map(|edges| (shapes, edges)))
        {
            let (kernel, y, case) =
                (whole::<T>(random, taps), random.vector::<T>(image.0 * image.1), (image, taps, edges));
            let (blur, a) = (
                Convolution::image(&kernel.t().to_owned().t(), image, edges).unwrap(),
                written_out(&kernel, image, edges),
            );
            assert!(distance(&product(&blur, &y, false), &a.dot(&y)) < T::TOLERANCE, "{case:?}");
            assert!(distance(&product(&blur, &y, true), &adjoint(&a).dot(&y)) < T::TOLERANCE, "{case:?}");
            let solution = least_squares(&blur).solve(&y, 0.3).unwrap();
            let error = exact::ridge(&a, &y, 0.3).error_of(solution.x());
            assert!(
                error <= solution.error_estimate() && error <= 100.0 * T::TOLERANCE,
                "{case:?}: {error:e}"
            );
            assert!(edges != Edges::Periodic || solution.method() == Method::Svd, "{case:?}");
            assert_close(solution.residual_norm(), norm(&(a.dot(solution.x()) - &y)), 1e-3, case);
        }
    }
    check::<f64>();
    check::<f32>();
    check::<Complex64>();
    let (kernel, y) = (array![1.0, 4.0, 2.0, 3.0], Random::new(2).vector::<f64>(11));
    let line = Convolution::signal(&kernel, 11, Edges::Reflect).unwrap();
    let a = written_out(&kernel.insert_axis(ndarray::Axis(0)), (1, 11), Edges::Reflect);
    assert!(distance(&product(&line, &y, false), &a.dot(&y)) < 1e-14);
}

#[test]
fn a_transform_that_diagonalises_gives_twelve_digits_and_every_criterion() {
    let (random, image, kernel) = (&mut Random::new(3), (6, 8), bell(4));
    let laplacian = array![[0.0, 1.0, 0.0], [1.0, -4.0, 1.0], [0.0, 1.0, 0.0]];
    let (truth, prior) = (Array1::linspace(0.0, 9.0, 48).sin(), random.vector::<f64>(48) / 9.0);
    for edges in [Edges::Periodic, Edges::Reflect] {
        let (blur, a) =
            (Convolution::image(&kernel, image, edges).unwrap(), written_out(&kernel, image, edges));
        let (rough, l) =
            (Convolution::image(&laplacian, image, edges).unwrap(), written_out(&laplacian, image, edges));
        let y = a.dot(&truth) + random.vector::<f64>(48) * 0.02;
        let mut penalties = vec![
            (Penalty::identity(), Penalty::identity()),
            (Penalty::norm_of(&rough), Penalty::norm_of(&l)),
        ];
        if edges == Edges::Reflect {
            penalties.push((Penalty::grid_difference(1, image), Penalty::grid_difference(1, image)));
        }
        for (k, (own, stored)) in penalties.into_iter().enumerate() {
            let m = Exact::new(&stored.to_matrix(48).unwrap());
            let (problem, dense) = (
                least_squares(&blur).penalty(own).prior(&prior),
                least_squares(&a).penalty(stored).prior(&prior),
            );
            for lambda in [1e9, 1.0, 1e-4, 1e-9, 1e-15] {
                let (a, shift) = (Exact::new(&a), exact::shift(m.clone(), lambda));
                let right = a.adjoint().dot(&Exact::column(&y)).plus(1.0, &shift.dot(&Exact::column(&prior)));
                let solution = problem.solve(&y, lambda).unwrap();
                assert_eq!(solution.method(), Method::Svd);
                assert_accurate(
                    Ok(solution),
                    &a.adjoint().dot(&a).plus(1.0, &shift).solve(&right),
                    (edges, k, lambda),
                );
            }
            assert_same_choices(&problem, &dense, &y, (edges, k));
        }
    }
}

#[test]
fn a_long_spectrum_gives_the_scores_of_its_formula() {
    let (n, kernel) = (5_000, array![0.25, 0.5, 0.25]);
    let wave = |k: usize| {
        Array1::from_shape_fn(n, move |i| {
            (std::f64::consts::PI * (k * (2 * i + 1)) as f64 / (2 * n) as f64).cos()
        })
    };
    // y is a sum of cosine modes, whose σ is cos²(πk/2n).
    let energies = |k: usize| if k % 50 == 1 { 1e-3 + (-(k as f64) / 200.0).exp() } else { 0.0 };
    let y =
        (1..n).step_by(50).fold(Array1::zeros(n), |y, k| y + wave(k) * (energies(k) * 2.0 / n as f64).sqrt());
    let blur = Convolution::signal(&kernel, n, Edges::Reflect).unwrap();
    let removed = |k: usize, lambda: f64| {
        lambda / ((std::f64::consts::FRAC_PI_2 * k as f64 / n as f64).cos().powi(4) + lambda)
    };
    let sum = |term: &dyn Fn(usize) -> f64| (0..n).map(term).sum::<f64>();
    let gcv = |lambda| {
        n as f64 * sum(&|k| removed(k, lambda).powi(2) * energies(k)) / sum(&|k| removed(k, lambda)).powi(2)
    };
    let reml = |lambda| {
        sum(&|k| removed(k, lambda) * energies(k)) / n as f64
            * (-sum(&|k| removed(k, lambda).ln()) / n as f64).exp()
    };
    for (criterion, score) in [(Criterion::gcv(), &gcv as &dyn Fn(f64) -> f64), (Criterion::reml(), &reml)] {
        let solution = least_squares(&blur).solve_tuned(&y, criterion).unwrap();
        let (lambda, least) = (solution.lambda(), solution.selection().unwrap().score());
        assert_close(least, score(lambda), 1e-8, lambda);
        assert!((-40..20).all(|e| score(2.0_f64.powi(e)) >= least * (1.0 - 1e-8)));
    }
}

#[test]
fn elsewhere_the_transform_preconditions_and_differences_do_not_wrap() {
    let (image, kernel) = ((24, 24), bell(6));
    let y = Array1::from_shape_fn(576, |k| (k / 24) as f64 + ((k * k) as f64).sin());
    for (edges, order) in [(Edges::Periodic, 1), (Edges::Zero, 1), (Edges::Reflect, 2)] {
        let (blur, a) =
            (Convolution::image(&kernel, image, edges).unwrap(), written_out(&kernel, image, edges));
        let penalty = Penalty::grid_difference(order, image);
        let (problem, dense) =
            (least_squares(&blur).penalty(penalty.clone()), least_squares(&a).penalty(penalty));
        let (solution, plain) =
            (problem.solve(&y, 1e-5).unwrap(), Lsmr::new().solve(&problem, &y, 1e-5).unwrap());
        assert!(distance(solution.x(), dense.solve(&y, 1e-5).unwrap().x()) < 1e-10, "{edges:?}");
        assert!(
            3 * solution.iterations() < plain.iterations(),
            "{edges:?}: {solution:?}, {}",
            plain.iterations()
        );
    }
}

#[test]
fn a_singular_blur_has_a_least_norm_or_names_a_lambda() {
    let (kernel, y) = (array![[1.0, 1.0]], Random::new(4).vector::<f64>(12));
    let blur = Convolution::image(&kernel, (2, 6), Edges::Periodic).unwrap();
    let solution = least_squares(&blur).solve(&y, 0.0).unwrap();
    assert_eq!(solution.rank(), Some(10));
    assert_accurate(
        Ok(solution),
        &exact::ridge(&written_out(&kernel, (2, 6), Edges::Periodic), &y, 1e-40),
        "pairs",
    );

    let (blur, y) = (
        Convolution::image(&bell(30), (80, 80), Edges::Periodic).unwrap(),
        Random::new(5).vector::<f64>(6_400),
    );
    let lambda = suggested_lambda(&least_squares(&blur).solve(&y, 0.0).unwrap_err());
    assert!(least_squares(&blur).solve(&y, lambda).unwrap().error_estimate() <= 1e-12);
}

#[test]
fn units_do_not_matter() {
    let (kernel, y) = (bell(2), Random::new(6).vector::<f64>(30));
    let solve = |size: f64, of_y: f64| {
        let blur = Convolution::image(&(&kernel * size), (5, 6), Edges::Periodic).unwrap();
        least_squares(&blur).solve(&(&y * of_y), 0.1 * size * size).unwrap().into_x() * (size / of_y)
    };
    for (size, of_y) in [(1e30, 1e200), (1e-30, 1e-250), (1e120, 1.0), (1e-120, 1.0)] {
        assert!(distance(&solve(size, of_y), &solve(1.0, 1.0)) < 1e-10, "{size:e}");
    }
}

#[test]
fn bad_kernels_are_named() {
    let image = |kernel: Array2<f64>, shape| Convolution::image(&kernel, shape, Edges::Zero);
    assert_invalid(image(Array2::zeros((0, 3)), (4, 4)), "kernel", "empty");
    assert_invalid(image(array![[1.0, 2.0], [3.0, f64::NAN]], (4, 4)), "kernel", "row 1, column 1");
    assert_invalid(image(Array2::ones((3, 5)), (9, 4)), "kernel", "is 3×5, but the image is 9×4");
    assert_invalid(image(Array2::ones((1, 1)), (0, 4)), "kernel", "image is 0×4");
    assert_invalid(image(Array2::ones((1, 1)), (usize::MAX, 9)), "shape", "too large");
    assert_invalid(
        Convolution::signal(&array![1.0, 2.0], 1, Edges::Reflect),
        "kernel",
        "signal is of length 1",
    );
    let blur = image(Array2::ones((2, 2)), (3, 3)).unwrap();
    assert_invalid(least_squares(&blur).solve(&Array1::ones(8), 1.0), "y", "length 8");
    assert_invalid(blur.apply(Array1::ones(9).view(), Array1::zeros(4).view_mut()), "out", "length 4");
}

#[test]
fn bounds_on_a_convolution_are_those_on_its_matrix() {
    // The first is solved on its entries, and the second by iteration.
    for (image, edges) in [(6, 7), (24, 25)].into_iter().flat_map(|image| EDGES.map(|edges| (image, edges))) {
        let (blur, a) =
            (Convolution::image(&bell(4), image, edges).unwrap(), written_out(&bell(4), image, edges));
        let y = Array1::from_shape_fn(a.nrows(), |k| (k as f64 / 3.0).sin());
        let [found, expected] = [Operand::from(&blur), Operand::from(&a)]
            .map(|a| Bounded::nonnegative(least_squares(a)).solve(&y, 1e-3).unwrap());
        assert!(distance(found.x(), expected.x()) <= 1e-10, "{image:?} {edges:?}");
    }
}
