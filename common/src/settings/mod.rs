//! The settings: the options that every command takes, and the file `leveret.toml`.

mod file;
mod keys;
pub mod values;

use std::path::PathBuf;
use std::time::Duration;

pub use file::SettingsFile;
pub use keys::{keys_of, switchable};

/// The options that say which crawl is meant, and where it lives.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// RabbitMQ; several nodes with commas between [default: the private one, or localhost]
    #[arg(long, global = true, env = "AMQP_URL", hide_env_values = true, value_name = "URL")]
    pub amqp_url: Option<String>,
    /// Redis, or redis+sentinel://HOST,HOST/MASTER [default: the private one, or localhost]
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    pub redis_url: Option<String>,
    /// A PEM file of the authority that signed the certificates of RabbitMQ and Redis
    #[arg(long, global = true, value_name = "FILE")]
    pub services_ca: Option<PathBuf>,
    /// A PEM file of the certificate that RabbitMQ and Redis ask their clients for
    #[arg(long, global = true, value_name = "FILE")]
    pub services_cert: Option<PathBuf>,
    /// Its private key, if that is in a file of its own
    #[arg(long, global = true, value_name = "FILE")]
    pub services_key: Option<PathBuf>,
    /// The crawl, where several share the services
    #[arg(long, global = true, value_parser = values::name)]
    pub name: Option<String>,
    /// The settings file [default: leveret.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Parameters of the query or the path that dedupe ignores, such as 'utm_*'
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    pub ignore_param: Vec<String>,
    /// How long the queues must stay empty to count as finished when the ledger cannot tell
    #[arg(long, global = true, default_value = "180s", value_name = "TIME", value_parser = values::duration)]
    pub settle_time: Duration,
    /// Print JSON: one object, or one a line for a list
    #[arg(long, global = true)]
    pub json: bool,
}
