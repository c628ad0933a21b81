//! Reads the data that a script holds, without running it: JSON, or the same as JavaScript writes it.

use serde_json::{Map, Value};

/// As deep as JSON is read.
const MAX_DEPTH: usize = 128;

/// The value that `text` is, or else each object and list that it assigns, as in `window.state = {…};`.
pub fn values_in(text: &str) -> Vec<Value> {
    let mut reader =
        Reader(["<!--", "<![CDATA["].iter().fold(text, |text, start| text.trim_start().trim_start_matches(start)));
    if let Some(value) = reader.value(0).filter(|_| matches!(reader.0.trim(), "" | ";" | "-->" | "]]>")) {
        return vec![value];
    }
    let (mut reader, mut values) = (Reader(text), Vec::new());
    while let Some((_, rest)) = reader.0.split_once('=') {
        reader.0 = rest;
        values.extend(reader.value(0).filter(|value| value.is_object() || value.is_array()));
    }
    values
}

/// Each value that a script gives to this name, as a variable or as a property.
pub fn assigned_to(name: &str, script: &str) -> Vec<Value> {
    let (mut reader, mut values) = (Reader(script), Vec::new());
    while let Some((before, rest)) = reader.0.split_once(name).filter(|_| !name.is_empty()) {
        reader.0 = rest.trim_start_matches(['"', '\'', ']']);
        if !before.ends_with(is_in_name) && (reader.eat("=") || reader.eat(":")) {
            values.extend(reader.value(0));
        }
    }
    values
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// It never goes back, so a script of any kind is read once.
struct Reader<'t>(&'t str);

impl<'t> Reader<'t> {
    fn skip_space(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let Some((start, end)) =
                [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| self.0.starts_with(start))
            else {
                return;
            };
            self.0 = self.0[start.len()..].split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.skip_space();
        self.0.strip_prefix(sign).inspect(|rest| self.0 = rest).is_some()
    }

    fn word(&mut self) -> &'t str {
        let (word, rest) =
            self.0.split_at(self.0.find(|c| !is_in_name(c) && !"+-.!".contains(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        word
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            None
        } else if self.eat("{") {
            let mut object = Map::new();
            while !self.eat("}") {
                let key = self.string().unwrap_or_else(|| self.word().to_owned());
                object.insert(key, self.eat(":").then(|| self.value(depth + 1))??);
                (self.eat(",") || self.0.starts_with('}')).then_some(())?;
            }
            Some(object.into())
        } else if self.eat("[") {
            let mut list = Vec::new();
            while !self.eat("]") {
                list.push(self.value(depth + 1)?);
                (self.eat(",") || self.0.starts_with(']')).then_some(())?;
            }
            Some(list.into())
        } else if self.eat("JSON.parse(") {
            serde_json::from_str(&self.string().filter(|_| self.eat(")"))?).ok()
        } else if self.eat("void 0") {
            Some(Value::Null)
        } else {
            self.string().map(Value::from).or_else(|| match self.word() {
                "undefined" | "NaN" => Some(Value::Null),
                "!0" => Some(true.into()),
                "!1" => Some(false.into()),
                word if word.starts_with('.') || word.starts_with("-.") => word.parse::<f64>().ok().map(Value::from),
                word => serde_json::from_str(word).ok(),
            })
        }
    }

    fn string(&mut self) -> Option<String> {
        let quote = ["\"", "'", "`"].into_iter().find(|quote| self.eat(quote))?.as_bytes()[0];
        let (mut text, mut units) = (String::new(), Vec::new());
        loop {
            let Some(at) = memchr::memchr2(quote, b'\\', self.0.as_bytes()) else {
                self.0 = "";
                return None;
            };
            let (plain, mut rest) = (&self.0[..at], self.0[at..].chars());
            let escaped = if rest.next() == Some('\\') { rest.next() } else { None };
            let digits = match escaped {
                Some('u') => 4,
                Some('x') => 2,
                _ => 0,
            };
            let unit = rest.as_str().get(..digits).and_then(|digits| u16::from_str_radix(digits, 16).ok());
            // Two escapes in a row can be the halves of one character.
            if !plain.is_empty() || unit.is_none() {
                text.extend(char::decode_utf16(units.drain(..)).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
            }
            text.push_str(plain);
            self.0 = &rest.as_str()[unit.map_or(0, |_| digits)..];
            match (escaped, unit) {
                (None, _) => return Some(text),
                (_, Some(unit)) => units.push(unit),
                (Some('\n'), _) => {}
                (Some(c), _) => {
                    text.push("ntrbf".find(c).map_or(c, |index| ['\n', '\t', '\r', '\u{8}', '\u{c}'][index]))
                }
            }
        }
    }
}
