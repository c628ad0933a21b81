//! A real Redis for one test of the scripts.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio::runtime::Runtime;

use super::Store;

pub(super) struct TestRedis {
    pub store: Store,
    pub runtime: Runtime,
    server: Child,
}

impl TestRedis {
    pub(super) fn start() -> Self {
        loop {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
            let (mut command, password) = (Command::new("redis-server"), crate::unique_name());
            command.args(["--bind", "127.0.0.1", "--port", &port, "--requirepass", &password, "--save", ""]);
            let store = Store::new(&format!("redis://:{password}@127.0.0.1:{port}"), "", Default::default()).unwrap();
            let mut redis = Self {
                store,
                runtime: Runtime::new().unwrap(),
                server: command.stdout(Stdio::null()).spawn().unwrap(),
            };
            // It ends at once if another program has taken the port meanwhile.
            while redis.server.try_wait().unwrap().is_none() {
                if redis.runtime.block_on(redis.store.ping()).is_ok() {
                    return redis;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

impl Drop for TestRedis {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}
