//! A child process whose output goes to files, and that is killed when it is dropped.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::until;

pub(crate) struct Process {
    child: Child,
    name: String,
    out: NamedTempFile,
    log: NamedTempFile,
}

#[derive(Debug)]
pub(crate) struct Ended {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub out: String,
    pub log: String,
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let (out, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.process_group(0).stdin(Stdio::piped()).stdout(out.reopen().unwrap()).stderr(log.reopen().unwrap());
        Self { child: command.spawn().unwrap(), name: format!("{:?}", command.get_args()), out, log }
    }

    pub(crate) fn write(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn log(&self) -> String {
        read(&self.log)
    }

    #[track_caller]
    pub(crate) fn await_log(&mut self, text: &str) {
        until(&format!("the log says {text:?}"), || {
            let was_running = self.is_running();
            self.log().contains(text) || !was_running && panic!("it ended without saying {text:?}")
        });
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The most memory that it has had, in megabytes.
    pub(crate) fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() * 1024
            / 1_000_000
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Those that run the program `name`.
    pub(crate) fn children(&self, name: &str) -> Vec<Pid> {
        let child = |entry: std::fs::DirEntry| {
            let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
            let (id, rest) = stat.split_once(&format!(" ({name}) "))?;
            (rest.split(' ').nth(1)? == self.child.id().to_string()).then(|| Pid::from_raw(id.parse().ok()?))?
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
    }

    pub(crate) fn kill_children(&self, name: &str) {
        self.children(name).into_iter().for_each(|child| _ = kill_process(child, Signal::KILL));
    }

    /// Closes its input and waits for its end.
    #[track_caller]
    pub(crate) fn wait(mut self) -> Ended {
        self.child.stdin = None;
        until(&format!("{} ends", self.name), || !self.is_running());
        Ended { code: self.child.wait().unwrap().code(), out: read(&self.out), log: self.log() }
    }

    #[track_caller]
    pub(crate) fn terminate(self) -> Ended {
        self.signal(Signal::TERM);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            println!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(12)..].join("\n"));
        }
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.log);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.log.contains(text) || self.out.contains(text), "no {text:?} in:\n{}\n{}", self.out, self.log);
        self
    }

    /// It ended well, and its last line gives this reason.
    #[track_caller]
    pub(crate) fn because(self, reason: &str) -> Self {
        let last = self.log.lines().last().unwrap_or_default();
        assert!(last.contains(&format!("reason={reason} ")), "{}", self.log);
        self.expect(0)
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}
