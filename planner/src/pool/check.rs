//! The rules of a pool, checked on each plan before it is carried out. A plan that breaks one is a bug, and is dropped.
//!
//! These checks share no reasoning with the decisions that they guard.

use super::instance::{Member, Phase};
use super::{Input, Inventory, MachinePhase, Reason, SetWrite, Step, VmCall, count};

/// The error is the rule that the steps would break.
pub(super) fn plan(
    input: &Input,
    replicas: u32,
    inventory: &Inventory,
    members: &[Member],
    steps: &[Step],
) -> Result<(), &'static str> {
    let spec = &input.spec;
    let keeps = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
    let instance = |id: &String| members.iter().find(|member| member.id == *id && member.is_instance());
    let may_lose_vm = |member: &Member| match member.machine_or_stray() {
        Some(machine) => machine.phase == MachinePhase::Drained,
        None => spec.deleting || member.phase == Phase::LaunchFailed || member.is_deleting(),
    };
    let live = count(inventory.instances.values().filter(|instance| !instance.is_deleting()));
    let present = count(members.iter().filter(|it| it.is_instance() && !it.is_stuck));
    let mut staying = count(members.iter().filter(|member| member.is_staying() && !inventory.is_missing(&member.id)));
    let mut ready = count(members.iter().filter(|member| member.is_staying() && member.is_ready()));

    keeps(
        steps.iter().filter(|step| matches!(step, Step::Set(_))).count() <= 1,
        "the scale set is written at most once in each reconcile",
    )?;
    for step in steps {
        let added = step.added();
        keeps(
            added == 0 || present + added <= replicas.saturating_add(spec.max_surge),
            "growth stays within maxSurge",
        )?;
        match step {
            Step::Set(SetWrite::Grow { capacity, .. } | SetWrite::UpdateModel { capacity: Some(capacity) }) => {
                keeps(*capacity >= live, "the capacity is never set below the number of existing instances")?;
            }
            Step::Set(SetWrite::DeleteInstances(ids)) | Step::ForceDeletes(ids) => {
                keeps(ids.iter().filter_map(instance).all(may_lose_vm), "an instance is deleted only after its drain")?;
            }
            Step::Vm { id, call: VmCall::Delete } => {
                keeps(instance(id).is_none_or(may_lose_vm), "an instance is deleted only after its drain")?;
            }
            Step::Set(SetWrite::Delete) => {
                let is_drained = members.iter().filter(|member| member.is_instance()).all(may_lose_vm);
                keeps(
                    spec.deleting && is_drained,
                    "the scale set is deleted only with its pool, after its Nodes are drained",
                )?;
            }
            Step::DeletePoolMachine(id) => {
                let is_renewed = |it: &Member| it.machine().is_none_or(|machine| machine.phase == MachinePhase::Live);
                keeps(instance(id).is_none_or(is_renewed), "a pool machine is deleted only after its VM")?;
            }
            Step::DeleteMachine { reason: Reason::PoolDeleted, .. } => {
                keeps(spec.deleting, "a Machine is deleted only for a reason that applies")?
            }
            Step::DeleteMachine { reason: Reason::Superseded, .. } => {
                keeps(spec.successor.is_some(), "a Machine is deleted only for a reason that applies")?;
            }
            Step::DeleteMachine { id, .. } if inventory.is_missing(id) => {
                return Err("a single 404 from Azure is not enough to delete a Machine");
            }
            Step::DeleteMachine { id, reason } if let Some(member) = instance(id).filter(|it| it.is_staying()) => {
                let is_asked_for = reason.is_fault() || *reason == Reason::Requested;
                keeps(is_asked_for || member.protection(input.now).is_none(), "a protected Machine stays")?;
                let is_autoscalers_choice = member.is_marked() && staying > replicas;
                (staying, ready) = (staying.saturating_sub(1), ready.saturating_sub(member.is_ready().into()));
                let is_within_budget = !member.is_ready() || ready >= replicas.saturating_sub(spec.max_unavailable);
                keeps(is_within_budget || is_autoscalers_choice, "removals stay within maxUnavailable")?;
            }
            _ => {}
        }
    }
    Ok(())
}
