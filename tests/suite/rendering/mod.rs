//! Pages that need JavaScript, in real Chromium.

mod applications;
mod confinement;
mod fleet;
mod steps;

use serde_json::Value;

use crate::support::*;

fn with_chromium(rig: fn() -> Rig) -> Option<Rig> {
    tool("chromium").map(|_| rig())
}

/// A page that is empty until its script has run.
fn shell(script: &str) -> Reply {
    Reply::html(format!("<!doctype html><title>A shell</title><body><div id=app></div><script>{script}</script>"))
}

fn json(value: Value) -> Reply {
    Reply::of("application/json", value.to_string())
}

#[track_caller]
fn tried(rig: &Rig, arguments: &str) -> Value {
    rig.run(&format!("try --json --allow-private --tabs 1 {arguments}")).json()
}

fn text(record: &Value) -> &str {
    record["text"].as_str().unwrap_or_else(|| panic!("{record}"))
}
