//! Public test data, which is kept beside the repository and not in it.

use std::path::Path;

/// A file of `../shared/data`. Where that folder is absent, this says that the test is skipped.
pub(crate) fn read(name: &str) -> Option<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data");
    if !folder.is_dir() {
        eprintln!("skipped: this test needs {name} from ../shared/data");
        return None;
    }
    Some(std::fs::read(folder.join(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}")))
}
