//! λ without a matrix, from the paths of small bidiagonal problems.
//!
//! Golub–Kahan bidiagonalisation from y gives the norms that a criterion needs. It meets each singular
//! value once, however many directions share it, so it cannot give traces. Those come from the same
//! process on vectors of random signs, whose squared coefficients count the directions.

use super::criterion::{Criterion, Optimum, Selection};
use super::evaluator::{Dimensions, Evaluator, LambdaRange};
use super::path::{Path, Scope};
use super::quadrature::Quadrature;
use super::scorer::Scored;
use crate::krylov::{GolubKahan, IterativeOptions, Lsmr, System};
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{LeastSquares, Purpose, RealProblem, Regression};
use crate::progress::Progress;
use crate::spectral::{Compressed, Root, RootKind, active_span};

/// The change of ln λ between two looks at which the choice has settled.
const STEADY: f64 = 0.1;

/// The small problems are dense, so their order is bounded.
const MAX_STEPS: usize = 2_000;
/// The error of the projected x at which its λ is believed.
const TOLERANCE: f64 = 1e-2;
/// Probes are added until, together, they have seen this many directions that λ keeps.
const DIRECTIONS: f64 = 1_000.0;
/// With few degrees of freedom the criterion is flat, and more probes would not pay.
const MAX_PROBES: usize = 32;

impl Lsmr<'_> {
    /// Chooses λ from products alone, by hybrid Golub–Kahan projection. Then [`solve`](crate::Solver::solve)
    /// at that λ.
    ///
    /// The projection grows until λ has settled and x is within 1% there. Traces, such as the degrees of
    /// freedom, are estimated from fixed pseudo-random vectors: one for an image, and up to 32 where λ keeps
    /// few directions. So λ is near that of a [`LambdaPath`](crate::LambdaPath), but not equal to it.
    ///
    /// Of the options, only the callback and the limit apply. The limit is at most 2,000 steps.
    ///
    /// # Errors
    ///
    /// If an argument is invalid, the criterion holds rows out, or the penalty is not the identity or a
    /// positive diagonal. If λ does not settle within the limit, or the callback breaks, the error's kind
    /// suggests the λ so far.
    ///
    /// # Example: undo a blur
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use ndarray_tikhonov::{Criterion, LeastSquares, Lsmr, Solver};
    ///
    /// let blur = Array2::from_shape_fn((40, 40), |(i, j)| (-(i.abs_diff(j).pow(2) as f64) / 8.0).exp());
    /// let truth = Array1::linspace(0.0_f64, 3.0, 40).sin();
    /// let y = blur.dot(&truth) + Array1::from_shape_fn(40, |i| 0.01 * ((i * i) as f64).sin());
    /// let problem = LeastSquares::new(&blur);
    /// let lambda = Lsmr::new().select(&problem, &y, Criterion::default())?.lambda();
    /// let x = Lsmr::new().solve(&problem, &y, lambda)?.into_x();
    /// assert!((x - truth).iter().all(|error| error.abs() < 0.1));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    #[doc(alias = "hybrid")]
    pub fn select<T: Scalar>(
        &self,
        problem: &LeastSquares<'_, T>,
        y: &ArrayRef1<T>,
        criterion: Criterion,
    ) -> Result<Selection> {
        let y = Matrix::vectors(y.view().insert_axis(Axis(1)));
        select(problem.regression(), y, &criterion, &self.options)
    }
}

fn select(
    problem: Regression<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    options: &IterativeOptions<'_>,
) -> Result<Selection> {
    let real = RealProblem::Regression(problem);
    real.check_all(0.0)?;
    real.targets(y)?;
    criterion.check()?;
    // With D⁻¹ as the preconditioner, the projection is that of A·D^−½, whose penalty is the identity.
    let reciprocals = match problem.penalty {
        Form::Identity => None,
        Form::Diagonal(d) if problem.penalty.is_positive_diagonal() => Some(d.to_array().column(0).recip()),
        _ => return Err(unsupported_penalty(&real)),
    };
    let mut system = System::new(&real, 0.0, None)?;
    system.divide_by_diagonal(reciprocals)?;
    system.pose(y, problem.prior);
    let mut data = GolubKahan::new(system.shape());
    system.stacked_residual(&system.prior.clone(), &mut data.u)?;
    let mut hybrid =
        Hybrid { data: Bidiagonalization::new(data, &mut system)?, probes: Vec::new(), system, problem };

    let limit = options.max_iterations.unwrap_or(MAX_STEPS).min(MAX_STEPS);
    let (mut lambda, mut probes, mut progress) = (None, 1, (f64::INFINITY, 1.0));
    let failure = |suggested_lambda, cause: &str| unconverged!(suggested_lambda, "the choice of λ {cause}");
    for steps in 1..=limit {
        hybrid.extend(steps, probes)?;
        // Each look costs an SVD, so they come at steps 8, 12, 16, 24, 32 and so on.
        if steps == limit || (steps >= 8 && matches!(steps >> steps.trailing_zeros(), 1 | 3)) {
            let (selection, freedom) = hybrid.select(criterion)?;
            let scaled = scalbn(selection.lambda, -2 * hybrid.system.exponent);
            progress = hybrid.data.progress(scaled);
            progress.1 = progress.1.max(hybrid.probes[0].progress(scaled).1 / 10.0);
            let is_steady = selection.optimum != Optimum::Interior
                || lambda.is_some_and(|old: f64| (selection.lambda / old).ln().abs() < STEADY);
            let wanted = ((DIRECTIONS / freedom).ceil() as usize).clamp(1, MAX_PROBES);
            match progress.1 <= TOLERANCE && is_steady {
                true if 2 * probes > wanted => return Ok(selection),
                true => probes = wanted,
                false => {}
            }
            lambda = Some(selection.lambda);
        }
        let gradient_norm = scalbn(progress.0, 2 * hybrid.system.exponent - hybrid.system.x_exponent);
        let state = Progress {
            iteration: steps,
            gradient_norm,
            error_estimate: progress.1,
            value: None,
            x: &[],
            parts: 0,
        };
        if options.callback.as_ref().is_some_and(|callback| callback.stops(&state)) {
            return Err(failure(lambda, "was stopped by the callback"));
        }
    }
    let remedy = match limit < MAX_STEPS {
        true => format!("raise `max_iterations`, up to {MAX_STEPS}, or give λ"),
        false => "give λ".into(),
    };
    Err(failure(lambda, &format!("did not settle in {limit} steps; {remedy}")))
}

fn unsupported_penalty(problem: &RealProblem<'_>) -> Error {
    let remedy = match (problem.check_dense(Purpose::Other), problem.check_stored(Purpose::Other)) {
        (Ok(()), Ok(_)) => "use `LambdaPath`",
        (Ok(()), Err(_)) => "pass the entries of the operator to `LambdaPath`",
        (Err(_), _) => "use such a penalty",
    };
    let refusal = invalid!(
        "penalty",
        "must be the identity or a positive diagonal, since one projection serves every λ only for those; {remedy}"
    );
    problem.advised(refusal, Purpose::Select)
}

struct Hybrid<'s> {
    system: System<'s>,
    problem: Regression<'s>,
    data: Bidiagonalization,
    probes: Vec<Bidiagonalization>,
}

impl Hybrid<'_> {
    fn extend(&mut self, steps: usize, probes: usize) -> Result<()> {
        while self.probes.len() < probes {
            let mut basis = GolubKahan::new(self.system.shape());
            let weights = self.problem.weights.map(Matrix::to_array);
            for (i, (u, sign)) in basis.u.iter_mut().zip(random_signs(self.probes.len())).enumerate() {
                *u = sign * f64::from(weights.as_ref().is_none_or(|weights| weights[(i, 0)] > 0.0));
            }
            self.probes.push(Bidiagonalization::new(basis, &mut self.system)?);
        }
        self.probes
            .iter_mut()
            .chain([&mut self.data])
            .try_for_each(|each| each.extend(steps, &mut self.system))
    }

    /// With the degrees of freedom there.
    fn select(&self, criterion: &Criterion) -> Result<(Selection, f64)> {
        let shape = Dimensions {
            observations: self.problem.observations(),
            has_intercept: false,
            parts: self.problem.a.parts(),
        };
        let small = |projection: &Bidiagonalization, e| {
            let (matrix, targets, size) = projection.small_problem();
            let root = Root::new(matrix, self.system.exponent, RootKind::Qr);
            let data = Compressed { root, targets, exponents: vec![e + size], rest: Array1::zeros(1) };
            Path::new(data, Scope::RidgeScores, shape, self.problem.backend)
        };
        let path = small(&self.data, self.system.exponent - self.system.x_exponent)?;
        // The nodes of y carry the norms, and those of the probes the traces.
        let (of_y, mut values) = (path.pooled(), path.modes.values.to_vec());
        let mut counts = vec![0.0; values.len()];
        for probe in &self.probes {
            let Path { modes, coefficients, exponents, .. } = small(probe, 0)?;
            values.extend(modes.values.mapv(|value| scalbn(value, modes.exponent - path.modes.exponent)));
            let share = scalbn(1.0, 2 * exponents[0]) / self.probes.len() as f64;
            counts.extend(coefficients.column(0).pow2() * share);
        }
        let energies = (0..values.len()).map(|k| of_y.energies.get(k).copied().unwrap_or(0.0)).collect();
        let range = LambdaRange { span: active_span(&values), ..path.range() };
        let evaluators = [Quadrature {
            values: aview1(&values),
            energies,
            counts: Some(aview1(&counts)),
            spare: 0.0,
            ..of_y
        }];
        let scored = Scored { evaluators: &evaluators, targets: 1, range, dimensions: shape };
        let selection = scored.select_without_rows(criterion, "a projection has none")?;
        let freedom = evaluators[0].trace(path.modes.scaled(selection.lambda), 1);
        Ok((selection, freedom))
    }
}

/// A bidiagonalisation, with all its α and β.
struct Bidiagonalization {
    basis: GolubKahan,
    entries: Vec<(f64, f64)>,
}

impl Bidiagonalization {
    fn new(mut basis: GolubKahan, system: &mut System<'_>) -> Result<Self> {
        basis.start(system)?;
        Ok(Self { entries: vec![(basis.alpha, basis.beta)], basis })
    }

    fn extend(&mut self, steps: usize, system: &mut System<'_>) -> Result<()> {
        while self.entries.len() <= steps && self.basis.alpha > 0.0 {
            self.basis.step(system)?;
            self.entries.push((self.basis.alpha, self.basis.beta));
        }
        Ok(())
    }

    /// The bidiagonal matrix with a zero column that makes it square, and y over 2 to the power returned.
    fn small_problem(&self) -> (Array2<f64>, Array2<f64>, i32) {
        let order = self.entries.len();
        let (mut matrix, mut y) = (Array2::zeros((order, order)), Array2::zeros((order, 1)));
        for (k, pair) in self.entries.windows(2).enumerate() {
            matrix.slice_mut(s![k..k + 2, k]).assign(&aview1(&[pair[0].0, pair[1].1]));
        }
        let e = exponent(self.entries[0].1).unwrap_or(0);
        y[(0, 0)] = scalbn(self.entries[0].1, -e);
        (matrix, y, e)
    }

    /// The residual of the normal equations for the projected x at a scaled λ, and a bound on its error.
    fn progress(&self, lambda: f64) -> (f64, f64) {
        let (alpha, beta) = self.entries[0];
        // Two rotations for each column take the stacked matrix to an upper bidiagonal one.
        let (mut rho_bar, mut right, mut rows) = (alpha, beta, Vec::new());
        for &(alpha, beta) in &self.entries[1..] {
            let damped = rho_bar.hypot(lambda.sqrt());
            let (pivot, kept) = (damped.hypot(beta), right * rho_bar / damped);
            rows.push((pivot, beta / pivot * alpha, damped / pivot * kept));
            (rho_bar, right) = (-damped / pivot * alpha, beta / pivot * kept);
        }
        let back = |next: &mut f64, &(pivot, above, right): &(f64, f64, f64)| {
            *next = (right - above * *next) / pivot;
            Some(*next)
        };
        let z: Array1<f64> = rows.iter().rev().scan(0.0, back).collect();
        match (rho_bar * right).abs() {
            0.0 => (0.0, 0.0),
            gradient => (gradient, gradient / lambda / norm(&z)),
        }
    }
}
