//! One Markdown file for each page, in folders that follow its URL.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use leveret_common::record::Article;
use leveret_common::text::counted;
use leveret_stored::{Selection, Sources};
use serde::Deserialize;
use serde_json::json;
use tracing::warn;
use url::Url;

const MAX_NAME_CHARS: usize = 48;
const MAX_FOLDERS: usize = 8;

#[derive(Deserialize)]
struct MarkdownFile {
    id: String,
    final_url: String,
    fetched_at: String,
    title: Option<String>,
    markdown: Option<String>,
    article: Option<Article>,
}

/// Returns the number of files. Others that the folder has are left alone.
pub(super) fn write(sources: &Sources, selection: &Selection, folder: &Path) -> Result<u64> {
    ensure!(!folder.is_file(), "{} is a file; with --format markdown, give --to a folder", folder.display());
    let (mut taken, mut without) = (HashSet::new(), 0);
    selection.each(sources, |line| {
        let page: MarkdownFile = serde_json::from_slice(line).context("a record is not one of Leveret's")?;
        let Some(text) = page.text() else {
            without += 1;
            return Ok(());
        };
        let name = name_of(&page.final_url);
        // Some file systems take no notice of case.
        let mut names = std::iter::once(name.clone())
            .chain((1..).map(|count| format!("{name}-{:.8}{}", safe(&page.id), "_".repeat(count - 1))));
        let path = folder.join(names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default() + ".md");
        save(&path, &text)
            .with_context(|| format!("cannot write {}; check that the folder is writable", path.display()))
    })?;
    ensure!(without == 0 || !taken.is_empty(), "no record has Markdown; crawl with --save markdown or --save article");
    if without > 0 {
        warn!("left out {} with no Markdown", counted(without, "record"));
    }
    Ok(taken.len() as u64)
}

impl MarkdownFile {
    /// The article if there is one, and otherwise the whole page. JSON's strings are YAML's too.
    fn text(&self) -> Option<String> {
        let article = self.article.as_ref();
        let body = article.map(|article| &article.markdown).or(self.markdown.as_ref())?;
        let facts = [
            ("url", Some(&self.final_url)),
            ("title", article.and_then(|article| article.title.as_ref()).or(self.title.as_ref())),
            ("author", article.and_then(|article| article.author.as_ref())),
            ("date", article.and_then(|article| article.date.as_ref())),
            ("language", article.and_then(|article| article.language.as_ref())),
            ("fetched_at", Some(&self.fetched_at)),
        ];
        let line = |(key, value): &(&str, Option<&String>)| {
            Some(format!("{key}: {}\n", json!((*value)?.replace(char::is_control, " "))))
        };
        Some(format!("---\n{}---\n\n{body}\n", facts.iter().filter_map(line).collect::<String>()))
    }
}

/// No name is hidden, leads out of its folder or looks like an option.
fn safe(part: &str) -> String {
    let chars =
        part.chars().take(MAX_NAME_CHARS).map(|c| if c.is_alphanumeric() || "-.".contains(c) { c } else { '_' });
    Some(chars.collect::<String>().trim_matches(['.', '-']).to_owned())
        .filter(|name| !name.is_empty())
        .unwrap_or("_".into())
}

/// `https://a.example/docs/start.html?v=2` is `a.example/docs/start_v_2`.
fn name_of(url: &str) -> String {
    let Some(url) = Url::parse(url).ok().filter(Url::has_host) else { return "page".to_owned() };
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    let mut parts: Vec<&str> = path.splitn(MAX_FOLDERS + 2, '/').skip(1).collect();
    let last = parts.pop().filter(|last| !last.is_empty()).unwrap_or("index");
    let last = [".html", ".htm", ".md"].iter().find_map(|ending| last.strip_suffix(ending)).unwrap_or(last);
    let file = url.query().map_or_else(|| last.to_owned(), |query| format!("{last}_{query}"));
    // A folder must not have the name of a file.
    let folder = |part: &str| safe(part) + if safe(part).to_lowercase().ends_with(".md") { "_" } else { "" };
    let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
    std::iter::once(host).chain(parts).map(folder).chain([safe(&file)]).collect::<Vec<_>>().join("/")
}

/// The file appears whole or not at all.
fn save(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(".export-")
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_follows_the_url_and_stays_in_its_folder() {
        for (url, name) in [
            ("https://a.example/", "a.example/index"),
            ("https://a.example:8/docs/start.html?v=2", "a.example_8/docs/start_v_2"),
            ("https://a.example/..%2F..%2Fetc/.rc", "a.example/_/_/etc/rc"),
            ("https://a.example/a.md/caf%C3%A9%1B", "a.example/a.md_/café_"),
            ("data:,a", "page"),
        ] {
            assert_eq!(name_of(url), name);
        }
    }
}
