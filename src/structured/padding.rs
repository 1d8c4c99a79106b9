//! Embeds an image in a larger grid, on which a periodic convolution gives the requested boundary condition.

use ndarray::{ArrayView3, ArrayViewMut3};

use crate::matrix::{GridShape, grid_points};
use crate::prelude::*;

/// How a [`Convolution`](crate::Convolution) extends the signal `a b c d` beyond its edges.
///
/// See [the example](crate::Convolution#example-each-kind-of-edge).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Edges {
    /// `0 0 | a b c d | 0 0`, which is SciPy's mode `constant`.
    Zero,
    /// `c d | a b c d | a b`, which is SciPy's mode `wrap`.
    Periodic,
    /// `b a | a b c d | d c`, which is SciPy's mode `reflect`.
    Reflect,
}

/// One axis of the grid. The image comes first, and the points before its start are stored at the end.
#[derive(Clone)]
struct PaddedAxis {
    length: usize,
    /// Pairs of a point beyond the image and the point that it repeats. The others are zero.
    mirrored: Vec<(usize, usize)>,
}

impl PaddedAxis {
    /// The kernel must be no longer than the image. Point i of the result reads the points from i − `before` to i +
    /// `after`.
    fn new(image: usize, kernel: usize, edges: Edges) -> Self {
        let (before, after) = ((kernel - 1) / 2, kernel / 2);
        let length = match edges {
            _ if kernel == 1 => image,
            Edges::Periodic => image,
            Edges::Zero | Edges::Reflect => quick_length(image + before + after),
        };
        let mirrored =
            (0..after).map(|k| (image + k, image - 1 - k)).chain((0..before).map(|k| (length - 1 - k, k)));
        Self { length, mirrored: mirrored.filter(|_| edges == Edges::Reflect).collect() }
    }

    /// Returns the pairs of an entry of the kernel and the point of the `image` to which that entry maps `point`.
    fn taps(&self, point: usize, kernel: usize, image: usize) -> Vec<(usize, usize)> {
        let copies = self.mirrored.iter().filter(|pair| pair.1 == point).map(|pair| pair.0).chain([point]);
        let all = copies.flat_map(|from| {
            (0..kernel).map(move |k| (k, (from + k + self.length - kernel / 2) % self.length))
        });
        all.filter(|tap| tap.1 < image).collect()
    }
}

/// Returns the least 2ᵃ·3ᵇ·5ᶜ ≥ `least` with a ≥ 1 and c ≤ 1. These lengths have the fastest transforms.
pub(crate) fn quick_length(least: usize) -> usize {
    let threes = std::iter::successors(Some(1_usize), |&power| Some(3 * power).filter(|_| power < least));
    let odd = threes.flat_map(|power| [power, 5 * power]);
    odd.map(|odd| odd * least.div_ceil(odd).max(2).next_power_of_two()).min().unwrap_or(least)
}

#[derive(Clone)]
pub(super) struct Padding {
    pub image: GridShape,
    /// The number of real numbers at each point.
    parts: usize,
    axes: [PaddedAxis; 3],
}

impl Padding {
    pub fn new(image: GridShape, kernel: GridShape, edges: Edges, parts: usize) -> Self {
        Self { image, parts, axes: [0, 1, 2].map(|axis| PaddedAxis::new(image[axis], kernel[axis], edges)) }
    }

    pub fn grid(&self) -> GridShape {
        self.axes.each_ref().map(|axis| axis.length)
    }

    /// Returns the numbers of real numbers in the image and on the grid.
    pub fn sizes(&self) -> (usize, usize) {
        (grid_points(self.image) * self.parts, grid_points(self.grid()) * self.parts)
    }

    /// Visits each entry of a `kernel` of this shape, with the point to which that entry maps `point`.
    pub fn for_each_tap(&self, point: usize, kernel: GridShape, mut visit: impl FnMut(usize, usize)) {
        let [_, rows, columns] = self.image;
        let place = [point / columns / rows, point / columns % rows, point % columns];
        let [deep, down, across] =
            [0, 1, 2].map(|axis| self.axes[axis].taps(place[axis], kernel[axis], self.image[axis]));
        for (layer, row) in deep.iter().flat_map(|layer| down.iter().map(move |row| (layer, row))) {
            let tap = layer.0 * kernel[1] + row.0;
            let line = layer.1 * rows + row.1;
            across.iter().for_each(|column| visit(tap * kernel[2] + column.0, line * columns + column.1));
        }
    }

    fn in_reals(&self, [layers, rows, columns]: GridShape) -> GridShape {
        [layers, rows, columns * self.parts]
    }

    /// Copies the `image` to the `grid`, and sets the rest to zero.
    pub fn embed(&self, image: &[f64], grid: &mut [f64]) {
        let shape @ [layers, rows, width] = self.in_reals(self.image);
        grid.fill(0.0);
        let mut grid = ArrayViewMut3::from_shape(self.in_reals(self.grid()), grid).expect("it has that size");
        grid.slice_mut(s![..layers, ..rows, ..width])
            .assign(&ArrayView3::from_shape(shape, image).expect("it has that size"));
    }

    /// The adjoint of [`embed`](Self::embed).
    pub fn crop(&self, grid: &[f64], image: &mut [f64]) {
        let shape @ [layers, rows, width] = self.in_reals(self.image);
        let grid = ArrayView3::from_shape(self.in_reals(self.grid()), grid).expect("it has that size");
        ArrayViewMut3::from_shape(shape, image).expect("it has that size").assign(&grid.slice(s![
            ..layers,
            ..rows,
            ..width
        ]));
    }

    /// Visits each number beyond the image along one `axis`, with the one that it repeats.
    fn for_each_mirrored(&self, axis: usize, grid: &mut [f64], visit: impl Fn(&mut f64, &mut f64)) {
        let stride = self.parts * self.grid()[axis + 1..].iter().product::<usize>();
        for block in grid.chunks_mut(self.axes[axis].length * stride) {
            for &(beyond, within) in &self.axes[axis].mirrored {
                let (image, margin) = block.split_at_mut(beyond * stride);
                margin[..stride]
                    .iter_mut()
                    .zip(&mut image[within * stride..])
                    .for_each(|pair| visit(pair.0, pair.1));
            }
        }
    }

    /// Repeats the image beyond its edges.
    pub fn mirror(&self, grid: &mut [f64]) {
        (0..3).rev().for_each(|axis| self.for_each_mirrored(axis, grid, |beyond, within| *beyond = *within));
    }

    /// The adjoint of [`mirror`](Self::mirror).
    pub fn fold(&self, grid: &mut [f64]) {
        (0..3).for_each(|axis| self.for_each_mirrored(axis, grid, |beyond, within| *within += *beyond));
    }
}
