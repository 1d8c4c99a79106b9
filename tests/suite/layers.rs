//! The layers of the library: no import goes upward or in a circle, and one name means one type.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// From the bottom up. A module imports only from those before it.
const LAYERS: &str = "scalar error numeric matrix prelude kernel backend structured penalty solution progress problem solver \
    system refine spectral direct krylov whitening plan constrained optimize select posterior nonlinear persist model stream plot guide";

/// The only modules that use threads, SIMD, `unsafe` or another library of linear algebra.
const LOW_LEVEL: [&str; 3] = ["threads", "kernel", "backend"];

type Module = Vec<String>;

/// The code of each module, without comments. Unit tests may import from anywhere, and are left out.
fn read(path: &Path, mut module: Module, sources: &mut BTreeMap<Module, String>) {
    let stem = path.file_stem().unwrap().to_str().unwrap();
    module.extend((!["src", "mod"].contains(&stem)).then(|| stem.into()));
    if path.is_dir() {
        path.read_dir().unwrap().for_each(|entry| read(&entry.unwrap().path(), module.clone(), sources));
    } else if !["lib", "tests"].contains(&stem) {
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        sources.insert(
            module,
            code.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n"),
        );
    }
}

fn sources() -> BTreeMap<Module, String> {
    let mut sources = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut sources);
    sources
}

/// The modules that the paths in `code` lead into. A folder stands for its `mod.rs`.
fn imports(module: &Module, code: &str, sources: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let paths = code.split(|symbol: char| !(symbol.is_alphanumeric() || "_:$".contains(symbol)));
    let target = |path: &str| {
        let mut segments = path.trim_start_matches('$').split("::").skip(1).map(String::from);
        let mut target = match path.split_once("::")?.0 {
            "crate" | "$crate" => Vec::new(),
            "super" => module[..module.len() - 1].to_vec(),
            "self" => module.clone(),
            _ => return None,
        };
        while let Some(longer) = segments
            .next()
            .map(|segment| [&target[..], &[segment]].concat())
            .filter(|longer| sources.contains_key(longer))
        {
            target = longer;
        }
        // Macros name public items from the root.
        assert!(!target.is_empty() || path.starts_with('$'), "{module:?} hides the layer of {path}");
        Some(target).filter(|target| !target.is_empty() && target != module)
    };
    paths.filter_map(target).collect()
}

#[test]
fn no_import_goes_upward() {
    let layer = |module: &Module| {
        LAYERS
            .split_whitespace()
            .position(|name| name == module[0])
            .unwrap_or_else(|| panic!("{module:?} has no layer"))
    };
    let sources = sources();
    for (module, code) in &sources {
        for target in imports(module, code, &sources) {
            assert!(layer(&target) <= layer(module), "{module:?} imports {target:?}");
        }
        let is_low_level = [
            "faer::",
            "pulp::",
            "ndarray_linalg::",
            "rayon::",
            "realfft::",
            "rustdct::",
            "rustfft::",
            "unsafe ",
        ]
        .iter()
        .any(|word| code.contains(word));
        assert!(!is_low_level || module.iter().any(|name| LOW_LEVEL.contains(&name.as_str())), "{module:?}");
    }
}

#[test]
fn no_imports_run_in_a_circle() {
    let sources = sources();
    let mut left: BTreeMap<_, _> =
        sources.iter().map(|(module, code)| (module, imports(module, code, &sources))).collect();
    assert!(left.values().map(BTreeSet::len).sum::<usize>() > left.len());
    // Taking away what imports nothing that is left ends with the circles, and with what imports them.
    while let Some(&free) =
        left.keys().find(|module| left[*module].iter().all(|target| !left.contains_key(target)))
    {
        left.remove(free);
    }
    assert!(left.is_empty(), "{:?}", left.keys());
}

#[test]
fn no_two_types_share_a_name() {
    let mut names = BTreeMap::new();
    for (module, code) in sources() {
        for line in code.lines().filter(|line| !line.starts_with(' ')) {
            let mut words = line
                .split([' ', '<', '(', ':', ';'])
                .skip_while(|word| !["struct", "enum", "trait", "type"].contains(word));
            let earlier = words.nth(1).and_then(|name| names.insert(name.to_string(), module.clone()));
            assert!(earlier.is_none(), "{line} in {module:?} and in {earlier:?}");
        }
    }
}

/// Those two modules take what a lock guards out of it before any work. The rest must go through them.
#[test]
fn locks_stay_in_the_modules_that_never_hold_them_across_work() {
    for (module, code) in sources() {
        let has_lock = ["Mutex", "RwLock", "LazyLock", "locked("].iter().any(|word| code.contains(word));
        assert!(!has_lock || ["threads", "callback"].contains(&&module[module.len() - 1][..]), "{module:?}");
        let initialises_under_a_lock = code.contains("get_or_init") && module != ["numeric", "threads"];
        assert!(!initialises_under_a_lock, "{module:?}");
    }
}
