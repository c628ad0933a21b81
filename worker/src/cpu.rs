//! Runs long computations off the threads that do I/O, so that they delay no heartbeat and no request.

use std::sync::LazyLock;

use tokio::sync::Semaphore;

static FREE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) async fn core() -> impl Drop {
    FREE_CORES.acquire().await.expect("it is never closed")
}

/// Waits for a core, and has another thread take over this one's I/O meanwhile.
pub(crate) async fn run<T>(work: impl FnOnce() -> T) -> T {
    let _core = core().await;
    tokio::task::block_in_place(work)
}

/// For work that makes a page larger. Only one waits for a core at a time, so that the pages which are large already
/// are finished first, and the rest wait while they are small.
pub(crate) async fn run_last<T>(work: impl FnOnce() -> T) -> T {
    static NEXT: Semaphore = Semaphore::const_new(1);
    let next = NEXT.acquire().await;
    let _core = core().await;
    drop(next);
    tokio::task::block_in_place(work)
}

/// Short work is done at once, since the change of threads would cost about as much.
pub(crate) async fn run_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { run(work).await } else { work() }
}
