//! Matrix times vectors in double, double-double or triple-double precision, by error-free products and sums
//! (Ogita, Rump and Oishi 2005).

use std::ops::Range;

use pulp::{Arch, Simd};

use super::in_place::{LineTransform, VectorProduct};
use super::lane::add_term;
use super::pack::Panels;
use super::precision::{BLOCK, Precision};
use super::simd::{Level, TiledKernel, VECTORS};
use super::transform::EntryTransform;
use crate::prelude::*;

/// A matrix with its rows and columns scaled by powers of two, which is exact.
#[derive(Clone, Copy)]
pub(crate) struct ScaledMatrix<'a> {
    pub matrix: Matrix<'a>,
    pub row_scale: Option<&'a [f64]>,
    pub column_scale: Option<&'a [f64]>,
}

impl<'a> From<Matrix<'a>> for ScaledMatrix<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        Self { matrix, row_scale: None, column_scale: None }
    }
}

impl ScaledMatrix<'_> {
    pub fn t(self) -> Self {
        Self { matrix: self.matrix.t(), row_scale: self.column_scale, column_scale: self.row_scale }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        let row_scale = self.row_scale.map(|scale| &scale[rows.clone()]);
        Self { matrix: self.matrix.rows(rows), row_scale, ..self }
    }

    /// Returns a column-major copy.
    pub fn to_array(self) -> Array2<f64> {
        let mut out = Array2::zeros((self.matrix.nrows(), self.matrix.ncols()).f());
        self.copy_to(out.view_mut());
        out
    }

    pub fn copy_to(self, mut out: ArrayViewMut2<'_, f64>) {
        self.matrix.copy_to(out.view_mut());
        for (j, mut column) in out.columns_mut().into_iter().enumerate() {
            if let Some(scale) = self.column_scale {
                column *= scale[j];
            }
            if let Some(scale) = self.row_scale {
                column *= &ArrayView1::from(scale);
            }
        }
    }

    /// Returns the product with `vectors`, on as many threads as are worth using.
    pub fn times(self, vectors: ExtendedView<'_>, precision: Precision) -> Extended {
        let (m, k) = (self.matrix.nrows(), vectors.ncols());
        let mut out = Array2::default((m, k).f());
        let threads = threads::count(8.0 * m as f64 * vectors.len() as f64);
        let runs = threads::split(m, BLOCK, threads);
        let step = runs.first().map_or(1, |run| run.len());
        let parts = runs.into_iter().zip(out.axis_chunks_iter_mut(Axis(0), step)).collect();
        threads::map(parts, |(rows, out)| Multiplier::new(precision).add(out, self.rows(rows), vectors));
        out
    }
}

/// Multiplies on one thread, and keeps its buffers from one product to the next.
pub(crate) struct Multiplier {
    precision: Precision,
    packed: Vec<f64>,
    scratch: Vec<f64>,
}

impl Multiplier {
    pub fn new(precision: Precision) -> Self {
        Self { precision, packed: Vec::new(), scratch: Vec::new() }
    }

    /// `out += matrix · vectors`.
    pub fn add(
        &mut self,
        out: ArrayViewMut2<'_, TripleDouble>,
        matrix: ScaledMatrix<'_>,
        vectors: ExtendedView<'_>,
    ) {
        self.add_at(Arch::new(), out, matrix, vectors);
    }

    pub fn add_at(
        &mut self,
        level: impl Level,
        mut out: ArrayViewMut2<'_, TripleDouble>,
        matrix: ScaledMatrix<'_>,
        vectors: ExtendedView<'_>,
    ) {
        if matrix.matrix.is_sparse() {
            let lower_words = (1..self.precision.words()).map_while(|word| matrix.matrix.lower_word(word));
            for word in [matrix.matrix].into_iter().chain(lower_words) {
                ScaledMatrix { matrix: word, ..matrix }.add_sparse(
                    level,
                    self.precision,
                    out.view_mut(),
                    vectors,
                );
            }
            return;
        }
        for rows in threads::blocks(0..out.nrows(), BLOCK) {
            for columns in threads::blocks(0..vectors.nrows(), BLOCK) {
                let part = matrix.matrix.slice(rows.clone(), columns.clone());
                let row_scale = matrix.row_scale.map(|scale| &scale[rows.clone()]);
                let column_scale = matrix.column_scale.map(|scale| &scale[columns.clone()]);
                let stored = part.centred(None);
                let is_contiguous = stored.direct().is_none_or(|block| block.strides().contains(&1));
                if vectors.ncols() == 1 && is_contiguous && !part.has_lower_words() {
                    level.dispatch(VectorProduct {
                        out: out.slice_mut(s![rows.clone(), 0]),
                        block: stored.read(&mut self.scratch),
                        rows: LineTransform {
                            means: part.means().filter(|_| part.is_transposed()),
                            scale: row_scale,
                        },
                        columns: LineTransform {
                            means: part.means().filter(|_| !part.is_transposed()),
                            scale: column_scale,
                        },
                        vector: vectors.slice(s![columns, 0]),
                        precision: self.precision,
                    });
                    continue;
                }
                let has_lower_words = part.means().is_some() || part.has_lower_words();
                for word in 0..if has_lower_words { self.precision.words() } else { 1 } {
                    let block = match (word, part.means(), part.lower_word(word)) {
                        (0, ..) => part.read(&mut self.scratch),
                        (1, Some(_), _) => part.read_word::<1>(&mut self.scratch),
                        (_, Some(_), _) => part.read_word::<2>(&mut self.scratch),
                        (_, None, Some(lower)) => lower.read(&mut self.scratch),
                        (_, None, None) => break,
                    };
                    // Each lower word needs one word less of precision.
                    let precision = Precision::of_words(self.precision.words() - word);
                    level.run(BlockProduct {
                        out: out.slice_mut(s![rows.clone(), ..]),
                        block,
                        row_scale,
                        column_scale,
                        vectors: vectors.slice(s![columns.clone(), ..]),
                        packed: &mut self.packed,
                        precision,
                    });
                }
            }
        }
    }
}

struct BlockProduct<'a> {
    out: ArrayViewMut2<'a, TripleDouble>,
    block: ArrayView2<'a, f64>,
    row_scale: Option<&'a [f64]>,
    column_scale: Option<&'a [f64]>,
    vectors: ArrayView2<'a, TripleDouble>,
    packed: &'a mut Vec<f64>,
    precision: Precision,
}

impl TiledKernel for BlockProduct<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(mut self, simd: S) {
        let (height, depth) = self.block.dim();
        let mut panels = Panels::<f64, WIDTH>::new(self.packed, depth, height);
        let transform = EntryTransform {
            row_scale: self.column_scale,
            column_scale: self.row_scale,
            ..EntryTransform::NONE
        };
        panels.fill(simd, 0, self.block.t(), transform);
        for k in 0..self.vectors.ncols() {
            let vector = self.vectors.column(k);
            let vector = vector.as_standard_layout();
            let vector = vector.as_slice().expect("standard layout is contiguous");
            let mut out = self.out.column_mut(k);
            for rows in threads::blocks(0..height, WIDTH) {
                let panel = panels.panel(rows.start / WIDTH);
                let words = match self.precision {
                    Precision::Double => panel_product::<S, WIDTH, 1>(simd, panel, vector),
                    Precision::DoubleDouble => panel_product::<S, WIDTH, 2>(simd, panel, vector),
                    Precision::TripleDouble => panel_product::<S, WIDTH, 3>(simd, panel, vector),
                };
                for (lane, row) in rows.enumerate() {
                    out[row] += TripleDouble([words[0][lane], words[1][lane], words[2][lane]]);
                }
            }
        }
    }
}

#[inline(always)]
fn panel_product<S: Simd, const WIDTH: usize, const WORDS: usize>(
    simd: S,
    panel: &[[f64; WIDTH]],
    vector: &[TripleDouble],
) -> [[f64; WIDTH]; 3] {
    let mut sums = [[simd.splat_f64s(0.0); 3]; VECTORS];
    for (row, TripleDouble(factor)) in panel.iter().zip(vector) {
        let row = S::as_simd_f64s(row).0;
        let factor = [simd.splat_f64s(factor[0]), simd.splat_f64s(factor[1]), simd.splat_f64s(factor[2])];
        for (v, sum) in sums.iter_mut().enumerate() {
            add_term::<S, WORDS>(simd, sum, row[v], factor);
        }
    }
    let mut words = [[0.0; WIDTH]; 3];
    for (w, word) in words.iter_mut().enumerate() {
        for (v, out) in S::as_mut_simd_f64s(word).0.iter_mut().enumerate() {
            *out = sums[v][w];
        }
    }
    words
}

impl ScaledMatrix<'_> {
    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        self.matrix.for_each_entry(|i, j, value| {
            visit(i, j, value * factor(self.column_scale, j) * factor(self.row_scale, i));
        });
    }

    /// Returns the symmetric part of Xᵀ·`self`·X, formed in double-double and then rounded.
    pub fn congruence(self, x: &Array2<f64>) -> Array2<f64> {
        let image = self.times(x.mapv(TripleDouble::from).view(), Precision::DoubleDouble);
        let inner = ScaledMatrix::from(Matrix::dense(x.t())).times(image.view(), Precision::DoubleDouble);
        Array2::from_shape_fn(inner.dim(), |(i, j)| (inner[(i, j)] + inner[(j, i)]).rounded() / 2.0)
    }
}

pub(super) fn factor(scale: Option<&[f64]>, index: usize) -> f64 {
    scale.map_or(1.0, |scale| scale[index])
}
