//! The short examples on methods, which share their first lines. They run as doctests.

/// The section of a doc comment: the `setup`, what to import, and the lines of code.
macro_rules! example {
    ($setup:ident, [$($name:ident),+], $($line:literal),+ $(,)?) => {
        concat!(
            "\n# Example\n\n```\nuse ndarray::array;\nuse ndarray_tikhonov::{",
            stringify!($($name),+),
            "};\n\n",
            setup!($setup),
            $("\n", $line,)+
            "\n# Ok::<(), ndarray_tikhonov::Error>(())\n```",
        )
    };
}

macro_rules! setup {
    (stretch) => {
        "let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);"
    };
    (solution) => {
        "let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);\n\
         let solution = LeastSquares::new(&a).solve(&y, 1.0)?;"
    };
    (line) => {
        "let (a, y) = (array![[1.0_f64], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);"
    };
    (path) => {
        "let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];\n\
         let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;"
    };
    (ridge) => {
        "let (a, y) = (array![[1.0_f64], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);\n\
         let fit = Ridge::new(0.0).fit(&a, &y)?;"
    };
    (glm) => {
        "let (a, y) = (array![[0.0_f64], [1.0]], array![2.0, 8.0]);\n\
         let fit = Glm::new(Family::Poisson, 0.0).fit(&a, &y)?;"
    };
    (spectrum) => {
        "let spectrum = Spectrum::new(&array![[4.0_f64, 0.0], [0.0, -1.0]])?;"
    };
    (stream) => {
        "let mut rows = Accumulator::new(1);\n\
         rows.push(&array![[1.0_f64], [2.0]], &array![3.0, 3.0])?;"
    };
    (cost) => {
        "use ndarray::{Array1, Array2, ArrayView1};\n\
         struct Slope; // f(x) = −2x\n\
         impl Objective<f64> for Slope {\n\
         \x20   fn value(&self, x: ArrayView1<f64>) -> Result<f64> { Ok(-2.0 * x[0]) }\n\
         \x20   fn gradient(&self, _: ArrayView1<f64>) -> Result<Array1<f64>> { Ok(array![-2.0]) }\n\
         \x20   fn hessian(&self, _: ArrayView1<f64>) -> Result<Array2<f64>> { Ok(array![[0.0]]) }\n\
         }"
    };
}
