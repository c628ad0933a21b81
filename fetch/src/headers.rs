//! Decides which headers a request carries. Keys and cookies go only where they were meant for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use leveret_common::ByHost;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::task::{Task, host_of};
use leveret_common::text::excerpt;
use url::{Position, Url};

use crate::options::USER_AGENT;
use crate::redirect::Target;

/// These say who asks and in what form, and hold no secret.
const HARMLESS: [HeaderName; 6] = [
    header::USER_AGENT,
    header::FROM,
    header::CACHE_CONTROL,
    header::ACCEPT,
    header::ACCEPT_LANGUAGE,
    header::ACCEPT_ENCODING,
];

pub(crate) struct Headers {
    defaults: HeaderMap,
    given: HeaderMap,
    by_host: ByHost<HeaderMap>,
}

pub(crate) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    match (HeaderName::from_bytes(name.trim().as_bytes()), HeaderValue::from_bytes(value.trim().as_bytes())) {
        (Ok(name), Ok(value)) => Ok((name, value)),
        _ => Err(format!("the header `{}` holds a character that HTTP forbids; remove it", excerpt(name))),
    }
}

impl Headers {
    pub(crate) fn new(user_agent: &str, given: &[String], by_host: ByHost<HeaderMap>) -> Result<Self> {
        let parse = |line: &String| {
            let (name, value) = line.split_once(':').context("a --header has no colon; write it as 'Name: value'")?;
            header(name, value).map_err(|cause| anyhow!(cause))
        };
        let defaults = [
            (header::USER_AGENT, HeaderValue::from_str(user_agent)?),
            (header::ACCEPT, HeaderValue::from_static("text/html,application/xhtml+xml,*/*;q=0.8")),
            (header::ACCEPT_ENCODING, HeaderValue::from_static("gzip, deflate, br, zstd")),
        ];
        Ok(Self {
            defaults: defaults.into_iter().collect(),
            given: given.iter().map(parse).collect::<Result<_>>()?,
            by_host,
        })
    }

    /// A digest of each header that the user has set, by its host and its name. Credentials may differ between machines
    /// and from night to night, and are left out.
    pub(crate) fn digests(&self) -> BTreeMap<String, Fingerprint> {
        let agent = self.defaults.iter().filter(|(name, value)| *name == header::USER_AGENT && *value != USER_AGENT);
        let for_all = agent.chain(&self.given).map(|header| ("*", header));
        let for_hosts =
            self.by_host.iter().flat_map(|(host, own)| own.iter().map(move |header| (host.as_str(), header)));
        let is_secret = |name: &HeaderName| {
            ["auth", "cookie", "key", "token", "secret", "sign", "session", "csrf"]
                .iter()
                .any(|word| name.as_str().contains(word))
        };
        let public = for_all.chain(for_hosts).filter(|(_, (name, _))| !is_secret(name));
        public
            .map(|(host, (name, value))| (format!("{host} {name}"), Fingerprint::digest(&[value.as_bytes()])))
            .collect()
    }

    /// The `User-Agent` that a task's request to `host` has.
    pub(crate) fn user_agent<'a>(&'a self, task: &'a Task, host: &str) -> &'a str {
        let own = task.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("user-agent"));
        let mut maps = self.by_host.of(host).into_iter().chain([&self.given, &self.defaults]);
        own.map(|(_, agent)| agent.as_str())
            .or_else(|| maps.find_map(|map| map.get(header::USER_AGENT))?.to_str().ok())
            .unwrap_or_default()
    }

    /// The task's headers beat its host's, which beat `--header`.
    pub(crate) fn of(&self, task: &Task, target: &Target) -> HeaderMap {
        let mut headers = self.defaults.clone();
        headers.extend(referrer(target).map(|value| (header::REFERER, value)));
        let mut add = |name: &HeaderName, value: &HeaderValue, trusted: bool| {
            if trusted || HARMLESS.contains(name) {
                headers.insert(name, value.clone());
            }
        };
        let at_home = target.is_at_home();
        self.given.iter().for_each(|(name, value)| add(name, value, target.is_named()));
        let hosts = self.by_host.of(host_of(&target.url)).into_iter().flatten();
        hosts.for_each(|(name, value)| add(name, value, target.may_have_secrets(task)));
        let tasks = task.headers.iter().filter_map(|(name, value)| header(name, value).ok());
        tasks.for_each(|(name, value)| add(&name, &value, at_home));

        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::TRANSFER_ENCODING);
        if target.hop.as_get {
            headers.remove(header::CONTENT_TYPE);
        } else if let Some(value) = task.content_type().and_then(|value| HeaderValue::from_str(value).ok()) {
            headers.insert(header::CONTENT_TYPE, value);
        }
        if !target.hop.cookies.is_empty() {
            target.cookies().add_to(&mut headers, &target.url);
        }
        headers
    }
}

/// By a browser's default policy: the page within its origin, only the origin to others, and nothing from https to http.
fn referrer(Target { url, referrer, .. }: &Target) -> Option<HeaderValue> {
    let page = Url::parse(referrer.as_ref()?)
        .ok()
        .filter(|page| page.has_host() && (page.scheme() == "http" || url.scheme() == "https"))?;
    let host = &page[Position::BeforeHost..Position::BeforePath];
    let is_whole = page.scheme() == url.scheme()
        && *host == url[Position::BeforeHost..Position::BeforePath]
        && page.as_str().len() <= 4096;
    let path = if is_whole { &page[Position::BeforePath..Position::AfterQuery] } else { "/" };
    HeaderValue::from_str(&format!("{}://{host}{path}", page.scheme())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_referrer_says_less_the_further_it_goes() {
        let sent = |to: &str| {
            let mut target = Target::new(to.parse().unwrap(), None);
            target.referrer = Some("https://me:pw@a.example/page?q=1#top".into());
            referrer(&target).map(|value| value.to_str().unwrap().to_owned())
        };
        assert_eq!(sent("https://a.example/next").unwrap(), "https://a.example/page?q=1");
        assert_eq!(sent("https://b.example/").unwrap(), "https://a.example/");
        assert_eq!(sent("http://a.example/"), None);
    }
}
