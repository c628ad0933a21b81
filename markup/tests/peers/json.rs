use leveret_markup::{JsonPath, assigned_to};
use serde_json::json;

use super::*;

fn values_in(text: &str) -> Vec<Value> {
    leveret_markup::values_in(text, &Some(1 << 20).into())
}

fn value(chance: &mut Rng, depth: usize) -> Value {
    match chance.u8(..if depth > 3 { 2 } else { 6 }) {
        0 | 1 if depth > 0 => pick(
            chance,
            &[json!(1), json!(2), json!(1.5), json!("a"), json!("ab"), json!("é"), json!(null), json!(true)],
        ),
        0..4 => (0..chance.usize(..5)).map(|_| value(chance, depth + 1)).collect(),
        _ => (0..chance.usize(..4)).map(|_| (pick(chance, &["a", "b", "c"]), value(chance, depth + 1))).collect(),
    }
}

/// The other library takes any two lists to be in order for `>`, `>=` and `<=`, so those have a test of their own.
fn test(chance: &mut Rng, depth: usize) -> String {
    let mut operand = || {
        pick(
            chance,
            &[
                "@",
                "@.a",
                "@.b",
                "@[0]",
                "$.a",
                "1",
                "1.5",
                "'a'",
                "\"ab\"",
                "null",
                "true",
                "length(@)",
                "count(@.*)",
                "value(@..a)",
            ],
        )
    };
    let (left, right) = (operand(), operand());
    match chance.u8(..if depth > 1 { 5 } else { 9 }) {
        0..4 => format!("{left} {} {right}", pick(chance, &["==", "!=", "<"])),
        4 => format!("{}({left}, {})", pick(chance, &["match", "search"]), pick(chance, &["'a.'", "'[a-b]'", "@.b"])),
        5 => format!("{}@{}", pick(chance, &["", "!"]), segment(chance, depth + 1)),
        6 => format!("!({})", test(chance, depth + 1)),
        _ => format!("{} {} {}", test(chance, depth + 1), pick(chance, &["&&", "||"]), test(chance, depth + 1)),
    }
}

fn segment(chance: &mut Rng, depth: usize) -> String {
    let mut one = || match chance.u8(..6) {
        0 | 1 => format!("?{}", test(chance, depth)),
        2 => [&["", "0", "1", "-1", "9"], &["", "0", "2", "-1", "-9"], &["", "1", "2", "-1", "0"]]
            .map(|bounds| pick(chance, bounds))
            .join(":"),
        _ => pick(chance, &["'a'", "\"b\"", "*", "0", "-1"]).to_owned(),
    };
    let picks = [format!("[{}]", one()), format!("[{}, {}]", one(), one()), format!("..[{}]", one())];
    pick(chance, &[&picks[0][..], &picks[0], &picks[1], &picks[2], ".a", ".*", "..b", "..*"]).to_owned()
}

#[test]
fn generated_paths_agree_with_serde_json_path() {
    let (mut chance, mut with_results) = (chance(), 0);
    for _ in 0..cases(5000) {
        // The slice makes it more than a plain path.
        let (root, path) =
            (json!([value(&mut chance, 0)]), format!("$[:]{}{}", segment(&mut chance, 0), segment(&mut chance, 0)));
        let expected = serde_json_path::JsonPath::parse(&path)
            .unwrap_or_else(|error| panic!("{path}: {error}"))
            .query(&root)
            .all();
        assert_eq!(JsonPath::parse(&path).unwrap().find(&root, &effort()), expected, "{path} on {root}");
        with_results += usize::from(!expected.is_empty());
    }
    assert!(with_results > 1000);
}

#[test]
fn what_the_standard_forbids_is_refused_and_equal_things_are_in_order() {
    for path in [
        "$..",
        "$[?@.a = 1]",
        "$[?1]",
        "$[?@.* == 1]",
        "$[?length(@)]",
        "$[?!@.a == 1]",
        "$[01, 1]",
        "$[1:2:3:4]",
        "$['\\q', 1]",
        "$[?size(@) > 1]",
        "$[?match(@)]",
    ] {
        assert!(JsonPath::parse(path).is_err(), "{path}");
    }
    assert!(JsonPath::parse(&format!("$[?{}", "(".repeat(50_000))).is_err());
    let root = json!([{ "a": [1], "b": [1.0] }, { "a": true, "b": false }, { "a": 1, "b": 2 }, {}]);
    assert_eq!(JsonPath::parse("$[?@.a <= @.b]").unwrap().find(&root, &effort()), [&root[0], &root[2], &root[3]]);
    assert_eq!(JsonPath::parse("$[?@.b > @.a]").unwrap().find(&root, &effort()), [&root[2]]);
    assert_eq!(JsonPath::parse("$[?@.a >= @.b]").unwrap().find(&root, &effort()), [&root[0], &root[3]]);
}

#[test]
fn a_scripts_data_is_read_as_javascript_writes_it() {
    let script = r#"if (a == b) window.log = []; window["__STATE__"] = {a: 'it\'s};', "b": [1, .5, -2e3, !0, undefined,], // note
        c: "\ud83d\ude00\x41\n", 7: {}}; var other = JSON.parse("{\"d\":\"\\u00e9\"}"); x__STATE__ = 1"#;
    let state = json!({ "a": "it's};", "b": [1, 0.5, -2000.0, true, null], "c": "😀A\n", "7": {} });
    assert_eq!(values_in(script), [json!([]), state.clone(), json!({ "d": "é" })]);
    let named = |name, script| assigned_to(name, std::iter::once(script), &Some(1 << 20).into());
    assert_eq!(named("__STATE__", script), [state]);
    let script = "x = {S: 1}; other.S = 2; S = 5 * 60;\n// window.S = 3\nwindow.S = window.S || {a: function() { return [1, '}'] }, b: 2 * 3, c: '\\u{1F600}'}";
    assert_eq!(
        (named("S", script), named("S", "x = {S: 1}")),
        (vec![json!({ "a": null, "b": null, "c": "😀" })], vec![json!(1)])
    );
    assert!(values_in(&format!("[{}]", "[0],".repeat(10_000))).is_empty());
    assert_eq!(values_in(" <!--{\"a\": \"b = [1]\"}--> "), [json!({ "a": "b = [1]" })]);
    let mut chance = chance();
    for _ in 0..cases(500) {
        let value = value(&mut chance, 0);
        assert_eq!(values_in(&format!("{value:#}")), [value]);
    }
    assert!(
        ["a = [".repeat(100_000), "=\"".repeat(100_000), "[".repeat(100_000)]
            .iter()
            .all(|script| values_in(script).is_empty())
    );
}
