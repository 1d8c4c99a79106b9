//! Complex matrices in 2,048-bit arithmetic: the reference for every accuracy test.

use dashu_float::FBig;
use dashu_float::round::mode::HalfEven;
use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, Axis};
use num_complex::Complex64;

use super::Element;

type Real = FBig<HalfEven>;

fn real(value: f64) -> Real {
    Real::try_from(value).unwrap().with_precision(2048).value()
}

#[derive(Clone)]
struct Number(Real, Real);

impl Number {
    fn is_zero(&self) -> bool {
        self.0 == Real::ZERO && self.1 == Real::ZERO
    }

    fn add_product(&mut self, a: &Self, b: &Self) {
        if a.is_zero() || b.is_zero() {
            return;
        }
        self.0 += &a.0 * &b.0;
        if a.1 != Real::ZERO || b.1 != Real::ZERO {
            self.0 -= &a.1 * &b.1;
            self.1 += &a.0 * &b.1 + &a.1 * &b.0;
        }
    }

    fn times(&self, other: &Self) -> Self {
        let mut product = Self(real(0.0), real(0.0));
        product.add_product(self, other);
        product
    }

    fn norm_sqr(&self) -> Real {
        self.0.sqr() + self.1.sqr()
    }
}

#[derive(Clone)]
pub struct Exact(Array2<Number>);

impl Exact {
    pub fn new<T: Element>(matrix: &ArrayRef2<T>) -> Self {
        Self(matrix.map(|value| Number(real(value.widen().re), real(value.widen().im))))
    }

    pub fn column<T: Element>(vector: &ArrayRef1<T>) -> Self {
        Self::new(&vector.view().insert_axis(Axis(1)))
    }

    pub fn identity(n: usize) -> Self {
        Self::new(&Array2::<f64>::eye(n))
    }

    pub fn adjoint(&self) -> Self {
        Self(self.0.t().map(|z| Number(z.0.clone(), -&z.1)))
    }

    pub fn dot(&self, other: &Self) -> Self {
        Self(Array2::from_shape_fn((self.0.nrows(), other.0.ncols()), |(i, j)| {
            let mut sum = Number(real(0.0), real(0.0));
            self.0.row(i).iter().zip(other.0.column(j)).for_each(|(a, b)| sum.add_product(a, b));
            sum
        }))
    }

    pub fn kronecker(&self, other: &Self) -> Self {
        let (m, n) = other.0.dim();
        let entry = |(i, j): (usize, usize)| self.0[(i / m, j / n)].times(&other.0[(i % m, j % n)]);
        Self(Array2::from_shape_fn((self.0.nrows() * m, self.0.ncols() * n), entry))
    }

    /// Multiplies row `i` by `factor(i)`.
    pub fn scaled(&self, factor: impl Fn(usize) -> f64) -> Self {
        let entry = |(i, j)| Number(real(factor(i)), real(0.0)).times(&self.0[(i, j)]);
        Self(Array2::from_shape_fn(self.0.dim(), entry))
    }

    /// `self` + `factor`·`other`.
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        let factor = Number(real(factor), real(0.0));
        self.0.zip_mut_with(&other.0, |sum, term| sum.add_product(&factor, term));
        self
    }

    /// Gaussian elimination, then back substitution.
    pub fn solve(self, right: &Self) -> Self {
        let mut rows: Vec<Vec<Number>> = self
            .0
            .rows()
            .into_iter()
            .zip(right.0.rows())
            .map(|(a, b)| a.iter().chain(b).cloned().collect())
            .collect();
        let n = rows.len();
        let eliminate = |row: &mut Vec<Number>, pivot: &[Number], k: usize| {
            let factor = Number(-&row[k].0, -&row[k].1);
            for (entry, term) in row.iter_mut().zip(pivot).skip(k) {
                entry.add_product(&factor, term);
            }
            row[k] = Number(real(0.0), real(0.0));
        };
        for k in 0..n {
            let largest = (k..n).max_by_key(|&i| rows[i][k].norm_sqr()).unwrap();
            rows.swap(k, largest);
            let size = rows[k][k].norm_sqr();
            let reciprocal = Number(&rows[k][k].0 / &size, -&rows[k][k].1 / &size);
            rows[k] = rows[k].iter().map(|entry| entry.times(&reciprocal)).collect();
            let (done, rest) = rows.split_at_mut(k + 1);
            rest.iter_mut().for_each(|row| eliminate(row, &done[k], k));
        }
        for k in (0..n).rev() {
            let (rest, done) = rows.split_at_mut(k);
            rest.iter_mut().for_each(|row| eliminate(row, &done[0], k));
        }
        Self(Array2::from_shape_fn(right.0.dim(), |(i, j)| rows[i][n + j].clone()))
    }

    fn norm_sqr(&self) -> Real {
        self.0.iter().fold(real(0.0), |sum, z| sum + z.norm_sqr())
    }

    /// log₂ of the Frobenius norm, which need not fit an `f64`.
    fn log_norm(&self) -> f64 {
        let square = self.norm_sqr();
        if square == Real::ZERO {
            return f64::NEG_INFINITY;
        }
        let exponent = square.repr().exponent() + square.repr().digits() as isize;
        (exponent as f64 + (square >> exponent).to_f64().value().log2()) / 2.0
    }

    /// Gelfand's formula ρ = lim ‖Qᵏ‖^(1/k), at k = 2³².
    pub fn spectral_radius(&self) -> f64 {
        ((0..32).fold(self.clone(), |power, _| power.dot(&power)).log_norm() / 2.0_f64.powi(32)).exp2()
    }

    /// The condition number in the Frobenius norm, after row i is multiplied by `rows(i)` and column j by
    /// `columns(j)`.
    pub fn condition(&self, rows: impl Fn(usize) -> f64, columns: impl Fn(usize) -> f64) -> f64 {
        let scaled = self.scaled(rows).adjoint().scaled(columns);
        if scaled.log_norm() == f64::NEG_INFINITY {
            return f64::INFINITY;
        }
        // The shift is far below any entry, and keeps a singular matrix from dividing by zero.
        let identity = Self::identity(self.0.nrows());
        (scaled.log_norm() + scaled.plus(1e-300, &identity).solve(&identity).log_norm()).exp2()
    }

    /// ‖x − self‖/‖self‖.
    pub fn error_of<T: Element>(&self, x: &ArrayRef1<T>) -> f64 {
        let distance = Self::column(x).plus(-1.0, self).norm_sqr();
        if distance == Real::ZERO { 0.0 } else { (distance / self.norm_sqr()).to_f64().value().sqrt() }
    }

    pub fn to_matrix(&self) -> Array2<Complex64> {
        self.rounded().into_shape_with_order(self.0.dim()).unwrap()
    }

    pub fn rounded(&self) -> Array1<Complex64> {
        self.0.iter().map(|z| Complex64::new(z.0.to_f64().value(), z.1.to_f64().value())).collect()
    }
}

/// The ridge solution, from the smaller of the two equivalent systems.
pub fn ridge<T: Element>(a: &ArrayRef2<T>, y: &ArrayRef1<T>, lambda: f64) -> Exact {
    let ((m, n), a, y) = (a.dim(), Exact::new(a), Exact::column(y));
    let adjoint = a.adjoint();
    let shift = shift(Exact::identity(m.min(n)), lambda);
    if m >= n {
        adjoint.dot(&a).plus(1.0, &shift).solve(&adjoint.dot(&y))
    } else {
        adjoint.dot(&a.dot(&adjoint).plus(1.0, &shift).solve(&y))
    }
}

/// λM, where 10⁻²⁰⁰ stands for the limit λ → 0.
pub fn shift(penalty: Exact, lambda: f64) -> Exact {
    penalty.scaled(|_| if lambda == 0.0 { 1e-200 } else { lambda })
}

/// The x with (A + λL)x = y.
pub fn shifted<T: Element>(a: &ArrayRef2<T>, l: &ArrayRef2<T>, y: &ArrayRef1<T>, lambda: f64) -> Exact {
    Exact::new(a).plus(lambda, &Exact::new(l)).solve(&Exact::column(y))
}
