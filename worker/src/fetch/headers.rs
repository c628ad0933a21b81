//! Decides which headers a request carries. Keys and cookies go only where they were meant for.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use leveret_common::task::host_of;
use leveret_common::text::excerpt;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::{Hook, Request};

/// These say who asks and in what form, and hold no secret.
const HARMLESS: [HeaderName; 4] =
    [header::USER_AGENT, header::ACCEPT, header::ACCEPT_LANGUAGE, header::ACCEPT_ENCODING];

pub(super) struct Headers {
    defaults: HeaderMap,
    given: HeaderMap,
    by_host: HashMap<String, HeaderMap>,
}

pub(super) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    match (HeaderName::from_bytes(name.trim().as_bytes()), HeaderValue::from_bytes(value.trim().as_bytes())) {
        (Ok(name), Ok(value)) => Ok((name, value)),
        _ => Err(format!("the header `{}` holds a character that HTTP forbids; remove it", excerpt(name))),
    }
}

impl Headers {
    pub(super) fn new(user_agent: &str, given: &[String], by_host: HashMap<String, HeaderMap>) -> Result<Self> {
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
}

impl Hook for Headers {
    /// The task's headers beat its host's, which beat `--header`.
    fn before(&self, Request { task, target, headers, .. }: &mut Request) {
        headers.clone_from(&self.defaults);
        let mut add = |name: &HeaderName, value: &HeaderValue, trusted: bool| {
            if trusted || HARMLESS.contains(name) {
                headers.insert(name, value.clone());
            }
        };
        let at_home = target.is_at_home();
        self.given.iter().for_each(|(name, value)| add(name, value, at_home));
        // Another host gets what was set for it, but a redirect does not get to choose a port or plain http for that,
        // and a task does not get to choose another virtual host.
        let is_standard = target.url.scheme() == "https" && target.url.port().is_none() && !target.is_on_first_host();
        let trusted = (at_home || is_standard) && !task.headers.keys().any(|name| name.eq_ignore_ascii_case("host"));
        self.by_host
            .get(host_of(&target.url))
            .into_iter()
            .flatten()
            .for_each(|(name, value)| add(name, value, trusted));
        let tasks = task.headers.iter().filter_map(|(name, value)| header(name, value).ok());
        tasks.for_each(|(name, value)| add(&name, &value, at_home));

        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::TRANSFER_ENCODING);
        if target.hop.as_get {
            headers.remove(header::CONTENT_TYPE);
        } else if let Some(value) = task.content_type().and_then(|value| HeaderValue::from_str(value).ok()) {
            headers.insert(header::CONTENT_TYPE, value);
        }
    }
}

/// Sends back the cookies that the task's earlier redirects set.
pub(super) struct RedirectCookies;

impl Hook for RedirectCookies {
    fn before(&self, Request { target, headers, .. }: &mut Request) {
        let given = headers.get(header::COOKIE).map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
        if let Some(line) =
            target.cookies(given.as_deref()).and_then(|line| HeaderValue::from_bytes(line.as_bytes()).ok())
        {
            headers.insert(header::COOKIE, line);
        }
    }
}
