//! A tab with a profile of its own, so that it shares no process, cookie or storage with another. It takes one page
//! after another, since a new one costs several times what a page does.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::timeout;

use crate::devtools::{BROWSER, Fault, text};
use crate::drive::Driver;
use crate::process::Process;
use crate::traffic::{Traffic, intercept};
use crate::visit::{Network, Rendered, Visit};

/// Its process keeps a little of every page. Tabs that were opened together are not all closed together.
const PAGES_A_TAB: Range<u32> = 50..150;
/// Left to itself, a tab keeps the garbage of a hundred pages.
const PAGES_A_SWEEP: u32 = 10;
const OPEN_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Tab {
    pub process: Arc<Process>,
    context: String,
    session: String,
    frame: String,
    pages_left: u32,
}

impl Tab {
    pub(crate) async fn open(process: Arc<Process>) -> Result<Self, Fault> {
        let open = async {
            let devtools = &process.devtools;
            let context =
                text(&devtools.call(BROWSER, "Target.createBrowserContext", json!({})).await?["browserContextId"]);
            let (session, frame) = Default::default();
            let mut tab =
                Self { process: process.clone(), context, session, frame, pages_left: fastrand::u32(PAGES_A_TAB) };
            let no_downloads = json!({ "behavior": "deny", "browserContextId": tab.context });
            devtools.call(BROWSER, "Browser.setDownloadBehavior", no_downloads).await?;
            let blank = json!({ "url": "about:blank", "browserContextId": tab.context });
            tab.frame = text(&devtools.call(BROWSER, "Target.createTarget", blank).await?["targetId"]);
            let attach = json!({ "targetId": tab.frame, "flatten": true });
            tab.session = text(&devtools.call(BROWSER, "Target.attachToTarget", attach).await?["sessionId"]);
            let own = [
                ("Page.enable", json!({})),
                ("Page.addScriptToEvaluateOnNewDocument", json!({ "source": include_str!("page.js") })),
                ("Emulation.setFocusEmulationEnabled", json!({ "enabled": true })),
            ];
            let calls = intercept().into_iter().chain(own);
            try_join_all(calls.map(|(method, params)| devtools.call(&tab.session, method, params))).await?;
            Ok(tab)
        };
        timeout(OPEN_TIME, open).await.unwrap_or(Err(Fault::TabStuck))
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.pages_left > 0
    }

    pub(crate) async fn run(&mut self, visit: &Visit<'_>, network: &dyn Network) -> Result<Rendered, Fault> {
        let devtools = &self.process.devtools;
        let traffic = Traffic::new(devtools, network, &self.frame, visit.screenshot);
        let events = devtools.listen(&self.session);
        let driver = Driver::new(devtools, &self.session, visit, &traffic);
        let (mut rendered, left_traces) = tokio::select! {
            biased;
            fault = traffic.serve(events, &self.session) => Err(fault),
            driven = driver.drive() => driven,
            () = driver.run_out_of_time() => Err(Fault::TimedOut),
        }?;
        if visit.script.logs_in() {
            let mut all =
                devtools.call(BROWSER, "Storage.getCookies", json!({ "browserContextId": self.context })).await?;
            rendered.cookies = serde_json::from_value(all["cookies"].take()).unwrap_or_default();
        }
        let is_spent = left_traces || traffic.has_opened_windows() || visit.script.logs_in();
        self.pages_left = if is_spent { 0 } else { self.pages_left - 1 };
        if self.is_reusable() && self.pages_left.is_multiple_of(PAGES_A_SWEEP) {
            devtools.tell(&self.session, "HeapProfiler.collectGarbage", json!({}));
        }
        Ok(rendered)
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        self.process.devtools.tell(
            BROWSER,
            "Target.disposeBrowserContext",
            json!({ "browserContextId": self.context }),
        );
    }
}
