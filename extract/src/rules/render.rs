//! A `[[render]]` rule: which pages it is for, and what the browser does on them.

use anyhow::Result;
use leveret_browser::{KEYS, Script, Step};
use leveret_markup::{Namespaces, Selector};
use regex::Regex;
use url::Url;

use super::admits;
use super::entry::Key;

pub(super) const RENDER_KEYS: [&str; 5] = ["on", "match", "wait", "steps", "capture"];
const ACTIONS: [&str; 5] = ["click", "fill", "press", "scroll", "wait"];
const MOST_TIMES: i64 = 1000;

pub struct RenderRule {
    on: Option<String>,
    matches: Vec<Regex>,
    pub script: Script,
    pub capture: Vec<Regex>,
}

impl RenderRule {
    pub(super) fn new(rule: &Key) -> Result<Self> {
        Ok(Self {
            on: rule.optional("on", Key::string)?,
            matches: rule.list("match", Key::regex)?,
            script: Script { wait: rule.optional("wait", selector)?, steps: rule.list("steps", step)? },
            capture: rule.list("capture", Key::regex)?,
        })
    }

    pub fn applies(&self, url: &Url, label: &str) -> bool {
        self.on.as_ref().is_none_or(|on| on == label) && admits(&self.matches, url)
    }

    pub fn captures(&self, url: &Url) -> bool {
        !self.capture.is_empty() && admits(&self.capture, url)
    }
}

/// The browser runs it, and knows only the standard's CSS.
fn selector(entry: &Key) -> Result<String> {
    entry.compiled(|text| {
        Selector::parse(text, &Namespaces::new())?;
        match ["::text", "::attr(", ":contains("].into_iter().find(|own| text.contains(own)) {
            Some(own) => {
                Err(format!("for a browser, which lacks `{own}`; use XPath, as in //button[contains(., 'More')]"))
            }
            None => Ok(text.to_owned()),
        }
    })
}

fn times(entry: &Key) -> Result<u32> {
    let times = Some(entry.whole_number()?).filter(|times| (1..=MOST_TIMES).contains(times));
    Ok(times.ok_or_else(|| entry.error(&format!("must be how often at most, from 1 to {MOST_TIMES}")))? as u32)
}

fn step(step: &Key) -> Result<Step> {
    step.check_keys(&[&ACTIONS[..], &["text", "repeat"]].concat())?;
    let actions: Vec<Key> = step.entries().into_iter().filter(|entry| ACTIONS.contains(&entry.key)).collect();
    let [action] = &actions[..] else {
        return Err(step.error("needs a table for each step, with one of click, fill, press, scroll and wait"));
    };
    for (key, owner) in [("text", "fill"), ("repeat", "click")].into_iter().filter(|(_, owner)| *owner != action.key) {
        step.optional(key, |stray| Err::<(), _>(stray.error(&format!("belongs to a `{owner}`"))))?;
    }
    Ok(match action.key {
        "click" => Step::Click(selector(action)?, step.optional("repeat", times)?.unwrap_or(1)),
        "fill" => Step::Fill(
            selector(action)?,
            step.optional("text", Key::string)?.ok_or_else(|| action.error("needs `text`"))?,
        ),
        "press" => Step::Press(action.choice(&KEYS.iter().map(|(name, ..)| *name).zip(0..).collect::<Vec<_>>())?),
        "scroll" => Step::Scroll(times(action)?),
        _ => Step::Wait(selector(action)?),
    })
}
