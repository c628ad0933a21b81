//! A process dies between each two steps of a task's life and of `failed retry`, and nothing is lost.

use crate::support::*;

fn die_at(rig: &Rig, point: &str, line: &str) {
    let ended = Process::spawn(rig.command(line).env("LEVERET_CRASH_AT", point)).wait();
    assert_eq!(ended.code, None, "{point} was not reached: {}", ended.log);
}

/// Each point is met by a task of its own, which has the point's name in its URL.
#[test]
fn between_the_steps_of_a_task() {
    let site = Site::new(1, |hit| match hit.path.split('/').collect::<Vec<_>>()[1..] {
        ["page", point] => Reply::links([format!("/child/{point}")]),
        ["flaky", _] if hit.nth == 1 => Reply::status(500),
        ["gone", _] => Reply::status(404),
        _ => Reply::page(),
    });
    let (rig, worker) = (Rig::shared(), format!("worker {MORTAL} --follow --until-done"));
    let points = [
        ("claimed", "page", 1),
        ("fetched", "page", 2),
        ("published", "page", 2),
        ("linked", "page", 2),
        ("stored", "page", 2),
        ("marked", "page", 1),
        ("deferred", "flaky", 2),
        ("explained", "gone", 2),
        ("marked", "gone", 1),
    ];
    for (point, kind, most_requests) in points {
        let path = format!("/{kind}/{point}");
        rig.ok(&format!("enqueue {}", site.url(0, &path)));
        die_at(&rig, &format!("{point}={}", if point == "published" { "/child" } else { &path }), &worker);
        rig.ok(&worker).because("finished");
        let urls = column(&rig.records(), "url");
        assert!(urls.contains(&site.url(0, &path)), "{path}");
        assert!(kind != "page" || urls.contains(&site.url(0, format!("/child/{point}"))), "the link of {path}");
        assert_eq!(site.paths().iter().filter(|one| **one == path).count(), most_requests, "{path}");
    }
    assert_eq!(column(&rig.dead_letters(2), "url"), [site.url(0, "/gone/explained"), site.url(0, "/gone/marked")]);
}

#[test]
fn between_the_confirm_and_the_mark_of_enqueue() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.seeds(site.urls(20));
    die_at(&rig, "published", "enqueue seeds.txt");
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    site.saw_each_once(20);
}

#[test]
fn between_the_steps_of_failed_retry() {
    let (rig, site) =
        (Rig::shared(), Site::new(1, |hit| if hit.nth == 1 { Reply::status(404) } else { Reply::page() }));
    let points = ["retry_cleared", "published", "retry_marked", "retry_acked"];
    rig.seeds(points.map(|point| site.url(0, format!("/{point}"))));
    rig.run(&format!("crawl seeds.txt {FAST}")).expect(3);
    rig.dead_letters(4);
    for point in points {
        die_at(&rig, point, &format!("failed retry --url /{point}"));
    }
    // The first three are still dead letters, and two of those are queued as well.
    until("the dead letters are back", || rig.ok("failed list --json").lines().len() >= 3);
    rig.ok("failed retry --all");
    rig.ok(&format!("crawl {FAST}"));
    assert_eq!((rig.ok("export").lines().len(), site.page_count()), (4, 8));
    rig.dead_letters(0);
}
