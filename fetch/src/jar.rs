//! The cookie jar. For each site it has the cookies, and the state of its logins. Redis holds these for the
//! fleet, and a worker asks before each request whether its copy is still current.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use http::header::SET_COOKIE;
use leveret_common::Result;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::store::{CookieChange, Hold, Store};
use quick_cache::sync::Cache;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::cookie::{Cookie, Cookies};
use crate::response::Response;

const CACHED_SITES: usize = 2048;
/// As in a browser. The oldest go first.
const COOKIES_A_SITE: usize = 180;
/// A cookie that comes again with an end that is later by less than this many seconds is not written again.
const SAME_END: u64 = 60;

pub(crate) struct Jar {
    store: Option<Store>,
    sites: Cache<String, Arc<SiteCookies>>,
    /// From `--cookies`. They lie under the sites, so a Redis that has lost its data starts from them again.
    first: HashMap<String, Cookies>,
    /// Another file starts another jar, or what a site has since replaced would hide its fresh cookies.
    label: String,
}

#[derive(Default)]
pub(crate) struct SiteCookies {
    version: String,
    /// As JSON. The names of cookies hold a `;`, and no others do.
    fields: BTreeMap<String, String>,
    pub cookies: Cookies,
}

impl SiteCookies {
    pub(crate) fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.fields.get(name)?).ok()
    }

    /// A change that is made only if the field `name` is then as it is here.
    pub(crate) fn if_unchanged(&self, name: &str) -> CookieChange {
        let only_if = Some((name.to_owned(), self.fields.get(name).cloned().unwrap_or_default()));
        CookieChange { only_if, ..CookieChange::default() }
    }
}

/// Takes the cookies out of a response, so that no record, archive or parser gets them.
pub(crate) fn take_cookies(response: &mut Response, url: &Url) -> Vec<Cookie> {
    let set =
        response.headers.get_all(SET_COOKIE).iter().filter_map(|line| Cookie::parse(line.as_bytes(), url)).collect();
    response.jarred = response.headers.get_all(SET_COOKIE).iter().cloned().collect();
    response.headers.remove(SET_COOKIE);
    set
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

impl Jar {
    pub(crate) fn new(first: Cookies) -> Self {
        let digest = Fingerprint::digest(&[json(&first.0).as_bytes()]).to_string();
        let label = if first.0.is_empty() { String::new() } else { format!(":{}", &digest[..8]) };
        Self { store: None, sites: Cache::new(CACHED_SITES), first: first.by_site(), label }
    }

    pub(crate) fn share(&mut self, store: Store) {
        self.store = Some(store);
    }

    /// Those of `--cookies` that belong to these sites.
    pub(crate) fn first<'s>(&self, sites: impl IntoIterator<Item = &'s str>) -> Cookies {
        sites
            .into_iter()
            .filter_map(|site| self.first.get(site))
            .flat_map(|cookies| cookies.0.values().cloned())
            .collect()
    }

    fn shelve(&self, site: &str, version: String, fields: BTreeMap<String, String>) -> Arc<SiteCookies> {
        let first = self.first([site]).0.into_values();
        let stored = fields
            .iter()
            .filter(|(name, _)| name.contains(';'))
            .filter_map(|(_, cookie)| serde_json::from_str(cookie).ok());
        let stored = Arc::new(SiteCookies { cookies: first.chain(stored).collect(), version, fields });
        self.sites.insert(site.to_owned(), stored.clone());
        stored
    }

    pub(crate) async fn of_site(&self, site: &str) -> Result<Arc<SiteCookies>> {
        let copy = self.sites.get(site).unwrap_or_else(|| self.shelve(site, String::new(), BTreeMap::new()));
        let Some(store) = &self.store else { return Ok(copy) };
        let newer = store.of_site(&format!("{site}{}", self.label), &copy.version).await?;
        Ok(newer.map_or(copy, |(version, fields)| self.shelve(site, version, fields)))
    }

    pub(crate) async fn change(&self, site: &str, change: CookieChange) -> Result<()> {
        match &self.store {
            _ if change.set.is_empty() && change.remove.is_empty() => {}
            Some(store) => store.change_cookies(&format!("{site}{}", self.label), &change).await?,
            None => {
                let mut fields = self.of_site(site).await?.fields.clone();
                fields.retain(|name, _| !change.remove.contains(name));
                fields.extend(change.set);
                self.shelve(site, String::new(), fields);
            }
        }
        Ok(())
    }

    /// Adds to `change` what it takes for `stored` to hold these cookies.
    pub(crate) fn put(
        &self,
        stored: &SiteCookies,
        cookies: impl IntoIterator<Item = Cookie>,
        change: &mut CookieChange,
    ) {
        let mut kept = stored.cookies.0.clone();
        for cookie in cookies {
            let (key, old) = (cookie.key(), stored.cookies.0.get(&cookie.key()));
            let cookie = Cookie { created: old.map_or(cookie.created, |old| old.created), ..cookie };
            let is_same = |old: &Cookie| {
                let ends_alike = old.expires.zip(cookie.expires).is_some_and(|(old, new)| {
                    old.abs_diff(new) < SAME_END
                        && new - leveret_common::clock::now().timestamp() > 10 * SAME_END as i64
                });
                *old == Cookie { expires: if ends_alike { old.expires } else { cookie.expires }, ..cookie.clone() }
            };
            if kept.get(&key).is_none_or(|old| !is_same(old)) {
                change.set.insert(key.clone(), json(&cookie));
                kept.insert(key, cookie);
            }
        }
        // One from the file must be hidden by an expired cookie, since it cannot be removed.
        let is_from_file = |key: &String, cookie: &Cookie| {
            self.first.get(crate::cookie::site_of(&cookie.domain)).is_some_and(|first| first.0.contains_key(key))
        };
        kept.retain(|key, cookie| !is_from_file(key, cookie));
        let (expired, mut live): (Vec<_>, Vec<_>) = kept.into_iter().partition(|(_, cookie)| cookie.has_expired());
        live.sort_by_key(|(_, cookie)| std::cmp::Reverse(cookie.created));
        for (key, _) in expired.into_iter().chain(live.into_iter().skip(COOKIES_A_SITE)) {
            change.set.remove(&key);
            change.remove.extend(stored.fields.contains_key(&key).then_some(key));
        }
    }

    /// `None` if another task has the lock. A process on its own needs no hold.
    pub(crate) async fn try_lock(&self, name: &str) -> Result<Option<Option<Hold>>> {
        match &self.store {
            Some(store) => Ok(store.try_lock(name).await?.map(Some)),
            None => Ok(Some(None)),
        }
    }
}
