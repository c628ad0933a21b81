//! Software that others wrote: Sphinx's search, and Vue with its router.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{json, text, tried, with_chromium};
use crate::support::*;

fn file(path: &Path) -> Reply {
    let kind = match path.extension().and_then(|ending| ending.to_str()) {
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        Some("json") => "application/json",
        _ => "text/html",
    };
    std::fs::read(path).map_or(Reply::status(404), |bytes| Reply::of(kind, bytes))
}

#[test]
fn the_search_page_of_sphinx_gives_its_results() {
    let docs = Path::new("/usr/share/doc/python3/html");
    let Some(rig) = with_chromium(Rig::bare).filter(|_| is_installed(docs)) else { return };
    let site = Site::new(1, |hit| file(&docs.join(hit.path[1..].split('?').next().unwrap())));
    let url = site.url(0, "/search.html?q=asyncio.gather");
    assert!(!text(&tried(&rig, &format!("--save text {url}"))).contains("asyncio.gather"));

    // The search makes hundreds of requests, and a page is taken as it stands after half of the timeout.
    let record = tried(&rig, &format!("--save text --follow --timeout 400s --render {url}"));
    assert!(text(&record).contains("Search finished") && text(&record).contains("asyncio.gather (Python function"));
    assert!(column(record["follow"].as_array().unwrap(), "url").contains(&site.url(0, "/library/asyncio-task.html")));
    let change = &record["rendering"];
    assert!(change["after"]["characters"].as_u64() > change["before"]["characters"].as_u64(), "{change}");
    assert_eq!(column(change["json_requests"].as_array().unwrap(), "url"), [site.url(0, "/_static/glossary.json")]);
}

const SHOP: &str = r##"<!doctype html><div id=app></div>
<script src=/vue/dist/vue.global.prod.js></script><script src=/vue-router/dist/vue-router.global.prod.js></script>
<script>
const List = { template: '<RouterLink v-for="n in 5" :to="`/tea/${n}`">Tea {{ n }}</RouterLink><a href="#top">Top</a>' };
const Tea = { props: ['id'], data: () => ({ tea: null }), template: '<h1 v-if=tea>{{ tea.name }}</h1><RouterLink to="/">Back</RouterLink>',
  async created() { this.tea = await (await fetch('/api/' + this.id)).json() } };
const history = location.pathname.startsWith('/hash') ? VueRouter.createWebHashHistory() : VueRouter.createWebHistory('/paths/');
const routes = [{ path: '/', component: List }, { path: '/tea/:id', component: Tea, props: true }];
Vue.createApp({ template: '<RouterView/>' }).use(VueRouter.createRouter({ history, routes })).mount('#app');
</script>"##;

#[test]
fn the_routes_of_a_vue_application_are_followed() {
    let modules = PathBuf::from(std::env::var_os("LEVERET_TOOLS").unwrap_or_default()).join("node/node_modules");
    let Some(rig) = with_chromium(Rig::shared).filter(|_| is_installed(&modules)) else { return };
    let site = Site::new(1, move |hit| match hit.path.as_str() {
        path if path.starts_with("/vue") => file(&modules.join(&path[1..])),
        path if path.starts_with("/api/") => json(json!({ "name": format!("Tea {}", hit.number()) })),
        _ => Reply::html(SHOP),
    });
    rig.write("leveret.toml", "[[extract]]\nmatch = '/tea/'\nfields.name = { select = 'h1', required = true }");
    let seeds = ["/paths/", "/hash/", "/hash/#/tea/6", "/hash/#/tea/7"].map(|path| site.url(0, path)).join(" ");
    rig.ok(&format!("crawl {FAST} --follow --render auto --tabs 2 {seeds}"));

    let items = rig.ok("export --items").lines();
    let found =
        items.iter().map(|item| format!("{} {}", item["url"].as_str().unwrap(), item["name"].as_str().unwrap()));
    let routes =
        (1..=5).map(|n| format!("/paths/tea/{n} Tea {n}")).chain((1..=7).map(|n| format!("/hash/#/tea/{n} Tea {n}")));
    assert_eq!(sorted(found), sorted(routes.map(|route| site.url(0, route))));
    assert_eq!(column(&rig.records(), "rendered"), vec!["true"; 14]);
    assert_eq!(site.paths().iter().filter(|path| path.starts_with("/vue")).count(), 2, "scripts are fetched once");

    rig.ok("redo --match '#/tea/6'").says("1 task");
    rig.ok(&format!("worker {FAST} --follow --until-done"));
    assert_eq!(site.paths().iter().filter(|path| *path == "/api/6").count(), 2);
}
