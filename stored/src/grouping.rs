//! Brings together the entries that have the same key, in time that grows in step with their number. Memory holds one
//! bucket of 256, and the rest is in a temporary file.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use leveret_common::fingerprint::Fingerprint;

const CHUNK_BYTES: usize = 64 * 1024;
const KEY_BYTES: usize = size_of::<Fingerprint>();
const NO_ROOM: &str = "cannot keep the records' index in a temporary file; set TMPDIR to a folder with room";

pub struct Grouping {
    buckets: Vec<Bucket>,
    file: Option<File>,
    written: u64,
}

#[derive(Clone, Default)]
struct Bucket {
    /// Where in the file, and how long.
    chunks: Vec<(u64, usize)>,
    /// Each entry is its key, its length and its bytes.
    rest: Vec<u8>,
}

impl Default for Grouping {
    fn default() -> Self {
        Self { buckets: vec![Bucket::default(); 256], file: None, written: 0 }
    }
}

impl Grouping {
    pub fn add(&mut self, key: Fingerprint, parts: &[&[u8]]) -> Result<()> {
        let bucket = &mut self.buckets[usize::from(key.0[0] ^ key.0[KEY_BYTES - 1])];
        bucket.rest.extend(key.0);
        bucket.rest.extend(parts.iter().map(|part| part.len()).sum::<usize>().to_ne_bytes());
        parts.iter().for_each(|part| bucket.rest.extend(*part));
        if bucket.rest.len() >= CHUNK_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile().context(NO_ROOM)?),
            };
            file.write_all(&bucket.rest).context(NO_ROOM)?;
            bucket.chunks.push((self.written, bucket.rest.len()));
            self.written += std::mem::take(&mut bucket.rest).len() as u64;
        }
        Ok(())
    }

    /// Visits each key with its entries, in the order in which those were added.
    pub fn each(&self, mut visit: impl FnMut(Fingerprint, &[&[u8]]) -> Result<()>) -> Result<()> {
        let mut bytes = Vec::new();
        for bucket in &self.buckets {
            bytes.clear();
            for (file, (at, length)) in self.file.iter().cycle().zip(&bucket.chunks) {
                let start = bytes.len();
                bytes.resize(start + length, 0);
                file.read_exact_at(&mut bytes[start..], *at).context(NO_ROOM)?;
            }
            bytes.extend(&bucket.rest);
            let (mut entries, mut rest) = (Vec::new(), &bytes[..]);
            while let Some((key, after)) = rest.split_first_chunk()
                && let Some((length, after)) = after.split_first_chunk()
            {
                let entry;
                (entry, rest) = after.split_at(usize::from_ne_bytes(*length));
                entries.push((Fingerprint(*key), entry));
            }
            entries.sort_by_key(|(key, _)| u128::from_ne_bytes(key.0));
            for same in entries.chunk_by(|one, other| one.0 == other.0) {
                visit(same[0].0, &same.iter().map(|(_, entry)| *entry).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_meet_in_their_order_whether_or_not_they_were_written_out() {
        let (mut buckets, key) = (Grouping::default(), |number: u32| Fingerprint::digest(&[&number.to_be_bytes()]));
        for (round, number) in (0..3u8).flat_map(|round| (0..2000).map(move |number| (round, number))) {
            buckets.add(key(number), &[&[round], &vec![0; number as usize * 4]]).unwrap();
        }
        let mut seen = 0;
        let check = |found, entries: &[&[u8]]| {
            assert_eq!(
                entries.iter().map(|entry| (entry[0], key(entry.len() as u32 / 4))).collect::<Vec<_>>(),
                [0, 1, 2].map(|round| (round, found))
            );
            seen += 1;
            Ok(())
        };
        buckets.each(check).unwrap();
        assert!(seen == 2000 && buckets.written > 0);
    }
}
