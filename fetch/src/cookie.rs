//! Cookies by RFC 6265, with the public suffix list: which are accepted, and which a request gets.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail};
use http::header::{COOKIE, HeaderMap, HeaderValue};
use leveret_common::clock;
use leveret_common::task::host_of;
use serde::{Deserialize, Serialize};
use url::Url;

/// Of a name and its value together, as in a browser.
const MOST_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cookie {
    /// Each character stands for one byte, so that a value goes back exactly as it came.
    pub name: String,
    pub value: String,
    pub domain: String,
    pub host_only: bool,
    pub path: String,
    pub secure: bool,
    /// Scripts may not read it.
    #[serde(default)]
    pub http_only: bool,
    /// In seconds since 1970. `None` lasts as long as the jar.
    pub expires: Option<i64>,
    /// In microseconds.
    pub created: i64,
}

/// By [`Cookie::key`].
#[derive(Clone, Default)]
pub(crate) struct Cookies(pub BTreeMap<String, Cookie>);

/// The name that was registered, such as `shop.co.uk`. An address or a bare name is its own site.
pub fn site_of(host: &str) -> &str {
    if is_address(host) { host } else { psl::domain_str(host).unwrap_or(host) }
}

fn is_address(host: &str) -> bool {
    host.starts_with('[') || host.parse::<std::net::Ipv4Addr>().is_ok()
}

fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.') && !is_address(host))
}

/// A browser counts this machine as safe from eavesdroppers too.
pub(crate) fn is_secure(url: &Url) -> bool {
    let host = host_of(url);
    let is_loopback =
        host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
    url.scheme() == "https" || is_loopback || is_within(host, "localhost")
}

/// A character for each byte.
pub(crate) fn as_chars(bytes: &[u8]) -> String {
    encoding_rs::mem::decode_latin1(bytes.trim_ascii()).into_owned()
}

impl Cookie {
    /// Reads a `Set-Cookie` that `url` has sent. `None` is one that a browser would refuse.
    pub(crate) fn parse(line: &[u8], url: &Url) -> Option<Self> {
        let (pair, attributes) = line.split_at(line.iter().position(|byte| *byte == b';').unwrap_or(line.len()));
        let (name, value) =
            pair.iter().position(|byte| *byte == b'=').map_or((&[][..], pair), |at| (&pair[..at], &pair[at + 1..]));
        let attributes = as_chars(attributes);
        // The last of a name counts.
        let all = |wanted: &'static str| {
            let pairs = attributes.rsplit(';').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
            pairs.filter(move |(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
        };
        let (host, now) = (host_of(url), clock::now());
        let named = all("domain").map(|domain| domain.trim_start_matches('.')).find(|domain| !domain.is_empty());
        let named = named.map(str::to_ascii_lowercase);
        // A public suffix may be named only by the host of that very name, and then means that host alone.
        let domain = named.filter(|domain| domain != host || psl::domain_str(host).is_some() && !is_address(host));
        let is_allowed =
            domain.as_ref().is_none_or(|domain| is_within(host, domain) && is_within(domain, site_of(host)));
        let secure = all("secure").next().is_some();
        let folder =
            || url.path().rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty()).unwrap_or("/");
        let by_age = all("max-age").find_map(|age| age.parse().ok()).map(|age| now.timestamp().saturating_add(age));
        let cookie = Self {
            name: as_chars(name),
            value: as_chars(value),
            host_only: domain.is_none(),
            domain: domain.unwrap_or_else(|| host.to_owned()),
            path: all("path").next().filter(|path| path.starts_with('/')).unwrap_or_else(folder).to_owned(),
            expires: by_age.or_else(|| all("expires").find_map(crate::date::parse)),
            created: now.timestamp_micros(),
            http_only: all("httponly").next().is_some(),
            secure,
        };
        let fits = !pair.trim_ascii().is_empty() && pair.len() <= MOST_BYTES && cookie.path.len() <= MOST_BYTES / 4;
        (is_allowed && fits && (!secure || is_secure(url))).then_some(cookie)
    }

    /// A cookie replaces an earlier one of the same key.
    pub(crate) fn key(&self) -> String {
        format!("{}{};{};{}", if self.host_only { "" } else { "." }, self.domain, self.path, self.name)
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= clock::now().timestamp())
    }

    fn is_for(&self, url: &Url) -> bool {
        let is_below = |rest: &str| rest.is_empty() || rest.starts_with('/') || self.path.ends_with('/');
        (if self.host_only { host_of(url) == self.domain } else { is_within(host_of(url), &self.domain) })
            && url.path().strip_prefix(&self.path).is_some_and(is_below)
            && (!self.secure || is_secure(url))
            && !self.has_expired()
    }
}

impl From<leveret_browser::Cookie> for Cookie {
    fn from(cookie: leveret_browser::Cookie) -> Self {
        Self {
            name: as_chars(cookie.name.as_bytes()),
            value: as_chars(cookie.value.as_bytes()),
            domain: cookie.domain.trim_start_matches('.').to_owned(),
            host_only: !cookie.domain.starts_with('.'),
            path: cookie.path,
            secure: cookie.secure,
            http_only: cookie.http_only,
            expires: (cookie.expires > 0.0).then_some(cookie.expires as i64),
            created: clock::now().timestamp_micros(),
        }
    }
}

impl FromIterator<Cookie> for Cookies {
    fn from_iter<I: IntoIterator<Item = Cookie>>(cookies: I) -> Self {
        Self(cookies.into_iter().map(|cookie| (cookie.key(), cookie)).collect())
    }
}

impl Cookies {
    /// Reads a browser's or curl's `cookies.txt`.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| {
            format!("cannot read the cookies in {}; the file must exist and be saved as UTF-8", path.display())
        })?;
        let mut cookies = Vec::new();
        for (line, number) in text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
            let line = line.trim_start();
            let (line, http_only) = line.strip_prefix("#HttpOnly_").map_or((line, false), |line| (line, true));
            let cells: Vec<&str> = line.splitn(7, '\t').collect();
            let (domain, below, path_start, secure, expires, name) = match cells[..] {
                _ if line.is_empty() || line.starts_with('#') => continue,
                _ if line.contains(|c: char| c.is_ascii_control() && c != '\t') => bail!(
                    "{}:{number}: a cookie cannot hold a control character; remove the line, or export again",
                    path.display()
                ),
                [domain, below, path, secure, expires, name, ..] if path.starts_with('/') => {
                    (domain, below, path, secure, expires, name)
                }
                _ => bail!(
                    "{}:{number}: expected seven cells with tabs between, the third a path; export the cookies in the Netscape format",
                    path.display()
                ),
            };
            // wget writes the port too, which a cookie does not have.
            let is_port = |port: &str| port.parse::<u16>().is_ok();
            let domain = domain.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(domain, |(host, _)| host);
            cookies.push(Cookie {
                name: as_chars(name.as_bytes()),
                value: as_chars(cells.get(6).unwrap_or(&"").as_bytes()),
                domain: domain.trim_start_matches('.').to_ascii_lowercase(),
                host_only: !below.eq_ignore_ascii_case("true") || is_address(domain),
                path: path_start.to_owned(),
                secure: secure.eq_ignore_ascii_case("true"),
                expires: expires.parse::<f64>().ok().map(|time| time as i64).filter(|time| *time > 0),
                created: number,
                http_only,
            });
        }
        if cookies.iter().all(Cookie::has_expired) {
            tracing::warn!(
                "{} holds no cookie that is still valid; log in with the browser, and export again",
                path.display()
            );
        }
        Ok(cookies.into_iter().collect())
    }

    /// By the site that each belongs to.
    pub(crate) fn by_site(self) -> HashMap<String, Self> {
        let mut sites = HashMap::<String, Self>::new();
        for (key, cookie) in self.0 {
            sites.entry(site_of(&cookie.domain).to_owned()).or_default().0.insert(key, cookie);
        }
        sites
    }

    pub(crate) fn extend(&mut self, cookies: impl IntoIterator<Item = Cookie>) {
        self.0.extend(cookies.into_iter().map(|cookie| (cookie.key(), cookie)));
    }

    pub(crate) fn for_browser(&self) -> Vec<leveret_browser::Cookie> {
        let text = |chars: &str| String::from_utf8_lossy(&encoding_rs::mem::encode_latin1_lossy(chars)).into_owned();
        let convert = |cookie: &Cookie| leveret_browser::Cookie {
            name: text(&cookie.name),
            value: text(&cookie.value),
            domain: format!("{}{}", if cookie.host_only { "" } else { "." }, cookie.domain),
            path: cookie.path.clone(),
            secure: cookie.secure,
            http_only: cookie.http_only,
            expires: -1.0,
        };
        self.0.values().filter(|cookie| !cookie.has_expired()).map(convert).collect()
    }

    /// Joins those that are for `url` to the `Cookie` header, in place of any of the same name.
    pub(crate) fn add_to(&self, headers: &mut HeaderMap, url: &Url) {
        let mut own: Vec<&Cookie> = self.0.values().filter(|cookie| cookie.is_for(url)).collect();
        if own.is_empty() {
            return;
        }
        own.sort_by_key(|cookie| (std::cmp::Reverse(cookie.path.len()), cookie.created));
        let given =
            headers.get(COOKIE).map_or(&[][..], HeaderValue::as_bytes).split(|byte| *byte == b';').map(as_chars);
        let kept = given
            .filter(|pair| !pair.is_empty() && own.iter().all(|cookie| pair.split('=').next() != Some(&cookie.name)));
        let pair = |cookie: &&Cookie| {
            format!("{}{}{}", cookie.name, if cookie.name.is_empty() { "" } else { "=" }, cookie.value)
        };
        let line = kept.chain(own.iter().map(pair)).collect::<Vec<_>>().join("; ");
        if let Ok(line) = HeaderValue::from_bytes(&encoding_rs::mem::encode_latin1_lossy(&line)) {
            headers.insert(COOKIE, line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(cookies: &Cookies, to: &str) -> Vec<u8> {
        let mut headers = HeaderMap::new();
        cookies.add_to(&mut headers, &to.parse().unwrap());
        headers.get(COOKIE).map_or(Vec::new(), |line| line.as_bytes().to_vec())
    }

    fn set(from: &str, lines: &[&[u8]]) -> Cookies {
        lines.iter().filter_map(|line| Cookie::parse(line, &from.parse().unwrap())).collect()
    }

    #[test]
    fn a_cookie_goes_only_where_a_browser_would_send_it() {
        for (from, line, to, is_sent) in [
            ("http://www.a.co.uk/", "a=1", "http://www.a.co.uk:81/x", true),
            ("http://a.co.uk/", "a=1", "http://www.a.co.uk/", false),
            ("http://www.a.co.uk/", "a=1; Domain=.A.co.uk", "http://shop.a.co.uk/", true),
            ("http://a.co.uk/", "a=1; Domain=a.co.uk", "http://shop.a.co.uk/", true),
            ("http://a.co.uk/", "a=1; Domain=a.co.uk", "http://nota.co.uk/", false),
            ("http://www.a.co.uk/", "a=1; Domain=co.uk", "http://www.a.co.uk/", false),
            ("http://a.github.io/", "a=1; Domain=github.io", "http://b.github.io/", false),
            ("http://a.example/", "a=1; Domain=b.example", "http://b.example/", false),
            ("http://localhost/", "a=1; Domain=localhost", "http://localhost/", true),
            ("http://192.0.2.1/", "a=1; Domain=2.1", "http://192.0.2.1/", false),
            ("http://a.example/shop/cart", "a=1", "http://a.example/shop/x", true),
            ("http://a.example/shop/cart", "a=1", "http://a.example/shopping", false),
            ("https://a.example/", "a=1; Secure", "http://a.example/", false),
            ("http://a.example/", "a=1; Secure", "https://a.example/", false),
            ("http://a.example/", "a=1; Max-Age=0", "http://a.example/", false),
            ("http://a.example/", "a=1; expires=Thu, 01-Jan-1970 00:00:01 GMT", "http://a.example/", false),
            ("http://a.example/", "a=1; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:01 GMT", "http://a.example/", true),
        ] {
            assert_eq!(sent(&set(from, &[line.as_bytes()]), to) == b"a=1", is_sent, "{line} from {from} to {to}");
        }
    }

    #[test]
    fn values_go_back_byte_for_byte_and_longer_paths_first() {
        for pair in [&b"a=\"q r\""[..], br#"a={"k": [1, "x=y"]}"#, "a=voilà".as_bytes(), b"a=\xff%20", b"bare"] {
            assert_eq!(sent(&set("http://a.example/", &[&[pair, b"; Path=/"].concat()]), "http://a.example/"), pair);
        }
        assert_eq!(
            sent(&set("http://a.example/", &[b"a=1", b"a=2", b"z=3; Path=/x"]), "http://a.example/x"),
            b"z=3; a=2"
        );
    }

    #[test]
    fn a_browsers_file_is_read() {
        let (file, text) = (
            tempfile::NamedTempFile::new().unwrap(),
            "\u{feff}# Netscape HTTP Cookie File\r\n\r\n#HttpOnly_.a.example\tTRUE\t/\tFALSE\t0\tsid\tx y\r\n\
             w.a.example\tFALSE\t/\tFALSE\t99999999999\tempty\r\nw.a.example\tFALSE\t/\tFALSE\t5\told\t1",
        );
        std::fs::write(&file, text).unwrap();
        assert_eq!(sent(&Cookies::read(file.path()).unwrap(), "http://w.a.example/"), b"sid=x y; empty=");
        for (text, cause) in [
            ("[{\"name\": \"sid\"}]", ":1: expected seven cells"),
            ("\"a.example\"\t\"TRUE\"\t\"/\"\t\"FALSE\"\t\"0\"\t\"sid\"\t\"1\"", ":1: expected seven cells"),
            ("\na.example\tTRUE\t/\tFALSE\t0\tsid\t1\0", ":2: a cookie cannot hold a control character"),
        ] {
            std::fs::write(&file, text).unwrap();
            assert!(Cookies::read(file.path()).err().unwrap().to_string().contains(cause), "{text}");
        }
    }
}
