//! A request in the form that its connection needs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Method, Uri};
use hyper::body::Bytes;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::proxies::Proxy;
use crate::request::Request;

pub(super) type Body = http_body_util::Full<Bytes>;
pub(super) type Message = http::Request<Body>;

/// The user and the password that are written into a URL.
pub(super) fn credentials(url: &Url) -> Option<[Vec<u8>; 2]> {
    let parts = [url.username(), url.password().unwrap_or_default()];
    (parts != [""; 2]).then(|| parts.map(|part| percent_decode_str(part).collect()))
}

/// The same as HTTP Basic.
pub(super) fn authorization(url: &Url) -> Option<HeaderValue> {
    let mut value: HeaderValue =
        format!("Basic {}", BASE64_STANDARD.encode(credentials(url)?.join(&b':'))).try_into().ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(super) fn of(request: &Request, proxy: Option<&Proxy>, is_http2: bool) -> Result<Message, http::Error> {
    let (url, body) = (&request.target.url, request.body());
    let method = Method::from_bytes(request.target.method(request.task).as_bytes())?;
    let mut headers = HeaderMap::with_capacity(request.headers.len() + 2);
    if !is_http2 && !request.headers.contains_key(HOST) {
        headers.insert(HOST, url[Position::BeforeHost..Position::BeforePath].try_into()?);
    }
    for (name, value) in &request.headers {
        headers.append(name, value.clone());
    }
    if let Some(value) = authorization(url) {
        headers.entry(AUTHORIZATION).or_insert(value);
    }
    if body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    let proxy = proxy.filter(|proxy| proxy.answers_for(url));
    if let Some(proxy) = proxy {
        // Some proxies close after each answer without saying so, and the next request would pay with an attempt.
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        if let Some(value) = authorization(&proxy.url) {
            headers.entry(PROXY_AUTHORIZATION).or_insert(value);
        }
    }
    let uri: Uri = if is_http2 || proxy.is_some() {
        [url.scheme(), "://", &url[Position::BeforeHost..Position::AfterQuery]].concat().try_into()?
    } else {
        url[Position::BeforePath..Position::AfterQuery].try_into()?
    };
    let mut message = Message::new(Bytes::copy_from_slice(body).into());
    (*message.method_mut(), *message.uri_mut(), *message.headers_mut()) = (method, uri, headers);
    Ok(message)
}
