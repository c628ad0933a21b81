//! Everything that brings tasks into a Leveret crawl.
