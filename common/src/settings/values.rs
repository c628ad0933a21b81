//! Parsers for the values of options. Each error says what was expected.

use std::time::Duration;

use http::header::HeaderValue;
use url::Url;

use crate::task::host_of;
use crate::text::excerpt;

/// Longer times overflow clocks, and mean "never" anyway.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

/// `90s`, `10m`, `1h 30m`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|time| *time <= LONGEST);
    time.ok_or_else(|| "expected a time such as 500ms, 30s or 10m, of ten years at most".to_owned())
}

pub fn some_time(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|time| if time.is_zero() { Err("expected a time above zero".into()) } else { Ok(time) })
}

pub fn size(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|size| (1..=1 << 40).contains(size))
        .ok_or_else(|| "expected a size such as 500KB or 32MiB, up to 1TiB".into())
}

pub fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok().filter(|rate| is_rate(*rate));
    rate.ok_or_else(|| "expected requests a second, such as 4 or 0.5, or 0 for no limit".to_owned())
}

pub fn is_rate(rate: f64) -> bool {
    rate == 0.0 || (1e-5..=1e9).contains(&rate)
}

/// A crawl's name goes into the names of queues and keys.
pub fn name(text: &str) -> Result<String, String> {
    let fits = (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if fits && !format!("{text}.").starts_with("amq.") {
        Ok(text.to_owned())
    } else {
        Err("expected up to 64 letters, digits, dots, dashes and underscores; `amq` is RabbitMQ's own".to_owned())
    }
}

/// Takes a URL or a port too, and keeps the host as the gate spells it.
pub fn host(text: &str) -> Result<String, String> {
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") });
    let url = url.map_err(|_| format!("`{}` is not a host name such as shop.example", excerpt(text)))?;
    Ok(host_of(&url).to_owned())
}

pub fn header_value(text: &str) -> Result<String, String> {
    HeaderValue::from_str(text).map(|_| text.to_owned()).map_err(|_| "expected text on one line".to_owned())
}

pub fn regex(text: &str) -> Result<String, String> {
    match regex::Regex::new(text) {
        _ if text.is_empty() => Err("expected a regular expression that is not empty".to_owned()),
        Ok(_) => Ok(text.to_owned()),
        Err(error) => {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Err(format!(
                "not a regular expression ({cause}); put a backslash before each of ( [ ? * + that is meant as text"
            ))
        }
    }
}

/// Puts the environment's values in place of each `${NAME}`. `$${` stands for `${`.
pub fn expand(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match after.split_once('}').filter(|(name, _)| is_name(name) && !before.ends_with('$')) {
            Some((name, after)) => {
                let unset =
                    |_| format!("the environment variable {name} is not set; export it, or write $${{ for a plain ${{");
                expanded.extend([before, &std::env::var(name).map_err(unset)?]);
                rest = after;
            }
            None => {
                expanded.extend([before.strip_suffix('$').unwrap_or(before), "${"]);
                rest = after;
            }
        }
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_and_all_else_stays() {
        assert_eq!(expand("a${CARGO_PKG_NAME}$b $${X} ${1 2} ${").unwrap(), "aleveret-common$b ${X} ${1 2} ${");
        assert!(expand("${NO_SUCH_VARIABLE}").unwrap_err().contains("NO_SUCH_VARIABLE is not set"));
    }
}
