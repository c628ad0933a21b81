//! Today's rules on what was stored.

use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = "[[follow]]\neach = 'li'\nlabel = 'product'\ncarry.listed = 'b'\n\
    [[extract]]\non = 'product'\nfields = { name = { select = 'h1', required = true }, listed = { meta = 'listed' }, stock = { select = '.stock', type = 'number' } }\n\
    [[extract]]\nmatch = 'json$'\nfields.name = '$.name'\n";

/// Its pages come in another encoding, compressed, and after a redirect.
fn shop() -> Site {
    Site::new(1, |hit| match hit.path.as_str() {
        "/" => Reply::html(
            (0..30).map(|number| format!("<li><a href=/p/{number}></a><b>{number}</b>")).collect::<String>(),
        ),
        "/p/0" => Reply::redirect("/moved/0"),
        "/data.json" => Reply::of("application/json", r#"{"name": "Data"}"#),
        _ => {
            let page = [
                b"<meta charset=windows-1251><h1>\xd7\xe0\xe9</h1>",
                format!("<p class=stock>{}.1", hit.number()).as_bytes(),
            ]
            .concat();
            Reply::html(gzip(&page)).header("Content-Encoding", "gzip")
        }
    })
}

fn items(rig: &Rig, source: &str) -> Vec<String> {
    let records = rig.ok(&format!("export {source}")).lines();
    sorted(records.iter().map(|record| {
        json!([record["id"], record["url"], record["final_url"], record["label"], record["items"]]).to_string()
    }))
}

/// With no services to be had.
fn replay(rig: &Rig, arguments: &str) -> Ended {
    Process::spawn(rig.command(&format!("replay {arguments}")).env("AMQP_URL", "x").env("REDIS_URL", "x")).wait()
}

#[test]
fn replay_gives_the_crawls_own_items_from_records_files_and_warc() {
    let (rig, site) = (Rig::shared(), shop());
    rig.write("leveret.toml", RULES);
    let seeds = format!("{} {}", site.url(0, "/"), site.url(0, "/data.json"));
    rig.ok(&format!("crawl {seeds} {FAST} --save body --files files --warc warc"));
    rig.ok(&format!("crawl {seeds} {FAST} --fresh --output bare"));
    let (crawled, requests) = (items(&rig, "results"), site.page_count());
    assert!(crawled.len() == 32 && crawled.iter().filter(|record| record.contains("Чай")).count() == 30);

    for (sources, output) in [("results", "a"), ("warc", "b"), ("bare warc", "c")] {
        replay(&rig, &format!("{sources} --output {output}")).expect(0).says("32 pages: 31 items, 0 failed");
        assert_eq!(items(&rig, output), crawled, "{sources}");
    }
    replay(&rig, "--check").expect(0).says("all as stored");
    replay(&rig, "bare warc --check").expect(0).says("Checked 32 pages");
    replay(&rig, "bare --check").expect(1).says("--save body or --warc");
    replay(&rig, "warc --check").expect(1).says("nothing to compare with");
    replay(&rig, "--output results").expect(1).says("a new folder");
    replay(&rig, "").expect(2).says("--output DIR");

    rig.write("leveret.toml", RULES.replace("'.stock'", "'.stock:contains(\"2\")'"));
    replay(&rig, "--check").expect(1).says("/p/7  stock: 7.1 → null").says("the items of 18 differ");
    rig.write("leveret.toml", RULES.replace("'h1'", "'h2'"));
    assert_eq!(column(&replay(&rig, "--check --json").expect(1).lines(), "change"), ["failed"; 30]);
    assert_eq!(site.page_count(), requests);
}

#[test]
fn replay_reads_what_wget_has_archived() {
    let rig = Rig::bare();
    // Its filter makes nginx send pages in chunks.
    let server = "root site; default_type text/html; sub_filter Tee Tea; gzip on; gzip_min_length 1;";
    let Some((wget, (_nginx, port))) = tool("wget").zip(tls::nginx(&rig, server)) else { return };
    std::fs::create_dir_all(rig.path("site/p")).unwrap();
    rig.write("site/index.html", "<li><a href=/p/1></a><b>5</b><li><a href=/p/2></a><b>6</b><li><a href=/p/gone></a>");
    (1..=2).for_each(|number| rig.write(&format!("site/p/{number}"), format!("<h1>Tee {number}</h1>")));
    rig.write("leveret.toml", RULES);
    for (name, options) in [("packed.warc.gz", "--compression=gzip"), ("plain.warc", "--no-warc-compression")] {
        let line = format!(
            "-r --no-proxy --ca-certificate ca.pem {options} --warc-file {} https://127.0.0.1:{port}/",
            name.split('.').next().unwrap()
        );
        Process::spawn(&mut rig.program(&wget, &line)).wait().expect(8);
        replay(&rig, &format!("{name} --output from-{name}.d")).expect(0).says("3 pages: 2 items");
        let rows = rig.ok(&format!("export from-{name}.d --items")).lines();
        let found: Vec<Value> = rows.iter().map(|row| json!([row["name"], row["listed"]])).collect();
        assert_eq!(found, [json!(["Tea 1", "5"]), json!(["Tea 2", "6"])]);
    }
    let whole = rig.read("plain.warc");
    rig.write("torn.warc", &whole[..whole.find("Tea 2").unwrap()]);
    replay(&rig, "torn.warc --output torn").expect(0).says("ends in the middle").says("2 pages");
    rig.write("other.warc", "<html>\n\n");
    replay(&rig, "other.warc --output other").expect(1).says("no WARC file");
}

#[test]
fn replay_reads_wgets_revisits_and_an_archive_with_a_dictionary() {
    let (rig, site) = (Rig::bare(), Site::new(1, |hit| Reply::html(format!("<title>Page {}</title>", hit.number()))));
    let Some(wget) = tool("wget") else { return };
    rig.seeds(site.urls(3));
    for options in ["--warc-file=first --warc-cdx", "--warc-file=second --warc-dedup=first.cdx"] {
        Process::spawn(&mut rig.program(&wget, &format!("-i seeds.txt -O pages --no-warc-compression {options}")))
            .wait()
            .expect(0);
    }
    assert_eq!(rig.read("second.warc").matches("WARC-Type: revisit").count(), 3);
    replay(&rig, "second.warc --output lacking").expect(1).says("the bodies of 3 revisits");
    // Other URLs with the same bodies, so that the pages can have come from nowhere else.
    rig.write(
        "second.warc",
        rig.read("second.warc").replace("WARC-Target-URI: <http://127.0.0.1", "WARC-Target-URI: <http://127.0.0.2"),
    );
    let (archive, dictionary) =
        (rig.read("first.warc"), b"WARC/1.0\r\nWARC-Type: response\r\nContent-Type: text/html".repeat(4));
    let packed = zstd::bulk::Compressor::with_dictionary(3, &dictionary).unwrap().compress(archive.as_bytes()).unwrap();
    let dictionary = zstd::bulk::compress(&dictionary, 3).unwrap();
    rig.write(
        "first.warc.zst",
        [&[0x5d, 0x2a, 0x4d, 0x18], &(dictionary.len() as u32).to_le_bytes()[..], &dictionary, &packed].concat(),
    );
    replay(&rig, "first.warc.zst second.warc --output whole").expect(0);
    assert_eq!(
        column(&rig.ok("export whole").lines(), "title"),
        ["Page 0", "Page 0", "Page 1", "Page 1", "Page 2", "Page 2"]
    );
}
