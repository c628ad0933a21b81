//! Runs long computations off the threads that do I/O, so that they delay no heartbeat and no request.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, LazyLock, Mutex, Once, PoisonError};

use leveret_common::Locked;
use tokio::sync::{Semaphore, oneshot};

type Work = Box<dyn FnOnce() + Send>;

/// What [`send`] has been given: first what is to be done soon, then the rest.
static WAITING: Mutex<[VecDeque<Work>; 2]> = Mutex::new([VecDeque::new(), VecDeque::new()]);
static ARRIVED: Condvar = Condvar::new();
static FREE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));

#[derive(Clone, Copy)]
pub(crate) enum When {
    Soon,
    /// For work that makes a page larger. Pages that are large already are finished first, and the rest wait small.
    Later,
}

pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// For work on every page. One thread for each core does it all, since the allocator keeps megabytes for each thread
/// that has built a tree.
pub(crate) async fn send<T: Send + 'static>(when: When, work: impl FnOnce() -> T + Send + 'static) -> T {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| (0..cores()).for_each(|_| drop(std::thread::spawn(serve))));
    let (done, result) = oneshot::channel();
    WAITING.locked()[when as usize].push_back(Box::new(move || {
        if !done.is_closed() {
            let _ = done.send(catch_unwind(AssertUnwindSafe(work)));
        }
    }));
    ARRIVED.notify_one();
    result.await.expect("the threads never end").unwrap_or_else(|panic| resume_unwind(panic))
}

/// How many pieces of work wait for those threads.
pub(crate) fn backlog() -> usize {
    WAITING.locked().iter().map(VecDeque::len).sum()
}

fn serve() {
    loop {
        let waiting = ARRIVED.wait_while(WAITING.locked(), |waiting| waiting.iter().all(VecDeque::is_empty));
        let next = waiting.unwrap_or_else(PoisonError::into_inner).iter_mut().find_map(VecDeque::pop_front);
        next.into_iter().for_each(|work| work());
    }
}

pub(crate) async fn core() -> impl Drop {
    FREE_CORES.acquire().await.expect("it is never closed")
}

/// For work that borrows. It waits for a core, and has another thread take over this one's I/O meanwhile.
pub(crate) async fn run<T>(work: impl FnOnce() -> T) -> T {
    let _core = core().await;
    tokio::task::block_in_place(work)
}

/// Short work is done at once, since the change of threads would cost about as much.
pub(crate) async fn run_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { run(work).await } else { work() }
}
