use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const A: &str = "https://a.example/";
const B: &str = "https://b.example/";

fn describe(entry: SeedLine) -> String {
    match entry {
        SeedLine::Task { task, .. } => task.url + task.meta.as_ref().map_or("", |meta| meta.get()),
        SeedLine::Invalid { line, cause } => format!("{line}: {cause}"),
    }
}

/// Each entry, and then the error if there is one.
fn read_with(input: impl Read, name: &str, options: &ReadOptions) -> Vec<String> {
    let mut found = Vec::new();
    let result = read(input, name, options, &mut |entry| {
        found.push(describe(entry));
        ControlFlow::Continue(())
    });
    found.extend(result.err().map(|error| format!("{error:#}")));
    found
}

fn seeds(name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    read_with(bytes.as_ref(), name, &ReadOptions::default())
}

/// An expected entry that starts with `~` is a part of a message.
#[track_caller]
fn check(name: &str, bytes: impl AsRef<[u8]>, expected: &[&str]) {
    let found = seeds(name, bytes);
    let same = |(found, expected): (&String, &&str)| {
        expected.strip_prefix('~').map_or(found == expected, |part| found.contains(part))
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(same), "{found:#?}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn blanks_comments_padding_and_marks_change_nothing() {
    let text = "\u{feff}# mine, all\r\n\r\n  https://a.example/\u{a0}\r\u{200b}b.example  # shop\n\u{1a}";
    check("s.txt", text, &[A, B]);
    check("-", utf16(text), &[A, B]);
}

#[test]
fn a_rank_is_no_address() {
    for name in ["top.csv", "top.txt", "-"] {
        check(name, "1,shop.example\n", &[r#"https://shop.example/{"column_1":"1"}"#]);
        check(name, "1,oops\n2,a.example\n", &["~1: `oops`", r#"https://a.example/{"column_1":"2"}"#]);
    }
}

#[test]
fn the_url_heading_picks_the_column_under_a_title() {
    let text = "Shops, from b.example\n;;\n#;Price;URL;Price\n1;1,5;https://a.example/x,y;\"2;\r\n3\"\n;;\n";
    for name in ["s.csv", "-"] {
        check(name, text, &[r##"https://a.example/x,y{"#":"1","Price":"1,5","Price_4":"2;\n3"}"##]);
    }
}

#[test]
fn a_comma_stays_in_a_listed_url() {
    let (one, other) = ("https://a.example/@1,2", "https://a.example/@3,4");
    check("s.txt", format!("{one}\n{other}"), &[one, other]);
    check("-", format!("{one}\n{B}"), &[one, B]);
    check("-", one, &[one]);
    check("s.txt", format!("Shops, all\n{one}\n{B}"), &["~1: ", one, B]);
    check("s.csv", format!("url\n{one}\n\"{other}\""), &[one, other]);
    check("-", format!("{one}\n{other}"), &["~--column 1"]);
}

#[test]
fn two_columns_of_urls_need_a_choice() {
    let text = format!("home,shop\n{A},{B}\n");
    check(
        "s.csv",
        &text,
        &["~s.csv: more than one column holds URLs: 1 (`home`), 2 (`shop`); choose one with --column"],
    );
    check("-", format!("{A},{B}\n"), &["~--column"]);
    let chosen = |column: &str| {
        read_with(text.as_bytes(), "-", &ReadOptions { column: Some(column.into()), encoding: None }).concat()
    };
    assert_eq!(chosen("Shop"), format!("{B}{{\"home\":\"{A}\"}}"));
    assert_eq!(chosen("2"), chosen("shop"));
    assert!(chosen("0").contains("it has 2 columns") && chosen("shp").contains("2 (`shop`)"));
}

#[test]
fn a_bad_line_costs_only_itself() {
    check("s.txt", format!("oops\n{A}\nme@a.example\n3.14\n{B} Shop\n{B}"), &["~1: ", A, "~3: ", "~4: ", "~%20", B]);
    check("s.txt", format!("{}\n{A}", "x".repeat(3 << 20)), &["~1: the line is longer", A]);
    check("s.jsonl", format!("{{\"url\":\"a.example\"}}\n{{\"url\n{B}"), &[A, "~2: not valid JSON", B]);
    check("s.txt", b"https://a.example/\xe9\nb.example", &["~--encoding", B]);
}

#[test]
fn a_bad_row_costs_only_itself() {
    for (rows, cause) in [
        ("a.example,\"open\nb.example,x", "~2: a quote"),
        ("a.example,\"open\nb.example,\"x\"", "~2: a quote"),
        ("a.example,\"open\nb.example,5\"", "~2: a quote"),
        ("a.example/1,2,x\nb.example", "~2: the row has 3 cells"),
        (&format!("a.example,{}\nb.example", "x".repeat(300_000)), "~2: the task has"),
        (",Total\nb.example,x", "~2: the row has no URL"),
    ] {
        check("s.csv", format!("url,note\n{rows}"), &[cause, &format!("~{B}{{")]);
    }
}

#[test]
fn priority_and_label_columns_set_the_task() {
    let mut tasks = Vec::new();
    let text = "sep=|\nfile|Label|site|Priority\nx.pdf|shop|a.example|7.0\n";
    read(text.as_bytes(), "-", &ReadOptions::default(), &mut |entry| {
        tasks.push(entry);
        ControlFlow::Continue(())
    })
    .unwrap();
    assert!(
        matches!(&tasks[..], [SeedLine::Task { task, line: 3, .. }] if task.priority == Some(7) && task.label == "shop")
    );
    check("s.csv", "url,priority\na.example,high", &["~`high`"]);
}

#[test]
fn a_named_encoding_is_used_unless_the_file_has_a_mark() {
    let options = ReadOptions { column: None, encoding: Some(encoding_rs::WINDOWS_1252) };
    for bytes in [&b"https://a.example/\xe9"[..], "\u{feff}https://a.example/é".as_bytes()] {
        assert_eq!(read_with(bytes, "-", &options), ["https://a.example/é"]);
    }
}

#[test]
fn other_formats_get_one_message() {
    check("s.xlsx", b"PK\x03\x04\n\n", &["~save the sheet as CSV"]);
    check("s.xml", "<?xml version=\"1.0\"?>\n<urlset>", &["~--sitemap"]);
    check("s.txt", utf16("a.example\nb.example"), &["~--encoding"]);
}

#[test]
fn a_cut_gzip_fails_after_its_whole_lines() {
    let bytes = [gzip(b"a.example\n"), gzip(b"b.example\nc.example/long/path")].concat();
    check("-", &bytes, &[A, B, "https://c.example/long/path"]);
    check("-", &bytes[..bytes.len() - 14], &[A, B, "~cut short"]);
}

#[test]
fn a_slow_pipe_is_not_waited_on() {
    struct Silent;
    impl Read for Silent {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("the reader waited for more");
        }
    }
    for text in ["a.example\n", "# a\nurl\nhttps://a.example/\r\n", "{\"url\":\"a.example\",\"force\":true}\n"] {
        let mut found = String::new();
        read(text.as_bytes().chain(Silent), "-", &ReadOptions::default(), &mut |entry| {
            found = describe(entry);
            ControlFlow::Break(())
        })
        .unwrap();
        assert_eq!(found, A);
    }
}

#[test]
fn an_argument_is_a_url_or_a_mistyped_file() {
    for file in ["seeds.txt", "list.csv", "list.csv.gz", "seeds", "./a.example", "data/urls.tsv", "urls.zip", "7"] {
        assert!(from_argument(file).is_none(), "{file}");
    }
    assert_eq!(from_argument("Shop.co.uk/a").map(describe).unwrap(), "https://shop.co.uk/a");
    assert!(matches!(from_argument("ftp://a.example/"), Some(SeedLine::Invalid { .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_saved_form_reads_as_the_clean_one(
        rows in prop::collection::vec(("[a-z0-9,;]{0,6}", "[a-zé,;\" \n]{0,8}"), 1..6),
        delimiter in prop::sample::select(vec![",", ";", "\t", "|"]),
        newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        name in prop::sample::select(vec!["s.csv", "s.txt", "-"]),
        [title, quote_all, url_first, margin, wide, packed] in any::<[bool; 6]>(),
    ) {
        let cell = |text: &str| match quote_all || text.contains(delimiter) || text.contains(['"', '\n']) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.to_owned(),
        };
        let line = |url: &str, note: &str| {
            let cells = if url_first { [url, note] } else { [note, url] };
            format!("{}{}\n", if margin { delimiter } else { "" }, cells.map(cell).join(delimiter))
        };
        let mut text = if title { format!("\u{feff}Our shops\n{}", line("", "")) } else { "\u{feff}".to_owned() };
        text += &line("URL", "note");
        text.extend(rows.iter().map(|(path, note)| line(&format!("{A}{path}"), note)));
        let text = text.replace('\n', newline);
        let bytes = if wide { utf16(&text) } else { text.into_bytes() };
        let expected: Vec<_> =
            rows.iter().map(|(path, note)| format!("{A}{path}{}", serde_json::json!({"note": note.trim()}))).collect();
        prop_assert_eq!(seeds(name, if packed { gzip(&bytes) } else { bytes }), expected);
    }

    #[test]
    fn any_bytes_give_checked_tasks_or_a_message(
        bytes in prop_oneof![
            prop::collection::vec(any::<u8>(), 0..200),
            "(url|sep=|a\\.example|https://|[,;\t\"\n\r#{<é/ 1]){0,40}".prop_map(String::into_bytes),
        ],
        name in prop::sample::select(vec!["s.csv", "-"]),
    ) {
        let result = read(&bytes[..], name, &ReadOptions::default(), &mut |entry| {
            if let SeedLine::Task { task, url, .. } = entry {
                assert_eq!(task.check(), Ok(url));
            }
            ControlFlow::Continue(())
        });
        prop_assert!(result.err().is_none_or(|error| error.to_string().contains(name)));
    }
}

#[test]
fn a_json_array_is_read_however_it_is_laid_out() {
    check("s.json", "\u{feff}[\r\n  \"https://a.example/\",\r\n  {\r\n \"url\": \"b.example/\"}\r\n]\r\n", &[A, B]);
    check("s.json", r#"[{"url": "https://a.example/", "priority": "5"}, 7, "b.example/"]"#, &[A, "~2: an element", B]);
    check("s.json", r#"["https://a.example/", "https://b"#, &[A, "~its JSON array is broken"]);
    check("s.json", "[]", &[]);
    let long = format!("[{}]", vec![format!("\"{A}\""); 60_000].join(","));
    assert_eq!(seeds("s.json", long), vec![A; 60_000]);
}
