//! The crate as its users see it. With the feature `lapack`, the same tests run on that backend.

mod accuracy;
mod additive;
mod advice;
mod automatic;
mod bad_input;
mod bounded;
mod constrained;
#[cfg(feature = "fft")]
mod convolution;
mod criteria;
mod decompositions;
mod defaults;
mod entry_points;
#[cfg(feature = "sparse")]
mod evaluators;
mod extremes;
mod families;
mod flawed_data;
mod glm;
mod grids;
mod hard_cases;
mod hybrid;
mod interface;
mod iterative;
mod kronecker;
mod large_bounded;
mod layers;
mod mixed;
mod model_options;
mod multinomial;
mod neumann;
mod newton;
mod newton_cg;
mod nonlinear;
mod openness;
mod path;
mod penalties;
#[cfg(feature = "plot")]
mod pictures;
mod posterior;
mod range;
mod reference_data;
mod relations;
mod ridge;
#[cfg(feature = "serde")]
mod saved;
#[cfg(feature = "rayon")]
mod sharing;
mod shifted;
mod shortcuts;
mod smoothing;
#[cfg(feature = "sparse")]
mod sparse;
#[cfg(feature = "sparse")]
mod sparse_models;
#[cfg(feature = "sparse")]
mod sparse_shifted;
mod spectrum;
mod statistics;
mod stream;
mod structures;
mod sums;
mod support;
mod term_lambdas;
mod theory;
mod tuned;
mod units;
mod watching;
mod wide;
