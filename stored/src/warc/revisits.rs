//! A WARC revisit has no body of its own. This finds the responses whose bodies the revisits share.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use leveret_common::text::counted;

use super::{Archived, next_response};
use crate::source::Sources;

const NO_ROOM: &str = "cannot keep the bodies that revisits share; set TMPDIR to a folder with room";

pub(super) struct Originals {
    /// Each without its body, and where that is in the file.
    found: Vec<(Archived, u64, usize)>,
    by_name: HashMap<String, usize>,
    bodies: File,
    lacking: u64,
}

/// What cannot be read is reported by the pass that this one serves.
fn each(sources: &Sources, most_bytes: u64, mut visit: impl FnMut(Archived) -> Result<()>) -> Result<()> {
    for source in &sources.archives {
        let mut input = source.open()?;
        while let Ok(Some(response)) = next_response(&mut input, most_bytes) {
            visit(response)?;
        }
    }
    Ok(())
}

impl Originals {
    pub(super) fn gather(sources: &Sources, most_bytes: u64) -> Result<Self> {
        let (mut wanted, mut end) = (HashSet::new(), 0);
        each(sources, 0, |response| {
            wanted.extend(response.names.into_iter().filter(|_| response.is_revisit));
            Ok(())
        })?;
        let bodies = tempfile::tempfile().context(NO_ROOM)?;
        let mut originals = Self { found: Vec::new(), by_name: HashMap::new(), bodies, lacking: 0 };
        each(sources, most_bytes, |mut response| {
            let Some(body) = response.body.take().filter(|_| !response.is_revisit) else { return Ok(()) };
            response.names.retain(|name| wanted.remove(name));
            if !response.names.is_empty() {
                originals.by_name.extend(response.names.drain(..).map(|name| (name, originals.found.len())));
                originals.bodies.write_all(&body).context(NO_ROOM)?;
                originals.found.push((response, end, body.len()));
                end += body.len() as u64;
            }
            Ok(())
        })?;
        Ok(originals)
    }

    pub(super) fn fill_in(&mut self, revisit: &mut Archived) -> Result<()> {
        let Some((original, at, length)) =
            revisit.names.iter().find_map(|name| self.found.get(*self.by_name.get(name)?))
        else {
            (revisit.body, self.lacking) = (None, self.lacking + 1);
            return Ok(());
        };
        if revisit.status == 304 {
            (revisit.status, revisit.headers) = (original.status, original.headers.clone());
        }
        self.bodies.read_exact_at(revisit.body.insert(vec![0; *length]), *at).context(NO_ROOM)
    }

    pub(super) fn finish(self) -> Result<()> {
        ensure!(
            self.lacking == 0,
            "the bodies of {} are in archives that were not given; name those too",
            counted(self.lacking, "revisit")
        );
        Ok(())
    }
}
