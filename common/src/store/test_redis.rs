//! A real Redis for one test of the scripts.

use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::Store;
use crate::services::{Program, Services};

pub(super) struct TestRedis {
    pub store: Store,
    pub runtime: Runtime,
    services: Services,
    _folder: TempDir,
}

impl TestRedis {
    pub(super) fn start() -> Self {
        let (runtime, folder) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        let services = Services::open(folder.path()).unwrap();
        let url = runtime.block_on(services.start(&[Program::Redis])).unwrap().redis_url;
        Self { store: Store::new(&url, "", Default::default()).unwrap(), runtime, services, _folder: folder }
    }
}

impl Drop for TestRedis {
    fn drop(&mut self) {
        self.runtime.block_on(self.services.kill(Program::Redis)).unwrap();
    }
}
