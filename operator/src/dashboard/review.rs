//! The routes that list, retry and discard dead letters.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use leveret_common::dead_letters::{Action, DeadLetter, Filter};
use leveret_common::settings::values;
use leveret_common::task::Runs;
use leveret_common::text::readable;
use serde::Deserialize;
use serde_json::{Value, json};

use super::App;
use super::api::{Answer, away, bad, unchanged};
use super::letters::place;
use crate::failed::{by_run, group};

const PAGE: usize = 50;
const GROUPS: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Choice {
    reason: String,
    host: String,
    url: String,
    run: String,
    /// Only hosts that contain this are counted in `by_host`.
    find_host: String,
    offset: usize,
    /// The place of the page's first letter, which unlike an offset holds while letters arrive.
    from: String,
    /// The listing that a change was confirmed on.
    as_of: Option<i64>,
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
            run: given(&self.run).as_deref().map(Runs::parse).transpose().map_err(bad)?,
            ..Filter::default()
        })
    }
}

pub(super) async fn failed(State(app): State<Arc<App>>, Query(choice): Query<Choice>) -> Answer<Json<Value>> {
    let (filter, sample) = (choice.filter()?, app.sampler.latest().await.map_err(away)?);
    let version = (sample.status.failed, sample.totals.get("failed").copied().unwrap_or(0));
    let (reading, stale) = app.letters.get(&app.crawl, version).await.map_err(away)?;
    let matched: Vec<_> =
        reading.letters.iter().rev().filter(|letter| filter.matches(letter, sample.status.runs)).collect();
    let groups = |key, text: &str| {
        let mut groups = group(matched.iter().copied(), key);
        groups.retain(|(name, _)| !name.is_empty() && name.contains(text));
        groups
    };
    let (reasons, hosts) =
        (groups(|letter| &letter.reason, ""), groups(|letter| &letter.host, &choice.find_host.to_lowercase()));
    let offset = match choice.from.as_str() {
        "" => choice.offset,
        from => matched.partition_point(|letter| place(letter).as_str() > from),
    };
    let place_at = |index: usize| matched.get(index).map(|letter| place(letter));
    let listed = |letter: &&DeadLetter| {
        let mut listed = json!(letter);
        (listed["place"], listed["readable"]) = (place(letter).into(), readable(&letter.url).into());
        listed
    };
    Ok(Json(json!({
        "total": reading.letters.len(),
        "matched": matched.len(),
        "stale": stale,
        "as_of": reading.as_of,
        "by_reason": reasons,
        "by_host": hosts[..hosts.len().min(GROUPS)],
        "hosts": hosts.len(),
        "by_run": by_run(matched.iter().copied().filter(|letter| letter.run.is_some())),
        "offset": offset,
        "newer": (offset > 0).then(|| offset.checked_sub(PAGE).filter(|at| *at > 0).and_then(place_at).unwrap_or_default()),
        "older": place_at(offset.saturating_add(PAGE)),
        "letters": matched.iter().skip(offset).take(PAGE).map(listed).collect::<Vec<_>>(),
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
    let runs = app.sampler.latest().await.map_err(unchanged)?.status.runs;
    // On a task of its own, so that it goes on if the browser leaves.
    let changed = tokio::spawn(app.letters.clone().change(app.crawl.clone(), (filter, runs), choice.as_of, action))
        .await
        .map_err(away)?;
    Ok(Json(json!({ "matched": changed.map_err(away)? })))
}
