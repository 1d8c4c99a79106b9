//! The entry points. A new one joins every relation with a line in [`ENTRIES`].

use ndarray::{Array1, Array2, ArrayView1, Axis, array};
use ndarray_tikhonov::*;

use super::case::{Arguments, Case, Form};
use crate::support::*;

/// What an entry point takes. It is given the default for anything else.
pub const PENALTY: u16 = 1;
/// Any penalty in any form, and not only a positive diagonal.
pub const GENERAL: u16 = 2;
pub const QUADRATIC: u16 = 4;
pub const WEIGHTS: u16 = 8;
pub const PRIOR: u16 = 16;
pub const SPARSE: u16 = 32;
pub const OPERATOR: u16 = 64;
pub const SAVED: u16 = 128;
/// It fits an intercept.
pub const INTERCEPT: u16 = 256;
/// It minimises the weighted squares plus the penalty at the given λ, so exact arithmetic can check it.
pub const RIDGE: u16 = 512;
/// It chooses λ, with each row as one observation.
pub const TUNED: u16 = 1024;
/// The order of the rows moves its answer: it samples a trace, or they are a series.
pub const ORDERED: u16 = 2048;
/// It works with AᵀA or without a factor, which limits the condition number.
pub const LIMITED: u16 = 4096;

const ANY: u16 = PENALTY | GENERAL | QUADRATIC | WEIGHTS | SPARSE;
const SOLVER: u16 = ANY | PRIOR | RIDGE;
const ITERATIVE: u16 = SOLVER | OPERATOR | LIMITED;
const MODEL: u16 = ANY | INTERCEPT | SAVED;

pub type Entry = (&'static str, u16, fn(&Arguments) -> Result<Vec<Figure>>);

pub const ENTRIES: &[Entry] = &[
    ("tikhonov_solve", RIDGE, |it| plain(it, DIRECT, |a, y| tikhonov_solve(a, y, it.lambda))),
    ("tikhonov_auto", TUNED, |it| plain(it, ROUNDED_CHOICE, |a, y| Ok(tikhonov_auto(a, y)?.into_x()))),
    ("Auto", SOLVER, |it| solved(it, Auto::new(), DIRECT)),
    ("Auto, operator", ITERATIVE, |it| solved(it, Auto::new(), ITERATED)),
    ("Cholesky", SOLVER | LIMITED, |it| solved(it, Cholesky::new(), DIRECT)),
    ("Qr", SOLVER, |it| solved(it, Qr::new(), DIRECT)),
    ("Svd", SOLVER, |it| solved(it, Svd::new(), DIRECT)),
    ("Lu", SOLVER | LIMITED, |it| solved(it, Lu::new(), DIRECT)),
    ("EigenShift", SOLVER | LIMITED, |it| solved(it, EigenShift::new(), DIRECT)),
    ("Neumann", SOLVER & !SPARSE | LIMITED, |it| solved(it, Neumann::relaxed(), DIRECT)),
    ("Lsmr", ITERATIVE & !QUADRATIC, |it| solved(it, Lsmr::new(), ITERATED)),
    ("ConjugateGradient", ITERATIVE, |it| solved(it, ConjugateGradient::new(), ITERATED)),
    ("Factor", SOLVER, factored),
    ("Shifted", SOLVER | LIMITED, |it| shifted(it, Auto::new())),
    ("Shifted, ConjugateGradient", ITERATIVE, |it| shifted(it, ConjugateGradient::new())),
    ("Shifted, Minres", ITERATIVE, |it| shifted(it, Minres::new())),
    ("Shifted's spectrum", ANY | LIMITED, spectrum),
    ("Bounded", ANY | PRIOR | OPERATOR, bounded),
    ("Constrained", ANY | PRIOR | OPERATOR, constrained),
    ("Kronecker", ITERATIVE, kronecker),
    ("Newton", ANY | PRIOR | RIDGE | LIMITED, newton),
    ("GaussNewton", ANY | PRIOR | RIDGE | LIMITED, gauss_newton),
    ("LambdaPath", SOLVER, path),
    ("LambdaPath::select", ANY | PRIOR | TUNED, selected),
    ("Lsmr::select", ANY | PRIOR | OPERATOR | TUNED | ORDERED | LIMITED, projected),
    ("solve_tuned", ANY | PRIOR | OPERATOR | TUNED, |it| {
        tuned(problem(it).solve_tuned(&it.y.view(), Criterion::default())?)
    }),
    ("Shifted::solve_tuned", SPARSE | OPERATOR | TUNED | LIMITED, tuned_kernel),
    ("Bounded::solve_tuned", ANY | PRIOR | OPERATOR | TUNED, tuned_bounded),
    ("Posterior", SOLVER | OPERATOR | LIMITED, posterior),
    ("Shifted's posterior", SPARSE | OPERATOR | LIMITED, process),
    ("Whitening", PENALTY | GENERAL | PRIOR | SPARSE | OPERATOR | ORDERED | LIMITED, whitened),
    ("Smoother", WEIGHTS | ORDERED | TUNED, smoothed),
    ("GridSmoother", WEIGHTS | ORDERED | TUNED, |it| {
        let model = GridSmoother::new(it.lambda).weights(it.weights.view()).tolerance(DIRECT);
        Ok(on_grid(model.fit(&it.y.view())?))
    }),
    #[cfg(feature = "fft")]
    ("Deconvolution", WEIGHTS | ORDERED | TUNED | LIMITED, |it| {
        let model = Deconvolution::new(it.lambda).weights(it.weights.view()).tolerance(ITERATED);
        Ok(on_grid(model.fit(&array![0.2, 0.7, 0.1], &it.y.view())?))
    }),
    ("Spline", WEIGHTS | SAVED | TUNED, spline),
    ("Accumulator", MODEL | RIDGE | LIMITED, |it| accumulated(it, 1)),
    ("Accumulator::discount", MODEL | RIDGE | LIMITED, |it| accumulated(it, 2)),
    ("Ridge", MODEL | RIDGE, |it| ridge(it, Ridge::new(it.lambda))),
    ("Ridge, no intercept", MODEL & !INTERCEPT | RIDGE, |it| ridge(it, Ridge::new(it.lambda))),
    ("Ridge::tuned", MODEL | TUNED, |it| ridge(it, Ridge::tuned(Criterion::reml()))),
    ("Glm, Gaussian", MODEL | RIDGE, |it| glm(it, Family::Gaussian, Some(it.lambda))),
    ("Glm, binomial", MODEL, |it| glm(it, Family::Binomial, Some(it.lambda))),
    ("Glm, Poisson", MODEL, |it| glm(it, Family::Poisson, Some(it.lambda))),
    ("Glm, Gamma", MODEL, |it| glm(it, Family::Gamma, Some(it.lambda))),
    ("Glm::tuned", MODEL | TUNED, |it| glm(it, Family::Poisson, None)),
    ("Penalty::sum", SOLVER, |it| {
        let terms = [it.penalty(), it.penalty().on(0..it.a.operand().shape().1)];
        Ok(of_solution(
            problem(it).penalty(Penalty::sum(&terms, &[0.25, 0.75])).solve(&it.y.view(), it.lambda)?,
            DIRECT,
        ))
    }),
    ("solve_tuned, terms", ANY | PRIOR | TUNED, |it| {
        tuned(problem(it).penalties(&[it.penalty()]).solve_tuned(&it.y.view(), Criterion::reml())?)
    }),
    ("Glm::tuned, terms", MODEL | TUNED, glm_terms),
    ("Additive", WEIGHTS | SPARSE | SAVED | TUNED, additive),
    ("Additive, levels", WEIGHTS | SPARSE | SAVED | TUNED, levels),
    ("Glm, negative binomial", MODEL, |it| glm(it, Family::NegativeBinomial, Some(it.lambda))),
    ("Glm, Tweedie", MODEL, |it| glm(it, Family::Tweedie, Some(it.lambda))),
    ("Multinomial", MODEL, |it| multinomial(it, Multinomial::new(it.lambda))),
    ("Multinomial, two classes", MODEL, two_classes),
    ("Multinomial::tuned", MODEL | TUNED, |it| multinomial(it, Multinomial::tuned(Criterion::default()))),
    ("Ridge, default", MODEL | TUNED, |it| ridge(it, Ridge::tuned(Criterion::default()))),
    ("Glm, default folds", MODEL | TUNED, |it| bounded_glm(it, Glm::tuned(Family::Poisson))),
    ("NewtonCg", ANY | PRIOR | LIMITED, newton_cg),
    ("Ridge, bounded", MODEL, bounded_ridge),
    ("Glm, bounded", MODEL, |it| bounded_glm(it, Glm::new(Family::Poisson, it.lambda))),
    ("Glm, bounded folds", MODEL | TUNED | ORDERED, |it| {
        bounded_glm(it, Glm::tuned(Family::Poisson).criterion(Criterion::k_fold(3)))
    }),
];

/// The accuracies that `docs/accuracy.md` states.
pub const DIRECT: f64 = 1e-12;
const ITERATED: f64 = 1e-9;
pub const STATISTIC: f64 = 1e-6;
/// A score is flat at its minimum, so the λ there has half its digits.
const CHOSEN: f64 = 1e-3;
/// The same search on scores that differ by rounding takes the same steps, and ends far nearer than that.
const ROUNDED_CHOICE: f64 = 1e-9;

#[derive(Clone, Copy, PartialEq)]
pub enum Index {
    /// One number for each column, in the units of x.
    Columns,
    Rows,
    None,
}

pub struct Figure {
    pub name: &'static str,
    pub index: Index,
    pub values: Array1<f64>,
    pub tolerance: f64,
    /// Whether it is the same for a row of weight 2 as for the row twice.
    pub is_of_the_sum: bool,
}

fn coefficients(values: Array1<f64>, tolerance: f64) -> Figure {
    Figure { name: "x", index: Index::Columns, values, tolerance, is_of_the_sum: true }
}

fn statistics(name: &'static str, index: Index, values: Array1<f64>) -> Figure {
    Figure { name, index, values, tolerance: STATISTIC, is_of_the_sum: false }
}

fn statistic(name: &'static str, value: f64) -> Figure {
    statistics(name, Index::None, array![value])
}

fn of_the_sum(name: &'static str, value: f64) -> Figure {
    Figure { is_of_the_sum: true, ..statistic(name, value) }
}

/// Figures that follow a chosen λ have its accuracy.
fn after_choice(mut figures: Vec<Figure>, selection: Option<&Selection>) -> Vec<Figure> {
    if let Some(selection) = selection {
        figures.iter_mut().for_each(|figure| figure.tolerance = CHOSEN);
        figures.push(statistic("least score", selection.score()));
    }
    figures
}

fn problem<'a>(it: &'a Arguments) -> LeastSquares<'a, f64> {
    least_squares(it.a.operand()).penalty(it.penalty()).weights(it.weights.view()).prior(it.prior.view())
}

fn plain(
    it: &Arguments,
    tolerance: f64,
    call: impl Fn(&ndarray::ArrayRef2<f64>, &ndarray::ArrayRef1<f64>) -> Result<Array1<f64>>,
) -> Result<Vec<Figure>> {
    Ok(vec![coefficients(call(&it.a.operand().as_dense().unwrap(), &it.y.view())?, tolerance)])
}

fn of_solution(solution: Solution<f64>, tolerance: f64) -> Vec<Figure> {
    let tolerance =
        if tolerance == DIRECT { DIRECT } else { tolerance.max(10.0 * solution.error_estimate()) };
    vec![of_the_sum("residual norm", solution.residual_norm()), coefficients(solution.into_x(), tolerance)]
}

fn solved<'a>(
    it: &'a Arguments,
    solver: impl Solver<LeastSquares<'a, f64>>,
    tolerance: f64,
) -> Result<Vec<Figure>> {
    Ok(of_solution(solver.solve(&problem(it), &it.y.view(), it.lambda)?, tolerance))
}

fn factored(it: &Arguments) -> Result<Vec<Figure>> {
    let factor = Auto::new().factor(&problem(it), 7.0 * it.lambda)?.with_lambda(it.lambda)?;
    Ok(of_solution(factor.solve(&it.y.view())?, DIRECT))
}

/// AᵀWA, M, and the right-hand side of the normal equations.
fn normal_equations(case: &Case) -> (Array2<f64>, Array2<f64>, Array1<f64>) {
    let p = &case.problem;
    let (weighted, square) = (&p.a.t() * &p.weights, p.root.t().dot(&p.root));
    let (gram, side) = (weighted.dot(&p.a), weighted.dot(&p.y) + square.dot(&p.prior) * p.lambda);
    ((&gram + &gram.t()) / 2.0, square, side)
}

fn shifted(it: &Arguments, solver: impl for<'a> Solver<Shifted<'a, f64>>) -> Result<Vec<Figure>> {
    let (case, (gram, square, side)) = (it.case, normal_equations(it.case));
    let (a, l, y) = (case.matrix("a", &gram), case.matrix("penalty", &square), case.held("y", &side));
    let solution = solver.solve(&system(a.operand()).by(l.operand()), &y.view(), it.lambda)?;
    // Forming AᵀWA has rounded it.
    Ok(of_solution(solution, ITERATED).split_off(1))
}

fn spectrum(it: &Arguments) -> Result<Vec<Figure>> {
    let (gram, square, _) = normal_equations(it.case);
    let (a, l) = (it.case.matrix("penalty", &square), it.case.matrix("a", &(gram + it.lambda * &square)));
    Ok(vec![of_the_sum("spectral radius", system(a.operand()).by(l.operand()).invertible_above()?)])
}

fn bounded(it: &Arguments) -> Result<Vec<Figure>> {
    let (lower, upper) = (it.case.held("lower", &it.case.lower), it.case.held("upper", &it.case.upper));
    Ok(of_solution(
        Bounded::new(problem(it), lower.view(), upper.view()).solve(&it.y.view(), it.lambda)?,
        DIRECT,
    ))
}

/// The fitted values have the weighted sum that they have in the middle of the bounds.
fn constrained(it: &Arguments) -> Result<Vec<Figure>> {
    let (case, row) = (it.case, it.case.problem.weights.dot(&it.case.problem.a).insert_axis(Axis(0)));
    let (lower, upper) = (case.held("lower", &case.lower), case.held("upper", &case.upper));
    let (c, d) = (case.held("a", &row), row.dot(&(&case.lower + &case.upper)) / 2.0);
    let problem = Constrained::new(problem(it), c.view(), &d).bounds(lower.view(), upper.view());
    Ok(of_solution(problem.solve(&it.y.view(), it.lambda)?, ITERATED))
}

fn kronecker(it: &Arguments) -> Result<Vec<Figure>> {
    let one = array![[1.0]];
    let a = Kronecker::new(it.a.operand(), &one);
    let problem = least_squares(&a).penalty(it.penalty()).weights(it.weights.view()).prior(it.prior.view());
    Ok(of_solution(problem.solve(&it.y.view(), it.lambda)?, ITERATED))
}

/// ½xᵀGx − bᵀx.
struct Bowl(Array2<f64>, Array1<f64>);

impl Objective<f64> for Bowl {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        Ok((self.0.dot(&x) / 2.0 - &self.1).dot(&x))
    }

    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0.dot(&x) - &self.1)
    }

    fn hessian(&self, _: ArrayView1<f64>) -> Result<Array2<f64>> {
        Ok(self.0.clone())
    }
}

fn newton(it: &Arguments) -> Result<Vec<Figure>> {
    let (gram, _, side) = normal_equations(it.case);
    let newton = crate::newton::newton(it.lambda).penalty(it.penalty());
    Ok(vec![coefficients(newton.minimize(&Bowl(gram, side), &it.prior.view())?.into_x(), ITERATED)])
}

/// Ax − y.
struct Misfit<'m>(&'m Case);

impl Residuals<f64> for Misfit<'_> {
    fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0.problem.a.dot(&x) - &self.0.problem.y)
    }

    fn jacobian(&self, _: ArrayView1<f64>) -> Result<Jacobian<'_, f64>> {
        Ok(self.0.problem.a.clone().into())
    }
}

fn gauss_newton(it: &Arguments) -> Result<Vec<Figure>> {
    let method =
        GaussNewton::new(it.lambda).penalty(it.penalty()).weights(it.weights.view()).prior(it.prior.view());
    Ok(vec![coefficients(method.minimize(&Misfit(it.case), &it.prior.view())?.into_x(), ITERATED)])
}

fn path(it: &Arguments) -> Result<Vec<Figure>> {
    let (path, lambda) = (LambdaPath::new(&problem(it), &it.y.view())?, it.lambda);
    let score = |name, criterion| Ok(statistics(name, Index::None, path.scores(criterion, &array![lambda])?));
    Ok(vec![
        coefficients(path.solve(lambda)?.into_x(), DIRECT),
        of_the_sum("residual norm", path.residual_norm(lambda)?),
        of_the_sum("penalty norm", path.penalty_norm(lambda)?),
        of_the_sum("degrees of freedom", path.degrees_of_freedom(lambda)?),
        score("GCV", Criterion::gcv())?,
        score("REML", Criterion::reml())?,
        score("leave-one-out", Criterion::leave_one_out())?,
    ])
}

fn selected(it: &Arguments) -> Result<Vec<Figure>> {
    let path = LambdaPath::new(&problem(it), &it.y.view())?;
    let selection = path.select(Criterion::reml())?;
    Ok(after_choice(vec![coefficients(path.solve(selection.lambda())?.into_x(), DIRECT)], Some(&selection)))
}

fn projected(it: &Arguments) -> Result<Vec<Figure>> {
    let selection = Lsmr::new().select(&problem(it), &it.y.view(), Criterion::gcv())?;
    Ok(vec![Figure { tolerance: CHOSEN, ..statistic("least score", selection.score()) }])
}

fn tuned(solution: Solution<f64>) -> Result<Vec<Figure>> {
    Ok(vec![coefficients(solution.into_x(), CHOSEN)])
}

fn tuned_bounded(it: &Arguments) -> Result<Vec<Figure>> {
    let (lower, upper) = (it.case.held("lower", &it.case.lower), it.case.held("upper", &it.case.upper));
    tuned(Bounded::new(problem(it), lower.view(), upper.view()).solve_tuned(&it.y.view(), Criterion::reml())?)
}

/// AAᵀ.
fn kernel(it: &Arguments) -> super::case::Matrix {
    let product = it.case.problem.a.dot(&it.case.problem.a.t());
    it.case.matrix("a", &((&product + &product.t()) / 2.0))
}

fn tuned_kernel(it: &Arguments) -> Result<Vec<Figure>> {
    let solution = system(kernel(it).operand()).solve_tuned(&it.y.view(), Criterion::leave_one_out())?;
    Ok(vec![statistic("least score", solution.selection().unwrap().score())])
}

fn posterior(it: &Arguments) -> Result<Vec<Figure>> {
    let posterior = problem(it).posterior(&it.y.view(), it.lambda)?;
    let given = posterior.with_noise(0.5)?;
    Ok(vec![
        coefficients(posterior.mean()?, DIRECT),
        statistic("σ", posterior.noise()?),
        of_the_sum("degrees of freedom", posterior.resolution()?.sum()),
        Figure {
            is_of_the_sum: true,
            ..statistics("deviations", Index::Columns, given.standard_deviations()?)
        },
    ])
}

fn process(it: &Arguments) -> Result<Vec<Figure>> {
    let (kernel, own) = (kernel(it), it.case.problem.a.pow2().sum_axis(Axis(1)));
    let posterior = system(kernel.operand()).posterior(&it.y.view(), it.lambda + 1e-3 * own.sum())?;
    let cross = it.case.held("cross", &it.case.problem.a.dot(&it.case.problem.a.t()));
    Ok(vec![
        statistics("deviations", Index::Rows, posterior.standard_deviations()?),
        statistics("variances", Index::Rows, posterior.predictive_variances(cross.view(), &own)?),
    ])
}

fn whitened(it: &Arguments) -> Result<Vec<Figure>> {
    let whitening = Whitening::ar1(0.5)?;
    let a = whitening.operator(it.a.operand())?;
    let problem = least_squares(Operand::operator(&a)).penalty(it.penalty()).prior(it.prior.view());
    Ok(of_solution(problem.solve(&whitening.apply(&it.y.view())?, it.lambda)?, ITERATED))
}

fn smoothed(it: &Arguments) -> Result<Vec<Figure>> {
    let fit = Smoother::new(it.lambda).weights(it.weights.view()).fit(&it.y.view())?;
    Ok(vec![Figure { tolerance: DIRECT, ..statistics("values", Index::Rows, fit.into_values()) }])
}

fn on_grid(fit: GridFit<f64, ndarray::Ix1>) -> Vec<Figure> {
    vec![statistics("values", Index::Rows, fit.into_values())]
}

fn spline(it: &Arguments) -> Result<Vec<Figure>> {
    let t = it.case.held("offset", &(&it.case.offset + &it.case.problem.y));
    let fit = it.case.reopened(Spline::new(1e-3).weights(it.weights.view()).fit(&t.view(), &it.y.view())?);
    Ok(vec![
        of_the_sum("degrees of freedom", fit.degrees_of_freedom()),
        statistics("values", Index::Rows, fit.predict(&t.view())?),
    ])
}

/// It takes so many `copies` of the rows, and discounts them to the weight of one.
fn accumulated(it: &Arguments, copies: u8) -> Result<Vec<Figure>> {
    let mut rows = Accumulator::<f64>::with_intercept(it.a.operand().shape().1);
    (0..copies).try_for_each(|_| rows.push_weighted(it.a.operand(), &it.y.view(), &it.weights.view()))?;
    rows.discount(f64::from(copies).recip())?;
    let rows = it.case.reopened(rows);
    let solution = rows.solve_with(&it.penalty(), it.lambda)?;
    let intercept = of_the_sum("intercept", rows.intercepts(solution.x())?[0]);
    Ok(of_solution(solution, ITERATED).into_iter().chain([intercept]).collect())
}

fn ridge<'a>(it: &'a Arguments, model: Ridge<'a, f64>) -> Result<Vec<Figure>> {
    let model = model.backend(BACKEND).penalty(it.penalty()).weights(it.weights.view());
    let (a, y) = (|| it.a.operand(), it.y.view());
    let fit =
        it.case.reopened(model.intercept(it.case.problem.has_intercept).fit(a(), &y)?.with_saved_data());
    if fit.selection().is_some_and(|selection| selection.optimum() == Optimum::LowerEnd) {
        // Such a fit may interpolate, and leave no noise to estimate.
        return Ok(vec![coefficients(fit.coefficients().clone(), CHOSEN)]);
    }
    let bounds = fit.prediction_intervals(a(), 0.9)?;
    let widths = &bounds.column(1) - &bounds.column(0);
    let figures = vec![
        coefficients(fit.coefficients().clone(), DIRECT),
        of_the_sum("intercept", fit.intercept()),
        of_the_sum("degrees of freedom", fit.degrees_of_freedom()?),
        of_the_sum("R²", fit.r_squared()),
        statistic("noise", fit.unbiased_variance()?.sqrt()),
        statistic("log-likelihood", fit.log_likelihood()),
        statistic("intercept's error", fit.intercept_standard_error()?),
        statistics("standard errors", Index::Columns, fit.standard_errors()?),
        statistics("standard errors", Index::Columns, fit.covariance()?.diag().sqrt()),
        statistics("leverages", Index::Rows, fit.leverages(a())?),
        statistics("held out", Index::Rows, fit.leave_one_out_residuals(a(), &y)?),
        statistics("interval widths", Index::Rows, widths),
    ];
    Ok(after_choice(figures, fit.selection()))
}

fn glm(it: &Arguments, family: Family, lambda: Option<f64>) -> Result<Vec<Figure>> {
    let (case, model) = (it.case, lambda.map_or(Glm::tuned(family), |lambda| Glm::new(family, lambda)));
    let y = match family {
        Family::Gaussian => &case.problem.y + &case.offset,
        Family::Binomial => case.problem.y.mapv(|y| f64::from(y > 0.0)),
        _ => (case.problem.y.exp() * 5.0).ceil(),
    };
    let (y, offset) = (case.held("y", &y), case.held("offset", &case.offset));
    let model = model.backend(BACKEND).penalty(it.penalty()).weights(it.weights.view()).offset(offset.view());
    let fit = case.reopened(model.fit(it.a.operand(), &y.view())?.with_saved_data());
    let figures = vec![
        coefficients(fit.coefficients().clone(), ITERATED),
        of_the_sum("intercept", fit.intercept()),
        of_the_sum("degrees of freedom", fit.degrees_of_freedom()?),
        of_the_sum("deviance", fit.deviance()),
        statistics("standard errors", Index::Columns, fit.standard_errors()?),
        statistics("means", Index::Rows, fit.predict_with_offset(it.a.operand(), &offset.view())?),
        statistics("bands", Index::Rows, fit.bands_with_offset(it.a.operand(), &offset.view(), 0.5)?.0),
    ];
    Ok(after_choice(figures, fit.selection()))
}

fn glm_terms(it: &Arguments) -> Result<Vec<Figure>> {
    let (terms, y) = ([it.penalty()], it.case.held("y", &(it.case.problem.y.exp() * 5.0).ceil()));
    let model = Glm::tuned(Family::Poisson).backend(BACKEND).penalties(&terms).weights(it.weights.view());
    let fit = it.case.reopened(model.fit(it.a.operand(), &y.view())?.with_saved_data());
    let figures = vec![
        coefficients(fit.coefficients().clone(), ITERATED),
        statistics("freedom", Index::None, fit.term_degrees_of_freedom()?),
    ];
    Ok(after_choice(figures, fit.selection()))
}

fn additive(it: &Arguments) -> Result<Vec<Figure>> {
    let (case, offset) = (it.case, it.case.held("offset", &it.case.offset));
    let a = case.matrix("a", &(&case.offset + &case.problem.y).insert_axis(Axis(1)));
    let model =
        Additive::new(Family::Gaussian).smooth(0).knots(4).weights(it.weights.view()).offset(offset.view());
    let fit = case.reopened(model.fit(a.operand(), &it.y.view())?.with_saved_data());
    let upper = fit.bands_with_offset(a.operand(), &offset.view(), 0.9)?.1;
    Ok(after_choice(vec![statistics("bands", Index::Rows, upper)], fit.selection()))
}

fn multinomial(it: &Arguments, model: Multinomial<f64>) -> Result<Vec<Figure>> {
    let labels = it.case.problem.y.mapv(|y| (y.abs() * 100.0) as usize % 3);
    let model = model.penalty(it.penalty()).weights(it.weights.view());
    let fit = it.case.reopened(model.fit(it.a.operand(), &labels)?);
    let figures = vec![
        coefficients(fit.coefficients().column(0).to_owned(), STATISTIC),
        of_the_sum("deviance", fit.deviance()),
    ];
    Ok(after_choice(figures, fit.selection()))
}

/// It also holds them to the binomial model at half of λ.
fn two_classes(it: &Arguments) -> Result<Vec<Figure>> {
    let labels = it.case.problem.y.mapv(|y| usize::from(y > 0.0));
    let model = Multinomial::new(it.lambda).penalty(it.penalty()).weights(it.weights.view());
    let fit = model.fit(it.a.operand(), &labels)?;
    let probabilities = fit.probabilities(it.a.operand())?.column(1).to_owned();
    let model = Glm::new(Family::Binomial, it.lambda / 2.0).penalty(it.penalty()).weights(it.weights.view());
    let binomial = model.fit(it.a.operand(), &labels.mapv(|label| label as f64))?;
    assert!(gap(&probabilities, &binomial.predict(it.a.operand())?) < STATISTIC);
    Ok(vec![coefficients(fit.coefficients().column(1).to_owned(), STATISTIC)])
}

/// A factor, and a random slope for each of its levels.
fn levels(it: &Arguments) -> Result<Vec<Figure>> {
    let (case, y) = (it.case, &it.case.problem.y);
    let columns = ndarray::stack![Axis(1), y.mapv(|y| f64::from(y > 0.0)), (7.0 * y).sin() + y.abs()];
    let a = case.matrix("a", &columns);
    let model = Additive::new(Family::Gaussian).factor(0).random(0).by(1).weights(it.weights.view());
    let fit = case.reopened(model.fit(a.operand(), &it.y.view())?.with_saved_data());
    let figures = vec![
        statistics("effects", Index::None, fit.term_coefficients(0)?),
        statistic("log-likelihood", fit.log_likelihood()),
        statistic("AIC", fit.aic()?),
    ];
    Ok(after_choice(figures, fit.selection()))
}

fn newton_cg(it: &Arguments) -> Result<Vec<Figure>> {
    let (gram, _, side) = normal_equations(it.case);
    let minimum = NewtonCg::new(it.lambda)
        .penalty(it.penalty())
        .minimize(&crate::newton_cg::ByProducts(Bowl(gram, side)), &it.prior.view())?;
    Ok(vec![of_the_sum("cost", minimum.value())])
}

fn bounded_ridge(it: &Arguments) -> Result<Vec<Figure>> {
    let (lower, upper) = (it.case.held("lower", &it.case.lower), it.case.held("upper", &it.case.upper));
    let model = Ridge::new(it.lambda).backend(BACKEND).penalty(it.penalty()).weights(it.weights.view());
    let fit = it.case.reopened(
        model.bounds(lower.view(), upper.view()).fit(it.a.operand(), &it.y.view())?.with_saved_data(),
    );
    let predicted = it.case.reopened(fit.predictor()).predict(it.a.operand())?;
    Ok(vec![
        coefficients(fit.coefficients().clone(), DIRECT),
        statistics("predictions", Index::Rows, predicted),
    ])
}

fn bounded_glm(it: &Arguments, model: Glm<f64>) -> Result<Vec<Figure>> {
    let (lower, upper) = (it.case.held("lower", &it.case.lower), it.case.held("upper", &it.case.upper));
    let y = it.case.held("y", &(it.case.problem.y.exp() * 5.0).ceil());
    let model = model.backend(BACKEND).penalty(it.penalty()).weights(it.weights.view());
    let fit = it
        .case
        .reopened(model.bounds(lower.view(), upper.view()).fit(it.a.operand(), &y.view())?.with_saved_data());
    let figures =
        vec![coefficients(fit.coefficients().clone(), ITERATED), of_the_sum("deviance", fit.deviance())];
    Ok(after_choice(figures, fit.selection()))
}

impl Case {
    /// What is left of this case for an entry point that `takes` only so much.
    pub fn for_entry(&self, takes: u16) -> Self {
        let (mut case, lacks) = (self.clone(), |what: u16| takes & what == 0);
        let n = case.problem.a.len_of(Axis(1));
        if lacks(PENALTY) || (lacks(GENERAL) && case.form != Form::Diagonal) {
            (case.problem.root, case.form) = (Array2::eye(n), Form::Diagonal);
        }
        if lacks(WEIGHTS) {
            case.problem.weights.fill(1.0);
        }
        if lacks(PRIOR) {
            case.problem.prior.fill(0.0);
        }
        case.problem.has_intercept = !lacks(INTERCEPT);
        case
    }
}
