//! The fleet's copy of each robots.txt.

use std::time::Duration;

use super::Store;
use crate::Result;

const ROBOTS_TIME: u64 = 86_400;

impl Store {
    /// The fleet's copy of an origin's robots.txt rules, and how long it is still good for.
    pub async fn robots(&self, origin: &str) -> Result<Option<(Vec<u8>, Duration)>> {
        let key = self.key(&format!("robots:{origin}")).await?;
        let (rules, left): (Option<Vec<u8>>, i64) = self.pipeline(redis::pipe().get(&key).pttl(&key)).await?;
        Ok(rules.map(|rules| (rules, Duration::from_millis(left.unsigned_abs()))))
    }

    /// Returns how long the rules are good for.
    pub async fn keep_robots(&self, origin: &str, rules: &[u8]) -> Result<Duration> {
        let [key, lock] =
            [self.key(&format!("robots:{origin}")).await?, self.key(&format!("robots-lock:{origin}")).await?];
        self.pipeline::<()>(redis::pipe().set_ex(key, rules, ROBOTS_TIME).del(lock)).await?;
        Ok(Duration::from_secs(ROBOTS_TIME))
    }

    /// For a copy that cannot be read, so that it is fetched again.
    pub async fn drop_robots(&self, origin: &str) -> Result<()> {
        let key = self.key(&format!("robots:{origin}")).await?;
        self.query(redis::cmd("DEL").arg(key)).await
    }
}
