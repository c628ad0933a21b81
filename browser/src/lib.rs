//! Runs pages in Chromium. It has no network of its own: the caller's [`Network`] answers every request of a page.
//!
//! - `pool` hands out tabs, and starts the `process` again when that has died. `devtools` is the pipe to it.
//! - In a `tab`, `drive` carries out a [`Visit`] with the help of `page.js`, while `traffic` serves the page's requests.

mod devtools;
mod drive;
mod pool;
mod process;
mod tab;
mod traffic;
mod visit;

pub use pool::Browser;
pub use process::{NOT_INSTALLED, find};
pub use visit::{Answer, Asked, Cookie, Error, KEYS, Kind, Network, Rendered, Reply, Script, Step, Visit};
