//! The private RabbitMQ and Redis: the installed programs, run on loopback with their data in one folder.

mod broker_home;
mod daemon;
mod launch;
mod state;

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tracing::{info, warn};

use daemon::Daemon;
pub use daemon::Program;
use state::State;

use leveret_common::Endpoints;
use leveret_common::broker::{Broker, NO_LEADER};
use leveret_common::retry::Trouble;
use leveret_common::store::Store;

/// Where commands look for private services.
pub const FOLDER: &str = ".leveret";
/// A broker with a large backlog reads its whole log when it starts.
const START_TIME: Duration = Duration::from_secs(300);
/// A broker that runs, and has not answered for so long, is started again.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const PROGRESS_EVERY: Duration = Duration::from_secs(4);

/// One user of the services in a folder. They run until their last user leaves, unless they are kept up.
pub struct Services {
    folder: PathBuf,
    /// Each user holds a shared lock on it, which the system releases if that user is killed.
    users: File,
}

impl Services {
    pub fn open(folder: &Path) -> Result<Self> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| format!("cannot create {}; run in a folder that you may write to", folder.display()))?;
        let folder = folder.canonicalize()?;
        let users = File::create(folder.join("users.lock"))
            .with_context(|| format!("cannot use {}; run as the user who made it", folder.display()))?;
        fs::write(folder.join(".gitignore"), "*\n")?;
        users.lock_shared()?;
        Ok(Self { folder, users })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn daemon(&self, program: Program) -> Daemon {
        Daemon::new(&self.folder, program)
    }

    /// Only one process at a time starts or stops anything.
    async fn exclusive(&self) -> Result<File> {
        let file = File::create(self.folder.join("turn.lock"))?;
        Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
    }

    /// Starts those of `programs` that are not running, and waits until they answer.
    pub async fn start(&self, programs: &[Program]) -> Result<Endpoints> {
        let _lock = self.exclusive().await?;
        let _ = fs::remove_file(self.folder.join("down"));
        let (mut state, here) = (State::load(&self.folder)?, self.folder.display().to_string());
        if !state.folder.is_empty() && state.folder != here {
            // The broker still looks for its files where they were.
            self.daemon(Program::Broker).kill().await?;
        }
        state.folder = here;
        self.stopped(programs).into_iter().for_each(|program| state.free_ports(program));
        state.save(&self.folder)?;
        self.start_stopped(programs, &state).await
    }

    fn stopped(&self, programs: &[Program]) -> Vec<Program> {
        programs.iter().copied().filter(|one| !self.daemon(*one).is_running()).collect()
    }

    /// Starts again, on the same ports, whichever of `programs` dies, unless an operator has taken them down.
    pub async fn supervise(&self, programs: &[Program]) -> Infallible {
        let mut answered = Instant::now();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Err(error) = self.revive(programs, &mut answered).await {
                warn!("{error:#}; trying again");
                tokio::time::sleep(PROGRESS_EVERY).await;
            }
        }
    }

    async fn revive(&self, programs: &[Program], answered: &mut Instant) -> Result<()> {
        let state = State::load(&self.folder)?;
        let troubles = if programs.contains(&Program::Broker) { Trouble::all() } else { Vec::new() };
        // After a full disk the broker takes connections, but its queues stay down until it starts again.
        let has_leaders = !troubles.iter().any(|cause| cause.contains(NO_LEADER));
        let broker = Broker::new(&state.endpoints().amqp_url, "", Default::default())?;
        if troubles.is_empty() || has_leaders && broker.ping().await.is_ok() {
            *answered = Instant::now();
        }
        let is_silent = answered.elapsed() > LONGEST_SILENCE;
        if self.stopped(programs).is_empty() && !is_silent {
            return Ok(());
        }
        let asked = Instant::now();
        let _lock = self.exclusive().await?;
        *answered = Instant::now();
        if self.folder.join("down").exists() {
            return Ok(());
        }
        // If another process had the turn, the broker was silent because that was starting it.
        if is_silent && asked.elapsed() < Duration::from_secs(1) {
            self.daemon(Program::Broker).kill().await?;
        }
        self.stopped(programs)
            .iter()
            .for_each(|program| warn!("the private {} has stopped; starting it again", program.name()));
        let started = self.start_stopped(programs, &state).await;
        *answered = Instant::now();
        started.map(drop)
    }

    async fn start_stopped(&self, programs: &[Program], state: &State) -> Result<Endpoints> {
        let stopped = self.stopped(programs);
        let commands = stopped.iter().map(|program| launch::locate(*program)).collect::<Result<Vec<_>>>()?;
        if stopped.contains(&Program::Broker) {
            info!("starting the private RabbitMQ and Redis in {}", self.folder.display());
        }
        for (program, path) in stopped.into_iter().zip(commands) {
            self.daemon(program).start(launch::prepare(program, &path, &self.folder, state)?)?;
        }
        let endpoints = state.endpoints();
        for program in programs {
            self.await_answer(*program, &endpoints).await?;
        }
        Ok(endpoints)
    }

    async fn await_answer(&self, program: Program, endpoints: &Endpoints) -> Result<()> {
        let (start, daemon, mut next_word) = (Instant::now(), self.daemon(program), PROGRESS_EVERY);
        loop {
            let answer = match program {
                Program::Broker => Broker::new(&endpoints.amqp_url, "", Default::default())?.ping().await,
                Program::Redis => Store::new(&endpoints.redis_url, "", Default::default())?.ping().await,
                Program::PortMapper => Ok(()),
            };
            match answer {
                Ok(()) => return Ok(()),
                Err(_) if !daemon.is_running() => bail!("{} did not start. {}", program.name(), daemon.last_words()),
                Err(error) if start.elapsed() > START_TIME => bail!("{error}. {}", daemon.last_words()),
                Err(error) if start.elapsed() > next_word => {
                    let why = if next_word > LONGEST_SILENCE {
                        format!(": {error}. {}", daemon.last_words())
                    } else {
                        String::new()
                    };
                    info!("waiting for {} to start, for {} s now{why}", program.name(), next_word.as_secs());
                    next_word += PROGRESS_EVERY;
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    /// Keeps the services running after their last user has left.
    pub fn keep_up(&self) -> Result<()> {
        Ok(fs::write(self.folder.join("keep-up"), "")?)
    }

    /// Stops the services if nobody else uses them and they are not kept up.
    /// `last_look` runs just before that, while nobody else can join.
    pub async fn leave(self, last_look: impl Future<Output = ()>) -> Result<()> {
        if self.is_last_user()? && !self.folder.join("keep-up").exists() {
            last_look.await;
            self.stop().await?;
        }
        Ok(())
    }

    /// Stops the services, whoever uses them. Returns whether anything was running.
    pub async fn take_down(self) -> Result<bool> {
        fs::write(self.folder.join("down"), "")?;
        let (is_last, stopped) = (self.is_last_user()?, self.stop().await?);
        if stopped && !is_last {
            warn!("other commands were using the services; workers lose nothing, and go on after `leveret up`");
        }
        Ok(stopped)
    }

    /// Gives up this user's share. If it was the last, nobody can join until this one is dropped.
    fn is_last_user(&self) -> Result<bool> {
        self.users.unlock()?;
        Ok(self.users.try_lock().is_ok())
    }

    /// Returns whether anything was running.
    pub async fn stop(&self) -> Result<bool> {
        let _lock = self.exclusive().await?;
        let _ = fs::remove_file(self.folder.join("keep-up"));
        let was_running = Program::ALL.iter().any(|program| self.daemon(*program).is_running());
        let (broker, redis) = (self.daemon(Program::Broker), self.daemon(Program::Redis));
        tokio::try_join!(broker.stop(), redis.stop())?;
        self.daemon(Program::PortMapper).stop().await?;
        Ok(was_running)
    }

    /// Ends a program at once, as a crash would.
    pub async fn kill(&self, program: Program) -> Result<()> {
        self.daemon(program).kill().await
    }

    /// A `rabbitmqctl` that talks to the private broker.
    pub fn rabbitmqctl(&self) -> Result<std::process::Command> {
        launch::rabbitmqctl(&self.folder, &State::load(&self.folder)?)
    }
}
