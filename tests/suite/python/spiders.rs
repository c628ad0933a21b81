//! The spiders of `tests/spiders`, under Scrapy itself and under `leveret scrapy`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::with_package;
use crate::support::*;

fn echo(hit: &Hit) -> Reply {
    let header = |name: &str| hit.headers.get(name);
    let cookies = header("cookie").map(|line| sorted(line.split("; ").map(String::from)));
    let headers = ["user-agent", "accept-language", "x-signature", "referer", "content-type"].map(header);
    Reply::of(
        "application/json",
        json!({ "method": hit.method, "body": hit.body, "cookies": cookies, "headers": headers }).to_string(),
    )
}

fn answer(hit: &Hit) -> Reply {
    let (number, xml) = (hit.number(), |text: String| Reply::of("application/xml", text));
    match hit.path.split('/').nth(1).unwrap() {
        "robots.txt" => {
            Reply::of("text/plain", format!("User-agent: *\nDisallow: /barred\nSitemap: {}", hit.url(0, "/index.xml")))
        }
        "index.xml" => {
            xml(format!("<sitemapindex><sitemap><loc>{}</loc></sitemap></sitemapindex>", hit.url(0, "/map.xml.gz")))
        }
        "map.xml.gz" => {
            let urls: String =
                (0..5).map(|tea| format!("<url><loc>{}</loc></url>", hit.url(0, format!("/tea/{tea}")))).collect();
            Reply::of("application/gzip", gzip(format!("<urlset>{urls}</urlset>").as_bytes()))
        }
        "feed.xml" => {
            xml("<rss><channel><item><title>Thé</title></item><item><title>Maté</title></item></channel></rss>"
                .to_owned())
        }
        "list" => {
            let teas: String = (10 * number..10 * number + 10)
                .map(|tea| format!("<a class=tea href=/tea/{tea}>No. {tea}</a>"))
                .collect();
            Reply::html(format!("{teas}<a href=/list/{}>Next</a>", number + 1))
        }
        "tea" => Reply::html(gzip(format!("<h1>Tee {number}</h1><p>{number}.5</p>").as_bytes()))
            .header("Content-Encoding", "gzip"),
        "login" => {
            Reply::html("<form method=post action=/echo/form><input name=token value=t><input name=user></form>")
                .header("Set-Cookie", "visit=1")
        }
        "redirect" => Reply::redirect("/echo/redirected"),
        "moving" => Reply::html("try elsewhere"),
        "status" => Reply { status: number as u16, ..Reply::html("sorry") },
        "flaky" if hit.nth % 2 == 1 => Reply::status(500),
        "echo" if hit.method == "POST" => echo(hit).header("Set-Cookie", "session=2; Path=/"),
        _ => echo(hit),
    }
}

struct Project {
    site: Site,
    python: PathBuf,
    closed: u16,
    rig: Rig,
}

impl Project {
    /// `tools` is the name of the environment that has the wanted Scrapy.
    fn new(tools: &str) -> Option<Self> {
        let python = Path::new(&std::env::var_os("LEVERET_TOOLS").unwrap_or_default()).join(tools).join("bin/python");
        let rig = is_installed(&python).then(Rig::shared)?;
        std::fs::copy(root().join("tests/spiders/scrapy.cfg"), rig.path("scrapy.cfg")).unwrap();
        Some(Self { site: Site::with_robots(2, answer), python, closed: free_port(), rig })
    }

    fn spawn(&self, command: Command) -> Process {
        let closed = format!("http://127.0.0.2:{}/", self.closed);
        Process::spawn(with_package(command, &self.python).env("SITE", self.site.url(0, "")).env("CLOSED", closed))
    }

    fn leveret(&self, line: &str) -> Process {
        self.spawn(self.rig.command(&format!("scrapy {line} --allow-private --retry-delay 1s")))
    }

    fn items(&self) -> Vec<Value> {
        self.rig
            .ok("export")
            .lines()
            .into_iter()
            .flat_map(|record| record["items"].as_array().unwrap().clone())
            .collect()
    }
}

fn compare(tools: &str) {
    let Some(project) = Project::new(tools) else { return };
    let texts = |items: &[Value]| sorted(items.iter().map(Value::to_string));
    for (spider, count) in
        [("callbacks -a tag=x", 17), ("forms", 5), ("rules", 29), ("sitemaps", 4), ("feed", 2), ("failures", 9)]
    {
        let scrapy = project.rig.program(&project.python, &format!("-m scrapy crawl {spider} -o -:jsonl"));
        let out = project.spawn(scrapy).wait().expect(0).out;
        let expected: Vec<Value> = out.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let signals = project.rig.read("signals.log");
        std::fs::remove_file(project.rig.path("signals.log")).unwrap();

        let log = project.leveret(spider).wait().expect(0).log;
        let (ours, theirs) = (texts(&project.items()), texts(&expected));
        let apart: Vec<_> =
            ours.iter().chain(&theirs).filter(|one| ours.contains(one) != theirs.contains(one)).collect();
        assert!(ours == theirs && ours.len() == count, "{spider}, {} items: {apart:#?}\n{log}", theirs.len());
        assert_eq!(project.rig.read("signals.log"), signals);
        std::fs::remove_file(project.rig.path("signals.log")).unwrap();
    }
    let details = column(&project.rig.dead_letters(2), "detail");
    assert!(
        details[0].starts_with("ValueError: a bug in the spider\nTraceback") && details[1].contains("410"),
        "{details:?}"
    );
}

#[test]
fn the_newest_scrapy_gives_the_same_items() {
    compare("python");
}

#[test]
fn scrapy_2_11_gives_the_same_items() {
    compare("old-scrapy");
}

#[test]
fn three_workers_that_are_killed_five_times_miss_no_item() {
    let Some(project) = Project::new("python") else { return };
    let start = || project.leveret("many --lease-time 3s --concurrency 8 --prefetch 16 -s DOWNLOAD_DELAY=0.01");
    let mut workers = vec![start(), start(), start()];
    for kill in 1..=5 {
        project.site.await_pages(300 * kill);
        workers.remove(0);
        workers.push(start());
    }
    workers.into_iter().for_each(|worker| _ = worker.wait().expect(0));
    let teas = (0..2500).filter(|number| *number != 3).map(|number| format!("Tea {number}"));
    assert_eq!((column(&project.items(), "name"), project.rig.audit("")[4]), (sorted(teas), 0));
    assert!(project.site.page_count() <= 2500 + 5 * 16);
}

#[test]
fn a_scrapy_redis_project_is_fed_through_its_key() {
    for tools in ["python", "old-scrapy"] {
        let Some(project) = Project::new(tools) else { return };
        let (rig, name) = (&project.rig, &project.rig.name);
        rig.write(
            "fed_settings.py",
            format!(
                "SPIDER_MODULES = ['shop.spiders']\nSCHEDULER = 'scrapy_redis.scheduler.Scheduler'\nSCHEDULER_PERSIST = True\n\
                 DUPEFILTER_CLASS = 'scrapy_redis.dupefilter.RFPDupeFilter'\nSCHEDULER_QUEUE_CLASS = 'scrapy_redis.queue.PriorityQueue'\n\
                 ITEM_PIPELINES = {{'scrapy_redis.pipelines.RedisPipeline': 400}}\nREDIS_URL = '{}'\n\
                 REDIS_START_URLS_KEY = '{name}:start_urls'\nREDIS_ITEMS_KEY = '{name}:items'",
                rig.endpoints.redis_url
            ),
        );
        rig.write("scrapy.cfg", "[settings]\ndefault = fed_settings");
        let push = |entries: &[&str]| rig.redis::<()>(&[&["RPUSH", &format!("{name}:start_urls")], entries].concat());
        let piped = || rig.redis::<usize>(&["LLEN", &format!("{name}:items")]);
        push(&["1", "2", "2"]);
        let worker = project.leveret("fed");
        until("the first entries are done", || piped() == 2);
        push(&["4"]);
        until("a later entry is done", || piped() == 3 && rig.status()["finished"] == true);
        worker.terminate().expect(0);
        push(&["5"]);
        project.leveret("fed -s MAX_IDLE_TIME_BEFORE_CLOSE=1").wait().expect(0);
        assert_eq!(column(&project.items(), "name"), ["Tee 1", "Tee 2", "Tee 4", "Tee 5"]);
    }
}

#[test]
fn what_cannot_be_honoured_is_named_and_a_crash_costs_one_task() {
    let Some(project) = Project::new("python") else { return };
    for (line, message) in [
        ("nobody", "this project has callbacks, failures"),
        ("nobody.py", "no file nobody.py"),
        ("many -s HTTPCACHE_ENABLED=1 -s JOBDIR=x", "HTTPCACHE_ENABLED (see --warc); JOBDIR"),
        ("many -s DUPEFILTER_CLASS=own.Filter", "DUPEFILTER_CLASS = own.Filter"),
        (r#"many -s 'ITEM_PIPELINES={"scrapy.pipelines.files.FilesPipeline": 1}'"#, "FilesPipeline (it downloads"),
        ("many -a tag", "NAME=VALUE"),
    ] {
        project.leveret(line).wait().expect(2).says(message);
    }
    project.leveret("unruly").wait().expect(0);
    let details = column(&project.rig.dead_letters(4), "detail").concat();
    for message in
        ["meta['deep']['socket'] is a object", "is no method of the spider", "meta['proxy']", "exit status: 3"]
    {
        assert!(details.contains(message), "{details}");
    }
    assert_eq!((project.items().len(), project.site.page_count()), (26, 31));

    project.rig.ok(&format!("enqueue {}", project.site.url(0, "/tea/99")));
    project.leveret("unruly").wait().expect(0).says("closed itself: enough");
}

#[test]
fn priorities_and_the_delay_hold_for_a_spider_in_a_file() {
    let Some(project) = Project::new("python") else { return };
    let spider = "import os, scrapy\nclass One(scrapy.Spider):\n  name = 'one'\n  custom_settings = {'CONCURRENT_REQUESTS': 1, 'DOWNLOAD_DELAY': 0.5}\n  \
        def start_requests(self):\n    return [scrapy.Request(f\"{os.environ['SITE']}/tea/{n}\", priority=n) for n in (0, -5, 100, 10, 1)]\n  \
        def parse(self, response): pass";
    std::fs::remove_file(project.rig.path("scrapy.cfg")).unwrap();
    project.rig.write("one.py", spider);
    project.leveret("one.py").wait().expect(0);
    let hits = project.site.hits();
    assert_eq!(project.site.paths(), ["/tea/100", "/tea/10", "/tea/1", "/tea/0", "/tea/-5"]);
    assert!(hits.len() == 5 && hits[4].at - hits[0].at > seconds(1.5));
}
