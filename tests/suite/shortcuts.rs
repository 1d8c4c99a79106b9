//! The quick roads of `Auto` keep its promise.

use ndarray::{Array2, s};
use ndarray_tikhonov::{LeastSquares, Qr, Solver, tikhonov_solve};

use crate::extremes::{awkward, magnitude, seeds};
use crate::support::*;

#[test]
fn small_problems_on_both_sides_of_every_threshold() {
    fn check<T: Element>() {
        for seed in seeds() {
            let random = &mut Random::new(seed);
            let (m, n) = [(6, 7), (50, 8), (3, 40), (9, 9), (1, 1), (17, 2)][seed as usize % 6];
            let condition = 10.0_f64.powf(random.uniform(0.0, 5.0));
            let a =
                if seed % 5 == 0 { awkward(random, m, n, 6.0) } else { random.conditioned(m, n, condition) };
            let y = a.dot(&random.vector::<f64>(n)) + random.vector::<f64>(m) * magnitude(random, 6.0);
            let (a, y, lambda) = (a.mapv(T::of), y.mapv(T::of), 10.0_f64.powf(random.uniform(-10.0, 1.0)));
            let solution =
                assert_accurate(LeastSquares::new(&a).solve(&y, lambda), &exact::ridge(&a, &y, lambda), seed);
            assert_eq!(tikhonov_solve(&a, &y, lambda).unwrap(), solution.x());
        }
    }
    check::<f64>();
    check::<f32>();
}

#[test]
fn a_factor_in_single_precision_still_gives_twelve_digits() {
    let random = &mut Random::new(1);
    let (a, y) = (random.matrix::<f64>(2100, 1000), random.vector::<f64>(2100));
    let mut nearly_dependent = a.clone();
    // Beyond the columns that are looked at first.
    nearly_dependent.column_mut(999).assign(&(&a.column(999) * 1e-3 + a.column(998)));
    let cases: [(Array2<f64>, bool); 5] = [
        (a.t().to_owned(), true),
        (nearly_dependent, false),
        (&a * 1e25, false),
        (&a + 3.0, false),
        (a, true),
    ];
    for (k, (a, is_single)) in cases.iter().enumerate() {
        let (problem, y) = (LeastSquares::new(a), y.slice(s![..a.nrows()]));
        let (found, expected) =
            (problem.solve(&y, 1e-3).unwrap(), Qr::new().solve(&problem, &y, 1e-3).unwrap());
        let error = distance(found.x(), expected.x());
        assert!(
            error <= 1e-12_f64.min(10.0 * (found.error_estimate() + expected.error_estimate())),
            "{k}: {error:e}"
        );
        // One step of refinement is enough for a factor in double precision.
        assert_eq!(found.iterations() > 1, *is_single, "{k}");
    }
}

#[test]
fn columns_of_tiny_entries_are_not_taken_for_zero() {
    let random = &mut Random::new(2);
    let (mut a, x) = (random.matrix::<f64>(600, 260), random.vector::<f64>(260));
    a.slice_mut(s![..300, 7]).mapv_inplace(|entry| entry * 1e-150);
    let y = a.dot(&x);
    for scale in [1e-80, 1e-120, 1e-140, 1e-150] {
        let mut scaled = a.clone();
        scaled.column_mut(7).mapv_inplace(|entry| entry * scale);
        let mut found = tikhonov_solve(&scaled, &y, 0.0).unwrap();
        found[7] *= scale;
        assert!(distance(&found, &x) < 1e-12, "{scale:e}");
    }
}
