//! Holds a body in memory while it is small, and in a temporary file from then on.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// With 256 requests in flight, bodies that are still arriving take 128 MiB at the very most.
const IN_MEMORY: usize = 512 * 1024;

#[derive(Default)]
pub struct Spool {
    memory: Arc<Vec<u8>>,
    /// It has no name, so it vanishes with the process.
    file: Option<File>,
    length: u64,
}

impl Spool {
    pub fn expecting(length: u64) -> Self {
        let room = if length > IN_MEMORY as u64 { 0 } else { length as usize };
        Self { memory: Vec::with_capacity(room).into(), ..Self::default() }
    }

    #[expect(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(&self) -> u64 {
        self.length
    }

    /// Only one reader at a time.
    pub fn reader(&self) -> io::Result<Box<dyn Read + Send + '_>> {
        let Some(mut file) = self.file.as_ref() else { return Ok(Box::new(self.memory.as_slice())) };
        file.rewind()?;
        Ok(Box::new(BufReader::with_capacity(64 * 1024, file)))
    }

    pub fn into_reader(self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self.file()? {
            Some(file) => Box::new(file),
            None => Box::new(io::Cursor::new(Arc::unwrap_or_clone(self.memory))),
        })
    }

    /// The first `most` bytes.
    pub fn start(&self, most: u64) -> io::Result<Cow<'_, [u8]>> {
        let length = self.length.min(most) as usize;
        let Some(file) = &self.file else { return Ok(Cow::Borrowed(&self.memory[..length])) };
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, 0)?;
        Ok(Cow::Owned(bytes))
    }

    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        self.start(self.length)
    }

    /// All of it, for another thread. What is in memory is not copied.
    pub fn shared(&self) -> io::Result<Arc<Vec<u8>>> {
        Ok(if self.file.is_some() { self.bytes()?.into_owned().into() } else { self.memory.clone() })
    }

    /// The file, from its start, if the body is in one.
    pub fn file(&self) -> io::Result<Option<File>> {
        self.file.as_ref().map(|mut file| file.rewind().and_then(|()| file.try_clone())).transpose()
    }
}

impl From<Vec<u8>> for Spool {
    fn from(memory: Vec<u8>) -> Self {
        Self { length: memory.len() as u64, memory: memory.into(), file: None }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.is_none() && self.memory.len() + bytes.len() > IN_MEMORY {
            self.file.insert(tempfile::tempfile()?).write_all(&std::mem::take(&mut self.memory))?;
        }
        match &mut self.file {
            Some(file) => file.write_all(bytes)?,
            None => Arc::make_mut(&mut self.memory).extend_from_slice(bytes),
        }
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
