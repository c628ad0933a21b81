//! Sets the crate beside others that do the same: html5ever, dom_query, lxml, lexbor and serde_json_path.

mod bounds;
mod css;
mod json;
mod markdown;
mod trees;
mod xpath;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use fastrand::Rng;
use leveret_markup::{Effort, Hit, Namespaces, Search, Selector, Tree};
use serde_json::Value;

const ROOM: usize = 256 << 20;

/// As many steps as a page has by default.
fn effort() -> Effort {
    Effort::with_steps(200_000_000)
}

/// `SEED` gives other cases.
fn chance() -> Rng {
    Rng::with_seed(std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// `ROUNDS` gives so many times more.
fn cases(count: usize) -> usize {
    count * std::env::var("ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

fn pick<T: Clone>(chance: &mut Rng, choices: &[T]) -> T {
    choices[chance.usize(..choices.len())].clone()
}

/// The public data's pages; or those in the folder that `PAGES` names.
fn real_pages() -> Vec<String> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data");
    let folders =
        std::env::var_os("PAGES").map_or(vec![data.join("articles"), data.join("pages")], |own| vec![own.into()]);
    let mut paths: Vec<_> =
        folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_str().is_some_and(|name| name.ends_with(".html") && !name.ends_with(".expected.html")));
    paths.sort();
    assert!(paths.len() >= 20);
    paths.iter().map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()).collect()
}

/// Markup that is broken in every way that the standard has a rule for.
fn tag_soup(chance: &mut Rng, length: usize) -> String {
    let names: Vec<_> =
        "a b i font nobr p div li ul dd h1 table tbody tr td th caption colgroup col select option optgroup \
        form input button fieldset legend br img hr pre textarea title script style xmp noscript template svg math mi \
        foreignObject annotation-xml clipPath desc html head body frameset frame span x-y DIV ruby rt iframe"
            .split_whitespace()
            .collect();
    let attributes = [
        "",
        "",
        "",
        " id=a",
        " class='a b'",
        " CLASS=b class=c",
        " type=hidden",
        " href=\"?a&amp;b&copy=&lt;\"",
        "/",
        " a=b/",
        " viewbox=1 xlink:href=x",
        " color=red",
        " encoding=text/html",
        " disabled",
        " type=radio checked",
        " =é'",
        " a\0=\0",
    ];
    let words = [
        "a",
        "b c",
        " ",
        "\n",
        "\r\n",
        "é",
        "&amp;",
        "&notit;",
        "&#x80;&#0;",
        "\0",
        "<",
        "</",
        "</>",
        ">",
        "<!--",
        "-->",
        "<!-->",
        "<!-- a --!>",
        "<![CDATA[",
        "]]>",
        "<?a>",
        "<!a>",
        "<!DOCTYPE html>",
        "\"",
        "-",
        "\u{a0}",
    ];
    let piece = |_| match chance.u8(..10) {
        0..5 => format!("<{}{}>", pick(chance, &names), pick(chance, &attributes)),
        5..7 => format!("</{}>", pick(chance, &names)),
        _ => pick(chance, &words).to_owned(),
    };
    (0..length).map(piece).collect()
}

/// An element as `<name>` and its text, and anything else as its value.
fn select(tree: &Tree, selector: &Selector, effort: &Effort) -> Vec<Value> {
    let mut found = Vec::new();
    Search::new(tree, effort).select(selector, tree.root(), &mut |hit| {
        found.push(match hit {
            Hit::Element(node) => {
                format!("<{}>{}", node.name(), node.string().chars().take(40).collect::<String>()).into()
            }
            Hit::Text(_, text) => text.into(),
            Hit::Value(value) => value,
        });
        true
    });
    found
}

fn xpath(text: &str) -> Selector {
    Selector::xpath(text, &Namespaces::new()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn css(text: &str) -> Selector {
    Selector::parse(text, &Namespaces::new()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// What a Python library answers to each question. `None` if it is not installed, which in CI is a failure.
fn ask(library: &str, questions: &[Value]) -> Option<Vec<Value>> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers/oracle.py");
    let has_it =
        Command::new("python3").arg(&script).stdin(Stdio::null()).status().is_ok_and(|status| status.success());
    if !has_it {
        assert!(std::env::var_os("CI").is_none(), "Python lacks the packages of tests/requirements.txt");
        let _ = writeln!(std::io::stderr(), "skipped: {library} is not installed; run scripts/test");
        return None;
    }
    let mut python =
        Command::new("python3").arg(script).arg(library).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    python.stdin.take().unwrap().write_all(&serde_json::to_vec(questions).unwrap()).unwrap();
    let answers: Vec<Value> = serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(answers.len(), questions.len());
    Some(answers)
}
