//! Everything that brings tasks into a Leveret crawl.
//!
//! - `enqueue`: from `seeds` (files and arguments) or a `sitemap`, to confirmed tasks.
//! - `feed`: from a key that other programs fill for scrapy-redis.
//! - `beat`: on a schedule.

mod beat;
mod drain;
mod enqueue;
mod feed;
mod recrawl;
mod seeds;
mod sitemap;
mod spider;
mod tick;

pub use beat::Schedule;
pub use drain::Fed;
pub use enqueue::{Enqueue, EnqueueOptions, Enqueued};
pub use feed::{FeedOptions, feed};
pub use recrawl::{Recrawl, RecrawlOptions};
pub use spider::{SpiderFeed, start_of_spider};
