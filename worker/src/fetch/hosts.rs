//! The `[hosts."NAME"]` tables of the settings file.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use leveret_common::settings::{SettingsFile, values};
use leveret_common::store::HostLimits;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use toml::Spanned;

use super::headers::header;

#[derive(Default)]
pub(crate) struct HostTables {
    pub limits: BTreeMap<String, HostLimits>,
    pub headers: HashMap<String, HeaderMap>,
    pub proxies: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    hosts: BTreeMap<Spanned<String>, Table>,
}

#[derive(Deserialize)]
struct Table {
    rate: Option<Spanned<f64>>,
    concurrency: Option<u32>,
    #[serde(default)]
    headers: BTreeMap<String, Spanned<String>>,
    cookies: Option<Spanned<Cookies>>,
    proxy: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`cookies` must be a table of strings, or one string such as \"a=1; b=2\"")]
enum Cookies {
    Line(String),
    Table(BTreeMap<String, String>),
}

impl HostTables {
    pub(crate) fn load(file: &SettingsFile) -> Result<Self> {
        let hint =
            |error: anyhow::Error| anyhow::anyhow!("{error} A host's name needs quotes: [hosts.\"shop.example\"]");
        file.check_keys(&["hosts", "*"], &["rate", "concurrency", "headers", "cookies", "proxy"]).map_err(hint)?;
        let mut tables = Self::default();
        for (name, table) in file.read::<Document>()?.hosts {
            let host = values::host(name.get_ref()).map_err(|cause| file.error_at(name.span(), cause))?;
            if host.contains('*') || host.starts_with('.') {
                return Err(file.error_at(name.span(), "a host's table takes one exact name, with no wildcard"));
            }
            if let Some(rate) = table.rate.as_ref().filter(|rate| !values::is_rate(*rate.get_ref())) {
                return Err(file.error_at(rate.span(), "`rate` must be requests a second, or 0 for no limit"));
            }
            let cookies = table.cookies.map(|cookies| {
                let line = match cookies.get_ref() {
                    Cookies::Line(line) => line.clone(),
                    Cookies::Table(all) => {
                        all.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("; ")
                    }
                };
                ("cookie".to_owned(), Spanned::new(cookies.span(), line))
            });
            let headers = table.headers.into_iter().chain(cookies).map(|(name, value)| {
                header(&name, value.get_ref()).map_err(|cause| file.error_at(value.span(), cause))
            });
            tables.headers.insert(host.clone(), headers.collect::<Result<_>>()?);
            tables.proxies.extend(table.proxy.map(|proxy| (host.clone(), proxy)));
            if table.rate.is_some() || table.concurrency.is_some() {
                let limits = HostLimits { rate: table.rate.map(Spanned::into_inner), concurrency: table.concurrency };
                tables.limits.insert(host, limits);
            }
        }
        Ok(tables)
    }
}
