//! Knows a page that would give the same record as at its last visit.

use std::io::{self, Read};

use leveret_common::record::{Outcome, Record};
use leveret_common::revisit::{Digest, Revisit, Validators};
use leveret_common::task::{Render, Task};
use leveret_fetch::{FetchError, Spool};

use super::{Fetched, SMALL_BYTES, Scraper};
use crate::cpu;
use crate::found::Found;
use crate::job::Job;
use crate::stop::Stop;

/// Some servers put a whole signature into an ETag, and every task would have to carry it.
const LONGEST_VALIDATOR: usize = 512;

pub(crate) fn body_hash(body: &Spool) -> io::Result<Digest> {
    if body.len() <= SMALL_BYTES {
        return Ok(Digest::of(&[&body.bytes()?]));
    }
    let (mut hash, mut reader, mut buffer) = (xxhash_rust::xxh3::Xxh3::new(), body.reader()?, vec![0; 64 * 1024]);
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(Digest(hash.digest())),
            length => hash.update(&buffer[..length]),
        }
    }
}

fn is_unrepeatable(task: &Task) -> bool {
    task.method.is_some() || !task.headers.is_empty() || !task.body.is_empty()
}

/// With no validators.
pub(super) fn of_job(job: &Job) -> Revisit {
    Revisit {
        again: job.stamp.earlier.as_ref().map(|earlier| earlier.again),
        unrepeatable: is_unrepeatable(&job.task) || job.target.first().password().is_some(),
        scope: job.stamp.scope.clone(),
        named: job.stamp.named.clone(),
        render: job.task.render,
        options: job.task.options.clone(),
        ..Revisit::default()
    }
}

/// Only this page's links can bring such tasks into a recrawl, so it must then be read again.
pub(super) fn must_be_read_again(job: &Job, found: &[Found]) -> bool {
    found.iter().any(|found| is_unrepeatable(&found.task) || job.target.url.password().is_some())
}

impl Scraper {
    fn rules_for(&self, job: &Job, mode: Render) -> Digest {
        let (meta, follows) = (job.task.meta.as_ref().map_or("{}", |meta| meta.get()), self.follows_from(job));
        let texts = [job.target.url.as_str(), &job.task.label, meta].map(str::as_bytes);
        Digest::of(&[&self.digest.0.to_be_bytes(), &[mode as u8, follows.into()], texts[0], texts[1], texts[2]])
    }

    /// Those of the last visit, if the same body at the job's target would give the same record again.
    pub(crate) fn still_valid<'j>(&self, job: &'j Job, mode: Render) -> Option<&'j Validators> {
        let earlier = &job.stamp.earlier.as_ref()?.validators;
        (earlier.rules == Some(self.rules_for(job, mode))).then_some(earlier)
    }

    pub(crate) async fn validators(&self, page: Fetched<'_>, mode: Render) -> Result<Validators, Stop> {
        let Fetched { job, response, rendering, .. } = page;
        // What the server says of a shell is not about what its scripts show.
        let header =
            |name| response.header(name).filter(|value| value.len() <= LONGEST_VALIDATOR && rendering.is_none());
        let (etag, last_modified) = (header("etag").map(String::from), header("last-modified").map(String::from));
        if let Some(earlier) = self.still_valid(job, mode).filter(|_| response.status == 304).cloned() {
            return Ok(earlier);
        }
        let is_large = response.body.len() > SMALL_BYTES;
        let mut hash = cpu::run_if(is_large, || body_hash(&response.body)).await.map_err(FetchError::spool)?;
        if let Some(captured) = rendering.and_then(|rendering| rendering.captured.as_ref()) {
            hash = Digest::of(&[&hash.0.to_be_bytes(), &serde_json::to_vec(captured).unwrap_or_default()]);
        }
        Ok(Validators { etag, last_modified, hash: Some(hash), rules: Some(self.rules_for(job, mode)) })
    }

    /// The small record of a page that is as it was.
    pub(crate) fn unchanged_record<'a>(&'a self, page: Fetched<'a>) -> Option<Record<'a>> {
        let (earlier, now) = (page.job.stamp.earlier.as_ref()?, page.validators?);
        ((earlier.validators.hash, earlier.validators.rules) == (now.hash, now.rules)).then(|| Record {
            unchanged: true,
            status: Some(page.response.status),
            bytes: page.response.body.len(),
            rendered: page.rendering.is_some(),
            revisit: Revisit { validators: now.clone(), items: Some(earlier.items), ..of_job(page.job) },
            ..self.bare_record(page.job, Outcome::Fetched)
        })
    }
}
