//! What the planner is told, and what it answers.

use capvmss_api::DeletePolicy;
use jiff::Timestamp;

/// What the user wants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// `None` holds the pool at its present size.
    pub replicas: Option<u32>,
    pub max_surge: u32,
    pub max_unavailable: u32,
    pub delete_policy: DeletePolicy,
    /// The revision that instances should have. `None` while no instance can be made, as when the spec is refused.
    pub revision: Option<String>,
    /// The pool is being deleted.
    pub deleting: bool,
}

/// What exists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    /// `None` only if Azure answered 404.
    pub set: Option<ScaleSet>,
    /// A complete listing, taken after the set was read.
    pub instances: Vec<Instance>,
    pub pool_machines: Vec<PoolMachine>,
    /// One of our writes to the set is still running.
    pub writing: bool,
    /// One of our instance deletes is still running.
    pub deleting_instances: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScaleSet {
    pub capacity: u32,
    /// The revision of its model. `None` if the set has not been adopted yet.
    pub revision: Option<String>,
    /// Since when Azure has reported an operation on the set.
    pub busy_since: Option<Timestamp>,
    /// Since when this capacity has been above the number of instances listed.
    pub short_since: Option<Timestamp>,
    /// The set lacks a wanted tag or zone, or the like, which no instance is replaced for.
    pub needs_update_in_place: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    /// Azure reuses these.
    pub id: String,
    /// Unique for all time. Empty if Azure has not given it yet.
    pub vm_id: String,
    pub zone: Option<String>,
    pub created: Timestamp,
    pub state: InstanceState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum InstanceState {
    Creating,
    #[default]
    Running,
    /// Failed, stopped or deallocated.
    Down,
    Deleting {
        since: Timestamp,
    },
}

/// An AzureMachinePoolMachine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolMachine {
    pub instance_id: String,
    /// `None` if the Go provider made the object.
    pub stamp: Option<Stamp>,
    pub deleting: bool,
    /// `None` until Cluster API has made it.
    pub machine: Option<Machine>,
}

/// Which VM a pool machine stands for, and what that VM was made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamp {
    pub vm_id: String,
    pub revision: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub node: NodeHealth,
    /// Cluster API knows its Node, and so will drain it. A move wipes this until the workload cluster is reached.
    pub has_node: bool,
    pub phase: MachinePhase,
    /// It has the `delete-machine` annotation.
    pub marked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeHealth {
    Ready,
    /// Cluster API looked, and found no Node or an unready one.
    NotReady,
    /// Cluster API could not look, which is no evidence of ill health.
    #[default]
    Unknown,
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

/// Instances, their pool machines and their Machines are all named by instance ID.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    CreateSet {
        capacity: u32,
    },
    /// Write the wanted model, and leave the capacity alone.
    UpdateModel,
    /// Change what [`ScaleSet::needs_update_in_place`] stands for, or adopt the set.
    UpdateInPlace,
    /// Raise the capacity, with the newest join data.
    Grow {
        capacity: u32,
    },
    DeleteInstances {
        ids: Vec<String>,
    },
    DeleteSet,
    /// Create the pool machine, or stamp the one that exists.
    Track {
        id: String,
        stamp: Stamp,
    },
    /// Cluster API then drains the Node and deletes the pool machine.
    DeleteMachine {
        id: String,
    },
    /// Delete the pool machine if need be, and remove its finalizer.
    Release {
        id: String,
    },
}

impl Action {
    pub fn writes_to_azure(&self) -> bool {
        !matches!(self, Self::Track { .. } | Self::DeleteMachine { .. } | Self::Release { .. })
    }

    /// Whether it may be done only on a read of Azure that was taken just now.
    pub fn needs_fresh_azure(&self) -> bool {
        self.writes_to_azure() || matches!(self, Self::DeleteMachine { .. })
    }

    /// Whether it may be done only on reads of Kubernetes that bypass any cache.
    pub fn needs_fresh_kubernetes(&self) -> bool {
        !matches!(self, Self::Track { .. })
    }
}

/// A reason why the pool is not settled.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Azure is working on the set.
    SetBusy,
    /// A write has failed, and the controller is backing off before it repeats it.
    Retry,
    /// The pool lacks this many instances of its revision.
    Missing {
        count: u32,
    },
    /// The set's capacity is above its listing, and a lower one could make Azure remove instances of its choice.
    CapacityUnclear {
        capacity: u32,
        listed: u32,
    },
    Outdated {
        count: u32,
    },
    /// Removing these would leave fewer than `floor` Nodes known to be available.
    Availability {
        ids: Vec<String>,
        floor: u32,
    },
    Draining {
        ids: Vec<String>,
    },
    InstancesDeleting {
        ids: Vec<String>,
    },
    /// Cluster API has not made these Machines yet.
    Machines {
        ids: Vec<String>,
    },
    /// These instances do not run, or their Nodes are not known to be ready.
    Nodes {
        ids: Vec<String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// In order, with at most one that writes to Azure. After a failure the rest must be dropped.
    pub actions: Vec<Action>,
    /// The most telling first.
    pub waits: Vec<Wait>,
}

impl Plan {
    pub fn is_settled(&self) -> bool {
        self.actions.is_empty() && self.waits.is_empty()
    }
}
