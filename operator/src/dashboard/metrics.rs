//! `/metrics`: the fleet's figures in Prometheus's text format. The numbers are already summed in Redis, so there
//! is nothing here to register or to count.

use leveret_common::store::LATENCY_BOUNDS;

use super::sampler::Sample;

struct Metrics {
    text: String,
    /// A crawl's name needs no escaping.
    crawl: String,
}

impl Metrics {
    /// Each row is what follows the name (a suffix, and labels after a space) and the value.
    fn family(&mut self, name: &str, kind: &str, help: &str, rows: impl IntoIterator<Item = (String, f64)>) {
        self.text += &format!("# HELP leveret_{name} {help}\n# TYPE leveret_{name} {kind}\n");
        for (row, value) in rows {
            let (suffix, label) = row
                .split_once(' ')
                .map_or((row.as_str(), String::new()), |(suffix, label)| (suffix, format!(",{label}")));
            self.text += &format!("leveret_{name}{suffix}{{crawl=\"{}\"{label}}} {value}\n", self.crawl);
        }
    }

    fn one(&mut self, name: &str, kind: &str, help: &str, value: u64) {
        self.family(name, kind, help, [(String::new(), value as f64)]);
    }

    fn by(&mut self, name: &str, kind: &str, help: &str, label: &str, rows: &[(&str, u64)]) {
        self.family(
            name,
            kind,
            help,
            rows.iter().map(|(which, value)| (format!(" {label}=\"{which}\""), *value as f64)),
        );
    }
}

/// With no sample there is only `leveret_up`, since a backlog of zero would scale the fleet down.
pub(super) fn render(crawl: &str, sample: Option<&Sample>) -> String {
    let mut page = Metrics { text: String::new(), crawl: crawl.to_owned() };
    page.one("up", "gauge", "Whether RabbitMQ and Redis answer.", sample.is_some().into());
    let Some(Sample { status, totals, .. }) = sample else { return page.text };
    let total = |name: &str| totals.get(name).copied().unwrap_or(0);

    page.one("backlog", "gauge", "Tasks that have not ended, wherever they are.", status.remaining);
    let places = [("ready", status.ready), ("waiting", status.waiting), ("in_flight", status.in_flight)];
    page.by("tasks", "gauge", "Tasks by state. More workers help only with those that are ready.", "state", &places);
    page.one("dead_letters", "gauge", "What failed_urls holds.", status.failed);
    page.one("workers", "gauge", "Workers that are alive.", status.workers.len() as u64);
    page.one("paused", "gauge", "Whether the crawl is paused.", status.paused.into());
    page.one("finished", "gauge", "Whether the run has finished.", status.finished.into());

    let fallen = status.fallen_fields.len() as u64;
    page.one("fallen_fields", "gauge", "Fields that are filled far less often than in the last run.", fallen);
    let filled = status.tallies.fields.iter().filter(|(_, field)| field.tried > 0).map(|(name, field)| {
        let name = name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        (format!(" field=\"{name}\""), 1.0 - field.empty as f64 / field.tried as f64)
    });
    page.family("field_fill_ratio", "gauge", "The share of this run's items in which a field is filled.", filled);

    let outcomes = ["fetched", "skipped", "failed"].map(|outcome| (outcome, total(outcome)));
    page.by("outcomes_total", "counter", "Tasks that have ended.", "outcome", &outcomes);
    page.one("retries_total", "counter", "Attempts that failed and were put off.", total("retries"));
    page.one("items_total", "counter", "Items that rules and parsers gave.", total("items"));
    page.one("response_bytes_total", "counter", "Bytes of bodies, as they were sent.", total("bytes"));
    let reconnects = ["rabbitmq", "redis"].map(|service| (service, total(&format!("reconnects:{service}"))));
    page.by("reconnects_total", "counter", "Connections that workers lost and opened again.", "service", &reconnects);

    let bounds = LATENCY_BOUNDS.iter().map(|bound| (bound.to_string(), (*bound as f64 / 1000.0).to_string()));
    let (mut rows, mut count) = (Vec::new(), 0.0);
    for (key, bound) in bounds.chain([("inf".to_owned(), "+Inf".to_owned())]) {
        count += total(&format!("latency:{key}")) as f64;
        rows.push((format!("_bucket le=\"{bound}\""), count));
    }
    rows.extend([("_sum".to_owned(), total("latency_us") as f64 / 1e6), ("_count".to_owned(), count)]);
    page.family("request_duration_seconds", "histogram", "From sending a request to its last byte.", rows);
    page.text
}
