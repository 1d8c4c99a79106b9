//! The manual. Its examples run as tests.

// The pages refer to each other and to their images by reference-style links, which they define as file paths. Markdown
// uses the first definition of a label, so those in `docs/rustdoc/` replace the paths here and in the README.
// Doctests omit them, so that a failure names the page and its line.
macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg_attr(all(doc, not(doctest)), doc = include_str!("../docs/rustdoc/links.md"))]
        #[cfg_attr(all(doc, not(doctest)), doc = include_str!("../docs/rustdoc/images.md"))]
        #[doc = include_str!($path)]
        pub mod $name {}
    )*};
}

pages! {
    accuracy: "../docs/accuracy.md",
    architecture: "../docs/architecture.md",
    changelog: "../CHANGELOG.md",
    choosing_lambda: "../docs/choosing-lambda.md",
    example_data: "../examples/data/README.md",
    images: "../docs/images.md",
    large_problems: "../docs/large-problems.md",
    nonlinear: "../docs/nonlinear.md",
    other_libraries: "../docs/other-libraries.md",
    performance: "../docs/performance.md",
    regression: "../docs/regression.md",
    saving: "../docs/saving.md",
    several_penalties: "../docs/several-penalties.md",
    smoothing: "../docs/smoothing.md",
    solvers: "../docs/solvers.md",
    theory: "../docs/theory.md",
    uncertainty: "../docs/uncertainty.md",
}
