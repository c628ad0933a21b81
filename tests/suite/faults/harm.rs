//! A crawl of three workers, and the faults that it can be made to suffer.

use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Instant;

use leveret::services::Program;
use rustix::process::Signal;
use serde_json::json;

use super::reader::Reader;
use super::site::{self, Door, Extent, HOSTS};
use crate::support::cluster::Cluster;
use crate::support::relay::{Harm, Relay};
use crate::support::*;

pub(super) const WORKERS: usize = 3;
pub(super) const PREFETCH: usize = 32;
/// In the default crawl's slot.
const ON_CLUSTER: &str = "{~}";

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
    /// The workers' browsers and Python processes.
    KillChildren,
    /// The run began with a tick that was cut short. Another copy dies as it takes that up, and a third ends it.
    KillBeat,
    /// A worker is replaced by one whose clock is two minutes off.
    SkewClock,
    /// On a cluster, in place of the faults that restart Redis.
    FailOver,
}

use Fault::*;

pub(super) const FAULTS: [Fault; 19] = [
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
    KillChildren,
    KillBeat,
    SkewClock,
];

pub(super) struct Crawl {
    pub reader: Reader,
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
    pub(super) fn start(seed: u64, on_cluster: bool, reader: Reader, with_tick: bool) -> Self {
        let (mut rig, extent) = (Rig::own(), Arc::<Mutex<Extent>>::default());
        let cluster = on_cluster.then(|| Cluster::start(&rig));
        if let Some(cluster) = &cluster {
            rig.endpoints.redis_url = Cluster::url(cluster.master_of(ON_CLUSTER));
        }
        let door = Arc::<Mutex<Door>>::default();
        let site = site::start(extent.clone(), door.clone());
        let seeds: Vec<String> = (0..100)
            .filter(|_| with_tick)
            .map(|number| site.url(number % HOSTS, format!("/seed/ticked/{number}")))
            .collect();
        rig.write("ticked.txt", seeds.join("\n"));
        reader.prepare(&rig, &site, with_tick);
        rig.save_redis();
        let relays = [&rig.endpoints.amqp_url, &rig.endpoints.redis_url].map(|url| Relay::to(url));
        let random = fastrand::Rng::with_seed(seed);
        let mut crawl = Self {
            reader,
            workers: Vec::new(),
            relays,
            door,
            site,
            extent,
            seeds,
            foreign: Vec::new(),
            suffered: Vec::new(),
            finished: None,
            random,
            cluster,
            rig,
        };
        (0..WORKERS).for_each(|_| crawl.add_worker(12, 0));
        crawl
    }

    fn add_worker(&mut self, host_rate: u32, skew: i32) {
        let [amqp, redis] = self.relays.each_ref().map(|relay| &relay.url);
        let worker = self.reader.worker(
            &self.rig,
            &format!(
                "{MORTAL} --host-rate {host_rate} --concurrency 16 --prefetch {PREFETCH} --save none --rotate-size 8KB \
             --tabs 1 --max-queued 150 --settle-time 15s --amqp-url {amqp}?heartbeat=3 --redis-url {redis}"
            ),
            skew,
        );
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
            KillWorker | SkewClock => {
                self.workers.remove(pick);
                let skew = if fault == KillWorker { 0 } else { [120, -120][self.random.usize(..2)] };
                self.add_worker(12, skew);
            }
            KillBeat => {
                let mut dying = Process::spawn(rig.command("beat").env("LEVERET_CRASH_AT", "published"));
                until("it has died, or has nothing to take up", || {
                    !dying.is_running() || dying.log().contains("the next tick")
                });
                rig.spawn("beat").await_log("the next tick");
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
            EndSessions => self.door.lock().unwrap().end_sessions(),
            KillChildren => {
                for worker in &self.workers {
                    ["chromium", "python"].into_iter().for_each(|name| worker.kill_children(name));
                }
            }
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
        self.add_worker(0, 0);
        until("a worker exits", || !self.workers.iter_mut().all(Process::is_running));
        self.finished = Some(Instant::now());
        for worker in self.workers.drain(..) {
            worker.wait().because("finished");
        }
    }
}
