//! Undoes a response's `Content-Encoding`, as a stream.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::CrcReader;
use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};

/// Each layer has a window of its own, and multiplies what a few bytes can expand to.
const MAX_CODINGS: usize = 4;
/// 8 MiB, the most that RFC 9659 lets a server ask for.
const ZSTD_WINDOW_LOG: u32 = 23;
const BUFFER_BYTES: usize = 16 * 1024;
/// How much of what follows a complete stream is read before the rest is abandoned.
const MAX_TRAILING_BYTES: u64 = 64 * 1024;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

type Stream<'a> = Box<dyn Read + 'a>;
type Input<'a> = BufReader<Stream<'a>>;

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// Servers put all sorts of things in the header, such as `utf-8` and `none`, and browsers ignore them.
    fn named(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            "br" => Some(Self::Brotli),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// The decoded body. This reads the first bytes of `raw`, and the caller must bound how much it reads in turn.
pub(crate) fn decoder<'a>(content_encoding: &str, raw: Box<dyn Read + 'a>) -> io::Result<Box<dyn Read + 'a>> {
    let codings: Vec<Coding> = content_encoding.split(',').filter_map(Coding::named).collect();
    if codings.len() > MAX_CODINGS {
        let message = format!("the body is compressed {} times over, and the limit is {MAX_CODINGS}", codings.len());
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    codings.into_iter().rev().try_fold(raw, undo)
}

fn undo<'a>(mut stream: Stream<'a>, coding: Coding) -> io::Result<Stream<'a>> {
    let mut start = Vec::new();
    stream.by_ref().take(2).read_to_end(&mut start)?;
    // An answer to HEAD, a 204 or a redirect can name a coding and have no body.
    if start.is_empty() {
        return Ok(stream);
    }
    let is_zlib = matches!(start[..], [a, b] if a & 0x8f == 8 && u16::from_be_bytes([a, b]) % 31 == 0);
    let input = BufReader::with_capacity(BUFFER_BYTES, Box::new(Cursor::new(start).chain(stream)) as Stream);
    Ok(match coding {
        Coding::Gzip => Box::new(Gzip::member(input)?),
        Coding::Deflate if is_zlib => Box::new(Drained(Some(ZlibDecoder::new(input)), ZlibDecoder::into_inner)),
        Coding::Deflate => Box::new(Drained(Some(DeflateDecoder::new(input)), DeflateDecoder::into_inner)),
        Coding::Brotli => {
            let decoder = brotli_decompressor::Decompressor::new(input, BUFFER_BYTES);
            Box::new(Drained(Some(decoder), brotli_decompressor::Decompressor::into_inner))
        }
        Coding::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
    })
}

/// Reads to the end of the layer below, since that is where it checks its own length and checksum.
fn drain(input: Input) -> io::Result<()> {
    io::copy(&mut input.take(MAX_TRAILING_BYTES), &mut io::sink()).map(drop)
}

/// A decoder, until it ends, and the way to get its input back.
struct Drained<'a, D>(Option<D>, fn(D) -> Input<'a>);

impl<D: Read> Read for Drained<'_, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(decoder) = self.0.as_mut().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let length = decoder.read(buffer)?;
        if let Some(decoder) = self.0.take_if(|_| length == 0) {
            drain(self.1(decoder))?;
        }
        Ok(length)
    }
}

/// Reads member after member, and ignores anything else that follows one. Like a browser, it does without a member's
/// last eight bytes, its checksum and length, if the data before them has come to its proper end.
struct Gzip<'a>(Option<CrcReader<DeflateDecoder<Input<'a>>>>);

impl<'a> Gzip<'a> {
    fn member(input: Input<'a>) -> io::Result<Self> {
        // It reads the header at once, and nothing more.
        let mut header = GzDecoder::new(input);
        if header.header().is_none() {
            return Err(header.read(&mut [0]).err().unwrap_or(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(Self(Some(CrcReader::new(DeflateDecoder::new(header.into_inner())))))
    }
}

impl Read for Gzip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            let length = member.read(buffer)?;
            let Some(member) = self.0.take_if(|_| length == 0) else { return Ok(length) };
            let expected = [member.crc().sum(), member.crc().amount()].map(u32::to_le_bytes).concat();
            let (mut input, mut trailer) = (member.into_inner().into_inner(), Vec::new());
            input.by_ref().take(8).read_to_end(&mut trailer)?;
            if !expected.starts_with(&trailer) {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"));
            }
            let next = input.fill_buf()?;
            if !next.is_empty() && GZIP_MAGIC.starts_with(&next[..next.len().min(2)]) {
                *self = Self::member(input)?;
            } else {
                drain(input)?;
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    fn decode(codings: &str, raw: &[u8]) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        decoder(codings, Box::new(raw))?.read_to_end(&mut body).map(|_| body)
    }

    fn gzip(body: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        GzEncoder::new(body, Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    #[test]
    #[ignore = "needs ../shared/data"]
    fn every_coding_gives_the_page_and_fails_when_cut_short() {
        for (name, codings) in [
            ("gzip", "X-GZip"),
            ("br", "br"),
            ("rawdeflate", "deflate"),
            ("zlibdeflate", "deflate"),
            ("gzip-deflate", "gzip, deflate"),
            ("gzip-deflate-gzip", "gzip,deflate, identity, gzip"),
            ("zstd-static-content-size", "zstd"),
            ("zstd-static-no-content-size", "zstd"),
            ("zstd-streaming-no-content-size", "zstd"),
        ] {
            let raw =
                std::fs::read(format!("{}/../../shared/data/compressed/html-{name}.bin", env!("CARGO_MANIFEST_DIR")))
                    .unwrap();
            let page = decode(codings, &raw).unwrap();
            assert!(page.starts_with(b"<!DOCTYPE") && page.trim_ascii_end().ends_with(b"</html>"), "{name}");
            for length in [1, raw.len() / 2, raw.len() - 9] {
                assert!(decode(codings, &raw[..length]).is_err(), "{name} cut to {length}");
            }
        }
    }

    #[test]
    fn our_own_page_comes_through_each_coding_and_not_when_cut_short() {
        let (page, level) = (b"<title>Tea</title>".repeat(3), Compression::fast());
        let packed = |encoder: &mut dyn Read| {
            let mut packed = Vec::new();
            encoder.read_to_end(&mut packed).map(|_| packed).unwrap()
        };
        let zlib = |bytes: &[u8]| packed(&mut flate2::read::ZlibEncoder::new(bytes, level));
        // One meta-block that is not compressed, and an empty last one (RFC 7932, 9.2).
        let brotli = [&((page.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes()[..3], &page, &[3]].concat();
        for (codings, raw) in [
            ("gzip", gzip(&page)),
            ("deflate", zlib(&page)),
            ("deflate", packed(&mut flate2::read::DeflateEncoder::new(&page[..], level))),
            ("br", brotli),
            ("zstd", zstd::bulk::compress(&page, 1).unwrap()),
            ("gzip, deflate", zlib(&gzip(&page))),
        ] {
            assert_eq!(decode(codings, &raw).unwrap(), page, "{codings}");
            assert!(decode(codings, &raw[..raw.len() / 2]).is_err(), "{codings}");
        }
    }

    #[test]
    fn what_browsers_forgive_is_forgiven() {
        assert_eq!(decode("utf-8, none", b"plain").unwrap(), b"plain");
        assert_eq!(decode("gzip", b"").unwrap(), b"");
        let mut packed = gzip(b"a whole page");
        let end = packed.len() - 8;
        assert_eq!(decode("gzip", &packed[..end]).unwrap(), b"a whole page");
        assert!(decode("gzip", &packed[..end - 2]).is_err());
        packed[end] ^= 1;
        assert!(decode("gzip", &packed).is_err());
        assert_eq!(
            decode("gzip", &[gzip(b"one "), gzip(b"two"), b"\n<!-- 3 ms -->".into()].concat()).unwrap(),
            b"one two"
        );
    }

    #[test]
    fn layers_and_windows_are_bounded() {
        let layers = |count| decode(&"gzip,".repeat(count), &(0..count).fold(b"x".to_vec(), |body, _| gzip(&body)));
        assert_eq!(layers(4).unwrap(), b"x");
        assert!(layers(5).unwrap_err().to_string().contains("limit is 4"));
        let empty_frame = |window_log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3, 1, 0, 0];
        assert_eq!(decode("zstd", &empty_frame(23)).unwrap(), b"");
        assert!(decode("zstd", &empty_frame(24)).is_err());
    }
}
