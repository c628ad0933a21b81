//! Where a rule or a field looks: `select`, `xpath` and `each`, with `json`, `jsonld` and `page`.

use anyhow::Result;
use leveret_markup::{JsonPath, Namespaces, Selector};

use super::entry::Key;

pub struct Lookup {
    pub query: Query,
    pub within: Within,
    /// It starts from the page, and not from the item.
    pub is_of_page: bool,
}

pub enum Query {
    Markup(Selector),
    Json(JsonPath),
}

pub enum Within {
    /// The item, or else the page.
    Scope,
    /// The JSON-LD objects of this `@type`.
    JsonLd(String),
    /// The JSON that these elements or attributes hold.
    Holder(Selector),
    /// The JSON that a script gives this name.
    Variable(String),
}

impl Query {
    pub(super) fn parse(text: &str, namespaces: &Namespaces) -> Result<Self, String> {
        if text.trim_start().starts_with('$') {
            JsonPath::parse(text).map(Self::Json)
        } else {
            Selector::parse(text, namespaces).map(Self::Markup)
        }
    }
}

impl Lookup {
    pub(super) fn takes_elements(&self) -> bool {
        matches!(&self.query, Query::Markup(selector) if selector.takes_elements())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Page,
    Element,
    Json,
}

/// What a lookup is written inside.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'n> {
    namespaces: &'n Namespaces,
    item: Item,
}

impl<'n> Surroundings<'n> {
    pub(super) fn page(namespaces: &'n Namespaces) -> Self {
        Self { namespaces, item: Item::Page }
    }

    pub(super) fn inside(self, each: Option<&Lookup>) -> Self {
        let item = each.map(|each| if matches!(each.query, Query::Json(_)) { Item::Json } else { Item::Element });
        Self { item: item.unwrap_or(self.item), ..self }
    }

    /// A field that is only a string.
    pub(super) fn short(self, entry: &Key) -> Result<Lookup> {
        self.checked(entry, Some(entry.compiled(|text| Query::parse(text, self.namespaces))?), Within::Scope)
    }

    /// A table's `select` or `xpath`, within its `json` or `jsonld`.
    pub(super) fn lookup(self, table: &Key) -> Result<Option<Lookup>> {
        self.if_any(table, self.query(table)?, self.within(table)?)
    }

    /// The same, where those belong to its `each`.
    pub(super) fn selected(self, table: &Key) -> Result<Option<Lookup>> {
        self.if_any(table, self.query(table)?, Within::Scope)
    }

    pub(super) fn each(self, table: &Key) -> Result<Option<Lookup>> {
        let query =
            table.optional("each", |each| match each.compiled(|text| Query::parse(text, self.namespaces))? {
                Query::Markup(selector) if !selector.takes_elements() => {
                    Err(each.error("picks elements; remove its `::text` or `::attr()`, or its last step"))
                }
                query => Ok(query),
            })?;
        self.if_any(table, query, self.within(table)?)
    }

    fn query(self, table: &Key) -> Result<Option<Query>> {
        let xpath = table.optional("xpath", |entry| entry.compiled(|text| Selector::xpath(text, self.namespaces)))?;
        match table.optional("select", |entry| entry.compiled(|text| Query::parse(text, self.namespaces)))? {
            Some(_) if xpath.is_some() => Err(table.error("can have only one of `select` and `xpath`")),
            select => Ok(select.or(xpath.map(Query::Markup))),
        }
    }

    fn within(self, table: &Key) -> Result<Within> {
        let holder = |text: &str| match variable(text.trim()) {
            Some(name) => Ok(Within::Variable(name.to_owned())),
            None => Selector::parse(text, self.namespaces).map(Within::Holder),
        };
        match (table.optional("json", |json| json.compiled(holder))?, table.optional("jsonld", Key::string)?) {
            (Some(_), Some(_)) => Err(table.error("can have only one of `json` and `jsonld`")),
            (json, kind) => Ok(json.or(kind.map(Within::JsonLd)).unwrap_or(Within::Scope)),
        }
    }

    fn if_any(self, table: &Key, query: Option<Query>, within: Within) -> Result<Option<Lookup>> {
        let is_any = query.is_some() || !matches!(within, Within::Scope);
        is_any.then(|| self.checked(table, query, within)).transpose()
    }

    fn checked(self, entry: &Key, query: Option<Query>, within: Within) -> Result<Lookup> {
        let query = query.unwrap_or(Query::Json(JsonPath::default()));
        let is_of_page = entry.optional("page", Key::switch)?.unwrap_or(false);
        let problem = match (&query, &within, if is_of_page { Item::Page } else { self.item }) {
            (Query::Markup(_), Within::JsonLd(_), _) => "has `jsonld`, so its selector must be a path such as `$.name`",
            (Query::Markup(_), Within::Holder(_) | Within::Variable(_), _) => {
                "has `json`, so its selector must be a path such as `$.name`"
            }
            (Query::Markup(selector), _, Item::Json) if !selector.starts_at_root() => {
                "must be a path such as `$.name`, because `each` is one; or set `page = true`"
            }
            (Query::Json(_), Within::Scope, Item::Element) => {
                "must be CSS or XPath, because `each` is; or say with `json` where its JSON is"
            }
            _ => return Ok(Lookup { query, within, is_of_page }),
        };
        Err(entry.error(problem))
    }
}

/// `window.state`, `var state`, or a name that no element has, such as `__STATE__`.
fn variable(text: &str) -> Option<&str> {
    let named = ["window.", "var ", "let ", "const "].iter().find_map(|start| text.strip_prefix(start));
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_$.".contains(c));
    let is_odd = |name: &&str| {
        name.split('.').next().is_some_and(|first| first.contains(|c: char| "_$".contains(c) || c.is_uppercase()))
    };
    named.or(Some(text).filter(is_odd)).filter(is_name)
}
