//! Links OpenBLAS into this package's own tests, examples and benches. Link arguments do not reach
//! the crates that depend on it, which choose their own provider.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_FEATURE_LAPACK").is_some() {
        println!("cargo::rustc-link-arg=-lopenblas");
    }
}
