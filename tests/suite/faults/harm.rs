//! A crawl of three workers, and the faults that it can be made to suffer.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Instant;

use leveret_common::services::Program;
use rustix::process::Signal;
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::relay::{Harm, Relay};
use crate::support::*;

pub(super) const WORKERS: usize = 3;
pub(super) const PREFETCH: usize = 32;
pub(super) const HOSTS: usize = 8;
/// In the default crawl's slot.
const ON_CLUSTER: &str = "{~}";
/// About this many pages are waiting at any time.
const WIDTH: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillWorker,
    KillProducer,
    KillBroker,
    KillRedis,
    FreezeWorker,
    WipeRedis,
    FillRedis,
    CutConnections,
    SilenceConnections,
    Alarm,
    AlarmByBacklog,
    BreakOutput,
    RestoreRedis,
    RetryFailed,
    ForeignTasks,
    EndSessions,
    KillBrowsers,
    /// On a cluster, in place of the faults that restart Redis.
    FailOver,
}

use Fault::*;

/// Each link carries its own address, and its page gives that back in an item.
const RULES: &str = "[[render]]\nmatch = '/page/.*[27]1$'
    [[extract]]\nfields = { led_by = { meta = 'href' }, is_page = { xpath = 'boolean(/html/body)' } }
    [[follow]]\neach = '//a'\ncarry.href = './@href'";
pub(super) const FAULTS: [Fault; 17] = [
    KillWorker,
    KillProducer,
    KillBroker,
    KillRedis,
    FreezeWorker,
    WipeRedis,
    FillRedis,
    CutConnections,
    SilenceConnections,
    Alarm,
    AlarmByBacklog,
    BreakOutput,
    RestoreRedis,
    RetryFailed,
    ForeignTasks,
    EndSessions,
    KillBrowsers,
];

/// The pages below `end` that a page links to: two further on, and an earlier one. The first page opens the front.
pub(super) fn links(page: usize, end: usize) -> impl Iterator<Item = usize> {
    let front = 1..if page == 0 { WIDTH } else { 1 };
    front.chain([page + WIDTH, page + WIDTH + 1, page * 7 / 8]).filter(move |link| *link < end)
}

/// The site has no end until the faults are over, so that each of them meets a crawl that is under way.
#[derive(Default)]
pub(super) struct Extent {
    pub end: usize,
    is_final: bool,
}

pub(super) fn is_gone(page: usize) -> bool {
    page % 97 == 96
}

/// It answers its first request with a 500.
pub(super) fn is_flaky(page: usize) -> bool {
    page % 53 == 52
}

/// It also links to a page that answers its first request with a 404, and heals.
pub(super) fn links_to_healing(page: usize) -> bool {
    page % 20 == 3
}

/// It also has two links that redirect to one page, which nothing else links to.
pub(super) fn detours(page: usize) -> impl Iterator<Item = String> {
    ["a", "b"].into_iter().filter(move |_| page % 40 == 7).map(move |way| format!("/via/{way}/{page}"))
}

/// The last host is behind a login.
#[derive(Default)]
pub(super) struct Door {
    session: usize,
    /// When requests were sent to the login instead of being served.
    pub turned_away: HashSet<Instant>,
}

impl Door {
    fn answer(&mut self, hit: &Hit) -> Option<Reply> {
        let cookie = format!("session={}", self.session);
        match hit.path.as_str() {
            "/login" if hit.method == "POST" => Some(Reply::page().header("Set-Cookie", cookie)),
            "/login" => Some(Reply::html("<form><input name=password></form>")),
            _ if hit.host != HOSTS - 1 || hit.headers.get("cookie") == Some(&cookie) => None,
            _ => {
                self.turned_away.insert(hit.at);
                Some(Reply::redirect("/login"))
            }
        }
    }
}

pub(super) struct Crawl {
    pub door: Arc<Mutex<Door>>,
    workers: Vec<Process>,
    relays: [Relay; 2],
    pub site: Site,
    pub extent: Arc<Mutex<Extent>>,
    /// The URLs that an `enqueue` has counted, besides the root.
    pub seeds: Vec<String>,
    /// Those that another client has published. The odd ones answer 404.
    pub foreign: Vec<String>,
    /// Each fault, with its start and its end.
    pub suffered: Vec<(Fault, Instant, Instant)>,
    /// When a worker first exited as finished.
    pub finished: Option<Instant>,
    random: fastrand::Rng,
    cluster: Option<Cluster>,
    pub rig: Rig,
}

impl Crawl {
    pub(super) fn start(seed: u64, on_cluster: bool) -> Self {
        let (mut rig, extent) = (Rig::own(), Arc::<Mutex<Extent>>::default());
        let cluster = on_cluster.then(|| Cluster::start(&rig));
        if let Some(cluster) = &cluster {
            rig.endpoints.redis_url = Cluster::url(cluster.master_of(ON_CLUSTER));
        }
        let growing = extent.clone();
        let end = move |page| {
            let mut extent = growing.lock().unwrap();
            if !extent.is_final {
                extent.end = extent.end.max(page + WIDTH + 2);
            }
            extent.end
        };
        let page = move |hit: &Hit| match hit.number() {
            page if hit.path.starts_with("/via/") => Reply::redirect(format!("/target/{page}")),
            _ if hit.path.starts_with("/target/") => Reply::page().after(0.3),
            _ if hit.path.starts_with("/healing/") && hit.nth == 1 => Reply::status(404),
            page if hit.path.starts_with("/foreign/") => Reply::status([200, 404][page % 2]).after(0.3),
            _ if !hit.path.starts_with("/page/") => Reply::page(),
            page if is_gone(page) => Reply::status(404),
            page if is_flaky(page) && hit.nth == 1 => Reply::status(500),
            page => {
                let pages = links(page, end(page)).map(|link| hit.url(link % HOSTS, format!("/page/{link}")));
                let mut reply = Reply::links(
                    pages.chain(detours(page)).chain(links_to_healing(page).then(|| format!("/healing/{page}"))),
                );
                if page % 50 == 21 {
                    reply.body = [b"<body><script>document.write('", &reply.body[..], b"')</script>"].concat();
                }
                reply.after(0.1)
            }
        };
        let door = Arc::<Mutex<Door>>::default();
        let guarded = door.clone();
        let site = Site::new(HOSTS, move |hit| guarded.lock().unwrap().answer(hit).unwrap_or_else(|| page(hit)));
        let login = format!(
            "[hosts.'{}'.login]\nurl = '{}'\nfields.password = 'x'",
            Site::address(HOSTS - 1),
            site.url(HOSTS - 1, "/login")
        );
        rig.write(
            "leveret.toml",
            format!("{login}\n{RULES}\nmatch = '/page/|/healing/|/via/'\ndomains = [")
                + &(0..HOSTS).map(|host| format!("\"{}\",", Site::address(host))).collect::<String>()
                + "]",
        );
        rig.ok(&format!("enqueue {}", site.url(0, "/page/0")));
        rig.save_redis();
        let relays = [&rig.endpoints.amqp_url, &rig.endpoints.redis_url].map(|url| Relay::to(url));
        let random = fastrand::Rng::with_seed(seed);
        let mut crawl = Self {
            workers: Vec::new(),
            relays,
            door,
            site,
            extent,
            seeds: Vec::new(),
            foreign: Vec::new(),
            suffered: Vec::new(),
            finished: None,
            random,
            cluster,
            rig,
        };
        (0..WORKERS).for_each(|_| crawl.add_worker(12));
        crawl
    }

    fn add_worker(&mut self, host_rate: u32) {
        let [amqp, redis] = self.relays.each_ref().map(|relay| &relay.url);
        let worker = self.rig.worker(&format!(
            "{MORTAL} --host-rate {host_rate} --concurrency 16 --prefetch {PREFETCH} --save none --rotate-size 8KB \
             --tabs 1 --max-queued 150 --until-done --settle-time 15s --amqp-url {amqp}?heartbeat=3 --redis-url {redis}"
        ));
        self.workers.push(worker);
    }

    /// Waits until the crawl is under way again, so that each fault meets tasks in flight.
    pub(super) fn suffer(&mut self, fault: Fault) {
        let fault = if self.cluster.is_some() && matches!(fault, KillRedis | RestoreRedis) { FailOver } else { fault };
        let goal = self.site.page_count() + self.random.usize(20..80);
        until("the crawl moves on", || {
            assert!(
                self.workers.iter_mut().all(Process::is_running),
                "a worker ended after {:?}",
                self.suffered.last()
            );
            self.site.page_count() >= goal
        });
        if self.random.usize(..3) == 0 && fault != RestoreRedis {
            self.rig.save_redis();
        }
        let start = Instant::now();
        self.inflict(fault);
        self.suffered.push((fault, start, Instant::now()));
    }

    fn inflict(&mut self, fault: Fault) {
        let (rig, pick, time) = (&self.rig, self.random.usize(..WORKERS), seconds(1.0 + 3.0 * self.random.f64()));
        let watermark = |setting: &str| {
            rig.rabbitmqctl(&["eval", &format!("vm_memory_monitor:set_vm_memory_high_watermark({setting}).")])
        };
        let seeds =
            (0..200).map(|number| self.site.url(number % HOSTS, format!("/seed/{}/{number}", self.suffered.len())));
        match fault {
            KillWorker => {
                self.workers.remove(pick);
                self.add_worker(12);
            }
            KillProducer => {
                let (seeds, mut producer) = (rig.seeds(seeds), rig.spawn("enqueue -"));
                producer.write(&(seeds[..150].join("\n") + "\n"));
                sleep(time / 10);
                drop(producer);
                rig.ok("enqueue seeds.txt");
                self.seeds.extend(seeds);
            }
            KillBroker | KillRedis => {
                rig.kill(if fault == KillBroker { Program::Broker } else { Program::Redis });
                sleep(if fault == KillRedis { time } else { time / 10 });
                rig.restart();
            }
            FailOver => {
                let cluster = self.cluster.as_mut().unwrap();
                cluster.fail_over(rig, ON_CLUSTER);
                self.rig.endpoints.redis_url = Cluster::url(cluster.master_of(ON_CLUSTER));
            }
            FreezeWorker => {
                self.workers[pick].signal(Signal::STOP);
                sleep(seconds(4.0) + time);
                self.workers[pick].signal(Signal::CONT);
            }
            WipeRedis => rig.redis(&["FLUSHALL"]),
            EndSessions => self.door.lock().unwrap().session += 1,
            KillBrowsers => self.workers.iter().for_each(|worker| worker.kill_children("chromium")),
            RestoreRedis => rig.restore_redis(),
            RetryFailed => {
                // A later restore then finds the failures, and not their retry.
                rig.save_redis();
                rig.ok("failed retry --all");
            }
            ForeignTasks => {
                let urls: Vec<_> = seeds.take(40).map(|url| url.replace("/seed/", "/foreign/")).collect();
                amqp::publish(rig, "url_tasks.p5", &urls);
                self.foreign.extend(urls);
                sleep(time / 5);
                self.relays[0].harm(Harm::Cut);
            }
            FillRedis => {
                rig.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(time);
                rig.redis(&["CONFIG", "SET", "maxmemory", "0"])
            }
            CutConnections | SilenceConnections => {
                self.relays[self.random.usize(..2)].harm(if fault == CutConnections {
                    Harm::Cut
                } else {
                    Harm::Silence
                });
                sleep(if fault == CutConnections { time / 4 } else { seconds(7.0) });
            }
            Alarm => {
                watermark("0.00001");
                sleep(time);
                watermark("0.4");
            }
            AlarmByBacklog => {
                // The limit is just above what the broker uses, and heavy tasks come in until it blocks them.
                watermark("{absolute, vm_memory_monitor:get_process_memory() + 5000000}");
                let (seeds, body) = (seeds.collect::<Vec<_>>(), "x".repeat(100_000));
                let blocked = (0..20).find_map(|batch| {
                    let urls: Vec<_> = seeds.iter().map(|url| format!("{url}/{batch}")).collect();
                    rig.seeds(urls.iter().map(|url| json!({ "url": url, "method": "POST", "body": body }).to_string()));
                    self.seeds.extend(urls);
                    let mut producer = rig.spawn("enqueue seeds.txt");
                    until("the alarm is on, or the batch is in", || {
                        producer.log().contains("blocking") || !producer.is_running()
                    });
                    if producer.log().contains("blocking") {
                        return Some(producer);
                    }
                    producer.wait().expect(0);
                    None
                });
                let producer = blocked.expect("the backlog raises an alarm");
                sleep(seconds(2.0) + time);
                watermark("0.4");
                producer.wait().expect(0);
            }
            BreakOutput => {
                // A file takes the folder's place. A worker may make the folder again first, which is then moved too.
                let mut moved = Vec::new();
                while moved.is_empty() || std::fs::write(rig.path("results"), "").is_err() {
                    moved.push(rig.path(&format!("moved-{}-{}", self.suffered.len(), moved.len())));
                    std::fs::rename(rig.path("results"), moved.last().unwrap()).unwrap();
                }
                sleep(seconds(1.0) + time);
                std::fs::remove_file(rig.path("results")).unwrap();
                std::fs::create_dir_all(rig.path("results")).unwrap();
            }
        }
    }

    /// Gives the site an end, lifts the rate limit, and waits until every worker has exited as finished.
    pub(super) fn finish(&mut self) {
        self.extent.lock().unwrap().is_final = true;
        self.add_worker(0);
        until("a worker exits", || !self.workers.iter_mut().all(Process::is_running));
        self.finished = Some(Instant::now());
        for worker in self.workers.drain(..) {
            worker.wait().because("finished");
        }
    }
}
