//! The commands as a person uses them.

use serde_json::json;

use crate::support::*;

#[test]
fn crawl_starts_and_stops_private_services_and_later_commands_find_their_data() {
    let (rig, site) =
        (Rig::unstarted(), Site::new(1, |hit| if hit.number() == 1 { Reply::status(404) } else { Reply::page() }));
    rig.seeds(site.urls(3));
    rig.ok("crawl seeds.txt --allow-private").says("has finished");
    rig.ok("down").says("No private services are running");
    assert_eq!(rig.ok("failed list --json").json()["url"], site.url(0, "/1"));
    assert_eq!(rig.ok("export").lines().len(), 2);
    assert!(rig.ok("up --json").json()["amqp_url"].as_str().unwrap().contains("@127.0.0.1:"));
    assert_eq!(rig.status()["failed"], 1);
    rig.run("reset").expect(1).says("--yes");
    rig.ok("reset --yes");
    assert_eq!((rig.status()["state"].as_str(), rig.records().len()), (Some("unseeded"), 3));
    rig.run("crawl").expect(1).says("no crawl to resume");
    let worker = rig.worker("--until-done");
    rig.ok("down").says("Stopped").says("other commands were using the services");
    rig.ok("up");
    rig.ok("enqueue data:,after");
    worker.wait().expect(0);
    assert!(!rig.ok("down").says("Stopped").log.contains("other commands"));
}

#[test]
fn two_crawls_in_one_folder_are_exported_apart() {
    let (shop, news) = (Rig::shared(), Rig::shared());
    shop.ok("crawl data:,shop");
    news.ok(&format!("crawl data:,news --output {}", shop.path("results").display()));
    assert_eq!(shop.ok("export").says("leaving out").json()["body"], "shop");
    assert_eq!(news.ok(&format!("export {}", shop.path("results").display())).json()["body"], "news");
}

#[test]
fn seed_files_give_the_same_tasks_however_they_were_saved() {
    let rig = Rig::shared();
    let utf16 = "\u{feff}# shops\r\n\r\n  https://a.example/x,y \r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    rig.write("windows.txt", utf16);
    rig.write("ranking.csv.gz", gzip(b"1,shop.example\n2,b.example\n"));
    rig.write("sheet.csv", "Our shops;;\n\nName;URL;Town\nTea;https://c.example/;Köln\n");
    rig.write("bad.txt", "https://d.example/\nhttp://[x\nhttps://a.example/x,y\n");
    let ended = rig
        .run("enqueue windows.txt ranking.csv.gz sheet.csv bad.txt --json --duplicates twice.txt")
        .expect(1)
        .says("bad.txt:2: `http://[x` is not a URL");
    assert_eq!(ended.json(), json!({ "read": 7, "enqueued": 5, "duplicates": 1, "invalid": 1 }));
    assert_eq!(rig.read("twice.txt"), "https://a.example/x,y\n");
    // No worker runs, so none of these hosts is ever asked.
    let tasks: Vec<serde_json::Value> =
        amqp::take_all(&rig, "url_tasks").iter().map(|task| serde_json::from_str(task).unwrap()).collect();
    assert_eq!(
        column(&tasks, "url"),
        [
            "https://a.example/x,y",
            "https://b.example/",
            "https://c.example/",
            "https://d.example/",
            "https://shop.example/"
        ]
    );
    assert_eq!(tasks[3]["meta"], json!({ "Name": "Tea", "Town": "Köln" }));
    rig.write("two.csv", "site,logo\nhttps://e.example/,https://e.example/logo.png\n");
    rig.run("enqueue two.csv").expect(1).says("`site`").says("`logo`").says("--column");
    assert_eq!(rig.ok("enqueue two.csv --column site --json").json()["enqueued"], 1);
    rig.run("enqueue missing.txt").expect(1).says("there is no file `missing.txt`");
}

#[test]
fn force_fresh_forget_and_mark_done_decide_what_is_fetched_again() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    let urls = rig.seeds(site.urls(3));
    assert_eq!(rig.ok(&format!("enqueue {} --mark-done --json", urls[0])).json()["marked_done"], 1);
    rig.ok("enqueue seeds.txt");
    assert_eq!(rig.ok(&format!("history {} --json", urls[1])).json()["state"], "queued");
    rig.run("enqueue seeds.txt --fresh").expect(1).says("is unfinished");
    let crawl = |seeds: &str| {
        let before = site.page_count();
        rig.ok(&format!("crawl {seeds} {FAST}"));
        sorted(site.paths().split_off(before))
    };
    assert_eq!(crawl(""), ["/1", "/2"]);
    rig.ok("enqueue seeds.txt").says("pass --fresh");
    assert_eq!(crawl(&format!("{} --force", urls[2])), ["/2"]);
    let mut forget = rig.spawn("forget - --json");
    forget.write(&format!("\u{feff}{}#top\r\n\r\nhttps://never.example/\r\n", urls[1]));
    assert_eq!(forget.wait().expect(0).json(), json!({ "forgotten": 1, "unchanged": 1, "invalid": 0 }));
    assert_eq!(crawl("seeds.txt"), ["/1"]);
    assert_eq!(crawl("seeds.txt --fresh"), ["/0", "/1", "/2"]);
}

#[test]
fn max_backlog_holds_enqueue_back_until_workers_make_room() {
    let (rig, site) = (Rig::shared(), Site::plain(2));
    rig.seeds(site.urls(100));
    let mut enqueue = rig.spawn("enqueue seeds.txt --max-backlog 30");
    enqueue.await_log("reached --max-backlog");
    assert_eq!(rig.status()["ready"], 30);
    rig.ok(&format!("worker {FAST} --until-done"));
    enqueue.wait().expect(0);
    site.saw_each_once(100);
}

#[test]
fn dead_letters_are_filtered_and_looking_never_loses_one() {
    let (rig, site) = (Rig::shared(), Site::new(2, |hit| Reply::status([404, 500, 410][hit.number() % 3])));
    rig.seeds(site.urls(12));
    rig.run(&format!("crawl seeds.txt {FAST} --retries 0")).expect(3);
    let all = rig.dead_letters(12);
    for _ in 0..15 {
        for look in [(); 2].map(|()| rig.spawn("failed list --json")) {
            assert_eq!(column(&look.wait().expect(0).lines(), "url"), column(&all, "url"));
        }
    }
    rig.ok("failed list").says("4  http_404").says("6  127.0.0.2");
    let count = |filter: &str| rig.ok(&format!("failed list --json {filter}")).lines().len();
    let filters = [
        "--reason http_4xx",
        "--reason http_404 --reason http_500 --host 127.0.0.1",
        "--url /11",
        "--since 1h",
        "--until 1h",
    ];
    assert_eq!(filters.map(count), [8, 4, 1, 12, 0]);
    rig.write("stray.toml", "host = \"127.0.0.1\"");
    rig.run("failed discard --config stray.toml").expect(2).says("--all");
    rig.run("failed list --reason timout").expect(2).says("`timeout`");
    assert_eq!(rig.ok("failed discard --all --dry-run --json").json()["matched"], 12);
    assert_eq!(rig.ok("failed discard --reason http_410 --json").json()["discarded"], 4);
    assert_eq!(rig.ok("failed retry --host 127.0.0.2 --json").json()["retried"], 4);
    assert_eq!(json!([rig.status()["failed"], rig.status()["ready"]]), json!([4, 4]));
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let (rig, site) = (Rig::bare(), Site::plain(1));
    rig.write("leveret.toml", "\u{feff}user_agent = \"file\"\r\nallow_private = [\"10.0.0.0/8\", \"127.0.0.1\"]\r\nignore_robots = true\r\ntimeout = 5");
    let line = format!("try {}", site.url(0, "/"));
    rig.ok(&line);
    for flags in ["", "--user-agent flag --ignore-robots=false"] {
        Process::spawn(rig.command(&format!("{line} {flags}")).env("LEVERET_USER_AGENT", "environment"))
            .wait()
            .expect(0);
    }
    assert_eq!(
        site.hits().iter().map(|hit| &hit.headers["user-agent"]).collect::<Vec<_>>(),
        ["file", "environment", "flag", "flag"]
    );
    for (text, error) in [
        ("name = \"a\"\nhost_rat = 2", "other.toml:2: unknown key `host_rat`; did you mean `host_rate`?"),
        ("timeout = \"soon\"", "other.toml:1: `timeout`: expected a time"),
        ("order = \"random\"", "expected one of priority, fifo, lifo"),
        ("[[follow]]\nhost_rate = 1", "move it above the first table"),
        ("[hosts.a]\nheaders = \"Key: secret\"", "other.toml:2: expected a map, not a string"),
        ("[hosts.a.example]\nrate = 1", "needs quotes"),
    ] {
        rig.write("other.toml", text);
        rig.run("worker --config other.toml").expect(2).says(error);
    }
    rig.ok("completions zsh").says("--host-rate");
}

#[test]
fn a_wrong_password_ends_a_worker_at_once_and_no_log_holds_one() {
    let rig = Rig::shared();
    let password = |url: &str| url::Url::parse(url).unwrap().password().unwrap().to_owned();
    for (option, url) in [("amqp-url", &rig.endpoints.amqp_url), ("redis-url", &rig.endpoints.redis_url)] {
        let wrong = url.replace(&password(url), "not-this-one");
        let ended = rig
            .run(&format!("worker --{option} {wrong} --log-level trace"))
            .expect(1)
            .says("refused the password")
            .says(option);
        assert!(!ended.log.contains("not-this-one"));
    }
    let seed = format!("http://user:hunter2@127.0.0.1:{}/", free_port());
    let ended = rig.run(&format!("crawl {seed} {FAST} --retries 1 --log-level trace --log-format json")).expect(3);
    assert!(ended.log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    for secret in [password(&seed), password(&rig.endpoints.amqp_url), password(&rig.endpoints.redis_url)] {
        assert!(!ended.log.contains(&secret) && !rig.ok("worker --help").out.contains(&secret));
    }
    rig.run(&format!("status --redis-url redis://127.0.0.1:{}", free_port())).expect(1).says("leveret up");
}

#[test]
fn compose_is_valid_and_opens_only_loopback() {
    let (rig, Some(compose)) = (Rig::bare(), tool("docker-compose")) else { return };
    let mut command =
        rig.program(compose, &format!("--file {} config --format json", root().join("compose.yaml").display()));
    let services =
        Process::spawn(command.env("LEVERET_SECRET", "0123456789abcdef")).wait().expect(0).json()["services"].take();
    for name in ["rabbitmq", "redis", "dashboard"] {
        assert!(
            services[name]["ports"][0]["host_ip"] == "127.0.0.1" && services[name]["healthcheck"].is_object(),
            "{name}"
        );
    }
    assert!(services["worker"]["ports"].is_null() && services["worker"]["container_name"].is_null(), "it must scale");
    rig.ok(&format!("try data:,ok --config {}", root().join("deploy/leveret.toml").display()));
}

#[test]
fn every_other_dead_letter_of_many_is_discarded_for_good() {
    let rig = Rig::shared();
    // The guard refuses these before any connection is made.
    rig.seeds((0..1000).map(|number| format!("http://127.0.0.{}:9/{number}", 1 + number % 2)));
    rig.run("crawl seeds.txt").expect(3);
    rig.dead_letters(1000);
    rig.ok("failed discard --host 127.0.0.2");
    rig.dead_letters(500);
}
