//! The Lanczos runs of the folds, held to exact arithmetic.

use super::lanczos::FoldRuns;
use super::partition::Partition;
use crate::prelude::*;
use crate::tests::exact;
use crate::{Criterion, LeastSquares};

/// A run that declines is replaced by slow refits with the same result, so no public call would show it.
#[test]
fn the_runs_give_the_held_out_errors_of_exact_fits() {
    let entry = |(i, j): (usize, usize)| if (i + 2 * j) % 3 == 0 { ((i * j + 1) as f64).sin() } else { 0.0 };
    let a = Array2::from_shape_fn((30, 12), entry);
    let y = Array1::from_shape_fn(30, |i| (i as f64).cos());
    let sparse = sprs::CsMat::csr_from_dense(a.view(), 0.0);
    let problem = LeastSquares::new(&sparse).regression();
    let partition = Partition::new(&problem, &Criterion::k_fold(3)).unwrap();
    let targets = Matrix::vectors(y.view().insert_axis(Axis(1)));
    let mut runs = FoldRuns::new(&problem, targets, &partition).unwrap();
    for lambda in [100.0, 0.01, 1.0] {
        for (fold, held_out) in partition.folds.iter().enumerate() {
            let others: Vec<usize> = (0..y.len()).filter(|i| !held_out.contains(i)).collect();
            let x = exact::ridge(&a.select(Axis(0), &others), &y.select(Axis(0), &others), lambda);
            let errors = &y - a.dot(&x.rounded().mapv(|value| value.re));
            let expected = norm(&errors.select(Axis(0), held_out));
            let found = runs.squared_errors(fold, lambda).expect("the run converges").sqrt();
            assert!((found - expected).abs() <= 1e-6 * norm(&y), "{found} against {expected}");
        }
    }
}
