//! `leveret queue`: what is waiting.

mod dropping;
mod patterns;
mod sample;

use anyhow::Result;
use leveret_common::Crawl;
use leveret_common::broker::Queue;
use leveret_common::drops::Choice;
use leveret_common::progress::Snapshot;
use leveret_common::store::Limits;
use leveret_common::text::{counted, readable, rough_time, thousands};
use leveret_common::waiting::{self, Sample, Sampled};
use serde::Serialize;
use serde_json::json;

pub use dropping::{DropOptions, drop_tasks};
pub(crate) use patterns::Pattern;

use crate::show::{Format, table};
use crate::status::HostPace;

const SHOWN: usize = 10;
const PATTERNS: usize = 15;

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

/// The commonest kinds of URL among the tasks that wait in the broker, apart from those that have been dropped.
#[derive(Clone, Serialize)]
pub(crate) struct Patterns {
    by_pattern: Vec<Pattern>,
    /// The tasks that the patterns are shares of.
    grouped: u64,
    /// False if the counts are scaled up from a sample.
    exact: bool,
    drops: Vec<Choice>,
    /// Tasks that wait only for a worker to end them.
    dropped: u64,
}

impl Patterns {
    pub(crate) async fn take(crawl: &Crawl, snapshot: &Snapshot) -> Result<Self> {
        Self::of(&waiting::sample(crawl, snapshot).await?, snapshot)
    }

    fn of(sample: &Sample, snapshot: &Snapshot) -> Result<Self> {
        let drops: Vec<Choice> =
            snapshot.survey.drops.iter().filter_map(|(_, rule)| serde_json::from_str(rule).ok()).collect();
        let tasks = sample::parsed(sample);
        let rules = drops.iter().map(Choice::compile).collect::<Result<Vec<_>, _>>()?;
        let (dropped, kept): (Vec<_>, Vec<_>) =
            tasks.iter().partition(|task| rules.iter().any(|rule| rule.takes(&task.url, &task.label)));
        Ok(Self {
            grouped: sample::total(kept.iter().copied()),
            by_pattern: patterns::find(kept).into_iter().take(PATTERNS).collect(),
            exact: sample.is_whole,
            dropped: sample::total(dropped),
            drops,
        })
    }

    fn text(&self) -> String {
        let mut text: String = self.drops.iter().map(|rule| format!("Dropped in this run: {rule}\n")).collect();
        if self.dropped > 0 {
            text += &format!("{} will be skipped for that.\n", counted(self.dropped, "waiting task"));
        }
        if !self.by_pattern.is_empty() {
            let sampled = if self.exact { "" } else { "These counts are scaled up from a sample. " };
            let table = pattern_table(&self.by_pattern, self.grouped);
            text += &format!(
                "\n{table}\n{sampled}`leveret queue drop --match REGEX` removes a kind that you do not want.\n"
            );
        }
        text
    }
}

fn pattern_table(patterns: &[Pattern], all: u64) -> String {
    let row = |one: &Pattern| [thousands(one.tasks), format!("{}%", one.tasks * 100 / all.max(1)), one.pattern.clone()];
    table([">tasks", ">share", "pattern"], patterns.iter().take(PATTERNS).map(row))
}

pub async fn queue(crawl: &Crawl, format: Format) -> Result<()> {
    let snapshot = Snapshot::take(crawl).await?;
    let (survey, depths) = (&snapshot.survey, &snapshot.depths);
    let level = |priority: usize| {
        let ready = depths.ready[priority].messages;
        Level { priority, tasks: survey.open[priority].max(ready), ready }
    };
    let levels: Vec<Level> = (0..depths.ready.len()).rev().map(level).filter(|level| level.tasks > 0).collect();
    let (hosts, host_count) = crawl.store.busiest_hosts(survey.run, "", SHOWN, usize::MAX).await?;
    let limits = Limits::from_json(survey.limits.as_deref());
    let hosts: Vec<HostPace> = hosts.into_iter().take(SHOWN).map(|host| HostPace::new(host, &limits)).collect();
    let next = |task: &Sampled| Next {
        url: task.url.clone(),
        priority: task.level,
        queue: crawl.broker.queue_name(Queue::Ready(task.level)),
    };
    let sample = waiting::sample(crawl, &snapshot).await?;
    let next: Vec<Next> = sample.tasks.iter().take(SHOWN).map(next).collect();

    let (total, ready, waiting) = (snapshot.unfinished(), depths.total_ready(), depths.total_waiting());
    let patterns = Patterns::of(&sample, &snapshot)?;
    let mut answer = json!({
        "tasks": total, "ready": ready, "waiting": waiting, "packed": survey.packed, "by_priority": levels, "hosts": host_count, "by_host": hosts, "next": next,
    });
    if let (Some(answer), serde_json::Value::Object(more)) = (answer.as_object_mut(), json!(patterns)) {
        answer.extend(more);
    }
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
        let rows =
            next.iter().map(|task| [task.priority.to_string(), task.queue.clone(), readable(&task.url).into_owned()]);
        format!(
            "{} of {}: {} ready, {} in wait queues{}, {} with workers.\n{}\n{}\n{}\n{}",
            counted(total, "task"),
            counted(host_count, "known host"),
            thousands(ready),
            thousands(waiting),
            if survey.packed > 0 { format!(", {} in packs", thousands(survey.packed)) } else { String::new() },
            thousands(total.saturating_sub(ready + waiting + survey.packed)),
            patterns.text(),
            table([">priority", ">tasks", ">ready"], levels.iter().map(level)),
            table(["host", ">tasks", ">at least", "limited by"], hosts.iter().map(host)),
            if next.is_empty() { String::new() } else { table([">priority", "queue", "next"], rows) },
        )
    })
}
