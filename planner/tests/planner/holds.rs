//! Deciding when instances are replaced: pauses, canaries, windows, age, protection and soak.

use std::time::Duration;

use capvmss_api::Problems;
use capvmss_api::schedule::Schedule;
use capvmss_planner::pool::*;
use jiff::Timestamp;
use poolsim::{KINDS, State, World};
use serde_json::{Value, json};

const DAY: Duration = Duration::from_hours(24);

pub fn schedule(strategy: Value) -> Schedule {
    let mut problems = Problems::default();
    let schedule = Schedule::of(&serde_json::from_value(strategy).unwrap(), &mut problems);
    assert_eq!(problems.to_string(), "");
    schedule
}

/// A pool without zones, so that no rollout ends with a move between them. It is Friday, 15 January 2027, at 08:02.
fn pool(kind: Kind, replicas: u32, max_surge: u32, strategy: Value) -> World {
    let mut world = World::new(kind, replicas, max_surge, 0, 0);
    world.zones.clear();
    world.settle();
    world.azure.vms.sort_by_key(|vm| vm.id.clone());
    if strategy["maintenance"].is_object() {
        world.is_window_open =
            |time| time.strftime("%a").to_string() == "Sat" && (1..7).contains(&(time.as_second() / 3600 % 24));
    }
    (world.spec.schedule, world.steps) = (schedule(strategy), Vec::new());
    world
}

fn removals(world: &World) -> Vec<(&str, Reason)> {
    let steps = world.steps.iter().map(|(_, step)| step);
    steps
        .filter_map(|it| if let Step::DeleteMachine { id, reason } = it { Some((&**id, *reason)) } else { None })
        .collect()
}

fn ready(world: &mut World) -> Option<Progress> {
    progress(&world.input(Freshness::default()), world.controller.memory.inventory(), &world.plan)
}

fn saturday_nights() -> Value {
    json!({"timeZone": "Europe/Berlin", "windows": [{"days": ["Saturday"], "start": "02:00", "duration": "6h"}]})
}

#[test]
fn a_pause_holds_a_rollout_and_neither_scaling_nor_repair() {
    for kind in KINDS {
        let mut world = pool(kind, 3, 1, json!({"rollingUpdate": {"paused": true}}));
        world.roll_to("second");
        world.run(60);
        assert_eq!((world.azure.made, ready(&mut world).unwrap().reason.as_str()), (3, "RolloutPaused"));
        world.spec.replicas = Some(4);
        (world.azure.vms[0].state, world.azure.vms[0].node) = (State::Stopped, Some(false));
        world.run(60);
        assert_eq!(removals(&world), [("0", Reason::Unhealthy(UnhealthyReason::Stopped))]);
        assert_eq!((world.available(), world.plan.up_to_date), (4, 2));
        world.spec.schedule.is_paused = false;
        world.settle();
    }
}

#[test]
fn a_wave_that_is_under_way_when_the_gate_closes_finishes_also_after_a_restart() {
    for kind in KINDS {
        let mut world = pool(kind, 6, 2, json!({}));
        world.roll_to("second");
        world.run_until(|world| world.azure.made == 8);
        world.spec.schedule.is_paused = true;
        world.restart();
        world.run(60);
        assert_eq!(removals(&world).iter().map(|it| it.1).collect::<Vec<_>>(), [Reason::Outdated; 2]);
        assert_eq!((world.azure.made, world.available(), world.plan.up_to_date), (8, 6, 2));
    }
}

#[test]
fn a_canary_stops_at_its_count_whatever_the_surge() {
    for (kind, surge) in KINDS.into_iter().flat_map(|kind| [(kind, 1), (kind, 5)]) {
        let mut world = pool(kind, 6, surge, json!({"rollingUpdate": {"pauseAfter": 2}}));
        world.roll_to("second");
        world.run(120);
        assert_eq!((world.azure.made, world.available(), world.plan.up_to_date), (8, 6, 2));
        assert_eq!(ready(&mut world).unwrap().reason, "CanaryPaused");
        world.spec.schedule.pause_after = None;
        world.settle();
    }
}

#[test]
fn a_restart_waits_for_its_time_and_its_window_and_replaces_each_instance_once() {
    for kind in KINDS {
        let strategy = json!({"rolloutAfter": "2027-01-18T00:00:00Z", "maintenance": saturday_nights()});
        let mut world = pool(kind, 3, 1, strategy);
        world.live(2 * DAY);
        assert_eq!((world.azure.made, ready(&mut world), world.plan.next_replacements["0"].hold), (3, None, None));
        world.live(2 * DAY);
        let opening: Timestamp = "2027-01-23T01:00:00Z".parse().unwrap();
        assert_eq!(world.plan.next_replacements["0"].hold, Some(Hold::Window { until: Some(opening) }));
        assert!(ready(&mut world).unwrap().message.contains("window opens at 2027-01-23T01:00:00Z"));
        world.live(30 * DAY);
        assert_eq!((world.steps[0].0, world.broken_rule.clone()), (opening, None));
        assert_eq!(removals(&world).iter().map(|it| it.1).collect::<Vec<_>>(), [Reason::Restart; 3]);
    }
}

#[test]
fn a_window_holds_an_edit_only_if_it_is_asked_to() {
    for (holds_edits, made) in [(false, 4), (true, 2)] {
        let mut maintenance = saturday_nights();
        maintenance["holdsEdits"] = json!(holds_edits);
        let mut world = pool(Kind::Uniform, 2, 1, json!({"maintenance": maintenance}));
        world.roll_to("second");
        world.run(60);
        assert_eq!(world.azure.made, made);
    }
}

#[test]
fn instances_expire_the_oldest_first_whatever_the_delete_policy_and_waiting_for_that_is_no_trouble() {
    for kind in KINDS {
        let mut world = pool(kind, 1, 1, json!({"maxInstanceAge": "2h", "maintenance": saturday_nights()}));
        world.spec.delete_policy = capvmss_api::DeletePolicy::Newest;
        for replicas in [2, 3] {
            world.spec.replicas = Some(replicas);
            world.settle();
        }
        world.live(DAY * 2 / 3);
        assert_eq!((ready(&mut world), world.plan.next_replacements["2"].reason), (None, Reason::Expired));
        world.run_until(|world| world.azure.removed == 3);
        assert_eq!(removals(&world), ["0", "1", "2"].map(|id| (id, Reason::Expired)));
    }
}

#[test]
fn a_rollout_goes_on_past_a_protected_machine_and_takes_it_when_its_time_is_up() {
    for kind in KINDS {
        let mut world = pool(kind, 3, 1, json!({}));
        let until = world.now + DAY;
        world.machine("0").protected_until = Some(Ok(until));
        world.roll_to("second");
        world.live(DAY / 2);
        assert_eq!((world.ids(), world.azure.made), (vec!["0", "3", "4"], 5));
        assert_eq!(world.plan.next_replacements["0"].to_status().held_by, "MachineProtected");
        world.live(DAY);
        assert!(world.is_settled(), "{}", world.describe());
    }
}

#[test]
fn scale_in_passes_over_protected_machines_and_says_so_when_only_those_are_left() {
    let mut world = pool(Kind::Uniform, 3, 1, json!({}));
    let until = world.now + DAY;
    ["0", "1"].into_iter().for_each(|id| world.machine(id).protected_until = Some(Ok(until)));
    world.spec.replicas = Some(1);
    world.run(30);
    assert_eq!(world.ids(), ["0", "1"]);
    assert!(ready(&mut world).unwrap().message.starts_with("the only instances left to remove are pool-0, pool-1, so"));
    world.capi.pool_machines.get_mut("1").unwrap().is_marked = true;
    world.settle();
    assert_eq!(world.ids(), ["0"]);
}

#[test]
fn nothing_holds_a_deletion_that_a_person_asked_for() {
    for kind in KINDS {
        let mut world = pool(kind, 3, 1, json!({"rollingUpdate": {"paused": true}, "maintenance": saturday_nights()}));
        let until = world.now + 9 * DAY;
        ["0", "1", "2"].into_iter().for_each(|id| world.machine(id).protected_until = Some(Ok(until)));
        world.machine("0").phase = MachinePhase::Draining;
        world.machine("1").replacement_requested = true;
        world.run(30);
        assert_eq!(world.ids(), ["2", "3", "4"]);
        world.delete_pool();
        world.run(30);
        assert!(world.capi.pool_is_gone);
    }
}

#[test]
fn a_protection_that_cannot_be_read_protects_and_is_reported() {
    let mut world = pool(Kind::Uniform, 1, 1, json!({}));
    world.machine("0").protected_until = Some(Err("next week".into()));
    world.roll_to("second");
    world.run(60);
    let Progress { reason, message, .. } = ready(&mut world).unwrap();
    assert!(world.azure.made == 1 && reason == "InvalidSpec" && message.contains("\"next week\""), "{message}");
}

#[test]
fn a_machine_that_is_paused_or_skips_remediation_is_not_repaired() {
    for is_paused in [false, true] {
        let mut world = pool(Kind::Uniform, 3, 1, json!({}));
        let machine = world.machine("0");
        (machine.is_paused, machine.skips_remediation) = (is_paused, !is_paused);
        (world.azure.vms[0].state, world.azure.vms[0].node) = (State::Stopped, Some(false));
        world.run(120);
        let expected = if is_paused { "MachinePaused" } else { "RemediationSkipped" };
        assert_eq!((world.azure.made, ready(&mut world).unwrap().reason.as_str()), (3, expected));
    }
}

#[test]
fn each_wave_waits_until_its_new_node_has_soaked() {
    for kind in KINDS {
        let mut world = pool(kind, 3, 1, json!({}));
        world.run(15);
        world.spec.min_ready = Duration::from_mins(10);
        world.roll_to("second");
        world.run(9);
        assert_eq!((world.available(), world.plan.available, removals(&world)), (4, 3, vec![]));
        world.run(20);
        assert_eq!(removals(&world).len(), 2);
    }
}

#[test]
fn a_scale_in_takes_no_proven_node_while_only_soaking_ones_would_be_left() {
    for kind in KINDS {
        let mut world = pool(kind, 2, 1, json!({}));
        world.run(15);
        world.spec.min_ready = Duration::from_mins(10);
        world.roll_to("second");
        world.spec.replicas = Some(5);
        world.run(4);
        world.spec.replicas = Some(2);
        world.run(4);
        assert!(removals(&world).iter().all(|(_, reason)| *reason == Reason::ScaleIn), "{}", world.describe());
        assert_eq!((world.plan.available, world.ids().len()), (2, 3));
        world.settle();
    }
}

#[test]
fn while_the_data_lacks_an_edit_the_pool_scales_and_counts_nothing_as_up_to_date() {
    for kind in KINDS {
        let mut world = pool(kind, 2, 1, json!({}));
        world.spec.pending_edits = vec![PendingEdit::Bootstrap { config: "Config a".into(), is_renewed: false }];
        world.spec.replicas = Some(3);
        world.run(60);
        let Progress { reason, message, .. } = ready(&mut world).unwrap();
        assert_eq!((world.azure.made, world.plan.up_to_date, reason.as_str()), (3, 0, "BootstrapDataOutdated"));
        assert!(message.contains("Config a was edited") && message.contains("under a new name"), "{message}");
    }
}

#[test]
fn a_wave_finishes_although_a_pending_edit_has_made_its_new_instance_outdated_too() {
    for kind in KINDS {
        let mut world = pool(kind, 3, 1, json!({}));
        world.roll_to("second");
        world.run_until(|world| world.azure.made == 4);
        world.spec.pending_edits = vec![PendingEdit::Bootstrap { config: "Config a".into(), is_renewed: true }];
        world.run(30);
        assert_eq!(world.ids(), ["1", "2", "3"]);
    }
}

#[test]
fn a_held_edit_that_is_undone_replaces_nothing_even_if_the_zones_are_uneven() {
    let mut world = World::settled(Kind::Uniform, 6, 1, 0);
    world.azure.vms.iter_mut().take(4).for_each(|vm| vm.zone = Some("1".into()));
    world.spec.pending_edits = vec![PendingEdit::Bootstrap { config: "Config a".into(), is_renewed: true }];
    world.run(30);
    world.spec.pending_edits.clear();
    world.run(30);
    assert_eq!(world.azure.made, 6);
}

#[test]
fn a_canary_that_is_complete_is_named_before_a_window() {
    let strategy = json!({"rolloutAfter": "2027-01-16T00:00:00Z", "maintenance": saturday_nights(),
        "rollingUpdate": {"pauseAfter": 1}});
    let mut world = pool(Kind::Uniform, 3, 1, strategy);
    world.live(3 * DAY);
    assert_eq!((world.azure.made, ready(&mut world).unwrap().reason.as_str()), (4, "CanaryPaused"));
}

#[test]
fn a_rollout_goes_on_past_a_machine_that_is_both_marked_and_paused() {
    let mut world = pool(Kind::Uniform, 3, 1, json!({}));
    world.machine("0").is_paused = true;
    world.capi.pool_machines.get_mut("0").unwrap().is_marked = true;
    world.roll_to("second");
    world.run(60);
    assert_eq!(world.ids(), ["0", "3", "4"]);
}

#[test]
fn a_pool_is_not_up_to_date_before_its_set_has_the_new_model() {
    let mut world = pool(Kind::Uniform, 1, 1, json!({}));
    world.roll_to("second");
    let (input, memory) = (world.input(Freshness::default()), &world.controller.memory);
    let conditions = plan(&input, memory).conditions(&input, memory.inventory());
    assert!(conditions.iter().any(|(type_, it)| *type_ == "UpToDate" && !it.as_ref().unwrap().is_true()));
}
