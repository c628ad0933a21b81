//! What can be said of JSON text before it is parsed.

use std::borrow::Cow;
use std::io::{self, Read};
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// What the parsed form takes for a value, for a member's key besides, and for the room that a list or an object
/// starts with.
const VALUE_BYTES: u64 = 90;
const KEY_BYTES: u64 = 80;
const CONTAINER_BYTES: u64 = 280;

/// About the memory that this JSON would take once it is parsed.
pub fn json_bytes(mut json: impl Read) -> io::Result<u64> {
    let (mut buffer, mut in_string, mut is_escaped, mut bytes) = ([0; 16 * 1024], false, false, 0);
    while let length @ 1.. = json.read(&mut buffer)? {
        for byte in &buffer[..length] {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'"' => in_string = !in_string,
                _ if in_string => (is_escaped, bytes) = (*byte == b'\\', bytes + 1),
                b',' => bytes += VALUE_BYTES,
                b':' => bytes += KEY_BYTES,
                b'[' | b'{' => bytes += CONTAINER_BYTES,
                _ => {}
            }
        }
    }
    Ok(bytes)
}

/// JavaScript writes half a surrogate pair as an escape, which no Rust string can hold. Each becomes U+FFFD.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\\\|\\u(?i-u:d[89ab][0-9a-f]{2})\\u(?i-u:d[c-f][0-9a-f]{2})|(\\u(?i-u:d[89a-f][0-9a-f]{2}))")
            .expect("it is fixed")
    });
    ESCAPES
        .replace_all(json, |escape: &Captures| if escape.get(1).is_some() { "\\ufffd" } else { &escape[0] }.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_a_pair_is_replaced() {
        let mended = without_lone_surrogates(r#""\ud83d \uD83D\uDE00 \\ud83d \ude00""#);
        assert_eq!(serde_json::from_str::<String>(&mended).unwrap(), "\u{fffd} 😀 \\ud83d \u{fffd}");
    }
}
