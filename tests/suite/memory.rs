//! Memory is bounded, in the worker and in the broker, and whatever a limit drops is counted.

use serde_json::json;

use crate::support::*;

/// What the manual promises of a worker.
const MOST_MEGABYTES: u64 = 512;

#[test]
fn links_beyond_a_limit_are_counted_and_the_limit_can_be_raised() {
    let (rig, site) = (Rig::shared(), Site::new(1, |_| Reply::links((0..12_345).map(|page| format!("/{page}")))));
    let crawl = format!("crawl {} {FAST} --follow --max-requests 1 --host-budget 101", site.url(0, "/"));
    rig.ok(&crawl).says("2,345  beyond --max-links");
    assert_eq!(rig.status()["not_followed"], json!({ "budget": 9900, "limit": 2345 }));
    let tried = rig.ok(&format!("try {} --allow-private --follow --max-links 12344 --json", site.url(0, "/"))).json();
    assert_eq!(tried["dropped"], json!([{ "url": site.url(0, "/12344"), "why": "limit" }]));
}

#[test]
fn a_site_whose_links_never_end_goes_on_with_short_queues() {
    let (rig, site) = (Rig::shared(), Site::new(1, |hit| Reply::links((1..=20).map(|link| hit.number() * 20 + link))));
    rig.ok(&format!("enqueue {}", site.url(0, "/0")));
    let worker = rig.worker(&format!("{FAST} --follow --max-queued 200 --concurrency 8"));
    until("it has got far", || {
        let status = rig.status();
        assert!(status["ready"].as_u64().unwrap() <= 600, "{status}");
        status["fetched"].as_u64() > Some(800)
    });
    worker.terminate().because("signal");
    let [tasks, done, _, unfinished, missing] = rig.audit("");
    assert_eq!((tasks, done + unfinished, missing), (done * 20 + 1, tasks, 0));
    rig.ok("status").says("in packs");
}

#[test]
fn packed_links_are_each_fetched_once_and_a_slow_hosts_backlog_keeps_no_other_out() {
    let rig = Rig::shared();
    let site = Site::new(2, |hit| match hit.path.as_str() {
        "/" => Reply::links((0..if hit.host == 0 { 400 } else { 600 }).map(|page| format!("/{page}"))),
        _ => Reply::page(),
    });
    let limit = |rate: f64| rig.write("leveret.toml", format!("[hosts.\"127.0.0.1\"]\nrate = {rate:?}"));
    limit(1.0);
    rig.ok(&format!("enqueue {}", site.url(0, "/")));
    let line = format!("worker {MORTAL} --follow --max-queued 300 --until-done");
    let crashed = Process::spawn(rig.command(&line).env("LEVERET_CRASH_AT", "unpacked")).wait();
    assert_eq!(crashed.code, None);
    rig.ok(&format!("enqueue {}", site.url(1, "/")));
    let worker = rig.spawn(&line);
    until("the quick host is done", || site.pages().iter().filter(|hit| hit.host == 1).count() == 601);
    assert!(site.page_count() < 700);
    limit(0.0);
    worker.wait().because("finished");
    assert_eq!(rig.audit(""), [1002, 1002, 0, 0, 0]);
    assert!(site.page_count() <= 1003, "only what was in flight at the crash is repeated");
}

#[test]
fn packs_are_opened_although_the_ledger_awaits_tasks_that_are_gone() {
    let rig = Rig::shared();
    let site = Site::new(1, |hit| Reply::links(if hit.path == "/" { 0..300 } else { 0..0 }));
    let options = format!("{FAST} --follow --max-queued 150");
    rig.ok(&format!("crawl {} {options} --max-requests 1", site.url(0, "/")));
    until("the queue is full", || rig.status()["ready"].as_u64() >= Some(149));
    let gone = rig.status()["ready"].as_u64().unwrap();
    assert_eq!(amqp::take_all(&rig, "url_tasks").len() as u64, gone);
    rig.run(&format!("worker --until-done --settle-time 1s {FAST} --follow --max-queued 50")).expect(1);
    assert_eq!(rig.audit(""), [301, 301 - gone, 0, 0, gone]);
}

fn peak_memory(rig: &Rig, options: &str) -> u64 {
    rig.ok("enqueue seeds.txt --priority 9");
    let worker = rig.worker(&format!("{FAST} {options}"));
    until("the seeds are done", || rig.ok("queue --json").json()["by_priority"][0]["priority"] != 9);
    worker.peak_memory()
}

#[test]
fn a_page_of_attributes_is_cut_and_counted() {
    let tag = format!("<br {}>", ('a'..='z').map(|name| format!("{name} ")).collect::<String>());
    let (rig, site) = (
        Rig::shared(),
        Site::new(1, move |_| Reply::html(format!("<h1>Title</h1>{}", tag.repeat(30_000_000 / tag.len())))),
    );
    rig.write("leveret.toml", "[[extract]]\nfields = { title = 'h1' }");
    rig.seeds(site.urls(1));
    let peak = peak_memory(&rig, "");
    assert!(peak < MOST_MEGABYTES, "{peak} MB");
    until("the cut is counted", || rig.status()["cut"] == json!({ "markup": 1 }));
}

/// Pages of 178 KB with 10,000 new links each.
fn link_farm(pages: usize, options: &str) -> u64 {
    let site = Site::new(1, |hit| {
        let links = if hit.path.contains('-') { 0 } else { 10_000 };
        Reply::html((0..links).map(|link| format!("<a href=/{:03}-{link:04}>", hit.number())).collect::<String>())
    });
    let rig = Rig::shared();
    rig.seeds(site.urls(pages));
    let peak = peak_memory(&rig, &format!("--follow --host-concurrency 0 --save none {options}"));
    println!("{pages} pages of links: {peak} MB");
    peak
}

#[test]
#[ignore = "needs an optimised build; scripts/test --long runs it"]
fn long_farm_of_three_million_links() {
    assert!(link_farm(300, "") < MOST_MEGABYTES);
}

#[test]
#[ignore = "takes ten minutes; scripts/test --long runs it"]
fn long_crawl_of_two_million_pages_on_a_broker_that_holds_a_quarter() {
    const PAGES: u64 = 2_222_222;
    let rig = Rig::unstarted().with_services("raft.wal_max_size_bytes = 16000000", "");
    let links: String = (0..10).map(|digit| format!("<a href=${{uri}}{digit}></a>")).collect();
    let tree = format!(
        "default_type text/html; location ~ \"^/.{{7}}\" {{ return 200 leaf; }} location / {{ return 200 \"{links}\"; }}"
    );
    let Some((_nginx, port)) = tls::nginx(&rig, &tree) else { return };

    // The limit is what the broker needs to take a quarter of the tasks, one to a message.
    rig.seeds((0..PAGES / 4).map(|page| format!("https://localhost:{port}/{page}")));
    rig.ok("enqueue seeds.txt");
    let limit = rig.rabbitmqctl(&["eval", "vm_memory_monitor:get_process_memory()."]).trim().to_owned();
    rig.ok("reset --yes");
    rig.kill(leveret_common::services::Program::Broker);
    rig.write(
        "services/rabbitmq.local.conf",
        format!("raft.wal_max_size_bytes = 16000000\nvm_memory_high_watermark.absolute = {limit}"),
    );
    rig.restart();

    let seeds = format!("https://localhost:{port}/a https://localhost:{port}/b");
    let (start, options) =
        (std::time::Instant::now(), "--host-concurrency 256 --ignore-robots --ca-file ca.pem --follow --save none");
    let mut crawl = rig.spawn(&format!("crawl {seeds} {FAST} {options} --compress zstd"));
    let (mut fetched, mut peak) = (0, 0);
    while fetched < PAGES {
        let before = fetched;
        until("it moves on", || {
            std::thread::sleep(seconds(5.0));
            peak = if crawl.is_running() { crawl.peak_memory() } else { peak };
            fetched = rig.status()["fetched"].as_u64().unwrap();
            fetched > before
        });
    }
    let alarms = crawl.wait().expect(0).log.matches("is blocking").count();
    println!(
        "a limit of {limit} bytes: {PAGES} pages in {:.0?}, {alarms} alarms, {peak} MB in the worker",
        start.elapsed()
    );
    assert_eq!(rig.audit(""), [PAGES, PAGES, 0, 0, 0]);
}
