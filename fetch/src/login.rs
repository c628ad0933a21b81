//! One host's login: how it is set, how it is carried out, and how an answer shows that it has ended.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::{Failure, Reason};
use leveret_common::settings::values;
use leveret_common::task::{Render, Task, host_of};
use leveret_common::text::{excerpt, without_user};
use leveret_markup::{Namespaces, Selector};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use url::{Position, Url};

use crate::cookie::{Cookies, is_secure};
use crate::errors::FetchError;
use crate::form::{Fields, LoginPage, is_safe};
use crate::jar::{json, take_cookies};
use crate::login_tab::LoginTab;
use crate::redirect::Target;
use crate::request::Purpose;
use crate::response::Response;
use crate::wire::Wire;

const MOST_REDIRECTS: u32 = 10;
/// Where a JSON answer's token is looked for, at its top and in any object there.
const TOKEN_KEYS: [&str; 6] = ["access_token", "accessToken", "token", "jwt", "access", "id_token"];

/// A whole part of the path or the query, so that an article about logging out is still read.
static LOGOUT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)([/?&=:]|%3A)(user)?(log|sign)[-_]?(out|off)(\.\w+)?($|[/?&=;])").expect("it is fixed")
});

#[derive(Deserialize)]
pub(crate) struct LoginTable {
    url: Option<String>,
    form: Option<String>,
    #[serde(default)]
    fields: Fields,
    #[serde(default)]
    json: bool,
    token: Option<String>,
    #[serde(default)]
    basic: bool,
    #[serde(default)]
    logged_out: LoggedOutTable,
    logout: Option<String>,
    render: Option<Render>,
    submit: Option<String>,
}

#[derive(Default, Deserialize)]
struct LoggedOutTable {
    url: Option<String>,
    status: Option<Vec<u16>>,
    select: Option<String>,
}

enum Way {
    Form(Url, Option<Selector>),
    /// With the steps to the token.
    Json(Url, Option<Vec<String>>),
    Basic,
}

pub(crate) struct Login {
    way: Way,
    fields: Fields,
    /// Changes with the password, and is too short to find that by.
    pub digest: String,
    /// Its `url` is plain http.
    is_plain: bool,
    signs: Signs,
    logout: Option<Regex>,
    /// Whether its form is filled in in the browser. `None` until its host's setting has been put in.
    pub render: Option<Render>,
    /// Selectors for the browser.
    form: Option<String>,
    submit: Option<String>,
}

/// Any one of these shows that the session has ended.
struct Signs {
    /// A redirect to the login's own URL.
    led_to_login: bool,
    led_to: Option<String>,
    statuses: Vec<u16>,
    select: Option<Selector>,
}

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
    pub(crate) fn new(table: LoginTable) -> Result<Self, String> {
        let expanded = |text: Option<String>| text.as_deref().map(values::expand).transpose();
        let selector = |css: Option<String>| {
            css.map(|css| {
                Selector::parse(&css, &Namespaces::new())
                    .map_err(|expected| format!("`{}` is not {expected}", excerpt(&css)))
            })
            .transpose()
        };
        let fields = table.fields.into_iter().map(|(name, value)| Ok((name, values::expand(&value)?)));
        let (fields, url) = (fields.collect::<Result<Fields, String>>()?, expanded(table.url)?);
        let digest = Fingerprint::digest(&[json(&(&fields, &url)).as_bytes()]).to_string()[..4].to_owned();
        let url = url.and_then(|url| Url::parse(&url).ok()).filter(|url| matches!(url.scheme(), "http" | "https"));
        let is_plain = url.as_ref().is_some_and(|url| url.scheme() == "http");
        let way = match url {
            _ if table.basic && fields.keys().eq(["password", "username"]) => Way::Basic,
            _ if table.basic => {
                return Err("HTTP Basic needs `fields = { username = \"…\", password = \"…\" }`".to_owned());
            }
            None => {
                return Err("a login needs a `url` that starts with https:// or http://, or `basic = true`".to_owned());
            }
            _ if fields.is_empty() => {
                return Err(
                    "a login needs `fields`, such as { username = \"ann\", password = \"${PASSWORD}\" }".to_owned()
                );
            }
            Some(url) if table.json || table.token.is_some() => {
                let steps = |path: String| path.trim_start_matches(['$', '.']).split('.').map(String::from).collect();
                Way::Json(url, table.token.map(steps))
            }
            Some(url) => Way::Form(url, selector(table.form.clone())?),
        };
        let LoggedOutTable { url: led_to, status, select } = table.logged_out;
        let is_default = led_to.is_none() && status.is_none() && select.is_none();
        let statuses = status.unwrap_or(if is_default { vec![401] } else { Vec::new() });
        let signs = Signs { led_to_login: is_default, led_to: expanded(led_to)?, statuses, select: selector(select)? };
        let logout = table
            .logout
            .map(|text| values::regex(&text).and_then(|text| Regex::new(&text).map_err(|error| error.to_string())));
        Ok(Self {
            way,
            fields,
            digest,
            is_plain,
            signs,
            render: table.render,
            form: table.form,
            submit: selector(table.submit.clone())?.and(table.submit),
            logout: logout.transpose().map_err(|cause| format!("`logout`: {cause}"))?,
        })
    }

    /// The `Authorization` of HTTP Basic. It is the password, so it never goes to Redis.
    pub(crate) fn basic(&self) -> Option<String> {
        let pair = || format!("{}:{}", self.fields["username"], self.fields["password"]);
        matches!(self.way, Way::Basic).then(|| format!("Basic {}", BASE64_STANDARD.encode(pair())))
    }

    /// A site adds to the query, such as where the visitor came from.
    fn is_own(&self, url: &Url) -> bool {
        let (Way::Form(own, _) | Way::Json(own, _)) = &self.way else { return false };
        host_of(own) == host_of(url)
            && own.path().trim_end_matches('/') == url.path().trim_end_matches('/')
            && own.query_pairs().all(|pair| url.query_pairs().any(|other| other == pair))
    }

    /// What the page is, if it is none to crawl.
    pub(crate) fn spares(&self, url: &Url) -> Option<&'static str> {
        let logout = self.logout.as_ref().unwrap_or(&LOGOUT);
        if logout.is_match(&url[Position::BeforePath..Position::AfterQuery]) {
            return Some("it looks like a logout link; the login's `logout` says what does");
        }
        self.is_only_the_form(url).then_some("it is the login's own page")
    }

    /// A front page that has the form is a page like any other.
    fn is_only_the_form(&self, url: &Url) -> bool {
        self.is_own(url) && !matches!(&self.way, Way::Form(own, _) if own.path() == "/" && own.query().is_none())
    }

    /// Whether `Authorization` may go to `url`. A link must not be able to have it sent in the clear.
    pub(crate) fn may_authorize(&self, url: &Url) -> bool {
        self.is_plain || is_secure(url)
    }

    pub(crate) fn has_ended(&self, url: &Url, response: &Response) -> Result<bool, FetchError> {
        let Signs { led_to_login, led_to, statuses, select } = &self.signs;
        let location = response.header("location").filter(|_| (300..400).contains(&response.status));
        let is_sign = |next: Url| {
            *led_to_login && self.is_own(&next)
                || self.is_only_the_form(&next)
                || led_to.as_ref().is_some_and(|text| next.as_str().contains(text))
        };
        if statuses.contains(&response.status) || location.and_then(|next| url.join(next).ok()).is_some_and(is_sign) {
            return Ok(true);
        }
        let is_html = response.header("content-type").is_none_or(|kind| kind.contains("html"));
        match select.as_ref().filter(|_| is_html && location.is_none()) {
            Some(select) => Ok(LoginPage::new(&response.text()?).first(select).is_some()),
            None => Ok(false),
        }
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logout_links_and_the_form_are_spared_and_pages_about_them_are_not() {
        let login = |url: &str| {
            Login::new(toml::from_str(&format!("url = 'http://a.example{url}'\nfields.pw = 'x'")).unwrap()).unwrap()
        };
        let spared =
            |login: &Login, path: &str| login.spares(&format!("http://a.example{path}").parse().unwrap()).is_some();
        let usual = login("/index.php?do=login");
        for path in [
            "/logout",
            "/users/sign_out?t=1",
            "/Account/LogOff/",
            "/logout.php",
            "/?action=logout&n=2",
            "/w?title=Special:UserLogout",
            "/index.php?id=x&do=login",
        ] {
            assert!(spared(&usual, path), "{path}");
        }
        for path in ["/help/how-to-logout", "/blogout", "/index.php?id=x", "/catalog/outdoor"] {
            assert!(!spared(&usual, path), "{path}");
        }
        assert!(!spared(&login("/"), "/") && !spared(&login("/"), "/?page=2") && spared(&login("/?login"), "/?login"));
    }
}
