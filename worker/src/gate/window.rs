//! How much of `--concurrency` a worker uses. Where reading pages is what takes the time, further requests would only
//! wait in memory.

/// For each core: the fewest requests in flight, and the pages that may wait for it before those become fewer.
const FEWEST: usize = 16;
const WAITING: usize = 4;

pub(super) struct Window {
    pub size: usize,
    fewest: usize,
    most: usize,
    cores: usize,
}

impl Window {
    /// A worker whose pages are little work always uses all.
    pub(super) fn new(concurrency: usize, cores: usize, is_heavy: bool) -> Self {
        let fewest = if is_heavy { concurrency.min(FEWEST * cores) } else { concurrency };
        Self { size: fewest, fewest, most: concurrency, cores }
    }

    pub(super) fn expect_heavy_pages(&mut self) {
        self.fewest = self.most.min(FEWEST * self.cores);
    }

    pub(super) fn withheld(&self) -> usize {
        self.most - self.size
    }

    /// Ten times a second, so that it can double in half a second.
    pub(super) fn adjust(&mut self, is_full: bool, waiting_for_cores: usize) {
        let step = self.size.div_ceil(6);
        if waiting_for_cores > WAITING * self.cores {
            self.size = self.fewest.max(self.size - step);
        } else if is_full {
            self.size = self.most.min(self.size + step);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_for_slow_sites_and_closes_for_busy_cores() {
        let (mut window, mut plain) = (Window::new(256, 2, true), Window::new(256, 2, false));
        for (is_full, waiting, size) in [(false, 0, 32), (true, 0, 256), (true, 9, 32)] {
            (0..20).for_each(|_| window.adjust(is_full, waiting));
            plain.adjust(is_full, waiting);
            assert_eq!((window.size, plain.withheld()), (size, 0));
        }
    }
}
