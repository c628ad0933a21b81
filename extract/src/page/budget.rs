//! Bounds what the rules may take from one page.

use serde_json::Value;

/// About what a value costs beyond its text.
const VALUE_BYTES: usize = 96;

/// The bytes that the rules may still take from this page.
pub(super) struct Budget(Option<usize>);

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Some(bytes))
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn left(&self) -> usize {
        self.0.unwrap_or(0)
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0?.checked_sub(bytes + VALUE_BYTES);
        self.0.map(drop)
    }

    /// A copy of `value`, if what is left pays for its JSON.
    pub(super) fn copy(&mut self, value: &Value) -> Option<Value> {
        self.spend(value.to_string().len()).map(|()| value.clone())
    }
}
