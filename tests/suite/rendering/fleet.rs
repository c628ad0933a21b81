//! Rendering across workers: who renders what, logins, and kills.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::{json, shell, with_chromium};
use crate::support::*;

const RULE: &str = "[[extract]]\nfields.name = { select = 'h1', required = true }";

/// Every page has scripts, and one in ten needs them: as a shell, or for the one field.
fn mostly_static() -> Site {
    Site::new(1, |hit| {
        let (name, words) =
            (format!("<h1>Tea {}</h1>", hit.number()), "Enough words for this to be a page of its own.");
        match hit.number() % 20 {
            0 => shell(&format!("app.innerHTML = '{name}'")),
            10 => Reply::html(format!("{words}<script>document.write('{name}')</script>")),
            _ => Reply::html(format!("{words}{name}<script>let visits = 1</script>")),
        }
    })
}

fn assert_all_teas(rig: &Rig, count: usize) {
    assert_eq!(
        column(&rig.ok("export --items").lines(), "name"),
        sorted((0..count).map(|number| format!("Tea {number}")))
    );
}

#[test]
fn auto_renders_only_the_pages_that_need_it() {
    let Some(rig) = with_chromium(Rig::shared) else { return };
    let site = mostly_static();
    rig.write("leveret.toml", RULE);
    // A browser that cannot start would stop the worker.
    rig.seeds(site.urls(10).split_off(1));
    rig.ok(&format!("crawl seeds.txt {FAST} --render auto --browser false"));

    rig.seeds(site.urls(60));
    rig.ok(&format!("crawl seeds.txt {FAST} --render auto --tabs 2"));
    assert_all_teas(&rig, 60);
    assert_eq!(rig.records().iter().filter(|record| record["rendered"] == true).count(), 6);
    site.saw_each_once(60);
}

#[test]
fn tasks_that_need_a_browser_wait_for_a_worker_that_has_one() {
    let Some(rig) = with_chromium(Rig::shared) else { return };
    let site = mostly_static();
    rig.write("leveret.toml", format!("[[render]]\nmatch = '/20$'\n{RULE}"));
    let mode = |number| ["always", "auto"].get(number / 10).filter(|_| number % 10 == 0);
    rig.seeds(
        site.urls(30)
            .into_iter()
            .enumerate()
            .map(|(number, url)| json!({ "url": url, "render": mode(number) }).to_string()),
    );
    rig.ok("enqueue seeds.txt");
    let mut plain = Process::spawn(rig.command(&format!("worker {FAST} --until-done")).env("PATH", ""));
    plain.await_log("will wait for a worker that has one");
    until("status names the cause", || {
        let status = rig.status();
        status["fetched"] == 27
            && status["held_by"]
                .as_str()
                .is_some_and(|cause| cause.contains("no worker has a browser, which is needed for 3 tasks"))
    });
    assert!(plain.is_running());

    rig.ok(&format!("worker {FAST} --until-done --tabs 1"));
    plain.wait().because("finished");
    assert_all_teas(&rig, 30);
    assert_eq!(column(&rig.records(), "attempts"), vec!["1"; 30]);
    assert_eq!(site.page_count(), 31, "only the page of `auto` had to be seen by both");
}

#[test]
fn a_login_that_needs_scripts_opens_the_site_for_the_fleet() {
    let Some(rig) = with_chromium(Rig::shared) else { return };
    let session = Arc::new(AtomicUsize::new(1));
    let current = session.clone();
    let site = Site::new(2, move |hit| {
        let cookie = format!("session=s{}", current.load(SeqCst));
        let is_in = hit.headers.get("cookie").is_some_and(|sent| sent.contains(&cookie));
        match hit.path.as_str() {
            "/login" => shell(
                "app.innerHTML = '<input id=user><input type=password><button>Show</button><button id=go>Sign in</button><button>Forgot it?</button>';
                 go.onclick = () => fetch('/session', { method: 'POST', body: btoa(user.value + user.nextSibling.value) })
                   .then(answer => { if (answer.ok) document.cookie = 'proof=ann', location = '/plain' })",
            ),
            "/session" if hit.body == "YW5uc2VzYW1l" => Reply::page().header("Set-Cookie", format!("{cookie}; HttpOnly")),
            "/foreign" => shell(&format!("fetch('{}', {{ mode: 'no-cors' }}).then(() => app.append('asked'))", hit.url(0, "/ridden"))),
            path if path.starts_with("/app") => {
                shell("fetch('/api').then(one => one.json()).then(name => app.append(name, ' ', document.cookie))")
            }
            _ if !is_in => Reply::status(401),
            "/api" => json(json!("Ann")),
            _ => Reply::html("For members, who can read this without any script"),
        }
    });
    let settings = |password| {
        let login = format!("url = '{}'\nfields = {{ user = 'ann', password = '{password}' }}", site.url(0, "/login"));
        rig.write("leveret.toml", format!("[hosts.'127.0.0.1'.login]\n{login}"));
    };
    let crawl =
        |seeds: &[String]| rig.ok(&format!("crawl {} {FAST} --render auto --tabs 1 --save text", seeds.join(" ")));
    let logins = || site.paths().iter().filter(|path| *path == "/session").count();
    settings("sesame");
    crawl(&[site.url(0, "/plain"), site.url(0, "/app/1"), site.url(1, "/foreign")]);
    assert_eq!(logins(), 1);
    // Only the page's own request can tell that the session has ended.
    session.fetch_add(1, SeqCst);
    crawl(&[site.url(0, "/app/2")]);
    let texts = ["Ann proof=ann", "Ann proof=ann", "For members, who can read this without any script", "asked"];
    assert_eq!((column(&rig.records(), "text"), logins()), (texts.map(String::from).into(), 2));
    assert_eq!(site.hits().iter().find(|hit| hit.path == "/ridden").unwrap().headers.get("cookie"), None);

    settings("wrong");
    crawl(&[3, 4, 5, 6].map(|number| site.url(0, format!("/{number}"))));
    assert_eq!((column(&rig.dead_letters(4), "reason"), logins()), (vec!["login".to_owned(); 4], 5));
}

#[test]
fn killing_chromium_ten_times_and_workers_five_loses_nothing_and_leaves_nothing() {
    let Some(rig) = with_chromium(Rig::alone) else { return };
    let site = Site::new(1, |hit| match hit.path.starts_with("/api/") {
        true => json(json!(format!("<h1>Tea {}</h1>", hit.number()))),
        false => shell("fetch('/api' + location.pathname).then(one => one.json()).then(html => app.innerHTML = html)"),
    });
    rig.write("leveret.toml", RULE);
    rig.seeds(site.urls(500));
    rig.ok("enqueue seeds.txt");
    std::fs::create_dir(rig.path("tmp")).unwrap();
    let line = format!("worker {MORTAL} --render --tabs 3 --concurrency 6 --prefetch 12 --until-done");
    let start = || Process::spawn(rig.command(&line).env("TMPDIR", rig.path("tmp")));
    let mut workers = vec![start(), start()];
    for kill in 0..15 {
        site.await_pages(site.page_count() + 40);
        until("a browser runs", || !workers[0].children("chromium").is_empty());
        match kill % 3 {
            2 => workers.remove(0).signal(rustix::process::Signal::KILL),
            _ => workers[0].kill_children("chromium"),
        }
        workers.resize_with(2, start);
    }
    workers.into_iter().for_each(|worker| _ = worker.wait().because("finished"));

    assert_all_teas(&rig, 500);
    assert_eq!((column(&rig.records(), "attempts"), rig.audit("")), (vec!["1".to_owned(); 500], [500, 500, 0, 0, 0]));
    let folder = rig.path("tmp").display().to_string();
    let is_ours = |process: std::path::PathBuf| {
        process.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(&folder))
            || std::fs::read(process.join("cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(&folder))
    };
    until("no process or file of a browser is left", || {
        !std::fs::read_dir("/proc").unwrap().flatten().any(|process| is_ours(process.path()))
            && rig.path("tmp").read_dir().unwrap().next().is_none()
    });
}
