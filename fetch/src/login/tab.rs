//! A login whose form needs scripts: it is filled in and sent in the browser.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures_util::future::BoxFuture;
use leveret_browser::{Asked, Error, Kind, Network, Reply, Script, Step, Visit};
use leveret_common::Locked;
use leveret_common::record::{Failure, Reason, is_transient};
use leveret_common::task::Task;
use url::{Position, Url};

use super::appearance::{LoginPages, Words, words_of};
use super::{LoggedIn, Login};
use crate::cookie::{Cookie, Cookies};
use crate::errors::FetchError;
use crate::form::is_safe;
use crate::part::{Part, answer_of};
use crate::redirect::Target;
use crate::request::Purpose;
use crate::response::Cap;
use crate::wire::Wire;

pub(super) struct LoginTab<'a> {
    wire: &'a Wire,
    page: Target,
    login: &'a Login,
    home: &'a str,
    pause: Duration,
    seen: Mutex<Seen>,
    /// Its requests are outside the gate, so they take turns.
    turn: tokio::sync::Mutex<()>,
    waiting: AtomicUsize,
    was_refused: AtomicBool,
    /// The site could not take the login just now.
    was_busy: AtomicBool,
    error: Mutex<Option<FetchError>>,
}

#[derive(Default)]
struct Seen {
    /// The page that the tab shows, which the login's URL has led to.
    current: Option<Url>,
    pages: LoginPages,
    has_sent_fields: bool,
    /// As they were sent. Chromium gives back only those that are UTF-8.
    cookies: Cookies,
}

impl<'a> LoginTab<'a> {
    pub(super) fn new(wire: &'a Wire, page: &Url, login: &'a Login, home: &'a str, pause: Duration) -> Self {
        let (seen, turn, waiting, was_refused, was_busy, error) = Default::default();
        Self {
            wire,
            page: Target::new(page.clone(), None),
            login,
            home,
            pause,
            seen,
            turn,
            waiting,
            was_refused,
            was_busy,
            error,
        }
    }

    /// Also returns the page afterwards.
    pub(super) async fn log_in(&self, cookies: &Cookies) -> Result<(String, LoggedIn), FetchError> {
        let Login { form, fields, submit, .. } = self.login;
        let steps = vec![Step::LogIn { form: form.clone(), fields: fields.clone(), submit: submit.clone() }];
        let script = Script { wait: None, steps };
        let (url, cookies, timeout) = (&self.page.url, &cookies.for_browser(), self.wire.timeout);
        let (Cap::Refuse(most_bytes) | Cap::Cut(most_bytes)) = self.wire.cap(Purpose::Part);
        let visit = Visit { url, script: &script, cookies, screenshot: false, timeout, most_bytes };
        let failed = |reason, cause: &str| {
            Failure::new(
                reason,
                format!("cannot log in at {}: {cause}", &url[Position::BeforeHost..Position::AfterPath]),
            )
            .into()
        };
        match self.wire.browser.as_ref().ok_or(FetchError::NoBrowser)?.render(&visit, self).await {
            Ok(rendered) => {
                let Seen { pages, cookies: sent, .. } = std::mem::take(&mut *self.seen.locked());
                let as_sent = |cookie: leveret_browser::Cookie| {
                    let (is_exact, cookie) = (cookie.value.is_ascii(), Cookie::from(cookie));
                    sent.0.get(&cookie.key()).filter(|_| !is_exact).cloned().unwrap_or(cookie)
                };
                let cookies = rendered.cookies.into_iter().map(as_sent).collect();
                let landing = rendered.url.filter(|landing| landing != url).map(|landing| (landing, None));
                Ok((rendered.html, LoggedIn { cookies, token: None, pages, landing }))
            }
            Err(Error::Unusable(cause)) => Err(FetchError::Fatal(cause)),
            Err(Error::Unmet(cause)) => Err(failed(Reason::Login, &cause)),
            Err(Error::Broken(cause)) => Err(failed(Reason::Protocol, &cause)),
            Err(Error::Aborted | Error::TooLarge) => {
                Err(self.error.locked().take().unwrap_or_else(|| failed(Reason::Login, "the page is too large")))
            }
        }
    }

    /// The site has answered something that the page sent as it would a wrong password.
    pub(super) fn was_refused(&self) -> bool {
        self.was_refused.load(Relaxed)
    }

    async fn send(&self, asked: Asked) -> Result<Reply, FetchError> {
        let (kind, url, is_sending) = (asked.kind, asked.url.clone(), !matches!(&*asked.method, "GET" | "OPTIONS"));
        let is_page = matches!(kind, Kind::Start | Kind::Navigation);
        let is_field =
            |value: &str| self.login.fields.values().any(|field| field.len() > 2 && value.contains(field.as_str()));
        let has_fields =
            url.query_pairs().chain(url::form_urlencoded::parse(&asked.body)).any(|(_, value)| is_field(&value))
                || is_field(&String::from_utf8_lossy(&asked.body));
        let is_own = self.seen.locked().current.iter().chain([&self.page.url]).any(|page| is_safe(page, &url));
        let is_downgraded = url.scheme() == "http" && !self.login.is_plain;
        // A sign-on passes from site to site with forms of its own, which hold none of the fields.
        if (!is_own || is_downgraded) && (has_fields || is_sending && !is_page) {
            return Ok(Reply::Refuse);
        }
        let part = Part::new(asked, &Task::default(), &self.page);
        self.waiting.fetch_add(1, Relaxed);
        let turn = self.turn.lock().await;
        tokio::time::sleep(if kind == Kind::Start { Duration::ZERO } else { self.pause }).await;
        drop(turn);
        self.waiting.fetch_sub(1, Relaxed);
        let mut response = self.wire.send(&part.request(self.wire, Purpose::Part)).await?;
        if kind == Kind::Start && response.status >= 400 || has_fields && is_transient(response.status) {
            self.was_busy.store(true, Relaxed);
            return Err(response.failure().into());
        }
        if is_sending {
            self.was_refused.store(matches!(response.status, 400..=403 | 422), Relaxed);
        }
        let words = if is_page && response.is_success() { response.peek(&url, words_of)? } else { Words::new() };
        response.decode(self.wire.cap(Purpose::Part))?;
        let seen = &mut *self.seen.locked();
        seen.cookies.extend(
            response.headers.get_all("set-cookie").iter().filter_map(|line| Cookie::parse(line.as_bytes(), &url)),
        );
        seen.has_sent_fields |= has_fields || is_sending && is_own;
        if is_page && !seen.has_sent_fields {
            seen.pages.add(&url, self.home, words);
        }
        let answer = answer_of(&response, &url)?;
        seen.current = seen.current.take().filter(|_| !is_page).or(is_page.then_some(url));
        Ok(Reply::Answer(answer.into()))
    }
}

impl Network for LoginTab<'_> {
    fn get(&self, asked: Asked) -> BoxFuture<'_, Reply> {
        Box::pin(async {
            let is_page = asked.kind == Kind::Start;
            self.send(asked).await.unwrap_or_else(|error| {
                let is_the_end = is_page || self.was_busy.load(Relaxed) || !matches!(error, FetchError::Failed(_));
                *self.error.locked() = Some(error);
                if is_the_end { Reply::Abort } else { Reply::Refuse }
            })
        })
    }

    fn is_held_up(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }
}
