//! A bad page fails alone, and one host never harms another.

use std::process::ExitCode;

use leveret::{Handler, HandlerError, Page, Scraped};

use crate::support::*;

#[test]
fn a_few_bad_pages_do_not_condemn_their_host() {
    let (rig, is_bad) = (Rig::shared(), |number| (10..30).contains(&number));
    let site = Site::new(1, move |hit| if is_bad(hit.number()) { Reply::status(504) } else { Reply::page() });
    let urls = rig.seeds(site.urls(90));
    rig.ok("crawl seeds.txt --allow-private --host-rate 20 --host-concurrency 1 --host-give-up 2s --retries 1 --retry-delay 1s");
    assert_eq!(column(&rig.dead_letters(20), "url"), sorted(urls[10..30].to_vec()));
    assert_eq!(rig.ok("export").lines().len(), 70);
}

#[test]
fn robots_files_that_redirect_to_one_host_hold_up_no_other() {
    let rig = Rig::shared();
    let site = Site::with_robots(701, |hit| match (hit.host, hit.path.as_str()) {
        (1..=600, "/robots.txt") => Reply::redirect(hit.url(0, "/shared.txt")),
        (_, "/robots.txt" | "/shared.txt") => Reply::status(404),
        _ => Reply::page(),
    });
    rig.seeds((1..=700).map(|host| site.url(host, "/")));
    rig.ok("enqueue seeds.txt");
    let worker = rig.worker("--allow-private --until-done");
    let count =
        |hosts: std::ops::RangeInclusive<usize>| site.pages().iter().filter(|hit| hosts.contains(&hit.host)).count();
    until("the other hosts are done", || count(601..=700) == 100);
    assert!(count(0..=0) < 200, "they did not wait for the shared host's line");
    rig.ok(&format!("worker {FAST} --until-done"));
    worker.wait().because("finished");
    assert_eq!((count(1..=600), count(0..=0), site.hits().len()), (600, 600, 2000), "no redirect was started twice");
}

#[test]
fn giving_up_a_host_calls_back_only_its_own_tasks() {
    let (rig, site, down) = (Rig::shared(), Site::plain(2), free_port());
    rig.write("leveret.toml", format!("[hosts.\"{}\"]\nrate = 0.2", Site::address(1)));
    let dead = (0..60).map(|page| format!("http://127.0.0.1:{down}/{page}"));
    rig.seeds((0..200).map(|page| site.url(1, format!("/{page}"))).chain(dead));
    rig.ok("enqueue seeds.txt");
    let mut worker = rig.worker("--allow-private --host-rate 1 --host-give-up 4s");
    rig.dead_letters(60);
    worker.await_log("called back");
    let called = |line: &str| line.split("called back ").nth(1)?.split(' ').next()?.parse::<u64>().ok();
    assert!(worker.log().lines().filter_map(called).sum::<u64>() <= 60, "{}", worker.log());
}

#[test]
fn a_page_whose_selectors_never_end_fails_alone() {
    let (rig, nested) = (Rig::shared(), "<i></i>".repeat(20_000));
    let site = Site::new(1, move |hit| {
        Reply::html(if hit.number() < 2 { &nested } else { "<div>Price <span>5</span></div>" })
    });
    rig.write("leveret.toml", "[[extract]]\nfields = { price = '//span | //i[following::i[count(following::i[position() > 1]) = position()][1]]' }");
    rig.seeds(site.urls(10));
    rig.ok("enqueue seeds.txt");
    let busy =
        rig.worker(&format!("{FAST} --threads 1 --page-timeout 1h --timeout 2s --exec-timeout 1s --lease-time 3s"));
    site.await_pages(10);
    let beat = || rig.status()["workers"][0]["beat"].as_u64();
    let before = beat().unwrap();
    until("its heart goes on beating", || beat() > Some(before + 3));
    busy.terminate().because("signal");

    rig.ok(&format!("crawl {FAST} --page-timeout 500ms"));
    assert_eq!(column(&rig.dead_letters(2), "reason"), ["too_slow"; 2]);
    assert_eq!(column(&rig.ok("export").lines(), "items"), [r#"[{"price":"5"}]"#; 8]);
}

struct Sleeper;

impl Handler for Sleeper {
    fn handle(&self, page: &Page) -> Result<Scraped, HandlerError> {
        while ["/0", "/1", "/2"].iter().any(|path| page.url.ends_with(path)) {
            std::thread::park();
        }
        Ok(Scraped::default())
    }
}

#[test]
fn a_handler_that_never_returns_costs_only_its_page() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    let (amqp, redis, results) = (&rig.endpoints.amqp_url, &rig.endpoints.redis_url, rig.path("results"));
    let line = format!(
        "crawl {} {FAST} --amqp-url {amqp} --redis-url {redis} --name {} --output {} --log-level error --exec-timeout 2s",
        site.urls(8).join(" "),
        rig.name,
        results.display()
    );
    assert_eq!(RUNTIME.block_on(leveret::run_async(line.split(' '), Sleeper)), ExitCode::SUCCESS);
    assert_eq!(column(&rig.dead_letters(3), "reason"), ["handler"; 3]);
    site.saw_each_once(8);
}
