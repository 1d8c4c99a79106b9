//! Compresses a long spectrum into a short quadrature rule that gives the same sums.
//!
//! Each sum is of a function of γ² whose only singularities are at 0 and −λ. For a bin a quarter of an octave wide they
//! are at least 9 half-widths from its centre, so the interpolant at K Chebyshev points has an error of about K·18⁻ᴷ
//! (Trefethen 2013, chapter 8). The weights of the points follow from the Chebyshev moments of the bin.

use std::array::from_fn;
use std::f64::consts::PI;

use crate::spectral::active_span;

/// The number K of points in a bin, which leaves an error of 3·10⁻¹².
const POINTS: usize = 10;
/// An `f64` shifted right by this many bits is the index of its quarter of an octave.
const LOW_BITS: u32 = 50;

/// Returns the nodes, their weights in norms and their weights in traces. The weights may be negative.
pub(super) fn binned(values: &[f64], energies: &[f64]) -> [Vec<f64>; 3] {
    let bin = |value: f64| (value.to_bits() >> LOW_BITS) as usize;
    let (first, last) = active_span(values).map_or((0, 0), |span| (bin(span.0), bin(span.1)));
    let mut moments = vec![[[0.0; 2]; POINTS]; last - first + 1];
    let [mut nodes, mut weights, mut counts] = [vec![0.0, f64::INFINITY], vec![0.0; 2], vec![0.0; 2]];
    for (&value, &energy) in values.iter().zip(energies) {
        if !value.is_normal() {
            weights[usize::from(value > 1.0)] += energy;
            counts[usize::from(value > 1.0)] += 1.0;
            continue;
        }
        let t = (value.to_bits() % (1 << LOW_BITS)) as f64 / (1_u64 << (LOW_BITS - 1)) as f64 - 1.0;
        let (mut before, mut polynomial) = (t, 1.0);
        for moment in &mut moments[bin(value) - first] {
            *moment = [moment[0] + energy * polynomial, moment[1] + polynomial];
            (before, polynomial) = (polynomial, 2.0 * t * polynomial - before);
        }
    }
    let cosines: [[f64; POINTS]; POINTS] =
        from_fn(|i| from_fn(|k| (PI * k as f64 * (i as f64 + 0.5) / POINTS as f64).cos()));
    for (index, moments) in (first as u64..).zip(moments).filter(|(_, moments)| moments[0][1] > 0.0) {
        let [low, high] = [index, index + 1].map(|index| f64::from_bits(index << LOW_BITS));
        for cosines in cosines {
            let sum = |kind: usize| {
                moments.iter().zip(cosines).map(|(moment, cosine)| moment[kind] * cosine).sum::<f64>()
            };
            let weight = |kind: usize| (2.0 * sum(kind) - moments[0][kind]) / POINTS as f64;
            nodes.push(low + (high - low) * (cosines[1] + 1.0) / 2.0);
            weights.push(weight(0));
            counts.push(weight(1));
        }
    }
    [nodes, weights, counts]
}
