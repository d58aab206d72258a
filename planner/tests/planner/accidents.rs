//! Wrong answers, outages and people's mistakes, none of which may cost a node that runs.

use std::time::Duration;

use capvmss_planner::backoff::between;
use capvmss_planner::pool::*;

use poolsim::{KINDS, Lie, State, World};

fn removals(world: &World) -> Vec<Reason> {
    let reason =
        |(_, step): &(_, Step)| if let Step::DeleteMachine { reason, .. } = step { Some(*reason) } else { None };
    world.steps.iter().filter_map(reason).collect()
}

fn stop(world: &mut World, indexes: impl IntoIterator<Item = usize>) {
    for index in indexes {
        (world.azure.vms[index].state, world.azure.vms[index].node) = (State::Stopped, Some(false));
    }
}

#[test]
fn however_long_azure_answers_404_a_ready_node_stays() {
    for kind in KINDS {
        for lie in [Lie::NoGroup, Lie::NoInstances] {
            let mut world = World::settled(kind, 3, 1, 0);
            world.azure.lie = Some((lie, world.now + Duration::from_hours(2)));
            world.run(60);
            world.restart();
            world.run(61);
            world.settle();
            assert_eq!((world.azure.made, removals(&world), world.writes().count()), (3, vec![], 0));
        }
    }
}

#[test]
fn one_wrong_404_does_not_end_the_deletion_of_a_pool() {
    for kind in KINDS {
        let mut world = World::settled(kind, 0, 1, 0);
        world.azure.lie = Some((Lie::NoGroup, world.now + Duration::from_secs(6)));
        world.delete_pool();
        world.restart();
        world.settle();
        assert!(world.azure.set.is_none());
    }
}

#[test]
fn one_empty_listing_does_not_end_the_last_sweep() {
    let mut world = World::new(Kind::Placed, 1, 1, 0, 0);
    world.run_until(|world| world.azure.made == 1);
    world.delete_pool();
    world.strip_pool_machines();
    world.restart();
    world.azure.lie = Some((Lie::NoInstances, world.now + Duration::from_secs(6)));
    world.settle();
    assert!(world.azure.vms.is_empty() && world.azure.nics.is_empty());
}

#[test]
fn a_stray_vm_that_is_started_just_before_the_sweep_is_taken_in_and_drained() {
    let mut world = World::settled(Kind::Placed, 1, 1, 0);
    world.spec.replicas = Some(0);
    world.spec.timeouts.resync = Duration::from_hours(1);
    stop(&mut world, [0]);
    (world.capi.pool_machines, world.capi.provider_ids) = Default::default();
    world.restart();
    world.run(10);
    (world.azure.vms[0].state, world.azure.vms[0].node) = (State::Running, Some(true));
    world.settle();
    assert_eq!(removals(&world), [Reason::ScaleIn]);
}

#[test]
fn an_instance_that_azure_no_longer_shows_makes_no_other_a_surplus() {
    for kind in KINDS {
        let mut world = World::settled(kind, 1, 1, 0);
        world.back_up();
        world.start_deleting("0");
        world.run_until(|world| world.ids() == ["1"] && world.is_settled());
        world.steps.clear();
        world.capi.pool_machines.get_mut("1").unwrap().is_marked = true;
        world.restore_in_place();
        world.run(30);
        assert_eq!((world.ids(), world.azure.made), (vec!["1"], 2));
    }
}

#[test]
fn a_cluster_that_is_off_for_the_night_keeps_all_its_nodes() {
    for kind in KINDS {
        for is_reachable in [true, false] {
            let mut world = World::settled(kind, 4, 1, 1);
            stop(&mut world, 0..4);
            world.capi.workload_is_down = !is_reachable;
            let ids = Vec::from_iter(world.ids().into_iter().map(str::to_owned));
            assert!(matches!(&world.run(600).waits[0], Wait::Outage(Outage::MostAreDown(down)) if down.len() == 4));
            // In the morning a health check has marked them all, and the VMs start one after another.
            world.capi.workload_is_down = false;
            ids.iter().for_each(|id| world.machine(id).failed_health_check = true);
            for index in 0..4 {
                world.azure.vms[index].state = State::Running;
                world.run(1);
            }
            world.azure.vms.iter_mut().for_each(|vm| vm.node = Some(true));
            ids.iter().for_each(|id| world.machine(id).failed_health_check = false);
            world.run(30);
            assert_eq!((world.azure.made, removals(&world), world.is_settled()), (4, vec![], true));
        }
    }
}

#[test]
fn an_outage_holds_neither_scaling_nor_a_rollout_that_an_edit_starts() {
    let mut world = World::settled(Kind::Uniform, 6, 1, 0);
    stop(&mut world, 0..6);
    world.spec.replicas = Some(7);
    assert_eq!(world.run(30).available, 1);
    world.roll_to("second");
    world.settle();
    assert!(removals(&world).iter().all(|reason| *reason == Reason::Outdated));
}

#[test]
fn a_pool_gets_back_to_size_while_the_deletes_or_drains_of_a_zone_are_stuck() {
    for kind in KINDS {
        for drains_stick in [false, true] {
            let mut world = World::settled(kind, 9, 1, 0);
            let in_zone = Vec::from_iter((0..9).filter(|it| world.azure.vms[*it].zone.as_deref() == Some("1")));
            stop(&mut world, in_zone);
            (world.azure.deletes_stick, world.capi.is_blocked) = (true, drains_stick);
            assert_eq!(world.run(60).available, 9);
        }
    }
}

#[test]
fn a_failed_vm_stays_while_its_node_is_ready_and_is_reported() {
    for kind in KINDS {
        let mut world = World::settled(kind, 2, 1, 0);
        world.azure.vms[0].state = State::Failed;
        let id = world.azure.vms[0].id.clone();
        assert_eq!(world.run(120).waits, [Wait::FailedButReady(vec![id])]);
        assert_eq!(world.azure.made, 2);
    }
}

#[test]
fn the_back_off_grows_while_a_health_check_marks_each_replacement_too() {
    let mut world = World::settled(Kind::Flexible, 1, 1, 0);
    world.advance(Duration::from_hours(6), |world| {
        let is_due = |id: &&str| world.azure.vm(id).is_some_and(|vm| between(vm.joins_at, world.now).as_secs() > 120);
        for id in Vec::from_iter(world.ids().into_iter().filter(is_due).map(str::to_owned)) {
            world.machine(&id).failed_health_check = true;
        }
        // The back-off is one of the clocks that outlast a restart.
        if world.now.as_second() % 240 == 0 {
            world.restart();
        }
        false
    });
    let times = Vec::from_iter(world.writes().filter(|(_, write)| write.added() > 0).map(|(time, _)| time));
    let minutes = Vec::from_iter(times.windows(2).map(|pair| between(pair[0], pair[1]).as_secs() / 60));
    assert_eq!((minutes, world.broken_rule), (vec![10, 20, 40, 80, 120], None));
}

#[test]
fn grace_periods_and_deadlines_end_although_the_manager_restarts_every_minute() {
    for kind in KINDS {
        let mut world = World::settled(kind, 3, 1, 0);
        stop(&mut world, [0]);
        world.azure.deletes_stick = true;
        for _ in 0..45 {
            world.restart();
            world.run(1);
        }
        assert_eq!(removals(&world), [Reason::Unhealthy(UnhealthyReason::Stopped)]);
        assert!(matches!(world.plan.waits[0], Wait::StuckDeleting(_)), "{}", world.describe());
    }
}

#[test]
fn a_pool_that_has_settled_after_a_pause_does_not_change_its_stored_clocks_again() {
    let mut world = World::settled(Kind::Uniform, 1, 1, 0);
    world.set_paused(true);
    world.set_paused(false);
    world.advance(Duration::from_secs(10), |_| false);
    let stored = world.capi.clocks.clone();
    world.run(30);
    assert_eq!(world.capi.clocks, stored);
}

#[test]
fn evicted_spot_vms_are_replaced_at_once_even_if_they_are_the_whole_pool() {
    for kind in KINDS {
        let mut world = World::settled(kind, 3, 1, 0);
        world.azure.vms.iter_mut().for_each(|vm| (vm.state, vm.node) = (State::Evicted, Some(false)));
        let start = world.now;
        world.restart();
        world.settle();
        assert!(between(start, world.steps[0].0).as_secs() < 15 && between(start, world.now).as_secs() < 300);
        assert!(
            removals(&world).len() == 3
                && removals(&world).iter().all(|it| kind == Kind::Placed || it.name() == "Evicted")
        );
    }
}

#[test]
fn an_instance_whose_node_is_deleted_is_repaired_like_one_that_never_joined() {
    let mut world = World::settled(Kind::Uniform, 2, 1, 0);
    (world.azure.vms[0].node, world.machine("0").node_is_deleted) = (Some(false), true);
    world.run(19);
    assert_eq!(removals(&world), []);
    world.settle();
    assert_eq!(removals(&world), [Reason::Unhealthy(UnhealthyReason::NodeDeleted)]);
}

#[test]
fn deleting_all_pool_machines_replaces_the_instances_one_at_a_time_and_drained() {
    for kind in KINDS {
        let mut world = World::settled(kind, 3, 1, 0);
        world.capi.pool_machines.values_mut().for_each(|object| object.has_deletion_timestamp = true);
        world.run(1);
        world.run_until(|world| world.azure.made == 6 && world.is_settled());
        assert_eq!(removals(&world), [Reason::Requested; 3]);
    }
}

#[test]
fn a_machine_whose_turn_has_come_gets_its_pool_machine_back_before_it_is_deleted() {
    for kind in KINDS {
        let mut world = World::settled(kind, 2, 1, 0);
        world.spec.replicas = Some(1);
        world.capi.pool_machines.values_mut().for_each(|object| object.has_deletion_timestamp = true);
        world.run(1);
        let position = |test: fn(&Step) -> bool| world.steps.iter().position(|(_, step)| test(step)).unwrap();
        let renewal = position(|step| matches!(step, Step::UpsertPoolMachine { .. }));
        assert!(renewal < position(|step| matches!(step, Step::DeleteMachine { .. })), "{}", world.describe());
    }
}

#[test]
fn a_pool_that_nothing_refers_to_keeps_its_instances_until_another_has_taken_over() {
    for kind in KINDS {
        let mut world = World::settled(kind, 3, 1, 0);
        (world.spec.successor, world.spec.replicas) = (Some(Successor::default()), None);
        assert_eq!((world.run(60).waits.clone(), world.plan.is_provisioned), (vec![Wait::Successor], false));
        world.spec.successor = Some(Successor { is_available: true, ..Successor::default() });
        world.run(10);
        assert_eq!((removals(&world), world.azure.live_count()), (vec![Reason::Superseded; 3], 3));
        world.spec.successor = Some(Successor { has_taken_over: true, ..Successor::default() });
        world.run(10);
        assert!(world.azure.vms.is_empty() && world.capi.pool_machines.is_empty());
    }
}

#[test]
fn a_handover_waits_for_a_pause_and_for_a_protected_machine() {
    for kind in KINDS {
        let mut world = World::settled(kind, 3, 1, 0);
        (world.spec.successor, world.spec.replicas) =
            (Some(Successor { is_available: true, ..Successor::default() }), None);
        (world.spec.schedule.is_paused, world.spec.schedule.pause_after) = (true, Some(1));
        let until = world.now + Duration::from_mins(30);
        world.machine("1").protected_until = Some(Ok(until));
        world.run(10);
        assert_eq!(removals(&world), []);
        world.spec.schedule.is_paused = false;
        let held = Wait::Held {
            hold: Hold::Protected { until: Some(until) },
            reason: Reason::Superseded,
            ids: vec!["1".into()],
        };
        assert!(world.run(10).waits.contains(&held) && removals(&world).is_empty());
        world.run(11);
        assert_eq!(removals(&world), [Reason::Superseded; 3]);
    }
}

#[test]
fn a_pool_that_is_deleted_in_a_rename_keeps_its_nodes_until_the_new_pool_is_ready() {
    for kind in KINDS {
        for end in [Successor { exists: true, is_available: true, ..Successor::default() }, Successor::default()] {
            let mut world = World::settled(kind, 3, 1, 0);
            // The prune comes first.
            world.delete_pool();
            world.spec.deleted_alone_at = Some(world.now);
            world.advance(Duration::from_secs(20), |_| false);
            world.spec.successor = Some(Successor { exists: true, ..Successor::default() });
            assert!(world.run(60).waits == [Wait::Successor] && world.available() == 3);
            world.spec.successor = Some(end);
            world.settle();
            assert!(world.capi.pool_is_gone);
        }
    }
}

#[test]
fn a_spot_pool_that_is_stopped_with_its_regular_base_keeps_all_its_nodes() {
    let mut world = World::new(Kind::Placed, 5, 1, 0, 0);
    world.market.is_spot = true;
    world.market.placement.regular = Some(capvmss_api::RegularShare { base: Some(2), percent_above_base: None });
    world.settle();
    stop(&mut world, 0..5);
    assert!(matches!(&world.run(600).waits[0], Wait::Outage(Outage::MostAreDown(down)) if down.len() == 5));
    assert_eq!(removals(&world), []);
}

#[test]
fn a_mass_eviction_is_no_outage_beside_vms_that_have_failed() {
    let mut world = World::settled(Kind::Flexible, 10, 1, 0);
    for (index, vm) in world.azure.vms.iter_mut().enumerate().take(6) {
        (vm.state, vm.node) = (if index < 2 { State::Failed } else { State::Evicted }, Some(false));
    }
    assert_eq!(world.run(60).available, 10);
}

#[test]
fn spot_vms_that_were_off_with_their_cluster_get_time_to_start() {
    for kind in KINDS {
        let mut world = World::new(kind, 3, 1, 0, 0);
        world.market.is_spot = true;
        world.settle();
        world.azure.vms.iter_mut().for_each(|vm| (vm.state, vm.node) = (State::Evicted, Some(false)));
        world.capi.workload_is_down = true;
        world.run(600);
        world.capi.workload_is_down = false;
        world.run(2);
        world.azure.vms.iter_mut().for_each(|vm| (vm.state, vm.node) = (State::Running, Some(true)));
        world.run(30);
        assert_eq!((world.azure.made, removals(&world)), (3, vec![]));
    }
}

#[test]
fn a_pool_takes_what_fits_its_subnet_in_a_few_requests() {
    for kind in [Kind::Uniform, Kind::Flexible] {
        let mut world = World::new(kind, 100, 1, 0, 0);
        world.azure.addresses = Some(27);
        world.run_until(|world| world.available() == 27);
        assert!(world.writes().count() <= 12, "{}", world.describe());
        assert_eq!(world.controller.memory.error().unwrap().code, "SubnetIsFull");
        world.azure.addresses = None;
        world.settle();
    }
}
