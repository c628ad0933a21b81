//! A form's entries as a query or as a body, in the form's encoding.

use encoding_rs::Encoding;
use url::form_urlencoded::byte_serialize;

use super::controls::FormValue;

/// Every line break becomes CR LF, and a character that the encoding lacks `&#N;`.
fn bytes(text: &str, encoding: &'static Encoding) -> Vec<u8> {
    encoding.encode(&text.replace("\r\n", "\n").replace('\r', "\n").replace('\n', "\r\n")).0.into_owned()
}

fn pairs<'e>(entries: &'e [FormValue], encoding: &'static Encoding) -> impl Iterator<Item = [Vec<u8>; 2]> + 'e {
    entries
        .iter()
        .map(move |(name, value)| [name, value.as_deref().unwrap_or_default()].map(|text| bytes(text, encoding)))
}

pub(super) fn query(entries: &[FormValue], encoding: &'static Encoding) -> String {
    let pair = |pair: [Vec<u8>; 2]| pair.map(|part| byte_serialize(&part).collect::<String>()).join("=");
    pairs(entries, encoding).map(pair).collect::<Vec<_>>().join("&")
}

/// Also returns the content type.
pub(super) fn body(entries: &[FormValue], enctype: &str, encoding: &'static Encoding) -> (String, Vec<u8>) {
    match enctype.to_ascii_lowercase().as_str() {
        "multipart/form-data" => {
            let (boundary, mut body) = (format!("----LeveretFormBoundary{:016x}", fastrand::u64(..)), Vec::new());
            for ([name, value], (_, given)) in pairs(entries, encoding).zip(entries) {
                body.extend(format!("--{boundary}\r\nContent-Disposition: form-data; name=\"").bytes());
                body.extend(name.iter().flat_map(|byte| {
                    if b"\"\r\n".contains(byte) { format!("%{byte:02X}").into_bytes() } else { vec![*byte] }
                }));
                let file =
                    if given.is_none() { "; filename=\"\"\r\nContent-Type: application/octet-stream" } else { "" };
                body.extend([b"\"", file.as_bytes(), b"\r\n\r\n", &value, b"\r\n"].concat());
            }
            body.extend(format!("--{boundary}--\r\n").bytes());
            (format!("multipart/form-data; boundary={boundary}"), body)
        }
        "text/plain" => (
            "text/plain".to_owned(),
            pairs(entries, encoding).flat_map(|[name, value]| [&name[..], b"=", &value, b"\r\n"].concat()).collect(),
        ),
        _ => ("application/x-www-form-urlencoded".to_owned(), query(entries, encoding).into_bytes()),
    }
}
