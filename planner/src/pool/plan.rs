//! What the planner answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use capvmss_api::Replacing;
use capvmss_api::azure::{Error, Instance};
use capvmss_api::conditions::Condition;
use capvmss_api::launch::Launch;
use capvmss_api::market::Offering;
use jiff::Timestamp;

use super::{
    History, Hold, HourlyCost, Memory, NextReplacement, Outage, OwnedResource, PendingEdit, Reason, UnhealthyReason,
};
use crate::placement::{Candidate, Shortfall, UnavailableOfferings};
use crate::role::RoleChange;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The reads that must be fresh before any step is carried out.
    pub requires: Freshness,
    /// In order. At most one writes to the scale set.
    pub steps: Vec<Step>,
    pub commit: Commit,
    pub history: History,
    /// The refusals that other pools should know of.
    pub unavailable: UnavailableOfferings,
    /// How many instances of which kind the steps ask Azure for. Other pools must not plan with that quota.
    pub reserved: Vec<(Candidate, u32)>,
    /// Why the pool is not settled, the most telling first.
    pub waits: Vec<Wait>,
    /// By instance ID.
    pub next_replacements: BTreeMap<String, NextReplacement>,
    /// The instances that were launched for a return, and have not proved themselves.
    pub trials: BTreeSet<String>,
    /// How many instances are on a fallback. `None` without placement, and while the prices that decide it are fetched.
    pub fallbacks: Option<u32>,
    /// `None` without prices.
    pub cost: Option<HourlyCost>,
    /// The conditions about fallbacks and reserved capacity, by type. `None` removes one.
    pub placement_conditions: Vec<(&'static str, Option<Condition>)>,
    /// Instances that have every edit and restart, and are not on their way out.
    pub up_to_date: u32,
    /// Instances with a ready Node that have soaked, and are not on their way out.
    pub available: u32,
    /// Whether Cluster API may follow `providerIDList`. It then deletes every Node of the MachinePool that is not there.
    pub is_provisioned: bool,
    /// When a grace period, a hold or a block ends.
    pub replan_at: Option<Timestamp>,
    pub memory: Memory,
}

impl Plan {
    /// A routine replacement may be waiting for its time.
    pub fn is_settled(&self) -> bool {
        self.is_at_rest()
            && self.waits.iter().all(|wait| matches!(wait, Wait::Held { reason, .. } if reason.is_routine()))
    }

    /// Whether nothing will happen until a hold ends. The sweep and tries at a return go on beside that.
    pub fn is_at_rest(&self) -> bool {
        self.waits
            .iter()
            .all(|wait| matches!(wait, Wait::Held { .. } | Wait::ScaleInHeld { .. } | Wait::PendingEdit(_)))
            && self.steps.iter().all(|step| self.is_on_the_side(step))
    }

    fn is_on_the_side(&self, step: &Step) -> bool {
        match step {
            Step::Sweep(_) | Step::Event { .. } | Step::TryReturns(_) | Step::UpdateMachine(_) | Step::Role(_) => true,
            Step::UpsertPoolMachine { id, .. }
            | Step::DeleteMachine { id, .. }
            | Step::DeletePoolMachine(id)
            | Step::SaveLaunch { id, .. }
            | Step::Vm { id, .. } => self.trials.contains(id),
            _ => false,
        }
    }
}

/// What is stored on the pool before the first step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Commit {
    #[default]
    Nothing,
    /// The finalizer, and the record as it was before the spec was resolved.
    Finalizer,
    /// The finalizer, and the record with the model's values and the plan's history.
    Record,
}

/// Which of the resources with the pool's owner tag the sweep needs listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SweepScope {
    /// The VMs that are in `providerIDList` may be left out, which saves a call.
    Leftovers,
    All,
}

/// Which reads bypass the caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Freshness {
    /// The scale set and its instances.
    pub azure: bool,
    pub quota: bool,
    pub owned: Option<SweepScope>,
    /// The pool, its MachinePool and its Cluster.
    pub owners: bool,
    /// The pool machines and Machines. The API server may read a whole namespace's to list them.
    pub machines: bool,
}

impl Freshness {
    pub fn and(self, other: Self) -> Self {
        Self {
            azure: self.azure || other.azure,
            quota: self.quota || other.quota,
            owned: self.owned.max(other.owned),
            owners: self.owners || other.owners,
            machines: self.machines || other.machines,
        }
    }
}

/// Instances, their pool machines and their Machines are all named by instance ID.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Set(SetWrite),
    /// Delete again, without a shutdown, drained instances that are stuck deleting.
    ForceDeletes(Vec<String>),
    /// Drop the resume tokens of the set, but for that of its deletion.
    AbandonOperations,
    /// Write the inventory's instances to `providerIDList`.
    UpdateProviderIds,
    /// Create or stamp the pool machine, and show it to Cluster API. `adopts` is for a placed VM that has none.
    UpsertPoolMachine {
        id: String,
        vm_id: String,
        revision: String,
        adopts: Option<Offering>,
    },
    /// Give the Machine the deletion timeouts and the soak of its MachinePool.
    UpdateMachine(String),
    /// Delete the Machine. Cluster API then drains the Node, and deletes the pool machine.
    DeleteMachine {
        id: String,
        reason: Reason,
    },
    /// Annotate the Machine, so that it is replaced.
    RequestReplacement(String),
    /// Delete the pool machine, and remove its finalizer.
    DeletePoolMachine(String),
    /// Write an external autoscaler's choice to the MachinePool.
    SetReplicas(u32),
    /// Create an unpublished pool machine for each offering. A VM is made from that record.
    Launch(Vec<Offering>),
    /// The same for better offerings, each with the ID of the instance that it is to take over from.
    TryReturns(Vec<(Offering, String)>),
    /// Store how far a launch has come, and drop its resume tokens.
    SaveLaunch {
        id: String,
        launch: Launch,
    },
    Vm {
        id: String,
        call: VmCall,
    },
    /// Delete resources that no object accounts for.
    Sweep(Vec<OwnedResource>),
    Role(RoleChange),
    Event {
        is_warning: bool,
        reason: &'static str,
        note: String,
    },
}

impl Step {
    /// The placed instances that it starts, each with the one that it is to take over from.
    pub fn launches(&self) -> Vec<(&Offering, Option<&String>)> {
        match self {
            Self::Launch(offerings) => offerings.iter().map(|offering| (offering, None)).collect(),
            Self::TryReturns(tries) => tries.iter().map(|(offering, id)| (offering, Some(id))).collect(),
            _ => Vec::new(),
        }
    }

    /// How many instances it asks for.
    pub fn added(&self) -> u32 {
        if let Self::Set(write) = self { write.added() } else { super::count(self.launches().iter()) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum SetWrite {
    Create {
        capacity: u32,
    },
    CreateWithoutProfile,
    /// `capacity` is sent only with a new size, which Azure does not take alone. It keeps the set as large as it is.
    UpdateModel {
        capacity: Option<u32>,
    },
    /// Write the new revision to a set without a profile, which has no model to update.
    UpdateRevisionTag,
    /// Write the desired tags and zones, or adopt the set.
    UpdateInPlace,
    /// Raise the capacity, with the newest join data and the surge tag.
    Grow {
        capacity: u32,
        added: u32,
        replacing: Replacing,
    },
    UpdateSurgeTag(Replacing),
    PushJoinData,
    /// Bring these instances to the latest model, which frees older models.
    ApplyLatestModel(Vec<String>),
    DeleteInstances(Vec<String>),
    Delete,
}

impl SetWrite {
    /// How many instances it asks for.
    pub fn added(&self) -> u32 {
        if let Self::Create { capacity: added } | Self::Grow { added, .. } = self { *added } else { 0 }
    }
}

/// One call of a service for a placed instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmCall {
    /// Make the NICs, and then the VM.
    Create,
    /// Poll or read the VM, and never ask for it.
    Follow,
    Read,
    AddExtensions,
    UpdateTags,
    /// Delete the VM, and then its NICs and disks.
    Delete,
    /// Delete the NICs and disks of a VM that is gone.
    DeleteRemains,
}

/// What came of a step or a poll.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The operation has succeeded, and Azure says that it took this long.
    DoneAfter(Duration),
    /// Azure is at work, and wants to be asked again after this long.
    Pending(Duration),
    Found(Box<Instance>),
    /// There is no such VM, or no such operation any more.
    NotFound,
    Failed {
        error: Error,
        /// Only a poll has failed, and the operation may go on.
        is_running: bool,
        /// It was the VM that failed, and not its NIC.
        is_about_vm: bool,
    },
}

impl Outcome {
    /// Of a call that leaves nothing running, and that is not about a placed VM.
    pub fn failed(error: Error) -> Self {
        Self::Failed { error, is_running: false, is_about_vm: false }
    }
}

/// A reason why the pool is not settled, the most telling first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// The plan would have broken this rule, and was dropped.
    BrokenRule(&'static str),
    UnreadableLaunch {
        id: String,
        cause: String,
    },
    /// The Machine's `protect-until` annotation is no time.
    UnreadableProtection {
        id: String,
        text: String,
    },
    /// The MachinePool refers to something else.
    Successor,
    /// This field manager keeps overwriting the size that an external autoscaler has chosen.
    ReplicasContested(Option<String>),
    /// Most instances are stopped or failed, or cannot be inspected, so none is repaired.
    Outage(Outage),
    /// Azure answers 404 for these, which is not yet believed.
    Unconfirmed(Vec<String>),
    PendingEdit(PendingEdit),
    /// A rollout cannot go on, since these new instances do not become ready.
    Stalled(Vec<String>),
    /// Azure has been deleting these for longer than an operation may take.
    StuckDeleting(Vec<String>),
    /// An externally scaled set replaces an instance only by first adding one.
    NeedsSurge,
    /// With no surge and no unavailability allowed, these ready instances cannot be replaced.
    NoRoomToReplace(Vec<String>),
    /// Azure lacks the capacity or the quota.
    Shortfall(Shortfall),
    /// Someone else has changed these fields of the set's model.
    ModelDrifted(Vec<&'static str>),
    /// So many instances are due and have been let through.
    Outdated(u32),
    /// The set's capacity and its listing disagree, so a write could make Azure remove instances of its choice.
    CapacityUnclear {
        capacity: u32,
        listed: u32,
    },
    /// The set has this many VMs of others, and its capacity has changed too recently to tell whether they count in it.
    AttachedVms(u32),
    /// A new instance could get the name of one of these, whose Machines have yet to delete their Nodes.
    NamesInUse(Vec<String>),
    /// A pause has just ended, and the join token may have expired during it.
    JoinToken,
    /// The sizes are ordered by price, and the first price list is on its way.
    Prices,
    /// The pool lacks this many instances that need no replacement.
    Missing(u32),
    /// We are making these instances' NICs and VMs.
    Launching(Vec<String>),
    InstancesDeleting(Vec<String>),
    Draining(Vec<String>),
    /// These will be replaced at this time, or are being replaced if there is none.
    Repair {
        reason: UnhealthyReason,
        ids: Vec<String>,
        at: Option<Timestamp>,
    },
    /// Removing these would leave fewer than `floor` Nodes known to be available.
    Availability {
        ids: Vec<String>,
        floor: u32,
    },
    /// Cluster API has not made these Machines yet.
    Machines(Vec<String>),
    /// These instances do not run, or their Nodes are not known to be ready.
    Nodes(Vec<String>),
    /// This instance is the first to be given up if it does not become a Node.
    JoinDeadline {
        id: String,
        at: Timestamp,
    },
    /// These have ready Nodes, and have not passed `minReadySeconds` or `readinessGates`.
    Soaking(Vec<String>),
    /// Azure calls these failed, and their Nodes are ready.
    FailedButReady(Vec<String>),
    /// These Machines of the MachinePool's earlier pool are to be drained first.
    Predecessors(Vec<String>),
    /// A set is deleted only after all that we made for it.
    Leftovers,
    /// Azure is working on the set.
    SetBusy,
    /// A write has failed, and is backing off.
    Retry,
    /// These placed instances are getting their extensions or tags.
    Extending(Vec<String>),
    /// What these abandoned launches have made is being removed.
    CleaningUp(Vec<String>),
    /// The pool has too many instances, and only these are left to choose from.
    ScaleInHeld {
        hold: Hold,
        ids: Vec<String>,
    },
    Held {
        hold: Hold,
        reason: Reason,
        ids: Vec<String>,
    },
}

impl Wait {
    /// Takes these instances out of it, and returns whether anything is left to wait for.
    pub(super) fn leave_out(&mut self, others: &BTreeSet<String>) -> bool {
        use Wait::*;
        let (Unconfirmed(ids)
        | Stalled(ids)
        | Launching(ids)
        | InstancesDeleting(ids)
        | Draining(ids)
        | Repair { ids, .. }
        | Machines(ids)
        | Nodes(ids)
        | Soaking(ids)
        | FailedButReady(ids)
        | Extending(ids)
        | CleaningUp(ids)
        | Held { ids, .. }) = self
        else {
            return true;
        };
        ids.retain(|id| !others.contains(id));
        !ids.is_empty()
    }
}
