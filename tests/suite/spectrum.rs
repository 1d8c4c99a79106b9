//! Facts about a matrix, against closed forms.

use std::f64::consts::PI;

use approx::assert_relative_eq;
use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::{Definiteness, Spectrum};

use crate::support::*;

pub fn spectrum<T: Element>(a: &Array2<T>) -> Spectrum<T> {
    Spectrum::with_backend(a, BACKEND).unwrap()
}

#[test]
fn second_differences_have_sines_as_eigenvalues() {
    let a = Array2::from_shape_fn((50, 50), |(i, j)| [2.0, -1.0, 0.0][i.abs_diff(j).min(2)]);
    let expected = Array1::from_shape_fn(50, |k| 4.0 * ((k + 1) as f64 * PI / 102.0).sin().powi(2));
    for scale in [1.0, 1e-300, 1e300] {
        let spectrum = spectrum(&(&a * scale));
        assert!(distance(&(&spectrum.eigenvalues() / scale), &expected) <= 50.0 * f64::EPSILON);
        assert_relative_eq!(spectrum.condition_number(), expected[49] / expected[0], max_relative = 1e-11);
        let lambda = spectrum.shift_for_condition(10.0).unwrap() / scale;
        assert_relative_eq!((expected[49] + lambda) / (expected[0] + lambda), 10.0, max_relative = 1e-13);
        assert_eq!(spectrum.shift_for_condition(1e6).unwrap(), 0.0);
    }
}

#[test]
fn definiteness_is_judged_in_the_precision_of_the_input() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (least, expected) in
            [(1e-3, Definiteness::Bowl), (0.0, Definiteness::Degenerate), (-1e-3, Definiteness::Saddle)]
        {
            let a = random.hermitian::<T>(&array![least, 1.0, 1.0, 1.0, 2.0]);
            let spectrum = spectrum(&a);
            assert_eq!(spectrum.definiteness(), expected);
            let (q, values) = (spectrum.eigenvectors(), spectrum.eigenvalues().mapv(T::of));
            assert!(distance(&(&q * &values).dot(&adjoint(&q)), &a) <= T::TOLERANCE);
        }
    }
    for_each_element!(check);
}

#[test]
fn the_report_gives_each_of_hadamards_conditions() {
    let spectrum = spectrum(&array![[1.0, 1.0], [1.0, 1.0]]);
    for (y, lambda, expected) in [
        (array![1.0, 1.0], 0.0, [true, false, false]),
        (array![1.0, 0.0], 0.0, [false, false, false]),
        (array![1.0, -1.0], -2.0, [true, false, false]),
        (array![1.0, 0.0], 1e-12, [true, true, false]),
        (array![1.0, 0.0], 0.5, [true, true, true]),
    ] {
        let report = spectrum.well_posedness(&y, lambda).unwrap();
        assert_eq!([report.exists(), report.is_unique(), report.is_stable()], expected, "{report}");
        let printed: Vec<bool> =
            report.to_string().lines().skip(1).map(|line| line.contains("yes")).collect();
        assert_eq!(printed, expected);
    }
    let report = spectrum.well_posedness(&array![1.0, 0.0], 0.5).unwrap();
    assert_relative_eq!(report.condition_number(), 5.0, max_relative = 1e-14);
    assert_relative_eq!(report.amplification(), 2.0, max_relative = 1e-14);
}

#[test]
fn bad_arguments_are_named() {
    assert_invalid(Spectrum::new(&array![[1.0, 2.0], [0.0, 1.0]]), "a", "symmetric");
    assert_invalid(Spectrum::new(&array![[1.0, 2.0]]), "a", "square");
    assert_invalid(Spectrum::new(&array![[f64::NAN]]), "a", "row 0, column 0");
    assert_invalid(Spectrum::new(&Array2::<f64>::zeros((0, 0))), "a", "empty");
    let spectrum = spectrum(&array![[1.0]]);
    assert_invalid(spectrum.shift_for_floor(f64::NAN), "floor", "finite");
    assert_invalid(spectrum.shift_for_condition(0.5), "condition", "above 1");
    assert_invalid(spectrum.well_posedness(&array![1.0, 2.0], 0.0), "y", "length 2");
    assert_invalid(
        system(&Array2::<f64>::eye(2)).by(&Array2::ones((2, 2))).invertible_above(),
        "l",
        "singular",
    );
}

#[test]
fn complex_eigenvalues_count_for_the_radius_and_only_real_ones_are_listed() {
    let i = num_complex::Complex64::i();
    let q = Random::new(2).orthonormal::<num_complex::Complex64>(3, 3);
    let a = (&q * &array![3.0 * i + 4.0, 2.0.into(), (-1.0).into()]).dot(&adjoint(&q));
    assert_relative_eq!(system(&a).invertible_above().unwrap(), 5.0, max_relative = 1e-14);
    let lambdas = system(&a).singular_lambdas().unwrap();
    assert!(lambdas.len() == 2 && distance(&lambdas, &array![-2.0, 1.0]) <= 1e-14, "{lambdas}");
}
