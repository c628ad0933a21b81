//! One process of the user's parser, and the pages that it has been given and has not answered.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret_common::Locked;
use leveret_common::text::excerpt;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const LONGEST_ANSWER: u64 = 64 * 1024 * 1024;

/// A program with its arguments.
pub(super) struct Launch {
    pub words: Vec<String>,
    /// Version 2 of the protocol: it greets, and answers each page by its number.
    pub greets: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Greeting {
    protocol: u32,
    error: Option<String>,
    /// The pages that it takes at once.
    pub concurrency: usize,
    /// It stands for a whole downloader: it gets every answer as bytes, with its cookies, and failed tasks too.
    pub downloads: bool,
    /// Changes with its code.
    pub code: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Answer {
    call: u64,
    /// As text, until it is known to fit into memory.
    pub items: Option<Vec<Box<RawValue>>>,
    pub follow: Option<Vec<Box<RawValue>>>,
    pub error: Option<String>,
    pub also_failed: Option<String>,
    pub declined: bool,
    pub close: Option<String>,
}

/// By their numbers, which are all 0 in version 1. The error is why the process is of no more use.
type Waiting = Result<HashMap<u64, oneshot::Sender<Result<Answer, String>>>, String>;

pub(super) struct Child {
    input: Mutex<Option<mpsc::UnboundedSender<Vec<u8>>>>,
    waiting: Arc<Mutex<Waiting>>,
    has_ended: CancellationToken,
    group: Group,
    _talk: [AbortOnDropHandle<()>; 2],
}

/// Ends the program and whatever it started.
struct Group(Mutex<Option<Pid>>);

impl Group {
    fn kill(&self) {
        self.0.locked().take().map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// `None` at the end of its output, or after a line that is too long.
async fn next_line(output: &mut BufReader<ChildStdout>) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    output.take(LONGEST_ANSWER).read_until(b'\n', &mut line).await.ok()?;
    line.ends_with(b"\n").then_some(line)
}

async fn why_silent(process: &mut tokio::process::Child) -> String {
    match timeout(Duration::from_secs(1), process.wait()).await {
        Ok(Ok(status)) => format!("the parser ended before it answered ({status})"),
        _ => format!("the parser closed its output, or printed more than {LONGEST_ANSWER} bytes on one line"),
    }
}

fn give_up(waiting: &Mutex<Waiting>, cause: String) {
    let waiting = &mut *waiting.locked();
    if let Ok(callers) = waiting {
        callers.drain().for_each(|(_, caller)| _ = caller.send(Err(cause.clone())));
        *waiting = Err(cause);
    }
}

impl Launch {
    /// Returns the process, and its first line if it greets.
    pub(super) async fn spawn(
        &self,
        patience: Duration,
    ) -> Result<(tokio::process::Child, BufReader<ChildStdout>, Vec<u8>), String> {
        let mut command = Command::new(&self.words[0]);
        // In a group of its own it does not hear the Ctrl-C that lets the worker finish its pages.
        command.args(&self.words[1..]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let process = command.env("PYTHONUNBUFFERED", "1").env("PYTHONIOENCODING", "utf-8").spawn();
        let mut process = process.map_err(|error| format!("cannot start {}: {error}", self.words[0]))?;
        let mut output = BufReader::new(process.stdout.take().ok_or("it has no pipes")?);
        if !self.greets {
            return Ok((process, output, Vec::new()));
        }
        let late =
            |_| format!("the parser did not start within {}; see --exec-timeout", humantime::format_duration(patience));
        let Some(line) = timeout(patience, next_line(&mut output)).await.map_err(late)? else {
            let is_python = self.words.iter().any(|word| word.starts_with("leveret._"));
            let hint = format!("; `pip install` Leveret's wheel for {}, or see --interpreter", self.words[0]);
            return Err(why_silent(&mut process).await + if is_python { &hint } else { "" });
        };
        match serde_json::from_slice(&line) {
            Ok(Greeting { error: Some(error), .. }) => Err(error),
            Ok(Greeting { protocol: 2, .. }) => Ok((process, output, line)),
            _ => Err(format!(
                "the parser began with `{}`, not {{\"protocol\": 2}}",
                excerpt(String::from_utf8_lossy(&line).trim())
            )),
        }
    }
}

impl Child {
    pub(super) async fn start(launch: &Launch, patience: Duration) -> Result<(Self, Greeting), String> {
        let (mut process, mut output, greeting) = launch.spawn(patience).await?;
        let group = Group(process.id().and_then(|id| Pid::from_raw(id as i32)).into());
        let (mut stdin, (input, mut messages)) =
            (process.stdin.take().ok_or("it has no pipes")?, mpsc::unbounded_channel::<Vec<u8>>());
        let write = async move {
            while let Some(message) = messages.recv().await
                && stdin.write_all(&message).await.is_ok()
            {}
        };
        let (waiting, has_ended) = (Arc::new(Mutex::new(Ok(HashMap::new()))), CancellationToken::new());
        let (callers, ended): (Arc<Mutex<Waiting>>, _) = (waiting.clone(), has_ended.clone());
        let read = async move {
            while let Some(line) = next_line(&mut output).await {
                let answer =
                    serde_json::from_slice::<Answer>(&line).ok().filter(|_| line.trim_ascii_start().starts_with(b"{"));
                // A line that nobody has asked for would be taken for the next answer.
                match answer.and_then(|answer| Some((callers.locked().as_mut().ok()?.remove(&answer.call)?, answer))) {
                    Some((caller, answer)) => _ = caller.send(Ok(answer)),
                    None => {
                        let line = excerpt(String::from_utf8_lossy(&line).trim_end());
                        give_up(
                            &callers,
                            format!("the parser printed `{line}`, not an object of items and follow; log to stderr"),
                        );
                    }
                }
            }
            give_up(&callers, why_silent(&mut process).await);
            let _ = process.wait().await;
            ended.cancel();
        };
        let _talk = [tokio::spawn(write), tokio::spawn(read)].map(AbortOnDropHandle::new);
        let child = Self { input: Some(input).into(), waiting, has_ended, group, _talk };
        Ok((child, serde_json::from_slice(&greeting).unwrap_or_default()))
    }

    /// Why it is of no more use, if it is not.
    pub(super) fn flaw(&self) -> Option<String> {
        self.waiting.locked().as_ref().err().cloned()
    }

    pub(super) async fn ended(&self) {
        self.has_ended.cancelled().await;
    }

    /// A process that does anything but answer is killed, and that fails every page that it has.
    pub(super) async fn ask(&self, call: u64, message: Vec<u8>, deadline: Duration) -> Result<Answer, String> {
        let (caller, answer) = oneshot::channel();
        self.waiting.locked().as_mut().map_err(|cause| cause.clone())?.insert(call, caller);
        self.input.locked().as_ref().map(|input| input.send(message));
        let late = || {
            format!(
                "the parser gave no line within {}; does it flush? See --exec-timeout",
                humantime::format_duration(deadline)
            )
        };
        timeout(deadline, answer).await.ok().and_then(Result::ok).unwrap_or_else(|| Err(late())).inspect_err(|cause| {
            give_up(&self.waiting, cause.clone());
            self.group.kill();
        })
    }

    /// Closes its input after `last`, and gives it time to finish its own work.
    pub(super) async fn close(&self, last: Vec<u8>, patience: Duration) {
        self.input.locked().take().map(|input| input.send(last));
        let _ = timeout(patience, self.ended()).await;
    }
}
