//! See `examples/peer.rs`.
