//! The pool's objects, and what Cluster API does with them.

use std::collections::{BTreeMap, BTreeSet};

use capvmss_api::{AzureMachinePoolStatus, Clocks};
use capvmss_planner::pool::{History, Inventory, Machine, MachinePhase, NodeHealth, PoolMachine};
use rand::Rng;

use super::World;
use super::azure::{Token, Vm};

#[derive(Default)]
pub struct ClusterApi {
    pub pool_machines: BTreeMap<String, PoolMachine>,
    /// Machines that have lost their pool machine.
    pub strays: BTreeMap<String, Machine>,
    /// The MachinePool's Machines that belong to its earlier pool.
    pub other_pools_machines: BTreeMap<String, MachinePhase>,
    /// These seven are stored on the pool.
    pub status: AzureMachinePoolStatus,
    pub recorded_roles: BTreeSet<(String, String)>,
    pub clocks: Clocks,
    pub set_has_existed: bool,
    pub provider_ids: BTreeSet<String>,
    pub history: History,
    pub tokens: Vec<Token>,
    pub pool_is_gone: bool,
    pub is_paused: bool,
    pub workload_is_down: bool,
    /// A drain or a Node's deletion cannot end.
    pub is_blocked: bool,
    /// The controller's cache takes some seconds to follow.
    pub cache_lags: bool,
    pub launches: u32,
}

impl World {
    pub(super) fn tick_cluster_api(&mut self) {
        let (capi, rng) = (&mut self.capi, &mut self.rng);
        let can_finish = !capi.workload_is_down && !capi.is_blocked;
        capi.strays.retain(|_, it| it.phase == MachinePhase::Live || !(can_finish && rng.random_bool(0.5)));
        for (id, object) in &mut capi.pool_machines {
            if object.machine.is_none() && capi.strays.get(id).is_some_and(|it| it.phase == MachinePhase::Live) {
                object.machine = capi.strays.remove(id);
            }
            let needs_machine = object.is_published && !object.has_deletion_timestamp && !self.spec.deleting;
            if object.machine.is_none() && needs_machine && rng.random_bool(0.5) {
                object.machine = Some(Machine { lacks_settings: !self.spec.min_ready.is_zero(), ..Machine::default() });
            }
            let Some(machine) = &mut object.machine else { continue };
            if machine.phase == MachinePhase::Draining && can_finish && rng.random_bool(0.3) {
                (machine.phase, object.has_deletion_timestamp) = (MachinePhase::Drained, true);
            }
        }
        let owned = capi.pool_machines.iter_mut().filter_map(|(id, object)| Some((id, object.machine.as_mut()?)));
        for (id, machine) in owned.chain(&mut capi.strays) {
            let node = self.azure.vm(id).and_then(|vm| vm.node);
            let is_young = |vm: &Vm| self.now < vm.joins_at + self.spec.min_ready;
            machine.is_soaking =
                !self.spec.min_ready.is_zero() && (machine.lacks_settings || self.azure.vm(id).is_none_or(is_young));
            machine.has_node |= node.is_some() && !capi.workload_is_down;
            machine.node = match node {
                _ if capi.workload_is_down => NodeHealth::Unknown,
                Some(true) => NodeHealth::Ready,
                _ => NodeHealth::NotReady,
            };
        }
    }

    /// Cluster API deletes the Node of an ID that leaves the list.
    pub(super) fn write_provider_ids(&mut self, inventory: &Inventory) {
        let ids: BTreeSet<String> = inventory.instances.keys().cloned().collect();
        let has_node = |id: &String| self.azure.vm(id).is_some_and(|vm| vm.node == Some(true));
        let drops_node = self.capi.provider_ids.difference(&ids).any(has_node);
        self.require(!drops_node, "an ID leaves providerIDList only with its VM");
        self.capi.provider_ids = ids;
    }

    /// As `clusterctl move` does: the controller and all status are new, and the workload cluster is not reached yet.
    pub fn move_cluster(&mut self) {
        (self.capi.tokens, self.capi.clocks, self.capi.status) = Default::default();
        self.restart();
        self.capi.workload_is_down = true;
        for object in self.capi.pool_machines.values_mut() {
            (object.has_operation, object.has_vm_operation) = (false, false);
            object.machine.iter_mut().for_each(|machine| machine.has_node = false);
        }
    }
}

/// What a backup holds of the pool's instances.
#[derive(Clone, Default)]
pub struct Backup {
    pool_machines: BTreeMap<String, PoolMachine>,
    provider_ids: BTreeSet<String>,
}

impl World {
    pub fn back_up(&mut self) {
        let mut pool_machines = self.capi.pool_machines.clone();
        // A backup leaves out what is being deleted.
        pool_machines.retain(|_, object| !object.has_deletion_timestamp && !object.is_leaving());
        self.backup = Backup { pool_machines, provider_ids: self.capi.provider_ids.clone() };
    }

    /// Brings back, without their status, the objects that have gone since the backup.
    pub fn restore_in_place(&mut self) {
        for (id, object) in &self.backup.pool_machines {
            if !self.capi.strays.contains_key(id) && !self.capi.pool_machines.contains_key(id) {
                let machine = object.machine.as_ref().map(|_| Machine::default());
                let restored = PoolMachine { has_operation: false, has_vm_operation: false, machine, ..object.clone() };
                self.capi.pool_machines.insert(id.clone(), restored);
            }
        }
        self.capi.provider_ids.extend(self.backup.provider_ids.clone());
    }

    /// The pool machines go by force, and their Machines stay.
    pub fn strip_pool_machines(&mut self) {
        let objects = std::mem::take(&mut self.capi.pool_machines).into_iter();
        self.capi.strays.extend(objects.filter_map(|(id, object)| Some((id, object.machine?))));
    }
}
