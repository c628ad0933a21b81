//! `leveret queue`: what is waiting.

use anyhow::Result;
use leveret_common::broker::Queue;
use leveret_common::progress::Snapshot;
use leveret_common::store::Limits;
use leveret_common::text::{counted, rough_time, thousands};
use leveret_common::{Crawl, intake};
use serde::Serialize;
use serde_json::json;

use crate::show::{Format, table};
use crate::status::HostPace;

const SHOWN: usize = 10;

#[derive(Serialize)]
struct Level {
    priority: usize,
    /// Wherever they are: ready, waiting, or with a worker.
    tasks: u64,
    ready: u64,
}

#[derive(Serialize)]
struct Next {
    url: String,
    priority: u8,
    queue: String,
}

pub async fn queue(crawl: &Crawl, format: Format) -> Result<()> {
    let snapshot = Snapshot::take(crawl).await?;
    let (survey, depths) = (&snapshot.survey, &snapshot.depths);
    let level = |priority: usize| {
        let ready = depths.ready[priority].messages;
        Level { priority, tasks: survey.open[priority].max(ready), ready }
    };
    let levels: Vec<Level> = (0..depths.ready.len()).rev().map(level).filter(|level| level.tasks > 0).collect();
    let (hosts, host_count) = crawl.store.busiest_hosts(survey.run, SHOWN, usize::MAX).await?;
    let limits = Limits::from_json(survey.limits.as_deref());
    let hosts: Vec<HostPace> = hosts.into_iter().take(SHOWN).map(|host| HostPace::new(host, &limits)).collect();
    let next = |(queue, task): (Queue, leveret_common::task::Task)| Next {
        url: task.url,
        priority: task.priority.unwrap_or(0),
        queue: crawl.broker.queue_name(queue),
    };
    let next: Vec<Next> = intake::peek(crawl, SHOWN).await?.into_iter().map(next).collect();

    let (total, ready, waiting) = (snapshot.unfinished(), depths.total_ready(), depths.total_waiting());
    let answer = json!({
        "tasks": total, "ready": ready, "waiting": waiting, "packed": survey.packed, "by_priority": levels, "hosts": host_count, "by_host": hosts, "next": next,
    });
    format.show(&answer, || {
        if total == 0 {
            return "Nothing is waiting.".to_owned();
        }
        let level = |level: &Level| [level.priority.to_string(), thousands(level.tasks), thousands(level.ready)];
        let host = |host: &HostPace| {
            [
                host.host.clone(),
                thousands(host.backlog),
                host.time_left_s.map(rough_time).unwrap_or_default(),
                host.limited_by.clone(),
            ]
        };
        let rows = next.iter().map(|task| [task.priority.to_string(), task.queue.clone(), task.url.clone()]);
        format!(
            "{} of {}: {} ready, {} in wait queues{}, {} with workers.\n\n{}\n{}\n{}",
            counted(total, "task"),
            counted(host_count, "known host"),
            thousands(ready),
            thousands(waiting),
            if survey.packed > 0 { format!(", {} in packs", thousands(survey.packed)) } else { String::new() },
            thousands(total.saturating_sub(ready + waiting + survey.packed)),
            table([">priority", ">tasks", ">ready"], levels.iter().map(level)),
            table(["host", ">tasks", ">at least", "limited by"], hosts.iter().map(host)),
            if next.is_empty() { String::new() } else { table([">priority", "queue", "next"], rows) },
        )
    })
}
