//! The quick roads of `Auto` keep its promise.

use ndarray::{Array2, s};
use ndarray_tikhonov::{LeastSquares, tikhonov_solve};

use crate::extremes::{awkward, magnitude, seeds};
use crate::support::*;

#[test]
fn small_problems_on_both_sides_of_every_threshold() {
    fn check<T: Element>() {
        for seed in seeds() {
            let random = &mut Random::new(seed);
            let (m, n) = match seed % 100 {
                // The short road ends at order 32 and at 1,024 rows.
                k @ 0..6 => [(40, 32), (40, 33), (32, 40), (33, 40), (1024, 3), (1025, 3)][k as usize],
                k => [(6, 7), (50, 8), (3, 40), (9, 9), (1, 1), (17, 2)][k as usize % 6],
            };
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

/// For integers A and r, the answer at λ = 1 for y = AAᵀr + r is x = Aᵀr, and all of that is exact in an `f64`.
#[test]
fn a_factor_in_single_precision_still_gives_twelve_digits() {
    let random = &mut Random::new(1);
    let a = (random.matrix::<f64>(2100, 1000) * 1e3).round();
    let mut nearly_dependent = a.clone();
    // Beyond the columns that are looked at first.
    nearly_dependent.column_mut(999).assign(&((&a.column(999) * 1e-3).round() + a.column(998)));
    let cases: [(Array2<f64>, f64, bool); 5] = [
        (a.t().to_owned(), 1.0, true),
        (nearly_dependent, 1.0, false),
        (a.clone(), 2.0_f64.powi(80), false),
        (&a + 3e3, 1.0, false),
        (a, 1.0, true),
    ];
    for (k, (a, scale, is_single)) in cases.into_iter().enumerate() {
        let residual = (random.vector::<f64>(a.nrows()) * 4.0).round();
        let x = residual.dot(&a);
        let y = (a.dot(&x) + residual) * scale;
        let found = LeastSquares::new(&(a * scale)).solve(&y, scale * scale).unwrap();
        let error = distance(found.x(), &x);
        assert!(error <= 1e-12_f64.min(10.0 * found.error_estimate()), "{k}: {error:e}");
        // One step of refinement is enough for a factor in double precision.
        assert_eq!(found.iterations() > 1, is_single, "{k}");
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
