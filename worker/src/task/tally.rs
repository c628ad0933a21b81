//! What `status` and the summary learn from a page.

use std::sync::atomic::Ordering::Relaxed;

use leveret_common::record::Record;
use leveret_common::task::{Task, host_of};
use leveret_common::text::printable;

use super::Pipeline;
use crate::job::Job;
use crate::output::EncodedRecord;
use crate::warnings;
use leveret_extract::page::Notes;

impl Pipeline {
    pub(super) fn count_unchanged(&self, record: &Record) -> EncodedRecord {
        self.stats.unchanged.fetch_add(1, Relaxed);
        let tallies = [
            ("count:unchanged", 1),
            ("count:itemized", record.itemized.into()),
            ("count:items", record.revisit.items.unwrap_or(0)),
        ];
        tallies.into_iter().for_each(|(name, count)| self.stats.run.tally(name, count));
        self.outputs.shape.entry(record)
    }

    pub(super) fn take_notes(&self, job: &Job, notes: &Notes) {
        let (run_stats, to) = (&self.stats.run, &job.target.url);
        run_stats.count_fields(&notes.fields);
        if self.scraper.is_itemized() {
            ["count:itemized", "count:read"].into_iter().for_each(|name| run_stats.tally(name, 1));
        }
        notes.tallies.iter().for_each(|(name, count)| run_stats.tally(name, *count));
        notes.signs.iter().for_each(|name| run_stats.sign(name, to));
        self.note_move(job);
        if let Some(warning) = notes.warnings.first() {
            warnings::now_and_then(&format!("{}: {}", job.logged_url(), printable(warning)));
        }
    }

    pub(super) fn note_move(&self, job: &Job) {
        let (run_stats, from, to) = (&self.stats.run, job.target.first(), &job.target.url);
        if from != to {
            run_stats.redirect(from, to, self.crawl.fingerprint(&Task::default(), to));
            if job.stamp.depth == 0
                && self.scraper.rules.follows()
                && !self.scraper.rules.covers(host_of(to), job.scope())
            {
                run_stats.sign("page:moved", to);
            }
        }
    }
}
