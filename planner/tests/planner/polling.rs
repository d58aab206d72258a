//! When operations are polled, and which listings a rollout does without.

use std::time::Duration;

use capvmss_planner::pool::*;

use poolsim::{KINDS, State, World};

#[test]
fn the_first_poll_comes_just_after_the_last_duration_within_bounds() {
    let seconds = |took, retry_after| first_poll(Duration::from_secs(took), Duration::from_secs(retry_after)).as_secs();
    assert_eq!([0, 9, 30, 60, 1200, u64::MAX].map(|took| seconds(took, 10)), [10, 10, 33, 66, 90, 90]);
    assert_eq!([1, 37, 600, u64::MAX].map(|retry_after| seconds(1200, retry_after)), [9, 90, 600, u64::MAX]);
}

/// The polls that it takes to go to each of these sizes in turn.
fn polls(kind: Kind, sizes: impl Iterator<Item = u32>, restarts: bool) -> f64 {
    let mut world = World::new(kind, 10, 1, 0, 0);
    world.zones.clear();
    world.settle();
    for replicas in sizes {
        if restarts {
            world.restart();
        }
        world.spec.replicas = Some(replicas);
        world.run(5);
        assert!(world.is_settled(), "{}", world.describe());
    }
    world.azure.polls as f64
}

#[test]
fn a_pool_that_knows_how_long_azure_takes_saves_a_third_of_its_polls() {
    for kind in KINDS {
        let [knowing, new] = [false, true].map(|restarts| polls(kind, [20, 10].into_iter().cycle().take(20), restarts));
        assert!(knowing < new * 2.0 / 3.0, "{kind:?}: {knowing} and {new}");
    }
}

#[test]
fn a_refusal_is_heard_at_azures_pace_however_long_the_last_launch_took() {
    let mut world = World::new(Kind::Placed, 1, 1, 0, 0);
    world.zones.clear();
    world.run_until(|world| !world.azure.vms.is_empty());
    world.azure.vms[0].busy_until += Duration::from_mins(5);
    world.settle();

    (world.spec.replicas, world.azure.sold_out) = (Some(5), vec!["small"]);
    world.run_until(|world| world.azure.vms.len() == 5);
    // The first of the four has got the last VM in stock.
    world.azure.vms.sort_by(|one, other| one.id.cmp(&other.id));
    world.azure.vms[1].state = State::Creating;
    let refused = world.now + Duration::from_secs(4);
    world.azure.vms[2..].iter_mut().for_each(|vm| vm.busy_until = refused);
    world.steps.clear();
    world
        .run_until(|world| world.steps.iter().filter(|(_, step)| matches!(step, Step::SaveLaunch { .. })).count() == 3);
    assert!(world.now <= refused + Duration::from_secs(10), "{}", world.describe());
}

#[test]
fn a_wave_lists_the_set_before_during_and_after_its_growth_and_to_drain_and_to_delete() {
    for kind in [Kind::Uniform, Kind::Flexible] {
        let mut world = World::settled(kind, 20, 1, 0);
        let before = world.azure.listings;
        world.roll_to("second");
        world.settle();
        assert!(world.azure.listings - before <= 5 * 20 + 4, "{kind:?}: {}", world.azure.listings - before);
    }
}

#[test]
fn one_quick_growth_does_not_bring_the_next_ones_first_poll_forward() {
    let mut world = World::new(Kind::Uniform, 1, 1, 0, 0);
    world.settle();
    let polls = [60, 15, 60].map(|seconds| {
        let (before, replicas) = (world.azure.polls, world.spec.replicas.map(|replicas| replicas + 1));
        world.spec.replicas = replicas;
        world.run_until(|world| !world.capi.tokens.is_empty());
        world.capi.tokens[0].ends = world.capi.tokens[0].started + Duration::from_secs(seconds);
        world.settle();
        world.azure.polls - before
    });
    assert_eq!(polls[1..], [1, 1]);
}
