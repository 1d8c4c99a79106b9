//! The numbers of mgcv 1.8-41 and MASS, which `peers/mgcv.R` wrote.

use ndarray::{Array1, Array2};

pub fn table(name: &str) -> Array2<f64> {
    let line =
        include_str!("../peers/mgcv.txt").lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let numbers: Vec<f64> = line.unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect();
    Array2::from_shape_vec((numbers[0] as usize, numbers[1] as usize), numbers[2..].to_vec()).unwrap()
}

pub fn vector(name: &str) -> Array1<f64> {
    table(name).column(0).to_owned()
}
