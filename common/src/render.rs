//! Whether a page is run in a browser.

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use url::Url;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Render {
    /// Pages are read as the server sends them
    #[default]
    Never,
    /// Every HTML page is run in Chromium
    Always,
    /// Only a page that is an empty shell, or lacks a required field
    Auto,
}

impl Render {
    pub const EXPECTED: &str = "must be \"never\", \"always\" or \"auto\"";

    /// A name, or true or false.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Bool(is_on) => Some(if *is_on { Self::Always } else { Self::Never }),
            other => Self::from_str(other.as_str()?, true).ok(),
        }
    }

    pub fn is_on(self) -> bool {
        self != Self::Never
    }
}

impl<'de> Deserialize<'de> for Render {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = || de::Error::custom(format_args!("`render` {}", Self::EXPECTED));
        Self::of(&Value::deserialize(deserializer)?).ok_or_else(expected)
    }
}

/// A fragment such as `#/cart` or `#!cart`, by which scripts show another page.
pub fn route_of(url: &Url) -> Option<&str> {
    url.fragment().filter(|route| route.starts_with(['/', '!']) && !route.trim_start_matches(['/', '!']).is_empty())
}
