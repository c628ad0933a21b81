//! Walks a sitemap, an index of sitemaps, or the sitemaps that a site's robots.txt names.
//!
//! `fetch` downloads one, `document` reads it in any of its forms, and `xml` is the form that most have.

mod document;
mod fetch;
mod link;
#[cfg(test)]
mod tests;
mod xml;

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, NaiveDate};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::task::{Stamp, Task, is_at};
use leveret_common::text::thousands;
use tokio::runtime::Handle;
use url::Url;

use crate::seeds::address::{self, shown};
use crate::seeds::{self, SeedLine};
pub(crate) use fetch::Downloader;
use link::Link;

/// The protocol allows no index inside an index, but sites have them.
const MOST_DEPTH: u32 = 5;
const MOST_SITEMAPS: usize = 100_000;
/// RFC 9309 asks a crawler to read at least this much.
const ROBOTS_BYTES: u64 = 500 * 1024;

/// Emits each page with the name of the sitemap that lists it. It blocks, so it needs a thread of its own.
///
/// Only a failure of `start` itself is an error. A sitemap that it leads to fails as an entry with line 0.
pub(crate) fn walk(
    start: &str,
    downloader: &mut Downloader,
    runtime: &Handle,
    emit: &mut dyn FnMut(&str, SeedLine) -> ControlFlow<()>,
) -> Result<()> {
    let mut walk = Walk { downloader, runtime, emit, waiting: VecDeque::new(), seen: HashSet::new(), named: None };
    let mut flow = walk.begin(start).with_context(|| format!("cannot read the sitemap {}", shown(start)))?;
    while flow.is_continue()
        && let Some((url, depth, named)) = walk.waiting.pop_front()
    {
        walk.named = Some(named);
        flow = walk.visit(&url, depth).unwrap_or_else(|error| {
            (walk.emit)(&shown(url.as_str()), SeedLine::Invalid { line: 0, cause: format!("{error:#}") })
        });
    }
    Ok(())
}

/// A time with no zone, or a mere day, stands for the latest moment that it can mean anywhere.
fn latest_time(lastmod: &str) -> Option<i64> {
    let exact =
        DateTime::parse_from_rfc3339(lastmod).or_else(|_| DateTime::parse_from_str(lastmod, "%Y-%m-%dT%H:%M%#z"));
    let day = || lastmod.get(..10)?.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0);
    exact.ok().map(|time| time.timestamp() + 1).or_else(|| Some(day()?.and_utc().timestamp() + 36 * 3600))
}

struct Walk<'a> {
    downloader: &'a mut Downloader,
    runtime: &'a Handle,
    emit: &'a mut dyn FnMut(&str, SeedLine) -> ControlFlow<()>,
    /// URLs only, so that nothing in a sitemap can name a local file.
    waiting: VecDeque<(Url, u32, Url)>,
    seen: HashSet<Fingerprint>,
    /// The URL that the user gave, and that has led to the sitemap at hand. Credentials are for its origin alone.
    named: Option<Url>,
}

impl Walk<'_> {
    fn begin(&mut self, start: &str) -> Result<ControlFlow<()>> {
        if start == "-" {
            return self.read(io::stdin().lock(), "stdin", None, 0);
        }
        if Path::new(start).exists() && !Path::new(start).is_dir() {
            return self.read(File::open(start)?, start, None, 0);
        }
        let url = match seeds::from_argument(start) {
            Some(SeedLine::Task { url, .. }) if url.has_host() => url,
            Some(SeedLine::Invalid { cause, .. }) => bail!(cause),
            _ => bail!("there is no such file; give a file, a sitemap's URL or a site's"),
        };
        self.named = Some(url.clone());
        if url.query().is_none() && matches!(url.path(), "/" | "/robots.txt") {
            return self.begin_at_site(&url);
        }
        self.visit(&url, 0)
    }

    fn begin_at_site(&mut self, site: &Url) -> Result<ControlFlow<()>> {
        let robots = site.join("/robots.txt")?;
        match self.downloader.get(&robots, None, self.runtime) {
            Ok((file, base)) => {
                let mut bytes = Vec::new();
                seeds::input::unpack(file)?.take(ROBOTS_BYTES).read_to_end(&mut bytes)?;
                let name = shown(robots.as_str());
                for (line, text) in document::named_in_robots(&String::from_utf8_lossy(&bytes)) {
                    if self.take(Ok(Link::Sitemap(text)), line, &name, Some(&base), 0).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            Err(error) if error.is::<fetch::Denied>() => {}
            Err(error) => return Err(error.context("cannot fetch its robots.txt")),
        }
        if !self.waiting.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        self.visit(&site.join("/sitemap.xml")?, 0).context("its robots.txt names no sitemap, and /sitemap.xml failed")
    }

    fn visit(&mut self, url: &Url, depth: u32) -> Result<ControlFlow<()>> {
        self.seen.insert(key(url));
        let (file, base) = self.downloader.get(url, self.named.as_ref(), self.runtime)?;
        if key(&base) != key(url) && !self.seen.insert(key(&base)) {
            return Ok(ControlFlow::Continue(()));
        }
        self.read(file, &shown(url.as_str()), Some(&base), depth)
    }

    fn read(&mut self, input: impl Read, name: &str, base: Option<&Url>, depth: u32) -> Result<ControlFlow<()>> {
        document::read(input, &mut |link, line| self.take(link, line, name, base, depth))
    }

    fn take(
        &mut self,
        link: Result<Link, String>,
        line: u64,
        name: &str,
        base: Option<&Url>,
        depth: u32,
    ) -> ControlFlow<()> {
        let entry = match link {
            Ok(Link::Page(text, lastmod)) => match resolve(text, base) {
                Ok((mut task, url)) => {
                    if let Some(named) = self.named.as_ref().filter(|named| !is_at(named, &url)) {
                        task.stamp
                            .insert(Stamp::new(key(&url), Default::default(), Default::default()))
                            .found_from(named, &url);
                    }
                    SeedLine::Task { task, url, line, lastmod: latest_time(lastmod) }
                }
                Err(cause) => SeedLine::Invalid { line, cause },
            },
            Ok(Link::Sitemap(text)) => match resolve(text, base).and_then(|(_, url)| self.add(url, depth + 1)) {
                Ok(()) => return ControlFlow::Continue(()),
                Err(cause) => SeedLine::Invalid { line, cause },
            },
            Err(cause) => SeedLine::Invalid { line, cause },
        };
        (self.emit)(name, entry)
    }

    fn add(&mut self, url: Url, depth: u32) -> Result<(), String> {
        if self.seen.contains(&key(&url)) {
            return Ok(());
        }
        let limit = if depth > MOST_DEPTH {
            format!("{MOST_DEPTH} levels of indexes")
        } else if self.seen.len() >= MOST_SITEMAPS {
            format!("{} sitemaps", thousands(MOST_SITEMAPS as u64))
        } else {
            self.seen.insert(key(&url));
            self.waiting.push_back((url.clone(), depth, self.named.clone().unwrap_or(url)));
            return Ok(());
        };
        Err(format!("`{}` is beyond the limit of {limit}; give it to --sitemap itself", shown(url.as_str())))
    }
}

fn key(url: &Url) -> Fingerprint {
    Fingerprint::of("GET", url, "", &[])
}

/// The protocol wants whole URLs, but a path from the site's root has only one meaning.
fn resolve(text: &str, base: Option<&Url>) -> Result<(Task, Url), String> {
    let text = address::trim(text);
    let joined = base.filter(|_| text.starts_with('/')).and_then(|base| {
        let mut url = base.join(text).ok()?;
        // A password for the sitemap must not be copied into every task and record.
        url.set_password(None).and(url.set_username("")).ok()?;
        Some(url)
    });
    match address::seed(joined.as_ref().map_or(text, Url::as_str))? {
        (_, url) if !url.has_host() => {
            Err(format!("`{}` is not an http or https URL; correct the sitemap", shown(text)))
        }
        seed => Ok(seed),
    }
}
