//! The ports and passwords of the private services, kept in `services.json`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use leveret_common::Endpoints;

use super::Program;

const FILE: &str = "services.json";

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub amqp_port: u16,
    pub erlang_port: u16,
    pub epmd_port: u16,
    pub redis_port: u16,
    pub amqp_password: String,
    pub redis_password: String,
    /// Where the services were last started, in words.
    #[serde(default)]
    pub folder: String,
}

impl State {
    pub(super) fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        match fs::read(&path) {
            Ok(json) => {
                serde_json::from_slice(&json).with_context(|| format!("{} is damaged; restore it", path.display()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self {
                amqp_port: free_port(),
                erlang_port: free_port(),
                epmd_port: free_port(),
                redis_port: free_port(),
                amqp_password: password()?,
                redis_password: password()?,
                folder: String::new(),
            }),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        let (json, draft) = (serde_json::to_vec_pretty(self)?, folder.join(FILE).with_extension("new"));
        if fs::read(folder.join(FILE)).is_ok_and(|saved| saved == json) {
            return Ok(());
        }
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&json)?;
        file.sync_all()?;
        Ok(fs::rename(draft, folder.join(FILE))?)
    }

    /// Keeps the ports of a program that is about to start, unless something else has taken them.
    pub(super) fn free_ports(&mut self, program: Program) {
        let ports = match program {
            Program::PortMapper => vec![&mut self.epmd_port],
            Program::Broker => vec![&mut self.amqp_port, &mut self.erlang_port],
            Program::Redis => vec![&mut self.redis_port],
        };
        ports.into_iter().filter(|port| !is_free(**port)).for_each(|port| *port = free_port());
    }

    pub(super) fn endpoints(&self) -> Endpoints {
        Endpoints {
            amqp_url: format!("amqp://leveret:{}@127.0.0.1:{}/%2f", self.amqp_password, self.amqp_port),
            redis_url: format!("redis://:{}@127.0.0.1:{}", self.redis_password, self.redis_port),
        }
    }
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Below the range that the system gives to outgoing connections, one of which could take it during a restart.
fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(1000).find(|port| is_free(*port)).unwrap_or(10_000)
}

fn password() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system has no random numbers: {error}"))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}
