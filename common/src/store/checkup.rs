//! Examines the Redis server: briefly before any work, and fully for `doctor`.

use redis::InfoDict;
use tracing::warn;

use super::Store;
use super::script::script;
use crate::checkup::{Finding, Level};
use crate::retry::{Service, patiently};
use crate::{Error, Result};

impl Store {
    /// `None` from a server that hides it, which is taken on trust.
    async fn info(&self) -> Result<Option<InfoDict>> {
        let info = |mut redis| async move {
            match redis::cmd("INFO").query_async::<InfoDict>(&mut redis).await {
                Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => Ok(None),
                info => info.map(Some),
            }
        };
        patiently(Service::Redis, self.patience, || self.connector.call(info)).await
    }

    /// Refuses a Redis that is too old, and warns of one that drops keys when it is full.
    pub async fn check_server(&self) -> Result<()> {
        let Some(info) = self.info().await? else { return Ok(()) };
        version(&info)?;
        eviction(&info).unwrap_or_else(|cause| {
            warn!("{cause}");
            ""
        });
        Ok(())
    }

    /// `holds_results` says that `--output` is a key of this Redis.
    pub async fn checkup(&self, holds_results: bool) -> Vec<Finding> {
        let info = match self.info().await {
            Ok(info) => info,
            Err(error) => return vec![Finding::of("Redis", Err::<&str, _>(error))],
        };
        let permitted = async {
            self.survey().await?;
            self.run::<()>(script!("checkup"), ()).await.map(|()| "this user may run Leveret's scripts, and write")
        };
        let mut findings = vec![Finding::of("Redis's permissions", permitted.await)];
        let Some(info) = info else {
            let detail = "INFO is hidden, so check by hand for 7.0 or later, noeviction and appendonly";
            return findings.into_iter().chain([Finding::new("Redis's settings", Level::Warning, detail)]).collect();
        };
        findings
            .extend([Finding::of("Redis's version", version(&info)), Finding::of("Redis's eviction", eviction(&info))]);
        let (level, detail) = match (info.get::<u8>("aof_enabled") == Some(1), holds_results) {
            (true, _) => (Level::Ok, "appendonly is on"),
            (false, true) => (Level::Error, "appendonly is off, so a restart loses the results; set appendonly yes"),
            (false, false) => {
                (Level::Warning, "appendonly is off, so after a restart pages are fetched again; set appendonly yes")
            }
        };
        findings.push(Finding::new("Redis's persistence", level, detail));
        findings
    }
}

fn version(info: &InfoDict) -> Result<String> {
    let version: String = info.get("redis_version").unwrap_or_default();
    if version.split('.').next().and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major < 7) {
        return Err(Error::Fatal(format!("Redis is version {version}, and Leveret needs 7.0 or later; upgrade it")));
    }
    Ok(version)
}

fn eviction(info: &InfoDict) -> Result<&'static str, String> {
    let Some(policy) = info.get::<String>("maxmemory_policy").filter(|policy| policy != "noeviction") else {
        return Ok("it evicts no keys");
    };
    Err(format!(
        "Redis evicts keys when it is full (maxmemory-policy {policy}), so pages may be fetched again and host limits \
         may slip; set maxmemory-policy to noeviction"
    ))
}
