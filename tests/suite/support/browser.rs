//! Headless Chromium, driven through WebDriver.

use serde_json::{Value, json};

use super::{Process, Rig, await_port, free_port, http, tool, until};

pub(crate) struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    pub(crate) fn start(rig: &Rig) -> Option<Self> {
        let (chromium, port) = (tool("chromium")?, free_port());
        let driver = Process::spawn(&mut rig.program(tool("chromedriver")?, &format!("--port={port}")));
        await_port(port);
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1280,900";
        let mut arguments: Vec<String> = quiet.split_whitespace().map(String::from).collect();
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".to_owned());
        arguments.push(format!("--user-data-dir={}", rig.path("profile").display()));
        // Chromium will not start as root with its sandbox.
        arguments.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let options = json!({ "capabilities": { "alwaysMatch": { "acceptInsecureCerts": true, "goog:chromeOptions": { "binary": chromium, "args": arguments } } } });
        let (status, answer) = http(port, "POST /session", &options.to_string());
        assert_eq!(status, 200, "{answer}");
        let session = serde_json::from_str::<Value>(&answer).unwrap()["value"]["sessionId"].as_str()?.to_owned();
        Some(Self { port, session, _driver: driver })
    }

    fn post(&self, path: &str, body: Value) -> Option<Value> {
        let (status, answer) = http(self.port, &format!("POST /session/{}/{path}", self.session), &body.to_string());
        (status == 200).then(|| serde_json::from_str::<Value>(&answer).unwrap()["value"].take())
    }

    pub(crate) fn open(&self, url: &str) {
        self.post("url", json!({ "url": url })).unwrap();
    }

    pub(crate) fn script(&self, script: &str) -> Value {
        self.post("execute/sync", json!({ "script": script, "args": [] })).unwrap()
    }

    #[track_caller]
    pub(crate) fn await_script(&self, condition: &str) {
        until(condition, || self.script(&format!("return Boolean({condition})")) == true);
    }

    /// `back` or `refresh`.
    pub(crate) fn go(&self, step: &str) {
        self.post(step, json!({})).unwrap();
    }

    /// A command of Chromium's DevTools protocol.
    pub(crate) fn devtools(&self, command: &str, params: Value) {
        self.post("goog/cdp/execute", json!({ "cmd": command, "params": params })).unwrap();
    }

    /// Presses the mouse's button over an element, and lets go after `meanwhile` without moving.
    pub(crate) fn hold(&self, selector: &str, meanwhile: impl FnOnce()) {
        let place = self.script(&format!(
            "const box = document.querySelector({selector:?}).getBoundingClientRect(); return [box.x + 9, box.y + 9]"
        ));
        let mouse = |kind: &str| {
            let event = json!({ "type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1 });
            self.devtools("Input.dispatchMouseEvent", event);
        };
        mouse("mousePressed");
        meanwhile();
        mouse("mouseReleased");
    }

    /// Tries until the element is there to take it, since the page draws itself again as it goes.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        until(&format!("{selector} takes a {action}"), || {
            let found = self.post("element", json!({ "using": "css selector", "value": selector }));
            let element = found.and_then(|found| found.as_object()?.values().next()?.as_str().map(String::from));
            element.and_then(|element| self.post(&format!("element/{element}/{action}"), body.clone())).is_some()
        });
    }

    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub(crate) fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": text }));
    }

    #[track_caller]
    pub(crate) fn await_text(&self, selector: &str, text: &str) {
        let script = format!("return document.querySelector({selector:?})?.innerText ?? ''");
        until(&format!("{selector} says {text:?}"), || self.script(&script).as_str().unwrap().contains(text));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http(self.port, &format!("DELETE /session/{}", self.session), "");
    }
}
