//! Finds a login's form in a page, and fills it in as a browser would.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret_common::task::host_of;
use leveret_common::text::excerpt;
use leveret_markup::text::collapse;
use leveret_markup::{Effort, Node, Search, Selector, Tree};
use url::Url;

use crate::cookie::site_of;

pub(crate) struct Form {
    pub action: Url,
    /// Every control that would be sent.
    pub pairs: Vec<(String, String)>,
    /// One that is not is almost always sent by a script.
    pub is_posted: bool,
}

pub(crate) type Fields = BTreeMap<String, String>;

/// A login's page is read on a thread that does I/O, so it gets little room and time.
pub(crate) struct LoginPage(Tree, Effort);

/// Whether a password that is meant for `page` may be sent to `to`.
pub(crate) fn is_safe(page: &Url, to: &Url) -> bool {
    site_of(host_of(page)) == site_of(host_of(to)) && (to.scheme() == "https" || page.scheme() == "http")
}

fn named<'t>(within: Node<'t>, names: &[&str]) -> impl Iterator<Item = Node<'t>> {
    within.descendants().filter(|node| names.iter().any(|name| node.is(name)))
}

fn controls(form: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    named(form, &["input", "select", "textarea", "button"])
}

fn names(form: Node<'_>) -> Vec<&str> {
    controls(form).filter_map(|control| control.attribute("name")).collect()
}

fn has_all(form: Node, fields: &Fields) -> bool {
    let names = names(form);
    fields.keys().all(|field| names.contains(&field.as_str()))
}

impl LoginPage {
    pub(crate) fn new(html: &str) -> Self {
        Self(Tree::html(html, 64 << 20), Effort::new(Duration::from_secs(1)))
    }

    pub(crate) fn first<'p>(&'p self, selector: &'p Selector) -> Option<Node<'p>> {
        Search::new(&self.0, &self.1).first_element(selector, self.0.root())
    }

    /// The form that `selector` picks, or else the first that has all of `fields`.
    fn find<'p>(&'p self, selector: Option<&'p Selector>, fields: &Fields) -> Option<Node<'p>> {
        match selector {
            Some(selector) => self.first(selector),
            None => named(self.0.root(), &["form"]).find(|form| has_all(*form, fields)),
        }
    }

    /// The error says what the page has instead.
    pub(crate) fn filled(&self, url: &Url, selector: Option<&Selector>, fields: &Fields) -> Result<Form, String> {
        let Some(form) = self.find(selector, fields) else {
            let forms = named(self.0.root(), &["form"]).take(5);
            let forms: Vec<String> = forms.map(|form| format!("[{}]", excerpt(&names(form).join(", ")))).collect();
            return Err(match selector {
                _ if forms.is_empty() => {
                    "it has no form; if a script makes one, give the login `render = \"always\"`, or use `json` on the address that it posts to".to_owned()
                }
                Some(_) => format!("`form` matches nothing on it; its forms have the fields {}", forms.join(" and ")),
                None => format!("none of its forms has all of `fields`; they have {}", forms.join(" and ")),
            });
        };
        let (mut pairs, mut button) = (Vec::new(), None);
        for control in controls(form).filter(|control| control.attribute("disabled").is_none()) {
            let own = |name| control.attribute(name).unwrap_or_default();
            let (name, kind) = (own("name"), own("type").to_ascii_lowercase());
            match kind.as_str() {
                "reset" | "button" | "file" | "image" => {}
                _ if kind == "submit" || control.is("button") => _ = button.get_or_insert((name, own("value"))),
                "checkbox" | "radio" => {
                    pairs.extend(
                        control.attribute("checked").map(|_| (name, control.attribute("value").unwrap_or("on"))),
                    );
                }
                _ if control.is("textarea") => pairs.push((name, control.string())),
                _ if control.is("select") => {
                    let options = || named(control, &["option"]);
                    let chosen = options().find(|option| option.attribute("selected").is_some()).or(options().next());
                    pairs.extend(
                        chosen.map(|option| (name, option.attribute("value").unwrap_or(option.string().trim()))),
                    );
                }
                _ => pairs.push((name, own("value"))),
            }
        }
        let kept = pairs.into_iter().chain(button).filter(|(name, _)| !name.is_empty() && !fields.contains_key(*name));
        let pairs = kept.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(fields.clone()).collect();
        let base = named(self.0.root(), &["base"]).find_map(|base| base.attribute("href"));
        let base = base.and_then(|href| url.join(href).ok()).unwrap_or_else(|| url.clone());
        let action = match form.attribute("action").unwrap_or_default().trim() {
            "" => Some(url.clone()),
            action => base.join(action).ok().filter(|action| matches!(action.scheme(), "http" | "https")),
        };
        Ok(Form {
            action: action.ok_or("its form's action is no web address")?,
            pairs,
            is_posted: form.attribute("method").is_some_and(|method| method.eq_ignore_ascii_case("post")),
        })
    }

    /// If the page asks for the login again, what it says about that.
    pub(crate) fn complaint(&self, selector: Option<&Selector>, fields: &Fields) -> Option<String> {
        // A selector such as `form` also matches the search box of the page after the login.
        self.find(selector, fields).filter(|form| has_all(*form, fields)).map(|_| self.notice())
    }

    /// The text of the page's first error message.
    pub(crate) fn notice(&self) -> String {
        let is_note = |node: &Node| {
            let [role, class, id] = ["role", "class", "id"].map(|name| node.attribute(name).unwrap_or_default());
            role == "alert"
                || class.contains("error")
                || id.contains("error")
                || class.split(' ').any(|one| one == "alert")
        };
        let mut notes = self.0.root().descendants().filter(is_note).map(Node::string);
        notes.find(|words| !words.trim_start().is_empty()).map(collapse).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_with_the_fields_is_sent_with_all_that_a_browser_adds() {
        let html = "<form><input name=q></form><form action=in?next=/><input type=hidden name=csrf value='a&amp;b'>\
            <input name=user value=x><input type=password name=pw><input type=checkbox name=stay checked><input type=checkbox name=spam>\
            <input name=off disabled><select name=lang><option>en<option selected value=de>German</select>\
            <button name=go value=1>In</button><input type=submit name=forgot></form>";
        let (url, fields) = (
            "http://a.example/login/".parse().unwrap(),
            Fields::from(["user", "pw"].map(|name| (name.into(), "v".into()))),
        );
        let form = LoginPage::new(html).filled(&url, None, &fields).unwrap();
        let pairs: Vec<_> = form.pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            (form.action.as_str(), pairs.join(" ").as_str()),
            ("http://a.example/login/in?next=/", "csrf=a&b stay=on lang=de go=1 pw=v user=v")
        );
        let wrong = Fields::from([("email".into(), "v".into())]);
        assert!(LoginPage::new(html).filled(&url, None, &wrong).err().unwrap().contains("[q] and [csrf, user, pw,"));
    }
}
