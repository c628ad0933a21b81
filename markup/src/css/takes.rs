//! Scrapy's `::text` and `::attr(name)`, at the end of a CSS selector.

/// What a selector takes from an element that it matches.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Take {
    Element,
    /// `p::text`
    OwnText,
    /// `p ::text`
    InnerText,
    /// `p::attr(name)`
    Attribute(String),
    /// `p ::attr(name)`
    InnerAttribute(String),
}

/// Each member of a list such as `h1::text, img::attr(alt)`: its selector, and what it takes.
pub(crate) fn split(text: &str) -> Option<Vec<(&str, Take)>> {
    let mut start = 0;
    let ends = outside_brackets(text).filter(|at| text[*at..].starts_with(',')).chain([text.len()]);
    ends.map(|end| split_ending(text[std::mem::replace(&mut start, end + 1)..end].trim())).collect()
}

fn split_ending(part: &str) -> Option<(&str, Take)> {
    let Some(at) = outside_brackets(part).find(|at| part[*at..].starts_with("::")) else {
        return Some((part, Take::Element));
    };
    let (selector, ending) = (&part[..at], &part[at + 2..]);
    // As in Scrapy, `p ::text` and `p *::text` cover `p` itself and everything in it.
    let bare = selector.strip_suffix('*').unwrap_or(selector);
    let is_inner = (bare.is_empty() || bare.ends_with(' ')) && !bare.trim_end().ends_with(['>', '+', '~']);
    let take = if ending == "text" {
        if is_inner { Take::InnerText } else { Take::OwnText }
    } else {
        let name = ending.strip_prefix("attr(")?.strip_suffix(')')?.trim().trim_matches(['"', '\'']);
        if name.is_empty() || name.contains([' ', '(', ')']) {
            return None;
        }
        if is_inner {
            Take::InnerAttribute(name.to_ascii_lowercase())
        } else {
            Take::Attribute(name.to_ascii_lowercase())
        }
    };
    let selector = if is_inner { bare.trim_end() } else { selector };
    Some((if selector.is_empty() { "*" } else { selector }, take))
}

/// The offsets of the characters that are not escaped, quoted or in brackets.
fn outside_brackets(text: &str) -> impl Iterator<Item = usize> {
    let (mut depth, mut quote, mut escaped) = (0_usize, None, false);
    text.char_indices().filter_map(move |(at, c)| {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            _ if quote.is_some() => quote = quote.filter(|quote| *quote != c),
            '"' | '\'' => quote = Some(c),
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => return (depth == 0).then_some(at),
        }
        None
    })
}
