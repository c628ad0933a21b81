//! What usually means that a run has gone wrong, even though every task is accounted for.

use leveret_common::store::RunNotes;
use leveret_common::text::{counted, excerpt, readable, thousands};

use super::Status;

/// Fewer cases than this show no pattern while the run goes on.
const SEVERAL: u64 = 5;

/// Each is a sentence or two, with the remedy.
pub(super) fn find(status: &Status, notes: &RunNotes) -> Vec<String> {
    let count = |name: &str| notes.tallies.get(name).copied().unwrap_or(0);
    let shown = |url: &str| excerpt(&readable(url));
    let example = |name: &str| shown(notes.examples.get(name).map_or("", String::as_str));
    let (ended, is_telling) = (status.ended(), |cases: u64| cases >= if status.finished { 1 } else { SEVERAL });
    let mut warnings = Vec::new();
    let mut warn = |is_due: bool, text: String| warnings.extend(is_due.then_some(text));

    let (failed, barred) = (status.still_failed, count("skip:robots"));
    let of_all = |part: u64| format!("{} of {}", thousands(part), counted(ended, "task"));
    warn(
        is_telling(failed) && failed * 2 >= ended,
        format!("{} failed. `leveret failed list --run latest` says why.", of_all(failed)),
    );
    warn(
        is_telling(barred) && barred * 2 > ended,
        format!("robots.txt disallows {}. If the site is yours, see --ignore-robots.", of_all(barred)),
    );
    for (url, pages) in &notes.landings {
        warn(
            *pages >= SEVERAL && *pages * 10 >= status.fetched || *pages > 1 && *pages >= status.fetched,
            format!(
                "{} redirected to {}, and that is all that they gave. If it is a login, give the host's table a `login`.",
                counted(*pages, "page"),
                shown(url)
            ),
        );
    }
    warn(
        count("page:moved") > 0,
        format!(
            "{} redirected to another host, as to {}, where no link is followed. Use that address as the seed, or name \
             its host in a [[follow]] rule's `domains`.",
            counted(count("page:moved"), "seed"),
            example("page:moved")
        ),
    );
    warn(
        count("page:nofollow") > 0 && count("page:nofollow") * 2 >= status.fetched,
        format!(
            "{} of {}, such as {}, told robots to follow none of their links. --ignore-nofollow follows them anyway.",
            thousands(count("page:nofollow")),
            counted(status.fetched, "page"),
            example("page:nofollow")
        ),
    );
    warn(
        count("page:shell") > 0 && count("page:shell") * 10 >= count("page:examined"),
        format!(
            "{} of {} examined, such as {}, had scripts and next to no text. Pass --render auto to run their \
             JavaScript, or see with `leveret try --render URL` which JSON such a page loads, and crawl that.",
            thousands(count("page:shell")),
            counted(count("page:examined"), "page"),
            example("page:shell")
        ),
    );
    warn(
        is_telling(count("count:itemized")) && count("count:items") == 0 && status.finished,
        "No page gave an item. Check the rules' `on`, `match` and `each` with `leveret try URL`.".to_owned(),
    );
    status.fallen_fields.iter().for_each(|fall| warn(true, fall.warning()));
    let has_fallen = |name: &String| status.fallen_fields.iter().any(|fall| fall.field == *name);
    for (name, field) in status.tallies.fields.iter().filter(|(name, _)| !has_fallen(name)) {
        warn(
            is_telling(field.tried) && field.empty == field.tried && (status.unchanged == 0 || field.tried >= SEVERAL),
            format!("The field `{}` is empty in every item. Check its selector with `leveret try URL`.", excerpt(name)),
        );
    }
    warnings
}
