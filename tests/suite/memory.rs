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
fn a_page_of_attributes_fails_by_name() {
    let tag = format!("<br {}>", ('a'..='z').map(|name| format!("{name} ")).collect::<String>());
    let (rig, site) = (
        Rig::shared(),
        Site::new(1, move |_| Reply::html(format!("<h1>Title</h1>{}", tag.repeat(30_000_000 / tag.len())))),
    );
    rig.write("leveret.toml", "[[extract]]\nfields = { title = 'h1' }");
    rig.seeds(site.urls(1));
    let peak = peak_memory(&rig, "");
    assert!(peak < MOST_MEGABYTES, "{peak} MB");
    assert_eq!(rig.dead_letters(1)[0]["reason"], "too_large");
}

/// What each of these pages gave, which is its items or why it failed.
fn large_pages(pages: Vec<(&'static str, String)>, rules: &str) -> Vec<String> {
    let (rig, count) = (Rig::shared(), pages.len());
    let site = Site::new(1, move |hit| Reply::of(pages[hit.number()].0, pages[hit.number()].1.clone()));
    rig.write("leveret.toml", rules);
    rig.seeds(site.urls(count));
    let peak = peak_memory(&rig, "--page-timeout 10m");
    println!("{count} large pages: {peak} MB");
    assert!(peak < MOST_MEGABYTES, "{peak} MB");
    let mut records = rig.records();
    records.sort_by_key(|record| record["url"].to_string());
    records
        .iter()
        .map(|record| {
            record["reason"]
                .as_str()
                .map_or_else(|| record["items"].as_array().unwrap().len().to_string(), String::from)
        })
        .collect()
}

fn json_list(member: &str, bytes: usize) -> (&'static str, String) {
    ("application/json", format!("[{}]", vec![member; bytes / (member.len() + 1)].join(",")))
}

#[test]
fn json_is_read_whole_or_fails_by_name() {
    let row = json!({ "id": 1, "name": "A product", "price": 12.5, "about": "words ".repeat(40) }).to_string();
    let place =
        json!({ "id": 1, "geometry": { "type": "Polygon", "coordinates": [vec![[12.345, 45.678]; 20]] } }).to_string();
    let pages = [&row, &place, r#"{"id":1}"#].map(|member| json_list(member, 30_000_000));
    let rows = (30_000_000 / (row.len() + 1)).to_string();
    assert_eq!(
        large_pages(pages.into(), "[[extract]]\neach = '$[*]'\nfields.id = '$.id'"),
        [&rows, "too_large", "too_large"]
    );
}

#[test]
fn xml_is_read_whole_or_fails_by_name() {
    let feed = |items: usize, end: &str| {
        (
            "application/xml",
            format!("<rss>{}{end}", "<item><a>1</a><b>2</b><c>3</c><d>4</d><e/></item>\n".repeat(items)),
        )
    };
    let pages = vec![feed(600_000, "</rss>"), feed(3, "<item><a>1</a"), feed(3, "</rss><!-- cached")];
    assert_eq!(large_pages(pages, "[[extract]]\neach = '//item'\nfields.a = './a'"), ["too_large", "unreadable", "3"]);
}

/// Pages of 178 KB with 10,000 new links each, to which a `<base>` adds so many bytes.
fn link_farm(pages: usize, base: usize, options: &str) -> u64 {
    let site = Site::new(1, move |hit| {
        let links = if hit.path.contains('-') { 0 } else { 10_000 };
        let links: String = (0..links).map(|link| format!("<a href={:04}-{link:04}>", hit.number())).collect();
        Reply::html(format!("<base href=/{}>{links}", if base > 0 { "x".repeat(base) + "/" } else { String::new() }))
    });
    let rig = Rig::shared();
    rig.seeds(site.urls(pages));
    let peak = peak_memory(&rig, &format!("--follow --host-concurrency 0 --save none {options}"));
    println!("{pages} pages of links: {peak} MB");
    peak
}

#[test]
fn found_links_count_against_the_memory_budget() {
    assert!(link_farm(16, 0, "--memory-budget 16MiB --max-queued 100") < 150);
}

#[test]
#[ignore = "needs an optimised build; scripts/test --long runs it"]
fn long_farm_of_three_million_links() {
    assert!(link_farm(300, 0, "") < MOST_MEGABYTES);
}

#[test]
#[ignore = "needs an optimised build; scripts/test --long runs it"]
fn long_farm_under_a_base_of_two_thousand_bytes() {
    assert!(link_farm(150, 2000, "--max-queued 1000") < MOST_MEGABYTES);
}

/// Runs a command to its end, and returns its processor seconds and the most megabytes that it had.
fn cost_of(rig: &Rig, line: &str) -> (f64, u64) {
    let measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); used = resource.getrusage(-1); print(used.ru_utime + used.ru_stime, used.ru_maxrss)";
    let mut command =
        rig.program("python3", &format!("-c '{measure}' {} {line}", rig.command("").get_program().display()));
    let out = Process::spawn(&mut command).wait().expect(0).out;
    let (time, kibibytes) = out.trim().split_once(' ').unwrap();
    let cost = (time.parse().unwrap(), kibibytes.parse::<u64>().unwrap() * 1024 / 1_000_000);
    println!("{line}: {cost:.1?}");
    cost
}

fn records_of(run: u32, pages: usize, items: impl Fn(usize) -> serde_json::Value) -> String {
    let time = format!("2026-01-0{run}T00:00:00Z");
    let record = |page: usize| json!({ "id": format!("{:032x}", (page as u128 + 1) * 0x9e37_79b9_7f4a_7c15), "url": format!("https://shop.example/{page}"), "outcome": "fetched", "run": time, "fetched_at": time, "itemized": true, "items": items(page), "v": 1 });
    (0..pages).map(|page| record(page).to_string() + "\n").collect()
}

#[test]
#[ignore = "needs an optimised build; scripts/test --long runs it"]
fn long_tables_of_sparse_columns_and_of_one_key() {
    let rig = Rig::bare();
    rig.write("sparse.jsonl", records_of(1, 200_000, |page| json!([{ format!("c{}", page % 9000): page }])));
    assert!(cost_of(&rig, "export sparse.jsonl --to sparse.parquet").1 < 256);
    let rows = |run: u32| {
        records_of(run, 3000, |page| {
            (0..100).map(|row| json!({ "shop": "one", "sku": page * 100 + row, "price": run })).collect()
        })
    };
    rig.write("keyed.jsonl", rows(1) + &rows(2));
    assert!(cost_of(&rig, "changes keyed.jsonl --key shop --to changes.jsonl").1 < 256);
    assert_eq!(rig.read("changes.jsonl").matches("\"change\":\"changed\"").count(), 300_000);
}

#[test]
#[ignore = "needs an optimised build; scripts/test --long runs it"]
fn long_file_of_cookies() {
    let (rig, site) = (Rig::shared(), Site::plain(500));
    rig.seeds(site.urls(20_000));
    rig.write(
        "cookies.txt",
        (0..30_000)
            .map(|number| format!("{}\tFALSE\t/\tFALSE\t0\tc{}\tvalue\n", Site::address(number % 5000), number / 5000))
            .collect::<String>(),
    );
    let [none, many] = ["--cookie-jar", "--cookies cookies.txt"]
        .map(|jar| cost_of(&rig, &format!("crawl seeds.txt --fresh {FAST} {jar}")).0);
    assert!(many < 1.5 * none);
}

#[test]
#[ignore = "needs an optimised build; scripts/test --long runs it"]
fn long_list_of_dead_letters() {
    let rig = Rig::shared();
    rig.seeds((0..100_000).map(|number| format!("http://127.0.0.1:9/{number}")).chain(["data:,fetched".to_owned()]));
    rig.ok("crawl seeds.txt --log-level error");
    until("they have arrived", || rig.status()["failed"] == 100_000);
    let (_dashboard, port) = crate::dashboard::serve(&rig, "");
    let timed = |what: &str, list: &dyn Fn() -> String| {
        let start = std::time::Instant::now();
        assert!(list().replace(',', "").contains("100000"));
        println!("{what}: {:.2?}", start.elapsed());
        assert!(start.elapsed() < seconds(2.0));
    };
    timed("failed list", &|| rig.ok("failed list").out);
    timed("the dashboard", &|| http(port, "GET /api/failed", "").1);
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
    rig.kill(leveret::services::Program::Broker);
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
