//! The options for reaching sites, which pages and sitemaps share.

use std::path::PathBuf;
use std::time::Duration;

use leveret_common::settings::values;
use leveret_common::task::Render;

use crate::guard::Guard;

pub(crate) const USER_AGENT: &str = concat!("leveret/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProxyMode {
    /// The next proxy for each request
    Rotate,
    /// The same proxy for all of a host's requests
    Sticky,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Reaching sites")]
pub struct SiteOptions {
    /// Allow loopback, private and other non-public addresses: all of them, or these ranges
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "CIDR,…")]
    #[arg(value_parser = Guard::parse)]
    pub allow_private: Option<Guard>,
    /// The User-Agent header; robots.txt is read for its name, and for `leveret`
    #[arg(long, default_value = USER_AGENT, value_name = "TEXT")]
    #[arg(value_parser = values::header_value)]
    pub user_agent: String,
    /// The deadline of a whole request
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = values::some_time)]
    pub timeout: Duration,
    /// Requests a second to one host, across all workers; 0 is no limit [default: 4]
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    pub host_rate: Option<f64>,
    /// An http, https, socks5 or socks5h proxy; repeat it for a list
    #[arg(long, value_name = "URL")]
    pub proxy: Vec<String>,
    /// How a list of proxies is used
    #[arg(long, default_value = "rotate", value_name = "MODE")]
    pub proxy_mode: ProxyMode,
    /// A header for the seeds' sites; repeat it for more. Other hosts get it only if it can hold no secret
    #[arg(long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// Keep the cookies that sites set, for the whole fleet; a login does so for its host in any case
    #[arg(long)]
    pub cookie_jar: bool,
    /// Start the jar from a browser's cookies.txt
    #[arg(long, value_name = "FILE")]
    pub cookies: Option<PathBuf>,
    /// A PEM file of a certificate for the seeds' sites; a host's table can have its own
    #[arg(long, value_name = "FILE")]
    pub client_cert: Option<PathBuf>,
    /// Its private key, if that is in a file of its own
    #[arg(long, value_name = "FILE")]
    pub client_key: Option<PathBuf>,
    /// A PEM file of further authorities to trust for sites
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// Which pages are run in a browser, across all workers; with no value, always
    #[arg(long, default_value = "never", value_name = "WHEN")]
    pub render: Render,

    /// The browser's program [default: chromium or google-chrome on the PATH]
    #[arg(long, value_name = "PATH")]
    pub browser: Option<PathBuf>,

    /// Pages that a worker renders at once, each in about 100 MB; with 0 it leaves them to other workers
    #[arg(long, default_value_t = 8, value_name = "N")]
    pub tabs: u16,
}

impl SiteOptions {
    /// The time between two requests that do not pass the gate. `rate` is that of the host's table.
    pub fn pause(&self, rate: Option<f64>) -> Duration {
        Duration::try_from_secs_f64(1.0 / rate.or(self.host_rate).unwrap_or(leveret_common::store::DEFAULT_HOST_RATE))
            .unwrap_or_default()
    }

    pub(crate) fn guard(&self) -> Guard {
        self.allow_private.clone().unwrap_or_default()
    }
}
