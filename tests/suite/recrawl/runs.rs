//! What one run takes from the last, and what `changes` and `export` make of them.

use serde_json::json;

use super::{RULES, Shop, listed, product};
use crate::support::*;

fn crawl(rig: &Rig, more: &str) -> Ended {
    rig.ok(&format!("crawl {FAST} --follow --retries 0 {more}"))
}

fn prices(rig: &Rig) -> Vec<String> {
    column(&rig.ok("export --items").lines(), "price")
}

#[test]
fn a_page_that_times_out_removes_no_row_and_its_change_comes_later() {
    let (rig, shop) = (Rig::shared(), Shop::with_products(false, 3));
    rig.write("leveret.toml", RULES);
    // The same command serves the first night.
    let night = || crawl(&rig, &format!("{} --recrawl --timeout 3s", shop.url("/")));
    night();
    rig.run("changes").expect(1).says("fewer than two runs");

    shop.set("/p/1", "hang");
    night().says("3 of them unchanged");
    assert_eq!(rig.ok("changes").says("1 page could not be compared").out, "");
    assert_eq!(prices(&rig), ["10"; 3]);
    assert_eq!(column(&rig.ok("export --outcome failed").lines(), "reason"), ["timeout"]);

    shop.set("/p/1", product(1, 12));
    night();
    let (old, new) = (json!({ "name": "Tea 1", "price": 10 }), json!({ "name": "Tea 1", "price": 12 }));
    assert_eq!(
        rig.ok("changes").json(),
        json!({ "change": "changed", "url": shop.url("/p/1"), "fields": ["price"], "old": old, "new": new })
    );
    let csv = rig.ok("changes --format csv").out;
    assert!(
        csv.starts_with("change,url,fields,old,new,old.price,new.price\nchanged,") && csv.ends_with(",10,12\n"),
        "{csv}"
    );
    rig.ok("changes --to changes.parquet");
    if let Some(python) = python() {
        let read =
            "-c 'import pyarrow.parquet as p; print(p.read_table(\"changes.parquet\")[\"new.price\"].to_pylist())'";
        assert_eq!(Process::spawn(&mut rig.program(python, read)).wait().expect(0).out, "[12]\n");
    }

    rig.ok("recrawl");
    rig.run("changes").expect(1).says("--allow-unfinished");
    rig.run("recrawl").expect(1).says("unfinished");
    assert_eq!(rig.ok("changes --allow-unfinished").lines().len(), 1);
    // It has the options of the last crawl.
    rig.ok("crawl").says("4 of them unchanged");
}

#[test]
fn stale_or_deleted_items_are_fetched_in_full() {
    let (rig, shop) = (Rig::shared(), Shop::with_products(true, 3));
    let conditional = |since: usize| {
        shop.site.pages()[since..].iter().filter(|hit| hit.headers.contains_key("if-none-match")).count()
    };
    rig.write("leveret.toml", RULES);
    crawl(&rig, &shop.url("/"));
    let first = rig.path("results").read_dir().unwrap().next().unwrap().unwrap().path();
    crawl(&rig, "--recrawl --min-items 3");
    assert_eq!((conditional(0), column(&rig.ok("export").lines(), "unchanged")), (4, vec!["true".to_owned(); 4]));

    std::fs::remove_file(first).unwrap();
    rig.run("export --items").expect(1).says("the items of 4 unchanged pages are missing");
    crawl(&rig, "--recrawl");
    assert_eq!((conditional(8), prices(&rig)), (0, vec!["10".to_owned(); 3]));

    rig.write("leveret.toml", RULES.replace("name = 'h1'", "name = 'h1', heading = 'h1'"));
    crawl(&rig, "--recrawl");
    assert_eq!(
        (conditional(12), column(&rig.ok("changes").lines(), "fields")),
        (0, vec![r#"["heading"]"#.to_owned(); 3])
    );
    crawl(&rig, "--recrawl --full");
    assert_eq!((conditional(12), shop.site.page_count()), (0, 20));
}

#[test]
fn a_key_follows_rows_from_page_to_page_and_carried_values_stay_fresh() {
    let (rig, shop) = (Rig::shared(), Shop::new(true));
    let list = |rows: &[(u32, u32)]| {
        rows.iter().map(|(sku, price)| format!("<li><a href=/p/{sku}>{sku}</a><b>{price}</b>")).collect::<String>()
    };
    rig.write(
        "leveret.toml",
        "[[follow]]\neach = 'li'\nselect = 'a'\ncarry.listed = 'b'\n\
         [[extract]]\nname = 'row'\neach = 'li'\nfields = { sku = 'a', price = 'b' }\n\
         [[extract]]\nname = 'page'\nmatch = '/p/'\nfields.listed = { meta = 'listed' }",
    );
    (1..=4).for_each(|sku| shop.set(&format!("/p/{sku}"), "<h1>Tea</h1>"));
    for (path, rows) in [("/a", [(1, 10), (2, 20)]), ("/b", [(3, 30), (4, 40)]), ("/c", [(4, 40), (4, 40)])] {
        shop.set(path, list(&rows));
    }
    crawl(&rig, &["/a", "/b", "/c"].map(|path| shop.url(path)).join(" "));
    shop.set("/a", list(&[(1, 11)]));
    shop.set("/b", list(&[(2, 20), (3, 30)]));
    crawl(&rig, "--recrawl");

    assert_eq!(listed(&rig.ok("changes --key sku").lines()), ["changed /a", "changed /p/1"]);
    assert_eq!(
        listed(&rig.ok("changes").lines()),
        ["added /b", "changed /a", "changed /p/1", "removed /a", "removed /b"]
    );
    assert_eq!(column(&rig.ok("export --rule page").lines(), "listed"), ["11", "20", "30", "40"]);
    rig.run("changes --key skew").expect(1).says("did you mean `sku`");
}

#[test]
fn results_of_version_1_are_a_source_and_without_rules_pages_are_compared() {
    let (rig, shop) = (Rig::shared(), Shop::with_products(true, 3));
    let post = json!({ "url": shop.url("/p/0"), "method": "POST" });
    rig.seeds([shop.url("/"), post.to_string()]);
    crawl(&rig, "seeds.txt");
    let mut records = rig.records();
    records.iter_mut().for_each(|record| _ = record.as_object_mut().unwrap().shift_remove("revisit").unwrap());
    std::fs::remove_dir_all(rig.path("results")).unwrap();
    rig.write("old.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());

    shop.set("/p/1", product(1, 11));
    shop.pages.lock().unwrap().remove("/p/2");
    assert_eq!(rig.run("recrawl old.jsonl --json").expect(1).says("1 seed left out").json()["enqueued"], 4);
    crawl(&rig, "");
    let changes = rig.ok("changes old.jsonl results").says("1 were not visited").lines();
    assert_eq!(
        (listed(&changes), &changes[0]["fields"]),
        (vec!["changed /p/1".to_owned(), "removed /p/2".to_owned()], &json!(["hash"]))
    );

    // A page that has gone is asked for in three runs.
    (0..3).for_each(|_| _ = crawl(&rig, "seeds.txt --recrawl"));
    assert_eq!(shop.site.paths().iter().filter(|path| *path == "/p/2").count(), 4);
}

#[test]
fn due_leaves_pages_alone_even_if_they_are_linked_and_trusts_a_sitemap() {
    let (rig, shop) = (Rig::shared(), Shop::with_products(true, 4));
    rig.write("leveret.toml", RULES);
    crawl(&rig, &shop.url("/"));
    crawl(&rig, "--due").says("No page is due");
    assert_eq!(shop.site.page_count(), 5);

    shop.set("/p/1", product(1, 11) + "<a href=/p/2></a><a href=/p/9></a>");
    shop.set("/p/9", product(9, 19));
    let entry = |path: &str| {
        format!(
            "<url><lastmod>{}</lastmod><loc>{}</loc></url>",
            if path == "/p/1" { "2999-01-01" } else { "2001-01-01T10:00Z" },
            shop.url(path)
        )
    };
    rig.write("map.xml", format!("<urlset>{}</urlset>", ["/", "/p/0", "/p/1", "/p/2", "/p/3"].map(entry).concat()));
    crawl(&rig, "map.xml --sitemap --due --min-interval 0s").says("1 of 5 pages due");
    assert_eq!(shop.site.paths()[5..], ["/p/1", "/p/9"]);
    assert_eq!(prices(&rig), ["10", "10", "10", "11", "19"]);
    assert_eq!(listed(&rig.ok("changes").lines()), ["added /p/9", "changed /p/1"]);

    crawl(&rig, "--due --min-interval 0s --max-interval 0s").says("6 of them unchanged");
}
