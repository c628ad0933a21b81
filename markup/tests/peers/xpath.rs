use leveret_markup::{Edge, Kind};
use serde_json::json;

use super::*;

/// Makes expressions from a page's own names and words, so that most match something.
struct Maker<'p> {
    chance: Rng,
    names: Vec<&'p str>,
    attributes: Vec<(&'p str, &'p str)>,
    words: Vec<&'p str>,
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.starts_with("xml")
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

impl<'p> Maker<'p> {
    fn new(tree: &'p Tree, chance: Rng) -> Self {
        let nodes = || tree.root().descendants();
        let is_short = |text: &str| text.len() < 40 && !text.contains('\'');
        let words =
            nodes().filter(|node| node.kind() == Kind::Text).flat_map(|node| node.string().split_whitespace().take(2));
        Self {
            chance,
            names: nodes().map(|node| node.name()).filter(|name| is_plain(name)).collect(),
            attributes: nodes()
                .flat_map(|node| node.attributes())
                .filter(|(_, value)| is_short(value))
                .chain([("id", "a")])
                .collect(),
            words: words.filter(|word| is_short(word)).chain(["1"]).collect(),
        }
    }

    fn step(&mut self, depth: usize) -> String {
        let axes = [
            "",
            "",
            "",
            ".//",
            "descendant::",
            "descendant-or-self::",
            "parent::",
            "ancestor::",
            "ancestor-or-self::",
            "self::",
            "following-sibling::",
            "preceding-sibling::",
            "following::",
            "preceding::",
        ];
        // lxml takes minutes over the last two in a predicate.
        let axis = pick(&mut self.chance, &axes[..axes.len() - if depth > 0 { 2 } else { 0 }]);
        let name = pick(&mut self.chance, &self.names);
        let test = pick(&mut self.chance, &[name, name, name, "*", "*", "*", "node()", "text()", "comment()"]);
        let predicates: String = (0..self.chance.usize(..3).saturating_sub(depth))
            .map(|_| format!("[{}]", self.predicate(depth + 1)))
            .collect();
        format!("{axis}{test}{predicates}{}", if axis.ends_with("ing::") { "[position() < 4]" } else { "" })
    }

    fn path(&mut self, depth: usize) -> String {
        let steps: Vec<_> = (0..self.chance.usize(1..3)).map(|_| self.step(depth)).collect();
        let attribute = format!("/@{}", pick(&mut self.chance, &self.attributes).0);
        steps.join("/") + pick(&mut self.chance, &["", "", "", "", "", &attribute, "/@*", "/.."])
    }

    fn text(&mut self, depth: usize) -> String {
        let (word, (name, value)) = (pick(&mut self.chance, &self.words), pick(&mut self.chance, &self.attributes));
        match self.chance.u8(..if depth > 3 { 5 } else { 14 }) {
            0 => format!("'{word}'"),
            1 => format!("'{value}'"),
            2 => format!("@{name}"),
            3 => ".".into(),
            4 => pick(&mut self.chance, &["text()", "name()", "local-name(..)", "normalize-space()"]).into(),
            5..8 => self.path(depth + 1),
            8 => format!("concat({}, '-', {})", self.text(depth + 1), self.text(depth + 1)),
            9 => format!("substring({}, {}, {})", self.text(depth + 1), self.number(depth + 1), self.number(depth + 1)),
            10 => format!("substring-{}({}, 'e')", pick(&mut self.chance, &["before", "after"]), self.text(depth + 1)),
            11 => format!("translate({}, 'aeé', 'A')", self.text(depth + 1)),
            12 => format!("string(round({}))", self.number(depth + 1)),
            _ => format!("normalize-space({})", self.text(depth + 1)),
        }
    }

    fn number(&mut self, depth: usize) -> String {
        let chosen = self.chance.u8(..if depth > 3 { 3 } else { 9 });
        match chosen {
            0..3 => pick(&mut self.chance, &["1", "1", "2", "3", "0", "1.5", "-1"]).into(),
            3 => format!("count({})", self.path(depth + 1)),
            4 => format!("string-length({})", self.text(depth + 1)),
            5 => {
                format!("{}({} div 2)", pick(&mut self.chance, &["floor", "ceiling", "round"]), self.number(depth + 1))
            }
            6 => format!("number(@{})", pick(&mut self.chance, &self.attributes).0),
            _ => format!(
                "({} {} {})",
                self.number(depth + 1),
                pick(&mut self.chance, &["+", "-", "*", "mod"]),
                self.number(depth + 1)
            ),
        }
    }

    fn predicate(&mut self, depth: usize) -> String {
        let (name, value) = pick(&mut self.chance, &self.attributes);
        let sign = pick(&mut self.chance, &["=", "=", "!=", "<", "<=", ">", ">="]);
        match self.chance.u8(..if depth > 2 { 5 } else { 15 }) {
            0 => pick(&mut self.chance, &["1", "2", "last()", "last() - 1", "position() mod 2 = 0", "position() > 1"])
                .into(),
            1 => format!("@{name}"),
            2 => format!("@{name} = '{value}'"),
            3 => format!("contains(., '{}')", pick(&mut self.chance, &self.words)),
            4 => format!("re:test(@{name}, '^[a-m]', 'i')"),
            5 | 6 => self.path(depth),
            7 => format!("not({})", self.predicate(depth + 1)),
            8 => format!(
                "{} {} {}",
                self.predicate(depth + 1),
                pick(&mut self.chance, &["and", "or"]),
                self.predicate(depth + 1)
            ),
            9 => format!("{} {sign} {}", self.number(depth), self.number(depth)),
            10 => format!("{} {} {}", self.text(depth), pick(&mut self.chance, &["=", "!="]), self.text(depth)),
            11 => format!("@{name} {sign} {}", self.number(depth)),
            12 => format!(
                "{}({}, {})",
                pick(&mut self.chance, &["contains", "starts-with"]),
                self.text(depth),
                self.text(depth)
            ),
            13 => format!("{} | {}", self.path(depth), self.path(depth)),
            _ => format!("position() {sign} {}", self.number(depth)),
        }
    }

    fn expression(&mut self) -> String {
        let start = format!("(//{})[position() < 9]", pick(&mut self.chance, &self.names));
        match self.chance.u8(..9) {
            0 => format!("//{}[{}]", pick(&mut self.chance, &self.names), self.predicate(1)),
            1 => format!("count({start}/{} | //{})", self.path(0), pick(&mut self.chance, &self.names)),
            2 => format!("string({start}/{})", self.path(0)),
            3 => format!("({start}/{})[{}]", self.path(0), self.predicate(1)),
            4 | 5 => format!("{start}[{}]", self.predicate(0)),
            _ => format!("{start}/{}", self.path(0)),
        }
    }
}

/// The tree as XML, which gives lxml the very same one.
fn as_xml(tree: &Tree) -> String {
    let escaped = |text: &str| -> String {
        let kept = text.chars().filter(|c| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}') || *c == '\n');
        kept.map(|c| if "<>&\"\n".contains(c) { format!("&#{};", c as u8) } else { c.into() }).collect()
    };
    let piece = |edge| match edge {
        Edge::Open(node) if node.kind() == Kind::Text => escaped(node.string()),
        Edge::Open(node) if node.kind() == Kind::Comment && node.parent().unwrap().kind() == Kind::Element => {
            "<!--note-->".into()
        }
        Edge::Open(node) if is_plain(node.name()) => {
            let attributes = node.attributes().filter(|(name, _)| is_plain(name));
            format!(
                "<{}{}>",
                node.name(),
                attributes.map(|(name, value)| format!(" {name}=\"{}\"", escaped(value))).collect::<String>()
            )
        }
        Edge::Close(node) if is_plain(node.name()) => format!("</{}>", node.name()),
        _ => String::new(),
    };
    tree.root().walk().map(piece).collect()
}

fn compare(kind: &str, pages: &[String], mut expressions: impl FnMut(&Tree) -> Vec<String>) {
    let trees: Vec<_> =
        pages.iter().map(|page| if kind == "xml" { Tree::xml(page, ROOM) } else { Tree::html(page, ROOM) }).collect();
    let question = |(page, tree)| json!({ "page": page, "type": kind, "expressions": expressions(tree) });
    let questions: Vec<_> = pages.iter().zip(&trees).map(question).collect();
    let Some(answers) = ask("lxml", &questions) else { return };
    let (mut all, mut with_results, mut wrong) = (0, 0, Vec::new());
    for (number, ((tree, question), answers)) in trees.iter().zip(&questions).zip(&answers).enumerate() {
        for (expression, expected) in
            question["expressions"].as_array().unwrap().iter().zip(answers.as_array().unwrap())
        {
            let mut found = select(tree, &xpath(expression.as_str().unwrap()), &effort());
            // lxml cannot return the document.
            found.retain(|found| !found.as_str().is_some_and(|text| text.starts_with("<>")));
            (all, with_results) = (all + 1, with_results + usize::from(!found.is_empty()));
            if json!(found) != *expected {
                wrong.push(format!(
                    "page {number}: {expression}\n  {:.300}\n  {:.300}",
                    json!(found).to_string(),
                    expected.to_string()
                ));
            }
        }
    }
    println!("{all} expressions, {with_results} with results, {} differ", wrong.len());
    assert!(wrong.is_empty(), "{}", wrong[..wrong.len().min(8)].join("\n"));
    assert!(with_results > all / 4);
}

fn compare_generated(pages: &[String], count: usize) {
    let pages: Vec<_> = pages.iter().map(|page| as_xml(&Tree::html(page, ROOM))).collect();
    let mut chance = chance();
    compare("xml", &pages, |tree| {
        let mut maker = Maker::new(tree, chance.fork());
        (0..count).map(|_| maker.expression()).collect()
    });
}

#[test]
fn generated_expressions_agree_with_lxml_on_generated_pages() {
    let mut chance = chance();
    compare_generated(&(0..cases(60)).map(|_| tag_soup(&mut chance, 200)).collect::<Vec<_>>(), 100);
}

#[test]
#[ignore = "needs ../shared/data"]
fn generated_expressions_agree_with_lxml_on_real_pages() {
    compare_generated(&real_pages(), cases(100));
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_spiders_expressions_agree_with_parsel_which_builds_its_own_tree() {
    let expressions = [
        "normalize-space(//title)",
        "//h1//text()[normalize-space()]",
        "//meta[starts-with(@property, 'og:')]/@content",
        "//li/a/@href",
        "//a[re:test(@href, '^https?://[^/]*\\.org/')]/@href",
        "count(//img[@alt])",
        "//h2/following-sibling::p[1]/text()[1]",
        "//table/tr/td[1]/@class | //table/*/tr[2]/th/@scope",
        "//div[has-class('content')]/@class",
        "//script[@type='application/ld+json']/@type",
    ];
    compare("html", &real_pages(), |_| expressions.map(String::from).to_vec());
}

#[test]
fn a_tbody_that_the_page_does_not_write_is_there_only_if_named() {
    let page = "<table id=t><caption>c</caption><thead><tr><th>h</th></tr></thead><tr><td>1</td></tr><tr><td>2</td></tr><tfoot></tfoot></table>";
    let expressions = [
        "//table/tr",
        "//table/*",
        "//table/tr[2]/td",
        "//tr/..",
        "//thead/following-sibling::*[2]",
        "count(//td/ancestor::*)",
        "//tfoot/preceding-sibling::*[1]",
        "//tr[last()]/preceding-sibling::*",
        "//tr/following-sibling::*",
        "//table[tr/td = 2]/@id",
        "//table//*[1]",
    ];
    compare("html", &[page.to_owned()], |_| expressions.map(String::from).to_vec());
    assert_eq!(select(&Tree::html(page, ROOM), &xpath("//table/tbody/tr[2]/td"), &effort()), ["<td>2"]);
}

#[test]
fn the_rarer_functions_agree_with_lxml() {
    let page = "<r xml:lang='en-GB'><a class=' x  y' n='1e2'>one 1</a><a class='x' n=' -.5 '>Two</a><b n='+1'>one 1</b><?go far?></r>";
    let expressions = [
        "sum(//a/@n)",
        "number(//b/@n)",
        "string(1 div 0)",
        "string(-0.5 * 0)",
        "string(0 div 0)",
        "round(-2.5)",
        "5 mod -2",
        "substring('12345', 1.5, 2.6)",
        "substring('12345', 0 div 0)",
        "//a[lang('EN')]",
        "//a[lang('e')]",
        "//a[has-class('y', 'x')]",
        "re:replace(//a, '([a-z])n', 'g', '<\\1>')",
        "set:difference(//*, //a)",
        "set:intersection(//*, //b)",
        "set:distinct(/r/*)",
        "set:has-same-node(//a, //b)",
        "//a = //b",
        "//a != //a",
        "//a/@n < //a/@n",
        "true() = //c",
        "'1' < '02'",
        "--1 - -1",
        "1 < 2 < 3",
        "//processing-instruction()",
        "//a/@n/..",
        "//a/@n/ancestor::*",
        "count(/)",
        "div or or",
        "//a[2]/@n/preceding::*",
    ];
    compare("xml", &[page.to_owned()], |_| expressions.map(String::from).to_vec());
    let tree = Tree::html("<p id=a>1<p id=b>2", ROOM);
    assert_eq!(select(&tree, &xpath("id('b c a')/text()"), &effort()), ["1", "2"]);
}

#[test]
fn any_text_is_compiled_or_refused() {
    let (mut chance, tree) = (chance(), Tree::html("<a b=c>é<a>", ROOM));
    let parts = [
        "/", "//", "a", "@", "*", "[", "]", "(", ")", "::", ":", "'", "1", ".", "|", "-", " or ", "text", "count", ",",
        "é", "$", ">", "not", "#",
    ];
    let mut text = || (0..chance.usize(..9)).map(|_| pick(&mut chance, &parts)).collect::<String>();
    let compiled = (0..cases(20_000)).filter_map(|_| Selector::parse(&text(), &Namespaces::new()).ok());
    assert!(compiled.filter(|selector| !select(&tree, selector, &effort()).is_empty()).count() > 200);
    for deep in [
        "(".repeat(50_000),
        "/a".repeat(50_000),
        format!("(1{})", "+1".repeat(50_000)),
        "a ".repeat(50_000),
        ":not(".repeat(50_000),
    ] {
        assert!(Selector::parse(&deep, &Namespaces::new()).is_err());
    }
}
