//! The routes behind the page.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use leveret_common::dead_letters::{Action, Filter};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::settings::values;
use leveret_common::task::TaskError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::App;
use crate::failed::group;
use crate::history::History;

const PAGE: usize = 50;
const GROUPS: usize = 12;

/// A refusal is a status and a sentence.
type Answer<T> = Result<T, (StatusCode, String)>;

fn away(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

fn bad(cause: impl ToString) -> (StatusCode, String) {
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
    Ok(Json(json!({ "status": sample.status, "points": app.sampler.points() })))
}

pub(super) async fn steer(State(app): State<Arc<App>>, Path(order): Path<String>) -> Answer<Json<Value>> {
    if order != "pause" && order != "resume" {
        return Err((StatusCode::NOT_FOUND, "the orders are pause and resume".to_owned()));
    }
    app.crawl.store.set_paused(order == "pause").await.map_err(away)?;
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Choice {
    reason: String,
    host: String,
    url: String,
    offset: usize,
    /// A change with no filter must say that it means every dead letter.
    all: bool,
}

impl Choice {
    fn filter(&self) -> Answer<Filter> {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Ok(Filter {
            reason: given(&self.reason)
                .iter()
                .map(|reason| Filter::parse_reason(reason))
                .collect::<Result<_, _>>()
                .map_err(bad)?,
            host: given(&self.host).as_deref().map(values::host).transpose().map_err(bad)?,
            url: given(&self.url),
            ..Filter::default()
        })
    }
}

pub(super) async fn failed(State(app): State<Arc<App>>, Query(choice): Query<Choice>) -> Answer<Json<Value>> {
    let (filter, sample) = (choice.filter()?, app.sampler.latest().await.map_err(away)?);
    let version = (sample.status.failed, sample.totals.get("failed").copied().unwrap_or(0));
    let (letters, stale) = app.letters.get(&app.crawl, version).await.map_err(away)?;
    let matched: Vec<_> = letters.iter().rev().filter(|letter| filter.matches(letter)).collect();
    let groups = |key| {
        group(matched.iter().copied(), key)
            .into_iter()
            .filter(|(name, _)| !name.is_empty())
            .take(GROUPS)
            .collect::<Vec<_>>()
    };
    Ok(Json(json!({
        "total": letters.len(),
        "matched": matched.len(),
        "stale": stale,
        "by_reason": groups(|letter| &letter.reason),
        "by_host": groups(|letter| &letter.host),
        "letters": matched.iter().skip(choice.offset).take(PAGE).collect::<Vec<_>>(),
    })))
}

pub(super) async fn change_failed(
    State(app): State<Arc<App>>,
    Path(action): Path<String>,
    Json(choice): Json<Choice>,
) -> Answer<Json<Value>> {
    let action = match action.as_str() {
        "retry" => Action::Retry,
        "discard" => Action::Discard,
        _ => return Err((StatusCode::NOT_FOUND, "the actions are retry and discard".to_owned())),
    };
    let filter = choice.filter()?;
    if filter.is_empty() && !choice.all {
        return Err(bad("give a filter, or \"all\": true"));
    }
    // On a task of its own, so that it goes on if the browser leaves.
    let changed = tokio::spawn(app.letters.clone().change(app.crawl.clone(), filter, action)).await.map_err(away)?;
    Ok(Json(json!({ "matched": changed.map_err(away)? })))
}
