//! Saving and loading a fit. The bases are saved as tables, so a fit does not depend on how they were made.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cubic::CubicBasis;
use super::fit::{AdditiveEstimate, AdditiveFit};
use super::terms::{ModelTerm, TermBasis};
use crate::matrix::MAX_SIDE;
use crate::model::glm::GlmFit;
use crate::persist::{Saved, damaged};
use crate::prelude::*;

const KIND: &str = "additive";

impl<T: Scalar<Real = T>> Serialize for AdditiveFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (fit, mut saved) = (&self.estimate, Saved::new(KIND));
        saved.put_glm(&fit.glm.estimate).map_err(serde::ser::Error::custom)?;
        saved.put_number("width", fit.width as f64);
        fit.terms.iter().enumerate().for_each(|(k, term)| put_term(&mut saved, &format!("effect_{k}"), term));
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>> Deserialize<'de> for AdditiveFit<T> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(Saved::deserialize(deserializer)?).map(Self::new).map_err(serde::de::Error::custom)
    }
}

fn put_term(saved: &mut Saved, prefix: &str, term: &ModelTerm) {
    let (name, numbers) = (
        |part: &str| format!("{prefix}_{part}"),
        |indices: &[usize]| aview1(indices).mapv(|index| index as f64),
    );
    saved.put(&name("columns"), &numbers(&term.columns));
    match &term.basis {
        TermBasis::Linear(ends) => saved.put(&name("range"), &aview1(ends)),
        TermBasis::Levels(levels) => saved.put(&name("levels"), &aview1(levels)),
        TermBasis::Splines { margins, kept, means } => {
            saved.put(&name("kept"), &numbers(kept));
            saved.put(&name("means"), means);
            for (k, margin) in margins.iter().enumerate() {
                let name = |part: &str| name(&format!("{k}_{part}"));
                saved.put(&name("axis"), &aview1(&[margin.origin, margin.span, margin.is_periodic.into()]));
                saved.put(&name("knots"), &aview1(&margin.knots));
                saved.put(&name("values"), &margin.values);
                saved.put(&name("curvatures"), &margin.curvatures);
                saved.put(&name("roughness"), &margin.roughness);
            }
        }
    }
}

/// At least `least` numbers that rise.
fn rising(saved: &Saved, name: &str, least: usize) -> Result<Vec<f64>> {
    let values = saved.table(name, [None, Some(1)])?.column(0).to_vec();
    if values.len() >= least && values.is_sorted_by(|a, b| a < b) { Ok(values) } else { Err(damaged(name)) }
}

/// At least one, each below `end`.
fn indices(saved: &Saved, name: &str, end: usize) -> Result<Vec<usize>> {
    let table = saved.table_of(name, [None, Some(1)], |value| value.fract() == 0.0 && value >= 0.0)?;
    if table.is_empty() || max_abs(&table) >= end as f64 {
        Err(damaged(name))
    } else {
        Ok(table.iter().map(|&index| index as usize).collect())
    }
}

fn margin(saved: &Saved, prefix: &str) -> Result<CubicBasis> {
    let name = |part: &str| format!("{prefix}_{part}");
    let (axis, knots) = (saved.vector(&name("axis"), 3)?, rising(saved, &name("knots"), 3)?);
    let (is_periodic, span) =
        (axis[2] == 1.0, Some(axis[1]).filter(|&span| span > 0.0).ok_or_else(|| damaged(&name("axis")))?);
    let count = knots.len() - usize::from(is_periodic);
    let table = |part| {
        Ok::<_, Error>(
            saved.table(&name(part), [Some(knots.len()), Some(count)])?.as_standard_layout().into_owned(),
        )
    };
    Ok(CubicBasis {
        origin: axis[0],
        span,
        is_periodic,
        values: table("values")?,
        curvatures: table("curvatures")?,
        roughness: saved.sizes(&name("roughness"), count)?,
        knots,
    })
}

fn term(saved: &Saved, prefix: &str, width: usize) -> Result<ModelTerm> {
    let name = |part: &str| format!("{prefix}_{part}");
    let (columns, is_spline) = (indices(saved, &name("columns"), width)?, saved.has(&name("kept")));
    if columns.len() > 1 + usize::from(is_spline) {
        return Err(damaged(&name("columns")));
    }
    let basis = if is_spline {
        let margins: Vec<_> =
            (0..columns.len()).map(|k| margin(saved, &name(&k.to_string()))).collect::<Result<_>>()?;
        let kept = indices(saved, &name("kept"), margins.iter().map(CubicBasis::len).product())?;
        TermBasis::Splines { means: saved.vector(&name("means"), kept.len())?, margins, kept }
    } else if saved.has(&name("levels")) {
        TermBasis::Levels(rising(saved, &name("levels"), 1)?)
    } else {
        saved.vector(&name("range"), 2).map(|ends| TermBasis::Linear([ends[0], ends[1]]))?
    };
    Ok(ModelTerm { columns, basis })
}

fn load(saved: Saved) -> Result<AdditiveEstimate> {
    let saved = saved.opened(KIND)?;
    let (glm, width) = (GlmFit::new(saved.glm()?)?, saved.integer("width", 1..=MAX_SIDE as i64)? as usize);
    let prefixes =
        (0..).map(|k| format!("effect_{k}")).take_while(|prefix| saved.has(&format!("{prefix}_columns")));
    let terms: Vec<_> = prefixes.map(|prefix| term(&saved, &prefix, width)).collect::<Result<_>>()?;
    if terms.is_empty()
        || terms.iter().map(ModelTerm::len).sum::<usize>() != glm.coefficients().len()
        || glm.estimate.linear.means.is_none()
    {
        return Err(damaged("coefficients"));
    }
    Ok(AdditiveEstimate { terms, glm, width })
}
