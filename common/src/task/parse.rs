//! Reads a task from a seed line or a message, and says what is wrong with one that is not a task.

use std::collections::BTreeMap;

use http::Method;
use http::header::{HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use url::Url;

use super::{MAX_PRIORITY, MAX_TASK_BYTES, MAX_URL_BYTES, RequestOptions, TASK_FORMAT, Task};
use crate::text::{excerpt, without_password};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TaskError {
    #[error("{0}")]
    Invalid(String),
    #[error("a task has format {0}, and this Leveret reads formats up to {TASK_FORMAT}; upgrade Leveret")]
    Newer(u32),
}

fn invalid<T>(cause: impl Into<String>) -> Result<T, TaskError> {
    Err(TaskError::Invalid(cause.into()))
}

/// Parses a URL that a task may name: http, https or data, within the length limit.
pub fn parse_url(text: &str) -> Result<Url, TaskError> {
    if text.len() > MAX_URL_BYTES {
        return invalid(format!("the URL has {} bytes, and the limit is {MAX_URL_BYTES}; shorten it", text.len()));
    }
    let shown = || excerpt(&without_password(text));
    if text.contains(char::is_control) {
        return invalid(format!("`{}` holds a control character; remove it or percent-encode it", shown()));
    }
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https" | "data") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            invalid(format!("`{}` is not a web address; start it with http:// or https://", shown()))
        }
        Err(error) => invalid(format!("`{}` is not a URL ({error}); correct it or remove it", shown())),
    }
}

impl Task {
    /// Reads what a user wrote: a bare URL or a JSON object. Keys that a task does not have go into `meta`.
    /// The result still needs [`Task::check`].
    pub fn parse(text: &str) -> Result<Self, TaskError> {
        let text = text.trim();
        if text.len() > MAX_TASK_BYTES {
            return too_large(text.len());
        }
        if !text.starts_with('{') {
            return Ok(Self::new(text));
        }
        // In JSON a raw line break can only stand between values, and `meta` must fit on a record's one line.
        let text = text.replace(['\r', '\n'], " ");
        let mut keys: Keys = serde_json::from_str(&text).or_else(|error| {
            invalid(format!("not valid JSON ({error}); write a task as {{\"url\": \"https://…\"}}"))
        })?;
        // A stamp is Leveret's own word on a task, and is never taken from a user.
        keys.remove("leveret");
        let Some(url) = take::<String>(&mut keys, "url", "a string")? else {
            return invalid("the task has no \"url\"; add one");
        };
        let method = take::<String>(&mut keys, "method", "a string such as \"POST\"")?;
        Ok(Self {
            url: url.trim().to_owned(),
            priority: keys
                .remove("priority")
                .filter(|raw| raw.get() != "null")
                .map(|raw| priority(raw.get()))
                .transpose()?,
            method: method.map(|name| name.to_ascii_uppercase()).filter(|name| !name.is_empty() && name != "GET"),
            headers: take(&mut keys, "headers", "an object of strings")?.unwrap_or_default(),
            body: take(&mut keys, "body", "a string")?.unwrap_or_default(),
            label: take(&mut keys, "label", "a string")?.unwrap_or_default(),
            force: take(&mut keys, "force", "true or false")?.unwrap_or_default(),
            render: take_if_fits(&mut keys, "render"),
            options: options(&mut keys)?,
            meta: meta(keys)?,
            stamp: None,
        })
    }

    /// Reads and checks a message from the broker: a stamped task, or whatever another client published.
    pub fn from_message(body: &[u8]) -> Result<(Self, Url), TaskError> {
        #[derive(Deserialize)]
        struct Versioned {
            leveret: Version,
        }
        #[derive(Deserialize)]
        struct Version {
            v: u32,
        }

        if let Ok(mut task) = serde_json::from_slice::<Self>(body)
            && let Some(stamp) = task.stamp.as_ref().filter(|stamp| stamp.v <= TASK_FORMAT)
        {
            let meta = task.meta.as_ref().filter(|_| stamp.v < 3);
            task.options =
                meta.and_then(|meta| RequestOptions::from_meta(meta.get(), stamp.id)).unwrap_or(task.options);
            return task.check_fields().map(|url| (task, url));
        }
        if let Ok(Versioned { leveret: Version { v } }) = serde_json::from_slice(body)
            && v > TASK_FORMAT
        {
            return Err(TaskError::Newer(v));
        }
        let text = str::from_utf8(body).or(invalid("the message is not UTF-8; publish a URL or a JSON object"))?;
        let task = Self::parse(text.trim_start_matches('\u{feff}'))?;
        task.check().map(|url| (task, url))
    }

    /// Checks that the task can be sent and is within the limits. Returns its URL, parsed.
    pub fn check(&self) -> Result<Url, TaskError> {
        let url = self.check_fields()?;
        if self.size() > MAX_TASK_BYTES { too_large(self.size()) } else { Ok(url) }
    }

    /// The bytes of what the user wrote.
    pub fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let meta = self.meta.as_ref().map_or(0, |meta| meta.get().len());
        self.url.len()
            + self.body.len()
            + self.label.len()
            + headers
            + meta
            + self.options.key.as_ref().map_or(0, String::len)
    }

    /// Reads and checks a URL or a task that a person typed. As in a seed file, a bare host name gets https.
    pub fn typed(text: &str) -> Result<(Self, Url), TaskError> {
        let mut task = Self::parse(text)?;
        let host = task.url.split(['/', '?', '#']).next().unwrap_or_default();
        if host.contains('.') && !task.url.contains("://") && !host.starts_with("data:") {
            task.url.insert_str(0, "https://");
        }
        task.check().map(|url| (task, url))
    }

    fn check_fields(&self) -> Result<Url, TaskError> {
        if let Some(priority) = self.priority.filter(|priority| *priority > MAX_PRIORITY) {
            return invalid(format!("\"priority\" must be {PRIORITY}, not {priority}"));
        }
        if self.options.timeout.is_some_and(|seconds| !(seconds > 0.0 && seconds <= 86_400.0)) {
            return invalid("the option \"timeout\" must be seconds, above zero and a day at most");
        }
        if Method::from_bytes(self.method().as_bytes()).is_err() || self.method() == "CONNECT" {
            return invalid(format!(
                "`{}` is not a method to fetch with; use GET, POST or the like",
                excerpt(self.method())
            ));
        }
        for (name, value) in &self.headers {
            if HeaderName::from_bytes(name.as_bytes()).is_err() || HeaderValue::from_bytes(value.as_bytes()).is_err() {
                return invalid(format!(
                    "the header `{}` holds a character that HTTP forbids; remove it",
                    excerpt(name)
                ));
            }
        }
        parse_url(&self.url)
    }
}

type Keys<'a> = BTreeMap<String, &'a RawValue>;

const PRIORITY: &str = "a whole number from 0 to 10";

/// pandas writes `5.0` for a column that has gaps, and tools that convert CSV write `"5"`.
fn priority(json: &str) -> Result<u8, TaskError> {
    let number = json.trim_matches('"').trim().parse::<f64>().ok();
    let whole = (0..=MAX_PRIORITY).find(|priority| Some(f64::from(*priority)) == number);
    whole.map_or_else(|| invalid(format!("\"priority\" must be {PRIORITY}, not {}", excerpt(json))), Ok)
}

/// Any other value under this key is the user's own, and goes into `meta`.
fn take_if_fits<T: DeserializeOwned>(keys: &mut Keys, name: &str) -> Option<T> {
    let value = serde_json::from_str(keys.get(name).filter(|raw| !raw.get().starts_with('['))?.get()).ok()?;
    keys.remove(name).map(|_| value)
}

fn options(keys: &mut Keys) -> Result<RequestOptions, TaskError> {
    let given = keys.get("options").and_then(|raw| serde_json::from_str::<Keys>(raw.get()).ok()).unwrap_or_default();
    if given.is_empty() || given.keys().any(|key| !RequestOptions::KEYS.contains(&key.as_ref())) {
        return Ok(RequestOptions::default());
    }
    let expected = r#"like {"timeout": 5, "retries": 0, "redirects": false, "key": "a"}"#;
    Ok(take(keys, "options", expected)?.unwrap_or_default())
}

fn too_large<T>(size: usize) -> Result<T, TaskError> {
    invalid(format!("the task has {size} bytes, and the limit is {MAX_TASK_BYTES}; shorten its body or meta"))
}

fn take<T: DeserializeOwned>(keys: &mut Keys, name: &str, expected: &str) -> Result<Option<T>, TaskError> {
    let Some(raw) = keys.remove(name) else { return Ok(None) };
    serde_json::from_str(raw.get()).or_else(|_| {
        // Headers hold keys and cookies, so their value is not repeated.
        let found = if name == "headers" { String::new() } else { format!(", not {}", excerpt(raw.get())) };
        invalid(format!("\"{name}\" must be {expected}{found}"))
    })
}

/// `meta` as it was written, joined by any keys that are left over.
fn meta(mut rest: Keys) -> Result<Option<Box<RawValue>>, TaskError> {
    let given = rest.remove("meta").filter(|meta| meta.get() != "null");
    if given.is_some_and(|meta| !meta.get().starts_with('{')) {
        return invalid("\"meta\" must be an object, such as {\"sku\": \"A1\"}");
    }
    if rest.is_empty() {
        return Ok(given.map(ToOwned::to_owned));
    }
    rest.extend(given.and_then(|meta| serde_json::from_str::<Keys>(meta.get()).ok()).unwrap_or_default());
    Ok(to_raw_value(&rest).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(text: &str) -> String {
        Task::from_message(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn meta_comes_back_untouched_on_one_line() {
        let task = Task::parse("{\"url\":\"http://a.example/\",\"meta\":{\"z\":12345678901234567890123,\n\"a\":1.50}}");
        assert_eq!(task.unwrap().meta.unwrap().get(), "{\"z\":12345678901234567890123, \"a\":1.50}");
    }

    #[test]
    fn other_keys_join_meta_and_a_stamp_is_dropped() {
        let task = Task::parse(r#"{"url":"http://a.example/","sku":7,"meta":{"a":1},"leveret":{"v":1}}"#).unwrap();
        assert_eq!(task.meta.unwrap().get(), r#"{"a":1,"sku":7}"#);
        assert!(task.stamp.is_none());
    }

    #[test]
    fn errors_name_the_cause() {
        for (text, expected) in [
            ("ftp://a.example/", "start it with http://"),
            ("http://[x", "is not a URL"),
            ("{\"url\": ", "not valid JSON"),
            ("{}", "no \"url\""),
            (r#"{"url":"http://a.example/","options":{"timeout":"5s"}}"#, "\"options\" must be like"),
            (r#"{"url":"http://a.example/","options":{"redirects":0}}"#, "\"options\" must be like"),
            (r#"{"url":"http://a.example/","priority":11}"#, "from 0 to 10, not 11"),
            (r#"{"url":"http://a.example/","priority":"high"}"#, "not \"high\""),
            (r#"{"url":"http://a.example/","headers":{"A":"b\r\nC: d"}}"#, "header `A`"),
            (r#"{"url":"http://a.example/","method":"GE T"}"#, "not a method"),
            (r#"{"url":"http://a.example/","leveret":{"v":99,"new":1}}"#, "upgrade Leveret"),
            (&format!("http://a.example/{}", "x".repeat(MAX_URL_BYTES)), "the limit is 8192"),
            (&"x".repeat(MAX_TASK_BYTES + 1), "the limit is 262144"),
        ] {
            assert!(cause(text).contains(expected), "{}", cause(text));
        }
    }
}
