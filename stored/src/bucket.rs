//! A place in S3-compatible storage, written `s3://BUCKET/PREFIX`.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The smallest part that S3 takes, and so the least memory that an upload can use.
const PART_BYTES: u64 = 5 * 1024 * 1024;
/// Enough for a batch of 8 MiB at 10 KB a second. With the library's 30 s, a slow upload would start again for ever.
const REQUEST_TIME: &str = "15m";

#[derive(Clone, Debug)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    name: String,
    prefix: Path,
}

impl Bucket {
    /// Takes the keys, the region and the endpoint from the usual `AWS_*` variables.
    pub fn open(url: &str) -> Result<Self> {
        let place = url.strip_prefix("s3://").unwrap_or_default();
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        ensure!(!name.is_empty(), "`{url}` names no bucket; write s3://BUCKET/PREFIX");
        leveret_common::tls::install_crypto();
        let store = AmazonS3Builder::from_env()
            .with_bucket_name(name)
            .with_config(
                AmazonS3ConfigKey::Client(ClientConfigKey::Timeout),
                std::env::var("AWS_TIMEOUT").unwrap_or(REQUEST_TIME.into()),
            )
            .with_allow_http(true)
            .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
            .build()
            .with_context(|| format!("cannot use {url}; check AWS_ENDPOINT_URL, AWS_REGION and the AWS keys"))?;
        let prefix = Path::parse(prefix).with_context(|| format!("`{url}` has a prefix that S3 cannot take"))?;
        Ok(Self { store: Arc::new(store), name: name.to_owned(), prefix })
    }

    fn path(&self, key: &str) -> Result<Path> {
        Ok(self.prefix.parts().chain(Path::parse(key)?.parts()).collect())
    }

    /// The object is stored when this returns.
    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.store.put(&self.path(key)?, bytes.into()).await?;
        Ok(())
    }

    /// Like [`Bucket::put`], holding one part in memory.
    pub async fn upload(&self, key: &str, mut source: impl AsyncRead + Unpin) -> Result<()> {
        let mut next_part = async || {
            let mut part = Vec::new();
            (&mut source).take(PART_BYTES).read_to_end(&mut part).await.map(|_| Bytes::from(part))
        };
        let mut part = next_part().await?;
        if (part.len() as u64) < PART_BYTES {
            return self.put(key, part).await;
        }
        let mut upload = self.store.put_multipart(&self.path(key)?).await?;
        let sent = async {
            while !part.is_empty() {
                upload.put_part(part.into()).await?;
                part = next_part().await?;
            }
            anyhow::Ok(upload.complete().await?)
        };
        let Err(error) = sent.await else { return Ok(()) };
        // The store would keep the parts, and charge for them.
        let _ = upload.abort().await;
        Err(error)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        Ok(self.store.delete(&self.path(key)?).await?)
    }

    /// The keys under the prefix, without it, sorted.
    pub async fn list(&self) -> Result<Vec<String>> {
        let skip = self.prefix.as_ref().len();
        let listing = self.store.list(Some(&self.prefix));
        let key =
            |object: object_store::ObjectMeta| object.location.as_ref()[skip..].trim_start_matches('/').to_owned();
        let mut keys: Vec<String> = listing.map_ok(key).try_collect().await.with_context(|| {
            format!("cannot list {self}; check the bucket's name, AWS_ENDPOINT_URL and the AWS keys")
        })?;
        keys.sort();
        Ok(keys)
    }

    pub async fn get(&self, key: &str) -> Result<impl Stream<Item = std::io::Result<Bytes>> + Send + Unpin + use<>> {
        let object = self.store.get(&self.path(key)?).await.with_context(|| format!("cannot read {self}/{key}"))?;
        Ok(object.into_stream().map_err(std::io::Error::other))
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("s3://{}/{}", self.name, self.prefix).trim_end_matches('/'))
    }
}
