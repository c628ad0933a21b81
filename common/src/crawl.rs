//! One crawl's RabbitMQ and Redis.

use std::sync::Arc;
use std::time::Duration;

use url::Url;

use crate::broker::Broker;
use crate::fingerprint::Fingerprint;
use crate::retry::Patience;
use crate::settings::Global;
use crate::store::Store;
use crate::task::Task;
use crate::tls::ServiceTls;

#[derive(Clone, Debug)]
pub struct Endpoints {
    pub amqp_url: String,
    pub redis_url: String,
}

impl Default for Endpoints {
    /// The standard ports on this machine.
    fn default() -> Self {
        Self { amqp_url: "amqp://guest:guest@localhost:5672/%2f".into(), redis_url: "redis://localhost:6379".into() }
    }
}

/// Making one connects to nothing: each part connects when it is first used.
#[derive(Clone)]
pub struct Crawl {
    pub broker: Broker,
    pub store: Store,
    /// Empty for the default crawl.
    pub name: Arc<str>,
    pub ignored_params: Arc<[String]>,
    pub settle_time: Duration,
}

impl Crawl {
    pub fn new(endpoints: &Endpoints, global: &Global) -> anyhow::Result<Self> {
        crate::tls::install_crypto();
        let name = global.name.as_deref().unwrap_or_default();
        let tls = ServiceTls::read(
            global.services_ca.as_deref(),
            global.services_cert.as_deref(),
            global.services_key.as_deref(),
        )?;
        Ok(Self {
            broker: Broker::new(&endpoints.amqp_url, name, tls.clone())?,
            store: Store::new(&endpoints.redis_url, name, tls)?,
            name: name.into(),
            ignored_params: global.ignore_param.as_slice().into(),
            settle_time: global.settle_time,
        })
    }

    /// The same crawl, for work that outlasts any outage.
    pub fn patient(&self) -> Self {
        let (mut broker, mut store) = (self.broker.clone(), self.store.clone());
        (broker.patience, store.patience) = (Patience::Forever, Patience::Forever);
        Self { broker, store, ..self.clone() }
    }

    pub fn fingerprint(&self, task: &Task, url: &Url) -> Fingerprint {
        task.fingerprint(url, &self.ignored_params)
    }
}
