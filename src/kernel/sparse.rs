//! A sparse matrix times vectors, in two or three words. Centring is a term of rank one, so it fills nothing.

use std::array::from_fn;

use num_complex::Complex64;
use pulp::Arch;

use super::precision::Precision;
use super::product::{ScaledMatrix, factor};
use super::simd::Level;
use crate::matrix::{Pattern, Storage};
use crate::prelude::*;
use crate::scalar::View;

impl ScaledMatrix<'_> {
    /// `out += self · vectors`.
    pub fn add_sparse(
        &self,
        level: impl Level,
        precision: Precision,
        mut out: ArrayViewMut2<'_, TripleDouble>,
        vectors: ExtendedView<'_>,
    ) {
        let is_two_words = precision != Precision::TripleDouble;
        for (mut out, vector) in out.columns_mut().into_iter().zip(vectors.columns()) {
            let sums = match self.matrix.storage {
                Storage::Sparse(pattern, View::F64(values)) if is_two_words => {
                    real_product(level, *self, pattern, values, vector)
                }
                Storage::Sparse(pattern, View::F32(values)) if is_two_words => {
                    real_product(level, *self, pattern, values, vector)
                }
                Storage::Sparse(pattern, View::C64(values)) if is_two_words => {
                    complex_product(level, *self, pattern, values, vector)
                }
                _ => {
                    self.add_in_three_words(out, vector);
                    continue;
                }
            };
            for (out, TwoWords([high, low])) in out.iter_mut().zip(sums) {
                let sum = TripleDouble([high, low, 0.0]);
                *out = if out.0 == [0.0; 3] { sum } else { *out + sum };
            }
        }
    }

    fn add_in_three_words(
        &self,
        mut out: ndarray::ArrayViewMut1<'_, TripleDouble>,
        vector: ArrayView1<'_, TripleDouble>,
    ) {
        self.for_each_entry(|i, j, value| out[i] += vector[j] * value);
        if let Some((p, q)) = self.matrix.centring_factors(|mean| mean) {
            let terms = q.iter().enumerate().map(|(j, &q)| vector[j] * (q * factor(self.column_scale, j)));
            let along = terms.fold(TripleDouble::default(), |sum, term| sum - term);
            out.indexed_iter_mut().for_each(|(i, out)| *out += along * (p[i] * factor(self.row_scale, i)));
        }
    }
}

/// A double-double number, with the high word first.
#[derive(Clone, Copy, Default)]
pub(super) struct TwoWords(pub [f64; 2]);

impl TwoWords {
    /// Adds `entry`·(`high` + `low`). The low word grows with each term until the sum is
    /// [`carried`](Self::carried).
    #[inline(always)]
    pub fn plus(self, entry: f64, [high, low]: [f64; 2]) -> Self {
        let product = entry * high;
        let (sum, carry) = two_sum(self.0[0], product);
        Self([sum, self.0[1] + (carry + entry.mul_add(low, entry.mul_add(high, -product)))])
    }

    #[inline(always)]
    fn carried(self) -> Self {
        let high = self.0[0] + self.0[1];
        Self([high, self.0[1] - (high - self.0[0])])
    }
}

const LANES: usize = 4;

/// The high and the low words of several sums, which the compiler keeps in vectors.
#[derive(Clone, Copy, Default)]
struct Lanes([[f64; LANES]; 2]);

impl Lanes {
    #[inline(always)]
    fn map(mut self, change: impl Fn(usize, TwoWords) -> TwoWords) -> Self {
        for k in 0..LANES {
            TwoWords([self.0[0][k], self.0[1][k]]) = change(k, TwoWords([self.0[0][k], self.0[1][k]]));
        }
        self
    }

    #[inline(always)]
    fn plus(self, entries: [f64; LANES], [high, low]: [[f64; LANES]; 2]) -> Self {
        self.map(
            #[inline(always)]
            |k, sum| sum.plus(entries[k], [high[k], low[k]]),
        )
    }

    #[inline(always)]
    fn carried(self) -> Self {
        self.map(
            #[inline(always)]
            |_, sum| sum.carried(),
        )
    }

    #[inline(always)]
    fn total(self, mut sum: TwoWords) -> TwoWords {
        for k in 0..LANES {
            let (high, carry) = two_sum(sum.0[0], self.0[0][k]);
            sum = TwoWords([high, sum.0[1] + (carry + self.0[1][k])]);
        }
        TwoWords(two_sum(sum.0[0], sum.0[1]).into())
    }
}

/// Returns the dot product of `left` and `right`, in double-double.
pub(crate) fn extended_dot(left: &[TripleDouble], right: &[f64]) -> TripleDouble {
    let TwoWords([high, low]) = Arch::new().vectorize(
        #[inline(always)]
        move || {
            let ((left, other_left), (right, other_right)) =
                (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
            let (mut lanes, mut sum) = (Lanes::default(), TwoWords::default());
            for (left, &right) in left.iter().zip(right) {
                lanes = lanes.plus(right, [from_fn(|k| left[k].0[0]), from_fn(|k| left[k].0[1])]).carried();
            }
            for (left, &right) in other_left.iter().zip(other_right) {
                sum = sum.plus(right, [left.0[0], left.0[1]]);
            }
            lanes.total(sum)
        },
    );
    TripleDouble([high, low, 0.0])
}

/// Returns `scaled`·`vector` in double-double, for a real matrix with this `pattern` and these `values`.
fn real_product<T: Copy + Into<f64>>(
    level: impl Level,
    scaled: ScaledMatrix<'_>,
    pattern: Pattern<'_>,
    values: ArrayView2<'_, T>,
    vector: ArrayView1<'_, TripleDouble>,
) -> Vec<TwoWords> {
    let ScaledMatrix { matrix, row_scale, column_scale } = scaled;
    level.vectorize(
        #[inline(always)]
        move || {
            let x: Vec<[f64; 2]> = vector.iter().map(|x| [x.0[0], x.0[1] + x.0[2]]).collect();
            let mut sums = vec![TwoWords::default(); matrix.nrows()];
            let first = pattern.first_index();
            for (line, (indices, values)) in pattern.lines(values.view()).enumerate() {
                let ((whole, other_indices), (entries, other_values)) =
                    (indices.as_chunks::<LANES>(), values.as_chunks::<LANES>());
                let (whole, others) = (whole.iter().zip(entries), other_indices.iter().zip(other_values));
                if pattern.by_rows {
                    let mut lanes = Lanes::default();
                    let mut sum = TwoWords::default();
                    let outer = factor(row_scale, line);
                    let entry = |j: usize, value: T| value.into() * factor(column_scale, j - first) * outer;
                    for (count, (j, value)) in whole.enumerate() {
                        let x: [[f64; 2]; LANES] = from_fn(|k| x[j[k] - first]);
                        lanes = lanes.plus(
                            from_fn(|k| entry(j[k], value[k])),
                            [from_fn(|k| x[k][0]), from_fn(|k| x[k][1])],
                        );
                        lanes = if count % 16 == 15 { lanes.carried() } else { lanes };
                    }
                    for (&j, &value) in others {
                        sum = sum.plus(entry(j, value), x[j - first]);
                    }
                    sums[line] = if indices.len() < LANES { sum.carried() } else { lanes.total(sum) };
                } else {
                    let x = x[line];
                    let inner = factor(column_scale, line);
                    let entry = |i: usize, value: T| value.into() * inner * factor(row_scale, i - first);
                    // No line holds an index twice.
                    for (i, value) in whole {
                        let before: [TwoWords; LANES] = from_fn(|k| sums[i[k] - first]);
                        let before = Lanes([from_fn(|k| before[k].0[0]), from_fn(|k| before[k].0[1])]);
                        let Lanes([high, low]) = before
                            .plus(from_fn(|k| entry(i[k], value[k])), [[x[0]; LANES], [x[1]; LANES]])
                            .carried();
                        (0..LANES).for_each(|k| sums[i[k] - first] = TwoWords([high[k], low[k]]));
                    }
                    for (&i, &value) in others {
                        sums[i - first] = sums[i - first].plus(entry(i, value), x).carried();
                    }
                }
            }
            let Some(means) = matrix.means() else { return sums };
            // Centring subtracts pqᵀ, where one of the two holds the means and the other ones.
            let one = TripleDouble::from(1.0);
            let mut along = TwoWords::default();
            for (j, &x) in x.iter().enumerate() {
                let q = if matrix.is_transposed() { one } else { means[j] };
                let scale = -factor(column_scale, j);
                along = along.plus(q.0[0] * scale, x);
                along = TwoWords([along.0[0], along.0[1] + q.0[1] * scale * x[0]]).carried();
            }
            for (i, sum) in sums.iter_mut().enumerate() {
                let p = if matrix.is_transposed() { means[i] } else { one };
                let scale = factor(row_scale, i);
                let TwoWords([high, low]) = sum.plus(p.0[0] * scale, along.0);
                *sum = TwoWords(two_sum(high, low + p.0[1] * scale * along.0[0]).into());
            }
            sums
        },
    )
}

/// Returns the same product for complex entries, as their real 2×2 blocks. A complex matrix is never centred.
fn complex_product(
    level: impl Level,
    scaled: ScaledMatrix<'_>,
    pattern: Pattern<'_>,
    values: ArrayView2<'_, Complex64>,
    vector: ArrayView1<'_, TripleDouble>,
) -> Vec<TwoWords> {
    let ScaledMatrix { matrix, row_scale, column_scale } = scaled;
    level.vectorize(
        #[inline(always)]
        move || {
            let sign = if matrix.is_transposed() { -1.0 } else { 1.0 };
            let mut sums = vec![TwoWords::default(); matrix.nrows()];
            pattern.walk(
                values,
                #[inline(always)]
                |row, column, z| {
                    for (i, entries) in [(2 * row, [z.re, -sign * z.im]), (2 * row + 1, [sign * z.im, z.re])]
                    {
                        let mut sum = sums[i];
                        for (j, value) in (2 * column..).zip(entries) {
                            let TripleDouble([high, middle, low]) = vector[j];
                            sum = sum.plus(
                                value * factor(column_scale, j) * factor(row_scale, i),
                                [high, middle + low],
                            );
                        }
                        sums[i] = sum.carried();
                    }
                },
            );
            sums
        },
    )
}
