//! Who may use the dashboard. A crawled page that is open in the operator's browser must not.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::DashboardOptions;

const HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// A change of many dead letters goes on after this.
const LONGEST_REQUEST: Duration = Duration::from_secs(120);

pub(super) struct Access {
    /// Hashes are compared, so the time that a comparison takes tells nothing about the token.
    token: Option<[u8; 32]>,
    names: Vec<String>,
    is_loopback: bool,
}

impl Access {
    pub(super) fn new(options: &DashboardOptions) -> Result<Self> {
        let (token, is_loopback) =
            (options.token.as_deref().filter(|token| !token.is_empty()), options.listen.ip().is_loopback());
        ensure!(
            is_loopback || token.is_some(),
            "{} is open to other machines, so it needs a secret; set LEVERET_TOKEN or --token",
            options.listen
        );
        let is_usable = |token: &str| token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            token.is_none_or(is_usable),
            "the token must have 16 ASCII characters or more; try `openssl rand -hex 16`"
        );
        let names = options.allow_host.iter().map(|name| name.to_ascii_lowercase()).chain(["localhost".to_owned()]);
        Ok(Self { token: token.map(|token| Sha256::digest(token).into()), names: names.collect(), is_loopback })
    }

    /// A name that the operator did not give may be one that another site has pointed at this machine.
    fn knows(&self, host: &str) -> bool {
        let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || !self.is_loopback)
            || self.names.contains(&name.to_ascii_lowercase())
    }

    fn refusal(&self, request: &Request) -> Option<(StatusCode, &'static str)> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let (host, path) = (header("host").unwrap_or_default(), request.uri().path());
        if !self.knows(host) {
            return Some((StatusCode::FORBIDDEN, "this Host is not the dashboard's; add it with --allow-host"));
        }
        let is_link = request.method() == Method::GET && path == "/";
        // Behind a proxy the Host differs from the Origin, and only the browser knows that they are one.
        let foreign_origin = header("sec-fetch-site") != Some("same-origin")
            && header("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, rest)| rest != host));
        if foreign_origin || !is_link && matches!(header("sec-fetch-site"), Some("cross-site" | "same-site")) {
            return Some((StatusCode::FORBIDDEN, "requests from other sites are refused"));
        }
        let given = header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .map(|token| Sha256::digest(token).into());
        let is_public = is_link || path == "/healthz" || path.starts_with("/assets/");
        (!is_public && self.token.is_some() && given != self.token)
            .then_some((StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`"))
    }
}

pub(super) async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = match access.refusal(&request) {
        Some(refusal) => refusal.into_response(),
        None => tokio::time::timeout(LONGEST_REQUEST, next.run(request)).await.unwrap_or_else(|_| {
            (StatusCode::SERVICE_UNAVAILABLE, "RabbitMQ or Redis does not answer in time").into_response()
        }),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
