//! Cookies and logins that a fleet shares, on real Django and on the test site.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const PASSWORD: &str = "correct horse";

struct Django {
    server: Process,
    port: u16,
}

impl Django {
    fn start(rig: &Rig) -> Option<Self> {
        let port = free_port();
        std::fs::create_dir(rig.path("sessions")).unwrap();
        let server = Process::spawn(
            &mut rig.program(python()?, &format!("{} {port}", root().join("tests/sites/members.py").display())),
        );
        await_port(port);
        let fields = "fields = { username = 'ann', password = '${SHOP_PASSWORD}' }";
        rig.write(
            "leveret.toml",
            format!("[hosts.'127.0.0.1'.login]\nurl = 'http://127.0.0.1:{port}/accounts/login/'\n{fields}"),
        );
        Some(Self { server, port })
    }

    fn url(&self, path: impl std::fmt::Display) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn count(&self, request: &str) -> usize {
        self.server.log().matches(&format!("\"{request}")).count()
    }

    fn logins(&self) -> usize {
        self.count("POST /accounts/login/")
    }

    fn await_pages(&self, count: usize) {
        until(&format!("{count} pages were served"), || {
            self.server.log().lines().filter(|line| line.contains("GET /page/") && line.contains("\" 200 ")).count()
                >= count
        });
    }
}

fn with_password(rig: &Rig, password: &str, line: &str) -> Process {
    Process::spawn(rig.command(line).env("SHOP_PASSWORD", password))
}

/// Deletes every session, and returns their cookies' values.
fn end_sessions(rig: &Rig) -> Vec<String> {
    let end = |file: std::fs::DirEntry| {
        std::fs::remove_file(file.path()).ok()?;
        Some(file.file_name().to_str()?.strip_prefix("sessionid")?[..32].to_owned())
    };
    std::fs::read_dir(rig.path("sessions")).unwrap().flatten().filter_map(end).collect()
}

#[test]
fn a_session_that_a_dead_worker_left_untried_and_that_has_ended_since_costs_no_page() {
    let site = Site::new(1, |hit| match (hit.path.as_str(), hit.headers.get("cookie").map(String::as_str)) {
        ("/login", _) if hit.method == "POST" => Reply::page().header("Set-Cookie", format!("session={}", hit.nth)),
        ("/login", _) => Reply::html("<form><input name=password></form>"),
        _ if hit.nth == 1 => Reply::page().after(60.0),
        (_, Some("session=2") | None) => Reply::redirect("/login"),
        _ => Reply::page(),
    });
    let (rig, login) = (Rig::shared(), site.url(0, "/login"));
    rig.write("leveret.toml", format!("[hosts.'{}'.login]\nurl = '{login}'\nfields.password = 'x'", Site::address(0)));
    rig.ok(&format!("enqueue {}", site.url(0, "/page")));
    let first = rig.worker(MORTAL);
    until("the new session is being tried", || site.pages().iter().any(|hit| hit.path == "/page"));
    drop(first);
    rig.ok(&format!("worker {MORTAL} --until-done"));
    assert_eq!(column(&rig.ok("export --outcome all").lines(), "outcome"), ["fetched"]);
    assert_eq!(site.pages().iter().filter(|hit| hit.method == "POST").count(), 2);
}

#[test]
fn four_workers_log_in_to_django_once_and_renew_once_and_no_secret_is_left_anywhere() {
    let rig = Rig::shared();
    let Some(django) = Django::start(&rig) else { return };
    rig.run("worker").expect(2).says("leveret.toml:1").says("SHOP_PASSWORD is not set");
    let options = "--allow-private --follow --host-rate 50 --lease-time 5s --settle-time 3s --save body,headers --warc warc --log-level debug";
    let mut workers: Vec<_> =
        (0..4).map(|_| with_password(&rig, PASSWORD, &format!("worker --until-done {options}"))).collect();
    workers.iter_mut().for_each(|worker| worker.await_log("worker started"));
    rig.ok(&format!("enqueue {} {}", django.url("/page/0"), django.url("/page/missing")));
    django.await_pages(60);
    assert_eq!(django.logins(), 1);
    let mut secrets = end_sessions(&rig);
    django.await_pages(140);
    assert_eq!(django.logins(), 2);

    rig.ok("pause");
    until("they have paused", || rig.status()["workers"].as_array().unwrap().iter().all(|worker| worker["held"] == 0));
    let (_dashboard, port) = crate::dashboard::serve(&rig, "");
    let mut seen = ["status", "failed", "patterns", "hosts?most=9"]
        .map(|path| http(port, &format!("GET /api/{path}"), "").1)
        .concat();
    let queued = amqp::contents(&rig);
    assert!(queued.contains("/page/"));
    seen += &queued;
    rig.ok("resume");

    django.await_pages(200);
    workers[0].signal(Signal::KILL);
    seen += &workers.remove(0).wait().log;
    django.await_pages(260);
    assert_eq!(django.logins(), 2);
    rig.wipe_redis();
    seen.extend(workers.into_iter().map(|worker| worker.wait().expect(0).log));
    assert!(django.logins() <= 3 && django.count("GET /accounts/logout") == 0, "{}", django.logins());
    assert_eq!(column(&rig.ok("export").lines(), "title"), sorted((0..500).map(|number| format!("Page {number}"))));
    assert_eq!(column(&rig.ok("export --outcome skipped").lines(), "reason"), ["login", "login"]);

    secrets.extend(end_sessions(&rig).into_iter().chain([PASSWORD, "correct+horse"].map(String::from)));
    seen += &Process::spawn(&mut rig.program("sh", "-c 'cat results/* && zcat warc/*'")).wait().out;
    seen += &rig.ok("failed list --json").out;
    assert!(secrets.len() >= 4 && seen.contains("WARC-Type: response"));
    assert_eq!(secrets.iter().find(|secret| seen.contains(*secret)), None);
}

#[test]
fn a_wrong_password_is_tried_three_times_and_the_right_one_fetches_the_dead_letters() {
    let rig = Rig::shared();
    let Some(django) = Django::start(&rig) else { return };
    let tried = |password: &str| {
        with_password(&rig, password, &format!("try {} --allow-private --host-rate 0", django.url("/page/7"))).wait()
    };
    tried("wrong").expect(1).says("showed its form again").says("Please enter a correct username and password");
    tried(PASSWORD).expect(0).says("Page 7");

    rig.seeds((0..30).map(|number| django.url(format!("/page/{number}"))));
    rig.ok("enqueue seeds.txt");
    let workers: Vec<_> =
        (0..3).map(|_| with_password(&rig, "wrong", &format!("worker --until-done {FAST}"))).collect();
    workers.into_iter().for_each(|worker| _ = worker.wait().expect(3));
    assert_eq!((column(&rig.dead_letters(30), "reason"), django.logins() - 2), (vec!["login".to_owned(); 30], 3));
    rig.ok("failed retry --reason login");
    with_password(&rig, PASSWORD, &format!("crawl {FAST}")).wait().expect(0);
    assert_eq!((rig.ok("export").lines().len(), django.logins()), (30, 6));

    // Each run logs in once. Pages that the account may not see cost no further login, and a logout under any name costs two, however many links it has.
    for (strays, most_logins) in [("/staff/", 0), ("/bye?from=", 4)] {
        let (before, pages) = (django.logins(), (100..130).map(|number| django.url(format!("/page/{number}"))));
        let pages: Vec<_> = pages
            .zip(0..)
            .flat_map(|(page, n)| [Some(page), (n % 3 == 2).then(|| django.url(format!("{strays}{n}")))])
            .flatten()
            .collect();
        rig.seeds(pages);
        with_password(&rig, PASSWORD, &format!("crawl seeds.txt --fresh {FAST} --concurrency 1")).wait().expect(0);
        assert_eq!(
            (rig.ok("export").lines().len(), column(&rig.ok("export --outcome failed").lines(), "reason")),
            (30, vec!["login".to_owned(); 10])
        );
        assert!(django.logins() - before - 1 <= most_logins, "{strays}: {}", django.logins() - before);
    }
}

#[test]
fn a_bearer_token_is_renewed_and_basic_is_tried_three_times_and_neither_leaves_its_host() {
    let token = Arc::<AtomicUsize>::default();
    let current = token.clone();
    let site = Site::new(3, move |hit| {
        let given = hit.headers.get("authorization").cloned().unwrap_or_default();
        match (hit.host, hit.path.as_str()) {
            (0, "/session") if hit.body == r#"{"key":"k"}"# => Reply::of(
                "application/json",
                json!({ "data": { "jwt": format!("t{}", current.fetch_add(1, SeqCst) + 1) } }).to_string(),
            ),
            (0, "/away") => Reply::redirect(hit.url(2, "/0")),
            (0, _) if given == format!("Bearer t{}", current.load(SeqCst)) => Reply::page(),
            (1, _) if given == "Basic YW5uOnJpZ2h0" => Reply::page(),
            (2, _) if given.is_empty() => Reply::page(),
            _ => Reply::status(401),
        }
    });
    let rig = Rig::shared();
    let logins = format!(
        "[hosts.'127.0.0.1'.login]\nurl = '{}'\nfields.key = 'k'\ntoken = '$.data.jwt'\n\
         [hosts.'127.0.0.2'.login]\nbasic = true\nfields = {{ username = 'ann', password = '${{SHOP_PASSWORD}}' }}",
        site.url(0, "/session")
    );
    rig.write("leveret.toml", logins);
    rig.seeds(site.urls(30).into_iter().chain([site.url(0, "/away")]));
    with_password(&rig, "wrong", &format!("crawl seeds.txt {FAST}")).wait().expect(0);
    assert_eq!(
        (rig.ok("export").lines().len(), column(&rig.dead_letters(10), "host")),
        (21, vec!["127.0.0.2".to_owned(); 10])
    );
    assert_eq!(site.hits().iter().filter(|hit| hit.host == 1 && hit.headers.contains_key("authorization")).count(), 3);

    token.fetch_add(1, SeqCst);
    with_password(&rig, "right", &format!("crawl seeds.txt --fresh {FAST}")).wait().expect(0);
    assert_eq!(column(&rig.ok("export").lines(), "attempts"), vec!["1"; 31]);
    assert_eq!(site.paths().iter().filter(|path| *path == "/session").count(), 2);
}

#[test]
fn the_fleet_shares_a_jar_that_starts_from_a_browsers_file() {
    const ODD: &str = r#"odd={"a": "b c", "à": [1]}"#;
    let site = Site::new(2, |hit| match (hit.path.as_str(), hit.headers.get("cookie").map_or("", String::as_str)) {
        ("/0", "sid=first; gone=1") => {
            let page = Reply::links((1..20).map(|page| format!("/{page}")))
                .header("Set-Cookie", "sid=second; Path=/; HttpOnly");
            page.header("Set-Cookie", ODD).header("Set-Cookie", "gone=; Max-Age=0")
        }
        (_, cookies)
            if hit.host == 0 && cookies == format!("sid=second; {ODD}") || hit.host == 1 && cookies.is_empty() =>
        {
            Reply::page()
        }
        _ => Reply::status(403),
    });
    let rig = Rig::shared();
    rig.write("cookies.txt", "# Netscape HTTP Cookie File\n127.0.0.1\tFALSE\t/\tFALSE\t0\tsid\tfirst\n127.0.0.1\tFALSE\t/\tFALSE\t0\tgone\t1\n");
    rig.ok(&format!("enqueue {}", site.url(0, "/0")));
    let worker = format!("worker {FAST} --follow --cookies cookies.txt --save headers --until-done");
    rig.ok(&format!("{worker} --max-requests 1"));
    rig.ok(&format!("enqueue {}", site.url(1, "/1")));
    rig.ok(&worker);
    let records = rig.ok("export --outcome all");
    assert_eq!(
        (column(&records.lines(), "outcome"), records.out.contains("second")),
        (vec!["fetched".to_owned(); 21], false)
    );
}

#[test]
fn a_sitemap_gets_all_that_a_page_does() {
    let (rig, port) = (Rig::shared(), free_port());
    let site = Site::new(1, |hit| {
        let has = |name: &str, text: &str| hit.headers.get(name).is_some_and(|value| value.contains(text));
        match hit.path.as_str() {
            _ if !(has("via", "tinyproxy") && has("x-key", "k") && has("x-all", "1") && has("cookie", "table=1")) => {
                Reply::status(403)
            }
            "/in" if hit.method == "GET" => Reply::html("<form method=post><input type=password name=pw></form>"),
            "/in" => Reply::page().header("Set-Cookie", "sid=1"),
            _ if !has("cookie", "sid=1") => Reply::redirect("/in"),
            "/sitemap.xml" => Reply::of("text/plain", zstd::bulk::compress(hit.url(0, "/1").as_bytes(), 1).unwrap())
                .header("Content-Encoding", "zstd"),
            _ => Reply::page(),
        }
    });
    let Some(tinyproxy) = tool("tinyproxy") else { return };
    rig.write("proxy.conf", format!("Port {port}\nListen 127.0.0.1\nMaxClients 100\nTimeout 60\n"));
    let _proxy = Process::spawn(&mut rig.program(tinyproxy, "-d -c proxy.conf"));
    await_port(port);
    let table = format!(
        "proxy = '127.0.0.1:{port}'\nheaders.X-Key = 'k'\ncookies = 'table=1'\nlogin = {{ url = '{}', fields.pw = 'x' }}",
        site.url(0, "/in")
    );
    rig.write("leveret.toml", format!("[hosts.'127.0.0.1']\n{table}"));
    rig.ok(&format!("crawl --sitemap {} {FAST} --header 'X-All: 1'", site.url(0, "/")));
    assert_eq!(column(&rig.ok("export").lines(), "url"), [site.url(0, "/1")]);
    assert!(site.hits().iter().all(|hit| hit.headers.contains_key("via")));
    assert_eq!(site.hits().iter().filter(|hit| hit.method == "POST").count(), 1);
}

#[test]
fn any_sign_of_a_logout_renews_and_neither_forbidden_pages_nor_a_stale_password_lock_the_fleet_out() {
    let session = Arc::<AtomicUsize>::default();
    let current = session.clone();
    let site = Site::new(1, move |hit| {
        let cookie = format!("s={}", current.load(SeqCst));
        match hit.path.as_str() {
            "/in" if hit.body == "pw=right" => Reply::page().header("Set-Cookie", cookie),
            "/in" => Reply::html("<form id=in><input name=pw></form>"),
            path if path.starts_with("/admin") => Reply::redirect("/in"),
            _ if hit.headers.get("cookie") == Some(&cookie) => Reply::page(),
            _ if hit.number() < 10 => Reply::redirect("/in"),
            _ => Reply::html("<form id=in></form>"),
        }
    });
    let (rig, url) = (Rig::shared(), site.url(0, "/in"));
    rig.write(
        "leveret.toml",
        format!(
            "[hosts.'127.0.0.1'.login]\nurl = '{url}'\nfields.pw = '${{SHOP_PASSWORD}}'\nlogged_out.select = '#in'"
        ),
    );
    let crawl = |password: &str, paths: &[&str]| {
        rig.seeds(paths.iter().map(|path| site.url(0, path)));
        with_password(&rig, password, &format!("crawl seeds.txt {FAST} --concurrency 1 --json")).wait().expect(0).json()
            ["fetched"]
            .take()
    };
    let posts = |body: &str| site.hits().iter().filter(|hit| hit.body == body).count();
    for (page, fetched) in [("/1", 1), ("/2", 2), ("/12", 3)] {
        session.fetch_add(1, SeqCst);
        assert_eq!((crawl("right", &[page]), posts("pw=right")), (json!(fetched), fetched));
    }
    assert_eq!(crawl("right", &["/admin/1", "/admin/2", "/admin/3", "/admin/4", "/admin/5", "/3"]), 4);
    for (wrong, right) in [(["/20", "/21"], "/4"), (["/22", "/23"], "/5")] {
        crawl("wrong", &wrong);
        crawl("right", &[right]);
    }
    assert_eq!((&rig.status()["fetched"], posts("pw=wrong"), posts("pw=right")), (&json!(6), 3, 3));
}

#[test]
fn a_public_price_is_never_recorded_as_a_members_whenever_djangos_sessions_are_deleted() {
    let rig = Rig::shared();
    let Some(django) = Django::start(&rig) else { return };
    rig.write("leveret.toml", rig.read("leveret.toml") + "\n[[extract]]\nfields.price = '.price'");
    rig.seeds((0..120).map(|number| django.url(format!("/product/{number}"))));
    let members = sorted((0..120).map(|number| (80 + number % 10).to_string()));
    // Between two nights; just after the login; in the middle; and as the last pages come.
    for (night, ends) in [&[][..], &[], &[1, 40, 80], &[3, 119]].into_iter().enumerate() {
        let (before, line) =
            (django.count("GET /product/"), format!("crawl seeds.txt --recrawl {FAST} --host-rate 60"));
        let crawl = with_password(&rig, PASSWORD, &line);
        for pages in ends {
            until("so many were served", || django.count("GET /product/") >= before + pages);
            end_sessions(&rig);
        }
        crawl.wait().expect(0);
        assert_eq!(column(&rig.ok("export --items").lines(), "price"), members, "night {night}");
        end_sessions(&rig);
    }
    assert!(rig.ok("changes").out.is_empty());
}
