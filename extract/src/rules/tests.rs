use std::sync::Arc;

use leveret_common::settings::SettingsFile;

use super::*;

fn load(text: &str, follow: bool) -> anyhow::Result<Rules> {
    Rules::load(&SettingsFile::from_text("leveret.toml", text), follow)
}

#[test]
fn a_bad_rule_names_its_line() {
    let follow = |line: &str| format!("name = 'shop'\n[[follow]]\nlabel = 'x'\n{line}");
    let field = |value: &str| format!("[[extract]]\n[extract.fields]\nname = 'h1'\nprice = {value}");
    for (text, cause) in [
        (follow("selct = 'a'"), "did you mean `select`?"),
        (follow("select = 'a['"), "not a CSS selector"),
        (follow("select = 'a::txt'"), "not a CSS selector"),
        (follow("select = 'a,'"), "not a CSS selector"),
        (follow("select = '//a[@x'"), "not XPath 1.0: expected `]`"),
        (follow("select = '//a::text'"), "XPath writes `/text()`"),
        (follow("select = 'a/@href'"), "XPath starts with"),
        (follow("xpath = 'lower-case(a)'"), "no function `lower-case`"),
        (follow("url = '/items/'"), "`{}`"),
        (follow("step = 1"), "needs `param`"),
        (follow("param = 'page'"), "needs `select`"),
        (follow("carry = { a = { selct = 'b' } }"), "did you mean `select`?"),
        (field("{ select = 'p', xpath = '//p' }"), "only one of"),
        (field("{ select = 'p', date_order = 'dmy' }"), "needs `type = \"date"),
        (field("{ select = 'p', type = 'date', format = '%Q' }"), "is not a format"),
        (field("{ each = 'li' }"), "has no fields"),
        (field("{ each = 'li', fields.a = '$.a' }"), "`json`"),
        (field("{ json = 'script', select = 'p' }"), "must be a path"),
        (field("{ select = '//p/@id', type = 'markdown' }"), "needs an element"),
        (field("'$..a[?@.* == 1]'"), "many values"),
        (follow("deny = ['a', '(']"), "unclosed group"),
        (follow("priority = 11"), "from 0 to 10"),
        (follow("priority = 1.5"), "a whole number"),
        (follow("domains = ['https://a.example']"), "no scheme"),
        (follow("[[extract]]"), "has no fields"),
        (follow("[extract]"), "[[extract]]"),
        (field("{ select = 'p', requird = true }"), "did you mean `required`?"),
        (field("{ select = 'p', type = 'numbr' }"), "did you mean `number`?"),
        (field("{ select = 'p', type = 'number', decimal = ';' }"), "must be \".\""),
        (field("{ select = 'p', decimal = ',' }"), "needs `type"),
        (field("{ select = 'p::text', type = 'table' }"), "needs an element"),
        (field("{ select = 'p', jsonld = 'Product' }"), "must be a path"),
        (field("{ all = true }"), "needs `select`"),
        (field("'$.a['"), "not a JSON path"),
        (field("3"), "must be a string"),
    ] {
        let error = load(&text, false).err().unwrap().to_string();
        assert!(error.starts_with("leveret.toml:4: ") && error.contains(cause), "{text}\n{error}");
    }
}

#[test]
fn rules_imply_following_and_the_switch_is_left_to_the_options() {
    assert!(load("[[follow]]", false).unwrap().follows());
    assert!(load("follow = true", true).unwrap().follows());
    let rules = load("follow = true", false).unwrap();
    assert!(!rules.follows() && !rules.extracts());
}

#[test]
fn the_digest_follows_meaning_and_not_layout() {
    let digest = |text: &str| load(text, false).unwrap().written;
    let plain = "[[follow]]\nmatch = 'p'\nlabel = 'x'\n[[extract]]\n[extract.fields]\nb = 'h1'\na = 'h2'";
    let other = "name = 'shop' # ours\nfollow = [{ label = \"x\", match = ['p'], priority = 0 }]
        [[extract]]\nfields.b.select = 'h1'\n[extract.fields.a]\nselect = 'h2'\nall = false";
    assert_eq!(digest(plain), digest(other));
    assert_ne!(digest(plain), digest(&plain.replace("h2", "h3")));
    assert_ne!(digest(plain), digest(&plain.replace("b = 'h1'\na = 'h2'", "a = 'h2'\nb = 'h1'")));
    assert_ne!(digest(plain), digest(&plain.replace("'h2'", "{ select = 'h2', default = 0 }")));
    assert_ne!(digest(plain), digest(&format!("{plain}\n[namespaces]\ng = 'urn:g'")));
    assert_ne!(digest(""), load("", true).unwrap().written);
}

#[test]
fn threads_can_share_the_rules() {
    let rules = Arc::new(load("[[extract]]\nfields.name = 'h1'", false).unwrap());
    assert!(std::thread::spawn(move || rules.extracts()).join().unwrap());
}
