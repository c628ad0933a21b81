//! Groups URLs by what they share, so that a wiki's edit pages or a calendar's days stand out.
//!
//! URLs of one shape (origin, number of path segments, query keys) are split on one part at a time, the part with the
//! fewest values first. A value that is common stays in the pattern, and the others become `*`.

use std::collections::{BTreeMap, HashSet};

use leveret_common::text::{readable, without_password};
use serde::{Deserialize, Serialize};
use url::Position;

use super::sample::{Waiting, total};

/// Query keys whose value says what kind of page it is. Any other key's says which one.
const VERBS: [&str; 10] = ["action", "do", "mode", "view", "tab", "format", "cmd", "op", "task", "printable"];
/// Each further part would deepen the recursion, and tell a person nothing.
const MOST_PARTS: usize = 24;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pattern {
    pub pattern: String,
    pub tasks: u64,
    /// A regular expression for `queue drop --match`.
    #[serde(rename = "match")]
    pub matches: String,
    pub example: String,
}

/// A task, with the value of each of its parts.
type Row<'a> = (&'a Waiting, Vec<&'a str>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value<'a> {
    Just(&'a str),
    /// Anything that starts so.
    After(&'a str),
}

/// The largest come first.
pub(super) fn find<'a>(tasks: impl IntoIterator<Item = &'a Waiting>) -> Vec<Pattern> {
    // What stands before each part: `/`, `?key=` or `&key=`.
    let mut shapes = BTreeMap::<(String, Vec<String>), Vec<Row>>::new();
    for task in tasks.into_iter().filter(|task| task.url.has_host()) {
        let segments = task.url.path().splitn(MOST_PARTS, '/').skip(1).map(|segment| ("/".to_owned(), segment));
        let pairs = task.url.query().into_iter().flat_map(|query| query.splitn(MOST_PARTS, '&')).enumerate();
        let pairs = pairs.map(|(index, pair)| {
            let (key, value) = pair.split_at(pair.find('=').map_or(0, |at| at + 1));
            (format!("{}{key}", if index == 0 { '?' } else { '&' }), value)
        });
        let (leads, values) = segments.chain(pairs).unzip();
        let origin = format!("{}://{}", task.url.scheme(), &task.url[Position::BeforeHost..Position::AfterPort]);
        shapes.entry((origin, leads)).or_default().push((task, values));
    }
    let mut patterns = Vec::new();
    for ((origin, leads), rows) in &shapes {
        Shape { origin, leads, patterns: &mut patterns }.split(rows.iter().collect(), vec![None; leads.len()]);
    }
    patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.tasks));
    patterns
}

struct Shape<'s> {
    origin: &'s str,
    leads: &'s [String],
    patterns: &'s mut Vec<Pattern>,
}

impl Shape<'_> {
    fn is_verb(&self, part: usize) -> bool {
        VERBS.contains(&self.leads[part][1..].trim_end_matches('='))
    }

    fn split<'a>(&mut self, rows: Vec<&Row<'a>>, settled: Vec<Option<Value<'a>>>) {
        let distinct = |part: usize| rows.iter().map(|(_, values)| values[part]).collect::<HashSet<_>>().len();
        let open = (0..settled.len()).filter(|part| settled[*part].is_none());
        let Some(part) = open.min_by_key(|part| (!self.is_verb(*part), distinct(*part))) else {
            return self.finish(&rows, settled.into_iter().flatten());
        };
        let mut counts = BTreeMap::<Value, usize>::new();
        let readings = |value: &'a str| [Some(Value::Just(value)), namespace(value).map(Value::After)];
        for value in rows.iter().flat_map(|(_, values)| readings(values[part])).flatten() {
            *counts.entry(value).or_default() += 1;
        }
        let (is_path, is_verb, common) = (self.leads[part] == "/", self.is_verb(part), (rows.len() / 20).max(3));
        let is_kept = |value: &Value| match *value {
            Value::Just(text) if text.is_empty() || is_verb => true,
            Value::Just(text) if text.bytes().all(|byte| byte.is_ascii_digit()) => false,
            Value::Just(_) if is_path => counts[value] >= common.min(rows.len()),
            Value::Just(_) => counts[value] == rows.len() && rows.len() >= common,
            Value::After(_) => counts[value] >= common,
        };
        let mut groups = BTreeMap::<Value, Vec<&Row>>::new();
        for row in &rows {
            let kept = readings(row.1[part]).into_iter().flatten().find(is_kept);
            groups.entry(kept.unwrap_or(Value::After(""))).or_default().push(row);
        }
        for (value, rows) in groups {
            let mut settled = settled.clone();
            settled[part] = Some(value);
            self.split(rows, settled);
        }
    }

    fn finish<'a>(&mut self, rows: &[&Row], values: impl Iterator<Item = Value<'a>>) {
        let host = self.origin.split_once("://").map_or(self.origin, |(_, host)| host);
        let (mut pattern, mut matches) = (host.to_owned(), format!("^{}", regex::escape(self.origin)));
        for (lead, value) in self.leads.iter().zip(values) {
            let (text, shown, any) = match value {
                Value::Just(text) => (text, "", ""),
                Value::After(text) => (text, "*", if lead == "/" { "[^/?]*" } else { "[^&]*" }),
            };
            pattern += &format!("{lead}{}{shown}", readable(text));
            matches += &(regex::escape(&format!("{lead}{text}")).replace("\\&", "&").replace('\'', "\\x27") + any);
        }
        let example = without_password(rows[0].0.url.as_str()).into_owned();
        self.patterns.push(Pattern {
            pattern,
            tasks: total(rows.iter().map(|row| row.0)),
            matches: matches + "$",
            example,
        });
    }
}

/// The `Talk:` of MediaWiki's `Talk:Tea`.
fn namespace(value: &str) -> Option<&str> {
    let end = value.find(':').map(|at| at + 1).or_else(|| value.find("%3A").map(|at| at + 3))?;
    value.starts_with(|c: char| c.is_ascii_uppercase()).then(|| &value[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_of_page_stand_out_and_each_expression_finds_its_own() {
        let kinds = [
            ("/doku.php?id=p#&do=edit", "/doku.php?id=*&do=edit", 40),
            ("/doku.php?id=p#&do=revisions", "/doku.php?id=*&do=revisions", 35),
            ("/index.php?title=Tea#&oldid=#", "/index.php?title=*&oldid=*", 30),
            ("/wiki/Talk:Tea#", "/wiki/Talk:*", 25),
            ("/calendar/2026/#/", "/calendar/*/*/", 20),
            ("/page/p#/edit", "/page/*/edit", 15),
            ("/%E6%9D%B1(1)/x#", "/東(1)/*", 10),
            ("/doku.php?id=p#", "/doku.php?id=*", 5),
        ];
        let task = |path: &str, number: u64| Waiting {
            url: format!("http://w.example{}", path.replace('#', &number.to_string())).parse().unwrap(),
            label: String::new(),
            weight: 1,
        };
        let tasks: Vec<_> =
            kinds.iter().flat_map(|(path, _, count)| (0..*count).map(|number| task(path, number))).collect();
        let patterns = find(&tasks);
        assert_eq!(patterns.len(), kinds.len());
        for (pattern, (_, shown, count)) in patterns.iter().zip(kinds) {
            let regex = regex::Regex::new(&pattern.matches).unwrap();
            let found = tasks.iter().filter(|task| regex.is_match(task.url.as_str())).count() as u64;
            assert_eq!((&pattern.pattern, pattern.tasks, found), (&format!("w.example{shown}"), count, count));
        }
    }
}
