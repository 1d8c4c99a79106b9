//! A blurred image within a larger, periodic scene. The points of the margin have weight 0, so the scene there is
//! solved for.

use ndarray::{Array3, ArrayView3};

use super::data::GridData;
use crate::matrix::{GridShape, check_sides, grid_points};
use crate::penalty::Grid;
use crate::prelude::*;
use crate::structured::quick_length;

/// The number of points between the two margins of an axis that the kernel does not reach. Over these the penalty
/// joins the opposite edges.
const UNSEEN_POINTS: usize = 8;

pub(super) struct Scene {
    image: GridShape,
    pub shape: GridShape,
}

impl Scene {
    pub fn new(image: GridShape, kernel: GridShape) -> Result<Self> {
        let length = |axis: usize| match image[axis] + kernel[axis] - 1 {
            1 => 1,
            seen => quick_length(seen + UNSEEN_POINTS),
        };
        let shape = [0, 1, 2].map(length);
        check_sides("y", (grid_points(shape), 1), 1).map(|()| Self { image, shape })
    }

    /// Places the image in the scene, with zeros in the margin.
    fn embed(&self, image: &[f64]) -> Vec<f64> {
        let mut scene = Array3::zeros(self.shape);
        let [layers, rows, columns] = self.image;
        scene
            .slice_mut(s![..layers, ..rows, ..columns])
            .assign(&ArrayView3::from_shape(self.image, image).expect("it has that size"));
        scene.into_raw_vec_and_offset().0
    }

    pub fn crop(&self, scene: Array1<f64>) -> Array1<f64> {
        let scene = scene.into_shape_with_order(self.shape).expect("it has that size");
        let [layers, rows, columns] = self.image;
        scene.slice(s![..layers, ..rows, ..columns]).flatten().into_owned()
    }

    pub fn data(&self, image: &GridData) -> GridData {
        let weights = self.embed(image.weights.as_ref().unwrap_or(&vec![1.0; image.y.len()]));
        let grid = Grid { shape: self.shape, wraps: true, ..image.grid };
        GridData { grid, y: self.embed(&image.y), weights: Some(weights), ..*image }
    }
}
