//! Redis's copy of the operator's standing orders.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Store;
use super::script::script;
use crate::Result;
use crate::task::Run;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// Its kind, and after a colon whatever tells it from others of that kind.
    pub name: String,
    /// When it was given, on Redis's clock. Redis fills in a zero.
    pub(crate) version: u64,
    /// The run that it was given in.
    pub run: Run,
    /// Empty once it has been taken back.
    pub value: String,
}

impl Order {
    pub fn new(name: impl Into<String>, run: Run, value: impl Into<String>) -> Self {
        Self { name: name.into(), version: 0, run, value: value.into() }
    }
}

impl Store {
    /// Returns every order. `are_all` says that these are all that the broker has.
    pub(crate) async fn merge_orders(&self, orders: &[Order], are_all: bool) -> Result<Vec<Order>> {
        self.run(script!("orders", "merge_orders"; runs_when_full), json!({ "orders": orders, "are_all": are_all }))
            .await
    }
}
