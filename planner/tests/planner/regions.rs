//! What the pools of one location share of its quota and its reservations.

use std::time::Duration;

use capvmss_api::azure::{Class, Error};
use capvmss_api::market::{Offering, Quota, Reservation};
use capvmss_planner::pool::{Plan, RegionMemory, Step};
use jiff::Timestamp;

const RESYNC: Duration = Duration::from_mins(10);

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn listing(vms: &[&str]) -> Result<Vec<Reservation>, Error> {
    let vms = vms.iter().map(|vm| vm.to_string()).collect();
    Ok(vec![Reservation { size: "small".into(), capacity: 3, vms, ..Default::default() }])
}

fn with_two_claims() -> RegionMemory {
    let mut region = RegionMemory::default();
    region.note_reservations("group", listing(&["old"]), at(0));
    let offering = Offering { size: "small".into(), reservation: Some("group".into()), ..Offering::default() };
    region.commit(&Plan { steps: vec![Step::Launch(vec![offering; 2])], ..Plan::default() }, "first", at(0));
    region
}

/// The units that the pools `first` and `second` see as claimed, after this read.
fn claimed(region: &mut RegionMemory, vms: &[&str], second: i64) -> [u32; 2] {
    region.note_reservations("group", listing(vms), at(second));
    ["first", "second"].map(|pool| region.reservations("group", pool).unwrap()[0].claimed)
}

#[test]
fn another_pools_claim_outlasts_each_read_until_its_vm_is_listed() {
    let mut region = with_two_claims();
    let counts = [&["old"][..], &["old", "a"], &["a", "b"]].map(|vms| claimed(&mut region, vms, 10));
    assert_eq!(counts, [[0, 2], [0, 1], [0, 0]]);
}

#[test]
fn a_claim_whose_vm_never_comes_ends_after_three_minutes() {
    let mut region = with_two_claims();
    assert_eq!([179, 180].map(|second| claimed(&mut region, &["old"], second)), [[0, 2], [0, 0]]);
}

#[test]
fn a_launch_needs_a_recent_read_of_both_the_quota_and_its_reservations() {
    let mut region = with_two_claims();
    region.note_quota(Ok(Quota::default()), at(20));
    let is_known = |region: &RegionMemory, group| [19, 29, 30, 50].map(|time| region.quota(group, at(time)).is_some());
    assert_eq!(is_known(&region, None), [false, true, true, false]);
    assert_eq!(is_known(&region, Some("group")), [false, true, false, false]);
    assert_eq!([false, true].map(|it| region.needs_reservations("group", it, RESYNC, at(30))), [false, true]);
    region.forget_quota();
    assert_eq!(is_known(&region, None), [false; 4]);
    assert!(region.needs_reservations("group", false, RESYNC, at(1)));
}

#[test]
fn the_last_read_of_reservations_outlasts_a_passing_fault_and_not_a_refusal() {
    for (class, is_kept) in [(Class::Throttled, true), (Class::Transient, true), (Class::Forbidden, false)] {
        let mut region = with_two_claims();
        region.note_reservations("group", Err(Error::new(class, "Failed", "")), at(0));
        assert_eq!(region.reservations("group", "first").is_ok(), is_kept);
        assert_eq!(region.needs_reservations("group", false, RESYNC, at(60)), !is_kept);
    }
}
