//! Gives seeds the `render` that the settings mean for them. It decides whether `#/a` and `#/b` are two tasks.

use anyhow::Result;
use leveret_common::ByHost;
use leveret_common::settings::{SettingsFile, values};
use leveret_common::task::{Render, Task, host_of, route_of};
use leveret_fetch::SiteOptions;
use serde::Deserialize;
use url::Url;

pub(super) struct Rendering {
    usual: Render,
    hosts: ByHost<Render>,
    has_rules: bool,
}

/// Only these keys are read, so that a producer needs none of the tables' passwords.
#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    hosts: ByHost<toml::Value>,
    render: Option<toml::Value>,
}

impl Rendering {
    pub(super) fn new(site: &SiteOptions, file: &SettingsFile) -> Result<Self> {
        let Document { hosts, render } = file.read()?;
        let of_table = |(name, table): (String, toml::Value)| {
            Some((values::host(&name).ok()?, table.get("render")?.clone().try_into().ok()?))
        };
        Ok(Self {
            usual: site.render,
            hosts: hosts.into_iter().filter_map(of_table).collect(),
            has_rules: render.is_some_and(|render| render.is_array()),
        })
    }

    pub(super) fn apply(&self, task: &mut Task, url: &Url) {
        let mode = self.hosts.of(host_of(url)).copied().unwrap_or(self.usual);
        let is_route = route_of(url).is_some() && (mode.is_on() || self.has_rules);
        task.render = task.render.or(if is_route {
            Some(Render::Always)
        } else {
            (self.usual.is_on() && mode.is_on()).then_some(mode)
        });
    }
}
