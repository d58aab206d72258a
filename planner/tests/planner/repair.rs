//! Replacing unhealthy instances.

use capvmss_planner::pool::*;

use poolsim::{KINDS, State, World};

#[test]
fn a_failed_or_stopped_instance_is_replaced_after_its_grace_period_and_for_that_reason() {
    for kind in KINDS {
        for (state, why) in [(State::Failed, UnhealthyReason::Failed), (State::Stopped, UnhealthyReason::Stopped)] {
            let mut world = World::settled(kind, 2, 1, 0);
            let (id, reason) = (world.azure.vms[0].id.clone(), Reason::Unhealthy(why));
            (world.azure.vms[0].state, world.azure.vms[0].node) = (state, Some(false));
            world.restart();
            assert!(matches!(world.run(4).waits[0], Wait::Repair { reason, at: Some(_), .. } if reason == why));
            assert!(world.steps.is_empty());
            world.settle();
            let deletions = world.steps.iter().filter(|(_, step)| matches!(step, Step::DeleteMachine { .. }));
            assert_eq!(Vec::from_iter(deletions.map(|(_, step)| step)), [&Step::DeleteMachine { id, reason }]);
        }
    }
}

#[test]
fn an_instance_that_is_deleted_in_azure_loses_its_machine_and_is_replaced() {
    for kind in KINDS {
        let mut world = World::settled(kind, 2, 1, 0);
        let lost = world.azure.vms.remove(0).id;
        world.settle();
        assert!(!world.capi.pool_machines.contains_key(&lost) && !world.azure.nics.contains_key(&lost));
        assert_eq!(world.azure.made, 3);
    }
}

#[test]
fn a_grace_period_starts_again_when_evidence_returns() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 1);
    (world.azure.vms[0].state, world.azure.vms[0].node) = (State::Failed, Some(false));
    world.restart();
    world.run(4);
    world.capi.workload_is_down = true;
    world.run(1);
    world.capi.workload_is_down = false;
    assert!(world.run(4).replan_at.is_some() && world.azure.made == 2);
    world.settle();
    assert_eq!(world.ids(), ["1", "2"]);
}

#[test]
fn an_instance_that_fails_for_a_while_is_kept() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 1);
    for _ in 0..5 {
        (world.azure.vms[0].state, world.azure.vms[0].node) = (State::Failed, Some(false));
        world.run_until(|world| !world.plan.is_settled());
        assert_eq!(world.run(3).available, 1);
        (world.azure.vms[0].state, world.azure.vms[0].node) = (State::Running, Some(true));
        world.settle();
    }
    assert_eq!(world.azure.made, 2);
}

#[test]
fn a_health_check_that_marks_all_replaces_them_a_few_at_a_time() {
    let mut world = World::settled(Kind::Uniform, 6, 0, 2);
    for index in 0..6 {
        world.machine(&index.to_string()).failed_health_check = true;
        world.azure.vms[index].node = Some(false);
    }
    world.run_until(|world| world.ids().len() < 6);
    assert_eq!(world.ids().len(), 4);
    world.settle();
    assert_eq!(world.azure.made, 12);
}

#[test]
fn replacements_that_join_and_then_fail_are_retried_ever_more_slowly() {
    let mut world = World::settled(Kind::Uniform, 1, 1, 0);
    world.advance(std::time::Duration::from_hours(24), |world| {
        let booted = world.azure.vms.iter_mut().filter(|vm| vm.state == State::Running);
        booted.for_each(|vm| (vm.state, vm.node) = (State::Failed, Some(false)));
        false
    });
    assert!((10..=20).contains(&world.azure.made) && world.broken_rule.is_none(), "{}", world.describe());
}

#[test]
fn the_wait_for_a_node_says_when_it_is_given_up_and_how_to_read_its_boot_log() {
    let mut world = World::settled(Kind::Uniform, 1, 1, 0);
    world.spec.replicas = Some(2);
    world.run_until(|world| world.ids().len() == 2);
    world.azure.vms[1].joins_at += std::time::Duration::from_hours(9);
    world.run(5);
    let Some(&Wait::JoinDeadline { at, .. }) = world.plan.waits.last() else { panic!("{}", world.describe()) };
    let input = world.input(Freshness::default());
    let message = progress(&input, world.controller.memory.inventory(), &world.plan).unwrap().message;
    assert!(message.contains(&format!("pool-1 is replaced unless it joins by {at:.0}; `capvmss logs pool-1`")));
    world.run_until(|world| world.machine("1").phase != MachinePhase::Live);
    assert!((0..30).contains(&world.now.duration_since(at).as_secs()), "{} {at}", world.now);
    let advice = world
        .steps
        .iter()
        .filter_map(|(_, it)| if let Step::DeleteMachine { reason, .. } = it { Some(reason.advice()) } else { None });
    assert!(advice.collect::<String>().contains("raise KUBEADM_BOOTSTRAP_TOKEN_TTL"));
}
