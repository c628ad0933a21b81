//! Under `--limit-by`, finds the gate that a host shares with others.

use std::sync::Arc;

use leveret_common::store::LimitBy;
use leveret_common::task::host_of;
use leveret_fetch::site_of;
use quick_cache::sync::Cache;
use url::Url;

use super::Visitor;

const HOSTS: usize = 20_000;

/// By all that a group depends on, and by the run, which Redis keeps them under.
pub(crate) struct Groups(Cache<String, Arc<str>>);

impl Groups {
    pub(crate) fn new() -> Self {
        Self(Cache::new(HOSTS))
    }
}

impl Visitor {
    /// A table that sets limits is a group of its own, so that those limits hold whatever else the host shares.
    pub(super) async fn group_of(&self, url: &Url) -> Option<Arc<str>> {
        let host = host_of(url);
        let (by, table) = {
            let limits = self.control.limits.borrow();
            (
                limits.by.filter(|_| limits.are_shared() && url.has_host())?,
                limits.hosts.all_of(host).next().map(|(name, _)| name.clone()),
            )
        };
        let find = async {
            let group = match (&table, url.domain()) {
                (Some(table), _) => table.clone(),
                (None, Some(_)) if by == LimitBy::Ip => self.fetcher.address_of(host).await.ok_or(())?.to_string(),
                (None, _) => site_of(host).trim_matches(['[', ']']).to_owned(),
            };
            self.stats.run.group(host, &group);
            Ok::<_, ()>(group.into())
        };
        let key = format!("{host} {by:?} {table:?} {}", self.control.orders.borrow().run.0);
        // A name that does not resolve fails by itself, at its own gate.
        Box::pin(self.groups.0.get_or_insert_async(&key, find)).await.ok()
    }
}
