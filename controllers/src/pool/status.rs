//! Tells Cluster API which instances exist, and the user how the pool stands.

use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::{AzureMachinePool, ObjectReference, validation};
use capvmss_planner::pool::{Inventory, Report};
use capvmss_services::compute::scalesets::Model;
use serde_json::json;

use super::Pool;
use super::desired::Desired;
use super::environment::PoolEnvironment;
use super::observe::Member;
use crate::runtime::{ObjectWriter, ReconcileError, Reported, patch_status};
use crate::subnets::Subnets;

impl Desired {
    /// Sets the conditions of a spec that has passed its checks.
    pub(super) async fn report(
        &self,
        pool: &Pool<'_>,
        writer: &mut ObjectWriter<'_, AzureMachinePool>,
        subnets: &mut Subnets,
        model: &Model,
    ) {
        writer.set_spec_accepted(self.warnings.clone().into_result());
        writer.status.node = self.offerings.as_ref().map(|offerings| offerings.node_shape()).unwrap_or_default();
        // Only a warning, since a route may also come from a gateway or a Service's load balancer.
        let subnet = model.profile.vm.network_interfaces.first().map_or("", |primary| &primary.subnet_name);
        let is_cut_off = subnets.is_cut_off(pool.cluster_scope, subnet, model.flexible).await;
        let warning = is_cut_off.then(|| {
            let message = validation::no_outbound_access(subnet);
            Condition::new(conditions::OUTBOUND_ACCESS, false, reason::NO_OUTBOUND_ACCESS, &message)
        });
        writer.set_condition(conditions::OUTBOUND_ACCESS, warning);
        for (type_, condition) in &self.conditions {
            writer.set_condition(type_, condition.clone());
        }
    }
}

impl PoolEnvironment<'_, '_> {
    /// Writes `providerIDList` and the status of the pool and its pool machines, all from one complete listing.
    pub(super) async fn write_status(&mut self, report: &Report<'_>) -> Result<(), ReconcileError> {
        let inventory = report.memory.inventory();
        for (type_, condition) in report.plan.conditions(report.input, inventory) {
            self.writer.set_condition(type_, condition);
        }
        let members = self.pool.members(false).await?.by_instance;
        let (status, live, model) = (&mut self.writer.status, self.caches.live.as_ref(), self.desired.model.as_ref());
        report.update_pool(status);
        // Cluster API does not watch a pool's Machines. If we count as it does, our write wakes it to count again.
        let ready = members.values().filter(|member| member.machine.as_ref().is_some_and(|machine| machine.is_ready()));
        status.ready_replicas = i32::try_from(ready.count()).ok();
        live.map_or("", |live| live.provisioning_state()).clone_into(&mut status.provisioning_state);
        if let Some(live) = live {
            status.image = live.image().or_else(|| model.ok()?.profile.vm.image.clone());
        }
        self.write_provider_ids(inventory).await?;
        for (id, member) in members.iter().filter(|(_, it)| it.pool_machine.metadata.deletion_timestamp.is_none()) {
            self.write_member_status(report, id, member).await?;
        }
        Ok(())
    }

    async fn write_member_status(&self, report: &Report<'_>, id: &str, member: &Member) -> Result<(), ReconcileError> {
        let (ctx, object, mut status) = (self.pool.ctx, &member.pool_machine, member.pool_machine.stored_status());
        let ready = report.update_pool_machine(id, &self.pool.pool_machine(member), &mut status);
        status.conditions.retain(|condition| condition.type_ == conditions::READY);
        conditions::set(&mut status.conditions, ready, object.metadata.generation, ctx.now);
        let node = member.machine.as_ref().and_then(|machine| machine.status.node_ref.as_ref());
        status.node_ref = node.map(|node| ObjectReference { name: node.name.clone(), ..Default::default() });
        match patch_status(ctx.manager, object, &status).await {
            Ok(_) | Err(ReconcileError::Stale(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn write_provider_ids(&mut self, inventory: &Inventory) -> Result<(), ReconcileError> {
        let (set, spec) = (&self.pool.set, &self.writer.object.spec);
        let ids: Vec<String> = inventory.instances.keys().map(|id| set.instance_id(id).provider_id()).collect();
        let provider_id = if inventory.set.is_some() { set.id().provider_id() } else { spec.provider_id.clone() };
        if spec.provider_id_list != ids || spec.provider_id != provider_id {
            // The time outranks every older copy even after `kubectl replace` has dropped the field.
            let next = spec.provider_id_list_version.unwrap_or(0).saturating_add(1);
            let version = self.pool.ctx.now.as_millisecond().max(next);
            let spec = json!({"providerID": provider_id, "providerIDList": ids, "providerIDListVersion": version});
            self.writer.patch(json!({"spec": spec})).await?;
        }
        Ok(())
    }
}
