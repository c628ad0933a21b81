//! Looks at the crawl every second, so that requests are answered from memory however many ask.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::Utc;
use leveret_common::{Crawl, Error, Locked};
use serde::Serialize;
use tokio::sync::watch;

use crate::status::Status;

const EVERY: Duration = Duration::from_secs(1);
/// The charts reach this far back, in milliseconds.
const SPAN: i64 = 15 * 60 * 1000;
/// A look that takes longer than this is waiting for a service that has gone silent.
const LONGEST_LOOK: Duration = Duration::from_secs(10);

pub(super) struct Sample {
    pub status: Status,
    pub totals: BTreeMap<String, u64>,
    /// Milliseconds since 1970.
    pub at: i64,
}

#[derive(Clone, Serialize)]
pub(super) struct Point {
    /// Milliseconds since 1970.
    at: i64,
    rate: f64,
    backlog: u64,
}

#[derive(Default)]
pub(super) struct Sampler {
    latest: watch::Sender<Option<Result<Arc<Sample>, String>>>,
    points: Mutex<VecDeque<Point>>,
}

impl Sampler {
    /// Ends only with an error that waiting cannot mend.
    pub(super) async fn run(&self, crawl: &Crawl) -> anyhow::Error {
        loop {
            let start = Instant::now();
            let look = async {
                let (status, totals) = (Status::take(crawl).await?, crawl.store.totals().await?);
                anyhow::Ok(Sample { status, totals, at: Utc::now().timestamp_millis() })
            };
            let sample = match tokio::time::timeout(LONGEST_LOOK, look).await {
                Ok(Ok(sample)) => {
                    let (mut points, at) = (self.points.locked(), sample.at);
                    points.retain(|point| at - point.at < SPAN);
                    points.push_back(Point { at, rate: sample.status.rate, backlog: sample.status.remaining });
                    Ok(Arc::new(sample))
                }
                Ok(Err(error)) if matches!(error.downcast_ref(), Some(Error::Fatal(_))) => return error,
                Ok(Err(error)) => Err(error.to_string()),
                Err(_) => Err("RabbitMQ or Redis does not answer".to_owned()),
            };
            self.latest.send_replace(Some(sample));
            tokio::time::sleep(EVERY.saturating_sub(start.elapsed()).max(EVERY / 4)).await;
        }
    }

    pub(super) async fn latest(&self) -> Result<Arc<Sample>, String> {
        let mut samples = self.latest.subscribe();
        let latest = samples.wait_for(Option::is_some).await.ok().and_then(|latest| latest.clone());
        latest.unwrap_or_else(|| Err("the dashboard is stopping".to_owned()))
    }

    pub(super) fn points(&self) -> Vec<Point> {
        self.points.locked().iter().cloned().collect()
    }
}
