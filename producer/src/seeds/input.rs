//! Turns a file's bytes into UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Result, bail};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const BUFFER_BYTES: usize = 64 * 1024;
/// A `.gz` file can be gzipped again in transit. A limit is needed because a gzip file can hold itself.
const MOST_LAYERS: usize = 3;

/// Takes off gzip, going by the content since a pipe has no name, and refuses formats that hold no plain text.
pub(crate) fn unpack<'a>(input: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut input: Box<dyn Read + 'a> = Box::new(input);
    for _ in 0..=MOST_LAYERS {
        let mut head = Vec::new();
        input.by_ref().take(4).read_to_end(&mut head).map_err(explain)?;
        match head[..] {
            [b'P', b'K', 3, 4] | [0xd0, 0xcf, 0x11, 0xe0] => {
                bail!("it is a workbook or a zip archive; save the sheet as CSV, or unpack the archive")
            }
            [0x28, 0xb5, 0x2f, 0xfd] | [0xfd, b'7', b'z', b'X'] | [b'B', b'Z', b'h', b'1'..=b'9'] => {
                bail!("it is compressed with something other than gzip; unpack it first")
            }
            _ => {}
        }
        let gzipped = head.starts_with(&[0x1f, 0x8b]);
        input = Box::new(Cursor::new(head).chain(input));
        if !gzipped {
            return Ok(input);
        }
        input = Box::new(MultiGzDecoder::new(BufReader::with_capacity(BUFFER_BYTES, input)));
    }
    bail!("it is gzipped more than {MOST_LAYERS} times over; unpack it first")
}

/// With no encoding and no UTF-16 mark the bytes pass unchecked. Otherwise bad ones become U+FFFD.
pub(crate) fn decode<'a>(input: impl Read + 'a, encoding: Option<&'static Encoding>) -> Box<dyn BufRead + 'a> {
    let text = DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(encoding.is_none())
        .build(input);
    Box::new(BufReader::with_capacity(BUFFER_BYTES, text))
}

/// Adds the remedy to an error from unpacking.
pub(crate) fn explain(error: io::Error) -> anyhow::Error {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error.kind() {
        UnexpectedEof | InvalidData | InvalidInput => {
            anyhow::anyhow!("its gzip data is cut short or damaged ({error}); copy or download it again")
        }
        _ => error.into(),
    }
}
