//! The commands and their arguments.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use leveret_common::settings::{Global, SettingsFile, keys_of, switchable};
use leveret_fetch::SiteOptions;
use leveret_operator::{
    Bounds, ChangesOptions, DashboardOptions, DropOptions, ExportOptions, FailedCommand, RedoOptions,
};
use leveret_producer::{EnqueueOptions, FeedOptions, RecrawlOptions};
use leveret_worker::{PageOptions, Probe, ReplayOptions, WorkerOptions};

use crate::logging::LogOptions;
use crate::remembered::{Remembered, Typed};

const DEFAULT_SETTINGS: &str = "leveret.toml";

/// A distributed crawler that accounts for every URL
#[derive(Parser)]
#[command(name = "leveret", version, max_term_width = 120, args_override_self = true)]
#[command(after_help = "A setting is also a key of leveret.toml (host_rate = 2) and a variable (LEVERET_HOST_RATE=2).")]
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
    #[command(mut_args = for_whole_crawls_only)]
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
    #[command(mut_args = for_whole_crawls_only)]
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
    /// For `crawl` and `scrapy`, every option that the command line and the variables give.
    pub typed: Typed,
    /// Those of them that a later `crawl` may need to resume.
    pub given: Remembered,
    /// What is wrong with the settings file, for a command that goes on without most of it.
    pub flaw: Option<anyhow::Error>,
}

/// The error is a [`clap::Error`] for `--help` and for wrong usage. Any other is about the settings file.
pub(crate) fn parse(arguments: &[OsString]) -> Result<Invocation> {
    let file = load(settings_path(arguments));
    let (command, flaw) = match file.as_ref().map(|file| file.apply(Cli::command())) {
        Ok(Ok(command)) => (command, None),
        Ok(Err(flaw)) => (
            file.as_ref()
                .ok()
                .and_then(|file| file.whereabouts().apply(Cli::command()).ok())
                .unwrap_or_else(Cli::command),
            Some(flaw),
        ),
        Err(_) => (Cli::command(), None),
    };
    // A run's remembered options, or a spider's settings, may turn on a flag that is off so far.
    let is_turned_off = |long: &str| arguments.iter().any(|argument| *argument == *format!("--{long}=false"));
    let allow_false =
        |option: clap::Arg| if option.get_long().is_some_and(is_turned_off) { switchable(option) } else { option };
    let mut command = sources_from_output(command).mut_subcommands(|command| command.mut_args(allow_false));
    let matches = match command.try_get_matches_from_mut(with_bare_render(arguments)) {
        // Help and version must work beside a broken file.
        Err(error) if !error.use_stderr() => return Err(error.into()),
        Err(error) => return Err(file.err().or(flaw).unwrap_or(error.into())),
        Ok(matches) => matches,
    };
    let (cli, file) = (Cli::from_arg_matches(&matches)?, file?);
    if !cli.command.only_steers()
        && let Some(flaw) = flaw
    {
        return Err(flaw);
    }
    let typed = matches
        .subcommand()
        .and_then(|(name, matches)| Some(typed(command.find_subcommand(name)?, matches)))
        .unwrap_or_default();
    let given = Remembered::of(&typed, &keys_of(&EnqueueOptions::augment_args(clap::Command::new(""))));
    Ok(Invocation { cli, file, typed, given, flaw })
}

fn load(path: Option<PathBuf>) -> Result<SettingsFile> {
    let path = path.or_else(|| Path::new(DEFAULT_SETTINGS).exists().then(|| DEFAULT_SETTINGS.into()));
    path.map_or_else(|| Ok(SettingsFile::default()), |path| SettingsFile::load(&path))
}

fn typed(command: &clap::Command, matches: &ArgMatches) -> Typed {
    let given = |option: &clap::Arg| {
        let id = option.get_id().as_str();
        let values =
            matches.try_get_raw(id).ok()?.filter(|_| matches.value_source(id) != Some(ValueSource::DefaultValue))?;
        Some((option.get_long()?.replace('-', "_"), values.map(|value| value.to_string_lossy().into_owned()).collect()))
    };
    command.get_arguments().filter_map(given).collect()
}

/// Reads a crawl's options from what was `typed`, else from `between`, else from the settings file. `between` is what a
/// run has remembered, or what a spider's settings come to.
pub(crate) fn crawl_options(typed: &Typed, mut between: Typed) -> Result<(CrawlOptions, Global, SettingsFile)> {
    between.extend(typed.clone());
    let file = load(between.get("config").and_then(|paths| paths.first()).map(PathBuf::from))?;
    let all = file.apply(Cli::command())?;
    let command =
        all.find_subcommand("crawl").cloned().context("there is no `crawl`")?.args(all.get_arguments()).mut_args(
            |option| match option.get_long().and_then(|long| between.get(&long.replace('-', "_"))) {
                Some(values) => option.env(None).default_values(values),
                None => option,
            },
        );
    let matches = command.try_get_matches_from([""])?;
    Ok((CrawlOptions::from_arg_matches(&matches)?, Global::from_arg_matches(&matches)?, file))
}

pub(crate) fn setting_keys() -> Vec<String> {
    keys_of(&Cli::command())
}

fn for_whole_crawls_only(option: clap::Arg) -> clap::Arg {
    if ["order", "host_budget"].contains(&option.get_id().as_str()) { option.hide(true) } else { option }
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
fn settings_path(arguments: &[OsString]) -> Option<PathBuf> {
    let arguments: Vec<_> = arguments.iter().skip(1).take_while(|argument| *argument != "--").collect();
    let named = arguments.iter().enumerate().rev().find_map(|(index, argument)| match argument.to_str()? {
        "--config" => arguments.get(index + 1).map(PathBuf::from),
        other => other.strip_prefix("--config=").map(PathBuf::from),
    });
    named.or_else(|| std::env::var_os("LEVERET_CONFIG").map(PathBuf::from))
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
        let (reference, mut known) = (
            include_str!("../docs/reference.md"),
            ["--help", "--flag", crate::LIST_SETTINGS].map(str::to_owned).to_vec(),
        );
        let words: Vec<&str> = reference.split(|c: char| !c.is_ascii_lowercase() && c != '-').collect();
        names(&Cli::command(), &mut known);
        let missing: Vec<_> = known.iter().filter(|name| !words.contains(&name.as_str())).collect();
        let is_option = |word: &&&str| word.starts_with("--") && !word.starts_with("---") && word.len() > 2;
        let unknown: Vec<_> =
            words.iter().filter(is_option).filter(|word| !known.contains(&word.to_string())).collect();
        assert!(missing.is_empty() && unknown.is_empty(), "not documented: {missing:?}; not real: {unknown:?}");
    }

    /// Options that may differ between the workers of one crawl, and from one night to the next.
    const OF_A_MACHINE: &str = "allow_private amqp_url browser ca_file client_cert client_key compress concurrency config \
        cookies exec_processes exec_protocol exec_timeout host_give_up interpreter lease_time max_body max_failed max_queued \
        max_retry_after memory_budget min_items on_finish output page_timeout prefetch proxy proxy_mode redis_url retries \
        retry_delay retry_status rotate_size services_ca services_cert services_key settle_time tabs timeout warc";
    /// One worker sets these for the whole fleet, and the others take them over.
    const OF_THE_FLEET: &str = "host_concurrency host_rate limit_by render";
    /// These say what one command is to do.
    const OF_A_COMMAND: &str = "column due duplicates encoding force fresh full idle_timeout json log_format log_level \
        mark_done max_backlog max_interval max_requests min_interval name priority recrawl sitemap threads until_done";

    #[test]
    fn each_option_of_a_crawl_is_in_the_spec_or_is_known_not_to_belong_there() {
        let mut command = Cli::command();
        command.build();
        let spec = serde_json::json!(leveret_worker::Spec::default());
        let others: Vec<_> =
            [OF_A_MACHINE, OF_THE_FLEET, OF_A_COMMAND, "help"].iter().flat_map(|keys| keys.split(' ')).collect();
        for key in keys_of(command.find_subcommand("crawl").unwrap()) {
            let field = match key.as_str() {
                "exec" | "python" => "parser",
                "user_agent" => "header",
                key => key,
            };
            assert!(
                spec.get(field).is_some() != others.contains(&field),
                "put `{key}` into `Spec`, or into one of the lists above"
            );
        }
    }
}
