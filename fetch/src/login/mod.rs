//! One host's login: how it is set, and how an answer shows that it has ended. `flow` carries it out, or `tab`
//! in a browser.

mod appearance;
mod flow;
mod tab;

use std::sync::LazyLock;

use leveret_common::fingerprint::Fingerprint;
use leveret_common::settings::values;
use leveret_common::task::{Render, host_of};
use leveret_common::text::excerpt;
use leveret_markup::{Namespaces, Selector};
use regex::Regex;
use serde::Deserialize;
use url::{Position, Url};

pub(crate) use self::appearance::{LoginPages, Words, share, words_of};
pub(crate) use self::flow::{Flow, LoggedIn};
use crate::cookie::is_secure;
use crate::errors::FetchError;
use crate::form::{Fields, FormPage};
use crate::jar::json;
use crate::response::Response;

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
    button: Option<Selector>,
    /// The same selectors as text, for the browser.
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
            button: selector(table.submit.clone())?,
            submit: table.submit,
            logout: logout.transpose().map_err(|cause| format!("`logout`: {cause}"))?,
        })
    }

    /// The `Authorization` of HTTP Basic. It is the password, so it never goes to Redis.
    pub(crate) fn basic(&self) -> Option<String> {
        let part = |name: &str| self.fields[name].as_bytes();
        matches!(self.way, Way::Basic).then(|| crate::wire::basic(part("username"), part("password")))
    }

    pub(crate) fn url(&self) -> Option<&Url> {
        if let Way::Form(url, _) | Way::Json(url, _) = &self.way { Some(url) } else { None }
    }

    /// Whether the page has the form again: the whole of it, or the step that asks for the password.
    fn asks_again(&self, page: &FormPage) -> bool {
        let Way::Form(_, selector) = &self.way else { return false };
        let has_any = |form: &crate::form::Form| self.fields.keys().any(|name| form.asks_for(name));
        let forms = page.forms(selector.as_ref());
        forms.iter().any(|form| {
            self.fields.keys().all(|name| form.has(name))
                || has_any(form) && !page.notice().is_empty() && forms.len() == 1
        })
    }

    /// A site adds to the query, such as where the visitor came from.
    fn is_own(&self, url: &Url) -> bool {
        let Some(own) = self.url() else { return false };
        host_of(own) == host_of(url)
            && own.path().trim_end_matches('/') == url.path().trim_end_matches('/')
            && own.query_pairs().all(|pair| url.query_pairs().any(|other| other == pair))
    }

    /// What the page is, if it is none to crawl.
    pub(crate) fn must_not_visit(&self, url: &Url) -> Option<&'static str> {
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

    /// Whether the answer asks for a login. `pages` are those that the last login went through.
    pub(crate) fn turns_away(&self, url: &Url, response: &Response, pages: &LoginPages) -> Result<bool, FetchError> {
        let Signs { led_to_login, led_to, statuses, select } = &self.signs;
        let is_sign = |next: Url| {
            *led_to_login && self.is_own(&next)
                || self.is_only_the_form(&next)
                || pages.include(&next)
                || led_to.as_ref().is_some_and(|text| next.as_str().contains(text))
        };
        if let Some(next) = response.location() {
            return Ok(statuses.contains(&response.status) || url.join(&next).is_ok_and(is_sign));
        } else if statuses.contains(&response.status) {
            return Ok(true);
        }
        let may_have_form = matches!(self.way, Way::Form(..)) && !self.is_own(url);
        if !response.header("content-type").is_none_or(|kind| kind.contains("html"))
            || select.is_none() && !may_have_form
        {
            return Ok(false);
        }
        response.peek(url, |document| {
            let page = std::cell::LazyCell::new(|| FormPage::new(url, document));
            let is_the_form = || {
                self.fields.keys().any(|name| document.text().contains(name))
                    && pages.say_the_same(&words_of(document))
                    && page.forms(None).iter().any(|form| self.fields.keys().any(|name| form.asks_for(name)))
            };
            select.as_ref().is_some_and(|select| page.first(select).is_some()) || may_have_form && is_the_form()
        })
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
        let spared = |login: &Login, path: &str| {
            login.must_not_visit(&format!("http://a.example{path}").parse().unwrap()).is_some()
        };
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
