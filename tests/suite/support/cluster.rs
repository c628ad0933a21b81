//! A Redis Cluster of three shards, each with a replica.

use super::*;

pub(crate) struct Cluster {
    nodes: Vec<(u16, Option<Process>)>,
}

fn ask<T: redis::FromRedisValue>(port: u16, command: &[&str]) -> redis::RedisResult<T> {
    redis::cmd(command[0]).arg(&command[1..]).query(&mut redis::Client::open(Cluster::url(port))?.get_connection()?)
}

fn start_node(rig: &Rig, port: u16) -> Process {
    let node = Process::spawn(&mut rig.program("redis-server", &format!("{port}.conf")));
    await_port(port);
    node
}

impl Cluster {
    pub(crate) fn start(rig: &Rig) -> Self {
        let nodes = [(); 6].map(|()| {
            let (port, bus) = (free_port(), free_port());
            let settings = format!(
                "bind 127.0.0.1\nport {port}\ncluster-enabled yes\ncluster-port {bus}\ncluster-config-file {port}.nodes\n\
                 cluster-node-timeout 3000\ncluster-replica-validity-factor 0\nsave \"\"\ndbfilename {port}.rdb\n\
                 requirepass pw\nmasterauth pw\nrepl-diskless-sync-delay 0\nrepl-ping-replica-period 1"
            );
            rig.write(&format!("{port}.conf"), settings);
            (port, Some(start_node(rig, port)))
        });
        let places = nodes.each_ref().map(|(port, _)| format!("127.0.0.1:{port}")).join(" ");
        let create = format!("-a pw --cluster create {places} --cluster-replicas 1 --cluster-yes");
        Process::spawn(&mut rig.program("redis-cli", &create)).wait().expect(0);
        let cluster = Self { nodes: nodes.into() };
        cluster.await_whole();
        cluster
    }

    pub(crate) fn url(port: u16) -> String {
        format!("redis://:pw@127.0.0.1:{port}")
    }

    fn await_whole(&self) {
        let says = |port: u16, command: &[&str], words: &[&str]| {
            ask::<String>(port, command).is_ok_and(|text| words.iter().any(|word| text.contains(word)))
        };
        until("every shard has a master and a replica", || {
            self.nodes.iter().all(|(port, _)| {
                let slaves = ask::<String>(*port, &["CLUSTER", "NODES"]).map_or(0, |all| all.matches("slave").count());
                slaves == 3
                    && says(*port, &["CLUSTER", "INFO"], &["cluster_state:ok"])
                    && says(*port, &["INFO", "replication"], &["master_link_status:up", "state=online"])
            })
        });
    }

    /// The port of the node that has `key`.
    pub(crate) fn master_of(&self, key: &str) -> u16 {
        let mut found = None;
        until("a node serves the key", || {
            found = self.nodes.iter().map(|(port, _)| *port).find(|port| ask::<()>(*port, &["EXISTS", key]).is_ok());
            found.is_some()
        });
        found.unwrap()
    }

    /// Kills the master of `key`, and starts it again once its replica has taken over.
    pub(crate) fn fail_over(&mut self, rig: &Rig, key: &str) {
        let port = self.master_of(key);
        let index = self.nodes.iter().position(|node| node.0 == port).unwrap();
        self.nodes[index].1 = None;
        self.master_of(key);
        self.nodes[index].1 = Some(start_node(rig, port));
        self.await_whole();
    }
}
