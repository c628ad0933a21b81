//! Splits an expression into tokens. Whether a name or a `*` is an operator is for the parser to say.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'t> {
    Sign(&'static str),
    /// With its prefix. It may end in `:*`.
    Name(&'t str),
    Literal(&'t str),
    Number(f64),
}

/// The longer ones come first.
const SIGNS: [&str; 21] =
    ["//", "::", "..", "!=", "<=", ">=", "/", "(", ")", "[", "]", ".", "@", ",", "|", "+", "-", "=", "<", ">", "*"];

fn name_length(text: &str) -> usize {
    let starts = |c: char| c.is_alphabetic() || c == '_';
    let goes_on = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.') || !c.is_ascii() && !c.is_whitespace();
    if text.starts_with(starts) { text.find(|c| !goes_on(c)).unwrap_or(text.len()) } else { 0 }
}

/// Each token, with the text from its start on.
pub(super) fn split(text: &str) -> Result<Vec<(Token<'_>, &str)>, String> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let (token, length) = match (first, name_length(rest)) {
            ('"' | '\'', _) => {
                let (literal, _) = rest[1..].split_once(first).ok_or(format!("a {first} is not closed"))?;
                (Token::Literal(literal), literal.len() + 2)
            }
            _ if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) => {
                let digits = &rest[..rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len())];
                (Token::Number(digits.parse().map_err(|_| format!("{digits} is not a number"))?), digits.len())
            }
            ('$', _) => return Err("there are no variables; write the value in its place".to_owned()),
            (_, 0) => {
                let sign = SIGNS.iter().find(|sign| rest.starts_with(**sign));
                let sign = sign.ok_or_else(|| format!("`{}` has no meaning", first.escape_debug()))?;
                (Token::Sign(sign), sign.len())
            }
            (_, prefix) => {
                let local = |after: &str| if after.starts_with('*') { 1 } else { name_length(after) };
                let local = rest[prefix..].strip_prefix(':').map(local).filter(|length| *length > 0);
                let length = prefix + local.map_or(0, |length| length + 1);
                (Token::Name(&rest[..length]), length)
            }
        };
        tokens.push((token, rest));
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}
