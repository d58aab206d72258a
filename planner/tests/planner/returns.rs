//! The way back from a fallback, a spot pool's regular share, and what a pool costs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use capvmss_api::Placement;
use capvmss_api::market::{Offering, PriceLookup, Prices, Priority};
use capvmss_planner::backoff::between;
use capvmss_planner::pool::*;
use jiff::Timestamp;
use poolsim::{SIZES, State, World};
use serde_json::{Value, json};

use crate::holds::schedule;

const HOUR: Duration = Duration::from_hours(1);

pub fn placement(stated: Value) -> Placement {
    serde_json::from_value(stated).unwrap()
}

pub fn spot(size: &str, zone: Option<&str>) -> Offering {
    Offering { size: size.into(), zone: zone.map(Into::into), priority: Priority::Spot, reservation: None }
}

/// How many VMs there are of each kind, such as `2 Spot small`, and how many in each zone.
pub fn mix(world: &World) -> (String, Vec<usize>) {
    let (mut kinds, mut zones) = (BTreeMap::<String, usize>::new(), BTreeMap::<_, usize>::new());
    for vm in world.staying() {
        *kinds.entry(Offering { zone: None, ..vm.offering() }.to_string()).or_default() += 1;
        *zones.entry(vm.zone.clone()).or_default() += 1;
    }
    let kinds: Vec<String> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    (kinds.join(", "), zones.into_values().collect())
}

pub fn condition(world: &World, type_: &str) -> String {
    let found = world.plan.placement_conditions.iter().find(|it| it.0 == type_).and_then(|it| it.1.as_ref());
    found.map(|it| format!("{}: {}", it.reason, it.message)).unwrap_or_default()
}

fn sell_out_spot(world: &mut World, zones: &[&str]) {
    world.azure.shortages = zones.iter().flat_map(|zone| SIZES.map(|size| spot(size, Some(zone)))).collect();
}

fn spot_pool(replicas: u32, surge: u32, stated: Value) -> World {
    let mut world = World::new(Kind::Placed, replicas, surge, 0, 0);
    (world.sizes, world.market.is_spot, world.market.placement) = (vec!["small"], true, placement(stated));
    world.spec.timeouts.longest_block = 23 * HOUR;
    world
}

/// A spot pool that has had to take regular VMs alone.
fn fallen_back(replicas: u32, surge: u32, policy: &str) -> World {
    let mut world = spot_pool(replicas, surge, json!({"spotFallback": "Regular", "return": {"policy": policy}}));
    sell_out_spot(&mut world, &["1", "2", "3"]);
    world.settle();
    world.steps.clear();
    world
}

fn tries(world: &World) -> Vec<Timestamp> {
    let tries = world.steps.iter().filter(|(_, step)| matches!(step, Step::TryReturns(_)));
    tries.flat_map(|(time, step)| vec![*time; step.added() as usize]).collect()
}

#[test]
fn a_pool_returns_zone_by_zone_and_is_never_short_of_a_node() {
    for surge in [1, 4] {
        let mut world = fallen_back(9, surge, "WhenAvailable");
        assert!(
            condition(&world, "OnFirstChoice").contains("3 Regular small in zone 1 in place of Spot small in zone 1")
        );
        sell_out_spot(&mut world, &[]);
        world.run_until(|world| {
            assert!(world.available() >= 9);
            world.is_settled() && world.plan.fallbacks == Some(0)
        });
        assert_eq!((mix(&world), tries(&world).len()), (("9 Spot small".into(), vec![3, 3, 3]), 9));
    }
}

#[test]
fn without_the_policy_a_pool_stays_and_says_that_it_is_on_a_fallback() {
    let mut world = fallen_back(3, 1, "Never");
    sell_out_spot(&mut world, &[]);
    world.live(48 * HOUR);
    assert_eq!((world.plan.fallbacks, world.steps.len(), world.is_settled()), (Some(3), 0, true));
    assert!(condition(&world, "OnFirstChoice").ends_with("set spec.placement.return.policy to WhenAvailable"));
}

#[test]
fn failed_tries_disturb_nothing_leave_the_pool_ready_and_back_off_also_across_restarts() {
    let mut world = fallen_back(6, 3, "WhenAvailable");
    let (before, end) = (world.ids().join(" "), world.now + 24 * HOUR);
    assert!(world.advance(25 * HOUR, |world| {
        assert!(world.plan.is_settled() && world.controller.memory.error().is_none(), "{}", world.describe());
        if world.now.as_second() % 1200 == 0 {
            world.restart();
        }
        world.now > end && world.plan.trials.is_empty()
    }));
    assert_eq!(world.ids().join(" "), before);
    // One for each zone: after the hour of a block at first, and then every two hours.
    assert!((30..=42).contains(&tries(&world).len()), "{}", tries(&world).len());
    assert!(world.steps.iter().all(|(_, step)| !matches!(step, Step::Launch(_) | Step::DeleteMachine { .. })));
}

#[test]
fn a_try_that_never_joins_is_removed_alone() {
    let mut world = fallen_back(1, 1, "WhenAvailable");
    let old = world.ids()[0].to_owned();
    sell_out_spot(&mut world, &[]);
    world.run_until(|world| world.ids().len() == 2);
    let tried = world.ids().into_iter().find(|id| *id != old).unwrap().to_owned();
    world.azure.vms.last_mut().unwrap().joins_at += 48 * HOUR;
    world.run_until(|world| {
        assert!(world.plan.is_settled(), "{}", world.describe());
        !world.ids().contains(&tried.as_str())
    });
    assert!(world.ids().contains(&old.as_str()));
    assert_eq!(world.capi.clocks.repair_rounds, None);
}

/// A pool of one on a fallback, and the IDs of that instance and of the one that has just been launched for it.
fn trying() -> (World, String, String) {
    let mut world = fallen_back(1, 1, "WhenAvailable");
    let old = world.ids()[0].to_owned();
    sell_out_spot(&mut world, &[]);
    world.run_until(|world| world.ids().len() == 2 && world.capi.pool_machines.values().all(|it| it.machine.is_some()));
    let new = world.ids().into_iter().find(|id| *id != old).unwrap().to_owned();
    (world, old, new)
}

#[test]
fn a_try_that_is_ready_and_never_takes_pods_is_given_up() {
    let (mut world, old, new) = trying();
    world.machine(&new).under_pressure = true;
    world.run_until(|world| !world.ids().contains(&&*new));
    assert_eq!(world.ids(), [old]);
}

#[test]
fn protecting_the_old_machine_calls_its_try_off() {
    let (mut world, old, _) = trying();
    world.machine(&old).protected_until = Some(Ok(world.now + 24 * HOUR));
    world.run(60);
    assert_eq!((world.ids(), tries(&world).len()), (vec![&*old], 1));
}

#[test]
fn an_old_node_that_is_not_ready_for_a_moment_is_not_drained_before_its_try_is_ready() {
    let (mut world, old, new) = trying();
    for vm in &mut world.azure.vms {
        if vm.id == new { vm.joins_at += HOUR / 6 } else { vm.node = Some(false) }
    }
    world.run(5);
    assert!(world.ids().contains(&&*old) && world.machine(&old).phase == MachinePhase::Live, "{}", world.describe());
}

#[test]
fn a_preview_counts_the_returns_that_an_edit_allows() {
    let mut world = fallen_back(3, 2, "Never");
    world.market.placement = placement(json!({"spotFallback": "Regular", "return": {"policy": "WhenAvailable"}}));
    let told = preview(&world.input(Freshness::default()), &world.controller.memory);
    assert_eq!((told.replaced, told.misplaced, told.waves, told.most_instances), (3, 3, 2, 5));
}

#[test]
fn an_offering_that_keeps_evicting_is_returned_to_ever_more_rarely() {
    let mut world = fallen_back(1, 1, "WhenAvailable");
    (world.zones, world.spec.timeouts.resync) = (vec!["1"], 6 * HOUR);
    world.settle();
    world.steps.clear();
    for _ in 0..7 {
        sell_out_spot(&mut world, &[]);
        while mix(&world).0 != "1 Spot small" {
            world.live(HOUR / 6);
        }
        sell_out_spot(&mut world, &["1"]);
        let id = world.ids()[0].to_owned();
        world.evict(&id);
        world.run(10);
        world.restart();
    }
    let gaps: Vec<u64> = tries(&world).windows(2).map(|pair| between(pair[0], pair[1]).as_secs() / 3600).collect();
    assert_eq!(gaps, [1, 1, 2, 4, 8, 16]);
}

#[test]
fn a_return_waits_for_the_window_a_pause_and_a_protection() {
    let mut world = fallen_back(2, 1, "WhenAvailable");
    sell_out_spot(&mut world, &[]);
    let (protected, until) = (world.ids()[0].to_owned(), world.now + 100 * HOUR);
    world.machine(&protected).protected_until = Some(Ok(until));
    world.spec.schedule = schedule(json!({"rollingUpdate": {"paused": true}}));
    world.live(5 * HOUR);
    world.spec.schedule = schedule(json!({"maintenance": {"windows": [{"start": "22:00", "duration": "1h"}]}}));
    world.live(5 * HOUR);
    assert!(tries(&world).is_empty() && world.plan.is_settled());
    assert!(world.plan.next_replacements.values().all(|it| it.reason == Reason::Return && it.hold.is_some()));
    world.live(5 * HOUR);
    assert!(mix(&world).0 == "1 Regular small, 1 Spot small" && world.ids().contains(&protected.as_str()));
}

#[test]
fn a_pool_that_fell_back_on_other_zones_evens_them_out_and_none_leaves_its_zone_short() {
    let mut world = spot_pool(6, 1, json!({"return": {"policy": "WhenAvailable"}}));
    sell_out_spot(&mut world, &["1"]);
    world.settle();
    assert_eq!((mix(&world).1, world.plan.fallbacks), (vec![3, 3], Some(2)));
    sell_out_spot(&mut world, &[]);
    world.live(3 * HOUR);
    assert_eq!(mix(&world).1, [2, 2, 2]);

    let mut world = fallen_back(6, 1, "WhenAvailable");
    sell_out_spot(&mut world, &["1"]);
    world.live(12 * HOUR);
    assert_eq!(mix(&world), ("2 Regular small, 4 Spot small".into(), vec![2, 2, 2]));
}

#[test]
fn the_regular_share_is_kept_through_growth_scale_in_evictions_rollouts_and_edits() {
    for fallback in ["None", "Regular"] {
        let stated = json!({"regular": {"base": 3, "percentAboveBase": 20}, "spotFallback": fallback,
            "return": {"policy": "WhenAvailable"}});
        let mut world = spot_pool(2, 2, stated);
        let settled = |world: &mut World| {
            world.settle();
            world.live(3 * HOUR);
            mix(world).0
        };
        assert_eq!(settled(&mut world), "2 Regular small");
        world.spec.replicas = Some(13);
        assert_eq!(settled(&mut world), "5 Regular small, 8 Spot small");
        world.spec.replicas = Some(9);
        assert_eq!((settled(&mut world), mix(&world).1), ("4 Regular small, 5 Spot small".into(), vec![3, 3, 3]));
        world.ids().join(" ").split(' ').for_each(|id| world.evict(id));
        assert_eq!(settled(&mut world), "4 Regular small, 5 Spot small");

        world.roll_to("second");
        world.run_until(|world| {
            let regular = world.staying().filter(|vm| vm.priority == Priority::Regular && vm.node == Some(true));
            assert!(regular.count() >= 4, "{}", world.describe());
            world.is_settled()
        });
        for (base, expected) in [(6, "6 Regular small, 3 Spot small"), (1, "1 Regular small, 8 Spot small")] {
            world.market.placement.regular = placement(json!({"regular": {"base": base}})).regular;
            world.run(1);
            assert_eq!(settled(&mut world), expected);
        }
    }
}

#[test]
fn a_place_in_the_regular_share_is_never_filled_with_spot() {
    let mut world = spot_pool(4, 1, json!({"regular": {"base": 2}}));
    let regular = |zone| Offering { priority: Priority::Regular, ..spot("small", Some(zone)) };
    world.azure.shortages = ["1", "2", "3"].map(regular).into();
    world.run(30);
    assert!(mix(&world).0 == "2 Spot small" && matches!(&world.plan.waits[0], Wait::Shortfall(it) if it.count == 2));
}

#[test]
fn the_cost_is_that_of_what_runs_and_a_saving_of_a_few_percent_moves_nothing() {
    let mut world = World::new(Kind::Placed, 3, 1, 0, 0);
    world.market.placement = placement(json!({"order": "LowestPrice", "return": {"policy": "WhenAvailable"}}));
    let price = |world: &mut World, all: [f64; 2]| {
        let mut prices = Prices::default();
        SIZES.iter().zip(all).for_each(|(size, price)| prices.set(size, Priority::Regular, price));
        world.market.prices = PriceLookup::Known(Arc::new(prices));
        world.run(1).cost.map(|cost| cost.to_status()).map(|it| (it.hourly, it.first_choice_hourly)).unwrap()
    };
    price(&mut world, [0.1, 0.2]);
    world.live(HOUR);
    assert_eq!(price(&mut world, [0.1, 0.097]), ("0.3".into(), "0.3".into()));
    world.market.prices = PriceLookup::default();
    world.sizes.reverse();
    assert_eq!((world.run(60).cost, world.azure.made), (None, 3));
    world.azure.sold_out = vec!["medium"];
    assert_eq!(price(&mut world, [0.1, 0.05]), ("0.3".into(), "0.15".into()));

    let mut world = World::settled(Kind::Uniform, 3, 1, 0);
    world.azure.vms[0].state = State::Stopped;
    world.restart();
    assert_eq!(price(&mut world, [0.1, 0.2]).0, "0.2");
}
