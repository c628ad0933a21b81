//! The browser as a worker sees it: a few tabs that start when they are needed, and outlast crashes.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use leveret_common::Locked;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use crate::devtools::Fault;
use crate::process::Process;
use crate::tab::Tab;
use crate::visit::{Error, Network, Rendered, Visit};

/// A crash may be another page's doing, or nobody's. After so many the page runs alone, and after twice as many it fails.
const CRASHES: u32 = 2;
/// Chromium's own processes keep a little of every page.
const PAGES_A_PROCESS: u64 = 1000;

pub struct Browser {
    program: PathBuf,
    user_agent: String,
    shows_pictures: AtomicBool,
    tabs: u32,
    places: Semaphore,
    visits: AtomicUsize,
    /// With the pages that it has been given.
    running: tokio::sync::Mutex<Option<(Arc<Process>, u64)>>,
    idle: Mutex<Vec<Tab>>,
}

struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Browser {
    pub fn new(program: PathBuf, tabs: u16, user_agent: String) -> Self {
        Self {
            program,
            user_agent,
            shows_pictures: AtomicBool::new(false),
            tabs: tabs.into(),
            places: Semaphore::new(tabs.into()),
            visits: AtomicUsize::new(0),
            running: tokio::sync::Mutex::default(),
            idle: Mutex::default(),
        }
    }

    /// Without this, which must come before the first page, no image is even asked for.
    pub fn show_pictures(&self) {
        self.shows_pictures.store(true, Relaxed);
    }

    /// How many pages wait for a tab.
    pub fn backlog(&self) -> usize {
        self.visits.load(Relaxed).saturating_sub(self.tabs as usize)
    }

    /// Starts it, if it is not running.
    pub async fn version(&self) -> Result<String, String> {
        Ok(self.process().await?.version.clone())
    }

    pub async fn render(&self, visit: &Visit<'_>, network: &dyn Network) -> Result<Rendered, Error> {
        self.visits.fetch_add(1, Relaxed);
        let (_counted, logs_in) = (Counted(&self.visits), visit.script.logs_in());
        let (mut crashes, mut is_alone, mut wants_new_tab) = (0, false, false);
        loop {
            // Every tab may be waiting for a login.
            let places = if logs_in {
                0
            } else if is_alone {
                self.tabs
            } else {
                1
            };
            let _places = self.places.acquire_many(places).await;
            let process = self.process().await.map_err(Error::Unusable)?;
            let is_current = |tab: &Tab| Arc::ptr_eq(&tab.process, &process);
            let used = if wants_new_tab { None } else { self.idle.locked().pop().filter(is_current) };
            let was_used = used.is_some();
            let fault = match self.try_once(used, &process, visit, network).await {
                Ok(rendered) => return Ok(rendered),
                Err(Fault::Final(error)) => return Err(error),
                Err(fault) => fault,
            };
            wants_new_tab = true;
            let is_gone = !process.answers().await;
            if is_gone && self.forget(&process).await {
                warn!("Chromium has died or hangs; it is started again, and its pages lose no attempt");
            }
            let cause = match fault {
                _ if is_gone => "Chromium died each time that it ran the page".to_owned(),
                Fault::TabStuck if was_used => continue,
                Fault::TimedOut => {
                    let time = humantime::format_duration(visit.timeout);
                    return Err(Error::Broken(format!("its scripts kept the browser busy for {time}; see --timeout")));
                }
                Fault::Refused(cause) => format!("Chromium says: {cause}"),
                Fault::TabStuck => "Chromium does not open it".to_owned(),
                _ => "it crashes its tab, most likely for want of memory".to_owned(),
            };
            crashes += 1;
            is_alone = is_gone && crashes >= CRASHES;
            // A password is never sent twice unasked.
            if logs_in || crashes > CRASHES && !is_gone || crashes > 2 * CRASHES {
                return Err(Error::Broken(cause));
            }
        }
    }

    async fn try_once(
        &self,
        used: Option<Tab>,
        process: &Arc<Process>,
        visit: &Visit<'_>,
        network: &dyn Network,
    ) -> Result<Rendered, Fault> {
        let mut tab = match used {
            Some(tab) => tab,
            None => Tab::open(process.clone()).await?,
        };
        let rendered = tab.run(visit, network).await?;
        if tab.is_reusable() {
            self.idle.locked().push(tab);
        }
        Ok(rendered)
    }

    async fn process(&self) -> Result<Arc<Process>, String> {
        let mut running = self.running.lock().await;
        match &mut *running {
            Some((process, pages)) if *pages < PAGES_A_PROCESS && !process.devtools.is_closed() => {
                *pages += 1;
                return Ok(process.clone());
            }
            // It ends with the last page that it has.
            _ => self.idle.locked().clear(),
        }
        let (is_first, mut tries) = (running.take().is_none(), 1..3);
        let process = loop {
            match Process::start(&self.program, &self.user_agent, self.shows_pictures.load(Relaxed)).await {
                Err(_) if tries.next().is_some() => {}
                started => break started?,
            }
        };
        if is_first {
            info!(tabs = self.tabs, "started {}", process.version);
        }
        Ok(running.insert((process.into(), 1)).0.clone())
    }

    /// Returns whether it was still the one in use.
    async fn forget(&self, process: &Arc<Process>) -> bool {
        self.running.lock().await.take_if(|(current, _)| Arc::ptr_eq(current, process)).is_some()
    }

    /// Returns when no process of it is left.
    pub async fn close(&self) {
        self.idle.locked().clear();
        let process = self.running.lock().await.take().and_then(|(process, _)| Arc::into_inner(process));
        if let Some(reaper) = process.and_then(|mut process| process.end()) {
            let _ = tokio::task::spawn_blocking(|| reaper.join()).await;
        }
    }
}
