//! Reads one address as a person wrote it, and tells it from a number, a file name or an e-mail address.

use leveret_common::task::{Task, parse_url};
use leveret_common::text::{excerpt, without_password};
use url::{Host, Url};

/// Names that are set aside for tests and private networks, which the public suffix list leaves out.
const RESERVED: [&str; 6] = ["example", "test", "invalid", "localhost", "local", "internal"];
const WRAPPERS: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('<', '>'), ('“', '”'), ('‘', '’')];

/// Spaces, and what cannot be seen: zero-width and direction marks, a byte-order mark, and the end mark of DOS.
pub(super) fn is_padding(c: char) -> bool {
    c.is_whitespace()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
        || matches!(c, '\u{feff}' | '\u{1a}')
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(is_padding)
}

/// What stands between a pair of quotes or angle brackets around the whole text.
pub(super) fn unwrapped(text: &str) -> Option<&str> {
    let inside = |(open, close): &(char, char)| {
        text.strip_prefix(*open)?.strip_suffix(*close).filter(|inner| !inner.contains(*close))
    };
    WRAPPERS.iter().find_map(inside).map(trim)
}

/// Input, made fit to quote in a message.
pub(crate) fn shown(text: &str) -> String {
    excerpt(&without_password(text))
}

pub(crate) fn has_scheme(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once(':') else { return false };
    if scheme.eq_ignore_ascii_case("data") {
        return rest.contains(',') && !rest.starts_with(' ');
    }
    rest.starts_with("//") && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+')
}

pub(super) fn is_address(text: &str) -> bool {
    seed(text).is_ok()
}

/// A task for the address alone. One with no scheme gets `https://`.
pub(crate) fn seed(text: &str) -> Result<(Task, Url), String> {
    let text = trim(text);
    let text = unwrapped(text).unwrap_or(text);
    if text.contains('\u{fffd}') {
        return Err(format!("`{}` has lost a character; save the file as UTF-8, or pass --encoding", shown(text)));
    }
    if !has_scheme(text) {
        let refusal = || format!("`{}` is not a web address; start it with http:// or https://", shown(text));
        let url = with_https(text).ok_or_else(refusal)?;
        return Ok((Task::new(url.as_str()), url));
    }
    let url = parse_url(text).map_err(|error| error.to_string())?;
    if !has_sound_host(&url) {
        return Err(format!("`{}` has a character that no host name has; correct it or remove it", shown(text)));
    }
    if url.has_host() && text.contains(' ') && text.split(' ').skip(1).any(has_scheme) {
        return Err(format!("`{}` holds more than one URL; put each on a line of its own", shown(text)));
    }
    Ok((Task::new(text), url))
}

/// The URL standard lets commas, semicolons and quotes into a host, where they can only be a row's other cells.
fn has_sound_host(url: &Url) -> bool {
    let sound = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_');
    url.domain().is_none_or(|name| name.bytes().all(sound))
}

fn with_https(text: &str) -> Option<Url> {
    let text = text.strip_prefix("//").unwrap_or(text);
    let authority = text.split(['/', '?', '#']).next()?;
    if authority.is_empty() || authority.contains(['@', '\\']) {
        return None;
    }
    let url = parse_url(&format!("https://{text}")).ok().filter(has_sound_host)?;
    let is_host = match url.host()? {
        // The URL standard would also take `1` and `3.14` for addresses.
        Host::Ipv4(address) => authority.split(':').next() == Some(&address.to_string()),
        Host::Ipv6(_) => true,
        Host::Domain(name) => name == "localhost" || is_domain(name.strip_suffix('.').unwrap_or(name)),
    };
    is_host.then_some(url)
}

fn is_domain(name: &str) -> bool {
    let Some((_, last)) = name.rsplit_once('.') else { return false };
    !name.split('.').any(str::is_empty)
        && (RESERVED.contains(&last) || psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known()))
}
