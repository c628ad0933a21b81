//! Downloads a sitemap to a temporary file, so that no connection stays open while the broker is slow.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret_common::net::{Refused, Resolver, find_cause, tls_config};
use reqwest::header::{ACCEPT_ENCODING, LOCATION, RETRY_AFTER};
use reqwest::{Client, Proxy, Response, StatusCode, redirect};
use tokio::runtime::Handle;
use url::Url;

use super::SitemapOptions;
use super::document::{MOST_BYTES, TOO_LARGE};
use crate::seeds::address::shown;

const RETRIES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(if cfg!(test) { 5 } else { 1000 });
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: u32 = 10;
/// Ends a download that drips too often for the limit on silence.
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(15 * 60);

/// An answer that asking again will not change.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}; check the address")]
pub(super) struct Denied(StatusCode);

#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}")]
struct Busy {
    status: StatusCode,
    retry_after: Option<Duration>,
}

pub(super) struct Fetcher<'a> {
    client: Client,
    resolver: Resolver,
    options: &'a SitemapOptions,
    runtime: &'a Handle,
    last_request: Option<Instant>,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(options: &'a SitemapOptions, runtime: &'a Handle) -> Result<Self> {
        let resolver = Resolver::new(options.guard.clone());
        let builder = Client::builder()
            .tls_backend_preconfigured(tls_config(options.ca_file.as_deref())?)
            .user_agent(&options.user_agent)
            .redirect(redirect::Policy::none())
            .connect_timeout(options.timeout)
            .read_timeout(options.timeout)
            .timeout(LONGEST_DOWNLOAD.max(options.timeout))
            .no_proxy();
        let builder = match &options.proxy {
            // The user chose the proxy, so it may be private. `check` judges the names that it is asked for.
            Some(proxy) => builder.proxy(Proxy::all(proxy).map_err(|_| {
                anyhow!("`{}` is not a proxy; write http://HOST:PORT or socks5://HOST:PORT", shown(proxy))
            })?),
            None => builder.dns_resolver(resolver.clone()),
        };
        let client = builder.build().context("cannot set up HTTP; check --user-agent")?;
        Ok(Self { client, resolver, options, runtime, last_request: None })
    }

    /// The body, and the URL that it came from in the end.
    pub(super) fn get(&mut self, url: &Url) -> Result<(File, Url)> {
        let mut failures = 0;
        loop {
            let error = match self.runtime.block_on(self.download(url.clone())) {
                Ok(download) => return Ok(download),
                Err(error) => error,
            };
            if let Some(refused) = find_cause::<Refused>(error.as_ref()) {
                bail!(refused.clone());
            }
            if !error.is::<Busy>() && !error.is::<reqwest::Error>() {
                return Err(error);
            }
            if failures == RETRIES {
                bail!("{error:#}; it failed {} times, so check the address or try again later", RETRIES + 1);
            }
            let asked = error.downcast_ref::<Busy>().and_then(|busy| busy.retry_after).unwrap_or_default();
            std::thread::sleep(asked.max(FIRST_DELAY * 2u32.pow(failures)).min(LONGEST_DELAY));
            failures += 1;
        }
    }

    async fn download(&mut self, mut url: Url) -> Result<(File, Url)> {
        for _ in 0..=MOST_REDIRECTS {
            self.check(&url).await?;
            if let Some(last) = self.last_request {
                tokio::time::sleep(self.options.pause.saturating_sub(last.elapsed())).await;
            }
            self.last_request = Some(Instant::now());
            let request = self.client.get(url.clone()).header(ACCEPT_ENCODING, "gzip");
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            let status = response.status();
            match (status.as_u16(), response.headers().get(LOCATION)) {
                (200..300, _) => return Ok((spool(response).await?, url)),
                (300..400, Some(location)) => {
                    let location = String::from_utf8_lossy(location.as_bytes());
                    let next = url.join(&location).ok().filter(|next| matches!(next.scheme(), "http" | "https"));
                    url = next
                        .with_context(|| format!("it redirects to `{}`, which is no web address", shown(&location)))?;
                }
                (408 | 429 | 500.., _) => bail!(Busy { status, retry_after: retry_after(&response) }),
                _ => bail!(Denied(status)),
            }
        }
        bail!("it redirects more than {MOST_REDIRECTS} times; check the address")
    }

    async fn check(&self, url: &Url) -> Result<(), Refused> {
        self.options.guard.check_literal(url)?;
        // A name that does not resolve here may still do so at the proxy.
        if let Some(name) = url.domain().filter(|_| self.options.proxy.is_some())
            && let Err(error) = self.resolver.lookup(name).await
            && let Ok(refused) = error.downcast::<Refused>()
        {
            return Err(*refused);
        }
        Ok(())
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now()).to_std().ok())
}

async fn spool(mut response: Response) -> Result<File> {
    const NO_ROOM: &str = "cannot write a temporary file; set TMPDIR to a folder with room";
    let mut file = tempfile::tempfile().context(NO_ROOM)?;
    let mut size = 0;
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        size += chunk.len() as u64;
        ensure!(size <= MOST_BYTES, TOO_LARGE);
        file.write_all(&chunk).context(NO_ROOM)?;
    }
    file.rewind()?;
    Ok(file)
}
