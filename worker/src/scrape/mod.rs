//! Turns a response, wherever it came from, into a record and the tasks to follow. A worker and `try` both run this.

mod owned;
mod pdf;
mod record;
mod rendering;
mod revisit;

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::ensure;
use leveret_common::Error;
use leveret_common::record::{Failure, Reason, Record, StoredFile};
use leveret_common::revisit::{Digest, Validators};
use leveret_common::task::{Render, route_of};
use leveret_common::text::without_user;
use leveret_fetch::{FetchError, Response};
use url::Url;

use self::owned::OwnedPage;
pub(crate) use self::rendering::{Rendering, Requested};
pub(crate) use self::revisit::body_hash;
use crate::cpu::{self, When};
use crate::found::Found;
use crate::handler::{Fault, FaultKind, Handler, Parser, Question, Remarks};
use crate::job::Job;
use crate::options::{PageOptions, Save};
use crate::page::{self, Limits, Notes, Page, Wants};
use crate::rules::Rules;
use crate::stop::{Retry, Stop};

/// A page up to this size is short work.
const QUICK_BYTES: u64 = 48 * 1024;
/// A page up to this size is in memory, and its tree is small whatever its markup.
const SMALL_BYTES: u64 = 512 * 1024;
/// `<a href=xy>`
const SHORTEST_LINK: u64 = 11;
/// So many first pages are examined for being an empty shell, and then one in so many.
const ALL_EXAMINED: u64 = 100;

pub(crate) struct Scraper {
    pub rules: Arc<Rules>,
    parser: Option<Parser>,
    /// What records hold.
    saves: Wants,
    saves_headers: bool,
    pages: AtomicU64,
    max_depth: Option<u32>,
    limits: Limits,
    /// Of all the settings that decide what a page gives.
    digest: Digest,
    /// The `--name` that records carry.
    crawl: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Fetched<'a> {
    pub job: &'a Job,
    /// Its body has been decoded.
    pub response: &'a Response,
    /// Where `--files` has put the body.
    pub file: Option<&'a StoredFile>,
    pub rendering: Option<&'a Rendering>,
    /// A browser is to be had for its links, whether or not this page needed one.
    pub may_render: bool,
    pub validators: Option<&'a Validators>,
    /// Why the task has failed, for a spider that may have a use for that.
    pub failure: Option<&'a Failure>,
}

impl<'a> Fetched<'a> {
    pub(crate) fn plain(job: &'a Job, response: &'a Response) -> Self {
        Self { job, response, file: None, rendering: None, may_render: false, validators: None, failure: None }
    }
}

/// What a page gave.
pub(crate) struct Findings<T> {
    pub record: T,
    pub items: usize,
    pub found: Vec<Found>,
    pub remarks: Remarks,
}

impl Scraper {
    pub(crate) async fn new(
        options: &PageOptions,
        rules: Rules,
        crawl: Option<String>,
        handler: Option<Arc<dyn Handler>>,
    ) -> anyhow::Result<Self> {
        let saves = |part| options.save.contains(&part);
        ensure!(!saves(Save::None) || options.save.len() == 1, "--save takes either `none` or a list of parts");
        let body = saves(Save::Body) || options.save.is_empty() && !rules.extracts();
        let PageOptions { save, exec, max_links, ignore_nofollow, ignore_traps, .. } = options;
        let settings = format!("{save:?} {exec:?} {} {max_links} {ignore_nofollow} {ignore_traps}", handler.is_some());
        let parser = Parser::start(options, handler).await?;
        let code = if let Some(Parser::Exec(children)) = &parser { children.code() } else { "" };
        Ok(Self {
            digest: Digest::of(&[rules.digest().as_bytes(), settings.as_bytes(), code.as_bytes()]),
            parser,
            saves: Wants {
                body,
                text: saves(Save::Text),
                links: saves(Save::Links),
                markdown: saves(Save::Markdown),
                article: saves(Save::Article),
                structured: saves(Save::Structured),
                ..Wants::default()
            },
            limits: Limits::new(options),
            saves_headers: saves(Save::Headers),
            pages: AtomicU64::new(0),
            max_depth: options.max_depth,
            crawl,
            rules: rules.into(),
        })
    }

    /// Its notes will name each link that is not followed, and say why fields are empty.
    pub(crate) fn explaining(self) -> Self {
        Self { saves: Wants { explained: true, ..self.saves }, ..self }
    }

    /// Lets the parser's processes end in their own time.
    pub(crate) async fn close(&self, has_finished: bool) {
        if let Some(Parser::Exec(children)) = &self.parser {
            children.close(has_finished).await;
        }
    }

    /// The parser is a spider: it hears of failures too, and its tasks carry wishes.
    pub(crate) fn has_spider(&self) -> bool {
        matches!(&self.parser, Some(Parser::Exec(children)) if children.downloads())
    }

    /// Whether the crawl's product is items, not pages.
    pub(crate) fn is_itemized(&self) -> bool {
        self.rules.extracts() || self.parser.is_some()
    }

    pub(crate) fn may_find_tasks(&self) -> bool {
        self.rules.follows() || self.parser.is_some()
    }

    pub(crate) fn builds_trees(&self) -> bool {
        self.rules.selects() || self.saves.markdown || self.saves.article || self.saves.structured
    }

    fn reads_pdfs(&self) -> bool {
        self.saves.text || self.saves.markdown || self.saves.article
    }

    /// The bytes of the body that are read. JSON, XML and PDFs can be both stored and read.
    fn readable(&self, Fetched { response, file, .. }: Fetched) -> u64 {
        let kind = response.header("content-type").unwrap_or_default();
        let is_data = || ["json", "/xml", "rss+xml", "atom+xml", "rdf+xml"].iter().any(|part| kind.contains(part));
        let is_pdf = || response.body.start(8).is_ok_and(|start| pdf::is_pdf(&start));
        let is_read = self.has_spider()
            || file.is_none()
            || (self.is_itemized() || self.rules.follows()) && is_data()
            || self.reads_pdfs() && is_pdf();
        if is_read { response.body.len() } else { 0 }
    }

    /// About how much memory it takes to scrape the page.
    pub(crate) async fn memory_for(&self, page: Fetched<'_>) -> u64 {
        let size = self.readable(page);
        let is_parsed =
            self.is_itemized() || self.rules.follows() || self.saves.text || self.saves.links || self.builds_trees();
        let mut tree = if is_parsed { 6 * size } else { 0 };
        let body = &page.response.body;
        if is_parsed && size > 0 {
            let is_json = body
                .start(64)
                .is_ok_and(|start| matches!(start.iter().find(|byte| byte.is_ascii_graphic()), Some(b'{' | b'[')));
            if is_json && size > QUICK_BYTES {
                // Its items are copies of its parts.
                let counted = cpu::run(|| body.reader().and_then(leveret_markup::json_bytes)).await;
                tree = tree.max(2 * counted.unwrap_or(0));
            } else if size > SMALL_BYTES && self.builds_trees() {
                let counted = cpu::run(|| body.reader().and_then(leveret_markup::tree_bytes)).await;
                tree = tree.max(counted.unwrap_or(0).min(self.limits.tree_bytes() as u64));
            }
        }
        let mut links = 0;
        if self.may_find_tasks() && size > 0 {
            let base = page::longest_base((size <= SMALL_BYTES).then(|| body.bytes().ok()).flatten().as_deref());
            let each = Found::memory_for(base.max(page.job.target.url.as_str().len()));
            links = (size / SHORTEST_LINK).min(self.limits.links as u64) * each;
        }
        // The bytes, their text, the record and its batch.
        4 * size + tree + links
    }

    fn follows_from(&self, job: &Job) -> bool {
        self.max_depth.is_none_or(|most| job.stamp.depth < most)
    }

    fn page<'a>(&self, fetched: Fetched<'a>, url: &'a Url, link_header: Option<&'a str>, body: &'a [u8]) -> Page<'a> {
        let Fetched { job, response, may_render, .. } = fetched;
        Page {
            url,
            content_type: response.header("content-type"),
            robots_tag: response.robots_tag.as_deref(),
            link_header,
            body,
            sent: &job.task.body,
            meta: job.task.meta.as_deref(),
            label: &job.task.label,
            scope: job.scope(),
            limits: self.limits.keeping_routes(may_render || self.rules.renders()),
            follow: self.follows_from(job),
        }
    }

    /// Applies the rules and then the user's parser. `notes` are filled in even if the page fails. `shape` gives the
    /// record its form while the page that it borrows from is at hand.
    pub(crate) async fn scrape<T>(
        &self,
        fetched: Fetched<'_>,
        notes: &mut Notes,
        shape: impl FnOnce(&Record) -> T,
    ) -> Result<Findings<T>, Stop> {
        let (Fetched { job, response, file, rendering, .. }, size) = (fetched, self.readable(fetched));
        let is_large = size > SMALL_BYTES;
        let read = || if size == 0 { Ok(Arc::default()) } else { response.body.shared() };
        let body = cpu::run_if(is_large, read).await.map_err(FetchError::spool)?;
        // No link or item may get the password of the page's URL.
        let url = &job.target.url;
        let bare = url.password().and_then(|_| Url::parse(&without_user(url.as_str())).ok());
        let link_header = self.rules.follows().then(|| response.joined("link", ", ")).flatten();
        let page = self.page(fetched, bare.as_ref().unwrap_or(url), link_header.as_deref(), &body);
        let number = self.pages.fetch_add(1, Relaxed);
        let examined = self.parser.is_none() && (number < ALL_EXAMINED || number.is_multiple_of(ALL_EXAMINED));
        let wants =
            Wants { body: self.saves.body || self.parser.is_some() && !self.has_spider(), examined, ..self.saves };
        // Selectors can take long on a page of any size.
        let (mut parsed, failure) = if size > QUICK_BYTES || wants.body && self.parser.is_some() || self.builds_trees()
        {
            let (owned, rules) = (OwnedPage::new(&page, body.clone()), self.rules.clone());
            cpu::send(When::Soon, move || page::parse(&owned.page(), &rules, wants)).await
        } else {
            page::parse(&page, &self.rules, wants)
        };
        *notes = parsed.take_notes();
        rendering.inspect(|rendering| rendering.add_to(notes));
        if let Some(failure) = failure {
            return Err(Stop::for_good(failure));
        }
        if self.reads_pdfs() && pdf::is_pdf(&body) {
            parsed.add_text(Box::pin(pdf::text(&body, self.limits)).await?, wants);
        }
        let mut found: Vec<Found> =
            take(&mut parsed.follow).into_iter().map(|link| Found::of_link(link, &job.task)).collect();
        let mut remarks = Remarks::default();
        if let Some(parser) = &self.parser {
            let record = self.page_record(
                fetched,
                &parsed,
                ((file.is_none() || size > 0) && !self.has_spider()).then_some(&body[..]),
            );
            let question = Question {
                record: &record,
                response,
                body: &body,
                task: &job.task,
                target: &job.target,
                base: page.url,
            };
            let (items, tasks);
            (items, tasks, remarks) = Box::pin(parser.ask(&question)).await?;
            parsed.items.extend(items);
            if page.follow || job.is_prelude() {
                found.extend(tasks);
            } else {
                notes.drop_for_depth(tasks.iter().map(|task| &task.url));
            }
        }
        for found in found.iter_mut().filter(|found| page.limits.keeps_routes && route_of(&found.url).is_some()) {
            found.task.render.get_or_insert(Render::Always);
        }
        let body = (self.saves.body && file.is_none()).then_some(&body[..]);
        // A recrawl has seeded these with the meta that this page gave them before.
        if job.stamp.earlier.is_some() && !self.has_spider() {
            found.iter_mut().for_each(|found| found.task.force |= found.task.meta.is_some());
        }
        let record = || {
            let mut record = self.page_record(fetched, &parsed, body);
            record.revisit.validators.rules.take_if(|_| self.has_spider() || revisit::must_be_read_again(job, &found));
            shape(&record)
        };
        let record = cpu::run_if(self.saves.body && is_large, record).await;
        Ok(Findings { record, items: parsed.items.len(), found, remarks })
    }
}

impl From<Fault> for Stop {
    fn from(Fault { cause, kind }: Fault) -> Self {
        match kind {
            FaultKind::Broke => Self::Failed(Failure::new(Reason::Handler, cause), Retry::Always(Duration::ZERO)),
            FaultKind::Refused => Self::for_good(Failure::new(Reason::Handler, cause)),
            FaultKind::Fatal => Self::Fatal(Error::Fatal(cause)),
        }
    }
}
