//! A folder, a crawl's name, and the RabbitMQ and Redis that it runs on.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use leveret::services::{Program, Services};
use leveret_common::Endpoints;
use serde_json::Value;
use tempfile::TempDir;

use super::machine::{Need, Seat};
use super::{Ended, Process, RUNTIME};

pub(super) const LEVERET: &str = env!("CARGO_BIN_EXE_leveret");

/// The services of all the tests that do not harm them. The shell stops them when this process ends, however it does.
static SHARED: LazyLock<(Endpoints, Services, Child)> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap().keep();
    let mut keeper = Command::new("sh");
    keeper.args(["-c", "trap '' INT; read -r _; \"$0\" down; rm -rf \"$PWD\"", LEVERET]).current_dir(&folder);
    let keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let services = Services::open(&folder.join(".leveret")).unwrap();
    (RUNTIME.block_on(services.start(&Program::ALL)).unwrap(), services, keeper)
});

pub(crate) struct Rig {
    pub folder: TempDir,
    pub name: String,
    /// What its commands are given. Empty for none.
    pub endpoints: Endpoints,
    own: Option<Services>,
    _seat: Seat,
}

impl Rig {
    /// With no services.
    pub(crate) fn bare() -> Self {
        Self::needing(Need::Nothing)
    }

    fn needing(need: Need) -> Self {
        let endpoints = Endpoints { amqp_url: String::new(), redis_url: String::new() };
        Self { folder: TempDir::new().unwrap(), name: String::new(), endpoints, own: None, _seat: Seat::take(need) }
    }

    pub(crate) fn sharing(mut self) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        (self.name, self.endpoints) = (format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed)), SHARED.0.clone());
        self
    }

    pub(crate) fn shared() -> Self {
        Self::bare().sharing()
    }

    /// Beside nothing but other light tests that judge rates or deadlines.
    pub(crate) fn quiet() -> Self {
        Self::needing(Need::Quiet).sharing()
    }

    /// While no other test runs.
    pub(crate) fn alone() -> Self {
        Self::needing(Need::Everything).sharing()
    }

    /// With no services yet, for a test that starts its own.
    pub(crate) fn unstarted() -> Self {
        Self::needing(Need::Services)
    }

    /// With services that it may harm, and the default crawl.
    pub(crate) fn own() -> Self {
        Self::unstarted().with_services("", "")
    }

    /// The arguments are further lines of each service's configuration.
    pub(crate) fn with_services(mut self, rabbitmq: &str, redis: &str) -> Self {
        self.own = Some(Services::open(&self.path("services")).unwrap());
        self.write("services/rabbitmq.local.conf", rabbitmq);
        self.write("services/redis.local.conf", redis);
        self.endpoints = self.restart();
        self
    }

    pub(crate) fn services(&self) -> &Services {
        self.own.as_ref().expect("only a rig's own services may be harmed")
    }

    pub(crate) fn kill(&self, program: Program) {
        RUNTIME.block_on(self.services().kill(program)).unwrap();
    }

    pub(crate) fn restart(&self) -> Endpoints {
        RUNTIME.block_on(self.services().start(&Program::ALL)).unwrap()
    }

    pub(crate) fn rabbitmqctl(&self, arguments: &[&str]) -> String {
        let services = self.own.as_ref().unwrap_or_else(|| &SHARED.1);
        Process::spawn(services.rabbitmqctl().unwrap().args(arguments)).wait().expect(0).out
    }

    /// Gives this crawl's queues an operator's policy.
    pub(crate) fn policy(&self, definition: &str) {
        self.rabbitmqctl(&["set_policy", &self.name, &format!("^{}\\.", self.name), definition]);
    }

    /// Deletes all of this crawl's keys at once.
    pub(crate) fn wipe_redis(&self) {
        let script = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end";
        self.redis::<()>(&["EVAL", script, "0", &self.key("*")]);
    }

    pub(crate) fn save_redis(&self) {
        self.redis::<()>(&["SAVE"]);
    }

    /// Restarts Redis from the last snapshot, as an operator would from a backup.
    pub(crate) fn restore_redis(&self) {
        self.kill(Program::Redis);
        let log = self.path("services/redis/appendonlydir");
        std::fs::remove_dir_all(&log).and(std::fs::create_dir(&log)).unwrap();
        std::fs::copy(self.path("services/redis/dump.rdb"), log.join("appendonly.aof.1.base.rdb")).unwrap();
        std::fs::write(log.join("appendonly.aof.manifest"), "file appendonly.aof.1.base.rdb seq 1 type b\n").unwrap();
        self.restart();
    }

    pub(crate) fn redis<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        let mut connection = redis::Client::open(self.endpoints.redis_url.as_str()).unwrap().get_connection().unwrap();
        redis::cmd(command[0]).arg(&command[1..]).query(&mut connection).unwrap()
    }

    pub(crate) fn key(&self, name: &str) -> String {
        format!("leveret:{{{}}}:{name}", self.name)
    }

    pub(crate) fn queue(&self, name: &str) -> String {
        if self.name.is_empty() { name.to_owned() } else { format!("{}.{name}", self.name) }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes `seeds.txt`, and returns its lines.
    pub(crate) fn seeds(&self, urls: impl IntoIterator<Item = String>) -> Vec<String> {
        let urls: Vec<String> = urls.into_iter().collect();
        self.write("seeds.txt", urls.join("\n"));
        urls
    }

    /// `line` is split at spaces, except inside single quotes.
    pub(crate) fn program(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        for (index, piece) in line.split('\'').enumerate() {
            command.args(if index % 2 == 1 { vec![piece] } else { piece.split_whitespace().collect() });
        }
        command.env("AMQP_URL", &self.endpoints.amqp_url).env("REDIS_URL", &self.endpoints.redis_url);
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command.envs((!self.name.is_empty()).then_some(("LEVERET_NAME", &self.name))).current_dir(&self.folder);
        command
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        // The long fault run names an optimised build.
        self.program(std::env::var("FAULT_BINARY").unwrap_or(LEVERET.to_owned()), line)
    }

    pub(crate) fn spawn(&self, line: &str) -> Process {
        Process::spawn(&mut self.command(line))
    }

    /// Starts a worker and waits until it has joined.
    pub(crate) fn worker(&self, options: &str) -> Process {
        let mut worker = self.spawn(&format!("worker {options}"));
        worker.await_log("worker started");
        worker
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> Ended {
        self.spawn(line).wait()
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Ended {
        self.run(line).expect(0)
    }

    pub(crate) fn status(&self) -> Value {
        self.ok("status --json").json()
    }

    /// `tasks`, `in_results`, `in_failed_urls`, `unfinished` and `missing`.
    #[track_caller]
    pub(crate) fn audit(&self, sources: &str) -> [u64; 5] {
        let ended = self.run(&format!("audit --json {sources}"));
        let counts = ["tasks", "in_results", "in_failed_urls", "unfinished", "missing"]
            .map(|key| ended.json()[key].as_u64().unwrap());
        ended.expect((counts[4] > 0).into());
        counts
    }

    /// The newest record of each task, whatever its outcome.
    pub(crate) fn records(&self) -> Vec<Value> {
        self.ok("export results --outcome all").lines()
    }

    /// Waits until `failed_urls` holds `count` dead letters, since each takes a moment to get there.
    #[track_caller]
    pub(crate) fn dead_letters(&self, count: usize) -> Vec<Value> {
        super::until("the dead letters have arrived", || self.status()["failed"].as_u64().unwrap() >= count as u64);
        let letters = self.ok("failed list --json").lines();
        assert_eq!(letters.len(), count, "{letters:?}");
        letters
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some(services) = &self.own {
            RUNTIME.block_on(async {
                for program in Program::ALL.into_iter().rev() {
                    services.kill(program).await.unwrap();
                }
            });
        } else if !self.name.is_empty() {
            // Idle queues cost the shared broker time.
            super::amqp::delete_queues(self);
        } else {
            let _ = self.command("down").output();
        }
    }
}
