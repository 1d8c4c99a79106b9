//! An image on a larger grid, where a convolution that wraps around gives the edges that were asked for.

/// What a [`Convolution`](crate::Convolution) sees beyond the edges of `a b c d`.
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

/// One axis. The image comes first, and what lies before it comes last.
#[derive(Clone)]
struct PaddedAxis {
    length: usize,
    /// Pairs of a point beyond the image and the point that it repeats. The others are zero.
    mirrored: Vec<(usize, usize)>,
}

impl PaddedAxis {
    /// For a kernel that is no longer than the image. Point i reads from i − `before` to i + `after`.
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

    /// Pairs of an entry of the kernel, and the point of the `image` to which it carries `point`.
    fn taps(&self, point: usize, kernel: usize, image: usize) -> Vec<(usize, usize)> {
        let copies = self.mirrored.iter().filter(|pair| pair.1 == point).map(|pair| pair.0).chain([point]);
        let all = copies.flat_map(|from| {
            (0..kernel).map(move |k| (k, (from + k + self.length - kernel / 2) % self.length))
        });
        all.filter(|tap| tap.1 < image).collect()
    }
}

/// The least 2ᵃ·3ᵇ from `least` on with a ≥ 1, which are the lengths that transform fastest.
fn quick_length(least: usize) -> usize {
    let odd = std::iter::successors(Some(1_usize), |&power| Some(3 * power).filter(|_| power < least));
    odd.map(|odd| odd * least.div_ceil(odd).max(2).next_power_of_two()).min().unwrap_or(least)
}

#[derive(Clone)]
pub(super) struct Padding {
    pub image: (usize, usize),
    /// Real numbers at each point.
    parts: usize,
    down: PaddedAxis,
    across: PaddedAxis,
}

impl Padding {
    pub fn new(image: (usize, usize), kernel: (usize, usize), edges: Edges, parts: usize) -> Self {
        let (down, across) =
            (PaddedAxis::new(image.0, kernel.0, edges), PaddedAxis::new(image.1, kernel.1, edges));
        Self { image, parts, down, across }
    }

    pub fn grid(&self) -> (usize, usize) {
        (self.down.length, self.across.length)
    }

    /// The real numbers in the image, and on the grid.
    pub fn sizes(&self) -> (usize, usize) {
        (self.image.0 * self.image.1 * self.parts, self.down.length * self.across.length * self.parts)
    }

    /// Visits each entry of a `kernel` of this shape with the point to which it carries `point`.
    pub fn for_each_tap(&self, point: usize, kernel: (usize, usize), mut visit: impl FnMut(usize, usize)) {
        let (rows, columns) = self.image;
        let across = self.across.taps(point % columns, kernel.1, columns);
        for (k, i) in self.down.taps(point / columns, kernel.0, rows) {
            across.iter().for_each(|(l, j)| visit(k * kernel.1 + l, i * columns + j));
        }
    }

    /// The `image` with zeros around it.
    pub fn embed(&self, image: &[f64], grid: &mut [f64]) {
        let (mut rows, width) = (grid.chunks_mut(self.across.length * self.parts), self.image.1 * self.parts);
        for (from, to) in image.chunks(width).zip(&mut rows) {
            to[..width].copy_from_slice(from);
            to[width..].fill(0.0);
        }
        rows.for_each(|row| row.fill(0.0));
    }

    /// The adjoint of that.
    pub fn crop(&self, grid: &[f64], image: &mut [f64]) {
        for (to, from) in
            image.chunks_mut(self.image.1 * self.parts).zip(grid.chunks(self.across.length * self.parts))
        {
            to.copy_from_slice(&from[..to.len()]);
        }
    }

    /// Repeats the image beyond its edges.
    pub fn mirror(&self, grid: &mut [f64]) {
        let (parts, width) = (self.parts, self.across.length * self.parts);
        for row in grid.chunks_mut(width).take(self.image.0) {
            for &(to, from) in &self.across.mirrored {
                row.copy_within(from * parts..(from + 1) * parts, to * parts);
            }
        }
        for &(to, from) in &self.down.mirrored {
            grid.copy_within(from * width..(from + 1) * width, to * width);
        }
    }

    /// The adjoint of that.
    pub fn fold(&self, grid: &mut [f64]) {
        let (parts, width) = (self.parts, self.across.length * self.parts);
        for &(from, to) in &self.down.mirrored {
            (0..width).for_each(|j| grid[to * width + j] += grid[from * width + j]);
        }
        for row in grid.chunks_mut(width).take(self.image.0) {
            for &(from, to) in &self.across.mirrored {
                (0..parts).for_each(|k| row[to * parts + k] += row[from * parts + k]);
            }
        }
    }
}
