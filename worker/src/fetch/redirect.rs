//! Where a task's next request goes, and how a redirect changes that.

use cookie_store::CookieStore;
use leveret_common::record::{Failure, Reason};
use leveret_common::task::{Hop, MAX_URL_BYTES, Task, host_of};
use leveret_common::text::excerpt;
use url::Url;

use super::Response;

/// Cookies travel with a task that waits between two hops.
const COOKIE_BYTES: usize = 32 * 1024;

pub(crate) struct Target {
    pub url: Url,
    pub hop: Hop,
    /// The task's own URL, once a redirect has led away from it.
    first: Option<Url>,
}

impl Target {
    /// `hop` is how far the task had come before it was put aside.
    pub(crate) fn new(first: Url, hop: Option<Box<Hop>>) -> Self {
        match hop.and_then(|hop| Some((Url::parse(&hop.url).ok()?, *hop))) {
            Some((url, hop)) => Self { url, hop, first: Some(first) },
            None => Self { url: first, hop: Hop::default(), first: None },
        }
    }

    /// A request of its own on behalf of the same task.
    pub(crate) fn detour(&self, url: Url) -> Self {
        Self { url, hop: Hop::default(), first: Some(self.first().clone()) }
    }

    /// Goes on from where an earlier `hop` had come to.
    pub(crate) fn resume(&mut self, hop: Hop) {
        *self = Self::new(self.first().clone(), Some(Box::new(hop)));
    }

    pub(crate) fn first(&self) -> &Url {
        self.first.as_ref().unwrap_or(&self.url)
    }

    /// What the task must carry to go on from here.
    pub(crate) fn progress(&self) -> Option<Box<Hop>> {
        self.first.as_ref().map(|_| Box::new(self.hop.clone()))
    }

    pub(crate) fn restart(&mut self) {
        *self = Self::new(self.first().clone(), None);
    }

    pub(crate) fn method<'a>(&self, task: &'a Task) -> &'a str {
        if self.hop.as_get { "GET" } else { task.method() }
    }

    pub(crate) fn body<'a>(&self, task: &'a Task) -> &'a str {
        if self.hop.as_get { "" } else { &task.body }
    }

    pub(crate) fn is_on_first_host(&self) -> bool {
        host_of(self.first()) == host_of(&self.url)
    }

    /// On the task's own origin, or on that origin's upgrade to https.
    pub(crate) fn is_at_home(&self) -> bool {
        let (first, now) = (self.first(), &self.url);
        let upgraded = now.scheme() == "https" && now.port().is_none();
        self.is_on_first_host() && first.port() == now.port() && (first.scheme() == now.scheme() || upgraded)
    }

    /// The `Cookie` header: `given`, with what earlier hops set for this URL. `None` if they set nothing.
    pub(crate) fn cookies(&self, given: Option<&str>) -> Option<String> {
        if self.hop.cookies.is_empty() {
            return None;
        }
        let mut jar = CookieStore::default();
        // Cookies themselves know no ports, but one that was set on another port of the host stays there.
        let set = self.hop.cookies.iter().filter_map(|(url, cookie)| Some((Url::parse(url).ok()?, cookie)));
        for (url, cookie) in set.filter(|(url, _)| url.port() == self.url.port()) {
            let _refused = jar.parse(cookie, &url);
        }
        let fresh: Vec<_> = jar.get_request_values(&self.url).collect();
        let is_replaced = |pair: &str| fresh.iter().any(|(name, _)| pair.split('=').next() == Some(name));
        let kept =
            given.unwrap_or_default().split(';').map(str::trim).filter(|pair| !pair.is_empty() && !is_replaced(pair));
        let pairs: Vec<String> =
            kept.map(String::from).chain(fresh.iter().map(|(name, value)| format!("{name}={value}"))).collect();
        (!fresh.is_empty()).then(|| pairs.join("; "))
    }

    /// Moves on if `response` is a redirect, and says whether it was.
    pub(crate) fn follow(&mut self, task: &Task, response: &Response, most: u32) -> Result<bool, Failure> {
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
        if self.hop.count >= most {
            return Err(Failure::new(
                Reason::TooManyRedirects,
                format!("more than {most} redirects; see --max-redirects"),
            ));
        }
        for cookie in response.headers.get_all("set-cookie") {
            self.hop.cookies.push((self.url.to_string(), String::from_utf8_lossy(cookie.as_bytes()).into_owned()));
            while self.hop.cookies.iter().map(|(url, cookie)| url.len() + cookie.len()).sum::<usize>() > COOKIE_BYTES {
                self.hop.cookies.remove(0);
            }
        }
        let method = self.method(task);
        self.hop.as_get |= response.status == 303 && method != "HEAD" || response.status <= 302 && method == "POST";
        self.hop.count += 1;
        self.hop.url = next.to_string();
        let last = std::mem::replace(&mut self.url, next);
        self.first.get_or_insert(last);
        Ok(true)
    }
}
