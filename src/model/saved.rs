//! The tables that every saved model has.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::family::Family;
use super::linear::Linear;
use super::options::{Controls, Training};
use super::predictor::Predictor;
use super::retained::{Retained, Withheld};
use super::uncertainty::Uncertainty;
use crate::backend::Backend;
use crate::penalty::{Differences, Grid, OwnedPenalty, OwnedTerm};
use crate::persist::{MAX_COUNT, Saved, damaged, load};
use crate::prelude::*;
use crate::solution::{CriterionKind, Optimum, Selection};
use crate::spectral::{Basis, Root, RootKind};

/// In the order of their saved codes.
const OPTIMA: [Optimum; 5] =
    [Optimum::Interior, Optimum::LowerEnd, Optimum::UpperEnd, Optimum::Flat, Optimum::Misled];

const CRITERIA: [CriterionKind; 11] = [
    CriterionKind::ExpectedError,
    CriterionKind::Gcv,
    CriterionKind::RobustGcv,
    CriterionKind::LeaveOneOut,
    CriterionKind::Folds,
    CriterionKind::Reml,
    CriterionKind::LCurve,
    CriterionKind::Discrepancy,
    CriterionKind::DegreesOfFreedom,
    CriterionKind::UnbiasedRisk,
    CriterionKind::PenaltyNorm,
];

const FAMILIES: [Family; 6] = [
    Family::Binomial,
    Family::Poisson,
    Family::Gamma,
    Family::Gaussian,
    Family::NegativeBinomial,
    Family::Tweedie,
];

/// A term that is ‖x‖² on all coefficients has no table, so this limits how many of them a file may claim.
const MAX_PLAIN_TERMS: usize = 256;

const PREDICTOR: &str = "predictor";

/// Returns the code of `value`, which is its position in `all`.
fn code_of<V: PartialEq>(all: &[V], value: V) -> f64 {
    all.iter().take_while(|&other| *other != value).count() as f64
}

impl Saved {
    /// Writes what prediction needs. The mean of a column whose coefficients are zero is written as 0. That keeps
    /// the data out of the file of a fit to one row, whose means are that row and whose coefficients are all zero.
    pub fn put_linear(&mut self, linear: &Linear) {
        self.put("coefficients", &linear.x);
        self.put("levels", &linear.levels);
        self.put("intercepts", &linear.intercepts);
        if let Some(means) = &linear.means {
            let used = |(&mean, x): (&TripleDouble, ArrayView1<'_, f64>)| {
                if max_abs(&x) > 0.0 { mean } else { 0.0.into() }
            };
            self.put_extended("means", &means.iter().zip(linear.x.rows()).map(used).collect::<Vec<_>>());
        }
    }

    pub fn put_family(&mut self, family: Family) {
        self.put_number("family", code_of(&FAMILIES, family));
    }

    /// Writes a fit, and first makes the factor for its statistics if that was deferred. With no more rows than
    /// columns that factor discloses the rows, so it is written only if the fit `saves_data`.
    pub fn put_model(
        &mut self,
        linear: &Linear,
        retained: &Retained,
        selections: &[Selection],
        saves_data: bool,
    ) -> Result<()> {
        self.put_linear(linear);
        self.put_flag("saves_data", saves_data);
        let training = &retained.training;
        self.put_number("rows", training.rows as f64);
        self.put_number("fingerprint", training.fingerprint.into());
        training.weights.iter().for_each(|weights| self.put("weights", weights));
        self.put_penalty("penalty", &training.penalty);
        if !training.terms.is_empty() {
            self.put_number("term_count", training.terms.len() as f64);
            for (k, term) in training.terms.iter().enumerate() {
                self.put_penalty(&format!("term_{k}"), term);
            }
            training.scales.iter().for_each(|scales| self.put("term_scales", scales));
        }
        if !training.constant_columns.is_empty() {
            let is_constant = |j| f64::from(training.constant_columns.binary_search(&j).is_ok());
            self.put("is_constant", &Array1::from_shape_fn(linear.x.nrows(), is_constant));
        }
        self.put_selections(selections);
        let n = linear.x.nrows();
        let would_disclose = !saves_data && training.observations() <= n;
        if let Some(why) = retained.withheld().or(would_disclose.then_some(Withheld::NotSaved)) {
            self.put_number("root_weight", training.root_of_total_weight());
            self.put_number("withheld", f64::from(why as u8));
            return Ok(());
        }
        let Uncertainty { root, root_weight, refined, .. } = retained.uncertainty()?;
        linear.means.iter().for_each(|means| self.put_extended("means", means));
        self.put_number("root_weight", *root_weight);
        self.put_number("root_exponent", root.exponent.into());
        // The root of n + 1 centred rows is those rows themselves, so their triangle, which has the same Gram
        // matrix, is written instead.
        let is_long = root.matrix.nrows() > n;
        let mut put_root = |name, matrix: &Array2<f64>| match is_long {
            true => self.put(name, &Backend::Faer.triangle(matrix.clone(), n, true)),
            false => self.put(name, matrix),
        };
        put_root("root", &root.matrix);
        if let Some(Root { matrix, basis: Some(basis), .. }) = refined {
            put_root("basis_root", matrix);
            self.put("basis", &basis.vectors);
            self.put("basis_floors", &basis.floors);
            self.put_number("basis_free", basis.free as f64);
        }
        if let (RootKind::Rows(Some(constant)), false) = (&root.source, is_long) {
            self.put("root_constant", constant);
        }
        Ok(())
    }

    pub fn put_selections(&mut self, selections: &[Selection]) {
        let rows = selections.iter().map(|s| [s.lambda, s.score.significand, code_of(&OPTIMA, s.optimum)]);
        self.put_rows("selections", rows);
        self.put_rows(
            "score_exponents",
            selections.iter().map(|selection| [selection.score.exponent.into()]),
        );
        let criteria = selections.iter().map(|selection| Some(code_of(&CRITERIA, selection.criterion?)));
        if let Some(codes) = criteria.collect::<Option<Array1<f64>>>() {
            self.put("criteria", &codes);
        }
        let terms = selections.iter().flat_map(|selection| &selection.terms);
        if terms.clone().next().is_some() {
            self.put_rows(
                "term_selections",
                terms.map(|&(lambda, optimum)| [lambda, code_of(&OPTIMA, optimum)]),
            );
        }
    }

    fn put_penalty(&mut self, prefix: &str, penalty: &OwnedPenalty) {
        let name = |kind: &str| format!("{prefix}_{kind}");
        match penalty {
            OwnedPenalty::Identity => {}
            OwnedPenalty::Sum(terms) => {
                let rows = terms
                    .iter()
                    .map(|term| [term.columns.start as f64, term.columns.end as f64, term.weight]);
                self.put_rows(&name("sum"), rows);
                for (k, term) in terms.iter().enumerate() {
                    self.put_penalty(&name(&k.to_string()), &term.penalty);
                }
            }
            OwnedPenalty::Diagonal(d) => self.put(&name("diagonal"), d),
            OwnedPenalty::NormOf(l) => self.put_matrix(&name("norm_of"), &l.without_empty_rows()),
            OwnedPenalty::Quadratic(m) => self.put_matrix(&name("quadratic"), m),
            &OwnedPenalty::Difference(Differences { order, grid, .. }) => {
                self.put_number(&name("difference"), order as f64);
                if let Some(Grid { shape: [layers, rows, _], axes, .. }) = grid {
                    self.put_number(&name("grid_rows"), rows as f64);
                    if axes == 3 {
                        self.put_number(&name("grid_layers"), layers as f64);
                    }
                }
            }
            OwnedPenalty::Scaled(penalty, scales) => {
                self.put("scales", &aview1(scales));
                self.put_penalty("unscaled_penalty", penalty);
            }
        }
    }

    pub fn linear(&self) -> Result<Linear> {
        let x = self.table("coefficients", [None, None])?;
        let (n, targets) = x.dim();
        let means = self.has("means").then(|| self.extended("means", n)).transpose()?;
        Ok(Linear {
            means,
            x,
            levels: self.vector("levels", targets)?,
            intercepts: self.vector("intercepts", targets)?,
        })
    }

    pub fn family(&self) -> Result<Family> {
        Ok(FAMILIES[self.count("family", 0..=FAMILIES.len() - 1)?])
    }

    /// Reads the number of axes of y, which the type to be loaded, called `name`, must have too.
    pub fn axes<D: Dimension>(&self, name: &str) -> Result<usize> {
        let axes = self.count("axes", 1..=2)?;
        if D::NDIM.is_some_and(|wanted| wanted != axes) {
            let dimension = ["Ix1", "Ix2"][axes - 1];
            return Err(Error::other(format_args!(
                "the saved fit must be loaded as a `{name}<_, {dimension}>`"
            )));
        }
        if axes == 1 {
            self.table("coefficients", [None, Some(1)])?;
        }
        Ok(axes)
    }

    pub fn model(&self) -> Result<(Linear, Retained, Vec<Selection>)> {
        let linear = self.linear()?;
        let (n, targets) = linear.x.dim();
        let training = Arc::new(self.training(n, linear.means.is_some())?);
        let root_weight = self.size("root_weight")?;
        let retained = if self.has("root_exponent") {
            let mut uncertainty =
                Uncertainty::new(Arc::clone(&training), self.root(n, &training)?, root_weight, None);
            uncertainty.refined = self.has("basis").then(|| self.refined(&uncertainty.root)).transpose()?;
            Retained::of_factor(uncertainty)
        } else {
            let code = self.optional_count("withheld", 0..=3)?.unwrap_or(0);
            let reasons = [Withheld::LargeSparse, Withheld::Declined, Withheld::OnBound, Withheld::NotSaved];
            Retained::nothing(training, reasons[code])
        };
        let mut selections = self.selections(targets)?;
        let count = retained.training.terms.len();
        if count > 0 && !selections.is_empty() {
            let table = self.table_of("term_selections", [Some(count * targets), Some(2)], |value| {
                (0.0..f64::INFINITY).contains(&value)
            })?;
            for (selection, rows) in selections.iter_mut().zip(table.axis_chunks_iter(Axis(0), count)) {
                let terms: Option<_> =
                    rows.outer_iter().map(|row| Some((row[0], *OPTIMA.get(row[1] as usize)?))).collect();
                selection.terms = terms.ok_or_else(|| damaged("term_selections"))?;
            }
        }
        Ok((linear, retained, selections))
    }

    fn root(&self, n: usize, training: &Training) -> Result<Root> {
        let matrix = self.table("root", [None, Some(n)])?;
        let constant = self.optional_sizes("root_constant", matrix.nrows())?;
        if matrix.nrows() > training.observations() {
            return Err(damaged("root"));
        }
        let source = if constant.is_some() { RootKind::Rows(constant) } else { RootKind::Qr };
        Ok(Root::new(matrix, self.exponent("root_exponent")?, source))
    }

    fn refined(&self, root: &Root) -> Result<Root> {
        let (rows, n) = root.matrix.dim();
        let vectors = self.table("basis", [Some(n); 2])?;
        let floors = self.sizes("basis_floors", n)?;
        let basis = Some(Basis { vectors, floors, free: self.count("basis_free", 0..=n)? });
        Ok(Root { matrix: self.table("basis_root", [Some(rows), Some(n)])?, basis, ..root.clone() })
    }

    /// Reads a penalty on `n` unknowns from the tables whose names begin with `prefix`.
    fn penalty(&self, prefix: &str, n: usize, may_be_sum: bool) -> Result<OwnedPenalty> {
        let has = |kind: &str| Some(format!("{prefix}_{kind}")).filter(|name| self.has(name));
        let term = |(k, row): (usize, ArrayView1<'_, f64>)| {
            let columns = Some(row[0] as usize..row[1] as usize)
                .filter(|columns| !columns.is_empty() && columns.end <= n)
                .ok_or_else(|| damaged(prefix))?;
            Ok(OwnedTerm {
                penalty: self.penalty(&format!("{prefix}_{k}"), columns.len(), false)?,
                columns,
                weight: row[2],
            })
        };
        let penalty = if let Some(name) = has("sum").filter(|_| may_be_sum) {
            let rows = self.table(&name, [None, Some(3)])?;
            OwnedPenalty::Sum(rows.outer_iter().enumerate().map(term).collect::<Result<_>>()?)
        } else if let Some(name) = has("diagonal") {
            OwnedPenalty::Diagonal(self.table(&name, [Some(n), Some(1)])?)
        } else if let Some(name) = has("norm_of") {
            OwnedPenalty::NormOf(self.matrix(&name, None, n)?)
        } else if let Some(name) = has("quadratic") {
            OwnedPenalty::Quadratic(self.matrix(&name, Some(n), n)?)
        } else if let Some(name) = has("difference") {
            let sides = ["grid_layers", "grid_rows"].into_iter().filter_map(has);
            let mut axes: Vec<usize> = sides.map(|name| self.count(&name, 1..=n)).collect::<Result<_>>()?;
            axes.push(axes.iter().fold(n, |rest, side| rest / side));
            let grid = (axes.len() > 1).then(|| Grid::new(&axes));
            OwnedPenalty::Difference(Differences { order: self.count(&name, 0..=32)?, parts: 1, grid })
        } else {
            OwnedPenalty::Identity
        };
        penalty
            .form()
            .check_shape(n)
            .and_then(|()| penalty.form().check_entries())
            .map_err(|_| damaged("penalty"))?;
        Ok(penalty)
    }

    fn training(&self, n: usize, has_intercept: bool) -> Result<Training> {
        let rows = self.count("rows", 1..=MAX_COUNT)?;
        let penalty = match self.optional_sizes("scales", n)? {
            Some(scales) => self
                .penalty("unscaled_penalty", n, true)?
                .on_scaled(&scales)
                .map_err(|_| damaged("scales"))?,
            None => self.penalty("penalty", n, true)?,
        };
        let count = self.optional_count("term_count", 1..=self.table_count() + MAX_PLAIN_TERMS)?.unwrap_or(0);
        let flags = self.optional_sizes("is_constant", n)?;
        Ok(Training {
            penalty,
            terms: (0..count).map(|k| self.penalty(&format!("term_{k}"), n, true)).collect::<Result<_>>()?,
            scales: self.optional_sizes("term_scales", n)?,
            weights: self.optional_sizes("weights", rows)?.map(|weights| weights.insert_axis(Axis(1))),
            has_intercept,
            constant_columns: (0..n)
                .filter(|&j| flags.as_ref().is_some_and(|flags| flags[j] > 0.0))
                .collect(),
            rows,
            fingerprint: self.count("fingerprint", 0..=MAX_COUNT)? as u32,
            backend: Backend::default(),
            controls: Controls::default(),
        })
    }

    pub fn selections(&self, targets: usize) -> Result<Vec<Selection>> {
        let table = self.table_of("selections", [None, Some(3)], |value| !value.is_nan())?;
        let exponents = match self.has("score_exponents") {
            true => self.vector("score_exponents", table.nrows())?,
            false => Array1::zeros(table.nrows()),
        };
        let codes = self.optional_sizes("criteria", table.nrows())?;
        let selections = table.outer_iter().zip(exponents).enumerate().map(|(k, (row, exponent))| {
            let score = ScaledNumber { significand: row[1], exponent: (exponent as i16).into() };
            let is_valid = (0.0..f64::INFINITY).contains(&row[0]) && f64::from(score.exponent) == exponent;
            let criterion = match &codes {
                Some(codes) => Some(*CRITERIA.get(codes[k] as usize)?),
                None => None,
            };
            let optimum = *OPTIMA.get(row[2] as usize)?;
            is_valid.then_some(Selection { lambda: row[0], score, optimum, criterion, terms: Vec::new() })
        });
        let selections: Option<Vec<_>> = selections.collect();
        selections.filter(|all| all.is_empty() || all.len() == targets).ok_or_else(|| damaged("selections"))
    }
}

impl<T: Scalar<Real = T>, D: Dimension> Serialize for Predictor<T, D> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut saved = Saved::new(PREDICTOR);
        saved.put_linear(&self.linear);
        saved.put_family(self.family);
        saved.put_number("has_offset", self.has_offset.into());
        saved.put_number("axes", self.axes as f64);
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>, D: Dimension> Deserialize<'de> for Predictor<T, D> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(deserializer, PREDICTOR, |saved| {
            let has_offset = saved.count("has_offset", 0..=1)? == 1;
            Ok(Self::new(saved.linear()?, saved.family()?, has_offset, saved.axes::<D>("Predictor")?))
        })
    }
}
