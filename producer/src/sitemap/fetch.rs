//! Downloads a sitemap whole, so that no connection stays open while the broker is slow.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use leveret_common::ByHost;
use leveret_common::record::{Failure, Reason, is_transient};
use leveret_common::settings::SettingsFile;
use leveret_common::store::{HostLimits, Store};
use leveret_common::task::{Task, host_of};
use leveret_fetch::SiteOptions;
use leveret_fetch::{FetchError, Fetcher, HostTables, Purpose, Response, Target};
use tokio::runtime::Handle;
use url::Url;

use super::document::{MOST_BYTES, TOO_LARGE};

const RETRIES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(if cfg!(test) { 5 } else { 1000 });
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: u32 = 10;

/// An answer that asking again will not change.
#[derive(Debug, thiserror::Error)]
#[error("{0}; check the address")]
pub(super) struct Denied(String);

/// Fetches sitemaps with all that a page's request gets, one at a time.
pub(crate) struct Downloader {
    fetcher: Fetcher,
    site: SiteOptions,
    limits: ByHost<HostLimits>,
    last_request: Option<Instant>,
}

impl Downloader {
    pub(crate) fn new(site: &SiteOptions, file: &SettingsFile) -> Result<Self> {
        let hosts = HostTables::load(file)?;
        Ok(Self {
            limits: hosts.limits.clone(),
            fetcher: Fetcher::new(site, hosts, MOST_BYTES)?,
            site: site.clone(),
            last_request: None,
        })
    }

    /// Uses the fleet's cookies and logins.
    pub(crate) fn share(&mut self, store: Store) {
        self.fetcher.share(store);
    }

    /// The body, and the URL that it came from in the end.
    pub(super) fn get(
        &mut self,
        url: &Url,
        named: Option<&Url>,
        runtime: &Handle,
    ) -> Result<(Box<dyn Read + Send>, Url)> {
        let mut failures = 0;
        loop {
            let (cause, asked) = match runtime.block_on(self.download(url, named)) {
                Ok((response, url)) if response.is_success() => return Ok((response.body.into_reader()?, url)),
                Ok((response, _)) if is_transient(response.status) => {
                    (response.failure().detail, response.retry_after(LONGEST_DELAY))
                }
                Ok((response, _)) => bail!(Denied(response.failure().detail)),
                Err(FetchError::Failed(Failure { reason, detail })) => match reason {
                    _ if reason.is_transient() => (detail, Duration::ZERO),
                    Reason::TooLarge => bail!(TOO_LARGE),
                    Reason::TooManyRedirects => {
                        bail!("it redirects more than {MOST_REDIRECTS} times; check the address")
                    }
                    _ => bail!(detail),
                },
                Err(FetchError::Local(cause)) => (cause, Duration::ZERO),
                Err(FetchError::Fatal(cause)) => bail!(cause),
                Err(FetchError::NoBrowser) => {
                    bail!("its host's login needs a browser; install Chromium, or see --browser")
                }
                Err(FetchError::LoggingIn) => ("another process is logging in".to_owned(), Duration::ZERO),
            };
            if failures == RETRIES {
                bail!("{cause}; it failed {} times, so check the address or try again later", RETRIES + 1);
            }
            std::thread::sleep(asked.max(FIRST_DELAY * 2u32.pow(failures)));
            failures += 1;
        }
    }

    async fn download(&mut self, url: &Url, named: Option<&Url>) -> Result<(Response, Url), FetchError> {
        let (task, mut target) = (Task::new(url.as_str()), Target::new(url.clone(), None));
        target.named = named.cloned();
        // Where a site has no robots.txt, it may send every visitor to its login.
        let purpose = if url.path() == "/robots.txt" { Purpose::Robots } else { Purpose::Sitemap };
        loop {
            if let Some(last) = self.last_request {
                let pause = self.site.pause(self.limits.of(host_of(&target.url)).and_then(|limits| limits.rate));
                tokio::time::sleep(pause.saturating_sub(last.elapsed())).await;
            }
            self.last_request = Some(Instant::now());
            let mut response = self.fetcher.get_waiting(&self.fetcher.prepare(&task, &target, purpose)).await?;
            if !target.follow(&task, &response, MOST_REDIRECTS)? {
                if response.is_success() {
                    response.decode(self.fetcher.cap(purpose))?;
                }
                return Ok((response, target.url));
            }
        }
    }
}
