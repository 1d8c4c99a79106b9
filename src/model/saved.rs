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
use crate::persist::{Saved, damaged};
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

/// A term that is ‖x‖² on all coefficients has no table, so nothing else bounds how many a file may claim.
const MAX_PLAIN_TERMS: usize = 256;

const PREDICTOR: &str = "predictor";

impl Saved {
    /// For prediction alone, which does not read the mean of a column without a coefficient. The means of a fit to
    /// one row are that row, and all its coefficients are zero.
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
        self.put_number("family", FAMILIES.iter().take_while(|&&other| other != family).count() as f64);
    }

    /// Makes the factor for the statistics, if the fit has put that off. With no more rows than columns that factor is
    /// the rows themselves, and is written only if the fit `saves_data`.
    pub fn put_model(
        &mut self,
        linear: &Linear,
        retained: &Retained,
        selections: &[Selection],
        saves_data: bool,
    ) -> Result<()> {
        self.put_linear(linear);
        if saves_data {
            self.put_number("saves_data", 1.0);
        }
        let training = &retained.training;
        self.put_number("rows", training.rows as f64);
        self.put_number("fingerprint", training.fingerprint.into());
        training.weights.iter().for_each(|weights| self.put("weights", weights));
        self.put_penalty("penalty", &training.penalty);
        if !training.terms.is_empty() {
            self.put_number("term_count", training.terms.len() as f64);
            training
                .terms
                .iter()
                .enumerate()
                .for_each(|(k, term)| self.put_penalty(&format!("term_{k}"), term));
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
        // The root of n + 1 centred rows is those rows. Their triangle has the same Gram matrix.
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
        let code = |optimum: Optimum| OPTIMA.iter().take_while(|&&other| other != optimum).count() as f64;
        let rows = selections
            .iter()
            .map(|selection| [selection.lambda, selection.score.significand, code(selection.optimum)]);
        self.put("selections", &Array2::from(rows.collect::<Vec<_>>()));
        let exponents = selections.iter().map(|selection| f64::from(selection.score.exponent));
        self.put("score_exponents", &Array1::from_iter(exponents));
        let criteria = selections
            .iter()
            .map(|selection| CRITERIA.iter().position(|&kind| Some(kind) == selection.criterion));
        if let Some(codes) = criteria.map(|code| Some(code? as f64)).collect::<Option<Array1<f64>>>() {
            self.put("criteria", &codes);
        }
        let terms: Vec<_> = selections
            .iter()
            .flat_map(|selection| &selection.terms)
            .map(|term| [term.0, code(term.1)])
            .collect();
        if !terms.is_empty() {
            self.put("term_selections", &Array2::from(terms));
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
                self.put(&name("sum"), &Array2::from(rows.collect::<Vec<_>>()));
                terms
                    .iter()
                    .enumerate()
                    .for_each(|(k, term)| self.put_penalty(&name(&k.to_string()), &term.penalty));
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
                let scales = Array1::from(scales.clone());
                self.put("scales", &scales);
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
        Ok(FAMILIES[self.integer("family", 0..=FAMILIES.len() as i64 - 1)? as usize])
    }

    /// Those of y. The type to load, whose `name` this is, must have as many.
    pub fn axes<D: Dimension>(&self, name: &str) -> Result<usize> {
        let axes = self.integer("axes", 1..=2)? as usize;
        if D::NDIM.is_some_and(|wanted| wanted != axes) {
            let dimension = ["Ix1", "Ix2"][axes - 1];
            return Err(Error::other(format_args!(
                "the saved fit must be loaded as a `{name}<_, {dimension}>`"
            )));
        }
        Ok(axes)
    }

    pub fn model(&self) -> Result<(Linear, Retained, Vec<Selection>)> {
        let linear = self.linear()?;
        let (n, targets) = linear.x.dim();
        let (training, root_weight) =
            (Arc::new(self.training(n, linear.means.is_some())?), self.sizes("root_weight", 1)?[0]);
        let retained = if self.has("root_exponent") {
            let mut uncertainty =
                Uncertainty::new(Arc::clone(&training), self.root(n, &training)?, root_weight, None);
            uncertainty.refined = self.has("basis").then(|| self.refined(&uncertainty.root)).transpose()?;
            Retained::of_factor(uncertainty)
        } else {
            let code = if self.has("withheld") { self.integer("withheld", 0..=3)? } else { 0 };
            Retained::nothing(
                training,
                [Withheld::LargeSparse, Withheld::Declined, Withheld::OnBound, Withheld::NotSaved]
                    [code as usize],
            )
        };
        let (mut selections, count) = (self.selections(targets)?, retained.training.terms.len());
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
        let constant =
            self.has("root_constant").then(|| self.sizes("root_constant", matrix.nrows())).transpose()?;
        if matrix.nrows() > training.observations() {
            return Err(damaged("root"));
        }
        let (exponent, source) = (self.integer("root_exponent", -3000..=3000)? as i32, constant.map(Some));
        Ok(Root::new(matrix, exponent, source.map_or(RootKind::Qr, RootKind::Rows)))
    }

    fn refined(&self, root: &Root) -> Result<Root> {
        let (rows, n) = root.matrix.dim();
        let (vectors, floors) = (self.table("basis", [Some(n); 2])?, self.sizes("basis_floors", n)?);
        let basis = Some(Basis { vectors, floors, free: self.integer("basis_free", 0..=n as i64)? as usize });
        Ok(Root { matrix: self.table("basis_root", [Some(rows), Some(n)])?, basis, ..root.clone() })
    }

    /// On `n` unknowns, from the tables whose names begin with `prefix`.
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
        let penalty = match (has("diagonal"), has("norm_of"), has("quadratic"), has("difference")) {
            _ if may_be_sum && has("sum").is_some() => {
                let rows = self.table(&format!("{prefix}_sum"), [None, Some(3)])?;
                OwnedPenalty::Sum(rows.outer_iter().enumerate().map(term).collect::<Result<_>>()?)
            }
            (Some(name), ..) => OwnedPenalty::Diagonal(self.table(&name, [Some(n), Some(1)])?),
            (_, Some(name), ..) => OwnedPenalty::NormOf(self.matrix(&name, None, n)?),
            (_, _, Some(name), _) => OwnedPenalty::Quadratic(self.matrix(&name, Some(n), n)?),
            (.., Some(name)) => {
                let sides = ["grid_layers", "grid_rows"].into_iter().filter_map(has);
                let mut axes: Vec<usize> = sides
                    .map(|name| self.integer(&name, 1..=n as i64).map(|side| side as usize))
                    .collect::<Result<_>>()?;
                axes.push(axes.iter().fold(n, |rest, side| rest / side));
                let grid = (axes.len() > 1).then(|| Grid::new(&axes));
                OwnedPenalty::Difference(Differences {
                    order: self.integer(&name, 0..=32)? as usize,
                    parts: 1,
                    grid,
                })
            }
            _ => OwnedPenalty::Identity,
        };
        penalty
            .form()
            .check_shape(n)
            .and_then(|()| penalty.form().check_entries())
            .map_err(|_| damaged("penalty"))?;
        Ok(penalty)
    }

    fn training(&self, n: usize, has_intercept: bool) -> Result<Training> {
        let rows = self.integer("rows", 1..=u32::MAX.into())? as usize;
        let weights = self.has("weights").then(|| self.sizes("weights", rows)).transpose()?;
        let prefix = if self.has("scales") { "unscaled_penalty" } else { "penalty" };
        let penalty = self.penalty(prefix, n, true)?;
        let most = (self.table_count() + MAX_PLAIN_TERMS) as i64;
        let count = if self.has("term_count") { self.integer("term_count", 1..=most)? } else { 0 };
        let terms = (0..count).map(|k| self.penalty(&format!("term_{k}"), n, true)).collect::<Result<_>>()?;
        let scales = self.has("term_scales").then(|| self.sizes("term_scales", n)).transpose()?;
        let penalty = match self.has("scales") {
            true => penalty.on_scaled(&self.sizes("scales", n)?).map_err(|_| damaged("scales"))?,
            false => penalty,
        };
        let weights = weights.map(|w| w.insert_axis(Axis(1)));
        let fingerprint = self.integer("fingerprint", 0..=u32::MAX.into())? as u32;
        let flags = self.has("is_constant").then(|| self.sizes("is_constant", n)).transpose()?;
        let constant_columns =
            (0..n).filter(|&j| flags.as_ref().is_some_and(|flags| flags[j] > 0.0)).collect();
        Ok(Training {
            penalty,
            terms,
            scales,
            weights,
            has_intercept,
            constant_columns,
            rows,
            fingerprint,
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
        let codes = self.has("criteria").then(|| self.sizes("criteria", table.nrows())).transpose()?;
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
        let load = |saved: Saved| {
            let saved = saved.opened(PREDICTOR)?;
            let (linear, axes) = (saved.linear()?, saved.axes::<D>("Predictor")?);
            if axes == 1 && linear.x.ncols() != 1 {
                return Err(damaged("coefficients"));
            }
            Ok(Self::new(linear, saved.family()?, saved.integer("has_offset", 0..=1)? == 1, axes))
        };
        load(Saved::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
