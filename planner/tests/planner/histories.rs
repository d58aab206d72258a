//! Random histories. Every action is judged by the rules; in the end the pool must converge and stay put.

use capvmss_api::DeletePolicy;
use capvmss_planner::pool::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::controller::Controller;
use crate::world::{BROKEN, SIZES, World};

const HISTORIES: u64 = 4000;

#[test]
fn every_history_keeps_the_rules_converges_and_then_stays_put() {
    let (mut made, mut removed) = (0, 0);
    for seed in 0..HISTORIES {
        let world =
            std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("the history of seed {seed} failed"));
        (made, removed) = (made + world.made, removed + world.removed);
    }
    assert!(
        u64::from(made) > 8 * HISTORIES && u64::from(removed) > 4 * HISTORIES,
        "too little happened: {made} made, {removed} removed"
    );
}

fn play(seed: u64) -> World {
    let rng = &mut StdRng::seed_from_u64(seed);
    let placed = seed.is_multiple_of(4);
    let scaled_outside = !placed && rng.random_bool(0.3);
    let (surge, unavailable) =
        *[(1, 0), (2, 0), (1, 1), (3, 2), (0, 1), (0, 2)][..if scaled_outside { 4 } else { 6 }].choose(rng).unwrap();
    let mut world = World::new(rng.random_range(0..7), surge, unavailable);
    (world.spec.scaled_outside, world.reuses_ids, world.reads_lag) = (scaled_outside, rng.random(), rng.random());
    world.spec.placed = placed;
    world.spec.delete_policy = *[DeletePolicy::Oldest, DeletePolicy::Newest, DeletePolicy::Random].choose(rng).unwrap();
    world.zones.truncate(rng.random_range(0..6));
    let mut controller = Controller::default();
    for _ in 0..120 {
        if rng.random_bool(0.25) {
            disturb(&mut world, &mut controller, rng);
        }
        let most_actions = if rng.random_bool(0.1) { rng.random_range(0..2) } else { usize::MAX };
        let looks = rng.random();
        let plan = controller.pass(&mut world, looks, most_actions);
        let is_idle =
            looks && !world.reads_lag && world.spec.revision.is_some() && !world.spec.deleting && plan.is_settled();
        assert!(!is_idle || world.is_as_wanted(), "the pool is not as wanted, and says nothing");
        world.tick(|| rng.random_bool(0.6));
    }

    (world.workload_down, controller.deletes_fail, world.spec.deleting) = (false, false, rng.random_bool(0.15));
    world.spec.revision = Some((*["first", "last"].choose(rng).unwrap()).into());
    world.is_out_of_stock = false;
    world.sold_out.retain(|size| *size != SIZES[2]);
    // An unready Node is the provider's to replace only if a health check has marked it.
    let is_marked = |id: &str| {
        world
            .records
            .get(id)
            .and_then(|record| record.machine.as_ref())
            .is_some_and(|machine| machine.failed_health_check)
    };
    for vm in
        world.vms.iter_mut().filter(|vm| vm.instance.state == InstanceState::Running && !is_marked(&vm.instance.id))
    {
        vm.node = vm.node.map(|_| true);
    }
    let mut quiet = 0;
    for _ in 0..3000 {
        world.tick(|| true);
        let is_settled = controller.pass(&mut world, true, usize::MAX).is_settled() && world.is_as_wanted();
        assert!(is_settled || quiet == 0, "the pool moved after it had settled");
        quiet += u32::from(is_settled);
        if quiet == 10 {
            return world;
        }
        if quiet == 5 {
            controller = Controller::default();
        }
    }
    panic!("no convergence: {:?}\n{world:?}", controller.pass(&mut world, true, 0));
}

fn disturb(world: &mut World, controller: &mut Controller, rng: &mut StdRng) {
    let live: Vec<usize> = (0..world.vms.len())
        .filter(|index| !world.vms[*index].is_deleting() && !world.vms[*index].instance.vm_id.is_empty())
        .collect();
    match (rng.random_range(0..19), live.choose(rng).copied()) {
        (0 | 1, _) if world.spec.scaled_outside && world.set.is_some() => {
            world.raise_capacity((live.len() as u32 + rng.random_range(1..3)).min(9))
        }
        (0 | 1, _) => world.spec.replicas = Some(rng.random_range(0..8)),
        (2 | 3, _) => {
            world.spec.revision =
                [Some("first"), Some("second"), Some("third"), Some(BROKEN), None].choose(rng).unwrap().map(Into::into)
        }
        (4, _) => *controller = Controller::default(),
        (5, _) if world.spec.placed => {
            world.unlisted = SIZES[..2].iter().copied().filter(|_| rng.random_bool(0.3)).collect();
            world.sold_out = SIZES.into_iter().filter(|_| rng.random()).collect();
        }
        (5, _) => world.token += 1,
        (6, _) => world.workload_down = rng.random_bool(0.4),
        (7, _) => {
            // A move: the controller and all status are new, and the workload cluster is not reached yet.
            (*controller, world.workload_down) = (Controller::default(), true);
            world
                .records
                .values_mut()
                .filter_map(|record| record.machine.as_mut())
                .for_each(|machine| machine.has_node = false);
        }
        (8, _) => (world.workload_down, controller.deletes_fail) = (false, rng.random_bool(0.3)),
        (9, Some(index)) => world.start_deleting(index),
        (10, Some(index)) => _ = world.vms.remove(index),
        (11, Some(index)) => {
            (world.vms[index].instance.state, world.vms[index].node) =
                (InstanceState::Stopped, world.vms[index].node.map(|_| false))
        }
        (12, Some(index)) if world.vms[index].instance.state != InstanceState::Stopped => {
            world.vms[index].instance.state = InstanceState::Failed
        }
        (13, Some(index)) if world.vms[index].instance.state == InstanceState::Running => {
            world.vms[index].node = world.vms[index].node.map(|ready| !ready)
        }
        (17, _) => world.is_out_of_stock = rng.random_bool(0.4),
        (18, _) => world.set.iter_mut().for_each(|set| (set.tags_differ, set.zones_differ) = (true, rng.random())),
        (choice @ 14.., Some(index)) => {
            match world.records.get_mut(&world.vms[index].instance.id).and_then(|record| record.machine.as_mut()) {
                Some(machine) if choice == 14 => machine.marked = true,
                Some(machine) if choice == 15 => machine.failed_health_check = true,
                Some(machine) if machine.phase == MachinePhase::Live => machine.phase = MachinePhase::Draining,
                _ => {}
            }
        }
        _ => {}
    }
    world.report_nodes();
}
