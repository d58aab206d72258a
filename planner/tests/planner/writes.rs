//! Which write goes to the scale set, and what follows when Azure refuses or undoes it.

use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_planner::pool::*;

use poolsim::{BIGGER, Fault, World};

fn first_write(world: &mut World) -> SetWrite {
    world.run_until(|world| world.writes().count() > 0);
    world.writes().next().unwrap().1.clone()
}

#[test]
fn only_a_new_size_is_sent_with_a_capacity_and_only_once_that_is_sure() {
    // The revision, the capacity that Azure shows, and the attached VMs; then the capacity sent, and whether at once.
    for (revision, shown, attached, capacity, is_prompt) in [
        ("second", 3, 0, None, true),
        ("second", 2, 1, None, true),
        (BIGGER, 3, 0, Some(3), true),
        (BIGGER, 2, 0, Some(3), false),
        (BIGGER, 4, 0, Some(3), false),
        (BIGGER, 3, 1, Some(3), false),
    ] {
        let mut world = World::settled(Kind::Flexible, 3, 1, 0);
        let start = world.now;
        world.azure.set.as_mut().unwrap().stale_capacity = Some((shown, start + Duration::from_hours(1)));
        world.azure.attached = attached;
        world.roll_to(revision);
        assert_eq!(first_write(&mut world), SetWrite::UpdateModel { capacity });
        assert_eq!(world.now < start + Duration::from_mins(2), is_prompt, "{revision} {shown} {attached}");
    }
    let mut world = World::settled(Kind::Flexible, 3, 1, 0);
    (world.azure.attached, world.azure.counts_attached) = (1, true);
    world.roll_to(BIGGER);
    assert_eq!(first_write(&mut world), SetWrite::UpdateModel { capacity: Some(4) });
}

#[test]
fn a_set_whose_new_model_is_refused_grows_on_the_old_one_unless_the_bootstrap_config_is_new() {
    for (changed_field, grown) in [("template.image", 5), ("bootstrapSecret", 3)] {
        let mut world = World::settled(Kind::Uniform, 3, 1, 3);
        let (revision, changed_fields) = ("second".into(), vec![changed_field.into()]);
        world.spec.template = Template::Usable(Model { revision, changed_fields, ..Model::default() });
        world.azure.fault = Some(Fault::Models);
        assert_eq!(world.run(5).waits, [Wait::Retry]);
        world.spec.replicas = Some(5);
        world.run(10);
        assert_eq!((world.available(), world.azure.removed), (grown, 0));
        assert_eq!(world.controller.memory.error().unwrap().code, "InvalidParameter");
    }
}

#[test]
fn a_write_that_a_policy_undoes_backs_off_is_reported_and_holds_up_no_growth() {
    let mut world = World::settled(Kind::Uniform, 1, 1, 0);
    (world.azure.fault, world.is_calm) = (Some(Fault::Undo), false);
    world.azure.set.as_mut().unwrap().lacks_zone = true;
    world.spec.replicas = Some(2);
    assert_eq!(first_write(&mut world), SetWrite::UpdateInPlace);
    world.run(60);
    assert!(world.available() == 2 && world.writes().count() < 30, "{}", world.describe());
    world.run_until(|world| world.controller.memory.error().is_some_and(|error| error.code == reason::STILL_DIFFERS));
}

#[test]
fn instances_are_brought_to_the_latest_model_in_time_and_those_with_volumes_only_at_azures_limit() {
    for (has_volumes, is_at_limit) in [(false, false), (true, true)] {
        let mut world = World::settled(Kind::Uniform, 1, 1, 0);
        let is_upgrade = |write: &&SetWrite| matches!(write, SetWrite::ApplyLatestModel(_));
        for replicas in 2..=11 {
            world.azure.vms.iter_mut().for_each(|vm| vm.has_volumes = has_volumes);
            (world.spec.replicas, world.join_token) = (Some(replicas), replicas);
            world.settle();
        }
        let first = world.writes().map(|(_, write)| write).find(is_upgrade).unwrap();
        assert_eq!((world.is_calm, world.azure.removed), (!is_at_limit, 0));
        let oldest = if is_at_limit { 0..1 } else { 0..6 };
        assert_eq!(*first, SetWrite::ApplyLatestModel(oldest.map(|id: u32| id.to_string()).collect()));
    }
}

#[test]
fn a_pool_whose_rollout_is_held_keeps_models_free_to_grow_with() {
    let mut world = World::settled(Kind::Uniform, 1, 1, 0);
    for replicas in 2..=9 {
        world.azure.vms.iter_mut().for_each(|vm| vm.has_volumes = true);
        (world.spec.replicas, world.join_token) = (Some(replicas), replicas);
        world.settle();
    }
    world.spec.schedule.is_paused = true;
    world.roll_to("second");
    for replicas in 10..=13 {
        world.run(10);
        (world.spec.replicas, world.join_token) = (Some(replicas), replicas);
        world.run_until(|world| world.available() == replicas);
    }
    assert_eq!(world.azure.removed, 0);
}

#[test]
fn a_settled_pool_is_listed_once_in_each_sync_period_whatever_happens_in_kubernetes() {
    let mut world = World::settled(Kind::Uniform, 3, 1, 0);
    let before = world.azure.listings;
    for _ in 0..66 {
        world.machine("0").under_pressure ^= true;
        world.run(1);
    }
    assert!((5..=7).contains(&(world.azure.listings - before)), "{}", world.azure.listings - before);
}

#[test]
fn a_growth_whose_instances_are_deleted_before_it_is_seen_to_end_is_not_taken_for_undone() {
    for seconds in (6..30).step_by(2) {
        let mut world = World::settled(Kind::Uniform, 0, 0, 1);
        world.spec.replicas = Some(3);
        world.advance(std::time::Duration::from_secs(seconds), |_| false);
        world.spec.schedule.rollout_after = Some(world.now);
        world.run(10);
        assert_eq!((world.azure.made, world.available()), (6, 3));
    }
}
