//! What `leveret replay` prints.

use std::sync::Arc;

use anyhow::Result;
use leveret_common::settings::{Global, SettingsFile};
use leveret_common::text::{printable, readable};
use leveret_operator::Format;
use leveret_worker::{Handler, Replay, ReplayOptions};
use serde_json::Value;

use crate::exit::usage;

/// Returns whether every page was replayed, and under `--check` gave its stored items.
pub(crate) async fn run(
    options: ReplayOptions,
    global: &Global,
    file: &SettingsFile,
    handler: Option<Arc<dyn Handler>>,
) -> Result<bool> {
    let (replay, format) = (Replay::new(options, global, file, handler).await.map_err(usage)?, Format::of(global));
    let replayed = replay.run(&mut |row| format.show(&row, || described(&row))).await?;
    match replayed.differing {
        // The rows have stdout to themselves.
        Some(_) if format == Format::Json => tracing::info!("{}", replayed.summary()),
        _ => format.show(&replayed, || replayed.summary())?,
    }
    Ok(replayed.is_whole())
}

fn described(row: &Value) -> String {
    let text = |key: &str| row[key].as_str().unwrap_or_default();
    let field = |name: &str| format!("{name}: {} → {}", row["old"][name], row["new"][name]);
    let what = match text("change") {
        "changed" => row["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(field)
            .collect::<Vec<_>>()
            .join(", "),
        "failed" => format!("fails now, as {}", text("detail")),
        "added" => format!("added {}", row["new"]),
        _ => format!("removed {}", row["old"]),
    };
    printable(&format!("{}  {what}", readable(text("url")))).into_owned()
}
