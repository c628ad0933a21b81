//! Takes a task from its first claim to its final response. Each request, for robots.txt or after a redirect too,
//! passes the guard and waits for a slot of the host that it goes to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_common::record::{Failure, Reason};
use leveret_common::store::{Answer, Claim, TOP_LINE};
use leveret_common::task::{Task, host_of};
use leveret_common::{Result, crash};

use crate::fetch::{Cap, FetchError, Response, Target};
use crate::gate::{Lease, Reply, Slot};
use crate::job::Job;
use crate::policy;
use crate::process::Worker;
use crate::robots::{self, RobotsRules};

/// The wait of a task that meets another's lease.
const LEASED_WAIT: Duration = Duration::from_secs(1);
/// The wait of a task that this machine could not send.
const LOCAL_WAIT: Duration = Duration::from_secs(4);
/// A redirect of robots.txt cannot be put aside half-way, so it waits in memory this long for its next host.
const ROBOTS_PATIENCE: Duration = Duration::from_secs(20 * 60);

/// How a stage of a task's life ended.
pub(crate) enum Step<T> {
    Reached(T),
    Wait(Duration),
    HandBack,
    Duplicate,
    FailedBefore,
    Skipped(Failure),
    /// If it is worth another try, with the least time to wait before that.
    Failed(Failure, Option<Duration>),
}

impl<T> Step<T> {
    /// What was reached, or else the reason to stop, as the step of any stage.
    pub fn split<U>(self) -> Result<T, Step<U>> {
        Err(match self {
            Self::Reached(value) => return Ok(value),
            Self::Wait(wait) => Step::Wait(wait),
            Self::HandBack => Step::HandBack,
            Self::Duplicate => Step::Duplicate,
            Self::FailedBefore => Step::FailedBefore,
            Self::Skipped(why) => Step::Skipped(why),
            Self::Failed(failure, retry) => Step::Failed(failure, retry),
        })
    }

    pub fn from_error(worker: &Worker, error: FetchError, pause: Duration) -> Self {
        match error {
            FetchError::Failed(failure) => {
                let retry = policy::is_retryable(failure.reason, &worker.options.retry_status).then_some(pause);
                Self::Failed(failure, retry)
            }
            FetchError::Local(cause) => {
                worker.warn_now_and_then(&format!("{cause}; tasks wait, and use up no attempt"));
                Self::Wait(LOCAL_WAIT)
            }
        }
    }
}

/// Returns from the stage unless the step reached its goal.
macro_rules! reach {
    ($step:expr) => {
        match $step.split() {
            Ok(value) => value,
            Err(step) => return Ok(step),
        }
    };
}

/// The gate's reply, and if the URL is not to be requested, why.
pub(crate) struct Claimed {
    reply: Reply,
    bar: Option<Failure>,
}

pub(crate) struct Fetched {
    pub response: Response,
    /// Kept where the order must be exact, so that the next request waits for this page's links.
    pub slot: Option<Slot>,
}

pub(crate) async fn first_claim(worker: &Worker, job: &Job) -> Result<Claimed> {
    claim(worker, job, false, None).await
}

/// `rules` are those that this task has just fetched for its target.
async fn claim(worker: &Worker, job: &Job, has_lease: bool, mut rules: Option<Arc<RobotsRules>>) -> Result<Claimed> {
    let url = &job.target.url;
    let origin = (url.has_host() && !worker.options.page.ignore_robots).then(|| robots::origin(url));
    let (mut turn, mut ticket) = (None, job.stamp.ticket);
    loop {
        rules = rules.or_else(|| worker.robots.get(origin.as_ref()?));
        let disallowed = || rules.as_ref().filter(|rules| !rules.allows(url)).map(|_| robots::disallowed(url));
        let bar = worker.reader.fetcher.check(url).err().or_else(disallowed);
        let mut claim = Claim { ticket, ..job.claim((bar.is_none() && url.has_host()).then_some(url), has_lease) };
        match &rules {
            Some(rules) => claim.crawl_delay = Some(rules.crawl_delay().unwrap_or_default()),
            None => claim.unknown_robots = origin.clone(),
        }
        let reply = worker.gate.claim(claim);
        drop(turn.take());
        let reply = reply.await?;
        match (reply.answer, &origin) {
            (Answer::RobotsKnown, Some(origin)) => {
                (turn, ticket) = (reply.turn, reply.ticket);
                rules = Box::pin(worker.robots.load(&worker.crawl.store, origin)).await?
            }
            _ => return Ok(Claimed { reply, bar }),
        }
    }
}

pub(crate) async fn visit(
    worker: &Arc<Worker>,
    job: &mut Job,
    mut claimed: Claimed,
    lease: &mut Option<Lease>,
) -> Result<Step<Fetched>> {
    loop {
        let Claimed { reply: Reply { answer, run, lease: granted, mut slot, .. }, bar } = claimed;
        if granted.is_some() {
            *lease = granted;
            crash::point("claimed", &job.task.url);
        }
        job.stamp.run = job.stamp.run.max(run);
        let for_robots = reach!(admit(job, answer));
        match bar {
            Some(why) if why.reason == Reason::Robots => return Ok(Step::Skipped(why)),
            Some(failure) => return Ok(Step::Failed(failure, None)),
            None => {}
        }
        let mut rules = None;
        if for_robots {
            rules = Some(reach!(Box::pin(fetch_robots(worker, job, slot)).await?));
        } else {
            if !worker.take_request() {
                return Ok(if job.target.hop.count > 0 { Step::Wait(Duration::ZERO) } else { Step::HandBack });
            }
            let cap = Cap::Refuse(worker.options.page.max_body);
            let sent = send(worker, &job.task, &job.target, cap, &mut slot, false).await;
            job.has_sent |= !matches!(sent, Err(FetchError::Local(_)));
            let (response, pause) = match sent {
                Ok(answered) => answered,
                Err(error) => return Ok(Step::from_error(worker, error, Duration::ZERO)),
            };
            job.elapsed += response.took;
            let slot = slot.filter(|slot| response.is_success() && worker.is_strict(&slot.host));
            worker.outputs.archive(worker, job, &response).await?;
            let is_ban = worker.options.retry_status.contains(&response.status);
            if response.is_success() && !is_ban {
                return Ok(Step::Reached(Fetched { response, slot }));
            }
            let followed = if is_ban {
                Ok(false)
            } else {
                job.target.follow(&job.task, &response, worker.options.page.max_redirects)
            };
            match followed {
                Ok(true) => {}
                Ok(false) => return Ok(Step::from_error(worker, response.failure().into(), pause)),
                Err(failure) => return Ok(Step::Failed(failure, None)),
            }
        }
        claimed = claim(worker, job, true, rules).await?;
    }
}

/// Reaches whether the slot is for robots.txt.
fn admit(job: &mut Job, answer: Answer) -> Step<bool> {
    match answer {
        Answer::Go { robots, .. } => {
            job.stamp.ticket = None;
            Step::Reached(robots)
        }
        Answer::Park { wait, ticket } => {
            job.stamp.ticket = Some(ticket);
            Step::Wait(wait)
        }
        Answer::Leased => Step::Wait(LEASED_WAIT),
        Answer::Duplicate => Step::Duplicate,
        Answer::Failed => Step::FailedBefore,
        Answer::Crashed => {
            Step::Failed(Failure::new(Reason::Crashed, "three workers died while running it alone"), None)
        }
        Answer::GivenUp(reason) => {
            let detail = format!("{} failed for longer than --host-give-up", host_of(&job.target.url));
            Step::Failed(Failure::new(reason, detail), None)
        }
        Answer::Later | Answer::Hold { .. } | Answer::Suspect | Answer::RobotsKnown => Step::HandBack,
    }
}

/// Sends one request in its slot, and notes there how it went. Also returns the pause that the host asked for.
async fn send(
    worker: &Worker,
    task: &Task,
    target: &Target,
    cap: Cap,
    slot: &mut Option<Slot>,
    is_robots: bool,
) -> Result<(Response, Duration), FetchError> {
    if let Some(slot) = slot.as_ref().filter(|slot| slot.start > Instant::now()) {
        tokio::time::sleep_until(slot.start.into()).await;
    }
    let result = worker.reader.fetcher.fetch(task, target, cap).await;
    let pause = result
        .as_ref()
        .map_or(Duration::ZERO, |response| policy::retry_after(response, worker.options.max_retry_after));
    if let Some(slot) = slot {
        let held = slot.start.elapsed();
        slot.report = match &result {
            Ok(response) => {
                Some(policy::report_status(response.status, &worker.options.retry_status, held, pause, is_robots))
            }
            Err(FetchError::Failed(failure)) => Some(policy::report_failure(failure.reason, held, is_robots)),
            Err(FetchError::Local(_)) => None,
        };
        if slot.report.is_some() {
            worker.stats.count_request(&slot.host, held, result.as_ref().map_or(0, |response| response.body.len()));
        }
    }
    result.map(|response| (response, pause))
}

/// Fetches the robots.txt of the job's target for the whole fleet. If that fails, so does the job's attempt.
async fn fetch_robots(worker: &Worker, job: &mut Job, mut slot: Option<Slot>) -> Result<Step<Arc<RobotsRules>>> {
    let (task, mut target) = robots::request(&job.target);
    loop {
        let (read, pause) = match send(worker, &task, &target, robots::CAP, &mut slot, true).await {
            Ok((mut response, pause)) => (robots::read(&task, &mut target, &mut response), pause),
            Err(error) => (Err(error), Duration::ZERO),
        };
        match read {
            Ok(Some(rules)) => {
                let origin = robots::origin(&job.target.url);
                return Ok(Step::Reached(worker.robots.share(&worker.crawl.store, &origin, rules).await?));
            }
            Ok(None) => drop(slot.take()),
            Err(FetchError::Failed(failure)) => {
                job.has_sent = true;
                return Ok(Step::from_error(worker, robots::blame(failure).into(), pause));
            }
            Err(local) => return Ok(Step::from_error(worker, local, pause)),
        }
        slot = reach!(robots_slot(worker, job, &target).await?);
    }
}

async fn robots_slot(worker: &Worker, job: &mut Job, target: &Target) -> Result<Step<Option<Slot>>> {
    if let Err(failure) = worker.reader.fetcher.check(&target.url) {
        return Ok(Step::Failed(robots::blame(failure), None));
    }
    let (start, mut ticket) = (Instant::now(), None);
    loop {
        let reply = worker.gate.claim(Claim { line: TOP_LINE, ticket, ..job.claim(Some(&target.url), true) }).await?;
        match reply.answer {
            Answer::Park { wait, .. } if start.elapsed() + wait > ROBOTS_PATIENCE => {
                job.has_sent = true;
                let detail = format!("it redirects to {}, which has no turn for it", host_of(&target.url));
                return Ok(Step::Failed(robots::blame(Failure::new(Reason::Timeout, detail)), Some(wait)));
            }
            Answer::Park { wait, ticket: issued } => {
                ticket = Some(issued);
                tokio::time::sleep(wait).await;
            }
            Answer::GivenUp(reason) => {
                let detail = format!("it redirects to {}, which has been given up on", host_of(&target.url));
                return Ok(Step::Failed(robots::blame(Failure::new(reason, detail)), None));
            }
            _ => return Ok(Step::Reached(reply.slot)),
        }
    }
}
