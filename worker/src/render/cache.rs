//! The scripts, styles and pictures that many pages share. Each is fetched once, however many tabs want it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_browser::Answer;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

const BYTES: u64 = 64 * 1024 * 1024;
/// A site that changes its scripts under the same names is seen to within this time.
const TIME: Duration = Duration::from_secs(600);

type CachedAnswer = (Arc<Answer>, Instant);

#[derive(Clone)]
struct BySize;

impl Weighter<String, CachedAnswer> for BySize {
    fn weight(&self, key: &String, (answer, _): &CachedAnswer) -> u64 {
        (1024 + key.len() + answer.body.len()) as u64
    }
}

pub(super) struct CodeCache(Cache<String, CachedAnswer, BySize>);

impl CodeCache {
    pub(super) fn new() -> Self {
        let options =
            quick_cache::OptionsBuilder::new().shards(1).estimated_items_capacity(1000).weight_capacity(BYTES).build();
        Self(Cache::with_options(
            options.expect("both capacities are set"),
            BySize,
            Default::default(),
            Default::default(),
        ))
    }

    pub(super) async fn get<E>(
        &self,
        key: &str,
        fetch: impl Future<Output = Result<Answer, E>>,
    ) -> Result<Arc<Answer>, E> {
        self.0.remove_if(key, |(_, since)| since.elapsed() > TIME);
        let place = match self.0.get_value_or_guard_async(key).await {
            Ok((answer, _)) => return Ok(answer),
            Err(place) => place,
        };
        let answer = fetch.await?;
        let is_personal = |(name, value): &(String, String)| name == "cache-control" && value.contains("no-store");
        if answer.status == 200 && !answer.headers.iter().any(is_personal) {
            let is_kept =
                |name: &str| !["set-cookie", "cache-control", "expires", "pragma", "date", "age"].contains(&name);
            let mut headers: Vec<_> = answer.headers.iter().filter(|(name, _)| is_kept(name)).cloned().collect();
            // A tab then keeps it too, compiled.
            headers.push(("cache-control".to_owned(), "max-age=60".to_owned()));
            let _ = place.insert((Answer { headers, body: answer.body.clone(), ..answer }.into(), Instant::now()));
        }
        Ok(answer.into())
    }
}
