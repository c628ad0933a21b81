//! A request in the form that reqwest takes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderValue, Method};
use leveret_common::task::host_of;
use percent_encoding::percent_decode_str;
use url::Position;

use super::client::name_for_tls;
use crate::proxies::Proxy;
use crate::request::Request;

/// The value of `Authorization` for HTTP Basic.
pub(crate) fn basic(user: &[u8], password: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode([user, b":", password].concat()))
}

/// HTTP/2 takes the host from the URL alone, so it cannot ask for another than it connects to.
pub(super) fn needs_http1(request: &Request) -> bool {
    let url = &request.target.url;
    let is_other = |host: &HeaderValue| {
        !host.as_bytes().eq_ignore_ascii_case(url[Position::BeforeHost..Position::BeforePath].as_bytes())
    };
    url.scheme() == "https" && (request.headers.get(HOST).is_some_and(is_other) || name_for_tls(host_of(url)).is_some())
}

pub(super) fn of(request: &Request, proxy: Option<&Proxy>, is_http1: bool) -> Result<reqwest::Request, http::Error> {
    let (mut url, body) = (request.target.url.clone(), request.body());
    let method = Method::from_bytes(request.target.method(request.task).as_bytes())?;
    let mut headers = HeaderMap::with_capacity(request.headers.len() + 2);
    // Some servers want `Host` first. Over HTTP/2 there must be none.
    if is_http1 {
        let own = || url[Position::BeforeHost..Position::BeforePath].try_into();
        headers.insert(HOST, request.headers.get(HOST).cloned().map_or_else(own, Ok)?);
    }
    for (name, value) in request.headers.iter().filter(|(name, _)| **name != HOST) {
        headers.append(name, value.clone());
    }
    if !url.username().is_empty() || url.password().is_some() {
        let [user, password] =
            [url.username(), url.password().unwrap_or_default()].map(|part| Vec::from_iter(percent_decode_str(part)));
        headers.entry(AUTHORIZATION).or_insert(basic(&user, &password).try_into()?);
        let _ = url.set_username("").and(url.set_password(None));
    }
    if body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    if proxy.is_some_and(|proxy| proxy.answers_for(&url)) {
        // Some proxies close after each answer without saying so, and the next request would pay with an attempt.
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    if let Some(name) = (url.scheme() == "https").then(|| name_for_tls(host_of(&url))).flatten() {
        let _ = url.set_host(Some(&name));
    }
    let mut message = reqwest::Request::new(method, url);
    (*message.headers_mut(), *message.body_mut()) = (headers, (!body.is_empty()).then(|| body.to_vec().into()));
    Ok(message)
}
