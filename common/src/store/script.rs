//! Puts each Lua script together from its parts, and packs the rows that it is given.

use std::fmt::Display;
use std::sync::OnceLock;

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
    /// A script is always run with lists of the same kinds.
    pub(super) fn loaded(&self, lists: &[Rows]) -> &redis::Script {
        self.loaded.get_or_init(|| {
            let flags = if self.runs_when_full { " flags=allow-oom" } else { "" };
            let (prelude, parts) = (include_str!("lua/prelude.lua"), self.parts.concat());
            let readers: String = lists.iter().zip(2..).map(|(rows, argument)| rows.reader(argument)).collect();
            redis::Script::new(&format!("#!lua{flags}\nlocal FORMAT = {LEDGER_FORMAT}\n{prelude}{readers}{parts}"))
        })
    }
}

/// A struct whose fields a script reads under the same names. [`row!`] defines one.
pub(super) trait Row {
    const NAME: &str;
    const COLUMNS: &[&str];

    fn pack(&self, into: &mut Vec<u8>) -> Result<(), rmp_serde::encode::Error>;
}

/// Rows as bare values, one after another. Making a Lua table of each would cost Redis as much as a command does.
pub(super) struct Rows {
    name: &'static str,
    columns: &'static [&'static str],
    pub packed: Vec<u8>,
}

impl Rows {
    pub(super) fn of<R: Row>(rows: impl IntoIterator<Item = R>) -> Result<Self> {
        let mut packed = Vec::new();
        rows.into_iter().try_for_each(|row| row.pack(&mut packed)).map_err(disagreement)?;
        Ok(Self { name: R::NAME, columns: R::COLUMNS, packed })
    }

    /// The Lua iterator `each_NAME()`. It fills one table again and again, so a script must not keep a row.
    fn reader(&self, argument: usize) -> String {
        let (name, count) = (self.name, self.columns.len());
        let fields = self.columns.iter().map(|column| format!("row.{column}")).collect::<Vec<_>>().join(", ");
        format!(
            "local function each_{name}()
               local list, at, row = ARGV[{argument}], 0, {{}}
               return function()
                 if at < 0 or at >= #list then return nil end
                 at, {fields} = cmsgpack.unpack_limit(list, {count}, at)
                 return row
               end
             end\n"
        )
    }
}

pub(super) fn disagreement(error: impl Display) -> Error {
    Error::Fatal(format!("a Redis script and Leveret disagree: {error}"))
}

/// `row!("mark": struct Mark { … })` defines a struct that a script reads with `for mark in each_mark()`.
macro_rules! row {
    ($name:literal: $(#[$about:meta])* $seen:vis struct $row:ident $(<$life:lifetime>)? {
        $($(#[$note:meta])* $open:vis $column:ident: $kind:ty,)+
    }) => {
        $(#[$about])*
        $seen struct $row $(<$life>)? { $($(#[$note])* $open $column: $kind,)+ }

        impl $(<$life>)? $crate::store::script::Row for $row $(<$life>)? {
            const NAME: &'static str = $name;
            const COLUMNS: &'static [&'static str] = &[$(stringify!($column)),+];

            fn pack(&self, into: &mut Vec<u8>) -> Result<(), rmp_serde::encode::Error> {
                $(rmp_serde::encode::write(into, &self.$column)?;)+
                Ok(())
            }
        }
    };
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
pub(super) use {row, script};
