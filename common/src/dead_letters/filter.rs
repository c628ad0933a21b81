//! Picks dead letters.

use std::collections::HashSet;

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use percent_encoding::percent_decode_str;

use super::{DeadLetter, Identity, UNKNOWN};
use crate::record::Reason;
use crate::settings::values;
use crate::task::{Run, Runs};
use crate::text::{excerpt, nearest};

/// A dead letter must match every part that is given.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Filter {
    /// Only this reason, such as timeout, http_404 or http_5xx; repeat it for more
    #[arg(long, value_delimiter = ',', value_parser = Filter::parse_reason)]
    pub reason: Vec<String>,
    /// Only this host
    #[arg(long, value_parser = values::host)]
    pub host: Option<String>,
    /// Only URLs that contain this text, in any case, escaped or not
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub url: Option<String>,
    /// Only those that failed at or after this time: 2h (ago), 2026-01-31 (UTC) or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = Filter::parse_time)]
    pub since: Option<DateTime<Utc>>,
    /// Only those that failed before this time
    #[arg(long, value_name = "TIME", value_parser = Filter::parse_time)]
    pub until: Option<DateTime<Utc>>,
    /// Only those of this run: `latest`, `previous`, a date or a run's name
    #[arg(long, value_parser = Runs::parse)]
    pub run: Option<Runs>,
    /// Only these very letters.
    #[arg(skip)]
    pub among: Option<HashSet<Identity>>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.reason.is_empty()
            && self.host.is_none()
            && self.url.is_none()
            && self.since.is_none()
            && self.until.is_none()
            && self.run.is_none()
    }

    /// `runs` are the current run and the one before it.
    pub fn matches(&self, letter: &DeadLetter, runs: [Run; 2]) -> bool {
        let folded = |text: &str| percent_decode_str(text).decode_utf8_lossy().to_lowercase();
        let is_run = |wanted: Runs| letter.run.map_or(wanted == Runs::All, |run| wanted.include(run, runs));
        let is_reason = |wanted: &String| {
            wanted.strip_suffix("xx").map_or(letter.reason == *wanted, |class| letter.reason.starts_with(class))
        };
        (self.reason.is_empty() || self.reason.iter().any(is_reason))
            && self.host.as_ref().is_none_or(|host| letter.host == *host)
            && self
                .url
                .as_ref()
                .is_none_or(|text| letter.url.contains(text) || folded(&letter.url).contains(&folded(text)))
            && self.run.is_none_or(is_run)
            && self.among.as_ref().is_none_or(|among| among.contains(&letter.identity()))
            && self.since.is_none_or(|since| letter.failed_at.is_some_and(|at| at >= since))
            && self.until.is_none_or(|until| letter.failed_at.is_some_and(|at| at < until))
    }

    pub fn parse_reason(text: &str) -> Result<String, String> {
        let name = text.trim().to_ascii_lowercase();
        let name = if name.starts_with(|c: char| c.is_ascii_digit()) { format!("http_{name}") } else { name };
        if name == UNKNOWN || Reason::parse(&name.replace("xx", "00")).is_some() {
            return Ok(name);
        }
        let meant = nearest(&name, Reason::names().chain([UNKNOWN, "http_404", "http_5xx"])).unwrap_or_default();
        Err(format!("`{}` is not a reason; did you mean `{meant}`?", excerpt(text)))
    }

    pub fn parse_time(text: &str) -> Result<DateTime<Utc>, String> {
        let day = || text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN).and_utc());
        let ago = || values::duration(text).ok().filter(|_| text.parse::<f64>().is_err()).map(|ago| Utc::now() - ago);
        let time = text.parse().ok().or_else(day).or_else(ago);
        time.ok_or_else(|| "expected a time such as 2h, 2026-01-31 or 2026-01-31T08:00:00Z".to_owned())
    }
}
