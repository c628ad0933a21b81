//! Makes crawled or typed text safe and short enough to show to a person.

use std::borrow::Cow;
use std::sync::LazyLock;

use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};

/// Escapes what a terminal would obey: control characters, and the marks that reorder text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| c.is_control() || is_direction_mark(c);
    if !text.contains(unsafe_char) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if unsafe_char(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn is_direction_mark(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A URL with the escapes of letters and digits beyond ASCII undone, as a browser's address bar shows it. Every other
/// escape stays, so that no mark, space or separator can disguise it.
pub fn readable(url: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new("(?:%[89a-fA-F][0-9a-fA-F])+").expect("it is fixed"));
    ESCAPES.replace_all(url, |run: &Captures| match percent_decode_str(&run[0]).decode_utf8() {
        Ok(text) => {
            let is_shown =
                |c: char| c.is_alphanumeric() && !matches!(c, '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}');
            let escaped = |c: char| utf8_percent_encode(&c.to_string(), CONTROLS).to_string();
            text.chars().map(|c| if is_shown(c) { c.to_string() } else { escaped(c) }).collect()
        }
        Err(_) => run[0].to_owned(),
    })
}

/// The start of `text`, printable, for quoting in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

/// Hides the password of a URL. It works on the text, because a URL that does not parse can hold one too.
pub fn without_password(url: &str) -> Cow<'_, str> {
    let start = url.find("://").map_or(0, |scheme| scheme + 3);
    let parses = url::Url::parse(url).is_ok_and(|url| url.has_host());
    let end = url[start..].find(['/', '?', '#']).filter(|_| parses).map_or(url.len(), |path| start + path);
    let Some(at) = url[start..end].rfind('@').map(|at| start + at) else { return Cow::Borrowed(url) };
    match url[start..at].find(':') {
        Some(colon) => Cow::Owned(format!("{}:***{}", &url[..start + colon], &url[at..])),
        None => Cow::Borrowed(url),
    }
}

/// A URL that has a password, without that and its user.
pub fn without_user(url: &str) -> Cow<'_, str> {
    let parsed = url.contains('@').then(|| url::Url::parse(url).ok()).flatten().filter(|url| url.password().is_some());
    parsed.map_or(url.into(), |url| format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..]).into())
}

/// 1234567 as "1,234,567".
pub fn thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        rest => format!("{},{:03}", thousands(rest), number % 1000),
    }
}

/// "1 URL", "2,000 URLs".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { "s" })
}

/// A length of time in its two largest units, such as "2h 5m".
pub fn rough_time(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// The name in `names` that is most like `typed`.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    names.into_iter().max_by(|a, b| strsim::jaro_winkler(typed, a).total_cmp(&strsim::jaro_winkler(typed, b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\u{1b}[2J\u{9b}\n\u{202e}é"), "a\\u{1b}[2J\\u{9b}\\n\\u{202e}é");
    }

    #[test]
    fn passwords_are_hidden_even_where_the_url_is_broken() {
        assert_eq!(without_password("amqp://me:s3cret@host/%2f"), "amqp://me:***@host/%2f");
        assert_eq!(without_password("redis://:a/b#c@d@host:1"), "redis://:***@host:1");
        assert_eq!(without_password("me:s3cret@host:3128"), "me:***@host:3128");
        assert_eq!(without_password("http://a.example:81/@me"), "http://a.example:81/@me");
    }

    #[test]
    fn only_letters_are_unescaped() {
        assert_eq!(readable("/%E6%9D%B1%e4%ba%ac%E2%80%AE%2F%20%FF?%C3%A9"), "/東京%E2%80%AE%2F%20%FF?é");
    }

    #[test]
    fn figures_read_well() {
        assert_eq!(counted(1_002_030, "URL"), "1,002,030 URLs");
        assert_eq!(rough_time(7500), "2h 5m");
    }
}
