//! The quick methods of `Auto` keep its promise.

use ndarray::{Array1, Array2, Axis, ShapeBuilder, array, concatenate, s};
use ndarray_tikhonov::{Bounded, LeastSquares, Method, Operand, Penalty, Ridge, Shifted, tikhonov_solve};
use num_complex::{Complex32, Complex64};

use crate::extremes::{awkward, magnitude, seeds};
use crate::support::random::falling;
use crate::support::*;

#[test]
fn small_problems_on_both_sides_of_every_threshold() {
    fn check<T: Element>() {
        for seed in seeds() {
            let random = &mut Random::new(seed);
            let (m, n) = match seed % 100 {
                // The small solver ends at order 32 and at 1,024 rows.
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

/// Uneven weights, a diagonal penalty and a prior, of which each may be absent.
struct Options<T: Element> {
    weights: Option<Array1<T::Part>>,
    diagonal: Option<Array1<T::Part>>,
    prior: Option<Array1<T>>,
}

impl<T: Element> Options<T> {
    /// The last three bits of `choice` say which are present. The fourth puts a zero among the weights and in the diagonal.
    fn new(random: &mut Random, m: usize, n: usize, choice: u64) -> Self {
        let mut positive = |count: usize| {
            let entry = |i| if i == 1 && choice & 8 > 0 { 0.0 } else { magnitude(random, 1.5) };
            Array1::from_shape_fn(count, entry).mapv(<T::Part as Element>::of)
        };
        Self {
            weights: (choice & 1 > 0).then(|| positive(m)),
            diagonal: (choice & 2 > 0).then(|| positive(n)),
            prior: (choice & 4 > 0).then(|| random.vector(n)),
        }
    }

    /// Holds x and the norm of its residual to exact arithmetic, and returns the method.
    fn check(&self, a: &Array2<T>, y: &Array1<T>, lambda: f64, case: u64) -> Method {
        let mut problem = least_squares(a);
        problem = self.weights.iter().fold(problem, |problem, weights| problem.weights(weights));
        problem = self.diagonal.iter().fold(problem, |problem, d| problem.penalty(Penalty::diagonal(d)));
        problem = self.prior.iter().fold(problem, |problem, prior| problem.prior(prior));
        let entry =
            |values: &Option<Array1<T::Part>>, i: usize| values.as_ref().map_or(1.0, |all| all[i].widen().re);
        let weighted = Exact::new(a).scaled(|i| entry(&self.weights, i)).adjoint();
        let penalty = Exact::identity(a.ncols()).scaled(|j| entry(&self.diagonal, j));
        let pull = |side: Exact, prior| side.plus(lambda, &penalty.dot(&Exact::column(prior)));
        let side = self.prior.iter().fold(weighted.dot(&Exact::column(y)), |side, prior| pull(side, prior));
        let expected = weighted.dot(&Exact::new(a)).plus(lambda, &penalty).solve(&side);
        let solution = assert_accurate(problem.solve(y, lambda), &expected, case);
        let misfit = Exact::new(a).dot(&Exact::column(solution.x())).plus(-1.0, &Exact::column(y)).rounded();
        let squares: f64 = misfit.indexed_iter().map(|(i, r)| r.norm_sqr() * entry(&self.weights, i)).sum();
        assert!(
            (solution.residual_norm() - squares.sqrt()).abs() <= 1e-9 * squares.sqrt() + 1e-24 * norm(y),
            "{case}"
        );
        solution.method()
    }
}

#[test]
fn small_problems_with_weights_a_diagonal_and_a_prior() {
    fn check<T: Element>() {
        for seed in seeds() {
            let random = &mut Random::new(seed);
            let (m, n) = [(6, 7), (20, 8), (3, 13), (9, 9), (2, 1)][seed as usize % 5];
            let condition = 10.0_f64.powf(random.uniform(0.0, 4.0));
            let a = random.conditioned::<T>(m, n, condition);
            let y = if seed % 23 == 0 { Array1::zeros(m) } else { random.vector::<T>(m) };
            let lambda =
                if m > 2 * n && seed % 3 == 0 { 0.0 } else { 10.0_f64.powf(random.uniform(-8.0, 1.0)) };
            Options::new(random, m, n, seed).check(&a, &y, lambda, seed);
        }
    }
    check::<f64>();
    check::<f32>();
    check::<Complex64>();
}

#[test]
fn small_shifted_systems_that_are_symmetric_but_for_rounding() {
    fn check<T: Element>() {
        for seed in seeds().take(40) {
            let random = &mut Random::new(seed);
            let n = [1, 3, 7, 8, 13, 18][seed as usize % 6];
            let condition = 10.0_f64.powf(random.uniform(0.0, 8.0));
            let mut a = random.hermitian::<T>(&falling(n, condition));
            a[(n - 1, 0)] = a[(n - 1, 0)] * T::of(1.0 + [0.0, 1e-15, 1e-7][random.index(3)]);
            let y = random.vector::<T>(n);
            let lambda = 10.0_f64.powf(random.uniform(-5.0, 0.0));
            let expected = exact::shifted(&a, &Array2::eye(n), &y, lambda);
            let solution = assert_accurate(Shifted::new(&a).solve(&y, lambda), &expected, seed);
            let sum = Exact::new(&a).plus(lambda, &Exact::identity(n));
            let misfit = sum.dot(&Exact::column(solution.x())).plus(-1.0, &Exact::column(&y));
            assert_close(solution.residual_norm(), norm(&misfit.rounded()), 1e-6, seed);
        }
    }
    check::<f64>();
    check::<f32>();
    check::<Complex64>();
}

/// From order 48 a second pass corrects Cholesky's factor, on more of the columns as κ grows.
#[test]
fn a_corrected_factor_gives_twelve_digits() {
    let random = &mut Random::new(8);
    for (choice, m, n, condition) in
        [(0, 60, 48, 1e8), (7, 60, 48, 1e11), (15, 60, 48, 1e9), (7, 48, 52, 1e10)]
    {
        let a = random.conditioned::<f64>(m, n, condition);
        let y = random.vector(m);
        assert_eq!(Options::new(random, m, n, choice).check(&a, &y, condition.powi(-2), choice), Method::Qr);
    }
}

/// Each column of A is 2⁸ times the one before it, four to a group, plus small integers. The rows come twice, so a residual that is
/// r above and −r below is orthogonal to the columns, and at λ = 0 the answer is exactly the planted x.
#[test]
fn a_corrected_factor_for_every_type_and_for_many_targets() {
    fn planted<T: Element>(random: &mut Random, group: usize) -> [Array2<T>; 3] {
        let mut integers = |m, n| {
            random
                .matrix::<T>(m, n)
                .mapv(|z| z.widen() * 2.0)
                .mapv(|z| Complex64::new(z.re.round(), z.im.round()))
        };
        let mut half = integers(150, 72);
        for j in (1..72).filter(|j| j % group != 0) {
            let before = half.column(j - 1).to_owned();
            half.column_mut(j).scaled_add(256.0.into(), &before);
        }
        let x = integers(72, 3);
        let residual = integers(150, 3);
        let y = concatenate![Axis(0), half.dot(&x) + &residual, half.dot(&x) - &residual];
        [concatenate![Axis(0), half, half], x, y].map(|exact| {
            assert_eq!(exact.mapv(T::narrow).mapv(T::widen), exact);
            exact.mapv(T::narrow)
        })
    }
    fn check<T: Element>(group: usize, method: Method) {
        let [a, x, y] = planted::<T>(&mut Random::new(5), group);
        let solution = least_squares(&a).solve(&y, 0.0).unwrap();
        assert!(distance(solution.x(), &x) <= T::TOLERANCE);
        assert_eq!((solution.method(), solution.rank()), (method, Some(72)));
    }
    check::<f64>(4, Method::Qr);
    check::<Complex64>(4, Method::Qr);
    check::<f32>(2, Method::Cholesky);
    let [mut a, x, y] = planted::<f64>(&mut Random::new(6), 4);
    let fit = Ridge::new(0.0).fit(&(&a + 1024.0), &y).unwrap();
    assert!(distance(fit.coefficients(), &x) <= 1e-12);
    let repeated = a.column(0).to_owned();
    a.push_column(repeated.view()).unwrap();
    let solution = least_squares(&a).solve(&y, 0.0).unwrap();
    let mut shared = concatenate![Axis(0), x, x.slice(s![..1, ..])];
    shared.slice_mut(s![..;72, ..]).mapv_inplace(|entry| entry / 2.0);
    assert!(solution.rank() == Some(72) && distance(solution.x(), &shared) <= 1e-12);
}

#[test]
fn small_shifted_systems_up_to_their_limit() {
    let random = &mut Random::new(7);
    for n in [24, 31, 32, 64, 95, 96, 97] {
        let root = random.integers(n, n, 9);
        let a = root.t().dot(&root);
        let x = random.integers(n, 1, 9).remove_axis(Axis(1));
        for lambda in [1.0 / 1024.0, 4096.0] {
            let solution = Shifted::new(&a).solve(&(a.dot(&x) + &x * lambda), lambda).unwrap();
            assert!(distance(solution.x(), &x) <= 1e-12_f64.min(10.0 * solution.error_estimate()), "{n}");
        }
    }
}

#[test]
fn a_row_without_weight_may_hold_any_finite_number() {
    let a = array![[1.0], [f64::MAX], [1.0]];
    let solution =
        least_squares(&a).weights(&array![1.0, 0.0, 1.0]).solve(&array![9.0, 0.0, 3.0], 2.0).unwrap();
    assert_close(solution.x()[0], 3.0, 1e-15, "x");
    assert_close(solution.residual_norm(), 6.0, 1e-15, "residual");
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

/// The same construction, with integers small enough for `T`. The residual has a few entries of ±1.
#[test]
fn a_gram_matrix_in_single_precision_costs_no_digit() {
    fn check<T: Element>(m: usize, n: usize, size: f64) {
        let random = &mut Random::new(3);
        let whole = |z: Complex64| Complex64::new(z.re.round(), z.im.round());
        let a = random.matrix::<T>(m, n).mapv(|entry| whole(entry.widen() * size));
        let with_last = |make: &dyn Fn(usize) -> Complex64| {
            let mut changed = a.clone();
            // Below the rows that are looked at first.
            (m / 2..m).for_each(|i| changed[(i, n - 1)] = make(i));
            changed
        };
        let mut dependent = with_last(&|i| a[(i, 0)]);
        dependent.slice_mut(s![400..m / 2, ..]).fill(0.0.into());
        dependent.slice_mut(s![..400, ..]).mapv_inplace(|z| whole(z * 2.0 / size));
        let mut by_columns = Array2::zeros((m, n).f());
        by_columns.assign(&a);
        let cases = [
            (&a, 0),
            (&by_columns, 0),
            (&with_last(&|i| a[(i, 0)]), 0),
            (&dependent, 0),
            (&a, 20),
            (&a, 45),
            (&a, -45),
        ];
        for (k, (a, e)) in cases.into_iter().enumerate() {
            let (residual, scale) =
                (Array1::from_shape_fn(m, |i| Complex64::from(f64::from(i % (m / 3) == 7))), 2.0_f64.powi(e));
            let x = residual.dot(a).mapv(|z| z.conj());
            let y = (a.dot(&x) + residual).mapv(|z| z * scale);
            let (stored, targets) = (a.mapv(|z| T::narrow(z * scale)), y.mapv(T::narrow));
            assert!(targets.mapv(T::widen) == y);
            let found = least_squares(&stored).solve(&targets, scale * scale).unwrap();
            let error = distance(&found.x().mapv(T::widen), &x);
            assert!(error <= T::TOLERANCE.min(10.0 * found.error_estimate()), "{k}: {error:e}");
            // Such data needs no refinement after a Gram matrix in double precision.
            assert!(found.iterations() > 0 || k > 0);
        }
        let (mut stored, y) = (a.mapv(T::narrow), Array1::from_elem(m, T::of(1.0)));
        assert_eq!(norm(&tikhonov_solve(&stored, &y.mapv(|_| T::of(0.0)), 1.0).unwrap()), 0.0);
        stored[(m - 1, 1)] = T::of(f64::NAN);
        assert_invalid(tikhonov_solve(&stored, &y, 1.0), "a", &format!("row {}", m - 1));
    }
    check::<f32>(22_001, 49, 200.0);
    check::<Complex32>(12_001, 33, 200.0);
    check::<f64>(4_201, 257, 1e4);
    check::<Complex64>(2_601, 97, 1e4);
}

/// From 1,024 contiguous rows, `Ridge` finds the means in its one pass, unless a sample of the rows is far from them.
#[test]
fn means_from_the_same_pass_cost_no_digit() {
    let random = &mut Random::new(4);
    let plain = random.matrix::<f64>(1_030, 5);
    let changes: [&dyn Fn(usize, f64) -> f64; 7] = [
        &|_, entry| entry,
        &|_, entry| 1.7e9 + entry * 1e-3,
        &|_, _| 0.1,
        &|i, _| i as f64,
        &|i, entry| if i == 1 { 1e9 } else { entry },
        &|_, entry| entry * 1e-170,
        &|_, entry| (entry + 5.0) * 1e170,
    ];
    for (k, change) in changes.into_iter().enumerate() {
        let mut a = plain.clone();
        a.column_mut(2).indexed_iter_mut().for_each(|(i, entry)| *entry = change(i, *entry));
        let y = plain.dot(&random.vector::<f64>(5)) + random.vector::<f64>(1_030) * 1e-3 + 1e3;
        let (design, shift) =
            (Exact::new(&with_ones(&a)), Array2::from_diag(&array![0.0, 2.0, 2.0, 2.0, 2.0, 2.0]));
        let system = design.adjoint().dot(&design).plus(1.0, &Exact::new(&shift));
        let expected = real(&system.solve(&design.adjoint().dot(&Exact::column(&y)))).remove_axis(Axis(1));
        let fit = Ridge::new(2.0).backend(BACKEND).fit(&a, &y).unwrap();
        assert!(distance(fit.coefficients(), &expected.slice(s![1..])) <= 1e-12, "{k}");
        assert_close(fit.intercepts()[0], expected[0], 1e-12, k);
    }
    let mut a = plain.clone();
    a[(1_000, 3)] = f64::INFINITY;
    assert_invalid(Ridge::new(2.0).fit(&a, &plain.column(0)), "a", "row 1000");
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

#[test]
fn a_solution_names_the_method_that_ran() {
    let random = &mut Random::new(11);
    let dependent =
        random.matrix::<f64>(400, 40).mapv(f64::round).dot(&random.matrix::<f64>(40, 80).mapv(f64::round));
    let pivoted = LeastSquares::new(&dependent).solve(&random.vector(400), 0.0).unwrap();
    assert_eq!((pivoted.method(), pivoted.rank()), (Method::Cholesky, Some(40)));
    let (wide, y) = (random.matrix::<f64>(20, 600), random.vector::<f64>(20));
    let method =
        |a: Operand<'_, f64>| Bounded::nonnegative(LeastSquares::new(a)).solve(&y, 10.0).unwrap().method();
    assert_eq!(method((&wide).into()), Method::DualNewton);
    assert_eq!(method(Operand::operator(&operator(&wide))), Method::ConjugateGradient);
    assert_eq!(method(wide.slice(ndarray::s![.., ..10]).into()), Method::ActiveSet);
}
