//! Reads what the workers have stored. Earlier results are the only memory that a crawl has of earlier runs.
//!
//! - `source` finds the files, and `scan` goes through their records. `warc` reads archives.
//! - `history` brings each page's records together, through `grouping`, so that memory never holds them all.
//! - `selection` picks one record of each page, and `rows` says how two sets of items differ.

mod bucket;
mod grouping;
mod history;
mod recorded;

mod rows;
mod scan;
mod selection;
mod source;
mod warc;

pub use bucket::Bucket;
pub use grouping::Grouping;
pub use history::{History, PageHistory};
pub use recorded::RecordedTask;
pub use rows::{Difference, differences, fields_that_differ};
pub use scan::{Ending, Head, Visit, scan};
pub use selection::{Outcomes, Selection};
pub use source::{Place, Sources};
pub use warc::{Archived, each_response};
