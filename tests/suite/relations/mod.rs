//! Every relation between two statements of one problem, crossed with every entry point.

mod case;
mod entries;
mod exact;

use ndarray::{Array1, Array2, Axis, s};

use self::case::{Case, Form, Layout, Storage};
use self::entries::*;
pub use self::exact::assert_statistics;
use crate::support::*;

fn cases() -> Vec<Case> {
    let random = &mut Random::new(1);
    let mixed = Array2::from_shape_fn((24, 7), |(i, j)| match j {
        0..4 => f64::from(i % 4 == j),
        _ => ((i * i * j) as f64).sin() + 0.5,
    });
    let powers = Array2::from_shape_fn((20, 5), |(i, j)| (i as f64 / 10.0 - 0.7).powi(j as i32 + 1));
    let steps = Array2::from_shape_fn((14, 9), |(i, j)| f64::from(j <= i));
    vec![
        Case::new("dense", random.matrix(21, 4), 0.7),
        Case::new("wide", random.matrix(9, 13), 2.0),
        Case::new("indicators", mixed.clone(), 0.05),
        Case::new("indicators, with differences", mixed, 0.3).with_differences(1),
        Case::new("powers", powers, 0.01),
        Case::new("triangular", steps, 1.5).with_differences(2),
    ]
}

/// Two statements of a problem.
struct Pair {
    first: Case,
    second: Case,
    /// The row and the column of the first that each of the second stands for.
    rows: Vec<usize>,
    columns: Vec<usize>,
    /// What each column of the second was multiplied by.
    units: Array1<f64>,
}

impl Pair {
    fn new(first: &Case, change: impl FnOnce(&mut Case)) -> Self {
        let ((m, n), mut second) = (first.problem.a.dim(), first.clone());
        change(&mut second);
        Self {
            first: first.clone(),
            second,
            rows: (0..m).collect(),
            columns: (0..n).collect(),
            units: Array1::ones(n),
        }
    }

    fn with_rows(first: &Case, rows: Vec<usize>) -> Self {
        let pair = Self::new(first, |Case { problem, offset, .. }| {
            problem.a = problem.a.select(Axis(0), &rows);
            for values in [&mut problem.y, &mut problem.weights, offset] {
                *values = values.select(Axis(0), &rows);
            }
        });
        Self { rows, ..pair }
    }

    /// The figures of the two that differ by more than their accuracies allow.
    fn faults(&self, call: &Entry) -> Vec<String> {
        let [first, second] = match [&self.first, &self.second].map(|case| call.2(&case.arguments())) {
            [Ok(first), Ok(second)] => [first, second],
            // A matrix or a y that repeats one row leaves some figures undefined.
            [Err(first), Err(second)]
                if matches!(self.second.layout, Some(("a" | "y" | "penalty", Layout::Broadcast)))
                    && first.kind() == second.kind() =>
            {
                return Vec::new();
            }
            results => {
                return results.into_iter().filter_map(|result| Some(result.err()?.to_string())).collect();
            }
        };
        let repeats_a_row = self.rows.len() > self.first.problem.a.nrows();
        let fault = |(first, second): (&Figure, &Figure)| {
            let (expected, found) = match first.index {
                Index::Columns => (first.values.select(Axis(0), &self.columns), &second.values * &self.units),
                Index::Rows => (first.values.select(Axis(0), &self.rows), second.values.clone()),
                Index::None => (first.values.clone(), second.values.clone()),
            };
            let is_near =
                found == expected || distance(&found, &expected) <= first.tolerance + second.tolerance;
            (!is_near && (first.is_of_the_sum || !repeats_a_row))
                .then(|| format!("{} differs by {:.1e}", first.name, distance(&found, &expected)))
        };
        first.iter().zip(&second).filter_map(fault).collect()
    }
}

/// Checks the named pairs that `relation` makes of each case, on each entry point that has all of `needs`
/// and none of `excluded`.
#[track_caller]
fn assert_relation(needs: u16, excluded: u16, relation: impl Fn(&Case) -> Vec<(String, Pair)>) {
    let (mut faults, mut count) = (Vec::new(), 0);
    for entry in ENTRIES.iter().filter(|entry| entry.1 & needs == needs && entry.1 & excluded == 0) {
        for case in cases() {
            for (name, pair) in relation(&case.for_entry(entry.1)) {
                faults.extend(
                    pair.faults(entry)
                        .iter()
                        .map(|fault| format!("{}, {}, {name}: {fault}", entry.0, case.name)),
                );
                count += 1;
            }
        }
    }
    assert!(
        faults.is_empty() && count > 0,
        "{} faults in {count} pairs:\n{}",
        faults.len(),
        faults.join("\n")
    );
}

#[test]
fn every_layout_of_every_argument() {
    let arguments = ["a", "y", "weights", "prior", "offset", "penalty", "lower", "upper"];
    let layouts = [Layout::Reversed, Layout::Strided, Layout::Transposed];
    assert_relation(0, 0, |case| {
        let all = arguments.into_iter().flat_map(|argument| layouts.map(|layout| (argument, layout)));
        all.map(|layout| (format!("{layout:?}"), Pair::new(case, |second| second.layout = Some(layout))))
            .collect()
    });
}

#[test]
fn a_broadcast_argument_against_its_copy() {
    assert_relation(0, 0, |case| {
        let pair = |argument| {
            let mut first = case.clone();
            let Case { problem, offset, lower, upper, .. } = &mut first;
            let (row, n) = (problem.a.row(0).to_owned(), problem.a.ncols());
            match argument {
                "a" => problem.a.assign(&row.mapv(|entry| if n % 2 == 0 { 0.5 } else { entry })),
                "y" => [&mut problem.y, offset].into_iter().for_each(|values| values.fill(0.5)),
                "weights" => problem.weights.fill(3.0),
                "prior" => problem.prior.fill(0.125),
                "offset" => offset.fill(0.25),
                "lower" => lower.fill(-0.25),
                "upper" => upper.fill(0.25),
                _ => {
                    (problem.root, first.form) = (Array2::eye(n) * problem.root[(0, 0)].abs(), Form::Diagonal)
                }
            }
            (
                format!("{argument} broadcast"),
                Pair::new(&first, |second| second.layout = Some((argument, Layout::Broadcast))),
            )
        };
        ["a", "y", "weights", "prior", "offset", "penalty", "lower", "upper"].map(pair).into()
    });
}

#[test]
fn a_column_in_other_units_with_its_penalty() {
    assert_relation(PENALTY, 0, |case| {
        let n = case.problem.a.ncols();
        let pair = |(column, unit): (usize, f64)| {
            let units = Array1::from_shape_fn(n, |j| if j == column { unit } else { 1.0 });
            let pair = Pair::new(case, |Case { problem, lower, upper, .. }| {
                problem.a *= &units;
                problem.root *= &units;
                [&mut problem.prior, lower, upper].into_iter().for_each(|values| *values /= &units);
            });
            (format!("column {column} times {unit:e}"), Pair { units, ..pair })
        };
        [(0, 1e12), (0, 1e-12), (n - 1, 1e12), (n - 1, 1e-12)].map(pair).into()
    });
}

fn shuffled(count: usize) -> Vec<usize> {
    let (random, mut order) = (&mut Random::new(2), Vec::from_iter(0..count));
    (1..count).for_each(|i| order.swap(i, random.index(i)));
    order
}

#[test]
fn permuted_rows() {
    assert_relation(0, ORDERED, |case| {
        vec![("rows".into(), Pair::with_rows(case, shuffled(case.offset.len())))]
    });
}

#[test]
fn permuted_columns() {
    assert_relation(0, 0, |case| {
        let columns = shuffled(case.lower.len());
        let pair = Pair::new(case, |Case { problem, lower, upper, .. }| {
            (problem.a, problem.root) =
                (problem.a.select(Axis(1), &columns), problem.root.select(Axis(1), &columns));
            for values in [&mut problem.prior, lower, upper] {
                *values = values.select(Axis(0), &columns);
            }
        });
        vec![("columns".into(), Pair { columns, ..pair })]
    });
}

#[test]
fn weight_two_against_the_row_twice() {
    assert_relation(WEIGHTS, TUNED, |case| {
        let mut pair = Pair::with_rows(case, (0..case.offset.len()).chain([3]).collect());
        pair.first.problem.weights[3] *= 2.0;
        vec![("row 3 twice".into(), pair)]
    });
}

#[test]
fn weight_zero_against_the_row_left_out() {
    assert_relation(WEIGHTS, ORDERED, |case| {
        let pair = |factor: f64| {
            let mut pair = Pair::with_rows(case, (0..case.offset.len()).filter(|&i| i != 2).collect());
            pair.first.problem.weights[2] = 0.0;
            pair.first.problem.a.slice_mut(s![2, ..]).mapv_inplace(|entry| entry * factor);
            (format!("row 2 times {factor}, left out"), pair)
        };
        [1.0, 50.0].map(pair).into()
    });
}

#[cfg(feature = "sparse")]
#[test]
fn dense_against_sparse() {
    assert_relation(SPARSE, 0, |case| {
        let pair = |by_rows| Pair::new(case, |second| second.storage = Storage::Sparse { by_rows });
        vec![("CSR".into(), pair(true)), ("CSC".into(), pair(false))]
    });
}

#[test]
fn dense_against_an_operator() {
    assert_relation(OPERATOR, 0, |case| {
        vec![("operator".into(), Pair::new(case, |second| second.storage = Storage::Operator))]
    });
}

#[test]
fn the_forms_of_one_penalty() {
    for (needs, form) in [(GENERAL, Form::NormOf), (QUADRATIC, Form::Quadratic)] {
        assert_relation(needs, 0, |case| {
            vec![(format!("{form:?}"), Pair::new(case, |second| second.form = form))]
        });
    }
}

#[cfg(feature = "serde")]
#[test]
fn a_saved_fit_against_the_fit() {
    assert_relation(SAVED, 0, |case| {
        ["JSON", "RON"]
            .map(|format| (format.into(), Pair::new(case, |second| second.format = Some(format))))
            .into()
    });
}

fn figure<'f>(figures: &'f [Figure], name: &str) -> Option<&'f Array1<f64>> {
    figures.iter().find(|figure| figure.name == name).map(|figure| &figure.values)
}

#[test]
fn a_path_against_single_solves() {
    for case in cases().iter().map(|case| case.for_entry(!INTERCEPT)) {
        let entries = ENTRIES.iter().filter(|entry| ["Auto", "LambdaPath"].contains(&entry.0));
        for lambda in [1e-8, 1e-3, 1.0, 1e6] {
            let mut case = case.clone();
            case.problem.lambda = lambda;
            let both: Vec<_> = entries.clone().map(|entry| entry.2(&case.arguments()).unwrap()).collect();
            let [single, path] = [0, 1].map(|k| figure(&both[k], "x").unwrap());
            assert!(distance(path, single) <= 2.0 * DIRECT, "{} at {lambda}", case.name);
        }
    }
}

#[test]
fn leave_one_out_against_refits() {
    let mut count = 0;
    for (name, takes, call) in ENTRIES.iter().filter(|entry| entry.1 & RIDGE != 0) {
        for case in cases().iter().map(|case| case.for_entry(*takes)) {
            let (figures, problem) = (call(&case.arguments()).unwrap(), &case.problem);
            let (residuals, score) = (figure(&figures, "held out"), figure(&figures, "leave-one-out"));
            if residuals.or(score).is_none() {
                continue;
            }
            let refits = Array1::from_shape_fn(problem.y.len(), |i| {
                let mut without = case.clone();
                without.problem.weights[i] = 0.0;
                let fit = call(&without.arguments()).unwrap();
                let intercept = figure(&fit, "intercept").map_or(0.0, |intercept| intercept[0]);
                problem.y[i] - intercept - problem.a.row(i).dot(figure(&fit, "x").unwrap())
            });
            let mean = refits.pow2().dot(&problem.weights) / refits.len() as f64;
            residuals
                .inspect(|found| assert!(distance(found, &refits) <= STATISTIC, "{name}, {}", case.name));
            score.inspect(|found| assert_close(found[0], mean, STATISTIC, (name, &case.name)));
            count += 1;
        }
    }
    assert!(count > 0);
}
