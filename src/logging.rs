//! Logs, which go to stderr.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct LogOptions {
    /// The form of the log
    #[arg(long, global = true, default_value = "text", value_name = "FORM")]
    log_format: LogFormat,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

/// Libraries are not heard at any level, because lapin's and hyper's messages can hold credentials.
pub(crate) fn start(options: &LogOptions) {
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let is_terminal = std::io::stderr().is_terminal();
    let layer = match options.log_format {
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
        LogFormat::Text if is_terminal => layer.without_time().boxed(),
        LogFormat::Text => layer.with_ansi(false).boxed(),
    };
    // A program that embeds Leveret may have set up its own log.
    let _ = tracing_subscriber::registry()
        .with(layer.with_filter(Targets::new().with_target("leveret", options.log_level)))
        .try_init();
}
