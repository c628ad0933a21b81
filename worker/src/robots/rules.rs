//! Parses robots.txt and matches URLs against it, by RFC 9309.

use std::cmp::Reverse;
use std::time::Duration;

use leveret_common::fingerprint::normal_escapes;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

/// The RFC asks for at least 500 KiB.
const MAX_BYTES: usize = 512 * 1024;
const MAX_CRAWL_DELAY: Duration = Duration::from_secs(3600);

/// What a robots.txt asks of one crawler. The default allows everything.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RobotsRules {
    /// Each pattern and whether it allows, sorted so that the first match decides.
    rules: Vec<(String, bool)>,
    crawl_delay: Option<Duration>,
    /// The groups for the crawler's other names, which must allow a URL too.
    #[serde(default)]
    others: Vec<RobotsRules>,
}

const TOKEN: &str = "leveret";
/// What a browser's `User-Agent` calls itself.
const BROWSER_WORDS: [&str; 10] =
    ["mozilla", "applewebkit", "gecko", "chrome", "safari", "firefox", "version", "mobile", "edg", "opr"];

/// The names that a site may know a crawler by, other than ours: `shopbot` in `Mozilla/5.0 (compatible; shopbot/1.0)`.
pub(super) fn names_in(user_agent: &str) -> impl Iterator<Item = &str> {
    user_agent.split([' ', '(', ')', ';', ',']).enumerate().filter_map(|(index, word)| {
        let name = word.split('/').next().filter(|name| !name.contains([':', '@', '.', '+']))?;
        let name = name
            .split(|c: char| !c.is_ascii_alphabetic() && !"_-".contains(c))
            .next()
            .filter(|name| !name.is_empty())?;
        let ends_in =
            |end: &&str| name.len().checked_sub(end.len()).is_some_and(|at| name[at..].eq_ignore_ascii_case(end));
        let is_product = index == 0 || word.contains('/') || ["bot", "crawler", "spider"].iter().any(ends_in);
        (is_product && !BROWSER_WORDS.iter().chain([&TOKEN]).any(|word| name.eq_ignore_ascii_case(word)))
            .then_some(name)
    })
}

/// Whom the `User-agent` lines of a group name: our token, and `*`.
type Audience = [bool; 2];

impl RobotsRules {
    /// Keeps the groups for our own name and for each of `names`, or those for `*` if there are none.
    pub(crate) fn parse<'n>(body: &[u8], names: impl IntoIterator<Item = &'n str>) -> Self {
        let (ours, is_named) = Self::for_name(body, TOKEN);
        let mut others: Vec<Self> = names
            .into_iter()
            .map(|name| Self::for_name(body, name))
            .filter_map(|(rules, is_named)| is_named.then_some(rules))
            .collect();
        let first = if is_named { ours } else { others.pop().unwrap_or(ours) };
        Self {
            crawl_delay: others.iter().map(|other| other.crawl_delay).fold(first.crawl_delay, Ord::max),
            others,
            ..first
        }
    }

    /// The groups for `token`, and whether there are any; if not, those for `*`.
    fn for_name(body: &[u8], token: &str) -> (Self, bool) {
        let mut found = [Self::default(), Self::default()];
        let mut is_named = false;
        // `Crawl-delay` may not end a group (2.2.4), yet its author means it only for the names just above it.
        let (mut group, mut just_above) = (Audience::default(), Audience::default());
        let (mut group_has_rules, mut has_delay) = (false, false);
        for (key, value) in lines(body) {
            match key.as_slice() {
                b"user-agent" | b"useragent" | b"user agent" => {
                    if std::mem::take(&mut has_delay) || group_has_rules {
                        just_above = Audience::default();
                    }
                    if std::mem::take(&mut group_has_rules) {
                        group = Audience::default();
                    }
                    let named = audience(value, token);
                    is_named |= named[0];
                    group = [group[0] || named[0], group[1] || named[1]];
                    just_above = [just_above[0] || named[0], just_above[1] || named[1]];
                }
                b"allow" | b"disallow" => {
                    group_has_rules = true;
                    for (rules, _) in found.iter_mut().zip(group).filter(|(_, meant)| *meant && !value.is_empty()) {
                        rules.rules.push((pattern(value), key == b"allow"));
                    }
                }
                b"crawl-delay" => {
                    has_delay = true;
                    for (rules, _) in found.iter_mut().zip(just_above).filter(|(_, meant)| *meant) {
                        rules.crawl_delay = rules.crawl_delay.max(delay(value));
                    }
                }
                _ => {}
            }
        }
        let [ours, anyones] = found;
        let mut kept = if is_named { ours } else { anyones };
        // The longest pattern wins, and on a tie the one that allows (2.2.2).
        kept.rules.sort_by_key(|(pattern, allows)| Reverse((pattern.len(), *allows)));
        kept.rules.dedup();
        kept.rules.shrink_to_fit();
        (kept, is_named)
    }

    pub(crate) fn allows(&self, url: &Url) -> bool {
        let target = &url[Position::BeforePath..Position::AfterQuery];
        if !self.others.iter().all(|other| other.allows(url)) {
            return false;
        } else if self.rules.is_empty() || target == "/robots.txt" {
            return true;
        }
        let target = escaped(target.as_bytes());
        self.rules.iter().find(|(pattern, _)| matches(pattern, &target)).is_none_or(|(_, allows)| *allows)
    }

    pub(crate) fn crawl_delay(&self) -> Option<Duration> {
        self.crawl_delay
    }

    /// About how many bytes of memory this takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + self.rules.iter().map(|rule| size_of_val(rule) + rule.0.len()).sum::<usize>()
            + self.others.iter().map(Self::size).sum::<usize>()
    }
}

/// Each `key: value`, with the key in lower case.
fn lines(body: &[u8]) -> impl Iterator<Item = (Vec<u8>, &[u8])> {
    let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
    // Half a rule would say something that its author did not.
    let end = match body.get(..=MAX_BYTES) {
        Some(start) => start.iter().rposition(is_break).unwrap_or(0),
        None => body.len(),
    };
    let mark = body[..end].iter().zip(b"\xef\xbb\xbf").take_while(|(byte, mark)| byte == mark).count();
    body[mark..end].split(is_break).filter_map(|line| {
        let line = line.split(|byte| *byte == b'#').next()?;
        let colon = memchr::memchr(b':', line)?;
        Some((line[..colon].trim_ascii().to_ascii_lowercase(), line[colon + 1..].trim_ascii()))
    })
}

fn audience(value: &[u8], token: &str) -> Audience {
    let name = value.split(|byte| !byte.is_ascii_alphabetic() && !b"_-".contains(byte)).next().unwrap_or_default();
    let is_ours = !name.is_empty() && name.eq_ignore_ascii_case(token.as_bytes());
    [is_ours, value.split(u8::is_ascii_whitespace).next() == Some(b"*")]
}

fn delay(value: &[u8]) -> Option<Duration> {
    let seconds = str::from_utf8(value).ok()?.parse().ok().filter(|seconds: &f64| *seconds > 0.0)?;
    Some(Duration::from_secs_f64(seconds.min(MAX_CRAWL_DELAY.as_secs_f64())))
}

/// Escapes all of a rule but its wildcards and its last `$`.
fn pattern(value: &[u8]) -> String {
    let (value, anchor) = value.strip_suffix(b"$").map_or((value, ""), |value| (value, "$"));
    value.split(|byte| *byte == b'*').map(escaped).collect::<Vec<_>>().join("*") + anchor
}

/// One spelling for rules and URLs (2.2.2), in which a literal `*` or `$` is an escape (2.2.3).
fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        if byte.is_ascii_graphic() && !b"*$\"'<>^`{|}".contains(&byte) {
            text.push(char::from(byte));
        } else {
            text.push_str(&format!("%{byte:02X}"));
        }
    }
    normal_escapes(&text)
}

/// The earliest place for each piece between wildcards is always the best, so nothing is tried twice.
fn matches(pattern: &str, target: &str) -> bool {
    let (pattern, anchored) = pattern.strip_suffix('$').map_or((pattern, false), |pattern| (pattern, true));
    let mut pieces = pattern.split('*');
    let Some(rest) = target.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let last = if anchored { pieces.next_back() } else { Some("") };
    let rest = pieces.try_fold(rest, |rest, piece| Some(&rest[rest.find(piece)? + piece.len()..]));
    rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::Value;

    use super::*;
    use crate::shared_data;

    /// The cases that RFC 9309 decides the other way: file, agent, the end of the URL, and why.
    const OVERRULED: &[(&str, &str, &str, &str)] = &[
        ("non-ascii-paths", "FooBot", "/foo/bar/ツ", "2.2.2: a URL is percent-encoded before it is compared"),
        ("non-ascii-paths", "FooBot", "/foo/bar/baz", "2.2.2: escapes of unreserved characters are decoded first"),
        ("327748", "asdfbot", "/robots.txt", "2.2.2: /robots.txt is always allowed"),
        ("369883", "BarBot", "/robots.txt", "2.2.2: /robots.txt is always allowed"),
        ("369883", "AB", "/robots.txt", "2.2.2: /robots.txt is always allowed"),
        ("860237", "XYZ", "/robots.txt", "2.2.2: /robots.txt is always allowed"),
    ];

    fn allows(robots: &str, path: &str) -> bool {
        RobotsRules::parse(robots.as_bytes(), []).allows(&Url::parse(&format!("http://a.example{path}")).unwrap())
    }

    #[test]
    #[ignore = "needs ../shared/data"]
    fn the_standard_cases_pass_unless_the_rfc_overrules_them() {
        let file = shared_data::read("robots/cases.json");
        let (mut passed, mut overruled, mut wrong) = (0, 0, Vec::new());
        for case in serde_json::from_slice::<Vec<Value>>(&file).unwrap() {
            let body = BASE64_STANDARD.decode(case["robotstxt_base64"].as_str().unwrap()).unwrap();
            for check in
                case["expectations"].as_array().unwrap().iter().filter(|check| check["test_type"] == "STANDARD")
            {
                let [file, agent, url] =
                    [&case["file"], &check["useragent"], &check["testurl"]].map(|text| text.as_str().unwrap());
                let allowed = RobotsRules::for_name(&body, agent).0.allows(&Url::parse(url).unwrap());
                if allowed == (check["expected_outcome"] == "ALLOWED") {
                    passed += 1;
                } else if OVERRULED.iter().any(|case| file.contains(case.0) && agent == case.1 && url.ends_with(case.2))
                {
                    overruled += 1;
                } else {
                    wrong.push(format!("{file} {agent} {url} {allowed}"));
                }
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert_eq!((passed, overruled), (371, 7));
    }

    #[test]
    fn our_group_beats_the_general_one_and_the_longest_rule_wins() {
        let robots = "User-agent: *\nDisallow: /\n\nuser-agent: LEVERET\r\nDisallow: /shop # closed\nAllow: /shop/tea\n\
                      Disallow: /*.pdf$\nAllow: /tie\nDisallow: /tie\nDisallow:";
        let paths = ["/", "/shop/cups", "/shop/tea/1", "/a.pdf", "/a.pdf?x", "/tie", "/Shop"];
        assert_eq!(paths.map(|path| allows(robots, path)), [true, false, true, false, true, true, true]);
        assert!(!allows("User-agent: other\nAllow: /\nUser-agent: *\nDisallow: /", "/a"));
    }

    #[test]
    fn crawl_delay_is_bounded_and_belongs_to_the_names_above_it() {
        let delay = |robots: &str| RobotsRules::parse(robots.as_bytes(), []).crawl_delay();
        for (value, seconds) in [("0.5", Some(0.5)), ("1e99", Some(3600.0)), ("nan", None), ("-1", None), ("x", None)] {
            assert_eq!(delay(&format!("User-agent: *\nCrawl-delay: {value}")), seconds.map(Duration::from_secs_f64));
        }
        let two = "User-agent: Leveret/1.0\nCrawl-delay: 1\nUser-agent: other\nCrawl-delay: 99\n";
        assert_eq!(delay(two), Some(Duration::from_secs(1)));
    }

    #[test]
    fn many_wildcards_are_cheap_and_escaped_ones_are_literal() {
        assert!(allows(
            &format!("User-agent: *\nDisallow: /{}b$", "*a".repeat(500)),
            &format!("/{}", "a".repeat(2000))
        ));
        assert!(!allows("User-agent: *\nDisallow: /a%2Ab", "/a*b"));
        assert!(allows("User-agent: *\nDisallow: /a%2Ab", "/axb"));
    }

    #[test]
    fn a_line_that_the_size_limit_cuts_is_dropped() {
        let head = "User-agent: *\nDisallow: /early\n#";
        let padding = "x".repeat(MAX_BYTES - head.len() - "\nDisallow: /".len());
        let robots = format!("{head}{padding}\nDisallow: /late\n");
        assert!(!allows(&robots, "/early") && allows(&robots, "/late"));
        assert!(RobotsRules::parse(robots.as_bytes(), []).size() < 200);
    }
}
