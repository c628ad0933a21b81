//! What `--render auto` has learned of each part of a site.

use quick_cache::sync::Cache;
use url::Url;

const PARTS: usize = 10_000;
/// So many pages in a row decide it, and one page in so many is then still looked at.
const STREAK: u32 = 10;

#[derive(Clone, Copy, Default)]
struct Streaks {
    /// Pages in a row that lacked their content, and that rendering then did not change.
    lacking: u32,
    unchanged: u32,
    has_helped: bool,
    /// Pages that have been decided so.
    asked: u32,
}

pub(super) struct RenderHistory(Cache<String, Streaks>);

/// The host, the first folder without its digits, and how deep the page lies.
fn part_of(url: &Url) -> String {
    let folder =
        url.path()[1..].split_once('/').map_or("", |(first, _)| first).replace(|c: char| c.is_ascii_digit(), "");
    format!("{} {folder:.50} {}", url.host_str().unwrap_or_default(), url.path().matches('/').count())
}

impl RenderHistory {
    pub(super) fn new() -> Self {
        Self(Cache::new(PARTS))
    }

    fn change<T>(&self, url: &Url, change: impl FnOnce(&mut Streaks) -> T) -> T {
        let part = part_of(url);
        let mut streaks = self.0.get(&part).unwrap_or_default();
        let result = change(&mut streaks);
        self.0.insert(part, streaks);
        result
    }

    /// Then a worker without a browser would only fetch the page for nothing.
    pub(super) fn always_needs_it(&self, url: &Url) -> bool {
        self.change(url, |streaks| streaks.lacking >= STREAK && streaks.holds())
    }

    /// A page that lacks its content is worth rendering, unless that has never changed one like it.
    pub(super) fn is_worth_it(&self, url: &Url, is_lacking: bool) -> bool {
        self.change(url, |streaks| {
            streaks.lacking = if is_lacking { streaks.lacking.saturating_add(1) } else { 0 };
            is_lacking && (streaks.has_helped || streaks.unchanged < STREAK || !streaks.holds())
        })
    }

    pub(super) fn note_rendering(&self, url: &Url, has_helped: bool) {
        self.change(url, |streaks| {
            (streaks.has_helped, streaks.unchanged) =
                (streaks.has_helped || has_helped, streaks.unchanged.saturating_add(1))
        });
    }
}

impl Streaks {
    fn holds(&mut self) -> bool {
        self.asked = self.asked.wrapping_add(1);
        !self.asked.is_multiple_of(STREAK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(history: &RenderHistory, folder: &str, helps: bool) -> usize {
        let urls = (0..110).map(|page| Url::parse(&format!("http://a.example/{folder}/{page}")).unwrap());
        urls.filter(|url| history.is_worth_it(url, true)).inspect(|url| history.note_rendering(url, helps)).count()
    }

    #[test]
    fn it_stops_rendering_only_where_that_has_never_helped_and_keeps_looking() {
        let history = RenderHistory::new();
        assert_eq!(rendered(&history, "static", false), 20);
        assert_eq!(rendered(&history, "app", true), 110);
        assert_eq!(rendered(&history, "app", false), 110);
        assert_eq!(rendered(&history, "static", true), 101);
    }

    #[test]
    fn one_whole_page_ends_the_habit_of_leaving_pages_to_others() {
        let (history, url) = (RenderHistory::new(), Url::parse("http://a.example/app/1").unwrap());
        rendered(&history, "app", true);
        assert_eq!((0..100).filter(|_| history.always_needs_it(&url)).count(), 90);
        history.is_worth_it(&url, false);
        assert!(!history.always_needs_it(&url));
    }
}
