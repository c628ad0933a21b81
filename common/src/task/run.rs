//! A run's name, and the ways in which a user can name one.

use std::fmt;

use chrono::{DateTime, NaiveDate, SecondsFormat};
use serde::{Deserialize, Serialize};

use crate::text::excerpt;

/// A run's name: its start, in seconds since 1970. The default, 0, stands for a run that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Run(pub i64);

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = DateTime::from_timestamp(self.0, 0).unwrap_or_default();
        f.write_str(&start.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

impl Run {
    pub fn parse(name: &str) -> Option<Self> {
        DateTime::parse_from_rfc3339(name).ok().map(|start| Self(start.timestamp()))
    }
}

/// The value of `--run`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runs {
    Latest,
    Previous,
    All,
    /// In UTC.
    Day(NaiveDate),
    Named(Run),
}

impl Runs {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "latest" => Ok(Self::Latest),
            "previous" => Ok(Self::Previous),
            "all" => Ok(Self::All),
            _ => Run::parse(text).map(Self::Named).or(text.parse().ok().map(Self::Day)).ok_or_else(|| {
                format!(
                    "`{}` is not `latest`, `previous`, `all`, a date such as 2026-01-31, or a name that `leveret runs` lists",
                    excerpt(text)
                )
            }),
        }
    }

    /// Whether `run` is meant, given the latest run and the one before that.
    pub fn include(self, run: Run, [latest, previous]: [Run; 2]) -> bool {
        match self {
            Self::Latest => run == latest,
            Self::Previous => run == previous,
            Self::All => true,
            Self::Day(day) => DateTime::from_timestamp(run.0, 0).is_some_and(|start| start.date_naive() == day),
            Self::Named(named) => run == named,
        }
    }
}
