//! A program that outlives the command that started it.
//!
//! Its output goes to a log that was locked before it started. The lock lasts exactly as long as the program, so a
//! process id that has passed to another process is never taken for it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

const STOP_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Erlang's `epmd`, which RabbitMQ needs. Left to start by itself, it would never stop.
    PortMapper,
    Broker,
    Redis,
}

impl Program {
    pub const ALL: [Self; 3] = [Self::PortMapper, Self::Broker, Self::Redis];

    pub(super) fn name(self) -> &'static str {
        ["epmd", "rabbitmq-server", "redis-server"][self as usize]
    }
}

pub(super) struct Daemon {
    program: Program,
    log: PathBuf,
    pid: PathBuf,
}

impl Daemon {
    pub(super) fn new(folder: &Path, program: Program) -> Self {
        let file = |extension| folder.join(program.name()).with_extension(extension);
        Self { program, log: file("log"), pid: file("pid") }
    }

    pub(super) fn is_running(&self) -> bool {
        File::open(&self.log).is_ok_and(|log| log.try_lock_shared().is_err())
    }

    pub(super) fn start(&self, (mut command, input): (Command, String)) -> Result<()> {
        let log = File::options().append(true).create(true).open(&self.log)?;
        log.lock()?;
        log.set_len(0)?;
        // In a group of its own it does not hear the Ctrl-C that is meant for the crawl.
        command.process_group(0).stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", self.program.name()))?;
        // It waits for the end of its input, so none runs with half its settings, or with nobody knowing its id.
        let mut stdin = child.stdin.take().context("it has no pipe")?;
        let told = fs::write(&self.pid, child.id().to_string()).and_then(|()| stdin.write_all(input.as_bytes()));
        if told.is_err() {
            child.kill()?;
        }
        std::thread::spawn(move || child.wait());
        told.with_context(|| format!("cannot start {}", self.program.name()))
    }

    pub(super) async fn stop(&self) -> Result<()> {
        if self.signal(|pid| kill_process(pid, Signal::TERM)).await.is_err() { self.kill().await } else { Ok(()) }
    }

    pub(super) async fn kill(&self) -> Result<()> {
        self.signal(|pid| kill_process_group(pid, Signal::KILL)).await
    }

    async fn signal(&self, send: impl Fn(Pid) -> rustix::io::Result<()>) -> Result<()> {
        if !self.is_running() {
            return Ok(());
        }
        let pid = fs::read_to_string(&self.pid).ok().and_then(|pid| Pid::from_raw(pid.parse::<u32>().ok()? as i32));
        let pid =
            pid.with_context(|| format!("{} is missing; stop {} by hand", self.pid.display(), self.program.name()))?;
        send(pid).or_else(|error| if self.is_running() { Err(error) } else { Ok(()) })?;
        let start = Instant::now();
        while self.is_running() {
            if start.elapsed() > STOP_TIME {
                bail!("{} (process {pid}) does not stop", self.program.name());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub(super) fn last_words(&self) -> String {
        let log = String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned();
        let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        format!("Its log, {}, ends:\n{}", self.log.display(), lines[lines.len().saturating_sub(12)..].join("\n"))
    }
}
