//! A worker's own options. Those that decide what a crawl gives are in the `Spec`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use leveret_common::settings::values;
use leveret_common::store::LimitBy;

use crate::spec::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

/// How one page is fetched and read. `leveret try` takes these too.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Fetching and reading pages")]
pub struct PageOptions {
    #[command(flatten)]
    pub spec: Spec,

    /// The processor time that the rules may take over one page
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = values::some_time)]
    pub(crate) page_timeout: Duration,
    /// Memory for pages that are being read, and for their records and links; other pages wait in temporary files
    #[arg(long, default_value = "256MiB", value_name = "SIZE", value_parser = values::size)]
    pub(crate) memory_budget: u64,
    /// The most decoded bytes of one response
    #[arg(long, default_value = "32MiB", value_name = "SIZE", value_parser = values::size)]
    pub(crate) max_body: u64,
    /// Your own parser: a command that reads a page as one JSON line, and answers with one
    #[arg(long, value_name = "CMD")]
    pub(crate) exec: Option<String>,
    /// The version of the protocol that the command of --exec speaks
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u8).range(1..=2))]
    pub(crate) exec_protocol: u8,

    /// Your own parser in Python: a module or a file, and its function for pages that no label picks one for
    #[arg(long, value_name = "MODULE[:FUNCTION]")]
    pub(crate) python: Option<String>,

    /// The Python that runs it, or a spider [default: the one beside this command, or python3]
    #[arg(long, value_name = "PATH")]
    pub(crate) interpreter: Option<PathBuf>,

    /// For `leveret scrapy`: how the spider is started.
    #[arg(skip)]
    pub spider: Option<String>,

    /// Copies of the parser to run [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub(crate) exec_processes: Option<u16>,
    /// How long your parser may take over one page
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = values::some_time)]
    pub(crate) exec_timeout: Duration,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Working")]
pub struct WorkerOptions {
    /// Where records go: a folder, -, amqp, redis:KEY or s3://BUCKET/PREFIX
    #[arg(long, default_value = "results", value_name = "PLACE")]
    pub output: String,
    /// How result files and S3 objects are compressed
    #[arg(long, default_value = "none", value_name = "HOW")]
    pub(crate) compress: Compression,
    /// Start a new result or WARC file at this size
    #[arg(long, default_value = "256MiB", value_name = "SIZE", value_parser = values::size)]
    pub(crate) rotate_size: u64,
    /// Also write WARC 1.1 files to this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) warc: Option<PathBuf>,
    /// Store bodies that are not HTML as files named by their hash, in a folder or s3://BUCKET/PREFIX
    #[arg(long, value_name = "PLACE")]
    pub(crate) files: Option<String>,
    /// Requests in flight. Too few idle on slow sites; too many cost memory and sockets
    #[arg(long, default_value_t = 256, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub(crate) concurrency: u16,
    /// Unacked deliveries for each priority. Too few let busy hosts hide the others [default: 4 times --concurrency, and 256 or more]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub(crate) prefetch: Option<u16>,
    /// The most tasks that links may fill the queues with. Further links wait in packs, which cost the broker far less
    #[arg(long, default_value_t = 50_000, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(crate) max_queued: u64,
    /// Requests at once to one host, across all workers; 0 is no limit [default: 4]
    #[arg(long, value_name = "N")]
    pub(crate) host_concurrency: Option<u32>,
    /// What shares one rate and concurrency, across all workers [default: host]
    #[arg(long, value_name = "WHAT")]
    pub(crate) limit_by: Option<LimitBy>,
    /// After this long with nothing but failures, a host's tasks are dead-lettered
    #[arg(long, default_value = "10m", value_name = "TIME", value_parser = values::some_time)]
    pub(crate) host_give_up: Duration,
    /// Tries after the first
    #[arg(long, default_value_t = 4, value_name = "N")]
    pub(crate) retries: u32,
    /// The delay before the first retry, which then doubles, with jitter
    #[arg(long, default_value = "2s", value_name = "TIME", value_parser = values::duration)]
    pub(crate) retry_delay: Duration,
    /// More statuses that mean "slow down and try again", such as 403
    #[arg(long, value_delimiter = ',', value_name = "STATUS", value_parser = value_parser!(u16).range(200..=999))]
    pub(crate) retry_status: Vec<u16>,
    /// The longest Retry-After that is honoured in full
    #[arg(long, default_value = "1h", value_name = "TIME", value_parser = values::duration)]
    pub(crate) max_retry_after: Duration,
    /// Exit when the crawl has finished
    #[arg(long)]
    pub until_done: bool,
    /// A command that one worker runs when the crawl has finished, with the summary as JSON on its input
    #[arg(long, value_name = "CMD")]
    pub on_finish: Option<String>,

    /// Exit when the whole crawl has had nothing to do for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub idle_timeout: Option<Duration>,
    /// Exit after this many requests, not counting those for robots.txt
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(crate) max_requests: Option<u64>,
    /// Join even if the live fleet follows other rules, and make these the fleet's
    #[arg(long)]
    pub change_rules: bool,
    /// How long a dead worker's leases and slots last. Too short, and a stalled worker's tasks are done twice
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = lease_time)]
    pub(crate) lease_time: Duration,
    #[command(flatten)]
    pub page: PageOptions,
}

impl WorkerOptions {
    pub(crate) fn prefetch(&self) -> u16 {
        self.prefetch.unwrap_or(self.concurrency.saturating_mul(4).max(256))
    }
}

fn lease_time(text: &str) -> Result<Duration, String> {
    let time = values::duration(text)?;
    if (2..=15).contains(&time.as_secs()) { Ok(time) } else { Err("expected a time from 2s to 15s".to_owned()) }
}
