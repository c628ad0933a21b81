//! Puts each Lua script together from its parts.

use std::sync::OnceLock;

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
