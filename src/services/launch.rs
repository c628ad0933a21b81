//! Finds the installed programs, and writes their configuration.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::state::State;
use super::{Program, broker_home};

/// Debian and Fedora put a wrapper on PATH that switches user, and the real scripts here.
const REAL_SCRIPTS: &str = "/usr/lib/rabbitmq/bin";

pub(super) fn locate(program: Program) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/usr/local/sbin"].map(PathBuf::from));
    let real = |folder: PathBuf| {
        let wraps = program == Program::Broker
            && ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].iter().any(|one| folder == Path::new(one));
        if wraps && Path::new(REAL_SCRIPTS).is_dir() { REAL_SCRIPTS.into() } else { folder }
    };
    let found = folders.map(|folder| real(folder).join(program.name())).find(|file| file.is_file());
    found.with_context(|| {
        format!(
            "{} is not installed; install RabbitMQ and Redis (on Debian, `apt-get install rabbitmq-server \
             redis-server`; with Homebrew, `brew install rabbitmq redis`), or set AMQP_URL and REDIS_URL",
            program.name()
        )
    })
}

/// Writes the program's configuration, and returns the command that runs it in the foreground, with its input.
/// A file `rabbitmq.local.conf` or `redis.local.conf` in the folder is read after ours, and so wins.
pub(super) fn prepare(program: Program, path: &Path, folder: &Path, state: &State) -> Result<(Command, String)> {
    let (mut command, mut input) = (Command::new(path), String::new());
    let local = |name: &str| fs::read_to_string(folder.join(name)).unwrap_or_default();
    match program {
        Program::PortMapper => {
            command.args(["-address", "127.0.0.1", "-port", &state.epmd_port.to_string()]);
        }
        Program::Redis => {
            fs::create_dir_all(folder.join("redis"))?;
            let State { redis_port, redis_password, .. } = state;
            let settings = format!(
                "bind 127.0.0.1\nport {redis_port}\nrequirepass {redis_password}\ndir redis\nappendonly yes\nsave \"\"\n\
                 maxmemory-policy noeviction\nhash-max-listpack-entries 512\n"
            );
            // Redis takes a file's path for a pattern, and if that matches nothing, starts with no settings at all.
            input = settings + &local("redis.local.conf");
            command.arg("-");
        }
        Program::Broker => {
            fs::create_dir_all(folder.join("rabbitmq"))?;
            let home = broker_home::reach(folder)?;
            broker_home::follow_move(&home)?;
            let State { amqp_port, amqp_password, .. } = state;
            // The default write-ahead log of 512 MB is held in memory, and replayed at each start.
            let settings = format!(
                "listeners.tcp.1 = 127.0.0.1:{amqp_port}\ndefault_user = leveret\ndefault_pass = {amqp_password}\n\
                 log.console = true\nlog.console.level = warning\nlog.file = false\nraft.wal_max_size_bytes = 64000000\n"
            );
            fs::write(home.join("rabbitmq.conf"), overridden(&settings, &local("rabbitmq.local.conf")))?;
            // A task that was between two queues in a crash is sent on after this time, not the default three minutes.
            let advanced = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 10000}]}].\n";
            fs::write(home.join("advanced.config"), advanced)?;
            fs::write(home.join("enabled_plugins"), "[].\n")?;
            fs::write(home.join("rabbitmq-env.conf"), "")?;
            broker_environment(&mut command, &home, state);
        }
    }
    command.current_dir(folder);
    Ok((command, input))
}

/// RabbitMQ refuses a key that is given twice.
fn overridden(ours: &str, local: &str) -> String {
    let key = |line: &str| line.split('=').next().unwrap_or_default().trim().to_owned();
    let kept = ours.lines().filter(|line| !local.lines().any(|other| key(other) == key(line)));
    kept.chain(local.lines()).map(|line| format!("{line}\n")).collect()
}

pub(super) fn rabbitmqctl(folder: &Path, state: &State) -> Result<Command> {
    let mut command = Command::new(locate(Program::Broker)?.with_file_name("rabbitmqctl"));
    broker_environment(&mut command, &broker_home::reach(folder)?, state);
    command.current_dir(folder);
    Ok(command)
}

fn broker_environment(command: &mut Command, home: &Path, state: &State) {
    // Settings that are meant for another RabbitMQ must not reach this one.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("RABBITMQ_")) {
        command.env_remove(name);
    }
    let files = [
        ("HOME", ""),
        ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
        ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
        ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins"),
        ("RABBITMQ_MNESIA_BASE", "data"),
        ("RABBITMQ_LOG_BASE", "log"),
    ];
    command.envs(files.map(|(name, file)| (name, home.join(file))));
    // By default Erlang's schedulers spin while they wait, on the cores that the workers need.
    let loopback = "-kernel inet_dist_use_interface {127,0,0,1}";
    command.envs([
        ("RABBITMQ_NODENAME", "leveret@localhost"),
        ("RABBITMQ_DIST_PORT", &state.erlang_port.to_string()),
        ("ERL_EPMD_PORT", &state.epmd_port.to_string()),
        ("ERL_EPMD_ADDRESS", "127.0.0.1"),
        ("ERL_AFLAGS", &format!("{loopback} +sbwt none +sbwtdcpu none +sbwtdio none")),
    ]);
}
