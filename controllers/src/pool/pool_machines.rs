//! The steps that write to Kubernetes: pool machines, their Machines, and the MachinePool.

use std::collections::BTreeMap;

use capvmss_api::conditions::reason;
use capvmss_api::launch::Launch;
use capvmss_api::market::Offering;
use capvmss_api::{AzureMachinePoolMachine, AzureMachinePoolMachineSpec, StringMap, keys};
use capvmss_planner::pool::{Inventory, Reason, adopted};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::environment::PoolEnvironment;
use super::observe::Member;
use crate::capi::Machine;
use crate::pool_machine::same_uid;
use crate::runtime::cache::{Cache, Cached};
use crate::runtime::{ReconcileError, patch_metadata};

impl PoolEnvironment<'_, '_> {
    pub(super) fn member(&self, id: &str) -> Result<&Member, ReconcileError> {
        self.members.by_instance.get(id).ok_or_else(|| ReconcileError::Stale(format!("{id} has no pool machine")))
    }

    /// Shows an instance to Cluster API, which then makes its Machine.
    pub(super) async fn upsert_pool_machine(
        &self,
        id: &str,
        vm_id: &str,
        revision: &str,
        adopts: Option<&Offering>,
    ) -> Result<(), ReconcileError> {
        let (manager, Some(machine_pool)) = (self.pool.ctx.manager, &self.pool.machine_pool) else { return Ok(()) };
        let labels = string_map([(keys::POOL_NAME_LABEL, &keys::label_value(&machine_pool.name_any()))]);
        let mut annotations = string_map([(keys::VM_ID, vm_id), (keys::REVISION, revision)]);
        if let Some(existing) = self.members.by_instance.get(id) {
            let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
            return patch_metadata(manager, &manager.pool_machines, &existing.pool_machine, patch).await.map(drop);
        }
        if let Some(offering) = adopts {
            annotations.insert(keys::LAUNCH.to_owned(), adopted(self.new_launch(id, offering)).to_annotation());
        }
        self.create_pool_machine(id, labels, annotations).await
    }

    /// Cluster API does not see these pool machines until [`Self::upsert_pool_machine`] labels them.
    pub(super) async fn record_launches(
        &self,
        launches: Vec<(&Offering, Option<&String>)>,
    ) -> Result<(), ReconcileError> {
        let (model, mut counts) = (self.model()?, BTreeMap::<String, usize>::new());
        for (offering, replaces) in launches {
            let id = self.pool.set.new_instance_id(model.profile.vm.os_disk.is_windows());
            let launch = Launch { replaces: replaces.cloned(), ..self.new_launch(&id, offering) }.to_annotation();
            let annotations = string_map([(keys::REVISION, &model.revision), (keys::LAUNCH, &launch)]);
            self.create_pool_machine(&id, StringMap::new(), annotations).await?;
            let purpose = if replaces.is_some() { " to return from a fallback" } else { "" };
            *counts.entry(format!("{offering}{purpose}")).or_default() += 1;
        }
        let counts: Vec<String> = counts.iter().map(|(offering, count)| format!("{count} {offering}")).collect();
        self.writer.event(EventType::Normal, reason::SCALING_UP, &format!("Launching {}", counts.join(", "))).await;
        Ok(())
    }

    /// The stage is stored before the tokens are dropped, so that a crash between the two loses no error.
    pub(super) async fn save_launch(&self, id: &str, launch: &Launch) -> Result<(), ReconcileError> {
        let manager = self.pool.ctx.manager;
        let patch = json!({"metadata": {"annotations": {keys::LAUNCH: launch.to_annotation()}}});
        let saved = patch_metadata(manager, &manager.pool_machines, &self.member(id)?.pool_machine, patch).await?;
        self.save_operations(&saved, Vec::new()).await
    }

    async fn create_pool_machine(
        &self,
        id: &str,
        mut labels: StringMap,
        annotations: StringMap,
    ) -> Result<(), ReconcileError> {
        let (ctx, pool, cluster) = (self.pool.ctx, &self.pool.object, self.pool.cluster_scope.cluster.name_any());
        let provider_id = self.pool.set.instance_id(id).provider_id();
        let spec = AzureMachinePoolMachineSpec { provider_id, instance_id: id.to_owned() };
        let mut object = AzureMachinePoolMachine::new(&keys::pool_machine_name(&pool.name_any(), id), spec);
        labels.extend(string_map([
            (keys::CLUSTER_NAME_LABEL, &cluster),
            (keys::AZURE_POOL_LABEL, &keys::label_value(&pool.name_any())),
            (&cluster, "owned"),
        ]));
        let filter = pool.labels().get_key_value(keys::WATCH_FILTER_LABEL);
        labels.extend(filter.map(|(name, value)| (name.clone(), value.clone())));
        *object.labels_mut() = labels;
        *object.annotations_mut() = annotations;
        object.finalizers_mut().push(keys::POOL_MACHINE_FINALIZER.to_owned());
        // The pool is an owner and not the controller, which will be the Machine.
        object.owner_references_mut().extend(pool.owner_ref(&()));
        match ctx.manager.api(ctx.namespace).create(&PostParams::default(), &object).await {
            // The cache has not caught up with an earlier pass.
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    pub(super) async fn delete_machine(
        &self,
        id: &str,
        reason: Reason,
        inventory: &Inventory,
    ) -> Result<(), ReconcileError> {
        let machine = self.machine(id)?;
        let (name, machines) = (machine.name_any(), self.pool.ctx.manager.api::<Machine>(self.pool.ctx.namespace));
        tracing::info!(machine = name, reason = reason.name(), "deleting a Machine");
        machines.delete(&name, &same_uid(machine)).await?;
        self.report_removal(id, reason, inventory).await;
        // `clusterctl move` brings a draining Machine back to life, and its cordoned Node must still be the next to go.
        match self.annotate(machine, keys::DELETE_MACHINE).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub(super) async fn request_replacement(&self, id: &str) -> Result<(), ReconcileError> {
        Ok(self.annotate(self.machine(id)?, keys::REPLACE).await?)
    }

    pub(super) async fn report_removal(&self, id: &str, reason: Reason, inventory: &Inventory) {
        if let Some(note) = reason.replacement_note(&self.pool.object.name_any(), id, inventory) {
            let type_ = if reason.is_fault() { EventType::Warning } else { EventType::Normal };
            self.writer.event(type_, reason::REPLACING, &note).await;
            crate::metrics::count_replacement(reason);
        }
    }

    fn machine(&self, id: &str) -> Result<&Machine, ReconcileError> {
        let own = self.members.by_instance.get(id).and_then(|member| member.machine.as_deref());
        own.or(self.members.strays.get(id).map(AsRef::as_ref))
            .ok_or_else(|| ReconcileError::Stale(format!("{id} has no Machine")))
    }

    async fn annotate(&self, machine: &Machine, annotation: &str) -> Result<(), kube::Error> {
        let patch = Patch::Merge(json!({"metadata": {"uid": machine.uid(), "annotations": {annotation: "true"}}}));
        let machines = self.pool.ctx.manager.api::<Machine>(self.pool.ctx.namespace);
        machines.patch_metadata(&machine.name_any(), &PatchParams::default(), &patch).await.map(drop)
    }

    pub(super) async fn set_replicas(&self, replicas: u32) -> Result<(), ReconcileError> {
        let Some(machine_pool) = &self.pool.machine_pool else { return Ok(()) };
        self.patch_spec(&self.pool.ctx.manager.machine_pools, machine_pool, json!({"replicas": replicas})).await
    }

    pub(super) async fn update_machine(&self, id: &str) -> Result<(), ReconcileError> {
        let Some(machine_pool) = &self.pool.machine_pool else { return Ok(()) };
        let (machine, template) = (self.machine(id)?, &machine_pool.spec.template.spec);
        let mut spec = json!(template.soak);
        spec["deletion"] = json!(machine.deletion_under(template));
        self.patch_spec(&self.pool.ctx.manager.machines, machine, spec).await
    }

    /// For an object of Cluster API's, whose status changes too often for a patch that depends on its version.
    async fn patch_spec<K>(&self, cache: &Cache<K>, object: &K, spec: Value) -> Result<(), ReconcileError>
    where
        K: Cached<Scope = NamespaceResourceScope>,
    {
        let (ctx, patch) = (self.pool.ctx, Patch::Merge(json!({"metadata": {"uid": object.uid()}, "spec": spec})));
        let written =
            ctx.manager.api::<K>(ctx.namespace).patch(&object.name_any(), &Default::default(), &patch).await?;
        cache.update(&ctx.manager.subscriptions, written);
        Ok(())
    }
}

fn string_map<const N: usize>(entries: [(&str, &str); N]) -> StringMap {
    entries.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
