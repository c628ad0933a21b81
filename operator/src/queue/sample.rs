//! The tasks that wait, in the form that patterns and drops need.

use leveret_common::waiting::Sample;
use url::Url;

pub(super) struct Waiting {
    pub url: Url,
    pub label: String,
    /// How many tasks it stands for.
    pub weight: u64,
}

pub(super) fn parsed(sample: &Sample) -> Vec<Waiting> {
    let tasks = sample.tasks.iter();
    tasks
        .filter_map(|task| {
            Some(Waiting {
                url: leveret_common::task::parse_url(&task.url).ok()?,
                label: task.label.clone(),
                weight: task.weight,
            })
        })
        .collect()
}

pub(super) fn total<'a>(tasks: impl IntoIterator<Item = &'a Waiting>) -> u64 {
    tasks.into_iter().map(|task| task.weight).sum()
}
