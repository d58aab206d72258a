//! Joins each listed instance with its pool machine and Machine.

use std::collections::HashMap;

use super::model::*;

pub(super) struct Member<'a> {
    pub instance: &'a Instance,
    pub pool_machine: Option<&'a PoolMachine>,
    /// As stamped, or else the model's: all instances are stamped before the model changes.
    pub revision: Option<&'a str>,
}

pub(super) struct Members<'a> {
    pub listed: Vec<Member<'a>>,
    /// Pool machines whose VM is gone.
    pub orphans: Vec<&'a PoolMachine>,
}

pub(super) fn join(observation: &Observation) -> Members<'_> {
    let mut unclaimed: HashMap<&str, &PoolMachine> =
        observation.pool_machines.iter().map(|record| (record.instance_id.as_str(), record)).collect();
    let model_revision = observation.set.as_ref().and_then(|set| set.revision.as_deref());
    let mut listed = Vec::with_capacity(observation.instances.len());
    for instance in &observation.instances {
        // A VM that reuses an ID also reuses the Node's name, so it inherits a pool machine that is not on its way out.
        let pool_machine = unclaimed.get(instance.id.as_str()).copied().filter(|record| {
            !(record.is_leaving() && record.stamp.as_ref().is_some_and(|stamp| stamp.vm_id != instance.vm_id))
        });
        if pool_machine.is_some() {
            unclaimed.remove(instance.id.as_str());
        }
        let mut member = Member { instance, pool_machine, revision: model_revision };
        let own_revision = instance.placed.as_ref().map(|placed| placed.revision.as_str());
        member.revision = member.stamp().map(|stamp| stamp.revision.as_str()).or(own_revision).or(model_revision);
        listed.push(member);
    }
    let orphans = observation.pool_machines.iter().filter(|record| unclaimed.contains_key(record.instance_id.as_str()));
    Members { listed, orphans: orphans.collect() }
}

impl PoolMachine {
    pub(super) fn phase(&self) -> Option<MachinePhase> {
        self.machine.as_ref().map(|machine| machine.phase)
    }

    fn is_leaving(&self) -> bool {
        self.deleting || self.phase().is_some_and(|phase| phase != MachinePhase::Live)
    }
}

impl<'a> Member<'a> {
    pub fn id(&self) -> String {
        self.instance.id.clone()
    }

    pub fn stamp(&self) -> Option<&'a Stamp> {
        self.pool_machine?.stamp.as_ref().filter(|stamp| stamp.vm_id == self.instance.vm_id)
    }

    pub fn is_current(&self, revision: Option<&str>) -> bool {
        self.revision == revision && self.instance.placed.as_ref().is_none_or(|placed| placed.fits)
    }

    pub fn is_launching(&self) -> bool {
        self.instance.placed.is_some() && self.instance.vm_id.is_empty()
    }

    pub fn machine(&self) -> Option<&'a Machine> {
        self.pool_machine?.machine.as_ref()
    }

    pub fn phase(&self) -> Option<MachinePhase> {
        self.pool_machine?.phase()
    }

    pub fn is_deleting_in_azure(&self) -> bool {
        matches!(self.instance.state, InstanceState::Deleting { .. })
    }

    pub fn pool_machine_is_deleting(&self) -> bool {
        self.pool_machine.is_some_and(|record| record.deleting)
    }

    /// It never became a VM, so it has nothing to drain and can get no Machine.
    pub fn launch_failed(&self) -> bool {
        self.instance.state == InstanceState::Failed && self.instance.vm_id.is_empty() && self.pool_machine.is_none()
    }

    pub fn is_under_pressure(&self) -> bool {
        self.machine().is_some_and(|machine| machine.under_pressure)
    }

    /// Whether it counts towards the replicas. One that only loses its pool machine stays, and gets a new one.
    pub fn is_staying(&self) -> bool {
        let machine_is_going = self.machine().is_some() && self.pool_machine.is_some_and(PoolMachine::is_leaving);
        !self.is_deleting_in_azure() && !machine_is_going
    }

    pub fn health(&self) -> NodeHealth {
        match self.instance.state {
            InstanceState::Stopped | InstanceState::Deleting { .. } => NodeHealth::NotReady,
            // Whatever else Azure says, the Node tells whether it carries load.
            _ => self.machine().map_or(NodeHealth::Unknown, |machine| machine.node),
        }
    }
}
