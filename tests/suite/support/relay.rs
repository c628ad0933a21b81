//! Stands between a worker and a service, to cut its connections or let them go silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::RUNTIME;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Harm {
    Cut,
    /// Both ends stay open, and nothing passes.
    Silence,
}

pub(crate) struct Relay {
    /// The service's URL, by way of the relay.
    pub url: String,
    harms: broadcast::Sender<Harm>,
    is_shut: Arc<AtomicBool>,
    is_frozen: Arc<AtomicBool>,
    _stop: DropGuard,
}

impl Relay {
    pub(crate) fn to(service: &str) -> Self {
        let (mut url, port) = (url::Url::parse(service).unwrap(), super::free_port());
        let (target, harms, stop) = (url.port().unwrap(), broadcast::Sender::new(8), CancellationToken::new());
        url.set_port(Some(port)).unwrap();
        let listener = RUNTIME.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let (is_shut, is_frozen, mut unanswered) =
            (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default(), Vec::new());
        let frozen = is_frozen.clone();
        let (sender, each, shut) = (harms.clone(), stop.clone(), is_shut.clone());
        RUNTIME.spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((client, _)) = listener.accept().await {
                if frozen.load(Ordering::SeqCst) {
                    unanswered.push(client);
                } else if !shut.load(Ordering::SeqCst) {
                    tokio::spawn(each.clone().run_until_cancelled_owned(pass(client, target, sender.subscribe())));
                }
            }
        }));
        Self { url: url.into(), harms, is_shut, is_frozen, _stop: stop.drop_guard() }
    }

    /// Cuts the connections, and while it is shut every new one too.
    pub(crate) fn shut(&self, is_shut: bool) {
        self.is_shut.store(is_shut, Ordering::SeqCst);
        self.harm(Harm::Cut);
    }

    /// Like a service whose process is stopped: while it is frozen, connections open and nothing answers.
    pub(crate) fn freeze(&self, is_frozen: bool) {
        self.is_frozen.store(is_frozen, Ordering::SeqCst);
        self.harm(Harm::Silence);
    }

    /// Harms the connections that are open now. Later ones work.
    pub(crate) fn harm(&self, harm: Harm) {
        let _ = self.harms.send(harm);
    }
}

async fn pass(mut client: TcpStream, target: u16, mut harms: broadcast::Receiver<Harm>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::select! {
        passed = tokio::io::copy_bidirectional(&mut client, &mut server) => passed.map(drop),
        harm = harms.recv() => if harm == Ok(Harm::Silence) { std::future::pending().await } else { Ok(()) },
    }
}
