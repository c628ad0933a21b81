//! `leveret dashboard`: the web page, `/metrics` and `/healthz`.

mod access;
mod api;
mod letters;
mod metrics;
mod review;
mod sampler;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use leveret_common::Crawl;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::info;

use access::Access;
use letters::Letters;
use sampler::Sampler;

use crate::queue::Patterns;

#[derive(Clone, Debug, clap::Args)]
pub struct DashboardOptions {
    /// The address to serve on; any but loopback needs --token
    #[arg(long, default_value = "127.0.0.1:8377", value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// A secret of 16 characters or more, which the page and Prometheus must present; better set as LEVERET_TOKEN
    #[arg(long, value_name = "SECRET")]
    token: Option<String>,
    /// A name under which the dashboard is reached, besides localhost and IP addresses
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches(':').parse::<u16>().ok().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    port.or_else(|| text.to_socket_addrs().ok()?.next())
        .ok_or_else(|| "expected an address such as 127.0.0.1:8377".to_owned())
}

impl DashboardOptions {
    /// Refuses to serve other machines without a token.
    pub fn check(&self) -> Result<()> {
        Access::new(self).map(drop)
    }
}

struct App {
    crawl: Crawl,
    sampler: Sampler,
    letters: Arc<Letters>,
    patterns: Mutex<Option<(Instant, Patterns)>>,
}

pub async fn dashboard(crawl: &Crawl, options: &DashboardOptions, signal: &CancellationToken) -> Result<()> {
    let access = Arc::new(Access::new(options)?);
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}; choose another --listen", options.listen))?;
    let app = Arc::new(App {
        crawl: crawl.clone(),
        sampler: Sampler::default(),
        letters: Arc::default(),
        patterns: Mutex::default(),
    });
    let asset = |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    let script = |text| asset("text/javascript; charset=utf-8", text);
    let router = Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("assets/index.html")))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/assets/app.js", script(include_str!("assets/app.js")))
        .route("/assets/kit.js", script(include_str!("assets/kit.js")))
        .route("/assets/address.js", script(include_str!("assets/address.js")))
        .route("/assets/api.js", script(include_str!("assets/api.js")))
        .route("/assets/draw.js", script(include_str!("assets/draw.js")))
        .route("/assets/look-up.js", script(include_str!("assets/look-up.js")))
        .route("/assets/chart.js", script(include_str!("assets/chart.js")))
        .route("/assets/overview.js", script(include_str!("assets/overview.js")))
        .route("/assets/letters.js", script(include_str!("assets/letters.js")))
        .route("/healthz", get(api::health))
        .route("/metrics", get(api::metrics))
        .route("/api/status", get(api::status))
        .route("/api/hosts", get(api::hosts))
        .route("/api/patterns", get(api::patterns))
        .route("/api/history", get(api::history))
        .route("/api/failed", get(review::failed))
        .route("/api/failed/{action}", post(review::change_failed))
        .route("/api/{order}", post(api::steer))
        .layer(axum::middleware::from_fn_with_state(access, access::guard))
        .with_state(app.clone());
    info!("the dashboard is at http://{}/", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, router) => Ok(served?),
        fatal = app.sampler.run(crawl) => Err(fatal),
        () = signal.cancelled() => Ok(()),
    }
}
