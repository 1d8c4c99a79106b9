//! The statistics of a real ridge problem from their definitions, in arithmetic of many words.

use dashu_float::FBig;
use dashu_float::round::mode::HalfEven;
use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, Axis, s};

type Real = FBig<HalfEven>;

/// Minimise Σ wᵢ(yᵢ − b − aᵢ·x)² + λ‖L(x − x₀)‖².
#[derive(Clone, Debug, PartialEq)]
pub struct Ridged {
    pub a: Array2<f64>,
    pub y: Array1<f64>,
    pub weights: Array1<f64>,
    pub root: Array2<f64>,
    pub prior: Array1<f64>,
    pub has_intercept: bool,
    pub lambda: f64,
}

impl Ridged {
    /// Plain ridge regression, without an intercept.
    pub fn new(a: Array2<f64>, y: Array1<f64>, lambda: f64) -> Self {
        let (m, n) = a.dim();
        Self {
            weights: Array1::ones(m),
            root: Array2::eye(n),
            prior: Array1::zeros(n),
            has_intercept: false,
            a,
            y,
            lambda,
        }
    }
}

/// The matrix of the differences of this order.
pub fn differences(order: usize, n: usize) -> Array2<f64> {
    (0..order).fold(Array2::eye(n), |d, _| &d.slice(s![1.., ..]) - &d.slice(s![..-1, ..]))
}

/// The products are added as integers, aligned a word below the precision of the largest, which is far
/// quicker than rounding each sum.
fn dot<'l, 'r>(left: impl IntoIterator<Item = &'l Real>, right: impl IntoIterator<Item = &'r Real>) -> Real {
    let pairs = left
        .into_iter()
        .zip(right)
        .filter(|(a, b)| !a.repr().significand().is_zero() && !b.repr().significand().is_zero());
    let pairs: Vec<_> = pairs.collect();
    let Some(bits) = pairs.iter().map(|(a, b)| a.precision().max(b.precision())).max() else {
        return Real::ZERO;
    };
    let top = |value: &Real| value.repr().exponent() + value.repr().digits() as isize;
    let base = pairs.iter().map(|(a, b)| top(a) + top(b)).max().unwrap() - bits as isize - 64;
    let aligned = pairs.iter().map(|(a, b)| {
        let product = a.repr().significand() * b.repr().significand();
        match a.repr().exponent() + b.repr().exponent() - base {
            shift @ 0.. => product << shift as usize,
            shift => product >> -shift as usize,
        }
    });
    Real::from_parts(aligned.reduce(|sum, term| sum + term).unwrap(), base).with_precision(bits).value()
}

fn rounded(value: &Real) -> f64 {
    value.to_f64().value()
}

/// A positive definite matrix as LDLᵀ. Row i holds that of L, and then dᵢ.
struct Factored(Vec<Vec<Real>>);

impl Factored {
    fn new(order: usize, entry: impl Fn(usize, usize) -> Real) -> Self {
        let mut factored = Self(Vec::new());
        for i in 0..order {
            let scaled = factored.forward((0..i).map(|j| entry(i, j)).collect());
            let mut row = factored.divided(&scaled);
            row.push(entry(i, i) - dot(&row, &scaled));
            factored.0.push(row);
        }
        factored
    }

    fn forward(&self, mut v: Vec<Real>) -> Vec<Real> {
        for i in 0..v.len() {
            v[i] = &v[i] - dot(&self.0[i], &v[..i]);
        }
        v
    }

    fn divided(&self, v: &[Real]) -> Vec<Real> {
        v.iter().enumerate().map(|(i, v)| v / &self.0[i][i]).collect()
    }

    fn solve(&self, v: Vec<Real>) -> Vec<Real> {
        let mut v = self.divided(&self.forward(v));
        for i in (0..v.len()).rev() {
            v[i] = &v[i] - dot(self.0[i + 1..].iter().map(|row| &row[i]), &v[i + 1..]);
        }
        v
    }

    fn determinant(&self) -> Real {
        self.0.iter().enumerate().fold(Real::ONE, |product, (i, row)| product * &row[i])
    }
}

pub struct Statistics {
    problem: Ridged,
    bits: usize,
    /// The rows of A, each with a last entry of 1 for an intercept, and of L.
    rows: Vec<Vec<Real>>,
    root: Array2<Real>,
    /// The lower triangles of AᵀWA and of M = LᵀL.
    terms: Vec<Vec<[Real; 2]>>,
    hessian: Factored,
    /// (AᵀWA + λM)⁻¹ times each row.
    solved: Vec<Vec<Real>>,
    /// x − x₀ and then the intercept.
    step: Vec<Real>,
    residuals: Vec<Real>,
}

impl Statistics {
    /// 384 bits leave 30 digits at κ = 10⁴⁰. λ must be positive unless A has full rank.
    pub fn new(problem: &Ridged) -> Self {
        Self::with_bits(problem, 384)
    }

    pub fn with_bits(problem: &Ridged, bits: usize) -> Self {
        let real = |value: f64| Real::try_from(value).unwrap().with_precision(bits).value();
        let ones = Array2::ones((problem.a.nrows(), usize::from(problem.has_intercept)));
        let rows = ndarray::concatenate![Axis(1), problem.a, ones].mapv(real);
        let rows: Vec<Vec<Real>> = rows.outer_iter().map(|row| row.to_vec()).collect();
        let (root, prior) = (problem.root.mapv(real), problem.prior.mapv(real));
        let mut all = Self {
            problem: problem.clone(),
            bits,
            residuals: rows.iter().zip(&problem.y).map(|(row, &y)| real(y) - dot(row, &prior)).collect(),
            terms: Vec::new(),
            hessian: Factored(Vec::new()),
            solved: Vec::new(),
            step: Vec::new(),
            rows,
            root,
        };
        all.terms = all.terms();
        all.hessian = all.factored(&real(problem.lambda));
        all.solved = all.rows.iter().map(|row| all.hessian.solve(row.clone())).collect();
        let weighted = all.weighted(&all.residuals);
        all.step =
            (0..all.hessian.0.len()).map(|j| dot(all.solved.iter().map(|row| &row[j]), &weighted)).collect();
        all.residuals = all.residuals.iter().zip(&all.rows).map(|(y, row)| y - dot(row, &all.step)).collect();
        all
    }

    fn real(&self, value: f64) -> Real {
        Real::try_from(value).unwrap().with_precision(self.bits).value()
    }

    fn weighted<'r>(&self, column: impl IntoIterator<Item = &'r Real>) -> Vec<Real> {
        column
            .into_iter()
            .zip(&self.problem.weights)
            .map(|(entry, &weight)| entry * self.real(weight))
            .collect()
    }

    fn terms(&self) -> Vec<Vec<[Real; 2]>> {
        let row = |i: usize| {
            let weighted = self.weighted(self.rows.iter().map(|row| &row[i]));
            let entry = |j: usize| {
                let penalty = if i < self.root.ncols() {
                    dot(self.root.column(i), self.root.column(j))
                } else {
                    Real::ZERO
                };
                [dot(&weighted, self.rows.iter().map(|row| &row[j])), penalty]
            };
            (0..=i).map(entry).collect()
        };
        (0..self.rows[0].len()).map(row).collect()
    }

    fn factored(&self, lambda: &Real) -> Factored {
        Factored::new(self.terms.len(), |i, j| &self.terms[i][j][0] + lambda * &self.terms[i][j][1])
    }

    /// An entry of I − H.
    fn annihilator(&self, i: usize, j: usize) -> Real {
        self.real(f64::from(i == j))
            - dot(&self.rows[i], &self.solved[j]) * self.real(self.problem.weights[j])
    }

    fn live(&self) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(|&i| self.problem.weights[i] > 0.0)
    }

    pub fn x(&self) -> Array1<f64> {
        self.step
            .iter()
            .zip(&self.problem.prior)
            .map(|(step, &x0)| rounded(&(step + self.real(x0))))
            .collect()
    }

    pub fn leverages(&self) -> Array1<f64> {
        (0..self.rows.len())
            .map(|i| rounded(&dot(&self.rows[i], &self.solved[i])) * self.problem.weights[i])
            .collect()
    }

    /// m − tr H.
    pub fn rows_left(&self) -> f64 {
        self.live().map(|i| rounded(&self.annihilator(i, i))).sum()
    }

    pub fn residual_norm(&self) -> f64 {
        rounded(&dot(&self.weighted(&self.residuals), &self.residuals)).sqrt()
    }

    pub fn penalty_norm(&self) -> f64 {
        self.root.outer_iter().fold(0.0, |norm, row| norm.hypot(rounded(&dot(row, &self.step))))
    }

    pub fn gcv(&self) -> f64 {
        self.live().count() as f64 * (self.residual_norm() / self.rows_left()).powi(2)
    }

    /// Wahba's GML. The product of the 1 + γ²/λ is a ratio of determinants, against a λ beyond every γ².
    pub fn reml(&self) -> f64 {
        let (lambda, huge) = (
            self.problem.lambda,
            self.real(self.problem.lambda.max(1.0)) * self.real(2.0_f64.powi(self.bits as i32 / 3)),
        );
        let [far, farther] =
            [1.0, 2.0].map(|factor| self.factored(&(&huge * self.real(factor))).determinant());
        let rank = rounded(&(farther / &far).ln()) / std::f64::consts::LN_2;
        let log = rounded(
            &((self.hessian.determinant() / far).ln()
                + (huge / self.real(lambda)).ln() * self.real(rank.round())),
        );
        let contrasts = (self.live().count() + rank.round() as usize - self.step.len()) as f64;
        (self.residual_norm().powi(2) + lambda * self.penalty_norm().powi(2)) / contrasts
            * (log / contrasts).exp()
    }

    /// Each y less its prediction from the other folds, by the formula of Sherman, Morrison and Woodbury.
    pub fn held_out(&self, fold: impl Fn(usize) -> usize) -> Array1<f64> {
        let mut errors: Array1<f64> = self.residuals.iter().map(rounded).collect();
        for label in self.live().map(&fold).collect::<std::collections::BTreeSet<_>>() {
            let rows: Vec<usize> = self.live().filter(|&i| fold(i) == label).collect();
            let weight = |i: usize| self.real(self.problem.weights[rows[i]]);
            let matrix = Factored::new(rows.len(), |i, j| weight(i) * self.annihilator(rows[i], rows[j]));
            let solved =
                matrix.solve((0..rows.len()).map(|i| weight(i) * &self.residuals[rows[i]]).collect());
            rows.iter().zip(&solved).for_each(|(&i, error)| errors[i] = rounded(error));
        }
        errors
    }

    pub fn cross_validation(&self, fold: impl Fn(usize) -> usize) -> f64 {
        self.held_out(fold).pow2().dot(&self.problem.weights) / self.live().count() as f64
    }

    pub fn noise(&self) -> f64 {
        self.residual_norm() / self.rows_left().sqrt()
    }

    /// Of the coefficients, and then of any intercept.
    pub fn standard_errors(&self) -> Array1<f64> {
        let column = |j: usize| self.solved.iter().map(move |row| &row[j]);
        (0..self.step.len())
            .map(|j| rounded(&dot(&self.weighted(column(j)), column(j))).sqrt())
            .collect::<Array1<f64>>()
            * self.noise()
    }

    /// The deviation of a new y about its prediction, at each row of `a`.
    pub fn predictive_deviations(&self, a: &ArrayRef2<f64>) -> Array1<f64> {
        let deviation = |row: &ArrayRef1<f64>| {
            let row: Vec<Real> =
                row.iter().chain([&1.0]).take(self.step.len()).map(|&entry| self.real(entry)).collect();
            let known = self.rows.iter().position(|own| *own == row).map(|i| self.solved[i].clone());
            (1.0 + rounded(&dot(&row, &known.unwrap_or_else(|| self.hessian.solve(row.clone()))))).sqrt()
        };
        a.outer_iter().map(|row| deviation(&row) * self.noise()).collect()
    }
}
