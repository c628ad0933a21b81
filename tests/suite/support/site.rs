//! A site of many hosts on 127.0.x.y, which answers as a test says and logs every request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::RUNTIME;

/// Holds replies back until it is cancelled.
pub(crate) type Latch = CancellationToken;

#[derive(Clone, Debug)]
pub(crate) struct Hit {
    pub at: Instant,
    /// When its reply was about to be sent.
    pub ended: Option<Instant>,
    pub host: usize,
    pub port: u16,
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    /// 1 for the first request of this path on this host.
    pub nth: usize,
}

impl Hit {
    /// The number that the path ends in.
    pub(crate) fn number(&self) -> usize {
        self.path.rsplit('/').next().unwrap().parse().unwrap_or(0)
    }

    pub(crate) fn url(&self, host: usize, path: impl std::fmt::Display) -> String {
        format!("http://{}:{}{path}", Site::address(host), self.port)
    }
}

#[derive(Default)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    pub delay: Duration,
    pub latch: Option<Latch>,
    /// Promises more than it sends, and hangs up.
    pub cut: bool,
    /// Sends one byte a second, for ever.
    pub drip: bool,
}

impl Reply {
    pub(crate) fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub(crate) fn of(kind: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }.header("Content-Type", kind)
    }

    pub(crate) fn html(body: impl Into<Vec<u8>>) -> Self {
        Self::of("text/html", body)
    }

    pub(crate) fn page() -> Self {
        Self::html("<title>A page</title>")
    }

    pub(crate) fn links(targets: impl IntoIterator<Item = impl std::fmt::Display>) -> Self {
        Self::html(targets.into_iter().map(|target| format!("<a href=\"{target}\">link</a>")).collect::<String>())
    }

    pub(crate) fn redirect(target: impl ToString) -> Self {
        Self::status(302).header("Location", target)
    }

    pub(crate) fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub(crate) fn after(self, seconds: f64) -> Self {
        Self { delay: Duration::from_secs_f64(seconds), ..self }
    }

    pub(crate) fn held_by(self, latch: &Latch) -> Self {
        Self { latch: Some(latch.clone()), ..self }
    }
}

#[derive(Default)]
struct Log {
    hits: Vec<Hit>,
    counts: HashMap<(usize, String), usize>,
    pages: usize,
}

type Answer = dyn Fn(&Hit) -> Reply + Send + Sync;

pub(crate) struct Site {
    pub port: u16,
    hosts: usize,
    log: Arc<Mutex<Log>>,
    _stop: DropGuard,
}

impl Site {
    /// A site with no robots.txt.
    pub(crate) fn new(hosts: usize, answer: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Self {
        Self::with_robots(hosts, move |hit| if hit.path == "/robots.txt" { Reply::status(404) } else { answer(hit) })
    }

    pub(crate) fn plain(hosts: usize) -> Self {
        Self::new(hosts, |_| Reply::page())
    }

    pub(crate) fn with_robots(hosts: usize, answer: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Self {
        Self::at(super::free_port(), hosts, answer)
    }

    pub(crate) fn at(port: u16, hosts: usize, answer: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Self {
        let (log, stop) = (Arc::<Mutex<Log>>::default(), CancellationToken::new());
        let answer: Arc<Answer> = Arc::new(answer);
        for host in 0..hosts {
            let listener = RUNTIME.block_on(TcpListener::bind((Self::address(host), port))).unwrap();
            let (log, answer, each) = (log.clone(), answer.clone(), stop.clone());
            RUNTIME.spawn(stop.clone().run_until_cancelled_owned(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(each.clone().run_until_cancelled_owned(serve(
                        stream,
                        host,
                        port,
                        log.clone(),
                        answer.clone(),
                    )));
                }
            }));
        }
        Self { port, hosts, log, _stop: stop.drop_guard() }
    }

    /// Host 0 is 127.0.0.1.
    pub(crate) fn address(host: usize) -> String {
        format!("127.0.{}.{}", host / 250, host % 250 + 1)
    }

    pub(crate) fn url(&self, host: usize, path: impl std::fmt::Display) -> String {
        format!("http://{}:{}{path}", Self::address(host), self.port)
    }

    /// `/0`, `/1` and so on, spread over all hosts.
    pub(crate) fn urls(&self, count: usize) -> Vec<String> {
        (0..count).map(|number| self.url(number % self.hosts, format!("/{number}"))).collect()
    }

    pub(crate) fn hits(&self) -> Vec<Hit> {
        self.log.lock().unwrap().hits.clone()
    }

    /// The requests for anything but robots.txt.
    pub(crate) fn pages(&self) -> Vec<Hit> {
        self.hits().into_iter().filter(|hit| hit.path != "/robots.txt").collect()
    }

    pub(crate) fn paths(&self) -> Vec<String> {
        self.pages().into_iter().map(|hit| hit.path).collect()
    }

    pub(crate) fn page_count(&self) -> usize {
        self.log.lock().unwrap().pages
    }

    #[track_caller]
    pub(crate) fn await_pages(&self, count: usize) {
        super::until(&format!("the site has had {count} requests"), || self.page_count() >= count);
    }

    /// Asserts that the site has served `count` pages, and none of them twice.
    #[track_caller]
    pub(crate) fn saw_each_once(&self, count: usize) {
        let pages = self.pages();
        assert_eq!((pages.len(), pages.iter().find(|hit| hit.nth > 1).map(|hit| &hit.path)), (count, None));
    }
}

/// What is not UTF-8 gets a character for each byte.
fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| encoding_rs::mem::decode_latin1(error.as_bytes()).into_owned())
}

async fn serve(stream: TcpStream, host: usize, port: u16, log: Arc<Mutex<Log>>, answer: Arc<Answer>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = Vec::new();
        while stream.read_until(b'\n', &mut head).await.ok()? > 2 {}
        let head = text(head);
        let (at, mut words) = (Instant::now(), head.split(' '));
        let (method, path) = (words.next()?.to_owned(), words.next()?.to_owned());
        let headers = head.lines().skip(1).filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await.ok()?;
        body.truncate(4000);
        let mut hit = Hit { at, ended: None, host, port, method, path, headers, body: text(body), nth: 0 };
        let index = {
            let mut log = log.lock().unwrap();
            hit.nth = *log.counts.entry((host, hit.path.clone())).and_modify(|count| *count += 1).or_insert(1);
            log.pages += usize::from(hit.path != "/robots.txt");
            log.hits.push(hit.clone());
            log.hits.len() - 1
        };
        let reply = answer(&hit);
        if let Some(latch) = &reply.latch {
            latch.cancelled().await;
        }
        if !reply.delay.is_zero() {
            tokio::time::sleep(reply.delay).await;
        }
        log.lock().unwrap().hits[index].ended = Some(Instant::now());
        let length = reply.body.len() + if reply.cut || reply.drip { 100_000 } else { 0 };
        let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 {} Test\r\n{headers}Content-Length: {length}\r\n\r\n", reply.status);
        stream.write_all(&[head.as_bytes(), &reply.body].concat()).await.ok().filter(|()| !reply.cut)?;
        if reply.drip {
            loop {
                stream.write_all(b".").await.ok()?;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
