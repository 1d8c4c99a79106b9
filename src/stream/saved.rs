//! Saving and loading an accumulator.

use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::accumulator::Accumulator;
use super::part::{Centre, PartialFactor};
use super::rows::{LEVELS, MAX_ROWS, RowStream, TargetShape};
use crate::persist::{Saved, damaged, load};
use crate::prelude::*;

const KIND: &str = "accumulator";

impl<T: Scalar, D: Dimension> Serialize for Accumulator<T, D> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let state = &self.state;
        let mut saved = Saved::new(KIND);
        saved.put_number("columns", state.columns as f64);
        saved.put_number("parts", T::PARTS as f64);
        saved.put_number("intercept", state.has_intercept.into());
        saved.put_number("observations", state.observations as f64);
        saved.put_optional("forgotten", Some(state.forgotten).filter(|&rows| rows > 0.0));
        let TargetShape { axes, columns: targets } = state.targets.unwrap_or_default();
        saved.put_number("axes", axes as f64);
        saved.put_number("targets", targets as f64);
        for (level, part) in state.levels.iter().enumerate() {
            saved.put_number(&format!("updates_{level}"), part.updates as f64);
            // The first factor is written even if it is empty, so that a small file cannot cause a large
            // allocation.
            if level == 0 || part.updates > 0 {
                saved.put(&format!("factor_{level}"), &part.factor);
            }
            if let Some(centre) = &part.centre {
                saved.put_extended(
                    &format!("centre_{level}"),
                    &[&centre.means[..], &[centre.weight]].concat(),
                );
            }
        }
        saved.sealed().serialize(serializer)
    }
}

impl<'de, T: Scalar, D: Dimension> Deserialize<'de> for Accumulator<T, D> {
    fn deserialize<S: Deserializer<'de>>(deserializer: S) -> Result<Self, S::Error> {
        let state = load(deserializer, KIND, |saved| read(saved, T::PARTS, D::NDIM))?;
        Ok(Self { state, types: PhantomData })
    }
}

fn read(saved: &Saved, parts: usize, wanted_axes: Option<usize>) -> Result<RowStream> {
    let count = |name: &str, most: usize| saved.count(name, 0..=most);
    let axes = count("axes", 2)?;
    let targets = count("targets", 1 << 28)?;
    let saved_parts = count("parts", 2)?;
    if saved_parts != parts || (axes > 0 && wanted_axes.is_some_and(|wanted| wanted != axes)) {
        let element = if saved_parts == 1 { "f64" } else { "Complex64" };
        let dimension = axes.max(1);
        return Err(Error::other(format_args!(
            "the saved accumulator must be loaded as an `Accumulator<{element}, Ix{dimension}>`"
        )));
    }
    let mut state = RowStream::new(count("columns", MAX_ROWS)?, count("intercept", 2 - parts)? == 1);
    state.observations = count("observations", MAX_ROWS)?;
    state.targets = (axes > 0).then_some(TargetShape { axes, columns: targets });
    if saved.has("forgotten") {
        state.forgotten = saved.size("forgotten")?;
    }
    let n = state.columns * parts;
    for level in (0..LEVELS).filter(|_| axes > 0) {
        let updates = count(&format!("updates_{level}"), MAX_ROWS)?;
        let name = format!("factor_{level}");
        if level > 0 && updates == 0 {
            state.levels.push(PartialFactor::empty(n, targets));
            continue;
        }
        let factor = saved.table(&name, [Some(n + 1), Some(n + targets)])?;
        if (0..n).any(|j| factor.slice(s![j + 1.., j]).iter().any(|&below| below != 0.0)) {
            return Err(damaged(&name));
        }
        let centre =
            (state.has_intercept && updates > 0).then(|| centre(saved, level, n + targets)).transpose()?;
        state.levels.push(PartialFactor { factor, centre, updates });
    }
    if state.forgotten > state.observations as f64 {
        return Err(damaged("forgotten"));
    }
    if (state.observations > 0) != state.levels.iter().any(|part| part.updates > 0) {
        return Err(damaged("observations"));
    }
    Ok(state)
}

fn centre(saved: &Saved, level: usize, columns: usize) -> Result<Centre> {
    let name = format!("centre_{level}");
    let mut means = saved.extended(&name, columns + 1)?;
    let weight = means.pop().filter(|weight| weight.rounded() > 0.0).ok_or_else(|| damaged(&name))?;
    Ok(Centre { means, weight })
}
