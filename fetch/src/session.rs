//! Keeps the fleet's cookies, and keeps it logged in.
//!
//! A session has a generation. A task that finds itself logged out asks for the lock, and whoever gets it renews that
//! generation, while the others wait in their queues. The new session is on trial until that task's own request has
//! been answered, so a page that no login opens, or that itself logs out, is the only one to fail.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::Utc;
use http::header::{AUTHORIZATION, COOKIE, HeaderValue};
use leveret_common::ByHost;
use leveret_common::record::{Failure, Reason};
use leveret_common::settings::SiteOptions;
use leveret_common::store::{HostLimits, ShelfChange, Store};
use leveret_common::task::{Render, Run, Task, host_of};
use leveret_common::{Locked, unique_name};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use url::Url;

use crate::cookie::{Cookie, Cookies, site_of};
use crate::errors::FetchError;
use crate::jar::{Jar, Shelf, json, take_cookies};
use crate::login::{Entry, Login};
use crate::redirect::Target;
use crate::request::{Purpose, Request};
use crate::response::Response;
use crate::wire::Wire;

/// Wrong passwords lock accounts.
const MOST_TRIES: u32 = 3;
/// A site that ends so many sessions within [`LATELY`] seconds gets its further logins no faster than that.
const MANY_LOGINS: usize = 20;
const LATELY: i64 = 300;
const MOST_EXITS: usize = 20;
/// One `failed retry` clears failures batch by batch, for up to this many milliseconds.
const ONE_RETRY: u64 = 10 * 60 * 1000;
/// In seconds.
const SITEMAP_REST: i64 = 3600;

pub(crate) struct Sessions {
    jar: Jar,
    is_for_all: bool,
    accounts: ByHost<Account>,
}

struct Account {
    name: String,
    login: Login,
    /// Between the requests of a login.
    pause: Duration,
    /// The latest page that this process was given, and in which generation.
    given: Mutex<Option<(String, Url)>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    generation: String,
    digest: String,
    token: Option<String>,
    is_on_trial: bool,
}

/// What the fleet has done with one password since an operator last asked for failures to be tried again.
#[derive(Default, Serialize, Deserialize)]
struct Tries {
    epoch: (Run, u64),
    /// Logins in a row that have not been seen to open a page.
    unproven: u32,
    why: String,
    /// When the latest logins were, in seconds since 1970.
    times: Vec<i64>,
    /// Paths that have turned out to end the session.
    exits: BTreeSet<String>,
}

/// What a page that this generation has opened says now.
#[derive(PartialEq)]
enum Evidence {
    /// It is open with the session and not without.
    Alive,
    /// With the page's path.
    Ended(String),
    None,
}

/// One request to a host that has a login.
struct Visit<'a> {
    jar: &'a Jar,
    wire: &'a Wire,
    account: &'a Account,
    request: &'a Request<'a>,
    site: &'a str,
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
            (name.clone(), Account { name, login, pause, given: Mutex::default() })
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
            && !request.task.sets_host()
            && !request.is_foreign
            && !request.wishes.is_some_and(|wishes| wishes.no_jar)
    }

    /// Those of the URL's whole site.
    pub(crate) async fn cookies(&self, url: &Url) -> Result<Cookies, FetchError> {
        Ok(self.jar.shelf(site_of(host_of(url))).await?.cookies.clone())
    }

    pub(crate) fn spares(&self, url: &Url) -> Option<Failure> {
        Some(Failure::new(Reason::Login, self.accounts.of(host_of(url))?.login.spares(url)?))
    }

    pub(crate) async fn get(&self, wire: &Wire, request: &Request<'_>) -> Result<Response, FetchError> {
        let (url, jar) = (&request.target.url, &self.jar);
        let site = site_of(host_of(url));
        if let Some(account) = self.accounts.of(host_of(url)) {
            return Visit { jar, wire, account, request, site }.get(jar.shelf(site).await?).await;
        }
        let own = request.wishes.and_then(|wishes| wishes.jar.as_ref()).map(|own| format!("{site} {own}"));
        let site = own.as_deref().unwrap_or(site);
        let mut shelf = jar.shelf(site).await?;
        if request.wishes.is_some_and(|wishes| wishes.keeps_cookies) && request.target.hop.count == 0 {
            let (given, mut change) =
                (request.headers.get(COOKIE).map_or(&[][..], HeaderValue::as_bytes), ShelfChange::default());
            jar.put(&shelf, given.split(|byte| *byte == b';').filter_map(|pair| Cookie::parse(pair, url)), &mut change);
            jar.change(site, change).await?;
            shelf = jar.shelf(site).await?;
        }
        let mut response = send(wire, request, &shelf, None).await?;
        keep_cookies(jar, (site, &shelf), &mut response, url, ShelfChange::default()).await.map(|()| response)
    }
}

async fn send(
    wire: &Wire,
    request: &Request<'_>,
    shelf: &Shelf,
    authorization: Option<String>,
) -> Result<Response, FetchError> {
    let mut request = request.clone();
    shelf.cookies.add_to(&mut request.headers, &request.target.url);
    let authorization = authorization.filter(|_| request.target.may_have_secrets(request.task));
    request
        .headers
        .extend(authorization.and_then(|value| HeaderValue::from_str(&value).ok()).map(|value| (AUTHORIZATION, value)));
    wire.send(&request).await
}

async fn keep_cookies(
    jar: &Jar,
    (site, shelf): (&str, &Shelf),
    response: &mut Response,
    url: &Url,
    mut change: ShelfChange,
) -> Result<(), FetchError> {
    let cookies = take_cookies(response, url);
    if !cookies.is_empty() {
        jar.put(shelf, cookies, &mut change);
    }
    Ok(jar.change(site, change).await?)
}

fn failed(detail: impl Into<String>) -> FetchError {
    Failure::new(Reason::Login, detail).into()
}

impl Visit<'_> {
    fn url(&self) -> &Url {
        &self.request.target.url
    }

    fn field(&self, kind: &str) -> String {
        format!("{kind} {}", self.account.name)
    }

    fn session(&self, shelf: &Shelf) -> Option<Session> {
        shelf.field(&self.field("session")).filter(|session: &Session| session.digest == self.account.login.digest)
    }

    /// Workers that have different passwords must not start each other's counts afresh.
    fn tries_field(&self) -> String {
        format!("{} {}", self.field("tries"), self.account.login.digest)
    }

    fn tries(&self, shelf: &Shelf) -> Tries {
        let epoch @ (run, cleared) = self.request.epoch;
        let still_holds = |tries: &Tries| match self.request.purpose {
            // It is fetched before its run has begun.
            Purpose::Sitemap => tries.times.last().is_some_and(|last| Utc::now().timestamp() - last < SITEMAP_REST),
            _ => run <= tries.epoch.0 && cleared < tries.epoch.1 + ONE_RETRY,
        };
        shelf.field(&self.tries_field()).filter(still_holds).unwrap_or(Tries { epoch, ..Tries::default() })
    }

    async fn save(&self, session: Option<&Session>, tries: &Tries) -> Result<(), FetchError> {
        let mut change = ShelfChange::default();
        change.set.insert(self.tries_field(), json(tries));
        match session {
            Some(session) => _ = change.set.insert(self.field("session"), json(session)),
            None => {
                change.remove.extend(self.session(&*self.jar.shelf(self.site).await?).map(|_| self.field("session")))
            }
        }
        Ok(self.jar.change(self.site, change).await?)
    }

    /// `None` if the answer says that the session has ended.
    async fn send(
        &self,
        request: &Request<'_>,
        shelf: &Shelf,
        session: Option<&Session>,
    ) -> Result<Option<Response>, FetchError> {
        let (login, url) = (&self.account.login, &request.target.url);
        let authorization = session.and_then(|session| session.token.clone().or_else(|| login.basic()));
        let is_withheld = authorization.is_some() && !login.may_authorize(url);
        let mut response = send(self.wire, request, shelf, authorization.filter(|_| !is_withheld)).await?;
        if !matches!(request.purpose, Purpose::Robots | Purpose::Check) && login.has_ended(url, &response)? {
            let why =
                "it asks for a login over plain http; to allow that, give the login a `url` that starts with http://";
            return if is_withheld { Err(failed(why)) } else { Ok(None) };
        }
        // An answer from before a renewal must not undo its cookies.
        keep_cookies(self.jar, (self.site, shelf), &mut response, url, shelf.if_unchanged(&self.field("session")))
            .await?;
        let is_plain = request.purpose == Purpose::Page && request.target.method(request.task) == "GET";
        if let Some(session) = session.filter(|_| is_plain && response.is_success()) {
            *self.account.given.locked() = Some((session.generation.clone(), url.clone()));
        }
        Ok(Some(response))
    }

    async fn get(&self, shelf: Arc<Shelf>) -> Result<Response, FetchError> {
        let (session, tries) = (self.session(&shelf), self.tries(&shelf));
        let usable = session.as_ref().filter(|session| !session.is_on_trial);
        // Nothing logs in for robots.txt, or to see whether the host is up.
        let needs_session = matches!(self.request.purpose, Purpose::Page | Purpose::Part | Purpose::Sitemap);
        if needs_session && tries.exits.contains(self.url().path()) {
            return Err(failed(
                "its path has ended the session before; add it to the login's `logout`, and it is skipped",
            ));
        }
        if (usable.is_some() || !needs_session)
            && let Some(response) = self.send(self.request, &shelf, usable).await?
        {
            return Ok(response);
        }
        let Some(hold) = self.jar.try_lock(&format!("login:{}:{}", self.account.name, self.site)).await? else {
            return Err(FetchError::LoggingIn);
        };
        let renewed = self.renew(usable).await;
        if let Some(hold) = hold {
            hold.release().await;
        }
        renewed
    }

    /// Under the lock. `ended` is the session that this task has found itself logged out of.
    async fn renew(&self, ended: Option<&Session>) -> Result<Response, FetchError> {
        let shelf = self.jar.shelf(self.site).await?;
        let (mut tries, mut evidence) = (self.tries(&shelf), Evidence::None);
        let stored = self.session(&shelf);
        // Whoever logged in has died since, or Redis has gone back in time.
        let is_left_over = stored.as_ref().is_some_and(|session| session.is_on_trial);
        let session = match stored {
            Some(session) if is_left_over => session,
            Some(session) if ended.is_none_or(|ended| ended.generation != session.generation) => {
                return Err(FetchError::LoggingIn);
            }
            Some(session) => {
                evidence = self.probe(&shelf, &session).await?;
                tries.unproven *= u32::from(evidence == Evidence::None);
                if evidence == Evidence::Alive {
                    self.save(Some(&session), &tries).await?;
                    return Err(failed(
                        "it asks for a login although the session opens other pages; this account may not see it",
                    ));
                }
                // The session may be good, and other pages are not to lose it.
                if tries.unproven >= MOST_TRIES {
                    return Err(failed(format!(
                        "it asks for a login, and the last {MOST_TRIES} logins did not open such pages; check the login's `fields`"
                    )));
                }
                self.log_in(&mut tries).await?
            }
            None => self.log_in(&mut tries).await?,
        };
        let answer = self.send(self.request, &*self.jar.shelf(self.site).await?, Some(&session)).await;
        tokio::time::sleep(self.account.pause).await;
        let mut session = Some(Session { is_on_trial: false, ..session });
        match (&answer, evidence) {
            (Ok(Some(_)), _) if ended.is_some() => tries.unproven = 0,
            // It may have ended of age, which says nothing about this page.
            (Ok(None), _) if is_left_over => return self.save(None, &tries).await.and(Err(FetchError::LoggingIn)),
            (Ok(None), Evidence::Ended(path)) => {
                warn!("{} seems to end the session; name it in the login's `logout`", self.url().path());
                let is_own_path = path != self.url().path() && tries.exits.len() < MOST_EXITS;
                tries.exits.extend(is_own_path.then(|| self.url().path().to_owned()));
                (tries.unproven, session) = (0, None);
            }
            (Ok(None), _) => {
                tries.why =
                    "pages ask for a login straight after one; check the login's `fields` and `logged_out`".to_owned();
                // Each request would send the password.
                session.take_if(|_| self.account.login.basic().is_some());
            }
            _ => {}
        }
        self.save(session.as_ref(), &tries).await?;
        answer?.ok_or_else(|| failed("it asks for a login straight after one: the password is wrong, the account may not see it, or it logs out"))
    }

    /// Tells a session that has ended from a page that it does not open.
    async fn probe(&self, shelf: &Shelf, session: &Session) -> Result<Evidence, FetchError> {
        let given = self.account.given.locked().clone().filter(|(generation, _)| *generation == session.generation);
        let Some((_, url)) = given else { return Ok(Evidence::None) };
        let (task, target) = (Task::new(url.as_str()), Target::new(url.clone(), None));
        let request = self.wire.prepare(&task, &target, Purpose::Login);
        tokio::time::sleep(self.account.pause).await;
        let is_open = self.send(&request, shelf, Some(session)).await?.is_some();
        tokio::time::sleep(self.account.pause).await;
        Ok(match is_open {
            false => Evidence::Ended(url.path().to_owned()),
            true if self.account.login.has_ended(&url, &self.wire.send(&request).await?)? => Evidence::Alive,
            true => Evidence::None,
        })
    }

    async fn log_in(&self, tries: &mut Tries) -> Result<Session, FetchError> {
        let (Account { name, login, pause, .. }, now) = (self.account, Utc::now().timestamp());
        self.save(None, tries).await?;
        if tries.unproven >= MOST_TRIES {
            let why = if tries.why.is_empty() { "the logins got no answer" } else { &tries.why };
            return Err(failed(format!(
                "{why}. After {MOST_TRIES} tries there is no other until that changes, or `leveret failed retry`"
            )));
        }
        tries.times.retain(|time| now - time < LATELY);
        if tries.times.len() >= MANY_LOGINS {
            return Err(FetchError::Local(format!(
                "{name} has ended {MANY_LOGINS} sessions in five minutes; if a link logs out, name it in the login's `logout`"
            )));
        }
        let mut is_counted = false;
        let entered = async {
            let prepared = login.prepare(self.wire, *pause, self.jar.first().clone()).await?;
            // It counts before it is sent, in case this process dies.
            (tries.unproven, is_counted) = (tries.unproven + 1, true);
            tries.times.push(now);
            self.save(None, tries).await?;
            login.submit(self.wire, *pause, prepared).await
        };
        let failure = match entered.await {
            Ok(entry) => return self.publish(entry).await,
            Err(FetchError::Failed(failure)) => failure,
            Err(other) => return Err(other),
        };
        match failure.reason {
            Reason::Login => {
                (tries.unproven, tries.why) = (tries.unproven + u32::from(!is_counted), failure.detail.clone())
            }
            // The password was never looked at.
            Reason::Connect | Reason::Dns | Reason::Http(_) => tries.unproven -= u32::from(is_counted),
            _ => {}
        }
        self.save(None, tries).await?;
        Err(match failure.reason {
            Reason::Login => failure.into(),
            reason => Failure::new(reason, format!("while logging in: {}", failure.detail)).into(),
        })
    }

    async fn publish(&self, Entry { cookies, token }: Entry) -> Result<Session, FetchError> {
        let session =
            Session { generation: unique_name(), digest: self.account.login.digest.clone(), token, is_on_trial: true };
        let sites: BTreeSet<&str> =
            cookies.0.values().map(|cookie| site_of(&cookie.domain)).chain([self.site]).collect();
        for site in sites {
            let (mut change, own) =
                (ShelfChange::default(), cookies.0.values().filter(|cookie| site_of(&cookie.domain) == site));
            self.jar.put(&*self.jar.shelf(site).await?, own.cloned(), &mut change);
            change.set.extend((site == self.site).then(|| (self.field("session"), json(&session))));
            self.jar.change(site, change).await?;
        }
        info!("logged in to {}", self.account.name);
        Ok(session)
    }
}
