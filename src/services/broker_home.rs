//! The private RabbitMQ's folder. RabbitMQ takes only a plain path, and writes that into each queue's files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regex::bytes::{Captures, Regex};

use leveret_common::fingerprint::Fingerprint;

/// A plain path to the folder: its own, or else a link's in a place that only this user can write to.
pub(super) fn reach(folder: &Path) -> Result<PathBuf> {
    let home = folder.join("rabbitmq");
    let bytes = home.as_os_str().as_encoded_bytes();
    if bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte)) {
        return Ok(home);
    }
    // Unlike /tmp, few systems clean this while programs run.
    let user = rustix::process::geteuid().as_raw();
    let links = PathBuf::from(format!("/var/tmp/leveret-{user}"));
    let remedy = || {
        format!("cannot use {}; remove it, or run in a folder whose path has only letters and digits", links.display())
    };
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&links).with_context(remedy)?;
    let found = fs::symlink_metadata(&links)?;
    ensure!(found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0, remedy());
    let link = links.join(Fingerprint::digest(&[bytes]).to_string());
    if !fs::read_link(&link).is_ok_and(|target| target == home) {
        std::os::unix::fs::symlink(&home, &link).with_context(remedy)?;
    }
    Ok(link)
}

fn inside(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Points each queue at the folder that it is in. After a move or a copy, it would look for its log in the old one.
pub(super) fn follow_move(home: &Path) -> Result<()> {
    // Erlang writes a path as a string, or as a list of numbers.
    let setting = Regex::new(r#"(?-u)\b((?:wal_)?data_dir\s*=>\s*)(?:"(?:[^"\\]|\\.)*"|\[[\d,\s]*\])"#)?;
    let systems = inside(home.join("data")).flat_map(|node| ["quorum", "coordination"].map(|name| node.join(name)));
    for system in systems.flat_map(inside) {
        for path in inside(system.clone()).map(|queue| queue.join("config")) {
            let Ok(old) = fs::read(&path) else { continue };
            let new = setting.replace_all(&old, |found: &Captures| {
                [&found[1], format!("\"{}\"", system.display()).as_bytes()].concat()
            });
            if new != old {
                let draft = path.with_extension("moved");
                let mut file = File::create(&draft)?;
                file.write_all(&new).and_then(|()| file.sync_all())?;
                fs::rename(draft, path)?;
            }
        }
    }
    Ok(())
}
