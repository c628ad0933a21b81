//! Reads one sitemap, as XML or as text, gzipped or not.

use std::io::{self, BufRead, Read};
use std::ops::ControlFlow;

use anyhow::{Result, bail};

use super::link::{Found, Link};
use super::xml;
use crate::seeds::lines::{Flaw, Line, Lines};
use crate::seeds::{address, input};

/// Five times what the protocol allows, since real sitemaps overstep that. It holds before and after unpacking.
pub(super) const MOST_BYTES: u64 = 256 * 1024 * 1024;
pub(super) const TOO_LARGE: &str = "it is larger than the limit of 256 MiB; split it, or list its URLs in a seed file";

pub(super) fn read(input: impl Read, found: &mut Found) -> Result<ControlFlow<()>> {
    // The protocol demands UTF-8. Decoding replaces bad bytes, so that one in a title does not end the file.
    let mut text = input::decode(Capped { input: input::unpack(input)?, left: MOST_BYTES }, Some(encoding_rs::UTF_8));
    let mut blank_lines = 0;
    let first = loop {
        match text.fill_buf().map_err(input::explain)?.first().copied() {
            None => bail!("it is empty; check that this is the sitemap's address"),
            Some(byte) if byte.is_ascii_whitespace() => blank_lines += u64::from(byte == b'\n'),
            Some(byte) => break byte,
        }
        text.consume(1);
    };
    if first == b'<' {
        return xml::read(text, blank_lines + 1, found);
    }
    let mut lines = Lines::new(text, false);
    for (index, line) in lines.by_ref().filter(Line::has_content).enumerate() {
        if index == 0 && !address::has_scheme(address::trim(&line.text)) && address::seed(&line.text).is_err() {
            bail!("it is neither XML nor a list of URLs; check that this is the sitemap's address");
        }
        let link =
            if line.flaw == Some(Flaw::TooLong) { Err(Flaw::TooLong.cause()) } else { Ok(Link::Page(&line.text, "")) };
        if found(link, blank_lines + line.number).is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    lines.finish().map(ControlFlow::Continue)
}

/// The line and the value of each `Sitemap:` in a robots.txt.
pub(super) fn named_in_robots(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = (1..).zip(text.lines()).flat_map(|(number, line)| line.split('\r').map(move |line| (number, line)));
    lines.filter_map(|(number, line)| {
        let (key, value) = line.split('#').next()?.split_once(':')?;
        (address::trim(key).eq_ignore_ascii_case("sitemap") && !value.trim().is_empty()).then_some((number, value))
    })
}

/// Fails at the limit, where `Read::take` would look like a clean end.
struct Capped<R> {
    input: R,
    left: u64,
}

impl<R: Read> Read for Capped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| io::Error::other(TOO_LARGE))?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_is_an_error_and_not_an_end() {
        let read = |left| Capped { input: &b"abcd"[..], left }.read_to_end(&mut Vec::new());
        assert_eq!(read(4).unwrap(), 4);
        assert_eq!(read(3).unwrap_err().to_string(), TOO_LARGE);
    }
}
