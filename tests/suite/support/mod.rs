//! What the tests share: a `Rig` with its services, the `Process`es in it, and the `Site` that they crawl.

pub(crate) mod amqp;
pub(crate) mod browser;
pub(crate) mod cluster;
mod machine;
mod process;
pub(crate) mod relay;
mod rig;
mod site;
pub(crate) mod tls;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use process::{Ended, Process};
pub(crate) use rig::Rig;
pub(crate) use site::{Hit, Latch, Reply, Site};

/// Long enough for anything on a slow machine. No test waits this long unless it is failing.
static PATIENCE: LazyLock<Duration> =
    LazyLock::new(|| seconds(std::env::var("TEST_PATIENCE").map_or(240.0, |text| text.parse().unwrap())));
/// Options for tests that are not about politeness.
pub(crate) const FAST: &str = "--allow-private --host-rate 0 --host-concurrency 16 --retry-delay 1s --lease-time 15s";
/// The same for tests that kill workers, and should not wait long for their leases.
pub(crate) const MORTAL: &str = "--allow-private --host-rate 0 --host-concurrency 16 --retry-delay 1s --lease-time 3s";

pub(crate) static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

#[track_caller]
pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if condition() {
            return;
        }
        assert!(start.elapsed() < *PATIENCE, "gave up waiting until {what}");
        // A condition that runs a command must leave the cores to what it waits for.
        let pause = (start.elapsed() / 20).clamp(Duration::from_millis(5), Duration::from_millis(100));
        std::thread::sleep(pause.max((asked.elapsed() * 3).min(Duration::from_secs(1))));
    }
}

pub(crate) fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Goes past the test runner, which hides what a passing test prints.
fn skipped(why: &str) {
    let _ = writeln!(std::io::stderr(), "skipped: {why}");
}

/// The program, if it is installed. Without it the test is skipped, except in CI.
pub(crate) fn tool(name: &str) -> Option<PathBuf> {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{name} is not installed");
        skipped(&format!("{name} is not installed; scripts/test installs it"));
    }
    found
}

/// The same for a file or a folder.
pub(crate) fn is_installed(path: &Path) -> bool {
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "{} is not installed", path.display());
        skipped(&format!("{} is not installed; scripts/test installs it", path.display()));
    }
    path.exists()
}

/// The Python that has the packages of `tests/requirements.txt`.
pub(crate) fn python() -> Option<PathBuf> {
    tool("warcio").map(|warcio| warcio.with_file_name("python"))
}

/// A folder of the public test data beside the repository. A test that needs it is `#[ignore]`d, and `scripts/test`
/// runs those where it is there.
pub(crate) fn shared_data(name: &str) -> PathBuf {
    root().join("../shared/data").join(name)
}

/// A port that nothing listens on, and that neither private services nor outgoing connections take.
pub(crate) fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let next = || {
        7000 + (std::process::id() as u16 % 30 * 100 + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) % 3000
    };
    // The probe only binds. One that listened could live on for a moment in a child that another test is starting.
    let is_free = |port: &u16| {
        let probe = tokio::net::TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        probe.bind(([127, 0, 0, 1], *port).into()).is_ok()
    };
    std::iter::repeat_with(next).find(is_free).unwrap()
}

pub(crate) fn await_port(port: u16) {
    until("a server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// One HTTP exchange on loopback. `head` is the method and the path, and any headers on further lines.
pub(crate) fn http(port: u16, head: &str, body: &str) -> (u16, String) {
    let (request, headers) =
        head.split_once('\n').map_or((head, String::new()), |(line, rest)| (line, rest.replace('\n', "\r\n") + "\r\n"));
    let host = if headers.contains("Host:") { String::new() } else { format!("Host: 127.0.0.1:{port}\r\n") };
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let fixed = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("{request} HTTP/1.1\r\n{host}{headers}{fixed}\r\n\r\n{body}").as_bytes()).unwrap();
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].to_ascii_lowercase().into());
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut answer = String::new();
    stream.take(length.unwrap_or(u64::MAX)).read_to_string(&mut answer).unwrap();
    (head[9..12].parse().unwrap(), answer)
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The text at `key` of each value, sorted.
pub(crate) fn column(values: &[serde_json::Value], key: &str) -> Vec<String> {
    sorted(values.iter().map(|value| value[key].as_str().map_or_else(|| value[key].to_string(), String::from)))
}

pub(crate) fn sorted(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut texts: Vec<String> = texts.into_iter().collect();
    texts.sort();
    texts
}

/// Sets the clock of `command` off by so many seconds.
pub(crate) fn skewed(mut command: std::process::Command, by: i32) -> Option<std::process::Command> {
    let libraries = tool("faketime")?.canonicalize().unwrap().parent()?.with_file_name("lib");
    let mut files =
        std::fs::read_dir(libraries).unwrap().flatten().map(|folder| folder.path().join("faketime/libfaketimeMT.so.1"));
    let library = files.find(|file| file.exists()).expect("faketime has its library");
    command.env("LD_PRELOAD", library).env("FAKETIME", format!("{by:+}")).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    Some(command)
}
