//! Keeps the fleet's cookies, and keeps it logged in.
//!
//! - A session has a generation, and lasts one run at most. `state` is what Redis holds of it.
//! - A task that is turned away asks for the lock, and whoever gets it will `renew` that generation while the others
//!   wait in their queues. The new session is on trial until that task's own request has been answered, so a page that
//!   no login opens, or that itself logs out, is the only one to fail.
//! - A site may end a session and go on serving its pages, with public prices. So the fleet learns a `witness`, a page
//!   that reads differently to a member, and will `confirm` with that each answer before it is stored.

mod confirm;
mod renew;
mod state;
mod witness;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::options::SiteOptions;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, COOKIE, HeaderValue};
use leveret_common::ByHost;
use leveret_common::record::{Failure, Reason};
use leveret_common::store::{CookieChange, HostLimits, Store};
use leveret_common::task::{self, Render, Run, host_of};
use url::Url;

use self::confirm::Candidates;
use self::state::Session;
use crate::cookie::{Cookie, Cookies, site_of};
use crate::errors::FetchError;
use crate::jar::{Jar, SiteCookies, take_cookies};
use crate::login::Login;
use crate::request::{Purpose, Request};
use crate::response::{Response, SessionId};
use crate::wire::Wire;

pub(crate) struct Sessions {
    jar: Jar,
    is_for_all: bool,
    accounts: ByHost<Account>,
}

struct Account {
    name: String,
    login: Login,
    /// The time between two requests at the host's rate.
    pause: Duration,
    candidates: Mutex<Candidates>,
    /// One task of this process at a time watches for a confirmation, and so many wait for one.
    confirming: tokio::sync::Mutex<()>,
    unconfirmed: std::sync::atomic::AtomicUsize,
}

/// The caller's side of a confirmation, whose requests count against the host's limits like any other.
pub trait Host: Sync {
    /// Waits for a turn at `url`'s host, which lasts until the result is dropped.
    fn turn<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, Result<Box<dyn Send>, FetchError>>;

    /// Whether further pages are on their way while so many wait, so that one confirmation could serve more.
    fn has_more_coming(&self, waiting: usize) -> bool;
}

/// One account at one site, in one run.
struct Member<'a> {
    jar: &'a Jar,
    wire: &'a Wire,
    account: &'a Account,
    host: &'a str,
    /// The run, and when failures had last been cleared in it.
    epoch: (Run, u64),
}

impl Sessions {
    pub(crate) fn new(
        site: &SiteOptions,
        logins: ByHost<Login>,
        limits: &ByHost<HostLimits>,
        render: &ByHost<Render>,
    ) -> anyhow::Result<Self> {
        let account = |(name, mut login): (String, Login)| {
            login.render.get_or_insert(*render.of(&name).unwrap_or(&site.render));
            let pause = site.pause(limits.of(&name).and_then(|limits| limits.rate));
            let (candidates, confirming, unconfirmed) = Default::default();
            (name.clone(), Account { name, login, pause, candidates, confirming, unconfirmed })
        };
        Ok(Self {
            jar: Jar::new(site.cookies.as_deref().map(Cookies::read).transpose()?.unwrap_or_default()),
            is_for_all: site.cookie_jar || site.cookies.is_some(),
            accounts: logins.into_iter().map(account).collect(),
        })
    }

    pub(crate) fn share(&mut self, store: Store) {
        self.jar.share(store);
    }

    pub(crate) fn concern(&self, request: &Request) -> bool {
        (self.is_for_all || self.accounts.of(host_of(&request.target.url)).is_some())
            && request.target.other_host(request.task).is_none()
            && !request.is_foreign
            && request.task.options.jar != Some(task::Jar::Shared(false))
    }

    /// Those of the URL's whole site.
    pub(crate) async fn cookies(&self, url: &Url) -> Result<Cookies, FetchError> {
        Ok(self.jar.of_site(site_of(host_of(url))).await?.cookies.clone())
    }

    pub(crate) fn must_not_visit(&self, url: &Url) -> Option<Failure> {
        Some(Failure::new(Reason::Login, self.accounts.of(host_of(url))?.login.must_not_visit(url)?))
    }

    fn member<'a>(&'a self, wire: &'a Wire, host: &'a str, epoch: (Run, u64)) -> Option<Member<'a>> {
        Some(Member { jar: &self.jar, wire, account: self.accounts.of(host)?, host, epoch })
    }

    pub(crate) async fn get(&self, wire: &Wire, request: &Request<'_>) -> Result<Response, FetchError> {
        let (url, jar) = (&request.target.url, &self.jar);
        if let Some(member) = self.member(wire, host_of(url), request.epoch) {
            return member.get(request).await;
        }
        let site = site_of(host_of(url));
        let own = if let Some(task::Jar::Named(own)) = &request.task.options.jar {
            Some(format!("{site} {own}"))
        } else {
            None
        };
        let site = own.as_deref().unwrap_or(site);
        let mut stored = jar.of_site(site).await?;
        if request.task.options.keep_cookies && request.target.hop.count == 0 {
            let (given, mut change) =
                (request.headers.get(COOKIE).map_or(&[][..], HeaderValue::as_bytes), CookieChange::default());
            jar.put(
                &stored,
                given.split(|byte| *byte == b';').filter_map(|pair| Cookie::parse(pair, url)),
                &mut change,
            );
            jar.change(site, change).await?;
            stored = jar.of_site(site).await?;
        }
        let mut response = send(wire, request, &stored.cookies, None).await?;
        keep_cookies(jar, (site, &stored), &mut response, url, CookieChange::default()).await.map(|()| response)
    }

    pub(crate) async fn confirm(&self, wire: &Wire, id: &SessionId, host: &dyn Host) -> Result<bool, FetchError> {
        let Some(member) = self.member(wire, &id.host, id.epoch) else { return Ok(true) };
        member.confirm(&id.generation, host).await
    }
}

async fn send(
    wire: &Wire,
    request: &Request<'_>,
    cookies: &Cookies,
    authorization: Option<String>,
) -> Result<Response, FetchError> {
    let mut request = request.clone();
    cookies.add_to(&mut request.headers, &request.target.url);
    let authorization = authorization.filter(|_| request.target.may_have_secrets(request.task));
    request
        .headers
        .extend(authorization.and_then(|value| HeaderValue::from_str(&value).ok()).map(|value| (AUTHORIZATION, value)));
    wire.send(&request).await
}

async fn keep_cookies(
    jar: &Jar,
    (site, stored): (&str, &SiteCookies),
    response: &mut Response,
    url: &Url,
    mut change: CookieChange,
) -> Result<(), FetchError> {
    let cookies = take_cookies(response, url);
    if !cookies.is_empty() {
        jar.put(stored, cookies, &mut change);
    }
    Ok(jar.change(site, change).await?)
}

fn failed(detail: impl Into<String>) -> FetchError {
    Failure::new(Reason::Login, detail).into()
}

/// The answer to a request that had the session.
enum Answer {
    Served(Response),
    /// It asks for a login.
    TurnedAway(Response),
}

impl Member<'_> {
    fn site(&self) -> &str {
        site_of(self.host)
    }

    fn lock(&self, purpose: &str) -> String {
        format!("{purpose}:{}:{}", self.account.name, self.site())
    }

    async fn load(&self) -> Result<Arc<SiteCookies>, FetchError> {
        Ok(self.jar.of_site(self.site()).await?)
    }

    async fn get(&self, request: &Request<'_>) -> Result<Response, FetchError> {
        let stored = self.load().await?;
        let usable = self.session(&stored).filter(|session| !session.is_on_trial);
        // Nothing logs in for robots.txt, or to see whether the host is up.
        if !matches!(request.purpose, Purpose::Page | Purpose::Part | Purpose::Sitemap) {
            let (Answer::Served(response) | Answer::TurnedAway(response)) =
                self.send(request, &stored, usable.as_ref()).await?;
            return Ok(response);
        }
        let (tries, action) = (self.tries(&stored), state::action_of(&request.target.url));
        if tries.exits.contains(&action) {
            return Err(failed(
                "its path has ended the session before; add it to the login's `logout`, and it is skipped",
            ));
        }
        let mut refusal = None;
        if let Some(session) = usable.filter(|_| !request.may_log_out) {
            match self.send(request, &stored, Some(&session)).await? {
                Answer::Served(response) => return Ok(response),
                Answer::TurnedAway(response) if request.purpose == Purpose::Part && tries.closed.contains(&action) => {
                    return Ok(response);
                }
                Answer::TurnedAway(response) => refusal = Some((session, response)),
            }
        }
        let Some(hold) = self.jar.try_lock(&self.lock("login")).await? else { return Err(FetchError::LoggingIn) };
        let renewed = self.renew(request, refusal).await;
        if let Some(hold) = hold {
            hold.release().await;
        }
        renewed
    }

    async fn send(
        &self,
        request: &Request<'_>,
        stored: &SiteCookies,
        session: Option<&Session>,
    ) -> Result<Answer, FetchError> {
        let (login, url) = (&self.account.login, &request.target.url);
        let authorization = session.and_then(|session| session.token.clone().or_else(|| login.basic()));
        let is_withheld = authorization.is_some() && !login.may_authorize(url);
        let mut response = send(self.wire, request, &stored.cookies, authorization.filter(|_| !is_withheld)).await?;
        response.session = session.map(|session| SessionId {
            host: self.host.to_owned(),
            generation: session.generation.clone(),
            epoch: self.epoch,
        });
        if let Some(session) = session.filter(|_| !matches!(request.purpose, Purpose::Robots | Purpose::Check))
            && login.turns_away(url, &response, &session.pages)?
        {
            take_cookies(&mut response, url);
            let why =
                "it asks for a login over plain http; to allow that, give the login a `url` that starts with http://";
            return if is_withheld { Err(failed(why)) } else { Ok(Answer::TurnedAway(response)) };
        }
        // An answer from before a renewal must not undo its cookies.
        keep_cookies(self.jar, (self.site(), stored), &mut response, url, stored.if_unchanged(&self.field("session")))
            .await?;
        if let Some(session) =
            session.filter(|_| matches!(request.purpose, Purpose::Page | Purpose::Part) && response.is_success())
        {
            self.note_served(request, &response, session, stored)?;
        }
        Ok(Answer::Served(response))
    }
}
