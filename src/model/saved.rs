//! The tables that every saved model has.

use super::linear::Linear;
use super::options::Training;
use super::uncertainty::Uncertainty;
use crate::backend::Backend;
use crate::penalty::{Differences, OwnedPenalty};
use crate::persist::{Saved, damaged};
use crate::prelude::*;
use crate::solution::{Optimum, Selection};
use crate::spectral::{Basis, Root, RootKind};

/// In the order of their saved codes.
const OPTIMA: [Optimum; 5] =
    [Optimum::Interior, Optimum::LowerEnd, Optimum::UpperEnd, Optimum::Flat, Optimum::Misled];

impl Saved {
    pub fn put_model(&mut self, linear: &Linear, uncertainty: &Uncertainty, selections: &[Selection]) {
        self.put("coefficients", &linear.x);
        self.put("levels", &linear.levels);
        self.put("intercepts", &linear.intercepts);
        if let Some(means) = &linear.means {
            self.put_extended("means", means);
        }
        let Uncertainty { training, root, root_weight, refined, .. } = uncertainty;
        self.put_number("rows", training.rows as f64);
        self.put_number("fingerprint", training.fingerprint.into());
        training.weights.iter().for_each(|weights| self.put("weights", weights));
        self.put_penalty("penalty", &training.penalty);
        if !training.constant_columns.is_empty() {
            let is_constant = |j| f64::from(training.constant_columns.binary_search(&j).is_ok());
            self.put("is_constant", &Array1::from_shape_fn(linear.x.nrows(), is_constant));
        }
        self.put_number("root_weight", *root_weight);
        if let Some(root) = root {
            self.put("root", &root.matrix);
            self.put_number("root_exponent", root.exponent.into());
            if let RootKind::Rows(Some(constant)) = &root.source {
                self.put("root_constant", constant);
            }
        }
        if let Some(Root { matrix, basis: Some(basis), .. }) = refined {
            self.put("basis_root", matrix);
            self.put("basis", &basis.vectors);
            self.put("basis_floors", &basis.floors);
            self.put_number("basis_free", basis.free as f64);
        }
        self.put_selections(selections);
    }

    pub fn put_selections(&mut self, selections: &[Selection]) {
        let row = |selection: &Selection| {
            let code = OPTIMA.iter().take_while(|&&optimum| optimum != selection.optimum).count();
            [selection.lambda, selection.score, code as f64]
        };
        self.put("selections", &Array2::from(selections.iter().map(row).collect::<Vec<_>>()));
    }

    fn put_penalty(&mut self, prefix: &str, penalty: &OwnedPenalty) {
        let name = |kind: &str| format!("{prefix}_{kind}");
        match penalty {
            OwnedPenalty::Identity => {}
            OwnedPenalty::Diagonal(d) => self.put(&name("diagonal"), d),
            OwnedPenalty::NormOf(l) => self.put(&name("norm_of"), l),
            OwnedPenalty::Quadratic(m) => self.put(&name("quadratic"), m),
            &OwnedPenalty::Difference(Differences { order, grid, .. }) => {
                self.put_number(&name("difference"), order as f64);
                grid.iter().for_each(|grid| self.put_number(&name("grid_rows"), grid.0 as f64));
            }
            OwnedPenalty::Scaled(penalty, scales) => {
                let scales = Array1::from(scales.clone());
                self.put("scales", &scales);
                self.put_penalty("unscaled_penalty", penalty);
                // A reader that knows no scales finds the product, rounded.
                penalty
                    .rounded_on_scaled(&scales)
                    .iter()
                    .for_each(|rounded| self.put_penalty(prefix, rounded));
            }
        }
    }

    pub fn model(&self) -> Result<(Linear, Uncertainty, Vec<Selection>)> {
        let x = self.table("coefficients", [None, None])?;
        let (n, targets) = x.dim();
        let means = self.has("means").then(|| self.extended("means", n)).transpose()?;
        let (levels, intercepts) = (self.vector("levels", targets)?, self.vector("intercepts", targets)?);
        let training = self.training(n, means.is_some())?;
        let root = self.has("root_exponent").then(|| self.root(n, &training)).transpose()?;
        let refined =
            root.as_ref().filter(|_| self.has("basis")).map(|root| self.refined(root)).transpose()?;
        let mut uncertainty = Uncertainty::new(training, root, self.sizes("root_weight", 1)?[0], None);
        uncertainty.refined = refined;
        Ok((Linear { means, x, levels, intercepts }, uncertainty, self.selections(targets)?))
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

    fn training(&self, n: usize, has_intercept: bool) -> Result<Training> {
        let rows = self.integer("rows", 1..=u32::MAX.into())? as usize;
        let weights = self.has("weights").then(|| self.sizes("weights", rows)).transpose()?;
        let prefix = if self.has("scales") { "unscaled_penalty" } else { "penalty" };
        let has = |kind: &str| Some(format!("{prefix}_{kind}")).filter(|name| self.has(name));
        let penalty = match (has("diagonal"), has("norm_of"), has("quadratic"), has("difference")) {
            (Some(name), ..) => OwnedPenalty::Diagonal(self.table(&name, [Some(n), Some(1)])?),
            (_, Some(name), ..) => OwnedPenalty::NormOf(self.table(&name, [None, Some(n)])?),
            (_, _, Some(name), _) => OwnedPenalty::Quadratic(self.table(&name, [Some(n), Some(n)])?),
            (.., Some(name)) => {
                let rows = has("grid_rows").map(|name| self.integer(&name, 1..=n as i64)).transpose()?;
                let grid = rows.map(|rows| (rows as usize, n / rows as usize));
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
            weights,
            has_intercept,
            constant_columns,
            rows,
            fingerprint,
            backend: Backend::default(),
        })
    }

    pub fn selections(&self, targets: usize) -> Result<Vec<Selection>> {
        let table = self.table_of("selections", [None, Some(3)], |value| !value.is_nan())?;
        let selections = table.outer_iter().map(|row| {
            Some(Selection { lambda: row[0], score: row[1], optimum: *OPTIMA.get(row[2] as usize)? })
        });
        let selections: Option<Vec<_>> = selections.collect();
        selections.filter(|all| all.is_empty() || all.len() == targets).ok_or_else(|| damaged("selections"))
    }
}
