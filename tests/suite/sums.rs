//! Penalties on a range, and sums of them at given weights.

use ndarray::{Array1, Array2, array, s};
use ndarray_tikhonov::*;
use num_complex::Complex64;

use crate::support::statistics::differences;
use crate::support::*;

/// `root` on the columns from `first` on, of `n`.
pub fn placed<T: Element>(root: &Array2<T>, first: usize, n: usize) -> Array2<T> {
    let mut wide = Array2::zeros((root.nrows(), n));
    wide.slice_mut(s![.., first..first + root.ncols()]).assign(root);
    wide
}

fn sums_keep_their_digits<T: Element>() {
    let random = &mut Random::new(1);
    for (m, weights) in [
        (30, [1.0, 50.0, 0.3, 2.0]),
        (30, [1e-9, 1e9, 3.0, 0.0]),
        (7, [0.1, 1e6, 1e-3, 7.0]),
        (30, [1e12, 0.0, 1e-7, 1e3]),
    ] {
        let (a, y, l) =
            (random.conditioned::<T>(m, 12, 1e3), random.vector::<T>(m), random.matrix::<T>(3, 5));
        let square = Array2::from_shape_fn((3, 3), |(i, j)| T::of(f64::from(i == j) + 1.0));
        let terms = [
            Penalty::identity().on(0..6),
            Penalty::difference(2).on(4..12),
            Penalty::norm_of(&l).on(1..6).on(6..12),
            Penalty::quadratic(&square).on(8..11),
        ];
        let gram = |root: Array2<T>| Exact::new(&root).adjoint().dot(&Exact::new(&root));
        let matrices = [
            gram(placed(&Array2::eye(6), 0, 12)),
            gram(placed(&differences(2, 8).mapv(T::of), 4, 12)),
            gram(placed(&l, 7, 12)),
            Exact::new(&placed(&placed(&square, 8, 12).reversed_axes(), 8, 12)),
        ];
        for count in [3, 4] {
            let normal = matrices
                .iter()
                .zip(weights)
                .take(count)
                .fold(gram(a.clone()), |sum, (matrix, weight)| sum.plus(weight, &matrix.scaled(|_| 0.1)));
            let expected = normal.solve(&Exact::new(&a).adjoint().dot(&Exact::column(&y)));
            let problem = least_squares(&a).penalty(Penalty::sum(&terms[..count], &weights[..count]));
            assert_accurate(problem.solve(&y, 0.1), &expected, (m, weights, count));
            for (name, solver) in solvers() {
                assert_accurate_or_refused(
                    solver.solve(&problem, &y, 0.1),
                    &expected,
                    (name, m, weights, count),
                );
            }
        }
    }
}

#[test]
fn overlapping_terms_keep_their_digits() {
    sums_keep_their_digits::<f64>();
    sums_keep_their_digits::<f32>();
    sums_keep_their_digits::<Complex64>();
}

#[test]
fn a_sum_may_hold_sums() {
    let inner = [Penalty::<f64>::identity().on(0..1), Penalty::difference(1)];
    let outer = [Penalty::sum(&inner, &[2.0, 3.0]).on(1..3), Penalty::identity()];
    let expected = array![[1.0, 0.0, 0.0], [0.0, 51.0, -30.0], [0.0, -30.0, 31.0]];
    assert_eq!(Penalty::sum(&outer, &[10.0, 1.0]).to_matrix(3).unwrap(), expected);
}

#[test]
fn a_fixed_lambda_is_shared_by_the_terms() {
    let random = &mut Random::new(2);
    let (a, y) = (random.matrix::<f64>(6, 9), random.vector::<f64>(6));
    let terms = [Penalty::identity().on(0..4), Penalty::identity().on(4..9)];
    assert_accurate(least_squares(&a).penalties(&terms).solve(&y, 0.3), &exact::ridge(&a, &y, 0.3), "wide");
    assert_eq!(Ridge::new(0.3).penalties(&terms).fit(&a, &y).unwrap().term_lambdas(), array![0.3, 0.3]);
}

#[cfg(feature = "sparse")]
#[test]
fn a_long_series_in_two_pieces_stays_sparse() {
    let (n, random) = (60_000, &mut Random::new(3));
    let x = random.integers(n, 1, 9).column(0).to_owned();
    let pulls = [(0..n / 2, 1, 3.0), (n / 2..n, 2, 64.0)].map(|(own, order, weight)| {
        planted::difference_pull(&x.slice(s![own]).to_owned(), order, 1, n / 2) * weight
    });
    let y = &x + ndarray::concatenate![ndarray::Axis(0), pulls[0], pulls[1]];
    let (a, terms) = (
        sprs::CsMat::<f64>::eye(n),
        [Penalty::difference(1).on(0..n / 2), Penalty::difference(2).on(n / 2..n)],
    );
    let solution = least_squares(&a).penalty(Penalty::sum(&terms, &[3.0, 64.0])).solve(&y, 1.0).unwrap();
    assert!(distance(solution.x(), &x) < 1e-12);
}

#[test]
#[expect(clippy::reversed_empty_ranges)]
fn bad_sums_are_named() {
    let (a, y, one) = (Array2::<f64>::eye(4), Array1::ones(4), [Penalty::identity()]);
    let (long, applied) = (Array1::ones(4), operator(&a));
    for (penalty, words) in [
        (Penalty::identity().on(2..5), "2..5"),
        (Penalty::identity().on(2..2), "not empty"),
        (Penalty::identity().on(3..1), "not empty"),
        (Penalty::identity().on(0..usize::MAX), "4 unknowns"),
        (Penalty::identity().on(0..3).on(0..2), "beyond"),
        (Penalty::diagonal(&long).on(0..3), "4"),
        (Penalty::sum(&[], &[]), "no terms"),
        (Penalty::sum(&one, &[1.0, 2.0]), "2 weights"),
        (Penalty::sum(&one, &[-1.0]), "-1"),
        (Penalty::sum(&one, &[f64::NAN]), "NaN"),
        (Penalty::norm_of(Operand::operator(&applied)).on(0..4), "operator"),
    ] {
        assert_invalid(least_squares(&a).penalty(penalty.clone()).solve(&y, 1.0), "penalty", words);
        assert_invalid(Ridge::tuned(Criterion::reml()).penalties(&[penalty]).fit(&a, &y), "penalty", words);
    }
}
