//! Finds Chromium, starts it with no way to the network, and sees that it never outlives this process.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::time::Duration;

use leveret_common::text::printable;
use rustix::process::{Pid, WaitOptions, geteuid, waitpgid};
use serde_json::json;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use crate::devtools::{BROWSER, DevTools};

pub const NOT_INSTALLED: &str = "Chromium is not on the PATH; install it (`apt install chromium`, or `brew install \
     --cask google-chrome`), or name it with --browser";

const NAMES: [&str; 6] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

const START_TIME: Duration = Duration::from_secs(60);
const PING_TIME: Duration = Duration::from_secs(10);

/// Chromium reads from descriptor 3 and writes to 4. No process of it gets over 2 GiB, whatever a page allocates.
const LAUNCH: &str = r#"ulimit -d 2097152 2>/dev/null; ulimit -c 0; exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null"#;

/// Its input closes when this process lets go of it or dies, however that happens.
const KEEPER: &str =
    r#"trap '' INT TERM HUP; read -r _; kill -s KILL -- "-$0"; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

/// Whatever is not intercepted goes to a proxy whose name cannot be resolved, even if it is meant for loopback.
const NO_NETWORK: [&str; 6] = [
    "--proxy-server=http://proxy.invalid:1",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
];

const PLAIN: [&str; 24] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--window-size=1280,900",
    "--js-flags=--max-old-space-size=1024",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-sync",
    "--disable-breakpad",
    "--disable-extensions",
    "--disable-default-apps",
    "--disable-component-update",
    "--disable-background-networking",
    "--disable-component-extensions-with-background-pages",
    "--disable-field-trial-config",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-hang-monitor",
    "--password-store=basic",
    "--use-mock-keychain",
    "--mute-audio",
    "--disable-features=BackForwardCache,RenderDocument,ProactivelySwapBrowsingInstance,SpareRendererForSitePerProcess,\
     HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,Translate,MediaRouter,DialMediaRouteProvider,OptimizationHints,\
     PaintHolding,Prerender2,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton",
];

/// The program that `named` means, or with no name the first of the usual ones. It is not run.
pub fn find(named: Option<&Path>) -> Option<PathBuf> {
    match named {
        Some(name) => which::which(name).ok(),
        None => NAMES.iter().find_map(|name| which::which(name).ok()),
    }
}

pub(crate) struct Process {
    pub devtools: DevTools,
    pub version: String,
    /// Chromium, and its keeper.
    children: Option<(Child, Child)>,
}

impl Process {
    /// The error says what Chromium printed last.
    pub(crate) async fn start(program: &Path, user_agent: &str, shows_pictures: bool) -> Result<Self, String> {
        let name = program.display();
        let (mut process, log) = Self::spawn(program, user_agent, shows_pictures)
            .map_err(|error| format!("cannot start {name}: {error}"))?;
        if let Ok(Ok(about)) =
            timeout(START_TIME, process.devtools.call(BROWSER, "Browser.getVersion", json!({}))).await
        {
            process.version = crate::devtools::text(&about["product"]);
            return Ok(process);
        }
        let log = std::fs::read_to_string(log).unwrap_or_default();
        let said = log.lines().find(|line| line.contains("FATAL") || line.contains("sandbox")).or(log.lines().last());
        let said: String = said.unwrap_or("nothing").chars().take(400).collect();
        Err(format!("{name} does not start, and says: {}. Mend that, or name another with --browser", printable(&said)))
    }

    fn spawn(program: &Path, user_agent: &str, shows_pictures: bool) -> io::Result<(Self, PathBuf)> {
        let folder = tempfile::Builder::new().prefix("leveret-browser-").tempdir()?;
        let (log, mut command) = (folder.path().join("log"), Command::new("/bin/sh"));
        command
            .args(["-c", LAUNCH])
            .arg(program)
            .args(NO_NETWORK)
            .args(PLAIN)
            .arg(format!("--user-agent={user_agent}"));
        command.arg(format!("--user-data-dir={}", folder.path().display()));
        command.args((!shows_pictures).then_some("--blink-settings=imagesEnabled=false"));
        if geteuid().is_root() {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                tracing::warn!("Chromium has no sandbox for root, so pages run without; use another user")
            });
            command.arg("--no-sandbox");
        }
        // All that it writes stays in its folder. The path of a socket there must be short.
        command.current_dir(&folder).env("TMPDIR", ".").env("XDG_CONFIG_HOME", folder.path());
        command.env("XDG_CACHE_HOME", folder.path()).env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(std::fs::File::create(&log)?);
        let mut chromium = command.process_group(0).spawn()?;

        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER, &chromium.id().to_string()]).arg(folder.path()).process_group(0);
        let keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let _ = folder.keep();
        let (input, replies) = chromium.stdin.take().zip(chromium.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let devtools = DevTools::new(ChildStdin::from_std(input)?, ChildStdout::from_std(replies)?);
        Ok((Self { devtools, version: String::new(), children: Some((chromium, keeper)) }, log))
    }

    pub(crate) async fn answers(&self) -> bool {
        let ping = self.devtools.call(BROWSER, "Browser.getVersion", json!({}));
        timeout(PING_TIME, ping).await.is_ok_and(|answer| answer.is_ok())
    }

    /// Ends every process of it and reaps them, on a thread of its own.
    pub(crate) fn end(&mut self) -> Option<std::thread::JoinHandle<()>> {
        let (mut chromium, mut keeper) = self.children.take()?;
        let reap = move || {
            let (group, _, _) = (Pid::from_child(&chromium), keeper.wait(), chromium.wait());
            // As a container's first process, this one inherits Chromium's children.
            while waitpgid(group, WaitOptions::empty()).is_ok() {}
        };
        std::thread::Builder::new().spawn(reap).ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
