//! Past one machine: a RabbitMQ cluster, Redis Sentinel and Cluster, TLS and awkward credentials.

use std::process::Command;

use leveret::services::Program;

use crate::support::cluster::Cluster;
use crate::support::*;

/// `command` runs `program` with the environment of the rig's broker, as the node `name`.
fn as_node(rig: &Rig, name: &str, program: &str) -> Command {
    let model = rig.services().rabbitmqctl().unwrap();
    let mut command = Command::new(std::path::Path::new(model.get_program()).with_file_name(program));
    command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(&rig.folder);
    command
        .env("RABBITMQ_NODENAME", format!("{name}@localhost"))
        .env("RABBITMQ_CONFIG_FILE", rig.path(&format!("{name}.conf")));
    command
}

/// Crawls with two workers, and calls `harm` in the middle.
fn crawl_through(rig: &Rig, harm: impl FnOnce()) {
    let site = Site::new(4, |hit| {
        Reply::links([2 * hit.number() + 4, 2 * hit.number() + 5].iter().filter(|link| **link < 3000)).after(0.02)
    });
    rig.seeds(site.urls(4));
    rig.ok("enqueue seeds.txt");
    let workers = [(); 2]
        .map(|()| rig.spawn(&format!("worker {MORTAL} --concurrency 8 --follow --until-done --settle-time 15s")));
    site.await_pages(500);
    harm();
    for worker in workers {
        worker.wait().because("finished").says("is back");
    }
    assert_eq!(rig.ok("export").lines().len(), 3000);
}

#[test]
fn a_cluster_of_three_loses_its_leader_in_mid_crawl() {
    let mut rig = Rig::own();
    let mut urls = vec![url::Url::parse(&rig.endpoints.amqp_url).unwrap(); 3];
    let _nodes = [("second", 1), ("third", 2)].map(|(name, index)| {
        let port = free_port();
        urls[index].set_port(Some(port)).unwrap();
        rig.write(&format!("{name}.conf"), format!("listeners.tcp.1 = 127.0.0.1:{port}\n"));
        let node =
            Process::spawn(as_node(&rig, name, "rabbitmq-server").env("RABBITMQ_DIST_PORT", free_port().to_string()));
        await_port(port);
        for step in ["await_startup", "stop_app", "join_cluster leveret@localhost", "start_app"] {
            Process::spawn(as_node(&rig, name, "rabbitmqctl").args(step.split(' '))).wait().expect(0);
        }
        node
    });
    rig.endpoints.amqp_url = urls.iter().map(url::Url::as_str).collect::<Vec<_>>().join(",");
    rig.ok("enqueue data:,declare --mark-done");
    let queues = rig.rabbitmqctl(&["list_queues", "name", "leader", "members"]);
    let tasks = queues.lines().find(|line| line.starts_with("url_tasks\t")).unwrap();
    assert!(
        tasks.starts_with("url_tasks\tleveret@localhost") && tasks.contains("second") && tasks.contains("third"),
        "{tasks}"
    );
    crawl_through(&rig, || rig.kill(Program::Broker));
}

#[test]
fn sentinel_fails_over_in_mid_crawl() {
    let (mut rig, Some(server)) = (Rig::shared(), tool("redis-server")) else { return };
    let [master, replica, sentinel, absent] = [(); 4].map(|()| free_port());
    rig.endpoints.redis_url = format!("redis://:p%40ss@127.0.0.1:{replica}");
    let start = |port: u16, settings: String, mode: &str| {
        rig.write(&format!("{port}.conf"), format!("bind 127.0.0.1\nport {port}\n{settings}"));
        (Process::spawn(&mut rig.program(&server, &format!("{port}.conf {mode}"))), await_port(port)).0
    };
    let data = "save \"\"\nrequirepass p@ss\nmasterauth p@ss\nrepl-diskless-sync-delay 0\n";
    let first = start(master, data.to_owned(), "");
    let _second = start(replica, format!("{data}replicaof 127.0.0.1 {master}"), "");
    until("the replica is in step", || rig.redis::<String>(&["INFO", "replication"]).contains("master_link_status:up"));
    let watch = format!(
        "sentinel monitor crawl 127.0.0.1 {master} 1\nsentinel auth-pass crawl p@ss\nsentinel down-after-milliseconds crawl 2000"
    );
    let _sentinel = start(sentinel, watch, "--sentinel");
    rig.endpoints.redis_url = format!("redis+sentinel://:p%40ss@127.0.0.1:{absent},127.0.0.1:{sentinel}/crawl");
    crawl_through(&rig, || drop(first));
}

#[test]
fn a_redis_cluster_fails_over_in_mid_crawl_and_has_the_users_keys_on_other_shards() {
    let mut rig = Rig::shared();
    let mut cluster = Cluster::start(&rig);
    let home = cluster.master_of(&rig.key(""));
    let key = (0..).map(|number| format!("urls-{number}")).find(|key| cluster.master_of(key) != home).unwrap();
    rig.endpoints.redis_url = Cluster::url(cluster.master_of(&key));
    crawl_through(&rig, || cluster.fail_over(&rig, &rig.key("")));

    rig.ok(&format!("crawl data:,one --output redis:{key}"));
    assert_eq!(rig.redis::<usize>(&["LLEN", &key]), 1);
    rig.run(&format!("pause --redis-url {}/2", Cluster::url(home))).expect(1).says("only database 0");
    rig.ok("reset --yes");
    rig.endpoints.redis_url = Cluster::url(cluster.master_of(&rig.key("")));
    assert!(rig.redis::<Vec<String>>(&["KEYS", &rig.key("run:*")]).is_empty());
}

#[test]
fn tls_with_client_certificates_a_private_authority_a_virtual_host_and_passwords_that_need_escaping() {
    let (rig, [amqps, rediss]) = (Rig::unstarted(), [(); 2].map(|()| free_port()));
    let Some(()) = tls::certificates(&rig) else { return };
    let [certificate, key, ca] =
        ["server.pem", "server.key", "ca.pem"].map(|name| rig.path(name).display().to_string());
    let mut rig = rig.with_services(
        &format!("listeners.ssl.1 = 127.0.0.1:{amqps}\nssl_options.certfile = {certificate}\nssl_options.keyfile = {key}\nssl_options.cacertfile = {ca}\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true"),
        &format!("tls-port {rediss}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {ca}\nmaxmemory-policy allkeys-lru"),
    );
    let (password, escaped) = ("p@ss/w:rd#?%,", "p%40ss%2Fw%3Ard%23%3F%25,");
    rig.rabbitmqctl(&["add_vhost", "team/a"]);
    rig.rabbitmqctl(&["add_user", "me", password]);
    rig.rabbitmqctl(&["set_permissions", "-p", "team/a", "me", ".*", ".*", ".*"]);
    rig.redis::<()>(&["ACL", "SETUSER", "me", "on", &format!(">{password}"), "~*", "+@all"]);
    rig.endpoints.amqp_url = format!("amqps://me:{escaped}@localhost:{amqps}/team%2Fa");
    rig.endpoints.redis_url = format!("rediss://me:{escaped}@localhost:{rediss}/2");

    rig.run("pause --services-ca ca.pem").expect(1).says("Redis");
    rig.write("leveret.toml", "services_cert = 'server.pem'\nservices_key = 'server.key'");
    rig.ok("crawl data:,safe --services-ca ca.pem").says("Redis evicts keys");
    assert_eq!(rig.ok("export --services-ca ca.pem").json()["body"], "safe");
    rig.run("pause").expect(1).says("Redis").says("--services-ca");
    let plain = rig.restart().redis_url;
    rig.run(&format!("worker --redis-url {plain}")).expect(1).says("RabbitMQ").says("--services-ca");
    let stranger = rig.endpoints.amqp_url.replace("team%2Fa", "other");
    rig.run(&format!("worker --services-ca ca.pem --amqp-url {stranger}")).expect(1).says("virtual host `other`");
}
