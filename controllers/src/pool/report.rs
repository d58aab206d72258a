//! Tells Cluster API which instances exist, and the user what the pool waits for.

use std::time::Duration;

use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::{AzureMachinePool, AzureMachinePoolMachineStatus, Initialization, ObjectReference};
use capvmss_planner::pool::{Action, NodeHealth, Plan, Wait};
use capvmss_services::reconciler::Service;
use capvmss_services::resources::instance::Instance;
use capvmss_services::resources::scale_set::Observed;
use serde_json::json;

use super::PoolPass;
use super::azure_view::AzureView;
use super::desired::Desired;
use super::members::{Member, Members};
use crate::runtime::{Reported, Stop, Subject, patch_status};

const NAMES_SHOWN: usize = 5;

/// Writes `providerIDList` and the status of the pool and its pool machines, all from one complete listing.
pub async fn instances(
    this: &PoolPass<'_>,
    subject: &mut Subject<'_, AzureMachinePool>,
    view: &AzureView,
    desired: &Desired,
    members: &Members,
) -> Result<(), Stop> {
    let observed = view.observed();
    let mut ids: Vec<String> =
        observed.iter().flat_map(|observed| observed.instances.keys()).map(|id| this.provider_id(id)).collect();
    ids.sort();
    let status = &mut subject.status;
    status.replicas = Some(i32::try_from(ids.len()).unwrap_or(i32::MAX));
    observed.map_or("", |observed| observed.set.provisioning_state()).clone_into(&mut status.provisioning_state);
    if let Some(observed) = observed {
        // Never false again, or Cluster API would stop following the list.
        status.ready = Some(true);
        status.initialization = Some(Initialization { provisioned: Some(true) });
        status.image = observed.image();
    }
    let spec = &subject.object.spec;
    let provider_id = observed.map_or_else(|| spec.provider_id.clone(), |_| this.set.id().provider_id());
    if spec.provider_id_list != ids || spec.provider_id != provider_id {
        subject.patch(json!({"spec": {"providerID": provider_id, "providerIDList": ids}})).await?;
    }

    let revision = desired.model.as_ref().ok().map(|model| model.revision.clone()).or_else(|| observed?.revision());
    // The others have just been released, or soon will be.
    for (id, member) in members.iter().filter(|(_, member)| member.pool_machine.metadata.deletion_timestamp.is_none()) {
        let instance = observed.and_then(|observed| observed.instances.get(id));
        let status = pool_machine_status(this, member, observed.zip(instance), revision.as_deref());
        match patch_status(this.pass.context, &member.pool_machine, &status).await {
            Ok(_) | Err(Stop::Stale) => {}
            Err(stop) => return Err(stop),
        }
    }
    Ok(())
}

fn pool_machine_status(
    this: &PoolPass<'_>,
    member: &Member,
    listed: Option<(&Observed, &Instance)>,
    revision: Option<&str>,
) -> AzureMachinePoolMachineStatus {
    let mut status = member.pool_machine.stored_status();
    let machine = member.machine.as_deref();
    // From the start: Cluster API drains only a Machine that has a provider ID, and takes that only once this is true.
    status.initialization = Some(Initialization { provisioned: Some(true) });
    status.node_ref = machine
        .and_then(|machine| machine.status.node_ref.as_ref())
        .map(|node| ObjectReference { name: node.name.clone(), ..Default::default() });
    status.version = machine.map(|machine| machine.status.node_info.kubelet_version.clone()).unwrap_or_default();
    status.latest_model_applied = member.stamp().zip(revision).map(|(stamp, revision)| stamp.revision == revision);
    let not_running = |reason: &str, message: &str| Condition::new(conditions::READY, false, reason, message);
    let ready = match listed.map(|(_, instance)| instance) {
        None => not_running(reason::VM_NOT_FOUND, "the instance no longer exists"),
        Some(instance) if instance.is_deleting() => not_running(reason::DELETING, "Azure is deleting the instance"),
        Some(Instance { trouble: Some(trouble), .. }) => not_running(&trouble.code, &trouble.to_string()),
        Some(instance) if instance.is_creating() => not_running(reason::PROVISIONING, "Azure is creating the instance"),
        Some(_) => Condition::new(conditions::READY, true, reason::READY, ""),
    };
    status.ready = Some(ready.is_true() && machine.is_some_and(|machine| machine.node_health() == NodeHealth::Ready));
    if let Some((observed, instance)) = listed {
        status.provisioning_state.clone_from(&instance.provisioning_state);
        status.instance_name.clone_from(&instance.computer_name);
        status.failure_domain = instance.zone.clone().unwrap_or_default();
        status.interruptible = observed.is_spot().then_some(true);
    }
    status.conditions.retain(|condition| condition.type_ == conditions::READY);
    conditions::set(&mut status.conditions, ready, member.pool_machine.metadata.generation, this.pass.now);
    status
}

/// `Ok` if the pool is settled. Otherwise the stop says what it waits for.
pub fn outcome(
    this: &PoolPass<'_>,
    view: &AzureView,
    desired: &Desired,
    members: &Members,
    plan: &Plan,
    next_look: Duration,
) -> Result<(), Stop> {
    if let Some(error) = view.write_error() {
        return Err(Stop::AzureUntil { error: error.clone(), retry_after: next_look });
    }
    let (reason, message) = match &desired.model {
        Err(stop @ (Stop::Stale | Stop::Again | Stop::Kubernetes(_))) => return Err(stop.clone()),
        Err(Stop::Azure(error)) => {
            return Err(Stop::AzureUntil { error: error.clone(), retry_after: next_look.min(Duration::from_secs(15)) });
        }
        Err(stop) if !this.is_deleting() => {
            stop.describe().map(|(reason, message)| (reason.to_owned(), message)).unwrap_or_default()
        }
        _ if plan.is_settled() && !this.is_deleting() => return Ok(()),
        _ => progress(this, view, members, plan),
    };
    Err(Stop::Waiting { reason, message, retry_after: Some(next_look) })
}

fn progress(this: &PoolPass<'_>, view: &AzureView, members: &Members, plan: &Plan) -> (String, String) {
    let actions = plan.actions.iter().filter_map(describe_action);
    let waits = plan.waits.iter().map(|wait| describe_wait(this, view, members, wait));
    let mut parts: Vec<(&str, String)> = waits.chain(actions).collect();
    parts.dedup();
    let failed_instance =
        view.observed().and_then(|observed| observed.instances.values().find_map(|instance| instance.trouble.as_ref()));
    let reason = match (parts.first(), failed_instance) {
        _ if this.is_deleting() => reason::DELETING,
        (Some((reason::WAITING_FOR_NODES, _)), Some(trouble)) => &trouble.code,
        (first, _) => first.map_or(reason::PROVISIONING, |(reason, _)| reason),
    };
    (reason.to_owned(), parts.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join("; "))
}

fn describe_action(action: &Action) -> Option<(&'static str, String)> {
    let (reason, message) = match action {
        Action::CreateSet { .. } => (reason::PROVISIONING, "Azure is creating the scale set"),
        Action::UpdateModel => (reason::ROLLING_OUT, "Azure is updating the scale set's model"),
        Action::UpdateInPlace => (reason::PROVISIONING, "Azure is updating the scale set"),
        Action::DeleteSet => (reason::DELETING, "Azure is deleting the scale set"),
        Action::Track { .. } => (reason::WAITING_FOR_MACHINES, "new instances are getting their Machines"),
        Action::DeleteMachine { .. } | Action::Release { .. } => (reason::SCALING_DOWN, "Machines are being deleted"),
        // A wait says more about these.
        Action::Grow { .. } | Action::DeleteInstances { .. } => return None,
    };
    Some((reason, message.to_owned()))
}

fn describe_wait(this: &PoolPass<'_>, view: &AzureView, members: &Members, wait: &Wait) -> (&'static str, String) {
    let list = |ids: &[String], detail: &dyn Fn(&str) -> Option<String>| {
        let name = |id: &String| {
            format!(
                "{}{}",
                this.pool_machine_name(id),
                detail(id).map(|detail| format!(" ({detail})")).unwrap_or_default()
            )
        };
        let shown = ids.iter().take(NAMES_SHOWN).map(name).collect::<Vec<_>>().join(", ");
        if ids.len() > NAMES_SHOWN { format!("{shown} and {} more", ids.len() - NAMES_SHOWN) } else { shown }
    };
    let names = |ids: &[String]| list(ids, &|_| None);
    match wait {
        Wait::SetBusy => (reason::PROVISIONING, "Azure is working on the scale set".to_owned()),
        Wait::Retry => (reason::PROVISIONING, "a write to Azure will be tried again".to_owned()),
        Wait::Missing { count } => (reason::SCALING_UP, format!("instances still to be made: {count}")),
        Wait::CapacityUnclear { capacity, listed } => (
            reason::SCALING_UP,
            format!(
                "Azure reports a capacity of {capacity} but lists {listed} instances; waiting for the two to agree"
            ),
        ),
        Wait::Outdated { count } => (reason::ROLLING_OUT, format!("instances still to be replaced: {count}")),
        Wait::Availability { ids, floor } => {
            (reason::WAITING_FOR_NODES, format!("{} can go once {floor} other Nodes are known to be ready", names(ids)))
        }
        Wait::Draining { ids } => {
            let step = |id: &str| Some(members.get(id)?.machine.as_ref()?.deleting_condition()?.reason.clone());
            (reason::SCALING_DOWN, format!("Cluster API is draining {}", list(ids, &step)))
        }
        Wait::InstancesDeleting { ids } => (reason::SCALING_DOWN, format!("Azure is deleting {}", names(ids))),
        Wait::Machines { ids } => {
            (reason::WAITING_FOR_MACHINES, format!("Cluster API has not made a Machine for {}", names(ids)))
        }
        Wait::Nodes { ids } => {
            let trouble = |id: &str| Some(view.observed()?.instances.get(id)?.trouble.as_ref()?.to_string());
            (reason::WAITING_FOR_NODES, format!("no ready Node for {}", list(ids, &trouble)))
        }
    }
}
