//! What a pass writes to the status of a pool and of its pool machines, and to Events.

use capvmss_api::AzureMachinePoolMachineStatus;
use capvmss_api::azure::{Class, Error};
use capvmss_planner::backoff::Backoff;
use capvmss_planner::pool::*;
use jiff::Timestamp;
use poolsim::{Fault, KINDS, World};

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
fn a_pool_is_provisioned_once_its_predecessor_is_drained_and_stays_so_until_it_has_a_successor() {
    let mut world = World::new(Kind::Uniform, 2, 1, 0, 0);
    let mut with_old_machine = |phase| {
        world.capi.other_pools_machines = [("old".to_owned(), phase)].into();
        (world.run(15).waits.clone(), world.capi.status.ready)
    };
    assert_eq!(with_old_machine(MachinePhase::Draining), (vec![Wait::Predecessors(vec!["old".into()])], Some(false)));
    assert_eq!(with_old_machine(MachinePhase::Drained), (vec![], Some(true)));
    assert_eq!(with_old_machine(MachinePhase::Live), (vec![], Some(true)));
    assert_eq!((world.capi.status.replicas, world.capi.status.available_replicas), (Some(2), Some(2)));
    world.spec.successor = Some(Successor::default());
    assert_eq!((world.run(1).waits.clone(), world.capi.status.ready), (vec![Wait::Successor], Some(false)));
}

#[test]
fn ready_names_a_failure_before_a_refused_spec_and_that_before_work_under_way() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 0);
    let mut reason_after = |edit: fn(&mut World)| {
        edit(&mut world);
        world.run(1);
        match world.readiness.clone() {
            Readiness::Failed(error) => error.code,
            Readiness::Waiting(progress) => progress.reason,
            other => format!("{other:?}"),
        }
    };
    assert_eq!(reason_after(|_| {}), "Ready");
    assert_eq!(reason_after(|world| world.spec.template = Template::Unusable), "NoModel");
    assert_eq!(reason_after(|world| world.roll_to("second")), "RollingOut");
    let refuse = |world: &mut World| world.refusal = Some(("InvalidSpec".into(), "a typo".into()));
    assert_eq!(reason_after(refuse), "InvalidSpec");
    let fail = |world: &mut World| {
        (world.spec.replicas, world.azure.fault) = (Some(9), Some(Fault::Writes(Class::Forbidden)));
    };
    assert_eq!(reason_after(fail), "WriteFailed");
}

#[test]
fn a_lookup_that_fails_in_passing_is_reported_and_backs_off_whatever_is_edited() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 0);
    (world.spec.template, world.azure.lookups) = (Template::Unknown, 0);
    for token in 1..=10 {
        world.join_token = token;
        world.run(1);
    }
    assert!(matches!(&world.readiness, Readiness::Failed(error) if error.code == "LookupFailed"));
    assert!((8..=11).contains(&world.azure.lookups), "{}", world.azure.lookups);
    world.roll_to("first");
    world.run(6);
    assert_eq!(world.readiness, Readiness::Ready);
}

#[test]
fn a_failure_whose_back_off_ends_during_a_pass_is_retried_at_once() {
    let (mut backoff, start) = (Backoff::default(), Timestamp::UNIX_EPOCH);
    assert_eq!(backoff.retry_at(start), None);
    let end = backoff.fail(Error::new(Class::Transient, "Failed", ""), start);
    assert_eq!([start, Timestamp::MAX].map(|now| backoff.retry_at(now)), [Some(end), Some(Timestamp::MAX)]);
}

#[test]
fn only_a_pool_with_a_model_stores_its_record_and_any_with_a_set_gets_its_finalizer_back() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 0);
    let mut input = world.input(Freshness::default());
    assert_eq!(plan(&input, &world.controller.memory).commit, Commit::Record);
    input.spec.template = Template::Unusable;
    assert_eq!(plan(&input, &world.controller.memory).commit, Commit::Nothing);
    input.has_finalizer = false;
    assert_eq!(plan(&input, &world.controller.memory).commit, Commit::Finalizer);
    assert_eq!(plan(&input, &Memory::default()).commit, Commit::Nothing);
}

#[test]
fn a_machine_gets_its_pools_timeouts_before_it_is_deleted() {
    let mut world = World::settled(Kind::Uniform, 1, 1, 0);
    (world.spec.replicas, world.machine("0").lacks_settings) = (Some(0), true);
    let input = world.input(Freshness { machines: true, ..Freshness::default() });
    let steps = plan(&input, &world.controller.memory).steps;
    assert!(matches!(steps[..], [Step::UpdateMachine(_), Step::DeleteMachine { .. }]), "{steps:?}");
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
