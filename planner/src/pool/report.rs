//! The status of a pool and of its pool machines, after a pass.

use capvmss_api::azure::{Error, Instance};
use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::launch::{Launch, Stage};
use capvmss_api::{AzureMachinePoolMachineStatus, AzureMachinePoolStatus, Initialization};
use jiff::Timestamp;

use super::{HourlyCost, Input, MachinePhase, Memory, NodeHealth, Plan, PoolMachine, Progress, progress};

/// A pass's plan, and the memory once its outcomes are recorded.
pub struct Report<'a> {
    pub input: &'a Input,
    pub plan: &'a Plan,
    pub memory: &'a Memory,
}

/// What the pool's Ready condition says.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Failed(Error),
    /// The spec gives no model. Whoever has resolved it knows why.
    NoModel,
    Waiting(Progress),
}

impl Report<'_> {
    /// A failure is the most telling, then a problem of the spec, and then the work that is under way.
    pub fn readiness(&self) -> Readiness {
        let (input, memory) = (self.input, self.memory);
        if let Some(error) = memory.role.error().or(memory.error()) {
            return Readiness::Failed(error.clone());
        }
        if let Some((reason, message)) = input.refusal.clone() {
            let message = format!("{message}; meanwhile the pool scales and repairs with its last accepted spec");
            return Readiness::Waiting(Progress { reason, message, waits_for_azure: false });
        }
        if input.spec.model().is_none() && !input.spec.deleting && input.spec.successor.is_none() {
            return memory.lookups.error().cloned().map_or(Readiness::NoModel, Readiness::Failed);
        }
        let progress = memory.role.progress().or_else(|| progress(input, memory.inventory(), self.plan));
        progress.map_or(Readiness::Ready, Readiness::Waiting)
    }

    pub fn update_pool(&self, status: &mut AzureMachinePoolStatus) {
        let (input, plan, inventory) = (self.input, self.plan, self.memory.inventory());
        status.replicas = i32::try_from(inventory.instances.len()).ok();
        status.up_to_date_replicas = i32::try_from(plan.up_to_date).ok();
        status.available_replicas = i32::try_from(plan.available).ok();
        status.fallback_replicas = plan.fallbacks.and_then(|count| count.try_into().ok()).or(status.fallback_replicas);
        // After a restart the last figures stand, until the prices have been fetched again.
        if input.offerings.as_ref().is_some_and(|offerings| !offerings.prices.is_fetching()) {
            status.cost = plan.cost.map(HourlyCost::to_status);
        }
        if inventory.set.is_some() {
            status.ready = Some(plan.is_provisioned);
            status.initialization = Some(Initialization { provisioned: Some(plan.is_provisioned) });
        }
    }

    /// Returns its Ready condition.
    pub fn update_pool_machine(
        &self,
        id: &str,
        pool_machine: &PoolMachine,
        status: &mut AzureMachinePoolMachineStatus,
    ) -> Condition {
        let (spec, inventory, machine) = (&self.input.spec, self.memory.inventory(), pool_machine.machine.as_ref());
        let instance = inventory.instances.get(id).filter(|_| !inventory.is_missing(id));
        let attempt = pool_machine.launch().filter(|_| pool_machine.is_attempt());
        describe_vm(instance, attempt, status);
        // Cluster API drains only a Machine that has a provider ID, and takes that only once this is true.
        status.initialization = Some(Initialization { provisioned: Some(true) });
        status.version = machine.map(|machine| machine.kubelet_version.clone()).unwrap_or_default();
        status.replacement = self.plan.next_replacements.get(id).map(|next| next.to_status());
        let own = pool_machine.revision.as_deref().filter(|_| pool_machine.vm_id.is_some());
        let latest = spec.revision().or_else(|| inventory.set.as_ref()?.revision.as_deref());
        status.latest_model_applied =
            own.zip(latest).map(|(own, latest)| own == latest && spec.pending_edits.is_empty());

        let ready = match machine.filter(|machine| machine.phase == MachinePhase::Draining) {
            Some(machine) => {
                let message = machine.deletion_blocker.as_deref().unwrap_or("Cluster API is draining the Node");
                Condition::new(conditions::READY, false, reason::DRAINING, message)
            }
            None => vm_condition(instance, attempt, self.memory.error_of(id)),
        };
        status.ready = Some(ready.is_true() && machine.is_some_and(|it| it.node == NodeHealth::Ready));
        ready
    }
}

/// Of a VM that is gone, the last description stays.
fn describe_vm(instance: Option<&Instance>, attempt: Option<&Launch>, status: &mut AzureMachinePoolMachineStatus) {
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
