//! Takes one page from its load, through the script's steps, to its markup.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leveret_common::Locked;
use leveret_common::text::excerpt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::devtools::{DevTools, Fault, text};
use crate::traffic::Traffic;
use crate::visit::{Error, KEYS, Rendered, Step, Visit};

const TICK: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(5);
/// A tab that takes longer to turn to a new page is still busy with its last.
const COMMIT_TIME: Duration = Duration::from_secs(10);
/// How long a step waits for its element on a quiet page that does not yet show what the script waits for.
const ELEMENT_TIME: Duration = Duration::from_secs(5);
const TALLEST_SCREENSHOT: f64 = 16_000.0;

pub(crate) struct Driver<'a> {
    devtools: &'a DevTools,
    session: &'a str,
    visit: &'a Visit<'a>,
    traffic: &'a Traffic<'a>,
    /// Of the current step's time.
    used: Mutex<Duration>,
    is_restless: AtomicBool,
}

fn unmet(cause: String) -> Fault {
    Fault::Final(Error::Unmet(cause))
}

impl<'a> Driver<'a> {
    pub(crate) fn new(
        devtools: &'a DevTools,
        session: &'a str,
        visit: &'a Visit<'a>,
        traffic: &'a Traffic<'a>,
    ) -> Self {
        Self { devtools, session, visit, traffic, used: Mutex::default(), is_restless: AtomicBool::new(false) }
    }

    /// Every wait gives up at the timeout by itself. Only a page that does not answer gets this far.
    pub(crate) async fn run_out_of_time(&self) {
        while *self.used.locked() < self.visit.timeout + Duration::from_secs(3) {
            sleep(TICK).await;
            *self.used.locked() += TICK * u32::from(!self.traffic.is_held_up());
        }
    }

    fn used(&self) -> Duration {
        *self.used.locked()
    }

    fn begin_step(&self) {
        *self.used.locked() = Duration::ZERO;
        self.traffic.begin_step();
    }

    /// Also returns whether the page has left anything in the tab that the next one could find.
    pub(crate) async fn drive(&self) -> Result<(Rendered, bool), Fault> {
        timeout(COMMIT_TIME, self.load()).await.unwrap_or(Err(Fault::TabStuck))?;
        let (script, mut rendered) = (self.visit.script, Rendered::default());
        let mut awaited = script.wait.as_deref();
        if self.settle(awaited).await? {
            awaited = None;
        }
        for step in &script.steps {
            self.begin_step();
            self.step(step, awaited, &mut rendered).await?;
        }
        if let Some(selector) = awaited {
            self.wait_for(selector).await?;
        }
        self.begin_step();
        if self.visit.screenshot {
            rendered.screenshot = self.screenshot().await?;
        }
        let mut page = self.ask("finish", json!([self.visit.most_bytes])).await?;
        rendered.html = match page["html"].take() {
            Value::String(html) if html.len() as u64 <= self.visit.most_bytes => html,
            _ => return Err(Fault::Final(Error::TooLarge)),
        };
        (rendered.url, rendered.is_restless) = (text(&page["url"]).parse().ok(), self.is_restless.load(Relaxed));
        Ok((rendered, page["leftTraces"] != false))
    }

    async fn load(&self) -> Result<(), Fault> {
        self.call("Network.clearBrowserCookies", json!({})).await?;
        for cookie in self.visit.cookies {
            // One that Chromium does not take is still sent by the client.
            let _ = self.call("Network.setCookie", json!(cookie)).await;
        }
        let go = async |url: &str| self.call("Page.navigate", json!({ "url": url })).await;
        let mut moved = go(self.visit.url.as_str()).await?;
        // Only the fragment differs from the last page's URL, so nothing was loaded.
        if moved["loaderId"].is_null() {
            go("about:blank").await?;
            moved = go(self.visit.url.as_str()).await?;
        }
        match moved["errorText"].as_str().filter(|error| !error.is_empty()) {
            Some(error) => Err(Fault::Refused(error.to_owned())),
            None => Ok(()),
        }
    }

    async fn step(&self, step: &Step, awaited: Option<&str>, rendered: &mut Rendered) -> Result<(), Fault> {
        let act = async |name: &str, arguments: Value| loop {
            let is_done = self.ask(name, arguments.clone()).await? == true;
            if is_done || awaited.is_none() || self.used() > ELEMENT_TIME.min(self.visit.timeout / 2) {
                return Ok::<_, Fault>(is_done);
            }
            sleep(TICK).await;
        };
        match step {
            Step::Click(selector, times) => {
                let mut before = self.ask("state", json!([])).await?;
                if !act("click", json!([selector])).await? {
                    rendered.not_clicked.push(selector.clone());
                    return Ok(());
                }
                for _ in 1..*times {
                    if !self.has_changed(&mut before).await? || self.ask("click", json!([selector])).await? != true {
                        break;
                    }
                }
            }
            Step::Scroll(times) => {
                let mut before = self.ask("state", json!([])).await?;
                for _ in 0..*times {
                    let mut grows = async |is_thorough: bool| {
                        self.ask("scroll", json!([is_thorough])).await?;
                        self.has_changed(&mut before).await
                    };
                    if !grows(false).await? && !grows(true).await? {
                        return Ok(());
                    }
                }
            }
            Step::Fill(selector, words) if act("fill", json!([selector, words])).await? => {}
            Step::Fill(selector, _) => {
                return Err(unmet(format!("it has no `{}` to fill, or that lacks the option", excerpt(selector))));
            }
            Step::Press(key) => self.press(*key).await?,
            Step::Wait(selector) => return self.wait_for(selector).await,
            Step::LogIn { form, fields, submit } => {
                let mut unsent = json!(Vec::from_iter(fields.keys()));
                while unsent != json!([]) {
                    let filled = self.ask("fillLogin", json!([form, fields, unsent])).await?;
                    match filled.as_str() {
                        Some(missing) if self.used() > ELEMENT_TIME => return Err(unmet(excerpt(missing))),
                        Some(_) => sleep(TICK).await,
                        None => unsent = self.submit_login(submit.as_deref()).await.map(|()| filled)?,
                    }
                }
            }
        }
        self.settle(None).await.map(drop)
    }

    async fn submit_login(&self, button: Option<&str>) -> Result<(), Fault> {
        // Its button may be enabled only once the page has seen the values.
        self.settle(None).await?;
        self.begin_step();
        if self.ask("submitLogin", json!([button])).await? != true {
            self.press(0).await?;
        }
        self.settle(None).await.map(|_| self.begin_step())
    }

    /// Waits for what an action has set off, and begins the time of the next.
    async fn has_changed(&self, before: &mut Value) -> Result<bool, Fault> {
        self.settle(None).await?;
        self.begin_step();
        let now = self.ask("state", json!([])).await?;
        Ok(std::mem::replace(before, now.clone()) != now)
    }

    async fn press(&self, key: usize) -> Result<(), Fault> {
        let (name, code, typed) = KEYS[key];
        let key = if typed == " " { typed } else { name };
        for (kind, typed) in [(if typed.is_empty() { "rawKeyDown" } else { "keyDown" }, typed), ("keyUp", "")] {
            let event = json!({ "type": kind, "key": key, "code": name, "windowsVirtualKeyCode": code, "text": typed });
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    /// Waits until the network and the page are quiet. Returns whether the page then shows `selector`, which also
    /// spares it the wait for its timers.
    async fn settle(&self, selector: Option<&str>) -> Result<bool, Fault> {
        let is_late = || self.used() > self.visit.timeout / 2;
        loop {
            while !self.traffic.is_idle() && !is_late() {
                sleep(POLL).await;
            }
            let news = self.traffic.news();
            let page = self.ask("rest", json!([selector])).await?;
            let is_quiet = page["isLoaded"] == true && self.traffic.news() == news;
            if is_quiet || is_late() {
                self.is_restless.fetch_or(!is_quiet || is_late() && !self.traffic.is_idle(), Relaxed);
                return Ok(page["isShown"] == true);
            }
        }
    }

    async fn wait_for(&self, selector: &str) -> Result<(), Fault> {
        while self.ask("has", json!([selector])).await? != true {
            if self.used() > self.visit.timeout {
                let time = humantime::format_duration(self.visit.timeout);
                return Err(unmet(format!("it did not show `{}` within {time}; see --timeout", excerpt(selector))));
            }
            sleep(TICK).await;
        }
        self.begin_step();
        self.settle(Some(selector)).await.map(drop)
    }

    async fn screenshot(&self) -> Result<Option<Vec<u8>>, Fault> {
        self.ask("loadPictures", json!([])).await?;
        self.settle(Some(":root")).await?;
        let metrics = self.call("Page.getLayoutMetrics", json!({})).await?;
        let height = metrics["cssContentSize"]["height"].as_f64().unwrap_or_default().clamp(1.0, TALLEST_SCREENSHOT);
        let clip = json!({ "x": 0, "y": 0, "width": metrics["cssLayoutViewport"]["clientWidth"], "height": height, "scale": 1 });
        let shot = self.call("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true })).await?;
        Ok(shot["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok()))
    }

    async fn call(&self, method: &str, params: Value) -> Result<Value, Fault> {
        self.devtools.call(self.session, method, params).await
    }

    /// Calls a function of `page.js`.
    async fn ask(&self, name: &str, arguments: Value) -> Result<Value, Fault> {
        let expression = format!("__leveret.{name}(...{arguments})");
        let call = json!({ "expression": expression, "awaitPromise": true, "returnByValue": true, "userGesture": name == "click" });
        loop {
            match self.call("Runtime.evaluate", call.clone()).await {
                // The page has given way to another meanwhile. An action has then had its effect.
                Err(Fault::Refused(_)) if matches!(name, "click" | "fill" | "submitLogin") => return Ok(true.into()),
                Err(Fault::Refused(_)) => sleep(TICK).await,
                Ok(answer) if answer["exceptionDetails"].is_object() => {
                    let said = text(&answer["exceptionDetails"]["exception"]["description"]);
                    let said: String = said.lines().next().unwrap_or_default().chars().take(300).collect();
                    return Err(unmet(format!("the browser says: {said}")));
                }
                answer => return Ok(answer?["result"]["value"].take()),
            }
        }
    }
}
