//! Reads a pool's objects, and puts together the planner's input.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use capvmss_api::azure::Error;
use capvmss_api::launch::Launch;
use capvmss_api::market::{Quota, Reservation};
use capvmss_api::{AzureMachinePool, AzureMachinePoolMachine, VmIdentityKind, keys};
use capvmss_planner::pool::{
    self as planner, Freshness, History, Input, MachinePhase, Objects, OwnedResource, Successor, SweepScope,
};
use capvmss_services::reconciler::Service;
use capvmss_services::resources::owned::{self, Owned, Type};
use jiff::Timestamp;
use kube::ResourceExt;

use super::Pool;
use super::environment::PoolEnvironment;
use crate::capi::{self, Machine, MachinePoolListing, Reference};
use crate::runtime::ReconcileError;
use crate::{roles, scope};

pub(super) struct Member {
    pub pool_machine: Arc<AzureMachinePoolMachine>,
    pub machine: Option<Arc<Machine>>,
}

/// A pool's AzureMachinePoolMachines and their Machines, by instance ID.
#[derive(Default)]
pub(super) struct Members {
    pub by_instance: BTreeMap<String, Member>,
    /// Machines that have lost their pool machine.
    pub strays: BTreeMap<String, Arc<Machine>>,
    /// By their names, the MachinePool's Machines that belong to another pool.
    of_other_pools: BTreeMap<String, MachinePhase>,
}

impl PoolEnvironment<'_, '_> {
    /// The order of the reads matters. Whatever Azure lists had its pool machine before, and an autoscaler marks its
    /// victim before it lowers the replica count.
    pub(super) async fn input(&mut self, fresh: Freshness) -> Result<Input, ReconcileError> {
        let (pool, arm) = (self.pool, self.pool.reconciler.arm);
        if let Some(scope) = fresh.owned.filter(|_| self.owned.is_none()) {
            self.owned = Some(pool.owned(scope).await);
        }
        if fresh.owners {
            pool.confirm_owners(&self.writer.object).await?;
        }
        self.members = pool.members(fresh.machines).await?;
        let successor = pool.successor().await?;
        let replicas_writer = if fresh.owners { pool.replicas_writer().await? } else { None };
        let bootstrap_hash = pool.bootstrap_hash().await?;
        let (quota, reservations) = self.allowances(fresh.quota || pool.ctx.manager.rollouts.is_some()).await;

        let (live, model) = (self.caches.live.as_ref(), self.desired.model.as_ref().ok());
        let created = pool.object.metadata.creation_timestamp.as_ref();
        let refusal = self.desired.refusal.as_ref().and_then(ReconcileError::describe);
        let is_system_assigned = pool.object.spec.identity.identity == VmIdentityKind::SystemAssigned;
        Ok(Input {
            now: Timestamp::now(),
            seed: created.map_or(0, |created| created.0.as_second().cast_unsigned()),
            spec: self.desired.spec(pool, live, successor),
            refusal: refusal.map(|(reason, message)| (reason.to_owned(), message)),
            objects: pool.objects(&self.members, &self.writer.object),
            has_finalizer: self.writer.has_finalizer(),
            role: is_system_assigned.then(|| pool.roles().digest()),
            has_recorded_roles: roles::are_recorded(&self.desired.record),
            replicas_writer,
            history: History::of(&self.desired.record),
            differences: live.map(|live| pool.set.differences(model, live)).unwrap_or_default(),
            bootstrap_hash,
            operations: pool.set.running(&pool.reconciler),
            offerings: self.desired.offerings.clone(),
            unavailable: pool.region.memory.lock().unavailable.clone(),
            quota,
            reservations,
            owned: self.owned.clone().map(|listed| Ok(listed?.iter().map(owned_resource).collect())),
            spare_steps: arm.spare_steps(pool.set.scope.group.subscription()),
        })
    }

    /// The quota, if it is recent enough to launch by, and the reservations of the pool's group.
    async fn allowances(&self, is_fresh: bool) -> (Option<Quota>, Option<Result<Vec<Reservation>, Error>>) {
        let (pool, arm, region) = (self.pool, self.pool.reconciler.arm, &self.pool.region);
        let group = self.desired.offerings.as_ref().and_then(|offerings| offerings.reservation.as_deref());
        let fresh_quota = if is_fresh { Some(region.fresh_quota(arm).await) } else { None };
        if let Some(group) = group {
            region.refresh_reservations(arm, group, is_fresh, pool.ctx.manager.options.sync_period).await;
        }
        let memory = region.memory.lock();
        let quota = fresh_quota.or_else(|| memory.quota(group, Timestamp::now()));
        (quota, group.map(|group| memory.reservations(group, pool.uid())))
    }
}

impl Pool<'_> {
    async fn owned(&self, scope: SweepScope) -> Result<Vec<Owned>, Error> {
        let (arm, set) = (self.reconciler.arm, &self.set);
        let mut listed = match scope {
            SweepScope::All => owned::list(arm, set.scope, &[Type::Vm, Type::Interface, Type::Disk]).await?,
            SweepScope::Leftovers => {
                let known = self.provider_ids(&self.object);
                let is_unknown = |vm: &str| set.could_have_named(vm) && !known.contains(vm);
                owned::list_leftovers(arm, set.scope, |vm| is_unknown(&vm.to_lowercase())).await?
            }
        };
        listed.retain(|owned| owned.vm_name().is_some_and(|vm| set.could_have_named(vm)));
        Ok(listed)
    }

    /// Ends the pass unless the API server still has the pool, its MachinePool and its Cluster as the pass saw them.
    async fn confirm_owners(&self, object: &AzureMachinePool) -> Result<(), ReconcileError> {
        let (ctx, manager) = (self.ctx, self.ctx.manager);
        let machine_pool = async {
            let Some(machine_pool) = &self.machine_pool else { return Ok(()) };
            ctx.confirm(&manager.machine_pools, machine_pool).await
        };
        let cluster = ctx.confirm(&manager.clusters, &self.cluster_scope.cluster);
        tokio::try_join!(cluster, ctx.confirm(&manager.pools, object), machine_pool).map(drop)
    }

    /// What the MachinePool refers to, unless that is this pool.
    pub(super) fn successor_reference(&self) -> Option<&Reference> {
        let reference = &self.machine_pool.as_ref()?.spec.template.spec.infrastructure_ref;
        (reference.kind != "AzureMachinePool" || reference.name != self.object.name_any()).then_some(reference)
    }

    async fn successor(&self) -> Result<Option<Successor>, ReconcileError> {
        let Some((reference, machine_pool)) = self.successor_reference().zip(self.machine_pool.as_ref()) else {
            return Ok(None);
        };
        let other = self.ctx.get(&self.ctx.manager.pools, &reference.name)?;
        let other = other.filter(|it| reference.kind == "AzureMachinePool" && it.metadata.deletion_timestamp.is_none());
        // Cluster API follows the other pool's list only once that pool is provisioned.
        let listing = match other.as_ref().and_then(|other| other.status.as_ref()?.ready) {
            Some(true) => self.ctx.uncached::<MachinePoolListing>(self.ctx.namespace, &machine_pool.name_any()).await?,
            _ => None,
        };
        let lists_us = listing.map(|it| it.spec.provider_id_list.iter().any(|id| self.instance_id(id).is_some()));
        let name = format!("{} {}", reference.kind, reference.name);
        Ok(Some(Successor::of(name, other.as_deref(), machine_pool.spec.replicas, lists_us)))
    }

    /// The cache keeps no field managers.
    async fn replicas_writer(&self) -> Result<Option<String>, ReconcileError> {
        let Some(machine_pool) = self.machine_pool.as_ref().filter(|it| it.is_scaled_outside()) else {
            return Ok(None);
        };
        let whole = self.ctx.uncached::<MachinePoolListing>(self.ctx.namespace, &machine_pool.name_any()).await?;
        let mut entries = whole.and_then(|it| it.metadata.managed_fields).into_iter().flatten();
        let owner = entries.find(|it| it.fields_v1.as_ref().is_some_and(|it| it.0["f:spec"]["f:replicas"].is_object()));
        Ok(owner.and_then(|owner| owner.manager))
    }

    async fn bootstrap_hash(&self) -> Result<Option<String>, ReconcileError> {
        let Some(machine_pool) = self.machine_pool.as_ref() else { return Ok(None) };
        let secret = self.ctx.secret(self.ctx.namespace, machine_pool.bootstrap_secret()).await?;
        Ok(secret.and_then(|secret| scope::bootstrap_data_in(&secret).ok()).map(|data| data.hash()))
    }

    pub(super) async fn members(&self, uncached: bool) -> Result<Members, ReconcileError> {
        let (ctx, manager, name) = (self.ctx, self.ctx.manager, self.object.name_any());
        let label = keys::label_value(&name);
        let pool_machines = ctx.labelled(&manager.pool_machines, &label, uncached).await?;
        if pool_machines.iter().any(|pool_machine| pool_machine.annotations().contains_key(keys::DELETE_FOR_MOVE)) {
            return Err(ReconcileError::Paused("the pool, which is being moved,".to_owned()));
        }
        // The MachinePool may be gone, so its name is taken from the pool machines too.
        let mut pool_names: BTreeSet<String> =
            pool_machines.iter().filter_map(|object| object.labels().get(keys::POOL_NAME_LABEL).cloned()).collect();
        pool_names.extend(self.machine_pool.iter().map(|pool| keys::label_value(&pool.name_any())));
        let mut machines = HashMap::new();
        for pool_name in pool_names {
            let all = ctx.labelled(&manager.machines, &pool_name, uncached).await?;
            machines.extend(all.into_iter().map(|machine| (machine.spec.infrastructure_ref.name.clone(), machine)));
        }
        let member = |pool_machine: Arc<AzureMachinePoolMachine>| {
            let id = self.instance_id(&pool_machine.spec.provider_id)?;
            let machine = machines.remove(&pool_machine.name_any());
            // An object of any other name was not made by a provider, and gives no right to delete an instance.
            (pool_machine.name_any() == keys::pool_machine_name(&name, &id))
                .then_some((id, Member { pool_machine, machine }))
        };
        let by_instance = pool_machines.into_iter().filter_map(member).collect();
        let prefix = keys::pool_machine_name(&name, "");
        let mut members = Members { by_instance, ..Members::default() };
        for (name, machine) in machines {
            match manager.pool_machines.get(ctx.namespace, &name)? {
                Some(other) if other.labels().get(keys::AZURE_POOL_LABEL) != Some(&label) => {
                    members.of_other_pools.insert(name, machine.phase());
                }
                _ => members
                    .strays
                    .extend(name.strip_prefix(&prefix).and_then(|end| self.named_by(end)).map(|id| (id, machine))),
            }
        }
        Ok(members)
    }

    /// The instance whose pool machine's name ends like this. A Flexible set's instances have an underscore in theirs.
    fn named_by(&self, end: &str) -> Option<String> {
        let with_underscore = end.rsplit_once('-').map(|(set, digits)| format!("{set}_{digits}"));
        [end.to_owned()].into_iter().chain(with_underscore).find(|id| self.set.could_have(id))
    }

    pub(super) fn objects(&self, members: &Members, object: &AzureMachinePool) -> Objects {
        Objects {
            pool_machines: members.by_instance.iter().map(|(id, it)| (id.clone(), self.pool_machine(it))).collect(),
            stray_machines: members
                .strays
                .iter()
                .map(|(id, machine)| (id.clone(), machine.for_planner(None)))
                .collect(),
            provider_ids: self.provider_ids(object),
            other_pools_machines: members.of_other_pools.clone(),
            is_provisioned: object.status.as_ref().is_some_and(|status| status.ready == Some(true)),
            set_has_existed: super::has_existed(object),
        }
    }

    pub(super) fn pool_machine(&self, Member { pool_machine, machine }: &Member) -> planner::PoolMachine {
        let annotations = pool_machine.annotations();
        let mut all_annotations = machine.iter().map(|machine| machine.annotations()).chain([annotations]);
        let operations = pool_machine.status.as_ref().map_or(&[][..], |it| &it.long_running_operation_states);
        let template = self.machine_pool.as_ref().map(|it| &it.spec.template.spec);
        planner::PoolMachine {
            vm_id: annotations.get(keys::VM_ID).cloned(),
            revision: annotations.get(keys::REVISION).cloned(),
            is_published: pool_machine.labels().contains_key(keys::POOL_NAME_LABEL),
            has_deletion_timestamp: pool_machine.metadata.deletion_timestamp.is_some(),
            is_paused: capi::is_paused(pool_machine.as_ref()),
            is_marked: all_annotations.any(|all| all.contains_key(keys::DELETE_MACHINE)),
            launch: Launch::of(&pool_machine.metadata).filter(|_| self.set.placed),
            has_vm_operation: operations.iter().any(|it| it.service_name == capvmss_services::compute::vms::SERVICE),
            has_operation: !operations.is_empty(),
            machine: machine.as_deref().map(|machine| machine.for_planner(template)),
        }
    }

    fn provider_ids(&self, object: &AzureMachinePool) -> BTreeSet<String> {
        object.spec.provider_id_list.iter().filter_map(|id| self.instance_id(id)).collect()
    }

    /// `None` unless the provider ID is that of an instance of this set.
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        let resource_id = provider_id.strip_prefix("azure://")?;
        let id = resource_id.rsplit('/').next()?;
        (self.set.could_have(id) && self.set.instance_id(id).matches(resource_id)).then(|| id.to_owned())
    }
}

fn owned_resource(owned: &Owned) -> OwnedResource {
    let is_vm = owned.type_ == Type::Vm;
    OwnedResource { id: owned.id().short(), name: owned.name.clone(), is_vm, created: owned.created }
}
