//! The names and values that a form's controls send, in the order of the page.

use encoding_rs::Encoding;
use leveret_markup::Node;

use super::Fields;

/// A name, and its value. `None` is a file control with no file.
pub(super) type FormValue = (String, Option<String>);

/// The control's `type`, or the element's name where it has none.
pub(super) fn kind_of(control: Node) -> String {
    match (control.name(), control.attribute("type").unwrap_or_default().to_ascii_lowercase()) {
        ("button", kind) if kind != "reset" && kind != "button" => "submit".to_owned(),
        ("input" | "button", kind) => kind,
        (name, _) => name.to_owned(),
    }
}

/// Whether it submits the form.
pub(super) fn is_button(control: Node) -> bool {
    matches!(kind_of(control).as_str(), "submit" | "image")
}

fn has(node: Node, attribute: &str) -> bool {
    node.attribute(attribute).is_some()
}

/// A disabled fieldset spares what is in its first legend.
fn is_disabled(control: Node) -> bool {
    let disables = |inner: Node| {
        let set = inner.parent().filter(|parent| parent.is("fieldset") && has(*parent, "disabled"));
        set.is_some_and(|set| {
            set.children().find(|child| child.is("legend")).is_none_or(|legend| legend.place != inner.place)
        })
    };
    has(control, "disabled") || std::iter::successors(Some(control), |node| node.parent()).any(disables)
}

fn option_value(option: Node) -> String {
    option
        .attribute("value")
        .map_or_else(|| option.string().split_ascii_whitespace().collect::<Vec<_>>().join(" "), String::from)
}

fn selected(select: Node) -> Vec<String> {
    let is_usable = |option: &Node| {
        !has(*option, "disabled")
            && !option.parent().is_some_and(|group| group.is("optgroup") && has(group, "disabled"))
    };
    let options = || select.descendants().filter(|node| node.is("option"));
    let mut chosen: Vec<Node> = options().filter(|option| has(*option, "selected")).collect();
    if !has(select, "multiple") {
        let is_menu =
            select.attribute("size").and_then(|size| size.trim().parse::<u32>().ok()).is_none_or(|size| size <= 1);
        chosen = chosen.pop().or_else(|| options().find(is_usable).filter(|_| is_menu)).into_iter().collect();
    }
    chosen.into_iter().filter(is_usable).map(option_value).collect()
}

/// What an input holds once the browser has cleaned its value for its type.
fn cleaned(input: Node, kind: &str, value: &str) -> String {
    let number = |text: &str| {
        text.parse::<f64>().ok().filter(|number| number.is_finite() && !text.starts_with('+') && !text.ends_with('.'))
    };
    let one_line = || value.replace(['\r', '\n'], "");
    match kind {
        "hidden" | "textarea" | "select" | "submit" => value.to_owned(),
        "email" | "url" => one_line().trim_ascii().to_owned(),
        "number" => number(value).map_or("", |_| value).to_owned(),
        "date" => value.parse::<chrono::NaiveDate>().map_or("", |_| value).to_owned(),
        "color" if value.is_empty() => "#000000".to_owned(),
        "color" => value.to_ascii_lowercase(),
        "range" => {
            let [least, most] = [("min", 0.0), ("max", 100.0)]
                .map(|(name, usual)| input.attribute(name).and_then(number).unwrap_or(usual));
            number(value).unwrap_or(((least + most) / 2.0).round()).min(most).max(least).to_string()
        }
        _ => one_line(),
    }
}

/// The control that a person would put a field's value into: a box or a button of that value, or else one to type in.
fn filled<'t>(controls: &[Node<'t>], name: &str, value: &str) -> Option<Node<'t>> {
    let fit = |control: &&Node| match kind_of(**control).as_str() {
        "checkbox" | "radio" | "submit" if control.attribute("value").unwrap_or("on") == value => 0,
        "checkbox" | "radio" | "submit" | "image" | "reset" | "button" | "file" => 3,
        "hidden" => 2,
        _ => 1,
    };
    controls
        .iter()
        .filter(|control| control.attribute("name") == Some(name))
        .min_by_key(|control| (is_disabled(**control), fit(control)))
        .copied()
}

/// A field that has no control comes last.
pub(super) fn entries(
    controls: &[Node],
    button: Option<Node>,
    fields: &Fields,
    encoding: &'static Encoding,
) -> Vec<FormValue> {
    let mut entries = Vec::new();
    for &control in controls {
        let (name, kind, own) =
            (control.attribute("name").unwrap_or_default(), kind_of(control), control.attribute("value"));
        let is_this = |other: Option<Node>| other.is_some_and(|other| other.place == control.place);
        let typed = fields.get(name).filter(|value| is_this(filled(controls, name, value)));
        let last_checked = || {
            controls.iter().copied().rfind(|other| {
                kind_of(*other) == "radio" && other.attribute("name") == Some(name) && has(*other, "checked")
            })
        };
        let values = match (kind.as_str(), typed) {
            (_, Some(typed)) => vec![cleaned(control, &kind, typed)],
            _ if is_disabled(control) => continue,
            ("image", _) if is_this(button) => {
                let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
                entries.extend(["x", "y"].map(|axis| (format!("{prefix}{axis}"), Some("0".to_owned()))));
                continue;
            }
            _ if name.is_empty() => continue,
            ("submit", _) if is_this(button) => {
                vec![own.unwrap_or(if control.is("input") { "Submit" } else { "" }).to_owned()]
            }
            ("checkbox", _) if has(control, "checked") => vec![own.unwrap_or("on").to_owned()],
            ("radio", _) if !fields.contains_key(name) && is_this(last_checked()) => {
                vec![own.unwrap_or("on").to_owned()]
            }
            ("submit" | "image" | "reset" | "button" | "checkbox" | "radio", _) => continue,
            ("file", _) => {
                entries.push((name.to_owned(), None));
                continue;
            }
            ("select", _) => selected(control),
            ("textarea", _) => vec![control.string().to_owned()],
            ("hidden", _) if name.eq_ignore_ascii_case("_charset_") => vec![encoding.name().to_owned()],
            _ => vec![cleaned(control, &kind, own.unwrap_or_default())],
        };
        entries.extend(values.into_iter().map(|value| (name.to_owned(), Some(value))));
        entries.extend(control.attribute("dirname").map(|name| (name.to_owned(), Some("ltr".to_owned()))));
    }
    let extra = fields.iter().filter(|(name, value)| filled(controls, name, value).is_none());
    entries.into_iter().chain(extra.map(|(name, value)| (name.clone(), Some(value.clone())))).collect()
}
