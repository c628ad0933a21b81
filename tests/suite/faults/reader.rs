//! The ways to read a page. In each, a link carries its own address, and its page gives that back in an item.

use super::site::HOSTS;
use crate::python::with_package;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    Rules,
    Python,
    Spider,
}

const RENDER: &str = "[[render]]\nmatch = '/page/.*[27]1$'";
const RULES: &str = "[[extract]]\nfields = { led_by = { meta = 'href' }, is_page = { xpath = 'boolean(/html/body)' } }
    [[follow]]\neach = '//a'\ncarry.href = './@href'\nmatch = '/page/|/healing/|/via/|/latest/|/post/'";

const PARSER: &str = r#"
import leveret

@leveret.parser
def parse(page):
    yield {"led_by": page.meta.get("href"), "is_page": bool(page.xpath("/html"))}
    for href in page.xpath("//a/@href").re(".*/(?:page|healing|via|latest|post)/.*"):
        yield page.follow(href, meta={"href": href})
"#;

const SPIDER: &str = r#"
import scrapy

class Pages(scrapy.Spider):
    name = "pages"

    async def start(self):
        yield scrapy.Request("ROOT", cb_kwargs={"href": "ROOT"})

    def parse(self, response, href=None):
        links = response.xpath("//a/@href").re(".*/(?:page|healing|via)/.*") if response.body else []
        yield {"led_by": href, "is_page": b"<" in response.body}
        for link in links:
            yield response.follow(link, cb_kwargs={"href": link})
"#;

impl Reader {
    /// Writes the settings and the code, and enqueues the first page unless a spider gives that.
    pub(super) fn prepare(self, rig: &Rig, site: &Site, with_tick: bool) {
        let (root, door) = (site.url(0, "/page/0"), site.url(HOSTS - 1, "/login"));
        let login = format!("[hosts.'{}'.login]\nurl = '{door}'\nfields.password = 'x'", Site::address(HOSTS - 1));
        let domains: Vec<String> = (0..HOSTS).map(|host| Site::address(host).to_string()).collect();
        let rules = if self == Self::Rules { format!("{RULES}\ndomains = {domains:?}") } else { String::new() };
        rig.write("leveret.toml", format!("{login}\n{RENDER}\n{rules}"));
        if with_tick {
            crate::orders::cut_a_tick_short(rig);
        }
        if self == Self::Spider {
            rig.write("pages.py", SPIDER.replace("ROOT", &root));
        } else {
            rig.write("pages.py", PARSER);
            rig.ok(&format!("enqueue {root}"));
        }
    }

    pub(super) fn worker(self, rig: &Rig, options: &str, skew: i32) -> Process {
        let line = match self {
            Self::Rules => "worker --until-done",
            Self::Python => "worker --python pages --until-done",
            Self::Spider => "scrapy pages.py",
        };
        let mut command = rig.command(&format!("{line} {options}"));
        if self != Self::Rules {
            command = with_package(command, &python().expect("scripts/test installs it"));
        }
        if skew != 0 {
            command = skewed(command, skew).expect("scripts/test installs it");
            // A Chromium that inherits the false clock spins on its timers, and takes the whole machine.
            let browser = rig.path("chromium");
            if !browser.exists() {
                rig.write("chromium", "#!/bin/sh\nunset LD_PRELOAD\nexec chromium \"$@\"\n");
                std::fs::set_permissions(&browser, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
            }
            command.env("LEVERET_BROWSER", browser);
        }
        let mut worker = Process::spawn(&mut command);
        worker.await_log("worker started");
        worker
    }
}
