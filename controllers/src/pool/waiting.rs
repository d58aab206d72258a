//! Tells the user what a pool waits for.

use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_planner::pool::{Action, Ailment, Plan, Wait};

use super::PoolPass;
use super::azure_view::AzureView;
use super::desired::Desired;
use super::members::Members;
use crate::runtime::Stop;

const NAMES_SHOWN: usize = 5;

/// `Ok` if the pool is settled. Otherwise the stop says what it waits for.
pub fn outcome(
    this: &PoolPass<'_>,
    view: &AzureView,
    desired: &Desired,
    members: &Members,
    plan: &Plan,
    next_look: Duration,
) -> Result<(), Stop> {
    if let Some(error) = view.writes.errors().next() {
        return Err(Stop::AzureUntil { error: error.clone(), retry_after: next_look });
    }
    let (reason, message) = match &desired.model {
        Err(stop @ (Stop::Stale | Stop::Again | Stop::Kubernetes(_))) => return Err(stop.clone()),
        Err(stop @ Stop::AzureUntil { .. }) => return Err(stop.clone().no_later_than(next_look)),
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
    let failed_instance = view.instances().find_map(|instance| instance.trouble.as_ref());
    let reason = match (parts.first(), failed_instance) {
        _ if this.is_deleting() => reason::DELETING,
        (Some((reason::WAITING_FOR_NODES | reason::REPAIRING, _)), Some(trouble)) => &trouble.code,
        (first, _) => first.map_or(reason::PROVISIONING, |(reason, _)| reason),
    };
    (reason.to_owned(), parts.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join("; "))
}

fn describe_action(action: &Action) -> Option<(&'static str, String)> {
    let (reason, message) = match action {
        Action::CreateSet { .. } => (reason::PROVISIONING, "Azure is creating the scale set"),
        Action::UpdateModel => (reason::ROLLING_OUT, "Azure is updating the scale set's model"),
        Action::SetReplicas { .. } => (reason::PROVISIONING, "the MachinePool is taking on the scaler's replica count"),
        Action::UpdateInPlace | Action::PushJoinData | Action::Retarget { .. } | Action::ApplyLatestModel { .. } => {
            (reason::PROVISIONING, "Azure is updating the scale set")
        }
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
    let trouble = |id: &str| Some(view.observed()?.instances.get(id)?.trouble.as_ref()?.to_string());
    match wait {
        Wait::Stalled { ids } => (
            reason::ROLLOUT_STALLED,
            format!(
                "the new instances {} do not become ready, so the old ones stay; correct or revert the change",
                list(ids, &trouble)
            ),
        ),
        Wait::NeedsSurge => (
            reason::ROLLOUT_STALLED,
            "an externally scaled pool replaces an instance only by first adding one; set maxSurge to 1 or more"
                .to_owned(),
        ),
        Wait::Repair { ailment, ids, at } => {
            let ailment = match ailment {
                Ailment::Failed => "failed",
                Ailment::Stopped => "stopped",
                Ailment::FailedHealthCheck => "marked by a MachineHealthCheck",
                Ailment::NotJoined => "not joined",
                Ailment::NotReady => "not ready",
            };
            let when = at.map_or("being replaced".to_owned(), |at| format!("to be replaced from {at:.0}"));
            (reason::REPAIRING, format!("{} {ailment}, {when}: {}", ids.len(), list(ids, &trouble)))
        }
        Wait::SetBusy => (reason::PROVISIONING, "Azure is working on the scale set".to_owned()),
        Wait::Retry => (reason::RETRYING, "a write to Azure will be tried again".to_owned()),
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
        Wait::Machines { ids } => (reason::WAITING_FOR_MACHINES, format!("no Machine yet for {}", names(ids))),
        Wait::Nodes { ids } => (reason::WAITING_FOR_NODES, format!("no ready Node for {}", list(ids, &trouble))),
    }
}
