use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use ::parquet::file::reader::{FileReader, SerializedFileReader};
use clap::Parser;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const FIRST: &str = "2026-01-01T00:00:00Z";
const SECOND: &str = "2026-01-02T00:00:00Z";

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: ExportOptions,
    #[arg(long)]
    name: Option<String>,
}

struct Results(TempDir);

impl Results {
    fn new(files: &[(&str, &[u8])]) -> Self {
        let results = Self(TempDir::new().unwrap());
        fs::create_dir(results.path("results")).unwrap();
        for (name, bytes) in files {
            fs::write(results.path(&format!("results/{name}")), bytes).unwrap();
        }
        results
    }

    fn of(lines: &[String]) -> Self {
        Self::new(&[("a.jsonl", lines.concat().as_bytes())])
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    async fn export(&self, to: &str, more: &[&str]) -> Result<Exported> {
        let (source, to) = (self.path("results"), self.path(to));
        let command = Command::parse_from([&["export", &source, "--to", &to], more].concat());
        export(&command.options, command.name.as_deref()).await
    }

    async fn text(&self, to: &str, more: &[&str]) -> String {
        self.export(to, more).await.unwrap();
        fs::read_to_string(self.path(to)).unwrap()
    }
}

fn record(id: u32, run: &str, more: Value) -> String {
    let mut record =
        json!({"id": format!("{id:032x}"), "url": "u", "outcome": "fetched", "fetched_at": run, "run": run});
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    format!("{record}\n")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn the_newest_record_is_taken_and_then_filtered() {
    let lines = [
        record(1, SECOND, json!({"fetched_at": "2026-01-02T00:00:00.5Z"})),
        record(1, SECOND, json!({})),
        record(1, FIRST, json!({"fetched_at": "2026-02-01T00:00:00Z"})),
        record(2, FIRST, json!({})),
        record(3, SECOND, json!({})),
        record(3, SECOND, json!({"outcome": "failed"})),
    ];
    let results = Results::of(&lines);
    for (more, expected) in [
        (&[][..], &[0][..]),
        (&["--run", "all"], &[0, 3]),
        (&["--run", FIRST], &[2, 3]),
        (&["--run", "previous"], &[2, 3]),
        (&["--run", "2026-01-01"], &[2, 3]),
        (&["--run", "2026-01-02"], &[0]),
        (&["--outcome", "all"], &[0, 5]),
        (&["--outcome", "skipped", "--allow-empty"], &[]),
    ] {
        assert_eq!(results.text("out", more).await, expected.iter().map(|at| &*lines[*at]).collect::<String>());
    }
    let twice = results.export("out", &[&results.path("results/../results/a.jsonl")]).await.unwrap();
    assert_eq!(twice.done_lines, [(FIRST.to_owned(), 2), (SECOND.to_owned(), 3)].into());
}

#[tokio::test]
async fn crawls_that_share_a_folder_are_kept_apart() {
    let (plain, shop, news) = (
        record(1, FIRST, json!({})),
        record(1, FIRST, json!({"crawl": "shop"})),
        record(1, SECOND, json!({"crawl": "news"})),
    );
    let all = Results::of(&[plain.clone(), shop.clone(), news.clone()]);
    assert_eq!(all.text("out", &[]).await, plain);
    assert_eq!(all.text("out", &["--name", "shop"]).await, shop);
    assert_eq!(all.text("out", &["--name", "shop", "--run", "all"]).await, shop);
    assert_eq!(Results::of(std::slice::from_ref(&shop)).text("out", &[]).await, shop);
    assert_eq!(Results::of(std::slice::from_ref(&plain)).text("out", &["--name", "shop"]).await, plain);
    for (lines, more) in [(vec![shop, news.clone()], &[][..]), (vec![news], &["--name", "shop"])] {
        let results = Results::of(&lines);
        fs::write(results.path("out"), "yesterday").unwrap();
        let error = results.export("out", more).await.unwrap_err().to_string();
        assert!(error.contains("only of the crawl `news`"), "{error}");
        assert_eq!(fs::read_to_string(results.path("out")).unwrap(), "yesterday");
    }
}

#[tokio::test]
async fn a_file_torn_anywhere_keeps_what_came_before() {
    let lines = [1, 2, 3].map(|id| record(id, FIRST, json!({})));
    let packers: [fn(&str) -> Vec<u8>; 3] =
        [|text| text.into(), gzip, |text| zstd::encode_all(text.as_bytes(), 1).unwrap()];
    for (name, pack) in ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst"].into_iter().zip(packers) {
        let [one, two, three] = lines.each_ref().map(|line| pack(line));
        for cut in (0..three.len()).step_by(3) {
            let results = Results::new(&[(name, &[&one, &two, &three[..cut]].concat())]);
            assert_eq!(results.export("out", &[]).await.unwrap().damaged, 0, "{name} {cut}");
            let text = fs::read_to_string(results.path("out")).unwrap();
            assert!(text == lines[..2].concat() || text == lines.concat(), "{name} {cut}");
        }
    }
}

#[tokio::test]
async fn damage_in_the_middle_is_counted() {
    let plain = format!("{{\"id\n\n{}", record(1, FIRST, json!({})));
    let packed = [gzip(&record(2, FIRST, json!({}))), b"this is no gzip member".to_vec()].concat();
    let results = Results::new(&[("a.jsonl", plain.as_bytes()), ("b.jsonl.gz", &packed), ("notes.txt", b"x\n")]);
    let exported = results.export("out", &[]).await.unwrap();
    assert_eq!((exported.rows, exported.damaged), (2, 2));
}

#[tokio::test]
async fn a_refusal_leaves_every_file_as_it_was() {
    let results = Results::of(&[record(1, FIRST, json!({})), "{\"v\":2}\n".to_owned()]);
    assert!(format!("{:#}", results.export("out", &[]).await.unwrap_err()).contains("upgrade Leveret"));
    assert_eq!(fs::read_dir(results.path("")).unwrap().count(), 1);
    assert!(results.export("results/a.jsonl", &[]).await.unwrap_err().to_string().contains("one of the sources"));
}

#[tokio::test]
async fn the_file_has_the_usual_permissions() {
    let results = Results::of(&[]);
    results.export("out", &[]).await.unwrap();
    let mode = |name| fs::metadata(results.path(name)).unwrap().permissions().mode();
    assert_eq!(mode("out"), mode("results/a.jsonl"));
}

#[tokio::test]
async fn csv_has_a_row_for_each_item_and_runs_no_formula() {
    let results = Results::of(&[
        record(1, FIRST, json!({"items": [{"url": "=1+1", "n": -2.5}, {"@at": ["a"], "n": "-3"}]})),
        record(2, FIRST, json!({"items": [], "itemized": true})),
        record(3, FIRST, json!({"outcome": "failed", "reason": "dns", "meta": {"sku": "A"}})),
    ]);
    let short = |text: String| text.replace(&"0".repeat(31), "").replace(FIRST, "T");
    assert_eq!(
        short(results.text("out.csv", &["--outcome", "all"]).await),
        "id,url,fetched_at,item_index,outcome,reason,meta.sku,item.url,n,'@at,final_url\n\
         1,u,T,0,fetched,,,'=1+1,-2.5,,\n1,u,T,1,fetched,,,,-3,\"[\"\"a\"\"]\",\n3,u,T,,failed,dns,A,,,,\n"
    );
    let raw = short(results.text("out.csv", &["--raw"]).await);
    assert!(raw.starts_with("id,url,fetched_at,item_index,item.url,n,@at,final_url\n1,u,T,0,=1+1,"), "{raw}");
}

#[tokio::test]
async fn without_items_a_record_is_a_row_and_keeps_its_digits() {
    let line = record(1, FIRST, json!({"body": "b", "meta": {"n": 7777}})).replace("7777", "12345678901234567890123");
    let text = Results::of(&[line]).text("out.csv", &[]).await;
    assert!(text.contains(",title,meta.n,body\n") && text.ends_with(",12345678901234567890123,b\n"), "{text}");
}

#[tokio::test]
async fn parquet_has_real_types_across_row_groups() {
    let items = json!({"items": [
        {"n": 1, "x": 1, "ok": true, "tags": ["a", null], "mixed": 1, "rows": [{"a": 1}]},
        {"x": 2.5, "tags": [], "mixed": "one"},
    ]});
    let results = Results::of(&(0..50).map(|id| record(id, FIRST, items.clone())).collect::<Vec<_>>());
    assert_eq!(results.export("out.parquet", &[]).await.unwrap().rows, 100);
    let reader = SerializedFileReader::new(fs::File::open(results.path("out.parquet")).unwrap()).unwrap();
    assert!(reader.num_row_groups() > 1);
    let rows: Vec<String> = reader.into_iter().map(|row| row.unwrap().to_string()).collect();
    assert!(rows[0].contains("fetched_at: 2026-01-01 00:00:00"), "{}", rows[0]);
    assert!(
        rows[98]
            .ends_with(r#"n: 1, x: 1.0, ok: true, tags: ["a", null], mixed: "1", rows: "[{"a":1}]", final_url: null}"#),
        "{}",
        rows[98]
    );
    assert!(
        rows[99].ends_with(r#"n: null, x: 2.5, ok: null, tags: [], mixed: ""one"", rows: null, final_url: null}"#),
        "{}",
        rows[99]
    );
}

fn shop() -> Results {
    let later = "2026-01-01T05:00:00Z";
    Results::of(&[
        record(1, FIRST, json!({"final_url": "f", "fetched_at": later, "items": [{"sku": "A", "n": 2}, {"n": 3}]})),
        record(2, FIRST, json!({"final_url": "f", "items": [{"sku": "A", "n": 1}, {"sku": "B\"'", "n": 4}, {"n": 5}]})),
    ])
}

#[tokio::test]
async fn json_has_records_or_items_and_unique_keeps_the_latest() {
    let results = shop();
    let array = async |more: &[&str]| {
        serde_json::from_str::<Vec<Value>>(&results.text("out", &[&["--format", "json"], more].concat()).await).unwrap()
    };
    let numbers = |rows: Vec<Value>| rows.iter().map(|row| row["n"].as_u64().unwrap()).collect::<Vec<_>>();
    assert_eq!(array(&[]).await[1]["items"][2]["n"], 5);
    assert_eq!(array(&["--items"]).await[0]["final_url"], "f");
    assert_eq!(numbers(array(&["--items"]).await), [2, 3, 1, 4, 5]);
    assert_eq!(numbers(array(&["--unique", "sku"]).await), [2, 3, 4, 5]);
    assert_eq!(array(&["--unique", "final_url"]).await, array(&[]).await[..1]);
    assert_eq!(array(&["--outcome", "failed", "--allow-empty"]).await, [] as [Value; 0]);
    assert_eq!(serde_json::from_str::<Vec<Value>>(&results.text("out.json", &["--items"]).await).unwrap().len(), 5);
    assert!(results.export("out", &["--unique", "skew"]).await.unwrap_err().to_string().contains("did you mean `sku`"));
}

#[tokio::test]
async fn sqlite_has_typed_columns() {
    let results = shop();
    results.export("out.sqlite", &[]).await.unwrap();
    let database = rusqlite::Connection::open(results.path("out.sqlite")).unwrap();
    let query = "SELECT sum(n), typeof(n), max(sku), count(sku) FROM items";
    let row: (i64, String, String, i64) = database.query_row(query, [], |row| row.try_into()).unwrap();
    assert_eq!(row, (15, "integer".to_owned(), "B\"'".to_owned(), 3));
}
