//! Finds a login's form in a page, and fills it in as a browser would.

use std::collections::BTreeMap;

use dom_query::{Document, Matcher, Selection};
use leveret_common::text::excerpt;
use url::Url;

pub(crate) struct Form {
    pub action: Url,
    /// Every control that would be sent.
    pub pairs: Vec<(String, String)>,
}

pub(crate) type Fields = BTreeMap<String, String>;

fn names(form: &Selection) -> Vec<String> {
    form.select("input[name], select[name], textarea[name], button[name]")
        .iter()
        .map(|control| control.attr_or("name", "").to_string())
        .collect()
}

/// The form that `selector` picks, or else the first that has all of `fields`.
fn find<'a>(page: &'a Document, selector: Option<&Matcher>, fields: &Fields) -> Option<Selection<'a>> {
    match selector {
        Some(selector) => page.select_matcher(selector).iter().next(),
        None => page.select("form").iter().find(|form| fields.keys().all(|field| names(form).contains(field))),
    }
}

impl Form {
    /// The error says what the page has instead.
    pub(crate) fn filled(html: &str, url: &Url, selector: Option<&Matcher>, fields: &Fields) -> Result<Self, String> {
        let page = Document::from(html);
        let Some(form) = find(&page, selector, fields) else {
            let forms: Vec<String> = page
                .select("form")
                .iter()
                .take(5)
                .map(|form| format!("[{}]", excerpt(&names(&form).join(", "))))
                .collect();
            return Err(match selector {
                _ if forms.is_empty() => {
                    "it has no form; if a script makes one, use `json` on the address that it posts to".to_owned()
                }
                Some(_) => format!("`form` matches nothing on it; its forms have the fields {}", forms.join(" and ")),
                None => format!("none of its forms has all of `fields`; they have {}", forms.join(" and ")),
            });
        };
        let (mut pairs, mut button) = (Vec::new(), None);
        for control in
            form.select("input, select, textarea, button").iter().filter(|control| !control.has_attr("disabled"))
        {
            let (name, kind) =
                (control.attr_or("name", "").to_string(), control.attr_or("type", "").to_ascii_lowercase());
            let value = |default: &str| control.attr_or("value", default).to_string();
            match kind.as_str() {
                "reset" | "button" | "file" | "image" => {}
                _ if kind == "submit" || control.is("button") => _ = button.get_or_insert((name, value(""))),
                "checkbox" | "radio" => pairs.extend(control.has_attr("checked").then(|| (name, value("on")))),
                _ if control.is("textarea") => pairs.push((name, control.text().to_string())),
                _ if control.is("select") => {
                    let chosen =
                        control.select("option[selected]").iter().chain(control.select("option").iter()).next();
                    pairs
                        .extend(chosen.map(|option| (name, option.attr_or("value", option.text().trim()).to_string())));
                }
                _ => pairs.push((name, value(""))),
            }
        }
        pairs.extend(button);
        pairs.retain(|(name, _)| !name.is_empty() && !fields.contains_key(name));
        pairs.extend(fields.clone());
        let base =
            page.select("base[href]").attr("href").and_then(|href| url.join(&href).ok()).unwrap_or_else(|| url.clone());
        let action = match form.attr_or("action", "").trim() {
            "" => Some(url.clone()),
            action => base.join(action).ok().filter(|action| matches!(action.scheme(), "http" | "https")),
        };
        Ok(Self { action: action.ok_or("its form's action is no web address")?, pairs })
    }
}

/// If the page asks for the login again, what it says about that.
pub(crate) fn complaint(html: &str, selector: Option<&Matcher>, fields: &Fields) -> Option<String> {
    let page = Document::from(html);
    let form = find(&page, selector, fields)?;
    // A selector such as `form` also matches the search box of the page after the login.
    fields.keys().all(|field| names(&form).contains(field)).then(|| notice(&page))
}

/// The text of the page's first error message.
pub(crate) fn notice(page: &Document) -> String {
    let notes = page.select("[role=alert], [class*=error], [id*=error], .alert");
    let words = |note: Selection| note.text().split_whitespace().collect::<Vec<_>>().join(" ");
    notes.iter().map(words).find(|words| !words.is_empty()).unwrap_or_default()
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
        let form = Form::filled(html, &url, None, &fields).unwrap();
        let pairs: Vec<_> = form.pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            (form.action.as_str(), pairs.join(" ").as_str()),
            ("http://a.example/login/in?next=/", "csrf=a&b stay=on lang=de go=1 pw=v user=v")
        );
        let wrong = Fields::from([("email".into(), "v".into())]);
        assert!(Form::filled(html, &url, None, &wrong).err().unwrap().contains("[q] and [csrf, user, pw,"));
    }
}
