//! Tells Cluster API which instances exist, and the user how the pool stands.

use std::sync::Arc;

use capvmss_api::azure::{Error, Instance};
use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::launch::{Launch, Stage};
use capvmss_api::market::PriceLookup;
use capvmss_api::{
    AzureMachinePool, AzureMachinePoolMachineStatus, Initialization, ObjectReference, PlacementOrder, validation,
};
use capvmss_planner::placement::EligibleOfferings;
use capvmss_planner::pool::{
    self as planner, HourlyCost, Input, Inventory, MachinePhase, Memory, NodeHealth, Pass, Plan,
};
use capvmss_services::compute::scalesets::Model;
use jiff::Timestamp;
use serde_json::json;

use super::Pool;
use super::desired::Desired;
use super::environment::PoolEnvironment;
use super::observe::Member;
use crate::runtime::{ObjectWriter, ReconcileError, Reported, patch_status};
use crate::subnets::Subnets;

/// `Ok` if the pool is settled. Otherwise the error becomes its Ready condition.
pub(super) fn readiness(desired: &Desired, memory: &Memory, pass: &Pass<ReconcileError>) -> Result<(), ReconcileError> {
    let retry_after = pass.requeue_after;
    if let Some(error) = memory.error() {
        return Err(ReconcileError::AzureUntil { error: error.clone(), retry_after });
    }
    if let Some((reason, message)) = desired.refusal.as_ref().and_then(ReconcileError::describe) {
        let message = format!("{message}; meanwhile the pool scales and repairs with its last accepted spec");
        return Err(ReconcileError::waiting(reason, message).no_later_than(retry_after));
    }
    let spec = &pass.input.spec;
    if let Some(error) = desired.model.as_ref().err().filter(|_| !spec.deleting && spec.successor.is_none()) {
        return Err(error.clone().no_later_than(retry_after));
    }
    match planner::progress(&pass.input, memory.inventory(), &pass.plan) {
        None => Ok(()),
        Some(planner::Progress { reason, message, waits_for_azure: true }) => {
            Err(ReconcileError::AzureIsWorking { reason, message, retry_after })
        }
        Some(progress) => Err(ReconcileError::waiting(&progress.reason, progress.message).no_later_than(retry_after)),
    }
}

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
        let dropped = &self.dropped_sizes;
        let usable = pool.set.placed.then(|| match dropped.is_empty() {
            true => (true, reason::ACCEPTED, String::new()),
            false => (false, dropped.reason(), dropped.to_string()),
        });
        let goes_by_price =
            |it: &&Arc<EligibleOfferings>| it.placement.iter().any(|it| it.order == Some(PlacementOrder::LowestPrice));
        let prices = self.offerings.as_ref().filter(goes_by_price).map(|offerings| &offerings.prices);
        let priced = prices.map(|prices| match prices {
            PriceLookup::Unavailable(cause) => {
                let message = format!("{cause}; sizes are tried as listed, and then from the smallest up");
                (false, reason::PRICES_UNAVAILABLE, message)
            }
            _ => (true, reason::PRICES_KNOWN, String::new()),
        });
        // Only a warning, since a route may also come from a gateway or a Service's load balancer.
        let subnet = model.profile.vm.network_interfaces.first().map_or("", |primary| &primary.subnet_name);
        let is_cut_off = subnets.is_cut_off(pool.ctx, pool.cluster_scope, subnet, model.flexible).await;
        let outbound = is_cut_off.then(|| (false, reason::NO_OUTBOUND_ACCESS, validation::no_outbound_access(subnet)));
        let types = [conditions::OUTBOUND_ACCESS, conditions::SIZES_USABLE, conditions::PRICES_KNOWN];
        let is_undecided = |type_| type_ == conditions::PRICES_KNOWN && prices.is_some_and(PriceLookup::is_fetching);
        for (type_, condition) in types.into_iter().zip([outbound, usable, priced]).filter(|it| !is_undecided(it.0)) {
            writer.set_condition(type_, condition.map(|(is, reason, text)| Condition::new(type_, is, reason, &text)));
        }
    }
}

impl PoolEnvironment<'_, '_> {
    /// Writes `providerIDList` and the status of the pool and its pool machines, all from one complete listing.
    pub(super) async fn write_status(
        &mut self,
        memory: &Memory,
        input: &Input,
        plan: &Plan,
    ) -> Result<(), ReconcileError> {
        for (type_, condition) in plan.conditions(input, memory.inventory()) {
            self.writer.set_condition(type_, condition);
        }
        let (inventory, members) = (memory.inventory(), self.pool.members(false).await?.by_instance);
        let (status, live, model) = (&mut self.writer.status, self.caches.live.as_ref(), self.desired.model.as_ref());
        status.replicas = i32::try_from(inventory.instances.len()).ok();
        status.up_to_date_replicas = i32::try_from(plan.up_to_date).ok();
        // Cluster API does not watch a pool's Machines. If we count as it does, our write wakes it to count again.
        let ready = members.values().filter(|member| member.machine.as_ref().is_some_and(|machine| machine.is_ready()));
        status.ready_replicas = i32::try_from(ready.count()).ok();
        status.available_replicas = i32::try_from(plan.available).ok();
        status.fallback_replicas = plan.fallbacks.and_then(|count| count.try_into().ok()).or(status.fallback_replicas);
        // After a restart the last figures stand, until the prices have been fetched again.
        if input.offerings.as_ref().is_some_and(|offerings| !offerings.prices.is_fetching()) {
            status.cost = plan.cost.map(HourlyCost::to_status);
        }
        live.map_or("", |live| live.provisioning_state()).clone_into(&mut status.provisioning_state);
        if let Some(live) = live {
            // Never false again while the MachinePool refers to us, or Cluster API would stop following the list.
            let is_provisioned =
                plan.is_provisioned || (status.ready == Some(true) && self.pool.successor_reference().is_none());
            status.ready = Some(is_provisioned);
            status.initialization = Some(Initialization { provisioned: Some(is_provisioned) });
            status.image = live.image().or_else(|| model.ok()?.profile.vm.image.clone());
        }
        let revision = model.ok().map(|model| model.revision.clone()).or_else(|| live?.revision());
        self.write_provider_ids(inventory).await?;

        for (id, member) in members.iter().filter(|(_, it)| it.pool_machine.metadata.deletion_timestamp.is_none()) {
            let mut status = self.member_status(
                member,
                inventory.instances.get(id).filter(|_| !inventory.is_missing(id)),
                revision.as_ref(),
                memory.error_of(id),
            );
            status.replacement = plan.next_replacements.get(id).map(|next| next.to_status());
            status.latest_model_applied =
                status.latest_model_applied.map(|is| is && input.spec.pending_edits.is_empty());
            match patch_status(self.pool.ctx.manager, &member.pool_machine, &status).await {
                Ok(_) | Err(ReconcileError::Stale(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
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

    fn member_status(
        &self,
        member: &Member,
        instance: Option<&Instance>,
        revision: Option<&String>,
        error: Option<&Error>,
    ) -> AzureMachinePoolMachineStatus {
        let (mut status, machine) = (member.pool_machine.stored_status(), member.machine.as_deref());
        let facts = self.pool.pool_machine(member);
        // Cluster API drains only a Machine that has a provider ID, and takes that only once this is true.
        status.initialization = Some(Initialization { provisioned: Some(true) });
        let node = machine.and_then(|machine| machine.status.node_ref.as_ref());
        status.node_ref = node.map(|node| ObjectReference { name: node.name.clone(), ..Default::default() });
        status.version = machine.map(|machine| machine.status.node_info.kubelet_version.clone()).unwrap_or_default();
        let own_revision = facts.revision.as_ref().filter(|_| facts.vm_id.is_some());
        status.latest_model_applied = own_revision.zip(revision).map(|(own, latest)| own == latest);
        let attempt = facts.launch().filter(|_| facts.is_attempt());
        let ready = match facts.machine.as_ref().filter(|machine| machine.phase == MachinePhase::Draining) {
            Some(machine) => {
                let message = machine.deletion_blocker.as_deref().unwrap_or("Cluster API is draining the Node");
                Condition::new(conditions::READY, false, reason::DRAINING, message)
            }
            None => vm_condition(instance, attempt, error),
        };
        status.ready = Some(ready.is_true() && machine.is_some_and(|it| it.node_health() == NodeHealth::Ready));
        status.power_state = instance.map(|instance| instance.power_state.clone()).unwrap_or_default();
        if let Some(instance) = instance {
            status.provisioning_state.clone_from(&instance.provisioning_state);
            status.instance_name.clone_from(&instance.computer_name);
            status.image.clone_from(&instance.image);
            status.created_at = instance.created.and_then(|time| Timestamp::from_second(time.as_second()).ok());
            status.interruptible = instance.is_spot().then_some(true);
        } else if let Some(launch) = attempt {
            status.provisioning_state = if launch.stage == Stage::Abandoned { "Failed" } else { "Creating" }.to_owned();
        }
        if let Some(offering) = instance.map(|it| &it.offering).or(attempt.map(|it| &it.offering)) {
            status.failure_domain = offering.zone.clone().unwrap_or_default();
            (status.vm_size, status.priority) = (offering.size.clone(), offering.priority.to_string());
        }
        status.conditions.retain(|condition| condition.type_ == conditions::READY);
        conditions::set(&mut status.conditions, ready, member.pool_machine.metadata.generation, self.pool.ctx.now);
        status
    }
}

/// A pool machine's Ready condition, as far as its VM decides that.
fn vm_condition(instance: Option<&Instance>, attempt: Option<&Launch>, error: Option<&Error>) -> Condition {
    let not_running = |reason: &str, message: &str| Condition::new(conditions::READY, false, reason, message);
    match (instance, attempt) {
        _ if let Some(error) = error => not_running(&error.code, &error.to_string()),
        (Some(instance), _) if instance.is_deleting() => {
            not_running(reason::DELETING, "Azure is deleting the instance")
        }
        (Some(Instance { trouble: Some(trouble), .. }), _) => not_running(&trouble.code, &trouble.to_string()),
        (Some(instance), _) if !instance.is_in_state("Creating") => {
            Condition::new(conditions::READY, true, reason::READY, "")
        }
        (None, None) => not_running(reason::VM_NOT_FOUND, "the instance no longer exists"),
        (None, Some(Launch { failure: Some(failure), .. })) => not_running(&failure.code, &failure.message),
        (None, Some(Launch { stage: Stage::Abandoned, .. })) => {
            not_running(reason::CLEANING_UP, "the provider gave up creating this instance")
        }
        _ => not_running(reason::PROVISIONING, "Azure is creating the instance"),
    }
}
