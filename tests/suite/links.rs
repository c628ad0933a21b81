//! Following links, in the order that the user chose.

use std::time::Instant;

use serde_json::json;

use crate::support::*;

/// Every path has three children, down to three letters.
fn tree() -> Site {
    Site::new(1, |hit| {
        Reply::links(
            ["a", "b", "c"].iter().filter(|_| hit.path.len() < 4).map(|letter| format!("{}{letter}", hit.path)),
        )
    })
}

/// Every page links to its children in a tree, its parent, the root and a page far away.
fn web(pages: usize) -> Site {
    Site::new(1, move |hit| {
        let page = hit.number();
        Reply::links(
            (1..=4)
                .map(|child| 4 * page + child)
                .chain([page / 4, 0, page * 7919 % pages])
                .filter(|link| *link < pages),
        )
    })
}

#[test]
fn fifo_is_breadth_first_and_lifo_is_depth_first() {
    // A host that seems to stall has its tasks parked, and they come back only about in order.
    let rig = Rig::quiet();
    for one_at_a_time in ["--concurrency 1", "--host-concurrency 1"] {
        let visit = |order| {
            let site = tree();
            rig.ok(&format!("crawl {} --fresh --follow {FAST} {one_at_a_time} --order {order}", site.url(0, "/")));
            site.paths()
        };
        let (breadth, depth) = (visit("fifo"), visit("lifo"));
        let mut expected = sorted(depth.clone());
        assert_eq!((&depth, depth.len()), (&expected, 40), "{one_at_a_time}");
        expected.sort_by_key(String::len);
        assert_eq!(breadth, expected, "{one_at_a_time}");
    }
}

#[test]
fn one_at_a_time_keeps_its_order_however_long_tasks_wait_in_the_worker() {
    // The first answers stagger the deliveries. The long one ends when only some of those have waited for 45 s.
    let site = Site::new(1, |hit| Reply::page().after(*[1.0, 1.0, 1.0, 1.0, 43.0].get(hit.number()).unwrap_or(&0.0)));
    let rig = Rig::unstarted().sharing();
    rig.seeds(site.urls(30));
    rig.ok(&format!("crawl seeds.txt {FAST} --order fifo --concurrency 1 --prefetch 10 --timeout 90s"));
    assert!(site.pages().iter().map(Hit::number).eq(0..30), "{:?}", site.paths());
}

#[test]
fn larger_priorities_go_first() {
    let (rig, site) = (Rig::shared(), Site::plain(3));
    rig.seeds((0..330).map(|number| {
        json!({ "url": site.url(number % 3, format!("/{}", number)), "priority": number % 11 }).to_string()
    }));
    rig.ok("enqueue seeds.txt");
    let queue = rig.ok("queue --json").json();
    assert_eq!(
        (&queue["by_priority"][0], &queue["next"][0]["url"]),
        (&json!({ "priority": 10, "tasks": 30, "ready": 30 }), &json!(site.url(1, "/10")))
    );
    rig.ok(&format!("crawl {FAST} --concurrency 1"));
    assert!(site.pages().iter().map(|hit| hit.number() % 11).is_sorted_by(|a, b| a >= b), "{:?}", site.paths());
    site.saw_each_once(330);
}

#[test]
fn a_task_keeps_its_turn_while_its_worker_reads_the_fleets_robots_txt() {
    let (rig, site) = (Rig::quiet(), Site::plain(1));
    rig.ok(&format!("crawl {} {FAST}", site.url(0, "/")));
    // A `data:` URL needs no robots.txt, so it is ready while the task before it is not.
    let seeds = rig.seeds((0..20).flat_map(|number| [site.url(0, format!("/{number}")), format!("data:,{number}")]));
    let records = rig.ok(&format!("crawl seeds.txt {FAST} --concurrency 1 --output -")).lines();
    assert_eq!(records.iter().map(|record| record["url"].as_str().unwrap()).collect::<Vec<_>>(), seeds);

    // The first ten wait for the one that fetches robots.txt, and later deliveries join them. The gate has met host 0.
    let site = Site::plain(2);
    for host in [0, 1] {
        let seeds = rig.seeds((0..40).map(|number| site.url(host, format!("/{number}"))));
        rig.ok(&format!("crawl seeds.txt {FAST} --host-concurrency 1 --order fifo --prefetch 10"));
        let hits = site.pages().into_iter().filter(|hit| hit.host == host);
        assert_eq!(hits.map(|hit| hit.url(host, &hit.path)).collect::<Vec<_>>(), seeds);
    }
}

#[test]
fn a_large_site_full_of_cycles_is_fetched_once_and_every_worker_knows_the_end() {
    let (rig, site) = (Rig::alone(), web(50_000));
    rig.ok(&format!("enqueue {}", site.url(0, "/0")));
    for worker in [(); 3].map(|()| rig.spawn(&format!("worker {FAST} --follow --until-done"))) {
        worker.wait().because("finished");
    }
    let after = Instant::now() - site.hits().last().unwrap().at;
    println!("the last worker exited {after:?} after the last page");
    assert!(after < seconds(5.0));
    site.saw_each_once(50_000);
}

#[test]
fn killed_workers_miss_no_page_of_a_large_site() {
    let (rig, site, line) = (Rig::shared(), web(50_000), format!("worker {MORTAL} --follow --until-done --save none"));
    rig.ok(&format!("enqueue {}", site.url(0, "/0")));
    let mut workers: Vec<Process> = (0..3).map(|_| rig.spawn(&line)).collect();
    for pages in [100, 2000, 10_000, 25_000, 40_000] {
        site.await_pages(pages);
        workers.remove(0);
        workers.push(rig.spawn(&line));
    }
    for worker in workers {
        worker.wait().because("finished");
    }
    assert_eq!(rig.ok("export").out.lines().count(), 50_000);
}

#[test]
fn links_are_resolved_and_kept_in_scope_and_inherit_meta() {
    let site = Site::new(2, |hit| match hit.path.as_str() {
        "/" => Reply::html(format!(
            "<!-- <base href=/wrong/> -->{}<base href=/real/><a href='http://[x'></a><a href='?a=1&amp;b=2'></a><a href=x rel=nofollow></a>\
             <a href='page?utm_source=a'></a><a href='page?utm_source=b#c'></a><a href=/away></a><a href={}></a><a href=/{}></a>",
            " ".repeat(5000),
            hit.url(1, "/other-host"),
            "loop/".repeat(20),
        )),
        "/away" => Reply::redirect(hit.url(1, "/landing")),
        "/landing" => Reply::links([hit.url(0, "/from-outside"), hit.url(1, "/deeper")]),
        _ => Reply::page(),
    });
    let rig = Rig::shared();
    rig.seeds([json!({ "url": site.url(0, "/"), "meta": { "shop": 7 } }).to_string()]);
    rig.ok(&format!("crawl seeds.txt {FAST} --follow --ignore-param utm_*"));
    assert_eq!(sorted(site.paths()), ["/", "/away", "/landing", "/real/?a=1&b=2", "/real/page?utm_source=a"]);
    let away = rig.records().into_iter().find(|record| record["url"] == site.url(0, "/away")).unwrap();
    assert_eq!(
        json!([away["meta"], away["depth"], away["parent"], away["final_url"]]),
        json!([{ "shop": 7 }, 1, site.url(0, "/"), site.url(1, "/landing")])
    );
}

#[test]
fn under_max_depth_a_page_found_again_nearer_the_seed_is_visited_again() {
    let latch = Latch::new();
    let site = Site::new(1, move |hit| match hit.path.as_str() {
        "/" => Reply::links(["/long", "/short"]),
        "/long" => Reply::links(["/way"]),
        "/way" => Reply::links(["/hub"]),
        "/short" => Reply::links(["/hub"]).held_by(&latch),
        "/hub" => {
            latch.cancel();
            Reply::links(["/child"])
        }
        _ => Reply::links(["/too-deep"]),
    });
    Rig::shared().ok(&format!("crawl {} {FAST} --follow --max-depth 3", site.url(0, "/")));
    assert_eq!(sorted(site.paths()), ["/", "/child", "/hub", "/hub", "/long", "/short", "/way"]);
}

#[test]
fn a_hosts_budget_ends_an_endless_site() {
    let site = web(1_000_000);
    Rig::shared().ok(&format!("crawl {} {FAST} --follow --host-budget 75", site.url(0, "/0")));
    site.saw_each_once(75);
}

#[test]
fn sitemaps_are_found_through_robots_txt_and_read_when_gzipped_twice() {
    let site = Site::with_robots(1, |hit| match hit.path.as_str() {
        "/robots.txt" => Reply::of("text/plain", format!("Sitemap: {}", hit.url(0, "/index.xml"))),
        "/index.xml" => Reply::of(
            "text/xml",
            format!("<sitemapindex><sitemap><loc>{}</loc></sitemap></sitemapindex>", hit.url(0, "/a.xml.gz")),
        ),
        "/a.xml.gz" => {
            let map = format!("<urlset><url><loc>{}</loc></url></urlset>", hit.url(0, "/page?a=1&amp;b=2"));
            Reply::of("application/gzip", gzip(&gzip(map.as_bytes()))).header("Content-Encoding", "gzip")
        }
        _ => Reply::page(),
    });
    let rig = Rig::shared();
    rig.run(&format!("enqueue --sitemap {}", site.url(0, "/"))).expect(1).says("--allow-private");
    rig.ok(&format!("crawl --sitemap {} {FAST}", site.url(0, "/")));
    assert_eq!(column(&rig.records(), "url"), [site.url(0, "/page?a=1&b=2")]);
}

#[test]
fn a_worker_with_other_rules_does_not_join_unless_that_is_meant() {
    let (rig, site) = (Rig::shared(), web(1000));
    rig.ok(&format!("enqueue {}", site.url(0, "/0")));
    let first = rig.worker("--allow-private --follow");
    site.await_pages(3);
    rig.run("worker --allow-private").expect(1).says("follow and extract rules").says("--change-rules");
    drop(first);
    // A killed worker is no live fleet.
    rig.ok("worker --allow-private --follow --max-depth 9 --max-requests 1")
        .says("the rules change within this run (--max-depth)");
    let _second = rig.worker("--allow-private --follow");
    rig.ok("worker --allow-private --change-rules --max-requests 1").says("the rules change");
}
