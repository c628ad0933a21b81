//! What a caller asks of the browser, what it must supply, and what it gets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use url::Url;

/// The keys that a step can press, each with its code and the text that it types.
pub const KEYS: [(&str, u8, &str); 14] = [
    ("Enter", 13, "\r"),
    ("Tab", 9, ""),
    ("Escape", 27, ""),
    ("Space", 32, " "),
    ("Backspace", 8, ""),
    ("Delete", 46, ""),
    ("PageUp", 33, ""),
    ("PageDown", 34, ""),
    ("End", 35, ""),
    ("Home", 36, ""),
    ("ArrowLeft", 37, ""),
    ("ArrowUp", 38, ""),
    ("ArrowRight", 39, ""),
    ("ArrowDown", 40, ""),
];

pub struct Visit<'a> {
    pub url: &'a Url,
    pub script: &'a Script,
    pub cookies: &'a [Cookie],
    pub screenshot: bool,
    /// For the load, and again for each step. Time in which the network is held up does not count.
    pub timeout: Duration,
    pub most_bytes: u64,
}

/// What to do on a page. Selectors are CSS or XPath.
#[derive(Debug, Default)]
pub struct Script {
    /// The page must show this, before the steps or after them.
    pub wait: Option<String>,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub enum Step {
    /// Up to so many times, while the element is there and clicking it changes the page.
    Click(String, u32),
    Fill(String, String),
    /// By its place in [`KEYS`].
    Press(usize),
    /// To the end, up to so many times, while the page grows.
    Scroll(u32),
    Wait(String),
    /// Fills in the controls of these names, within the form if one is named, and submits them.
    LogIn {
        form: Option<String>,
        fields: BTreeMap<String, String>,
        submit: Option<String>,
    },
}

impl Script {
    pub(crate) fn logs_in(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::LogIn { .. }))
    }
}

/// As the DevTools protocol has it: a `domain` that starts with a dot takes in its subdomains.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cookie {
    pub name: String,
    pub value: String,
    pub domain: String,
    pub path: String,
    pub secure: bool,
    pub http_only: bool,
    /// In seconds since 1970, or -1.
    pub expires: f64,
}

pub trait Network: Sync {
    fn get(&self, asked: Asked) -> BoxFuture<'_, Reply>;

    /// A request is waiting for something that is not the page's fault.
    fn is_held_up(&self) -> bool;
}

pub struct Asked {
    pub kind: Kind,
    pub url: Url,
    pub method: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The visit's own URL. It is asked for again when the visit starts afresh after a crash.
    Start,
    /// Another page in the place of that one.
    Navigation,
    Frame,
    /// A script or a style sheet.
    Code,
    /// An image or a font.
    Picture,
    /// What a script has asked for.
    Data,
}

pub enum Reply {
    Answer(Arc<Answer>),
    /// The page goes on without it.
    Refuse,
    /// The visit ends, for a cause that the network knows.
    Abort,
}

pub struct Answer {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// With no content coding.
    pub body: Arc<Vec<u8>>,
}

#[derive(Debug, Default)]
pub struct Rendered {
    /// Where scripts have taken the page.
    pub url: Option<Url>,
    pub html: String,
    /// A PNG.
    pub screenshot: Option<Vec<u8>>,
    /// Only after a login.
    pub cookies: Vec<Cookie>,
    /// Its requests never ended, so it was taken as it stood.
    pub is_restless: bool,
    /// The selectors of clicks that found nothing.
    pub not_clicked: Vec<String>,
}

#[derive(Debug)]
pub enum Error {
    /// The network replied with [`Reply::Abort`].
    Aborted,
    /// The page spins, or crashes its tab or the browser.
    Broken(String),
    /// The page lacks what the script asks for.
    Unmet(String),
    TooLarge,
    /// Chromium does not start.
    Unusable(String),
}
