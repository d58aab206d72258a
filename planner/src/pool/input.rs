//! What the planner is told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use capvmss_api::Placement;
use capvmss_api::azure::{Differences, Error, Operation};
use capvmss_api::launch::{Launch, Stage};
use capvmss_api::market::{Quota, Reservation};
use jiff::Timestamp;

use super::{History, Spec};
use crate::placement::{EligibleOfferings, UnavailableOfferings};

/// All that a plan is made from, beside the [`super::Memory`].
#[derive(Clone, Debug, Default)]
pub struct Input {
    pub now: Timestamp,
    /// For random choices. It is the same in each pass of one pool.
    pub seed: u64,
    pub spec: Spec,
    /// Why the stated spec is refused, if the template is that of the last accepted one: a reason and a message.
    pub refusal: Option<(String, String)>,
    pub objects: Objects,
    pub has_finalizer: bool,
    pub history: History,
    /// A hash of the role and scopes that the set's identity is to have. `None` unless that is to be system-assigned.
    pub role: Option<String>,
    /// The record names role assignments that we have made.
    pub has_recorded_roles: bool,
    /// How the scale set, as it was last read, differs from the spec.
    pub differences: Differences,
    /// The hash of the present bootstrap data, if that can be read.
    pub bootstrap_hash: Option<String>,
    /// The field manager that last wrote the MachinePool's replicas. It is read only with fresh owners.
    pub replicas_writer: Option<String>,
    /// The operations on the scale set for which the pool holds a resume token.
    pub operations: Vec<Operation>,
    /// `None` unless the spec has passed its checks.
    pub offerings: Option<Arc<EligibleOfferings>>,
    /// What Azure has refused any pool of the subscription and location.
    pub unavailable: UnavailableOfferings,
    /// `None` unless the quota, and the reservations if there are any, have been read recently.
    pub quota: Option<Quota>,
    /// Those of the spec's capacity reservation group.
    pub reservations: Option<Result<Vec<Reservation>, Error>>,
    /// The resources with the pool's owner tag. `None` unless they have been listed in this pass.
    pub owned: Option<Result<Vec<OwnedResource>, Error>>,
    /// How many instances the request budget lets us work on now.
    pub spare_steps: usize,
}

impl Input {
    pub fn placement(&self) -> Option<&Placement> {
        self.offerings.as_ref()?.placement.as_ref()
    }

    /// How many of so many instances are to be regular, in a spot pool.
    pub fn regular_among(&self, replicas: u32) -> u32 {
        self.placement().map_or(0, |placement| placement.regular_among(replicas))
    }
}

/// What Kubernetes holds of the pool's instances. All are named by instance ID.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub pool_machines: BTreeMap<String, PoolMachine>,
    /// Machines that have lost their pool machine.
    pub stray_machines: BTreeMap<String, Machine>,
    /// The instances in `providerIDList`.
    pub provider_ids: BTreeSet<String>,
    /// By their names, the MachinePool's Machines that belong to another AzureMachinePool.
    pub other_pools_machines: BTreeMap<String, MachinePhase>,
    /// The pool's status has told Cluster API to follow its `providerIDList`.
    pub is_provisioned: bool,
    /// The pool has reported its scale set before.
    pub set_has_existed: bool,
}

impl Objects {
    pub fn machine(&self, id: &str) -> Option<&Machine> {
        self.pool_machines.get(id).and_then(|it| it.machine.as_ref()).or(self.stray_machines.get(id))
    }
}

/// An AzureMachinePoolMachine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolMachine {
    /// The VM that it stands for. `None` during a launch, and if the Go provider made the object.
    pub vm_id: Option<String>,
    /// What that VM was made from.
    pub revision: Option<String>,
    /// It has the label by which Cluster API finds it.
    pub is_published: bool,
    pub has_deletion_timestamp: bool,
    pub is_paused: bool,
    /// It or its Machine has the `delete-machine` annotation.
    pub is_marked: bool,
    /// Only with placement. The error says why the annotation cannot be read.
    pub launch: Option<Result<Launch, String>>,
    /// It holds a resume token for its VM.
    pub has_vm_operation: bool,
    /// It holds a resume token for any resource.
    pub has_operation: bool,
    /// `None` until Cluster API has made it.
    pub machine: Option<Machine>,
}

impl PoolMachine {
    pub fn launch(&self) -> Option<&Launch> {
        self.launch.as_ref()?.as_ref().ok()
    }

    pub fn stage(&self) -> Option<Stage> {
        self.launch().map(|launch| launch.stage)
    }

    /// A launch that Cluster API has not been shown.
    pub fn is_attempt(&self) -> bool {
        self.launch.is_some() && self.machine.is_none() && !self.is_published
    }

    pub fn may_have_vm(&self) -> bool {
        !self.is_attempt() || self.launch().is_none_or(Launch::has_vm)
    }

    /// The deletion of a paused pool machine goes no further than the drain.
    pub fn is_deleting(&self) -> bool {
        self.has_deletion_timestamp && !self.is_paused
    }

    pub fn is_leaving(&self) -> bool {
        self.machine.as_ref().map_or(self.is_deleting(), |machine| machine.phase != MachinePhase::Live)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub node: NodeHealth,
    /// Its Node reports a lack of disk, memory or process IDs. It carries load all the same.
    pub under_pressure: bool,
    /// The MachinePool has `minReadySeconds` or `readinessGates`, and this Machine has not passed them.
    pub is_soaking: bool,
    /// Its deletion timeouts or its soak are not those of its MachinePool.
    pub lacks_settings: bool,
    /// Empty until it has a Node.
    pub kubelet_version: String,
    /// Cluster API knows its Node, and so will drain it. A move wipes this until the workload cluster is reached.
    pub has_node: bool,
    /// That Node has been deleted. A kubelet does not register again by itself.
    pub node_is_deleted: bool,
    pub phase: MachinePhase,
    /// How far its deletion has come, in Cluster API's words.
    pub deletion_step: Option<String>,
    /// What that step waits for, such as a disruption budget.
    pub deletion_blocker: Option<String>,
    /// It has the annotation that asks for its replacement.
    pub replacement_requested: bool,
    /// A MachineHealthCheck has asked for it to be replaced.
    pub failed_health_check: bool,
    pub is_paused: bool,
    pub skips_remediation: bool,
    /// Its `protect-until` annotation. The error is a text that is no time.
    pub protected_until: Option<Result<Timestamp, String>>,
}

/// From the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeHealth {
    /// Cluster API looked, and found no Node or an unready one.
    NotReady,
    /// Cluster API could not look, which is no evidence of ill health.
    #[default]
    Unknown,
    Ready,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MachinePhase {
    #[default]
    Live,
    /// Deleted, and Cluster API is still running hooks or draining.
    Draining,
    /// Deleted, and Cluster API now waits for the VM to go.
    Drained,
}

/// A VM, or an unattached NIC or disk, that has the pool's owner tag.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedResource {
    /// Its type and name, as in `disks/a`.
    pub id: String,
    pub name: String,
    pub is_vm: bool,
    pub created: Option<Timestamp>,
}
