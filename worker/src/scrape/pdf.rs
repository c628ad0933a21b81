//! The text of a PDF, from poppler's `pdftotext`.

use std::io::ErrorKind;
use std::process::Stdio;

use leveret_common::record::{Failure, Reason};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::cpu;
use crate::stop::Stop;
use leveret_extract::page::Limits;

pub(super) fn is_pdf(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-")
}

pub(super) async fn text(pdf: &[u8], limits: Limits) -> Result<String, Stop> {
    let (_core, mut command) = (cpu::core().await, Command::new("pdftotext"));
    command.args(["-q", "-enc", "UTF-8", "-", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let unread = |why: &str| {
        Err(Stop::for_good(Failure::new(Reason::Unreadable, format!("the PDF's text cannot be read: {why}"))))
    };
    // In a group of its own, it does not get the Ctrl-C that lets the worker finish this task.
    let mut child = match command.process_group(0).kill_on_drop(true).spawn() {
        Ok(child) => child,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return unread("install `pdftotext`, which is part of poppler-utils");
        }
        Err(error) => return Err(Stop::Local(format!("cannot run pdftotext: {error}"))),
    };
    let (input, output, most, mut text) = (child.stdin.take(), child.stdout.take(), limits.listed_bytes(), Vec::new());
    let write = async { input?.write_all(pdf).await.ok() };
    let read = async { output?.take(most as u64 + 1).read_to_end(&mut text).await.ok() };
    let run = async {
        tokio::join!(write, read);
        child.wait().await.is_ok_and(|status| status.success())
    };
    let failure = match tokio::time::timeout(limits.time, run).await {
        Err(_) => {
            let time = humantime::format_duration(limits.time);
            Failure::new(Reason::TooSlow, format!("pdftotext took over {time} on this PDF; raise --page-timeout"))
        }
        _ if text.len() > most => Failure::new(
            Reason::TooLarge,
            format!("the PDF has over {} MiB of text; raise --memory-budget", most >> 20),
        ),
        Ok(true) => return Ok(String::from_utf8_lossy(&text).replace('\u{c}', "\n").trim().to_owned()),
        Ok(false) => return unread("it is damaged or has a password"),
    };
    Err(Stop::for_good(failure))
}
