//! Where a task's next request goes, and how a redirect changes that.

use leveret_common::record::{Failure, Reason};
use leveret_common::task::{Hop, MAX_URL_BYTES, Task, host_of, inherit_user};
use leveret_common::text::{excerpt, without_user};
use url::Url;

use crate::cookie::{Cookie, Cookies};
use crate::response::Response;

/// Cookies travel with a task that waits between two hops.
const COOKIE_BYTES: usize = 32 * 1024;

pub struct Target {
    pub url: Url,
    pub hop: Hop,
    /// The page that linked to the task.
    pub referrer: Option<String>,
    /// The task's own URL, once a redirect has led away from it.
    first: Option<Url>,
}

impl Target {
    /// `hop` is how far the task had come before it was put aside.
    pub fn new(first: Url, hop: Option<Box<Hop>>) -> Self {
        match hop.and_then(|hop| Some((Url::parse(&hop.url).ok()?, *hop))) {
            Some((url, hop)) => Self { url, hop, first: Some(first), referrer: None },
            None => Self { url: first, hop: Hop::default(), first: None, referrer: None },
        }
    }

    /// A request of its own on behalf of the same task.
    pub fn detour(&self, url: Url) -> Self {
        Self { url, hop: Hop::default(), first: Some(self.first().clone()), referrer: None }
    }

    /// Goes on from where an earlier `hop` had come to.
    pub fn resume(&mut self, hop: Hop) {
        *self = Self::new(self.first().clone(), Some(Box::new(hop)));
    }

    pub fn first(&self) -> &Url {
        self.first.as_ref().unwrap_or(&self.url)
    }

    /// What the task must carry to go on from here.
    pub fn progress(&self) -> Option<Box<Hop>> {
        self.first.as_ref().map(|_| Box::new(self.hop.clone()))
    }

    pub fn restart(&mut self) {
        *self = Self { referrer: self.referrer.take(), ..Self::new(self.first().clone(), None) };
    }

    pub fn method<'a>(&self, task: &'a Task) -> &'a str {
        if self.hop.as_get { "GET" } else { task.method() }
    }

    pub fn body<'a>(&self, task: &'a Task) -> &'a str {
        if self.hop.as_get { "" } else { &task.body }
    }

    fn is_on_first_host(&self) -> bool {
        host_of(self.first()) == host_of(&self.url)
    }

    /// On the task's own origin, or on that origin's upgrade to https.
    pub(crate) fn is_at_home(&self) -> bool {
        let (first, now) = (self.first(), &self.url);
        let upgraded = now.scheme() == "https" && now.port().is_none();
        self.is_on_first_host() && first.port() == now.port() && (first.scheme() == now.scheme() || upgraded)
    }

    /// Whether the request may carry what was set for its host. Another host gets its own, but a redirect does not get
    /// to choose a port or plain http for that, and a task does not get to choose another virtual host.
    pub(crate) fn may_have_secrets(&self, task: &Task) -> bool {
        let is_standard = self.url.scheme() == "https" && self.url.port().is_none() && !self.is_on_first_host();
        (self.is_at_home() || is_standard) && !task.sets_host()
    }

    /// What earlier hops have set. Cookies themselves know no ports, but one that was set on another port stays there.
    pub(crate) fn cookies(&self) -> Cookies {
        let set = self.hop.cookies.iter().filter_map(|(url, line)| Some((Url::parse(url).ok()?, line)));
        let set = set.filter(|(url, _)| url.port() == self.url.port());
        set.filter_map(|(url, line)| Cookie::parse(line.as_bytes(), &url)).collect()
    }

    /// Moves on if `response` is a redirect, and says whether it was.
    pub fn follow(&mut self, task: &Task, response: &Response, most: u32) -> Result<bool, Failure> {
        let location = response.headers.get("location").filter(|_| matches!(response.status, 301..=303 | 307 | 308));
        let Some(location) = location else { return Ok(false) };
        // Servers send raw bytes here, in whatever encoding their own paths have.
        let escape = |byte: &u8| if byte.is_ascii() { char::from(*byte).to_string() } else { format!("%{byte:02X}") };
        let location: String = location.as_bytes().iter().map(escape).collect();
        let next = self.url.join(&location).ok();
        let next = next.filter(|url| matches!(url.scheme(), "http" | "https") && url.as_str().len() <= MAX_URL_BYTES);
        let next = next.ok_or_else(|| {
            let detail = format!("it redirects to `{}`, which is not a web address", excerpt(&location));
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
            self.hop.cookies.push((
                without_user(self.url.as_str()).into_owned(),
                String::from_utf8_lossy(cookie.as_bytes()).into_owned(),
            ));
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
