//! Carries a login out as a person would: page by page, until the password has been sent and the site is back.

use std::time::Duration;

use leveret_common::record::{Failure, Reason, is_transient};
use leveret_common::task::{Render, Task};
use leveret_common::text::{excerpt, without_user};
use serde_json::Value;
use url::{Position, Url};

use super::appearance::{LoginPages, Words, words_of};
use super::tab::LoginTab;
use super::{Login, Way};
use crate::cookie::Cookies;
use crate::errors::FetchError;
use crate::form::{Fields, Form, FormPage, Submission, is_safe};
use crate::jar::{json, take_cookies};
use crate::redirect::Target;
use crate::request::Purpose;
use crate::response::{Cap, Response};
use crate::wire::Wire;

const MOST_REDIRECTS: u32 = 20;
const MOST_FORMS: usize = 8;
/// Where a JSON answer's token is looked for, at its top and in any object there.
const TOKEN_KEYS: [&str; 6] = ["access_token", "accessToken", "token", "jwt", "access", "id_token"];

/// What a login has gained.
#[derive(Default)]
pub(crate) struct LoggedIn {
    pub cookies: Cookies,
    pub token: Option<String>,
    pub pages: LoginPages,
    /// The page that it ended on, and what that said if it was read here.
    pub landing: Option<(Url, Option<Words>)>,
}

pub(crate) struct Flow<'a> {
    login: &'a Login,
    wire: &'a Wire,
    /// The host that the login is for.
    home: &'a str,
    /// After each request. They are few, and outside the gate.
    pause: Duration,
    gained: LoggedIn,
    /// The fields that no form has asked for yet.
    unsent: Fields,
    forms_sent: usize,
}

/// The request that sends the first of the login's fields.
pub(crate) enum Start {
    Nothing,
    Request(Box<Step>),
    Browser(Url),
}

pub(crate) struct Step {
    task: Task,
    body: Vec<u8>,
    page: Option<Url>,
}

fn refused(detail: String) -> FetchError {
    Failure::new(Reason::Login, detail).into()
}

fn shown(url: &Url) -> String {
    excerpt(&without_user(&url[..Position::AfterPath]))
}

fn unusable(page: &Url, cause: &str) -> FetchError {
    refused(format!("cannot log in at {}: {cause}", shown(page)))
}

impl Step {
    fn new(page: &Url, Submission { url, post, .. }: Submission) -> Self {
        let mut step = Self { task: Task::new(url), body: Vec::new(), page: Some(page.clone()) };
        if let Some((kind, body)) = post {
            (step.task.method, step.body) = (Some("POST".to_owned()), body);
            step.task.headers.extend([
                ("Content-Type".to_owned(), kind),
                ("Origin".to_owned(), page.origin().ascii_serialization()),
            ]);
        }
        step
    }
}

impl<'a> Flow<'a> {
    /// Starts afresh from `cookies`, since a site shows no form to one who seems to be logged in.
    pub(crate) fn new(login: &'a Login, wire: &'a Wire, home: &'a str, pause: Duration, cookies: Cookies) -> Self {
        Self {
            login,
            wire,
            home,
            pause,
            gained: LoggedIn { cookies, ..LoggedIn::default() },
            unsent: login.fields.clone(),
            forms_sent: 0,
        }
    }

    /// Goes as far as it can with nothing secret.
    pub(crate) async fn prepare(&mut self) -> Result<Start, FetchError> {
        let in_browser =
            |url: &Url| self.wire.browser.as_ref().map(|_| Start::Browser(url.clone())).ok_or(FetchError::NoBrowser);
        let url = match &self.login.way {
            Way::Basic => return Ok(Start::Nothing),
            Way::Form(url, _) if self.login.render == Some(Render::Always) => return in_browser(url),
            Way::Form(url, _) => url,
            Way::Json(url, _) => {
                let post = Some(("application/json".to_owned(), json(&std::mem::take(&mut self.unsent)).into_bytes()));
                let mut step = Step::new(url, Submission { url: url.clone(), post, says_post: true });
                step.task.headers.insert("Accept".to_owned(), "application/json".to_owned());
                return Ok(Start::Request(step.into()));
            }
        };
        let mut step = Step { task: Task::new(url.as_str()), body: Vec::new(), page: None };
        loop {
            let (page, response) = self.send(&step).await?;
            let (next, says_post) = match self.next_step(&page.url, &response) {
                Ok(Some((next, says_post))) => (Ok(next), says_post),
                Err(error) if response.is_success() => (Err(error), false),
                _ => (Err(unusable(&page.url, &response.failure().detail)), true),
            };
            if self.login.render == Some(Render::Auto) && !says_post {
                return in_browser(url);
            }
            step = next?;
            if self.unsent.len() < self.login.fields.len() {
                return Ok(Start::Request(step.into()));
            }
        }
    }

    /// Sends the fields, and follows whatever comes of that.
    pub(crate) async fn finish(mut self, start: Start) -> Result<LoggedIn, FetchError> {
        let mut step = match start {
            Start::Nothing => return Ok(LoggedIn::default()),
            Start::Browser(url) => return Box::pin(self.in_browser(&url)).await,
            Start::Request(step) => *step,
        };
        loop {
            let (Target { url: page, hop, .. }, response) = self.send(&step).await?;
            let answer: Value =
                response.peek(&page, |document| serde_json::from_str(document.text()).unwrap_or_default())?;
            // The page that a login leads to may well be missing.
            if hop.count == 0 && response.status >= 400 || response.status == 401 {
                let said = ["message", "error", "detail"].iter().find_map(|key| answer[key].as_str().map(String::from));
                let said =
                    said.map_or_else(|| response.peek(&page, |document| FormPage::new(&page, document).notice()), Ok)?;
                return Err(self.refusal(&page, &format!("answered {}", response.status), &said));
            }
            if let Way::Json(_, path) = &self.login.way {
                return self.with_token(&page, &answer, path.as_deref());
            }
            if let Some((next, _)) = self.next_step(&page, &response)? {
                step = next;
                continue;
            }
            let is_page = response.is_success() && (hop.count > 0);
            self.gained.landing =
                is_page.then(|| response.peek(&page, words_of)).transpose()?.map(|words| (page, Some(words)));
            return Ok(self.gained);
        }
    }

    /// The form that has all that is still to be sent; or else one that asks for a part, as for the name alone.
    fn form_to_fill<'p>(&self, forms: Vec<Form<'p>>, is_chosen: bool) -> Option<(Form<'p>, Fields)> {
        let is_first = self.unsent.len() == self.login.fields.len();
        let part = |form: Form<'p>| {
            let mut fields = self.login.fields.clone();
            let lacks_password =
                |name: &String| !form.has(name) && ["pass", "pw"].iter().any(|word| name.to_lowercase().contains(word));
            // A form that the user has chosen gets the fields that it has no control for, too.
            if !is_chosen || !form.asks_for_password() && self.unsent.keys().any(lacks_password) {
                fields.retain(|name, _| form.has(name));
            }
            let is_whole = self.unsent.keys().all(|name| fields.contains_key(name));
            // A password goes with a wrong name if `fields` has a slip in it, and that would count against the account.
            let is_step = self.unsent.keys().any(|name| form.asks_for(name)) && !(is_first && form.asks_for_password());
            (is_whole || is_step).then_some((!is_whole, form, fields))
        };
        forms.into_iter().filter_map(part).min_by_key(|(is_part, ..)| *is_part).map(|(_, form, fields)| (form, fields))
    }

    /// What a person would send from this page, and whether its form says that it is posted. `None` if the login is over.
    fn next_step(&mut self, url: &Url, response: &Response) -> Result<Option<(Step, bool)>, FetchError> {
        let (login, Way::Form(own, selector)) = (self.login, &self.login.way) else { return Ok(None) };
        self.forms_sent += 1;
        response.peek(url, |document| {
            let page = FormPage::new(url, document);
            let to_fill = (!self.unsent.is_empty()).then(|| {
                let chosen = selector.as_ref().and_then(|selector| self.form_to_fill(page.forms(Some(selector)), true));
                let is_first = self.unsent.len() == login.fields.len();
                chosen
                    .or_else(|| self.form_to_fill(page.forms(None), false).filter(|_| selector.is_none() || !is_first))
            });
            let (form, fields) = match to_fill.flatten().or_else(|| Some((page.relay()?, Fields::new()))) {
                Some(_) if self.forms_sent > MOST_FORMS => return Err(unusable(url, "its forms lead on without end")),
                Some(found) => found,
                None if self.unsent.len() == login.fields.len() => {
                    return Err(unusable(url, &page.lack(selector.is_some())));
                }
                None if login.asks_again(&page) => {
                    return Err(self.refusal(url, "showed its form again", &page.notice()));
                }
                None if self.unsent.is_empty() => return Ok(None),
                None => return Err(unusable(url, &format!("{}. {}", page.lack(false), page.notice()))),
            };
            if !fields.is_empty() {
                self.gained.pages.add(url, self.home, words_of(document));
            }
            self.unsent.retain(|name, _| !fields.contains_key(name));
            let is_secret = !fields.is_empty() && self.unsent.is_empty();
            let sent =
                page.submit(&form, &fields, login.button.as_ref(), is_secret).map_err(|cause| unusable(url, &cause))?;
            let is_downgraded = sent.url.scheme() == "http" && !login.is_plain;
            if is_downgraded || !fields.is_empty() && !is_safe(url, &sent.url) && !is_safe(own, &sent.url) {
                return Err(unusable(url, &format!("its form would send the password to {}", shown(&sent.url))));
            }
            let says_post = sent.says_post;
            Ok(Some((Step::new(url, sent), says_post)))
        })?
    }

    /// Follows a request through its redirects and refreshes.
    async fn send(&mut self, Step { task, body, page }: &Step) -> Result<(Target, Response), FetchError> {
        let mut target = Target::new(task.check().map_err(|error| refused(error.to_string()))?, None);
        (target.named, target.referrer) = (self.login.url().cloned(), page.as_ref().map(Url::to_string));
        loop {
            let has_sent_all = self.unsent.is_empty() && target.hop.count > 0;
            let mut request = self.wire.prepare(task, &target, Purpose::Login);
            request.body = body;
            self.gained.cookies.add_to(&mut request.headers, &target.url);
            let mut response = self.wire.send(&request).await.map_err(|error| match has_sent_all {
                // The password has arrived, whatever kept the next page from coming.
                true => error.map(|failure| Failure { reason: Reason::Protocol, ..failure }),
                false => error,
            })?;
            self.gained.cookies.extend(take_cookies(&mut response, &target.url));
            tokio::time::sleep(self.pause).await;
            if is_transient(response.status)
                && (!has_sent_all || leveret_common::task::host_of(&target.url) != self.home)
            {
                return Err(response.failure().into());
            }
            if self.unsent.len() == self.login.fields.len() {
                self.gained.pages.add(&target.url, self.home, Words::new());
            }
            response.decode(Cap::Cut(4 << 20))?;
            response.headers.remove("content-encoding");
            if let Some(next) = response.refresh(&target.url).filter(|_| response.is_success()) {
                target.move_to(next, task, &response, MOST_REDIRECTS)?;
            } else if !target.follow(task, &response, MOST_REDIRECTS)? {
                return Ok((target, response));
            }
            let has_fields = !body.is_empty() && !target.hop.as_get && self.unsent.len() < self.login.fields.len();
            if has_fields && !is_safe(target.first(), &target.url) {
                return Err(refused(format!(
                    "the login would send the password on to {}; make that its `url`",
                    shown(&target.url)
                )));
            }
        }
    }

    fn with_token(self, page: &Url, answer: &Value, path: Option<&[String]>) -> Result<LoggedIn, FetchError> {
        let usual = || {
            [answer]
                .into_iter()
                .chain(answer.as_object()?.values())
                .find_map(|object| TOKEN_KEYS.iter().find_map(|key| object[key].as_str()))
        };
        let token = path.map_or_else(usual, |path| path.iter().fold(answer, |value, step| &value[step]).as_str());
        if token.is_none() && (path.is_some() || self.gained.cookies.0.is_empty()) {
            let keys =
                answer.as_object().into_iter().flat_map(|object| object.keys().cloned()).collect::<Vec<_>>().join(", ");
            return Err(self.refusal(
                page,
                &format!("gave no token, but the keys [{}], so check `token` too", excerpt(&keys)),
                "",
            ));
        }
        Ok(LoggedIn {
            token: token.map(|token| format!("Bearer {}", token.trim_start_matches("Bearer "))),
            ..self.gained
        })
    }

    async fn in_browser(self, url: &Url) -> Result<LoggedIn, FetchError> {
        let tab = LoginTab::new(self.wire, url, self.login, self.home, self.pause);
        let (html, gained) = tab.log_in(&self.gained.cookies).await?;
        let what = match tab.was_refused() {
            true => "turned the password down",
            false if gained.cookies.0.is_empty() => {
                "set no cookie (name the button in `submit`, or for a token use `json`)"
            }
            false => return Ok(gained),
        };
        let document = leveret_markup::Document::new(url, Some("text/html; charset=utf-8"), html.as_bytes());
        Err(self.refusal(url, what, &FormPage::new(url, &document).notice()))
    }

    fn refusal(&self, page: &Url, what: &str, said: &str) -> FetchError {
        let secrets = self.login.fields.values().filter(|value| value.len() > 2);
        let said = secrets.fold(said.to_owned(), |said, value| said.replace(value, "***"));
        let said = if said.is_empty() { said } else { format!(", saying \"{}\"", excerpt(&said)) };
        refused(format!(
            "{} refused the login: it {what}{said}; check the password, and the login's other `fields`",
            shown(page)
        ))
    }
}
