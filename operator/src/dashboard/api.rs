//! The routes behind the page, apart from those of `review`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use chrono::Utc;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::orders::{self, Order};
use leveret_common::progress::Snapshot;
use leveret_common::store::Limits;
use leveret_common::task::TaskError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::App;
use crate::history::History;
use crate::queue::Patterns;
use crate::status::{CAUSES, HostPace};

const MOST_HOSTS: usize = 1000;
/// To find the patterns, tasks are taken from their queues and put back, so open pages share one look.
const PATTERNS_LAST: Duration = Duration::from_secs(3);

/// A refusal is a status and a sentence.
pub(super) type Answer<T> = Result<T, (StatusCode, String)>;

pub(super) fn away(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

/// The page tells this from a change whose outcome is unknown by its first words.
pub(super) fn unchanged(error: String) -> (StatusCode, String) {
    away(format!("nothing was changed: {error}"))
}

pub(super) fn bad(cause: impl ToString) -> (StatusCode, String) {
    (StatusCode::BAD_REQUEST, cause.to_string())
}

/// It needs no token, so it does not say where the services are.
pub(super) async fn health(State(app): State<Arc<App>>) -> Answer<&'static str> {
    app.sampler.latest().await.map(|_| "ok\n").map_err(|_| away("RabbitMQ or Redis is away\n"))
}

pub(super) async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    let text = super::metrics::render(&app.crawl.name, app.sampler.latest().await.ok().as_deref());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

pub(super) async fn status(State(app): State<Arc<App>>) -> Answer<Json<Value>> {
    let sample = app.sampler.latest().await.map_err(away)?;
    Ok(Json(json!({
        "status": sample.status,
        "points": app.sampler.points(),
        "at": sample.at,
        "now": Utc::now().timestamp_millis(),
        "newest_items": sample.status.newest_items,
        "causes": CAUSES,
    })))
}

#[derive(Deserialize)]
pub(super) struct WhichHosts {
    #[serde(default)]
    find: String,
    most: usize,
}

pub(super) async fn hosts(State(app): State<Arc<App>>, Query(which): Query<WhichHosts>) -> Answer<Json<Value>> {
    let (store, most) = (&app.crawl.store, which.most.clamp(1, MOST_HOSTS));
    let survey = store.survey().await.map_err(away)?;
    let (hosts, total) =
        store.busiest_hosts(survey.run, &which.find.to_lowercase(), most, 10 * MOST_HOSTS).await.map_err(away)?;
    let limits = Limits::from_json(survey.limits.as_deref());
    let hosts: Vec<_> = hosts.into_iter().take(most).map(|host| HostPace::new(host, &limits)).collect();
    Ok(Json(json!({ "hosts": hosts, "total": total })))
}

pub(super) async fn patterns(State(app): State<Arc<App>>) -> Answer<Json<Patterns>> {
    // On a task of its own, so that a browser that gives up does not cut the look short.
    let look = tokio::spawn(async move {
        let mut last = app.patterns.lock().await;
        if let Some((_, patterns)) = last.as_ref().filter(|(at, _)| at.elapsed() < PATTERNS_LAST) {
            return Ok(patterns.clone());
        }
        let patterns = Patterns::take(&app.crawl, &Snapshot::take(&app.crawl).await?).await?;
        anyhow::Ok(last.insert((Instant::now(), patterns)).1.clone())
    });
    look.await.map_err(away)?.map(Json).map_err(away)
}

pub(super) async fn steer(State(app): State<Arc<App>>, Path(order): Path<String>) -> Answer<Json<Value>> {
    if order != "pause" && order != "resume" {
        return Err((StatusCode::NOT_FOUND, "the orders are pause and resume".to_owned()));
    }
    orders::give(&app.crawl, Order::pause(order == "pause")).await.map_err(away)?;
    Ok(Json(json!({ "paused": order == "pause" })))
}

#[derive(Deserialize)]
pub(super) struct Which {
    url: String,
    /// Tells apart tasks that share a URL.
    id: Option<Fingerprint>,
}

pub(super) async fn history(State(app): State<Arc<App>>, Query(which): Query<Which>) -> Answer<Json<History>> {
    let history = match which.id {
        Some(id) => History::by_id(&app.crawl, id, which.url).await,
        None => History::of(&app.crawl, &which.url).await,
    };
    history.map(Json).map_err(|error| if error.is::<TaskError>() { bad(error) } else { away(error) })
}
