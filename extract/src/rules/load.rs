//! Reads the rules from the settings file, and refuses those that could never work.

use anyhow::{Result, anyhow};
use leveret_common::settings::SettingsFile;
use leveret_common::text::{excerpt, printable};
use leveret_markup::{Namespaces, Selector};
use serde::Deserialize;
use serde_json::json;
use toml::Spanned;

use super::entry::Key;
use super::field::{Field, Origin, fields};
use super::lookup::{Lookup, Query, Surroundings, Within};
use super::render::{RENDER_KEYS, RenderRule};
use super::setting::Setting;
use super::{ExtractRule, FollowRule, Leads, Rules};

#[rustfmt::skip]
const FOLLOW_KEYS: [&str; 19] = [
    "select", "xpath", "json", "jsonld", "each", "carry", "url", "param", "step", "start", "link_header",
    "match", "deny", "domains", "priority", "label", "on", "nofollow", "render",
];
const EXTRACT_KEYS: [&str; 7] = ["name", "on", "match", "each", "json", "jsonld", "fields"];

#[derive(Deserialize)]
struct Sections {
    follow: Option<Spanned<Setting>>,
    extract: Option<Spanned<Setting>>,
    render: Option<Spanned<Setting>>,
    #[serde(default)]
    namespaces: Namespaces,
}

impl Sections {
    fn renders<'f>(&'f self, file: &'f SettingsFile) -> Result<Vec<Key<'f>>> {
        file.check_keys(&["render"], &RENDER_KEYS)?;
        // A plain value is the option `--render`.
        tables(file, "render", self.render.as_ref().filter(|node| node.get_ref().scalar().is_none()))
    }
}

impl Rules {
    /// `follow` is the `--follow` option, which matters only where the file has no follow rules.
    pub fn load(file: &SettingsFile, follow: bool) -> Result<Self> {
        file.check_keys(&["follow"], &FOLLOW_KEYS)?;
        file.check_keys(&["extract"], &EXTRACT_KEYS)?;
        let sections: Sections = file.read()?;
        let is_switch = |node: &Spanned<Setting>| node.get_ref().scalar().is_some_and(|value| value.is_boolean());
        let follow_section = sections.follow.as_ref().filter(|node| !is_switch(node));
        let follows = tables(file, "follow", follow_section)?;
        let extracts = tables(file, "extract", sections.extract.as_ref())?;
        let page = Surroundings::page(&sections.namespaces);

        let canonical = |rules: &[Key]| rules.iter().map(|rule| rule.node.get_ref().canonical()).collect::<Vec<_>>();

        let follow_rules = follows.iter().enumerate().map(|(position, rule)| follow_rule(rule, position, page));
        let mut follow_rules = follow_rules.collect::<Result<Vec<_>>>()?;
        if follow && follow_rules.is_empty() {
            follow_rules.push(FollowRule::default());
        }
        let extract = extracts.iter().map(|rule| extract_rule(rule, page)).collect::<Result<_>>()?;
        let renders = sections.renders(file)?;

        let render = renders.iter().map(RenderRule::new).collect::<Result<_>>()?;
        let mut written = json!({ "follow": canonical(&follows), "extract": canonical(&extracts), "render": canonical(&renders), "namespaces": sections.namespaces });
        if follows.is_empty() && follow {
            written["follow"] = json!([{}]);
        }
        if follow_rules.len() + extracts.len() + renders.len() == 0 {
            written.take();
        }
        Ok(Self { follow: follow_rules, extract, render, written })
    }

    /// One rule with one field, which lists all that a selector picks. The file gives only its namespaces and render rules.
    pub fn selecting(file: &SettingsFile, selector: &str, is_xpath: bool) -> Result<Self> {
        let sections: Sections = file.read()?;
        let (namespaces, render) =
            (&sections.namespaces, sections.renders(file)?.iter().map(RenderRule::new).collect::<Result<_>>()?);
        let query = if is_xpath {
            Selector::xpath(selector, namespaces).map(Query::Markup)
        } else {
            Query::parse(selector, namespaces)
        };
        let query = query.map_err(|expected| anyhow!("\"{}\" is not {}", excerpt(selector), printable(&expected)))?;
        let origin = Origin::Selected(Lookup { query, within: Within::Scope, is_of_page: true });
        let fields = vec![Field { all: true, ..Field::new("selected", origin) }];
        let rule = ExtractRule { name: None, on: None, matches: Vec::new(), each: None, fields };
        Ok(Self { extract: vec![rule], render, ..Self::default() })
    }
}

fn tables<'f>(file: &'f SettingsFile, key: &'f str, node: Option<&'f Spanned<Setting>>) -> Result<Vec<Key<'f>>> {
    let Some(node) = node else { return Ok(Vec::new()) };
    match node.get_ref() {
        Setting::List(rules) if rules.iter().all(|rule| matches!(rule.get_ref(), Setting::Table(_))) => {
            Ok(rules.iter().map(|node| Key { file, key, node }).collect())
        }
        _ => Err(Key { file, key, node }.error(&format!("must be a list of rules; start each with `[[{key}]]`"))),
    }
}

fn follow_rule(rule: &Key, position: usize, page: Surroundings) -> Result<FollowRule> {
    let each = if rule.has("each") { page.each(rule)? } else { None };
    let inside = page.inside(each.as_ref());
    let select = match &each {
        Some(_) => inside.selected(rule)?,
        None => page.lookup(rule)?,
    };
    Ok(FollowRule {
        on: rule.optional("on", Key::string)?,
        leads: leads(rule, each.is_some() || select.is_some())?,
        carry: rule.optional("carry", |carry| fields(carry, inside))?.unwrap_or_default(),
        each,
        select,
        priority: rule.optional("priority", Key::priority)?.unwrap_or(0),
        label: rule.optional("label", Key::string)?,
        matches: rule.list("match", Key::regex)?,
        deny: rule.list("deny", Key::regex)?,
        domains: rule.list("domains", Key::domain)?,
        ignores_nofollow: rule.optional("nofollow", Key::switch)? == Some(false),
        render: rule.optional("render", Key::render)?,
        position,
    })
}

fn leads(rule: &Key, selects: bool) -> Result<Leads> {
    let refuse = |key, problem: &str| rule.optional(key, |entry| Err::<(), _>(entry.error(problem)));
    let ways: Vec<_> = ["url", "param", "link_header"].into_iter().filter(|key| rule.has(key)).collect();
    match ways[..] {
        [_, second, ..] => refuse(second, &format!("cannot stand beside `{}`; write a rule for each", ways[0]))?,
        ["link_header"] if selects => refuse("link_header", "takes no `select` or `each`; write a rule for each")?,
        ["param"] if !selects => {
            refuse("param", "needs `select`: the cursor, or with `step` what a page that is not past the last has")?
        }
        ["param"] if rule.has("step") => None,
        ["param"] => refuse("start", "needs `step`, such as `step = 1`")?,
        _ => refuse("step", "needs `param`, the name of the page number")?
            .or(refuse("start", "needs `param` and `step`")?),
    };
    let template = |entry: &Key| match entry.string()? {
        template if template.contains("{}") && selects => Ok(template),
        _ => Err(entry.error("needs `{}` where the value goes, and a `select` that gives it")),
    };
    Ok(match (rule.optional("param", Key::string)?, rule.optional("step", Key::whole_number)?) {
        (Some(param), Some(step)) => {
            // An offset counts from 0, and a page number from 1.
            let start = rule.optional("start", Key::whole_number)?.unwrap_or((step == 1).into());
            Leads::Count { param, start, step }
        }
        (Some(param), None) => Leads::Cursor(param),
        _ => {
            let header = rule.optional("link_header", Key::string)?.map(Leads::Header);
            rule.optional("url", template)?.map(Leads::Template).or(header).unwrap_or_default()
        }
    })
}

fn extract_rule(rule: &Key, page: Surroundings) -> Result<ExtractRule> {
    let each = page.each(rule)?;
    let fields = rule.optional("fields", |table| fields(table, page.inside(each.as_ref())))?.unwrap_or_default();
    if fields.is_empty() {
        return Err(rule.error("has no fields; add `[extract.fields]` and a line such as `name = \"h1\"`"));
    }
    Ok(ExtractRule {
        name: rule.optional("name", Key::string)?,
        on: rule.optional("on", Key::string)?,
        matches: rule.list("match", Key::regex)?,
        each,
        fields,
    })
}
