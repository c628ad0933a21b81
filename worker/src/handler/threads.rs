//! Runs a Rust [`Handler`] with a deadline. A thread cannot be stopped, so one that is late is left behind, with a
//! copy of its page.

use std::sync::Arc;
use std::time::Duration;

use http::header::HeaderMap;
use leveret_common::record::Record;
use tokio::sync::Semaphore;

use super::{Fault, FaultKind, Handler, Page, Scraped};

/// So many threads that never return would leave the worker no share of the machine.
const MOST_LEFT_BEHIND: usize = 32;

pub(crate) struct Threads {
    handler: Arc<dyn Handler>,
    deadline: Duration,
    /// Held until the handler returns or is late.
    places: Semaphore,
    /// Held until it returns.
    threads: Arc<Semaphore>,
}

impl Threads {
    pub(super) fn new(handler: Arc<dyn Handler>, deadline: Duration) -> Self {
        let cores = crate::cpu::cores();
        Self {
            handler,
            deadline,
            places: Semaphore::new(cores),
            threads: Semaphore::new(cores + MOST_LEFT_BEHIND).into(),
        }
    }

    pub(super) async fn ask(&self, record: &Record<'_>, headers: &HeaderMap, body: &[u8]) -> Result<Scraped, Fault> {
        let _place = self.places.acquire().await;
        let thread = self.threads.clone().try_acquire_owned().map_err(|_| Fault {
            cause: format!(
                "the handler is still at {MOST_LEFT_BEHIND} pages that timed out; mend it, or raise --exec-timeout"
            ),
            kind: FaultKind::Fatal,
        })?;
        let [url, final_url, label, meta] =
            [&*record.url, &record.final_url, record.label, record.meta.get()].map(String::from);
        let [content_type, title, text] =
            [record.content_type, record.title, record.body.as_deref()].map(|text| text.map(String::from));
        let (status, depth) = (record.status.unwrap_or_default(), record.depth);
        let (handler, headers, body) = (self.handler.clone(), headers.clone(), body.to_vec());
        let handling = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            handler.handle(&Page {
                url: &url,
                final_url: &final_url,
                status,
                content_type: content_type.as_deref(),
                title: title.as_deref(),
                label: &label,
                depth,
                meta: serde_json::from_str(&meta).unwrap_or_default(),
                text: text.as_deref(),
                body: &body,
                headers: headers
                    .iter()
                    .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
                    .collect(),
            })
        });
        match tokio::time::timeout(self.deadline, handling).await {
            Ok(Ok(handled)) => handled.map_err(|error| Fault::refused(error.to_string())),
            Ok(Err(_)) => Err(Fault::broke("the handler panicked; the log has the cause")),
            // Another try would only leave another thread behind.
            Err(_) => Err(Fault::refused(format!(
                "the handler took over {}; see --exec-timeout",
                humantime::format_duration(self.deadline)
            ))),
        }
    }
}
