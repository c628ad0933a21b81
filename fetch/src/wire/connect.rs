//! Opens a connection: TCP, through a proxy if there is one, then TLS, and HTTP/2 where the server chooses that.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::Uri;
use hyper::client::conn::http2;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo};
use leveret_common::ByHost;
use leveret_common::net::{Identity, Resolver, TlsConfig, Trust};
use leveret_common::settings::SiteOptions;
use leveret_common::task::host_of;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::{ServiceExt, service_fn};
use url::Url;

use super::message::{Body, authorization, credentials};
use crate::proxies::Proxy;

/// It is shared among a name's addresses, so that one which never answers leaves time for the next.
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Of TCP's keepalive, which notices a peer that has gone during a long `--timeout`, and keeps a NAT from forgetting.
const PROBE_TIME: Duration = Duration::from_secs(15);
/// Chromium's limit for the head of a response.
const HEAD_BYTES: u32 = 256 * 1024;

type Cause = Box<dyn Error + Send + Sync>;
pub(super) type Stream = Box<dyn Duplex>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) enum Connection {
    /// For one request at a time, in HTTP/1.1.
    Own(Stream),
    /// For any number at once, in HTTP/2.
    Shared(http2::SendRequest<Body>),
}

pub(super) struct Connector {
    /// For hosts that have no certificate of their own.
    tls: Arc<TlsConfig>,
    tls_by_host: ByHost<Arc<TlsConfig>>,
    resolver: Resolver,
    time: Duration,
}

impl Connector {
    pub(super) fn new(site: &SiteOptions, identities: ByHost<Identity>, resolver: Resolver) -> anyhow::Result<Self> {
        let trust = Trust::new(site.ca_file.as_deref())?;
        let shared =
            site.client_cert.as_deref().map(|cert| Identity::read(cert, site.client_key.as_deref())).transpose()?;
        let own = identities.into_iter().map(|(host, identity)| Ok((host, trust.config(Some(&identity))?.into())));
        Ok(Self {
            tls_by_host: own.collect::<anyhow::Result<_>>()?,
            tls: trust.config(shared.as_ref())?.into(),
            resolver,
            time: site.timeout.min(CONNECT_TIME).max(site.timeout / 3),
        })
    }

    pub(super) async fn open(&self, url: &Url, proxy: Option<&Proxy>) -> Result<Connection, Cause> {
        let tls = self.tls_by_host.of(host_of(url)).unwrap_or(&self.tls);
        if let Some(proxy) = proxy {
            return speak(self.through(proxy, url, tls).await?, url, tls).await;
        }
        let direct = async { speak(tcp(&self.resolver, address(url)?, self.time).await?, url, tls).await };
        tokio::time::timeout(self.time, direct).await.map_err(|_| {
            let detail = format!("no connection within {}", humantime::format_duration(self.time));
            io::Error::new(io::ErrorKind::TimedOut, detail)
        })?
    }

    /// A stream to the site, or to the proxy itself if that takes the request.
    async fn through(&self, proxy: &Proxy, url: &Url, tls: &TlsConfig) -> Result<Stream, Cause> {
        // The user chose the proxy, so its own address is not guarded.
        let (resolver, place) = (self.resolver.trusting(proxy.url.host_str()), uri(&proxy.address)?);
        let mut stream = tcp(&resolver, place.clone(), self.time).await?;
        if proxy.url.scheme() == "https" {
            let mut only_http1 = tls.clone();
            only_http1.alpn_protocols.clear();
            stream = Box::new(secure(stream, &proxy.url, only_http1.into()).await?);
        }
        if proxy.answers_for(url) {
            return Ok(stream);
        }
        let mut stream = Some(TokioIo::new(stream));
        let opened = service_fn(move |_: Uri| std::future::ready(stream.take().ok_or(io::Error::other("used twice"))));
        let mut site = address(url)?;
        if !proxy.url.scheme().starts_with("socks") {
            let tunnel = authorization(&proxy.url).into_iter().fold(Tunnel::new(place, opened), Tunnel::with_auth);
            return Ok(tunnel.oneshot(site).boxed().await?.into_inner());
        }
        if let Some(name) = url.domain().filter(|_| proxy.url.scheme() == "socks5") {
            let mut first = *resolver.lookup(name).await?.first().ok_or("the name has no address")?;
            first.set_port(port(url));
            site = uri(&first.to_string())?;
        }
        let socks = match credentials(&proxy.url) {
            Some([user, password]) => SocksV5::new(place, opened).with_auth(text(&user), text(&password)),
            None => SocksV5::new(place, opened),
        };
        Ok(socks.oneshot(site).boxed().await?.into_inner())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn port(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or(80)
}

/// hyper-util takes a host and a port in this form.
fn uri(host_and_port: &str) -> Result<Uri, http::Error> {
    Uri::builder().scheme("http").authority(host_and_port).path_and_query("/").build()
}

fn address(url: &Url) -> Result<Uri, http::Error> {
    uri(&format!("{}:{}", url.host_str().unwrap_or_default(), port(url)))
}

/// Futures of hyper-util's are boxed here and above, since rustc cannot otherwise tell that they are `Send`.
async fn tcp(resolver: &Resolver, to: Uri, time: Duration) -> Result<Stream, Cause> {
    let resolver = resolver.clone();
    let mut connector = HttpConnector::new_with_resolver(service_fn(move |name: Name| {
        let resolver = resolver.clone();
        async move { resolver.lookup(name.as_str()).await.map(Vec::into_iter) }
    }));
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(time));
    connector.set_keepalive(Some(PROBE_TIME));
    connector.set_keepalive_interval(Some(PROBE_TIME));
    connector.set_keepalive_retries(Some(3));
    Ok(Box::new(connector.oneshot(to).boxed().await?.into_inner()))
}

async fn secure(stream: Stream, url: &Url, tls: Arc<TlsConfig>) -> Result<TlsStream<Stream>, Cause> {
    let name = ServerName::try_from(url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
    Ok(TlsConnector::from(tls).connect(name, stream).await?)
}

/// Makes a stream that reaches the site ready for requests.
async fn speak(stream: Stream, url: &Url, tls: &Arc<TlsConfig>) -> Result<Connection, Cause> {
    if url.scheme() != "https" {
        return Ok(Connection::Own(stream));
    }
    let stream = secure(stream, url, tls.clone()).await?;
    if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
        return Ok(Connection::Own(Box::new(stream)));
    }
    let mut settings = http2::Builder::new(TokioExecutor::new());
    let (sender, connection) = settings.max_header_list_size(HEAD_BYTES).handshake(TokioIo::new(stream)).await?;
    // It ends when the server closes it, or with the last sender.
    tokio::spawn(connection);
    Ok(Connection::Shared(sender))
}
