//! Where an export goes: stdout, or a file that appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use leveret_stored::Sources;
use tempfile::TempPath;

pub(super) struct Target {
    output: BufWriter<Box<dyn Write + Send>>,
    name: String,
    pending: Option<Pending>,
    /// Noted here, because the CSV and Parquet writers each wrap the error in one of their own.
    failure: Option<io::ErrorKind>,
}

struct Pending {
    file: File,
    temporary: TempPath,
    path: PathBuf,
    /// A file with content is there already.
    replaces: bool,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Target {
    pub(super) fn open(to: Option<&Path>, sources: &Sources) -> Result<Self> {
        let Some(given) = to else {
            return Ok(Self::new(io::stdout(), "stdout".to_owned(), None));
        };
        let name = given.display().to_string();
        ensure!(!name.starts_with("s3://"), "--to takes a local file; export to one, and then copy it to {name}");
        let path = given.canonicalize().unwrap_or_else(|_| given.to_owned());
        ensure!(!sources.has_file(&path), "{name} is one of the sources; give --to a file outside them");
        ensure!(!path.is_dir(), "{name} is a folder; give --to a file's name");
        let unwritable = || format!("cannot write {name}; check that its folder exists and is writable");
        let existing = fs::metadata(&path).ok();
        // A rename would replace a device or a named pipe, and not write to it.
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Ok(Self::new(File::create(&path).with_context(unwritable)?, name, None));
        }
        let replaces = existing.as_ref().is_some_and(|existing| existing.len() > 0);
        // The umask narrows these, as for any new file.
        let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
        let temporary =
            tempfile::Builder::new().prefix(".export-").permissions(permissions).tempfile_in(folder_of(&path));
        let (file, temporary) = temporary.with_context(unwritable)?.into_parts();
        Ok(Self::new(file.try_clone()?, name, Some(Pending { file, temporary, path, replaces })))
    }

    fn new(output: impl Write + Send + 'static, name: String, pending: Option<Pending>) -> Self {
        Self { output: BufWriter::with_capacity(256 * 1024, Box::new(output)), name, pending, failure: None }
    }

    /// The name of the file, if finishing would replace content.
    pub(super) fn replaces(&self) -> Option<&str> {
        self.pending.as_ref().filter(|pending| pending.replaces).map(|_| self.name.as_str())
    }

    /// Puts the file in place if `written` is a success. A reader that has left, as `head` does, is no failure.
    pub(super) fn finish(mut self, written: Result<()>) -> Result<()> {
        let written = written.and_then(|()| Ok(self.flush()?));
        let unwritable = || format!("cannot write {}; check that its disk has room", self.name);
        match self.failure {
            Some(io::ErrorKind::BrokenPipe) => return Ok(()),
            Some(_) => written.with_context(unwritable)?,
            None => written?,
        }
        let Some(Pending { file, temporary, path, .. }) = self.pending else { return Ok(()) };
        file.sync_all().with_context(unwritable)?;
        temporary.persist(&path).with_context(|| format!("cannot put {} in place", self.name))?;
        File::open(folder_of(&path)).and_then(|folder| folder.sync_all()).with_context(unwritable)
    }
}

impl Write for Target {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes).inspect_err(|error| self.failure = Some(error.kind()))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush().inspect_err(|error| self.failure = Some(error.kind()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_pipe_is_no_failure() {
        let (_, writer) = io::pipe().unwrap();
        let mut target = Target::new(writer, "stdout".to_owned(), None);
        let written = target.write_all(&vec![0; 1 << 20]);
        assert!(written.is_err());
        assert!(target.finish(written.map_err(Into::into)).is_ok());
    }
}
