//! The site that the fault run crawls. It grows for as long as faults come.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::support::*;

pub(super) const HOSTS: usize = 8;
/// About this many pages are waiting at any time.
const WIDTH: usize = 300;

/// The pages below `end` that a page links to: two further on, and an earlier one. The first page opens the front.
pub(super) fn links(page: usize, end: usize) -> impl Iterator<Item = usize> {
    let front = 1..if page == 0 { WIDTH } else { 1 };
    front.chain([page + WIDTH, page + WIDTH + 1, page * 7 / 8]).filter(move |link| *link < end)
}

/// The site has no end until the faults are over, so that each of them meets a crawl that is under way.
#[derive(Default)]
pub(super) struct Extent {
    pub end: usize,
    pub is_final: bool,
}

pub(super) fn is_gone(page: usize) -> bool {
    page % 97 == 96
}

/// It answers its first request with a 500.
pub(super) fn is_flaky(page: usize) -> bool {
    page % 53 == 52
}

/// It also links to a page that answers its first request with a 404, and heals.
pub(super) fn links_to_healing(page: usize) -> bool {
    page % 20 == 3
}

/// It also has two links that redirect to one page, which nothing else links to.
pub(super) fn detours(page: usize) -> impl Iterator<Item = String> {
    ["a", "b"].into_iter().filter(move |_| page % 40 == 7).map(move |way| format!("/via/{way}/{page}"))
}

/// It also links to `/latest`, which first leads to a post that fails, and then to a newer one, which links to that post.
pub(super) fn has_news(page: usize) -> bool {
    page % 40 == 9
}

/// The last host is behind a login.
#[derive(Default)]
pub(super) struct Door {
    logins: usize,
    /// The cookies that have opened a page, and those that no longer do.
    used: HashSet<String>,
    ended: HashSet<String>,
    /// When requests were sent to the login instead of being served.
    pub turned_away: HashSet<Instant>,
}

impl Door {
    /// Spares a session that has opened no page yet. A page that turns such a one away counts as closed to the account.
    pub(super) fn end_sessions(&mut self) {
        self.ended.extend(self.used.drain());
    }

    fn answer(&mut self, hit: &Hit) -> Option<Reply> {
        match (hit.path.as_str(), hit.headers.get("cookie")) {
            ("/login", _) if hit.method == "POST" => {
                self.logins += 1;
                Some(Reply::redirect("/home").header("Set-Cookie", format!("session={}", self.logins)))
            }
            ("/login", _) => Some(Reply::html("<form><input name=password></form>")),
            _ if hit.host != HOSTS - 1 => None,
            (_, Some(cookie)) if !self.ended.contains(cookie) => {
                self.used.insert(cookie.clone());
                None
            }
            _ => {
                self.turned_away.insert(hit.at);
                Some(Reply::redirect("/login"))
            }
        }
    }
}

pub(super) fn start(extent: Arc<Mutex<Extent>>, door: Arc<Mutex<Door>>) -> Site {
    let end = move |page| {
        let mut extent = extent.lock().unwrap();
        if !extent.is_final {
            extent.end = extent.end.max(page + WIDTH + 2);
        }
        extent.end
    };
    let page = move |hit: &Hit| match hit.number() {
        page if hit.path.starts_with("/via/") => Reply::redirect(format!("/target/{page}")),
        page if hit.path.starts_with("/latest/") && hit.nth == 1 => {
            Reply::redirect(format!("/post/{page}")).header("Set-Cookie", "led=1; Path=/post")
        }
        page if hit.path.starts_with("/latest/") => Reply::redirect(format!("/newer/{page}")),
        page if hit.path.starts_with("/newer/") => Reply::links([format!("/post/{page}")]),
        _ if hit.path.starts_with("/post/") && hit.headers.contains_key("cookie") => Reply::status(500),
        _ if hit.path.starts_with("/target/") => Reply::page().after(0.3),
        _ if hit.path.starts_with("/healing/") && hit.nth == 1 => Reply::status(404),
        page if hit.path.starts_with("/foreign/") => Reply::status([200, 404][page % 2]).after(0.3),
        _ if !hit.path.starts_with("/page/") => Reply::page(),
        page if is_gone(page) => Reply::status(404),
        page if is_flaky(page) && hit.nth == 1 => Reply::status(500),
        page => {
            let pages = links(page, end(page)).map(|link| hit.url(link % HOSTS, format!("/page/{link}")));
            let mut reply = Reply::links(
                pages
                    .chain(detours(page))
                    .chain(has_news(page).then(|| format!("/latest/{page}")))
                    .chain(links_to_healing(page).then(|| format!("/healing/{page}"))),
            );
            if page % 50 == 21 {
                reply.body = [b"<body><script>document.write('", &reply.body[..], b"')</script>"].concat();
            }
            reply.after(0.1)
        }
    };
    Site::new(HOSTS, move |hit| door.lock().unwrap().answer(hit).unwrap_or_else(|| page(hit)))
}
