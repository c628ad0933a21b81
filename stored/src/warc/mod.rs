//! Reads the responses in WARC files, whoever wrote them.

mod revisits;

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use leveret_common::record::PART_FIELD;

use self::revisits::Originals;
use crate::source::{Source, Sources};

const LONGEST_HEAD: u64 = 1024 * 1024;

pub struct Archived {
    pub url: String,
    pub date: DateTime<Utc>,
    pub status: u16,
    /// With their names in lower case.
    pub headers: Fields,
    /// Without its chunks, and with its content coding. `None` if it is over the limit, or was cut short.
    pub body: Option<Vec<u8>>,
    /// What a revisit may call it by; or if it is one, what it calls the response whose body it shares.
    names: Vec<String>,
    is_revisit: bool,
}

type Fields = Vec<(String, String)>;

fn field<'f>(fields: &'f Fields, name: &str) -> Option<&'f str> {
    fields.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
}

/// The first line that is not blank, and the fields up to the next that is. `None` at the end.
fn head(input: &mut impl BufRead) -> io::Result<Option<(String, Fields)>> {
    let mut lines = input
        .take(LONGEST_HEAD)
        .split(b'\n')
        .map(|line| line.map(|line| String::from_utf8_lossy(&line).trim().to_owned()));
    let Some(first) = lines.find(|line| !line.as_ref().is_ok_and(String::is_empty)).transpose()? else {
        return Ok(None);
    };
    let rest: Vec<String> =
        lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<_>>()?;
    let fields = rest.iter().filter_map(|line| line.split_once(':'));
    Ok(Some((first, fields.map(|(name, value)| (name.to_ascii_lowercase(), value.trim().to_owned())).collect())))
}

/// Some tools keep the header and not the chunks, so `None` leaves the body as it is.
fn without_chunks(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (line, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
        match usize::from_str_radix(str::from_utf8(line).ok()?.split(';').next()?.trim(), 16).ok()? {
            0 => return Some(body),
            size => {
                body.extend(after.get(..size)?);
                rest = after[size..].trim_ascii_start();
            }
        }
    }
}

fn next_response(input: &mut impl BufRead, most_bytes: u64) -> Result<Option<Archived>> {
    while let Some((version, fields)) = head(input)? {
        let length = field(&fields, "content-length").and_then(|length| length.parse().ok());
        let mut block =
            input.take(length.filter(|_| version.starts_with("WARC/")).context("it is no WARC file, or is damaged")?);
        let url = field(&fields, "warc-target-uri").unwrap_or_default().trim_matches(['<', '>']).to_owned();
        let is_page = url.starts_with("http") && field(&fields, &PART_FIELD.to_ascii_lowercase()).is_none();
        let is_revisit = field(&fields, "warc-type") == Some("revisit");
        let answer = match field(&fields, "warc-type").filter(|_| is_page) {
            Some("response" | "revisit") => {
                let answer = head(&mut block)?
                    .and_then(|(line, headers)| Some((line.split(' ').nth(1)?.parse().ok()?, headers)));
                answer.or(is_revisit.then_some((304, Fields::new())))
            }
            Some("resource") => {
                Some((200, fields.iter().filter(|(name, _)| name == "content-type").cloned().collect()))
            }
            _ => None,
        };
        let (mut body, fits) = (Vec::new(), answer.is_some() && block.limit() <= most_bytes);
        if fits { block.read_to_end(&mut body).map(drop) } else { io::copy(&mut block, &mut io::sink()).map(drop) }?;
        ensure!(block.limit() == 0, io::Error::from(io::ErrorKind::UnexpectedEof));
        if let Some((status, headers)) = answer {
            let is_chunked =
                field(&headers, "transfer-encoding").is_some_and(|coding| coding.eq_ignore_ascii_case("chunked"));
            let body = is_chunked.then(|| without_chunks(&body)).flatten().unwrap_or(body);
            let date = field(&fields, "warc-date").and_then(|date| date.parse().ok()).unwrap_or_default();
            let is_whole = fits && field(&fields, "warc-truncated").is_none();
            let names = [if is_revisit { "warc-refers-to" } else { "warc-record-id" }, "warc-payload-digest"];
            let names = names.iter().filter_map(|name| field(&fields, name)).map(str::to_owned).collect();
            return Ok(Some(Archived {
                url,
                date,
                status,
                headers,
                body: is_whole.then_some(body),
                names,
                is_revisit,
            }));
        }
    }
    Ok(None)
}

/// Visits the responses of all archives by their dates, so that a page comes after the one that linked to it.
pub fn each_response(sources: &Sources, most_bytes: u64, mut visit: impl FnMut(Archived) -> Result<()>) -> Result<()> {
    let next = |source: &Source, input: &mut Box<dyn BufRead>| match next_response(input, most_bytes) {
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) =>
        {
            tracing::warn!("{} ends in the middle of a record, which is left out", source.name);
            Ok(None)
        }
        read => read.with_context(|| format!("cannot read {}", source.name)),
    };
    let (mut unopened, mut originals) = (Vec::new(), None);
    for source in &sources.archives {
        unopened.extend(next(source, &mut source.open()?)?.map(|first| (first.date, source)));
    }
    unopened.sort_by_key(|(date, _)| std::cmp::Reverse(*date));
    let mut open: Vec<(Archived, &Source, Box<dyn BufRead>)> = Vec::new();
    loop {
        let first = (0..open.len()).min_by_key(|at| open[*at].0.date);
        let (source, mut input) =
            match (unopened.pop_if(|(date, _)| first.is_none_or(|at| *date < open[at].0.date)), first) {
                (Some((_, source)), _) => (source, source.open()?),
                (None, Some(at)) => {
                    let (mut response, source, input) = open.swap_remove(at);
                    if response.is_revisit {
                        let originals = match &mut originals {
                            Some(originals) => originals,
                            none => none.insert(Originals::gather(sources, most_bytes)?),
                        };
                        originals.fill_in(&mut response)?;
                    }
                    visit(response)?;
                    (source, input)
                }
                (None, None) => return originals.map_or(Ok(()), Originals::finish),
            };
        open.extend(next(source, &mut input)?.map(|response| (response, source, input)));
    }
}
