//! The processes of `--exec`, `--python` and `leveret scrapy`, and what each is told of a page.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::join_all;
use leveret_common::Locked;
use leveret_common::record::Record;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::child::{Answer, Child, Greeting, Launch};
use super::{Fault, Question};
use crate::options::PageOptions;

/// A command that is mistyped, or lacks a library, ends within this time.
const START_TIME: Duration = Duration::from_millis(500);
const GOODBYE_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Children {
    launch: Launch,
    greeting: Greeting,
    deadline: Duration,
    /// One for each page that a process can take. The last to come back is used first, so that few processes start.
    free: Mutex<Vec<usize>>,
    places: Semaphore,
    processes: Vec<tokio::sync::Mutex<Option<Arc<Child>>>>,
    calls: AtomicU64,
}

/// A page in version 2. `length` bytes of its body follow the line.
#[derive(Serialize)]
struct Message<'a> {
    call: u64,
    length: usize,
    headers: Vec<(&'a str, std::borrow::Cow<'a, str>)>,
    request: Value,
    record: &'a Record<'a>,
}

struct Seat<'a>(&'a Mutex<Vec<usize>>, usize);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.locked().push(self.1);
    }
}

/// The Python of the environment that this command was installed in, if there is one.
fn interpreter(options: &PageOptions) -> String {
    let beside =
        || std::env::current_exe().ok().map(|own| own.with_file_name("python3")).filter(|python| python.is_file());
    options.interpreter.clone().or_else(beside).unwrap_or(PathBuf::from("python3")).to_string_lossy().into_owned()
}

fn python(options: &PageOptions, words: &[&str]) -> Launch {
    let words = [interpreter(options), "-m".to_owned()].into_iter().chain(words.iter().map(|word| word.to_string()));
    Launch { words: words.collect(), greets: true }
}

/// What `options.spider`'s settings come to.
pub async fn describe_spider(options: &PageOptions) -> anyhow::Result<Value> {
    let launch = python(options, &["leveret._scrapy", "describe", options.spider.as_deref().unwrap_or_default()]);
    let (_, _, line) = launch.spawn(options.exec_timeout).await.map_err(|cause| anyhow!(cause))?;
    Ok(serde_json::from_slice(&line)?)
}

impl Children {
    /// `None` if the options name no program.
    pub(super) async fn start(options: &PageOptions) -> anyhow::Result<Option<Self>> {
        let launch = match (&options.exec, &options.python, &options.spider) {
            (None, None, None) => return Ok(None),
            (Some(command), None, None) => {
                Launch { words: ["sh", "-c", command].map(String::from).into(), greets: options.exec_protocol == 2 }
            }
            (None, Some(target), None) => python(options, &["leveret._serve", target]),
            (None, None, Some(spider)) => python(options, &["leveret._scrapy", "serve", spider]),
            _ => anyhow::bail!("there can be one parser only; choose among --exec, --python and a spider"),
        };
        let (first, mut greeting) =
            Child::start(&launch, options.exec_timeout).await.map_err(|cause| anyhow!(cause))?;
        if !launch.greets && timeout(START_TIME, first.ended()).await.is_ok() {
            let cause = first.flaw().unwrap_or_default();
            let status =
                cause.strip_prefix("the parser ended before it answered ").map_or(format!("({cause})"), String::from);
            anyhow::bail!(
                "the command of --exec ended before it was given a page {status}; it must keep reading its input"
            );
        }
        greeting.concurrency = greeting.concurrency.clamp(1, 1000);
        let count = options.exec_processes.map_or_else(crate::cpu::cores, usize::from);
        let free: Vec<usize> = (0..count * greeting.concurrency).rev().map(|seat| seat % count).collect();
        let processes = std::iter::once(Some(first.into())).chain(vec![None; count - 1]).map(Into::into).collect();
        let (places, deadline, calls) = (Semaphore::new(free.len()), options.exec_timeout, AtomicU64::new(1));
        Ok(Some(Self { launch, greeting, deadline, free: free.into(), places, processes, calls }))
    }

    pub(crate) fn downloads(&self) -> bool {
        self.greeting.downloads
    }

    pub(crate) fn code(&self) -> &str {
        &self.greeting.code
    }

    fn message(
        &self,
        call: u64,
        &Question { record, response, body, task, target, .. }: &Question,
    ) -> serde_json::Result<Vec<u8>> {
        if !self.launch.greets {
            return serde_json::to_vec(record).map(|line| [line, b"\n".to_vec()].concat());
        }
        // The body follows as bytes, so the record needs it only where its text is not those.
        let record = &Record {
            body: record.body.as_deref().filter(|text| text.as_bytes() != body).map(Into::into),
            body_base64: None,
            ..record.clone()
        };
        let cookies = response.jarred().filter(|_| self.downloads()).map(|line| ("set-cookie", line));
        let headers = response.headers.iter().map(|(name, value)| (name.as_str(), value)).chain(cookies);
        let headers = headers.map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes()))).collect();
        let request = json!({ "method": target.method(task), "headers": task.headers, "body": target.body(task), "redirects": target.hop.count });
        let mut message = Vec::with_capacity(2048 + body.len());
        serde_json::to_writer(&mut message, &Message { call, length: body.len(), headers, request, record })?;
        message.push(b'\n');
        message.extend(body);
        Ok(message)
    }

    pub(super) async fn ask(&self, question: &Question<'_>) -> Result<Answer, Fault> {
        match self.ask_among(1, question).await {
            // Any of the pages that the process had may be to blame, so each is tried again alone.
            Err(_) if self.greeting.concurrency > 1 => {
                self.ask_among(self.processes.len() * self.greeting.concurrency, question).await
            }
            asked => asked,
        }
    }

    async fn ask_among(&self, places: usize, question: &Question<'_>) -> Result<Answer, Fault> {
        let _places = self.places.acquire_many(places as u32).await;
        let seat = Seat(&self.free, self.free.locked().pop().unwrap_or(0));
        let child = {
            let mut process = self.processes[seat.1].lock().await;
            match &mut *process {
                Some(child) if child.flaw().is_none() => child.clone(),
                other => {
                    *other = None;
                    let (child, _) = Child::start(&self.launch, self.deadline).await.map_err(Fault::broke)?;
                    other.insert(child.into()).clone()
                }
            }
        };
        let call = if self.launch.greets { self.calls.fetch_add(1, Relaxed) } else { 0 };
        let message = self.message(call, question).map_err(|error| Fault::broke(error.to_string()))?;
        child.ask(call, message, self.deadline).await.map_err(Fault::broke)
    }

    pub(crate) async fn close(&self, has_finished: bool) {
        let close = async |process: &tokio::sync::Mutex<Option<Arc<Child>>>| {
            let Some(child) = process.lock().await.take() else { return };
            let last = json!({ "close": if has_finished { "finished" } else { "shutdown" } }).to_string() + "\n";
            let (last, patience) =
                if self.launch.greets { (last.into_bytes(), self.deadline) } else { (Vec::new(), GOODBYE_TIME) };
            child.close(last, patience).await;
        };
        join_all(self.processes.iter().map(close)).await;
    }
}
