//! CSS selectors, with Scrapy's `::text` and `::attr(name)` at the end.

use dom_query::Matcher;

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

#[derive(Debug)]
pub(crate) struct Css {
    /// Matches what any of the parts does.
    pub matcher: Matcher,
    /// The selectors of a list such as `h1::text, img::attr(alt)`, joined where they take the same.
    parts: Vec<(Matcher, Take)>,
}

impl Css {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut groups: Vec<(String, Take)> = Vec::new();
        let mut start = 0;
        for end in outside_brackets(text).filter(|at| text[*at..].starts_with(',')).chain([text.len()]) {
            let (selector, take) = split_ending(text[start..end].trim())?;
            match groups.iter_mut().find(|(_, other)| *other == take) {
                Some((list, _)) => *list = format!("{list}, {selector}"),
                None => groups.push((selector.to_owned(), take)),
            }
            start = end + 1;
        }
        let lists: Vec<&str> = groups.iter().map(|(list, _)| list.as_str()).collect();
        let matcher = Matcher::new(&lists.join(", ")).ok()?;
        let parts = groups.into_iter().map(|(list, take)| Some((Matcher::new(&list).ok()?, take)));
        Some(Self { matcher, parts: parts.collect::<Option<_>>()? })
    }

    /// What to take from an element that `matcher` matched, and of which `is_match` can say what else does.
    pub(crate) fn takes(&self, is_match: impl Fn(&Matcher) -> bool) -> impl Iterator<Item = &Take> {
        let parts = self.parts.iter().filter(move |(matcher, _)| self.parts.len() == 1 || is_match(matcher));
        parts.map(|(_, take)| take)
    }

    pub(super) fn takes_elements(&self) -> bool {
        self.parts.iter().all(|(_, take)| *take == Take::Element)
    }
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
        // The parser gives HTML attributes in lower case.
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
