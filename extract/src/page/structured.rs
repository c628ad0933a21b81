//! What a page says of itself to machines: JSON-LD, microdata and OpenGraph.

use leveret_markup::text::collapse;
use leveret_markup::{Edge, Kind, Node};
use serde_json::{Map, Value, json};

use super::budget::Budget;
use super::source::Source;

/// A deeper item's properties join the one around it.
const MAX_DEPTH: usize = 16;
const OPEN_GRAPH: [&str; 8] = ["og", "article", "book", "profile", "product", "music", "video", "twitter"];

pub(super) fn read(source: &Source, budget: &mut Budget) -> Value {
    let root = source.tree().map(|tree| tree.root());
    let blocks =
        source.json_ld().iter().flat_map(|block| block.as_array().map_or(std::slice::from_ref(block), Vec::as_slice));
    json!({
        "jsonld": blocks.collect::<Vec<_>>(),
        "microdata": root.map(|root| microdata(root, source, budget)).unwrap_or_default(),
        "opengraph": root.map(open_graph).unwrap_or_default(),
    })
}

/// A name that comes again has a list.
fn add(object: &mut Map<String, Value>, name: &str, value: Value) {
    match object.get_mut(name) {
        Some(Value::Array(list)) => list.push(value),
        Some(first) => *first = Value::Array(vec![first.take(), value]),
        None => _ = object.insert(name.to_owned(), value),
    }
}

fn open_graph(root: Node) -> Map<String, Value> {
    let mut found = Map::new();
    for meta in root.descendants().filter(|node| node.is("meta")) {
        let name = meta.attribute("property").or(meta.attribute("name")).unwrap_or_default().trim();
        if name.split_once(':').is_some_and(|(prefix, _)| OPEN_GRAPH.contains(&prefix)) {
            meta.attribute("content").inspect(|content| add(&mut found, name, content.trim().into()));
        }
    }
    found
}

/// In the shape of JSON-LD.
fn microdata(root: Node, source: &Source, budget: &mut Budget) -> Vec<Value> {
    let (mut items, mut open) = (Vec::new(), Vec::<(Node, Map<String, Value>)>::new());
    for edge in root.walk().take_while(|_| source.effort.spend(4)) {
        let (node, value) = match edge {
            Edge::Open(node) if node.kind() != Kind::Element => continue,
            Edge::Open(node) if node.attribute("itemscope").is_some() && open.len() < MAX_DEPTH => {
                let own = [("@type", "itemtype"), ("@id", "itemid")];
                let own =
                    own.iter().filter_map(|(key, name)| Some(((*key).to_owned(), node.attribute(name)?.trim().into())));
                open.push((node, own.collect()));
                continue;
            }
            Edge::Open(node) if node.attribute("itemprop").is_some() && !open.is_empty() => {
                (node, property(node, source))
            }
            Edge::Open(_) => continue,
            Edge::Close(node) => match open.pop_if(|(item, _)| item.place == node.place) {
                Some((_, item)) => (node, item.into()),
                None => continue,
            },
        };
        let size = value.to_string().len();
        match (node.attribute("itemprop"), open.last_mut()) {
            (Some(names), Some((_, item))) => {
                let names = names.split_ascii_whitespace().take_while(|name| budget.spend(name.len() + size).is_some());
                names.for_each(|name| add(item, name, value.clone()));
            }
            _ => items.extend(budget.spend(size).map(|()| value)),
        }
        if budget.is_spent() {
            break;
        }
    }
    items
}

fn property(node: Node, source: &Source) -> Value {
    let address = |name| source.resolve(node.attribute(name)?).map(String::from);
    let own = match node.name() {
        "a" | "area" | "link" => address("href"),
        "img" | "audio" | "video" | "source" | "track" | "iframe" | "embed" => address("src"),
        "object" => address("data"),
        "time" => node.attribute("datetime").map(collapse),
        "data" | "meter" => node.attribute("value").map(collapse),
        _ => None,
    };
    let text = || source.effort.spend(4 * node.descendants().len()).then(|| collapse(&node.text()));
    node.attribute("content").map(collapse).or(own).or_else(text).into()
}
