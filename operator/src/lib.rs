//! What people look at and steer a Leveret crawl with.
