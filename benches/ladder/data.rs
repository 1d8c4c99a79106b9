//! The inputs at each size, with the work and the memory that a solve on them needs.

use ndarray::{Array1, Array2, ShapeBuilder};
use ndarray_tikhonov::Operand;
use ndarray_tikhonov::sprs::{CsMat, TriMat};
use num_complex::Complex64;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// The entries in each row of a sparse matrix.
const ROW_ENTRIES: usize = 7;
/// The vectors of each length that an iteration or a banded factor needs beside the input.
const WORK_VECTORS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Dense, with 32 columns.
    Tall,
    /// Dense, with twice as many rows as columns.
    Square,
    /// Dense, with 64 rows.
    Wide,
    /// Dense and positive definite.
    Kernel,
    /// Sparse, with entries in random columns and four times as many rows as columns.
    Scattered,
    /// Sparse and positive definite: a blur of a signal.
    Banded,
    /// No matrix, and y is a signal.
    Series,
    /// No matrix, and y is an image.
    Image,
}

impl Shape {
    pub fn is_dense(self) -> bool {
        matches!(self, Self::Tall | Self::Square | Self::Wide | Self::Kernel)
    }

    fn dim(self, doublings: u32) -> (usize, usize) {
        let scale = 1 << doublings;
        match self {
            Self::Tall => (96 * scale, 32),
            Self::Square => (24 * scale, 12 * scale),
            Self::Wide => (64, 96 * scale),
            Self::Kernel | Self::Image => (12 * scale, 12 * scale),
            Self::Scattered => (96 * scale, 24 * scale),
            Self::Banded => (48 * scale, 48 * scale),
            Self::Series => (48 * scale, 1),
        }
    }

    pub fn entries(self, doublings: u32) -> usize {
        let (rows, columns) = self.dim(doublings);
        rows * if matches!(self, Self::Scattered | Self::Banded) { ROW_ENTRIES } else { columns }
    }
}

pub struct Data {
    shape: Shape,
    doublings: u32,
    /// For `Series` and `Image` it holds y.
    pub dense: Array2<f64>,
    /// The same matrix in single precision, and with each entry times a phase.
    pub single: Array2<f32>,
    pub complex: Array2<Complex64>,
    sparse: Option<CsMat<f64>>,
    pub y: Array1<f64>,
    pub counts: Array1<f64>,
    pub signs: Array1<f64>,
    pub labels: Array1<usize>,
    /// Between ½ and 2.
    pub per_row: Array1<f64>,
    pub per_column: Array1<f64>,
}

impl Data {
    pub fn new(shape: Shape, doublings: u32, is_by_columns: bool) -> Self {
        let (m, n) = shape.dim(doublings);
        let mut rng = StdRng::seed_from_u64(0);
        let mut noise = || rng.random_range(-1.0..1.0);
        let bump = |distance: f64| (-distance * distance).exp();
        let wave = |i: usize, length: usize| (9.0 * i as f64 / length as f64).sin();
        let layout = (m, n).set_f(is_by_columns);
        let dense = match shape {
            Shape::Scattered | Shape::Banded => Array2::zeros((0, 0)),
            Shape::Kernel => {
                Array2::from_shape_fn(layout, |(i, j)| (-10.0 * i.abs_diff(j) as f64 / n as f64).exp())
            }
            Shape::Series | Shape::Image => {
                Array2::from_shape_fn(layout, |(i, j)| 1.0 + wave(i, m) * wave(j + 1, n) + 0.1 * noise())
            }
            _ => Array2::from_shape_simple_fn(layout, &mut noise),
        };
        let sparse = dense.is_empty().then(|| {
            let mut entries = TriMat::new((m, n));
            for i in 0..m {
                for j in i.saturating_sub(ROW_ENTRIES / 2)..m.min(i + ROW_ENTRIES / 2 + 1) {
                    match shape {
                        Shape::Banded => entries.add_triplet(i, j, bump(i.abs_diff(j) as f64 / 1.3)),
                        _ => entries.add_triplet(i, (noise().abs() * n as f64) as usize % n, noise()),
                    }
                }
            }
            entries.to_csr()
        });
        let truth = Array1::from_shape_fn(n, |j| wave(j, n));
        let signal = match &sparse {
            Some(sparse) => sparse * &truth,
            None if shape == Shape::Series => dense.column(0).to_owned(),
            None => dense.dot(&truth),
        };
        let spread = signal.std(0.0);
        let y = signal.mapv(|value| value / spread + 0.5 * noise());
        Self {
            shape,
            doublings,
            single: dense.mapv(|entry| entry as f32),
            complex: dense.mapv(|entry| entry * Complex64::new(0.8, 0.6_f64.copysign(entry))),
            dense,
            sparse,
            counts: y.mapv(|y| (0.5 * y + 1.0).exp().round()),
            signs: y.mapv(|y| f64::from(y + 2.0 * noise() > 0.0)),
            labels: y.mapv(|y| (y + 2.0 * noise() + 1.5).clamp(0.0, 2.0) as usize),
            y,
            per_row: Array1::from_shape_simple_fn(m, || noise().exp2()),
            per_column: Array1::from_shape_simple_fn(n, || noise().exp2()),
        }
    }

    pub fn a(&self) -> Operand<'_, f64> {
        self.sparse.as_ref().map_or_else(|| (&self.dense).into(), Into::into)
    }

    pub fn dim(&self) -> (usize, usize) {
        self.shape.dim(self.doublings)
    }

    /// The order of the dense factor that a solve needs.
    fn order(&self) -> usize {
        if self.shape.is_dense() { self.dim().0.min(self.dim().1) } else { 0 }
    }

    /// Multiply-adds, up to a constant.
    pub fn work(&self) -> f64 {
        (self.shape.entries(self.doublings) * self.order().max(1)) as f64
    }

    /// Those of the matrix, or of y if there is none. A sparse entry has an index too.
    pub fn bytes(&self) -> usize {
        self.shape.entries(self.doublings) * if self.sparse.is_some() { 16 } else { 8 }
    }

    /// The input, a Gram matrix and its factor, and some vectors.
    pub fn needed_bytes(&self) -> usize {
        let (m, n) = self.dim();
        let vector_entries = if self.shape == Shape::Image { m * n } else { m + n };
        self.bytes() + 8 * (2 * self.order().pow(2) + WORK_VECTORS * vector_entries)
    }
}
