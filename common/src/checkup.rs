//! What `leveret doctor` finds. Each part of Leveret examines what it uses.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    /// A crawl could not run, or could lose tasks.
    Error,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    /// What was found, and unless all is well, the remedy.
    pub detail: String,
}

impl Finding {
    pub fn new(check: &'static str, level: Level, detail: impl Into<String>) -> Self {
        Self { check, level, detail: detail.into() }
    }

    /// Leveret's errors name their remedy.
    pub fn of(check: &'static str, result: Result<impl Into<String>, impl std::fmt::Display>) -> Self {
        match result {
            Ok(detail) => Self::new(check, Level::Ok, detail),
            Err(error) => Self::new(check, Level::Error, format!("{error:#}")),
        }
    }
}
