//! The one HTTP client, for pages, robots.txt, sitemaps and logins. It knows nothing of queues.
//!
//! - `fetcher` sends one request as a browser would. Redirects are the caller's to follow, with `redirect`, because each
//!   hop must pass the guard, robots.txt and the gate.
//!   `pointers` finds the refresh and the canonical URL of a page.
//! - `wire` is one exchange through reqwest and `proxies`, with the `headers` that `hosts` and the options give.
//!   The `resolver` applies the address `guard`, and `trust` checks certificates.
//! - `session` keeps the fleet logged in: `login` submits a `form`, and the `jar` holds each `cookie`.
//! - `part` is a request that a page makes in the browser.
//! - `request`, `response`, `spool`, `codings` and `errors` are what goes out and what comes back.

mod codings;
mod cookie;
mod date;
mod errors;
mod fetcher;
mod form;
mod guard;
mod headers;
mod hosts;
mod jar;
mod login;
mod options;
mod part;
mod pointers;
mod proxies;
mod redirect;
mod refusals;
mod request;
mod resolver;
mod response;
mod session;
mod spool;
mod trust;
mod wire;

pub use self::cookie::site_of;
pub use errors::{FetchError, no_temporary_folder};
pub use fetcher::Fetcher;
pub use guard::Guard;
pub use hosts::HostTables;
pub use options::{ProxyMode, SiteOptions};
pub use part::{Part, answer_of};
pub use redirect::Target;
pub use request::{Hook, Purpose, Request};
pub use response::{Cap, Response, SessionId};
pub use session::Host;
pub use spool::Spool;
