//! The one way from a record back to the task that it came from.

use leveret_common::fingerprint::Fingerprint;
use leveret_common::revisit::Revisit;
use leveret_common::task::{Run, Stamp, Task, Token, host_of};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::Url;

/// What a record keeps of its task.
#[derive(Serialize, Deserialize)]
pub struct RecordedTask {
    pub url: String,
    parent: Option<String>,
    #[serde(default)]
    pub depth: u32,
    #[serde(default)]
    pub label: String,
    meta: Option<Box<RawValue>>,
    #[serde(default)]
    pub revisit: Revisit,
}

impl RecordedTask {
    /// The task as far as the record has it, which is enough to read its page again.
    pub fn into_task(self, id: Fingerprint, run: Run) -> Option<(Task, Url)> {
        let Self { url, parent, depth, label, meta, revisit } = self;
        let task = Task {
            label,
            meta: meta.filter(|meta| meta.get() != "{}"),
            render: revisit.render,
            options: revisit.options.clone(),
            ..Task::new(url)
        };
        let url = task.check().ok()?;
        // Records of version 1 may lack the seed's host, and the parent's is the nearest to that.
        let of_parent =
            || Some(host_of(&Url::parse(parent.as_ref()?).ok()?).to_owned()).filter(|host| host != host_of(&url));
        let scope = if revisit == Revisit::default() { of_parent() } else { revisit.scope };
        let stamp = Stamp { depth, parent, scope, named: revisit.named, ..Stamp::new(id, run, Token::random()) };
        Some((Task { stamp: Some(stamp), ..task }, url))
    }

    /// The very same request, or none. `ignored` are the parameters that a fingerprint leaves out.
    pub fn repeat(self, id: Fingerprint, ignored: &[String]) -> Option<(Task, Url)> {
        let (task, url) = (!self.revisit.unrepeatable).then(|| self.into_task(id, Run::default()))??;
        (task.fingerprint(&url, ignored) == id).then_some((task, url))
    }
}
