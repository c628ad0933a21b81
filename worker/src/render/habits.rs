//! What `--render auto` has learned of each part of a site.

use quick_cache::sync::Cache;
use url::Url;

const PARTS: usize = 10_000;
/// So many pages in a row make a habit, and one page in so many is then still looked at.
const STREAK: u32 = 10;

#[derive(Clone, Copy, Default)]
struct Habit {
    /// Pages in a row that lacked their content, and that rendering then did not change.
    lacking: u32,
    unchanged: u32,
    has_helped: bool,
    /// Pages that the habit has been asked about.
    asked: u32,
}

pub(super) struct Habits(Cache<String, Habit>);

/// The host, the first folder without its digits, and how deep the page lies.
fn part_of(url: &Url) -> String {
    let folder =
        url.path()[1..].split_once('/').map_or("", |(first, _)| first).replace(|c: char| c.is_ascii_digit(), "");
    format!("{} {folder:.50} {}", url.host_str().unwrap_or_default(), url.path().matches('/').count())
}

impl Habits {
    pub(super) fn new() -> Self {
        Self(Cache::new(PARTS))
    }

    fn change<T>(&self, url: &Url, change: impl FnOnce(&mut Habit) -> T) -> T {
        let part = part_of(url);
        let mut habit = self.0.get(&part).unwrap_or_default();
        let result = change(&mut habit);
        self.0.insert(part, habit);
        result
    }

    /// Then a worker without a browser would only fetch the page for nothing.
    pub(super) fn always_needs_it(&self, url: &Url) -> bool {
        self.change(url, |habit| habit.lacking >= STREAK && habit.holds())
    }

    /// A page that lacks its content is worth rendering, unless that has never changed one like it.
    pub(super) fn is_worth_it(&self, url: &Url, is_lacking: bool) -> bool {
        self.change(url, |habit| {
            habit.lacking = if is_lacking { habit.lacking.saturating_add(1) } else { 0 };
            is_lacking && (habit.has_helped || habit.unchanged < STREAK || !habit.holds())
        })
    }

    pub(super) fn note_rendering(&self, url: &Url, has_helped: bool) {
        self.change(url, |habit| {
            (habit.has_helped, habit.unchanged) = (habit.has_helped || has_helped, habit.unchanged.saturating_add(1))
        });
    }
}

impl Habit {
    fn holds(&mut self) -> bool {
        self.asked = self.asked.wrapping_add(1);
        !self.asked.is_multiple_of(STREAK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(habits: &Habits, folder: &str, helps: bool) -> usize {
        let urls = (0..110).map(|page| Url::parse(&format!("http://a.example/{folder}/{page}")).unwrap());
        urls.filter(|url| habits.is_worth_it(url, true)).inspect(|url| habits.note_rendering(url, helps)).count()
    }

    #[test]
    fn it_stops_rendering_only_where_that_has_never_helped_and_keeps_looking() {
        let habits = Habits::new();
        assert_eq!(rendered(&habits, "static", false), 20);
        assert_eq!(rendered(&habits, "app", true), 110);
        assert_eq!(rendered(&habits, "app", false), 110);
        assert_eq!(rendered(&habits, "static", true), 101);
    }

    #[test]
    fn one_whole_page_ends_the_habit_of_leaving_pages_to_others() {
        let (habits, url) = (Habits::new(), Url::parse("http://a.example/app/1").unwrap());
        rendered(&habits, "app", true);
        assert_eq!((0..100).filter(|_| habits.always_needs_it(&url)).count(), 90);
        habits.is_worth_it(&url, false);
        assert!(!habits.always_needs_it(&url));
    }
}
