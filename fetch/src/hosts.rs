//! The `[hosts."NAME"]` tables of the settings file.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use http::header::HeaderMap;
use leveret_common::ByHost;
use leveret_common::settings::{SettingsFile, values};
use leveret_common::store::HostLimits;
use leveret_common::task::Render;
use leveret_common::tls::Identity;
use serde::Deserialize;
use toml::Spanned;

use crate::headers::header;
use crate::login::{Login, LoginTable};
use crate::wire::Routes;

const KEYS: [&str; 10] =
    ["rate", "concurrency", "headers", "cookies", "proxy", "login", "address", "client_cert", "client_key", "render"];
const LOGIN_KEYS: [&str; 10] =
    ["url", "form", "fields", "json", "token", "basic", "logged_out", "logout", "render", "submit"];

/// Each has only the tables that set it, so an exact name's table falls back on a wildcard's key by key.
#[derive(Default)]
pub struct HostTables {
    pub limits: ByHost<HostLimits>,
    pub render: ByHost<Render>,
    pub(crate) logins: ByHost<Login>,
    pub(crate) routes: Routes,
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
    login: Option<LoginTable>,
    address: Option<Addresses>,
    client_cert: Option<String>,
    client_key: Option<String>,
    render: Option<Render>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`cookies` must be a table of strings, or one string such as \"a=1; b=2\"")]
enum Cookies {
    Line(String),
    Table(BTreeMap<String, String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`address` must be an IP address in quotes, or a list of them")]
enum Addresses {
    One(IpAddr),
    Several(Vec<IpAddr>),
}

impl HostTables {
    pub fn load(file: &SettingsFile) -> Result<Self> {
        let hint =
            |error: anyhow::Error| anyhow::anyhow!("{error} A host's name needs quotes: [hosts.\"shop.example\"]");
        file.check_keys(&["hosts", "*"], &KEYS).map_err(hint)?;
        file.check_keys(&["hosts", "*", "login"], &LOGIN_KEYS)?;
        file.check_keys(&["hosts", "*", "login", "logged_out"], &["url", "status", "select"])?;
        let mut tables = Self::default();
        for (name, table) in file.read::<Document>()?.hosts {
            let in_table = |cause: String| file.error_at(name.span(), cause);
            let host = values::host(name.get_ref()).map_err(in_table)?;
            if host.strip_prefix("*.").unwrap_or(&host).contains('*') || host.starts_with('.') {
                return Err(in_table(
                    "a host's table takes a name, or `*.` and a name for all of its subdomains".to_owned(),
                ));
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
                values::expand(value.get_ref())
                    .and_then(|value| header(&name, &value))
                    .map_err(|cause| file.error_at(value.span(), cause))
            });
            let headers: HeaderMap = headers.collect::<Result<_>>()?;
            tables.routes.headers.extend((!headers.is_empty()).then(|| (host.clone(), headers)));
            let expanded = |text: Option<String>| text.as_deref().map(values::expand).transpose().map_err(in_table);
            tables.routes.proxies.extend(expanded(table.proxy)?.map(|proxy| (host.clone(), proxy)));
            tables.render.extend(table.render.map(|render| (host.clone(), render)));
            if let Some(login) = table.login {
                tables.logins.insert(host.clone(), Login::new(login).map_err(in_table)?);
            }
            tables.routes.addresses.extend(table.address.map(|addresses| match addresses {
                Addresses::One(address) => (host.clone(), vec![address]),
                Addresses::Several(addresses) => (host.clone(), addresses),
            }));
            match (expanded(table.client_cert)?.map(PathBuf::from), expanded(table.client_key)?.map(PathBuf::from)) {
                (Some(cert), key) => {
                    let identity =
                        Identity::read(&cert, key.as_deref()).map_err(|error| in_table(format!("{error:#}")))?;
                    tables.routes.identities.insert(host.clone(), identity);
                }
                (None, Some(_)) => return Err(in_table("`client_key` needs a `client_cert`".to_owned())),
                (None, None) => {}
            }
            if table.rate.is_some() || table.concurrency.is_some() {
                let limits = HostLimits { rate: table.rate.map(Spanned::into_inner), concurrency: table.concurrency };
                tables.limits.insert(host, limits);
            }
        }
        Ok(tables)
    }
}
