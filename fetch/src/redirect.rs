//! Where a task's next request goes, and how a redirect changes that.

use leveret_common::record::{Failure, Reason};
use leveret_common::task::{Hop, MAX_URL_BYTES, Task, host_of, inherit_user, is_at};
use leveret_common::text::{excerpt, without_user};
use url::Url;

use crate::cookie::{Cookie, Cookies, as_chars};
use crate::response::Response;

/// Cookies travel with a task that waits between two hops.
const COOKIE_BYTES: usize = 32 * 1024;

pub struct Target {
    pub url: Url,
    pub hop: Hop,
    /// The page that linked to the task.
    pub referrer: Option<String>,
    /// The origin that the user named, if the task was found elsewhere than on that.
    pub named: Option<Url>,
    /// The task's own URL, once a redirect has led away from it.
    first: Option<Url>,
}

impl Target {
    /// `hop` is how far the task had come before it was put aside.
    pub fn new(first: Url, hop: Option<Box<Hop>>) -> Self {
        match hop.and_then(|hop| Some((Url::parse(&hop.url).ok()?, *hop))) {
            Some((url, hop)) => Self { url, hop, first: Some(first), referrer: None, named: None },
            None => Self { url: first, hop: Hop::default(), first: None, referrer: None, named: None },
        }
    }

    /// A request of its own on behalf of the same task.
    pub fn detour(&self, url: Url) -> Self {
        Self { url, hop: Hop::default(), first: Some(self.first().clone()), referrer: None, named: self.named.clone() }
    }

    /// Goes on from where an earlier `hop` had come to.
    pub fn resume(&mut self, hop: Hop) {
        *self = Self { named: self.named.take(), ..Self::new(self.first().clone(), Some(Box::new(hop))) };
    }

    pub fn first(&self) -> &Url {
        self.first.as_ref().unwrap_or(&self.url)
    }

    /// What the task must carry to go on from here.
    pub fn progress(&self) -> Option<Box<Hop>> {
        self.first.as_ref().map(|_| Box::new(self.hop.clone()))
    }

    pub fn restart(&mut self) {
        *self =
            Self { referrer: self.referrer.take(), named: self.named.take(), ..Self::new(self.first().clone(), None) };
    }

    pub fn method<'a>(&self, task: &'a Task) -> &'a str {
        if self.hop.as_get { "GET" } else { task.method() }
    }

    pub fn body<'a>(&self, task: &'a Task) -> &'a str {
        if self.hop.as_get { "" } else { &task.body }
    }

    /// On the task's own origin, or on that origin's upgrade to https.
    pub(crate) fn is_at_home(&self) -> bool {
        is_at(self.first(), &self.url)
    }

    /// The URL that the user named, and that this request has come from.
    pub fn named(&self) -> &Url {
        self.named.as_ref().unwrap_or(self.first())
    }

    /// Whether the request may carry `--header` and `--client-cert`, which do not say whom they are for.
    pub(crate) fn is_named(&self) -> bool {
        is_at(self.named(), &self.url)
    }

    /// The task's `Host` header, if that asks for another virtual host than the URL's.
    pub(crate) fn other_host<'t>(&self, task: &'t Task) -> Option<&'t str> {
        let (_, host) = task.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"))?;
        let name = leveret_common::settings::values::host(host.trim());
        (!name.is_ok_and(|name| name == host_of(self.first()))).then_some(host)
    }

    /// Whether the request may carry what was set for its host. Another host gets its own, but a redirect does not get
    /// to choose a port or plain http for that, and a task does not get to choose another virtual host.
    pub(crate) fn may_have_secrets(&self, task: &Task) -> bool {
        let is_standard = self.url.scheme() == "https" && self.url.port().is_none();
        (self.is_at_home() || is_standard && host_of(self.first()) != host_of(&self.url))
            && self.other_host(task).is_none()
    }

    /// What earlier hops have set. Cookies themselves know no ports, but one that was set on another port stays there.
    pub(crate) fn cookies(&self) -> Cookies {
        let set = self.hop.cookies.iter().filter_map(|(url, line)| Some((Url::parse(url).ok()?, line)));
        let set = set.filter(|(url, _)| url.port() == self.url.port());
        set.filter_map(|(url, line)| Cookie::parse(&encoding_rs::mem::encode_latin1_lossy(line), &url)).collect()
    }

    /// Moves on if `response` is a redirect, and says whether it was.
    pub fn follow(&mut self, task: &Task, response: &Response, most: u32) -> Result<bool, Failure> {
        let Some(location) = response.location() else { return Ok(false) };
        let next = self.url.join(&location).ok();
        let next = next.filter(|url| matches!(url.scheme(), "http" | "https") && url.as_str().len() <= MAX_URL_BYTES);
        let next = next.ok_or_else(|| {
            let detail = format!("it redirects to `{}`, which is not a web address", excerpt(&without_user(&location)));
            Failure::new(Reason::Http(response.status), detail)
        })?;
        self.move_to(next, task, response, most).map(|()| true)
    }

    /// Moves on to where `response` points. One that is no redirect has a refresh, which is followed with a GET.
    pub fn move_to(&mut self, mut next: Url, task: &Task, response: &Response, most: u32) -> Result<(), Failure> {
        inherit_user(&mut next, &self.url);
        if self.hop.count >= most {
            return Err(Failure::new(
                Reason::TooManyRedirects,
                format!("more than {most} redirects; see --max-redirects"),
            ));
        }
        for cookie in response.headers.get_all("set-cookie") {
            self.hop.cookies.push((without_user(self.url.as_str()).into_owned(), as_chars(cookie.as_bytes())));
            while self.hop.cookies.iter().map(|(url, cookie)| url.len() + cookie.len()).sum::<usize>() > COOKIE_BYTES {
                self.hop.cookies.remove(0);
            }
        }
        let method = self.method(task);
        self.hop.as_get |=
            matches!(response.status, 200 | 303) && method != "HEAD" || response.status <= 302 && method == "POST";
        self.hop.count += 1;
        self.hop.url = next.to_string();
        let last = std::mem::replace(&mut self.url, next);
        self.first.get_or_insert(last);
        Ok(())
    }
}
