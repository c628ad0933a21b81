//! Recognises the URLs that a site can make without end.

use std::sync::LazyLock;

use regex::Regex;
use url::{Position, Url};

/// A URL that grows with each page is a trap long before it reaches a server's limit.
const MAX_LINK_BYTES: usize = 2048;
/// How often path segments may come round in a row. A relative link on a page that every path serves makes
/// `/a/b/a/b/…`, but `/1/1/1/` is a real date.
const MAX_REPEATS: usize = 3;
/// How often one segment may occur in a path, which bounds a trap that mixes several links.
const MAX_OCCURRENCES: usize = 5;
/// How often the very same parameter may occur. A page that links to its own URL and one more makes these.
const MAX_SAME_PARAMETERS: usize = 2;

/// How many queries may stand one inside the other, as in `/login?next=/list%3Fpage%3D2`.
const MAX_QUERIES: usize = 2;

pub(super) fn is_trap(url: &Url) -> bool {
    if url.as_str().len() > MAX_LINK_BYTES || repeats_a_parameter(url) || nests_itself(url) {
        return true;
    }
    if url.path().bytes().filter(|byte| *byte == b'/').count() <= MAX_REPEATS {
        return false;
    }
    let mut segments: Vec<&str> = url.path().split('/').skip(1).collect();
    // Numbers and single letters repeat in honest paths: `/0/0/0/0.png`, or folders named after a hash.
    let is_word = |segment: &&str| segment.len() > 1 && !segment.bytes().all(|byte| byte.is_ascii_digit());
    let is_long = segments.len() > 4 * MAX_OCCURRENCES;
    let cycles = (1..=MAX_OCCURRENCES).any(|period| {
        segments
            .windows(period * (MAX_REPEATS + 1))
            .any(|run| run[period..] == run[..run.len() - period] && (period > 1 || is_word(&run[0])))
    });
    segments.retain(|segment| is_long || is_word(segment));
    segments.sort_unstable();
    // Whichever segments they are: with three relative links, a path can have many and repeat none of them often.
    cycles || segments.windows(2).filter(|pair| pair[0] == pair[1]).count() >= MAX_OCCURRENCES
}

/// A page that hands its own URL on escapes it once more each time.
fn nests_itself(url: &Url) -> bool {
    static QUERY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i-u)(?:\?|%(?:25)*3f)[\w.-]+(?:=|%(?:25)*3d)").expect("it is fixed"));
    url.query().is_some_and(|query| QUERY.find_iter(query).nth(MAX_QUERIES - 1).is_some())
}

fn repeats_a_parameter(url: &Url) -> bool {
    let parameters = || url[Position::BeforePath..].split(['?', '&', ';']).skip(1).filter(|one| !one.is_empty());
    if parameters().nth(MAX_SAME_PARAMETERS).is_none() {
        return false;
    }
    let mut parameters: Vec<&str> = parameters().collect();
    parameters.sort_unstable();
    parameters.chunk_by(|a, b| a == b).any(|same| same.len() > MAX_SAME_PARAMETERS)
}
