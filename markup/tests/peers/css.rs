use dom_query::{Document, Matcher};
use leveret_markup::{Kind, Node};
use serde_json::json;

use super::*;

const SHARED: [&str; 14] = [
    ":first-child",
    ":last-child",
    ":only-child",
    ":first-of-type",
    ":last-of-type",
    ":only-of-type",
    ":nth-child(2n+1)",
    ":nth-child(2)",
    ":nth-last-child(-n+2)",
    ":nth-of-type(even)",
    ":nth-last-of-type(2)",
    ":root",
    ":first-child",
    ":last-child",
];
/// lexbor lacks these, or means something else by them.
const OURS: [&str; 10] = [
    ":empty",
    ":only-text",
    ":contains('a')",
    ":has-text('b c')",
    ":checked",
    ":disabled",
    ":enabled",
    ":link",
    ":hover",
    ":contains('')",
];

fn elements(tree: &Tree) -> Vec<Node<'_>> {
    tree.root().descendants().filter(|node| node.kind() == Kind::Element).collect()
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn compound(chance: &mut Rng, like: Node, all: &[Node], classes: &[&str], depth: usize) -> String {
    let mut text = Some(like.name()).filter(|name| is_name(name) && chance.u8(..4) > 0).unwrap_or("*").to_owned();
    let own: Vec<_> = like
        .attributes()
        .filter(|(name, value)| is_name(name) && value.split(' ').all(is_name))
        .chain([("id", "a")])
        .collect();
    for _ in 0..chance.usize(..4).saturating_sub(1) {
        let (name, value) = pick(chance, &own);
        let word = value.split(' ').next().unwrap();
        text += &match chance.u8(..if depth > 0 { 5 } else { 8 }) {
            0 | 1 if name == "class" => format!(".{word}"),
            0 | 1 if name == "id" => format!("#{word}"),
            0 | 1 => format!("[{name}]"),
            2 => format!(
                "[{name}{}='{word}'{}]",
                pick(chance, &["", "~", "|", "^", "$", "*"]),
                pick(chance, &["", " i"])
            ),
            3 | 4 => pick(chance, classes).to_owned(),
            5 => format!(":not({})", selector(chance, all, classes, depth + 1)),
            6 => format!(
                ":is({}, {})",
                compound(chance, like, all, classes, depth + 1),
                selector(chance, all, classes, depth + 1)
            ),
            _ => {
                let other = pick(chance, all);
                format!(
                    ":has({}{})",
                    pick(chance, &["", "> ", "+ ", "~ "]),
                    compound(chance, other, all, classes, depth + 1)
                )
            }
        };
    }
    text
}

/// It is made along an element's ancestors, so that it often matches.
fn selector(chance: &mut Rng, all: &[Node], classes: &[&str], depth: usize) -> String {
    let mut node = pick(chance, all);
    let mut text = compound(chance, node, all, classes, depth);
    for _ in 0..chance.usize(..3) {
        let combinator = pick(chance, &[" ", " ", " > ", " > ", " + ", " ~ "]);
        node = node
            .parent()
            .filter(|parent| parent.kind() == Kind::Element && matches!(combinator, " " | " > "))
            .unwrap_or(node);
        text = format!("{}{combinator}{text}", compound(chance, node, all, classes, depth));
    }
    text
}

/// Which of the page's elements match, by their order.
fn numbers(tree: &Tree, text: &str) -> Vec<usize> {
    let (all, selector, effort, mut found) = (elements(tree), css(text), effort(), Vec::new());
    Search::new(tree, &effort).select(&selector, tree.root(), &mut |hit| {
        let Hit::Element(node) = hit else { panic!("{text}") };
        found.push(all.binary_search_by_key(&node.place, |other| other.place).unwrap());
        true
    });
    found
}

fn selectors(tree: &Tree, chance: &mut Rng, classes: &[&str], count: usize) -> Vec<String> {
    let all = elements(tree);
    let list =
        |_| (0..chance.usize(1..9) / 7 + 1).map(|_| selector(chance, &all, classes, 0)).collect::<Vec<_>>().join(", ");
    (0..count).map(list).collect()
}

#[test]
#[ignore = "needs ../shared/data"]
fn generated_selectors_agree_with_lexbor_on_real_pages() {
    let (pages, mut chance) = (real_pages(), chance());
    let trees: Vec<_> = pages.iter().map(|page| Tree::html(page, ROOM)).collect();
    let question =
        |(page, tree)| json!({ "page": page, "selectors": selectors(tree, &mut chance, &SHARED, cases(100)) });
    let questions: Vec<_> = pages.iter().zip(&trees).map(question).collect();
    let Some(answers) = ask("lexbor", &questions) else { return };
    let (mut all, mut with_results, mut wrong) = (0, 0, Vec::new());
    for (number, ((tree, question), answers)) in trees.iter().zip(&questions).zip(&answers).enumerate() {
        for (text, expected) in question["selectors"].as_array().unwrap().iter().zip(answers.as_array().unwrap()) {
            let found = numbers(tree, text.as_str().unwrap());
            (all, with_results) = (all + 1, with_results + usize::from(!found.is_empty()));
            wrong.extend((json!(found) != *expected).then(|| {
                format!("page {number}: {text}\n  {:.99}\n  {:.99}", json!(found).to_string(), expected.to_string())
            }));
        }
    }
    println!("{all} selectors, {with_results} with results, {} differ", wrong.len());
    assert!(wrong.is_empty(), "{}", wrong[..wrong.len().min(12)].join("\n"));
    assert!(with_results > all / 4);
}

/// Released rules ran on dom_query.
#[test]
fn generated_selectors_agree_with_dom_query_on_broken_markup() {
    let (mut chance, mut with_results) = (chance(), 0);
    for _ in 0..cases(200) {
        let page = tag_soup(&mut chance, 120);
        let (tree, document) = (Tree::html(&page, ROOM), Document::from(page.as_str()));
        let all: Vec<_> = document.root().descendants_it().filter(|node| node.is_element()).collect();
        for text in selectors(&tree, &mut chance, &[&SHARED[..], &OURS].concat(), 30) {
            // We take an `<input>` in a drawing for a control, and it does not.
            if ["<svg", "<math"].iter().any(|tag| page.contains(tag))
                && ["abled", ":checked", ":link"].iter().any(|class| text.contains(class))
            {
                continue;
            }
            let matcher = Matcher::new(&text).unwrap();
            let expected: Vec<_> = (0..all.len()).filter(|number| matcher.match_element(&all[*number])).collect();
            assert_eq!(numbers(&tree, &text), expected, "{text} on {:?}", tree.root().markup(ROOM));
            with_results += usize::from(!expected.is_empty());
        }
    }
    assert!(with_results > 1500, "{with_results}");
}
