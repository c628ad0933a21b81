//! Parsers in Python, the client, and Scrapy's spiders. `python/tests` has what needs no services.

mod parsers;
mod spiders;

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// With the package of this checkout, and the command under test on the PATH.
pub(crate) fn with_package(mut command: Command, python: &Path) -> Command {
    let folder = Path::new(env!("CARGO_BIN_EXE_leveret")).parent().unwrap();
    command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let path = format!("{}:{}", root().join("python").display(), root().join("tests/spiders").display());
    command.env("PYTHONPATH", path).env("LEVERET_INTERPRETER", python);
    command
}
