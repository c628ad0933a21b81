//! Reads the body of an answer within its size cap, and forgives the ends that browsers forgive.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use http::Version;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use leveret_common::tls::find_cause;

use super::{Failed, within};
use crate::errors::FetchError;
use crate::response::{Cap, Response, too_large};
use crate::spool::Spool;

/// The body of an error or a redirect is read this far, to keep its connection and for the WARC.
const ERROR_BODY: u64 = 256 * 1024;

/// `silence` is how long the server may send nothing, if that has a limit of its own.
pub(super) async fn read(
    mut answer: reqwest::Response,
    cap: Cap,
    silence: Option<Duration>,
) -> Result<Response, Failed> {
    let is_success = answer.status().is_success();
    let cap = if is_success { cap } else { Cap::Cut(ERROR_BODY) };
    let (Cap::Refuse(limit) | Cap::Cut(limit), stated) = (cap, answer.content_length().unwrap_or(0));
    if matches!(cap, Cap::Refuse(_)) && stated > limit {
        return Err(FetchError::from(too_large(limit)).into());
    }
    let mut response =
        Response::new(answer.status().as_u16(), std::mem::take(answer.headers_mut()), Spool::expecting(stated));
    // Some servers state the length that the body had before they compressed it.
    let is_whole = |response: &Response| matches!(response.decoded(cap), Ok(Some(decoded)) if decoded.len() == stated);
    while response.cut_by.is_none() {
        match within(silence, answer.chunk()).await? {
            Ok(None) => break,
            Ok(Some(chunk)) => {
                response.body.write_all(&chunk).map_err(FetchError::spool)?;
                // gzip ends with that length. The server may keep the connection open, so there is no other sign.
                let is_short = response.body.len() < stated && response.headers.contains_key(CONTENT_ENCODING);
                if is_short && chunk.ends_with(&(stated as u32).to_le_bytes()) && is_whole(&response) {
                    break;
                }
            }
            Err(error) if is_sloppy_end(&response, answer.version(), &error) || is_whole(&response) => break,
            Err(error) if is_success => return Err(error.into()),
            // The status is the answer, whatever became of its body.
            Err(_) => response.cut_by = Some("disconnect"),
        }
        response.cut_by = response.cut_by.or((response.body.len() > limit).then_some("length"));
    }
    if response.cut_by.is_some() && matches!(cap, Cap::Refuse(_)) {
        return Err(FetchError::from(too_large(limit)).into());
    }
    Ok(response)
}

/// A body with no length ends when its connection does. Many servers leave out TLS's goodbye before that.
fn is_sloppy_end(response: &Response, version: Version, error: &reqwest::Error) -> bool {
    let has_length = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers.contains_key(name));
    !has_length
        && version < Version::HTTP_2
        && find_cause::<std::io::Error>(error).is_some_and(|error| error.kind() == ErrorKind::UnexpectedEof)
}
