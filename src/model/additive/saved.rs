//! Saving and loading a fit. The bases are saved as tables, so a fit does not depend on how they were made.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cubic::CubicBasis;
use super::estimate::{AdditiveEstimate, diagonal_penalty};
use super::fit::AdditiveFit;
use super::sparse::SparsePosterior;
use super::terms::{By, ModelTerm, TermBasis};
use crate::matrix::{MAX_SIDE, OwnedMatrix};
use crate::model::glm::GlmFit;
use crate::persist::{Saved, damaged, load};
use crate::prelude::*;

const KIND: &str = "additive";

impl<T: Scalar<Real = T>> Serialize for AdditiveFit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fit = &self.estimate;
        let mut saved = Saved::new(KIND);
        saved.put_glm(&fit.glm.estimate).map_err(serde::ser::Error::custom)?;
        saved.put_number("width", fit.width as f64);
        saved.put_optional("restricted_dispersion", fit.restricted_dispersion);
        saved.put_flag("is_theta_given", fit.is_theta_given);
        // With no more rows than coefficients, the Gram matrix may disclose them.
        let may_save = fit.glm.estimate.saves_data
            || fit.glm.estimate.retained.training.rows > fit.glm.coefficients().len();
        if let Some(posterior) = fit.sparse.as_ref().filter(|_| may_save) {
            saved.put_matrix("gram", &OwnedMatrix::Sparse(posterior.gram.clone()));
            saved.put("gram_centres", &posterior.centres);
        }
        fit.terms.iter().enumerate().for_each(|(k, term)| put_term(&mut saved, &format!("effect_{k}"), term));
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar<Real = T>> Deserialize<'de> for AdditiveFit<T> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        load(deserializer, KIND, read).map(Self::new)
    }
}

fn put_term(saved: &mut Saved, prefix: &str, term: &ModelTerm) {
    let name = |part: &str| format!("{prefix}_{part}");
    saved.put_rows(&name("columns"), term.columns.iter().map(|&j| [j as f64]));
    saved.put_rows(&name("kept"), term.kept.iter().map(|&k| [k as f64]));
    saved.put_number(&name("index"), term.index as f64);
    saved.put_optional(&name("by"), term.by.map(|by| by.column() as f64));
    if let Some(By::Level(_, level)) = term.by {
        saved.put_number(&name("by_level"), level);
    }
    match &term.basis {
        TermBasis::Linear(ends) => saved.put(&name("range"), &aview1(ends)),
        TermBasis::Fixed(levels) => saved.put(&name("fixed_levels"), &aview1(levels)),
        TermBasis::Random(levels) => saved.put(&name("levels"), &aview1(levels)),
        TermBasis::Splines(margins) => {
            saved.put(&name("means"), &aview1(&term.means));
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

/// Reads a strictly increasing vector of at least `least` numbers.
fn rising(saved: &Saved, name: &str, least: usize) -> Result<Vec<f64>> {
    let values = saved.list(name)?;
    if values.len() >= least && values.is_sorted_by(|a, b| a < b) { Ok(values) } else { Err(damaged(name)) }
}

/// Reads indices that are all below `end`.
fn indices(saved: &Saved, name: &str, end: usize) -> Result<Vec<usize>> {
    let table = saved.table_of(name, [None, Some(1)], |value| value.fract() == 0.0 && value >= 0.0)?;
    if max_abs(&table) >= end as f64 {
        Err(damaged(name))
    } else {
        Ok(table.iter().map(|&index| index as usize).collect())
    }
}

fn margin(saved: &Saved, prefix: &str) -> Result<CubicBasis> {
    let name = |part: &str| format!("{prefix}_{part}");
    let axis = saved.vector(&name("axis"), 3)?;
    let knots = rising(saved, &name("knots"), 3)?;
    let is_periodic = axis[2] == 1.0;
    if axis[1] <= 0.0 {
        return Err(damaged(&name("axis")));
    }
    let count = knots.len() - usize::from(is_periodic);
    let table = |part| {
        Ok::<_, Error>(
            saved.table(&name(part), [Some(knots.len()), Some(count)])?.as_standard_layout().into_owned(),
        )
    };
    Ok(CubicBasis {
        origin: axis[0],
        span: axis[1],
        is_periodic,
        values: table("values")?,
        curvatures: table("curvatures")?,
        roughness: saved.sizes(&name("roughness"), count)?,
        knots,
    })
}

/// Reads the term at this `place` in the file.
fn term(saved: &Saved, place: usize, width: usize) -> Result<ModelTerm> {
    let name = |part: &str| format!("effect_{place}_{part}");
    let columns = indices(saved, &name("columns"), width)?;
    let is_spline = saved.has(&name("means"));
    if !(1..=1 + usize::from(is_spline)).contains(&columns.len()) {
        return Err(damaged(&name("columns")));
    }
    let basis = if is_spline {
        TermBasis::Splines(
            (0..columns.len()).map(|k| margin(saved, &name(&k.to_string()))).collect::<Result<_>>()?,
        )
    } else if saved.has(&name("levels")) {
        TermBasis::Random(rising(saved, &name("levels"), 1)?)
    } else if saved.has(&name("fixed_levels")) {
        TermBasis::Fixed(rising(saved, &name("fixed_levels"), 1)?)
    } else {
        saved.vector(&name("range"), 2).map(|ends| TermBasis::Linear([ends[0], ends[1]]))?
    };
    let kept = if saved.has(&name("kept")) {
        indices(saved, &name("kept"), basis.len())?
    } else {
        (0..basis.len()).collect()
    };
    if !kept.is_sorted_by(|a, b| a < b) {
        return Err(damaged(&name("kept")));
    }
    let means =
        if is_spline { saved.vector(&name("means"), kept.len())?.to_vec() } else { vec![0.0; kept.len()] };
    let by = match saved.optional_count(&name("by"), 0..=width - 1)? {
        Some(column) if saved.has(&name("by_level")) => {
            Some(By::Level(column, saved.number(&name("by_level"))?))
        }
        column => column.map(By::Column),
    };
    let index = saved.optional_count(&name("index"), 0..=place)?.unwrap_or(place);
    Ok(ModelTerm { index, columns, basis, by, kept, means })
}

fn sparse_posterior(saved: &Saved, penalty: Array1<f64>) -> Result<SparsePosterior> {
    let order = penalty.len() + 1;
    match saved.matrix("gram", Some(order), order)? {
        OwnedMatrix::Sparse(gram)
            if (0..order).all(|j| gram.row(j).next().is_some_and(|entry| entry.0 == j)) =>
        {
            Ok(SparsePosterior::new(gram, saved.vector("gram_centres", penalty.len())?, penalty))
        }
        _ => Err(damaged("gram")),
    }
}

fn read(saved: &Saved) -> Result<AdditiveEstimate> {
    let glm = GlmFit::new(saved.glm()?)?;
    let width = saved.count("width", 1..=MAX_SIDE)?;
    let places = (0..).take_while(|place| saved.has(&format!("effect_{place}_columns")));
    let terms: Vec<_> = places.map(|place| term(saved, place, width)).collect::<Result<_>>()?;
    let follows = |a: &ModelTerm, b: &ModelTerm| {
        b.index == a.index + 1 || b.index == a.index && a.inputs() == b.inputs()
    };
    if terms.is_empty()
        || !terms.is_sorted_by(follows)
        || terms.iter().map(|term| term.kept.len()).sum::<usize>() != glm.coefficients().len()
        || glm.estimate.linear.means.is_none()
    {
        return Err(damaged("coefficients"));
    }
    let sparse = saved
        .has("gram")
        .then(|| sparse_posterior(saved, diagonal_penalty(&terms, glm.selection())))
        .transpose()?;
    Ok(AdditiveEstimate {
        terms,
        glm,
        width,
        sparse: sparse.map(Into::into),
        restricted_dispersion: saved.optional_sizes("restricted_dispersion", 1)?.map(|table| table[0]),
        is_theta_given: saved.has("is_theta_given"),
    })
}
