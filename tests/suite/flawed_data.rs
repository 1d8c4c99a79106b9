//! The default λ on data that does not fit its model: crops, coloured noise, and a kernel that is not the true one.

use ndarray::{Array1, Array2, s};
use ndarray_tikhonov::{Criterion, LeastSquares, Optimum, Penalty, tikhonov_auto};

use crate::support::*;

/// The error of the default's x over the least at any λ.
fn excess(problem: &LeastSquares<f64>, y: &Array1<f64>, truth: &Array1<f64>) -> f64 {
    let errors = Array1::logspace(10.0, -8.0, 2.0, 41)
        .mapv(|lambda| distance(problem.solve(y, lambda).unwrap().x(), truth));
    let tuned = problem.solve_tuned(y, Criterion::default()).unwrap();
    assert_eq!(tuned.selection().unwrap().optimum(), Optimum::Interior);
    distance(tuned.x(), truth) / errors.fold(f64::INFINITY, |least, &error| error.min(least))
}

fn bell(reach: usize, width: f64) -> Array1<f64> {
    let line =
        Array1::from_shape_fn(2 * reach + 1, |i| (-0.5 * (i.abs_diff(reach) as f64 / width).powi(2)).exp());
    &line / line.sum()
}

#[test]
fn a_cropped_signal_matches_no_rule_for_its_ends() {
    let (n, kernel) = (200, bell(8, 2.0));
    let scene =
        Array1::from_shape_fn(n + 16, |i| 2.0 + (i as f64 / 10.0).sin() + (i as f64 / 3.0).sin() / 2.0);
    let y = Array1::from_shape_fn(n, |i| {
        scene.slice(s![i..i + 17]).dot(&kernel) + 0.001 * ((i * i) as f64).sin()
    });
    let mut a = Array2::zeros((n, n));
    for (i, k) in ndarray::indices((n, 17)) {
        let j = (i + k).abs_diff(8) - usize::from(i + k < 8);
        a[(i, j.min(2 * n - 1 - j))] += kernel[k];
    }
    for penalty in [Penalty::identity(), Penalty::difference(1)] {
        let found = excess(&least_squares(&a).penalty(penalty), &y, &scene.slice(s![8..n + 8]).to_owned());
        assert!(found < 1.5, "{found}");
    }
}

#[test]
fn exact_data_whose_residual_sits_in_a_few_rows_is_fitted() {
    for n in [50, 150] {
        let chord =
            |i: usize, j: usize| ((j * j) as f64 - (i as f64 + 0.5).powi(2)).max(0.0).sqrt() / n as f64;
        let abel = Array2::from_shape_fn((n, n), |(i, j)| 2.0 * (chord(i, j + 1) - chord(i, j)));
        for x in [Array1::ones(n), Array1::linspace(0.0_f64, -1.0, n).exp()] {
            let exact = abel.dot(&x);
            assert!(distance(tikhonov_auto(&abel, &exact).unwrap().x(), &x) < 1e-9);
            let noisy = exact + Random::new(1).vector::<f64>(n) * 0.1;
            assert!(excess(&least_squares(&abel), &noisy, &x) < 2.0);
        }
    }
}

#[cfg(feature = "fft")]
mod images {
    use ndarray::{Axis, array};
    use ndarray_tikhonov::{Convolution, Edges};

    use super::*;

    const SIDE: usize = 128;
    const MARGIN: usize = 7;

    fn square(line: &Array1<f64>) -> Array2<f64> {
        &line.view().insert_axis(Axis(1)) * line
    }

    /// The middle of a larger `scene`, filtered by a `kernel` that reaches at most `MARGIN` pixels.
    fn crop(scene: &Array2<f64>, kernel: &Array2<f64>) -> Array1<f64> {
        let unused = MARGIN - kernel.nrows() / 2;
        let within = scene.slice(s![unused..scene.nrows() - unused, unused..scene.ncols() - unused]);
        within.windows(kernel.dim()).into_iter().map(|window| (&window * kernel).sum()).collect()
    }

    /// Discs that overlap, with the spread of sizes that gives a photograph its spectrum.
    fn fallen_leaves(random: &mut Random) -> Array2<f64> {
        let mut scene = Array2::from_elem([SIDE + 2 * MARGIN; 2], 0.5);
        for _ in 0..400 {
            let [row, column] = [0; 2].map(|_| random.uniform(0.0, scene.nrows() as f64));
            let (radius, grey) = (3.0 / random.uniform(0.005, 1.0).sqrt(), random.uniform(0.1, 0.9));
            let inside = scene
                .indexed_iter_mut()
                .filter(|((i, j), _)| (*i as f64 - row).hypot(*j as f64 - column) < radius);
            inside.for_each(|(_, pixel)| *pixel = grey);
        }
        scene
    }

    fn eight_bits(image: &Array1<f64>) -> Array1<f64> {
        (image * 255.0).round() / 255.0
    }

    #[test]
    fn a_crop_of_waves_is_not_periodic() {
        let scene = Array2::from_shape_fn([SIDE + 2 * MARGIN; 2], |(i, j)| {
            0.5 + 0.4 * (i as f64 / 9.0).sin() * (j as f64 / 7.0).cos()
        });
        let kernel = square(&bell(MARGIN, 2.0));
        for edges in [Edges::Periodic, Edges::Reflect] {
            let blur = Convolution::image(&kernel, (SIDE, SIDE), edges).unwrap();
            let found = excess(
                &least_squares(&blur),
                &eight_bits(&crop(&scene, &kernel)),
                &crop(&scene, &array![[1.0]]),
            );
            assert!(found < 1.5, "{edges:?}: {found}");
        }
    }

    #[test]
    fn noise_of_any_colour_and_a_kernel_that_is_too_wide() {
        let random = &mut Random::new(0);
        let (scene, noise) =
            (fallen_leaves(random), random.matrix::<f64>(SIDE + 2 * MARGIN, SIDE + 2 * MARGIN));
        let (truth, blurred) = (crop(&scene, &array![[1.0]]), crop(&scene, &square(&bell(MARGIN, 2.0))));
        let flawed = [
            eight_bits(&blurred),
            &blurred + 0.01 * crop(&noise, &array![[1.0]]),
            &blurred + 0.01 * crop(&noise, &square(&array![0.25, 0.5, 0.25])),
        ];
        for (flaw, y) in flawed.iter().enumerate() {
            for (width, edges) in [(2.0, Edges::Reflect), (2.0, Edges::Periodic), (2.3, Edges::Reflect)] {
                let blur = Convolution::image(&square(&bell(MARGIN, width)), (SIDE, SIDE), edges).unwrap();
                let found = excess(&least_squares(&blur), y, &truth);
                assert!(found < 2.0, "flaw {flaw}, width {width}, {edges:?}: {found}");
            }
        }
    }

    #[test]
    fn a_noisy_image_is_not_taken_for_a_rough_one() {
        let random = &mut Random::new(1);
        let truth = crop(&fallen_leaves(random), &array![[1.0]]);
        let identity = Convolution::image(&array![[1.0]], (SIDE, SIDE), Edges::Reflect).unwrap();
        let problem = least_squares(&identity).penalty(Penalty::grid_difference(1, (SIDE, SIDE)));
        for level in [0.15, 0.3] {
            let found = excess(&problem, &(&truth + level * random.vector::<f64>(truth.len())), &truth);
            assert!(found < 1.2, "{level}: {found}");
        }
    }

    #[test]
    fn a_texture_is_not_taken_for_noise() {
        let random = &mut Random::new(3);
        let grain = random.matrix::<f64>(SIDE + 2 * MARGIN, SIDE + 2 * MARGIN) * 0.1;
        let scene = fallen_leaves(random) * 0.3 + grain;
        let kernel = square(&bell(MARGIN, 0.7));
        let y = crop(&scene, &kernel) + 0.008 * random.vector::<f64>(SIDE * SIDE);
        let blur = Convolution::image(&kernel, (SIDE, SIDE), Edges::Reflect).unwrap();
        let problem = least_squares(&blur).penalty(Penalty::grid_difference(1, (SIDE, SIDE)));
        let found = excess(&problem, &y, &crop(&scene, &array![[1.0]]));
        assert!(found < 1.5, "{found}");
    }

    #[test]
    fn an_image_that_fits_its_model_exactly_is_recovered() {
        let truth = crop(&fallen_leaves(&mut Random::new(2)), &array![[1.0]]);
        let kernel = square(&bell(MARGIN, 1.0));
        let scene = truth.to_shape((SIDE, SIDE)).unwrap();
        let wrapped = Array2::from_shape_fn([SIDE + 2 * MARGIN; 2], |(i, j)| {
            scene[((i + SIDE - MARGIN) % SIDE, (j + SIDE - MARGIN) % SIDE)]
        });
        let blur = Convolution::image(&kernel, (SIDE, SIDE), Edges::Periodic).unwrap();
        let tuned = least_squares(&blur).solve_tuned(&crop(&wrapped, &kernel), Criterion::default()).unwrap();
        assert!(distance(tuned.x(), &truth) < 1e-9);
    }
}
