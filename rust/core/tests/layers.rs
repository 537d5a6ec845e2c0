//! A module uses only those before it here. `pyproject.toml` has the same for Python.

use std::fs;
use std::path::Path;

const LAYERS: [&str; 14] = [
    "error", "limits", "place", "control", "parse", "secrets", "dump", "read", "blocks", "events", "scan",
    "sequence", "table", "simulate",
];

fn text(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn imports_point_one_way() {
    let used = regex::Regex::new(r"crate::([a-z_]+)").unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let Some(level) = LAYERS.iter().position(|it| *it == name) else {
            assert_eq!(name, "lib", "a new module needs a place among the layers");
            continue;
        };
        for found in used.captures_iter(&text(&path)) {
            assert!(LAYERS[..=level].contains(&&found[1]), "{name} uses {}", &found[1]);
        }
    }
}
