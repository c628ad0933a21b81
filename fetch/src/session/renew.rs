//! Under the account's lock: finds out why a request was turned away, and logs in if the session has ended.

use std::collections::BTreeSet;

use leveret_common::record::{Failure, Reason};
use leveret_common::store::CookieChange;
use leveret_common::task::host_of;
use leveret_common::{Locked, clock, unique_name};
use tracing::{info, warn};

use super::state::{Outage, Session, Tries, action_of};
use super::witness::{Lesson, Testimony};
use super::{Answer, Member, failed};
use crate::cookie::site_of;
use crate::errors::FetchError;
use crate::login::{Flow, LoggedIn};
use crate::request::{Purpose, Request};
use crate::response::Response;

/// Wrong passwords lock accounts.
const MOST_TRIES: u32 = 3;
/// A site that ends so many sessions within [`LATELY`] seconds gets its further logins no faster than that.
const MANY_LOGINS: usize = 20;
const LATELY: i64 = 300;
const MOST_ACTIONS: usize = 20;
/// After so many logins in a row have met an outage, it costs the waiting tasks their attempts.
const LONG_OUTAGE: u32 = 4;

/// The folder and the verbs of a page, which is closed to the account if another page like it was.
fn section_of(request: &Request) -> String {
    let action = action_of(&request.target.url);
    if request.purpose == Purpose::Part { action } else { action.replace(|c: char| c.is_ascii_digit(), "") }
}

impl Member<'_> {
    /// `refusal` is the session that this request has been turned away with, and the answer.
    pub(super) async fn renew(
        &self,
        request: &Request<'_>,
        refusal: Option<(Session, Response)>,
    ) -> Result<Response, FetchError> {
        let stored = self.load().await?;
        let mut tries = self.tries(&stored);
        let session = match (self.session(&stored), refusal) {
            // Whoever logged in has died since, or this task is to have the session to itself.
            (Some(session), _) if session.is_on_trial || request.may_log_out => {
                self.save_session(&Session { is_on_trial: true, ..session.clone() }).await?;
                self.testimony(&session).await?.is_none_or(|testimony| testimony == Testimony::Alive).then_some(session)
            }
            (Some(session), Some((own, response))) if own.generation == session.generation => {
                let is_closed = match self.testimony(&session).await? {
                    // A script's API may have a session of its own, which ends sooner.
                    Some(Testimony::Alive) => !self.has_opened(&session, &request.target.url),
                    Some(_) => false,
                    // The session may be good, and other pages are not to lose it.
                    None => tries.unproven >= MOST_TRIES || tries.closed.contains(&section_of(request)),
                };
                if is_closed {
                    return self.accept_refusal(request, response, &mut tries).await;
                }
                self.end_session(&session.generation).await.map(|()| None)?
            }
            (Some(_), _) => return Err(FetchError::LoggingIn),
            (None, _) => None,
        };
        self.try_out(request, session, &mut tries).await
    }

    /// Sends the request while no other task uses the session. A request that two sessions in a row do not outlive is
    /// what ends them.
    async fn try_out(
        &self,
        request: &Request<'_>,
        mut older: Option<Session>,
        tries: &mut Tries,
    ) -> Result<Response, FetchError> {
        let mut has_ended_one = false;
        loop {
            let is_new = older.is_none();
            let session = match older.take() {
                Some(session) => session,
                None => self.start_session(tries).await?,
            };
            let answer = self.send(request, &*self.load().await?, Some(&session)).await;
            tokio::time::sleep(self.account.pause).await;
            let is_turned_away = matches!(answer, Ok(Answer::TurnedAway(_)));
            let testimony = if is_turned_away || request.may_log_out { self.testimony(&session).await? } else { None };
            if self.session(&*self.load().await?).is_none_or(|stored| stored.generation != session.generation) {
                // Redis has lost it, and so perhaps its cookies before the request was sent.
                return Err(FetchError::LoggingIn);
            }
            let has_ended = testimony.map_or(is_turned_away && !is_new, |testimony| testimony != Testimony::Alive);
            // Each request with HTTP Basic would send a wrong password again.
            if has_ended || is_turned_away && testimony.is_none() && self.account.login.basic().is_some() {
                self.end_session(&session.generation).await?;
            } else {
                self.save_session(&Session { is_on_trial: false, ..session }).await?;
            }
            match answer? {
                _ if has_ended && testimony.is_some() && std::mem::replace(&mut has_ended_one, true) => {
                    warn!("{} seems to end the session; name it in the login's `logout`", request.target.url.path());
                    tries.exits.extend((tries.exits.len() < MOST_ACTIONS).then(|| action_of(&request.target.url)));
                    self.save_tries(tries).await?;
                    return Err(failed("it ends the session; add it to the login's `logout`, and it is skipped"));
                }
                _ if has_ended => {}
                Answer::Served(response) => return Ok(response),
                Answer::TurnedAway(response) => {
                    tries.why = "pages ask for a login straight after one; check the login's `fields` and `logged_out`"
                        .to_owned();
                    return self.accept_refusal(request, response, tries).await;
                }
            }
        }
    }

    /// No login opens this URL. A page fails, and a page's script gets the answer as it would in a browser.
    async fn accept_refusal(
        &self,
        request: &Request<'_>,
        response: Response,
        tries: &mut Tries,
    ) -> Result<Response, FetchError> {
        tries.closed.extend((tries.closed.len() < MOST_ACTIONS).then(|| section_of(request)));
        self.save_tries(tries).await?;
        match self.witness(&*self.load().await?) {
            _ if request.purpose == Purpose::Part => Ok(response),
            Some(_) => {
                Err(failed("it asks for a login although the session opens other pages; this account may not see it"))
            }
            None => Err(failed(
                "it asks for a login straight after one: the password is wrong, the account may not see it, or it logs out",
            )),
        }
    }

    /// `None` if there is no witness yet.
    async fn testimony(&self, session: &Session) -> Result<Option<Testimony>, FetchError> {
        let Some(witness) = self.witness(&*self.load().await?) else { return Ok(None) };
        Ok(Some(self.ask(&witness, session, None).await.unwrap_or(Testimony::Changed)))
    }

    /// Logs in, and makes sure that the witness still tells a member from a stranger, or looks for one that does.
    async fn start_session(&self, tries: &mut Tries) -> Result<Session, FetchError> {
        let mut has_lapsed = false;
        loop {
            let (session, landing) = self.log_in(tries).await?;
            let testimony = self.testimony(&session).await?;
            let landing = landing
                .filter(|(url, _)| host_of(url) == self.host && self.account.login.must_not_visit(url).is_none());
            let lesson = match landing.filter(|_| testimony != Some(Testimony::Alive)) {
                Some((url, words)) => self.learn(&url, words, &session, None).await.unwrap_or(Lesson::Nothing),
                None => Lesson::Nothing,
            };
            match (testimony, lesson) {
                (Some(Testimony::Alive), _) => tries.unproven = 0,
                (_, Lesson::Learned(witness)) => {
                    tries.unproven = self.save_witness(Some(&witness)).await.map(|()| 0)?
                }
                (Some(Testimony::Ended), _) => {
                    tries.why =
                        "after a login the site still shows what it shows to strangers; check the login's `fields`"
                            .to_owned();
                    self.end_session(&session.generation).await?;
                    continue;
                }
                (_, Lesson::Lapsed) if !std::mem::replace(&mut has_lapsed, true) => continue,
                (Some(Testimony::Changed), _) => {
                    *self.account.candidates.locked() = Default::default();
                    self.save_witness(None).await?;
                }
                (None, _) => {}
            }
            return self.save_tries(tries).await.map(|()| session);
        }
    }

    /// Why there is to be no login just now.
    async fn refuse_login(&self, tries: &mut Tries) -> Result<(), FetchError> {
        tries.times.retain(|time| clock::now().timestamp() - time < LATELY);
        match tries.outage.as_ref().filter(|outage| clock::millis() < outage.until) {
            _ if tries.unproven >= MOST_TRIES => {
                self.save_tries(tries).await?;
                self.save_witness(None).await?;
                let why = if tries.why.is_empty() { "the logins got no answer" } else { &tries.why };
                Err(failed(format!(
                    "{why}. After {MOST_TRIES} tries there is no other until that changes, or `leveret failed retry`"
                )))
            }
            Some(outage) if outage.count < LONG_OUTAGE => Err(FetchError::LoggingIn),
            Some(outage) => {
                Err(Failure::new(Reason::parse(&outage.reason).unwrap_or(Reason::Protocol), &outage.detail).into())
            }
            None if tries.times.len() >= MANY_LOGINS => Err(FetchError::Local(format!(
                "{} has ended {MANY_LOGINS} sessions in five minutes; if a link logs out, name it in the login's `logout`",
                self.account.name
            ))),
            None => Ok(()),
        }
    }

    /// Also returns the page that the login ended on.
    async fn log_in(
        &self,
        tries: &mut Tries,
    ) -> Result<(Session, Option<(url::Url, Option<crate::login::Words>)>), FetchError> {
        self.refuse_login(tries).await?;
        let (login, mut is_counted) = (&self.account.login, false);
        let sites = BTreeSet::from_iter(login.url().map(|url| site_of(host_of(url))).into_iter().chain([self.site()]));
        let mut flow = Flow::new(login, self.wire, self.host, self.account.pause, self.jar.first(sites));
        let entered = async {
            let start = flow.prepare().await?;
            // It counts before it is sent, in case this process dies.
            (tries.unproven, is_counted) = (tries.unproven + 1, true);
            tries.times.push(clock::now().timestamp());
            self.save_tries(tries).await?;
            flow.finish(start).await
        };
        let mut failure = match entered.await {
            Ok(mut logged_in) => {
                let landing = logged_in.landing.take();
                tries.outage = None;
                return Ok((self.publish(logged_in).await?, landing));
            }
            Err(FetchError::Failed(failure)) => failure,
            Err(other) => return Err(other),
        };
        if failure.reason == Reason::Login {
            (tries.unproven, tries.why) = (tries.unproven + u32::from(!is_counted), failure.detail.clone());
        } else {
            failure = Failure::new(failure.reason, format!("while logging in: {}", failure.detail));
            // The password was never looked at.
            if is_counted && matches!(failure.reason, Reason::Connect | Reason::Dns | Reason::Http(_)) {
                (tries.unproven, _) = (tries.unproven - 1, tries.times.pop());
            }
            let count = tries.outage.as_ref().map_or(0, |outage| outage.count) + 1;
            let (until, reason) = (clock::millis() + (500 << count.min(6)), failure.reason.to_string());
            tries.outage =
                failure.reason.is_transient().then(|| Outage { count, until, reason, detail: failure.detail.clone() });
        }
        self.save_tries(tries).await?;
        Err(failure.into())
    }

    async fn publish(&self, LoggedIn { cookies, token, pages, .. }: LoggedIn) -> Result<Session, FetchError> {
        let (digest, since) = (self.account.login.digest.clone(), clock::now().timestamp());
        let session =
            Session { generation: unique_name(), digest, token, is_on_trial: true, run: self.epoch.0, since, pages };
        // First, so that a late answer to the last session cannot undo the new cookies.
        self.save_session(&session).await?;
        for (site, own) in cookies.by_site() {
            let mut change = CookieChange::default();
            self.jar.put(&*self.jar.of_site(&site).await?, own.0.into_values(), &mut change);
            self.jar.change(&site, change).await?;
        }
        info!("logged in to {}", self.account.name);
        Ok(session)
    }
}
