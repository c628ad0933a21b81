//! Reads `<meta http-equiv=refresh>`, and the `Refresh` header.

use crate::tags::Tag;

/// The seconds and the reference of a value such as `0; URL='/real'`.
pub fn parse(value: &str) -> Option<(f64, String)> {
    let (seconds, rest) = value.trim().split_once([';', ',', ' '])?;
    let rest = rest.trim_start_matches([';', ',', ' ']);
    let named = rest.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("url"));
    Some((seconds.parse().ok()?, named.map_or(rest, |(_, url)| url).trim().trim_matches(['"', '\'']).to_owned()))
}

/// The same of a `<meta>` in decoded text.
pub fn of_tag(tag: &Tag) -> Option<(f64, String)> {
    tag.attribute("http-equiv").filter(|name| name.trim_ascii().eq_ignore_ascii_case(b"refresh"))?;
    parse(&tag.value("content")?)
}

/// Whether a browser with scripts would act on the tag. `hidden` counts the `<noscript>` and `<template>` around it.
pub fn is_live(tag: &Tag, hidden: &mut usize) -> bool {
    if tag.is_any(&["noscript", "template"]) {
        *hidden = if tag.closing { hidden.saturating_sub(1) } else { *hidden + 1 };
    }
    *hidden == 0 && !tag.closing
}
