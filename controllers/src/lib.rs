//! One controller for each kind: observe, plan, execute, report.

mod abandon;
mod azure_json;
mod capi;
mod cluster;
mod context;
mod identity;
mod machine;
mod machine_template;
mod node_profile;
mod pool;
mod recent;
mod region;
mod runtime;
mod scope;

use std::sync::Arc;

use capvmss_services::Azure;
use context::Context;
pub use context::Options;
use futures::future::{join, join4};
use runtime::worker::run_workers;

/// Runs all controllers until the future is dropped. `on_ready` is called once the caches are filled.
pub async fn run(client: kube::Client, azure: Azure, options: Options, on_ready: impl FnOnce()) {
    let context = Arc::new(Context::new(client, azure, options));
    let work = async {
        context.synced().await;
        on_ready();
        join4(
            run_workers::<cluster::ClusterController>(&context),
            run_workers::<machine::MachineController>(&context),
            run_workers::<machine_template::TemplateController>(&context),
            run_workers::<pool::PoolController>(&context),
        )
        .await;
    };
    join(context.watch(), work).await;
}
