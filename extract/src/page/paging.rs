//! The ways to an API's next page that are no link: an id in a URL, a parameter, and the `Link` header.

use serde_json::Value;
use url::{Url, form_urlencoded};

use super::{Page, Repeat};
use crate::rules::Leads;

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub(super) fn filled(template: &str, value: &Value) -> String {
    template.replace("{}", &encoded(&plain(value)))
}

fn param_of(pairs: &str, name: &str) -> Option<Value> {
    form_urlencoded::parse(pairs.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// The other parameters stay exactly as they are written.
fn with_param(pairs: &str, name: &str, value: &Value) -> String {
    let (new, mut is_set) = (format!("{}={}", encoded(name), encoded(&plain(value))), false);
    let mut pairs: Vec<&str> = pairs.split('&').filter(|pair| !pair.is_empty()).collect();
    for pair in pairs.iter_mut().filter(|pair| param_of(pair, name).is_some()) {
        (*pair, is_set) = (&new, true);
    }
    pairs.extend((!is_set).then_some(&*new));
    pairs.join("&")
}

/// The page's own request with one parameter changed: in its body if it has one, unless the URL has the parameter.
pub(super) fn again(page: &Page, leads: &Leads, cursor: Value) -> Option<(Url, Repeat)> {
    let (Leads::Cursor(name) | Leads::Count { param: name, .. }) = leads else { return None };
    let next = |now: Option<&Value>| match leads {
        Leads::Count { start, step, .. } => {
            let now = now.filter(|now| !now.is_null() && *now != "");
            let next = now.map_or(Some(*start), |now| plain(now).parse().ok())?.checked_add(*step)?;
            Some(if now.is_some_and(Value::is_string) { next.to_string().into() } else { next.into() })
        }
        _ => Some(cursor),
    };
    let (mut url, query) = (page.url.clone(), page.url.query().unwrap_or_default());
    let body = match (param_of(query, name), serde_json::from_str(page.sent)) {
        (None, Ok(mut body @ Value::Object(_))) => {
            let slot = name
                .split('.')
                .try_fold(&mut body, |at, key| (at.is_object() || at.is_null()).then(|| &mut at[key]))?;
            *slot = next(Some(slot))?;
            body.to_string()
        }
        (None, _) if !page.sent.is_empty() => with_param(page.sent, name, &next(param_of(page.sent, name).as_ref())?),
        (now, _) => {
            url.set_query(Some(&with_param(query, name, &next(now.as_ref())?)));
            page.sent.to_owned()
        }
    };
    Some((url, Repeat::Request(body)))
}

/// The targets of one relation in a header such as `<?page=2>; rel="next", <?page=9>; rel="last"`.
pub(super) fn linked<'h>(header: &'h str, relation: &str) -> Vec<&'h str> {
    let is_it = |parameter: &str| {
        let words = parameter.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
        words.is_some_and(|(_, words)| words.split([' ', '"', ',']).any(|word| word.eq_ignore_ascii_case(relation)))
    };
    let links = header.split('<').filter_map(|link| link.split_once('>'));
    links.filter(|(_, parameters)| parameters.split(';').any(is_it)).map(|(target, _)| target).collect()
}
