//! Public test data, which is kept beside the repository and not in it.

use std::path::{Path, PathBuf};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(name)
}

/// A file of `../shared/data`. A test that needs one is `#[ignore]`d, and `scripts/test` runs those where it is there.
pub(crate) fn read(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
}

pub(crate) fn names(folder: &str) -> Vec<String> {
    path(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}
