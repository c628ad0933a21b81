//! The child processes of `--exec`: each reads a page as one line, and answers with one.

use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::FutureExt;
use leveret_common::Locked;
use leveret_common::record::Record;
use leveret_common::text::excerpt;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Fault, Scraped};
use crate::options::PageOptions;

const LONGEST_ANSWER: u64 = 64 * 1024 * 1024;
/// A command that is mistyped, or lacks a library, ends within this time.
const START_TIME: Duration = Duration::from_millis(500);
const GOODBYE_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Children {
    command: String,
    deadline: Duration,
    places: Semaphore,
    idle: Mutex<Vec<Child>>,
}

struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    _group: Group,
}

/// Ends the shell and whatever it started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    items: Option<Vec<Value>>,
    follow: Option<Vec<Value>>,
    error: Option<String>,
}

impl Children {
    pub(crate) async fn start(command: &str, options: &PageOptions) -> anyhow::Result<Self> {
        let mut first = Child::spawn(command).context("cannot start the command of --exec")?;
        if let Ok(status) = timeout(START_TIME, first.process.wait()).await {
            bail!(
                "the command of --exec ended before it was given a page ({}); it must keep reading its input",
                status?
            );
        }
        let places = Semaphore::new(options.exec_processes.map_or_else(crate::cpu::cores, usize::from));
        Ok(Self { command: command.to_owned(), deadline: options.exec_timeout, places, idle: Mutex::new(vec![first]) })
    }

    /// A child that does anything but answer is dropped, which kills it, and the next page starts another.
    pub(crate) async fn ask(&self, record: &Record<'_>) -> Result<Scraped, Fault> {
        let _place = self.places.acquire().await;
        let idle = self.idle.locked().pop().and_then(Child::if_silent);
        let child = idle.map_or_else(|| Child::spawn(&self.command), Ok);
        let mut child = child.map_err(|error| Fault::broke(format!("cannot start the parser: {error}")))?;
        let mut page = serde_json::to_vec(record).map_err(|error| Fault::broke(error.to_string()))?;
        page.push(b'\n');
        let line = timeout(self.deadline, child.exchange(&page)).await.map_err(|_| {
            Fault::broke(format!(
                "the parser gave no line within {}; does it flush?",
                humantime::format_duration(self.deadline)
            ))
        })??;
        let answer = serde_json::from_slice::<Answer>(&line).ok().filter(|_| line.trim_ascii_start().starts_with(b"{"));
        let answer = answer.ok_or_else(|| {
            let line = excerpt(String::from_utf8_lossy(&line).trim_end());
            Fault::broke(format!("the parser printed `{line}`, not an object of items and follow; log to stderr"))
        })?;
        self.idle.locked().push(child);
        match answer.error {
            Some(error) => Err(Fault::refused(error)),
            None => Ok(Scraped { items: answer.items.unwrap_or_default(), follow: answer.follow.unwrap_or_default() }),
        }
    }

    /// Closes each child's input, and gives it a moment to finish its own work.
    pub(crate) async fn close(&self) {
        let children = std::mem::take(&mut *self.idle.locked());
        let close = |Child { mut process, input, _group, output: _output }: Child| async move {
            drop(input);
            let _ = timeout(GOODBYE_TIME, process.wait()).await;
            drop((_group, _output));
        };
        futures_util::future::join_all(children.into_iter().map(close)).await;
    }
}

impl Child {
    fn spawn(command: &str) -> std::io::Result<Self> {
        let mut shell = Command::new("sh");
        // In a group of its own it does not hear the Ctrl-C that lets the worker finish its pages.
        shell.arg("-c").arg(command).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = shell.env("PYTHONUNBUFFERED", "1").env("PYTHONIOENCODING", "utf-8").spawn()?;
        let group = Group(process.id().and_then(|id| Pid::from_raw(id as i32)));
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (input, output) = pipes.ok_or_else(|| std::io::Error::other("it has no pipes"))?;
        Ok(Self { process, input, output: BufReader::new(output), _group: group })
    }

    /// A child that has ended is of no use, and a line that it printed unasked would be taken for the next answer.
    fn if_silent(mut self) -> Option<Self> {
        self.output.fill_buf().now_or_never().is_none().then_some(self)
    }

    async fn exchange(&mut self, page: &[u8]) -> Result<Vec<u8>, Fault> {
        let (mut line, mut output) = (Vec::new(), (&mut self.output).take(LONGEST_ANSWER));
        let exchanged = tokio::try_join!(self.input.write_all(page), output.read_until(b'\n', &mut line));
        if exchanged.is_ok() && line.ends_with(b"\n") {
            return Ok(line);
        }
        Err(Fault::broke(match timeout(Duration::from_secs(1), self.process.wait()).await {
            Ok(Ok(status)) => format!("the parser ended before it answered ({status})"),
            _ => format!("the parser closed its output, or printed more than {LONGEST_ANSWER} bytes on one line"),
        }))
    }
}
