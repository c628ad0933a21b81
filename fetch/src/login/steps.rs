//! Carries a login out: it gets the form, sends the password, and reads what came of that.

use std::time::Duration;

use leveret_common::record::{Failure, Reason};
use leveret_common::task::{Render, Task};
use leveret_common::text::{excerpt, without_user};
use serde_json::Value;
use url::{Position, Url};

use super::tab::LoginTab;
use super::{Login, Way};
use crate::cookie::Cookies;
use crate::errors::FetchError;
use crate::form::{LoginPage, is_safe};
use crate::jar::{json, take_cookies};
use crate::redirect::Target;
use crate::request::Purpose;
use crate::response::Response;
use crate::wire::Wire;

const MOST_REDIRECTS: u32 = 10;
/// Where a JSON answer's token is looked for, at its top and in any object there.
const TOKEN_KEYS: [&str; 6] = ["access_token", "accessToken", "token", "jwt", "access", "id_token"];

/// What a login has gained.
pub(crate) struct Entry {
    pub cookies: Cookies,
    pub token: Option<String>,
}

/// A login that is ready to be sent. Nothing secret has gone out yet.
pub(crate) struct Prepared {
    sending: Sending,
    cookies: Cookies,
}

enum Sending {
    Nothing,
    Post(Box<Task>),
    Browser(Url),
}

fn refused(detail: String) -> FetchError {
    Failure::new(Reason::Login, detail).into()
}

fn shown(url: &Url) -> String {
    excerpt(&without_user(&url[..Position::AfterPath]))
}

impl Login {
    /// Starts afresh from `cookies`, since a site shows no form to one who seems to be logged in.
    pub(crate) async fn prepare(
        &self,
        wire: &Wire,
        pause: Duration,
        mut cookies: Cookies,
    ) -> Result<Prepared, FetchError> {
        let (to, kind, body, page) = match &self.way {
            Way::Basic => return Ok(Prepared { sending: Sending::Nothing, cookies }),
            Way::Form(url, _) if self.render == Some(Render::Always) => return in_browser(wire, url, cookies),
            Way::Json(url, _) => (url.clone(), "application/json", json(&self.fields), url.clone()),
            Way::Form(url, selector) => {
                let (Target { url: page, .. }, response) =
                    visit(wire, &Task::new(url.as_str()), pause, &mut cookies).await?;
                let unusable = |cause: String| refused(format!("cannot log in at {}: {cause}", shown(&page)));
                if matches!(response.status, 408 | 429 | 500..) {
                    return Err(response.failure().into());
                }
                let form = LoginPage::new(&response.text()?).filled(&page, selector.as_ref(), &self.fields);
                if self.render == Some(Render::Auto)
                    && response.is_success()
                    && !form.as_ref().is_ok_and(|form| form.is_posted)
                {
                    return in_browser(wire, url, cookies);
                }
                let form = form
                    .map_err(|cause| unusable(if response.is_success() { cause } else { response.failure().detail }))?;
                let is_downgraded = form.action.scheme() == "http" && !self.is_plain;
                if is_downgraded || !is_safe(&page, &form.action) && !is_safe(url, &form.action) {
                    return Err(unusable(format!("its form would send the password to {}", shown(&form.action))));
                }
                let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form.pairs).finish();
                (form.action, "application/x-www-form-urlencoded", body, page)
            }
        };
        let mut headers = vec![("Content-Type", kind.to_owned()), ("Origin", page.origin().ascii_serialization())];
        headers.push(("Referer", without_user(&page[..Position::AfterQuery]).into_owned()));
        headers.extend(matches!(self.way, Way::Json(..)).then(|| ("Accept", kind.to_owned())));
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let post = Task { method: Some("POST".to_owned()), headers, body, ..Task::new(to) };
        Ok(Prepared { sending: Sending::Post(post.into()), cookies })
    }

    /// Sends the password.
    pub(crate) async fn submit(&self, wire: &Wire, pause: Duration, prepared: Prepared) -> Result<Entry, FetchError> {
        let refusal = |page: &Url, what: &str, said: &str| {
            let said = self
                .fields
                .values()
                .filter(|value| value.len() > 2)
                .fold(said.to_owned(), |said, value| said.replace(value, "***"));
            let said = if said.is_empty() { said } else { format!(", saying \"{}\"", excerpt(&said)) };
            Err(refused(format!(
                "{} refused the login: it {what}{said}; check the password, and the login's other `fields`",
                shown(page)
            )))
        };
        let Prepared { sending, mut cookies } = prepared;
        let post = match sending {
            Sending::Nothing => return Ok(Entry { cookies: Cookies::default(), token: None }),
            Sending::Post(post) => post,
            Sending::Browser(page) => {
                let tab = LoginTab::new(wire, &page, &self.fields, pause);
                let (html, cookies) = Box::pin(tab.log_in(self.form.clone(), self.submit.clone(), &cookies)).await?;
                return match tab.was_refused() {
                    true => refusal(&page, "turned the password down", &LoginPage::new(&html).notice()),
                    false if cookies.0.is_empty() => refusal(
                        &page,
                        "set no cookie (name the button in `submit`, or for a token use `json`)",
                        &LoginPage::new(&html).notice(),
                    ),
                    false => Ok(Entry { cookies, token: None }),
                };
            }
        };
        let (Target { url: page, hop, .. }, response) = visit(wire, &post, pause, &mut cookies).await?;
        let (text, is_direct) = (response.text()?, hop.count == 0);
        if is_direct && matches!(response.status, 429 | 502..=504) {
            return Err(response.failure().into());
        }
        let refusal = |what: &str, said: &str| refusal(&page, what, said);
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        // The page that a login leads to may well be missing.
        if is_direct && response.status >= 400 || response.status == 401 {
            let said = ["message", "error", "detail"].iter().find_map(|key| answer[key].as_str());
            let said = said.map_or_else(|| LoginPage::new(&text).notice(), String::from);
            return refusal(&format!("answered {}", response.status), &said);
        }
        match &self.way {
            Way::Json(_, steps) => {
                let usual = || {
                    [&answer]
                        .into_iter()
                        .chain(answer.as_object()?.values())
                        .find_map(|object| TOKEN_KEYS.iter().find_map(|key| object[key].as_str()))
                };
                let token = steps
                    .as_ref()
                    .map_or_else(usual, |steps| steps.iter().fold(&answer, |value, step| &value[step]).as_str());
                if token.is_none() && (steps.is_some() || cookies.0.is_empty()) {
                    let keys = answer
                        .as_object()
                        .into_iter()
                        .flat_map(|object| object.keys().cloned())
                        .collect::<Vec<_>>()
                        .join(", ");
                    return refusal(
                        &format!("gave no token, but the keys [{}], so check `token` too", excerpt(&keys)),
                        "",
                    );
                }
                Ok(Entry {
                    token: token.map(|token| format!("Bearer {}", token.trim_start_matches("Bearer "))),
                    cookies,
                })
            }
            Way::Form(_, selector) => match LoginPage::new(&text).complaint(selector.as_ref(), &self.fields) {
                Some(said) => refusal("showed its form again", &said),
                None => Ok(Entry { cookies, token: None }),
            },
            Way::Basic => Ok(Entry { cookies, token: None }),
        }
    }
}

fn in_browser(wire: &Wire, page: &Url, cookies: Cookies) -> Result<Prepared, FetchError> {
    wire.browser
        .as_ref()
        .map(|_| Prepared { sending: Sending::Browser(page.clone()), cookies })
        .ok_or(FetchError::NoBrowser)
}

/// Follows a request to its end, with a `pause` after each hop. The login's requests are few, and outside the gate.
async fn visit(
    wire: &Wire,
    task: &Task,
    pause: Duration,
    cookies: &mut Cookies,
) -> Result<(Target, Response), FetchError> {
    let mut target = Target::new(task.check().map_err(|error| refused(error.to_string()))?, None);
    loop {
        let mut request = wire.prepare(task, &target, Purpose::Login);
        cookies.add_to(&mut request.headers, &target.url);
        let mut response =
            wire.send(&request).await.map_err(|error| match task.method.is_some() && target.hop.count > 0 {
                // The password has arrived, whatever kept the next page from coming.
                true => error.map(|failure| Failure { reason: Reason::Protocol, ..failure }),
                false => error,
            })?;
        cookies.0.extend(take_cookies(&mut response, &target.url).into_iter().map(|cookie| (cookie.key(), cookie)));
        tokio::time::sleep(pause).await;
        if !target.follow(task, &response, MOST_REDIRECTS)? {
            return Ok((target, response));
        }
        if !target.body(task).is_empty() && !is_safe(target.first(), &target.url) {
            return Err(refused(format!(
                "the login would send the password on to {}; make that its `url`",
                shown(&target.url)
            )));
        }
    }
}
