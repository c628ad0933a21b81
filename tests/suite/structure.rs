//! No two modules of a crate import each other, and the worker's imports point down its layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::support::root;

/// Each top-level module, and those that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn first_word(text: &str) -> String {
    text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
}

/// The first name of each path that starts at the crate's root, in a file that is `depth` modules below it.
fn named_from_root(source: &str, depth: usize) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut names = Vec::new();
    for start in ["crate::".to_owned(), "super::".repeat(depth)] {
        for rest in code.match_indices(&start).map(|(at, _)| &code[at + start.len()..]) {
            names.push(first_word(rest));
            let mut open = 0;
            for (at, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
                open += i32::from(c == '{') - i32::from(c == '}');
                match (open, c) {
                    (0, _) => break,
                    (1, '{' | ',') => names.push(first_word(&rest[at + 1..])),
                    _ => {}
                }
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// Tests may use any module, so they are left out.
fn named_in(path: &Path, depth: usize) -> Vec<String> {
    let name = path.file_stem().unwrap().to_str().unwrap();
    if name.ends_with("tests") || name.starts_with("test_") {
        Vec::new()
    } else if path.is_dir() {
        path.read_dir().unwrap().flat_map(|entry| named_in(&entry.unwrap().path(), depth + 1)).collect()
    } else if path.extension().is_some_and(|ending| ending == "rs") {
        named_from_root(&std::fs::read_to_string(path).unwrap(), depth - usize::from(name == "mod"))
    } else {
        Vec::new()
    }
}

fn imports(source: &Path) -> Imports {
    let mut imports = Imports::new();
    for path in source.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        imports.entry(path.file_stem().unwrap().to_str().unwrap().to_owned()).or_default().extend(named_in(&path, 1));
    }
    imports.retain(|name, _| name != "lib" && name != "main");
    let (modules, lib) = (imports.clone(), std::fs::read_to_string(source.join("lib.rs")).unwrap());
    // What `lib.rs` passes on counts as the module that it comes from.
    let module_of = |name: &String| {
        let passes_on = |line: &&str| line.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
        let passed =
            lib.split("use ").skip(1).filter_map(|rest| rest.split(';').next()).find(passes_on).map(first_word);
        [Some(name.clone()), passed].into_iter().flatten().find(|name| modules.contains_key(name))
    };
    for (module, named) in &mut imports {
        *named = named.iter().filter_map(module_of).filter(|other| other != module).collect();
    }
    imports
}

/// Takes away modules that import nothing, until only circles and the modules above them are left.
fn tangled(mut imports: Imports) -> Imports {
    while let Some(leaf) = imports.iter().find(|(_, named)| named.is_empty()).map(|(name, _)| name.clone()) {
        imports.remove(&leaf);
        imports.values_mut().for_each(|named| _ = named.remove(&leaf));
    }
    imports
}

#[test]
fn no_modules_import_each_other() {
    let mut sources: Vec<_> = root().read_dir().unwrap().map(|entry| entry.unwrap().path().join("src")).collect();
    sources.push(root().join("src"));
    sources.retain(|source| source.join("lib.rs").exists());
    assert!(sources.len() >= 5);
    for source in sources {
        assert_eq!(tangled(imports(&source)), Imports::new(), "{}", source.display());
    }
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("b")).unwrap();
    for (name, code) in [
        ("lib.rs", "pub use a::{One, Two};"),
        ("a.rs", "use crate::{d::{x, y},\n b::Thing};"),
        ("b/inner.rs", "fn f() { super::super::c::g() }"),
        ("c.rs", "use super::Two;"),
        ("d.rs", "// use crate::a;"),
    ] {
        std::fs::write(folder.path().join(name), code).unwrap();
    }
    assert_eq!(tangled(imports(folder.path())).into_keys().collect::<Vec<_>>(), ["a", "b", "c"]);
}

#[test]
fn the_worker_has_the_layers_of_the_diagram() {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let diagram = page.split("## The worker in layers").nth(1).unwrap().split("```").nth(1).unwrap();
    let rows = diagram.lines().filter_map(|line| line.split('│').nth(1));
    let layers: BTreeMap<&str, usize> =
        rows.zip(0..).flat_map(|(row, layer)| row.split_whitespace().map(move |module| (module, layer))).collect();
    let mut imports = imports(&root().join("worker/src"));
    imports.remove("shared_data");
    assert!(imports.keys().eq(layers.keys()), "the diagram has {layers:?}");
    for (module, named) in &imports {
        let above: Vec<_> = named.iter().filter(|other| layers[other.as_str()] < layers[module.as_str()]).collect();
        assert!(above.is_empty(), "`{module}` imports {above:?} from above");
    }
}
