//! What a fit keeps of its data for the statistics, which are computed when they are asked for.

use std::sync::{Arc, OnceLock};

use super::options::Training;
use super::uncertainty::Uncertainty;
use crate::matrix::OwnedMatrix;
use crate::plan::{Driver, Request};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, is_wide};

/// The most entries in the dense factor of sparse data, for a fit that is one solve. Such a factor takes a second.
const MAX_QUICK_ROOT: usize = 1 << 20;
/// The same limit for any other fit. Such a factor takes minutes.
const MAX_SPARSE_ROOT: usize = 1 << 27;

/// Why a fit has no statistics, in the order of the saved codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Withheld {
    LargeSparse,
    Declined,
    OnBound,
    NotSaved,
}

impl Withheld {
    pub fn error(self) -> Error {
        match self {
            Self::LargeSparse => invalid!(
                "a",
                "was sparse, and too large for the dense factor that this statistic needs; fit a dense copy to get it"
            ),
            Self::Declined => invalid!(
                "statistics",
                "was false, so the fit keeps nothing for this one; fit without that option"
            ),
            Self::OnBound => invalid!(
                "bounds",
                "are active at a coefficient, so the fit is not linear in y and this statistic does not apply; fit the other columns alone to get it"
            ),
            Self::NotSaved => invalid!(
                "with_saved_data",
                "was not called on this fit before it was saved, and with no more rows than coefficients this statistic needs the training rows; save `fit.with_saved_data()` to keep them"
            ),
        }
    }
}

/// A copy of the data, with the centring and the weights of the fit's last solve.
#[derive(Debug)]
struct KeptRows {
    a: OwnedMatrix,
    means: Option<Vec<TripleDouble>>,
    weights: Option<Array2<f64>>,
    lambda: f64,
}

#[derive(Debug)]
enum Source {
    Factor(Box<Uncertainty>),
    Rows(Arc<KeptRows>, OnceLock<Box<Uncertainty>>),
    Nothing(Withheld),
}

#[derive(Debug)]
pub(crate) struct Retained {
    pub training: Arc<Training>,
    source: Source,
}

/// Returns √Σwᵢ.
pub(crate) fn root_weight(problem: &Regression<'_>) -> f64 {
    problem.weights.map_or((problem.a.nrows() as f64).sqrt(), |weights| norm(&weights.to_array().sqrt()))
}

impl Retained {
    pub fn of_factor(uncertainty: Uncertainty) -> Self {
        Self { training: Arc::clone(&uncertainty.training), source: Source::Factor(Box::new(uncertainty)) }
    }

    pub fn nothing(training: Arc<Training>, why: Withheld) -> Self {
        Self { training, source: Source::Nothing(why) }
    }

    /// Retains what the statistics need after `driver` has found the coefficients `x`, whose least λ is `lambda`. For a
    /// tall, dense matrix that is its triangular factor, and for any other it is a copy. `is_doubtful` says whether the
    /// factor may be too inaccurate.
    pub fn new(
        training: &Arc<Training>,
        driver: &Driver<'_>,
        x: &Array2<f64>,
        lambda: f64,
        is_one_solve: bool,
        is_doubtful: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let training = Arc::clone(training);
        let real = driver.problem;
        let RealProblem::Regression(problem) = real else { unreachable!("a model is a regression") };
        let (m, n) = (problem.a.nrows(), problem.a.ncols());
        if let Some([lower, upper]) = &training.controls.bounds
            && x.indexed_iter().any(|((j, _), &x)| x == lower[j] || x == upper[j])
        {
            return Ok(Self::nothing(training, Withheld::OnBound));
        }
        let is_affordable = || {
            real.check_dense(Purpose::Other).is_ok()
                && (!is_one_solve || real.is_cheap_as_dense())
                && m.min(n).saturating_mul(n) <= if is_one_solve { MAX_QUICK_ROOT } else { MAX_SPARSE_ROOT }
        };
        if !training.controls.statistics {
            return Ok(Self::nothing(training, Withheld::Declined));
        }
        if problem.a.is_sparse() && !is_affordable() {
            return Ok(Self::nothing(training, Withheld::LargeSparse));
        }
        if problem.a.is_dense() && !is_wide(m, n) {
            return factored(training, driver, lambda, is_doubtful).map(Self::of_factor);
        }
        let means = problem.a.means().map(<[_]>::to_vec);
        let weights = problem.weights.map(Matrix::to_array);
        let rows = KeptRows { a: OwnedMatrix::new(problem.a), means, weights, lambda };
        Ok(Self { training, source: Source::Rows(Arc::new(rows), OnceLock::new()) })
    }

    /// Returns the same data under another penalty.
    pub fn with_training(&self, training: Arc<Training>) -> Self {
        match &self.source {
            Source::Factor(own) => {
                Self::of_factor(Uncertainty::new(training, own.root.clone(), own.root_weight, None))
            }
            Source::Rows(rows, _) => {
                Self { training, source: Source::Rows(Arc::clone(rows), OnceLock::new()) }
            }
            &Source::Nothing(why) => Self::nothing(training, why),
        }
    }

    pub fn withheld(&self) -> Option<Withheld> {
        if let Source::Nothing(why) = self.source { Some(why) } else { None }
    }

    pub fn uncertainty(&self) -> Result<&Uncertainty> {
        match &self.source {
            Source::Factor(uncertainty) => Ok(uncertainty),
            Source::Nothing(why) => Err(why.error()),
            Source::Rows(rows, made) => threads::try_cached(made, || {
                let weights = rows.weights.as_ref().map(|weights| Matrix::vectors(weights.view()));
                let problem = Regression {
                    weights,
                    ..self.training.problem(rows.a.matrix().centred(rows.means.as_deref()))
                };
                let driver =
                    Driver::new(RealProblem::Regression(problem), Request::Auto, None, Purpose::Other)?;
                factored(Arc::clone(&self.training), &driver, rows.lambda, &|| true).map(Box::new)
            })
            .map(Box::as_ref),
        }
    }
}

fn factored(
    training: Arc<Training>,
    driver: &Driver<'_>,
    lambda: f64,
    is_doubtful: &dyn Fn() -> bool,
) -> Result<Uncertainty> {
    let root = driver.root()?;
    let problem = &driver.design().problem;
    let plain = Uncertainty::new(training, root, root_weight(problem), None);
    Ok(if is_doubtful() { plain.with_basis_if_needed(problem, lambda) } else { plain })
}
