//! `--python`, and the client.

use serde_json::json;

use super::with_package;
use crate::support::*;

const SHOP: &str = r#"
import os, time, leveret

@leveret.parser
def parse(page):
    print("printing does no harm")
    os.system("echo nor does a child")
    for link in page.css("a"):
        yield page.follow(link, product, priority=5, meta={"listed": link.attrib["href"]})

@leveret.parser("product")
def product(page):
    if page.url.endswith("/bug"):
        return {}["price"]
    if page.url.endswith("/crash"):
        os._exit(3)
    yield {"name": page.css("h1::text").get(), "shop": page.headers["X-Shop"], **page.meta}
"#;

fn shop() -> Site {
    Site::new(1, |hit| match hit.path.as_str() {
        "/" => Reply::links(["tea", "bug", "crash"]),
        _ => Reply::of("text/html; charset=windows-1251", b"<h1>\xd7\xe0\xe9</h1>").header("X-Shop", "one"),
    })
}

#[test]
fn a_function_parses_pages_and_its_exception_is_a_dead_letter_after_one_fetch() {
    let (Some(python), rig, site) = (python(), Rig::shared(), shop()) else { return };
    let run = |line: String| Process::spawn(&mut with_package(rig.command(&line), &python)).wait();
    rig.write("teas.py", SHOP);
    let tried =
        run(format!("try {} --allow-private --python teas --label product --json", site.url(0, "/other"))).expect(0);
    assert_eq!(tried.json()["items"], json!([{ "name": "Чай", "shop": "one" }]));
    run("try data:, --python teas:prase".to_owned()).expect(2).says("has no attribute 'prase'");
    run("try data:, --python taes.py".to_owned()).expect(2).says("no file taes.py");
    run("try data:, --python teas --interpreter /bin/false".to_owned()).expect(2).says("pip install");

    let crawl = format!("crawl {} {FAST} --python teas:parse --retries 2", site.url(0, "/"));
    run(crawl.clone()).expect(0).says("printing does no harm");
    let item = rig.ok("export --items").json();
    assert_eq!([&item["name"], &item["listed"]], ["Чай", "tea"]);
    let details = column(&rig.dead_letters(2), "detail");
    assert!(
        details[0].starts_with("KeyError: 'price'\nTraceback") && details[0].contains("line 14, in product"),
        "{details:?}"
    );
    assert_eq!(sorted(site.paths()), ["/", "/bug", "/crash", "/crash", "/crash", "/other", "/tea"]);

    // A recrawl knows that the code has changed.
    run(format!("{crawl} --recrawl")).expect(0).says("2 of them unchanged");
    rig.write("teas.py", SHOP.replace("\"shop\"", "\"seller\""));
    run(format!("{crawl} --recrawl")).expect(0);
    assert_eq!(rig.ok("export --items").json()["seller"], "one");
}

const CLIENT: &str = r#"
import subprocess, sys, leveret

crawl, site = leveret.Crawl(allow_private=True, host_rate=0, retries=0), sys.argv[1]
counts = crawl.enqueue(iter([site + "/", site + "/", {"url": site + "/x", "label": "product", "meta": {"n": 1}}]))
assert (counts["enqueued"], counts["duplicates"], crawl.status()["remaining"]) == (2, 1, 2), counts
try:
    crawl.wait(timeout=0)
    assert False
except TimeoutError as error:
    assert "no_workers" in str(error)
assert crawl.run(python="teas")["fetched"] == 3 and crawl.wait()["finished"]
while len(crawl.failed()) < 2:
    pass
assert [letter["url"] for letter in crawl.failed(url="bug")] == [site + "/bug"]
assert crawl.retry(url="bug")["retried"] == crawl.discard(all=True)["discarded"] == 1

assert len(list(leveret.records("results"))) == 3 and next(leveret.records(outcome="failed"))["reason"] == "handler"
assert sorted(map(len, leveret.items("results"))) == [3, 3]
table = leveret.frame("results")
assert list(table["name"]) == ["Чай"] * 2 and table["fetched_at"].dt.year.min() > 2000
for wrong, said in [(lambda: crawl.enqueue(["ftp://x"]), "ftp://x"), (lambda: list(leveret.items("none")), "cannot read none")]:
    try:
        wrong()
        assert False
    except leveret.LeveretError as error:
        assert said in str(error), error
print("all done")
"#;

#[test]
fn the_client_enqueues_watches_reviews_and_reads() {
    let (Some(python), rig, site) = (python(), Rig::shared(), shop()) else { return };
    rig.write("teas.py", SHOP);
    rig.write("client.py", CLIENT);
    let mut client = with_package(rig.program(&python, &format!("client.py {}", site.url(0, ""))), &python);
    Process::spawn(&mut client).wait().expect(0).says("all done");
}
