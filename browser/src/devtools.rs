//! The DevTools protocol over a pipe: JSON messages, each ended by a zero byte.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use leveret_common::Locked;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::visit::Error;

/// The name of the browser's own session.
pub(crate) const BROWSER: &str = "";

/// The events that anyone listens to. Others are not even parsed.
const EVENTS: [&str; 9] = [
    "Fetch.requestPaused",
    "Network.requestWillBeSent",
    "Network.loadingFinished",
    "Network.loadingFailed",
    "Page.frameRequestedNavigation",
    "Page.javascriptDialogOpening",
    "Page.windowOpen",
    "Target.attachedToTarget",
    "Inspector.targetCrashed",
];

/// Why a visit, or one call of it, has not gone well.
#[derive(Debug)]
pub(crate) enum Fault {
    BrowserGone,
    TabCrashed,
    /// The page has not even begun to load.
    TabStuck,
    TimedOut,
    /// Chromium has answered a call with this error.
    Refused(String),
    Final(Error),
}

pub(crate) struct Event {
    pub method: &'static str,
    pub session: String,
    pub params: Value,
}

pub(crate) struct DevTools {
    output: mpsc::UnboundedSender<Vec<u8>>,
    state: Arc<Mutex<State>>,
    _pipe: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    sent: u64,
    calls: HashMap<u64, oneshot::Sender<Result<Value, String>>>,
    listeners: HashMap<String, mpsc::UnboundedSender<Event>>,
    is_closed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    id: Option<u64>,
    #[serde(default)]
    method: &'a str,
    #[serde(default)]
    session_id: &'a str,
    #[serde(borrow, alias = "result")]
    params: Option<&'a RawValue>,
    error: Option<Value>,
}

impl DevTools {
    pub(crate) fn new(mut input: ChildStdin, replies: ChildStdout) -> Self {
        let ((output, mut messages), state) = (mpsc::unbounded_channel::<Vec<u8>>(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let pipe = tokio::spawn(async move {
            let write = async {
                while let Some(message) = messages.recv().await
                    && input.write_all(&message).await.is_ok()
                {}
            };
            let read = async {
                let mut replies = BufReader::with_capacity(64 * 1024, replies).split(0);
                while let Ok(Some(message)) = replies.next_segment().await {
                    deliver(&message, &shared);
                }
            };
            tokio::select! { () = write => {}, () = read => {} }
            *shared.locked() = State { is_closed: true, ..State::default() };
        });
        Self { output, state, _pipe: AbortOnDropHandle::new(pipe) }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.locked().is_closed
    }

    /// Sends the call at once, so calls keep their order whether or not their answers are waited for.
    pub(crate) fn call(
        &self,
        session: &str,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Value, Fault>> + use<> {
        let (reply, answer) = oneshot::channel();
        let id = {
            let state = &mut *self.state.locked();
            // A tab that has crashed answers nothing.
            state.calls.retain(|_, caller| !caller.is_closed());
            state.sent += 1;
            state.calls.extend((!state.is_closed).then_some((state.sent, reply)));
            state.sent
        };
        let mut message = json!({ "id": id, "method": method });
        message["params"] = params;
        if session != BROWSER {
            message["sessionId"] = session.into();
        }
        let mut bytes = serde_json::to_vec(&message).unwrap_or_default();
        bytes.push(0);
        let _ = self.output.send(bytes);
        async { answer.await.map_err(|_| Fault::BrowserGone)?.map_err(Fault::Refused) }
    }

    pub(crate) fn tell(&self, session: &str, method: &str, params: Value) {
        drop(self.call(session, method, params));
    }

    /// The events of a session, and of the frames and workers that it goes on to start. They end with the browser.
    pub(crate) fn listen(&self, session: &str) -> mpsc::UnboundedReceiver<Event> {
        let ((listener, events), state) = (mpsc::unbounded_channel(), &mut *self.state.locked());
        state.listeners.retain(|_, listener| !listener.is_closed());
        state.listeners.extend((!state.is_closed).then(|| (session.to_owned(), listener)));
        events
    }
}

fn deliver(message: &[u8], state: &Mutex<State>) {
    // A page can put any bytes into what it posts, and Chromium passes them on as they are.
    let message = String::from_utf8_lossy(message);
    let Ok(Message { id, method, session_id, params, error }) = serde_json::from_str(&message) else { return };
    let params = || {
        params
            .and_then(|params| {
                serde_json::from_str::<Value>(&leveret_markup::without_lone_surrogates(params.get())).ok()
            })
            .unwrap_or_default()
    };
    if let Some(id) = id {
        let Some(caller) = state.locked().calls.remove(&id) else { return };
        let _ = caller.send(error.map_or_else(|| Ok(params()), |error| Err(text(&error["message"]))));
    } else if let Some(method) = EVENTS.into_iter().find(|known| *known == method) {
        let Some(listener) = state.locked().listeners.get(session_id).cloned() else { return };
        let params = params();
        if method == "Target.attachedToTarget" {
            state.locked().listeners.insert(text(&params["sessionId"]), listener.clone());
        }
        let _ = listener.send(Event { method, session: session_id.to_owned(), params });
    }
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
