//! The role of a scale set's system-assigned identity.

use std::time::Duration;

use capvmss_api::azure::Class;
use capvmss_planner::pool::*;
use capvmss_planner::role::{RoleChange, RoleSync};
use jiff::Timestamp;
use poolsim::{Fault, Lie, World};

fn settled() -> World {
    let mut world = World::new(Kind::Uniform, 2, 1, 0, 0);
    world.role = Some("contributor");
    world.settle();
    world
}

fn roles(world: &World) -> Vec<&str> {
    world.azure.grants.iter().map(|(_, role)| role.as_str()).collect()
}

#[test]
fn a_role_is_compared_with_azure_once_in_each_resync() {
    let mut world = settled();
    let calls = world.azure.role_calls;
    world.azure.grants.clear();
    world.run(25);
    assert_eq!((roles(&world), world.azure.role_calls - calls), (vec!["contributor"], 2));
}

#[test]
fn a_role_is_not_changed_by_a_spec_that_is_refused() {
    let mut world = settled();
    (world.role, world.refusal) = (Some("reader"), Some(("InvalidSpec".into(), "a typo".into())));
    world.run(15);
    assert_eq!(roles(&world), ["contributor"]);
    world.refusal = None;
    world.settle();
    assert_eq!(roles(&world), ["reader"]);
}

#[test]
fn a_role_outlasts_a_wrong_404_and_goes_only_after_the_set() {
    let mut world = settled();
    world.restart();
    world.azure.lie = Some((Lie::NoGroup, world.now + Duration::from_secs(60)));
    world.run(2);
    world.delete_pool();
    world.run_until(|world| world.azure.set.is_none());
    assert_eq!(roles(&world), ["contributor"]);
    world.settle();
    assert!(world.capi.pool_is_gone && roles(&world).is_empty());
}

#[test]
fn a_role_that_cannot_be_revoked_holds_the_deletion_and_is_tried_ever_less_often() {
    let mut world = settled();
    world.delete_pool();
    world.run_until(|world| world.azure.set.is_none());
    let calls = world.azure.role_calls;
    world.azure.fault = Some(Fault::Writes(Class::Forbidden));
    world.run(10);
    assert!(matches!(&world.readiness, Readiness::Failed(error) if error.code == "WriteFailed"));
    assert!(!world.capi.pool_is_gone && (5..=6).contains(&(world.azure.role_calls - calls)));
    world.azure.fault = None;
    world.run(6);
    assert!(world.capi.pool_is_gone);
}

#[test]
fn a_change_that_azure_is_working_on_is_reported_and_stays_due() {
    let (mut sync, now, pause) = (RoleSync::default(), Timestamp::UNIX_EPOCH, Duration::from_secs(5));
    let is_due = |sync: &mut RoleSync| sync.ask_for(Some(RoleChange::Revoke), now).is_some();
    assert!(is_due(&mut sync));
    sync.record(Outcome::Pending(pause), Duration::from_mins(10), now);
    assert_eq!((is_due(&mut sync), sync.progress().is_some(), sync.retry_at(now)), (true, true, Some(now + pause)));
    sync.record(Outcome::Done, Duration::from_mins(10), now);
    assert_eq!((is_due(&mut sync), sync.progress(), sync.retry_at(now)), (false, None, None));
}
