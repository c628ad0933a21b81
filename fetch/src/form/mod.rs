//! Finds a login's form in a page, and submits it as HTML says. `controls` has the values that a form sends, and
//! `encode` the forms that they are sent in.

mod controls;
mod encode;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use encoding_rs::Encoding;
use leveret_common::task::host_of;
use leveret_common::text::excerpt;
use leveret_markup::text::{collapse, visible};
use leveret_markup::{Document, Effort, Node, Place, Search, Selector, Tree};
use url::Url;

use self::controls::{is_button, kind_of};
use crate::cookie::site_of;

/// The names that a sign-on's answer travels under, in a form that a script submits at once.
const RELAYED: [&str; 5] = ["SAMLRequest", "SAMLResponse", "wresult", "id_token", "code"];
/// A page that only passes the visitor on has no more text than this.
const SHORT_TEXT: usize = 300;

pub(crate) type Fields = BTreeMap<String, String>;

/// The request that a form makes.
pub(crate) struct Submission {
    pub url: Url,
    /// The content type and the body of a POST.
    pub post: Option<(String, Vec<u8>)>,
    /// A form that does not say `method="post"` is almost always sent by a script.
    pub says_post: bool,
}

/// A login's page is read on a thread that does I/O, so it gets little room and time.
pub(crate) struct FormPage<'d> {
    url: &'d Url,
    document: &'d Document<'d>,
    tree: Tree,
    effort: Effort,
}

pub(crate) struct Form<'p> {
    element: Node<'p>,
    /// Those that belong to it, wherever they stand in the page.
    controls: Vec<Node<'p>>,
}

/// Whether a password that is meant for `page` may be sent to `to`.
pub(crate) fn is_safe(page: &Url, to: &Url) -> bool {
    site_of(host_of(page)) == site_of(host_of(to)) && (to.scheme() == "https" || page.scheme() == "http")
}

impl Form<'_> {
    fn names(&self) -> Vec<&str> {
        self.controls.iter().filter_map(|control| control.attribute("name")).collect()
    }

    pub(crate) fn has(&self, field: &str) -> bool {
        self.controls.iter().any(|control| control.attribute("name") == Some(field))
    }

    /// Whether a person could type into that control.
    pub(crate) fn asks_for(&self, field: &str) -> bool {
        self.controls.iter().any(|control| control.attribute("name") == Some(field) && kind_of(*control) != "hidden")
    }

    pub(crate) fn asks_for_password(&self) -> bool {
        self.controls.iter().any(|control| kind_of(*control) == "password")
    }
}

impl<'d> FormPage<'d> {
    pub(crate) fn new(url: &'d Url, document: &'d Document<'d>) -> Self {
        Self { url, document, tree: Tree::html(document.text(), 64 << 20), effort: Effort::new(Duration::from_secs(1)) }
    }

    pub(crate) fn first<'p>(&'p self, selector: &'p Selector) -> Option<Node<'p>> {
        Search::new(&self.tree, &self.effort).first_element(selector, self.tree.root())
    }

    /// All of them, or those that `selector` picks: a form, or an element around one or inside one.
    pub(crate) fn forms<'p>(&'p self, selector: Option<&'p Selector>) -> Vec<Form<'p>> {
        let all = || self.tree.root().descendants();
        let mut ids = HashMap::new();
        all().for_each(|node| _ = node.attribute("id").map(|id| ids.entry(id).or_insert(node)));
        let around =
            |node: Node<'p>| std::iter::successors(Some(node), |node| node.parent()).find(|node| node.is("form"));
        let mut forms: BTreeMap<Place, Form> = all()
            .filter(|node| node.is("form"))
            .map(|element| (element.place, Form { element, controls: Vec::new() }))
            .collect();
        for control in all().filter(|node| ["input", "select", "textarea", "button"].iter().any(|name| node.is(name))) {
            let owner = control
                .attribute("form")
                .map_or_else(|| control.parsed_form().or_else(|| around(control)), |id| ids.get(id).copied());
            owner
                .and_then(|owner| forms.get_mut(&owner.place))
                .into_iter()
                .for_each(|form| form.controls.push(control));
        }
        let Some(selector) = selector else { return forms.into_values().collect() };
        let picked = self
            .first(selector)
            .and_then(|node| around(node).or_else(|| node.descendants().find(|node| node.is("form"))));
        picked.and_then(|form| forms.remove(&form.place)).into_iter().collect()
    }

    /// The page's only form, if that just passes a sign-on's answer on and a script would submit it.
    pub(crate) fn relay(&self) -> Option<Form<'_>> {
        let ([form], html) = (<[Form; 1]>::try_from(self.forms(None)).ok()?, self.document.text());
        let is_hidden = form.controls.iter().all(|control| kind_of(*control) == "hidden" || is_button(*control));
        let is_sent = RELAYED.iter().any(|name| form.has(name)) || html.contains(".submit()");
        (is_hidden && is_sent && visible(html).len() <= SHORT_TEXT).then_some(form)
    }

    /// Says what the page has in place of the form that was looked for.
    pub(crate) fn lack(&self, has_selector: bool) -> String {
        let forms: Vec<String> =
            self.forms(None).iter().take(5).map(|form| format!("[{}]", excerpt(&form.names().join(", ")))).collect();
        match forms.join(" and ") {
            forms if forms.is_empty() => {
                "it has no form; if a script makes one, give the login `render = \"always\"`, or use \
                                          `json` on the address that it posts to"
                    .to_owned()
            }
            forms if has_selector => format!("`form` matches nothing on it; its forms have the fields {forms}"),
            forms => format!("none of its forms has all of `fields`; they have {forms}"),
        }
    }

    /// Fills in `fields`, and presses the button that `submit` picks or else Enter. A form that names no method is
    /// posted if it `is_secret`, since a password must not end up in a URL by an oversight.
    pub(crate) fn submit(
        &self,
        form: &Form,
        fields: &Fields,
        submit: Option<&Selector>,
        is_secret: bool,
    ) -> Result<Submission, String> {
        let mut buttons = form.controls.iter().copied().filter(|control| is_button(*control));
        let picked = submit.and_then(|selector| self.first(selector)).map(|node| node.place);
        let is_named = |button: &Node| {
            button.attribute("name").and_then(|name| fields.get(name)).map(String::as_str)
                == Some(button.attribute("value").unwrap_or_default())
        };
        let button = buttons.clone().find(|button| Some(button.place) == picked || is_named(button)).or(buttons.next());
        let setting = |name: &str| {
            button.and_then(|button| button.attribute(&format!("form{name}"))).or(form.element.attribute(name))
        };

        let labels = form.element.attribute("accept-charset").unwrap_or_default().split([' ', ',']);
        let accepted = labels.into_iter().find_map(|label| Encoding::for_label(label.as_bytes()));
        let encoding = accepted.unwrap_or(self.document.encoding()).output_encoding();
        let entries = controls::entries(&form.controls, button, fields, encoding);

        let base =
            self.tree.root().descendants().filter(|node| node.is("base")).find_map(|base| base.attribute("href"));
        let base = base.and_then(|href| self.document.resolve(self.url, href)).unwrap_or_else(|| self.url.clone());
        let url = match setting("action").unwrap_or_default().trim() {
            "" => Some(self.url.clone()),
            action => self.document.resolve(&base, action).filter(|action| matches!(action.scheme(), "http" | "https")),
        };
        let mut url = url.ok_or("its form's action is no web address")?;
        let says_post = setting("method").is_some_and(|method| method.eq_ignore_ascii_case("post"));
        let post = (says_post || is_secret && setting("method").is_none())
            .then(|| encode::body(&entries, setting("enctype").unwrap_or_default(), encoding));
        if post.is_none() {
            url.set_query(Some(&encode::query(&entries, encoding)));
        }
        Ok(Submission { url, post, says_post })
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
        let mut notes = self.tree.root().descendants().filter(is_note).map(Node::string);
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
        let document = Document::new(&url, Some("text/html"), html.as_bytes());
        let page = FormPage::new(&url, &document);
        let sent = page.submit(&page.forms(None)[1], &fields, None, true).unwrap();
        assert_eq!(
            (sent.url.as_str(), String::from_utf8(sent.post.unwrap().1).unwrap().as_str()),
            ("http://a.example/login/in?next=/", "csrf=a%26b&user=v&pw=v&stay=on&lang=de&go=1")
        );
        assert!(page.lack(false).contains("[q] and [csrf, user, pw,"));
    }
}
