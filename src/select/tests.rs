//! Each evaluator, forced onto problems that are small enough for a spectrum.

use super::criterion::{Criterion, Rule};
use super::evaluator::Evaluator;
use super::factors::{FactorEvaluator, search};
use super::lambda_path::LambdaPath;
use super::tuned::with_projection;
use crate::direct::{FactorLimits, SparseNormal};
use crate::matrix::OwnedMatrix;
use crate::prelude::*;
use crate::problem::{IterativeOptions, RealProblem, Regression};
use crate::tests::{Random, inverse};
use crate::{LeastSquares, Optimum, Penalty};

const UNLIMITED: FactorLimits = FactorLimits { entries: usize::MAX, fill: usize::MAX, work: f64::INFINITY };

/// The scores of a path are held to exact arithmetic elsewhere.
#[test]
fn factors_give_the_scores_of_the_spectrum() {
    let side = 12;
    let n = side * side;
    let diagonal = Array1::from_shape_fn(n, |j| (j % 40) as f64);
    let root =
        Array2::from_shape_fn((n - 3, n), |(i, j)| 0.3 * f64::from(j == i) - 0.7 * f64::from(j == i + 3));
    let square = root.t().dot(&root);
    for m in [100, 300] {
        let a = Array2::from_shape_fn((m, n), |(i, j)| {
            f64::from((i * 7 + j * j) % 31 < 2 || i % n == j) * (1 + (i + j) % 5) as f64
        });
        let y = Array2::from_shape_fn((m, 2), |(i, k)| ((i * i + k) as f64).sin());
        let weights = Array1::from_shape_fn(m, |i| if i == 77 { 0.0 } else { 0.5 + (i % 3) as f64 });
        for penalty in [
            Penalty::identity(),
            Penalty::diagonal(&diagonal),
            Penalty::difference(1),
            Penalty::grid_difference(2, (side, side)),
            Penalty::norm_of(&root),
            Penalty::quadratic(&square),
        ] {
            let problem = LeastSquares::new(&a).weights(&weights).penalty(penalty);
            let (path, regression) = (LambdaPath::new(&problem, &y).unwrap(), problem.regression());
            let normal = SparseNormal::new(&regression, &[regression.penalty], UNLIMITED).unwrap();
            let evaluator = FactorEvaluator::new(&normal, &regression, Matrix::vectors(y.view())).unwrap();
            for criterion in [Criterion::gcv(), Criterion::reml(), Criterion::leave_one_out()] {
                let lambdas = ndarray::array![0.1, 30.0, 1e4];
                for (&lambda, expected) in
                    lambdas.iter().zip(path.scores(criterion.clone(), &lambdas).unwrap())
                {
                    let rule: &Rule = &criterion.rule;
                    let found =
                        evaluator.at(&[lambda], rule).unwrap().score(rule, evaluator.dimensions, 0) / 2.0;
                    assert!(
                        (found / expected - 1.0).abs() < 1e-8,
                        "{rule:?} at {lambda}: {found}, not {expected}"
                    );
                }
            }
        }
    }
}

/// The error in x at each evaluator's choice, over that at the spectrum's, on the crossed problems of the suite. `TIKHONOV_CASES`
/// sets how many of the 1,020 are run.
#[test]
fn each_evaluator_chooses_about_as_well_as_the_spectrum() {
    const NOISE_LEVELS: [f64; 6] = [1e-1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-12];
    let problems = [32, 128].map(inverse::crossed).into_iter().flatten().collect::<Vec<_>>();
    let count = std::env::var("TIKHONOV_CASES").map_or(30, |count| count.parse().unwrap());
    let all = problems.len() * NOISE_LEVELS.len();
    // 77 has no factor in common with their number, so these are all different.
    let ratios = threads::map((0..all.min(count)).map(|k| 77 * k % all).collect(), |index| {
        let inverse::Inverse { a, x, .. } = &problems[index / NOISE_LEVELS.len()];
        let (clean, noise) = (a.dot(x), Random::new(index as u64).vector(a.nrows()));
        let y = &clean + &noise * (NOISE_LEVELS[index % NOISE_LEVELS.len()] * norm(&clean) / norm(&noise));
        let path = LambdaPath::new(&LeastSquares::new(a), &y).unwrap();
        let error = |lambda: f64| Some(norm(&(path.solve(lambda).ok()?.into_x() - x)).max(1e-9 * norm(x)));
        let ratio = |criterion: Criterion, lambda| {
            Some(error(lambda)? / error(path.select(criterion).ok()?.lambda())?)
        };
        let sparse = OwnedMatrix::of_entries(a.dim(), |visit| {
            a.indexed_iter().for_each(|((i, j), &entry)| visit(i, j, entry))
        });
        let problem = Regression { a: sparse.matrix(), ..LeastSquares::new(a).regression() };
        let y = Matrix::vectors(y.view().insert_axis(Axis(1)));
        let projected = with_projection(
            RealProblem::Regression(problem),
            y,
            &IterativeOptions::default(),
            true,
            |projection| projection.select(&Criterion::default()),
        );
        // A search on factors that is cut short makes way for another evaluator, and on a flat score any λ will do.
        let factored = |criterion: Criterion| {
            let normal = SparseNormal::new(&problem, &[problem.penalty], UNLIMITED)?;
            let (selection, is_cut_short) = search(&normal, &problem, y, &criterion).ok()?;
            ratio(
                criterion,
                Some(selection.lambda).filter(|_| !is_cut_short && selection.optimum != Optimum::Flat)?,
            )
        };
        let [gcv, reml, leave_one_out] =
            [Criterion::gcv(), Criterion::reml(), Criterion::leave_one_out()].map(factored);
        [ratio(Criterion::default(), projected.unwrap().lambda), gcv, reml, leave_one_out]
    });
    for (k, name) in
        ["projection", "factors, GCV", "factors, REML", "factors, leave-one-out"].into_iter().enumerate()
    {
        let own: Vec<f64> = ratios.iter().filter_map(|row| row[k]).collect();
        let share =
            |limit: f64| own.iter().filter(|&&ratio| ratio <= limit).count() as f64 / own.len() as f64;
        println!(
            "{name}: {} runs, {:.1}% within 1.2×, {:.1}% beyond 3×",
            own.len(),
            100.0 * share(1.2),
            100.0 - 100.0 * share(3.0)
        );
        assert!(share(1.2) >= if k == 0 { 0.8 } else { 0.97 }, "{name}: {own:.2?}");
    }
}
