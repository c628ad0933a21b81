//! The fleet's cookie jar: for each site a hash of fields, with a version that changes whenever one of them does.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::Store;
use super::script::script;
use crate::Result;

#[derive(Default, Serialize)]
pub struct CookieChange {
    /// Nothing is changed unless this field has this value, or is missing where that is empty.
    pub only_if: Option<(String, String)>,
    pub set: BTreeMap<String, String>,
    pub remove: Vec<String>,
}

impl Store {
    /// The version and the fields, unless the version is still `known`. A site with no fields has an empty version.
    pub async fn of_site(&self, site: &str, known: &str) -> Result<Option<(String, BTreeMap<String, String>)>> {
        let key = self.key(&format!("jar:{site}")).await?;
        if self.query::<Option<String>>(redis::cmd("HGET").arg(&key).arg("version")).await?.unwrap_or_default() == known
        {
            return Ok(None);
        }
        let mut fields: BTreeMap<String, String> = self.query(redis::cmd("HGETALL").arg(&key)).await?;
        Ok(Some((fields.remove("version").unwrap_or_default(), fields)))
    }

    pub async fn change_cookies(&self, site: &str, change: &CookieChange) -> Result<()> {
        self.run(script!("change_cookies"), json!({ "site": site, "change": change, "version": crate::unique_name() }))
            .await
    }
}
