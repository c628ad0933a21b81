//! The status as a person reads it.

use leveret_common::text::{counted, printable, rough_time, thousands};

use super::Status;
use crate::show::{labelled, table};

impl Status {
    fn headline(&self) -> String {
        let crawl = if self.name.is_empty() { "The crawl".to_owned() } else { format!("The crawl `{}`", self.name) };
        let held = self.held_by.as_ref().map(|cause| format!("is running, but held up: {}", printable(cause)));
        let state = match self.state {
            "unseeded" => "has no seeds yet; add some with `leveret enqueue`",
            "paused" => "is paused; `leveret resume` goes on",
            "no_workers" => {
                "is unfinished, and no worker is running; start one with `leveret worker` or `leveret crawl`"
            }
            "settling" => "looks finished, but the ledger cannot vouch for that, so it waits to be sure",
            "unknown" => "is in an unknown state, since RabbitMQ cannot be asked; this is what Redis knows",
            "finished" if self.losses().is_some() => "has ended, but it is not whole",
            "finished" if !self.warnings.is_empty() => "has finished, with warnings",
            "finished" => "has finished",
            _ => held.as_deref().unwrap_or("is running"),
        };
        let run = self.run.as_ref().map(|run| format!(" (run {run})")).unwrap_or_default();
        format!("{crawl}{run} {state}.\n")
    }

    fn outcomes(&self) -> Vec<(&'static str, String)> {
        let hint = match self.failed.saturating_sub(self.failed_in_run) {
            _ if self.failed == 0 => String::new(),
            0 => "   in failed_urls; see `leveret failed list`".to_owned(),
            _ => format!(
                "   in failed_urls, {} of them from this run; see `leveret failed list`",
                thousands(self.failed_in_run)
            ),
        };
        let mut lines = vec![
            ("fetched", format!("{:>11}", thousands(self.fetched))),
            ("skipped", format!("{:>11}", thousands(self.skipped))),
            ("failed", format!("{:>11}{hint}", thousands(self.failed))),
        ];
        if self.unchanged > 0 {
            lines[0].1 += &format!("   {} of them unchanged", thousands(self.unchanged));
        }
        lines.extend((self.items != self.fetched).then(|| ("items", format!("{:>11}", thousands(self.items)))));
        let missing = self.missing + self.missing_dead_letters;
        lines.extend((missing > 0).then(|| ("missing", format!("{:>11}", thousands(missing)))));
        lines
    }

    fn troubles(&self) -> String {
        let waits = self.waiting_for.iter().map(|cause| format!("Workers are waiting: {}.", printable(cause)));
        let warnings = self.warnings.iter().map(|warning| format!("Warning: {warning}"));
        self.losses().into_iter().chain(waits).chain(warnings).map(|trouble| format!("\n{trouble}\n")).collect()
    }

    /// What `leveret crawl` prints at its end.
    pub fn summary(&self) -> String {
        let mut lines = self.outcomes();
        lines.extend((!self.finished).then(|| ("to go", format!("{:>11}", thousands(self.remaining)))));
        self.headline() + &labelled(lines) + &self.tallies.text() + &self.troubles()
    }

    pub(crate) fn text(&self) -> String {
        let counts = [("ready", self.ready), ("waiting", self.waiting), ("in flight", self.in_flight)];
        let mut lines: Vec<_> =
            counts.iter().map(|(label, count)| (*label, format!("{:>11}", thousands(*count)))).collect();
        if self.packed > 0 {
            lines[1].1 += &format!("   {} of them in packs, beyond --max-queued", thousands(self.packed));
        }
        if self.state == "unknown" {
            lines = vec![("to go", format!("{:>11}", thousands(self.remaining)))];
        }
        lines.extend(self.outcomes().into_iter().filter(|(label, _)| self.state != "unknown" || *label != "failed"));
        if self.state == "running" {
            lines.push(("rate", format!("{:>11.1}   a second", self.rate)));
        }
        lines.extend(self.time_left_s.map(|left| ("time left", format!("{:>11}", rough_time(left)))));
        let mut text = self.headline() + &labelled(lines) + &self.troubles();
        if let Some(host) = &self.bottleneck {
            let (name, tasks, rate) =
                (printable(&host.host), counted(host.backlog, "task"), host.rate.unwrap_or_default());
            let name = if host.names > 1 {
                format!("{name}, which {} share,", counted(host.names, "host"))
            } else {
                name.into()
            };
            text += &format!(
                "\n{name} sets the time left: {tasks} at {} a second, limited by {}.\n",
                (rate * 1000.0).round() / 1000.0,
                printable(&host.limited_by)
            );
        }
        if self.producers > 0 {
            text += &format!("\n{} at work.\n", counted(self.producers, "producer"));
        }
        if !self.workers.is_empty() {
            let rows = self.workers.iter().map(|worker| {
                let [in_flight, fetched, failed] = [worker.in_flight, worker.fetched, worker.failed].map(thousands);
                let (rate, up) = (format!("{:.1}", worker.rate), rough_time(worker.uptime_s));
                [worker.id.clone(), worker.state.clone(), in_flight, fetched, failed, rate, up]
            });
            text += &format!(
                "\n{}",
                table(["worker", "state", ">in flight", ">fetched", ">failed", ">a second", ">up"], rows)
            );
        }
        if !self.lost_workers.is_empty() {
            let rows = self
                .lost_workers
                .iter()
                .map(|lost| [lost.report.id.clone(), lost.last_seen.clone(), thousands(lost.report.fetched)]);
            text += &format!("\n{}", table(["lost worker", "last seen", ">fetched"], rows));
        }
        text + &self.tallies.text()
    }
}
