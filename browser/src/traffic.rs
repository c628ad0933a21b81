//! Answers all that a page, its frames and its workers ask for, and knows when they have nothing under way.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use leveret_common::Locked;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use crate::devtools::{DevTools, Event, Fault, text};
use crate::visit::{Asked, Error, Kind, Network, Reply};

const AT_ONCE: usize = 8;
/// For the load, and again for each step.
const MOST_REQUESTS: usize = 1000;
/// Chromium does not say of everything that it has ended, such as an answer that no script reads.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(700);

pub(crate) struct Traffic<'a> {
    devtools: &'a DevTools,
    network: &'a dyn Network,
    frame: &'a str,
    wants_pictures: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_started: bool,
    has_opened_windows: bool,
    /// Requests that have not been replied to.
    open: usize,
    /// What the page has announced and not finished with, and since when.
    expected: HashMap<String, Instant>,
    /// The different requests since the step began. A page that polls adds none.
    asked: HashSet<String>,
    /// For the requests under way, which a script may give up.
    cancels: HashMap<String, AbortHandle>,
    served: usize,
    news: u64,
}

/// What makes a session's requests ours, and those of each frame or worker that it starts.
pub(crate) fn intercept() -> [(&'static str, Value); 3] {
    [
        ("Fetch.enable", json!({})),
        ("Network.enable", json!({ "maxTotalBufferSize": 1, "maxResourceBufferSize": 1, "maxPostDataSize": 1024 })),
        ("Target.setAutoAttach", json!({ "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true })),
    ]
}

impl<'a> Traffic<'a> {
    pub(crate) fn new(devtools: &'a DevTools, network: &'a dyn Network, frame: &'a str, wants_pictures: bool) -> Self {
        Self { devtools, network, frame, wants_pictures, state: Mutex::default() }
    }

    pub(crate) fn is_idle(&self) -> bool {
        let state = self.state.locked();
        state.open == 0 && state.expected.values().all(|since| since.elapsed() > BENEFIT_OF_DOUBT)
    }

    /// Grows whenever the page asks for something new.
    pub(crate) fn news(&self) -> u64 {
        self.state.locked().news
    }

    pub(crate) fn is_held_up(&self) -> bool {
        self.network.is_held_up()
    }

    pub(crate) fn has_opened_windows(&self) -> bool {
        self.state.locked().has_opened_windows
    }

    pub(crate) fn begin_step(&self) {
        let state = &mut *self.state.locked();
        state.asked.clear();
        state.served = 0;
    }

    /// Ends only with the visit.
    pub(crate) async fn serve(&self, mut events: mpsc::UnboundedReceiver<Event>, tab: &str) -> Fault {
        let (mut waiting, mut under_way) = (VecDeque::<(Event, Asked)>::new(), FuturesUnordered::new());
        loop {
            while let Some((event, asked)) = waiting.pop_front_if(|_| under_way.len() < AT_ONCE) {
                let (get, cancel) = abortable(self.network.get(asked));
                self.state.locked().cancels.insert(text(&event.params["networkId"]), cancel);
                under_way.push(async move { (event, get.await.unwrap_or(Reply::Refuse)) });
            }
            tokio::select! {
                            event = events.recv() => match event {
                                None => return Fault::BrowserGone,
                                Some(event) if event.method == "Inspector.targetCrashed" && event.session == tab => return Fault::TabCrashed,
                                Some(event) if event.method == "Fetch.requestPaused" => match self.admit(&event.params) {
                                    Some(asked) => waiting.push_back((event, asked)),
                                    None => self.reply(&event, &Reply::Refuse),
                                },
                                Some(event) => self.note(&event),
                            },
                            Some((event, reply)) = under_way.next() => {
                                if matches!(reply, Reply::Abort) {
                                    return Fault::Final(Error::Aborted);
                                }
                                self.reply(&event, &reply);
                                let state = &mut *self.state.locked();
                                state.open -= 1;
            state.cancels.remove(&text(&event.params["networkId"]));
                                state.expected.entry(text(&event.params["networkId"])).and_modify(|since| *since = Instant::now());
                            }
                        }
        }
    }

    /// `None` for what no reader of the page needs, such as beacons and media, and for what the last page still asks.
    fn admit(&self, paused: &Value) -> Option<Asked> {
        let (request, state) = (&paused["request"], &mut *self.state.locked());
        let kind = match paused["resourceType"].as_str()? {
            "Document" if paused["frameId"] != self.frame => Kind::Frame,
            "Document" if std::mem::replace(&mut state.has_started, true) => Kind::Navigation,
            "Document" => Kind::Start,
            "Script" | "Stylesheet" => Kind::Code,
            "Image" | "Font" if self.wants_pictures => Kind::Picture,
            _ if request["headers"]["Accept"] == "text/event-stream" => return None,
            "XHR" | "Fetch" | "Preflight" => Kind::Data,
            // A worker's script, or else the tab's icon.
            "Other" if !request["headers"]["Accept"].as_str().unwrap_or_default().starts_with("image/") => Kind::Code,
            _ => return None,
        };
        let url = Url::parse(request["url"].as_str()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let entries = request["postDataEntries"].as_array().into_iter().flatten();
        let body =
            entries.filter_map(|entry| BASE64_STANDARD.decode(entry["bytes"].as_str()?).ok()).flatten().collect();
        let headers = serde_json::from_value(request["headers"].clone()).ok()?;
        (state.has_started && state.served < MOST_REQUESTS).then(|| {
            (state.open, state.served) = (state.open + 1, state.served + 1);
            Asked { kind, url, method: text(&request["method"]), headers, body }
        })
    }

    fn reply(&self, Event { session, params, .. }: &Event, reply: &Reply) {
        let Reply::Answer(answer) = reply else {
            // Any other reason would put an error page in the place of the one that has tried to move on.
            let refusal = json!({ "requestId": params["requestId"], "errorReason": "Aborted" });
            return self.devtools.tell(session, "Fetch.failRequest", refusal);
        };
        let headers: Vec<_> =
            answer.headers.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        let mut whole = json!({
            "requestId": params["requestId"], "responseCode": answer.status, "responsePhrase": "OK", "responseHeaders": headers,
        });
        whole["body"] = BASE64_STANDARD.encode(&**answer.body).into();
        self.devtools.tell(session, "Fetch.fulfillRequest", whole);
    }

    fn note(&self, Event { method, session, params }: &Event) {
        let (state, id) = (&mut *self.state.locked(), text(&params["requestId"]));
        match *method {
            // These come in order with the answers of the page's scripts, which paused requests do not.
            "Network.requestWillBeSent" if state.asked.len() < MOST_REQUESTS => {
                let request = &params["request"];
                if text(&request["url"]).starts_with("http") {
                    let is_new = state.asked.insert(format!("{} {}", request["url"], request["postData"]));
                    state.news += u64::from(is_new || params["type"] == "Document");
                    state.expected.insert(id, Instant::now());
                }
                if params["type"] == "Document" {
                    state.expected.remove(&text(&params["frameId"]));
                }
            }
            "Network.loadingFinished" | "Network.loadingFailed" => {
                state.expected.remove(&id);
                state.cancels.remove(&id).inspect(|cancel| cancel.abort());
            }
            "Page.frameRequestedNavigation" => _ = state.expected.insert(text(&params["frameId"]), Instant::now()),
            "Page.javascriptDialogOpening" => {
                self.devtools.tell(session, "Page.handleJavaScriptDialog", json!({ "accept": true }))
            }
            // Nothing serves a pop-up, so it stays empty until the tab is closed.
            "Page.windowOpen" => state.has_opened_windows = true,
            // A service worker would outlive the page, so it is never let go.
            "Target.attachedToTarget" if params["targetInfo"]["type"] != "service_worker" => {
                let child = text(&params["sessionId"]);
                for (method, params) in intercept().into_iter().chain([("Runtime.runIfWaitingForDebugger", json!({}))])
                {
                    self.devtools.tell(&child, method, params);
                }
                state.expected.insert(child, Instant::now());
            }
            _ => {}
        }
    }
}
