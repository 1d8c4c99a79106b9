//! The covariances and degrees of freedom of a linear fit, from the generalised SVD of a root of its Gram matrix G.

use std::sync::{Arc, OnceLock};

use super::linear::Linear;
use super::options::Training;
use crate::backend::{matmul, matmul_serial};
use crate::kernel::{Precision, ScaledMatrix};
use crate::penalty::OwnedPenalty;
use crate::posterior::{InverseRoot, infinite_variance};
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, Regression, is_wide};
use crate::spectral::{BACKWARD_ERROR, Gsvd, NullSpace, Root, STATISTIC_TOLERANCE, filter, inaccurate};

/// At λ = 0, the component of a new row along a null vector counts as rounding error up to this fraction of the
/// row.
const NEW_ROW_ROUNDING: f64 = 1e-10;

/// A standard error counts as zero below this fraction of σ/‖aⱼ‖, which is what its column would have alone.
const NEGLIGIBLE: f64 = 1e-9;

#[derive(Debug)]
pub(crate) struct Uncertainty {
    pub training: Arc<Training>,
    /// A root of the Gram matrix of the centred and weighted columns.
    pub root: Root,
    /// √Σwᵢ for the weights in `root`.
    pub root_weight: f64,
    /// The root in a better conditioned basis, if `root` is too ill conditioned for the λ of the fit.
    pub refined: Option<Root>,
    /// The generalised SVD of `refined` if there is one, and otherwise of `root`.
    modes: OnceLock<Gsvd>,
}

pub(crate) struct StandardErrors {
    pub coefficients: Array1<f64>,
    pub intercept: f64,
}

pub(crate) fn no_rows_left() -> Error {
    ill_conditioned!(
        "the fit has as many degrees of freedom as rows, so none is left to estimate the noise; add rows, or fit a model with fewer degrees of freedom"
    )
}

impl Uncertainty {
    pub fn new(training: Arc<Training>, root: Root, root_weight: f64, modes: Option<Gsvd>) -> Self {
        Self {
            training,
            root,
            root_weight,
            refined: None,
            modes: modes.map_or_else(OnceLock::new, OnceLock::from),
        }
    }

    /// Makes `refined` if the statistics at `lambda` need it, which must happen while the data, `problem`, is
    /// available. If that fails, the statistics report it when they are requested.
    pub fn with_basis_if_needed(mut self, problem: &Regression<'_>, lambda: f64) -> Self {
        let root = &self.root;
        let (rows, columns) = self.root.matrix.dim();
        if is_wide(rows, columns) {
            return self;
        }
        let Ok(modes) = self.modes() else { return self };
        // At λ = 0 a basis would resolve columns that the fit took for dependent.
        if self.spread(lambda, 1.0).is_ok() || (lambda == 0.0 && modes.clear_rank().is_some()) {
            return self;
        }
        if let Ok(Some((refined, _))) = root.in_basis(problem, None) {
            self.refined = Some(refined);
            self.modes = OnceLock::new();
        }
        self
    }

    fn root(&self) -> &Root {
        self.refined.as_ref().unwrap_or(&self.root)
    }

    pub fn modes(&self) -> Result<&Gsvd> {
        threads::try_cached(&self.modes, || {
            Gsvd::new(self.root(), self.training.penalty.form(), self.training.backend)
        })
    }

    /// Returns the modes and the scaled λ, or an error if the modes are not accurate to 6 digits at that λ.
    fn at(&self, lambda: f64) -> Result<(&Gsvd, f64)> {
        let modes = self.modes()?;
        modes.check_range(lambda)?;
        match modes.error(modes.scaled(lambda)) <= STATISTIC_TOLERANCE {
            true => Ok((modes, modes.scaled(lambda))),
            false => Err(inaccurate(lambda)),
        }
    }

    /// Returns the dimension of the part of the space of rows that neither a mode nor the intercept spans.
    fn unspanned_rows(&self, modes: &Gsvd) -> f64 {
        self.training.observations() as f64
            - f64::from(self.training.has_intercept)
            - modes.values.len() as f64
    }

    /// Returns tr H.
    pub fn degrees_of_freedom(&self, lambda: f64) -> Result<f64> {
        let (modes, scaled) = self.at(lambda)?;
        Ok(modes.kept(scaled).iter().fold(self.training.has_intercept.into(), |sum, kept| sum + kept))
    }

    /// Returns m − tr H as a sum without cancellation, or an error if it is too small to estimate the noise. The
    /// residuals shrink in proportion to it, and are known only to `resolution` times y.
    pub fn residual_dof(&self, lambda: f64, resolution: f64) -> Result<f64> {
        let (modes, scaled) = self.at(lambda)?;
        let left =
            modes.values.iter().fold(self.unspanned_rows(modes), |sum, &value| sum + filter(value, scaled).1);
        if left * STATISTIC_TOLERANCE > resolution { Ok(left) } else { Err(no_rows_left()) }
    }

    /// Returns S such that SSᵀ is the sandwich covariance for noise of standard deviation `sigma`, in the
    /// coordinates of the root and in those of x.
    fn spread(&self, lambda: f64, sigma: f64) -> Result<[Array2<f64>; 2]> {
        let (modes, scaled) = self.at(lambda)?;
        let root = self.root();
        let kept = modes.kept(scaled);
        let spread = &modes.right * &kept;
        // One Newton step on Uᵀ·F·S = diag(f) takes out most of the SVD's own error.
        let reached = matmul(modes.left.t(), matmul(root.matrix.view(), spread.view()).view());
        let correction = matmul(spread.view(), (Array2::from_diag(&kept) - reached).view());
        let spread = spread + correction;
        let of_x = self.in_x(spread.clone());
        let sizes = column_norms(&of_x.t());
        let errors = self.spread_errors(modes, &of_x, &sizes, scaled);
        // A column that unpenalised columns span has a standard error of zero, which has no relative accuracy.
        let columns = self.root.sizes();
        let is_sure = |j: usize| {
            errors[j] <= STATISTIC_TOLERANCE * sizes[j]
                || (sizes[j] <= errors[j] && errors[j] * columns[j] <= NEGLIGIBLE)
        };
        if !(0..sizes.len()).all(is_sure) {
            return Err(inaccurate(lambda));
        }
        Ok([spread, of_x].map(|spread| spread * scalbn(sigma, -root.exponent)))
    }

    /// Estimates the errors of `sizes`, the norms of the rows of S. A change Δ of A changes S by (AᵀA + λM)⁻¹Δᵀ(I −
    /// H), and by a term that [`Gsvd::error`] bounds.
    fn spread_errors(
        &self,
        modes: &Gsvd,
        spread: &Array2<f64>,
        sizes: &Array1<f64>,
        lambda: f64,
    ) -> Array1<f64> {
        // A weak mode contributes γ/λ, so the relative error of γ carries over in full.
        let relative = Zip::from(&modes.errors.data)
            .and(&modes.errors.values)
            .and(&modes.values)
            .map_collect(|data, of_value, &value| if value > 0.0 { data + of_value / value } else { 0.0 });
        let mut errors = scaled_norms(&relative, &spread.t());
        if let Some(null_space) = NullSpace::new(modes) {
            let leakage = column_norms(&self.in_x(null_space.leakage()).t());
            let least = modes.span().map_or(f64::INFINITY, |span| span.0);
            // Rows outside the modes are orthogonal to S, so their part adds in squares.
            let has_others = lambda > 0.0
                && (self.unspanned_rows(modes) > 0.0 || modes.values.iter().any(|&value| value == 0.0));
            Zip::from(&mut errors).and(&leakage).and(sizes).for_each(|error, leakage, &size| {
                let apart = if has_others { leakage / lambda } else { 0.0 };
                *error += leakage / (least + lambda) + apart * (apart / size).min(1.0);
            });
        }
        errors
    }

    pub fn covariance(&self, lambda: f64, sigma: f64) -> Result<Array2<f64>> {
        check::order("a", self.root().matrix.ncols(), 1)?;
        let [_, spread] = self.spread(lambda, sigma)?;
        Ok(matmul(spread.view(), spread.t()))
    }

    /// Returns `sigma`²·(G + λM)⁻¹.
    pub fn posterior_covariance(&self, lambda: f64, sigma: f64) -> Result<Array2<f64>> {
        let (modes, scaled) = self.at(lambda)?;
        let root = self.root();
        check::order("a", root.matrix.ncols(), 1)?;
        let mut spread = &modes.right * &modes.kept(scaled).sqrt();
        if let Some(null_space) = NullSpace::new(modes) {
            if lambda == 0.0 {
                return Err(infinite_variance());
            }
            spread = ndarray::concatenate![Axis(1), spread, null_space.spanning_vectors() / scaled.sqrt()];
        }
        let spread = self.in_x(spread) * scalbn(sigma, -root.exponent);
        Ok(matmul(spread.view(), spread.t()))
    }

    /// Maps columns from the coordinates of the root to those of x.
    fn in_x(&self, z: Array2<f64>) -> Array2<f64> {
        self.root().basis.iter().fold(z, |z, basis| matmul(basis.vectors.view(), z.view()))
    }

    /// Returns the diagonal of (G + λM)⁻¹G = X·diag(f)·XᵀG, which is each coefficient's part of the degrees of
    /// freedom.
    pub fn coefficient_freedom(&self, lambda: f64) -> Result<Array1<f64>> {
        let (modes, scaled) = self.at(lambda)?;
        let x = self.in_x(modes.right.clone());
        let images = if self.refined.is_some() {
            matmul(self.root.matrix.view(), x.view())
        } else {
            modes.left.clone()
        };
        Ok((x * matmul(self.root.matrix.t(), images.view())).dot(&modes.kept(scaled)))
    }

    /// Returns the sum of that diagonal over the coefficients on which each term acts.
    pub fn term_freedom(&self, lambda: f64) -> Result<Array1<f64>> {
        let shares = self.coefficient_freedom(lambda)?;
        let of_term = |term: &OwnedPenalty| {
            shares
                .iter()
                .zip(term.form().log_diagonal(shares.len()))
                .filter(|(_, log)| log.is_finite())
                .map(|(share, _)| share)
                .sum()
        };
        Ok(self.training.each_term(shares.len())?.iter().map(of_term).collect())
    }

    pub fn standard_errors(&self, linear: &Linear, lambda: f64, sigma: f64) -> Result<StandardErrors> {
        let [spread, of_x] = self.spread(lambda, sigma)?;
        // The intercept is the prediction at a row of zeros.
        let zeros = Array2::<f64>::zeros((1, of_x.nrows()));
        let origin = self.in_root(Matrix::dense(zeros.view()).centred(linear.means.as_deref()));
        let of_level = f64::from(linear.means.is_some()) * sigma / self.root_weight;
        let intercept = norm(&matmul(origin.view(), spread.view())).hypot(of_level);
        Ok(StandardErrors { coefficients: column_norms(&of_x.t()), intercept })
    }

    /// Maps centred rows to the coordinates of the root.
    fn in_root(&self, rows: Matrix<'_>) -> Array2<f64> {
        match self.refined.as_ref().and_then(|root| root.basis.as_ref()) {
            Some(basis) => ScaledMatrix::from(rows)
                .times(basis.vectors.mapv(TripleDouble::from).view(), Precision::DoubleDouble)
                .mapv(TripleDouble::rounded),
            None => rows.to_array_any_order(),
        }
    }

    /// Returns the posterior standard deviation of the linear predictor at each row of `a`, for noise of unit
    /// variance.
    pub fn predictive_deviations(&self, linear: &Linear, a: Matrix<'_>, lambda: f64) -> Result<Array1<f64>> {
        let (modes, scaled) = self.at(lambda)?;
        let root = self.root();
        let roots = modes.kept(scaled).sqrt();
        let null_space = NullSpace::new(modes);
        let of_level = f64::from(self.training.has_intercept) / self.root_weight;
        let found = linear.map_rows(a, None, 2, &|rows, mut out| {
            let rows = self.in_root(rows);
            let along = matmul_serial(rows.view(), modes.right.view());
            let seen = column_norms(&(&along * &roots).t());
            out.column_mut(0)
                .zip_mut_with(&seen, |out, &seen| *out = scalbn(seen, -root.exponent).hypot(of_level));
            let Some(null_space) = &null_space else { return };
            let [rests, terms] = null_space.parts(rows.view(), &along);
            Zip::from(out.rows_mut()).and(&rests).and(&terms).for_each(|mut out, &rest, &terms| {
                // At λ = 0 any component along a null vector gives an infinite variance, so the threshold is looser
                // than that for the rank.
                if lambda > 0.0 || rest > NEW_ROW_ROUNDING * terms {
                    let [rest, error] = [rest, BACKWARD_ERROR * terms]
                        .map(|size| scalbn(size / scaled.sqrt(), -root.exponent));
                    out[0] = out[0].hypot(rest);
                    // The error is relative to the variance of a new y, which includes its own noise of variance 1.
                    out[1] = error * (rest + error) / (1.0 + out[0].powi(2));
                }
            });
        })?;
        match found.column(0).iter().position(|deviation| deviation.is_infinite()) {
            Some(row) if lambda == 0.0 && null_space.is_some() => Err(invalid!(
                "a",
                "has at row {row} a direction that the training data does not determine; fit with λ > 0"
            )),
            _ if found.column(1).iter().any(|&error| error > STATISTIC_TOLERANCE) => {
                let inverse = self.inverse_root(lambda).ok_or_else(|| inaccurate(lambda))?;
                let found = linear.map_rows(a, None, 1, &|rows, mut out| {
                    let norms =
                        column_norms(&matmul_serial(rows.to_array_any_order().view(), inverse.view()).t());
                    out.column_mut(0).zip_mut_with(&norms, |out, norm| *out = norm.hypot(of_level));
                });
                Ok(found?.remove_axis(Axis(1)))
            }
            _ => Ok(found.column(0).to_owned()),
        }
    }

    /// Returns T with TTᵀ = (G + λM)⁻¹, if it is accurate to 6 digits. It serves rows that lie along very weak
    /// modes, for which the sum over the modes would cancel.
    fn inverse_root(&self, lambda: f64) -> Option<Array2<f64>> {
        (self.root.matrix.ncols() <= MAX_PRIMAL_ORDER && self.refined.is_none()).then_some(())?;
        let factor = self.root.matrix.mapv(|entry| scalbn(entry, self.root.exponent));
        let problem = Regression { weights: None, ..self.training.problem(Matrix::dense(factor.view())) };
        let inverse = InverseRoot::new(problem, lambda).ok()?.times(1.0, None);
        // The factor of G has a backward error in each column.
        let error = BACKWARD_ERROR * norm(&(column_norms(&inverse.t()) * column_norms(&factor)));
        (error <= STATISTIC_TOLERANCE).then_some(inverse)
    }
}
