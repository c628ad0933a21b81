//! A login whose form needs scripts: it is filled in and sent in the browser.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures_util::future::BoxFuture;
use leveret_browser::{Asked, Error, Kind, Network, Reply, Script, Step, Visit};
use leveret_common::Locked;
use leveret_common::record::{Failure, Reason};
use leveret_common::task::Task;
use url::{Position, Url};

use crate::cookie::{Cookie, Cookies};
use crate::errors::FetchError;
use crate::form::{Fields, is_safe};
use crate::part::{Part, answer_of};
use crate::redirect::Target;
use crate::request::Purpose;
use crate::response::Cap;
use crate::wire::Wire;

pub(super) struct LoginTab<'a> {
    wire: &'a Wire,
    page: Target,
    fields: &'a Fields,
    pause: Duration,
    /// Its requests are outside the gate, so they take turns.
    turn: tokio::sync::Mutex<()>,
    waiting: AtomicUsize,
    was_refused: AtomicBool,
    error: Mutex<Option<FetchError>>,
}

impl<'a> LoginTab<'a> {
    pub(super) fn new(wire: &'a Wire, page: &Url, fields: &'a Fields, pause: Duration) -> Self {
        let (turn, waiting, was_refused, error) = Default::default();
        Self { wire, page: Target::new(page.clone(), None), fields, pause, turn, waiting, was_refused, error }
    }

    /// Returns the page afterwards, and its cookies.
    pub(super) async fn log_in(
        &self,
        form: Option<String>,
        submit: Option<String>,
        cookies: &Cookies,
    ) -> Result<(String, Cookies), FetchError> {
        let script = Script { wait: None, steps: vec![Step::LogIn { form, fields: self.fields.clone(), submit }] };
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
            Ok(rendered) => Ok((rendered.html, rendered.cookies.into_iter().map(Cookie::from).collect())),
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
        let (is_sending, is_own) = (!matches!(&*asked.method, "GET" | "OPTIONS"), is_safe(&self.page.url, &asked.url));
        let is_field = |value: &str| self.fields.values().any(|field| field.len() > 2 && field == value);
        if !is_own && (is_sending || asked.url.query_pairs().any(|(_, value)| is_field(&value))) {
            return Ok(Reply::Refuse);
        }
        let (kind, part) = (asked.kind, Part::new(asked, &Task::default(), &self.page));
        self.waiting.fetch_add(1, Relaxed);
        let turn = self.turn.lock().await;
        tokio::time::sleep(if kind == Kind::Start { Duration::ZERO } else { self.pause }).await;
        drop(turn);
        self.waiting.fetch_sub(1, Relaxed);
        let mut response = self.wire.send(&part.request(self.wire, Purpose::Part)).await?;
        if kind == Kind::Start && response.status >= 400 {
            return Err(response.failure().into());
        }
        if is_sending {
            self.was_refused.store(matches!(response.status, 400..=403 | 422), Relaxed);
        }
        response.decode(self.wire.cap(Purpose::Part))?;
        Ok(Reply::Answer(answer_of(&response)?.into()))
    }
}

impl Network for LoginTab<'_> {
    fn get(&self, asked: Asked) -> BoxFuture<'_, Reply> {
        Box::pin(async {
            let is_page = asked.kind == Kind::Start;
            self.send(asked).await.unwrap_or_else(|error| {
                let is_the_end = is_page || !matches!(error, FetchError::Failed(_));
                *self.error.locked() = Some(error);
                if is_the_end { Reply::Abort } else { Reply::Refuse }
            })
        })
    }

    fn is_held_up(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }
}
