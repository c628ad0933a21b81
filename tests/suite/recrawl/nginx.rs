//! Three nights on real nginx with 10,000 pages.

use std::collections::BTreeSet;

use super::{RULES, listed, product};
use crate::support::*;

const PAGES: usize = 10_000;

#[test]
fn a_recrawl_downloads_only_what_has_changed_and_changes_lists_exactly_that() {
    let rig = Rig::shared();
    let server = "root site; default_type text/html; access_log access.log;";
    let Some((_nginx, port)) = tls::nginx(&rig, server) else { return };
    std::fs::create_dir_all(rig.path("site/p")).unwrap();
    // The pages make a tree, and a new one hangs under a page that was edited.
    let write = |page: usize, price: u32, more: &[usize]| {
        let below = (10 * page + 1..=10 * page + 10).filter(|link| *link < PAGES).chain(more.iter().copied());
        rig.write(
            &format!("site/p/{page}"),
            product(page, price) + &below.map(|link| format!("<a href={link}></a>")).collect::<String>(),
        );
    };
    (0..PAGES).for_each(|page| write(page, 5, &[]));
    rig.write("leveret.toml", format!("ca_file = 'ca.pem'\nfollow = true\n{RULES}"));
    rig.ok(&format!("crawl https://127.0.0.1:{port}/p/0 {FAST}"));

    for night in 1..=3 {
        let (edited, removed, added) = (
            night * 100..night * 100 + 100,
            9000 + night * 10..9010 + night * 10,
            PAGES + night * 10..PAGES + 10 + night * 10,
        );
        edited.clone().for_each(|page| write(page, 10, &Vec::from_iter(added.clone().nth(page % 100))));
        added.clone().for_each(|page| write(page, 5, &[]));
        removed.clone().for_each(|page| std::fs::remove_file(rig.path(&format!("site/p/{page}"))).unwrap());
        let logged = rig.read("access.log").len();
        let log = || rig.read("access.log").split_off(logged);

        let kills = night == 2;
        if kills {
            let start = || rig.worker(&format!("{MORTAL} --concurrency 32"));
            let mut workers = vec![start(), start()];
            let producer = rig.spawn("recrawl");
            for requests in [2000, 4000, 6000] {
                until("the recrawl goes on", || log().lines().count() > requests);
                drop(workers.remove(0));
                workers.push(start());
            }
            producer.wait().expect(0);
            rig.ok(&format!("worker {MORTAL} --until-done"));
        } else {
            assert_eq!(rig.ok(&format!("crawl --recrawl {FAST} --json")).json()["unchanged"], PAGES - 110);
        }

        let log = log();
        let bodies: Vec<&str> =
            log.lines().filter(|line| line.contains("\" 200 ")).map(|line| line.split(' ').nth(6).unwrap()).collect();
        assert_eq!(BTreeSet::from_iter(&bodies).len(), 110);
        assert!(bodies.len() == 110 || kills, "only a page that a killed worker held is downloaded twice");
        let rows = [("changed", edited), ("removed", removed), ("added", added)];
        let expected =
            rows.into_iter().flat_map(|(change, pages)| pages.map(move |page| format!("{change} /p/{page}")));
        assert_eq!(listed(&rig.ok("changes").lines()), sorted(expected));
        let table = rig.ok("export --items").lines();
        assert_eq!((table.len(), table.iter().filter(|row| row["price"] == 10).count()), (PAGES, 100 * night));
    }
    assert_eq!(
        rig.ok(&format!("changes --from {}", rig.ok("runs --json").lines()[0]["run"].as_str().unwrap())).lines().len(),
        360
    );
}
