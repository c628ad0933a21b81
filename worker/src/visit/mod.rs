//! Takes a task from its first claim to its final response. Each request, for robots.txt or after a redirect too,
//! passes the guard and waits for a slot of the host that it goes to.

mod beside;
mod check;
mod groups;
mod robots_txt;
mod session;
mod targets;

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_common::record::{Failure, Reason, is_transient};
use leveret_common::revisit::Validators;
use leveret_common::store::{Answer, Check, RobotsState};
use leveret_common::task::host_of;
use leveret_common::{Result, crash};
use leveret_fetch::{FetchError, Fetcher, Purpose, Request, Response};

pub(crate) use check::AnsweredPages;
pub(crate) use groups::Groups;
pub(crate) use targets::Targets;

use crate::control::Control;
use crate::cpu::When;
use crate::gate::{Gate, Lease, Reply, Slot};
use crate::job::Job;
use crate::options::WorkerOptions;
use crate::spec::Order;

use crate::robots::{self, Robots, RobotsRules};
use crate::stats::Stats;
use crate::stop::{Retry, Stop};
use crate::{cpu, policy};

/// The wait of a task that meets another's lease.
const LEASED_WAIT: Duration = Duration::from_secs(1);

/// The validators to send to a job's target, if there are any.
pub(crate) type StillValid<'a> = dyn Fn(&Job) -> Option<&Validators> + Sync + 'a;

pub(crate) struct Visitor {
    pub fetcher: Fetcher,
    pub gate: Gate,
    pub robots: Robots,
    pub answered: AnsweredPages,
    pub groups: Groups,
    pub targets: Targets,
    pub options: Arc<WorkerOptions>,
    pub control: Arc<Control>,
    pub stats: Arc<Stats>,
}

/// The gate's reply, and if the URL is not to be requested, why.
pub(crate) struct Claimed {
    reply: Reply,
    bar: Option<Failure>,
}

pub(crate) struct Visited {
    /// A success, decoded; or a 304 that was asked for.
    pub response: Response,
    /// Kept where the order must be exact, so that the next request waits for this page's links.
    pub slot: Option<Slot>,
}

impl Visitor {
    pub(crate) async fn first_claim(&self, job: &Job) -> Result<Claimed> {
        self.claim(job, false, None).await
    }

    pub(crate) fn dropped(&self, job: &Job) -> Option<Failure> {
        self.control.dropped(job.target.first(), &job.task.label, job.stamp.run)
    }

    /// `rules` are those that this task has just fetched for its target.
    async fn claim(&self, job: &Job, has_lease: bool, mut rules: Option<Arc<RobotsRules>>) -> Result<Claimed> {
        let url = &job.target.url;
        let origin = (url.has_host() && !self.options.page.spec.ignore_robots).then(|| self.robots_key(job));
        let (mut kept_place, mut ticket, group) = (None, job.stamp.ticket, self.group_of(url).await);
        loop {
            rules = rules.or_else(|| self.robots.get(origin.as_ref()?));
            let disallowed = || rules.as_ref().filter(|rules| !rules.allows(url)).map(|_| robots::disallowed(url));
            let bar = self.dropped(job).or_else(|| self.fetcher.check(url).err()).or_else(disallowed);
            let forbidden = bar.is_none().then(|| self.fetcher.must_not_visit(url)).flatten();
            let bar = bar.or(forbidden);
            let needs_slot = bar.is_none() && url.has_host() && job.target.hop.waits == 0;
            let mut claim = job.claim(needs_slot.then_some(url), group.clone(), has_lease);
            if let Some(slot) = &mut claim.slot {
                slot.ticket = ticket;
                slot.robots = match &rules {
                    Some(rules) => RobotsState::Read(rules.crawl_delay().unwrap_or_default()),
                    None => origin.clone().map_or(RobotsState::Ignored, RobotsState::Unknown),
                };
            }
            let reply = self.gate.claim(claim);
            drop(kept_place.take());
            let reply = reply.await?;
            match (reply.answer, &origin) {
                (Answer::RobotsKnown, Some(origin)) => {
                    (kept_place, ticket) = (reply.kept_place, reply.ticket);
                    rules = Box::pin(self.robots.load(origin)).await?
                }
                _ => return Ok(Claimed { reply, bar }),
            }
        }
    }

    /// `lease` gets the task's lease as soon as there is one, so that it outlasts any stop.
    pub(crate) async fn visit(
        &self,
        job: &mut Job,
        mut claimed: Claimed,
        lease: &mut Option<Lease>,
        still_valid: &StillValid<'_>,
    ) -> Result<Visited, Stop> {
        loop {
            let Claimed { reply: Reply { answer, run, lease: granted, slot, .. }, bar } = claimed;
            if granted.is_some() {
                *lease = granted;
                crash::point("claimed", &job.task.url);
            }
            job.stamp.run = job.stamp.run.max(run);
            let rules = match (admit(job, answer)?, bar.or_else(|| self.dropped(job))) {
                (_, Some(why)) if matches!(why.reason, Reason::Robots | Reason::Dropped | Reason::Login) => {
                    return Err(Stop::Skipped(why));
                }
                (_, Some(failure)) => return Err(Stop::for_good(failure)),
                _ if job.target.hop.waits > 0 => {
                    let (from, to) = (job.target.first().clone(), job.target.url.clone());
                    Box::pin(self.targets.claim(job, &from, &to, true)).await.map(|()| None)?
                }
                (Errand::Robots, None) => Some(Box::pin(self.fetch_robots(job, slot)).await?),
                (Errand::Page(check), None) => {
                    match check.and_then(|check| self.url_to_check(job, slot.as_ref()?, check)) {
                        Some(url) => Box::pin(self.check_host(job, url, slot)).await.map(|()| None)?,
                        None => match self.fetch_page(job, slot, still_valid).await? {
                            Some(visited) => return Ok(visited),
                            None => None,
                        },
                    }
                }
            };
            claimed = self.claim(job, true, rules).await?;
        }
    }

    /// `None` means that the answer was a redirect or a refresh, and the job's target has moved on.
    async fn fetch_page(
        &self,
        job: &mut Job,
        mut slot: Option<Slot>,
        still_valid: &StillValid<'_>,
    ) -> Result<Option<Visited>, Stop> {
        if !self.control.take_request() {
            return Err(if job.target.hop.count > 0 { Stop::Wait(Duration::ZERO) } else { Stop::HandBack });
        }
        let mut request = self.fetcher.prepare(&job.task, &job.target, Purpose::Page);
        request.epoch = (job.stamp.run, job.stamp.cleared);
        request.may_log_out = job.stamp.lost_sessions >= session::SUSPECT_AFTER;
        let is_conditional = still_valid(job).is_some_and(|validators| request.only_if_changed(validators));
        let sent = self.send(&request, &mut slot).await;
        job.has_sent |= !matches!(sent, Err(FetchError::Local(_) | FetchError::LoggingIn));
        let (mut response, pause) = sent?;
        job.elapsed += response.took;
        if let Some(slot) = slot.as_ref().filter(|_| response.is_success()) {
            self.answered.note(job, slot);
        }
        let slot =
            slot.filter(|slot| response.is_success() && response.session.is_none() && self.is_in_order(&slot.host));
        self.fetcher.answered(&request, &response).await?;
        if let Some(session) = response.session.as_ref().filter(|_| !is_transient(response.status)) {
            Box::pin(self.confirm(job, session)).await?;
        }
        if is_conditional && response.status == 304 {
            return Ok(Some(Visited { response, slot }));
        }
        let is_ban = self.options.retry_status.contains(&response.status);
        let most = self.options.page.spec.max_redirects;
        let from = if response.is_success() && !is_ban {
            let cap = self.fetcher.cap(Purpose::Page);
            if response.is_encoded() {
                response = cpu::send(When::Later, move || response.decode(cap).map(|()| response)).await?;
            }
            let Some(next) = response.refresh(&job.target.url).filter(|_| most > 0 && job.follows_redirects()) else {
                return Ok(Some(Visited { response, slot }));
            };
            let from = job.target.url.clone();
            job.target.move_to(next, &job.task, &response, most).map(|()| from).map_err(Stop::for_good)?
        } else {
            let from = job.target.url.clone();
            if is_ban
                || !job.follows_redirects()
                || !job.target.follow(&job.task, &response, most).map_err(Stop::for_good)?
            {
                let failure = response.failure();
                job.refusal = Some(response.into());
                return Err(Stop::Failed(failure, Retry::ByReason(pause)));
            }
            from
        };
        drop(slot);
        let (to, may_return) = (job.target.url.clone(), !matches!(response.status, 301 | 308));
        Box::pin(self.targets.claim(job, &from, &to, may_return)).await.map(|()| None)
    }

    /// Whether a host gets one request at a time in an order that depends on each page's links.
    fn is_in_order(&self, host: &str) -> bool {
        self.options.page.spec.order != Order::Priority && self.control.limits.borrow().of(host).concurrency == 1
    }

    /// Sends one request in its slot, and notes there how it went. Also returns the pause that the host asked for.
    pub(crate) async fn send(
        &self,
        request: &Request<'_>,
        slot: &mut Option<Slot>,
    ) -> Result<(Response, Duration), FetchError> {
        if let Some(slot) = slot.as_ref().filter(|slot| slot.start > Instant::now()) {
            tokio::time::sleep_until(slot.start.into()).await;
        }
        let (result, is_robots) = (self.fetcher.get(request).await, request.purpose == Purpose::Robots);
        let asked = |response| Response::retry_after(response, self.options.max_retry_after);
        let pause = result.as_ref().map_or(Duration::ZERO, asked);
        if let Some(slot) = slot {
            let (held, bans) = (slot.start.elapsed(), &self.options.retry_status);
            let report = match &result {
                Ok(response) => Some(policy::report_status(response.status, bans, held, pause, is_robots)),
                Err(FetchError::Failed(failure)) if !matches!(failure.reason, Reason::Proxy | Reason::Login) => {
                    Some(policy::report_failure(failure.reason, held, is_robots))
                }
                Err(_) => None,
            };
            slot.report = report.map(|report| (policy::subject(request, &slot.host, report), report));
            if slot.report.is_some() {
                self.stats.count_request(&slot.host, held, result.as_ref().map_or(0, |response| response.body.len()));
            }
        }
        result.map(|response| (response, pause))
    }
}

/// What a slot is for.
enum Errand {
    Robots,
    /// Unless the host is to be checked first.
    Page(Option<Check>),
}

/// What the slot that the gate gave is for, or else why the task stops here.
fn admit(job: &mut Job, answer: Answer) -> Result<Errand, Stop> {
    Err(match answer {
        Answer::Go { robots, check, .. } => {
            job.stamp.ticket = None;
            job.stamp.robots_hop.take_if(|_| !robots);
            return Ok(if robots { Errand::Robots } else { Errand::Page(check) });
        }
        Answer::Park { wait, ticket } => {
            job.stamp.ticket = ticket;
            Stop::Wait(wait)
        }
        Answer::Leased => Stop::Wait(LEASED_WAIT),
        Answer::Duplicate => Stop::Duplicate,
        Answer::Failed => Stop::FailedBefore,
        Answer::Crashed => Stop::for_good(Failure::new(Reason::Crashed, "three workers died while running it alone")),
        Answer::GivenUp(reason) => {
            let detail = format!("{} failed for longer than --host-give-up", host_of(&job.target.url));
            Stop::for_good(Failure::new(reason, detail))
        }
        Answer::Later | Answer::Hold { .. } | Answer::Suspect | Answer::RobotsKnown => Stop::HandBack,
    })
}
