//! RabbitMQ, which holds every task. This is the only module that uses lapin.

mod checkup;
mod link;
mod presence;
mod publisher;
mod settler;
mod subscription;
mod topology;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::anyhow;
use lapin::uri::AMQPUri;
use tokio::sync::Mutex;

use link::Link;
pub(crate) use presence::Presence;
pub use publisher::{Message, Publisher};
pub use subscription::{Delivery, LOOK_STEP, Subscription};
pub use topology::{Depth, Depths, Queue, Route, WAITS, wait_queue};

use crate::retry::{Patience, Service, patiently};
use crate::text::without_password;
use crate::tls::ServiceTls;
use crate::{Error, Result};

/// What is said of a queue that is down while its broker is up.
pub const NO_LEADER: &str = "does not answer, and may hold tasks; if it has no leader, bring its nodes back";

/// Heartbeats find a silent connection, or a frozen worker, after two or three of these seconds.
const HEARTBEAT: u16 = 10;
/// lapin keeps 64 frames of buffer for each connection, which is 8 MB at the usual size.
const FRAME_BYTES: u32 = 16 * 1024;

#[derive(Clone)]
pub struct Broker {
    inner: Arc<Inner>,
    pub(crate) patience: Patience,
}

struct Inner {
    nodes: Vec<AMQPUri>,
    /// The node to try first: the last one that worked.
    preferred: AtomicUsize,
    tls: ServiceTls,
    prefix: String,
    /// For counting and declaring, which no alarm blocks.
    control: Mutex<Option<Link>>,
}

impl Broker {
    pub fn new(urls: &str, name: &str, tls: ServiceTls) -> anyhow::Result<Self> {
        let nodes = split_nodes(urls).iter().map(|url| parse_node(url)).collect::<anyhow::Result<_>>()?;
        let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
        let inner = Inner { nodes, preferred: AtomicUsize::new(0), tls, prefix, control: Mutex::default() };
        Ok(Self { inner: Arc::new(inner), patience: Patience::Brief })
    }

    /// The same broker, for a caller that waits out outages itself.
    pub fn impatient(&self) -> Self {
        Self { patience: Patience::Brief, ..self.clone() }
    }

    /// Connects to the first node that answers.
    async fn link(&self, purpose: &str) -> Result<Link> {
        let Inner { nodes, preferred, tls, .. } = &*self.inner;
        let first = preferred.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        for index in (first..nodes.len()).chain(0..first) {
            match Link::open(&nodes[index], tls.clone(), purpose).await {
                Ok(link) => {
                    preferred.store(index, Ordering::Relaxed);
                    return Ok(link);
                }
                Err(Error::Away(cause)) => causes.push(cause),
                Err(fatal) => return Err(fatal),
            }
        }
        let causes = causes.join("; ");
        let remedy =
            if causes.contains("connection limit") { "" } else { " (start it, set AMQP_URL, or run `leveret up`)" };
        Err(Error::Away(causes + remedy))
    }

    async fn control<T>(&self, call: impl for<'a> Fn(&'a mut Link, &'a str) -> Call<'a, T>) -> Result<T> {
        patiently(Service::Broker, self.patience, || async {
            let mut slot = self.inner.control.lock().await;
            let mut link = match slot.take() {
                Some(link) => link,
                None => self.link("control").await?,
            };
            let value = call(&mut link, &self.inner.prefix).await?;
            *slot = Some(link);
            Ok(value)
        })
        .await
    }

    /// Makes sure that the crawl's queues exist and are safe to publish to.
    pub async fn declare(&self) -> Result<()> {
        self.control(|link, prefix| Box::pin(topology::declare(link, prefix))).await
    }

    /// Like [`Broker::declare`], for the queue that `--output amqp` fills.
    pub async fn declare_results(&self) -> Result<()> {
        self.control(|link, prefix| Box::pin(topology::declare_results(link, prefix))).await
    }

    pub async fn depths(&self) -> Result<Depths> {
        self.control(|link, prefix| Box::pin(topology::depths(link, prefix))).await
    }

    /// A queue that does not exist counts as empty.
    pub(crate) async fn depth(&self, queue: Queue) -> Result<Depth> {
        let depth =
            self.control(|link, prefix| Box::pin(async move { topology::depth(link, &queue.name(prefix)).await }));
        Ok(depth.await?.unwrap_or_default())
    }

    /// Asks queues that were counted as empty for a message. It fails while one of them has no leader.
    pub(crate) async fn confirm_empty(&self, queues: Vec<Queue>) -> Result<bool> {
        self.control(|link, prefix| Box::pin(topology::confirm_empty(link, prefix, queues.clone()))).await
    }

    /// Fails if a queue of the crawl's has other arguments than ours, and so may be someone else's.
    pub async fn check(&self) -> Result<()> {
        self.control(|link, prefix| Box::pin(topology::check(link, prefix))).await
    }

    /// Deletes the crawl's queues, apart from its results.
    pub async fn erase(&self) -> Result<()> {
        self.control(|link, prefix| Box::pin(topology::erase(link, prefix))).await
    }

    /// Connects once, to see whether the broker is there.
    pub async fn ping(&self) -> Result<()> {
        self.link("ping").await?.close().await;
        Ok(())
    }

    /// Says goodbye, so that the broker does not log a dropped connection.
    pub async fn close(&self) {
        if let Some(link) = self.inner.control.try_lock().ok().and_then(|mut slot| slot.take()) {
            link.close().await;
        }
    }

    pub fn queue_name(&self, queue: Queue) -> String {
        queue.name(&self.inner.prefix)
    }
}

type Call<'a, T> = futures_util::future::BoxFuture<'a, Result<T>>;

/// Splits at the commas and semicolons that start another URL, since a password may hold either.
fn split_nodes(urls: &str) -> Vec<String> {
    let mut nodes: Vec<String> = Vec::new();
    for piece in urls.split_inclusive([',', ';']) {
        match nodes.last_mut() {
            Some(node) if !piece.contains("://") => node.push_str(piece),
            _ => nodes.push(piece.to_owned()),
        }
    }
    nodes.iter().map(|node| node.trim().trim_end_matches([',', ';']).to_owned()).collect()
}

fn parse_node(url: &str) -> anyhow::Result<AMQPUri> {
    // A password's unescaped `/`, `?` or `#` can leave a URL that parses, with the password where the port goes.
    let parsed = url::Url::parse(url).ok().filter(|parsed| !parsed[url::Position::AfterPort..].contains('@'));
    let (Some(parsed), Ok(mut node)) = (parsed, url.parse::<AMQPUri>()) else {
        return Err(anyhow!(
            "the RabbitMQ URL is not of the form amqp://USER:PASSWORD@HOST:PORT/VHOST{}; percent-encode any of \
             / ? # @ % in the password",
            if url.contains('@') { String::new() } else { format!(" (it is `{}`)", without_password(url)) }
        ));
    };
    if let Some(url::Host::Ipv6(address)) = parsed.host() {
        node.authority.host = address.to_string();
    }
    // Celery and pika read a bare trailing slash as the default virtual host.
    if node.vhost.is_empty() {
        node.vhost = "/".to_owned();
    }
    node.query.heartbeat.get_or_insert(HEARTBEAT);
    node.query.frame_max.get_or_insert(FRAME_BYTES);
    Ok(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_nodes_keeps_commas_in_passwords() {
        let nodes = split_nodes("amqp://u:a,b@one/, amqps://u:p%2Fq@[::1]:1/shop;amqp://three");
        let nodes: Vec<_> = nodes.iter().map(|node| parse_node(node).unwrap()).collect();
        let parts =
            |node: &AMQPUri| format!("{} {} {}", node.authority.userinfo.password, node.authority.host, node.vhost);
        assert_eq!(nodes.iter().map(parts).collect::<Vec<_>>(), ["a,b one /", "p/q ::1 shop", "guest three /"]);
    }

    #[test]
    fn a_broken_url_is_refused_without_its_password() {
        for url in ["amqp://u:se/cret@host", "amqp://u:123/cret@host", "http://u:cret@host"] {
            let error = parse_node(url).unwrap_err().to_string();
            assert!(error.contains("percent-encode") && !error.contains("cret"), "{error}");
        }
    }
}
