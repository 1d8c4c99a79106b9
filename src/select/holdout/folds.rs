//! The rows F of one fold, rotated so that S = I − U_F·U_Fᵀ is diagonal.
//!
//! If the fold determines a direction almost alone, the eigenvalue s of S suffers cancellation. The other rows O give s
//! without a subtraction. For the eigenvector z and w = U_Fᵀz, the identities UᵀU = I and Uᵀr₀ = 0 imply s(1 − s) =
//! ‖U_O·w‖² and (1 − s)·zᵀr₀ = −(U_O·w)ᵀr₀.

use ndarray::concatenate;

use super::bounds::{Perturbation, SMALL_SLACK, Slack};
use super::refit::FullData;
use super::rows::Rows;
use crate::backend::{Inverse, RANK_THRESHOLD, Triangular, matmul, matmul_serial};
use crate::prelude::*;
use crate::select::path::Path;
use crate::spectral::BACKWARD_ERROR;

/// The other rows are used only if U is orthonormal to this accuracy, which allows for the factor 1/√s in the bound.
const ORTHONORMAL: f64 = 1e-8;

/// The number of random samples of the rounding. The largest of four is rarely below a third of the typical size.
const PROBES: usize = 4;

pub(crate) struct Fold {
    pub places: Vec<usize>,
    /// U_F with the intercept's column last, and r₀. A fold with more rows than modes is first compressed by QR.
    modes: Array2<f64>,
    residual: Array2<f64>,
    /// The diagonal of S in increasing order, and how each entry was computed.
    pub slack: Array1<f64>,
    kinds: Vec<Slack>,
}

fn with_constant(rows: &Rows) -> Array2<f64> {
    concatenate![Axis(1), rows.modes, rows.constant.view().insert_axis(Axis(1))]
}

impl Fold {
    /// `members` holds the block and the row within it of each row of each fold.
    pub fn all(
        path: &Path,
        rows: &[Rows],
        members: Vec<Vec<(usize, usize)>>,
        data: &FullData<'_>,
    ) -> Result<Vec<Self>> {
        let folds = threads::map(members.iter().collect(), |members| Self::new(path, rows, members));
        let mut folds: Vec<Self> = folds.into_iter().collect::<Result<_>>()?;
        let small = |fold: &Self| fold.slack.iter().take_while(|&&slack| slack < SMALL_SLACK).count();
        if path.is_complete
            || path.modes.error(0.0) > ORTHONORMAL
            || folds.iter().all(|fold| small(fold) == 0)
        {
            return Ok(folds);
        }
        let directions: Vec<_> =
            folds.iter().map(|fold| fold.modes.slice(s![..small(fold), ..]).reversed_axes()).collect();
        let w = concatenate(Axis(1), &directions).expect("every fold has all the modes");
        // One Newton–Schulz step corrects for the loss of orthonormality in U.
        let images = threads::map(rows.iter().collect(), |rows| {
            let u = with_constant(rows);
            matmul_serial(u.t(), matmul_serial(u.view(), w.view()).view())
        });
        let w = images.into_iter().fold(2.0 * &w, |w, image| w - image);
        let mut images =
            threads::map(rows.iter().collect(), |rows| matmul_serial(with_constant(rows).view(), w.view()));

        let mut first = 0;
        for (fold, members) in folds.iter_mut().zip(&members).filter(|(fold, _)| small(fold) > 0) {
            let own = first..first + small(fold);
            first = own.end;
            members.iter().for_each(|&(block, i)| images[block].slice_mut(s![i, own.clone()]).fill(0.0));
            let outside: Vec<_> = images.iter().map(|block| block.slice(s![.., own.clone()])).collect();
            let overlaps =
                outside.iter().zip(rows).map(|(image, rows)| matmul(image.t(), rows.residual.view()));
            let overlaps =
                overlaps.fold(Array2::zeros((own.len(), fold.residual.ncols())), |sum, part| sum - part);
            fold.set_small_slack(
                path,
                concatenate(Axis(0), &outside).expect("the blocks have equal widths"),
                overlaps,
            )?;
        }
        let mut alone: Vec<&mut Self> =
            folds.iter_mut().filter(|fold| fold.kinds.contains(&Slack::Zero)).collect();
        for k in data.outliers(&alone.iter().map(|fold| &fold.places[..]).collect::<Vec<_>>()) {
            alone[k]
                .kinds
                .iter_mut()
                .filter(|kind| **kind == Slack::Zero)
                .for_each(|kind| *kind = Slack::Summed);
        }
        Ok(folds)
    }

    fn new(path: &Path, rows: &[Rows], members: &[(usize, usize)]) -> Result<Self> {
        let (count, targets) = path.coefficients.dim();
        let mut table = Array2::zeros((members.len(), count + 1 + targets));
        for (mut row, &(block, i)) in table.rows_mut().into_iter().zip(members) {
            row.slice_mut(s![..count]).assign(&rows[block].modes.row(i));
            row[count] = rows[block].constant[i];
            row.slice_mut(s![count + 1..]).assign(&rows[block].residual.row(i));
        }
        if members.len() > count + 2 {
            table = path.backend.compressed(table, count + 1, false);
        }
        let mut slack = Array1::zeros(table.nrows());
        let kind = if path.is_complete { Slack::Zero } else { Slack::Subtracted };
        if !path.is_complete {
            let known = table.slice(s![.., ..=count]);
            let pairs = path.backend.eigh(Array2::eye(table.nrows()) - matmul(known, known.t()))?;
            (slack, table) = (pairs.values, matmul(keeping_signs(pairs.vectors).t(), table.view()));
        }
        Ok(Self {
            places: members.iter().map(|&(block, i)| rows[block].places[i]).collect(),
            modes: table.slice(s![.., ..=count]).to_owned(),
            residual: table.slice(s![.., count + 1..]).to_owned(),
            kinds: vec![kind; slack.len()],
            slack,
        })
    }

    /// Recomputes the smallest entries of S and their part of r₀, from `outside` = U_O·w and `overlaps` = −(U_O·w)ᵀr₀.
    fn set_small_slack(&mut self, path: &Path, outside: Array2<f64>, overlaps: Array2<f64>) -> Result<()> {
        let count = outside.ncols();
        let (_, roots, rotation) = path.backend.svd(path.backend.triangle(outside, count, true))?;
        let rotation = keeping_signs(rotation);
        let modes = matmul(rotation.t(), self.modes.slice(s![..count, ..]));
        let overlaps = matmul(rotation.t(), overlaps.view());
        // The other rows count as dependent if U_O·w cancels to the usual rank threshold, relative to its terms.
        let rounding = scaled_norms(&path.modes.errors.data, &modes.slice(s![.., ..-1]).t());
        for (k, &root) in roots.iter().enumerate() {
            let threshold = (rounding[k] / BACKWARD_ERROR).max(1.0) * RANK_THRESHOLD;
            let is_seen = f64::from(root > threshold);
            self.slack[k] = is_seen * 2.0 * root * root / (1.0 + (1.0 - 4.0 * root * root).sqrt());
            self.residual.row_mut(k).assign(&(&overlaps.row(k) * (is_seen / (1.0 - self.slack[k]))));
            // If U itself has suffered much cancellation, the entry is not known to be exactly zero.
            let is_zero = root <= threshold && threshold <= 100.0 * RANK_THRESHOLD;
            self.kinds[k] = if is_zero { Slack::Zero } else { Slack::Summed };
        }
        self.modes.slice_mut(s![..count, ..]).assign(&modes);
        Ok(())
    }

    /// Returns the norm of the errors for each of `targets`, or the signed error if the fold is one row. If
    /// `perturbations` are given, also returns a bound on each.
    pub fn errors(
        &self,
        path: &Path,
        removed: &Array1<f64>,
        targets: &[usize],
        perturbations: Option<&[Perturbation]>,
    ) -> (Array1<f64>, Array1<f64>) {
        let modes = self.modes.slice(s![.., ..-1]);
        let filtered = &modes * removed;
        let matrix = matmul(filtered.view(), modes.t()) + Array2::from_diag(&self.slack);
        let diagonal = matrix.diag().to_owned();
        let Ok(inverse) = path.backend.cholesky(matrix).map(Triangular) else {
            return [(); 2].map(|()| Array1::from_elem(targets.len(), f64::INFINITY)).into();
        };
        let coefficients = path.coefficients.select(Axis(1), targets);
        let mut errors =
            matmul(filtered.view(), coefficients.view()) + self.residual.select(Axis(1), targets);
        inverse.apply(&mut errors);
        let sizes = if self.places.len() == 1 { errors.row(0).to_owned() } else { column_norms(&errors) };
        let bound = |(perturbation, size): (&Perturbation, &f64)| {
            // The direction of the rounding errors is unknown, so the inverse is applied to random ones.
            let mut changes = random_columns(diagonal.len(), PROBES);
            let reach = norm(&self.modes).min(1.0);
            changes.indexed_iter_mut().for_each(|((i, _), change)| {
                *change *= perturbation.along(self.kinds[i], diagonal[i], reach, size.abs())
            });
            inverse.apply(&mut changes);
            max_abs(&column_norms(&changes))
        };
        let bounds = perturbations.into_iter().flatten().zip(&sizes).map(bound).collect();
        (sizes, bounds)
    }
}

/// Makes the diagonal of an orthogonal matrix nonnegative, so that the error of a single row keeps its sign.
fn keeping_signs(rotation: Array2<f64>) -> Array2<f64> {
    &rotation * &rotation.diag().signum()
}
