//! Estimates how often a page changes, and says when it is worth another visit.

use std::time::Duration;

/// A page is due once it has changed with this probability. A lower one finds more changes, with more requests.
const LIKELY: f64 = 0.25;
/// Older visits say little of how the page behaves now.
const VISITS: usize = 30;

/// When a page was fetched, in seconds, and a hash of what it held.
pub(super) type Sighting = (f64, u64);

/// `sightings` are in order. `lastmod` is when a sitemap says that the page last changed.
pub(super) fn is_due(sightings: &[Sighting], lastmod: Option<f64>, now: f64, [least, most]: [Duration; 2]) -> bool {
    let recent = &sightings[sightings.len().saturating_sub(VISITS + 1)..];
    let (Some((first, _)), Some((last, _))) = (recent.first(), recent.last()) else { return true };
    let age = now - last;
    if age < least.as_secs_f64() || age >= most.as_secs_f64() {
        return age >= least.as_secs_f64();
    }
    if let Some(lastmod) = lastmod {
        return lastmod > *last;
    }
    let (visits, changes) =
        (recent.len() as f64 - 1.0, recent.windows(2).filter(|pair| pair[0].1 != pair[1].1).count() as f64);
    // A visit sees several changes as one, which the logarithm allows for. The half keeps a page that has never
    // been seen to change, or always, from a rate of zero or of infinity.
    let rate = -((visits - changes + 0.5) / (visits + 1.0)).ln() * visits / (last - first);
    visits == 0.0 || 1.0 - (-rate * age).exp() >= LIKELY
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: f64 = 86_400.0;
    const BOUNDS: [Duration; 2] = [Duration::from_secs(3600), Duration::from_secs(30 * 86_400)];

    /// Over a year of nights, of what a full recrawl finds and asks: the shares for pages with these days between changes.
    fn simulate(mut days_between: impl FnMut(&mut fastrand::Rng) -> f64) -> (f64, f64) {
        let (mut random, mut counts) = (fastrand::Rng::with_seed(1), [0.0; 4]);
        for _ in 0..2000 {
            let (chance, mut version, mut seen) = (1.0 - (-1.0 / days_between(&mut random)).exp(), 0, vec![(0.0, 0)]);
            for night in (1..=365).map(|night| f64::from(night) * DAY) {
                let has_changed = random.f64() < chance;
                version += u64::from(has_changed);
                let is_visited = is_due(&seen, None, night, BOUNDS);
                let is_found = is_visited && seen[seen.len() - 1].1 != version;
                seen.extend(is_visited.then_some((night, version)));
                counts
                    .iter_mut()
                    .zip([is_found, has_changed, is_visited, true])
                    .for_each(|(count, is)| *count += f64::from(is));
            }
        }
        (counts[0] / counts[1], counts[2] / counts[3])
    }

    #[test]
    fn it_finds_nine_in_ten_changes_with_a_third_of_the_requests() {
        let (found, asked) = simulate(|random| match random.u8(..100) {
            ..5 => 1.0 / 24.0,
            5..15 => 1.0,
            15..35 => 7.0,
            35..65 => 30.0,
            _ => 365.0,
        });
        println!("mostly slow pages: found {found:.3}, asked {asked:.3}");
        assert!(found >= 0.9 && asked <= 1.0 / 3.0, "{found} {asked}");
    }

    #[test]
    fn where_a_third_of_the_pages_change_daily_it_asks_more_and_misses_no_more() {
        let (found, asked) = simulate(|random| 8760f64.powf(random.f64()) / 24.0);
        println!("rates spread evenly: found {found:.3}, asked {asked:.3}");
        assert!(found >= 0.95 && asked <= 0.6, "{found} {asked}");
    }

    #[test]
    fn the_bounds_beat_a_sitemap_and_that_beats_the_estimate() {
        let (always, never) = ([(0.0, 0), (DAY, 1), (2.0 * DAY, 2)], [(0.0, 0), (99.0 * DAY, 0)]);
        assert!(is_due(&always, None, 3.0 * DAY, BOUNDS) && !is_due(&always, Some(DAY), 3.0 * DAY, BOUNDS));
        assert!(!is_due(&never, None, 100.0 * DAY, BOUNDS) && is_due(&never, Some(99.5 * DAY), 100.0 * DAY, BOUNDS));
        assert!(
            !is_due(&always, Some(9.0 * DAY), 2.01 * DAY, BOUNDS) && is_due(&never, Some(0.0), 130.0 * DAY, BOUNDS)
        );
    }
}
