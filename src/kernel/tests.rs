//! Every instruction set that the machine has, against the scalar one and against integers.

use num_complex::{Complex32, Complex64};
use pulp::{Arch, Scalar128b, Scalar256b, Scalar512b, Simd, WithSimd};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::precision::Precision;
use super::product::{Multiplier, ScaledMatrix};
use super::simd::Level;
use super::stacked::{MAX_NARROW, Products, StackedRows};
use super::{Matvec, from_real};
use crate::matrix::OwnedMatrix;
use crate::prelude::*;

#[derive(Clone, Copy, Debug)]
enum AnyLevel {
    Real(Arch),
    /// Scalar code in the tile shape of a machine with this many lanes.
    Emulated(usize),
}

impl Level for AnyLevel {
    fn dispatch<Op: WithSimd>(self, op: Op) -> Op::Output {
        match self {
            Self::Real(arch) => arch.dispatch(op),
            Self::Emulated(2) => Scalar128b.vectorize(op),
            Self::Emulated(4) => Scalar256b.vectorize(op),
            Self::Emulated(_) => Scalar512b.vectorize(op),
        }
    }
}

const SCALAR: AnyLevel = AnyLevel::Real(Arch::Scalar);

fn levels() -> Vec<AnyLevel> {
    #[cfg(target_arch = "x86_64")]
    let lower = pulp::x86::V3::try_new().map(Arch::V3);
    #[cfg(not(target_arch = "x86_64"))]
    let lower = None;
    let real = [Arch::Scalar, Arch::new()].into_iter().chain(lower).map(AnyLevel::Real);
    real.chain([2, 4, 8].map(AnyLevel::Emulated)).collect()
}

fn integers(rng: &mut StdRng, shape: (usize, usize), column_major: bool, bits: u32) -> Array2<f64> {
    Array2::from_shape_simple_fn(shape.set_f(column_major), || {
        rng.random_range(-1_i64 << bits..1 << bits) as f64
    })
}

const SHAPES: [(usize, usize); 9] =
    [(1, 1), (3, 2), (65, 7), (130, 20), (129, 24), (200, 25), (257, 49), (77, 100), (300, 197)];

#[test]
fn gram_matrices_of_integers_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(1);
    for (index, (m, n)) in SHAPES.into_iter().cycle().take(4 * SHAPES.len()).enumerate() {
        let stored = integers(rng, (m, n), index % 2 == 0, 10);
        let a = if index % 3 == 0 { stored.slice(s![..;-1, ..;-1]) } else { stored.view() };
        let y = integers(rng, (m, [1, 3, 0, 30][index % 4]), index % 5 == 0, 10);
        let is_scaled = index >= 2 * SHAPES.len();
        let factor = |i: usize| if is_scaled { (1 + i % 3) as f64 } else { 1.0 };
        let (columns, rhs_exponents): (Vec<_>, Vec<_>) =
            ((0..n).map(factor).collect(), (0..y.ncols()).map(factor).collect());
        let roots = |rows: std::ops::Range<usize>| rows.map(factor).collect();
        let stack = StackedRows {
            matrix: Matrix::dense(a),
            column_scale: is_scaled.then_some(&columns),
            targets: Some((Matrix::vectors(y.view()), &rhs_exponents)),
            row_scale: if is_scaled { Some(&roots) } else { None },
        };
        let b = Array2::from_shape_fn(a.dim(), |(i, j)| a[(i, j)] * factor(i) * factor(j));
        let c = Array2::from_shape_fn(y.dim(), |(i, j)| y[(i, j)] * factor(i) * factor(j));
        for level in levels() {
            let gram = stack.multiply(level, Products::All);
            assert!(gram.matrix == b.t().dot(&b), "{level:?} {m}×{n}");
            assert!(gram.rhs == b.t().dot(&c), "{level:?} {m}×{n}");
            assert!(stack.multiply(level, Products::Rhs).rhs == gram.rhs, "{level:?} {m}×{n}");
        }
    }
}

/// Narrow rows are read in place, and a tile then reaches into the next row.
#[test]
fn every_narrow_width_is_exact_and_blind_to_the_rows_that_follow() {
    let rng = &mut StdRng::seed_from_u64(9);
    for n in 1..=MAX_NARROW + 1 {
        let m = [63, 64, 65, 128, 577][n % 5];
        let (mut stored, y) = (integers(rng, (m + 30, n), false, 3), integers(rng, (m, 1), false, 3));
        stored.slice_mut(s![m.., ..]).fill(f64::NAN);
        let (a, single) = (stored.slice(s![..m, ..]), stored.mapv(|a| a as f32));
        let expected = (a.t().dot(&a), a.t().dot(&y) * 2.0);
        for matrix in [Matrix::dense(a), Matrix::dense(single.slice(s![..m, ..]))] {
            let targets = Some((Matrix::vectors(y.view()), &[2.0][..]));
            let stack = StackedRows { matrix, column_scale: None, targets, row_scale: None };
            for level in levels() {
                for part in [Products::All, Products::AllInSingle] {
                    let gram = stack.multiply(level, part);
                    assert!((gram.matrix, gram.rhs) == expected, "{level:?} {m}×{n}");
                }
                assert!(stack.multiply(level, Products::Rhs).rhs == expected.1, "{level:?} {m}×{n}");
            }
        }
    }
}

#[test]
fn complex_gram_matrices_of_integers_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(4);
    for (index, (m, n)) in SHAPES[..7].iter().copied().cycle().take(28).enumerate() {
        let mut complex = |shape| {
            let [re, im] = [(); 2].map(|()| integers(rng, shape, index % 2 == 0, 10));
            Zip::from(&re).and(&im).map_collect(|&re, &im| Complex64::new(re, im))
        };
        let (stored, y) =
            (complex(if index % 3 == 0 { (n, m) } else { (m, n) }), complex((m, [1, 3, 0, 30][index % 4])));
        let matrix =
            if index % 3 == 0 { Matrix::dense(stored.view()).t() } else { Matrix::dense(stored.view()) };
        let factor = |i: usize| (1 + i / 2 % 3) as f64;
        let (columns, of_targets): (Vec<_>, Vec<_>) =
            ((0..2 * n).map(factor).collect(), (0..y.ncols()).map(factor).collect());
        let roots = |rows: std::ops::Range<usize>| rows.map(factor).collect();
        let targets = Some((Matrix::vectors(y.view()), &of_targets[..]));
        let stack = StackedRows { matrix, column_scale: Some(&columns), targets, row_scale: Some(&roots) };
        let whole = stack.block(0..2 * m);
        let (b, c) = whole.view().split_at(Axis(1), 2 * n);
        for level in levels() {
            let gram = stack.multiply(level, Products::All);
            assert!(gram.matrix == b.t().dot(&b) && gram.rhs == b.t().dot(&c), "{level:?} {m}×{n}");
            assert!(stack.multiply(level, Products::Rhs).rhs == gram.rhs, "{level:?} {m}×{n}");
        }
    }
}

/// Real and complex integers of three bits, whose sums of products fit an `f32`.
fn small_integers(
    rng: &mut StdRng,
    shape: (usize, usize),
    column_major: bool,
) -> (Array2<f64>, Array2<Complex64>) {
    let [re, im] = [(); 2].map(|()| integers(rng, shape, column_major, 3));
    let complex = Zip::from(&re).and(&im).map_collect(|&re, &im| Complex64::new(re, im));
    (re, complex)
}

#[test]
fn single_precision_and_residuals_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(7);
    for (index, (m, n)) in
        SHAPES.into_iter().chain([(1_601, 5), (5, 801)]).flat_map(|shape| [shape; 2]).enumerate()
    {
        let ((a, z), (y, w)) =
            (small_integers(rng, (m, n), index % 2 == 0), small_integers(rng, (m, 1), false));
        let (single, single_z) = (a.mapv(|a| a as f32), z.mapv(|z| Complex32::new(z.re as f32, z.im as f32)));
        let (y, w) = (Matrix::vectors(y.view()), Matrix::vectors(w.view()));
        let matrices = [
            Matrix::dense(a.view()),
            Matrix::dense(single.view()),
            Matrix::dense(z.view()),
            Matrix::dense(single_z.view()),
        ];
        for (matrix, y) in matrices.into_iter().zip([y, y, w, w]) {
            let stack =
                StackedRows { matrix, column_scale: None, targets: Some((y, &[2.0])), row_scale: None };
            let (b, c, x) =
                (matrix.to_array(), y.to_array() * 2.0, integers(rng, (matrix.ncols(), 1), false, 10));
            let (expected, residual) =
                ((n < 100).then(|| (b.t().dot(&b), b.t().dot(&c))), b.t().dot(&(c - b.dot(&x))));
            for level in levels() {
                if let Some(expected) = &expected {
                    let gram = stack.multiply(level, Products::AllInSingle);
                    assert!((gram.matrix, gram.rhs) == *expected, "{level:?} {m}×{n}");
                    assert!(stack.multiply(level, Products::Rhs).rhs == expected.1, "{level:?} {m}×{n}");
                }
                if matrix.parts() == 1 || (index % 2 == 1 && n > 1) {
                    assert!(matrix.has_normal_residual());
                    let found = matrix.normal_residual_at(level, &x.column(0).to_vec(), y, 2.0);
                    assert!(
                        found.iter().map(|sum| sum.rounded()).eq(residual.iter().copied()),
                        "{level:?} {m}×{n}"
                    );
                }
            }
        }
    }
}

#[test]
fn the_sums_of_a_gram_pass_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(8);
    for (m, n) in [(3, 2), (1_100, 29), (2_049, 77)] {
        let (a, shifts) = (integers(rng, (m, n), false, 52), vec![TripleDouble::from(3.0); n]);
        let matrix = Matrix::dense(a.view()).centred(Some(&shifts));
        let stack = StackedRows { matrix, column_scale: None, targets: None, row_scale: None };
        for level in levels() {
            let gram = stack.multiply(level, Products::AllAndSums);
            assert!(gram.matrix == stack.multiply(level, Products::All).matrix, "{level:?} {m}×{n}");
            let found =
                gram.column_sums.iter().map(|sum| sum.words().iter().map(|&word| word as i128).sum::<i128>());
            assert!(found.eq(a.mapv(|a| a as i128).sum_axis(Axis(0))), "{level:?} {m}×{n}");
        }
    }
}

#[test]
fn rounded_gram_matrices_agree_with_the_scalar_level() {
    let rng = &mut StdRng::seed_from_u64(2);
    for (m, n) in SHAPES {
        let a = integers(rng, (m, n), false, 52);
        let stack = StackedRows {
            matrix: Matrix::dense(a.view()),
            column_scale: None,
            targets: None,
            row_scale: None,
        };
        let expected = stack.multiply(SCALAR, Products::All).matrix;
        for level in levels() {
            for ((i, j), found) in stack.multiply(level, Products::All).matrix.indexed_iter() {
                let size = (expected[(i, i)] * expected[(j, j)]).sqrt();
                assert!((found - expected[(i, j)]).abs() <= 16.0 * f64::EPSILON * size, "{level:?} {m}×{n}");
            }
        }
    }
}

#[test]
fn products_of_integers_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(3);
    for (precision, bits) in
        [(Precision::Double, 20), (Precision::DoubleDouble, 44), (Precision::TripleDouble, 52)]
    {
        for (index, (m, n)) in SHAPES.into_iter().flat_map(|(m, n)| [(m, n), (n, m)]).enumerate() {
            let count = 1 + index / 3 % 2;
            let (a, x) = (integers(rng, (m, n), index % 3 != 1, bits), integers(rng, (n, count), true, bits));
            for level in levels() {
                let mut out = Array2::default((m, count));
                let matrix = ScaledMatrix::from(Matrix::dense(a.view()));
                Multiplier::new(precision).add_at(
                    level,
                    out.view_mut(),
                    matrix,
                    x.mapv(TripleDouble::from).view(),
                );
                for ((i, k), found) in out.indexed_iter() {
                    let expected: i128 = (0..n).map(|j| a[(i, j)] as i128 * x[(j, k)] as i128).sum();
                    let found: i128 = found.words().iter().map(|&word| word as i128).sum();
                    assert_eq!(found, expected, "{level:?} {precision:?} {m}×{n}");
                }
            }
        }
    }
}

#[test]
fn centred_integers_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(4);
    for (index, (m, n)) in SHAPES.into_iter().cycle().take(2 * SHAPES.len()).enumerate() {
        let (a, x) = (integers(rng, (m, n), index % 2 == 0, 10), integers(rng, (n, 1), true, 10));
        let words = integers(rng, (n, 2), false, 10);
        let means: Vec<TripleDouble> =
            words.rows().into_iter().map(|pair| TripleDouble([pair[0], pair[1], 0.0])).collect();
        let (matrix, b) = (Matrix::dense(a.view()).centred(Some(&means)), &a - words.sum_axis(Axis(1)));
        let stack = StackedRows { matrix, column_scale: None, targets: None, row_scale: None };
        for level in levels() {
            assert!(stack.multiply(level, Products::All).matrix == b.t().dot(&b), "{level:?} {m}×{n}");
            let mut out = Array2::ones((m, 1));
            matrix.times_into_at(level, &x.column(0).to_vec(), out.column_mut(0));
            assert!(out == b.dot(&x), "{level:?} {m}×{n}");
            let factors = a.column(0).to_vec();
            assert!(
                matrix.transposed_times_at(level, &factors) == b.t().dot(&a.column(0)),
                "{level:?} {m}×{n}"
            );
        }
    }
}

#[test]
fn reflections_keep_the_gram_matrix_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(5);
    for (m, n) in SHAPES {
        let rows = integers(rng, (m, n + 1), m % 2 == 0, 10);
        for level in levels() {
            let mut r = Array2::zeros((n, n + 1));
            let rest = super::reflect::reflect_at(level, r.view_mut(), rows.view());
            let (mut found, expected) = (r.t().dot(&r), rows.t().dot(&rows));
            found[(n, n)] += rest[0].powi(2);
            assert!(
                (found - &expected).iter().all(|gap| gap.abs() <= 1e-14 * expected.diag().sum()),
                "{level:?} {m}×{n}"
            );
        }
    }
}

#[test]
fn small_matrices_of_integers_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(6);
    for (m, n) in SHAPES.into_iter().take(6) {
        let (both, u) = (integers(rng, (m, n + 1), m % 2 == 0, 10), integers(rng, (n, 1), false, 36));
        let (b, y, whole) = (both.slice(s![.., ..n]), both.column(n), both.mapv(|v| v as i128));
        let t = &whole.column(n) - &whole.slice(s![.., ..n]).dot(&u.column(0).mapv(|v| v as i128));
        let expected = whole.t().dot(&t);
        for level in levels() {
            let mut room = vec![0.0; super::SmallRows::room(m, n)];
            let mut small = super::SmallRows::new(&Matrix::dense(b), false, &mut room);
            small.column_mut(n)[..m].copy_from_slice(&y.to_vec());
            let mut gram = vec![0.0; (n + 1) * (n + 1)];
            small.gram(level, &mut gram, n + 1);
            assert!(
                both.t()
                    .dot(&both)
                    .indexed_iter()
                    .all(|((i, j), &entry)| j < i || gram[i * (n + 1) + j] == entry)
            );
            let sizes = column_norms(&both).to_vec();
            let terms = sizes.iter().zip(&u).map(|(size, u)| size * u.abs()).sum::<f64>() + sizes[n];
            small.set_misfit(level, u.as_slice().unwrap(), terms);
            let mut sums = Vec::new();
            small.for_each_product(level, &sizes[..n], terms, |_, sum| sums.push(sum));
            assert_eq!(sums.len(), n);
            assert!(
                sums.iter().zip(&expected).all(|(sum, &exact)| sum
                    .0
                    .iter()
                    .map(|&word| word as i128)
                    .sum::<i128>()
                    == exact)
            );
        }
    }
}

#[test]
fn a_gram_matrix_that_threads_share_counts_each_row_once() {
    let rng = &mut StdRng::seed_from_u64(10);
    for (m, n) in [(8_191, 24), (20_001, 75), (300_007, 3)] {
        let (a, y) = (integers(rng, (m, n), false, 10), integers(rng, (m, 1), false, 10));
        let targets = Some((Matrix::vectors(y.view()), &[1.0][..]));
        let stack =
            StackedRows { matrix: Matrix::dense(a.view()), column_scale: None, targets, row_scale: None };
        let expected = (a.t().dot(&a), a.t().dot(&y));
        in_each_pool(|| {
            let gram = stack.gram();
            assert!((gram.matrix, gram.rhs) == expected && stack.rhs() == expected.1, "{m}×{n}");
        });
    }
}

fn in_each_pool(check: impl Fn() + Sync) {
    for count in [1, 2, 3, 7] {
        rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap().install(&check);
    }
}

#[test]
fn centred_sparse_integers_are_exact_on_any_number_of_threads() {
    let (rng, (m, n)) = (&mut StdRng::seed_from_u64(11), (20_001, 45));
    let a = integers(rng, (m, n), false, 5).mapv(|value| if value % 2.0 == 0.0 { 0.0 } else { value });
    let [means, x, factors, start] =
        [n, n, m, m].map(|len| integers(rng, (len, 1), false, 2).remove_axis(Axis(1)));
    let (b, means) = (&a - &means, means.mapv(TripleDouble::from).to_vec());
    let (u, squares) = (&factors * b.dot(&x) + &start * 3.0, b.pow2().sum_axis(Axis(0)));
    let back = b.t().dot(&(&factors * &u));
    let stored = [a.view(), a.t()]
        .map(|a| OwnedMatrix::of_entries(a.dim(), |visit| Matrix::dense(a).for_each_entry(visit)));
    in_each_pool(|| {
        let (by_rows, by_columns) = (stored[0].matrix(), stored[1].matrix().t());
        let (mut found_u, mut found_back) = (start.to_vec(), vec![0.0; n]);
        let mut product = Matvec::new(by_rows.centred(Some(&means)));
        assert!(product.fused_products(&x.to_vec(), &factors.to_vec(), 3.0, &mut found_u, &mut found_back));
        assert!(found_u == u.to_vec() && found_back == back.to_vec());
        let logs = squares.sqrt().log2().to_vec();
        assert_eq!(by_rows.centred(Some(&means)).column_log_norms(), logs);
        assert_eq!(by_columns.column_log_norms(), a.pow2().sum_axis(Axis(0)).sqrt().log2().to_vec());
        for matrix in [by_rows, Matrix::dense(a.view())] {
            Matvec::new(matrix.centred(Some(&means))).multiply(
                true,
                &(&factors * &u).to_vec(),
                &mut found_back,
            );
            assert_eq!(found_back, back.to_vec());
        }
    });
}

#[test]
fn a_large_result_is_rounded_whole_and_names_the_first_row_that_overflows() {
    let mut real = integers(&mut StdRng::seed_from_u64(12), (800_002, 3), true, 20);
    let complex = Zip::from(real.slice(s![..;2, ..])).and(real.slice(s![1..;2, ..]));
    let complex = complex.map_collect(|&re, &im| Complex32::new(re as f32, im as f32));
    assert!(from_real::<f64>(real.view(), "x").unwrap() == real);
    assert!(from_real::<Complex32>(real.view(), "x").unwrap() == complex);
    (real[(400_001, 2)], real[(800_001, 0)]) = (1e39, 1e39);
    assert!(from_real::<f32>(real.view(), "x").unwrap_err().to_string().contains("row 400001 of x"));
    assert!(from_real::<Complex32>(real.view(), "x").unwrap_err().to_string().contains("row 200000 of x"));
}

#[cfg(feature = "sparse")]
#[test]
fn complex_sparse_integers_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(9);
    let [re, im] = [(); 2].map(|()| integers(rng, (7, 5), false, 40));
    let mut entries = sprs::TriMat::new(re.dim());
    for ((i, j), &re) in re.indexed_iter().filter(|((i, j), _)| (i + 2 * j) % 3 != 0) {
        entries.add_triplet(i, j, Complex64::new(re, im[(i, j)]));
    }
    for stored in [entries.to_csr::<usize>(), entries.to_csc()] {
        let dense = stored.to_dense();
        let sparse = crate::Operand::from(&stored);
        let both = [sparse.real(), Matrix::dense(dense.view())];
        for [matrix, dense] in [both, both.map(Matrix::t)] {
            let [rows, columns] = [matrix.nrows(), matrix.ncols()]
                .map(|count| Vec::from_iter((0..count as i32).map(|i| power_of_two(i % 3))));
            let scaled = ScaledMatrix { matrix, row_scale: Some(&rows), column_scale: Some(&columns) };
            let x = integers(rng, (columns.len(), 1), true, 40);
            let blocks = ScaledMatrix { matrix: dense, ..scaled }.to_array();
            let expected = blocks.mapv(|entry| entry as i128).dot(&x.mapv(|entry| entry as i128));
            for level in levels() {
                let mut out = Array2::default(expected.dim());
                let x = x.mapv(TripleDouble::from);
                Multiplier::new(Precision::DoubleDouble).add_at(level, out.view_mut(), scaled, x.view());
                assert_eq!(
                    out.mapv(|sum| sum.words().iter().map(|&word| word as i128).sum::<i128>()),
                    expected
                );
            }
        }
    }
}

/// H = LLᵀ for a unit triangle L of small integers, so every step is exact.
#[test]
fn small_factors_are_exact_at_every_level() {
    let rng = &mut StdRng::seed_from_u64(10);
    for n in [1, 6, 7, 8, 13, 21] {
        let mut lower = integers(rng, (n, n), false, 1);
        lower
            .indexed_iter_mut()
            .filter(|((i, j), _)| i <= j)
            .for_each(|((i, j), entry)| *entry = f64::from(i == j));
        let matrix = lower.dot(&lower.t());
        let x = integers(rng, (n, 1), false, 3).remove_axis(Axis(1));
        let side = matrix.dot(&x).to_vec();
        let mut row_sums = Vec::new();
        for level in levels() {
            let mut room = vec![0.0; super::SmallFactor::room(n)];
            let mut factor = super::SmallFactor::new(n, &mut room);
            matrix.indexed_iter().for_each(|((i, j), &entry)| factor.upper[i * factor.width + j] = entry);
            (0..n).for_each(|i| factor.upper[i * factor.width + n] = side[i]);
            let mut u = vec![0.0; n];
            let mut again = side.clone();
            assert!(factor.factor_and_solve(level, &mut u));
            factor.solve(level, &mut again);
            assert!(x == aview1(&u) && x == aview1(&again), "{level:?} {n}");
            row_sums.push(aview1(&factor.row_sums[..n]).to_owned());
        }
        let inverse = crate::backend::inverse_upper(lower.t()).abs();
        let expected = inverse.dot(&inverse.t()).dot(&matrix.diag().sqrt());
        assert!(row_sums.iter().all(|found| norm(&(found - &expected)) <= 1e-13 * norm(&expected)));
    }
}
