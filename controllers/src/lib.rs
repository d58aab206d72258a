//! One controller for each kind: observe, plan, execute, report.

mod abandon;
mod absence;
mod azure_json;
mod capi;
mod capz;
mod cluster;
mod credentials_hold;
mod identity;
mod machine;
mod machine_template;
mod metrics;
mod node_profile;
mod pool;
mod pool_machine;
pub mod preview;
mod recent;
mod region;
mod reservations;
mod roles;
mod rollouts;
mod runtime;
mod scope;
mod subnets;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use capvmss_services::Azure;
use futures::future::{join, join5};
pub use runtime::lease::LeaseGuard;
use runtime::manager::Manager;
pub use runtime::manager::Options;
pub use runtime::turn::keeping_turn;
use runtime::worker::run_workers;

/// All controllers, with their caches.
pub struct Controllers {
    manager: Arc<Manager>,
    is_running: AtomicBool,
}

impl Controllers {
    /// Nothing is read or written before [`Self::run`].
    pub fn new(client: kube::Client, azure: Azure, options: Options) -> Self {
        Self { manager: Arc::new(Manager::new(client, azure, options)), is_running: AtomicBool::new(false) }
    }

    /// The controllers work only while this is valid.
    pub fn lease_guard(&self) -> &LeaseGuard {
        &self.manager.lease
    }

    /// Runs until the future is dropped. `on_ready` is called once the caches are filled.
    pub async fn run(&self, on_ready: impl FnOnce()) {
        let manager = &self.manager;
        let work = async {
            manager.synced().await;
            self.is_running.store(true, Ordering::Relaxed);
            on_ready();
            join5(
                run_workers::<cluster::ClusterController>(manager),
                run_workers::<machine::MachineController>(manager),
                run_workers::<machine_template::TemplateController>(manager),
                run_workers::<pool::PoolController>(manager),
                pool_machine::finalize_orphans(manager),
            )
            .await;
        };
        manager.lease.guard(join(manager.watch(), work)).await;
    }

    /// Lets the passes that are under way end, so that their resume tokens are saved. No further pass starts.
    pub async fn finish(&self) {
        let _no_pass_runs = self.manager.passes.write().await;
        self.manager.lease.revoke();
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> prometheus::Result<String> {
        metrics::render(&self.manager, self.is_running.load(Ordering::Relaxed) && self.lease_guard().is_valid())
    }
}
