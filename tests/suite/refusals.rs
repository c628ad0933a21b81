//! Every wait has an end or a voice, within the limits of hosted services too.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::support::*;

#[test]
fn a_missing_temporary_folder_stops_the_worker_and_its_tasks_go_back() {
    let (rig, site) = (Rig::shared(), Site::new(1, |_| Reply::html(vec![b'x'; 2_000_000])));
    rig.seeds(site.urls(5));
    let without_folder = |line: &str| Process::spawn(rig.command(line).env("TMPDIR", "/no/such/folder")).wait();
    without_folder(&format!("crawl seeds.txt {FAST}")).expect(1).says("/no/such/folder").says("set TMPDIR");
    assert!(site.page_count() <= 5);
    without_folder("doctor").expect(1).says("ERROR    the temporary folder");
    rig.ok(&format!("crawl {FAST}"));
    assert_eq!(column(&rig.records(), "attempts"), ["1"; 5]);
}

/// Answers 407 to a `CONNECT` whose line holds `refused`, and tunnels the others.
fn proxy(refused: &'static str) -> u16 {
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let serve = move |mut client: TcpStream| {
        let head: Vec<String> =
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        if head[0].contains(refused) {
            return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n");
        }
        let mut server = TcpStream::connect(head[0].split(' ').nth(1).unwrap())?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        std::io::copy(&mut server, &mut client).map(drop)
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(std::thread::spawn(move || serve(client))))
    });
    port
}

#[test]
fn a_proxy_that_refuses_everything_stops_the_worker_and_one_that_refuses_a_host_fails_only_that() {
    let rig = Rig::shared();
    let Some((_nginx, port)) = tls::nginx(&rig, "location / { return 200 fine; }") else { return };
    rig.seeds(
        ["localhost", "127.0.0.1"]
            .iter()
            .flat_map(|host| (0..4).map(move |page| format!("https://{host}:{port}/{page}"))),
    );
    let crawl =
        |refused| rig.spawn(&format!("crawl seeds.txt {FAST} --ca-file ca.pem --proxy 127.0.0.1:{}", proxy(refused)));
    let all_refused = crawl("CONNECT");
    until("status names the cause", || rig.ok("status").out.contains("answers 407"));
    all_refused.wait().expect(1).says("answers 407 to every request").says("--proxy");
    assert_eq!(rig.audit(""), [8, 0, 0, 8, 0]);

    crawl("127.0.0.1").wait().expect(0);
    assert_eq!(
        (column(&rig.dead_letters(4), "reason"), rig.ok("export").lines().len()),
        (vec!["proxy".to_owned(); 4], 4)
    );
}

#[test]
fn a_hosted_broker_with_its_limits() {
    let mut rig = Rig::unstarted().with_services("max_message_size = 524288", "");
    // RabbitMQ 3.10 does not know this limit, and ignores it.
    rig.rabbitmqctl(&["eval", "application:set_env(rabbit, consumer_max_per_channel, 10)."]);
    rig.rabbitmqctl(&["set_vhost_limits", r#"{"max-queues": 20}"#]);
    rig.run("enqueue data:,1").expect(1).says("allows no more queues").says("needs 31");
    rig.rabbitmqctl(&["set_vhost_limits", r#"{"max-queues": 33, "max-connections": 4}"#]);
    rig.ok("doctor").says("it takes 524,288 bytes").says("A crawl can run, with 1 warning");

    // Two workers need six connections. A record that is too large fails alone.
    let latch = Latch::new();
    let held = latch.clone();
    let site =
        Site::new(
            1,
            move |hit| {
                if hit.number() == 7 { Reply::html(vec![b'x'; 2_000_000]).held_by(&held) } else { Reply::page() }
            },
        );
    rig.seeds(site.urls(50));
    rig.ok("enqueue seeds.txt");
    let worker = format!("worker {FAST} --output amqp --until-done");
    let first = rig.spawn(&worker);
    site.await_pages(50);
    let second = rig.spawn(&worker);
    until("status shows why the second waits", || {
        rig.run("status --json").json()["waiting_for"].to_string().contains("connection limit")
    });
    latch.cancel();
    first.wait().because("finished");
    second.wait().because("finished");
    let letter = &rig.dead_letters(1)[0];
    assert_eq!((&letter["url"], &letter["reason"]), (&json!(site.url(0, "/7")), &json!("too_large")));
    assert!(letter["detail"].as_str().unwrap().contains("max_message_size"), "{letter}");
    assert!(amqp::take_all(&rig, "url_results").len() >= 50);

    // What Redis will never allow ends a worker at once.
    let url = url::Url::parse(&rig.endpoints.redis_url).unwrap();
    rig.redis::<()>(&["ACL", "SETUSER", "reader", "on", ">secret", "~*", "+@read", "+@connection"]);
    rig.redis::<()>(&["ACL", "SETUSER", "other", "on", ">secret", "~other:*", "+@all"]);
    rig.redis::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    rig.run("doctor").expect(1).says("ERROR    Redis's eviction").says("noeviction");
    let (password, port) = (url.password().unwrap(), url.port().unwrap());
    for (user, database, remedy) in [
        (":wrong", 0, "password"),
        ("reader:secret", 0, "its user needs"),
        ("other:secret", 0, "its user needs"),
        (&format!(":{password}"), 99, "database"),
    ] {
        rig.endpoints.redis_url = format!("redis://{user}@127.0.0.1:{port}/{database}");
        rig.run("worker").expect(1).says(remedy);
    }
}

#[test]
fn doctor_names_each_service_that_is_missing() {
    let (rig, port) = (Rig::bare(), free_port());
    rig.write("taken", "");
    let line = format!(
        "doctor --json --amqp-url amqp://127.0.0.1:{port} --redis-url redis://127.0.0.1:{port} --output taken/results"
    );
    let findings = rig.run(&line).expect(1).says("set AMQP_URL").says("--output").json()["findings"].clone();
    assert_eq!(column(findings.as_array().unwrap(), "level"), ["error"; 3]);
}

/// Plays S3 as far as an upload needs. The first part is refused for good, and a whole object takes `delay`.
fn awkward_store(delay: f64) -> Site {
    Site::new(1, move |hit| match (hit.method.as_str(), hit.path.split_once('?').map(|(_, query)| query)) {
        ("POST", Some(query)) if query.starts_with("uploads") => {
            let started = format!(
                "<InitiateMultipartUploadResult><UploadId>id{}</UploadId></InitiateMultipartUploadResult>",
                hit.nth
            );
            Reply::of("text/xml", started)
        }
        ("POST", _) => {
            Reply::of("text/xml", "<CompleteMultipartUploadResult><ETag>e</ETag></CompleteMultipartUploadResult>")
        }
        ("PUT", Some(query)) if query.contains("id1") => Reply::status(400),
        ("PUT", query) => Reply::status(200).header("ETag", "e").after(if query.is_none() { delay } else { 0.0 }),
        _ => Reply::status(204),
    })
}

#[test]
fn a_slow_upload_finishes_and_a_failed_one_is_aborted() {
    let (rig, store) = (Rig::shared(), awkward_store(32.0));
    let site = Site::new(1, |_| Reply::of("application/pdf", vec![b'x'; 6_000_000]));
    let mut crawl = rig
        .command(&format!("crawl {} {FAST} --output s3://bucket/records --files s3://bucket/files", site.url(0, "/")));
    crawl.envs([("AWS_ENDPOINT_URL", &*store.url(0, "")), ("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b")]);
    let mut crawl = Process::spawn(&mut crawl);
    crawl.await_log("cannot store a file");
    until("status says that the output is slow", || rig.ok("status").out.contains("taking long"));
    crawl.wait().expect(0);
    let count = |method: &str, part: &str| {
        store.hits().iter().filter(|hit| hit.method == method && hit.path.contains(part)).count()
    };
    assert_eq!([count("DELETE", "uploadId=id1"), count("POST", "uploadId=id2"), count("PUT", "/records/")], [1, 1, 1]);
}

#[test]
fn a_redis_may_lack_the_command_object_and_a_cluster_a_slot_for_a_while() {
    let (mut rig, site) = (Rig::shared(), Site::plain(40));
    let [port, bus] = [(); 2].map(|()| free_port());
    let line = format!(
        "--port {port} --bind 127.0.0.1 --cluster-enabled yes --cluster-port {bus} --cluster-require-full-coverage no --rename-command OBJECT ''"
    );
    let _redis = Process::spawn(&mut rig.program("redis-server", &line));
    await_port(port);
    rig.endpoints.redis_url = format!("redis://127.0.0.1:{port}");
    rig.redis::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    until("the cluster is up", || rig.redis::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"));
    let slot = rig.redis::<u16>(&["CLUSTER", "KEYSLOT", &rig.key("")]).to_string();
    rig.seeds(site.urls(200));
    let mut worker = rig.worker(&format!("{FAST} --until-done"));
    rig.redis::<()>(&["CLUSTER", "DELSLOTS", &slot]);
    worker.await_log("slot");
    rig.redis::<()>(&["CLUSTER", "ADDSLOTS", &slot]);
    rig.ok("enqueue seeds.txt");
    worker.wait().because("finished");
    site.saw_each_once(200);
}
