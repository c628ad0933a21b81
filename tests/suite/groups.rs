//! Many names that share one allowance, and tables for every subdomain.

use serde_json::json;

use crate::support::*;

#[test]
fn fifty_names_on_one_address_keep_one_hosts_rate_and_use_it() {
    const RATE: f64 = 25.0;
    let (rig, site) = (Rig::quiet(), Site::plain(1));
    let _workers = [(); 4].map(|()| rig.worker(&format!("--allow-private --limit-by ip --host-rate {RATE}")));
    rig.seeds((0..600).map(|page| format!("http://blog{}.localhost:{}/{page}", page % 50, site.port)));
    rig.ok("enqueue seeds.txt");
    site.await_pages(200);
    let times: Vec<_> = site.hits().iter().map(|hit| hit.at).collect();
    let rate = (times.len() - 1) as f64 / (times[times.len() - 1] - times[0]).as_secs_f64();
    println!("{rate:.1} requests a second");
    assert!((0.85 * RATE..=1.02 * RATE).contains(&rate), "{rate}");
    let bottleneck = rig.status()["bottleneck"].take();
    assert_eq!(
        (&bottleneck["host"], &bottleneck["names"], &bottleneck["limited_by"]),
        (&json!("127.0.0.1"), &json!(50), &json!("--host-rate"))
    );
    rig.ok("status").says("127.0.0.1, which 50 hosts share, sets the time left");
}

#[test]
fn a_domain_shares_its_slots_and_a_wildcard_table_covers_its_subdomains() {
    let (rig, site) = (Rig::shared(), Site::new(2, |_| Reply::page().after(0.02)));
    rig.write(
        "leveret.toml",
        "[hosts.'*.shop.example']\naddress = '127.0.0.1'\nheaders.X-Table = 'any'\n[hosts.'www.shop.example']\nheaders.X-Table = 'www'\n\
         [hosts.'dead.shop.example']\naddress = '127.0.0.3'",
    );
    let names = ["a", "b.c", "www", "dead"].iter().cycle().take(24).zip(0..);
    rig.seeds(names.map(|(name, page)| format!("http://{name}.shop.example:{}/{page}", site.port)));
    rig.ok(&format!("crawl seeds.txt {FAST} --limit-by domain --host-concurrency 1 --retries 0 --ignore-robots"));
    let hits = site.hits();
    assert!(hits.windows(2).all(|pair| pair[0].ended.unwrap() <= pair[1].at));
    assert!(hits.iter().all(|hit| (hit.headers["x-table"] == "www") == hit.headers["host"].starts_with("www.")));
    assert_eq!(
        (rig.ok("export").lines().len(), column(&rig.dead_letters(6), "host")),
        (18, vec!["dead.shop.example".to_owned(); 6])
    );
    rig.run("try http://a.shop.example/").expect(1).says("private_address");
}
