//! Runs long computations off the threads that do I/O, so that they delay no heartbeat and no request.

use std::sync::LazyLock;

use tokio::sync::Semaphore;

static FREE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Waits for a core, and has another thread take over this one's I/O meanwhile.
pub(crate) async fn run<T>(work: impl FnOnce() -> T) -> T {
    let _core = FREE_CORES.acquire().await;
    tokio::task::block_in_place(work)
}

/// Short work is done at once, since the change of threads would cost about as much.
pub(crate) async fn run_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { run(work).await } else { work() }
}
