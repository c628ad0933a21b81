//! Dates in headers, read as leniently as browsers read a cookie's (RFC 6265, 5.1.1).

use chrono::NaiveDate;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The number that `token` starts with, if that has so many digits.
fn number(token: &str, digits: std::ops::RangeInclusive<usize>) -> Option<u32> {
    let length = token.bytes().take_while(u8::is_ascii_digit).count();
    digits.contains(&length).then(|| token[..length].parse().ok())?
}

fn time_of(token: &str) -> Option<[u32; 3]> {
    let mut parts = token.splitn(3, ':').map(|part| number(part, 1..=2));
    Some([parts.next()??, parts.next()??, parts.next()??])
}

/// In seconds since 1970.
pub(crate) fn parse(text: &str) -> Option<i64> {
    let (mut time, mut day, mut month, mut year) = (None, None, None, None);
    for token in text.split(|c: char| !c.is_ascii_alphanumeric() && c != ':') {
        let named =
            || MONTHS.iter().position(|name| token.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(name)));
        if let (None, Some(found)) = (time, time_of(token)) {
            time = Some(found);
        } else if let (None, Some(found)) = (day, number(token, 1..=2)) {
            day = Some(found);
        } else if let (None, Some(found)) = (month, named()) {
            month = Some(found as u32 + 1);
        } else {
            year = year.or(number(token, 2..=4));
        }
    }
    let year = match year? {
        short @ 0..70 => short + 2000,
        short @ 70..100 => short + 1900,
        whole => whole,
    };
    let [hour, minute, second] = time?;
    Some(NaiveDate::from_ymd_opt(year as i32, month?, day?)?.and_hms_opt(hour, minute, second)?.and_utc().timestamp())
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_are_read_as_servers_write_them() {
        for text in [
            "Thu, 01 Jan 1970 00:00:09 GMT",
            "Thu, 1 Jan 1970 00:00:09 UTC",
            "Thursday, 01-Jan-1970 00:00:09 GMT",
            "Thursday, 01-Jan-70 0:0:9 +0000",
            "Thu Jan  1 00:00:09 1970",
            "\"1 January 1970 00:00:09\"",
        ] {
            assert_eq!(super::parse(text), Some(9), "{text}");
        }
        assert_eq!(["0", "-1", "31 Feb 2020 00:00:00", "1 Jan 2020"].map(super::parse), [None; 4]);
    }
}
