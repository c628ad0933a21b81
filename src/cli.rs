//! The commands and their arguments.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use leveret_common::settings::{Global, SettingsFile, SiteOptions};
use leveret_operator::{
    Bounds, ChangesOptions, DashboardOptions, DropOptions, ExportOptions, FailedCommand, RedoOptions,
};
use leveret_producer::{EnqueueOptions, FeedOptions, RecrawlOptions};
use leveret_worker::{PageOptions, Probe, ReplayOptions, WorkerOptions};

use crate::logging::LogOptions;
use crate::remembered::Remembered;

const DEFAULT_SETTINGS: &str = "leveret.toml";

/// A distributed crawler that accounts for every URL
#[derive(Parser)]
#[command(name = "leveret", version, max_term_width = 120, args_override_self = true)]
#[command(
    after_help = "Every option is also a key of leveret.toml (host_rate = 2) and a variable (LEVERET_HOST_RATE=2)."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
    #[command(flatten)]
    pub log: LogOptions,
    /// Threads for I/O. With a worker for each core, 1 is quickest [default: the number of cores, or 1 for enqueue]
    #[arg(long, global = true, value_name = "N", help_heading = "Options of every command")]
    pub threads: Option<std::num::NonZeroU8>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Enqueue, work until finished, and print a summary; with no seed, resume
    Crawl {
        /// A file, a URL, or - for stdin
        #[arg(value_name = "SEED")]
        seeds: Vec<String>,
        #[command(flatten)]
        options: CrawlOptions,
    },
    /// Crawl with a Scrapy spider; run again, or on more machines, it joins the same crawl
    Scrapy {
        /// The name of a spider of this folder's project, or a .py file
        spider: String,
        /// An argument for the spider; repeat it for more
        #[arg(short = 'a', value_name = "NAME=VALUE", value_parser = pair)]
        arguments: Vec<(String, String)>,
        /// A setting of Scrapy's; repeat it for more
        #[arg(short = 's', value_name = "SETTING=VALUE", value_parser = pair)]
        settings: Vec<(String, String)>,
        #[command(flatten)]
        options: CrawlOptions,
    },
    /// Add seeds to the crawl
    Enqueue {
        /// A file, a URL, or - for stdin
        #[arg(value_name = "SEED", required = true)]
        seeds: Vec<String>,
        #[command(flatten)]
        enqueue: EnqueueOptions,
        #[command(flatten)]
        site: SiteOptions,
    },
    /// Start the next run from earlier results, asking each site only for what has changed
    Recrawl {
        /// Folders of results, single files, or s3://BUCKET/PREFIX
        #[arg(value_name = "SOURCE", default_value = "results")]
        sources: Vec<String>,
        /// A file, a URL, or - for stdin, with further seeds; repeat it for more
        #[arg(long, value_name = "SEED")]
        seed: Vec<String>,
        #[command(flatten)]
        again: RecrawlOptions,
        #[command(flatten)]
        enqueue: EnqueueOptions,
        #[command(flatten)]
        site: SiteOptions,
    },
    /// List the rows that were added, changed and removed between two runs
    Changes(ChangesOptions),
    /// Run today's rules or parser on stored bodies or WARC files, with no network and no services
    Replay(ReplayOptions),
    /// Run one worker; start as many as you like
    Worker {
        #[command(flatten)]
        worker: WorkerOptions,
        #[command(flatten)]
        site: SiteOptions,
        #[command(flatten)]
        bounds: Bounds,
    },
    /// Show counts, rate, time left and workers
    Status {
        /// Show it again every two seconds
        #[arg(long)]
        watch: bool,
    },
    /// Review the dead letters
    #[command(subcommand)]
    Failed(FailedCommand),
    /// Write the newest record of each task, or its items, as JSON, CSV, Parquet, SQLite or Markdown
    Export(ExportOptions),
    /// List the runs in the results, with their counts
    Runs {
        /// Folders of results, single files, or s3://BUCKET/PREFIX
        #[arg(value_name = "SOURCE", default_value = "results")]
        sources: Vec<String>,
    },
    /// Fetch recorded pages again in this run, with their label, meta and depth
    Redo(RedoOptions),
    /// Check that every task of the run is in the results, in failed_urls, or still to come
    Audit {
        /// Folders of results, single files, or s3://BUCKET/PREFIX
        #[arg(value_name = "SOURCE", default_value = "results")]
        sources: Vec<String>,
    },
    /// Check the services and this machine for all that a crawl with these options needs
    Doctor {
        #[command(flatten)]
        worker: WorkerOptions,
        #[command(flatten)]
        site: SiteOptions,
    },
    /// Show what is waiting, by URL pattern, priority and host; or drop some of it
    Queue {
        #[command(subcommand)]
        command: Option<QueueCommand>,
    },
    /// Fetch one page, and print its record and the links that it would follow
    Try {
        /// A URL, a task in JSON, or a saved page
        #[arg(value_name = "URL")]
        task: String,
        /// The label that picks the rules for this page
        #[arg(long)]
        label: Option<String>,
        /// Where a saved page came from, for its links and the rules' `match`: a URL, or a task in JSON
        #[arg(long, value_name = "URL")]
        url: Option<String>,
        #[command(flatten)]
        probe: Probe,
        #[command(flatten)]
        page: PageOptions,
        #[command(flatten)]
        site: SiteOptions,
    },
    /// Show a URL's state and its failed attempts
    History {
        /// A URL, or a task in JSON
        #[arg(value_name = "URL")]
        task: String,
    },
    /// Let URLs be fetched again in this run
    Forget {
        /// A URL, or - for one on each line of stdin
        #[arg(value_name = "URL", required = true)]
        tasks: Vec<String>,
    },
    /// Make every worker stop taking tasks, until `resume`
    Pause,
    /// End a pause
    Resume,
    /// Make every worker finish what is in flight and exit
    Stop,
    /// Move start URLs from a scrapy-redis key into the crawl, as they come
    Feed(FeedOptions),
    /// Run the schedule in the settings file
    Beat {
        /// Where a scheduled recrawl finds the results
        #[arg(value_name = "SOURCE", default_value = "results")]
        sources: Vec<String>,
        #[command(flatten)]
        again: RecrawlOptions,
        #[command(flatten)]
        enqueue: EnqueueOptions,
        #[command(flatten)]
        site: SiteOptions,
    },
    /// Serve the web page, /metrics and /healthz
    Dashboard(DashboardOptions),
    /// Start a private RabbitMQ and Redis in .leveret/, and leave them running
    Up,
    /// Stop the private RabbitMQ and Redis; their data stays
    Down,
    /// Erase the crawl's queues, dead letters and ledger, never its results
    Reset {
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct CrawlOptions {
    /// Start the next run with the pages in --output too, and ask each site only for what has changed
    #[arg(long, help_heading = "Crawling again")]
    pub recrawl: bool,
    #[command(flatten)]
    pub again: RecrawlOptions,
    #[command(flatten)]
    pub enqueue: EnqueueOptions,
    #[command(flatten)]
    pub worker: WorkerOptions,
    #[command(flatten)]
    pub site: SiteOptions,
    #[command(flatten)]
    pub bounds: Bounds,
}

#[derive(Subcommand)]
pub(crate) enum QueueCommand {
    /// End waiting tasks as skipped, and follow no such link for the rest of the run
    Drop(DropOptions),
}

/// A command line, and what it was understood with.
pub(crate) struct Invocation {
    pub cli: Cli,
    pub file: SettingsFile,
    pub arguments: Vec<OsString>,
    /// For `crawl`, the options that a later one may need to resume.
    pub given: Remembered,
    /// What is wrong with the settings file, for a command that goes on without most of it.
    pub flaw: Option<anyhow::Error>,
}

/// The error is a [`clap::Error`] for `--help` and for wrong usage. Any other is about the settings file.
pub(crate) fn parse(arguments: &[OsString], recalled: &Remembered) -> Result<Invocation> {
    let path = settings_path(arguments, recalled);
    let file = path.map_or_else(|| Ok(SettingsFile::default()), |path| SettingsFile::load(&path));
    // Help and version must work beside a broken file.
    let help =
        || Cli::command().try_get_matches_from(with_bare_render(arguments)).err().filter(|error| !error.use_stderr());
    let file = file.map_err(|error| help().map_or(error, Into::into))?;
    match parse_with(arguments, file.clone(), recalled) {
        Err(flaw) if !flaw.is::<clap::Error>() => match parse_with(arguments, file.whereabouts(), recalled) {
            Ok(invocation) if invocation.cli.command.only_steers() => Ok(Invocation { flaw: Some(flaw), ..invocation }),
            _ => Err(help().map_or(flaw, Into::into)),
        },
        parsed => parsed,
    }
}

fn parse_with(arguments: &[OsString], file: SettingsFile, recalled: &Remembered) -> Result<Invocation> {
    let mut command = sources_from_output(file.apply(Cli::command(), &recalled.options)?);
    let matches = command.try_get_matches_from_mut(with_bare_render(arguments))?;
    let crawl = command.find_subcommand("crawl").zip(matches.subcommand_matches("crawl"));
    let of_seeds = EnqueueOptions::augment_args(clap::Command::new("seeds"));
    let given = crawl.map(|(crawl, matches)| Remembered::given(crawl, matches, &of_seeds)).unwrap_or_default();
    Ok(Invocation { cli: Cli::from_arg_matches(&matches)?, file, arguments: arguments.to_vec(), given, flaw: None })
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

/// The parser's own optional values would take the URL in `--render URL` for one.
fn with_bare_render(arguments: &[OsString]) -> Vec<OsString> {
    let is_word = |next: &OsString| next.as_encoded_bytes().iter().all(u8::is_ascii_alphabetic);
    let whole = |(index, argument): (usize, &OsString)| match argument == "--render"
        && !arguments.get(index + 1).is_some_and(is_word)
    {
        true => "--render=always".into(),
        false => argument.clone(),
    };
    arguments.iter().enumerate().map(whole).collect()
}

impl Command {
    /// It needs to know only which crawl is meant, and may be wanted in a hurry.
    fn only_steers(&self) -> bool {
        matches!(self, Self::Status { .. } | Self::Pause | Self::Resume | Self::Stop | Self::Down | Self::Queue { .. })
    }
}

/// With no source, results are read where the settings send the workers' records.
fn sources_from_output(command: clap::Command) -> clap::Command {
    let output = command
        .find_subcommand("worker")
        .and_then(|worker| worker.get_arguments().find(|one| one.get_id() == "output"));
    let from_file = output.and_then(|output| output.get_default_values().first()?.to_str().map(String::from));
    let place = std::env::var("LEVERET_OUTPUT").ok().or(from_file);
    match place.filter(|place| place != "-" && place != "amqp" && !place.starts_with("redis:")) {
        Some(place) => ["export", "audit", "runs", "redo", "recrawl", "changes", "replay", "beat"].into_iter().fold(
            command,
            |command, name| {
                command.mut_subcommand(name, |reader| reader.mut_arg("sources", |one| one.default_value(place.clone())))
            },
        ),
        None => command,
    }
}

/// The file supplies the defaults that the arguments are parsed with, so its name is looked for first.
fn settings_path(arguments: &[OsString], recalled: &Remembered) -> Option<PathBuf> {
    let arguments: Vec<_> = arguments.iter().skip(1).take_while(|argument| *argument != "--").collect();
    let named = arguments.iter().enumerate().rev().find_map(|(index, argument)| match argument.to_str()? {
        "--config" => arguments.get(index + 1).map(PathBuf::from),
        other => other.strip_prefix("--config=").map(PathBuf::from),
    });
    let earlier = || recalled.options.get("config")?.first().map(PathBuf::from);
    let standard = || Path::new(DEFAULT_SETTINGS).exists().then(|| DEFAULT_SETTINGS.into());
    named.or_else(|| std::env::var_os("LEVERET_CONFIG").map(PathBuf::from)).or_else(earlier).or_else(standard)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(command: &clap::Command, found: &mut Vec<String>) {
        found.extend(command.get_arguments().filter_map(|option| Some(format!("--{}", option.get_long()?))));
        for command in command.get_subcommands() {
            found.push(command.get_name().to_owned());
            names(command, found);
        }
    }

    #[test]
    fn the_reference_and_the_help_name_the_same_commands_and_options() {
        Cli::command().debug_assert();
        let (reference, mut known) =
            (include_str!("../docs/reference.md"), vec!["--help".to_owned(), "--flag".to_owned()]);
        let words: Vec<&str> = reference.split(|c: char| !c.is_ascii_lowercase() && c != '-').collect();
        names(&Cli::command(), &mut known);
        let missing: Vec<_> = known.iter().filter(|name| !words.contains(&name.as_str())).collect();
        let is_option = |word: &&&str| word.starts_with("--") && !word.starts_with("---") && word.len() > 2;
        let unknown: Vec<_> =
            words.iter().filter(is_option).filter(|word| !known.contains(&word.to_string())).collect();
        assert!(missing.is_empty() && unknown.is_empty(), "not documented: {missing:?}; not real: {unknown:?}");
    }
}
