//! Puts each Lua script together from its parts, and packs what it is given.

use std::fmt::Display;
use std::sync::OnceLock;

use serde::Serialize;

use crate::{Error, Result};

/// The version of the keys and values that this build writes, and the newest that it reads.
pub(super) const LEDGER_FORMAT: u32 = 1;

pub(super) struct Script {
    pub parts: &'static [&'static str],
    /// It only reads, or writes a few bytes that keep a full Redis observable and steerable.
    pub runs_when_full: bool,
    pub loaded: OnceLock<redis::Script>,
}

impl Script {
    pub fn loaded(&self) -> &redis::Script {
        self.loaded.get_or_init(|| {
            let flags = if self.runs_when_full { " flags=allow-oom" } else { "" };
            let prelude = include_str!("lua/prelude.lua");
            redis::Script::new(&format!(
                "#!lua{flags}\nlocal FORMAT = {LEDGER_FORMAT}\n{prelude}{}",
                self.parts.concat()
            ))
        })
    }
}

/// Tuples of up to 15 values, one after another, which a script reads with `rows`. Making a Lua table of each would
/// cost Redis as much as a command does.
pub(super) fn rows<T: Serialize>(tuples: impl IntoIterator<Item = T>) -> Result<Vec<u8>> {
    let mut packed = Vec::new();
    for tuple in tuples {
        rmp_serde::encode::write(&mut packed, &tuple).map_err(disagreement)?;
    }
    Ok(packed)
}

pub(super) fn disagreement(error: impl Display) -> Error {
    Error::Fatal(format!("a Redis script and Leveret disagree: {error}"))
}

/// `script!("ledger", "edit")` is those files of `lua/`, after the prelude.
macro_rules! script {
    ($($part:literal),+ $(; $runs_when_full:ident)?) => {{
        static SCRIPT: $crate::store::script::Script = $crate::store::script::Script {
            parts: &[$(include_str!(concat!("lua/", $part, ".lua"))),+],
            runs_when_full: !stringify!($($runs_when_full)?).is_empty(),
            loaded: std::sync::OnceLock::new(),
        };
        &SCRIPT
    }};
}
pub(super) use script;
