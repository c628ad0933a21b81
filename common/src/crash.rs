//! Crash points: places between two steps where a test can end the process. Other builds compile them away.

/// Whether `LEVERET_CRASH_AT` names `point`, alone or as `POINT=TEXT` with `TEXT` somewhere in `subject`.
#[inline]
fn is_set(point: &str, subject: &str) -> bool {
    static SETTING: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("LEVERET_CRASH_AT").unwrap_or_default());
    cfg!(feature = "crash-points")
        && SETTING.split(',').any(|setting| {
            let (name, text) = setting.split_once('=').unwrap_or((setting, ""));
            name == point && subject.contains(text)
        })
}

/// Dies as `kill -9` would have it, if a test asked for that here.
#[inline]
pub fn point(point: &str, subject: &str) {
    if is_set(point, subject) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
        std::process::abort();
    }
}
