//! Minimises ½‖Kδ‖² − gᵀδ within bounds, for a banded K, with one banded factor for each step.
//!
//! An exchange solves for the free unknowns, fixes all that violate a bound, and frees all whose gradient
//! points into the box (Hintermüller, Ito and Kunisch 2002). That converges only from near the answer. From
//! further away, the interior-point method of Mehrotra (1992) first finds the active bounds, in a number of
//! steps that hardly grows with the size.

use super::minimizer::{BoxMinimizer, BoxProblem, solved};
use crate::backend::Inverse;
use crate::direct::banded::BandedRows;
use crate::kernel::Matvec;
use crate::matrix::Csr;
use crate::prelude::*;
use crate::system::NormalMatrix;

const MAX_EXCHANGES: usize = 8;
/// The most solves with one factor that has long rows.
const MAX_SOLVES: usize = 6;
/// The interior-point method ends when the mean product of a slack and its multiplier has fallen by this
/// factor.
const GAP_REDUCTION: f64 = 1e-24;
const MAX_INTERIOR_STEPS: usize = 80;
/// The share of the way to the boundary that a step may go.
const BOUNDARY_SHARE: f64 = 0.995;
/// A gradient within this many roundings of its terms counts as zero.
const ROUNDINGS: f64 = 16.0;

pub(super) struct BandedBox {
    rows: BandedRows,
    short: Matvec<'static>,
    /// ‖H⁻¹‖.
    inverse_norm: f64,
    /// A 1 for each unknown that the last exchange left free, and the inverse of H on those.
    factor: Option<(Array1<f64>, Box<dyn Inverse>)>,
}

/// The inequality `sign`·(δ − `bound`) = `slack` ≥ 0 on one unknown, with its multiplier. In a step, the changes of those two.
#[derive(Clone, Copy)]
struct Inequality {
    unknown: usize,
    sign: f64,
    bound: f64,
    slack: f64,
    multiplier: f64,
}

/// The result of some exchanges, and whether the active set had stopped changing.
struct Exchanged {
    delta: Array1<f64>,
    is_settled: bool,
}

impl BandedBox {
    pub fn new(normal: &NormalMatrix<'_>, inverse_norm: f64) -> Option<Self> {
        let rows = BandedRows::new(normal)?;
        Some(Self { short: rows.short.clone().into(), rows, inverse_norm, factor: None })
    }

    /// H·`v`.
    fn times(&mut self, v: &Array1<f64>) -> Array1<f64> {
        let mut image = vec![0.0; self.rows.short.rows()];
        let mut back = vec![0.0; v.len()];
        self.short.multiply(false, &v.to_vec(), &mut image);
        self.short.multiply(true, &image, &mut back);
        Array1::from(back) + self.rows.long.dot(&v.dot(&self.rows.long))
    }

    /// The inverse of H with each column of K times its factor in `kept`, plus the `added` diagonal.
    fn inverse(&self, kept: &Array1<f64>, added: &Array1<f64>) -> Option<Box<dyn Inverse>> {
        let BandedRows { short, long } = &self.rows;
        let short = Csr::collect((short.rows() + added.len(), added.len()), |visit| {
            short.for_each_entry(|i, j, value| visit(i, j, value * kept[j]));
            added.indexed_iter().for_each(|(j, entry)| visit(short.rows() + j, j, entry.sqrt()));
        });
        BandedRows { short, long: long * &kept.view().insert_axis(Axis(1)) }.inverse()
    }

    /// Moves the free unknowns of `delta` to their optimum, and returns the pulls g − Hδ there.
    ///
    /// Rounding leaves an error along each long row. The large weight of an equality turns that into a pull on every
    /// unknown, which would swamp those of the bounds. So the solve is repeated on what it has left.
    fn free_unknowns_solved(
        &mut self,
        problem: &BoxProblem<'_>,
        delta: &mut Array1<f64>,
    ) -> Option<Array1<f64>> {
        let mut pulls = &problem.g - self.times(delta);
        let mut last = f64::INFINITY;
        for _ in 0..if self.rows.long.is_empty() { 1 } else { MAX_SOLVES } {
            let (is_free, inverse) = self.factor.as_ref()?;
            let side = &pulls * is_free;
            let size = max_abs(&side);
            if size <= ROUNDINGS * ROUNDOFF * max_abs(delta)
                || size > std::mem::replace(&mut last, size) / 2.0
            {
                break;
            }
            *delta += &solved(inverse.as_ref(), side);
            pulls = &problem.g - self.times(delta);
        }
        Some(pulls)
    }

    /// Exchanges the active set, starting from `held`, which has the value of each fixed unknown.
    fn exchange(&mut self, problem: &BoxProblem<'_>, mut held: Vec<Option<f64>>) -> Option<Exchanged> {
        let mut delta = Array1::zeros(0);
        for _ in 0..MAX_EXCHANGES {
            let is_free: Array1<f64> = held.iter().map(|value| f64::from(value.is_none())).collect();
            delta = held.iter().map(|value| value.unwrap_or(0.0)).collect();
            if self.factor.as_ref().is_none_or(|last| last.0 != is_free) {
                self.factor = self.inverse(&is_free, &(1.0 - &is_free)).map(|inverse| (is_free, inverse));
            }
            let pulls = self.free_unknowns_solved(problem, &mut delta)?;
            let rounding = ROUNDINGS * ROUNDOFF * max_abs(&delta);
            let next = |j: usize| match held[j] {
                Some(bound) => {
                    (pulls[j].abs() <= rounding || !problem.can_move(j, bound, pulls[j])).then_some(bound)
                }
                // A free unknown is held if it has passed a bound, or if its bounds are equal.
                None => Some(problem.projected(j, delta[j]))
                    .filter(|&bound| bound != delta[j] || problem.lower[j] == problem.upper[j]),
            };
            let next: Vec<_> = (0..held.len()).map(next).collect();
            if next == held {
                return Some(Exchanged { delta, is_settled: true });
            }
            held = next;
        }
        Some(Exchanged { delta, is_settled: false })
    }

    /// The bounds that hold at the minimiser, by the interior-point method.
    fn holding_bounds(&mut self, problem: &BoxProblem<'_>) -> Option<Vec<Option<f64>>> {
        let ones = Array1::ones(problem.g.len());
        let mut delta = Array1::zeros(ones.len());
        // The start is further inside than the answer: as far as the step without bounds is long.
        let reach = max_abs(&solved(self.inverse(&ones, &delta)?.as_ref(), problem.g.to_owned()));
        let first_gap = reach * max_abs(&problem.g);
        let inequality = |unknown: usize, sign: f64, bound: f64| {
            let slack = reach + bound.abs();
            bound.is_finite().then(|| Inequality {
                unknown,
                sign,
                bound,
                slack,
                multiplier: first_gap / slack,
            })
        };
        let both_sides =
            |j: usize| [inequality(j, 1.0, problem.lower[j]), inequality(j, -1.0, problem.upper[j])];
        let mut all: Vec<Inequality> = (0..ones.len()).flat_map(both_sides).flatten().collect();
        for _ in 0..MAX_INTERIOR_STEPS {
            let gap = mean_gap(&all);
            if gap <= GAP_REDUCTION * first_gap {
                break;
            }
            let mut added = Array1::zeros(ones.len());
            all.iter().for_each(|each| added[each.unknown] += each.multiplier / each.slack);
            let inverse = self.inverse(&ones, &added)?;
            let pulls = &problem.g - self.times(&delta);
            // Newton's step towards slack·multiplier = target, with the changes of the slacks and multipliers eliminated.
            let newton = |targets: &[f64]| {
                let shortfall =
                    |each: &Inequality| each.sign * (delta[each.unknown] - each.bound) - each.slack;
                let mut side = pulls.clone();
                for (each, target) in all.iter().zip(targets) {
                    side[each.unknown] +=
                        each.sign * (target - each.multiplier * shortfall(each)) / each.slack;
                }
                let step = solved(inverse.as_ref(), side);
                let change = |(each, target): (&Inequality, &f64)| {
                    let slack = each.sign * step[each.unknown] + shortfall(each);
                    Inequality {
                        slack,
                        multiplier: (target - each.multiplier * slack) / each.slack - each.multiplier,
                        ..*each
                    }
                };
                let changes: Vec<_> = all.iter().zip(targets).map(change).collect();
                (step, changes)
            };
            let (_, predicted) = newton(&vec![0.0; all.len()]);
            let centring = (mean_gap(&advanced(&all, &predicted).0) / gap).powi(3);
            let targets: Vec<f64> =
                predicted.iter().map(|change| centring * gap - change.slack * change.multiplier).collect();
            let (step, changes) = newton(&targets);
            let (next, length) = advanced(&all, &changes);
            delta.scaled_add(length, &step);
            all = next;
        }
        // A multiplier over its slack goes to 0 or to ∞, and is compared with the middle of the spectrum of H.
        let mut held: Vec<_> =
            (0..ones.len()).map(|j| (problem.lower[j] == problem.upper[j]).then_some(0.0)).collect();
        for each in all.iter().filter(|each| each.multiplier * self.inverse_norm.sqrt() > each.slack) {
            held[each.unknown] = Some(each.bound);
        }
        Some(held)
    }
}

fn mean_gap(all: &[Inequality]) -> f64 {
    all.iter().map(|each| each.slack * each.multiplier).sum::<f64>() / all.len().max(1) as f64
}

/// After the longest share of these `changes` that keeps every slack and multiplier positive, and that share.
fn advanced(all: &[Inequality], changes: &[Inequality]) -> (Vec<Inequality>, f64) {
    let pairs = || all.iter().zip(changes);
    let fastest_fall =
        pairs().map(|(each, change)| (-change.slack / each.slack).max(-change.multiplier / each.multiplier));
    let length = BOUNDARY_SHARE / fastest_fall.fold(BOUNDARY_SHARE, f64::max);
    let moved = |(each, change): (&Inequality, &Inequality)| Inequality {
        slack: each.slack + length * change.slack,
        multiplier: each.multiplier + length * change.multiplier,
        ..*each
    };
    (pairs().map(moved).collect(), length)
}

impl BoxMinimizer for BandedBox {
    fn minimize(&mut self, problem: &BoxProblem<'_>, _: bool) -> Option<(Array1<f64>, f64)> {
        let BoxProblem { g, lower, upper } = *problem;
        let is_pressed = |j: usize| (lower[j] == 0.0 || upper[j] == 0.0) && !problem.can_move(j, 0.0, g[j]);
        let mut found =
            self.exchange(problem, (0..g.len()).map(|j| is_pressed(j).then_some(0.0)).collect())?;
        if !found.is_settled {
            let held = self.holding_bounds(problem)?;
            found = self.exchange(problem, held)?;
        }
        let delta = Array1::from_shape_fn(g.len(), |j| problem.projected(j, found.delta[j]));
        let image = self.times(&delta);
        // Where the sets have not settled, the projected gradient bounds what is still missing.
        let unmet = |j: usize| {
            Some(g[j] - image[j]).filter(|&pull| !found.is_settled && problem.can_move(j, delta[j], pull))
        };
        let missing = norm(&Array1::from_iter((0..g.len()).filter_map(unmet))) * self.inverse_norm.sqrt();
        let size = delta.dot(&image).abs().sqrt() + missing;
        size.is_finite().then_some((delta, size))
    }
}
