//! A module uses only those before it here. `pyproject.toml` has the same for Python.

use std::fs;
use std::path::Path;

const LAYERS: [&str; 18] = [
    "error",
    "limits",
    "place",
    "control",
    "parse",
    "secrets",
    "durations",
    "dump",
    "read",
    "otlp",
    "blocks",
    "steps",
    "events",
    "scan",
    "sequence",
    "timing",
    "table",
    "simulate",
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

#[test]
fn the_files_of_one_folder_import_in_no_circle() {
    let (used, word) =
        (regex::Regex::new(r"(?m)^use super::([^;]+);").unwrap(), regex::Regex::new(r"\w+").unwrap());
    let exported = regex::Regex::new(r"(?m)^(?:pub )?use (\w+)::([^;]+);").unwrap();
    for layer in LAYERS {
        let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).join(layer);
        let Ok(entries) = fs::read_dir(&folder) else { continue };
        let root = text(&folder.join("mod.rs"));
        // The file that a name after `super::` leads to, directly or through the folder's exports.
        let home = |name: &str| {
            let through =
                exported.captures_iter(&root).find(|it| word.find_iter(&it[2]).any(|it| it.as_str() == name));
            Some(through.map_or(name.to_owned(), |it| it[1].to_owned()))
                .filter(|it| folder.join(format!("{it}.rs")).exists())
        };
        let mut left: Vec<(String, Vec<String>)> = Vec::new();
        for path in entries.map(|it| it.unwrap().path()) {
            let text = text(&path);
            let names = used.captures_iter(&text).flat_map(|it| word.find_iter(it.get(1).unwrap().as_str()));
            left.push((
                path.file_stem().unwrap().to_str().unwrap().into(),
                names.filter_map(|it| home(it.as_str())).collect(),
            ));
        }
        while let Some(at) = left.iter().position(|(_, needs)| left.iter().all(|it| !needs.contains(&it.0))) {
            left.remove(at);
        }
        assert!(left.is_empty(), "{layer} has a circle among {left:?}");
    }
}
