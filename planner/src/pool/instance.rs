//! Joins what Azure and Kubernetes show of each instance, and gives it one phase.

use std::collections::BTreeMap;

use capvmss_api::azure::Instance;
use capvmss_api::launch::Stage;
use capvmss_api::market::{Offering, Priority};
use jiff::Timestamp;

use super::{History, Hold, Input, Machine, MachinePhase, Memory, NodeHealth, PoolMachine, Reason};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// We are making its NICs and its VM. Cluster API does not see it yet.
    Launching,
    /// Its launch was given up, and what that made is being removed.
    Abandoned,
    /// The scale set made no VM of it, so it has nothing to drain and can get no Machine.
    LaunchFailed,
    /// Its VM exists, and we are adding the extensions.
    Extending,
    /// Its VM exists, and it has no Node yet.
    #[default]
    Joining,
    /// It has a Node, whether or not that is ready.
    Running,
    Draining,
    /// Cluster API waits for the VM to go.
    Drained,
    Deleting {
        since: Timestamp,
    },
    /// Only its pool machine or its Machine is left.
    Gone,
}

/// How a VM that exists is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum VmState {
    #[default]
    Fine,
    /// Azure's last operation on it failed. It may be running all the same.
    Failed,
    /// Stopped or deallocated.
    Stopped,
    /// A spot VM that Azure has deallocated.
    Evicted,
    /// Azure answers 404 for it, which is not yet believed.
    Missing,
}

/// One instance of a pool, from the start of its launch until its pool machine is gone.
#[derive(Clone, Debug, Default)]
pub(super) struct Member {
    pub id: String,
    pub vm_id: Option<String>,
    pub phase: Phase,
    pub state: VmState,
    pub offering: Offering,
    pub created: Timestamp,
    /// What it was made from. `None` in a set that has not been adopted yet.
    pub revision: Option<String>,
    /// It differs from a model that is as the spec wants it.
    pub has_drifted: bool,
    pub pool_machine: Option<PoolMachine>,
    /// A Machine of its name that has lost its pool machine.
    pub stray_machine: Option<Machine>,
    /// It has been on its way out for longer than an operation may take, and carries no load.
    pub is_stuck: bool,
    /// The higher, the further its offering is from the pool's first choice.
    pub fallback_rank: u32,
    /// Where it would run if Azure lacked nothing. `None` unless it is on a fallback.
    pub first_choice: Option<Offering>,
    /// It was launched for a return, and has not proved itself. The pool neither counts on it nor waits for it.
    pub is_trial: bool,
    /// How it differs from what a new instance would be.
    pub mismatch: Option<Reason>,
    /// The rollout, restart, expiry or move that it is due for.
    pub due: Option<Reason>,
    /// What holds that back.
    pub hold: Option<Hold>,
    /// Why it is to be replaced now, within the budget: a repair, a request, or what is due and not held.
    pub replacement: Option<Reason>,
}

pub(super) fn members(input: &Input, memory: &Memory, history: &History, drift: &BTreeMap<&str, u64>) -> Vec<Member> {
    let (inventory, mut unclaimed) = (&memory.inventory, input.objects.pool_machines.clone());
    let mut members = Vec::new();
    for (set, instance) in inventory.set.iter().flat_map(|set| inventory.instances.values().map(move |it| (set, it))) {
        let pool_machine = match unclaimed.get(&instance.id) {
            Some(attempt) if !attempt.may_have_vm() => continue,
            // A VM that reuses an ID inherits the pool machine along with the Node's name, unless that is leaving.
            Some(old) if old.is_leaving() && old.vm_id.is_some() && old.vm_id != instance.vm_id => None,
            _ => unclaimed.remove(&instance.id),
        };
        let is_about_this_vm = |it: &&PoolMachine| it.vm_id.is_none() || it.vm_id == instance.vm_id;
        let recorded = pool_machine.as_ref().filter(is_about_this_vm).and_then(|it| it.revision.clone());
        let deleting_since = inventory.deleting_since.get(instance.key()).copied();
        let is_missing = inventory.is_missing(&instance.id);
        let model_is_right = drift.is_empty() && set.revision.as_deref() == input.spec.revision();
        members.push(Member {
            id: instance.id.clone(),
            vm_id: instance.vm_id.clone(),
            phase: match deleting_since.or(memory.launches.deleting_since(&instance.id)) {
                Some(since) => Phase::Deleting { since },
                None => phase_with_vm(instance, pool_machine.as_ref()),
            },
            state: match &instance.trouble {
                _ if is_missing => VmState::Missing,
                _ if instance.is_evicted() => VmState::Evicted,
                _ if instance.is_stopped() => VmState::Stopped,
                Some(_) => VmState::Failed,
                None => VmState::Fine,
            },
            offering: instance.offering.clone(),
            created: instance.created.unwrap_or_default(),
            revision: recorded.or_else(|| history.revision_of(instance, set, drift)),
            has_drifted: model_is_right && !is_missing && history.has_drifted(instance, set),
            stray_machine: input.objects.stray_machines.get(&instance.id).cloned(),
            pool_machine,
            ..Member::default()
        });
    }
    for (id, pool_machine) in unclaimed {
        let phase = match pool_machine.stage() {
            _ if !pool_machine.is_attempt() => Phase::Gone,
            Some(Stage::Abandoned) => Phase::Abandoned,
            // An attempt whose record cannot be read ends only by being deleted.
            None if inventory.is_gone(&id) && (pool_machine.is_deleting() || input.spec.deleting) => Phase::Gone,
            _ => Phase::Launching,
        };
        let (offering, created) = pool_machine.launch().map(|it| (it.offering.clone(), it.started)).unwrap_or_default();
        let (revision, pool_machine) = (pool_machine.revision.clone(), Some(pool_machine));
        members.push(Member { id, phase, offering, created, revision, pool_machine, ..Member::default() });
    }
    for (id, machine) in &input.objects.stray_machines {
        if inventory.is_gone(id) && !input.objects.pool_machines.contains_key(id) && machine.phase == MachinePhase::Live
        {
            let stray_machine = Some(machine.clone());
            members.push(Member { id: id.clone(), phase: Phase::Gone, stray_machine, ..Member::default() });
        }
    }
    members
}

fn phase_with_vm(instance: &Instance, pool_machine: Option<&PoolMachine>) -> Phase {
    let Some(pool_machine) = pool_machine else {
        return if instance.trouble.is_some() && instance.vm_id.is_none() {
            Phase::LaunchFailed
        } else {
            Phase::Joining
        };
    };
    match &pool_machine.machine {
        Some(machine) if machine.phase == MachinePhase::Drained && pool_machine.is_deleting() => Phase::Drained,
        Some(_) if pool_machine.is_leaving() => Phase::Draining,
        _ if pool_machine.stage() == Some(Stage::Extending) => Phase::Extending,
        Some(machine) if machine.has_node => Phase::Running,
        _ => Phase::Joining,
    }
}

impl Member {
    /// The most lasting name that it has.
    pub fn key(&self) -> &String {
        self.vm_id.as_ref().unwrap_or(&self.id)
    }

    /// The start of its VM ID, which is short enough for many to fit into one tag.
    pub fn short_id(&self) -> String {
        self.key().chars().take(8).collect()
    }

    /// Whether it has or is getting a VM.
    pub fn is_instance(&self) -> bool {
        ![Phase::Abandoned, Phase::Gone].contains(&self.phase)
    }

    /// Whether it counts towards the replicas.
    pub fn is_staying(&self) -> bool {
        [Phase::Launching, Phase::Extending, Phase::Joining, Phase::Running].contains(&self.phase)
    }

    pub fn is_deleting(&self) -> bool {
        matches!(self.phase, Phase::Deleting { .. })
    }

    pub fn is_stamped(&self) -> bool {
        self.pool_machine
            .as_ref()
            .is_some_and(|it| it.vm_id.is_some() && it.vm_id == self.vm_id && it.revision.is_some())
    }

    pub fn is_marked(&self) -> bool {
        self.pool_machine.as_ref().is_some_and(|it| it.is_marked && it.machine.is_some())
    }

    /// The ID of the instance on a fallback that it was launched to take over from.
    pub fn replaces(&self) -> Option<&String> {
        self.pool_machine.as_ref()?.launch()?.replaces.as_ref()
    }

    /// Whether the pool counts on it, now and after the replacements that it has begun.
    pub fn is_kept(&self) -> bool {
        self.is_staying() && !self.is_trial && self.replacement.is_none()
    }

    pub fn is_regular(&self) -> bool {
        self.offering.priority == Priority::Regular
    }

    pub fn machine(&self) -> Option<&Machine> {
        self.pool_machine.as_ref()?.machine.as_ref()
    }

    /// Its Machine, even if that has lost its pool machine.
    pub fn machine_or_stray(&self) -> Option<&Machine> {
        self.machine().or(self.stray_machine.as_ref())
    }

    /// Whether Cluster API has nothing left to do before its VM may go.
    pub fn needs_no_drain(&self) -> bool {
        self.machine_or_stray().is_none_or(|machine| machine.phase == MachinePhase::Drained)
    }

    pub fn has_had_node(&self) -> bool {
        self.machine().is_some_and(|machine| machine.has_node)
    }

    pub fn health(&self) -> NodeHealth {
        let node = self.machine().map_or(NodeHealth::Unknown, |machine| machine.node);
        match self.state {
            _ if self.is_deleting() => NodeHealth::NotReady,
            VmState::Missing => NodeHealth::Unknown,
            // Azure's word is enough to stop counting on a Node, and too little to take it for dead.
            VmState::Stopped | VmState::Evicted => node.min(NodeHealth::Unknown),
            VmState::Fine | VmState::Failed => node,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.health() == NodeHealth::Ready
    }

    pub fn is_soaking(&self) -> bool {
        self.machine().is_some_and(|machine| machine.is_soaking)
    }

    pub fn is_available(&self) -> bool {
        self.is_ready() && !self.is_soaking()
    }

    /// Whether it can take over another Node's Pods, if it is ready.
    pub fn can_take_pods(&self) -> bool {
        self.phase != Phase::Extending && !self.machine().is_some_and(|machine| machine.under_pressure)
    }
}
