//! The penalty's part of the scaled equations: Λ = μ·T·M·T, with T a diagonal of powers of two, times any
//! scales of the penalty itself.

use ndarray::{Array1, Array2, ArrayRef1, ArrayView2, Axis, ShapeBuilder, Zip};

use super::{Differences, Form};
use crate::backend::Backend;
use crate::error::Result;
use crate::kernel::scaling::{MAX_EXPONENT, max_abs, split, times_power_of_two};
use crate::kernel::{Precision, RealMatrix, Scaled, Stack, Visit, Wide};

#[derive(Clone)]
pub(crate) struct Term<'a> {
    shape: Shape<'a>,
    factor: f64,
    scale: Vec<f64>,
    /// The factors near 1 in `scale`, if it is not only powers of two.
    significands: Option<Vec<f64>>,
}

#[derive(Clone)]
enum Shape<'a> {
    /// The entries of Λ itself.
    Diagonal(Vec<Wide>),
    NormOf(RealMatrix<'a>),
    Quadratic(RealMatrix<'a>),
    Difference(Differences),
}

impl<'a> Term<'a> {
    /// Λ for μ = `factor` and Tⱼ = 2^`exponents[j]`.
    pub(crate) fn new(form: Form<'a>, factor: f64, exponents: &[i32]) -> Self {
        let shape = match form {
            Form::Scaled(penalty, scales) => {
                let (significands, shifts): (Vec<f64>, Vec<i32>) =
                    scales.iter().map(|&scale| split(scale)).unzip();
                let exponents: Vec<i32> = exponents.iter().zip(shifts).map(|(e, shift)| e + shift).collect();
                let term = Self::new(penalty.form(), factor, &exponents);
                let scale = term
                    .scale
                    .iter()
                    .zip(&significands)
                    .map(|(power, significand)| power * significand)
                    .collect();
                return Self { scale, significands: Some(significands), ..term };
            }
            Form::Reciprocal(w) => {
                let entry = |(&w, &e): (&f64, &i32)| {
                    // A row without weight takes no part; this pins its unknown at zero.
                    if w == 0.0 {
                        return Wide::from(1.0);
                    }
                    let (near_one, shift) = split(w);
                    (Wide::reciprocal(near_one) * factor).times_power_of_two(2 * e - shift)
                };
                Shape::Diagonal(w.to_array().iter().zip(exponents).map(entry).collect())
            }
            _ if factor == 0.0 => Shape::Diagonal(vec![Wide::default(); exponents.len()]),
            Form::Identity => {
                Shape::Diagonal(exponents.iter().map(|e| times_power_of_two(factor, 2 * e).into()).collect())
            }
            Form::Diagonal(d) => {
                let entry = |(&d, &e): (&f64, &i32)| Wide::from(times_power_of_two(d, 2 * e)) * factor;
                Shape::Diagonal(d.to_array().iter().zip(exponents).map(entry).collect())
            }
            Form::NormOf(l) => Shape::NormOf(l),
            Form::Quadratic(m) => Shape::Quadratic(m),
            Form::Difference(differences) => Shape::Difference(differences),
        };
        let scale = exponents.iter().map(|&e| times_power_of_two(1.0, e.min(MAX_EXPONENT))).collect();
        Self { shape, factor, scale, significands: None }
    }

    pub(crate) fn is_diagonal(&self) -> bool {
        matches!(self.shape, Shape::Diagonal(_))
    }

    /// The entries of Λ, if it is diagonal.
    pub(crate) fn diagonal(&self) -> Option<Vec<f64>> {
        match &self.shape {
            Shape::Diagonal(entries) => Some(entries.iter().map(|entry| entry.rounded()).collect()),
            _ => None,
        }
    }

    /// Whether [`root`](Self::root) is as accurate as the entries of a matrix, and not only of its
    /// square.
    pub(crate) fn has_exact_root(&self) -> bool {
        !matches!(self.shape, Shape::Quadratic(_))
    }

    fn right_scaled(&self, matrix: RealMatrix<'a>) -> Scaled<'_> {
        Scaled { matrix, row_scale: None, column_scale: Some(&self.scale) }
    }

    fn both_scaled(&self, matrix: RealMatrix<'a>) -> Scaled<'_> {
        Scaled { row_scale: Some(&self.scale), ..self.right_scaled(matrix) }
    }

    fn stack(&self, l: RealMatrix<'a>) -> Stack<'_> {
        Stack { matrix: l, column_scale: Some(&self.scale), targets: None, row_scale: None }
    }

    /// Λ·`vectors`, from the caller's own arrays.
    pub(crate) fn times(&self, vectors: ArrayView2<'_, Wide>, precision: Precision) -> Array2<Wide> {
        if let Some(significands) = &self.significands {
            // Only powers of two scale the entries of a matrix exactly, so the rest acts on the vectors.
            let scale =
                self.scale.iter().zip(significands).map(|(scale, significand)| scale / significand).collect();
            let scaled = |v: ArrayView2<'_, Wide>| {
                Array2::from_shape_fn(v.dim().f(), |(j, k)| v[(j, k)] * significands[j])
            };
            let powers = Self { shape: self.shape.clone(), scale, significands: None, ..*self };
            return scaled(powers.times(scaled(vectors).view(), precision).view());
        }
        let mut out = Array2::default(vectors.dim().f());
        match self.shape {
            Shape::Diagonal(ref entries) => {
                Zip::indexed(&mut out).and(vectors).for_each(|(i, _), out, &v| *out = v * entries[i]);
                return out;
            }
            Shape::NormOf(l) => {
                let l = self.right_scaled(l);
                out = l.t().times(l.times(vectors, precision).view(), precision);
            }
            // The form sees only the Hermitian part of M.
            Shape::Quadratic(m) => {
                let m = self.both_scaled(m);
                out = m.times(vectors, precision);
                out.zip_mut_with(&m.t().times(vectors, precision), |a, &b| *a = (*a + b) * 0.5);
            }
            Shape::Difference(matrix) => {
                let n = vectors.nrows();
                for (vector, mut out) in vectors.columns().into_iter().zip(out.columns_mut()) {
                    let mut differences = vec![Wide::default(); matrix.rows(n)];
                    matrix.for_each_entry(n, |i, j, value| {
                        differences[i] += vector[j] * (value * self.scale[j]);
                    });
                    matrix.for_each_entry(n, |i, j, value| {
                        out[j] += differences[i] * (value * self.scale[j]);
                    });
                }
            }
        }
        out.mapv_into(|value| value * self.factor)
    }

    pub(crate) fn times_vector(&self, vector: &ArrayRef1<f64>) -> Array1<f64> {
        let product = self.times(vector.mapv(Wide::from).insert_axis(Axis(1)).view(), Precision::Two);
        product.column(0).mapv(Wide::rounded)
    }

    /// xᵀΛx.
    pub(crate) fn value(&self, x: &ArrayRef1<f64>) -> f64 {
        self.times_vector(x).dot(x)
    }

    /// `matrix` += Λ.
    pub(crate) fn add_to(&self, matrix: &mut Array2<f64>) {
        match self.shape {
            Shape::Diagonal(ref entries) => {
                matrix.diag_mut().iter_mut().zip(entries).for_each(|(sum, entry)| *sum += entry.rounded());
            }
            Shape::NormOf(l) => matrix.scaled_add(self.factor, &self.stack(l).gram().matrix),
            Shape::Quadratic(m) => {
                let m = self.both_scaled(m).to_array();
                Zip::from(matrix)
                    .and(&m)
                    .and(m.t())
                    .for_each(|sum, a, b| *sum += self.factor * (a + b) / 2.0);
            }
            Shape::Difference(differences) => {
                let (mut row, mut current) = (Vec::new(), 0);
                differences.for_each_entry(matrix.nrows(), |i, j, value| {
                    if std::mem::replace(&mut current, i) != i {
                        row.clear();
                    }
                    let value = value * self.scale[j];
                    row.push((j, value));
                    for &(k, other) in &row {
                        matrix[(j, k)] += self.factor * value * other;
                        matrix[(k, j)] = matrix[(j, k)];
                    }
                });
            }
        }
    }

    /// The rows of the F, with FᵀF = Λ, that the penalty was given as. xᴴMx has none.
    pub(crate) fn root_rows(&self) -> usize {
        match self.shape {
            Shape::Diagonal(_) => self.scale.len(),
            Shape::NormOf(l) => l.nrows(),
            Shape::Quadratic(_) => 0,
            Shape::Difference(differences) => differences.rows(self.scale.len()),
        }
    }

    pub(crate) fn for_each_root_entry(&self, visit: Visit<'_>) {
        let root = self.factor.sqrt();
        match self.shape {
            Shape::Diagonal(ref entries) => {
                entries.iter().enumerate().for_each(|(j, entry)| visit(j, j, entry.rounded().sqrt()))
            }
            Shape::NormOf(l) => self.right_scaled(l).for_each_entry(|i, j, value| visit(i, j, value * root)),
            Shape::Quadratic(_) => {}
            Shape::Difference(differences) => differences
                .for_each_entry(self.scale.len(), |i, j, value| visit(i, j, value * self.scale[j] * root)),
        }
    }

    /// The entries of Λ itself, where it has no such F.
    #[cfg(feature = "sparse")]
    pub(crate) fn for_each_quadratic_entry(&self, visit: Visit<'_>) {
        if let Shape::Quadratic(m) = self.shape {
            self.both_scaled(m).for_each_entry(|i, j, value| visit(i, j, value * self.factor));
        }
    }

    /// A square F with FᵀF = Λ, or `None` if Λ is indefinite beyond the rounding of its input.
    pub(crate) fn root(&self, backend: Backend) -> Result<Option<Array2<f64>>> {
        let n = self.scale.len();
        let mut root = Array2::zeros((n, n).f());
        match self.shape {
            Shape::Diagonal(_) => {
                self.add_to(&mut root);
                root.diag_mut().mapv_inplace(f64::sqrt);
            }
            Shape::NormOf(l) => root = backend.tall_triangle(&self.stack(l)) * self.factor.sqrt(),
            Shape::Difference(differences) => {
                root = Array2::zeros((differences.rows(n).max(n), n).f());
                self.for_each_root_entry(&mut |i, j, value| root[(i, j)] = value);
                if root.nrows() > n {
                    root = backend.triangle(root, n, true);
                }
            }
            Shape::Quadratic(m) => {
                self.add_to(&mut root);
                return semidefinite_root(root, m.epsilon(), backend);
            }
        }
        Ok(Some(root))
    }
}

fn semidefinite_root(matrix: Array2<f64>, epsilon: f64, backend: Backend) -> Result<Option<Array2<f64>>> {
    if let Ok(triangle) = backend.cholesky(matrix.clone()) {
        return Ok(Some(triangle));
    }
    let pairs = backend.eigh(matrix)?;
    let rounding = epsilon * max_abs(&pairs.values) * (16 + pairs.values.len()) as f64;
    let roots = pairs.values.mapv(|value| value.max(0.0).sqrt());
    Ok((pairs.values[0] >= -rounding).then(|| (pairs.vectors * roots).reversed_axes()))
}
