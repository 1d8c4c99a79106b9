//! Operators, and the solvers that need only their products.

use std::ops::ControlFlow;

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::*;

use crate::extremes::{awkward, magnitude, seeds};
use crate::penalties::{Owned, for_each_problem, minimiser};
use crate::support::*;

/// The default tolerance is met, and the estimate is at most 10× too low.
#[track_caller]
pub fn assert_converged<T: Element>(
    result: Result<Solution<T>>,
    expected: &Exact,
    case: impl std::fmt::Debug,
) -> usize {
    let solution = result.unwrap_or_else(|error| panic!("{case:?}: {error}"));
    let (error, estimate) = (expected.error_of(solution.x()), solution.error_estimate());
    assert!(
        error <= if T::TOLERANCE < 1e-9 { 1e-10 } else { 1e-5 },
        "{case:?}: error {error:e}, estimate {estimate:e}"
    );
    assert!(error <= 10.0 * estimate, "{case:?}: error {error:e}, estimate {estimate:e}");
    solution.iterations()
}

/// Runs the body with each solver, as a fresh value of its own type.
macro_rules! for_each {
    ($solver:ident in [$($each:expr),*] $body:block) => {$({
        let $solver = || $each;
        $body
    })*};
}

#[test]
fn least_squares_with_every_penalty_weights_and_a_prior() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n) in [(14, 6), (7, 8)] {
            let (a, y, start) = (random.matrix::<T>(m, n), random.vector::<T>(m), random.vector::<T>(n));
            let inverse = random.hermitian::<T>(&random::falling(n, 3.0));
            for_each_problem(random, &a, |problem, penalty, case| {
                let expected = minimiser(problem, penalty, &y, 0.7);
                for_each!(solver in [ConjugateGradient::new(), Lsmr::new(), Neumann::relaxed().max_iterations(200_000)] {
                    for solver in [solver(), solver().warm_start(&start), solver().preconditioner(&inverse)] {
                        match solver.solve(problem, &y, 0.7) {
                            Err(error) if matches!(penalty, Owned::Quadratic(_)) => assert!(error.to_string().contains("`Lsmr` needs its root")),
                            result => drop(assert_converged(result, &expected, (m, case, &solver))),
                        }
                    }
                });
            });
        }
    }
    for_each_element!(check);
}

#[test]
fn operators_in_every_place() {
    fn check<T: Element>() {
        let random = &mut Random::new(2);
        let (a, l, y) = (random.matrix::<T>(12, 6), random.matrix::<T>(4, 6), random.vector::<T>(12));
        let [h, m] = [3.0, 2.0].map(|condition| random.hermitian::<T>(&random::falling(6, condition)));
        let operators = [&a, &l, &h, &m].map(operator);
        let [free_a, free_l, free_h, free_m] = operators.each_ref().map(|each| Operand::operator(each));

        let exact = |penalty: Owned<T>| minimiser(&least_squares(&a), &penalty, &y, 0.5);
        let problem = LeastSquares::new(free_a.clone()).penalty(Penalty::norm_of(free_l));
        assert_converged(Lsmr::new().solve(&problem, &y, 0.5), &exact(Owned::NormOf(l)), "root");
        let problem = LeastSquares::new(free_a).penalty(Penalty::quadratic(free_m.clone()));
        assert_converged(
            ConjugateGradient::new().solve(&problem, &y, 0.5),
            &exact(Owned::Quadratic(m.clone())),
            "quadratic",
        );

        let (y, both) = (random.vector::<T>(6), Shifted::new(free_h.clone()).by(free_m.clone()));
        let expected = exact::shifted(&h, &m, &y, 4.0);
        for_each!(solver in [ConjugateGradient::new(), Minres::new(), Neumann::relaxed()] {
            assert_converged(solver().solve(&both, &y, 4.0), &expected, solver());
            assert_converged(solver().preconditioner(free_m.clone()).solve(&both, &y, 4.0), &expected, solver());
        });
        assert_converged(
            Neumann::perturbation().solve(&Shifted::new(free_h.clone()).by(&m), &y, 4.0),
            &expected,
            "about L",
        );
        assert_invalid(Neumann::perturbation().solve(&both, &y, 4.0), "l", "`preconditioner`");
        let expected = exact::shifted(&h, &Array2::eye(6), &y, -1.5);
        assert_converged(
            Neumann::perturbation().solve(&Shifted::new(free_h), &y, -1.5),
            &expected,
            "about I",
        );
    }
    for_each_element!(check);
}

#[test]
fn error_estimates_hold_on_ill_conditioned_problems() {
    for seed in 0..12 {
        let random = &mut Random::new(seed);
        let (condition, tolerance) =
            ([1e2, 1e4, 1e6][seed as usize % 3], [1e-4, 1e-7, 1e-10, 1e-15][seed as usize % 4]);
        let signs = Array1::from_shape_fn(30, |j| if j % 3 == 0 { -1.0 } else { 1.0 });
        let (a, y) = (random.conditioned::<f64>(30, 20, condition), random.vector::<f64>(30));
        let [definite, saddle] = [signs.abs(), signs]
            .map(|signs| random.hermitian::<f64>(&(random::falling(30, condition) * signs)));
        let (identity, lambda) = (Array2::eye(30), 0.1 / (condition * condition));
        for (result, expected) in [
            (
                Lsmr::new().tolerance(tolerance).solve(&least_squares(&a), &y, lambda),
                exact::ridge(&a, &y, lambda),
            ),
            (
                ConjugateGradient::new().tolerance(tolerance).solve(&system(&definite), &y, lambda),
                exact::shifted(&definite, &identity, &y, lambda),
            ),
            (
                Minres::new().tolerance(tolerance).solve(&system(&saddle), &y, lambda),
                exact::shifted(&saddle, &identity, &y, lambda),
            ),
        ] {
            let solution = result.unwrap_or_else(|error| panic!("{seed}: {error}"));
            let (error, estimate) = (expected.error_of(solution.x()), solution.error_estimate());
            let case = (seed, solution.method(), error, estimate);
            assert!(
                error <= 10.0 * estimate && error <= tolerance.max(10.0 * condition * f64::EPSILON),
                "{case:?}"
            );
        }
    }
}

#[test]
fn a_warm_start_saves_steps_and_never_moves_the_answer() {
    let (identity, ones, zeros) = (Array2::<f64>::eye(5), Array1::<f64>::ones(5), Array1::<f64>::zeros(5));
    for_each!(solver in [Lsmr::new(), ConjugateGradient::new(), Neumann::relaxed()] {
        assert_eq!(solver().warm_start(&ones).solve(&least_squares(&identity), &zeros, 1.0).unwrap().x(), zeros);
    });
    assert_eq!(Minres::new().warm_start(&ones).solve(&system(&identity), &zeros, 1.0).unwrap().x(), zeros);

    let random = &mut Random::new(3);
    let (a, y) = (random.conditioned::<f64>(25, 40, 10.0), random.vector::<f64>(25));
    for lambda in [0.1, 1e-6, 1e-9, 1e-20, 0.0] {
        let expected = exact::ridge(&a, &y, lambda);
        let cold = assert_converged(Lsmr::new().solve(&least_squares(&a), &y, lambda), &expected, lambda);
        // This fits y as well as the answer does, but is far from it along the null space.
        let (x, other) = (expected.rounded().mapv(|z| z.re), random.vector::<f64>(40));
        let astray = &x + &other - exact::ridge(&a, &a.dot(&other), 0.0).rounded().mapv(|z| z.re);
        for start in [&astray, &(&other * 1e30)] {
            assert_converged(
                Lsmr::new().warm_start(start).solve(&least_squares(&a), &y, lambda),
                &expected,
                lambda,
            );
        }
        let warm = assert_converged(
            Lsmr::new().warm_start(&x).solve(&least_squares(&a), &y, lambda),
            &expected,
            lambda,
        );
        assert!(lambda < 0.1 || (warm == 0 && cold > 10));
    }
}

#[test]
fn a_preconditioner_saves_steps() {
    let random = &mut Random::new(4);
    let scales = random::falling(30, 1e4);
    let (a, y) = (random.matrix::<f64>(90, 30) * &scales, random.vector::<f64>(90));
    let (h, b, jacobi) = (a.t().dot(&a), a.t().dot(&y), Array2::from_diag(&scales.powi(-2)));
    for lambda in [1e-9, 0.0] {
        let steps = |solver: Lsmr| {
            assert_converged(
                solver.solve(&least_squares(&a), &y, lambda),
                &exact::ridge(&a, &y, lambda),
                lambda,
            )
        };
        assert!(3 * steps(Lsmr::new().preconditioner(&jacobi)) < steps(Lsmr::new()));
    }
    let expected = exact::shifted(&h, &Array2::eye(30), &b, 1e-9);
    for_each!(solver in [ConjugateGradient::new(), Minres::new()] {
        let steps = [solver().preconditioner(&jacobi), solver()].map(|solver| assert_converged(solver.solve(&system(&h), &b, 1e-9), &expected, &solver));
        assert!(3 * steps[0] < steps[1]);
        assert_invalid(solver().preconditioner(&-&jacobi).solve(&system(&h), &b, 1.0), "preconditioner", "positive definite");
    });
}

#[test]
fn many_minimisers_give_the_least_norm_or_an_error() {
    let random = &mut Random::new(5);
    let a = random.matrix::<f64>(12, 3).round().dot(&random.matrix::<f64>(3, 6).round());
    let (y, uneven) = (random.vector::<f64>(12), Array2::from_diag(&random::falling(6, 9.0)));
    for tolerance in [1e-10, 1e-15] {
        assert_converged(
            Lsmr::new().tolerance(tolerance).solve(&least_squares(&a), &y, 0.0),
            &exact::ridge(&a, &y, 0.0),
            tolerance,
        );
    }
    let smooth = least_squares(&a).penalty(Penalty::difference(1));
    for result in [
        Lsmr::new().solve(&smooth, &y, 0.0),
        Lsmr::new().preconditioner(&uneven).solve(&least_squares(&a), &y, 0.0),
    ] {
        assert!(result.unwrap_err().to_string().contains("null vector"));
    }
}

#[test]
fn a_callback_sees_each_step_and_can_stop_the_run() {
    let random = &mut Random::new(6);
    let (a, y) = (random.hermitian::<f64>(&random::falling(20, 100.0)) * 1e3, random.vector::<f64>(20));
    for_each!(solver in [ConjugateGradient::new(), Minres::new(), Neumann::relaxed()] {
        let mut seen = Vec::new();
        let watch = |progress: &Progress| {
            seen.push((progress.iteration(), progress.gradient_norm(), progress.x::<f64>().unwrap()));
            if progress.iteration() == 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let stopped = solver().callback(watch).solve(&system(&a), &y, 2.0).unwrap();
        assert!(stopped.is_stopped() && stopped.iterations() == 3 && seen.len() == 4 && stopped.x() == seen[3].2);
        for (k, (iteration, residual, x)) in seen.iter().enumerate() {
            assert_eq!(k, *iteration);
            assert_close(*residual, norm(&(a.dot(x) + 2.0 * x - &y)), 1e-10, k);
        }
        assert_close(stopped.residual_norm(), seen[3].1, 1e-10, "residual");

        let error = solver().max_iterations(3).solve(&system(&a), &y, 2.0).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::NoConvergence { .. }) && error.to_string().contains("3 iterations"));
        assert_eq!(error.last_iterate::<f64>().unwrap(), stopped.x());
    });
}

#[test]
fn a_factor_serves_many_columns_and_other_lambdas() {
    let random = &mut Random::new(7);
    let (a, ys, w) =
        (random.matrix::<f64>(900, 200), random.matrix::<f64>(900, 3), random.vector::<f64>(900).exp());
    for a in [a.view(), a.t().as_standard_layout().t(), a.slice(ndarray::s![..;-1, ..;2])] {
        let problem = least_squares(a).weights(&w);
        let found = Lsmr::new().factor(&problem, 9.0).unwrap().with_lambda(2.0).unwrap().solve(&ys).unwrap();
        let direct = problem.solve(&ys, 2.0).unwrap();
        assert!(
            distance(found.x(), direct.x()) < 1e-10 && found.method() == Method::Lsmr && !found.is_stopped()
        );
        assert_close(found.residual_norm(), direct.residual_norm(), 1e-10, "residual");
    }
}

#[test]
fn a_partial_sum_of_an_operator_is_that_of_its_matrix() {
    let random = &mut Random::new(8);
    let (a, y) = (random.matrix::<f64>(6, 6), random.vector::<f64>(6));
    let (mut term, mut sum, free) = (&y / 2.0, Array1::zeros(6), operator(&a));
    for terms in 1..12 {
        (sum, term) = (sum + &term, a.dot(&term) / -2.0);
        let found = Neumann::perturbation()
            .terms(terms)
            .solve(&Shifted::new(Operand::operator(&free)), &y, 2.0)
            .unwrap();
        assert!(distance(found.x(), &sum) < 1e-13 && found.iterations() == terms);
    }
    let error = Neumann::perturbation().solve(&Shifted::new(Operand::operator(&free)), &y, 0.1).unwrap_err();
    assert!(error.to_string().contains("spectral radius") && error.last_iterate::<f64>().is_some());
}

#[test]
fn a_dense_method_given_an_operator_names_the_solver_to_use() {
    let (a, y) = (Array2::<f64>::eye(3), Array1::ones(3));
    let free = operator(&a);
    let free = || Operand::operator(&free);
    for (_, solver) in solvers().into_iter().filter(|(name, _)| !["Auto", "Neumann"].contains(name)) {
        assert_invalid(solver.solve(&least_squares(free()), &y, 1.0), "a", "`Lsmr`");
        assert_invalid(
            solver.solve(&least_squares(&a).penalty(Penalty::norm_of(free())), &y, 1.0),
            "penalty",
            "`Lsmr`",
        );
    }
    assert_invalid(Lu::new().solve(&system(&a).by(free()), &y, 1.0), "l", "`ConjugateGradient`");
    assert_invalid(system(free()).invertible_above(), "a", "operator");
    assert_invalid(Spectrum::new(free()), "a", "operator");
    assert_invalid(LambdaPath::new(&least_squares(free()), &y), "a", "`Lsmr::select`");

    assert_invalid(Ridge::new(1.0).fit(free(), &y), "a", "operator");
    assert_invalid(
        Glm::new(Family::Poisson, 1.0).penalty(Penalty::quadratic(free())).fit(&a, &y),
        "penalty",
        "operator",
    );
    assert_invalid(Accumulator::new(3).push(free(), &y), "a", "operator");
    assert_invalid(Penalty::norm_of(free()).to_matrix(3), "penalty", "operator");
}

#[test]
fn faulty_operators_are_named() {
    let random = &mut Random::new(9);
    let (a, y) = (random.matrix::<num_complex::Complex64>(5, 5), random.vector(5));
    let mut one_slip = adjoint(&a);
    one_slip[(4, 0)] *= 1.001;
    operator(&a).check_adjoint().unwrap();
    for wrong in [a.t().to_owned(), adjoint(&a).mapv(|z| z * 1.001), one_slip, Array2::zeros((5, 5))] {
        let (right, wrong) = (operator(&a), operator(&wrong));
        let faulty = FnOperator::new((5, 5), |x, out| right.apply(x, out), |y, out| wrong.apply(y, out));
        assert_invalid(faulty.check_adjoint(), "operator", "wrong adjoint");
        assert_invalid(
            Lsmr::new().solve(&least_squares(Operand::operator(&faulty)), &y, 1.0),
            "a",
            "wrong adjoint",
        );
    }
    assert_invalid(
        Minres::new().solve(&system(Operand::operator(&operator(&a))), &y, 1.0),
        "a",
        "not symmetric",
    );

    let y = array![1.0, 2.0];
    let solve =
        |free: &dyn LinearOperator<f64>| Lsmr::new().solve(&least_squares(Operand::operator(free)), &y, 1.0);
    assert_invalid(solve(&operator(&array![[f64::NAN], [1.0]])), "a", "NaN");
    let failing = |shape| FnOperator::new::<f64>(shape, |_, _| Err(Error::other("no disk")), |_, _| Ok(()));
    assert_eq!(solve(&failing((2, 2))).unwrap_err().to_string(), "no disk");
    assert_invalid(solve(&failing((2, usize::MAX))), "a", "too large");
    assert_invalid(failing((usize::MAX, 2)).check_adjoint(), "operator", "too large");
    assert_invalid(solve(&failing((3, 2))), "y", "length 2");
}

#[test]
fn bad_options_and_unsuitable_matrices() {
    let (a, y) = (array![[1.0, 0.0], [0.0, -2.0]], array![1.0, 1.0]);
    let solve = |solver: Minres| solver.solve(&system(&a), &y, 1.0);
    assert_invalid(solve(Minres::new().tolerance(f64::NAN)), "tolerance", "NaN");
    assert_invalid(solve(Minres::new().warm_start(&array![1.0])), "warm_start", "length 1");
    assert_invalid(solve(Minres::new().warm_start(&array![1.0, f64::NAN])), "warm_start", "index 1");
    assert_invalid(
        solve(Minres::new().warm_start(&y.mapv(num_complex::Complex64::from))),
        "warm_start",
        "real",
    );
    assert_invalid(solve(Minres::new().preconditioner(&Array2::<f64>::eye(3))), "preconditioner", "2×2");
    assert_invalid(Lsmr::new().solve(&least_squares(&a), &y, -1.0), "lambda", "λ ≥ 0");
    assert!(
        ConjugateGradient::new().solve(&system(&a), &y, 1.0).unwrap_err().to_string().contains("`Minres`")
    );
    assert!(Minres::new().solve(&system(&a), &y, 2.0).unwrap_err().to_string().contains("singular"));
    let random = &mut Random::new(10);
    let singular = random.hermitian::<f64>(&Array1::range(0.0, 40.0, 1.0));
    assert!(Minres::new().solve(&system(&singular), &random.vector(40), 0.0).is_err());
}

#[test]
fn any_overall_scale_gives_the_answer() {
    for seed in seeds().take(60) {
        let random = &mut Random::new(seed);
        let (m, n, size) = (random.index(6), random.index(6), magnitude(random, 100.0));
        let (a, y) = (random.matrix::<f64>(m, n) * size, random.vector::<f64>(m) * magnitude(random, 100.0));
        let lambda = size * size * random.uniform(0.01, 10.0);
        assert_converged(
            Lsmr::new().solve(&least_squares(&a), &y, lambda),
            &exact::ridge(&a, &y, lambda),
            seed,
        );
        let h = a.dot(&a.t());
        assert_converged(
            Minres::new().solve(&system(&h), &y, lambda),
            &exact::shifted(&h, &Array2::eye(m), &y, lambda),
            seed,
        );
    }
}

#[test]
fn awkward_problems_give_an_honest_estimate_or_an_error() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, decades) = (1 + random.index(8), 1 + random.index(6), [3.0, 12.0, 120.0][random.index(3)]);
        let (a, y) = (awkward(random, m, n, decades), awkward(random, m, 1, decades).column(0).to_owned());
        let lambda = magnitude(random, 2.0 * decades);
        let expected = exact::ridge(&a, &y, lambda);
        let problem = least_squares(&a);
        for solution in
            [Lsmr::new().solve(&problem, &y, lambda), ConjugateGradient::new().solve(&problem, &y, lambda)]
                .into_iter()
                .flatten()
        {
            let error = expected.error_of(solution.x());
            answers += 1;
            assert!(error <= 10.0 * solution.error_estimate(), "{seed} {}: {error:e}", solution.method());
        }
    }
    assert!(answers > seeds().end, "{answers}");
}

#[test]
fn a_sudden_fall_of_the_residual_does_not_end_the_run() {
    let (a, y) = (array![[1.0, 0.0], [0.0, 1e-9]], array![1.0, 1e-9]);
    assert!(distance(Lsmr::new().solve(&least_squares(&a), &y, 0.0).unwrap().x(), &array![1.0, 1.0]) < 1e-10);
    let orthogonal = Lsmr::new()
        .solve(&least_squares(&array![[0.1], [0.2], [0.3]]), &array![1.0, 1.0, -1.0], 1.0)
        .unwrap();
    assert!(norm(orthogonal.x()) < 1e-16);
}
