//! A run remembers its options, and private services need not start for a look.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::*;

/// Each page links to the next three.
fn tree(pages: usize, latch: &Latch) -> Site {
    let latch = latch.clone();
    Site::new(1, move |hit| {
        let page = Reply::links(
            (1..=3)
                .map(|child| 3 * hit.number() + child)
                .filter(|child| *child < pages)
                .map(|child| format!("/{child}")),
        );
        if hit.number() < 34 { page } else { page.held_by(&latch) }
    })
}

fn open() -> Latch {
    let latch = Latch::new();
    latch.cancel();
    latch
}

#[test]
fn a_bare_crawl_resumes_with_the_options_that_the_run_began_with() {
    let (rig, latch) = (Rig::shared(), Latch::new());
    let site = tree(527, &latch);
    let mut first = rig.spawn(&format!("crawl {} --follow {FAST} --output out --save links,text", site.url(0, "/0")));
    site.await_pages(35);
    first.signal(Signal::INT);
    first.await_log("finishing what is in flight");
    latch.cancel();
    first.wait().expect(1).says("run `leveret crawl` in this folder");
    assert!(site.page_count() < 100);

    rig.ok("crawl --max-requests 20").says("with the options that it began with: --allow-private --follow");
    rig.ok("crawl --save links").says("has finished.");
    site.saw_each_once(527);
    let records = rig.ok("export out").lines();
    assert!(records.len() == 527 && records.iter().all(|record| record["links"].is_array()));
    assert!(records[0]["text"].is_string() && records.iter().any(|record| record["text"].is_null()));

    // The next run owes nothing to this one, least of all its way to private addresses.
    rig.ok(&format!("enqueue --fresh {}", site.url(0, "/0")));
    rig.run("crawl").expect(3);
    assert_eq!(rig.dead_letters(1)[0]["reason"], "private_address");
}

#[test]
fn what_cannot_be_recalled_is_refused_unless_the_change_is_asked_for() {
    let (rig, site) = (Rig::shared(), tree(60, &open()));
    let secret = "--header 'Cookie: session=s3cret'";
    rig.ok(&format!("crawl {} --follow {FAST} {secret} --max-requests 5", site.url(0, "/0")));
    let kept = format!(".leveret-run.{}.json", rig.name);
    assert!(!rig.read(&kept).contains("s3cret"));
    assert_eq!(rig.path(&kept).metadata().unwrap().permissions().mode() & 0o077, 0);
    rig.run("crawl").expect(2).says("had --header, which is not kept");
    rig.ok(&format!("crawl {secret} --max-depth 9 --max-requests 5"))
        .says("the rules change within this run (--max-depth)");

    // As on another machine.
    std::fs::remove_file(rig.path(&kept)).unwrap();
    rig.run(&format!("crawl {FAST}")).expect(1).says("--max-depth, follow and extract rules").says("--change-rules");
    assert_eq!(site.page_count(), 10);
    rig.ok(&format!("crawl {FAST} --follow --max-depth 8")).says("the rules change within this run");
    site.saw_each_once(60);
}

#[test]
fn a_broken_rule_gets_a_right_hint_and_never_blocks_stop() {
    let rig = Rig::shared();
    let worker = rig.worker(FAST);
    rig.write("leveret.toml", format!("name = '{}'\nfollow = true\n[[follow]]\nmatch = 'x'\n", rig.name));
    rig.run("crawl").expect(2).says("leveret.toml:3").says("which imply it; remove that line");
    let by_file = |line: &str| Process::spawn(rig.command(line).env_remove("LEVERET_NAME")).wait().expect(0);
    assert_eq!(by_file("status --json").json()["workers"].as_array().unwrap().len(), 1);
    by_file("stop").says("leveret.toml:3");
    worker.wait().because("stopped");
}

#[test]
fn after_a_crawl_on_private_services_a_look_starts_nothing() {
    let (rig, site) =
        (Rig::unstarted(), Site::new(1, |hit| if hit.number() < 4 { Reply::page() } else { Reply::status(404) }));
    rig.seeds(site.urls(6));
    rig.ok(&format!("crawl seeds.txt {FAST}")).says("starting the private RabbitMQ");
    let look = |line: &str| {
        let ended = Process::spawn(rig.command(line).env("PATH", "/nowhere")).wait().expect(0);
        assert_eq!(ended.log, "");
        ended
    };
    let (status, letters) = (look("status --json").json(), look("failed list --json --run latest").lines());
    assert_eq!((&status["fetched"], &status["finished"], letters.len()), (&4.into(), &true.into(), 2));
    assert_eq!(look("failed list --json --url /5").lines().len(), 1);
    look("status").says("has finished");

    // An order that needs only Redis still outdates what was noted.
    rig.ok("pause");
    assert_eq!(
        (rig.status()["state"].as_str(), look("status --json").json()["state"].as_str()),
        (Some("paused"), Some("paused"))
    );
}
