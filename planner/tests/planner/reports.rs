//! What a pass writes to the status of a pool and of its pool machines, and to Events.

use capvmss_api::{AzureMachinePoolMachineStatus, AzureMachinePoolStatus};
use capvmss_planner::pool::*;
use poolsim::{KINDS, World};

/// The status of the pool's first pool machine, and the reason of its Ready condition.
fn first_status(
    world: &mut World,
    edit: impl FnOnce(&mut Spec, &mut Machine),
) -> (AzureMachinePoolMachineStatus, String) {
    let mut input = world.input(Freshness::default());
    let (id, mut pool_machine) = input.objects.pool_machines.pop_first().unwrap();
    edit(&mut input.spec, pool_machine.machine.as_mut().unwrap());
    let report = Report { input: &input, plan: &world.plan, memory: &world.controller.memory };
    let mut status = AzureMachinePoolMachineStatus::default();
    let reason = report.update_pool_machine(&id, &pool_machine, &mut status).reason;
    (status, reason)
}

#[test]
fn a_pool_machine_is_ready_only_with_a_ready_node_that_is_not_draining() {
    for kind in KINDS {
        let mut world = World::settled(kind, 2, 1, 0);
        let mut readiness = |edit: fn(&mut Machine)| {
            let (status, reason) = first_status(&mut world, |_, machine| edit(machine));
            (status.ready.unwrap(), reason)
        };
        assert_eq!(readiness(|_| {}), (true, "Ready".into()));
        assert_eq!(readiness(|machine| machine.node = NodeHealth::Unknown), (false, "Ready".into()));
        assert_eq!(readiness(|machine| machine.phase = MachinePhase::Draining), (false, "Draining".into()));
    }
}

#[test]
fn a_pool_machine_lacks_the_latest_model_after_any_edit_and_keeps_it_while_the_spec_is_refused() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 0);
    let mut is_latest = |edit: fn(&mut Spec)| first_status(&mut world, |spec, _| edit(spec)).0.latest_model_applied;
    assert_eq!(is_latest(|_| {}), Some(true));
    assert_eq!(is_latest(|spec| spec.template = Template::Unusable), Some(true));
    assert_eq!(is_latest(|spec| spec.template = Template::Usable(Model::default())), Some(false));
    let awaits_data =
        |spec: &mut Spec| spec.pending_edits.push(PendingEdit::Bootstrap { config: "a".into(), is_renewed: true });
    assert_eq!(is_latest(awaits_data), Some(false));
}

#[test]
fn a_provisioned_pool_stays_so_until_its_machine_pool_refers_to_another() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 0);
    let (mut input, mut status) = (world.input(Freshness::default()), AzureMachinePoolStatus::default());
    let (memory, unprovisioned) = (&world.controller.memory, Plan { is_provisioned: false, ..world.plan.clone() });
    Report { input: &input, plan: &world.plan, memory }.update_pool(&mut status);
    assert_eq!((status.ready, status.replicas, status.available_replicas), (Some(true), Some(2), Some(2)));
    Report { input: &input, plan: &unprovisioned, memory }.update_pool(&mut status);
    assert_eq!(status.ready, Some(true));
    input.spec.successor = Some(Successor::default());
    Report { input: &input, plan: &unprovisioned, memory }.update_pool(&mut status);
    assert_eq!(status.ready, Some(false));
}

#[test]
fn the_event_of_a_model_update_tells_a_rollout_from_the_repair_of_drift() {
    let world = World::settled(Kind::Uniform, 2, 1, 0);
    let event = |model| SetWrite::UpdateModel { capacity: None }.event(model, world.controller.memory.inventory());
    let edited =
        Model { revision: "second".into(), changed_fields: vec!["template.vmSize".into()], ..Model::default() };
    let note = "Rolling out revision second, as these changed: template.vmSize";
    assert_eq!(event(Some(&edited)), Some(("RollingOut", note.into())));
    assert_eq!(event(world.spec.model()).unwrap().0, "Repairing");
}
