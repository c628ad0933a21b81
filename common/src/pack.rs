//! A pack: many stamped tasks in one message, as JSON lines in one zstd frame.

use std::io::Read;

use url::Url;

use crate::task::{Task, TaskError};

/// Before compression. Hosted brokers take no more than 512 KiB.
const PACK_BYTES: usize = 384 * 1024;

pub(crate) fn pack<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> Vec<Vec<u8>> {
    let mut packs: Vec<Vec<u8>> = Vec::new();
    for task in tasks {
        // A task's `meta` is kept as it was written, and outside its strings that may hold line breaks.
        let line = task.to_json().into_iter().map(|byte| if byte == b'\n' { b' ' } else { byte }).chain([b'\n']);
        match packs.last_mut().filter(|pack| pack.len() + line.size_hint().0 <= PACK_BYTES) {
            Some(pack) => pack.extend(line),
            None => packs.push(line.collect()),
        }
    }
    packs.iter().map(|lines| zstd::bulk::compress(lines, 1).expect("memory can be written to")).collect()
}

pub fn unpack(pack: &[u8]) -> Result<Vec<(Task, Url)>, TaskError> {
    let mut lines = Vec::new();
    let read = zstd::Decoder::with_buffer(pack)
        .and_then(|decoder| decoder.take(4 * PACK_BYTES as u64).read_to_end(&mut lines));
    read.map_err(|error| TaskError::Invalid(format!("it is in the queue of packed links, and is no pack ({error})")))?;
    lines.trim_ascii_end().split(|byte| *byte == b'\n').map(Task::from_message).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packs_are_bounded_and_give_back_every_task() {
        let task = |number| {
            Task::parse(&format!(
                "{{\"url\": \"http://a.example/{number}\", \"label\": \"{:50}\", \"meta\": {{\n\"a\": 1}}}}",
                ""
            ))
            .unwrap()
        };
        let packs = pack(&(0..5000).map(task).collect::<Vec<_>>());
        let urls: Vec<String> = packs.iter().flat_map(|pack| unpack(pack).unwrap()).map(|(task, _)| task.url).collect();
        assert_eq!((packs.len(), urls.len(), urls[4999].as_str()), (2, 5000, "http://a.example/4999"));
        assert!(unpack(b"http://a.example/").is_err());
    }
}
