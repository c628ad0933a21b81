//! Decides whether two tasks are the same.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use url::{Position, Url};

/// 128 bits of SHA-256 over the method, the canonical URL and the body. Records carry it as `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(pub [u8; 16]);

impl Fingerprint {
    /// `ignored` names parameters of the query or the path that do not count; a `*` at the end of a name matches any rest.
    pub fn of(method: &str, url: &Url, body: &str, ignored: &[String]) -> Self {
        Self::digest(&[method.as_bytes(), canonical(url, ignored).as_bytes(), body.as_bytes()])
    }

    /// Hashes `parts` so that moving a byte from one part to the next changes the result.
    pub fn digest(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u32).to_be_bytes());
            hash.update(part);
        }
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&hash.finalize()[..16]);
        Self(bytes)
    }

    pub fn parse(hex: &str) -> Option<Self> {
        let number = u128::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 32)?;
        Some(Self(number.to_be_bytes()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("expected 32 hex digits"))
    }
}

/// `Url` has already folded the case of scheme and host, the default port and dot segments.
fn canonical<'u>(url: &'u Url, ignored: &[String]) -> Cow<'u, str> {
    let has_parameters = !ignored.is_empty() && url.path().contains(';');
    if url.query().is_none() && !url.path().contains('%') && !has_parameters {
        return url[..Position::AfterPath].into();
    }
    let mut text = url[..Position::BeforePath].to_owned();
    for (index, piece) in normal_escapes(url.path()).split(';').enumerate() {
        // A parameter ends with its segment, as in `/a;jsessionid=1/b`.
        let (parameter, rest) = piece.split_at(piece.find('/').unwrap_or(piece.len()));
        match index {
            0 => text.push_str(piece),
            _ if is_ignored(parameter, ignored) => text.push_str(rest),
            _ => text.extend([";", piece]),
        }
    }
    let mut pairs: Vec<String> = url
        .query()
        .unwrap_or_default()
        .split('&')
        .map(normal_escapes)
        .filter(|pair| !pair.is_empty() && !is_ignored(pair, ignored))
        .collect();
    pairs.sort_unstable();
    for (index, pair) in pairs.iter().enumerate() {
        text.push(if index == 0 { '?' } else { '&' });
        text.push_str(pair);
    }
    text.into()
}

fn is_ignored(pair: &str, ignored: &[String]) -> bool {
    let name = pair.split('=').next().unwrap_or_default();
    ignored.iter().any(|pattern| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start)))
}

/// Writes escapes in upper case and unescapes the characters that never need one (RFC 3986, 6.2.2).
pub fn normal_escapes(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut normal = String::with_capacity(text.len());
    normal.push_str(pieces.next().unwrap_or_default());
    for piece in pieces {
        let digits = piece.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => normal.push(char::from(byte)),
            Some(byte) => normal.push_str(&format!("%{byte:02X}")),
            None => normal.push_str("%25"),
        }
        normal.push_str(&piece[digits.map_or(0, str::len)..]);
    }
    normal
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn get(url: &str) -> Fingerprint {
        Fingerprint::of("GET", &Url::parse(url).unwrap(), "", &["utm_*".into(), "sid".into()])
    }

    #[test]
    fn spelling_does_not_count() {
        for other in [
            "HTTP://Shop.Example:80/a/./x/../caf%c3%a9?b=2&a=1#top",
            "http://shop.example/%61/café?a=1&&b=2",
            "http://shop.example/a/café?utm_source=mail&a=1&sid=9&b=2",
            "http://shop.example/a;sid=1/café;sid=2?a=1&b=2",
        ] {
            assert_eq!(get(other), get("http://shop.example/a/caf%C3%A9?a=1&b=2"), "{other}");
        }
    }

    #[test]
    fn meaning_counts() {
        let urls =
            ["/a/b", "/a%2Fb", "/a/b/", "/A/b", "/a/b?x", "/a/b?x=", "/a/b?side=1", "/a/b?x=1&y", "/a/b?x=1%26y"];
        let mut all: Vec<_> = urls.iter().map(|path| get(&format!("http://shop.example{path}"))).collect();
        let url = Url::parse("http://shop.example/a/b").unwrap();
        all.extend([("POST", ""), ("POST", "x")].map(|(method, body)| Fingerprint::of(method, &url, body, &[])));
        all.push(get("https://shop.example/a/b"));
        assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), all.len());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn order_case_and_fragment_never_count(
            path in "[a-z0-9]{1,8}",
            (pairs, shuffled) in prop::collection::vec("[a-r]{1,3}=[a-z0-9]{0,3}", 0..6)
                .prop_flat_map(|pairs| (Just(pairs.clone()), Just(pairs).prop_shuffle())),
            fragment in "[a-z]{0,5}",
        ) {
            let escaped: String = path.bytes().map(|byte| format!("%{byte:02x}")).collect();
            prop_assert_eq!(
                get(&format!("https://a.example/{path}?{}", pairs.join("&"))),
                get(&format!("HTTPS://A.example:443/up/../{escaped}?{}#{fragment}", shuffled.join("&")))
            );
        }

        #[test]
        fn different_paths_differ(one in "[a-zA-Z0-9/]{0,6}", other in "[a-zA-Z0-9/]{0,6}") {
            let same = get(&format!("http://a.example/{one}")) == get(&format!("http://a.example/{other}"));
            prop_assert_eq!(same, one == other);
        }

        #[test]
        fn normal_escapes_are_a_fixed_point(text in "[%0-9a-fA-Fzé]{0,12}") {
            let once = normal_escapes(&text);
            prop_assert_eq!(normal_escapes(&once), once);
        }
    }
}
