//! Reads the data that a script holds, without running it: JSON, or the same as JavaScript writes it.

use std::cell::Cell;

use serde_json::{Map, Value};

/// Less deep than JSON is read, so that a record which holds the value can be read too.
const MAX_DEPTH: usize = 100;
/// About what a value takes in memory besides its text, and what an object or a list takes on top of that.
const VALUE_BYTES: usize = 128;
const HOLDER_BYTES: usize = 320;

/// The memory that values may still take. It becomes `None` when they need more, and those are then left out.
pub type Room = Cell<Option<usize>>;

/// The value that `text` is, or else each object and list that it assigns, as in `window.state = {…};`.
pub fn values_in(text: &str, room: &Room) -> Vec<Value> {
    let mut reader = Reader(
        ["<!--", "<![CDATA["].iter().fold(text, |text, start| text.trim_start().trim_start_matches(start)),
        room,
    );
    if let Some(value) = reader.value(0).filter(|_| matches!(reader.0.trim(), "" | ";" | "-->" | "]]>")) {
        return vec![value];
    }
    let (mut reader, mut values) = (Reader(text, room), Vec::new());
    while let Some((_, rest)) = reader.0.split_once('=') {
        reader.0 = rest;
        values.extend(reader.value(0).filter(|value| value.is_object() || value.is_array()));
    }
    values
}

/// Each value that the scripts give to a variable of this name; or if there is none, to a property.
pub fn assigned_to<'t>(name: &str, scripts: impl Iterator<Item = &'t str>, room: &Room) -> Vec<Value> {
    const LINE_BYTES: usize = 80;
    let (mut variables, mut properties) = (Vec::new(), Vec::new());
    for script in scripts {
        let mut reader = Reader(script, room);
        while let Some((_, rest)) = reader.0.split_once(name).filter(|_| !name.is_empty()) {
            let before = &script[..script.len() - rest.len() - name.len()];
            let line =
                before[before.floor_char_boundary(before.len().saturating_sub(LINE_BYTES))..].rsplit('\n').next();
            reader.0 = rest.trim_start_matches(['"', '\'', ']']);
            let is_variable = reader.eat("=");
            if before.ends_with(is_in_name)
                || line.is_some_and(|line| line.trim_start().starts_with("//"))
                || !is_variable && !reader.eat(":")
            {
                continue;
            }
            // As in `window.state = window.state || {…}`.
            if reader.eat("window.") | reader.eat(name) && !reader.eat("||") {
                continue;
            }
            let owner = before.trim_end_matches(['"', '\'']).strip_suffix(['.', '[']);
            let is_global =
                owner.is_none_or(|owner| ["window", "self", "globalThis"].iter().any(|global| owner.ends_with(global)));
            let value =
                reader.value(0).filter(|_| !reader.0.trim_start_matches(' ').starts_with(['*', '+', '-', '%', '?']));
            if is_variable && is_global { &mut variables } else { &mut properties }.extend(value);
        }
    }
    if variables.is_empty() { properties } else { variables }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// It never goes back, so a script of any kind is read once.
struct Reader<'t>(&'t str, &'t Room);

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

    fn spend(&self, bytes: usize) -> Option<()> {
        self.1.set(self.1.get().and_then(|left| left.checked_sub(bytes)));
        self.1.get().map(drop)
    }

    /// A value in an object or a list, and the comma after it. Code in its place is passed over, and gives null.
    fn member(&mut self, depth: usize) -> Option<Value> {
        self.spend(VALUE_BYTES)?;
        self.skip_space();
        let is_holder = self.0.starts_with(['{', '[']);
        let (mut value, mut open) = (self.value(depth + 1), 0);
        if is_holder {
            self.spend(HOLDER_BYTES).and(value.as_ref())?;
        }
        while !(open == 0 && (self.eat(",") || self.0.starts_with(['}', ']']))) {
            value = None;
            if self.string().is_none() {
                let next = self.0.chars().next().filter(|next| open > 0 || !";)".contains(*next))?;
                open += i32::from("([{".contains(next)) - i32::from(")]}".contains(next));
                self.0 = &self.0[next.len_utf8()..];
            }
        }
        Some(value.unwrap_or_default())
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            None
        } else if self.eat("{") {
            let mut object = Map::new();
            while !self.eat("}") {
                let key = self.string().unwrap_or_else(|| self.word().to_owned());
                object.insert(key, self.eat(":").then(|| self.member(depth))??);
            }
            Some(object.into())
        } else if self.eat("[") {
            let mut list = Vec::new();
            while !self.eat("]") {
                list.push(self.member(depth).filter(|_| !self.0.starts_with('}'))?);
            }
            Some(list.into())
        } else if self.eat("JSON.parse(") {
            Reader(&self.string().filter(|_| self.eat(")"))?, self.1).value(depth + 1)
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
            let braced = rest
                .as_str()
                .strip_prefix('{')
                .filter(|_| digits == 4)
                .and_then(|inside| inside.get(..inside.floor_char_boundary(7))?.split_once('}'));
            if let Some((code, _)) = braced {
                text.push_str(plain);
                text.extend(u32::from_str_radix(code, 16).ok().and_then(char::from_u32));
                self.0 = &rest.as_str()[code.len() + 2..];
                continue;
            }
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
                (Some(c), _) => text.push(
                    "ntrbfv0".find(c).map_or(c, |index| ['\n', '\t', '\r', '\u{8}', '\u{c}', '\u{b}', '\0'][index]),
                ),
            }
        }
    }
}
