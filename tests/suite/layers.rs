//! Each module imports only from its own layer and from those below it.

use std::path::Path;

const LAYERS: [&str; 9] = [
    "scalar error",
    "backend kernel",
    "operand saved",
    "problem penalty solution progress",
    "spectrum refine",
    "solver",
    "path stream",
    "model",
    "ridge glm newton plot guide",
];

fn layer(module: &str) -> usize {
    LAYERS
        .iter()
        .position(|layer| layer.split(' ').any(|name| name == module))
        .unwrap_or_else(|| panic!("{module} has no layer"))
}

fn check(path: &Path, own: usize) {
    if path.is_dir() {
        return path.read_dir().unwrap().for_each(|entry| check(&entry.unwrap().path(), own));
    }
    for line in std::fs::read_to_string(path).unwrap().lines().filter(|line| !line.trim().starts_with("//")) {
        // Macros name public items from the root.
        for used in line.split("crate::").skip(1).filter(|rest| rest.starts_with(char::is_lowercase)) {
            assert!(layer(used.split("::").next().unwrap()) <= own, "{path:?}: {line}");
        }
        let is_low_level = ["faer::", "pulp::", "ndarray_linalg::", "rayon::", "unsafe "]
            .iter()
            .any(|word| line.contains(word));
        assert!(!is_low_level || own == layer("kernel"), "{path:?}: {line}");
    }
}

#[test]
fn imports_point_down() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        match path.file_stem().unwrap().to_str().unwrap() {
            "lib" => {}
            module => check(&path, layer(module)),
        }
    }
}
