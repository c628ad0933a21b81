//! What `leveret try` is given, and what it prints.

use std::path::Path;

use anyhow::Result;
use leveret_common::task::Task;
use leveret_common::text::{excerpt, printable};
use leveret_operator::Format;
use leveret_worker::{Probe, Trial};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::exit::{Usage, usage};

/// The address of a saved page that is given none. The name can never be a real host's.
const SAVED_URL: &str = "http://saved.invalid/";
const SHOWN_CHARS: usize = 300;

/// The task, and the file that stands in for its page.
pub(crate) fn subject<'t>(
    typed: &'t str,
    url: Option<&str>,
    label: Option<String>,
) -> Result<(Task, Option<&'t Path>)> {
    let saved = Some(Path::new(typed)).filter(|path| path.exists() && !path.is_dir());
    let is_a_name = !typed.contains([':', '{'])
        && [".html", ".htm", ".xml", ".json", ".pdf"].iter().any(|end| typed.ends_with(end));
    if saved.is_none() && is_a_name && (typed.starts_with(['.', '/']) || !typed.contains('/')) {
        return Err(Usage(format!("there is no file `{}`; give a saved page, or a URL", excerpt(typed))).into());
    }
    let (task, _) =
        Task::typed(saved.map_or(typed, |_| url.unwrap_or(SAVED_URL))).map_err(|error| usage(error.into()))?;
    Ok((Task { label: label.unwrap_or(task.label), ..task }, saved))
}

/// Returns whether the page was read, and a selector picked something.
pub(crate) fn show(
    Trial { record, follow, dropped, empty, fetched, rendering }: &Trial,
    probe: &Probe,
    format: Format,
) -> Result<bool> {
    if *fetched && (probe.select.is_some() || probe.xpath.is_some()) {
        let values = record["items"][0]["selected"].as_array().map_or(&[][..], Vec::as_slice);
        let line = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        format.show(&values, || values.iter().map(|value| lines(&line(value))).collect())?;
        empty.iter().for_each(|(_, why)| warn!("nothing is selected: {}", printable(&why.replace("its ", "the "))));
        return Ok(!values.is_empty());
    }
    let mut answer = record.clone();
    (answer["follow"], answer["dropped"]) = (json!(follow), json!(dropped));
    answer["empty"] = empty.iter().cloned().collect();
    if let Some(rendering) = rendering {
        answer["rendering"] = rendering.clone();
        if rendering["json_requests"][0].is_object() {
            info!(
                "the page gets JSON from the `json_requests`; to crawl those needs no browser, and is many times quicker"
            );
        }
    }
    format.show(&answer, || {
        // A whole body would push everything else off the screen.
        let mut short = answer.clone();
        for part in ["/body", "/body_base64", "/screenshot", "/text", "/markdown", "/article/text", "/article/markdown"]
        {
            if let Some(Value::String(text)) = short.pointer_mut(part)
                && let Some((end, _)) = text.char_indices().nth(SHOWN_CHARS)
            {
                text.replace_range(end.., "… (--json prints all)");
            }
        }
        lines(&format!("{short:#}"))
    })?;
    Ok(*fetched)
}

fn lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}
