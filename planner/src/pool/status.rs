//! Tells the user what a pool waits for.

use std::collections::BTreeMap;

use capvmss_api::conditions::reason;
use capvmss_api::keys;
use jiff::Timestamp;

use super::disruption::holds::handover_is_held;
use super::disruption::{RepairTimer, outage, returns};
use super::instance::{Member, VmState};
use super::next_replacement::{describe_hold, describe_pending_edit};
use super::refresh::BUSY_INTERVAL;
use super::{
    Input, Inventory, MachinePhase, Outage, Plan, Planner, Reason, SetWrite, Step, UnhealthyReason, Wait, count,
};
use crate::backoff::after;
use crate::placement::{Cause, Shortfall};

const NAMES_SHOWN: usize = 5;
const CAUSES_SHOWN: usize = 8;

/// The Ready condition of a pool that is not settled.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub reason: String,
    pub message: String,
    /// Azure is at work for the pool.
    pub waits_for_azure: bool,
}

impl Planner<'_> {
    pub(super) fn report_health(&mut self) {
        let staying = || self.members.iter().filter(|member| member.is_staying() && !member.is_trial);
        let desired = self.spec.revision();
        let is_up_to_date = |it: &&Member| {
            it.is_current()
                && !it.due.is_some_and(Reason::is_rollout)
                && !it.has_drifted
                && it.revision.is_some()
                && desired.is_none_or(|_| it.revision.as_deref() == desired)
        };
        (self.plan.up_to_date, self.plan.available) =
            (count(staying().filter(is_up_to_date)), count(staying().filter(|member| member.is_available())));
        self.wait_for(self.ids(|member| member.is_stuck_deleting(self.spec, self.now)), Wait::StuckDeleting);
        self.wait_for(self.ids(|member| member.state == VmState::Missing), Wait::Unconfirmed);
        let predecessors = self.predecessors();
        self.plan.is_provisioned =
            self.inventory.set.is_some() && self.spec.successor.is_none() && predecessors.is_empty();
        if self.spec.deleting {
            let is_held = self.spec.awaits_successor(self.now) && self.members.iter().any(|member| member.is_staying());
            self.plan.waits.extend(is_held.then_some(Wait::Successor));
            self.spec.end_of_rename().into_iter().for_each(|time| self.replan_at(time));
            return;
        }
        self.wait_for(predecessors, Wait::Predecessors);
        self.plan.waits.extend(self.spec.successor.as_ref().map(|_| Wait::Successor));
        if self.spec.successor.as_ref().is_some_and(|it| it.is_available && !it.has_taken_over)
            && !handover_is_held(self.input, self.members)
        {
            // No watch tells us when the MachinePool's list changes.
            self.replan_at(after(self.now, BUSY_INTERVAL));
        }
        self.report_outage();
        self.report_next_replacements();
        // At a takeover, the Event of the adoption names these.
        let fields = self.plan.history.new_differences(&self.input.history).join(", ");
        if !fields.is_empty() && self.inventory.set.as_ref().is_some_and(|set| set.revision.is_some()) {
            let note = format!(
                "The scale set differs from the spec in {fields}, and stays that way until the next rollout updates \
                 its model"
            );
            self.step(Step::Event { is_warning: true, reason: reason::STILL_DIFFERS, note });
        }
        if !self.drift.is_empty() {
            self.wait(Wait::ModelDrifted(self.drift.keys().copied().collect()));
        }
        let (repairs, spec) = (self.plan.memory.disruptions.repairs.clone(), self.spec);
        let is_backing_off = repairs.is_backing_off(spec, self.now);
        let outdated = count(staying().filter(|member| member.is_rolling()));
        // A new instance gets its time to join, unless its forerunners have failed to.
        let has_failed = |timer: RepairTimer| {
            let may_yet_join = [UnhealthyReason::NotJoined, UnhealthyReason::NotReady].contains(&timer.reason);
            timer.end_of_grace(spec) <= self.now || !may_yet_join || is_backing_off
        };
        let stalls = |it: &Member| it.due.is_none() && !it.is_ready() && repairs.timer(it).is_some_and(has_failed);
        if outdated > 0 {
            self.wait_for(self.ids(stalls), Wait::Stalled);
            self.wait(Wait::Outdated(outdated));
        }

        let trials = self.members.iter().filter(|member| member.is_trial);
        let ends = trials.flat_map(|trial| [repairs.time_of(spec, trial), Some(returns::deadline(self.input, trial))]);
        ends.flatten().for_each(|time| self.replan_at(time));

        let mut unready = Vec::new();
        let mut unhealthy: BTreeMap<(UnhealthyReason, bool), (Vec<String>, Option<Timestamp>)> = BTreeMap::new();
        for member in staying().filter(|member| member.machine().is_some()) {
            let (timer, at) = (repairs.timer(member), repairs.time_of(spec, member));
            at.into_iter().for_each(|at| self.replan_at(at));
            match timer.filter(|timer| repairs.awaits_repair(spec, timer, self.now)) {
                // It is reported with the next replacements.
                Some(timer) if member.repair_hold(timer.reason, self.now).is_some() => {}
                Some(timer) => {
                    let (ids, first) = unhealthy.entry((timer.reason, timer.given_up)).or_insert((Vec::new(), at));
                    ids.push(member.id.clone());
                    *first = at.min(*first);
                }
                None => unready.extend((!member.is_ready()).then(|| member.id.clone())),
            }
        }
        self.plan.waits.extend(unhealthy.into_iter().map(|((reason, _), (ids, at))| Wait::Repair { reason, ids, at }));
        let deadline = |member: &Member| {
            let timer = repairs.timer(member).filter(|timer| timer.reason == UnhealthyReason::NotJoined)?;
            let is_repaired = unready.contains(&member.id) && member.repair_hold(timer.reason, self.now).is_none();
            repairs.time_of(spec, member).filter(|_| is_repaired).map(|at| (at, member.id.clone()))
        };
        let first = staying().filter_map(deadline).min();
        self.plan.waits.extend(first.map(|(at, id)| Wait::JoinDeadline { id, at }));
        self.wait_for(unready, Wait::Nodes);
        self.wait_for(self.ids(|it| it.is_staying() && it.is_ready() && it.is_soaking()), Wait::Soaking);
        self.wait_for(
            self.ids(|it| it.is_staying() && it.is_ready() && it.state == VmState::Failed),
            Wait::FailedButReady,
        );
    }

    /// The Machines of the MachinePool's earlier pool that must be drained before Cluster API follows our list. Once it
    /// does follow, the pool stays provisioned, or Cluster API would stop.
    fn predecessors(&self) -> Vec<String> {
        let objects = &self.input.objects;
        let are_awaited = !objects.is_provisioned && self.spec.successor.is_none();
        let undrained = objects.other_pools_machines.iter().filter(|(_, phase)| **phase != MachinePhase::Drained);
        undrained.filter(|_| are_awaited).map(|(name, _)| name.clone()).collect()
    }

    fn report_outage(&mut self) {
        let Some(outage) = outage::find(self.members) else { return };
        let is_news = self.last.disruptions.repairs.outage_since.is_none() && outage != Outage::WorkloadUnreachable;
        let wait = Wait::Outage(outage);
        if is_news {
            let note = describe_wait(self.input, self.inventory, &wait).1;
            self.step(Step::Event { is_warning: true, reason: reason::REPAIR_SUSPENDED, note });
        }
        self.wait(wait);
    }
}

/// `None` if the pool is settled.
pub fn progress(input: &Input, inventory: &Inventory, plan: &Plan) -> Option<Progress> {
    let (held, active): (Vec<&Wait>, _) = plan.waits.iter().partition(|wait| matches!(wait, Wait::Held { .. }));
    let [held, active] = [held, active].map(|waits| waits.into_iter().map(|it| describe_wait(input, inventory, it)));
    let mut parts: Vec<(&str, String)> =
        active.chain(plan.steps.iter().filter_map(describe_step)).chain(held).collect();
    parts.dedup();
    let trouble = inventory.instances.values().find_map(|instance| instance.trouble.as_ref());
    let reason = match (parts.first(), trouble) {
        _ if input.spec.deleting => reason::DELETING,
        _ if plan.is_settled() => return None,
        (Some((reason::WAITING_FOR_NODES | reason::REPAIRING, _)), Some(trouble)) => &trouble.code,
        (first, _) => first.map_or(reason::PROVISIONING, |(reason, _)| reason),
    };
    let is_on_azure = |wait: &Wait| {
        matches!(wait, Wait::SetBusy | Wait::Launching(_) | Wait::InstancesDeleting(_) | Wait::Extending(_))
    };
    Some(Progress {
        reason: reason.to_owned(),
        message: parts.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join("; "),
        waits_for_azure: plan.waits.iter().any(is_on_azure) || plan.steps.iter().any(|it| matches!(it, Step::Set(_))),
    })
}

fn describe_step(step: &Step) -> Option<(&str, String)> {
    let (reason, message) = match step {
        Step::Set(SetWrite::Create { .. } | SetWrite::CreateWithoutProfile) => {
            (reason::PROVISIONING, "Azure is creating the scale set")
        }
        Step::Set(SetWrite::UpdateModel { .. } | SetWrite::UpdateRevisionTag) => {
            (reason::ROLLING_OUT, "Azure is updating the scale set's model")
        }
        Step::Set(SetWrite::Delete) => (reason::DELETING, "Azure is deleting the scale set"),
        // A wait says more about these.
        Step::Set(SetWrite::Grow { .. } | SetWrite::DeleteInstances(_)) => return None,
        Step::Set(_) => (reason::PROVISIONING, "Azure is updating the scale set"),
        Step::SetReplicas(_) => (
            reason::PROVISIONING,
            "the MachinePool's replicas are being set to the count that the autoscaler chose in Azure",
        ),
        Step::UpsertPoolMachine { .. } => (reason::WAITING_FOR_MACHINES, "new instances are getting their Machines"),
        Step::DeleteMachine { .. } | Step::DeletePoolMachine(_) => (reason::SCALING_DOWN, "Machines are being deleted"),
        _ => return None,
    };
    Some((reason, message.to_owned()))
}

fn describe_shortfall(Shortfall { count, causes }: &Shortfall) -> (&str, String) {
    let describe = |(index, cause): (usize, &Cause)| {
        let zones = if cause.zones.is_empty() { String::new() } else { format!(" in zone {}", cause.zones.join(", ")) };
        let until = cause.until.map(|until| format!(", to be tried again at {until:.0}")).unwrap_or_default();
        // Azure's words are long, and the same for each size.
        let is_new = cause.until.is_none() || causes.iter().take(index).all(|earlier| earlier.code != cause.code);
        let message = if is_new { format!(": {}", cause.message) } else { String::new() };
        format!("{}{zones}{until} ({}{message})", cause.what, cause.code)
    };
    let mut tried: Vec<String> = causes.iter().enumerate().take(CAUSES_SHOWN).map(describe).collect();
    tried.extend((causes.len() > CAUSES_SHOWN).then(|| format!("and {} more", causes.len() - CAUSES_SHOWN)));
    let reason = causes.first().map_or(reason::SCALING_UP, |cause| &cause.code);
    (reason, format!("Azure cannot provide {count} of the instances: {}", tried.join("; ")))
}

/// The first few of these instances, each with its detail if it has one.
fn list(input: &Input, ids: &[String], detail: &dyn Fn(&String) -> Option<String>) -> String {
    let name = |id: &String| {
        let detail = detail(id).map(|detail| format!(" ({detail})")).unwrap_or_default();
        format!("{}{detail}", keys::pool_machine_name(&input.spec.name, id))
    };
    let shown = ids.iter().take(NAMES_SHOWN).map(name).collect::<Vec<_>>().join(", ");
    if ids.len() > NAMES_SHOWN { format!("{shown} and {} more", ids.len() - NAMES_SHOWN) } else { shown }
}

pub(super) fn names(input: &Input, ids: &[String]) -> String {
    list(input, ids, &|_| None)
}

pub(super) fn describe_wait<'a>(input: &Input, inventory: &Inventory, wait: &'a Wait) -> (&'a str, String) {
    use reason::*;
    let names = |ids: &[String]| names(input, ids);
    let troubled =
        |ids: &[String]| list(input, ids, &|id| Some(inventory.instances.get(id)?.trouble.as_ref()?.to_string()));
    let boot_log = |id: Option<&String>| {
        let name = id.map(|id| keys::pool_machine_name(&input.spec.name, id));
        name.map(|name| format!("; `capvmss logs {name}` prints its boot log")).unwrap_or_default()
    };
    match wait {
        Wait::BrokenRule(rule) => {
            (PLAN_REFUSED, format!("the provider's next step would break the rule that {rule}; please report this"))
        }
        Wait::UnreadableLaunch { id, cause } => {
            let remedy = "restore the annotation, or delete the instance's Machine, or its AzureMachinePoolMachine \
                if it has none";
            let (name, annotation) = (names(std::slice::from_ref(id)), keys::LAUNCH);
            (INVALID_SPEC, format!("the annotation {annotation} of {name} cannot be read ({cause}); {remedy}"))
        }
        Wait::UnreadableProtection { id, text } => {
            let remedy = "write a time such as 2027-01-09T00:00:00Z, or remove the annotation. Until then the \
                Machine is protected";
            let (name, annotation) = (names(std::slice::from_ref(id)), keys::PROTECT_UNTIL);
            (
                INVALID_SPEC,
                format!("the annotation {annotation} of {name} is \"{text:.64}\", which is not a time; {remedy}"),
            )
        }
        Wait::PendingEdit(edit) => (edit.hold().name(), describe_pending_edit(edit)),
        Wait::Held { hold, reason, ids } => {
            (hold.name(), format!("the replacement of {} ({reason}) waits {}", names(ids), describe_hold(input, *hold)))
        }
        Wait::ScaleInHeld { hold, ids } => (
            hold.name(),
            format!(
                "the only instances left to remove are {}, so scale-in waits {}",
                names(ids),
                describe_hold(input, *hold)
            ),
        ),
        Wait::Soaking(ids) => (
            WAITING_FOR_NODES,
            format!("the pool is waiting for {} to pass minReadySeconds or readinessGates", names(ids)),
        ),
        Wait::Successor => {
            let Some(successor) = &input.spec.successor else {
                return (DELETING, "the pool waits a moment, in case its MachinePool is pointed at another".to_owned());
            };
            let fate = match inventory.instances.len() {
                0 => "this pool has no instances, so you can delete it",
                _ if input.spec.deleting => {
                    "its instances are removed once the new pool's Nodes are ready, or when you delete their Machines"
                }
                _ => "this pool no longer grows, and its instances are removed once the new pool's Nodes are ready",
            };
            let name = &successor.name;
            (NOT_REFERENCED, format!("nothing refers to this pool, as its MachinePool now names {name}; {fate}"))
        }
        Wait::ReplicasContested(writer) => {
            let writer = writer.as_deref().unwrap_or("another writer");
            let remedy = "remove replicas from its manifest or topology, or remove the annotation";
            let annotation = keys::REPLICAS_MANAGED_BY;
            (
                REPLICAS_CONTESTED,
                format!("{writer} keeps resetting the MachinePool's spec.replicas; {remedy} {annotation}"),
            )
        }
        Wait::Prices => (
            SCALING_UP,
            "the pool is waiting briefly for Azure's price list, so that it can try the cheapest size first".to_owned(),
        ),
        Wait::JoinToken => (
            SCALING_UP,
            "the pool is waiting briefly for Cluster API to renew the join token, which may have expired during the \
             pause"
                .to_owned(),
        ),
        Wait::Outage(Outage::MostAreDown(ids)) => {
            let advice =
                "most instances are stopped or failed, so none is repaired; start them, or delete their Machines";
            (REPAIR_SUSPENDED, format!("{advice}: {}", troubled(ids)))
        }
        Wait::Outage(Outage::WorkloadUnreachable) => {
            (WAITING_FOR_NODES, "Cluster API cannot reach the workload cluster, so nothing is repaired".to_owned())
        }
        Wait::Unconfirmed(ids) => (
            VM_NOT_FOUND,
            format!(
                "Azure answers 404 for {}; in case that is a mistake, an instance counts as gone only when Azure has \
                 kept answering 404 and its Node is not ready",
                names(ids)
            ),
        ),
        Wait::NamesInUse(ids) => (
            SCALING_UP,
            format!(
                "the scale set grows once the Machines {} are gone, because Azure may give their names to new \
                 instances",
                names(ids)
            ),
        ),
        Wait::FailedButReady(ids) => (
            REPAIRING,
            format!(
                "Azure reports {} of the instances as failed, but each is kept for as long as the Node is ready: {}",
                ids.len(),
                troubled(ids)
            ),
        ),
        Wait::Predecessors(machines) => {
            let shown = machines.iter().take(NAMES_SHOWN).map(String::as_str).collect::<Vec<_>>().join(", ");
            (
                WAITING_FOR_MACHINES,
                format!("this pool takes over once the earlier pool's Machines, such as {shown}, are drained"),
            )
        }
        Wait::Stalled(ids) => (
            ROLLOUT_STALLED,
            format!(
                "the new instances {} do not become ready, so the old ones stay; correct or revert the change{}{}",
                troubled(ids),
                boot_log(ids.first()),
                Reason::Unhealthy(UnhealthyReason::NotJoined).advice(),
            ),
        ),
        Wait::StuckDeleting(ids) => (
            DELETION_STUCK,
            format!("Azure has not finished deleting {} in time, so the delete is forced and repeated", names(ids)),
        ),
        Wait::NeedsSurge => (
            ROLLOUT_STALLED,
            "a pool that is scaled in Azure can replace an instance only by first adding one; set maxSurge to 1 or more"
                .to_owned(),
        ),
        Wait::NoRoomToReplace(ids) => {
            let remedy = "raise one of the two in spec.strategy.rollingUpdate";
            (
                ROLLOUT_STALLED,
                format!("{} cannot be replaced, as maxSurge and maxUnavailable are both zero; {remedy}", names(ids)),
            )
        }
        Wait::Repair { reason, ids, at } => {
            let when = at.map_or("now".to_owned(), |at| format!("starting at {at:.0}"));
            let (count, cause) = (ids.len(), Reason::Unhealthy(*reason));
            let log = boot_log(ids.first().filter(|_| *reason == UnhealthyReason::NotJoined));
            (
                REPAIRING,
                format!(
                    "the pool replaces {count} of its instances ({cause}) {when}: {}{log}{}",
                    troubled(ids),
                    cause.advice()
                ),
            )
        }
        Wait::Shortfall(shortfall) => describe_shortfall(shortfall),
        Wait::ModelDrifted(fields) => {
            (REPAIRING, format!("the scale set's {} was changed in Azure, and is being put back", fields.join(", ")))
        }
        Wait::Launching(ids) => (SCALING_UP, format!("Azure is creating {}", names(ids))),
        Wait::Leftovers => (DELETING, "the pool's last NICs and disks are being deleted".to_owned()),
        Wait::SetBusy => (PROVISIONING, "Azure is working on the scale set".to_owned()),
        Wait::Retry => (RETRYING, "a write to Azure will be tried again".to_owned()),
        Wait::Missing(count) => (SCALING_UP, format!("instances still to be made: {count}")),
        Wait::CapacityUnclear { capacity, listed } => (
            SCALING_UP,
            format!(
                "Azure reports a capacity of {capacity} but lists {listed} instances; waiting for the two to agree"
            ),
        ),
        Wait::AttachedVms(count) => (
            SCALING_UP,
            format!(
                "{count} other VMs are attached to the scale set, so the pool grows only once the scale set's \
                 capacity has been steady for 2 minutes"
            ),
        ),
        Wait::Outdated(count) => (ROLLING_OUT, format!("instances still to be replaced: {count}")),
        Wait::Availability { ids, floor } => {
            (WAITING_FOR_NODES, format!("{} can be removed once {floor} other Nodes are known to be ready", names(ids)))
        }
        Wait::Draining(ids) => {
            let step = |id: &String| input.objects.machine(id)?.deletion_step.clone();
            let blocker = ids.iter().find_map(|id| input.objects.machine(id)?.deletion_blocker.as_ref());
            let blocker = blocker.map(|blocker| format!(": {blocker}")).unwrap_or_default();
            (SCALING_DOWN, format!("Cluster API is draining {}{blocker}", list(input, ids, &step)))
        }
        Wait::InstancesDeleting(ids) => (SCALING_DOWN, format!("Azure is deleting {}", names(ids))),
        Wait::Machines(ids) => {
            (WAITING_FOR_MACHINES, format!("Cluster API has made no Machine yet for {}", names(ids)))
        }
        Wait::Nodes(ids) => (WAITING_FOR_NODES, format!("there is no ready Node for {}", troubled(ids))),
        Wait::JoinDeadline { id, at } => {
            let name = names(std::slice::from_ref(id));
            (WAITING_FOR_NODES, format!("{name} is replaced unless it joins by {at:.0}{}", boot_log(Some(id))))
        }
        Wait::Extending(ids) => (PROVISIONING, format!("Azure is adding the extensions or tags of {}", names(ids))),
        Wait::CleaningUp(ids) => (
            CLEANING_UP,
            format!(
                "the provider is cleaning up after failed attempts to create VMs, whose NICs Azure keeps reserved \
                 for up to 3 minutes: {}",
                names(ids)
            ),
        ),
    }
}
