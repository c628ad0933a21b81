//! The `leveret` command.

/// The system's allocator holds on to freed pages and contends between threads, and a worker frees all day.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    leveret::run()
}
