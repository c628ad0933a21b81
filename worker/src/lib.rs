//! Leveret's worker: one task, from delivery to verdict.
