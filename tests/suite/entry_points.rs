//! Every public call, fed extreme values, shapes and layouts: a finite answer or an error, never a panic.

use ndarray::{Array1, Array2, ArrayRef, ArrayView1, ArrayView2, Dimension, ShapeBuilder, s};
use ndarray_tikhonov::*;

use crate::extremes::seeds;
use crate::support::*;

const EXTREMES: [f64; 12] =
    [0.0, -0.0, 5e-324, 1e-300, -1e-160, 1e-30, 1e30, 1e160, -1e300, f64::MAX, f64::INFINITY, f64::NAN];

struct Inputs {
    random: Random,
    /// One argument in this many is out of the ordinary.
    rarity: usize,
    answers: usize,
}

impl Inputs {
    fn is_odd(&mut self) -> bool {
        self.random.index(self.rarity) == 0
    }

    fn number(&mut self, ordinary: f64) -> f64 {
        if self.is_odd() { EXTREMES[self.random.index(EXTREMES.len())] } else { ordinary }
    }

    fn count(&mut self, ordinary: usize) -> usize {
        if self.is_odd() { [0, 1, 7, usize::MAX][self.random.index(4)] } else { ordinary }
    }

    /// By rows or by columns, perhaps reversed or with gaps, and perhaps of the wrong shape.
    fn matrix<T: Element>(&mut self, m: usize, n: usize, shape: fn(f64) -> f64) -> Array2<T> {
        let [m, n] = [m, n].map(|length| length + usize::from(self.is_odd() && self.is_odd()));
        let (scale, step) = (self.number(1.0), [1, 2, -1, -2_isize][self.random.index(4)]);
        let stored = (m * step.unsigned_abs(), n).set_f(self.random.index(2) == 0);
        let is_constant = self.is_odd();
        let entry = |z: T| T::narrow(num_complex::Complex64::new(shape(z.widen().re), z.widen().im) * scale);
        let mut a = Array2::from_shape_simple_fn(stored, || {
            entry(if is_constant { T::one() } else { self.random.number() })
        })
        .slice_move(s![..;step, ..]);
        if let Some(last) = a.iter_mut().last() {
            *last = T::of(self.number(last.widen().re));
        }
        a
    }

    fn vector<T: Element>(&mut self, n: usize, shape: fn(f64) -> f64) -> Array1<T> {
        self.matrix(n, 1, shape).slice_move(s![.., 0])
    }

    fn penalty<'a, T: Element>(&mut self, d: &'a Array1<T::Real>, square: &'a Array2<T>) -> Penalty<'a, T> {
        match self.random.index(8) {
            0 => Penalty::diagonal(d),
            1 => Penalty::norm_of(square),
            2 => Penalty::quadratic(square),
            3 => Penalty::difference(self.count(1)),
            4 => Penalty::grid_difference(self.count(1), (self.count(1), d.len())),
            _ => Penalty::identity(),
        }
    }

    fn criterion(&mut self, m: usize) -> Criterion {
        let (number, count) = (self.number(0.5), self.count(2));
        let all = [
            Criterion::expected_error(),
            Criterion::robust_gcv(number),
            Criterion::leave_one_out(),
            Criterion::k_fold(count).one_standard_error(),
            Criterion::grouped((0..m).map(|i| count.wrapping_mul(i % 2))),
            Criterion::reml(),
            Criterion::l_curve(),
            Criterion::discrepancy(number),
            Criterion::degrees_of_freedom(number),
        ];
        all[self.random.index(all.len())].clone()
    }

    #[track_caller]
    fn finite<T: Element, D: Dimension>(
        &mut self,
        result: Result<impl std::ops::Deref<Target = ArrayRef<T, D>>>,
    ) {
        if let Ok(values) = result {
            assert!(values.iter().all(|value| value.widen().is_finite()), "{:?}", &*values);
            self.answers += 1;
        }
    }

    /// For a figure that is documented to be ∞ where it overflows.
    #[track_caller]
    fn figure(&mut self, result: Result<f64>) {
        assert!(!result.is_ok_and(f64::is_nan));
    }

    #[track_caller]
    fn solution<T: Element, D: Dimension>(&mut self, result: Result<Solution<T, D>>) {
        self.figure(
            result
                .as_ref()
                .map(|solution| solution.error_estimate() + solution.residual_norm())
                .map_err(Error::clone),
        );
        self.finite(result.map(Solution::into_x));
    }
}

fn for_each_seed(job: fn(&mut Inputs, usize, usize)) {
    let (mut answers, mut failures) = (0, Vec::new());
    // The cases are tiny, so there can be many.
    let count = 8 * seeds().end;
    for seed in 0..count {
        let mut inputs =
            Inputs { random: Random::new(seed), rarity: [4, 10, 30][seed as usize % 3], answers: 0 };
        let (m, n) = (inputs.random.index(8), inputs.random.index(6));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job(&mut inputs, m, n)));
        if outcome.is_err() {
            failures.push(seed);
        }
        answers += inputs.answers as u64;
    }
    assert!(failures.is_empty() && answers > count, "seeds {failures:?}; {answers} answers");
}

/// Dense, as an operator or, with that feature, sparse.
fn with_operand<T: Element>(kind: usize, a: &Array2<T>, job: impl FnOnce(Operand<T>)) {
    match kind {
        0 => job(Operand::operator(&operator(a))),
        #[cfg(feature = "sparse")]
        1 | 2 => job((&crate::sparse::compressed(a)[kind - 1]).into()),
        _ => job(a.into()),
    }
}

fn solvers_and_paths<T: Element>(inputs: &mut Inputs, m: usize, n: usize) {
    let (a, y, ys) =
        (inputs.matrix::<T>(m, n, |v| v), inputs.vector::<T>(m, |v| v), inputs.matrix::<T>(m, n % 3, |v| v));
    let (weights, d, x0) =
        (inputs.vector(m, f64::abs), inputs.vector(n, f64::abs), inputs.vector::<T>(n, |v| v));
    let (root, lambda, other) = (inputs.matrix::<T>(n, n, |v| v), inputs.number(0.5), inputs.number(30.0));
    let (square, limit) = (adjoint(&root).dot(&root), inputs.count(200).min(500));
    inputs.finite(tikhonov_solve(&a, &ys, lambda));
    inputs.finite(tikhonov_solve(&a, &y, lambda));
    inputs.finite(shifted_solve(&root, &x0, -lambda));
    inputs.solution(tikhonov_auto(&a, &y));
    let penalty = inputs.penalty(&d, &square);
    inputs.finite(penalty.to_matrix(n));
    with_operand(inputs.random.index(6), &a, |a| {
        let problem = least_squares(a.clone()).penalty(penalty.clone());
        let problem =
            if inputs.random.index(2) == 0 { problem.weights(&weights).prior(&x0) } else { problem };
        for (_, solver) in solvers().into_iter().take(6) {
            inputs.solution(
                solver.factor(&problem, other).and_then(|factor| factor.with_lambda(lambda)?.solve(&ys)),
            );
        }
        inputs.solution(Lsmr::new().max_iterations(limit).warm_start(&x0).solve(&problem, &y, lambda));
        inputs.solution(
            ConjugateGradient::new()
                .max_iterations(limit)
                .preconditioner(&square)
                .solve(&problem, &ys, lambda),
        );
        inputs.solution(Neumann::relaxed().terms(limit).solve(&problem, &y, lambda));
        let criterion = inputs.criterion(m);
        inputs.finite(
            Lsmr::new()
                .max_iterations(limit / 5)
                .select(&problem, &y, criterion.clone())
                .map(|best| ndarray::arr0(best.lambda())),
        );
        inputs.solution(problem.solve_tuned(&ys, criterion.clone()));
        if let Ok(path) = LambdaPath::new(&problem, &ys) {
            inputs.solution(path.select(criterion.clone()).and_then(|best| path.solve(best.lambda())));
            inputs.figure(path.scores(criterion.clone(), &ndarray::array![lambda]).map(|scores| scores[0]));
            inputs.finite(path.filter_factors(lambda));
            inputs.figure(path.residual_norm(lambda).and_then(|norm| Ok(norm + path.penalty_norm(lambda)?)));
            inputs.figure(Ok(path.singular_values().sum() + path.picard_coefficients().sum()));
            #[cfg(feature = "plot")]
            for svg in [path.plot_l_curve(lambda), path.plot_picard(), path.plot_criterion(criterion.clone())]
                .iter()
                .flatten()
            {
                assert!(!svg.contains("NaN"));
            }
        }
        let mut rows = Accumulator::new(inputs.count(n));
        let pushed =
            rows.push(a.clone(), &y).and(rows.push_weighted(a, &y, &weights)).and(rows.merge(&rows.clone()));
        inputs.solution(rows.solve_with(&penalty, lambda));
        inputs.solution(pushed.and_then(|()| rows.solve(rows.select_with(&penalty, criterion)?.lambda())));
    });
    with_operand(inputs.random.index(6), &square, |a| {
        let problem =
            if inputs.random.index(3) == 0 { system(a.clone()).by(&square) } else { system(a.clone()) };
        inputs.solution(Auto::new().tolerance(other / 1e7).solve(&problem, &x0, lambda));
        inputs.solution(Minres::new().max_iterations(limit).solve(&problem, &x0, -lambda));
        inputs.solution(Neumann::perturbation().max_iterations(limit).solve(&problem, &x0, other));
        inputs.solution(
            LambdaPath::new(&problem, &x0)
                .and_then(|path| path.solve(path.select(Criterion::gcv())?.lambda())),
        );
        inputs.solution(problem.solve_tuned(&x0, Criterion::default()));
        inputs.finite(problem.singular_lambdas());
        inputs.finite(problem.invertible_above().map(ndarray::arr0));
        if let Ok(spectrum) = Spectrum::new(a) {
            inputs.finite(Ok(spectrum.eigenvalues()));
            inputs.finite(Ok(spectrum.eigenvectors()));
            inputs.finite(
                spectrum.shift_for_floor(lambda).and(spectrum.shift_for_condition(other)).map(ndarray::arr0),
            );
            inputs.figure(
                spectrum
                    .well_posedness(&x0, lambda)
                    .map(|report| report.condition_number() + report.amplification()),
            );
        }
    });
}

#[test]
fn solvers_paths_and_streams() {
    for_each_seed(solvers_and_paths::<f64>);
    for_each_seed(solvers_and_paths::<num_complex::Complex32>);
}

struct Misfit<'a>(ArrayView2<'a, f64>);

impl Objective<f64> for Misfit<'_> {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        Ok((self.0.dot(&x) - 1.0).pow2().sum())
    }
    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(2.0 * (self.0.dot(&x) - 1.0).dot(&self.0))
    }
    fn hessian(&self, _: ArrayView1<f64>) -> Result<Array2<f64>> {
        Ok(2.0 * self.0.t().dot(&self.0))
    }
}

#[test]
fn models() {
    for_each_seed(|inputs, m, n| {
        let (a, new, y) = (
            inputs.matrix::<f64>(m, n, |v| v),
            inputs.matrix::<f64>(2, n, |v| v),
            inputs.vector::<f64>(m, |v| v.sin().abs()),
        );
        let (weights, d, root) =
            (inputs.vector(m, f64::abs), inputs.vector(n, f64::abs), inputs.matrix::<f64>(n, n, |v| v));
        let (square, lambda, level, start) = (
            root.t().dot(&root),
            inputs.number(0.5),
            inputs.number(0.9),
            inputs.vector::<f64>(a.ncols(), |v| v),
        );
        let (penalty, [is_tuned, has_intercept, standardize]) =
            (inputs.penalty(&d, &square), [(); 3].map(|()| inputs.random.index(2) == 0));
        with_operand(inputs.random.index(6), &a, |a| {
            let problem = least_squares(a.clone()).penalty(penalty.clone()).weights(&weights);
            let criterion = inputs.criterion(m);
            inputs.solution(Bounded::nonnegative(problem.clone()).solve_tuned(&y, criterion));
            for posterior in [problem.posterior(&y, lambda), system(&square).posterior(&start, lambda)]
                .into_iter()
                .flatten()
            {
                let posterior = posterior.with_noise(level).unwrap_or(posterior);
                inputs.finite(posterior.noise().map(ndarray::arr0));
                inputs.finite(posterior.standard_deviations());
                inputs.finite(posterior.resolution());
                inputs.finite(posterior.samples(2, 0));
                inputs.finite(posterior.variance_of(&start).map(ndarray::arr0));
                inputs.finite(posterior.predictive_variances(&root, &d));
            }
            inputs.finite(Whitening::covariance(&square).and_then(|whitening| whitening.apply(&start)));
            let (criterion, order, t) =
                (inputs.criterion(m), inputs.random.index(6), inputs.vector::<f64>(m, |v| v));
            for smoother in [Smoother::new(lambda), Smoother::tuned(criterion.clone())] {
                if let Ok(fit) = smoother.order(order).weights(&weights).fit(&y) {
                    inputs.finite(fit.bands(level).map(|bands| bands.0));
                    inputs.finite(Ok(ndarray::arr0(fit.degrees_of_freedom())));
                }
            }
            for fit in [Spline::new(lambda), Spline::tuned(criterion)]
                .into_iter()
                .flat_map(|spline| spline.weights(&weights).fit(&t, &y))
            {
                inputs.finite(fit.derivative(&start, order));
                inputs.finite(fit.bands(&start, level).map(|bands| bands.1));
                inputs.finite(Ok(ndarray::arr0(fit.degrees_of_freedom())));
            }
            inputs.finite(Whitening::ar1(level).and_then(|whitening| whitening.apply(&y)));
        });
        with_operand(1 + inputs.random.index(5), &a, |a| {
            let model = if is_tuned { Ridge::tuned(inputs.criterion(m)) } else { Ridge::new(lambda) };
            let terms = [penalty.clone(), Penalty::identity().on(inputs.count(0)..inputs.count(n.min(2)))];
            let term_weights = [inputs.number(1.0), inputs.number(3.0)];
            let way = inputs.random.index(4);
            let penalty = if way == 0 { Penalty::sum(&terms, &term_weights) } else { penalty.clone() };
            let model = if way == 1 { model.penalties(&terms) } else { model.penalty(penalty.clone()) };
            let model = model.weights(&weights).intercept(has_intercept).standardize(standardize);
            let is_bounded = inputs.random.index(4) == 0;
            let model = if is_bounded { model.nonnegative().tolerance(level / 100.0) } else { model };
            if let Ok(fit) = model.fit(a.clone(), &y) {
                for values in [
                    Ok(fit.coefficients().clone()),
                    fit.predict(&new),
                    fit.standard_errors(),
                    fit.term_degrees_of_freedom(),
                    fit.leverages(a.clone()),
                    fit.leave_one_out_residuals(a.clone(), &y),
                ] {
                    inputs.finite(values);
                }
                inputs.finite(fit.covariance());
                inputs.finite(fit.posterior_covariance());
                inputs.finite(fit.prediction_intervals(&new, level));
                fit.summary()
                    .iter()
                    .for_each(|summary| assert!(!summary.to_string().contains("NaN"), "{summary}"));
            }
            let softmax =
                if is_tuned { Multinomial::tuned(inputs.criterion(m)) } else { Multinomial::new(lambda) };
            let softmax = softmax
                .penalty(penalty.clone())
                .weights(&weights)
                .intercept(has_intercept)
                .standardize(standardize);
            if let Ok(fit) = softmax.fit(a.clone(), &Array1::from_shape_fn(m, |i| i % 3)) {
                inputs.finite(fit.probabilities(&new));
            }
            let family = *likelihood::FAMILIES
                .iter()
                .chain(&[Family::NegativeBinomial, Family::Tweedie])
                .nth(inputs.random.index(6))
                .unwrap();
            let (additive, column) = (Additive::new(family).weights(&weights), inputs.count(0));
            let additive = [
                additive.clone().smooth(column).linear(1),
                additive.clone().periodic(column, level),
                additive.clone().tensor(column, 1).knots(inputs.count(3)),
                additive.random(column),
            ];
            if let Ok(fit) = additive[inputs.random.index(4)].fit(a.clone(), &y) {
                inputs.finite(fit.bands(&new, level).map(|bands| bands.1));
                inputs.finite(fit.effect_bands(0, &start, level).map(|bands| bands.0));
                fit.summary()
                    .iter()
                    .for_each(|summary| assert!(!summary.to_string().contains("NaN"), "{summary}"));
            }
            let model =
                if is_tuned && m == 7 { Glm::tuned(family) } else { Glm::new(family, lambda).offset(&y) };
            let model = if is_bounded { model.nonnegative().criterion(inputs.criterion(m)) } else { model };
            let model = if way == 1 { model.penalties(&terms) } else { model.penalty(penalty.clone()) };
            if let Ok(fit) = model.weights(&weights).intercept(has_intercept).fit(a.clone(), &y) {
                for values in [
                    fit.linear_predictor(&new),
                    fit.predict_with_offset(a.clone(), &y),
                    fit.standard_errors(),
                ] {
                    inputs.finite(values);
                }
                fit.summary()
                    .iter()
                    .for_each(|summary| assert!(!summary.to_string().contains("NaN"), "{summary}"));
            }
            inputs.solution(
                Bounded::new(least_squares(a.clone()).penalty(penalty.clone()), &-&d, &d).solve(&y, lambda),
            );
            let (c, targets) = (inputs.matrix(m % 3, n, |v| v), inputs.vector(m % 3, |v| v));
            let constrained =
                Constrained::new(least_squares(a.clone()).penalty(penalty.clone()), &c, &targets);
            inputs.solution(constrained.clone().solve(&y, lambda));
            inputs.solution(constrained.nonnegative().warm_start(&d).solve_tuned(&y, Criterion::default()));
            let mut rows = Accumulator::with_intercept(n);
            let pushed = rows.push_weighted(a.clone(), &y, &weights).and(rows.push(a, &y));
            inputs.finite(pushed.and_then(|()| rows.intercepts(rows.solve(lambda)?.x())));
        });
        if start.len() == a.ncols() {
            inputs.finite(
                Newton::new(lambda)
                    .penalty(penalty)
                    .max_iterations(50)
                    .minimize(&Misfit(a.view()), &start)
                    .map(Minimum::into_x),
            );
        }
    });
}

fn structures<T: Element>(inputs: &mut Inputs, m: usize, n: usize) {
    let (height, width) = (inputs.random.index(4), 1 + inputs.random.index(3));
    let (a, kernel) = (inputs.matrix::<T>(m, n, |v| v), inputs.matrix::<T>(height, width, |v| v));
    let (lambda, criterion) = (inputs.number(0.5), inputs.criterion(m));
    let (y, prior) = (inputs.matrix::<T>(m * height, n % 3, |v| v), inputs.vector::<T>(n * width, |v| v));
    let both = Kronecker::new(&a, &kernel);
    inputs.solution(least_squares(&both).prior(&prior).solve(&y, lambda));
    inputs.solution(least_squares(&both).solve_tuned(&y, criterion.clone()));
    #[cfg(feature = "fft")]
    for edges in [Edges::Zero, Edges::Periodic, Edges::Reflect] {
        let Ok(blur) = Convolution::image(&kernel, (m, n), edges) else { continue };
        let penalties =
            [Penalty::identity(), Penalty::grid_difference(inputs.count(1), (m, n)), Penalty::norm_of(&blur)];
        let problem = least_squares(&blur).penalty(penalties[inputs.random.index(3)].clone());
        let y = inputs.matrix::<T>(m * n, m % 3, |v| v);
        inputs.solution(problem.solve(&y, lambda));
        inputs.solution(problem.solve_tuned(&y, criterion.clone()));
    }
}

#[test]
fn convolutions_and_kronecker_products() {
    for_each_seed(|inputs, m, n| match inputs.random.index(4) {
        0 => structures::<f32>(inputs, m, n),
        1 => structures::<num_complex::Complex64>(inputs, m, n),
        _ => structures::<f64>(inputs, m, n),
    });
}
