//! Runs the controllers with no write sent, and tells what they would have done.

mod cluster_api;
mod dry_run;
mod edits;
mod rounds;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use capvmss_api::conditions::Condition;
pub use capvmss_planner::pool::RolloutPreview;
use capvmss_services::Azure;
use capvmss_services::dry_run::{DryRunWrite, DryRunWrites};
use dry_run::DryRunObjects;
pub use dry_run::KubernetesWrite;
pub use edits::cluster_of;

use crate::runtime::manager::{Manager, Options};

pub struct Preview {
    manager: Arc<Manager>,
    objects: Arc<DryRunObjects>,
    writes: Arc<DryRunWrites>,
}

/// A Cluster, by namespace and name.
pub type ClusterName = (String, String);

/// Which objects to run the controllers on, and for how long.
pub struct Extent {
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
    /// `None` for all in those namespaces, and also the objects that belong to none.
    pub clusters: Option<BTreeSet<ClusterName>>,
    /// How long to wait for operations that are really running in Azure.
    pub patience: Duration,
}

pub struct Outcome {
    pub objects: Vec<ObjectOutcome>,
    pub kubernetes_writes: Vec<KubernetesWrite>,
}

#[derive(Default)]
pub struct ObjectOutcome {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub cluster: String,
    /// It or its Cluster is paused. All the rest is about the time after that.
    pub paused: bool,
    pub azure_writes: Vec<DryRunWrite>,
    /// Only for a pool that got as far as a plan.
    pub rollout: Option<RolloutPreview>,
    /// Those that the passes ended with.
    pub conditions: Vec<Condition>,
    /// Why the object has writes to come that the preview could not see.
    pub unfinished: Option<Unfinished>,
    /// The reason and note of each Event.
    pub events: Vec<(String, String)>,
}

#[derive(serde::Serialize)]
pub struct Unfinished {
    pub reason: String,
    pub message: String,
}

impl Preview {
    /// Neither client is handed to a controller as it is.
    pub fn new(client: kube::Client, azure: Azure, options: Options) -> Self {
        let (objects, writes) = (DryRunObjects::new(client), Arc::<DryRunWrites>::default());
        let mut manager = Manager::new(objects.client(), azure.with_dry_run(writes.clone()), options);
        manager.rollouts = Some(Default::default());
        Self { manager: Arc::new(manager), objects, writes }
    }
}
