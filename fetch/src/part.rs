//! Makes a request of what a page asks for in the browser, and of a response what the browser can take.

use http::header::{ACCEPT, CONTENT_TYPE, COOKIE, HeaderMap, HeaderValue, SET_COOKIE};
use leveret_browser::{Answer, Asked, Kind};
use leveret_common::task::{Task, host_of, inherit_user};

use crate::cookie::site_of;
use crate::errors::FetchError;
use crate::headers::header;
use crate::redirect::Target;
use crate::request::{Purpose, Request};
use crate::response::Response;
use crate::wire::Wire;

/// The client has its own.
const NOT_SENT: [&str; 5] = ["accept-encoding", "connection", "content-length", "host", "user-agent"];
/// The body is whole and decoded, and is shown, never saved.
const NOT_SHOWN: [&str; 4] = ["content-encoding", "content-length", "transfer-encoding", "content-disposition"];

pub struct Part {
    pub target: Target,
    task: Task,
    headers: HeaderMap,
    body: Vec<u8>,
    is_foreign: bool,
}

impl Part {
    /// The headers of the page's own task go where they would after a redirect.
    pub fn new(Asked { kind, mut url, method, headers, body }: Asked, task: &Task, page: &Target) -> Self {
        inherit_user(&mut url, &page.url);
        let is_link = kind == Kind::Navigation && method == "GET";
        let is_foreign = !is_link && site_of(host_of(&url)) != site_of(host_of(&page.url));
        let is_sent = |(name, _): &(String, String)| {
            let name = name.to_ascii_lowercase();
            !NOT_SENT.contains(&name.as_str()) && !name.starts_with("sec-ch-ua")
        };
        let headers = headers.into_iter().filter(is_sent).filter_map(|(name, value)| header(&name, &value).ok());
        let mut task = Task { method: Some(method), headers: task.headers.clone(), ..Task::new(url.as_str()) };
        task.headers.retain(|name, _| !name.eq_ignore_ascii_case("content-type"));
        Self { target: page.detour(url), task, headers: headers.collect(), body, is_foreign }
    }

    /// What the user has set beats what the page has, apart from the types of its own data.
    pub(crate) fn request(&self, wire: &Wire, purpose: Purpose) -> Request<'_> {
        let mut request = wire.prepare(&self.task, &self.target, purpose);
        (request.body, request.is_foreign) = (&self.body, self.is_foreign);
        for (name, value) in &self.headers {
            let value = match request.headers.get(name) {
                Some(given) if name == COOKIE => {
                    HeaderValue::from_bytes(&[given.as_bytes(), b"; ", value.as_bytes()].concat())
                        .unwrap_or(value.clone())
                }
                Some(_) if name != ACCEPT && name != CONTENT_TYPE => continue,
                _ => value.clone(),
            };
            request.headers.insert(name, value);
        }
        request
    }
}

/// The response has been decoded.
pub fn answer_of(response: &Response, url: &url::Url) -> Result<Answer, FetchError> {
    let body = response.body.shared().map_err(FetchError::spool)?;
    let shown = response.headers.iter().filter(|(name, _)| !NOT_SHOWN.contains(&name.as_str()));
    let headers = shown.chain(response.jarred.iter().map(|value| (&SET_COOKIE, value))).map(|(name, value)| {
        let mut value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        // Chromium would guess otherwise than a page that is not rendered is read.
        let is_unnamed =
            name == CONTENT_TYPE && value.starts_with("text/") && !value.to_ascii_lowercase().contains("charset");
        if is_unnamed && !body.is_ascii() {
            let document = response.document(url, &body);
            // A script or a style sheet that is not UTF-8 is in its page's encoding.
            if document.media == leveret_markup::Media::Html || document.encoding() == encoding_rs::UTF_8 {
                value += &format!("; charset={}", document.encoding().name());
            }
        }
        // Such a page would stop our own timers too.
        if name == "content-security-policy" && value.contains("sandbox") && !value.contains("allow-scripts") {
            value = "script-src 'none'".to_owned();
        }
        (name.to_string(), value)
    });
    Ok(Answer { status: response.status, headers: headers.collect(), body })
}
