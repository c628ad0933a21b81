//! SIGTERM and Ctrl-C.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// The first signal cancels the token, so that work in flight can finish. The second ends the process.
pub(crate) fn watch(token: CancellationToken) -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let first = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if first.is_cancelled() {
                warn!(reason = %"signal", "exiting now; tasks in flight go back to their queue");
                std::process::exit(1);
            }
            info!("finishing what is in flight; a second signal exits now");
            first.cancel();
        }
    });
    Ok(token)
}
