//! One property test for each claim of `docs/theory.md`.

use ndarray::{Array1, Array2, Axis};
use ndarray_tikhonov::{Backend, ErrorKind, Family, Minimum, Neumann, Newton, Objective, Ridge, Solver};
use num_complex::Complex64;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::glm::glm;
use crate::newton::newton;
use crate::penalties::{Owned, minimiser};
use crate::spectrum::spectrum;
use crate::support::likelihood::{FAMILIES, Likelihood};
use crate::support::*;

/// What the promise allows between two answers.
const AGREEMENT: f64 = 2e-12;

fn rounding(n: usize) -> f64 {
    16.0 * n as f64 * f64::EPSILON
}

fn random() -> impl Strategy<Value = u64> {
    any::<u64>().no_shrink()
}

fn eigenvalues() -> impl Strategy<Value = Array1<f64>> {
    prop::collection::vec(prop_oneof![4 => -5.0..5.0, 1 => Just(0.0), 1 => Just(1.0)], 1..9).prop_map(
        |mut values| {
            values.sort_by(f64::total_cmp);
            values.into()
        },
    )
}

fn lambda() -> impl Strategy<Value = f64> {
    (-4.0..3.0_f64).prop_map(|log| 10.0_f64.powf(log))
}

/// A and L for which L⁻¹A is not normal, and has the eigenvalues `reals` and ±`turn`·i.
fn pencil(random: &mut Random, reals: &[f64], turn: f64) -> (Array2<f64>, Array2<f64>) {
    let n = reals.len() + 2;
    let mut schur =
        Array2::from_shape_fn((n, n), |(i, j)| if j > i { 0.3 * random.number::<f64>() } else { 0.0 });
    schur.diag_mut().iter_mut().zip(reals).for_each(|(entry, &value)| *entry = value);
    (schur[(n - 2, n - 1)], schur[(n - 1, n - 2)]) = (turn, -turn);
    let (q, l) = (random.orthonormal::<f64>(n, n).mapv(|z| z.re), random.conditioned::<f64>(n, n, 10.0));
    (l.dot(&q).dot(&schur).dot(&q.t()), l)
}

/// Rising numbers that are well apart.
fn separated() -> impl Strategy<Value = Vec<f64>> {
    prop::collection::btree_set(-8..8, 0..5)
        .prop_map(|set| set.into_iter().map(|k| f64::from(k) / 2.0 + 0.1).collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1963),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_shift_moves_eigenvalues_and_keeps_eigenvectors(seed in random(), values in eigenvalues(), lambda in -9.0..9.0) {
        let (random, n) = (&mut Random::new(seed), values.len());
        let a = random.hermitian::<Complex64>(&values);
        let (shifted, moved) = (&a + Array2::<Complex64>::eye(n) * lambda, &values + lambda);
        let (q, allowed) = (spectrum(&a).eigenvectors(), rounding(n) * (norm(&a) + f64::abs(lambda)));
        prop_assert!(norm(&(&spectrum(&shifted).eigenvalues() - &moved)) <= allowed);
        prop_assert!(norm(&(shifted.dot(&q) - &q * &moved.mapv(Complex64::from))) <= allowed);
        let pair = random.matrix::<Complex64>(n, 2);
        let products = |vectors: &Array2<Complex64>| adjoint(vectors).dot(vectors);
        prop_assert!(distance(&products(&q.dot(&pair)), &products(&pair)) <= rounding(n));
    }

    #[test]
    fn the_floor_shift_lifts_the_least_eigenvalue_to_the_floor(seed in random(), values in eigenvalues(), floor in lambda()) {
        let (a, n) = (Random::new(seed).hermitian::<f64>(&values), values.len());
        let lambda = spectrum(&a).shift_for_floor(floor).unwrap();
        let allowed = rounding(n) * (norm(&a) + floor);
        prop_assert!(lambda >= 0.0 && (values[0] + lambda - floor.max(values[0])).abs() <= allowed);
        prop_assert!((singular_values(&(a + Array2::<f64>::eye(n) * lambda))[n - 1] - floor.max(values[0])).abs() <= allowed);
    }

    #[test]
    fn a_pencil_is_singular_only_at_the_listed_lambdas(seed in random(), reals in separated(), turn in 0.5..5.0, beyond in 1.001..9.0_f64) {
        let (a, l) = pencil(&mut Random::new(seed), &reals, turn);
        let (radius, listed) = (system(&a).by(&l).invertible_above().unwrap(), system(&a).by(&l).singular_lambdas().unwrap());
        let least = |lambda: f64| singular_values(&(&a + &l * lambda))[a.nrows() - 1] / (norm(&a) + lambda.abs() * norm(&l));
        prop_assert!((radius / reals.iter().fold(turn, |top: f64, real| top.max(real.abs())) - 1.0).abs() <= 1e-12);
        prop_assert!(least(beyond * radius) > 1e-8 && least(-beyond * radius) > 1e-8);
        prop_assert_eq!(listed.len(), reals.len());
        prop_assert!(listed.windows(2).into_iter().all(|pair| pair[1] - pair[0] > 0.4));
        prop_assert!(listed.iter().all(|&lambda| least(lambda) <= rounding(a.nrows())));
    }

    #[test]
    fn a_large_shift_is_a_small_perturbation_of_the_identity(seed in random(), n in 1..9_usize, e in -9..9, negative: bool) {
        // A power of two keeps εA exact.
        let (random, lambda) = (&mut Random::new(seed), 2.0_f64.powi(e) * if negative { -1.0 } else { 1.0 });
        let (a, y) = (random.matrix::<f64>(n, n), random.vector::<f64>(n));
        let (small_a, small_y) = (&a / lambda, &y / lambda);
        let x = system(&a).solve(&y, lambda).unwrap().into_x();
        prop_assert!(distance(&x, system(&small_a).solve(&small_y, 1.0).unwrap().x()) <= AGREEMENT);
        prop_assert!(exact::shifted(&small_a, &Array2::eye(n), &small_y, 1.0).error_of(&x) <= 1e-12);
    }

    #[test]
    fn the_series_converges_exactly_above_the_spectral_radius(
        seed in random(), reals in separated(), turn in 0.5..5.0, margin in 1.001..2.0_f64, negative: bool, terms in 1..30_usize,
    ) {
        let random = &mut Random::new(seed);
        let (a, l) = pencil(random, &reals, turn);
        let radius = reals.iter().fold(turn, |top: f64, real| top.max(real.abs())) * if negative { -1.0 } else { 1.0 };
        let (problem, basis) = (system(&a).by(&l), Array2::eye(a.nrows()));
        let inverse = Neumann::perturbation().solve(&problem, &basis, radius * margin).unwrap().into_x();
        for (x, y) in inverse.columns().into_iter().zip(basis.columns()) {
            prop_assert!(exact::shifted(&a, &l, &y, radius * margin).error_of(&x) <= 1e-12);
        }
        let error = Neumann::perturbation().solve(&problem, &basis, radius / margin).unwrap_err();
        prop_assert!(matches!(error.kind(), ErrorKind::NoConvergence { .. }), "{}", error);

        // With q = ‖A‖/|λ| < 1, k terms have norm ≤ (1 − qᵏ)/(1 − q)·‖y‖/|λ| and relative error ≤ qᵏ.
        let (y, q) = (random.vector::<f64>(a.nrows()), margin.recip());
        let lambda = singular_values(&a)[0] * margin;
        let partial = Neumann::perturbation().terms(terms).solve(&system(&a), &y, lambda).unwrap();
        let (tail, error) = (q.powi(terms as i32), exact::shifted(&a, &basis, &y, lambda).error_of(partial.x()));
        prop_assert!(norm(partial.x()) <= (1.0 - tail) / (1.0 - q) * norm(&y) / lambda * (1.0 + AGREEMENT));
        prop_assert!(error <= tail + AGREEMENT && error <= partial.error_estimate());
    }

    #[test]
    fn all_solvers_and_backends_agree_and_zero_the_gradient(
        seed in random(), m in 3..12_usize, n in 3..9_usize, kind in 0..11_usize, lambda in lambda(),
    ) {
        let random = &mut Random::new(seed);
        let (a, y, x0) = (random.matrix::<f64>(m, n), random.vector::<f64>(m), random.vector::<f64>(n));
        let (w, penalty) = (random.vector::<f64>(m).exp(), Owned::<f64>::all(random, n).swap_remove(kind));
        let problem = least_squares(&a).penalty(penalty.borrow()).weights(&w).prior(&x0);
        let matrix = penalty.exact(n).rounded().mapv(|z| z.re).into_shape_with_order((n, n)).unwrap() * lambda;
        let weighted = (&a * &w.view().insert_axis(Axis(1))).reversed_axes();
        let (hessian, expected) = (weighted.dot(&a) + &matrix, minimiser(&problem, &penalty, &y, lambda));
        let (square, z) = (random.hermitian::<f64>(&random::falling(n, 1e4)), problem.solve(&y, lambda).unwrap());
        for backend in [Backend::Faer, BACKEND] {
            for (name, solver) in solvers() {
                let x = solver.solve(&problem.clone().backend(backend), &y, lambda).unwrap().into_x();
                let gradient = weighted.dot(&(a.dot(&x) - &y)) + matrix.dot(&(&x - &x0));
                let terms = norm(&hessian) * (norm(&x) + norm(&x0)) + norm(&weighted) * norm(&y);
                prop_assert!(norm(&gradient) <= AGREEMENT * terms, "{}", name);
                prop_assert!(distance(&x, z.x()) <= AGREEMENT && expected.error_of(&x) <= 1e-12, "{}", name);
            }
            let expected = exact::shifted(&square, &Array2::eye(n), &x0, lambda);
            for (name, solver) in solvers() {
                assert_accurate(solver.solve(&system(&square).backend(backend), &x0, lambda), &expected, name);
            }
        }
    }

    #[test]
    fn lambda_trades_the_residual_for_the_penalty(
        seed in random(), m in 3..12_usize, n in 3..9_usize, kind in 0..11_usize, lambda in lambda(), growth in 1.5..99.0,
    ) {
        let random = &mut Random::new(seed);
        let (mut a, y) = (random.matrix::<f64>(m, n), random.vector::<f64>(m));
        let penalty = Owned::<f64>::all(random, n).swap_remove(kind);
        let [small, large] = [lambda, lambda * growth].map(|lambda| {
            let solution = least_squares(&a).penalty(penalty.borrow()).solve(&y, lambda).unwrap();
            let x = Exact::column(solution.x());
            (solution.residual_norm(), x.adjoint().dot(&penalty.exact(n)).dot(&x).rounded()[0].re)
        });
        prop_assert!(small.0 < large.0 && small.1 > large.1);

        let gram = spectrum(&a.t().dot(&a));
        let [small, large] = [lambda, lambda * growth].map(|lambda| gram.well_posedness(&a.row(0), lambda).unwrap().condition_number());
        let values = singular_values(&(a.t().dot(&a) + Array2::<f64>::eye(n) * lambda));
        prop_assert!(large < small && (small * values[n - 1] / values[0] - 1.0).abs() <= rounding(n) * small);

        // ‖x(λ) − x⁺‖ ≤ λ/σ²·‖x⁺‖, for the least σ that is not zero.
        let copy = &a.column(0) * 2.0;
        a.column_mut(1).assign(&copy);
        let tall = if m >= n { a.view() } else { a.t() };
        let (limit, least) = (exact::ridge(&a, &y, 0.0), singular_values(&tall)[m.min(n - 1) - 1]);
        for lambda in [1e-3, 1e-9, 1e-15, 0.0] {
            let x = least_squares(&a).solve(&y, lambda).unwrap().into_x();
            prop_assert!(limit.error_of(&x) <= lambda / least.powi(2) + 1e-12);
        }
    }

    #[test]
    fn lambda_bounds_the_effect_of_noise(seed in random(), values in eigenvalues(), extra in 0..5_usize, lambda in lambda()) {
        // The solution for each unit vector gives the whole map from δy to δx, and so its worst case.
        let (random, n) = (&mut Random::new(seed), values.len());
        let mut values = values.abs();
        values[0] = lambda.sqrt();
        let a = random.orthonormal::<f64>(n + extra, n).mapv(|z| z.re).dot(&random.hermitian::<f64>(&values));
        let map = least_squares(&a).solve(&Array2::eye(n + extra), lambda).unwrap().into_x();
        // A singular value of √λ attains the bound.
        prop_assert!((singular_values(&map.t())[0] * 2.0 * lambda.sqrt() - 1.0).abs() <= n as f64 * AGREEMENT);

        values[0] = 0.0;
        let a = random.hermitian::<f64>(&values);
        let map = system(&a).solve(&Array2::eye(n), lambda).unwrap().into_x();
        prop_assert!((singular_values(&map)[0] * lambda - 1.0).abs() <= AGREEMENT + rounding(n) * norm(&a) / lambda);
    }

    #[test]
    fn the_penalty_adds_lambda_to_the_hessian(seed in random(), family in 0..4_usize, n in 1..4_usize, lambda in lambda()) {
        let random = &mut Random::new(seed);
        let (data, x) = (Likelihood::random(random, FAMILIES[family], 12, n), random.vector::<f64>(n + 1) / 4.0);
        let at = |x: &Array1<f64>| stopped_at(newton(lambda), &data, x);
        let (expected, width) = (data.hessian(x.view()).unwrap() + Array2::<f64>::eye(n + 1) * lambda, 1e-4);
        let unit = Array2::<f64>::eye(n + 1) * width;
        let differences = Array2::from_shape_fn(unit.dim(), |(i, j)| {
            let cost = |p: f64, q: f64| at(&(&x + &unit.row(i) * p + &unit.row(j) * q)).value();
            (cost(1.0, 1.0) - cost(1.0, -1.0) - cost(-1.0, 1.0) + cost(-1.0, -1.0)) / (4.0 * width * width)
        });
        // Differences err by width² times the fourth derivative, and by ε/width².
        prop_assert!(distance(&differences, &expected) <= 1e-5);
        prop_assert!(distance(at(&x).hessian(), &expected) <= rounding(n));
    }

    #[test]
    fn the_penalised_logistic_cost_is_strictly_convex(seed in random(), m in 1..9_usize, n in 1..9_usize, share in 0.1..0.9, lambda in lambda()) {
        let random = &mut Random::new(seed);
        let data = Likelihood::random(random, Family::Binomial, m, n);
        let (p, q) = (random.vector::<f64>(n + 1), random.vector::<f64>(n + 1));
        let at = |x: &Array1<f64>| stopped_at(newton(lambda), &data, x);
        let (chord, middle) = (share * at(&p).value() + (1.0 - share) * at(&q).value(), at(&(&p * share + &q * (1.0 - share))));
        let margin = lambda / 2.0 * share * (1.0 - share) * norm(&(&p - &q)).powi(2);
        prop_assert!(middle.value() <= chord - margin + rounding(m + n) * chord);
        prop_assert!(spectrum(middle.hessian()).eigenvalues()[0] >= lambda - rounding(n) * norm(middle.hessian()));
        // So every start leads to the same minimum.
        let [from_p, from_q] = [p, q].map(|start| newton(lambda).minimize(&data, &start).unwrap().into_x());
        prop_assert!(distance(&from_p, &from_q) <= 1e-8);
    }

    #[test]
    fn the_gaussian_family_is_ridge_regression(seed in random(), m in 6..12_usize, n in 3..14_usize, kind in 0..11_usize, standardize: bool, lambda in lambda()) {
        let random = &mut Random::new(seed);
        let (a, y, weights) = (random.matrix::<f64>(m, n), random.vector::<f64>(m), random.vector::<f64>(m).exp());
        let penalty = Owned::<f64>::all(random, n).swap_remove(kind);
        let ridge = Ridge::new(lambda).penalty(penalty.borrow()).weights(&weights).standardize(standardize);
        let model = glm(Family::Gaussian, lambda).penalty(penalty.borrow()).weights(&weights).standardize(standardize);
        let (ridge, fit) = (ridge.fit(&a, &y).unwrap(), model.fit(&a, &y).unwrap());
        prop_assert!(distance(fit.coefficients(), ridge.coefficients()) <= AGREEMENT);
        prop_assert!(distance(&fit.predict(&a).unwrap(), &ridge.predict(&a).unwrap()) <= 1e-10);
        prop_assert!(distance(&fit.standard_errors().unwrap(), &ridge.standard_errors().unwrap()) <= 1e-7);
        assert_close(fit.degrees_of_freedom().unwrap(), ridge.degrees_of_freedom().unwrap(), 1e-8, "freedom");
        prop_assert!((fit.log_likelihood() - ridge.log_likelihood()).abs() <= 1e-6);
    }
}

/// The penalised cost at `x`, as Newton's method sees it.
fn stopped_at(newton: Newton<'_, f64>, data: &Likelihood, x: &Array1<f64>) -> Minimum<f64> {
    newton.callback(|_| std::ops::ControlFlow::Break(())).minimize(data, x).unwrap()
}
