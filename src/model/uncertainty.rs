//! How the noise in y reaches the coefficients. Deviations are for noise of unit variance.

use std::sync::OnceLock;

use ndarray::{Array1, Array2, ArrayView2, Axis};

use super::{Linear, Training};
use crate::backend::{matmul, matmul_serial};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::{column_norms, norm, times_power_of_two};
use crate::kernel::{RealMatrix, threads};
use crate::penalty::StandardForm;
use crate::problem::check;
use crate::refine::Root;
use crate::spectrum::{Modes, filter};

#[derive(Debug)]
pub(crate) struct Uncertainty {
    pub(crate) training: Training,
    /// Of the centred and weighted columns. `None` for large sparse data.
    pub(super) root: Option<Root>,
    /// The root of the total weight that went into `root`.
    pub(super) root_weight: f64,
    modes: OnceLock<Modes>,
}

pub(crate) fn no_rows_left() -> Error {
    Error::new(
        ErrorKind::IllConditioned { suggested_lambda: None },
        "the fit uses up every row, so none is left to estimate the noise; add rows or raise λ",
    )
}

impl Uncertainty {
    pub(crate) fn new(
        training: Training,
        root: Option<Root>,
        root_weight: f64,
        modes: Option<Modes>,
    ) -> Self {
        Self { training, root, root_weight, modes: modes.map_or_else(OnceLock::new, OnceLock::from) }
    }

    fn root(&self) -> Result<&Root> {
        self.root.as_ref().ok_or_else(|| Error::invalid_argument("a",
"was sparse, and too large for the dense factor that this statistic needs; fit a dense copy to get it"))
    }

    pub(crate) fn has_statistics(&self) -> bool {
        self.root.is_some()
    }

    pub(crate) fn modes(&self) -> Result<&Modes> {
        threads::try_cached(&self.modes, || {
            Modes::new(self.root()?, self.training.penalty.form(), self.training.backend)
        })
    }

    /// tr H and m − tr H, neither by subtraction.
    pub(crate) fn degrees_of_freedom(&self, lambda: f64) -> Result<(f64, f64)> {
        let (modes, intercepts) = (self.modes()?, f64::from(self.training.has_intercept));
        let spare = self.training.observations() as f64 - intercepts - modes.values.len() as f64;
        let shares = modes.values.iter().map(|&value| filter(value, modes.scaled(lambda)));
        Ok(shares.fold((intercepts, spare), |sums, (kept, removed)| (sums.0 + kept, sums.1 + removed)))
    }

    /// m − tr H, if that leaves something to estimate the noise from.
    pub(crate) fn rows_left(&self, lambda: f64) -> Result<f64> {
        Some(self.degrees_of_freedom(lambda)?.1).filter(|&left| left > 0.0).ok_or_else(no_rows_left)
    }

    /// S with the sandwich covariance SSᵀ, for noise of deviation `sigma`.
    fn spread(&self, lambda: f64, sigma: f64) -> Result<Array2<f64>> {
        let modes = self.modes()?;
        let kept = modes.kept(modes.scaled(lambda));
        let spread = &modes.right * &kept;
        // The SVD's errors are relative to the largest column. One Newton step makes them relative to each.
        let reached = matmul(modes.left.t(), matmul(self.root()?.matrix.view(), spread.view()).view());
        let correction = matmul(spread.view(), (Array2::from_diag(&kept) - reached).view());
        Ok((spread + correction) * times_power_of_two(sigma, -self.root()?.exponent))
    }

    pub(crate) fn covariance(&self, lambda: f64, sigma: f64) -> Result<Array2<f64>> {
        check::order("a", self.root()?.matrix.ncols(), 1)?;
        let spread = self.spread(lambda, sigma)?;
        Ok(matmul(spread.view(), spread.t()))
    }

    /// Of the coefficients, and of the intercept.
    pub(crate) fn standard_errors(
        &self,
        linear: &Linear,
        lambda: f64,
        sigma: f64,
    ) -> Result<(Array1<f64>, f64)> {
        let spread = self.spread(lambda, sigma)?;
        let of_intercept = linear.means.as_ref().map_or(0.0, |means| {
            let means: Array1<f64> = means.iter().map(|mean| mean.rounded()).collect();
            norm(&means.dot(&spread)).hypot(sigma / self.root_weight)
        });
        Ok((column_norms(&spread.t()), of_intercept))
    }

    /// The posterior deviation of the linear predictor at each row of `a`, where the penalty is the prior.
    pub(crate) fn predictive_deviations(
        &self,
        linear: &Linear,
        a: RealMatrix<'_>,
        lambda: f64,
    ) -> Result<Array1<f64>> {
        let (modes, n, e) = (self.modes()?, self.root()?.matrix.ncols(), self.root()?.exponent);
        let roots = modes.kept(modes.scaled(lambda)).sqrt();
        // In directions that the data does not see, only the prior bounds x.
        let unseen = match modes.values.iter().filter(|&&value| value > 0.0).count() < n {
            true => Some((
                StandardForm::new(self.training.penalty.form(), n, self.training.backend)?,
                matmul(modes.left.t(), self.root()?.matrix.view()),
            )),
            false => None,
        };
        let of_level = f64::from(self.training.has_intercept) / self.root_weight;
        let deviations = |rows: ArrayView2<'_, f64>| {
            let along = matmul_serial(rows, modes.right.view());
            let seen = column_norms(&(&along * &roots).t());
            let mut deviations = seen.mapv(|seen| times_power_of_two(seen, -e).hypot(of_level));
            if let Some((form, images)) = &unseen {
                let rest = form.after((&rows - matmul_serial(along.view(), images.view())).view());
                let (rests, wholes) = (column_norms(&rest.t()), column_norms(&form.after(rows).t()));
                ndarray::azip!((deviation in &mut deviations, &rest in &rests, whole in &wholes) {
                    if rest > 1e-10 * whole {
                        *deviation = deviation.hypot(times_power_of_two(rest / lambda.sqrt(), -form.exponent));
                    }
                });
            }
            deviations.insert_axis(Axis(1))
        };
        let deviations =
            linear.map_rows(a, 1, |rows, mut out| out.assign(&deviations(rows.read(&mut Vec::new()))))?;
        let deviations = deviations.remove_axis(Axis(1));
        match deviations.iter().position(|deviation| deviation.is_infinite()) {
            Some(row) if lambda == 0.0 && unseen.is_some() => Err(Error::invalid_argument(
                "a",
                format_args!(
                    "has at row {row} a direction that the training data does not determine; fit with λ > 0"
                ),
            )),
            _ => Ok(deviations),
        }
    }
}
