//! Decides from a file's first lines whether it is a list or a table, and refuses one that could be either.

use anyhow::{Result, bail, ensure};
use leveret_common::text::excerpt;

use super::address::{self, has_scheme, trim};
use super::lines::{Flaw, Lines, MAX_LINE_BYTES};
use super::list;
use super::sample::{Sample, is_heading, resembles_address};
use super::table::Table;

const WINDOW_LINES: usize = 500;
/// In the order that breaks a tie: the later one is less likely to be part of a cell.
const DELIMITERS: [char; 4] = [',', '|', ';', '\t'];
/// Any other first line of a list may be a mistyped seed, and is reported.
const LIST_HEADINGS: [&str; 10] =
    ["url", "uri", "link", "domain", "host", "site", "website", "address", "page", "seed"];

pub(super) enum Layout {
    /// `skip` counts the lines of titles and the heading.
    List {
        skip: usize,
    },
    Table(Table),
}

pub(super) fn decide(lines: &mut Lines, name: &str, column: Option<&str>) -> Result<Layout> {
    let name = name.to_ascii_lowercase();
    let ending = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, ending)| ending);
    let named_table = matches!(ending, "csv" | "tsv" | "tab");
    let declared = declared_delimiter(lines);
    let (window, content) = look_ahead(lines, named_table)?;
    let is_json = |text: &&String| text.starts_with('{');
    if content.is_empty() || content.iter().filter(is_json).count() * 2 >= content.len() {
        return Ok(Layout::List { skip: 0 });
    }

    let delimiters = declared.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    let sample = |delimiter| Sample::take(lines, window, delimiter, column.unwrap_or("url"));
    let mut samples: Vec<Sample> = delimiters.into_iter().map(sample).collect();
    let one_column = samples.iter().all(|sample| sample.named && sample.width() == 1);
    samples.retain(|sample| !one_column && sample.width() > 1 && (sample.named || !sample.data.is_empty()));
    samples.sort_by_key(Sample::fit);

    if let Some(best) = samples.pop() {
        let said_so = named_table || declared.is_some() || column.is_some();
        if said_so || best.named || shows_columns(&best, &content, ending == "txt")? {
            let at = best.column(column)?;
            if let Some(rival) = samples.last().filter(|rival| rival.fit() == best.fit() && best.delimiter != '\t') {
                let (one, other) = (best.delimiter, rival.delimiter);
                ensure!(
                    best.header.is_some() && best.width() > rival.width(),
                    "either `{one}` or `{other}` could separate its cells; add a first line `sep={one}` or `sep={other}`"
                );
            }
            return Table::new(best, at).map(Layout::Table);
        }
    }
    list_layout(lines, window, named_table, column)
}

/// Takes off the line `sep=;` that Excel understands.
fn declared_delimiter(lines: &mut Lines) -> Option<char> {
    let text = lines.peek(0)?.text.trim_start_matches(['\u{feff}', '"']);
    let mut rest = text.get(4..).filter(|_| text[..4].eq_ignore_ascii_case("sep="))?.chars();
    let delimiter = rest.next().filter(|delimiter| *delimiter != '"')?;
    lines.advance(1);
    Some(delimiter)
}

/// How many lines to judge by, and the trimmed text of those with content. It does not wait on a pipe of seeds.
fn look_ahead(lines: &mut Lines, named_table: bool) -> Result<(usize, Vec<String>)> {
    let (mut window, mut bytes, mut content, mut seeds_flow) = (0, 0, Vec::new(), false);
    while content.len() < WINDOW_LINES
        && window < 100 * WINDOW_LINES
        && bytes < MAX_LINE_BYTES
        && let Some(line) = lines.peek(window)
    {
        window += 1;
        bytes += line.text.len();
        if line.has_content() && line.flaw != Some(Flaw::TooLong) {
            let text = trim(&line.text);
            if content.is_empty() {
                refuse_other_formats(text)?;
            }
            seeds_flow = text.starts_with('{') || list::seed(text).is_ok();
            content.push(text.to_owned());
        }
        if seeds_flow && !named_table && lines.is_drained() {
            break;
        }
    }
    Ok((window, content))
}

fn refuse_other_formats(first: &str) -> Result<()> {
    ensure!(
        !first.contains('\0'),
        "it is not UTF-8 text; save it as UTF-8, or name its encoding with --encoding, such as utf-16le"
    );
    ensure!(
        first != "{",
        "it is JSON over many lines; make it one array, or put one task on each line as `jq -c .` does"
    );
    ensure!(!first.starts_with("{\\rtf"), "it is rich text; save it as plain text");
    let is_markup = first.starts_with('<') && first.contains(['>', '?', '!', '=']) && !has_scheme(&first[1..]);
    ensure!(!is_markup || address::is_address(first), "it is XML or HTML; for a sitemap or a feed, pass --sitemap");
    Ok(())
}

/// Whether a file that nothing calls a table is one. A URL can hold a comma, so a row can be a URL as well.
fn shows_columns(sample: &Sample, content: &[String], named_text: bool) -> Result<bool> {
    let (_, has_header, even) = sample.fit();
    let only_a_row = |text: &&String| {
        let has_second_url =
            text.split_once(sample.delimiter).is_some_and(|(first, rest)| !first.contains('=') && has_scheme(rest));
        text.contains(sample.delimiter) && (has_second_url || list::seed(text).is_err())
    };
    let plain = content.iter().filter(|text| !text.contains(sample.delimiter) && list::seed(text).is_ok()).count();
    let rows = content.iter().filter(only_a_row).count();
    if plain >= even || has_header || rows > 0 {
        return Ok(plain < even && (has_header || !named_text || rows * 2 > even));
    }
    if !named_text && plain == 0 && even > 1 {
        bail!(
            "every line holds `{}`, and could be one URL or a row of cells; for a table pass --column 1, and for a \
             list give the file a name that ends in .txt",
            sample.delimiter
        );
    }
    Ok(false)
}

fn list_layout(lines: &mut Lines, window: usize, named_table: bool, column: Option<&str>) -> Result<Layout> {
    let heading = column.filter(|column| column.trim() != "1");
    let mut skip = 0;
    for index in 0..window {
        let Some(line) = lines.peek(index).filter(|line| line.has_content()) else { continue };
        let text = trim(&line.text);
        let text = address::unwrapped(text).unwrap_or(text);
        if line.flaw == Some(Flaw::TooLong) || list::seed(text).is_ok() || resembles_address(text) {
            break;
        }
        let is_usual = || {
            LIST_HEADINGS.iter().any(|usual| is_heading(text.trim_end_matches(['s', 'S']), usual.trim_end_matches('s')))
        };
        if heading.map_or_else(is_usual, |heading| is_heading(text, heading)) {
            return Ok(Layout::List { skip: index + 1 });
        }
        // A table's one column can have any heading, provided that seeds follow.
        if named_table && skip == 0 && lines.peek(index + 1).is_some_and(|next| list::seed(&next.text).is_ok()) {
            skip = index + 1;
        }
    }
    if let Some(heading) = heading {
        bail!("it has one column, and that is not `{}`; leave out --column", excerpt(heading));
    }
    Ok(Layout::List { skip })
}
