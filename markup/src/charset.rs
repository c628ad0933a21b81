//! Picks a response's encoding the way a browser does.

use chardetng::EncodingDetector;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252, X_USER_DEFINED};

use crate::media::Media;
use crate::tags::{Tag, Tags, take_until};

const PRESCAN_BYTES: usize = 1024;
/// Browsers start again when the parser meets a late `<meta>`, so the search goes on well past the prescan.
const META_BYTES: usize = 64 * 1024;
/// The detector is slow, and its guess has long settled by then.
const DETECTOR_BYTES: usize = 32 * 1024;

/// What is known without searching the body: the byte-order mark, then the header.
pub(crate) fn announced(media: Media, content_type: Option<&str>, body: &[u8]) -> Option<&'static Encoding> {
    match Encoding::for_bom(body) {
        Some((encoding, _)) => Some(encoding),
        None if media == Media::Json => Some(UTF_8),
        None => parameter(content_type?.as_bytes(), b"charset"),
    }
}

/// What the body declares, or else a guess, which the top-level domain of `host` informs.
pub(crate) fn found(media: Media, body: &[u8], host: &str) -> &'static Encoding {
    let start = |length: usize| &body[..body.len().min(length)];
    let declared = match media {
        Media::Html => Tags::prescan(start(PRESCAN_BYTES))
            .chain(Tags::new(start(META_BYTES)))
            .find_map(from_meta)
            .or_else(|| from_xml_declaration(start(PRESCAN_BYTES))),
        Media::Xml => from_xml_declaration(start(PRESCAN_BYTES)),
        _ => None,
    };
    match declared {
        Some(encoding) if encoding == X_USER_DEFINED => WINDOWS_1252,
        // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        Some(encoding) => encoding.output_encoding(),
        None => guess(body, host),
    }
}

fn from_meta(tag: Tag) -> Option<&'static Encoding> {
    if tag.closing || !tag.is("meta") {
        return None;
    }
    if let Some(label) = tag.attribute("charset") {
        return Encoding::for_label_no_replacement(label);
    }
    tag.attribute("http-equiv").filter(|name| name.eq_ignore_ascii_case(b"content-type"))?;
    parameter(tag.attribute("content")?, b"charset")
}

fn from_xml_declaration(start: &[u8]) -> Option<&'static Encoding> {
    parameter(take_until(&mut start.strip_prefix(b"<?xml")?, |byte| byte == b'>'), b"encoding")
}

/// The encoding that `name=label` or `name="label"` names somewhere in `text`.
fn parameter(text: &[u8], name: &[u8]) -> Option<&'static Encoding> {
    let places = text.windows(name.len()).enumerate().filter(|(_, word)| word.eq_ignore_ascii_case(name));
    let mut values = places.filter_map(|(at, _)| text[at + name.len()..].trim_ascii_start().strip_prefix(b"="));
    let label = match values.next()?.trim_ascii_start() {
        [quote @ (b'"' | b'\''), quoted @ ..] => &quoted[..memchr::memchr(*quote, quoted)?],
        mut bare => take_until(&mut bare, |byte| byte.is_ascii_whitespace() || byte == b';' || byte == b','),
    };
    Encoding::for_label_no_replacement(label)
}

fn guess(body: &[u8], host: &str) -> &'static Encoding {
    let ascii = Encoding::iso_2022_jp_ascii_valid_up_to(body);
    if ascii == body.len() {
        return WINDOWS_1252;
    }
    if !body.is_ascii() && Encoding::utf8_valid_up_to(body) == body.len() {
        return UTF_8;
    }
    let end = body.len().min(ascii + DETECTOR_BYTES);
    let mut detector = EncodingDetector::new();
    detector.feed(&body[..end], end == body.len());
    // The detector panics on a domain with capitals or other than ASCII.
    let domain = host.rsplit('.').next().filter(|name| name.bytes().all(|byte| byte.is_ascii_lowercase()));
    detector.guess(domain.map(str::as_bytes), true)
}

#[cfg(test)]
mod tests {
    use memchr::memmem;

    use super::*;

    #[test]
    #[ignore = "needs ../shared/data"]
    fn the_html5lib_cases_pass() {
        let file =
            std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/encoding/tests1.dat")).unwrap();
        let cases = memmem::find_iter(&file, b"#data\n").zip(memmem::find_iter(&file, b"\n#encoding\n"));
        let mut count = 0;
        for (start, end) in cases {
            let body = &file[start + "#data\n".len()..end];
            let label = take_until(&mut &file[end + "\n#encoding\n".len()..], |byte| byte == b'\n');
            let picked = announced(Media::Html, None, body).unwrap_or_else(|| found(Media::Html, body, ""));
            assert_eq!(Some(picked), Encoding::for_label(label), "{}", String::from_utf8_lossy(body));
            count += 1;
        }
        assert_eq!(count, 59);
    }

    #[test]
    fn html_declares_its_encoding_in_several_ways() {
        for (content_type, body, name) in [
            (None, &b"<META CharSet='KOI8-R'>"[..], "KOI8-R"),
            (None, b"<meta http-equiv=content-type content='text/html; charset=gbk'>", "GBK"),
            (None, b"<!-- <meta charset=gbk> --><meta charset=latin2>", "ISO-8859-2"),
            (Some("text/html; charset=\"shift_jis\""), b"<meta charset=gbk>", "Shift_JIS"),
            (Some("text/html; charset=gbk"), b"\xef\xbb\xbf<p>", "UTF-8"),
        ] {
            let picked = announced(Media::Html, content_type, body).unwrap_or_else(|| found(Media::Html, body, ""));
            assert_eq!(picked.name(), name);
        }
    }

    #[test]
    fn xml_declares_its_own_and_json_is_utf8() {
        assert_eq!(found(Media::Xml, b"<?xml version='1.0' encoding='koi8-r'?><a/>", ""), encoding_rs::KOI8_R);
        assert_eq!(announced(Media::Json, Some("application/json; charset=latin1"), b"{}"), Some(UTF_8));
        assert_eq!(found(Media::Html, b"<meta charset=utf-16>", ""), UTF_8);
    }
}
