//! The rules, and what they take from a page: its links, its items and its main content. It needs no broker and no
//! network, and does no I/O.
//!
//! [`rules`] reads and checks the tables of the settings file, and [`page`] applies them to a response's bytes.

pub mod page;
pub mod rules;
#[cfg(test)]
mod shared_data;
