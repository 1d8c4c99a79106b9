//! Conjugate gradients within bounds on x: on a face of the box, with projected steps that move to another
//! (Moré and Toraldo 1991; Dostál 1997).
//!
//! The residual is the projected gradient g. As without bounds, ‖x − x*‖ ≤ ‖H⁻¹‖·‖g‖, since the objective is
//! strongly convex. The only preconditioner is the diagonal that evens the columns.

use super::recurrence::{IterativeMethod, Recurrence};
use super::system::System;
use super::vectors::combine;
use crate::prelude::*;
use crate::solution::Method;

/// A projected step must gain this share of what the gradient promises (Armijo's rule).
const SUFFICIENT: f64 = 0.1;

/// With the lower and the upper bounds.
#[derive(Clone)]
pub(crate) struct ProjectedGradients<'b>(pub &'b [Array1<f64>; 2]);

impl IterativeMethod for ProjectedGradients<'_> {
    const METHOD: Method = Method::ActiveSet;

    fn begin(&self, system: &mut System<'_>) -> Result<Box<dyn Recurrence>> {
        system.bounds = Some(self.0.clone());
        let [residual, diagonal, direction, image, step] =
            std::array::from_fn(|_| vec![0.0; system.shape().1]);
        Ok(Box::new(ProjectedRecurrence {
            bounds: Vec::new(),
            residual,
            diagonal,
            direction,
            image,
            step,
            square: 0.0,
        }))
    }
}

struct ProjectedRecurrence {
    /// In the units of x.
    bounds: Vec<[f64; 2]>,
    /// b − Hx, and the preconditioner.
    residual: Vec<f64>,
    diagonal: Vec<f64>,
    direction: Vec<f64>,
    image: Vec<f64>,
    step: Vec<f64>,
    /// The residual times the direction.
    square: f64,
}

impl ProjectedRecurrence {
    /// Finds the next direction and returns ‖g‖. It is conjugate to the last, if `is_on_face` still and the unknowns
    /// that want to leave their bounds hold less of g than the free ones.
    fn turn(&mut self, x: &[f64], is_on_face: bool) -> f64 {
        let is_free = |j: usize| self.bounds[j][0] < x[j] && x[j] < self.bounds[j][1];
        let mut squares = [0.0; 2];
        for (j, &r) in self.residual.iter().enumerate() {
            let can_move = if r > 0.0 { x[j] < self.bounds[j][1] } else { x[j] > self.bounds[j][0] };
            self.step[j] = if can_move { r * self.diagonal[j] } else { 0.0 };
            squares[usize::from(is_free(j))] += self.step[j] * r;
        }
        let [bound, free] = squares;
        if is_on_face && bound <= free {
            let keep = free / self.square;
            for (j, direction) in self.direction.iter_mut().enumerate() {
                *direction = if is_free(j) { self.step[j] + keep * *direction } else { 0.0 };
            }
            self.square = free;
        } else {
            self.direction.copy_from_slice(&self.step);
            self.square = bound + free;
        }
        (bound + free).sqrt()
    }
}

impl Recurrence for ProjectedRecurrence {
    fn restart(&mut self, system: &mut System<'_>, x: &[f64]) -> Result<f64> {
        self.bounds = system.scaled_bounds();
        system.precondition(&vec![1.0; x.len()], &mut self.diagonal)?;
        system.residual(x, &mut self.residual)?;
        Ok(self.turn(x, false))
    }

    fn step(&mut self, system: &mut System<'_>, x: &mut [f64]) -> Result<f64> {
        system.times(&self.direction, &mut self.image)?;
        let curvature = dot(&self.direction, &self.image);
        if curvature <= 0.0 {
            return Err(indefinite!(
                None,
                "the problem is not strictly convex at `lambda` = {:?}, which bounds on an iteration need; use a larger λ",
                system.lambda
            ));
        }
        let mut length = dot(&self.direction, &self.residual) / curvature;
        let room = |((x, p), [low, high]): ((&f64, &f64), &[f64; 2])| {
            ((if *p > 0.0 { high } else { low } - x) / p).abs()
        };
        let feasible =
            x.iter().zip(&self.direction).zip(&self.bounds).map(room).fold(f64::INFINITY, f64::min);
        if length <= feasible {
            combine(1.0, &mut self.residual, -length, &self.image);
        }
        let is_on_face = length <= feasible;
        let moved = |j: usize, x: f64, length: f64| {
            (x + length * self.direction[j]).clamp(self.bounds[j][0], self.bounds[j][1])
        };
        // Halving ends at the first bound, or a rounding beyond it, where the step is straight and so a gain.
        let shortest = feasible * (1.0 + 4.0 * f64::EPSILON);
        while length > feasible {
            self.step.iter_mut().enumerate().for_each(|(j, step)| *step = moved(j, x[j], length) - x[j]);
            system.times(&self.step, &mut self.image)?;
            let slope = dot(&self.step, &self.residual);
            if length <= shortest
                || (slope > 0.0 && dot(&self.step, &self.image) / 2.0 <= (1.0 - SUFFICIENT) * slope)
            {
                combine(1.0, &mut self.residual, -1.0, &self.image);
                break;
            }
            length = (length / 2.0).max(shortest);
        }
        x.iter_mut().enumerate().for_each(|(j, x)| *x = moved(j, *x, length));
        Ok(self.turn(x, is_on_face))
    }
}
