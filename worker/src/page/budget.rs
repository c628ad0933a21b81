//! Bounds what the rules may take from one page.

/// Nested matches and spanning cells repeat text, so a small page could otherwise fill the memory.
pub(super) const MAX_EXTRACTED_MIB: usize = 128;
/// About what a value costs beyond its text.
const VALUE_BYTES: usize = 96;

/// The bytes that the rules may still take from this page.
pub(super) struct Budget(Option<usize>);

impl Budget {
    pub(super) fn new() -> Self {
        Self(Some(MAX_EXTRACTED_MIB << 20))
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0?.checked_sub(bytes + VALUE_BYTES);
        self.0.map(drop)
    }
}
