//! Reads a date as pages print it, and never guesses which number is the month.

use std::sync::LazyLock;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};
use regex::{Captures, Regex};

use crate::rules::{DateForm, DateOrder};

/// In English, German, French, Spanish, Italian, Portuguese and Dutch.
const MONTHS: [&str; 12] = [
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février fevrier febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
];

/// Those whose names can mean only one thing, and their hours.
#[rustfmt::skip]
const ZONES: [(&str, i32); 12] = [
    ("Z", 0), ("UTC", 0), ("GMT", 0), ("CET", 1), ("CEST", 2),
    ("EST", -5), ("EDT", -4), ("CDT", -5), ("MST", -7), ("MDT", -6), ("PST", -8), ("PDT", -7),
];

/// Three numbers; a day and a month's name; or a month's name and a day.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?:^|[^0-9])(?<a>[0-9]{4}|[0-9]{1,2})(?:[-/]|\.\ ?|\ ?[年년]\ ?)(?<b>[0-9]{1,2})(?:[-/]|\.\ ?|\ ?[月월]\ ?)(?<c>[0-9]+)[日일]?
        | (?:^|[^0-9:])(?<day>[0-9]{1,2})(?:st|nd|rd|th|er|º|\.)?[\ /-]?(?:of\ |de\ )?(?<month>[a-zà-ÿ]{3,})
            (?:\.?,?[\ /-]?(?:de\ )?(?<year>[0-9]{4})|[/-](?<short>[0-9]{2})(?-u:\b))
        | (?<name>[a-zà-ÿ]{3,})\.?\ (?<number>[0-9]{1,2})(?:st|nd|rd|th)?(?:,\ ?|\ )(?<full>[0-9]{4})",
    )
});
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(?:T|[\ ,.|·@–-]*(?:(?:at|um|à|om|às|alle|a\ las)\ )?)(?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:\.[0-9]+)?))?)?
        (?:\ ?(?<half>[ap])\.?m(?-u:\b)\.?)?\ ?(?:(?<zone>[a-z]{1,4})(?-u:\b))?
        (?:(?<sign>[+-])(?<hours>[0-9]{1,2})(?:(?<colon>:)?(?<minutes>[0-9]{2}))?(?-u:\b))?(?<more>:[0-9])?",
    )
});

fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?xi){pattern}")).expect("the pattern is constant")
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum DateError {
    Absent,
    /// `03/04/2024` is in April in London and in March in Boston.
    Ambiguous,
    Malformed,
}

/// The first date in `text`, in ISO 8601. It has a time and an offset if the text has.
pub(super) fn parse(text: &str, form: &DateForm) -> Result<String, DateError> {
    let zoned = |time: DateTime<FixedOffset>| time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
    let local = |time: NaiveDateTime| time.format("%Y-%m-%dT%H:%M:%S%.f").to_string();
    if let Some(format) = &form.format {
        let with_time = DateTime::parse_from_str(text, format)
            .map(zoned)
            .or_else(|_| NaiveDateTime::parse_from_str(text, format).map(local));
        return with_time
            .or_else(|_| NaiveDate::parse_from_str(text, format).map(|date| date.to_string()))
            .or(Err(DateError::Malformed));
    }
    let whole = match (text.parse::<i64>(), text.len()) {
        (Ok(seconds), 10) => DateTime::from_timestamp(seconds, 0).map(DateTime::from),
        (Ok(milliseconds), 13) => DateTime::from_timestamp_millis(milliseconds).map(DateTime::from),
        _ => DateTime::parse_from_rfc2822(text).or_else(|_| DateTime::parse_from_str(text, "%a %b %d %T %z %Y")).ok(),
    };
    if let Some(time) = whole {
        return Ok(zoned(time));
    }
    let mut from = 0;
    while let Some(found) = DATE.captures_at(text, from) {
        if let Some(date) = date_of(&found, form.order).transpose() {
            let date = date?;
            return Ok(match TIME.captures(&text[found.get_match().end()..]).and_then(|time| time_of(&time)) {
                Some((time, Some(offset))) => {
                    zoned(date.and_time(time).and_local_timezone(offset).single().ok_or(DateError::Malformed)?)
                }
                Some((time, None)) => local(date.and_time(time)),
                None => date.to_string(),
            });
        }
        // What looked like a month was another word, and the numbers after it may still be a date.
        from = found.name("month").or(found.name("name")).map_or(found.get_match().end(), |word| word.end());
    }
    Err(DateError::Absent)
}

fn month(word: &str) -> Option<u32> {
    let word = word.to_lowercase();
    let mut fitting = (1..).zip(MONTHS).filter(|(_, names)| names.split(' ').any(|name| name.starts_with(&word)));
    fitting.next().filter(|_| fitting.next().is_none()).map(|(month, _)| month)
}

/// Two digits are a year from 1970 to 2069.
fn date(year: &str, month: u32, day: &str) -> Option<NaiveDate> {
    let year = match (year.parse().ok()?, year.len()) {
        (year, 4) => year,
        (year @ 70.., 2) => 1900 + year,
        (year, 2) => 2000 + year,
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year, month, day.parse().ok().filter(|_| day.len() <= 2)?)
}

/// `None` if it only looks like a date.
fn date_of(found: &Captures, order: Option<DateOrder>) -> Result<Option<NaiveDate>, DateError> {
    let part = |names: &[&str]| names.iter().find_map(|name| found.name(name)).map_or("", |part| part.as_str());
    let (a, b, c, year) = (part(&["a"]), part(&["b"]), part(&["c"]), part(&["year", "short", "full"]));
    if a.is_empty() {
        let month = month(part(&["month", "name"]));
        return month.map(|month| date(year, month, part(&["day", "number"])).ok_or(DateError::Malformed)).transpose();
    } else if a.len() < 4 && !matches!(c.len(), 2 | 4) && order != Some(DateOrder::Ymd) {
        return Ok(None);
    }
    let readings = [(DateOrder::Dmy, c, b, a), (DateOrder::Mdy, c, a, b), (DateOrder::Ymd, a, b, c)];
    let allowed =
        readings.into_iter().filter(|(reading, ..)| a.len() == 4 || order.is_none_or(|order| order == *reading));
    let dates: Vec<_> = allowed.filter_map(|(_, year, month, day)| date(year, month.parse().ok()?, day)).collect();
    match dates[..] {
        [] => Err(DateError::Malformed),
        [first, ..] if dates.iter().all(|date| *date == first) => Ok(Some(first)),
        _ => Err(DateError::Ambiguous),
    }
}

fn time_of(found: &Captures) -> Option<(NaiveTime, Option<FixedOffset>)> {
    let part = |name| found.name(name).map(|part| part.as_str());
    part("minute").or(part("half"))?;
    let hour: u32 = part("hour")?.parse().ok()?;
    let hour = part("half").map_or(hour, |half| hour % 12 + if half.eq_ignore_ascii_case("p") { 12 } else { 0 });
    let time = format!("{hour}:{}:{}", part("minute").unwrap_or("0"), part("second").unwrap_or("0")).parse().ok()?;
    let zone = ZONES.iter().find(|(name, _)| part("zone").is_some_and(|zone| zone.eq_ignore_ascii_case(name)));
    // In `10:00-12:00` the second time is an end, and no offset.
    let is_sure = part("sign") == Some("+") || zone.is_some() || part("second").is_some() || found[0].starts_with('T');
    let is_offset = part("more").is_none() && (is_sure || part("minutes").is_some() && part("colon").is_none());
    let number = |name| part(name).and_then(|digits| digits.parse().ok()).unwrap_or(0);
    let written = part("sign")
        .filter(|_| is_offset)
        .map(|sign| (60 * number("hours") + number("minutes")) * if sign == "-" { -1 } else { 1 });
    Some((
        time,
        written.or(zone.map(|(_, hours)| 60 * hours)).and_then(|minutes: i32| FixedOffset::east_opt(60 * minutes)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_read_as_they_are_printed() {
        for (text, expected) in [
            ("2024-03-05", "2024-03-05"),
            ("2024-03-05T10:20:30.5+01:00", "2024-03-05T10:20:30.500+01:00"),
            ("2024-03-05T10:20:30Z", "2024-03-05T10:20:30Z"),
            ("2024-03-05 10:20:30 -0530", "2024-03-05T10:20:30-05:30"),
            ("Tue, 05 Mar 2024 10:20:30 EST", "2024-03-05T10:20:30-05:00"),
            ("Posted 12 times on March 5th, 2024 at 3:07 pm", "2024-03-05T15:07:00"),
            ("Sept. 5, 2024, 12 a.m. UTC", "2024-09-05T00:00:00Z"),
            ("5. März 2024 um 09:00", "2024-03-05T09:00:00"),
            ("1er août 2024 10:00-12:00", "2024-08-01T10:00:00"),
            ("5 de marzo de 2024, 7 comments", "2024-03-05"),
            ("version 1.2.3 of 25/12/2024", "2024-12-25"),
            ("10:20 Mar 15, 2024", "2024-03-15"),
            ("Issue 12 March 15,2024", "2024-03-15"),
            ("5 March 2024 10:20 GMT+1", "2024-03-05T10:20:00+01:00"),
            ("5 March 2024, 10:20 UTC-530", "2024-03-05T10:20:00-05:30"),
            ("5 March 2024 12:30 Amsterdam", "2024-03-05T12:30:00"),
            ("March 5, 2024 12:15 Zurich", "2024-03-05T12:15:00"),
            ("March 5, 2024 10:20 CEST", "2024-03-05T10:20:00+02:00"),
            ("2024-03-05 10:20+01:00", "2024-03-05T10:20:00+01:00"),
            ("5 March 2024, 5 amazing things", "2024-03-05"),
            ("Tue Mar 05 10:20:30 +0000 2024", "2024-03-05T10:20:30Z"),
            ("12/25/2024", "2024-12-25"),
            ("04.04.2024", "2024-04-04"),
            ("2024年3月5日", "2024-03-05"),
            ("05-Mar-24", "2024-03-05"),
            ("1709634030", "2024-03-05T10:20:30Z"),
        ] {
            assert_eq!(parse(text, &DateForm::default()).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        let read = |text, order| parse(text, &DateForm { order, format: None });
        for text in ["03/04/2024", "3.4.2024", "13/04/24"] {
            assert_eq!(read(text, None), Err(DateError::Ambiguous), "{text}");
        }
        assert_eq!(read("03/04/2024", Some(DateOrder::Dmy)).as_deref(), Ok("2024-04-03"));
        assert_eq!(read("03/04/05", Some(DateOrder::Mdy)).as_deref(), Ok("2005-03-04"));
        assert_eq!(read("2024-03-04", Some(DateOrder::Dmy)).as_deref(), Ok("2024-03-04"));
        assert_eq!(read("13/04/2024", Some(DateOrder::Mdy)), Err(DateError::Malformed));
        assert_eq!(read("30 February 2024", None), Err(DateError::Malformed));
        for text in ["yesterday", "5 March", "5 March 10:30", "5 Mar, 10 comments", "March 2024"] {
            assert_eq!(read(text, None), Err(DateError::Absent), "{text}");
        }
        assert_eq!(
            parse("20240305", &DateForm { order: None, format: Some("%Y%m%d".into()) }).as_deref(),
            Ok("2024-03-05")
        );
    }
}
