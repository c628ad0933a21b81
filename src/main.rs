//! The `leveret` command.

/// The system's allocator holds on to freed pages and contends between threads, and a worker frees all day.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` of mimalloc.h, in milliseconds. At its default of a second, a worker that opens and closes
/// connections all the time keeps far more memory than it uses.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

fn main() -> std::process::ExitCode {
    // SAFETY: it stores one number, and no other thread has started.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 10) };
    leveret::run()
}
