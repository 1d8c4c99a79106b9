//! Published data that is not part of this project. `TIKHONOV_REFERENCE_DATA` names its folder.

use ndarray::{Array1, Array2, Axis, array, s};
use ndarray_tikhonov::{Criterion, LambdaPath, Ridge, Solver};

use crate::support::*;

pub fn read(name: &str) -> String {
    let folder = std::env::var("TIKHONOV_REFERENCE_DATA").expect("TIKHONOV_REFERENCE_DATA names the folder");
    std::fs::read_to_string(std::path::Path::new(&folder).join(name))
        .unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn numbers(line: &str) -> Vec<f64> {
    line.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

pub const NIST_SETS: [&str; 11] = [
    "Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", "Wampler1", "Wampler2", "Wampler3",
    "Wampler4", "Wampler5",
];

/// The design matrix, y, and a row of certified value and standard error for each coefficient.
pub fn nist(name: &str) -> (Array2<f64>, Array1<f64>, Array2<f64>) {
    let text = read(&format!("nist/{name}.dat"));
    let certified: Vec<Vec<f64>> = (text.lines().take(60).filter_map(|line| line.trim().strip_prefix('B')))
        .filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        .map(numbers)
        .collect();
    let rows: Vec<Vec<f64>> = text.lines().skip(60).map(numbers).filter(|row| !row.is_empty()).collect();
    let a = Array2::from_shape_fn((rows.len(), certified.len()), |(i, j)| {
        match (name, certified[j][0] as usize) {
            (_, 0) => 1.0,
            ("Longley", index) => rows[i][index],
            (_, power) => rows[i][1].powf(power as f64),
        }
    });
    let certified = Array2::from_shape_fn((certified.len(), 2), |(j, k)| certified[j][k + 1]);
    (a, rows.iter().map(|row| row[0]).collect(), certified)
}

#[test]
#[ignore = "needs the reference data"]
fn nist_certified_coefficients() {
    for name in NIST_SETS {
        let (a, y, certified) = nist(name);
        let solution = assert_accurate(least_squares(&a).solve(&y, 0.0), &exact::ridge(&a, &y, 0.0), name);
        let digits =
            -(solution.x() / &certified.column(0) - 1.0).fold(1e-15, |top: f64, e| top.max(e.abs())).log10();
        println!("{name}: {digits:.1} digits by {}", solution.method());
        // Filip's powers lose the other digits when they are rounded to f64.
        assert!(digits >= if name == "Filip" { 7.0 } else { 12.0 }, "{name}: {digits}");
        assert_eq!(solution.rank(), Some(a.ncols()));
    }
}

fn matrix_market(name: &str) -> Array2<f64> {
    let text = read(&format!("hb/{name}.mtx"));
    let header = text.lines().next().unwrap();
    let mut lines =
        text.lines().filter(|line| !line.starts_with('%') && !line.trim().is_empty()).map(numbers);
    let size = lines.next().unwrap();
    let mut a = Array2::zeros((size[0] as usize, size[1] as usize));
    for (index, line) in lines.enumerate() {
        match line[..] {
            [value] => a[(index, 0)] = value,
            [i, j, value] => {
                let (i, j) = (i as usize - 1, j as usize - 1);
                a[(i, j)] = value;
                if header.contains("symmetric") {
                    a[(j, i)] = value;
                }
            }
            _ => panic!("{name}: {line:?}"),
        }
    }
    a
}

/// One Newton step from x with an exact residual. Rounding spoils only the last digits of the step.
fn error_from_residual(matrix: Array2<f64>, residual: &Exact, x: &Array1<f64>) -> f64 {
    let (mut a, mut r) = (matrix, residual.rounded().mapv(|z| z.re));
    for k in 0..r.len() {
        let (pivot, known) = (&a.slice(s![k, k..]) / a[(k, k)], r[k] / a[(k, k)]);
        for i in (0..r.len()).filter(|&i| i != k) {
            let factor = a[(i, k)];
            a.slice_mut(s![i, k..]).scaled_add(-factor, &pivot);
            r[i] -= factor * known;
        }
        a.slice_mut(s![k, k..]).assign(&pivot);
        r[k] = known;
    }
    norm(&r) / norm(x)
}

#[test]
#[ignore = "needs the reference data"]
fn harwell_boeing_least_squares() {
    for (name, lambda) in [("illc1033", 0.0), ("illc1033", 1e-6), ("well1033", 1e-2)] {
        let (a, y) = (matrix_market(name), matrix_market(&format!("{name}_rhs1")).column(0).to_owned());
        let x = least_squares(&a).solve(&y, lambda).unwrap().into_x();
        let (exact_a, exact_x) = (Exact::new(&a), Exact::column(&x));
        let gradient = exact_a
            .adjoint()
            .dot(&exact_a.dot(&exact_x).plus(-1.0, &Exact::column(&y)))
            .plus(lambda, &exact_x);
        assert!(
            error_from_residual(a.t().dot(&a) + Array2::<f64>::eye(320) * lambda, &gradient, &x) <= 1e-12
        );
        for (solver_name, solver) in solvers() {
            let other = solver.solve(&least_squares(&a), &y, lambda).unwrap();
            assert!(distance(other.x(), &x) <= 2e-12, "{name} {solver_name}");
        }
    }
}

#[test]
#[ignore = "needs the reference data"]
fn harwell_boeing_shifted_systems() {
    for (name, condition) in [("bcsstk01", 8.8e5), ("1138_bus", 8.6e6)] {
        let a = matrix_market(name);
        approx::assert_relative_eq!(
            crate::spectrum::spectrum(&a).condition_number(),
            condition,
            max_relative = 0.01
        );
        let (y, lambda) = (Random::new(1).vector::<f64>(a.nrows()), 1e-3);
        let x = system(&a).solve(&y, lambda).unwrap().into_x();
        let residual = Exact::new(&a)
            .dot(&Exact::column(&x))
            .plus(lambda, &Exact::column(&x))
            .plus(-1.0, &Exact::column(&y));
        assert!(error_from_residual(&a + Array2::<f64>::eye(a.nrows()) * lambda, &residual, &x) <= 1e-12);
        for (solver_name, solver) in solvers() {
            assert!(
                distance(solver.solve(&system(&a), &y, lambda).unwrap().x(), &x) <= 2e-12,
                "{name} {solver_name}"
            );
        }
    }
}

/// The named columns of a published table.
pub fn published(name: &str, columns: &[&str]) -> Array2<f64> {
    let text = read(&format!("published/{name}.csv"));
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    Array2::from_shape_fn((rows.len(), columns.len()), |(i, j)| match rows[i][columns[j]].as_str() {
        "T" => 1.0,
        "F" => 0.0,
        number => number.parse().unwrap(),
    })
}

#[test]
#[ignore = "needs the reference data"]
fn the_tutorial_of_regularization_tools() {
    let (a, y) = (inverse::shaw(32).a, published("shaw32_noise", &["b"]));
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    for (criterion, printed, converged) in
        [(Criterion::l_curve(), 0.00087288, 0.00086927), (Criterion::gcv(), 0.004616, 0.0046055)]
    {
        let root = path.select(criterion).unwrap().lambda().sqrt();
        assert_close(root, printed, 0.005, "printed");
        assert_close(root, converged, 3e-5, "converged");
    }
}

#[test]
#[ignore = "needs the reference data"]
fn nist_certified_standard_errors() {
    for name in NIST_SETS {
        let ((a, y, certified), has_intercept) = (nist(name), !name.starts_with("NoInt"));
        let model = Ridge::new(0.0).backend(BACKEND).intercept(has_intercept);
        let fit = model.fit(a.slice(s![.., usize::from(has_intercept)..]), &y).unwrap();
        let first = has_intercept.then(|| (fit.intercept(), fit.intercept_standard_error().unwrap()));
        let rest = fit.coefficients().iter().copied().zip(fit.standard_errors().unwrap());
        let mut worst = 1e-15_f64;
        for ((value, error), row) in first.into_iter().chain(rest).zip(certified.rows()) {
            assert_close(value, row[0], if name == "Filip" { 1e-7 } else { 1e-12 }, name);
            // Wampler 1 and 2 are exact fits, whose certified errors are 0.
            worst = worst.max((error - row[1]).abs() / if row[1] == 0.0 { row[0] } else { row[1] });
        }
        println!("{name}: {:.1} digits", -worst.log10());
        assert!(worst <= if name == "Filip" { 1e-7 } else { 1e-12 }, "{name}: {worst:e}");
    }
}

#[test]
#[ignore = "needs the reference data"]
fn the_prostate_table_of_hastie_tibshirani_and_friedman() {
    let columns = ["lcavol", "lweight", "age", "lbph", "svi", "lcp", "gleason", "pgg45", "lpsa", "train"];
    let (table, printed) = (published("prostate", &columns), published("esl_table3_3", &["ridge"]));
    let (a, y) = (table.slice(s![.., ..8]), table.column(8));
    let a = (&a - a.mean_axis(Axis(0)).unwrap()) / a.std_axis(Axis(0), 1.0);
    let [(a, y), (new_a, new_y)] = [1.0, 0.0].map(|is_training| {
        let rows: Vec<usize> = (0..97).filter(|&i| table[(i, 9)] == is_training).collect();
        (a.select(Axis(0), &rows), y.select(Axis(0), &rows))
    });
    let (mean, model) = (y.mean().unwrap(), Ridge::tuned(Criterion::degrees_of_freedom(5.0)));
    let fit = model.backend(BACKEND).intercept(false).fit(&a, &(y - mean)).unwrap();
    approx::assert_abs_diff_eq!(fit.lambda(), 24.1764, epsilon = 5e-5);
    let test_error = (fit.predict(&new_a).unwrap() + mean - new_y).pow2().mean().unwrap();
    let found = [mean].into_iter().chain(fit.coefficients().to_vec()).chain([test_error]);
    found
        .zip(printed)
        .for_each(|(found, printed)| approx::assert_abs_diff_eq!(found, printed, epsilon = 5e-4));
}

#[test]
#[ignore = "needs the reference data"]
fn the_longley_example_of_genridge() {
    let columns = ["GNP", "Unemployed", "Armed.Forces", "Population", "Year", "GNP.deflator", "Employed"];
    let table = published("longley_r", &columns);
    let a = table.slice(s![.., ..6]);
    let fit = Ridge::new(0.005).backend(BACKEND).standardize(true).fit(a, &table.column(6)).unwrap();
    let printed = array![-1.042478, -1.491395, -0.623468, -0.935580, 6.566532, -0.041750];
    let gaps = fit.coefficients() * a.std_axis(Axis(0), 0.0) - printed;
    assert!(gaps.iter().all(|gap| gap.abs() <= 5e-7), "{gaps}");
    approx::assert_abs_diff_eq!(fit.degrees_of_freedom().unwrap() - 1.0, 5.415, epsilon = 5e-4);
}

#[cfg(feature = "sparse")]
#[test]
#[ignore = "needs the reference data"]
fn harwell_boeing_as_sparse_matrices() {
    use ndarray_tikhonov::{Cholesky, ConjugateGradient, Lsmr, Minres};

    // The dense answers are checked against exact residuals above.
    for (name, lambda) in [("illc1033", 0.0), ("illc1033", 1e-6), ("well1033", 1e-2)] {
        let (a, y) = (matrix_market(name), matrix_market(&format!("{name}_rhs1")).column(0).to_owned());
        let x = least_squares(&a).solve(&y, lambda).unwrap().into_x();
        for sparse in &crate::sparse::compressed(&a) {
            assert!(
                distance(Cholesky::new().solve(&least_squares(sparse), &y, lambda).unwrap().x(), &x) <= 2e-12
            );
            assert!(
                distance(Lsmr::new().solve(&least_squares(sparse), &y, lambda).unwrap().x(), &x) <= 1e-10,
                "{name}"
            );
        }
    }
    for (name, lambda) in [("bcsstk01", 0.0), ("1138_bus", 0.0), ("1138_bus", 1e-2)] {
        let a = matrix_market(name);
        let (y, [sparse, _]) = (Random::new(1).vector::<f64>(a.nrows()), crate::sparse::compressed(&a));
        let (x, problem) = (system(&a).solve(&y, lambda).unwrap().into_x(), system(&sparse));
        assert!(distance(Cholesky::new().solve(&problem, &y, lambda).unwrap().x(), &x) <= 2e-12);
        for solution in
            [ConjugateGradient::new().solve(&problem, &y, lambda), Minres::new().solve(&problem, &y, lambda)]
        {
            assert!(distance(solution.unwrap().x(), &x) <= 1e-10, "{name}");
        }
    }
}

#[test]
#[ignore = "needs the reference data"]
fn the_projection_chooses_as_well_as_the_path_on_harwell_boeing() {
    let random = &mut Random::new(1);
    for name in ["illc1033", "well1033"] {
        let (a, own) = (matrix_market(name), matrix_market(&format!("{name}_rhs1")).column(0).to_owned());
        let (problem, smooth) = (least_squares(&a), Array1::linspace(0.0_f64, 6.0, 320).sin());
        for x in [problem.solve(&own, 0.0).unwrap().into_x(), Array1::ones(320), smooth, random.vector(320)] {
            for level in [1e-1, 1e-2, 1e-3, 1e-5] {
                let y = a.dot(&x) + random.vector::<f64>(1033) * (level * norm(&a.dot(&x)) / 1033_f64.sqrt());
                let projected =
                    ndarray_tikhonov::Lsmr::new().select(&problem, &y, Criterion::default()).unwrap();
                let dense = problem.solve_tuned(&y, Criterion::default()).unwrap();
                let ratio = distance(problem.solve(&y, projected.lambda()).unwrap().x(), &x)
                    / distance(dense.x(), &x);
                println!("{name}, noise {level:e}: {ratio:.3}");
                assert!(ratio <= 1.2);
            }
        }
    }
}

/// The last modes of illc1033 hold a signal of a few times this noise. Only a well-known noise level shows it.
#[cfg(feature = "sparse")]
#[test]
#[ignore = "needs the reference data"]
fn the_projection_sees_a_weak_signal_in_a_tall_problem() {
    let (a, random) = (matrix_market("illc1033"), &mut Random::new(2));
    let [sparse, _] = crate::sparse::compressed(&a);
    let (problem, x) = (least_squares(&a), Array1::linspace(0.0_f64, 6.0, 320).sin());
    let ratios = Array1::from_shape_simple_fn(20, || {
        let y = a.dot(&x) + random.vector::<f64>(1033) * (1e-2 * norm(&a.dot(&x)) / 1033_f64.sqrt());
        let projected =
            ndarray_tikhonov::Lsmr::new().select(&least_squares(&sparse), &y, Criterion::default()).unwrap();
        distance(problem.solve(&y, projected.lambda()).unwrap().x(), &x)
            / distance(problem.solve_tuned(&y, Criterion::default()).unwrap().x(), &x)
    });
    println!("{ratios:.2}, mean {:.3}", ratios.mean().unwrap());
    assert!(ratios.mean().unwrap() <= 1.1);
}
