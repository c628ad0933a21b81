//! Public test data, which is kept beside the repository and not in it.

use std::path::Path;

/// A file of `../shared/data`. A test that needs one is `#[ignore]`d, and `scripts/test` runs those where it is there.
pub(crate) fn read(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(name))
        .unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
}
