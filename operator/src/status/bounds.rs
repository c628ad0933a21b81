//! `--min-items` and `--max-failed`: what a finished crawl must have achieved.

use leveret_common::text::{counted, thousands};

use super::Status;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Judging the run")]
pub struct Bounds {
    /// Exit with status 3 if the run finishes with fewer items; with no rules or parser, a page is an item [default: 3 only if no page is fetched]
    #[arg(long, value_name = "N")]
    min_items: Option<u64>,
    /// Exit with status 3 if the run finishes with more failed tasks: a number, or a share such as 5%
    #[arg(long, value_name = "N", value_parser = Most::parse)]
    max_failed: Option<Most>,
}

#[derive(Clone, Copy, Debug)]
enum Most {
    Tasks(u64),
    Percent(f64),
}

impl Most {
    fn parse(text: &str) -> Result<Self, String> {
        let most = match text.strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Self::Percent),
            None => text.parse().ok().map(Self::Tasks),
        };
        most.ok_or_else(|| "expected a number of tasks such as 10, or a share from 0% to 100%".to_owned())
    }
}

impl Bounds {
    /// Whether a run that has fetched so many pages could be outside them.
    pub fn may_be_missed(&self, fetched: u64) -> bool {
        self.min_items.is_some() || self.max_failed.is_some() || fetched == 0
    }

    /// A sentence for each bound that a finished run is outside of.
    pub fn missed_by(&self, status: &Status) -> Vec<String> {
        let (items, failed, ended) = (status.items, status.still_failed, status.ended());
        let few = self.min_items.filter(|least| items < *least);
        let few = few.map(|least| format!("the run gave {}, fewer than --min-items {least}", counted(items, "item")));
        let many = self.max_failed.and_then(|most| match most {
            Most::Tasks(most) => (failed > most).then(|| most.to_string()),
            Most::Percent(most) => (failed as f64 * 100.0 > most * ended as f64).then(|| format!("{most}%")),
        });
        let many = many.map(|most| {
            format!("{} of {} failed, more than --max-failed {most}", thousands(failed), counted(ended, "task"))
        });
        let is_barren = self.min_items.is_none() && status.fetched == 0 && ended > 0 && !status.forgot;
        let none = is_barren.then(|| format!("no page was fetched, of {}", counted(ended, "task")));
        few.into_iter().chain(none).chain(many).filter(|_| status.finished).collect()
    }
}
