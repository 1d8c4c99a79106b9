//! What a fit keeps of its data for the statistics, which are computed when they are asked for.

use std::sync::{Arc, OnceLock};

use super::options::Training;
use super::summary::{Label, TermRow};
use super::uncertainty::Uncertainty;
use crate::matrix::OwnedMatrix;
use crate::plan::{Driver, Request};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, is_wide};
use crate::solution::Selection;

/// The most entries in the dense factor of sparse data: for a fit that is one solve, which takes a second, and for
/// any other, which takes minutes.
const MAX_SPARSE_ROOTS: [usize; 2] = [1 << 20, 1 << 27];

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
                "hold a coefficient, so the fit is not linear in y and this statistic does not apply; fit the other columns alone to get it"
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

/// The root of the total weight.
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

    /// After solves by `driver`, the least at `lambda`. A tall, dense matrix leaves its factor, which is small and at
    /// hand. Any other is copied. `is_doubtful` says that the factor may lack digits.
    pub fn new(
        training: &Arc<Training>,
        driver: &Driver<'_>,
        lambda: f64,
        is_one_solve: bool,
        is_doubtful: impl FnOnce() -> bool,
    ) -> Result<Self> {
        let (training, real) = (Arc::clone(training), driver.problem);
        let RealProblem::Regression(problem) = real else { unreachable!("a model is a regression") };
        let (m, n) = (problem.a.nrows(), problem.a.ncols());
        let is_affordable = || {
            real.check_dense(Purpose::Other).is_ok()
                && (!is_one_solve || real.is_cheap_as_dense())
                && m.min(n).saturating_mul(n) <= MAX_SPARSE_ROOTS[usize::from(!is_one_solve)]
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
        let (means, weights) = (problem.a.means().map(<[_]>::to_vec), problem.weights.map(Matrix::to_array));
        let rows = KeptRows { a: OwnedMatrix::new(problem.a), means, weights, lambda };
        Ok(Self { training, source: Source::Rows(Arc::new(rows), OnceLock::new()) })
    }

    /// The same data under another penalty.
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

    /// A row for each term that has its own λ: that λ, where it was found, and any degrees of freedom.
    pub fn term_rows(&self, lambda: f64, selection: Option<&Selection>) -> Vec<TermRow> {
        if self.training.terms.is_empty() {
            return Vec::new();
        }
        let (freedom, optima) = (
            self.uncertainty().and_then(|own| own.term_freedom(lambda)).ok(),
            selection.map(Selection::term_optima),
        );
        let row = |(k, lambda): (usize, f64)| TermRow {
            label: Label::Text(format!("term {k}")),
            freedom: freedom.as_ref().map(|all| all[k]),
            lambdas: vec![(lambda, optima.as_ref().map(|all| all[k]))],
            variance: None,
        };
        self.training.term_lambdas(lambda, selection).into_iter().enumerate().map(row).collect()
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
                factored(Arc::clone(&self.training), &driver, rows.lambda, || true).map(Box::new)
            })
            .map(Box::as_ref),
        }
    }

    /// tr H for a summary, which shows it as undefined unless the penalty is at fault.
    pub fn shown_degrees_of_freedom(&self, lambda: f64) -> Result<Option<f64>> {
        if self.withheld().is_some() {
            return Ok(None);
        }
        self.uncertainty()?.modes()?;
        Ok(self.uncertainty()?.degrees_of_freedom(lambda).ok().map(|freedom| freedom.0))
    }
}

fn factored(
    training: Arc<Training>,
    driver: &Driver<'_>,
    lambda: f64,
    is_doubtful: impl FnOnce() -> bool,
) -> Result<Uncertainty> {
    let root = driver.root()?;
    let problem = &driver.design().problem;
    let plain = Uncertainty::new(training, root, root_weight(problem), None);
    Ok(if is_doubtful() { plain.with_basis_if_needed(problem, lambda) } else { plain })
}
