//! Reads a number as shops in any country print it, and never guesses what a separator means.

use serde_json::Number;

const MINUS_SIGNS: [char; 4] = ['-', '−', '–', '－'];
/// The zeros of the scripts whose digits are read: ASCII, Arabic, Persian, Devanagari and full-width.
const ZEROS: [char; 5] = ['0', '٠', '۰', '०', '０'];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NumberError {
    Absent,
    /// `1,234` is a thousand in London and a little over one in Paris.
    Ambiguous,
    Malformed,
}

/// The first number in `text`. `decimal` is the decimal mark, if the rule names it.
pub(super) fn parse(text: &str, decimal: Option<char>) -> Result<Number, NumberError> {
    let text: String = text.chars().map(plain).collect();
    let (mut before, rest) = text.split_at(text.find(|c: char| c.is_ascii_digit()).ok_or(NumberError::Absent)?);
    let (digits, after) = rest.split_at(length(rest));
    let mut digits = digits.to_owned();
    // `.5` is a half, but the dot of `Rs.500` belongs to the word.
    if let Some(start) = before.strip_suffix(['.', ','])
        && !start.ends_with(|c: char| c.is_alphabetic() || c == '.')
    {
        digits = format!("0{}{digits}", &before[start.len()..]);
        before = start;
    }
    let mark = decimal.map_or_else(|| decimal_mark(&digits), |mark| Ok(Some(mark)))?;
    let (whole, fraction) = mark.and_then(|mark| digits.split_once(mark)).unwrap_or((&digits, ""));
    if !is_grouped_well(whole) || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(NumberError::Malformed);
    }
    let sign = if is_negative(before) { "-" } else { "" };
    let whole: String = whole.chars().filter(char::is_ascii_digit).collect();
    let number = match (fraction, exponent(after)) {
        ("", None) => format!("{sign}{whole}").parse().ok().and_then(Number::from_i128),
        (_, power) => {
            format!("{sign}{whole}.{fraction}0e{}", power.unwrap_or(0)).parse().ok().and_then(Number::from_f64)
        }
    };
    number.ok_or(NumberError::Malformed)
}

fn plain(c: char) -> char {
    let digit = |zero: &char| char::from_digit(u32::from(c).checked_sub(u32::from(*zero))?, 10);
    match c {
        '’' | 'ʼ' | '٬' => '\'',
        '．' | '٫' => '.',
        '，' => ',',
        _ if c.is_whitespace() => ' ',
        _ if MINUS_SIGNS.contains(&c) => '-',
        _ => ZEROS.iter().find_map(digit).unwrap_or(c),
    }
}

fn leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// How much of `text`, which starts with a digit, is one number.
fn length(text: &str) -> usize {
    let mut end = leading_digits(text);
    let mut can_take_space = end <= 3;
    loop {
        let run = text.get(end + 1..).map_or(0, leading_digits);
        match text.as_bytes().get(end) {
            Some(b'.' | b',' | b'\'') if run > 0 => can_take_space = false,
            Some(b' ') if run == 3 && can_take_space => {}
            _ => return end,
        }
        end += 1 + run;
    }
}

fn decimal_mark(digits: &str) -> Result<Option<char>, NumberError> {
    let Some(at) = digits.rfind(['.', ',']) else { return Ok(None) };
    let (whole, mark, fraction) = (&digits[..at], char::from(digits.as_bytes()[at]), &digits[at + 1..]);
    if whole.contains(mark) {
        Ok(None)
    } else if fraction.len() == 3 && whole.len() <= 3 && !whole.starts_with('0') {
        Err(NumberError::Ambiguous)
    } else {
        Ok(Some(mark))
    }
}

/// Groups of three, or of two before the last three as in India, with one kind of separator.
fn is_grouped_well(whole: &str) -> bool {
    let Some(separator) = whole.chars().find(|c| !c.is_ascii_digit()) else { return true };
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return false };
    let all_of = |size: usize| first.len() <= size && middle.iter().all(|group| group.len() == size);
    groups.iter().all(|group| leading_digits(group) == group.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (all_of(3) || all_of(2))
}

/// A minus touches the number or its currency sign. The hyphens of `SKU-12` and `Tea - $5` are none.
fn is_negative(before: &str) -> bool {
    let is_currency = |c: char| matches!(c, '$' | '¢'..='¥' | '\u{20a0}'..='\u{20cf}' | '฿' | '￥');
    let start = match before.trim_end().strip_suffix(is_currency) {
        Some(start) => start.trim_end_matches(|c: char| c.is_ascii_uppercase()),
        None if before.trim() == "-" => "-",
        None => before,
    };
    start.strip_suffix('-').is_some_and(|start| !start.ends_with(char::is_alphanumeric))
}

fn exponent(after: &str) -> Option<i32> {
    let power = after.strip_prefix(['e', 'E'])?;
    let sign = usize::from(power.starts_with(['+', '-']));
    power[..sign + leading_digits(&power[sign..])].parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, decimal: Option<char>) -> Result<String, NumberError> {
        parse(text, decimal).map(|number| number.to_string())
    }

    #[test]
    fn prices_of_many_countries() {
        for (text, number) in [
            ("$1,234.50", "1234.5"),
            ("1.234,50 €", "1234.5"),
            ("1\u{202f}234,567 kr", "1234.567"),
            ("CHF 1’234.–", "1234"),
            ("₹12,34,567", "1234567"),
            ("Rs.500", "500"),
            ("1.234.567", "1234567"),
            ("0,125", "0.125"),
            ("$.99", "0.99"),
            ("−£5", "-5"),
            ("-R$ 5,5", "-5.5"),
            ("€ -5", "-5"),
            ("Tea - $5", "5"),
            ("SKU-12", "12"),
            ("In stock (22 available).", "22"),
            ("4.5 120 reviews", "4.5"),
            ("１２円", "12"),
            ("1.5e3", "1500.0"),
            ("9007199254740993", "9007199254740993"),
        ] {
            assert_eq!(read(text, None).as_deref(), Ok(number), "{text}");
        }
    }

    #[test]
    fn doubt_is_an_error_until_the_rule_settles_it() {
        assert_eq!(read("1,234", None), Err(NumberError::Ambiguous));
        assert_eq!(read("€ 1.234", None), Err(NumberError::Ambiguous));
        assert_eq!(read("1,234", Some('.')).as_deref(), Ok("1234"));
        assert_eq!(read("1,234", Some(',')).as_deref(), Ok("1.234"));
        assert_eq!(read("12,50", Some('.')), Err(NumberError::Malformed));
        assert_eq!(read("25.12.2026", None), Err(NumberError::Malformed));
        assert_eq!(read("sold out", None), Err(NumberError::Absent));
    }
}
