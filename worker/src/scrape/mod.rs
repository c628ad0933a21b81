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
use leveret_common::fingerprint::Fingerprint;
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
use crate::options::PageOptions;
use crate::spec::{Save, Spec};
use crate::stop::{Retry, Stop};
use leveret_extract::page::{self, Limits, Notes, Page, Parsed, Wants};
use leveret_extract::rules::Rules;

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
    pub spec: Spec,
    limits: Limits,
    /// Of the spec, and of the parser's code.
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
        let mut spec = Spec { rules: rules.written.clone(), ..options.spec.clone() };
        spec.save.sort_unstable();
        let saves = |part| spec.save.contains(&part);
        ensure!(!saves(Save::None) || spec.save.len() == 1, "--save takes either `none` or a list of parts");
        let body = saves(Save::Body) || spec.save.is_empty() && !rules.extracts();
        let named = options.exec.as_deref().or(options.python.as_deref()).or(handler.as_ref().map(|_| "built in"));
        spec.parser = named.map(|name| Fingerprint::digest(&[name.as_bytes()]));
        let parser = Parser::start(options, handler).await?;
        let code = if let Some(Parser::Exec(children)) = &parser { children.code() } else { "" };
        Ok(Self {
            digest: Digest::of(&[spec.parts().to_json().as_bytes(), code.as_bytes()]),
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
            limits: Limits {
                links: spec.max_links,
                ignores_nofollow: spec.ignore_nofollow,
                ignores_traps: spec.ignore_traps,
                keeps_routes: false,
                time: options.page_timeout,
                memory: options.memory_budget as usize,
            },
            saves_headers: saves(Save::Headers),
            pages: AtomicU64::new(0),
            spec,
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

    /// The parser gets every answer as it came, and is told of failures too.
    pub(crate) fn hands_over_all(&self) -> bool {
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
        let is_read = self.hands_over_all()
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
        self.spec.max_depth.is_none_or(|most| job.stamp.depth < most)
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
        let (job, size) = (fetched.job, self.readable(fetched));
        let read = || if size == 0 { Ok(Arc::default()) } else { fetched.response.body.shared() };
        let body = cpu::run_if(size > SMALL_BYTES, read).await.map_err(FetchError::spool)?;
        // No link or item may get the password of the page's URL.
        let bare = job.target.url.password().and_then(|_| Url::parse(&without_user(job.target.url.as_str())).ok());
        let link_header = self.rules.follows().then(|| fetched.response.joined("link", ", ")).flatten();
        let page = self.page(fetched, bare.as_ref().unwrap_or(&job.target.url), link_header.as_deref(), &body);

        let mut parsed = self.apply_rules(&page, &body, notes).await;
        fetched.rendering.inspect(|rendering| rendering.add_to(notes));
        let parsed = parsed.as_mut().map_err(|failure| Stop::for_good(failure.clone()))?;
        if self.reads_pdfs() && pdf::is_pdf(&body) {
            parsed.add_text(Box::pin(pdf::text(&body, self.limits)).await?, self.saves);
        }
        let mut found: Vec<Found> =
            take(&mut parsed.follow).into_iter().map(|link| Found::of_link(link, &job.task)).collect();
        let remarks = self.ask_parser(fetched, &page, parsed, &mut found, notes).await?;
        self.mark_links(job, &page, &mut found);

        let record = || {
            let mut record =
                self.page_record(fetched, parsed, (self.saves.body && fetched.file.is_none()).then_some(&body[..]));
            record
                .revisit
                .validators
                .rules
                .take_if(|_| self.hands_over_all() || revisit::must_be_read_again(job, &found));
            shape(&record)
        };
        let record = cpu::run_if(self.saves.body && size > SMALL_BYTES, record).await;
        Ok(Findings { record, items: parsed.items.len(), found, remarks })
    }

    async fn apply_rules(&self, page: &Page<'_>, body: &Arc<Vec<u8>>, notes: &mut Notes) -> Result<Parsed, Failure> {
        let number = self.pages.fetch_add(1, Relaxed);
        let examined = self.parser.is_none() && (number < ALL_EXAMINED || number.is_multiple_of(ALL_EXAMINED));
        let wants =
            Wants { body: self.saves.body || self.parser.is_some() && !self.hands_over_all(), examined, ..self.saves };
        // Selectors can take long on a page of any size.
        let (mut parsed, failure) =
            if body.len() as u64 > QUICK_BYTES || wants.body && self.parser.is_some() || self.builds_trees() {
                let (owned, rules) = (OwnedPage::new(page, body.clone()), self.rules.clone());
                cpu::send(When::Soon, move || page::parse(&owned.page(), &rules, wants)).await
            } else {
                page::parse(page, &self.rules, wants)
            };
        *notes = parsed.take_notes();
        failure.map_or(Ok(parsed), Err)
    }

    /// Adds the items and the tasks that the user's parser gives, if there is one.
    async fn ask_parser(
        &self,
        fetched: Fetched<'_>,
        page: &Page<'_>,
        parsed: &mut Parsed,
        found: &mut Vec<Found>,
        notes: &mut Notes,
    ) -> Result<Remarks, Stop> {
        let (Some(parser), Fetched { job, response, file, .. }) = (&self.parser, fetched) else {
            return Ok(Remarks::default());
        };
        let has_body = (file.is_none() || !page.body.is_empty()) && !self.hands_over_all();
        let record = self.page_record(fetched, parsed, has_body.then_some(page.body));
        let question = Question {
            record: &record,
            response,
            body: page.body,
            task: &job.task,
            target: &job.target,
            base: page.url,
        };
        let (items, tasks, remarks) = Box::pin(parser.ask(&question)).await?;
        parsed.items.extend(items);
        if page.follow || job.task.gives_seeds() {
            found.extend(tasks);
        } else {
            notes.drop_for_depth(tasks.iter().map(|task| &task.url));
        }
        Ok(remarks)
    }

    fn mark_links(&self, job: &Job, page: &Page, found: &mut [Found]) {
        for Found { url, task } in found {
            if page.limits.keeps_routes && route_of(url).is_some() {
                task.render.get_or_insert(Render::Always);
            }
            // A recrawl has seeded this link with the meta that its page gave it before.
            task.force |= job.stamp.earlier.is_some() && !self.hands_over_all() && task.meta.is_some();
        }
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
