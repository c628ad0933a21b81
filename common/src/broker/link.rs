//! One connection to one node, with a deadline on every call.

use std::io;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::{HandshakeResult, TLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use tokio::time::timeout;

use crate::tls::{ServiceTls, WANTS_CERTIFICATE, find_cause, wants_certificate};
use crate::{Error, Locked, Result};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Long enough for a quorum queue to elect a leader.
pub(super) const CALL_TIME: Duration = Duration::from_secs(20);

pub(super) struct Link {
    pub connection: Connection,
    pub channel: Channel,
    pub node: Node,
    pub version_checked: bool,
    /// How long one exchange with the node took when it was opened.
    pub round_trip: Duration,
    _socket: Socket,
}

/// A node's address, for messages.
#[derive(Clone)]
pub(super) struct Node(Arc<str>);

/// Cuts the connection when dropped. lapin only asks to close it, which a blocked or silent one never hears.
struct Socket(Arc<Mutex<Option<TcpStream>>>);

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(socket) = self.0.locked().take() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Link {
    #[expect(clippy::result_large_err, reason = "lapin sets the type")]
    pub(super) async fn open(uri: &AMQPUri, tls: ServiceTls, purpose: &str) -> Result<Self> {
        let node = Node(format!("{}:{}", uri.authority.host, uri.authority.port).into());
        let properties = ConnectionProperties::default()
            .with_connection_name(format!("leveret {purpose}").into())
            .with_executor(tokio_executor_trait::Tokio::current())
            .with_reactor(tokio_reactor_trait::Tokio::current());
        let socket = Socket(Arc::default());
        let kept = socket.0.clone();
        let dial = Box::new(move |uri: &AMQPUri| dial(uri, &tls, &kept));
        let opening = timeout(CONNECT_TIME * 2, Connection::connector(uri.clone(), dial, properties));
        let connection = opening.await.map_err(|_| node.silent())?.map_err(|error| node.refusal(uri, &error))?;
        let start = Instant::now();
        let channel = node.call(connection.create_channel()).await?;
        Ok(Self { connection, channel, node, version_checked: false, round_trip: start.elapsed(), _socket: socket })
    }

    /// Runs a passive declare. `None` means that the thing does not exist, which also costs the channel.
    pub(super) async fn probe<T>(&mut self, call: impl Future<Output = lapin::Result<T>>) -> Result<Option<T>> {
        match timeout(CALL_TIME, call).await.map_err(|_| self.node.silent())? {
            Ok(value) => Ok(Some(value)),
            Err(error) if soft_error(&error) == Some(AMQPSoftError::NOTFOUND) => {
                self.channel = self.node.call(self.connection.create_channel()).await?;
                Ok(None)
            }
            Err(error) => Err(self.node.error(&error)),
        }
    }

    /// Closing the channel first makes the broker take in every ack that was sent on it.
    pub(super) async fn close(self) {
        let closing = async {
            self.channel.close(200, "done").await?;
            self.connection.close(200, "done").await
        };
        let _ = timeout(CONNECT_TIME, closing).await;
    }
}

#[expect(clippy::result_large_err, reason = "lapin sets the type")]
pub(super) fn dial(uri: &AMQPUri, tls: &ServiceTls, kept: &Mutex<Option<TcpStream>>) -> HandshakeResult {
    let mut socket = Err(io::Error::other("the name has no address"));
    for address in (uri.authority.host.as_str(), uri.authority.port).to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIME));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    *kept.locked() = Some(socket.try_clone()?);
    let mut stream = lapin::tcp::TcpStream::from_std(socket)?;
    if uri.scheme == AMQPScheme::AMQPS {
        let identity = tls
            .identity
            .as_ref()
            .map(|own| lapin::tcp::Identity::PKCS8 { pem: own.chain.as_bytes(), key: own.key.as_bytes() });
        stream = stream.into_tls(&uri.authority.host, TLSConfig { identity, cert_chain: tls.ca.as_deref() })?;
    }
    stream.set_nonblocking(true)?;
    Ok(stream)
}

fn soft_error(error: &lapin::Error) -> Option<AMQPSoftError> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    let AMQPErrorKind::Soft(soft) = error.kind() else { return None };
    Some(soft.clone())
}

/// The broker's own words. They alone tell its limits apart, which share their codes with other refusals.
fn words(error: &lapin::Error) -> &str {
    if let ErrorKind::ProtocolError(error) = error.kind() { error.get_message().as_str() } else { "" }
}

/// The most bytes of a message, if that is what the broker complains of.
pub(super) fn message_limit(error: &lapin::Error) -> Option<usize> {
    words(error).split_once("message size")?.1.rsplit(' ').next()?.parse().ok()
}

impl Node {
    pub(super) async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        timeout(CALL_TIME, call).await.map_err(|_| self.silent())?.map_err(|error| self.error(&error))
    }

    /// Like [`Node::call`], for declaring `name`, which may exist in another form.
    pub(super) async fn declare<T>(&self, name: &str, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        timeout(CALL_TIME, call).await.map_err(|_| self.silent())?.map_err(|error| match soft_error(&error) {
            Some(AMQPSoftError::PRECONDITIONFAILED) if words(&error).contains("queue limit") => Error::Fatal(format!(
                "RabbitMQ allows no more queues ({}), and a crawl needs {}; raise the limit, or delete queues that \
                 nothing uses",
                words(&error),
                super::Queue::all().count()
            )),
            Some(AMQPSoftError::PRECONDITIONFAILED) => Error::Fatal(format!(
                "`{name}` exists in RabbitMQ with other arguments than Leveret's, and was left untouched ({error}); \
                 give this crawl another --name, or delete it if nothing else uses it"
            )),
            _ => self.error(&error),
        })
    }

    pub(super) fn away(&self, cause: impl std::fmt::Display) -> Error {
        Error::Away(format!("RabbitMQ at {}: {cause}", self.0))
    }

    pub(super) fn silent(&self) -> Error {
        self.away("no answer in time")
    }

    pub(super) fn error(&self, error: &lapin::Error) -> Error {
        match soft_error(error) {
            Some(AMQPSoftError::ACCESSREFUSED) => Error::Fatal(format!(
                "RabbitMQ at {} refused access ({error}); give the user configure, write and read permissions",
                self.0
            )),
            _ if words(error).contains("consumers per channel") => Error::Fatal(format!(
                "RabbitMQ at {} allows too few consumers a channel ({error}); set consumer_max_per_channel to 10 or more",
                self.0
            )),
            _ => self.away(error),
        }
    }

    fn refusal(&self, uri: &AMQPUri, error: &lapin::Error) -> Error {
        let user = &uri.authority.userinfo.username;
        let cause = match error.kind() {
            ErrorKind::ProtocolError(refusal) => match refusal.kind() {
                AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => {
                    format!("refused the password of user `{user}`; correct it in AMQP_URL or --amqp-url")
                }
                AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) if words(error).contains("connection limit") => {
                    let cause = format!("its connection limit is reached ({})", words(error));
                    return self.away(cause + "; raise it, or run fewer workers, which take three each");
                }
                AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => format!(
                    "does not let user `{user}` into the virtual host `{}`; create it or grant access",
                    uri.vhost
                ),
                _ => return self.away(error),
            },
            ErrorKind::IOError(io) => match find_cause::<rustls::Error>(&**io) {
                Some(tls @ rustls::Error::InvalidCertificate(_)) => {
                    format!("has a certificate that is not trusted ({tls}); name its authority with --services-ca")
                }
                Some(tls) if wants_certificate(tls) => format!("{WANTS_CERTIFICATE} ({tls})"),
                _ => return self.away(io),
            },
            _ => return self.away(error),
        };
        Error::Fatal(format!("RabbitMQ at {} {cause}", self.0))
    }
}
