//! Each output keeps every item through killed workers and parsers, and through its own failure.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

const PAGES: usize = 400;
/// Gives an item with the page's URL, and is killed in the middle of its fortieth page.
const PARSER: &str = r#"n=0; while read -r page; do n=$((n + 1)); [ $n -lt 40 ] || kill -9 $$
    url=${page#*\"url\":}; echo "{\"items\": [{\"page\": ${url%%,*}}]}"; done"#;

/// Crawls while three workers are killed. `items` reads the output back.
fn survives_kills(rig: &Rig, options: &str, environment: &[(&str, String)], items: impl Fn() -> Vec<Value>) {
    let site = Site::new(4, |_| Reply::page().after(0.05));
    let seeds = rig.seeds(site.urls(PAGES));
    rig.write("parser.sh", PARSER);
    rig.ok("enqueue seeds.txt");
    let line = format!("worker {MORTAL} --concurrency 8 --until-done --retries 9 --exec 'sh parser.sh' {options}");
    let worker = || Process::spawn(rig.command(&line).envs(environment.to_vec()));
    for kill in 1..=3 {
        let _doomed = worker();
        site.await_pages(kill * 90);
    }
    worker().wait().because("finished");
    let pages: BTreeSet<String> = column(&items(), "page").into_iter().collect();
    assert_eq!(pages, seeds.into_iter().collect());
}

fn items_of(records: Vec<Value>) -> Vec<Value> {
    records.iter().flat_map(|record| record["items"].as_array().unwrap().clone()).collect()
}

fn parsed(texts: Vec<String>) -> Vec<Value> {
    texts.iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

#[test]
fn folders_plain_or_compressed_and_rotated() {
    for compress in ["none", "gzip", "zstd"] {
        let rig = Rig::shared();
        survives_kills(&rig, &format!("--compress {compress} --rotate-size 2KB"), &[], || {
            items_of(rig.ok("export").lines())
        });
        assert!(std::fs::read_dir(rig.path("results")).unwrap().count() > 5);
    }
}

#[test]
fn the_results_queue() {
    let rig = Rig::shared();
    survives_kills(&rig, "--output amqp", &[], || items_of(parsed(amqp::take_all(&rig, "url_results"))));
}

#[test]
fn a_redis_list() {
    let rig = Rig::shared();
    survives_kills(&rig, "--output redis:shop:items", &[], || parsed(rig.redis(&["LRANGE", "shop:items", "0", "-1"])));
}

#[test]
fn s3_also_for_files_and_while_it_is_down() {
    let (rig, Some(weed)) = (Rig::shared(), tool("weed")) else { return };
    let servers = ["master", "volume", "filer", "s3"].map(|server| (server, free_port(), free_port()));
    let ports: String = servers
        .iter()
        .map(|(server, port, grpc)| format!(" -{server}.port={port} -{server}.port.grpc={grpc}"))
        .collect();
    let port = servers[3].1;
    let environment = [
        ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}")),
        ("AWS_ACCESS_KEY_ID", "key".into()),
        ("AWS_SECRET_ACCESS_KEY", "secret".into()),
    ];
    let run = |line: &str| Process::spawn(rig.command(line).envs(environment.clone()));
    let big: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(12_000_000).collect();
    let site = Site::new(1, move |_| Reply::of("application/pdf", big.clone()));

    // The store is not there yet, so the worker must wait for it.
    let mut worker =
        run(&format!("crawl {} {FAST} --output s3://crawl/first --files s3://crawl/files", site.url(0, "/")));
    worker.await_log("cannot store a file");
    assert_eq!(rig.status()["fetched"], 0);
    let line = format!(
        "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=. -master.telemetry=false -s3.port.iceberg=0 -master.volumeSizeLimitMB=64 -s3 {ports}"
    );
    let _store = Process::spawn(rig.program(weed, &line).envs(environment[1..].to_vec()));
    worker.wait().expect(0);
    let record = run("export s3://crawl/first").wait().expect(0).json();
    let path = record["file"].as_str().unwrap().replace("s3://", "/buckets/");
    assert!(path.ends_with(&format!("{}.pdf", record["sha256"].as_str().unwrap())));
    assert!(http(servers[2].1, &format!("GET {path}?metadata=true"), "").1.contains("\"FileSize\":12000000"));

    survives_kills(&rig, "--output s3://crawl/second --compress zstd", &environment, || {
        items_of(run("export s3://crawl/second").wait().expect(0).lines())
    });
}

#[test]
fn a_folder_that_cannot_be_written_pauses_the_worker() {
    let (rig, site) = (Rig::shared(), Site::plain(2));
    let mut worker = rig.worker(&format!("{FAST} --until-done --concurrency 4 --prefetch 8"));
    std::fs::remove_dir(rig.path("results")).unwrap();
    rig.write("results", "in the way");
    rig.seeds(site.urls(100));
    rig.ok("enqueue seeds.txt");
    worker.await_log("cannot write to results");
    until("it says so", || rig.status()["workers"][0]["state"] == "output_stalled");
    assert!(rig.status()["fetched"] == 0 && site.page_count() <= 8);
    std::fs::remove_file(rig.path("results")).unwrap();
    worker.wait().because("finished");
    site.saw_each_once(100);
    assert_eq!(rig.records().len(), 100);
}

#[test]
fn stdout_holds_only_records_and_export_notices_what_is_missing() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    let seeds = rig.seeds(site.urls(5));
    let printed = rig.ok(&format!("crawl seeds.txt {FAST} --output -"));
    assert_eq!(column(&printed.lines(), "url"), seeds);
    let lines: Vec<&str> = printed.out.lines().collect();
    rig.write("torn.jsonl", format!("{0}\n{0}\n{1}\n{2}", lines[0], lines[1], &lines[2][..50]));
    assert_eq!(rig.ok("export torn.jsonl").says("the ledger knows of 5 records").lines().len(), 2);
}

#[test]
fn files_are_named_by_their_hash_and_the_warc_passes_warcio() {
    let site = Site::new(1, |hit| match hit.path.as_str() {
        "/moved" => Reply::redirect("/page"),
        "/page" => Reply::html(gzip(b"<title>Packed</title>")).header("Content-Encoding", "gzip"),
        "/large.bin" => Reply::of("application/octet-stream", vec![7; 3_000_000]),
        _ => Reply::of("image/png", "abc"),
    });
    let rig = Rig::shared();
    rig.seeds(["/moved", "/one", "/two", "/large.bin"].map(|path| site.url(0, path)));
    rig.ok(&format!("crawl seeds.txt {FAST} --files files --warc warc --header 'X-Key: secret'"));
    let (records, abc) =
        (rig.records(), "files/ba/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad.png");
    let files = column(&records, "file");
    assert_eq!((files.iter().filter(|file| *file == abc).count(), rig.read(abc).as_str()), (2, "abc"));
    assert_eq!(rig.read(files.iter().find(|file| file.ends_with(".bin")).unwrap()).len(), 3_000_000);
    assert!(
        records
            .iter()
            .all(|record| record["body_base64"].is_null() && record["file"].is_null() == record["body"].is_string())
    );

    let Some(warcio) = tool("warcio") else { return };
    let warc = std::fs::read_dir(rig.path("warc")).unwrap().next().unwrap().unwrap().path();
    let run =
        |line: &str| Process::spawn(&mut rig.program(&warcio, &format!("{line} {}", warc.display()))).wait().expect(0);
    assert_eq!(run("check -v").out.matches("digest pass").count(), 11);
    assert!(!run("index -f warc-type,http:status,http:x-key").says("\"302\"").out.contains("secret"));
}
