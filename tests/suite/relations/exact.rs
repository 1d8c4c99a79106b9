//! Every entry point against exact arithmetic, on structured matrices.

use std::collections::HashMap;

use ndarray::{Array1, Array2, array, s};
use ndarray_tikhonov::tikhonov_solve;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::case::{Case, Form};
use super::cases;
use super::entries::*;
use crate::support::statistics::{Ridged, Statistics};
use crate::support::*;

/// The value of a figure by its definition, if it has one here.
fn defined(name: &str, exact: &Statistics, problem: &Ridged) -> Option<Array1<f64>> {
    let n = problem.a.ncols();
    Some(match name {
        "x" => exact.x(),
        "residual norm" => array![exact.residual_norm()],
        "deviance" => array![exact.residual_norm().powi(2)],
        "penalty norm" => array![exact.penalty_norm()],
        "degrees of freedom" => array![exact.leverages().sum()],
        "GCV" => array![exact.gcv()],
        "REML" => array![exact.reml()],
        "leave-one-out" => array![exact.cross_validation(|row| row)],
        "noise" => array![exact.noise()],
        "standard errors" => exact.standard_errors().slice_move(s![..n]),
        "intercept's error" if problem.has_intercept => exact.standard_errors().slice_move(s![n..]),
        "leverages" => exact.leverages(),
        "held out" => exact.held_out(|row| row),
        "interval widths" => {
            let quantile = StudentsT::new(0.0, 1.0, exact.rows_left()).unwrap().inverse_cdf(0.95);
            exact.predictive_deviations(&problem.a) * 2.0 * quantile
        }
        _ => return None,
    })
}

/// x is measured in norm, and the statistics entry by entry. A held-out residual can be 0 by chance, so it
/// is measured against the median too.
fn error(figure: &Figure, expected: &Array1<f64>) -> f64 {
    let mut sizes = expected.abs().to_vec();
    sizes.sort_by(f64::total_cmp);
    let floor = match figure.name {
        "x" => return distance(&figure.values, expected),
        "held out" => sizes[sizes.len() / 2],
        _ => 1e-20 * sizes[sizes.len() - 1],
    };
    let errors = figure
        .values
        .iter()
        .zip(expected)
        .map(|(found, expected)| (found - expected).abs() / expected.abs().max(floor));
    errors.max_by(f64::total_cmp).unwrap()
}

/// The exact figures of a problem, which entry points share.
struct Reference {
    problem: Ridged,
    exact: Statistics,
    figures: HashMap<&'static str, Option<Array1<f64>>>,
}

impl Reference {
    fn new(problem: &Ridged) -> Self {
        // Only the small problems are badly scaled.
        let exact = Statistics::with_bits(problem, if problem.a.ncols() > 30 { 192 } else { 768 });
        Self { problem: problem.clone(), exact, figures: HashMap::new() }
    }
}

/// What is wrong or refused in the entry points that `is_wanted` picks by what they take.
fn faults(case: &Case, is_wanted: impl Fn(u16) -> bool) -> Vec<String> {
    let (mut faults, mut references) = (Vec::new(), Vec::<Reference>::new());
    for (entry, takes, call) in ENTRIES.iter().filter(|entry| entry.1 & RIDGE != 0 && is_wanted(entry.1)) {
        let case = case.for_entry(*takes);
        let place =
            references.iter().position(|reference| reference.problem == case.problem).unwrap_or_else(|| {
                references.push(Reference::new(&case.problem));
                references.len() - 1
            });
        let Reference { problem, exact, figures } = &mut references[place];
        let mut report = |fault: String| faults.push(format!("{entry}, {}: {fault}", case.name));
        for figure in call(&case.arguments()).map_err(|error| report(error.to_string())).unwrap_or_default() {
            let expected = figures.entry(figure.name).or_insert_with(|| defined(figure.name, exact, problem));
            let error = expected.as_ref().map_or(0.0, |expected| error(&figure, expected));
            if error > figure.tolerance || error.is_nan() {
                report(format!("{} is off by {error:.1e}", figure.name));
            }
        }
    }
    faults
}

/// Checks every figure of the paths, the models and the solvers that take any condition number.
#[track_caller]
pub fn assert_statistics(name: &str, problem: Ridged) {
    let is_diagonal = problem.root == Array2::from_diag(&problem.root.diag());
    let mut case = Case::new(name, problem.a.clone(), problem.lambda);
    (case.problem, case.form) = (problem, if is_diagonal { Form::Diagonal } else { Form::NormOf });
    case.offset.fill(0.0);
    let has_intercept = case.problem.has_intercept;
    let faults = faults(&case, |takes| takes & LIMITED == 0 && (has_intercept || takes & INTERCEPT == 0));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_cases_of_the_relations() {
    let faults: Vec<String> = cases().iter().flat_map(|case| faults(case, |_| true)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Both sides of each threshold. Columns: 32 for the short road, 48 and 64 for blocks of reflections, 100
/// for narrow QR, and 128 for faer's divide and conquer. Rows: 192 for a block of products, 512 for a
/// refined basis, and 1,024 for the short road.
const SHAPES: [(usize, usize); 17] = [
    (40, 32),
    (40, 33),
    (32, 45),
    (33, 45),
    (55, 48),
    (55, 49),
    (70, 64),
    (70, 65),
    (106, 100),
    (106, 101),
    (133, 127),
    (133, 129),
    (192, 9),
    (193, 9),
    (513, 6),
    (1024, 5),
    (1025, 5),
];

type Structure = fn((usize, usize), (usize, usize)) -> f64;

/// Two crossed factors.
const INDICATORS: Structure =
    |(i, j), (_, n)| f64::from(if j < 3 { i / 2 % 3 == j } else { i % (n - 3) == j - 3 });
/// A multiple of I, plus a matrix of rank 2.
const REPEATED: Structure = |(i, j), (_, n)| 3.0 * f64::from(i % n == j) + f64::from(i % 2 == j % 2);
const TRIANGULAR: Structure = |(i, j), (m, n)| f64::from(j * m <= i * n);
const VANDERMONDE: Structure = |(i, j), (m, _)| (2.0 * i as f64 / m as f64 - 1.0).powi(j as i32);

#[track_caller]
fn assert_structure(structure: Structure) {
    let faults = SHAPES.iter().enumerate().flat_map(|(k, &shape)| {
        let a = Array2::from_shape_fn(shape, |index| structure(index, shape));
        let mut case = Case::new(format!("{shape:?}"), a, [0.5, 1e-2, 4.0][k % 3]);
        // Equal weights and penalties keep the singular values repeated.
        case.problem = Ridged::new(case.problem.a, case.problem.y, case.problem.lambda);
        faults(&case, |_| true)
    });
    let faults: Vec<String> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn indicators() {
    assert_structure(INDICATORS);
}

#[test]
fn repeated_singular_values() {
    assert_structure(REPEATED);
}

#[test]
fn triangular_matrices() {
    assert_structure(TRIANGULAR);
}

#[test]
fn vandermonde_matrices() {
    assert_structure(VANDERMONDE);
}

/// From order 1,000 the factor may be in single precision, and from 1,024 products are checked. For integers
/// A and r, the answer at λ = 1 for y = AAᵀr + r is x = Aᵀr, and all of that is exact in an `f64`.
#[test]
fn large_orders_with_an_answer_in_integers() {
    for (k, structure) in [INDICATORS, REPEATED, TRIANGULAR].into_iter().enumerate() {
        for shape in [(2100, 999), (2100, 1000), (1025, 2100)] {
            let a = Array2::from_shape_fn(shape, |index| structure(index, shape));
            let residual = Array1::from_shape_fn(shape.0, |i| (i * i % 7) as f64 - 2.0);
            let x = residual.dot(&a);
            assert!(
                distance(&tikhonov_solve(&a, &(a.dot(&x) + residual), 1.0).unwrap(), &x) <= DIRECT,
                "{k} {shape:?}"
            );
        }
    }
}
