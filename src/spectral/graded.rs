//! An SVD whose errors are relative to each column of the matrix, whatever their sizes.
//!
//! The errors of a standard SVD are relative to the largest singular value. So the small values are decomposed again,
//! level by level, which resolves those that are small only because their columns are small. Dependent columns are
//! removed first, because their rounding errors would appear as small singular values. For the perturbation theory see
//! Demmel and others, *Computing the singular value decomposition with high relative accuracy* (1999).

use ndarray::concatenate;

use crate::backend::{
    Backend, Interpolative, Pivoting, RANK_THRESHOLD, matmul, solve_upper, solve_upper_transposed, stacked,
};
use crate::prelude::*;

/// A level keeps the values down to this share of its largest, which then have 12 digits.
const LEVEL_SPAN: f64 = 1e-4;

/// If the norms of the columns are within this factor of each other, the levels would gain less than one digit.
const EVEN: f64 = 8.0;

/// U, the values by decreasing magnitude, and V.
pub(crate) type Triplets = (Array2<f64>, Array1<f64>, Array2<f64>);

/// The SVD of a p×q matrix: a square U, p values, and a q×p matrix V. The values beyond the rank are zero.
pub(crate) struct GradedSvd {
    pub left: Array2<f64>,
    pub values: Array1<f64>,
    pub right: Array2<f64>,
    /// For each value, the largest value in its level.
    pub tops: Array1<f64>,
    /// The size of the terms that cancel in each value. `null_terms` is that size in the null space.
    pub terms: Array1<f64>,
    pub null_terms: f64,
}

pub(crate) fn is_uneven(sizes: &Array1<f64>, spread: f64) -> bool {
    let largest = max_abs(sizes);
    sizes.iter().any(|&size| size > 0.0 && size * spread < largest)
}

impl GradedSvd {
    /// `terms` holds, for each column, the size to which its rounding error is relative.
    pub fn new(matrix: ArrayView2<'_, f64>, terms: &Array1<f64>, backend: Backend) -> Result<Self> {
        let (p, q) = matrix.dim();
        let sizes = column_norms(&matrix);
        // In a tall matrix a tiny column always gives a tiny singular value, so the standard SVD is not tried.
        if p < q || !is_uneven(&sizes, LEVEL_SPAN.recip()) {
            let (left, values, right) = if p < q { wide(matrix, backend)? } else { tall(matrix, backend)? };
            let top = max_abs(&values);
            let has_weak = values.iter().take(q).any(|&value| value < LEVEL_SPAN * top);
            if !(has_weak && (is_uneven(terms, EVEN) || sizes.iter().any(|&size| size == 0.0))) {
                let null_terms = top.max(max_abs(terms));
                let mut terms = scaled_norms(terms, &right).mapv(|terms| terms.clamp(top, null_terms));
                terms.slice_mut(s![q.min(p)..]).fill(0.0);
                return Ok(Self { left, values, right, tops: Array1::from_elem(p, top), terms, null_terms });
            }
        }
        Self::pivoted(matrix, terms, backend)
    }

    /// With AΠ = A₁·[I K] and CᵀC = I + KKᵀ, the rows of C⁻ᵀ[I K] are orthonormal. That leaves the SVD of
    /// A₁Cᵀ, which has full rank and columns as graded as those of A₁.
    fn pivoted(matrix: ArrayView2<'_, f64>, terms: &Array1<f64>, backend: Backend) -> Result<Self> {
        let rule = Pivoting { terms, units: None, threshold: RANK_THRESHOLD, max_rank: usize::MAX };
        let p = matrix.nrows();
        let columns = Interpolative::new(matrix, &rule);
        let rank = columns.kept.len();
        let k = &columns.combinations;
        let metric = matmul(k.view(), k.t()) + Array2::<f64>::eye(rank);
        let c = backend
            .cholesky(metric)
            .unwrap_or_else(|_| backend.triangle(stacked(Array2::eye(rank).view(), k.t()), rank, true));
        let reduced = matmul(matrix.select(Axis(1), &columns.kept).view(), c.t());
        let factored = backend.triangle(concatenate![Axis(1), reduced, Array2::eye(p)], p, true);
        let square = factored.slice(s![..rank, ..rank]);
        let basis = factored.slice(s![.., rank..]).reversed_axes();

        let ((rotation, values, mut right), tops) = by_levels(square, 0.0, |block| backend.svd(block))?;
        // The entries of V have an absolute error of ε. For a column that is smaller than σ, Aᵀu/σ is more accurate.
        let sizes = column_norms(&square);
        let images = matmul(square.t(), rotation.view());
        for ((j, k), entry) in right.indexed_iter_mut().filter(|((j, k), _)| EVEN * sizes[*j] < values[*k]) {
            *entry = images[(j, k)] / values[k];
        }
        solve_upper(c.view(), right.view_mut());
        let right = columns.unpermuted(&right, &matmul(k.t(), right.view()));
        let padded = |entries: Array1<f64>, filler| {
            concatenate![Axis(0), entries, Array1::from_elem(p - rank, filler)]
        };
        let mut terms = padded(scaled_norms(terms, &right), columns.dependent_terms);
        terms.slice_mut(s![matrix.ncols().min(p)..]).fill(0.0);
        let (reached, others) = basis.split_at(Axis(1), rank);
        Ok(Self {
            left: concatenate![Axis(1), matmul(reached, rotation.view()), others],
            values: padded(values, 0.0),
            right: concatenate![Axis(1), right, Array2::zeros((matrix.ncols(), p - rank))],
            tops: padded(tops, 0.0),
            terms,
            null_terms: columns.dependent_terms,
        })
    }
}

fn tall(matrix: ArrayView2<'_, f64>, backend: Backend) -> Result<Triplets> {
    let (p, q) = matrix.dim();
    let (left, mut values, right) =
        backend.svd(stacked(matrix.t(), Array2::zeros((p - q, p).f()).view()).reversed_axes())?;
    values.slice_mut(s![q..]).fill(0.0);
    Ok((left, values, right.slice_move(s![..q, ..])))
}

/// Returns the SVD of a wide matrix. V = AᵀUΣ⁻¹ has an error of ε·σ₁/σ in every direction, which A magnifies along the
/// leading singular vectors. Dividing AᵀU by Σ⁻¹ times the upper triangle of UᵀAAᵀU removes those components.
fn wide(matrix: ArrayView2<'_, f64>, backend: Backend) -> Result<Triplets> {
    let p = matrix.nrows();
    let (_, values, left) = backend.svd(backend.triangle(matrix.t().to_owned(), p, true))?;
    let rank = values.iter().filter(|&&value| value > RANK_THRESHOLD * values[0]).count();
    let u = left.slice(s![.., ..rank]);
    let resolved = values.slice(s![..rank]);
    let mut right = matmul(matrix.t(), (&u / &resolved).view());
    if resolved.last().is_some_and(|&least| least < LEVEL_SPAN.sqrt() * values[0]) {
        let mut overlaps = matmul((&u / &resolved).t(), matmul(matrix, right.view()).view());
        overlaps.diag_mut().fill(1.0);
        solve_upper_transposed(overlaps.view(), right.view_mut().reversed_axes());
    }
    if rank < p {
        right = concatenate![Axis(1), right, Array2::zeros((matrix.ncols(), p - rank))];
    }
    Ok((left, values, right))
}

/// Returns the singular triplets of a square, graded `matrix`, and for each the largest value in its level. No new
/// level is started among values below `floor`.
pub(crate) fn by_levels(
    matrix: ArrayView2<'_, f64>,
    floor: f64,
    decompose: impl Fn(Array2<f64>) -> Result<Triplets>,
) -> Result<(Triplets, Array1<f64>)> {
    let (mut left, mut values, mut right) = decompose(matrix.to_owned())?;
    let n = values.len();
    let mut start = 0;
    let mut tops = Array1::from_elem(n, max_abs(&values));
    while let Some(weak) = (start..n).find(|&j| values[j].abs() < LEVEL_SPAN * tops[j] && tops[j] > floor) {
        let (strong_left, u) = left.view().split_at(Axis(1), weak);
        let (strong_right, mut v) = right.view_mut().split_at(Axis(1), weak);
        // The vector v of a small value has a component of size ε along each leading vector, whose image can be far
        // larger than its own. Each pass reduces those components by 12 digits.
        let mut images = matmul(matrix, v.view());
        let mut leak = f64::INFINITY;
        loop {
            let overlaps = matmul(strong_left.t(), images.view());
            let last = std::mem::replace(&mut leak, max_abs(&overlaps));
            if leak >= LEVEL_SPAN * last || leak.is_nan() {
                break;
            }
            v -= &matmul(
                strong_right.view(),
                (overlaps / values.slice(s![..weak]).insert_axis(Axis(1))).view(),
            );
            images = matmul(matrix, v.view());
        }
        let (turn_left, small, turn_right) = decompose(matmul(u.t(), images.view()))?;
        let u = matmul(u, turn_left.view());
        let turned = matmul(v.view(), turn_right.view());
        v.assign(&turned);
        left.slice_mut(s![.., weak..]).assign(&u);
        tops.slice_mut(s![weak..]).fill(max_abs(&small));
        values.slice_mut(s![weak..]).assign(&small);
        start = weak;
    }
    Ok(((left, values, right), tops))
}

#[test]
fn values_far_below_the_largest_keep_their_digits() {
    // A reflection times a diagonal: the singular values are that diagonal, and V is a permutation.
    let (n, sizes) = (6, ndarray::array![1e-40, 1.0, 1e-9, 1e-70, 1e-21, 1e-3]);
    let a = (Array2::<f64>::eye(n) - 2.0 / n as f64) * &sizes;
    let twice = concatenate![Axis(1), a, a];
    for (matrix, factor) in [(a, 1.0), (twice, 2.0_f64.sqrt())] {
        let svd = GradedSvd::new(matrix.view(), &column_norms(&matrix), Backend::Faer).unwrap();
        let expected = ndarray::array![1.0, 1e-3, 1e-9, 1e-21, 1e-40, 1e-70] * factor;
        assert!(max_abs(&(&svd.values / &expected - 1.0)) < 1e-12, "{:e}", svd.values);
        assert!(max_abs(&(matrix.dot(&svd.right) / &svd.values - &svd.left)) < 1e-11);
    }
}
