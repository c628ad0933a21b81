//! One request and its answer on one connection.
//!
//! HTTP/1.1 is spoken in the task that asks, and its buffers last only as long as the exchange. So an idle connection
//! is no more than its stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};

use http::response::Parts;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;

use super::connect::{Connection, Stream};
use super::message::{Body, Message};

const MOST_HEADERS: usize = 500;

pub(super) struct Exchange {
    pub head: Parts,
    body: Incoming,
    http1: Option<Box<Http1>>,
}

pub(super) struct Unanswered {
    pub error: hyper::Error,
    /// The connection ended before any of the request was written.
    pub is_unsent: bool,
}

impl From<TrySendError<Message>> for Unanswered {
    fn from(mut error: TrySendError<Message>) -> Self {
        Self { is_unsent: error.take_message().is_some(), error: error.into_error() }
    }
}

/// It is dropped when the connection has ended, which tells all that still waits for it.
struct Http1 {
    sender: http1::SendRequest<Body>,
    connection: http1::Connection<TokioIo<Stream>, Body>,
}

/// Waits for `work`, and does the connection's reading and writing meanwhile.
async fn drive<T>(http1: &mut Option<Box<Http1>>, mut work: impl Future<Output = T> + Unpin) -> T {
    poll_fn(|context| {
        http1.take_if(|http1| Pin::new(&mut http1.connection).poll(context).is_ready());
        Pin::new(&mut work).poll(context)
    })
    .await
}

/// With what browsers forgive.
async fn start_http1(stream: Stream) -> hyper::Result<Box<Http1>> {
    let (sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_headers(MOST_HEADERS)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await?;
    Ok(Box::new(Http1 { sender, connection }))
}

impl Exchange {
    /// Ends when the head of the answer is there.
    pub(super) async fn start(connection: Connection, message: Message) -> Result<Self, Unanswered> {
        let (answer, http1) = match connection {
            Connection::Shared(mut sender) => (sender.try_send_request(message).await?, None),
            Connection::Own(stream) => {
                let mut started = start_http1(stream).await.map_err(|error| Unanswered { error, is_unsent: true })?;
                let (answer, mut http1) = (pin!(started.sender.try_send_request(message)), Some(started));
                (drive(&mut http1, answer).await?, http1)
            }
        };
        let (head, body) = answer.into_parts();
        Ok(Self { head, body, http1 })
    }

    /// The length of the body, if the answer states that.
    pub(super) fn expected(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// The next piece of the body.
    pub(super) async fn chunk(&mut self) -> hyper::Result<Option<Bytes>> {
        // Trailers count as an empty piece.
        Ok(drive(&mut self.http1, self.body.frame())
            .await
            .transpose()?
            .map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Its stream, if the whole answer has been read and another request may follow.
    pub(super) fn into_idle(self) -> Option<Stream> {
        let parts = self.http1.filter(|http1| http1.sender.is_ready())?.connection.into_parts();
        parts.read_buf.is_empty().then(|| parts.io.into_inner())
    }
}
